"""A JSON-RPC connection to a server, and the connector that opens and replaces it."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus
from anyio.streams.memory import MemoryObjectSendStream
from mcp.shared.message import SessionMessage

from mcp_client_compat._exceptions import ConnectionFailed
from mcp_client_compat._protocol.errors import AuthorizationError, ConnectionClosedError, RequestError
from mcp_client_compat._protocol.handshake import Handshake
from mcp_client_compat._protocol.wire import CANCELLED, HANDSHAKE_METHODS, PARSE_ERROR, Json
from mcp_client_compat._sdk.differences import IS_SDK_V2, unwrap_model
from mcp_client_compat._sdk.errors import convert_error_response, convert_exception, is_nesting_error
from mcp_client_compat._sdk.headers import add_headers
from mcp_client_compat._sdk.messages import build_message, normalize_id
from mcp_client_compat._sdk.private import is_stdio_stream, may_be_http
from mcp_client_compat._upstream.affinity import AffinityMonitor, is_session_rejection
from mcp_client_compat._upstream.batches import recover_batch, unwrap_transport_batches
from mcp_client_compat._upstream.endpoint import Endpoint, Transport
from mcp_client_compat._upstream.liveness import LivenessMonitor
from mcp_client_compat._upstream.tracing import trace_request
from mcp_client_compat._utils.tasks import unwrap_exception_group

_STREAM_CLOSED_ERRORS = (anyio.ClosedResourceError, anyio.BrokenResourceError)
_CLOSE_TIMEOUT_SECONDS = 10.0
_DRAIN_TIMEOUT_SECONDS = 300.0
_PING_TIMEOUT_SECONDS = 2.0
_MAX_PENDING_REQUESTS = 100_000

type Outcome = SessionMessage | RequestError
"""A successful response, or the error with which the request failed."""
type ResponseCallback = Callable[[Outcome], None]
type _Interceptor = Callable[[Connection, ResponseCallback, Outcome], None]
"""Receives a request's outcome first, and must pass that outcome, or a replacement, to the callback."""


@dataclass(slots=True)
class _ResendableRequest:
    """A pending request of an HTTP session, kept in case it must be resent to reach the session's replica."""

    item: SessionMessage
    context: Context
    """The sender's context, from which an auth flow may take the user's credentials."""
    attempt_count: int = 1


class Connection:
    """One open transport, which carries the host's and the middleware's requests and matches responses to them by id.

    `on_message` receives each message that is not a response to a pending request, with its sender's context.
    `on_disconnect` is called if the server ends the connection, before the pending requests are failed.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        task_group: TaskGroup,
        affinity: AffinityMonitor,
        on_message: Callable[[Connection, SessionMessage | Exception, Any], Awaitable[None]],
        on_disconnect: Callable[[Connection, RequestError], None],
    ) -> None:
        self._endpoint = endpoint
        self._task_group = task_group
        self._affinity = affinity
        self._on_message = on_message
        self._on_disconnect = on_disconnect
        self.handshake: Handshake | None = None
        self.close_error: RequestError | None = None
        """The error that closed the connection, or `None` while it is open."""
        self.get_session_id: Callable[[], str | None] | None = None
        """`None` unless the transport is Streamable HTTP and exposes its session id."""
        self._write_stream: Any = None
        self._response_callbacks: dict[object, ResponseCallback] = {}
        """The callback of each pending request, by its normalized id."""
        self._resendable_requests: dict[object, _ResendableRequest] = {}
        self._is_draining = False
        self.liveness = LivenessMonitor()
        self._read_scope = anyio.CancelScope()
        self._transport_scope = anyio.CancelScope()
        # Ids are integers because some servers accept no other type. The large random offset avoids collisions with
        # the host's ids and with those of another instance of this middleware in a proxy.
        self.request_id_offset = self._last_request_id = 2**30 + secrets.randbelow(2**29)
        """The ids of internal requests start after this number. Being random, it also identifies the connection."""

    @property
    def session_id(self) -> str | None:
        return self.get_session_id() if self.get_session_id else None

    @property
    def may_be_http(self) -> bool:
        return self._endpoint.transport_type != "process" and may_be_http(self._write_stream)

    @cached_property
    def is_stdio(self) -> bool:
        """Whether the open transport is the SDK's `stdio_client`, possibly inside another context manager."""
        return is_stdio_stream(self._write_stream)

    async def open(self, transport: Transport) -> None:
        """Enter and read `transport` in a background task. Raise `AuthorizationError` or `ConnectionFailed`."""
        try:
            await self._task_group.start(self._run_transport, unwrap_transport_batches(transport))
        except Exception as error:
            cause = unwrap_exception_group(error)
            self.close_error = convert_exception(cause)
            if isinstance(self.close_error, AuthorizationError):
                raise self.close_error from None
            raise ConnectionFailed(self._describe_open_error(cause, self.close_error.http_status)) from None

    def _describe_open_error(self, cause: BaseException, http_status: int | None) -> str:
        label = self._endpoint.label
        reason = f"HTTP {http_status}" if http_status else type(cause).__name__
        if isinstance(cause, OSError) and cause.strerror:
            # `filename` is the command or the working directory. The label quotes the command unless that may hold a
            # secret, so only a filename that differs from a quoted command is safe and useful to show.
            has_quoted_command = "'" in label
            is_working_directory = cause.filename and has_quoted_command and repr(cause.filename) not in label
            reason = cause.strerror + (f": {cause.filename!r}" if is_working_directory else "")
        verb = "started" if self._endpoint.transport_type == "process" else "reached"
        return f"{label} could not be {verb}: {reason}"

    def close(self) -> None:
        """Fail the pending requests and stop reading. The transport then shuts down gracefully in its own task."""
        self.close_error = self.close_error or ConnectionClosedError.from_reason()
        callbacks, self._response_callbacks = self._response_callbacks, {}
        self._resendable_requests.clear()
        for on_response in callbacks.values():
            on_response(self.close_error)
        self.liveness.stop()
        self._read_scope.cancel()
        self._transport_scope.deadline = min(
            self._transport_scope.deadline, anyio.current_time() + _CLOSE_TIMEOUT_SECONDS
        )

    async def close_write_stream(self) -> None:
        """Send EOF after the messages that were already sent, and continue to receive."""
        if self._write_stream is not None:
            await self._write_stream.aclose()

    def drain_and_close(self) -> None:
        """Close once no request is pending, because a server that is being replaced may still respond."""
        self._is_draining = True
        # A Streamable HTTP request ends at its own read timeout, but only mcp 2 reports that failure.
        has_request_timeouts = IS_SDK_V2 and self._endpoint.transport_type == "streamable_http"
        if not has_request_timeouts:
            self._read_scope.deadline = anyio.current_time() + _DRAIN_TIMEOUT_SECONDS
        if not self._response_callbacks:
            self.close()

    async def _run_transport(self, transport: Transport, *, task_status: TaskStatus[None]) -> None:
        try:
            with self._transport_scope:
                async with transport as (read_stream, self._write_stream, *extras):
                    self.get_session_id = extras[0] if extras else None
                    # On cancellation mcp 1 kills the server but not its child processes, so only `close` exits here.
                    self._transport_scope.shield = True
                    task_status.started()
                    with self._read_scope, suppress(*_STREAM_CLOSED_ERRORS):
                        async for received in read_stream:
                            item = recover_batch(received) if isinstance(received, Exception) else received
                            if not self._handle_response(item):
                                await self._on_message(self, item, getattr(read_stream, "last_context", None))
                    self._handle_disconnect(ConnectionClosedError.from_reason())
                    await read_stream.aclose()
                    await self._write_stream.aclose()
        except Exception as error:
            has_opened = self._write_stream is not None
            if not has_opened or self._endpoint.propagates_exceptions:
                raise
            self._handle_disconnect(convert_exception(unwrap_exception_group(error)))

    def _handle_disconnect(self, error: RequestError) -> None:
        if self.close_error is None:
            self.close_error = error
            self._on_disconnect(self, error)
            self.close()

    def _handle_response(self, item: SessionMessage | Exception) -> bool:
        """Resolve the request that `item` responds to, if any. Return whether `item` was consumed."""
        if isinstance(item, Exception):
            if is_nesting_error(item):  # The message's id is unknown, so every internal request is failed.
                error = {"code": PARSE_ERROR, "message": "The server's response is nested too deeply to parse"}
                for request_id in list(filter(self.is_internal_request_id, self._response_callbacks)):
                    self.resolve_request(request_id, RequestError(error))
            return False
        fields = vars(unwrap_model(item.message))
        if "method" in fields:
            return False
        self.liveness.record_response()
        outcome = item if "result" in fields else convert_error_response(item)
        if isinstance(outcome, RequestError) and is_session_rejection(outcome):
            request_id = normalize_id(fields["id"])
            if request := self._resendable_requests.get(request_id):
                request.context.run(
                    self._task_group.start_soon, self._resend_if_misrouted, request_id, request, outcome
                )
                return True
        # A late response to a cancelled internal request is consumed too, because the host does not know its id.
        return self.resolve_request(fields["id"], outcome) or self.is_internal_request_id(fields["id"])

    async def _resend_if_misrouted(self, request_id: object, request: _ResendableRequest, error: RequestError) -> None:
        """Resend `request` if it reached a replica without the session. Otherwise fail it with `error`."""
        should_resend = await self._affinity.should_resend(error, request.attempt_count, self.session_id, self.ping)
        if self._resendable_requests.get(request_id) is not request:  # It was cancelled, or the connection has closed.
            return
        if should_resend:
            request.attempt_count += 1
            await self.send(request.item)
        else:
            self.resolve_request(request_id, error)

    def resolve_request(self, request_id: object, outcome: Outcome | None) -> bool:
        """Remove a request, pass `outcome` to its callback, and return whether the request was pending.

        An `outcome` of `None` means that the request was cancelled, and the callback is not called.
        """
        request_id = normalize_id(request_id)
        on_response = self._response_callbacks.pop(request_id, None)
        self._resendable_requests.pop(request_id, None)
        if on_response and outcome:
            on_response(outcome)
        elif on_response:
            self.liveness.record_cancellation()
        if self._is_draining and not self._response_callbacks:
            self.close()
        return on_response is not None

    def is_internal_request_id(self, request_id: object) -> bool:
        """Return whether `generate_request_id` issued `request_id`, even if the request is no longer pending."""
        normalized_id = normalize_id(request_id)
        return isinstance(normalized_id, int) and self.request_id_offset < normalized_id <= self._last_request_id

    async def send(self, item: SessionMessage) -> None:
        """Send a message. A closed transport raises nothing here; it fails the pending requests instead."""
        try:
            if isinstance(self._write_stream, MemoryObjectSendStream):
                try:  # `send_nowait` avoids the checkpoint in `send`.
                    self._write_stream.send_nowait(item)
                    return
                except anyio.WouldBlock:
                    pass
            await self._write_stream.send(item)
        except _STREAM_CLOSED_ERRORS:
            # Give the read loop a second to report the disconnect, because it has the actual cause.
            self._read_scope.deadline = min(self._read_scope.deadline, anyio.current_time() + 1)

    async def send_request(self, item: SessionMessage, request_id: object, on_response: ResponseCallback) -> None:
        """Send a request. `on_response` is called exactly once, unless the request is cancelled."""
        if self.close_error:
            on_response(self.close_error)
            return
        if (
            len(self._response_callbacks) >= _MAX_PENDING_REQUESTS
        ):  # mcp 1 abandons requests without sending a cancellation.
            oldest_id = next(iter(self._response_callbacks))
            self.resolve_request(oldest_id, ConnectionClosedError.from_reason("too many requests are pending"))
        request_id = normalize_id(request_id)
        self._response_callbacks[request_id] = on_response
        if self._endpoint.transport_type == "streamable_http" and self._can_resend(item):
            self._resendable_requests[request_id] = _ResendableRequest(item, copy_context())
        self.liveness.record_request()
        await self.send(item)

    def _can_resend(self, item: SessionMessage) -> bool:
        """Return whether `item` may belong to a session and is not one of the pings that test that session."""
        message = unwrap_model(item.message)
        is_internal_ping = message.method == "ping" and self.is_internal_request_id(message.id)
        return self.handshake is not None and not self.handshake.is_modern and not is_internal_ping

    def _build_message(self, fields: Json) -> SessionMessage:
        return build_message(fields, add_headers(None, fields["method"], fields.get("params", {}), self.handshake))

    async def notify(self, method: str, params: Json | None = None) -> None:
        await self.send(self._build_message({"method": method, **({"params": params} if params else {})}))

    def generate_request_id(self) -> int:
        self._last_request_id += 1
        return self._last_request_id

    async def request(
        self,
        method: str,
        params: Json,
        request_id: int | None = None,
        *,
        interceptor: _Interceptor | None = None,
    ) -> Json:
        """Send an internal request and return its result, or raise `RequestError`."""
        request_id = request_id or self.generate_request_id()
        with trace_request(method, params, request_id, self.handshake) as traced_params:
            return await self._send_and_wait(method, traced_params, request_id, interceptor)

    async def ping(self) -> RequestError | None:
        """Return the error of a ping. A timeout counts as success, because an unknown session is rejected at once."""
        try:
            with anyio.move_on_after(_PING_TIMEOUT_SECONDS):
                await self.request("ping", {})
        except RequestError as error:
            return error
        return None

    async def _send_and_wait(
        self, method: str, params: Json, request_id: int, interceptor: _Interceptor | None
    ) -> Json:
        outcomes: list[Outcome] = []
        done = anyio.Event()

        def on_response(outcome: Outcome) -> None:
            outcomes.append(outcome)
            done.set()

        try:
            item = self._build_message({"id": request_id, "method": method, **({"params": params} if params else {})})
            await self.send_request(
                item, request_id, partial(interceptor, self, on_response) if interceptor else on_response
            )
            await done.wait()
        finally:
            # A request that is still pending was cancelled. Notify the server, unless it is a handshake request.
            was_pending = self.resolve_request(request_id, None)
            if was_pending and method not in HANDSHAKE_METHODS and not self.close_error:
                with anyio.move_on_after(1, shield=True):
                    await self.notify(CANCELLED, {"requestId": request_id})
        if isinstance(outcomes[0], RequestError):
            raise outcomes[0]
        result: Json = unwrap_model(outcomes[0].message).result
        return result


class Connector:
    """Hold the current connection to `endpoint`, and replace it in `restart`. Implements `HandshakeTransport`."""

    def __init__(self, endpoint: Endpoint, create_connection: Callable[[], Connection]) -> None:
        self.endpoint = endpoint
        self._create_connection = create_connection
        self.label = endpoint.label
        self.is_process = endpoint.transport_type == "process"
        self.may_install_packages = endpoint.may_install_packages
        self.has_auth_flow = endpoint.has_auth_flow
        self.start_time = anyio.current_time()
        self.connection = create_connection()

    @property
    def handshake(self) -> Handshake:
        assert self.connection.handshake is not None
        return self.connection.handshake

    def copy(self) -> Connector:
        """Return a connector to the same endpoint with its own, unopened connection."""
        return Connector(self.endpoint, self._create_connection)

    async def request(self, method: str, params: Json) -> Json:
        """Send a request on the current connection, and redact credentials from any `RequestError`."""
        try:
            return await self.connection.request(method, params)
        except RequestError as error:  # The SDK's message includes the full URL of a redirect.
            redacted_error = {**error.error, "message": self.endpoint.redact(error.message)}
            raise type(error)(redacted_error, sdk_error=error.sdk_error) from None

    async def restart(self, *, as_sse: bool = False) -> bool:
        """Replace the connection, and return `False` if the endpoint cannot be reopened.

        With `as_sse`, use the legacy HTTP+SSE transport. That fallback is tried at most once for an endpoint.
        """
        endpoint = self.endpoint
        if as_sse:
            create_transport = endpoint.sse_transport_factory
            endpoint.sse_transport_factory = None
        else:
            create_transport = endpoint.transport_factory
        if create_transport is None:
            return False
        self.connection.close()
        self.connection = self._create_connection()
        await self.connection.open(create_transport())
        if as_sse:
            endpoint.transport_factory = create_transport
            endpoint.transport_type = "sse"
        return True
