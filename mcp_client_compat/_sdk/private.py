"""Every use of a private API of the SDK, anyio or contextlib. None of these operations has a public equivalent.

Any SDK release may rename these. Each function then returns a value that is safe for an unknown session or transport,
or raises a `ConfigError` that names the SDK's version.
"""

import inspect
import sys
from collections.abc import AsyncIterator, Callable, Container, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import replace
from traceback import walk_tb
from types import SimpleNamespace
from typing import Any
lazy from importlib.metadata import version

import anyio
from anyio.abc import Process
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import ClientSession, stdio_client
from mcp.shared.message import SessionMessage
from pydantic import ValidationError
lazy from mcp.client._memory import InMemoryTransport
lazy from mcp.shared._error_metadata import ErrorMetadata

from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._sdk.differences import IS_SDK_V2, MessageHandler, unwrap_model

VALIDATE_RESULT_METHOD_NAME = "validate_tool_result" if IS_SDK_V2 else "_validate_tool_result"

HELPER_CACHE_FACTORIES: dict[str, Callable[[], object]] = {
    "_experimental_features": lambda: None,
    "_extension_apis": dict,
}
"""Maps each attribute in which a session or client caches helpers bound to itself to a factory for its default."""


def _make_unsupported_sdk_error(feature_name: str, private_name: str) -> ConfigError:
    return ConfigError(
        f"{feature_name} does not work with mcp {version('mcp')}, which has changed {private_name}; "
        "upgrade mcp-client-compat or install an earlier mcp"
    )


def _get_message_handler(session: Any) -> MessageHandler:
    try:
        handler: MessageHandler = session._message_handler
    except AttributeError:
        raise _make_unsupported_sdk_error("wrap()", "ClientSession._message_handler") from None
    return handler


def replace_message_handler(
    session: Any, wrap_handler: Callable[[MessageHandler], MessageHandler]
) -> Callable[[], None]:
    """Replace the handler of an open `session` with `wrap_handler(handler)`. Return a function that restores it."""
    original_handler = _get_message_handler(session)
    new_handler = session._message_handler = wrap_handler(original_handler)

    def restore_handler() -> None:
        # If another handler has since wrapped `new_handler`, it stays in the chain and only forwards messages.
        if session._message_handler is new_handler:
            session._message_handler = original_handler

    return restore_handler


@contextmanager
def transform_notification(session: Any, method: str, transform: Callable[[Any], Any]) -> Iterator[None]:
    """Apply `transform` to the parameters of each `method` notification that an extension of `session` observes."""
    # The session maps each method to a binding, whose `params_type` parses the parameters. Find that dict by its
    # content, because its attribute name is private.
    mappings = (value for value in vars(session).values() if isinstance(value, dict))
    bindings = next((mapping for mapping in mappings if hasattr(mapping.get(method), "params_type")), {})
    if (binding := bindings.get(method)) is None:
        yield
        return
    params_type = SimpleNamespace(model_validate=lambda params: binding.params_type.model_validate(transform(params)))
    bindings[method] = replace(binding, params_type=params_type)
    try:
        yield
    finally:
        bindings[method] = binding


def has_message_handler(session: Any) -> bool:
    """Return whether `session` was created with a `message_handler`."""
    return getattr(_get_message_handler(session), "__name__", "") != "_default_message_handler"


def is_session_closed(session: Any) -> bool:
    """Return whether `session` has reached the end of its read stream. False if that cannot be determined."""
    owner = getattr(session, "_dispatcher" if IS_SDK_V2 else "_write_stream", None)
    return getattr(owner, "_closed", False) is True


async def deliver_response(session: Any, item: SessionMessage) -> bool:
    """Pass `item` to `session` as if it had been read. Return `False` if it is not a response or cannot be passed."""
    if "method" in vars(unwrap_model(item.message)):
        return False
    try:
        await (session._dispatcher._dispatch(item, None, None, None) if IS_SDK_V2 else session._handle_response(item))
    except AttributeError, TypeError:
        return False
    return True


def find_awaited_request_ids(request_id: object) -> Container[object] | None:
    """Return a live view of the request ids awaited by the mcp 1 session that is now sending `request_id`.

    A transport is not given its session, so it is found on the call stack. mcp 2 sends a cancellation instead.
    """
    frame = None if IS_SDK_V2 else inspect.currentframe()
    while frame is not None:
        session = frame.f_locals.get("self") if frame.f_code.co_name == "send_request" else None
        response_streams = getattr(session, "_response_streams", ()) if isinstance(session, ClientSession) else ()
        if request_id in response_streams:
            return response_streams
        frame = frame.f_back
    return None


def may_be_http(write_stream: object) -> bool:
    """Return whether `write_stream` may belong to an HTTP transport of the SDK. On mcp 2, none has a memory stream."""
    return write_stream is not None and not isinstance(write_stream, MemoryObjectSendStream)


def is_stdio_stream(write_stream: object) -> bool:
    """Return whether a running task of the SDK's `stdio_client` reads `write_stream`.

    The type of the stream is no evidence of a process, because any custom transport can use memory streams.
    """
    # Both ends of a memory stream share one `_state`. Search the frames of each task for the receiving end.
    state = getattr(write_stream, "_state", None) if isinstance(write_stream, MemoryObjectSendStream) else None
    for task in anyio.get_running_tasks() if state else ():
        coroutine: object = task.coro
        while frame := getattr(coroutine, "cr_frame", None):
            if frame.f_globals.get("__name__") == stdio_client.__module__ and any(
                isinstance(value, MemoryObjectReceiveStream) and getattr(value, "_state", None) is state
                for value in frame.f_locals.values()
            ):
                return True
            coroutine = getattr(coroutine, "cr_await", None)
    return False


def get_write_stream(session: Any) -> object:
    """Return the write stream of `session`, or `None` if it dispatches directly to an in-process server.

    If the stream cannot be found, return a placeholder for which `may_be_http` is true.
    """
    owner = getattr(session, "_dispatcher", None) if IS_SDK_V2 else session
    return None if type(owner).__name__ == "DirectDispatcher" else getattr(owner, "_write_stream", object())


def get_transport_origin(transport: object) -> tuple[str, list[Any]]:
    """Return the name and arguments of the function that created `transport`, or empty values if unavailable.

    Only an SDK transport that has not been entered exposes them, so callers must be safe without them.
    """
    arguments = [*getattr(transport, "args", ()), *getattr(transport, "kwds", {}).values()]
    return getattr(getattr(transport, "func", None), "__name__", ""), arguments


def replace_http_client(transport: Any, wrap_client: Callable[[Any], Any]) -> Any:
    """Return an equivalent of the `streamable_http_client` `transport` that uses `wrap_client(its HTTP client)`.

    Any other transport is returned as it is. `transport` must not have been entered.
    """
    function: Any = getattr(transport, "func", None)
    module = sys.modules.get("mcp.client.streamable_http")
    create_transport: Any = getattr(module, "streamable_http_client", None)
    create_client = getattr(module, "create_mcp_http_client", None)
    is_streamable_http = function is not None and function is getattr(create_transport, "__wrapped__", None)
    if not (is_streamable_http and create_client):
        return transport

    @asynccontextmanager
    async def open_transport() -> AsyncIterator[Any]:
        application_client = transport.kwds.get("http_client")
        async with (
            create_client() if application_client is None else nullcontext(application_client) as client,
            create_transport(*transport.args, **transport.kwds | {"http_client": wrap_client(client)}) as streams,
        ):
            yield streams

    return open_transport()


def create_error_metadata(error_class: Any) -> object:
    """Return the metadata that makes mcp 2.4 raise `error_class` for an error response, or `None` before 2.4."""
    try:
        return ErrorMetadata(error_type=error_class)
    except ImportError, TypeError:  # The host then raises the base class, `MCPError`.
        return None


def create_in_memory_transport(server: Any, *, raise_exceptions: bool) -> Any:
    """Return a transport to the in-process `server`, or raise `ConfigError` if the SDK has no such transport."""
    try:
        return InMemoryTransport(server, raise_exceptions=raise_exceptions)
    except ImportError, TypeError:
        raise _make_unsupported_sdk_error("an in-process server in legacy mode", "InMemoryTransport") from None


def find_transport_process(transport: object) -> Process | None:
    """Return the process that the entered `stdio_client` context manager `transport` has started, or `None`."""
    frame = getattr(getattr(transport, "gen", None), "ag_frame", None)
    return next((value for value in frame.f_locals.values() if isinstance(value, Process)), None) if frame else None


def find_rejected_result(error: BaseException) -> Json | None:
    """Return the result that mcp 2 rejected with `error` for violating its protocol version, or else `None`.

    The session validates a result before any public hook receives it, and the error holds only the invalid field.
    """
    for frame, _ in walk_tb(error.__traceback__ if isinstance(error, ValidationError) else None):
        if frame.f_code.co_name == "validate_server_result":
            return next((value for value in frame.f_locals.values() if isinstance(value, dict)), None)
    return None
