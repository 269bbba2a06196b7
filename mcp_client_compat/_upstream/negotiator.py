"""Protocol version negotiation, tolerant of servers that crash on, ignore or reject an unknown method or version.

The probe (`server/discover`) is sent only for a host that uses a modern version, because messages are never translated
between protocol versions.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

import anyio

from mcp_client_compat._config.settings import Settings
from mcp_client_compat._config.version_checks import (
    has_version_keyword,
    is_version_rejection,
    make_protocol_mismatch,
    parse_supported_versions,
    validate_handshake,
)
from mcp_client_compat._exceptions import CompatError, ConnectionFailed, ProtocolMismatch
from mcp_client_compat._protocol.errors import (
    AuthorizationError,
    ConnectionLostError,
    HTTPStatusError,
    OAuthLoginError,
    RequestError,
    UnknownHTTPStatusError,
)
from mcp_client_compat._protocol.handshake import Handshake
from mcp_client_compat._protocol.wire import (
    INTERNAL_ERROR,
    LEGACY_VERSIONS,
    MISSING_CLIENT_CAPABILITY,
    MODERN_VERSIONS,
    PROTOCOL_VERSION_KEY,
    UNSUPPORTED_PROTOCOL_VERSION,
    Json,
    as_array,
    as_object,
    as_text,
)

_HANDSHAKE_TIMEOUT_SECONDS = 300.0
"""Allows for `npx` downloading the server on its first run, or for an interactive login."""
_HUNG_PROCESS_TIMEOUT_FACTOR = 7.5
"""A probed process is restarted if `initialize` takes longer than this multiple of `probe_timeout`."""
_GRACE_SECONDS = 1.0
"""How long to wait for `initialize` after a conclusive probe, and for the probe after a failed `initialize`."""
_DISCOVER_DEFAULTS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "capabilities": {}}
"""The values for fields that a server omits from its `server/discover` result."""


class HandshakeTransport(Protocol):
    """The operations that `Negotiator` needs from a connection."""

    label: str
    is_process: bool
    may_install_packages: bool
    has_auth_flow: bool

    async def request(self, method: str, params: Json) -> Json:
        """Send a request and return its result, or raise `RequestError`."""

    async def restart(self, *, as_sse: bool = False) -> bool:
        """Reopen the transport, as legacy HTTP+SSE if `as_sse`. Return `False` if it cannot be reopened."""


class Negotiator:
    """Negotiate one handshake over `transport`, within the versions in `settings.protocols`."""

    def __init__(self, transport: HandshakeTransport, settings: Settings, *, should_skip_probe: bool = False) -> None:
        self._transport = transport
        self._settings = settings
        self.handshake: Handshake | None = None
        self.should_skip_probe = should_skip_probe
        """Whether the probe crashed this command or was rejected at this URL, on this or a previous connection."""
        self.probe_error: RequestError | None = None
        """The probe's error, if it was inconclusive and `initialize` must determine the version."""
        self._was_probed = False  # Whether the probe was sent on the currently open transport.
        self._was_probe_declined = False  # Whether the server's response showed that it has no modern version.
        self._discover_error: Exception | None = None  # The error that `discover` raised.
        self._skipped_probe_params: Json | None = None  # Set while a URL's skipped probe may still be sent.

    async def discover(self, params: Json, initialize: Callable[[], Awaitable[object]] | None) -> Handshake | None:
        """Probe with `server/discover`, and call `initialize` concurrently if the probe exceeds its timeout.

        Return `None` if the server appears to require `initialize` and that has not been sent yet.
        """
        if self.handshake or self._settings.protocols.isdisjoint(MODERN_VERSIONS):
            return self.handshake
        if self.should_skip_probe:
            self._skipped_probe_params = None if self._transport.is_process else params
            return None
        try:
            if modern_handshake := await self._race_probe_and_initialize(params, initialize):
                self.handshake = validate_handshake(modern_handshake, self._settings)
        except (CompatError, RequestError) as error:
            self._discover_error = error  # The host falls back to `initialize`, which must raise the same error.
            raise
        return self.handshake

    async def initialize(self, params: Json) -> Handshake:
        """Send `initialize` with the newest version that the host, the settings and the server all support."""
        error = self._discover_error
        # After a rejected version, the host may try an older one. Any other failure of `discover` is final.
        is_retryable = isinstance(error, RequestError) and error.code == UNSUPPORTED_PROTOCOL_VERSION
        if error and not is_retryable:
            raise error
        if self.handshake is None:
            try:
                self.handshake = validate_handshake(await self._initialize_with_downgrade(params), self._settings)
            except CompatError, RequestError:
                if handshake := await self._send_skipped_probe():
                    return handshake
                raise
            # Skipping the probe saves a URL one round trip. A process that declines it responds at once.
            if self._was_probe_declined and not self._transport.is_process:
                self.should_skip_probe = True
        return self.handshake

    async def _send_skipped_probe(self) -> Handshake | None:
        """Send the probe that was skipped for a URL cached as legacy, because the server may have been upgraded.

        Return the modern handshake, or `None` if no probe was skipped or it establishes no modern version.
        """
        params, self._skipped_probe_params = self._skipped_probe_params, None
        if params is None:
            return None
        self.should_skip_probe = False
        with suppress(ConnectionFailed):
            await self._transport.restart()  # `initialize` may have opened a session or closed the transport.
            return await self.discover(params, None)
        return None

    async def renegotiate(self, previous: Handshake, params: Json) -> Handshake:
        """Negotiate on a new connection with the method of the `previous` handshake, which the host still relies on."""
        if not previous.is_modern:
            return await self.initialize({**params, "protocolVersion": previous.protocol_version})
        with anyio.move_on_after(_HANDSHAKE_TIMEOUT_SECONDS):
            handshake = await self._send_probe(params)
            error = self.probe_error
            if isinstance(error, ConnectionLostError | AuthorizationError | HTTPStatusError | UnknownHTTPStatusError):
                raise error
            if handshake is None and previous.result:  # `result` is empty if no earlier probe succeeded either.
                raise ProtocolMismatch(f"the server no longer supports {previous.protocol_version}; connect again")
            return validate_handshake(handshake or previous, self._settings)
        raise ConnectionFailed(f"{self._transport.label} did not respond to the handshake")

    async def _race_probe_and_initialize(
        self, params: Json, initialize: Callable[[], Awaitable[object]] | None
    ) -> Handshake | None:
        """Race the probe against a delayed `initialize`. Return the modern handshake if it is usable."""
        modern_handshake: Handshake | None = None
        errors: list[Exception] = []
        probe_done = anyio.Event()

        async def run_probe() -> None:
            nonlocal modern_handshake
            try:
                modern_handshake = await self._send_probe(params)
            except (CompatError, RequestError) as error:
                errors.append(error)
            probe_done.set()
            if modern_handshake or errors:  # A modern server should now reject `initialize`, but may ignore it.
                task_group.cancel_scope.deadline = anyio.current_time() + _GRACE_SECONDS

        # With an auth flow, a slow probe may be waiting for a login, and `initialize` would start a second one.
        probe_timeout = _HANDSHAKE_TIMEOUT_SECONDS if self._transport.has_auth_flow else self._settings.probe_timeout
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(run_probe)
            with anyio.move_on_after(probe_timeout):
                await probe_done.wait()
            # The server is slow or ignores unknown methods. Send `initialize` and leave the probe pending.
            if initialize and not probe_done.is_set():
                try:
                    await initialize()
                except Exception as error:
                    errors.append(error)
                    # If the error lists a modern version, the server will respond to the probe, so keep waiting.
                    is_modern = isinstance(error, ProtocolMismatch) and MODERN_VERSIONS[0] in error.server_protocols
                    with anyio.move_on_after(_HANDSHAKE_TIMEOUT_SECONDS if is_modern else _GRACE_SECONDS):
                        await probe_done.wait()
            task_group.cancel_scope.cancel()

        # If both succeeded, a process is now bound to the older version, whereas an HTTP transport can be reopened.
        both_succeeded = modern_handshake and self.handshake
        if both_succeeded and (self._transport.is_process or not await self._transport.restart()):
            return None
        if errors and not (modern_handshake or self.handshake):
            raise errors[0]
        return modern_handshake

    async def _send_probe(self, params: Json, *, may_retry: bool = True) -> Handshake | None:
        """Send `server/discover`. Return `None` if it does not establish a modern version."""
        self._was_probed = True
        self.probe_error = None
        try:
            result = await self._transport.request("server/discover", params)
        except RequestError as error:
            if isinstance(error, OAuthLoginError) or error.code == MISSING_CLIENT_CAPABILITY:
                raise
            server_versions = parse_supported_versions(error) if error.code == UNSUPPORTED_PROTOCOL_VERSION else []
            self._require_common_version(server_versions)
            if MODERN_VERSIONS[0] in server_versions:
                host_version = as_object(params.get("_meta")).get(PROTOCOL_VERSION_KEY)
                if host_version is not None and host_version not in MODERN_VERSIONS:
                    raise  # The host is newer than the server, and can retry with a version that the error lists.
                if may_retry:  # The server rejected a version that it lists as supported, so try once more.
                    return await self._send_probe(params, may_retry=False)
            self.probe_error = error
            self._was_probe_declined = _is_method_rejection(error)
            return None
        server_versions = [str(version) for version in as_array(result.get("supportedVersions"))]
        self._require_common_version(server_versions)
        version = next((version for version in MODERN_VERSIONS if version in server_versions), None)
        self._was_probe_declined = version is None
        return Handshake(version, _DISCOVER_DEFAULTS | result) if version else None

    def _require_common_version(self, server_versions: list[str]) -> None:
        """Raise `ProtocolMismatch` if `server_versions` is not empty and the settings allow none of them."""
        if server_versions and self._settings.protocols.isdisjoint(server_versions):
            raise make_protocol_mismatch(server_versions, self._settings) from None

    async def _initialize_with_downgrade(self, params: Json) -> Handshake:
        """Try each allowed version, newest first, until the server responds with an allowed one."""
        host_version = as_text(params.get("protocolVersion"))
        candidates = self._list_versions_up_to(host_version)
        server_versions: list[str] = []
        last_error = None
        is_retry = False
        while candidates:
            requested_version, *candidates = candidates
            try:
                result = await self._send_initialize(
                    {**params, "protocolVersion": requested_version}, is_retry=is_retry
                )
            except RequestError as error:
                if not _may_be_version_error(error):
                    raise
                # The server may have rejected the version. If it lists the supported ones, try only those.
                last_error = error
                server_versions = parse_supported_versions(error) or server_versions
                if server_versions:
                    candidates = [version for version in candidates if version in server_versions]
            else:
                handshake = Handshake.from_initialize_result(result)
                if handshake.protocol_version in self._settings.protocols and not handshake.is_modern:
                    return handshake
                # A server responds with its newest version, and may also support an older one that is allowed.
                server_versions = server_versions or [str(handshake.protocol_version)]
                candidates = [version for version in candidates if version < server_versions[0]]
                if candidates:
                    await self._transport.restart()  # A connection can be initialized only once.
            is_retry = True
        raise self._build_mismatch_error(host_version, server_versions, last_error)

    def _list_versions_up_to(self, host_version: str) -> list[str]:
        """Return the allowed `initialize` versions up to `host_version`, newest first.

        If there are none, return `host_version`, so that the error can report the server's version.
        """
        allowed_versions = (version for version in LEGACY_VERSIONS if version in self._settings.protocols)
        return [version for version in allowed_versions if version <= host_version] or [host_version]

    def _build_mismatch_error(
        self, host_version: str, server_versions: list[str], last_error: RequestError | None
    ) -> Exception:
        """Return the error to raise after `initialize` has failed for every candidate version."""
        if last_error and not server_versions:
            if has_version_keyword(last_error):
                return ProtocolMismatch(f"{make_protocol_mismatch([], self._settings)}: {last_error}")
            # The error is unrelated to versions: a missing API key, for example.
            return self._build_handshake_error(last_error) if last_error.http_status else last_error
        common_versions = self._settings.protocols.intersection(server_versions)
        if not common_versions.isdisjoint(MODERN_VERSIONS):
            self.should_skip_probe = False  # The server has been upgraded.
            # The server supports the probe, so a 401 or 403 was not a gateway rejecting an unknown method.
            if isinstance(self.probe_error, AuthorizationError):
                return self.probe_error
        return make_protocol_mismatch(server_versions, self._settings, host_version if common_versions else None)

    def _build_handshake_error(self, error: RequestError) -> ConnectionFailed:
        return ConnectionFailed(f"{self._transport.label} responded to the handshake with {error}")

    async def _send_initialize(self, params: Json, *, is_retry: bool) -> Json:
        """Send `initialize`, and resend it on a new transport if an earlier request may have broken this one.

        The earlier request is the probe or, if `is_retry`, an `initialize` with another version.
        """
        transport = self._transport
        was_probed = self._was_probed
        had_earlier_request = was_probed or is_retry
        timeout = _HANDSHAKE_TIMEOUT_SECONDS
        if was_probed and transport.is_process and not transport.may_install_packages:  # The probe may have hung it.
            timeout = self._settings.probe_timeout * _HUNG_PROCESS_TIMEOUT_FACTOR
        has_exited = False
        cause = None
        try:
            with anyio.move_on_after(timeout):
                return await transport.request("initialize", params)
            reason = "did not respond to the handshake"
        except HTTPStatusError as error:
            return await self._initialize_over_sse(params, error)
        except ConnectionLostError as error:
            if error.http_status == 400 and not had_earlier_request:  # On mcp 1, an HTTP 400 closes the transport.
                raise
            has_exited = transport.is_process
            cause = error
            reason = "exited before it responded to the handshake" if has_exited else f"could not be reached: {error}"

        # `initialize` timed out or lost its connection. Retry once if an earlier request may be the cause.
        if not had_earlier_request:
            raise ConnectionFailed(f"{transport.label} {reason}") from cause
        if not await transport.restart():
            raise ConnectionFailed(
                f"{transport.label} {reason}. If server/discover killed it, use connect() with its command or "
                "transport(), which can start it again, or skip the probe with mode='legacy' or session.initialize()"
            )
        self._was_probed = False
        result = await self._send_initialize(params, is_retry=False)
        if was_probed and has_exited:  # The process exits with the probe and works without it.
            self.should_skip_probe = True
        return result

    async def _initialize_over_sse(self, params: Json, error: HTTPStatusError) -> Json:
        """Fall back to the legacy HTTP+SSE transport if the POST failed with 400, 404 or 405, as the spec describes."""
        if error.http_status in (400, 404, 405) and not is_version_rejection(error):
            try:
                if await self._transport.restart(as_sse=True):
                    self._was_probed = False
                    return await self._send_initialize(params, is_retry=False)
            except ConnectionFailed, AuthorizationError:
                with suppress(ConnectionFailed):
                    await self._transport.restart()
        raise error if _may_be_version_error(error) else self._build_handshake_error(error) from None


def _is_method_rejection(error: RequestError) -> bool:
    """Return whether `error` is a server's rejection of the probe, and not an outage or an authorization failure."""
    if isinstance(error, ConnectionLostError | AuthorizationError | UnknownHTTPStatusError):
        return False
    return error.http_status in (400, 404, 405) if error.http_status else error.code != INTERNAL_ERROR


def _may_be_version_error(error: RequestError) -> bool:
    """Return whether `error` may be a rejection of the requested protocol version.

    Any HTTP 400 may be one. So may an HTTP error whose status and body the SDK hides.
    """
    if isinstance(error, AuthorizationError):
        return False
    if error.http_status:
        return error.http_status == 400
    return isinstance(error, UnknownHTTPStatusError) or is_version_rejection(error)
