"""Re-exports of SDK types for the packages that may not import `mcp` directly."""

from mcp import ClientSession, StdioServerParameters
from mcp.types import CallToolResult, ListToolsResult, Tool
lazy from mcp import Client  # Lazy because mcp 1 has no `Client`.

__all__ = ["CallToolResult", "Client", "ClientSession", "ListToolsResult", "StdioServerParameters", "Tool"]
