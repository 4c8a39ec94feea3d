"""Config values and secrets."""
