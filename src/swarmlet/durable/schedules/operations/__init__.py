"""The schedule operations."""
