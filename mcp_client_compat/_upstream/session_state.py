"""Session state that the host has set, and that is replayed on a new connection."""

import anyio

from mcp_client_compat._protocol.errors import RequestError
from mcp_client_compat._protocol.wire import Json, as_text
from mcp_client_compat._upstream.connection import Connection

STATEFUL_METHODS = frozenset({"resources/subscribe", "resources/unsubscribe", "logging/setLevel"})
_MAX_REQUESTS = 10_000
_RESTORE_TIMEOUT_SECONDS = 30.0


class SessionState:
    """The host's resource subscriptions and log level, as the requests that set them."""

    def __init__(self) -> None:
        self._params_by_method_and_uri: dict[tuple[str, str], Json] = {}

    def record_request(self, method: str, params: Json) -> None:
        """Record a successful request whose `method` is in `STATEFUL_METHODS`."""
        uri = as_text(params.get("uri"))
        if method == "resources/unsubscribe":
            self._params_by_method_and_uri.pop(("resources/subscribe", uri), None)
        elif method == "logging/setLevel" or len(self._params_by_method_and_uri) < _MAX_REQUESTS:
            self._params_by_method_and_uri[method, uri] = params

    async def restore(self, connection: Connection) -> int:
        """Replay the requests on `connection`, and return the number that failed or timed out."""
        unrestored_count = len(self._params_by_method_and_uri)
        with anyio.move_on_after(_RESTORE_TIMEOUT_SECONDS):
            for (method, _), params in list(self._params_by_method_and_uri.items()):
                try:
                    await connection.request(method, params)
                except RequestError:
                    continue
                unrestored_count -= 1
        return unrestored_count
