"""A server's endpoint: how to open transports to it, and the known properties of those transports."""

import hashlib
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self

import anyio
from mcp import StdioServerParameters
from pydantic import Field

from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.handshake import AuthContext
from mcp_client_compat._sdk.private import get_transport_origin
from mcp_client_compat._upstream.process import terminate_group_after_crash
from mcp_client_compat._upstream.spare_connections import SpareConnections
from mcp_client_compat._utils.text import is_url_like

_PACKAGE_RUNNER = re.compile(r"\b(?:npx|npm|pnpx|pnpm|yarn|bunx?|deno|uvx?|pipx|dnx|docker|podman)\b", re.IGNORECASE)
_OPTION_OR_ASSIGNMENT = re.compile(r"\s-+\w|=")
"""Matches in a `command` that is a whole command line, such as `server --key SECRET`, and so may hold a secret."""

type Transport = AbstractAsyncContextManager[Any]
"""Yields a read stream, a write stream and, for Streamable HTTP, optionally a function that returns the session id."""


@dataclass
class Endpoint:
    """The transport factories and properties of one server. The defaults are safe for an unknown transport."""

    initial_transport: Transport
    transport_factory: Callable[[], Transport] | None = None
    """Creates a new transport. `None` if the transport is single-use."""
    sse_transport_factory: Callable[[], Transport] | None = None
    """Creates a legacy HTTP+SSE transport to the same URL."""
    transport_type: Literal["process", "streamable_http", "sse", "other"] = "other"
    auth_context: AuthContext = AuthContext.UNKNOWN
    label: str = "the server"
    """Identifies the server in error messages. Contains no credentials."""
    cache_key: bytes | None = None
    """A hash of the stdio command, or of the URL and headers, equal for all connections to that server."""
    may_install_packages: bool = False
    """Whether the command may download the server first. Killing `npx` at that stage corrupts its cache."""
    has_auth_flow: bool = False
    """Whether an auth flow is configured, so that a request may block on an interactive login."""
    survives_network_errors: bool = False
    """Whether the transport stays open after a request has failed to reach the server."""
    is_in_process: bool = False
    has_own_http_client: bool = False
    """Whether the transport uses this package's HTTP client, the only caller of the two `on_*` callbacks below."""
    spare_connections: SpareConnections | None = None
    """The store from which that HTTP client takes an earlier session's TCP connection, and to which it returns one."""
    propagates_exceptions: bool = False
    """Whether a transport exception propagates out of the `async with` block, as `raise_exceptions=True` requires."""
    redact: Callable[[str], str] = lambda text: text
    """Removes this endpoint's credentials from a text."""

    on_deprecation_headers: Callable[[Mapping[str, str]], None] = lambda headers: None
    """Called with the headers of a response that has a `Deprecation` or `Sunset` header."""
    on_event_stream: Callable[[str | None, bool], None] = lambda session_id, is_open: None
    """Called when a session's standalone event stream (the GET for notifications) opens, closes or is rejected."""

    @classmethod
    def from_transport(cls, source: Callable[[], Transport] | Transport) -> Self:
        """Create an endpoint from a transport factory or a single-use transport. Raise `ConfigError` otherwise."""
        if isinstance(source, AbstractAsyncContextManager):
            endpoint = cls(source)
        elif callable(source) and isinstance(initial_transport := source(), AbstractAsyncContextManager):
            endpoint = cls(initial_transport, source)
        else:
            raise ConfigError(
                f"expected a transport or a function that opens one (connect() also takes a URL, "
                f"StdioServerParameters or an in-process server), and got {type(source).__name__}"
            )
        endpoint.inspect_transport(endpoint.initial_transport)
        return endpoint

    def inspect_transport(self, transport: Transport) -> None:
        """Infer `transport_type` and `auth_context` from the arguments that `transport` was created with.

        A transport that is not one of the SDK's keeps the defaults.
        """
        function_name, arguments = get_transport_origin(transport)
        if function_name == "streamable_http_client":
            self.transport_type = "streamable_http"
        for argument in arguments:
            if isinstance(argument, StdioServerParameters):
                self.set_command(argument)
            elif hasattr(argument, "auth_flow") or getattr(argument, "auth", None) is not None:
                # The argument is an `httpx.Auth`, or an HTTP client that has one.
                self.auth_context = AuthContext.PER_REQUEST

    def set_command(self, command: StdioServerParameters) -> None:
        """Mark the endpoint as a subprocess that runs `command`."""
        if self.transport_type != "process":
            self._prevent_overlapping_processes()
        self.transport_type = "process"
        self.auth_context = AuthContext.SINGLE_USER
        self.cache_key = hashlib.sha256(repr(command).encode()).digest()
        self.may_install_packages = _PACKAGE_RUNNER.search(" ".join([command.command, *command.args])) is not None
        if not (is_url_like(command.command) or _OPTION_OR_ASSIGNMENT.search(command.command)):
            self.label = f"the server {command.command!r}"

    def _prevent_overlapping_processes(self) -> None:
        """Start a process only after the previous process group has exited, as it may hold a port or a lock file."""
        lock = anyio.Lock()

        @asynccontextmanager
        async def open_exclusively(transport: Transport) -> AsyncIterator[Any]:
            async with lock, terminate_group_after_crash(transport) as streams:
                yield streams

        self.initial_transport = open_exclusively(self.initial_transport)
        if create_transport := self.transport_factory:
            self.transport_factory = lambda: open_exclusively(create_transport())


class StdioParametersWithStderrHandler(StdioServerParameters):
    """Stdio parameters with a callback, `on_stderr`, that a thread calls for each line of the process's stderr."""

    on_stderr: Callable[[str], object] = Field(repr=False, exclude=True)


def attach_stderr_handler(server: Any, on_stderr: Callable[[str], object]) -> Any:
    """Return a copy of `server` with `on_stderr`, or `server` itself if it is not `StdioServerParameters`."""
    if not isinstance(server, StdioServerParameters):
        return server
    return StdioParametersWithStderrHandler(**server.model_dump(exclude_unset=True), on_stderr=on_stderr)
