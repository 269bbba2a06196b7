"""Handling of the host's handshake request: negotiate with the server, and repeat that on each new connection."""

import threading
from collections.abc import Callable

from cachetools import TLRUCache

from mcp_client_compat._config.settings import Settings
from mcp_client_compat._config.version_checks import validate_handshake
from mcp_client_compat._exceptions import ProtocolMismatch
from mcp_client_compat._protocol.errors import RequestError
from mcp_client_compat._protocol.handshake import Handshake
from mcp_client_compat._protocol.wire import (
    CLIENT_CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    INITIALIZED,
    LEGACY_VERSIONS,
    METHOD_NOT_FOUND,
    PROTOCOL_VERSION_KEY,
    UNSUPPORTED_PROTOCOL_VERSION,
    Json,
    get_envelope,
)
from mcp_client_compat._upstream.connection import Connection, Connector
from mcp_client_compat._upstream.endpoint import Endpoint
from mcp_client_compat._upstream.negotiator import Negotiator

_MAX_SERVERS = 256
_COMMAND_TTL_SECONDS = 3600.0
_URL_TTL_SECONDS = 300.0


class LegacyServerCache:
    """A thread-safe set of the servers that are not probed with `server/discover`, shared within one `Compat`.

    These are the commands that crash on the probe, and the URLs that reject it. An entry expires, so that an upgraded
    server is probed again.
    """

    def __init__(self, timer: Callable[[], float]) -> None:
        self._lock = threading.Lock()
        self._ttl_by_key = TLRUCache[bytes, float](_MAX_SERVERS, lambda key, ttl, now: now + ttl, timer)

    def __contains__(self, endpoint: Endpoint) -> bool:
        with self._lock:
            return endpoint.cache_key in self._ttl_by_key

    def record_server(self, endpoint: Endpoint, *, should_skip_probe: bool) -> None:
        """Add `endpoint` if `should_skip_probe`, without extending an existing entry's TTL. Otherwise remove it."""
        ttl = _COMMAND_TTL_SECONDS if endpoint.transport_type == "process" else _URL_TTL_SECONDS
        with self._lock:
            if endpoint.cache_key and should_skip_probe:
                self._ttl_by_key.setdefault(endpoint.cache_key, ttl)
            elif endpoint.cache_key:
                self._ttl_by_key.pop(endpoint.cache_key, None)


class HandshakeHandler:
    """Negotiate on behalf of one host, and keep the host's parameters for reconnecting."""

    def __init__(self, connector: Connector, settings: Settings, legacy_servers: LegacyServerCache) -> None:
        self._connector = connector
        self._settings = settings
        self._legacy_servers = legacy_servers
        self._negotiator = Negotiator(connector, settings, should_skip_probe=connector.endpoint in legacy_servers)
        self._initialize_params: Json = {}
        self.envelope: Json = {}
        """The `_meta` fields that identify the host in each request of a modern protocol version."""

    async def handle_request(self, method: str, params: Json) -> Handshake:
        """Negotiate for the host's first request, or raise the error to respond with. Calls must not overlap."""
        handlers = {"initialize": self._handle_initialize, "server/discover": self._handle_discover}
        handler = handlers.get(method, self._handle_implicit_handshake)
        try:
            handshake = await handler(params)
        finally:
            self._legacy_servers.record_server(
                self._connector.endpoint, should_skip_probe=self._negotiator.should_skip_probe
            )
        # A repeated handshake request gets the handshake of the current connection, which may have replaced the first.
        self._connector.connection.handshake = self._connector.connection.handshake or handshake
        return self._connector.handshake

    def set_handshake(self, handshake: Handshake) -> Handshake:
        """Validate and adopt a `handshake` that was not negotiated with the server."""
        validated_handshake = validate_handshake(handshake, self._settings)
        self._negotiator.handshake = self._connector.connection.handshake = validated_handshake
        self.envelope = self.envelope or {PROTOCOL_VERSION_KEY: handshake.protocol_version, CLIENT_CAPABILITIES_KEY: {}}
        return handshake

    async def open_new_connection(self) -> Connection:
        """Open an additional connection and repeat the current connection's handshake method on it."""
        previous_handshake = self._connector.handshake
        connector = self._connector.copy()
        params = {"_meta": self.envelope} if previous_handshake.is_modern else self._initialize_params
        try:
            await connector.restart()
            handshake = await Negotiator(connector, self._settings).renegotiate(previous_handshake, params)
            connector.connection.handshake = handshake
            if not handshake.is_modern:
                await connector.connection.notify(INITIALIZED)
        except BaseException:
            connector.connection.close()
            raise
        return connector.connection

    async def _handle_initialize(self, params: Json) -> Handshake:
        handshake = await self._initialize(params)
        if handshake.is_modern:
            version = str(handshake.protocol_version)
            raise ProtocolMismatch(f"the server negotiated {version}, which has no initialize", [version])
        return handshake

    async def _handle_discover(self, params: Json) -> Handshake:
        """Return a modern handshake, or raise the error that makes the host fall back to `initialize`."""
        self.envelope = get_envelope(params)
        # If the probe times out, `initialize` is sent with the host's capabilities and client info from the envelope.
        initialize_params = {
            "protocolVersion": LEGACY_VERSIONS[0],
            "capabilities": self.envelope.get(CLIENT_CAPABILITIES_KEY, {}),
            "clientInfo": self.envelope.get(CLIENT_INFO_KEY, {"name": "mcp-client-compat", "version": "0"}),
        }
        handshake = await self._negotiator.discover(params, lambda: self._initialize(initialize_params))
        if handshake and handshake.is_modern:
            return handshake
        probe_error = self._negotiator.probe_error
        if probe_error and probe_error.code == UNSUPPORTED_PROTOCOL_VERSION:
            raise RequestError(probe_error.error)
        raise RequestError({"code": METHOD_NOT_FOUND, "message": "Method not found"})

    async def _handle_implicit_handshake(self, params: Json) -> Handshake:
        """Negotiate for a host that skips the handshake and starts with an ordinary modern request.

        Send the probe on its behalf. If that establishes no version, assume the one in the host's request.
        """
        self.envelope = get_envelope(params)
        # A URL that is cached as legacy may have been upgraded. This host sends no `initialize` whose failure would
        # reveal that, so probe it anyway. A command that crashes on the probe is still skipped.
        if not self._connector.is_process:
            self._negotiator.should_skip_probe = False
        handshake = await self._negotiator.discover({"_meta": self.envelope}, None)
        return handshake or self.set_handshake(Handshake(str(self.envelope[PROTOCOL_VERSION_KEY]), {}))

    async def _initialize(self, params: Json) -> Handshake:
        self._initialize_params = params
        return await self._negotiator.initialize(params)
