"""Public endpoints: a saved script that callers outside the swarm can run."""
