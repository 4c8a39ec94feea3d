"""Connections: the APIs and MCP servers that scripts call through `ctx.api` and `ctx.mcp`."""
