"""The operations that manage and call endpoints."""
