"""Integration with FastMCP's client, which Pydantic AI and LangChain also use."""

from typing import Any

lazy from fastmcp.client.transports import ClientTransport

from mcp_client_compat import Compat
lazy from mcp_client_compat.integrations._fastmcp_transport import wrap_transport

__all__ = ["Compat", "with_compat"]


def with_compat(transport: Any, compat: Compat) -> ClientTransport:
    """Return a FastMCP transport whose sessions use `compat`. Requires FastMCP 4.2 or later.

    `transport` is any value that `fastmcp.Client` accepts for a single server. Its auth, headers, TLS and keep-alive
    options still apply. Raise `ConfigError` if it has several servers or is already wrapped.
    """
    return wrap_transport(transport, compat)
