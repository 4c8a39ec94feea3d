"""The swarm itself: agents, tasks, the key-value store and SQL over them."""
