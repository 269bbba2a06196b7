"""Delivery of `notifications/tools/list_changed` to the host, through its message handler or its read stream."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from anyio.abc import TaskGroup
from mcp import types

from mcp_client_compat._frontends.pending_requests import PendingRequests
from mcp_client_compat._protocol.wire import (
    ACKNOWLEDGED,
    CANCELLED,
    LISTEN,
    SUBSCRIPTION_ID_KEY,
    TOOLS,
    Json,
    get_subscription_id,
    is_tools_acknowledgement,
)
from mcp_client_compat._sdk.differences import HANDLERS_BLOCK_READING, MessageHandler, unwrap_model, wrap_model
from mcp_client_compat._sdk.messages import build_message
from mcp_client_compat._sdk.private import replace_message_handler
from mcp_client_compat._sdk.streams import ReadStream
from mcp_client_compat._upstream.stream_upstream import StreamUpstream


class SessionNotifier:
    """A `ListChangedSink` that calls the message handler of a `ClientSession`."""

    def __init__(self, tasks: TaskGroup, *, receives_notifications: bool) -> None:
        self._tasks = tasks
        self.receives_notifications = receives_notifications
        self._handler: MessageHandler | None = None  # The session's own handler, or `None` unless attached.
        self.subscription_count = 0
        """The number of the host's own open subscriptions to tool list changes."""

    @property
    def has_subscribed(self) -> bool:
        return self.subscription_count > 0

    def notify(self) -> None:
        if self._handler is not None:
            notification = wrap_model(types.ToolListChangedNotification(), "ServerNotification")
            self._tasks.start_soon(_run_handler, self._handler, notification)

    @contextmanager
    def attach(self, session: Any, intercept: Callable[[Any], bool]) -> Iterator[None]:
        """Pass each message of `session` to `intercept`, and then to its handler unless `intercept` returns true."""

        def wrap_handler(original: MessageHandler) -> MessageHandler:
            async def handle(message: Any) -> None:
                if self._handler is None:  # Detached, but still called by a handler that was installed later.
                    await original(message)
                    return
                notification = unwrap_model(message)
                if intercept(notification):
                    return
                if HANDLERS_BLOCK_READING and getattr(notification, "method", "") == TOOLS.list_changed_method:
                    # A handler that lists the tools would deadlock the read loop.
                    self._tasks.start_soon(_run_handler, original, message)
                else:
                    await original(message)

            self._handler = original
            return handle

        restore_handler = replace_message_handler(session, wrap_handler)
        try:
            yield
        finally:
            self._handler = None
            restore_handler()


async def _run_handler(handler: MessageHandler, message: Any) -> None:
    try:
        await handler(message)
    except Exception:  # As in the SDK, an error in the handler does not end the session.
        logging.getLogger("mcp_client_compat").exception("the session's message handler raised")


class StreamNotifier:
    """A `ListChangedSink` that writes to the host's read stream. `is_python_host` is false for the proxy."""

    def __init__(
        self, read_stream: ReadStream, requests: PendingRequests, upstream: StreamUpstream, *, is_python_host: bool
    ) -> None:
        self._read_stream = read_stream
        self._requests = requests
        self._upstream = upstream
        self._is_python_host = is_python_host
        self.receives_notifications = True
        """Whether the host handles notifications. Assumed true, except by `connect`, which can check for a handler."""

    @property
    def has_subscribed(self) -> bool:
        return any(request.is_tools_subscription for request in self._requests)

    def on_notification(self, method: str, params: Json) -> None:
        """Update the state of the host's subscriptions from a notification that is being forwarded to it."""
        request = self._requests.find(params.get("requestId") if method == CANCELLED else get_subscription_id(params))
        if request is None or request.message.method != LISTEN:
            return
        if method == ACKNOWLEDGED:
            request.is_tools_subscription = is_tools_acknowledgement(params)
        elif method == CANCELLED:  # The server ended the subscription and may send no response.
            self._requests.abandon(request)
            self._upstream.connection.resolve_request(request.message.id, None)

    @property
    def _accepts_unsolicited_notifications(self) -> bool:
        """Whether the host expects a notification that it has not subscribed to."""
        handshake = self._upstream.handshake
        return self._is_python_host or (handshake.supports_list_changed and not handshake.is_modern)

    def notify(self) -> None:
        for request in self._requests:
            if request.is_tools_subscription:
                meta = {SUBSCRIPTION_ID_KEY: request.message.id}
                self._read_stream.push(build_message({"method": TOOLS.list_changed_method, "params": {"_meta": meta}}))
        if not self.has_subscribed and self._accepts_unsolicited_notifications:
            self._read_stream.push(build_message({"method": TOOLS.list_changed_method}))
