"""Integration with the OpenAI Agents SDK."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio.lowlevel

from mcp_client_compat import Compat, ConfigError
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._frontends.transport import MiddlewareTransport
from mcp_client_compat._protocol.handshake import AuthContext
from mcp_client_compat._upstream.endpoint import Endpoint

__all__ = ["Compat", "with_compat"]


def with_compat[ServerT](server: ServerT, compat: Compat) -> ServerT:
    """Apply `compat` to an `MCPServerStdio`, `MCPServerSse` or `MCPServerStreamableHttp`, and return `server`.

    The server's parameters, auth and filters still apply. Raise `ConfigError` if `server` has another type, is already
    connected or is already wrapped.
    """
    sdk_server: Any = server
    # Over Streamable HTTP, session renewal and isolated retries bypass the public method and call the private one.
    method_name = "_create_streams" if hasattr(server, "_create_streams") else "create_streams"
    if not hasattr(server, method_name):
        raise ConfigError(f"expected an MCP server of the OpenAI Agents SDK, and got {type(server).__name__}")
    if sdk_server.session is not None:
        raise ConfigError("the server is already connected; call with_compat() before connect() or `async with`")
    if method_name in vars(server):
        raise ConfigError("with_compat() has already been applied to this server")
    create_streams: Callable[..., Any] = getattr(server, method_name)
    tool_cache = _FrameworkToolCache(server)

    def create_compat_streams(*args: Any, **options: Any) -> Any:
        return _open_transport(compat, server, partial(create_streams, *args, **options), tool_cache.transports)

    setattr(server, method_name, create_compat_streams)
    sdk_server.list_tools = tool_cache.list_tools
    return server


class _FrameworkToolCache:
    """Enable the framework's own tool cache only while it holds the listing that the middleware would return.

    The framework's cache avoids parsing the listing again, but cannot stay enabled because it ignores `list_changed`.
    """

    def __init__(self, server: Any) -> None:
        self._server = server
        self._original_list_tools = server.list_tools
        self._cached_catalog: Catalog | None = None  # The catalog whose listing the framework's cache holds.
        self.transports: list[MiddlewareTransport] = []
        """The open transports. The framework opens a second one to renew a session or to retry a call."""
        server.cache_tools_list = False

    async def list_tools(self, *args: Any, **options: Any) -> Any:
        await anyio.lowlevel.checkpoint()  # A loop of cache hits must not starve the task that receives notifications.
        # With two open transports, it is unknown which one the framework will use, so its cache stays disabled.
        middleware = self.transports[0].middleware if len(self.transports) == 1 else None
        catalog = middleware.get_tool_catalog_if_fresh(self._cached_catalog) if middleware else None
        self._server.cache_tools_list = catalog is not None and catalog is self._cached_catalog
        try:
            tools = await self._original_list_tools(*args, **options)
        finally:
            self._server.cache_tools_list = False
        self._cached_catalog = catalog
        return tools


@asynccontextmanager
async def _open_transport(
    compat: Compat, server: Any, create_streams: Callable[[], Any], open_transports: list[MiddlewareTransport]
) -> AsyncIterator[tuple[Any, ...]]:
    endpoint = Endpoint.from_transport(create_streams)
    if hasattr(server, "_create_streams"):
        endpoint.transport_type = "streamable_http"
    if isinstance(server.params, dict) and server.params.get("auth") is not None:
        endpoint.auth_context, endpoint.has_auth_flow = AuthContext.PER_REQUEST, True
    async with MiddlewareTransport.open(compat._registry, endpoint) as transport:
        # On mcp 1 the tuple's third item is a getter for the session ID, which `server.session_id` calls.
        has_session_id = transport.upstream.connection.get_session_id is not None
        extra_items = (lambda: transport.upstream.connection.session_id,) if has_session_id else ()
        open_transports.append(transport)
        try:
            yield *transport.streams, *extra_items
        finally:
            open_transports.remove(transport)
