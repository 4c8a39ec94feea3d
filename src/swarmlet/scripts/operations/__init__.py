"""The operations on saved scripts and on runs."""
