"""Extensions: hooks on the swarm's events. Each extension runs in its own sandbox process."""
