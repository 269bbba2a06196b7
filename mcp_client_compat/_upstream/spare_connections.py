"""Idle HTTP connections that outlive their MCP session, so that the next session needs no TCP or TLS handshake.

A `Compat` has no `close` method, so the event loop closes a spare connection: with a timer when it expires, or in
`shutdown_asyncgens` when the loop ends. Only asyncio is supported, because other libraries have no such timer.
"""

import asyncio
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

_MAX_SPARE_CONNECTIONS = 20


@dataclass(eq=False)
class _Spare:
    loop: asyncio.AbstractEventLoop
    key: object
    connection: Any
    timer: asyncio.TimerHandle = field(init=False)
    finalizer: AsyncGenerator[None] = field(init=False)
    """A suspended generator. Closing it closes `connection`, unless a session has taken that."""


class SpareConnections:
    """A thread-safe store of idle connections. Each is available only on its own event loop, under an equal key."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spares: list[_Spare] = []
        self._closing_tasks = set[asyncio.Task[None]]()  # The event loop holds only weak references to tasks.

    async def put(self, key: object, connection: Any, close: Callable[[], Awaitable[None]], ttl: float) -> None:
        """Store `connection` for `ttl` seconds and then await `close`. Await it now if nothing can be stored."""
        loop = _get_asyncio_loop()
        with self._lock:
            self._spares = [spare for spare in self._spares if not spare.loop.is_closed()]
            spare = _Spare(loop, key, connection) if loop and len(self._spares) < _MAX_SPARE_CONNECTIONS else None
            self._spares += [spare] if spare else []
        if spare is None:
            await close()
            return
        spare.timer = spare.loop.call_later(ttl, self._expire_spare, spare)
        spare.finalizer = self._close_on_exit(spare, close)
        await anext(spare.finalizer)

    async def take(self, key: object) -> Any:
        """Remove and return the newest connection under `key`, or `None`. The caller must close it."""
        loop = _get_asyncio_loop()
        for spare in reversed(self._spares.copy()):
            if spare.loop is loop and spare.key == key and spare.loop.time() < spare.timer.when():
                connection, spare.connection = spare.connection, None
                await spare.finalizer.aclose()
                return connection
        return None

    async def _close_on_exit(self, spare: _Spare, close: Callable[[], Awaitable[None]]) -> AsyncGenerator[None]:
        try:
            yield
        finally:
            spare.timer.cancel()
            with self._lock:
                self._spares = [other for other in self._spares if other is not spare]
            if spare.connection is not None:
                await close()

    def _expire_spare(self, spare: _Spare) -> None:
        task = spare.loop.create_task(spare.finalizer.aclose())
        self._closing_tasks.add(task)
        task.add_done_callback(self._closing_tasks.discard)


def _get_asyncio_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        if task := asyncio.current_task():
            return task.get_loop()
    return None
