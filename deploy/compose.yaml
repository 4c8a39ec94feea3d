# PostgreSQL, two servers, a lead and a worker. docs/deploying.md has the steps.
name: swarmlet

x-agent: &agent
  build: { context: .., dockerfile: deploy/Dockerfile, target: worker }
  profiles: [agents]
  networks: [agents]
  depends_on: { server: { condition: service_healthy } }
  init: true
  restart: unless-stopped

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: swarmlet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    command: [-c, max_connections=200]
    volumes: [database:/var/lib/postgresql/data]
    networks: [storage]
    healthcheck: { test: [CMD, pg_isready, --host=127.0.0.1, --username=swarmlet], interval: 2s, retries: 30 }
    restart: unless-stopped

  server:
    build: { context: .., dockerfile: deploy/Dockerfile, target: server }
    deploy: { replicas: 2 }
    environment:
      SWARMLET_DATABASE: postgresql://swarmlet:${POSTGRES_PASSWORD:?}@database/swarmlet
      SWARMLET_OPERATOR_KEY: ${SWARMLET_OPERATOR_KEY:?}
      SWARMLET_ENCRYPTION_KEY: ${SWARMLET_ENCRYPTION_KEY:?}
      SWARMLET_PUBLIC_URL: ${SWARMLET_PUBLIC_URL:-http://127.0.0.1:3013}
    ports: ["127.0.0.1:3013-3014:3013"]
    networks: [storage, agents]
    depends_on: { database: { condition: service_healthy } }
    init: true
    stop_grace_period: 20s
    restart: unless-stopped

  lead:
    <<: *agent
    environment:
      SWARMLET_URL: http://server:3013
      AGENT_SWARM_API_KEY: ${LEAD_TOKEN:-}
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
    volumes: [lead:/home/swarmlet]

  worker:
    <<: *agent
    environment:
      SWARMLET_URL: http://server:3013
      AGENT_SWARM_API_KEY: ${WORKER_TOKEN:-}
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
    volumes: [worker:/home/swarmlet]

networks:
  storage: { internal: true }
  agents: {}

volumes: { database: {}, lead: {}, worker: {} }
