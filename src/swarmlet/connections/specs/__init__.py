"""Converts an OpenAPI spec or an MCP tool listing to a catalog: a request plan and types for each operation."""
