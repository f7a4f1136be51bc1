"""Gives agents the tools of MCP servers."""

from agentenkit.mcp.servers import MCPServer

__all__ = ["MCPServer"]
