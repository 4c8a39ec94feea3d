"""The workflow operations."""
