"""Creation of an `Endpoint` for each type of server that `mcp.Client` accepts. Requires mcp 2."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from mcp import StdioServerParameters
lazy from mcp.server import Server as LowLevelServer
lazy from mcp.server.mcpserver import MCPServer

from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._sdk.differences import is_in_process
from mcp_client_compat._sdk.private import create_in_memory_transport
from mcp_client_compat._upstream.endpoint import Endpoint, Transport
from mcp_client_compat._upstream.stdio import create_stdio_endpoint
lazy from mcp_client_compat._upstream.http import create_http_endpoint  # Lazy, because a stdio server never needs it.

type Server = str | StdioServerParameters | Transport | Callable[[], Transport] | MCPServer | LowLevelServer[Any]
"""A URL, a command, a transport, a transport factory or an in-process server."""


def create_endpoint(
    server: Any,
    headers: Mapping[str, str] | None,
    *,
    auth: Any = None,
    raise_exceptions: bool = False,
    verbatim: bool = False,
) -> Endpoint:
    """Return the endpoint for `server`. Raise `ConfigError` if `auth` or `headers` is set and `server` is not a URL.

    `raise_exceptions` applies to an in-process server, and `verbatim` to a URL (see `create_http_endpoint`).
    """
    if isinstance(server, str):
        return create_http_endpoint(server, auth, headers or {}, verbatim=verbatim)
    if auth is not None or headers:
        raise ConfigError("auth= and headers= need the server to be a URL")
    if isinstance(server, StdioServerParameters):
        return create_stdio_endpoint(server)
    if is_in_process(server):
        endpoint = Endpoint.from_transport(
            lambda: create_in_memory_transport(server, raise_exceptions=raise_exceptions)
        )
        return replace(endpoint, propagates_exceptions=raise_exceptions, is_in_process=True)
    return Endpoint.from_transport(server)
