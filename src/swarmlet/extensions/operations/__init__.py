"""The extension operations."""
