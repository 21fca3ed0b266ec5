"""MCP through the gateway: the administrator's servers, at `/mcp/NAME`."""
