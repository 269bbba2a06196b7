"""Client middleware for MCP: picks tool versions, caches listings and logs calls to deprecated tools."""

# Lazy, because the pytest plugin and some commands must start without importing the SDK.
lazy from mcp_client_compat._compat import Compat
lazy from mcp_client_compat._config.adapter import Adapter
lazy from mcp_client_compat._config.tool_policy import ToolPolicy
lazy from mcp_client_compat._deprecation.notice import Notice
lazy from mcp_client_compat._exceptions import (
    CallRefused,
    CompatError,
    ConfigError,
    ConnectionFailed,
    ListingError,
    NameCollision,
    ProtocolMismatch,
    UnknownTool,
    UnsupportedToolVersion,
)
lazy from mcp_client_compat._group import CompatGroup
lazy from mcp_client_compat._middleware.status import Selection, Status
lazy from mcp_client_compat._telemetry.events import Event

__all__ = [
    "Adapter",
    "CallRefused",
    "Compat",
    "CompatError",
    "CompatGroup",
    "ConfigError",
    "ConnectionFailed",
    "Event",
    "ListingError",
    "NameCollision",
    "Notice",
    "ProtocolMismatch",
    "Selection",
    "Status",
    "ToolPolicy",
    "UnknownTool",
    "UnsupportedToolVersion",
]
