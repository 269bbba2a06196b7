"""Unwrapping of a JSON-RPC batch that holds one message, which some servers send and the SDK rejects."""

import re
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any

from mcp import types
from mcp.shared.message import SessionMessage
from pydantic import TypeAdapter, ValidationError

from mcp_client_compat._catalog.listing import MAX_BYTES
from mcp_client_compat._sdk.differences import IS_SDK_V2, MessageHandler
from mcp_client_compat._sdk.private import deliver_response, replace_http_client, replace_message_handler
from mcp_client_compat._utils.overlay import create_overlay

_BATCH_LINE_PREFIXES = (b"data: [", b"data:[")
_MAX_BUFFER_BYTES = 2 * MAX_BYTES
_BATCH_LINE = re.compile(rb"^(data: ?)\[(.*)\](?=[ \t\r]*\n)", re.MULTILINE)

type _ChunkIterator = AsyncGenerator[bytes]


def unwrap_batch(document: bytes) -> bytes:
    """Return `document` without its outer square brackets, if it has any. Two messages become invalid JSON."""
    stripped = document.strip()
    return stripped[1:-1] if stripped.startswith(b"[") and stripped.endswith(b"]") else document


def recover_batch(error: Exception) -> SessionMessage | Exception:
    """If an SDK transport raised `error` for a one-message batch, return that message. Otherwise return `error`."""
    details = error.errors() if isinstance(error, ValidationError) else []
    match details[0]["input"] if details else None:
        case [dict() as fields]:
            try:
                return SessionMessage(TypeAdapter(types.JSONRPCMessage).validate_python(fields))
            except ValidationError:
                pass
    return error


@contextmanager
def recover_session_batches(session: Any) -> Iterator[None]:
    """Within the block, deliver each response whose batch the transport of `session` reports as a parse error."""

    def wrap_handler(original: MessageHandler) -> MessageHandler:
        async def handle_message(message: Any) -> None:
            item = recover_batch(message) if isinstance(message, Exception) else None
            if not (isinstance(item, SessionMessage) and await deliver_response(session, item)):
                await original(message)

        return handle_message

    restore_handler = replace_message_handler(session, wrap_handler)
    try:
        yield
    finally:
        restore_handler()


def unwrap_transport_batches(transport: Any) -> Any:
    """Return `transport`, or for mcp 2's `streamable_http_client` an equivalent that unwraps batches.

    That transport reports a parse error without the message, so the batch must be unwrapped in its HTTP client.
    """
    return replace_http_client(transport, partial(create_overlay, _UnwrappingClient)) if IS_SDK_V2 else transport


class _UnwrappingClient:
    """A mixin for an application's HTTP client that unwraps the batches in each response."""

    __slots__ = ()

    async def send(self, *args: Any, **options: Any) -> Any:
        response = await super().send(*args, **options)  # type: ignore[misc]
        unwrap_response_batches(response)
        return response


def unwrap_response_batches(response: Any) -> None:
    """Make the unread body of the httpx `response` yield each batch of one as a single message.

    Every method that reads a body calls `aiter_bytes`. Replacing it costs far less than constructing a new response.
    """
    is_event_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")
    unwrap = _unwrap_event_stream if is_event_stream else _unwrap_json_body
    iterate_bytes: Callable[..., _ChunkIterator] = response.aiter_bytes
    response.aiter_bytes = lambda *args, **options: unwrap(iterate_bytes(*args, **options))


async def _unwrap_json_body(chunks: _ChunkIterator) -> _ChunkIterator:
    async with aclosing(chunks):
        is_before_first_token = True
        async for chunk in chunks:
            if is_before_first_token and chunk.lstrip().startswith(b"["):
                yield unwrap_batch(b"".join([chunk, *[rest async for rest in chunks]]))
            else:
                is_before_first_token = is_before_first_token and not chunk.strip()
                yield chunk


async def _unwrap_event_stream(chunks: _ChunkIterator) -> _ChunkIterator:
    """Unwrap each `data:` line that is a batch. An incomplete line is buffered only if it may become a batch."""
    buffer = bytearray()
    async with aclosing(chunks):
        async for chunk in chunks:
            buffer += chunk
            has_capacity = len(buffer) < _MAX_BUFFER_BYTES
            if b"\n" not in chunk and buffer.startswith(_BATCH_LINE_PREFIXES) and has_capacity:
                continue  # The buffered batch line is still incomplete.
            # Yield everything except a last, incomplete line that starts like a batch, such as `da` or `data: [{`.
            line_start = buffer.rfind(b"\n") + 1
            may_be_batch = any(
                prefix.startswith(buffer[line_start : line_start + len(prefix)]) for prefix in _BATCH_LINE_PREFIXES
            )
            end = line_start if may_be_batch and has_capacity else len(buffer)
            output = bytes(buffer[:end])
            del buffer[:end]
            has_batch = any(prefix in output for prefix in _BATCH_LINE_PREFIXES)
            yield _BATCH_LINE.sub(rb"\1\2", output) if has_batch else output
    yield bytes(buffer)
