"""The interfaces between the middleware, the upstream (its connection to the server) and the application."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Protocol

from mcp_client_compat._protocol.handshake import AuthContext, Handshake
from mcp_client_compat._protocol.wire import Json


class StreamState(Enum):
    """The state of the stream that carries a server's notifications."""

    PENDING = auto()
    """The stream is not open yet, so a notification sent now would be lost."""
    OPEN = auto()
    CLOSED = auto()


class UpstreamListener(Protocol):
    """The callbacks through which an `Upstream` reports events to the middleware."""

    def on_notification(self, method: str, *, from_internal_subscription: bool) -> None:
        """Handle a server notification. Called in wire order, before the application receives it."""

    def on_deprecation_headers(self, headers: Mapping[str, str]) -> None:
        """Handle HTTP response `headers` that may deprecate the endpoint."""

    def on_sse_fallback(self) -> None:
        """Handle the fallback from Streamable HTTP to HTTP+SSE."""

    def on_event_stream_changed(self) -> None:
        """Handle the opening, end or rejection of the HTTP event stream. A notification may have been lost."""

    def on_misrouted(self) -> None:
        """Handle a request that a load balancer sent to a replica without its session. Called only the first time."""

    def on_interrupted(self) -> None:
        """Handle a connection failure. Called before any pending request fails because of it."""

    def on_unresponsive(self) -> None:
        """Handle a server process that is running but has stopped responding. Called once for each process."""

    def on_reconnected(self, reason: str, *, had_state: bool, unrestored_count: int) -> None:
        """Handle the replacement of an interrupted connection, after the new handshake.

        `had_state` is whether the old connection may have held server state. `unrestored_count` is the number of its
        subscriptions and log level settings that could not be restored.
        """

    def on_reconnect_failed(self, error: Exception) -> None:
        """Handle a reconnection that failed with `error`."""


class Upstream(Protocol):
    """The middleware's interface to a server, implemented over streams or over an SDK session."""

    @property
    def handshake(self) -> Handshake:
        """The handshake of the most recent connection."""

    @property
    def auth_context(self) -> AuthContext: ...

    @property
    def may_be_http(self) -> bool:
        """Whether the transport is HTTP or cannot be identified."""

    @property
    def closes_on_network_error(self) -> bool:
        """Whether a network error in one HTTP request may close the transport and fail all pending requests."""

    @property
    def is_known_transport(self) -> bool:
        """Whether the transport is known to be a subprocess, an in-process server or this package's HTTP client."""

    @property
    def event_stream_state(self) -> StreamState:
        """The state of the stream for notifications that need no subscription.

        Unless `is_known_transport` is true, `OPEN` is assumed and not observed.
        """

    @property
    def can_reconnect(self) -> bool: ...

    @property
    def is_stateless(self) -> bool:
        """Whether the transport is known to be Streamable HTTP with no session. False unless `can_reconnect`."""

    @property
    def may_be_stateless(self) -> bool:
        """Whether there may be no session, so that two requests may reach different releases of the server."""

    @property
    def is_ready(self) -> bool:
        """Whether a request can be sent without first awaiting `wait_until_ready`."""

    def set_listener(self, listener: UpstreamListener) -> None:
        """Set `listener` after the handshake. This also enables reconnection, if the transport supports it."""

    async def wait_until_ready(self) -> None:
        """Reconnect if necessary. Raise the connection's error if no request can be sent."""

    async def request(self, method: str, params: Json) -> Json:
        """Request one page of a listing and return its result. Raise `RequestError` on failure."""

    async def listen(self, on_acknowledged: Callable[[bool], None]) -> None:
        """Subscribe to tool changes, and return when the stream ends.

        `on_acknowledged` is called with whether the server accepted the subscription.
        """

    def find_header_mapping_error(self, input_schema: Json) -> str | None:
        """Return why the arguments of `input_schema` cannot be mirrored in HTTP headers, or `None` if they can."""


class ListChangedSink(Protocol):
    """The application's receiver of tool list change notifications."""

    @property
    def receives_notifications(self) -> bool:
        """Whether `notify` may reach application code."""

    @property
    def has_subscribed(self) -> bool:
        """Whether the application has its own subscription to the server's tool changes."""

    def notify(self) -> None:
        """Notify the application that the tool list has changed."""
