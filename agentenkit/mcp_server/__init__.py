"""Serves an agent and its tools to MCP clients. Only `views` may be imported without the SDK."""
