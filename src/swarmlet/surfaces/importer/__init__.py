"""`swarmlet import agent-swarm`: converts the resources of an agent-swarm server, and copies its data."""
