"""The stale-if-error policy (RFC 5861) for failed fetches of a listing."""

import math
from collections.abc import Callable

from mcp_client_compat._protocol.errors import (
    AuthorizationError,
    ConnectionClosedError,
    ConnectionLostError,
    HTTPStatusError,
    RequestError,
    RequestTimeoutError,
    SessionNotFoundError,
    UnknownHTTPStatusError,
)
from mcp_client_compat._utils.backoff import compute_backoff_delay

_MAX_STALE_SECONDS = 60.0
_INITIAL_RETRY_DELAY_SECONDS = 0.5
_MAX_RETRY_DELAY_SECONDS = 5.0
# A new token or connection may resolve these at any moment, so the next fetch is not delayed.
_ERRORS_WITHOUT_BACKOFF = (AuthorizationError, UnknownHTTPStatusError, ConnectionClosedError, SessionNotFoundError)


def is_transient(error: Exception) -> bool:
    """Return whether `error` is a timeout, a network error or an HTTP 5xx. A JSON-RPC error is never transient."""
    if isinstance(error, HTTPStatusError):
        return (error.http_status or 0) >= 500
    if isinstance(error, ConnectionClosedError):
        return False
    return isinstance(error, RequestTimeoutError | ConnectionLostError)


class StaleIfErrorState:
    """Track consecutive failed fetches: when to retry, and whether a stale listing may be served until then."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._failure_count = 0
        self._stale_deadline = 0.0
        self._retry_time: float | None = None

    @property
    def has_failures(self) -> bool:
        return self._failure_count > 0

    @property
    def is_backing_off(self) -> bool:
        """Whether the delay before the next fetch is still running."""
        return self._retry_time is not None and self._clock() < self._retry_time

    def record_failure(self, error: Exception, *, may_back_off: bool) -> None:
        """Record a failed fetch. If `may_back_off`, each failure after the first delays the next fetch."""
        if not is_transient(error):  # Access may have been revoked, so serve no stale listing until a fetch succeeds.
            self._stale_deadline = -math.inf
        elif not self._failure_count:
            self._stale_deadline = self._clock() + _MAX_STALE_SECONDS
        needs_backoff = isinstance(error, RequestError) and not isinstance(error, _ERRORS_WITHOUT_BACKOFF)
        delay = compute_backoff_delay(
            self._failure_count, initial_seconds=_INITIAL_RETRY_DELAY_SECONDS, max_seconds=_MAX_RETRY_DELAY_SECONDS
        )
        self._retry_time = self._clock() + delay if delay and may_back_off and needs_backoff else None
        self._failure_count += 1

    def allows_stale(self) -> bool:
        """Return whether every failure was transient and the first was less than `_MAX_STALE_SECONDS` ago."""
        return self._clock() < self._stale_deadline

    def clear_backoff(self) -> None:
        self._retry_time = None

    def reset(self) -> None:
        self._failure_count = 0
        self._retry_time = None
