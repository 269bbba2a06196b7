"""An `Upstream` over a transport's streams, which performs the handshake and reconnects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
from anyio.abc import TaskGroup
from mcp.shared.message import SessionMessage

from mcp_client_compat._config.settings import Settings
from mcp_client_compat._protocol.errors import ConnectionLostError, RequestError, RequestTimeoutError
from mcp_client_compat._protocol.handshake import AuthContext, Handshake
from mcp_client_compat._protocol.interfaces import StreamState, UpstreamListener
from mcp_client_compat._protocol.wire import (
    CANCELLED,
    LISTEN,
    Json,
    as_object,
)
from mcp_client_compat._sdk.headers import add_headers, find_header_mapping_error
from mcp_client_compat._sdk.messages import Message, build_message
from mcp_client_compat._upstream.affinity import AffinityMonitor
from mcp_client_compat._upstream.connection import Connection, Connector, Outcome, ResponseCallback
from mcp_client_compat._upstream.endpoint import Endpoint
from mcp_client_compat._upstream.handshake import HandshakeHandler, LegacyServerCache
from mcp_client_compat._upstream.inbound import InboundDispatcher, MessageSink
from mcp_client_compat._upstream.reconnector import Reconnector
from mcp_client_compat._upstream.session_state import SessionState
from mcp_client_compat._utils.backoff import Backoff

_MAX_FAILED_STARTS = 5


@dataclass(frozen=True, kw_only=True)
class UpstreamOptions:
    """The configuration of a `StreamUpstream` that depends on the host."""

    auth_context: AuthContext | None = None
    """Overrides the endpoint's `auth_context`."""
    request_timeout: float | None = None
    """The timeout in seconds for each internal request, and for a reconnect."""
    request_meta: Json = field(default_factory=dict)
    """The `_meta` keys that the host's session adds to a modern request, in addition to the envelope."""
    adds_mcp_headers: bool = False
    """Whether the MCP HTTP headers must be added to the host's messages."""
    limits_failed_starts: bool = False
    """Whether `_MAX_FAILED_STARTS` consecutive processes that serve no request close the upstream permanently."""


class StreamUpstream:
    """Sends the host's and the middleware's messages to `endpoint`, and forwards the server's messages to `sink`."""

    find_header_mapping_error = staticmethod(find_header_mapping_error)

    def __init__(
        self,
        endpoint: Endpoint,
        settings: Settings,
        options: UpstreamOptions,
        legacy_servers: LegacyServerCache,
        clock: Callable[[], float],
        task_group: TaskGroup,
        sink: MessageSink,
    ) -> None:
        self.endpoint = endpoint
        self.auth_context = options.auth_context or endpoint.auth_context
        self._settings = settings
        self._options = options
        self._adds_mcp_headers = options.adds_mcp_headers
        self._task_group = task_group
        self._sink = sink
        self.inbound = InboundDispatcher(sink, task_group)
        self._affinity = AffinityMonitor(self._on_misrouted)
        self._connections: set[Connection] = set()
        self._connector = Connector(endpoint, self._create_connection)
        self.handshake_handler = HandshakeHandler(self._connector, settings, legacy_servers)
        self._backoff = Backoff(clock)
        self._listener: UpstreamListener | None = None
        self._reconnector: Reconnector | None = None
        self.session_state = SessionState()

        self._event_stream_states: dict[str | None, StreamState] = {}
        """The state of each session's event stream, by session id. An old session's may end after a new one's opens."""
        self._deprecation_headers: Mapping[str, str] | None = None
        endpoint.on_deprecation_headers = self._on_deprecation_headers
        endpoint.on_event_stream = self._on_event_stream

    # Opening and closing.

    async def open(self) -> None:
        await self._connector.connection.open(self.endpoint.initial_transport)

    def close(self) -> None:
        if self._reconnector:
            self._reconnector.stop()
        self._reconnector = None
        for connection in self._connections:
            connection.close()

    async def close_stdin(self) -> None:
        """Close the stdin of the server's process, and do not restart it. Pending requests may still be answered."""
        if self._reconnector:
            self._reconnector.stop()
        self._reconnector = None
        await self.connection.close_write_stream()

    def _create_connection(self) -> Connection:
        connection = Connection(
            self.endpoint, self._task_group, self._affinity, self.inbound.dispatch, self._on_disconnect
        )
        self._connections = {connection, *(other for other in self._connections if not other.close_error)}
        return connection

    def set_listener(self, listener: UpstreamListener) -> None:
        self._listener = self.inbound.listener = listener
        if self._settings.reconnect and self.endpoint.transport_factory:
            self._reconnector = Reconnector(
                self._connector,
                self._task_group,
                listener,
                self._backoff,
                self.handshake_handler.open_new_connection,
                self._replace_connection,
            )
        self._monitor_process(self.connection)
        # Report the events of the handshake, during which there was no listener.
        if self.endpoint.transport_type == "sse":
            listener.on_sse_fallback()
        if self._deprecation_headers:
            listener.on_deprecation_headers(self._deprecation_headers)
        if self.connection.close_error:
            self._task_group.start_soon(self._report_early_disconnect, self.connection, self.connection.close_error)

    def _monitor_process(self, connection: Connection) -> None:
        """Notify the listener if the process of `connection` stops responding.

        The process is not killed, because that could interrupt a tool that is writing data.
        """

        async def send_check() -> None:
            method = "server/discover" if self.handshake.is_modern else "ping"  # 2026-07-28 has no `ping`.
            fields = {"id": connection.generate_request_id(), "method": method, "params": self._add_request_meta({})}
            await connection.send(build_message(fields))

        if self._listener and self.endpoint.transport_type == "process":
            self._task_group.start_soon(connection.liveness.run, send_check, self._listener.on_unresponsive)

    async def _report_early_disconnect(self, connection: Connection, error: RequestError) -> None:
        self._on_disconnect(connection, error)

    async def _replace_connection(self, connection: Connection) -> int:
        """Switch to `connection`, and return the number of session state requests that could not be replayed."""
        previous_version = self.handshake.protocol_version
        self.connection.drain_and_close()
        if self.connection.close_error:
            self.inbound.cancel_server_requests(self.connection)
        self._connector.connection = connection
        self._monitor_process(connection)
        # If the version changed, replace the version header: the host keeps sending the one that it negotiated.
        if self.handshake.protocol_version != previous_version:
            self._adds_mcp_headers = True
        return await self.session_state.restore(connection)

    # Connection state.

    @property
    def connection(self) -> Connection:
        return self._connector.connection

    @property
    def handshake(self) -> Handshake:
        return self._connector.handshake

    @property
    def may_be_http(self) -> bool:
        return self.endpoint.transport_type == "streamable_http" or (
            self.connection.may_be_http and not self.endpoint.is_in_process
        )

    @property
    def closes_on_network_error(self) -> bool:
        return self.may_be_http and not self.endpoint.survives_network_errors

    @property
    def is_known_transport(self) -> bool:
        endpoint = self.endpoint
        if endpoint.transport_type == "process" or endpoint.is_in_process or endpoint.has_own_http_client:
            return True
        return self.connection.is_stdio

    @property
    def event_stream_state(self) -> StreamState:
        if self.connection.get_session_id is None:  # The transport has a single stream, or hides its session.
            return StreamState.OPEN
        if not (session_id := self.connection.session_id):  # A stateless server has no event stream.
            return StreamState.CLOSED
        default_state = StreamState.PENDING if self.endpoint.has_own_http_client else StreamState.OPEN
        return self._event_stream_states.get(session_id, default_state)

    @property
    def can_reconnect(self) -> bool:
        return self._reconnector is not None

    @property
    def is_stateless(self) -> bool:
        return self._reconnector is not None and self._reconnector.is_stateless

    @property
    def may_be_stateless(self) -> bool:
        if self.endpoint.transport_type == "sse":
            return False
        if self.connection.get_session_id:
            return not self.connection.session_id
        return not self.endpoint.is_in_process and (self.may_be_http or not self.is_known_transport)

    @property
    def is_ready(self) -> bool:
        return self._reconnector.blocking_error is None if self._reconnector else self.connection.close_error is None

    async def wait_until_ready(self) -> None:
        if self._reconnector is None:
            if self.connection.close_error:
                raise self.connection.close_error
            return
        try:
            with anyio.move_on_after(self._options.request_timeout):
                await self._reconnector.wait_until_connected()
                return
        except Exception as error:
            self._enforce_failed_start_limit(error)
            raise
        raise RequestTimeoutError.from_message("Timed out while waiting for a new connection; the request was not sent")

    def _enforce_failed_start_limit(self, error: Exception) -> None:
        start_count = self._backoff.failed_start_count
        if self._options.limits_failed_starts and start_count >= _MAX_FAILED_STARTS:
            reason = f"{start_count} consecutive starts failed to serve a request ({error})"
            self._sink.on_closed(ConnectionLostError.from_reason(reason))

    # Internal requests.

    def _add_request_meta(self, params: Json) -> Json:
        if not self.handshake.is_modern:
            return params
        meta = self._options.request_meta | self.handshake_handler.envelope | as_object(params.get("_meta"))
        return {**params, "_meta": meta}

    async def request(self, method: str, params: Json) -> Json:
        """Send a list request and return its result. It is idempotent, so it is retried once after a reconnect."""
        await self.wait_until_ready()
        try:
            return await self._request_once(method, params)
        except ConnectionLostError:
            if self._reconnector is None:
                raise
        await self.wait_until_ready()
        return await self._request_once(method, params)

    async def _request_once(self, method: str, params: Json) -> Json:
        with anyio.move_on_after(self._options.request_timeout):
            return await self.connection.request(method, self._add_request_meta(params), interceptor=self._on_outcome)
        raise RequestTimeoutError.from_method(method)

    async def listen(self, on_acknowledged: Callable[[bool], None]) -> None:
        connection = self.connection
        request_id = connection.generate_request_id()
        params = self._add_request_meta({"notifications": {"toolsListChanged": True}})
        self.inbound.acknowledgement_callbacks[request_id] = on_acknowledged
        try:
            await connection.request(LISTEN, params, request_id, interceptor=self._on_outcome)
        finally:
            del self.inbound.acknowledgement_callbacks[request_id]

    # The host's messages.

    async def send_request(self, item: SessionMessage, message: Message, on_outcome: ResponseCallback) -> None:
        """Send a request of the host. `on_outcome` is called once, unless the request is cancelled."""
        connection = self.connection
        item = self._add_mcp_headers(item, message) if self._adds_mcp_headers else item
        await connection.send_request(item, message.id, partial(self._on_outcome, connection, on_outcome))

    async def send_notification(self, item: SessionMessage, message: Message) -> None:
        """Send a notification of the host. A cancellation goes to the connection on which its request is pending."""
        connection = self.connection
        if message.method == CANCELLED:
            request_id = as_object(message.params).get("requestId")
            for candidate in list(self._connections):
                if candidate.resolve_request(request_id, None):
                    connection = candidate
                    break
        if not connection.close_error:
            await connection.send(self._add_mcp_headers(item, message) if self._adds_mcp_headers else item)

    def _add_mcp_headers(self, item: SessionMessage, message: Message) -> SessionMessage:
        metadata = add_headers(item.metadata, message.method, as_object(message.params), self.connection.handshake)
        return replace(item, metadata=metadata)

    # Callbacks of the connections and the HTTP client.

    def _on_outcome(self, connection: Connection, on_outcome: ResponseCallback, outcome: Outcome) -> None:
        if self._reconnector:
            self._reconnector.handle_outcome(connection, on_outcome, outcome)
        else:
            on_outcome(outcome)

    def _on_disconnect(self, connection: Connection, error: RequestError) -> None:
        if self._reconnector:
            self.inbound.cancel_server_requests(connection)
        # There is no listener during the handshake, which may itself reopen the connection.
        if connection is not self.connection or self._listener is None:
            return
        if self._reconnector:
            self._reconnector.record_loss(connection, error)
            self._enforce_failed_start_limit(error)
        else:
            self._listener.on_interrupted()
            self._sink.on_closed(error)

    def _on_misrouted(self) -> None:
        if self._listener:
            self._listener.on_misrouted()

    def _on_deprecation_headers(self, headers: Mapping[str, str]) -> None:
        self._deprecation_headers = headers
        if self._listener:
            self._listener.on_deprecation_headers(headers)

    def _on_event_stream(self, session_id: str | None, is_open: bool) -> None:
        states = self._event_stream_states | {session_id: StreamState.OPEN if is_open else StreamState.CLOSED}
        live_ids = {connection.session_id for connection in self._connections}
        self._event_stream_states = {key: state for key, state in states.items() if key in live_ids}
        if self._listener and session_id == self.connection.session_id:
            self._listener.on_event_stream_changed()
