"""Profiles: the texts that describe an agent to its harness, and their history."""
