"""Exponential backoff between connection attempts."""

import math
from collections.abc import Callable

_INITIAL_DELAY_SECONDS = 0.5
_MAX_DELAY_SECONDS = 30.0


def compute_backoff_delay(attempt_count: int, *, initial_seconds: float, max_seconds: float) -> float:
    """Return `initial_seconds * 2 ** (attempt_count - 1)`, capped at `max_seconds`, or 0 if `attempt_count` is 0."""
    if attempt_count <= 0:
        return 0.0
    try:
        return min(math.ldexp(initial_seconds, attempt_count - 1), max_seconds)
    except OverflowError:
        return max_seconds


class Backoff:
    """Track the delay before the next attempt to connect to one server.

    The first attempt is immediate. The delay then doubles with each attempt, from 0.5 to 30 seconds, until
    `record_success` resets it. `timer` is a monotonic clock in seconds.
    """

    def __init__(self, timer: Callable[[], float]) -> None:
        self._timer = timer
        self._last_attempt_time = 0.0
        self._has_succeeded = False
        self.attempt_count = 0

    @property
    def failed_start_count(self) -> int:
        """The number of consecutive starts, including the initial one, in which the server served no request."""
        return self.attempt_count if self._has_succeeded else self.attempt_count + 1

    def record_success(self) -> None:
        """Reset the delay, because the server has served a request."""
        self._has_succeeded = True
        self.attempt_count = 0

    def record_attempt(self) -> None:
        """Count an attempt and start the next delay."""
        self.attempt_count += 1
        self._last_attempt_time = self._timer()

    def get_remaining_delay(self) -> float:
        """Return the seconds until the next attempt is allowed, or 0 if it is allowed now."""
        delay = compute_backoff_delay(
            self.attempt_count, initial_seconds=_INITIAL_DELAY_SECONDS, max_seconds=_MAX_DELAY_SECONDS
        )
        return min(delay, max(0, self._last_attempt_time + delay - self._timer()))
