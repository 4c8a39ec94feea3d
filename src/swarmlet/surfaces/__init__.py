"""REST, MCP, the dashboard and the command line. They translate requests into calls of operations."""
