"""Detection and replacement of a lost connection or session.

At most one reconnect attempt runs at a time. A session that is only suspected to be lost is kept until a new session
proves to work where the old one fails, because the old one may hold state such as a login.
"""

import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from mcp_client_compat._exceptions import CompatError, ConnectionFailed, ProtocolMismatch
from mcp_client_compat._protocol.errors import (
    AuthorizationError,
    ConnectionClosedError,
    ConnectionLostError,
    NetworkError,
    OAuthLoginError,
    RequestError,
    SessionNotFoundError,
    UnknownHTTPStatusError,
)
from mcp_client_compat._protocol.handshake import AuthContext
from mcp_client_compat._protocol.interfaces import UpstreamListener
from mcp_client_compat._protocol.wire import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, PARSE_ERROR, Json
from mcp_client_compat._upstream.affinity import ping_replicas
from mcp_client_compat._upstream.connection import Connection, Connector, Outcome, ResponseCallback
from mcp_client_compat._utils.backoff import Backoff

_REQUEST_ERROR_CODES = (METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR, PARSE_ERROR)
"""The JSON-RPC error codes that concern a single request, and so do not by themselves suggest a lost session."""
_SESSION_ERROR_PATTERN = re.compile(r"session|initiali[sz]", re.IGNORECASE)
_STATE_LOSS_MESSAGE = "The server may have lost its state, such as a login or an open transaction."
_MAX_BACKOFF_WAIT_SECONDS = 5.0
"""A request fails immediately if the remaining backoff delay exceeds this."""
_MIN_HANDSHAKE_TIMEOUT_SECONDS = 30.0
"""The minimum timeout of a new connection's handshake. It doubles after each expiry, in case the server is slow."""


@dataclass
class _ReconnectAttempt:
    """The state of one attempt, shared by all requests that wait for it."""

    done: anyio.Event = field(default_factory=anyio.Event)
    cancel_scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    error: Exception | None = None


class Reconnector:
    """Monitor request outcomes for a lost connection or session, and reconnect on demand.

    `open_connection` returns a new connection with a completed handshake. `replace_connection` makes it the current
    one, and returns how many subscriptions and log levels it could not restore.
    """

    def __init__(
        self,
        connector: Connector,
        task_group: TaskGroup,
        listener: UpstreamListener,
        backoff: Backoff,
        open_connection: Callable[[], Awaitable[Connection]],
        replace_connection: Callable[[Connection], Awaitable[int]],
    ) -> None:
        self._connector = connector
        self._endpoint = connector.endpoint
        self._task_group = task_group
        self._listener = listener
        self._backoff = backoff
        self._open_connection = open_connection
        self._replace_connection = replace_connection
        self.blocking_error: RequestError | None = None
        """The error that indicates a lost connection or session. No request may be sent while it is set."""
        self._has_reported_interruption = False
        self._is_loss_confirmed = False  # While false, `blocking_error` is only a reason to ping the session.
        self._attempt: _ReconnectAttempt | None = None
        self._last_reconnect_error: Exception | None = None
        self._ping_error: Json | None = None
        """The JSON-RPC error of the last ping. The exception's traceback would keep the old transport alive."""
        may_need_login = self._endpoint.has_auth_flow or self._endpoint.auth_context is AuthContext.PER_REQUEST
        startup_seconds = anyio.current_time() - connector.start_time
        self._handshake_timeout = (
            math.inf if may_need_login else max(_MIN_HANDSHAKE_TIMEOUT_SECONDS, 3 * startup_seconds)
        )

    @property
    def is_stateless(self) -> bool:
        """Whether the transport is Streamable HTTP with no session id. `False` if that cannot be determined."""
        if get_session_id := self._connector.connection.get_session_id:
            return not get_session_id()
        return self._endpoint.transport_type == "streamable_http" and self._connector.handshake.is_modern

    def record_loss(self, connection: Connection, error: RequestError) -> None:
        """Block requests until `wait_until_connected` succeeds, unless `connection` has already been replaced."""
        if connection is self._connector.connection and not self._is_loss_confirmed:
            self.blocking_error = error
            # A session may survive a network error, so it is pinged first. Without a session there is nothing to ping.
            self._is_loss_confirmed = (
                not isinstance(error, NetworkError) or self.is_stateless or self._connector.handshake.is_modern
            )
            if not self._has_reported_interruption:
                self._has_reported_interruption = True
                self._listener.on_interrupted()

    def handle_outcome(self, connection: Connection, on_response: ResponseCallback, outcome: Outcome) -> None:
        """Update the connection state from `outcome`, and pass it to `on_response`.

        An error caused by a lost connection or session is replaced by one that states whether the request may have run.
        """
        if not isinstance(outcome, RequestError):
            self._backoff.record_success()
            on_response(outcome)
        elif not isinstance(outcome, ConnectionLostError) and self._should_check_session(outcome):
            self._task_group.start_soon(self._deliver_after_session_check, connection, on_response, outcome)
        elif isinstance(outcome, ConnectionLostError) and self._is_transport_error(connection, outcome):
            # Without a session, a request that breaks in transit says nothing about the server or the other requests.
            is_isolated_failure = self.is_stateless and outcome.may_have_run and outcome is not connection.close_error
            if not is_isolated_failure:
                self.record_loss(connection, outcome)
            on_response(_build_loss_error(outcome, may_have_run=outcome.may_have_run, is_stateless=self.is_stateless))
        else:
            if type(outcome) is RequestError:  # A JSON-RPC error response shows that the server is running.
                self._backoff.record_success()
            on_response(outcome)

    async def wait_until_connected(self) -> None:
        """Wait until requests can be sent. Raise `AuthorizationError`, `ProtocolMismatch` or `ConnectionLostError`."""
        if self.blocking_error is None:
            return
        error = await self._join_attempt()
        if error is None:
            return
        if isinstance(error, AuthorizationError | ProtocolMismatch):
            raise error.with_traceback(None)
        # The cache serves a stale listing after a `NetworkError`, but not after a `ConnectionClosedError`. Raise the
        # former if the HTTP transport is still open, because the outage is then probably temporary.
        is_http_transport_open = (
            self._endpoint.transport_type == "streamable_http" and not self._connector.connection.close_error
        )
        error_class = NetworkError if is_http_transport_open else ConnectionClosedError
        cause = error if isinstance(error, NetworkError) else error_class.from_reason(f"cannot reconnect: {error}")
        raise _build_loss_error(cause, may_have_run=False, is_stateless=self.is_stateless)

    def stop(self) -> None:
        """Cancel the running attempt, if any."""
        if self._attempt:
            self._attempt.cancel_scope.cancel()

    def _is_transport_error(self, connection: Connection, error: ConnectionLostError) -> bool:
        """Return whether `error` is a failure of `connection` itself.

        A server may return an identical error when a request that one of its tools makes fails.
        """
        return error is connection.close_error or (
            isinstance(error, NetworkError) and self._endpoint.transport_type != "process"
        )

    def _should_check_session(self, error: RequestError) -> bool:
        has_session = not (
            self._endpoint.transport_type == "process" or self._connector.handshake.is_modern or self.is_stateless
        )
        return has_session and _may_indicate_session_loss(error, has_auth_flow=self._endpoint.has_auth_flow)

    async def _deliver_after_session_check(
        self, connection: Connection, on_response: ResponseCallback, error: RequestError
    ) -> None:
        """Wait for a check of the session, then pass on `error`, as a `ConnectionLostError` if the session was lost."""
        if connection is self._connector.connection:
            self.blocking_error = self.blocking_error or error
            await self._join_attempt()
        if connection is not self._connector.connection or self._is_loss_confirmed:
            may_have_run = not _was_rejected_before_running(error, self._ping_error)
            error = _build_loss_error(error, may_have_run=may_have_run, is_stateless=self.is_stateless)
        on_response(error)

    async def _join_attempt(self) -> Exception | None:
        """Wait for the running attempt, starting one if necessary. Return its error, or `None` on success."""
        if self._attempt is None:
            # The attempt has its own task, so that cancelling one request does not affect the other waiters.
            self._attempt = _ReconnectAttempt()
            self._task_group.start_soon(self._run_attempt, self._attempt)
        attempt = self._attempt
        await attempt.done.wait()
        return attempt.error

    async def _run_attempt(self, attempt: _ReconnectAttempt) -> None:
        attempt.error = ConnectionClosedError.from_reason()  # Remains set if the task is cancelled.
        try:
            with attempt.cancel_scope:
                await self._check_and_reconnect()
                attempt.error = None
        except Exception as error:
            attempt.error = error
        finally:
            self._attempt = None
            attempt.done.set()

    async def _check_and_reconnect(self) -> None:
        """Check a suspected loss, replace the connection if the loss is confirmed, and unblock requests."""
        new_connection = None if self._is_loss_confirmed else await self._check_session()
        if self._is_loss_confirmed:
            await self._activate_connection(new_connection or await self._reconnect_after_backoff())
        self.blocking_error = None
        self._has_reported_interruption = False
        self._is_loss_confirmed = False
        if error := self._connector.connection.close_error:  # The new connection has already closed.
            self.record_loss(self._connector.connection, error)
            raise error

    async def _check_session(self) -> Connection | None:
        """Ping the session and record a loss. Return the new connection, if one was opened to confirm the loss."""
        connection = self._connector.connection
        error = await connection.ping()
        self._ping_error = error.error if error else None
        if error is None:
            return None

        # A closed connection or an unknown session confirms the loss. A network error leaves it undecided.
        if isinstance(error, ConnectionLostError | SessionNotFoundError):
            self.record_loss(connection, error)
            if not self._is_loss_confirmed:
                raise error
            return None

        # Any other error is ambiguous: the server may reject every ping. Compare it with a ping in a new session.
        if not self._should_check_session(error) or self._backoff.get_remaining_delay():
            return None
        try:
            new_connection = await self._open_connection_with_timeout()
        except ProtocolMismatch:  # The server has been replaced by an incompatible one.
            self.record_loss(connection, error)
            raise
        except CompatError, RequestError:
            return None
        new_error = await ping_replicas(new_connection.ping)
        if new_error and new_error.error == error.error:  # The error does not depend on the session.
            new_connection.close()
            return None
        self.record_loss(connection, error)
        return new_connection

    async def _reconnect_after_backoff(self) -> Connection:
        # Skip the backoff after a network error: a failed connection attempt puts no load on the server, and any delay
        # would postpone the recovery.
        delay = 0 if self._was_unreachable else self._backoff.get_remaining_delay()
        if delay > _MAX_BACKOFF_WAIT_SECONDS:
            raise self._last_reconnect_error or ConnectionFailed(f"{self._endpoint.label} keeps failing")
        await anyio.sleep(delay)
        try:
            return await self._open_connection_with_timeout()
        except Exception as error:
            if str(error) != str(self._last_reconnect_error):
                self._listener.on_reconnect_failed(error)
            self._last_reconnect_error = error
            raise

    @property
    def _was_unreachable(self) -> bool:
        """Whether the last reconnect failed with a network error."""
        error = self._last_reconnect_error
        return error is not None and (isinstance(error, NetworkError) or isinstance(error.__cause__, NetworkError))

    async def _open_connection_with_timeout(self) -> Connection:
        try:
            with anyio.move_on_after(self._handshake_timeout):
                return await self._open_connection()
        finally:
            self._backoff.record_attempt()
        self._handshake_timeout *= 2
        raise ConnectionFailed(f"{self._endpoint.label} did not respond to the handshake")

    async def _activate_connection(self, new_connection: Connection) -> None:
        had_state = not self.is_stateless
        reason = self._describe_loss()
        self._last_reconnect_error = None
        unrestored_count = await self._replace_connection(new_connection)
        self._listener.on_reconnected(reason, had_state=had_state, unrestored_count=unrestored_count)

    def _describe_loss(self) -> str:
        if isinstance(self.blocking_error, NetworkError):
            return f"the server could not be reached ({self.blocking_error})"
        if self._connector.connection.close_error:
            return "the process ended" if self._endpoint.transport_type == "process" else "the connection ended"
        return "the server no longer has the session"


def _may_indicate_session_loss(error: RequestError, *, has_auth_flow: bool) -> bool:
    """Return whether `error` justifies a ping. Servers report a lost session with any status, code and message."""
    if isinstance(error, OAuthLoginError) or (isinstance(error, AuthorizationError) and has_auth_flow):
        return False  # Another request might start another interactive login.
    if isinstance(error, SessionNotFoundError | UnknownHTTPStatusError):
        return True
    if _SESSION_ERROR_PATTERN.search(error.message, endpos=300):
        return True
    if error.http_status:
        return error.http_status < 500 and error.http_status != 429
    return error.code not in _REQUEST_ERROR_CODES


def _was_rejected_before_running(error: RequestError, ping_error: Json | None) -> bool:
    """Return whether the request did not run, because `error` came from the lost session and not from the tool."""
    if isinstance(error, SessionNotFoundError) or (error.http_status and error.http_status < 500):
        return True
    # If the ping got the identical error, that error does not come from the tool.
    return error.error == ping_error and error.code != INTERNAL_ERROR


def _build_loss_error(error: RequestError, *, may_have_run: bool, is_stateless: bool) -> ConnectionLostError:
    detail = "The request may have run." if may_have_run else "The request did not run."
    if not is_stateless:
        detail += f" {_STATE_LOSS_MESSAGE}"
    error_class = NetworkError if isinstance(error, NetworkError) else ConnectionClosedError
    return error_class.from_error(error, detail, may_have_run=may_have_run)
