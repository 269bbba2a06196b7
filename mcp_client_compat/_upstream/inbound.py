"""Dispatch of server-initiated messages: notifications, and requests to the host such as elicitation."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from anyio.abc import TaskGroup
from cachetools import FIFOCache
from mcp.shared.message import SessionMessage

from mcp_client_compat._protocol.errors import RequestError
from mcp_client_compat._protocol.interfaces import UpstreamListener
from mcp_client_compat._protocol.wire import (
    ACKNOWLEDGED,
    CANCELLED,
    Json,
    get_subscription_id,
    is_tools_acknowledgement,
)
from mcp_client_compat._sdk.differences import unwrap_model
from mcp_client_compat._sdk.messages import build_message, normalize_id, replace_id
from mcp_client_compat._upstream.connection import Connection

_MAX_SERVER_REQUESTS = 10_000


class _ServerRequest(NamedTuple):
    connection: Connection | None
    """`None` after the connection has closed."""
    original_id: object
    forwarded_id: object


class PendingServerRequests:
    """Requests from the server that await the host's response.

    Request ids restart on each connection, and the host may respond late to a request from a closed one. A request
    whose id is still pending for another connection is therefore forwarded under an alias id.
    """

    def __init__(self) -> None:
        self._pending = FIFOCache[object, _ServerRequest](_MAX_SERVER_REQUESTS)

    def register(self, connection: Connection, item: SessionMessage, request_id: object) -> SessionMessage:
        """Register the request `item`, and return it with the id under which it is forwarded."""
        existing = self._pending.get(normalize_id(request_id))
        is_id_in_use = existing is not None and existing.connection is not connection
        forwarded_id = _make_alias_id(connection, request_id) if is_id_in_use else request_id
        self._pending[normalize_id(forwarded_id)] = _ServerRequest(connection, request_id, forwarded_id)
        return replace_id(item, forwarded_id)

    def translate_cancellation(self, connection: Connection, item: SessionMessage, params: Json) -> SessionMessage:
        """Return the cancellation `item` with the id under which its request was forwarded."""
        if (alias := _make_alias_id(connection, params.get("requestId"))) in self._pending:
            return build_message({"method": CANCELLED, "params": {**params, "requestId": alias}}, item.metadata)
        return item

    async def send_response(self, item: SessionMessage, request_id: object) -> None:
        """Send the host's response `item` on its request's connection, or discard it if that is closed."""
        request = self._pending.pop(normalize_id(request_id), None)
        if request and request.connection and not request.connection.close_error:
            await request.connection.send(replace_id(item, request.original_id))

    def cancel_all(self, connection: Connection) -> list[SessionMessage]:
        """Detach the requests of the closed `connection`, and return a cancellation of each for the host."""
        cancelled = {key: request for key, request in self._pending.items() if request.connection is connection}
        self._pending.update({key: request._replace(connection=None) for key, request in cancelled.items()})
        return [
            build_message({"method": CANCELLED, "params": {"requestId": request.forwarded_id}})
            for request in cancelled.values()
        ]


def _make_alias_id(connection: Connection, request_id: object) -> str:
    return f"{connection.request_id_offset}/{normalize_id(request_id)}"


class MessageSink(Protocol):
    """The receiver of the server's messages."""

    async def on_message(self, item: SessionMessage | Exception, context: Any) -> None: ...

    def on_closed(self, error: RequestError) -> None:
        """Handle a permanent loss of the connection."""


class InboundDispatcher:
    """Consumes the notifications of the middleware's own subscription, and forwards all other messages to `sink`."""

    def __init__(self, sink: MessageSink, task_group: TaskGroup) -> None:
        self._sink = sink
        self._task_group = task_group
        self.listener: UpstreamListener | None = None
        self.acknowledgement_callbacks: dict[object, Callable[[bool], None]] = {}
        """For each internal subscription, by request id, a callback that receives whether the server accepted it."""
        self.server_requests = PendingServerRequests()

    async def dispatch(self, connection: Connection, item: SessionMessage | Exception, context: Any) -> None:
        fields = {} if isinstance(item, Exception) else vars(unwrap_model(item.message))
        if isinstance(item, SessionMessage) and "method" in fields:
            method = fields["method"]
            params = fields["params"] or {}
            if "id" in fields:
                item = self.server_requests.register(connection, item, fields["id"])
            elif self._handle_notification(connection, method, params):
                return
            elif method == CANCELLED:
                item = self.server_requests.translate_cancellation(connection, item, params)
        await self._sink.on_message(item, context)

    def _handle_notification(self, connection: Connection, method: str, params: Json) -> bool:
        """Process a notification, and return whether it is internal and must not be forwarded."""
        # The server ends a subscription by cancelling its request, so complete that request with an empty result.
        if method == CANCELLED and connection.is_internal_request_id(request_id := params.get("requestId")):
            connection.resolve_request(request_id, build_message({"id": request_id, "result": {}}))
            return True
        subscription_id = normalize_id(get_subscription_id(params))
        is_internal = connection.is_internal_request_id(subscription_id)
        if method == ACKNOWLEDGED and subscription_id in self.acknowledgement_callbacks:
            self.acknowledgement_callbacks[subscription_id](is_tools_acknowledgement(params))
        elif self.listener:
            self.listener.on_notification(method, from_internal_subscription=is_internal)
        return is_internal

    def cancel_server_requests(self, connection: Connection) -> None:
        for cancellation in self.server_requests.cancel_all(connection):
            self._task_group.start_soon(self._sink.on_message, cancellation, None)
