"""Tracking of the host's pending requests, so that each receives at most one response and none is lost."""

from collections.abc import Awaitable, Callable, Container, Iterator
from contextvars import Context, copy_context
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup
from mcp.shared.message import SessionMessage

from mcp_client_compat._middleware.call import Call
from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._sdk.errors import to_error_response
from mcp_client_compat._sdk.messages import Message, build_message, normalize_id
from mcp_client_compat._sdk.private import find_awaited_request_ids
from mcp_client_compat._sdk.streams import ReadStream


@dataclass(slots=True, eq=False)
class PendingRequest:
    """A request from the host, and the state of its processing."""

    session_message: SessionMessage
    """The SDK's object that holds `message` and metadata for the transport."""
    message: Message
    """The JSON-RPC request."""
    call: Call | None = None
    """The middleware's state for a call that a `MiddlewareTransport` routes."""
    context: Context = field(default_factory=copy_context)
    """The sender's context, so that deferred work runs with its credentials and log context."""
    cancel_scope: anyio.CancelScope | None = None
    """The scope of the background task that processes the request, if one was started."""
    is_in_flight: bool = False
    """Whether the request has been sent to the server and awaits its response."""
    is_retry: bool = False
    is_closed: bool = False
    """Whether the host has received a response, or the request was abandoned."""
    is_tools_subscription: bool = False
    """Whether this is a subscription that the server has acknowledged for tool list changes."""

    @property
    def params(self) -> Json:
        return self.message.params or {}


class PendingRequests:
    """Pending requests by id. Responses go to `read_stream`, and `on_error` is called for each error response."""

    def __init__(self, read_stream: ReadStream, tasks: TaskGroup, on_error: Callable[[Exception], None]) -> None:
        self._read_stream = read_stream
        self._tasks = tasks
        self._on_error = on_error
        self._requests: dict[object, PendingRequest] = {}
        self._awaited_ids: Container[object] | None = None
        """A live view of the request ids that the host's session still awaits, or `None` if it is unavailable."""
        self.last_error_type: type[Exception] | None = None
        """The type of the error in the last response, or `None` if it was a success. Set after `on_error` returns."""

    def __iter__(self) -> Iterator[PendingRequest]:
        return iter(self._requests.values())

    def add(self, item: SessionMessage, message: Message) -> PendingRequest:
        """Register a request. This must run in the sender's task, whose context and call stack it reads."""
        if self._awaited_ids is None:
            self._awaited_ids = find_awaited_request_ids(message.id)
        request = self._requests[normalize_id(message.id)] = PendingRequest(item, message)
        return request

    def find(self, request_id: object) -> PendingRequest | None:
        return self._requests.get(normalize_id(request_id))

    def is_awaited(self, request: PendingRequest) -> bool:
        """Return whether the host still awaits the response. mcp 1 abandons requests without a notification."""
        return not request.is_closed and (self._awaited_ids is None or request.message.id in self._awaited_ids)

    def respond(self, request: PendingRequest, response: SessionMessage | Json | Exception) -> None:
        """Close `request` and deliver a message, a result or an error to the host, unless it is already closed."""
        if request.is_closed:
            return
        if request.call and isinstance(response, Exception) and self.is_awaited(request):
            request.call.record_delivered_error(response)
        self._close(request)
        if isinstance(response, Exception):
            self._on_error(response)
            self.last_error_type = type(response)
            response = to_error_response(request.message.id, response)
        else:
            self.last_error_type = None
            if isinstance(response, dict):
                response = build_message({"id": request.message.id, "result": response})
        self._read_stream.push(response)

    def _close(self, request: PendingRequest) -> None:
        request.is_closed = True
        self._requests.pop(normalize_id(request.message.id), None)

    def respond_in_task(self, request: PendingRequest, handler: Callable[[], Awaitable[Json | None]]) -> None:
        """Run `handler` in a background task, and respond with its result or exception.

        `handler` returns `None` if it has forwarded the request to the server. It must not run in the sender's task:
        the host's timeout starts only when its `send` returns, and the proxy must continue to read its input.
        """
        scope = request.cancel_scope = anyio.CancelScope()

        async def run_handler() -> None:
            try:
                with scope:
                    if (result := await handler()) is not None:
                        self.respond(request, result)
            except Exception as error:
                self.respond(request, error)

        request.context.copy().run(self._tasks.start_soon, run_handler)

    def abandon(self, request: PendingRequest, error: Exception | None = None) -> None:
        """Cancel the processing of `request`. Respond with `error`, or not at all if it is `None`."""
        if request.cancel_scope:
            request.cancel_scope.cancel()
        if request.call:
            request.call.abandon()
        if error:
            self.respond(request, error)
        else:
            self._close(request)

    def fail_all(self, error: Exception) -> None:
        for request in list(self):
            self.abandon(request, error)
