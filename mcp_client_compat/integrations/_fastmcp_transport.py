"""The FastMCP transport wrapper. It imports FastMCP, so `integrations.fastmcp` loads it lazily."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from fastmcp.client.auth import BearerAuth
from fastmcp.client.transports import (
    ClientTransport,
    SSETransport,
    StdioTransport,
    StreamableHttpTransport,
    infer_transport,
)
from fastmcp.client.transports.base import TransportOptions
from fastmcp.client.transports.config import MCPConfigTransport

from mcp_client_compat import Compat, ConfigError
from mcp_client_compat._frontends.transport import MiddlewareTransport
from mcp_client_compat._protocol.handshake import AuthContext
from mcp_client_compat._sdk.types import StdioServerParameters
from mcp_client_compat._upstream.endpoint import Endpoint
from mcp_client_compat._utils.overlay import create_overlay

type _ConnectFunction = Callable[..., AbstractAsyncContextManager[Any]]


def wrap_transport(transport: Any, compat: Compat) -> ClientTransport:
    """Return a wrapper of `transport` whose sessions use `compat`. The original transport is unaffected.

    The wrapper subclasses the original's class, because `Client(verify=...)`, `Client(keep_alive=...)` and Pydantic AI
    all check the transport's type.
    """
    original = infer_transport(transport)
    if isinstance(original, MCPConfigTransport) and len(original.config.mcpServers) > 1:
        raise ConfigError("a Compat is one server's policy; call with_compat() for each server in the configuration")
    if isinstance(original, _CompatTransportMixin):
        raise ConfigError("with_compat() has already been applied to this transport")
    wrapper = create_overlay(_CompatTransportMixin, original)
    wrapper._original = original  # Keeps the original from being finalized.
    wrapper._compat = compat
    return wrapper  # type: ignore[no-any-return]


class _CompatTransportMixin:
    """Overrides `connect_session` to insert the middleware between the transport and the session."""

    __slots__ = ("_compat", "_original")
    _compat: Compat

    def connect_session(self, *, transport_options: TransportOptions | None = None, **session_options: Any) -> Any:
        connect: _ConnectFunction = super().connect_session  # type: ignore[misc]
        server_transport = self.transport if isinstance(self, MCPConfigTransport) else self
        reconnect = connect
        # `StdioTransport` reuses its process even after the process has exited, so a reconnect needs a new transport.
        if isinstance(server_transport, StdioTransport):
            reconnect = partial(
                _start_process,
                server_transport.command,
                server_transport.args,
                server_transport.env,
                server_transport.cwd,
                server_transport.log_file,
            )
        options = transport_options or TransportOptions()
        session_factory: Any = _SessionFactory(self._compat, options, reconnect, server_transport)
        return connect(transport_options=replace(options, session_class=session_factory), **session_options)

    def __del__(self) -> None:
        """Do nothing: only the original transport's finalizer may terminate a kept-alive process."""


def _start_process(command: str, args: list[str], env: Any, cwd: Any, log_file: Any, **options: Any) -> Any:
    return StdioTransport(command, args, env, cwd, keep_alive=False, log_file=log_file).connect_session(**options)


@dataclass(frozen=True)
class _SessionFactory:
    """A substitute for FastMCP's session class that inserts the middleware.

    FastMCP restarts a kept-alive process if the session class changes, so instances with equal options compare equal.
    """

    compat: Compat
    options: TransportOptions
    reconnect: _ConnectFunction = field(compare=False)
    """Opens a replacement connection."""
    transport: Any = field(compare=False)

    @asynccontextmanager
    async def __call__(self, read_stream: Any, write_stream: Any, **session_options: Any) -> AsyncIterator[Any]:
        get_session_id = self.transport.get_session_id if isinstance(self.transport, StreamableHttpTransport) else None

        # Passed to FastMCP as the session class, this makes a reconnect yield the bare streams instead of a session.
        def get_streams(read: Any, write: Any, **options: Any) -> AbstractAsyncContextManager[Any]:
            return nullcontext((read, write, get_session_id))

        reconnect_options = replace(self.options, session_class=get_streams)  # type: ignore[arg-type]
        reopen = partial(self.reconnect, transport_options=reconnect_options, **session_options)
        endpoint = _configure_endpoint(Endpoint(get_streams(read_stream, write_stream), reopen), self.transport)
        async with (
            MiddlewareTransport.open(self.compat._registry, endpoint) as middleware_transport,
            self.options.session_class(*middleware_transport.streams, **session_options) as session,
        ):
            yield session


def _configure_endpoint(endpoint: Endpoint, transport: Any) -> Endpoint:
    """Set the command, transport type and authentication context of `endpoint` from FastMCP's `transport`."""
    if isinstance(transport, StdioTransport):
        endpoint.set_command(
            StdioServerParameters(command=transport.command, args=transport.args, env=transport.env, cwd=transport.cwd)
        )
    elif isinstance(transport, StreamableHttpTransport | SSETransport):
        endpoint.transport_type = "streamable_http" if isinstance(transport, StreamableHttpTransport) else "other"
        endpoint.has_auth_flow = not isinstance(transport.auth, BearerAuth | None)
        if endpoint.has_auth_flow:  # Unlike a bearer token, this `auth` may supply other credentials for each request.
            endpoint.auth_context = AuthContext.PER_REQUEST
        elif transport.httpx_client_factory is None:  # A custom client could add credentials of its own.
            endpoint.auth_context = AuthContext.SINGLE_USER
    return endpoint
