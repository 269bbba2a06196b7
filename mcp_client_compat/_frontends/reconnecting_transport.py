"""A transport whose streams stay open while the connection to the server is replaced."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context
from functools import partial
from typing import Self

import anyio
from anyio.abc import TaskGroup
from mcp.shared.message import SessionMessage

from mcp_client_compat._exceptions import CompatError
from mcp_client_compat._frontends.notifiers import StreamNotifier
from mcp_client_compat._frontends.pending_requests import PendingRequest, PendingRequests
from mcp_client_compat._frontends.registry import MiddlewareRegistry
from mcp_client_compat._protocol.errors import ConnectionClosedError, ConnectionLostError, RequestError
from mcp_client_compat._protocol.handshake import Handshake
from mcp_client_compat._protocol.wire import (
    CANCELLED,
    HANDSHAKE_METHODS,
    METHOD_NOT_FOUND,
    PRIMITIVE_TYPE_BY_LIST_METHOD,
    Json,
    as_object,
)
from mcp_client_compat._sdk.differences import unwrap_model
from mcp_client_compat._sdk.messages import Message
from mcp_client_compat._sdk.streams import ReadStream, WriteStream
from mcp_client_compat._upstream.connection import Outcome
from mcp_client_compat._upstream.endpoint import Endpoint
from mcp_client_compat._upstream.session_state import STATEFUL_METHODS
from mcp_client_compat._upstream.stream_upstream import StreamUpstream, UpstreamOptions

_IDEMPOTENT_METHODS = frozenset({*PRIMITIVE_TYPE_BY_LIST_METHOD, *STATEFUL_METHODS, "ping", "completion/complete"})


class ReconnectingTransport:
    """Forwards messages between the host's `streams` and `endpoint`, with no caching or routing.

    It negotiates the handshake, holds requests during a reconnect, and retries an idempotent request once after a
    connection loss. `is_python_host` means that a session of the Python SDK reads the streams.
    """

    def __init__(
        self,
        registry: MiddlewareRegistry,
        endpoint: Endpoint,
        options: UpstreamOptions,
        tasks: TaskGroup,
        *,
        is_python_host: bool = True,
    ) -> None:
        self._is_python_host = is_python_host
        self._read_stream = ReadStream()
        self.streams = self._read_stream, WriteStream(self._handle_host_message)
        clock = registry.emitter.monotonic_clock
        self.upstream = StreamUpstream(
            endpoint, registry.settings, options, registry.legacy_servers, clock, tasks, self
        )
        self.requests = PendingRequests(self._read_stream, tasks, self._on_error)
        self.notifier = StreamNotifier(self._read_stream, self.requests, self.upstream, is_python_host=is_python_host)
        self.handshake_error: Exception | None = None
        """The error of the latest handshake request. `None` if it succeeded or `server/discover` is unsupported."""
        self.close_error: RequestError | None = None
        """The error that closed the connection permanently, if any."""
        self._handshake_done: anyio.Event | None = None  # Blocks the host's messages during a handshake.
        # A host whose `server/discover` times out sends `initialize` while the first negotiation is still running.
        self._handshake_lock = anyio.Lock()

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Self]:
        """Open the connection. On exit, fail all pending requests and close it."""
        try:
            await self.upstream.open()
            yield self
        finally:
            self.requests.fail_all(ConnectionClosedError.from_reason())
            self.upstream.close()
            self._read_stream.close_sender()

    @property
    def is_handshaking(self) -> bool:
        return self._handshake_done is not None

    # From the host to the server.

    async def _handle_host_message(self, item: SessionMessage) -> None:
        message: Message = unwrap_model(item.message)
        fields = vars(message)
        if "method" not in fields:  # A response to a request from the server.
            await self.upstream.inbound.server_requests.send_response(item, message.id)
        elif "id" not in fields:  # A notification.
            if self._handshake_done:
                await self._handshake_done.wait()
            await self._handle_notification(item, message)
        elif message.method in HANDSHAKE_METHODS:
            request = self.requests.add(item, message)
            self._handshake_done = self._handshake_done or anyio.Event()
            self.requests.respond_in_task(request, partial(self._handle_handshake, request, self._handshake_done))
        else:
            request = self.requests.add(item, message)
            try:
                if self._handshake_done:
                    await self._handshake_done.wait()
                await self._handle_request(request)
            except Exception as error:
                self.requests.respond(request, error)

    async def _handle_notification(self, item: SessionMessage, message: Message) -> None:
        if message.method == CANCELLED and (request := self.requests.find(as_object(message.params).get("requestId"))):
            was_sent = request.is_in_flight
            self.requests.abandon(request)
            if not was_sent:  # The server has nothing to cancel.
                return
        await self.upstream.send_notification(item, message)

    async def _handle_handshake(self, request: PendingRequest, done: anyio.Event) -> Json:
        self.handshake_error = None
        try:
            async with self._handshake_lock:
                return (await self._negotiate(request)).result
        except (CompatError, RequestError) as error:
            # If the server does not implement `server/discover`, the host continues with `initialize`.
            is_discover = request.message.method != "initialize"
            is_discover_unsupported = is_discover and getattr(error, "code", None) == METHOD_NOT_FOUND
            self.handshake_error = None if is_discover_unsupported else error
            raise
        finally:
            done.set()
            if self._handshake_done is done:
                self._handshake_done = None

    async def _negotiate(self, request: PendingRequest) -> Handshake:
        """Perform the handshake that `request` starts. The caller must hold `_handshake_lock`."""
        return await self.upstream.handshake_handler.handle_request(request.message.method, request.params)

    async def _handle_request(self, request: PendingRequest) -> None:
        """Send `request`, in a background task if it must wait. An exception becomes its error response."""
        if self.upstream.is_ready:
            await self._send(request)
        else:
            self._send_in_task(request)

    def _send_in_task(self, request: PendingRequest) -> None:
        async def send_when_ready() -> None:
            await self._wait_until_ready(request)
            if self.requests.is_awaited(request):
                await self._send(request)
            elif not request.is_closed:
                self.requests.abandon(request)

        self.requests.respond_in_task(request, send_when_ready)

    async def _wait_until_ready(self, request: PendingRequest) -> None:
        """Wait until `request` can be sent, or raise the error that prevents it."""
        await self.upstream.wait_until_ready()

    async def _send(self, request: PendingRequest) -> None:
        item = self._prepare_message(request)
        request.is_in_flight = True
        await self.upstream.send_request(item, unwrap_model(item.message), partial(self._handle_outcome, request))

    def _prepare_message(self, request: PendingRequest) -> SessionMessage:
        """Return the message to send for `request`. This runs immediately before each attempt, and may raise."""
        return request.session_message

    # From the server to the host.

    def _handle_outcome(self, request: PendingRequest, outcome: Outcome) -> None:
        request.is_in_flight = False
        if request.is_closed:
            return
        if isinstance(outcome, RequestError):
            self._handle_error(request, outcome)
            return
        result: Json = unwrap_model(outcome.message).result
        handshake = self.upstream.connection.handshake
        if "resultType" not in result and handshake and handshake.is_modern:
            result["resultType"] = "complete"  # The spec's default. The SDK raises if the key is missing.
            if hasattr(outcome, "original_bytes"):  # The proxy would forward those, without `resultType`.
                outcome.original_bytes = b""
        if request.message.method in STATEFUL_METHODS:
            self.upstream.session_state.record_request(request.message.method, request.params)
        self._handle_response(request, outcome, result)

    def _handle_response(self, request: PendingRequest, response: SessionMessage, result: Json) -> None:
        """Deliver the successful `response`, which contains `result`."""
        self.requests.respond(request, response)

    def _handle_error(self, request: PendingRequest, error: RequestError) -> None:
        if self._should_retry(request, error):
            request.is_retry = True
            self._send_in_task(request)
        else:
            self.requests.respond(request, error)

    def _should_retry(self, request: PendingRequest, error: RequestError) -> bool:
        is_retryable = request.message.method in _IDEMPOTENT_METHODS and not request.is_retry
        return is_retryable and isinstance(error, ConnectionLostError) and self.upstream.can_reconnect

    def _on_error(self, error: Exception) -> None:
        """Observe an error response to the host. The default does nothing."""

    async def on_message(self, item: SessionMessage | Exception, context: Context | None) -> None:
        """Forward a server-initiated message, and wait while the host's buffer is full."""
        if not isinstance(item, Exception):
            fields = vars(unwrap_model(item.message))
            if "id" not in fields:
                self.notifier.on_notification(fields["method"], fields["params"] or {})
        # A message that exceeds the recursion limit is parsed only in part. Only the proxy can forward it intact.
        if self._is_python_host and getattr(item, "is_too_deeply_nested", False):
            item = RecursionError("a message of the server is nested too deeply to parse")
        self._read_stream.push(item, context)
        if self._read_stream.is_full:
            await self._read_stream.wait_until_not_full()

    def on_closed(self, error: RequestError) -> None:
        """Fail all pending requests with `error` and end the read stream."""
        self.close_error = error
        self.requests.fail_all(error)
        self._read_stream.close_sender()
