"""HTTP handlers for REST, MCP and the OpenAPI document."""
