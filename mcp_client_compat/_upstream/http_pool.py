"""Reuse of HTTP/1.1 connections that neither loses nor repeats a request. Requires mcp 2.

A server may close an idle connection while a request is in transit. The client then cannot determine whether the
request ran. An idempotent request is simply resent. For any other, the headers are sent first, and the body only
after the server's FIN would have arrived. If a FIN does arrive, the request did not run and is safe to resend.

A spare connection is an idle one that a closed MCP session has left for the next session (see `spare_connections`).

httpcore's pool does not expose which connection a request gets, so each connection here has a transport of its own.
"""

import math
import os
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, override

import anyio
import httpx2
from cachetools.func import ttl_cache
from pydantic_core import from_json

from mcp_client_compat._protocol.wire import (
    HANDSHAKE_METHODS,
    INITIALIZED,
    LISTEN,
    PRIMITIVE_TYPE_BY_LIST_METHOD,
    as_object,
    as_text,
)
from mcp_client_compat._upstream.spare_connections import SpareConnections

_MAX_CONNECTIONS = 100  # This limit and the next are httpx's defaults.
_MAX_IDLE_CONNECTIONS = 20
_KEEP_ALIVE_SECONDS = 55.0  # Load balancers commonly drop a connection after 60 seconds.
_DRAIN_TIMEOUT_SECONDS = 1.0
_MAX_DRAIN_WAIT_SECONDS = 0.05
_MAX_ROUND_TRIP_SECONDS = 1.0
_TIMER_TOLERANCE_SECONDS = 0.02
"""The allowance for a server's idle timer that fires late, and for jitter in the round-trip time."""
_MIN_IDLE_TIMEOUT_SECONDS = 0.15
"""A server that accepts a second request on a connection is assumed to have at least this idle timeout."""
_MAX_FRACTIONAL_TIMEOUT_SECONDS = 3.0
"""An idle timeout above this is assumed to be a whole number of seconds."""
_MAX_SPARE_AGE_SECONDS = 30.0
"""A connection passes to another session only up to this age, so that new sessions follow a change of DNS records."""
_MIN_SPARE_ROUND_TRIP_SECONDS = 0.02
"""A connection to a nearer server is cheap to open, so it is closed with its session."""
_SSL_CONTEXT_TTL_SECONDS = 300.0
_IDEMPOTENT_METHODS = frozenset({*HANDSHAKE_METHODS, *PRIMITIVE_TYPE_BY_LIST_METHOD, INITIALIZED, "ping"})


class KeepAliveClient(httpx2.AsyncClient):
    """An HTTP client that uses a `_ConnectionPool` for direct requests, and one for each proxy in the environment.

    The public `transport` argument would disable those proxies. If httpx renames the overridden methods, the client
    uses httpx's own pool with its default expiry.

    Clients with the same `spares` and an equal `identity`, which must include the URL and all credentials, pass on an
    idle direct connection when they close.
    """

    def __init__(self, spares: SpareConnections | None, identity: object, **options: Any) -> None:
        ssl_context = _load_ssl_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        self._spares = spares
        self._spare_key = identity, ssl_context
        super().__init__(verify=ssl_context, **options)

    @override
    def _init_transport(self, *args: Any, **options: Any) -> httpx2.AsyncBaseTransport:
        return _ConnectionPool(partial(super()._init_transport, *args, **options), self._spares, self._spare_key)

    @override
    def _init_proxy_transport(self, *args: Any, **options: Any) -> httpx2.AsyncBaseTransport:
        return _ConnectionPool(partial(super()._init_proxy_transport, *args, **options))


@ttl_cache(maxsize=1, ttl=_SSL_CONTEXT_TTL_SECONDS)
def _load_ssl_context(*cache_key: str | None) -> ssl.SSLContext:
    """Return httpx's default context. It is cached because loading the CA certificates blocks the event loop.

    `cache_key` is the environment variables that httpx reads, so that changing one creates a new context.
    """
    return httpx2.create_ssl_context()


def get_rpc_method(request: httpx2.Request) -> str:
    """Return the JSON-RPC method in the body of `request`, or an empty string if it has none."""
    try:
        return as_text(as_object(from_json(request.content)).get("method"))
    except ValueError, httpx2.RequestNotRead:
        return ""


def _is_idempotent(request: httpx2.Request) -> bool:
    return request.method != "POST" or get_rpc_method(request) in _IDEMPOTENT_METHODS


@dataclass(eq=False)
class _PooledConnection:
    """A transport that holds at most one connection, to `origin`."""

    transport: httpx2.AsyncBaseTransport
    origin: tuple[str, bytes]
    network_stream: Any = None
    idle_start_time: float = 0.0
    creation_timestamp: float = field(default_factory=time.time)
    """The wall-clock time, which unlike the monotonic clock advances while the machine is suspended."""
    was_successful: bool = False
    """Whether the last response had a 2xx status."""

    @property
    def spare_ttl(self) -> float:
        """The remaining seconds during which another session may take this connection."""
        return _MAX_SPARE_AGE_SECONDS - abs(time.time() - self.creation_timestamp)

    @property
    def idle_seconds(self) -> float:
        return anyio.current_time() - self.idle_start_time

    @property
    def is_closed(self) -> bool:
        """Whether either side has closed the connection. A socket that awaits no response is readable only at EOF."""
        socket = self.network_stream and self.network_stream.get_extra_info("socket")
        return socket is None or socket.fileno() < 0 or bool(self.network_stream.get_extra_info("is_readable"))


class _StaleConnectionError(Exception):
    """The server closed the connection before the request's body was sent."""


class _DelayedBody(httpx2.AsyncByteStream):
    """A request body that is sent `delay` seconds after the headers, unless `connection` has closed by then."""

    def __init__(self, content: bytes, connection: _PooledConnection, delay: float) -> None:
        self._content = content
        self._connection = connection
        self._delay = delay

    async def __aiter__(self) -> AsyncIterator[bytes]:
        await anyio.sleep(self._delay)
        if self._connection.is_closed:
            raise _StaleConnectionError
        yield self._content


class _ConnectionPool(httpx2.AsyncBaseTransport):
    """A LIFO pool of connections. `create_transport` takes httpx's `limits` and returns an empty transport.

    The pool exchanges idle connections with other pools through `spares`, under `spare_key`.
    """

    def __init__(
        self,
        create_transport: Callable[..., httpx2.AsyncBaseTransport],
        spares: SpareConnections | None = None,
        spare_key: object = None,
    ) -> None:
        self._spares = spares
        self._spare_key = spare_key
        limits = httpx2.Limits(max_connections=1, keepalive_expiry=None)
        self._create_transport = partial(create_transport, limits=limits)
        self._semaphore = anyio.Semaphore(_MAX_CONNECTIONS, fast_acquire=True)
        self._connections: set[_PooledConnection] = set()
        self._idle: list[_PooledConnection] = []
        self._draining: dict[_PooledConnection, anyio.Event] = {}
        """The connections whose last response is still being read to its end. Each event is set at the release."""
        self._should_drain = True
        """False once a drain has timed out, which shows that the server leaves its response streams open."""
        self._round_trip_seconds = _MAX_ROUND_TRIP_SECONDS
        """The shortest response time, which is an upper bound of the round-trip time."""
        self._max_safe_idle_seconds = 0.0
        """The longest idle time after which the server has accepted a request."""
        self._min_idle_timeout_seconds = _MIN_IDLE_TIMEOUT_SECONDS
        """The assumed lower bound of the server's idle timeout. It drops to 0 after an unexpected close."""

    @override
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if self._semaphore.value == 0:  # The pool is full. `release_connection` releases the semaphore.
            with anyio.move_on_after(request.extensions.get("timeout", {}).get("pool")) as pool_scope:
                await self._semaphore.acquire()
            if pool_scope.cancelled_caught:
                raise httpx2.PoolTimeout(f"all {_MAX_CONNECTIONS} connections are in use")
        else:
            self._semaphore.acquire_nowait()
        try:
            return await self._dispatch_request(request)
        except BaseException:
            self._semaphore.release()
            raise

    async def _dispatch_request(self, request: httpx2.Request) -> httpx2.Response:
        origin = request.url.scheme, request.url.netloc
        # A long-lived stream never returns its connection, so it must not take the one that the next call needs.
        is_long_lived = request.method == "GET" or request.headers.get("mcp-method") == LISTEN
        # The server's idle timeout is unknown yet, so only a request that can be resent may use a spare connection.
        if not self._connections and not is_long_lived and _is_idempotent(request):
            await self._adopt_spare_connection()
        if not is_long_lived and (connection := await self._take_idle_connection(origin)):
            with suppress(_StaleConnectionError):
                return await self._reuse_connection(connection, request)
            self._reset_idle_estimate()
        # No idle connection was usable, or the server closed it before the request could run.
        connection = _PooledConnection(self._create_transport(), origin)
        self._connections.add(connection)
        return await self._send_request(connection, request, is_reusable=not is_long_lived)

    async def _adopt_spare_connection(self) -> None:
        if self._spares and (connection := await self._spares.take(self._spare_key)):
            self._connections.add(connection)
            if connection.spare_ttl > 0:
                self._idle.append(connection)
            else:
                await self._close_connection(connection)

    async def _take_idle_connection(self, origin: tuple[str, bytes]) -> _PooledConnection | None:
        """Remove and return the most recently used open connection to `origin`, and close any that has expired."""
        # A draining connection is about to become idle, so waiting for it is faster than opening a new one.
        if self._draining and not self._idle:
            with anyio.move_on_after(min(self._round_trip_seconds, _MAX_DRAIN_WAIT_SECONDS)):
                await next(reversed(self._draining.values())).wait()
        while self._idle and self._idle[0].idle_seconds > _KEEP_ALIVE_SECONDS:
            await self._close_connection(self._idle.pop(0))
        while connection := next((idle for idle in reversed(self._idle) if idle.origin == origin), None):
            self._idle.remove(connection)
            if not connection.is_closed:
                return connection
            if connection.idle_seconds <= self._max_safe_idle_seconds:
                self._reset_idle_estimate()
            await self._close_connection(connection)
        return None

    def _reset_idle_estimate(self) -> None:
        """Treat no idle time as safe, because the server closed a connection earlier than expected."""
        self._max_safe_idle_seconds = self._min_idle_timeout_seconds = 0.0

    async def _reuse_connection(self, connection: _PooledConnection, request: httpx2.Request) -> httpx2.Response:
        """Send `request` on an idle connection. Raise `_StaleConnectionError` if it can safely be sent again."""
        idle_seconds = connection.idle_seconds
        body = request.stream
        if idle_seconds > self._max_safe_idle_seconds and not _is_idempotent(request):
            request.stream = _DelayedBody(await request.aread(), connection, self._compute_body_delay(idle_seconds))
        try:
            response = await self._send_request(connection, request, is_reusable=True)
        except httpx2.NetworkError, httpx2.RemoteProtocolError:
            if _is_idempotent(request):
                raise _StaleConnectionError from None
            raise
        finally:
            request.stream = body
        self._max_safe_idle_seconds = max(self._max_safe_idle_seconds, idle_seconds, self._min_idle_timeout_seconds)
        return response

    def _compute_body_delay(self, idle_seconds: float) -> float:
        """Return how long to delay a request's body on a connection that has been idle for `idle_seconds`.

        If the server's idle timer expires before the headers reach it, its FIN arrives within one round trip, so that
        is the delay. A long idle timeout is assumed to be a whole number of seconds, so the delay is needed only if
        `idle_seconds` is within one round trip of the next whole number: for a round trip of 0.1, at 4.95 but not 4.5.
        """
        delay = self._round_trip_seconds
        if idle_seconds > _MAX_FRACTIONAL_TIMEOUT_SECONDS and math.ceil(idle_seconds) - idle_seconds > delay:
            delay = 0.0
        return delay + _TIMER_TOLERANCE_SECONDS

    async def _send_request(
        self, connection: _PooledConnection, request: httpx2.Request, *, is_reusable: bool
    ) -> httpx2.Response:
        start_time = anyio.current_time()
        try:
            response = await connection.transport.handle_async_request(request)
        except BaseException:
            await self._close_connection(connection)
            raise
        self._round_trip_seconds = min(self._round_trip_seconds, anyio.current_time() - start_time)
        connection.was_successful = response.is_success
        connection.network_stream = response.extensions.get("network_stream")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        # A 404 may come from a replica without the session. Behind a TCP load balancer, every request on this
        # connection would reach that same replica, so do not reuse it.
        if response.status_code == 404 and "mcp-session-id" in request.headers:
            is_reusable = False
        response.stream = _ResponseBody(response.stream, self, connection, is_reusable=is_reusable)
        return response

    async def drain_body(self, connection: _PooledConnection, chunks: AsyncIterator[bytes]) -> bool:
        """Discard the remaining `chunks` of a response. Return whether it ended, so that `connection` can be reused."""
        if not self._should_drain:
            return False
        self._draining[connection] = anyio.Event()
        with anyio.move_on_after(_DRAIN_TIMEOUT_SECONDS) as drain_scope, suppress(httpx2.HTTPError):
            async for _ in chunks:
                pass
            return True
        if drain_scope.cancelled_caught:
            self._should_drain = False
        return False

    async def release_connection(self, connection: _PooledConnection, *, is_reusable: bool) -> None:
        self._semaphore.release()
        if released := self._draining.pop(connection, None):
            released.set()
        if is_reusable and len(self._idle) < _MAX_IDLE_CONNECTIONS:
            connection.idle_start_time = anyio.current_time()
            self._idle.append(connection)
        else:
            await self._close_connection(connection)

    async def _close_connection(self, connection: _PooledConnection) -> None:
        self._connections.discard(connection)
        with anyio.CancelScope(shield=True):
            await connection.transport.aclose()

    @override
    async def aclose(self) -> None:
        """Close every connection except the most recently used one, if that qualifies as a spare connection."""
        if self._spares and self._idle and self._round_trip_seconds >= _MIN_SPARE_ROUND_TRIP_SECONDS:
            spare = self._idle[-1]
            # After an error, the next session should be able to reach another replica.
            if spare.was_successful and spare.spare_ttl > 0:
                self._connections.discard(spare)
                with anyio.CancelScope(shield=True):
                    await self._spares.put(self._spare_key, spare, spare.transport.aclose, spare.spare_ttl)
        self._idle.clear()
        for connection in list(self._connections):
            await self._close_connection(connection)


class _ResponseBody(httpx2.AsyncByteStream):
    """A response body that is drained when it is closed, and then returns `connection` to `pool`.

    The SDK closes an SSE response as soon as it has the result, and closes a 202 response without reading it. httpcore
    discards a connection whose response was not read to the end, so the rest is read here.
    """

    def __init__(
        self, body: httpx2.AsyncByteStream, pool: _ConnectionPool, connection: _PooledConnection, *, is_reusable: bool
    ) -> None:
        self._body = body
        self._chunks = aiter(body)
        self._pool = pool
        self._connection: _PooledConnection | None = connection
        self._is_reusable = is_reusable
        self._is_complete = False

    def __aiter__(self) -> Self:
        return self  # httpx would close a generator before it calls `aclose`.

    async def __anext__(self) -> bytes:
        try:
            return await anext(self._chunks)
        except StopAsyncIteration:
            self._is_complete = True
            raise
        except BaseException:
            self._is_reusable = False
            raise

    @override
    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        try:
            if self._is_reusable and not self._is_complete:
                self._is_complete = await self._pool.drain_body(connection, self._chunks)
        finally:
            try:
                if isinstance(self._chunks, AsyncGenerator):
                    await self._chunks.aclose()
                await self._body.aclose()
            finally:
                await self._pool.release_connection(connection, is_reusable=self._is_reusable and self._is_complete)
