"""Memories: searchable notes that are private to an agent or shared with the swarm."""
