"""Tunnelling of raw messages through the SDK's HTTP transports, which would reject them. Requires mcp 2.

Such a message passes through the SDK as a placeholder with the same id, which contains the original in Base64. The
conversion to a placeholder is called packing. Outgoing messages are packed by the write stream and unpacked by the
HTTP client. Incoming messages are packed by the HTTP client and unpacked by the read stream.
"""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import httpx2
from mcp.shared.message import SessionMessage
from pydantic_core import from_json

from mcp_client_compat._protocol.wire import as_object
from mcp_client_compat._sdk.messages import build_message
from mcp_client_compat._upstream.raw_message import parse_line, serialize_message

_PAYLOAD_KEY = "mcp-client-compat/verbatim"
_MAX_DEPTH = 200  # The recursion limit of the SDK's JSON parser.
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")
_FRAMING_HEADERS = ("content-length", "content-encoding", "transfer-encoding")


def _make_placeholder(line: bytes, metadata: Any = None) -> SessionMessage | None:
    """Return a placeholder that contains `line`, or `None` if the SDK can parse `line` or it is not a message."""
    # Only lone surrogates and deep nesting need a placeholder. Rule out both without parsing, if possible.
    max_possible_depth = line.count(b"[") + line.count(b"{")
    if max_possible_depth < _MAX_DEPTH and not _SURROGATE_ESCAPE.search(line):
        return None
    try:
        from_json(line)
    except ValueError:
        if item := parse_line(line):
            fields = {key: value for key, value in vars(item.message).items() if key in ("id", "method")}
            content = {_PAYLOAD_KEY: b64encode(line).decode()}
            return build_message({**fields, "params" if "method" in fields else "result": content}, metadata)
    return None


def wrap_streams(read_stream: Any, write_stream: Any) -> tuple[Any, Any]:
    """Return streams that unpack incoming placeholders and pack the outgoing messages that need one."""
    return _unpack_messages(read_stream), _PackingWriteStream(write_stream)


async def _unpack_messages(read_stream: Any) -> AsyncGenerator[Any]:
    async with read_stream:
        async for item in read_stream:
            fields = vars(item.message) if isinstance(item, SessionMessage) else {}
            payload = as_object(fields.get("params") or fields.get("result")).get(_PAYLOAD_KEY)
            yield parse_line(b64decode(payload)) if payload else item


class _PackingWriteStream:
    """A write stream that replaces each message that the SDK would reject with a placeholder."""

    def __init__(self, write_stream: Any) -> None:
        self._write_stream = write_stream
        self.aclose = write_stream.aclose

    async def send(self, item: SessionMessage) -> None:
        await self._write_stream.send(_make_placeholder(serialize_message(item), item.metadata) or item)


def unpack_request(request: httpx2.Request) -> httpx2.Request:
    """Return `request` with the original message as its body, if the body is a placeholder."""
    if _PAYLOAD_KEY.encode() not in request.content:
        return request
    fields = json.loads(request.content)
    payload = as_object(fields.get("params") or fields.get("result")).get(_PAYLOAD_KEY)
    if not payload:
        return request
    headers = _strip_framing_headers(request.headers)
    content = b64decode(payload)
    return httpx2.Request(request.method, request.url, headers=headers, content=content, extensions=request.extensions)


async def pack_response(response: httpx2.Response) -> httpx2.Response:
    """Return `response` with a placeholder for each message that the SDK would reject."""
    content_type = response.headers.get("content-type", "").lower()
    if not response.is_success or not content_type.startswith(("application/json", "text/event-stream")):
        return response
    stream = _PackedBody(response, is_event_stream=content_type.startswith("text/"))
    headers = _strip_framing_headers(response.headers)
    return httpx2.Response(response.status_code, headers=headers, stream=stream, request=response.request)


def _strip_framing_headers(headers: httpx2.Headers) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.multi_items() if name not in _FRAMING_HEADERS]


class _PackedBody(httpx2.AsyncByteStream):
    """A JSON or event stream body whose messages are packed as it is read."""

    def __init__(self, response: httpx2.Response, *, is_event_stream: bool) -> None:
        self._response = response
        self._is_event_stream = is_event_stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        buffer = bytearray()
        async for chunk in self._response.aiter_bytes():
            buffer += chunk
            if self._is_event_stream and b"\n" in chunk:
                *lines, buffer = buffer.split(b"\n")
                yield b"".join(_pack_event_line(bytes(line)) + b"\n" for line in lines)
        yield _pack_message(bytes(buffer))

    async def aclose(self) -> None:
        await self._response.aclose()


def _pack_event_line(line: bytes) -> bytes:
    return b"data:" + _pack_message(line.removeprefix(b"data:")) if line.startswith(b"data:") else line


def _pack_message(text: bytes) -> bytes:
    # A newline is only whitespace in JSON, but it would terminate the message on the host's stdio transport.
    placeholder = _make_placeholder(text.strip().replace(b"\n", b" "))
    return serialize_message(placeholder) if placeholder else text
