"""The middleware's `subscriptions/listen` request, the only source of `list_changed` in protocol 2026-07-28.

The SDK's HTTP transport closes permanently when a request cannot reach the server. On such a transport, a stream is
opened only when the host makes a request. Otherwise a server restart would close an idle connection.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from mcp_client_compat._protocol.errors import RequestError
from mcp_client_compat._protocol.interfaces import ListChangedSink, StreamState, Upstream
from mcp_client_compat._protocol.wire import METHOD_NOT_FOUND
from mcp_client_compat._telemetry.emitter import BoundEmitter
from mcp_client_compat._utils.backoff import compute_backoff_delay

_MAX_HTTP_STREAM_SECONDS = 25.0
"""An open stream blocks an HTTP server's graceful shutdown, for which deployments commonly allow 30 seconds."""
_MIN_RENEWAL_AGE_SECONDS = 5.0
"""If the transport closes on a network error, a request renews the stream only once the stream is this old."""
_MAX_SHORT_LIVED_STREAMS = 2
"""The number of consecutive streams that may end early, as at a restart, before a cooldown starts."""
_ACKNOWLEDGEMENT_TIMEOUT_SECONDS = 1.0
_STREAM_OVERLAP_SECONDS = 1.0
"""How long a stream stays open beside its replacement, so that no notification is missed."""
_STABLE_STREAM_SECONDS = 5.0
"""A stream that lasts this long is not short-lived, and resets the backoff."""
_COOLDOWN_SECONDS = 5.0
"""How long no stream is opened after too many short-lived ones."""
_INITIAL_DELAY_SECONDS = 0.1
_MAX_DELAY_SECONDS = 60.0


@dataclass
class _ActiveSubscription:
    """The state of a subscription from one `start` until it expires or is stopped."""

    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    first_attempt_done: anyio.Event = field(default_factory=anyio.Event)
    """Set once the first stream has been acknowledged, has failed, or is no longer waited for."""
    acknowledged_streams: set[anyio.CancelScope] = field(default_factory=set)
    """The cancel scope of each open stream that the server has acknowledged."""
    open_stream_count: int = 0
    """Includes the streams that are not acknowledged yet."""
    is_refused: bool = False
    """Whether the server answered that it does not implement `subscriptions/listen`."""
    start_time: float = field(default_factory=anyio.current_time)


class Subscription:
    """Keep a notification stream open while it is needed, renewing it before each deadline.

    `on_open` is called when the first stream after `start` is acknowledged in time, and `on_gap` when a notification
    may have been missed. `on_expiry` is called when the subscription expires, and must call `stop`.
    """

    def __init__(
        self,
        upstream: Upstream,
        sink: ListChangedSink,
        task_group: TaskGroup,
        log: BoundEmitter,
        *,
        on_open: Callable[[], None],
        on_gap: Callable[[], None],
        on_expiry: Callable[[], None],
    ) -> None:
        self._upstream = upstream
        self._sink = sink
        self._task_group = task_group
        self._log = log
        self._on_open = on_open
        self._on_gap = on_gap
        self._on_expiry = on_expiry
        self.is_required_by_cache = False
        """Whether listings may be reused, so the cache needs `list_changed` to invalidate them."""
        self._active: _ActiveSubscription | None = None
        self._has_recent_request = False
        self._next_request: anyio.Event | None = None
        self._short_lived_stream_count = 0
        self._cooldown_deadline = -math.inf

    def record_host_request(self) -> None:
        """Record a list request or a call. Over HTTP, a stream is renewed only after such a request."""
        self._has_recent_request = True
        if self._next_request:
            self._next_request.set()

    @property
    def state(self) -> StreamState:
        """The state of the stream that carries `list_changed`, in any protocol version."""
        handshake = self._upstream.handshake
        if not handshake.supports_list_changed:
            return StreamState.CLOSED
        if not handshake.is_modern:
            return self._upstream.event_stream_state
        active = self._active
        if active and active.acknowledged_streams:
            return StreamState.OPEN
        if active:
            return StreamState.CLOSED if active.first_attempt_done.is_set() else StreamState.PENDING
        is_cooling_down = anyio.current_time() < self._cooldown_deadline
        return StreamState.CLOSED if is_cooling_down else StreamState.PENDING

    @property
    def _is_required(self) -> bool:
        """Whether to keep a stream open.

        An HTTP stream delays the server's shutdown, so it is kept only if the cache or the host uses its notifications.
        """
        return self.is_required_by_cache or self._sink.receives_notifications or not self._upstream.may_be_http

    @property
    def has_overlapping_streams(self) -> bool:
        """Whether one stream is replacing another, so each notification may arrive on both."""
        return self._active is not None and self._active.open_stream_count > 1

    def start(self) -> None:
        """Subscribe, if a subscription is required and there is none."""
        can_start = self._active is None and self._upstream.handshake.is_modern and self.state is StreamState.PENDING
        if can_start and self._is_required:
            self._active = _ActiveSubscription()
            self._task_group.start_soon(self._run_streams, self._active)

    async def wait_for_acknowledgement(self) -> None:
        """Wait at most `_ACKNOWLEDGEMENT_TIMEOUT_SECONDS`. Changes are notified only after the acknowledgement."""
        active = self._active
        if active and not active.first_attempt_done.is_set():
            with anyio.move_on_after(_ACKNOWLEDGEMENT_TIMEOUT_SECONDS):
                await active.first_attempt_done.wait()
            active.first_attempt_done.set()

    def stop(self) -> None:
        active = self._active
        self._active = None
        if active:
            active.scope.cancel()
            active.first_attempt_done.set()

    async def _run_streams(self, active: _ActiveSubscription) -> None:
        """Open one stream after another, until the host makes no request during a stream or none is required."""
        max_stream_seconds = _MAX_HTTP_STREAM_SECONDS if self._upstream.may_be_http else math.inf
        listen = (
            self._listen_until_next_request if self._upstream.closes_on_network_error else self._listen_with_retries
        )
        with active.scope:
            async with anyio.create_task_group() as stream_tasks:
                self._has_recent_request = True
                while self._has_recent_request and self._is_required and not active.is_refused:
                    self._has_recent_request = False
                    # The next stream opens before this one's deadline, so that no notification is missed.
                    with anyio.move_on_after(max_stream_seconds - _STREAM_OVERLAP_SECONDS):
                        await listen(active, stream_tasks, deadline=anyio.current_time() + max_stream_seconds)
                if not active.is_refused:
                    self._on_expiry()

    async def _listen_until_next_request(
        self, active: _ActiveSubscription, stream_tasks: TaskGroup, *, deadline: float
    ) -> None:
        """Open one stream, and return at the host's first request after `_MIN_RENEWAL_AGE_SECONDS`."""
        stream_tasks.start_soon(self._run_stream, active, deadline, anyio.Event())
        await anyio.sleep(_MIN_RENEWAL_AGE_SECONDS)
        self._has_recent_request = False
        self._next_request = anyio.Event()
        await self._next_request.wait()

    async def _listen_with_retries(
        self, active: _ActiveSubscription, stream_tasks: TaskGroup, *, deadline: float
    ) -> None:
        """Open a stream, and reopen it with exponential backoff each time that it ends."""
        attempt_count = 1
        while not active.is_refused:
            start_time = anyio.current_time()
            ended = anyio.Event()
            stream_tasks.start_soon(self._run_stream, active, deadline, ended)
            await ended.wait()
            was_stable = anyio.current_time() - start_time > _STABLE_STREAM_SECONDS
            attempt_count = 1 if was_stable else attempt_count + 1
            delay = compute_backoff_delay(
                attempt_count, initial_seconds=_INITIAL_DELAY_SECONDS, max_seconds=_MAX_DELAY_SECONDS
            )
            await anyio.sleep(delay)

    async def _run_stream(self, active: _ActiveSubscription, deadline: float, ended: anyio.Event) -> None:
        """Run one `subscriptions/listen` request until it ends or `deadline` passes, then set `ended`."""

        def on_acknowledged(is_accepted: bool) -> None:
            if is_accepted:
                self._replace_streams(active, stream_scope)
            active.first_attempt_done.set()

        start_time = anyio.current_time()
        reason = "ended by the server"
        active.open_stream_count += 1
        try:
            with anyio.CancelScope(deadline=deadline) as stream_scope:
                await self._upstream.listen(on_acknowledged)
            if stream_scope.cancelled_caught:
                reason = "not renewed in time"
        except RequestError as error:
            reason = str(error)
            active.is_refused = error.code == METHOD_NOT_FOUND
        # The stream has ended. That is a loss unless a replacement is open or the subscription was stopped.
        active.open_stream_count -= 1
        was_last_stream = active.acknowledged_streams == {stream_scope}
        active.acknowledged_streams.discard(stream_scope)
        if active is self._active and (was_last_stream or not active.first_attempt_done.is_set()):
            self._log.emit("subscription_lost", "info", reason=reason)
        if active is self._active and was_last_stream:
            self._handle_stream_loss(duration_seconds=anyio.current_time() - start_time)
        active.first_attempt_done.set()
        ended.set()

    def _handle_stream_loss(self, *, duration_seconds: float) -> None:
        if not self._upstream.closes_on_network_error:
            self._on_gap()
            return
        # A server that ends each stream immediately must not cause a subscription and a fetch for each request.
        is_short_lived = duration_seconds < _STABLE_STREAM_SECONDS
        self._short_lived_stream_count = self._short_lived_stream_count + 1 if is_short_lived else 0
        if self._short_lived_stream_count > _MAX_SHORT_LIVED_STREAMS:
            self._cooldown_deadline = anyio.current_time() + _COOLDOWN_SECONDS
        self._on_expiry()  # `on_gap` would make the host list, which closes the transport if the server is down.

    def _replace_streams(self, active: _ActiveSubscription, stream: anyio.CancelScope) -> None:
        """Register the acknowledged `stream`, and shorten the deadlines of the streams that it replaces."""
        if not active.acknowledged_streams:
            # No stream was open until now. If this one is late or a reopening, a notification may have been missed.
            acknowledgement_deadline = active.start_time + _ACKNOWLEDGEMENT_TIMEOUT_SECONDS
            if active.first_attempt_done.is_set() or anyio.current_time() > acknowledgement_deadline:
                self._on_gap()
            else:
                self._on_open()
        for old_stream in active.acknowledged_streams:  # A notification may still be in transit on it.
            old_stream.deadline = min(old_stream.deadline, anyio.current_time() + _STREAM_OVERLAP_SECONDS)
        active.acknowledged_streams.add(stream)
