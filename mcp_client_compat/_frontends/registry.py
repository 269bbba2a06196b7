"""The registry of the open `Middleware` instances of one `Compat`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from anyio.abc import TaskGroup

from mcp_client_compat._catalog.lockfile import Lockfile
from mcp_client_compat._config.settings import Settings
from mcp_client_compat._middleware.middleware import CatalogMemo, Middleware
from mcp_client_compat._protocol.interfaces import ListChangedSink, Upstream
from mcp_client_compat._telemetry.emitter import EventEmitter
from mcp_client_compat._upstream.handshake import LegacyServerCache
from mcp_client_compat._upstream.spare_connections import SpareConnections


class MiddlewareRegistry:
    """Thread-safe state that all connections of one `Compat` share. No connection is served another's listing."""

    def __init__(self, settings: Settings, emitter: EventEmitter, lockfile: Lockfile | None) -> None:
        self.settings = settings
        self.emitter = emitter
        self._lockfile = lockfile
        self._catalog_memo = CatalogMemo()
        self.legacy_servers = LegacyServerCache(emitter.monotonic_clock)
        self.spare_connections = SpareConnections()
        self._middlewares: list[Middleware] = []  # Each list operation is atomic, so no lock is needed.

    def list_middlewares(self) -> list[Middleware]:
        """Return the open instances, oldest first."""
        return self._middlewares.copy()

    @asynccontextmanager
    async def open_middleware(
        self, upstream: Upstream, sink: ListChangedSink, tasks: TaskGroup
    ) -> AsyncIterator[Middleware]:
        """Open a `Middleware` and register it for the block. The handshake of `upstream` must be complete."""
        middleware = Middleware(self.settings, self.emitter, self._lockfile, self._catalog_memo, upstream, sink, tasks)
        self._middlewares.append(middleware)
        try:
            await middleware.open()
            yield middleware
        finally:
            self._middlewares.remove(middleware)
            await middleware.close()
