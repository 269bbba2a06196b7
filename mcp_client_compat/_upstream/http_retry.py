"""Retries of a handshake that a gateway rejects while the server starts or restarts. Requires mcp 2."""

import math
import time
from collections.abc import Awaitable, Callable
from email.utils import mktime_tz, parsedate_tz

import anyio
import httpx2

from mcp_client_compat._utils.backoff import compute_backoff_delay

UNAVAILABLE_STATUSES = (502, 503, 504)
_MAX_RETRIES = 3
_INITIAL_DELAY_SECONDS = 0.1
_MAX_TOTAL_DELAY_SECONDS = 10.0
_MAX_RETRY_AFTER_SECONDS = 300.0


class HandshakeRetry:
    """The retry policy for the handshakes of all connections to one endpoint."""

    def __init__(self) -> None:
        self._earliest_retry_time = -math.inf
        """The time before which the server's last `Retry-After` forbids another handshake."""
        self._last_status_code = 503

    @property
    def is_retry_after_in_effect(self) -> bool:
        return anyio.current_time() < self._earliest_retry_time

    async def send_handshake(
        self,
        request: httpx2.Request,
        send: Callable[[], Awaitable[httpx2.Response]],
        response: httpx2.Response | None = None,
    ) -> httpx2.Response:
        """Call `send` until the server is available. `response` is that of a first attempt, if one was made.

        Retry at most `_MAX_RETRIES` times. If `Retry-After` exceeds `_MAX_TOTAL_DELAY_SECONDS`, return an error
        response without waiting or sending.
        """
        deadline = anyio.current_time() + _MAX_TOTAL_DELAY_SECONDS
        initial_attempt_count = 0 if response is None else 1
        # Each iteration examines the previous response and then sends. The last one only examines.
        for attempt_count in range(initial_attempt_count, _MAX_RETRIES + 2):
            if response is not None:
                if response.status_code not in UNAVAILABLE_STATUSES:
                    return response
                self._last_status_code = response.status_code
                self._earliest_retry_time = anyio.current_time() + _parse_retry_after(response.headers)
            if attempt_count > _MAX_RETRIES or self._earliest_retry_time > deadline:
                break
            if response is not None:
                await response.aclose()
            delay = compute_backoff_delay(attempt_count, initial_seconds=_INITIAL_DELAY_SECONDS, max_seconds=math.inf)
            await anyio.sleep(max(delay, self._earliest_retry_time - anyio.current_time()))
            response = await send()
        if response is not None:
            return response
        # Nothing was sent, because the `Retry-After` of an earlier handshake is still in effect.
        remaining_seconds = math.ceil(self._earliest_retry_time - anyio.current_time())
        return httpx2.Response(
            self._last_status_code, text=f"Retry-After ends in {remaining_seconds} seconds", request=request
        )


def _parse_retry_after(headers: httpx2.Headers) -> float:
    """Return the delay in `Retry-After`, which is seconds or an HTTP date (RFC 9110), or 0 if it is invalid."""
    value = headers.get("retry-after", "")
    try:
        seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(value)) else float(value)
    except ValueError, OverflowError:
        return 0.0
    return min(seconds, _MAX_RETRY_AFTER_SECONDS) if seconds > 0 else 0.0
