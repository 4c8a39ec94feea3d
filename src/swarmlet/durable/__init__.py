"""Durable runs: scripts and workflows that survive a restart by replaying a journal."""
