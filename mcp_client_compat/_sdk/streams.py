"""Message streams with the interfaces that the SDK's sessions expect of a transport."""

from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any

import anyio
import anyio.lowlevel
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage

_MAX_BUFFER_SIZE = 256


class ReadStream(ObjectReceiveStream[Any]):
    """A buffer of messages. As on the SDK's streams, `last_context` is the context of the last message's sender.

    An anyio memory stream would yield to the event loop once more per message, which costs 5% of a small call.
    `push` ignores the size limit, so a sender of unlimited messages must use `put`, or wait while `is_full`.
    """

    def __init__(self) -> None:
        self._items = deque[tuple[Any, Context | None]]()
        self._not_empty: anyio.Event | None = None
        self._not_full: anyio.Event | None = None
        self._is_closed = False
        self.last_context: Context | None = None

    def push(self, item: SessionMessage | Exception, context: Context | None = None) -> None:
        """Append `item` without blocking. It is discarded if the stream is closed."""
        if not self._is_closed:
            self._items.append((item, context))
            if self._not_empty is not None:
                self._not_empty.set()

    async def put(self, item: SessionMessage) -> None:
        """Append `item` once the buffer is not full. Raise `anyio.ClosedResourceError` if the stream is closed."""
        while self.is_full and not self._is_closed:
            await self.wait_until_not_full()
        if self._is_closed:
            raise anyio.ClosedResourceError
        self.push(item)

    @property
    def is_full(self) -> bool:
        return len(self._items) >= _MAX_BUFFER_SIZE

    async def wait_until_not_full(self) -> None:
        self._not_full = self._not_full or anyio.Event()  # A connection and its replacement may both wait.
        await self._not_full.wait()

    def close_sender(self) -> None:
        """Accept no more items. `receive` raises `anyio.EndOfStream` once the buffer is empty."""
        self._is_closed = True
        for event in filter(None, (self._not_empty, self._not_full)):
            event.set()

    async def receive(self) -> Any:
        if self._items:
            await anyio.lowlevel.checkpoint()
        while not self._items:
            if self._is_closed:
                raise anyio.EndOfStream
            self._not_empty = anyio.Event()
            await self._not_empty.wait()
        item, self.last_context = self._items.popleft()
        if self._not_full is not None and not self.is_full:
            self._not_full.set()
            self._not_full = None
        return item

    async def aclose(self) -> None:
        self._items.clear()
        self.close_sender()


class WriteStream(ObjectSendStream[SessionMessage]):
    """Passes each message to `handler`, which runs in the sender's task, with its call stack and log context."""

    def __init__(
        self, handler: Callable[[SessionMessage], Awaitable[None]], on_close: Callable[[], None] | None = None
    ) -> None:
        self._handler = handler
        self._on_close = on_close
        self._is_closed = False

    async def send(self, item: SessionMessage) -> None:
        if self._is_closed:
            raise anyio.ClosedResourceError
        await self._handler(item)

    async def aclose(self) -> None:
        self._is_closed = True
        if self._on_close is not None:
            self._on_close()
