# Build from the top of the checkout: docker build -f deploy/Dockerfile --target server .
FROM python:3.14-slim AS build
WORKDIR /source
RUN python -m venv /opt/swarmlet && python -m venv /opt/builder
COPY requirements.lock .
RUN /opt/builder/bin/pip install --require-hashes --only-binary :all: --no-deps -r requirements.lock
COPY . .
# The lock, as constraints, pins what the wheel needs and leaves the test tools out.
RUN /opt/builder/bin/python -m build --wheel --no-isolation \
 && /opt/builder/bin/pip freeze > constraints.txt \
 && /opt/swarmlet/bin/pip install --constraint constraints.txt dist/*.whl

FROM python:3.14-slim AS base
COPY --from=build /opt/swarmlet /opt/swarmlet
ENV PATH=/opt/swarmlet/bin:$PATH
# libseccomp compiles the sandbox's system call filter.
RUN apt-get update && apt-get install -y --no-install-recommends libseccomp2 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home swarmlet
WORKDIR /home/swarmlet
ENTRYPOINT ["swarmlet"]

FROM base AS worker
COPY --from=node:26-slim /usr/local/bin/node /usr/local/bin/
COPY --from=node:26-slim /usr/local/lib/node_modules /usr/local/lib/node_modules
RUN apt-get update && apt-get install -y --no-install-recommends git libatomic1 && rm -rf /var/lib/apt/lists/* \
 && ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
 && npm install --global @anthropic-ai/claude-code@2.1.361
USER swarmlet
CMD ["worker", "--harness", "claude"]

FROM base AS server
USER swarmlet
ENV SWARMLET_HOST=0.0.0.0
EXPOSE 3013
HEALTHCHECK --interval=10s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:3013/ready')"]
CMD ["serve"]
