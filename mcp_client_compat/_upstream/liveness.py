"""Detection of a server process that is running but no longer responds."""

from collections.abc import Awaitable, Callable

import anyio

_LONG_REQUEST_SECONDS = 30.0
"""The time without any response after which the process is checked, even if the caller is still waiting."""
_LATE_RESPONSE_SECONDS = 0.5
"""The time after a cancellation in which any response makes a check unnecessary."""
_CHECK_TIMEOUT_SECONDS = 2.0


class LivenessMonitor:
    """Tracks whether one process responds. A slow tool is not reported while other requests get responses."""

    def __init__(self) -> None:
        self._waiting_since: float | None = None
        """When the first request since the latest response was sent."""
        self._request_cancelled = anyio.Event()
        self._run_scope = anyio.CancelScope()

    def record_request(self) -> None:
        if self._waiting_since is None:
            self._waiting_since = anyio.current_time()

    def record_response(self) -> None:
        self._waiting_since = None

    def record_cancellation(self) -> None:
        """Record that a request was cancelled or timed out."""
        self.record_request()
        self._request_cancelled.set()

    def stop(self) -> None:
        self._run_scope.cancel()

    async def run(self, send_check: Callable[[], Awaitable[None]], on_unresponsive: Callable[[], None]) -> None:
        """Monitor the process until `stop` is called. If it stops responding, call `on_unresponsive` and return.

        `send_check` must send a trivial request, such as a ping, whose response is reported to `record_response`.
        """
        # Disregard a cancellation during the handshake, since a healthy legacy server may ignore `server/discover`.
        self._request_cancelled = anyio.Event()
        with self._run_scope:
            while True:
                await self._wait_until_overdue()
                waiting_since = self._waiting_since
                # Wait for the whole timeout. It includes the send, which blocks if the process's stdin is full.
                with anyio.move_on_after(_CHECK_TIMEOUT_SECONDS):
                    await send_check()
                    await anyio.sleep_forever()
                if self._waiting_since == waiting_since:  # Any response would have reset it.
                    on_unresponsive()
                    return

    async def _wait_until_overdue(self) -> None:
        """Return once there has been no response for `_LONG_REQUEST_SECONDS`, or shortly after a cancellation."""
        while True:
            with anyio.move_on_after(_LONG_REQUEST_SECONDS):
                await self._request_cancelled.wait()
            timeout = _LONG_REQUEST_SECONDS
            if self._request_cancelled.is_set():
                self._request_cancelled = anyio.Event()
                timeout = _LATE_RESPONSE_SECONDS
                await anyio.sleep(timeout)
            if self._waiting_since is not None and anyio.current_time() - self._waiting_since >= timeout:
                return
