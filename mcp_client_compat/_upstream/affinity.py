"""Detection of a load balancer that sends a session's requests to replicas that do not hold the session."""

from collections.abc import Awaitable, Callable

import anyio

from mcp_client_compat._protocol.errors import RequestError, SessionNotFoundError

_MAX_PINGS = 6
_MAX_ATTEMPTS = 16
"""The number of consecutive rejections of one request after which the session is presumed lost."""

type Ping = Callable[[], Awaitable[RequestError | None]]
"""Sends a ping and returns its error, if any."""


def is_session_rejection(error: RequestError) -> bool:
    """Return whether `error` reports an unknown session. The TypeScript SDK's examples respond with 400, not 404."""
    return isinstance(error, SessionNotFoundError) or (error.http_status == 400 and "session" in error.message.lower())


async def ping_replicas(ping: Ping) -> RequestError | None:
    """Ping until a replica accepts the session, at most `_MAX_PINGS` times. Return the error of the last ping."""
    for _ in range(_MAX_PINGS):
        error = await ping()
        if error is None or not is_session_rejection(error):
            break
    return error


class AffinityMonitor:
    """Decide whether a rejected request reached the wrong replica, for all sessions with one endpoint.

    Misrouting is confirmed when some pings of a session succeed and others fail with the same error as the request.
    That error then comes from a replica without the session, so the request did not run and is safe to resend.
    `on_detected` is called at the first confirmation.
    """

    def __init__(self, on_detected: Callable[[], None]) -> None:
        self._on_detected = on_detected
        self._misrouting_error_key: tuple[object, str] | None = None
        """The key of the error with which a replica rejects a session that it does not hold, once that is confirmed."""
        self._lock = anyio.Lock()
        self._check_count = 0

    async def should_resend(
        self,
        error: RequestError,
        attempt_count: int,
        session_id: str | None,
        ping: Ping,
    ) -> bool:
        """Return whether to resend a request that has failed `attempt_count` times, most recently with `error`.

        `ping` pings the session `session_id`.
        """
        error_key = _get_error_key(error, session_id)
        if error_key != self._misrouting_error_key:
            check_count = self._check_count
            async with self._lock:
                if check_count == self._check_count:  # Concurrent rejections share one misrouting check.
                    await self._check_for_misrouting(error_key, session_id, ping)
                    self._check_count += 1
        return error_key == self._misrouting_error_key and attempt_count < _MAX_ATTEMPTS

    async def _check_for_misrouting(self, error_key: tuple[object, str], session_id: str | None, ping: Ping) -> None:
        """Ping the session repeatedly, and record `error_key` if one ping fails with it and another is accepted."""
        was_rejected = False
        was_accepted = False
        for _ in range(_MAX_PINGS):
            error = await ping()
            if error and _get_error_key(error, session_id) == error_key:
                was_rejected = True
            elif error is None or (type(error) is RequestError and not error.http_status):
                was_accepted = True  # A JSON-RPC error, such as "Method not found", also comes from the session.
            else:
                return  # Another failure, such as a network error, makes the check inconclusive.
            if was_rejected and was_accepted:
                if self._misrouting_error_key is None:
                    self._on_detected()
                self._misrouting_error_key = error_key
                return


def _get_error_key(error: RequestError, session_id: str | None) -> tuple[object, str]:
    """Return the code and message of `error` without `session_id`, so that the key is equal across sessions."""
    return error.code, error.message.replace(session_id or "", "")
