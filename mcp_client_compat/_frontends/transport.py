"""The transport of `Compat.transport` and the proxy, which applies the middleware to the host's messages."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import Context
from functools import partial
from typing import Self, override

from anyio.abc import TaskGroup
from mcp.shared.message import SessionMessage

from mcp_client_compat._exceptions import CallRefused, CompatError
from mcp_client_compat._frontends.pending_requests import PendingRequest
from mcp_client_compat._frontends.reconnecting_transport import ReconnectingTransport
from mcp_client_compat._frontends.registry import MiddlewareRegistry
from mcp_client_compat._middleware.middleware import Middleware
from mcp_client_compat._protocol.errors import AuthorizationError, RequestError
from mcp_client_compat._protocol.handshake import Handshake
from mcp_client_compat._protocol.wire import (
    CLIENT_CAPABILITIES_KEY,
    INITIALIZED,
    PRIMITIVE_TYPE_BY_CALL_METHOD,
    PRIMITIVE_TYPE_BY_LIST_METHOD,
    PROTOCOL_VERSION_KEY,
    TASK_METHODS,
    TASK_NOTIFICATION,
    TOOLS,
    Json,
    get_envelope,
)
from mcp_client_compat._sdk.differences import unwrap_model
from mcp_client_compat._sdk.headers import add_call_headers
from mcp_client_compat._sdk.messages import Message, build_message
from mcp_client_compat._telemetry.caller import find_caller
from mcp_client_compat._upstream.endpoint import Endpoint
from mcp_client_compat._upstream.stream_upstream import UpstreamOptions
from mcp_client_compat._utils.tasks import open_background_tasks


class MiddlewareTransport(ReconnectingTransport):
    """A `ReconnectingTransport` that serves listings from the cache and routes calls. Create it with `open`.

    The `Middleware` is opened by the handshake. Until then, requests are forwarded unchanged.
    """

    def __init__(
        self,
        registry: MiddlewareRegistry,
        endpoint: Endpoint,
        options: UpstreamOptions,
        tasks: TaskGroup,
        stack: AsyncExitStack,
        *,
        is_python_host: bool,
    ) -> None:
        super().__init__(registry, endpoint, options, tasks, is_python_host=is_python_host)
        self._registry = registry
        self._tasks = tasks
        self._stack = stack
        self.middleware: Middleware | None = None
        self._open_error: Exception | None = None  # Why the middleware could not be opened.
        self._has_sent_initialized = False

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        registry: MiddlewareRegistry,
        endpoint: Endpoint,
        options: UpstreamOptions | None = None,
        *,
        is_python_host: bool = True,
    ) -> AsyncIterator[Self]:
        """Yield a transport that is connected to `endpoint`. `is_python_host` is false for the proxy."""
        options = options or UpstreamOptions()
        async with (
            open_background_tasks() as tasks,
            AsyncExitStack() as stack,
            cls(registry, endpoint, options, tasks, stack, is_python_host=is_python_host).connect() as transport,
        ):
            yield transport

    # The handshake.

    @override
    async def _negotiate(self, request: PendingRequest) -> Handshake:
        if self._open_error:  # The host's fallback handshake must fail with the same error.
            raise self._open_error
        handshake = await super()._negotiate(request)
        if self.middleware is None:
            await self._open_middleware(handshake)
        return handshake

    async def _open_middleware(self, handshake: Handshake) -> None:
        if self._registry.settings.has_required_tools and not handshake.is_modern:
            self._has_sent_initialized = True  # Sent for the host, as it must precede the first `tools/list`.
            await self.upstream.connection.notify(INITIALIZED)
        try:
            self.middleware = await self._stack.enter_async_context(
                self._registry.open_middleware(self.upstream, self.notifier, self._tasks)
            )
        except (CompatError, RequestError) as error:
            self._open_error = error
            raise

    @override
    async def _handle_notification(self, item: SessionMessage, message: Message) -> None:
        if not (message.method == INITIALIZED and self._has_sent_initialized):
            await super()._handle_notification(item, message)

    # Requests.

    @override
    async def _handle_request(self, request: PendingRequest) -> None:
        method = request.message.method
        params = request.params
        if self.middleware is None and (self._open_error or PROTOCOL_VERSION_KEY in get_envelope(params)):
            async with self._handshake_lock:  # A host of protocol version 2026-07-28 may skip the handshake.
                await self._negotiate(request)
        middleware = self.middleware
        primitive_type = PRIMITIVE_TYPE_BY_CALL_METHOD.get(method)
        if middleware and primitive_type and isinstance(params.get(primitive_type.name_or_uri_key), str):
            # Find the calling code now: the result arrives in another task, whose stack does not include it.
            caller = find_caller() if self._is_python_host else None
            request.call = middleware.begin_call(
                primitive_type, params, lambda: caller, is_local_caller=self._is_python_host
            )
            if request.call.is_routed:
                await self._send(request)
            else:
                self._send_in_task(request)
        elif middleware and method == TOOLS.list_method:
            self._list_tools(middleware, request)
        else:
            await super()._handle_request(request)

    def _list_tools(self, middleware: Middleware, request: PendingRequest) -> None:
        # Since protocol version 2026-07-28, each request's `_meta` states the host's capabilities, which may change.
        handshake_handler = self.upstream.handshake_handler
        envelope = get_envelope(request.params)
        known_capabilities = handshake_handler.envelope.get(CLIENT_CAPABILITIES_KEY)
        if envelope and envelope.get(CLIENT_CAPABILITIES_KEY) != known_capabilities:
            handshake_handler.envelope = envelope
            middleware.on_capabilities_changed()
        if result := middleware.get_cached_tools(request.params):
            self.requests.respond(request, result)
        else:
            self.requests.respond_in_task(request, partial(middleware.list_tools, request.params))

    @override
    async def _wait_until_ready(self, request: PendingRequest) -> None:
        await (request.call.prepare() if request.call else super()._wait_until_ready(request))

    @override
    def _prepare_message(self, request: PendingRequest) -> SessionMessage:
        """Return the message of `request`, with the target, arguments and HTTP headers of its route."""
        item = request.session_message
        call = request.call
        if call is None:
            return item
        method = request.message.method
        if call.is_rewritten:
            if getattr(item, "is_too_deeply_nested", False):
                raise CallRefused("the arguments are nested too deeply for the call to be rewritten")
            item = build_message({"id": request.message.id, "method": method, "params": call.params}, item.metadata)
        definition = call.definition
        header_schema = definition.input_schema if definition and definition.has_header_parameters else {}
        if call.is_rewritten or header_schema:
            item.metadata = add_call_headers(item.metadata, method, call.params, header_schema)
        return item

    # Responses.

    @override
    def _handle_response(self, request: PendingRequest, response: SessionMessage, result: Json) -> None:
        middleware = self.middleware
        method = request.message.method
        if request.call:
            self._respond_transformed(request.call.finish_for_validating_host, request, response, result)
        elif middleware and method in TASK_METHODS:
            transform = partial(middleware.handle_task_response, method, request.params)
            self._respond_transformed(transform, request, response, result)
        elif middleware and (primitive_type := PRIMITIVE_TYPE_BY_LIST_METHOD.get(method)):
            filter_page = partial(middleware.filter_page, primitive_type, request.params, result)
            self.requests.respond_in_task(request, filter_page)
        else:
            super()._handle_response(request, response, result)

    def _respond_transformed(
        self, transform: Callable[[Json], Json], request: PendingRequest, response: SessionMessage, result: Json
    ) -> None:
        """Respond with `transform(result)` or its exception. If `result` is unchanged, forward `response` as it is."""
        try:
            transformed: Json | Exception = request.context.run(transform, result)
        except Exception as error:
            transformed = error
        self.requests.respond(request, response if transformed is result else transformed)

    @override
    async def on_message(self, item: SessionMessage | Exception, context: Context | None) -> None:
        """Forward a server-initiated message. If it is a task notification with a result, adapt the result first."""
        if self.middleware and isinstance(item, SessionMessage):
            fields = vars(unwrap_model(item.message))
            if fields.get("method") == TASK_NOTIFICATION and "id" not in fields and (params := fields["params"]):
                adapted = self.middleware.handle_task_response(TASK_NOTIFICATION, params, params)
                if adapted is not params:
                    item = build_message({"method": TASK_NOTIFICATION, "params": adapted}, item.metadata)
        await super().on_message(item, context)

    @override
    def _should_retry(self, request: PendingRequest, error: RequestError) -> bool:
        if request.call:
            return request.context.run(request.call.fail, error)
        return super()._should_retry(request, error)

    @override
    def _on_error(self, error: Exception) -> None:
        """Emit `denied` for an authorization error, unless the previous response had the same type of error.

        Only the proxy does this, since its host may not show the cause to its user.
        """
        is_repeated = type(error) is self.requests.last_error_type
        if isinstance(error, AuthorizationError) and not is_repeated and not self._is_python_host:
            server = self.middleware.server if self.middleware else self._registry.settings.name
            self._registry.emitter.emit("denied", "error", server, error=str(error))
