"""Tasks: creation, assignment, state transitions and follow-ups."""
