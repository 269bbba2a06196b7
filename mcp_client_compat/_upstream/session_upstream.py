"""An `Upstream` that sends its requests through an open `ClientSession`."""

from collections.abc import Callable
from typing import Any

from mcp import types
lazy from mcp.client.subscriptions import listen  # Requires mcp 2.

from mcp_client_compat._protocol.errors import ConnectionClosedError
from mcp_client_compat._protocol.handshake import AuthContext, Handshake
from mcp_client_compat._protocol.interfaces import StreamState, UpstreamListener
from mcp_client_compat._protocol.wire import MODERN_VERSIONS, Json, get_subscription_id
from mcp_client_compat._sdk.differences import IS_SDK_V2, RawResult, dump_model, wrap_model
from mcp_client_compat._sdk.errors import convert_exception
from mcp_client_compat._sdk.headers import find_header_mapping_error
from mcp_client_compat._sdk.private import (
    find_rejected_result,
    get_write_stream,
    is_session_closed,
    is_stdio_stream,
    may_be_http,
)
from mcp_client_compat._upstream.stream_upstream import StreamUpstream

_REQUEST_MODELS: frozendict[str, Any] = frozendict(
    {
        "initialize": types.InitializeRequest,
        "tools/list": types.ListToolsRequest,
        "prompts/list": types.ListPromptsRequest,
        "resources/list": types.ListResourcesRequest,
        "resources/templates/list": types.ListResourceTemplatesRequest,
    }
)


class SessionRequestSender:
    """Sends the middleware's requests through `session`, which cannot be restarted."""

    label = "the server"
    is_process = may_install_packages = has_auth_flow = False

    def __init__(self, session: Any) -> None:
        self._session = session

    async def restart(self, *, as_sse: bool = False) -> bool:
        return False

    async def request(self, method: str, params: Json) -> Json:
        try:
            if method == "server/discover":
                return dict(await self._session.send_discover(MODERN_VERSIONS[0]))
            request = _REQUEST_MODELS[method].model_validate({"method": method, "params": params or None})
            result: Json = await self._session.send_request(wrap_model(request, "ClientRequest"), RawResult)
        except Exception as error:
            if method.endswith("/list") and (page := find_rejected_result(error)):
                return page  # The middleware drops only the malformed items of a listing.
            request_error = convert_exception(error)
            request_error.sdk_error = error
            raise request_error from error
        return result


class SessionUpstream:
    """The `Upstream` of `wrap`.

    If `session` runs on a `StreamUpstream`, pass that as `handshake_source`, and the connection state is read from it.
    Otherwise pass the session's `Handshake`, and the state is inferred from `session`.
    """

    find_header_mapping_error = staticmethod(find_header_mapping_error)

    def __init__(
        self,
        session: Any,
        handshake_source: Handshake | StreamUpstream,
        auth_context: AuthContext,
        *,
        is_in_process: bool = False,
    ) -> None:
        self._session = session
        self._handshake_source = handshake_source
        self.auth_context = auth_context
        self._stream_upstream = handshake_source if isinstance(handshake_source, StreamUpstream) else None
        write_stream = get_write_stream(session)
        self._is_local = is_in_process or write_stream is None or (IS_SDK_V2 and is_stdio_stream(write_stream))
        """Whether the server is known to be in this process or in a subprocess."""
        self.request = SessionRequestSender(session).request
        self._listener: UpstreamListener | None = None
        self._subscription_ids: set[object] = set()

    def set_listener(self, listener: UpstreamListener) -> None:
        self._listener = listener
        if self._stream_upstream:
            self._stream_upstream.set_listener(listener)

    def handle_notification(self, notification: Any) -> bool:
        """Process a message from the session, and return whether it is internal and must not be forwarded."""
        if not (method := getattr(notification, "method", "")).endswith("/list_changed"):
            return False
        subscription = get_subscription_id(dump_model(notification).get("params"))
        is_internal = isinstance(subscription, str | int) and subscription in self._subscription_ids
        if self._listener:
            self._listener.on_notification(method, from_internal_subscription=is_internal)
        return is_internal

    @property
    def handshake(self) -> Handshake:
        source = self._handshake_source
        return source if isinstance(source, Handshake) else source.handshake

    @property
    def may_be_http(self) -> bool:
        if self._stream_upstream:
            return self._stream_upstream.may_be_http
        return may_be_http(get_write_stream(self._session))

    @property
    def closes_on_network_error(self) -> bool:
        return self._stream_upstream.closes_on_network_error if self._stream_upstream else self.may_be_http

    @property
    def is_known_transport(self) -> bool:
        if self._stream_upstream:
            return self._stream_upstream.is_known_transport
        return self._is_local

    @property
    def event_stream_state(self) -> StreamState:
        return self._stream_upstream.event_stream_state if self._stream_upstream else StreamState.OPEN

    @property
    def can_reconnect(self) -> bool:
        return self._stream_upstream is not None and self._stream_upstream.can_reconnect

    @property
    def is_stateless(self) -> bool:
        return self._stream_upstream is not None and self._stream_upstream.is_stateless

    @property
    def may_be_stateless(self) -> bool:
        return self._stream_upstream.may_be_stateless if self._stream_upstream else not self.is_known_transport

    @property
    def is_ready(self) -> bool:
        return self._stream_upstream.is_ready if self._stream_upstream else not is_session_closed(self._session)

    async def wait_until_ready(self) -> None:
        if self._stream_upstream:
            await self._stream_upstream.wait_until_ready()
        elif not self.is_ready:
            raise ConnectionClosedError.from_reason()

    async def listen(self, on_acknowledged: Callable[[bool], None]) -> None:
        try:
            async with listen(self._session, tools_list_changed=True) as subscription:
                self._subscription_ids.add(subscription.subscription_id)
                try:
                    on_acknowledged(subscription.honored.tools_list_changed is True)
                    async for _ in subscription:  # `handle_notification` also receives each event, in wire order.
                        pass
                finally:
                    self._subscription_ids.discard(subscription.subscription_id)
        except Exception as error:
            raise convert_exception(error) from error
