"""Wrappers of `ClientSession` and `mcp.Client` that apply the middleware without modifying the original object.

A wrapper is an overlay: an instance of a subclass that shares the `__dict__` of the original. See `create_overlay`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import anyio.lowlevel
from mcp import ClientSession, types

from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._exceptions import CompatError
from mcp_client_compat._frontends.notifiers import SessionNotifier
from mcp_client_compat._middleware.call import Call
from mcp_client_compat._middleware.middleware import CacheMode, Middleware
from mcp_client_compat._protocol.errors import RequestError
from mcp_client_compat._protocol.wire import (
    PRIMITIVE_TYPE_BY_CALL_METHOD,
    PRIMITIVE_TYPE_BY_LIST_METHOD,
    TASK_METHODS,
    TASK_NOTIFICATION,
    TOOLS,
    Json,
)
from mcp_client_compat._sdk.differences import (
    RawResult,
    SdkError,
    dump_model,
    get_call_params,
    get_structured_content,
    is_client,
    parse_result,
    replace_call_params,
    to_seconds,
    unwrap_model,
)
from mcp_client_compat._sdk.errors import convert_exception, translate_errors
from mcp_client_compat._sdk.private import (
    HELPER_CACHE_FACTORIES,
    VALIDATE_RESULT_METHOD_NAME,
    find_rejected_result,
    transform_notification,
)
from mcp_client_compat._telemetry.caller import find_caller
from mcp_client_compat._utils.overlay import create_overlay

current_call = ContextVar[Call | None]("current_call", default=None)
"""The call that a session wrapper is sending in this task."""


@dataclass
class _WrapperState:
    """The state of a wrapper that is not shared with the original."""

    original: Any
    middleware: Middleware | None = None
    """`None` after the block has exited. The wrapper then delegates to the original."""
    notifier: SessionNotifier | None = None
    session_wrapper: Any = None
    """For a client wrapper, the wrapper of its session."""
    last_call: tuple[int, Call] | None = None
    """The `id()` of the latest result, and the call that produced it."""
    registered_definition: Definition | None = None
    """The tool definition that `_register_definition` last passed to the session."""


class _Wrapper:
    """The base of the overlay mixins. Its state is in slots, because `__dict__` is shared with the original."""

    __slots__ = ("_wrapper_state", *HELPER_CACHE_FACTORIES)
    _wrapper_state: _WrapperState


def _create_wrapper(mixin: type, state: _WrapperState) -> Any:
    instance = create_overlay(mixin, state.original)
    instance._wrapper_state = state
    for name, create_default in HELPER_CACHE_FACTORIES.items():
        setattr(instance, name, create_default())
    return instance


@contextmanager
def attach_wrapper(original: Any, middleware: Middleware, notifier: SessionNotifier | None = None) -> Iterator[Any]:
    """Yield a wrapper of the session or client `original`, which applies `middleware` until the block exits."""
    session = original.session if is_client(original) else original
    states = [_WrapperState(session, middleware)]
    wrapper = _create_wrapper(_SessionWrapper, states[0])
    if is_client(original):
        states.append(_WrapperState(original, middleware, notifier, session_wrapper=wrapper))
        wrapper = _create_wrapper(_ClientWrapper, states[1])
    try:
        with transform_notification(
            session,
            TASK_NOTIFICATION,
            lambda params: middleware.handle_task_response(TASK_NOTIFICATION, params, params),
        ):
            yield wrapper
    finally:
        for state in states:
            state.middleware = None


class _StubSession(_Wrapper):
    """Passes each request to `handler` instead of the server."""

    __slots__ = ("handler",)
    handler: Callable[[Any], Awaitable[Json]]

    async def send_request(self, request: Any, result_type: Any, *args: Any, **options: Any) -> Any:
        return parse_result(result_type, await self.handler(unwrap_model(request)))


def create_stub_session(session: Any, handler: Callable[[Any], Awaitable[Json]]) -> Any:
    """Return an overlay of `session` that passes requests to `handler`, to run SDK methods without any I/O."""
    while isinstance(session, _Wrapper):
        session = session._wrapper_state.original
    wrapper = _create_wrapper(_StubSession, _WrapperState(session))
    wrapper.handler = handler
    return wrapper


async def _list_tools(
    middleware: Middleware, params: Json, mode: CacheMode = "use", result_type: Any = types.ListToolsResult
) -> Any:
    with translate_errors():
        return parse_result(result_type, await middleware.list_tools(params, mode))


async def _prepare_call(call: Call, timeout: float | None) -> None:
    with translate_errors():
        try:
            await call.prepare(timeout)
        except RequestError as error:
            call.record_delivered_error(error)
            raise


class _SessionWrapper(_Wrapper):
    """Overrides the methods of `ClientSession` that list, call and validate."""

    __slots__ = ()

    async def initialize(self) -> Any:
        """Return the result of the completed handshake, even if that was `server/discover`. Many hosts call this."""
        middleware = self._wrapper_state.middleware
        if middleware is None or middleware.handshake.protocol_version is None:
            return await self._wrapper_state.original.initialize()
        handshake = middleware.handshake
        server_info = {"name": middleware.server, "version": ""} | handshake.server_info
        return types.InitializeResult.model_validate(
            {**handshake.result, "protocolVersion": handshake.protocol_version, "serverInfo": server_info}
        )

    async def list_tools(self, *args: Any, params: Any = None, **options: Any) -> Any:
        if (middleware := self._wrapper_state.middleware) is None:
            return await self._wrapper_state.original.list_tools(*args, params=params, **options)
        cursor = args[0] if args else options.get("cursor")  # mcp 1 only.
        return await _list_tools(middleware, dump_model(params) if params else {"cursor": cursor})

    async def send_request(self, request: Any, result_type: Any, *args: Any, **options: Any) -> Any:
        """Route, send and record a call of a tool, a prompt or a resource. Delegate any other request."""
        state = self._wrapper_state
        middleware = state.middleware
        message = unwrap_model(request)
        primitive_type = PRIMITIVE_TYPE_BY_CALL_METHOD.get(message.method)
        params = get_call_params(message, primitive_type) if primitive_type else {}
        if (
            middleware is None
            or primitive_type is None
            or not isinstance(params.get(primitive_type.name_or_uri_key), str)
        ):
            return await self._send_non_call_request(request, result_type, *args, **options)

        try:
            call = middleware.begin_call(primitive_type, params, find_caller)
        except CompatError:
            # Without a checkpoint, a retry loop would starve the task that receives `list_changed`.
            await anyio.lowlevel.checkpoint()
            raise
        while True:  # `call.fail` allows at most one retry.
            if not call.is_routed:
                await _prepare_call(call, to_seconds(args[0] if args else options.get("request_read_timeout_seconds")))
            definition = call.definition
            if definition and definition.has_header_parameters and definition is not state.registered_definition:
                await self._register_definition(definition)
            outgoing = replace_call_params(message, call.params, primitive_type) if call.is_rewritten else request
            token = current_call.set(call)
            try:
                raw_result: Json = await state.original.send_request(outgoing, RawResult, *args, **options)
                break
            except BaseException as exception:
                # The SDK rejects a result whose `structuredContent` is not an object, although the tool has run.
                raw_result = find_rejected_result(exception) or {}
                if not isinstance(raw_result.get("structuredContent"), dict | None):
                    break  # `call.finish` repairs this result.
                if not isinstance(exception, SdkError):  # A cancellation, for example.
                    call.abandon()
                    raise
                error = convert_exception(exception)
                should_retry = call.fail(error)
                if not should_retry:
                    call.record_delivered_error(error)
                    raise
            finally:
                current_call.reset(token)
        result = parse_result(result_type, call.finish(raw_result))
        state.last_call = id(result), call  # For `_validate_result`, which the SDK calls before any other task runs.
        return result

    async def _send_non_call_request(self, request: Any, result_type: Any, *args: Any, **options: Any) -> Any:
        """Apply the middleware to a task request or a list request, and forward any other request unchanged."""
        middleware = self._wrapper_state.middleware
        send = self._wrapper_state.original.send_request
        message = unwrap_model(request)
        if middleware and message.method in TASK_METHODS:
            result: Json = await send(request, RawResult, *args, **options)
            task_params = dump_model(message).get("params", {})
            return parse_result(result_type, middleware.handle_task_response(message.method, task_params, result))
        if middleware is None or (primitive_type := PRIMITIVE_TYPE_BY_LIST_METHOD.get(message.method)) is None:
            return await send(request, result_type, *args, **options)
        params = dump_model(message).get("params", {})
        if primitive_type is TOOLS:
            return await _list_tools(middleware, params, result_type=result_type)
        page: Json = await send(request, RawResult, *args, **options)
        return parse_result(result_type, await middleware.filter_page(primitive_type, params, page))

    async def _register_definition(self, definition: Definition) -> None:
        """Make the session aware of `definition`, by answering a stub `tools/list` request with it.

        The session sets `Mcp-Param-*` headers only for tools that it has seen in a listing.
        """

        async def list_definition(request: Any) -> Json:
            # Without `nextCursor`, the session would discard the other tools' definitions.
            return {"tools": [definition.data], "nextCursor": "more"}

        await ClientSession.list_tools(create_stub_session(self, list_definition))
        self._wrapper_state.registered_definition = definition

    async def _validate_result(self, name: str, result: Any) -> None:
        """Validate the structured content of `result`, in place of the SDK's `VALIDATE_RESULT_METHOD_NAME`."""
        state = self._wrapper_state
        if (middleware := state.middleware) is None:
            await getattr(state.original, VALIDATE_RESULT_METHOD_NAME)(name, result)
            return
        result_id, last_call = state.last_call or (None, None)
        state.last_call = None
        call = last_call if result_id == id(result) else None
        # Skip the validation only if the tool is known to have no output schema.
        if call is None or call.definition is None or call.definition.output_validator:
            content, present = get_structured_content(result)
            await middleware.validate_output(name, call, content, present=present)


setattr(_SessionWrapper, VALIDATE_RESULT_METHOD_NAME, _SessionWrapper._validate_result)


class _ClientWrapper(_Wrapper):
    """Overrides the methods of `mcp.Client` that bypass or replace its session."""

    __slots__ = ()

    @property
    def session(self) -> Any:
        _ = self._wrapper_state.original.session  # It raises if the client is closed.
        return self._wrapper_state.session_wrapper

    async def list_tools(self, *, cursor: str | None = None, meta: Any = None, cache_mode: CacheMode = "use") -> Any:
        if (middleware := self._wrapper_state.middleware) is None:
            return await self._wrapper_state.original.list_tools(cursor=cursor, meta=meta, cache_mode=cache_mode)
        params = dump_model(types.PaginatedRequestParams(cursor=cursor, _meta=meta)) if cursor or meta else {}
        # As in the SDK, a request with `meta` must reach the server.
        return await _list_tools(middleware, params, "refresh" if meta and cache_mode == "use" else cache_mode)

    @asynccontextmanager
    async def listen(self, **filters: Any) -> AsyncIterator[Any]:
        notifier = self._wrapper_state.notifier if filters.get("tools_list_changed") else None
        async with self._wrapper_state.original.listen(**filters) as subscription:
            if notifier:
                notifier.subscription_count += 1
            try:
                yield subscription
            finally:
                if notifier:
                    notifier.subscription_count -= 1
