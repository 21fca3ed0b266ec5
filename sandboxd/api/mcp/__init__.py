"""The MCP server. Its tools translate to REST calls made with the caller's own token."""
