"""Messages that keep their original bytes, for JSON that JavaScript accepts and the SDK rejects. Requires mcp 2.

The main cases are lone surrogates and deep nesting.
"""

import json
import re
from dataclasses import dataclass

from mcp import types
from mcp.shared.message import SessionMessage
from pydantic_core import from_json

from mcp_client_compat._protocol.wire import PARSE_ERROR, Json, as_object, encode_json
from mcp_client_compat._sdk.messages import build_message

_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"|[][{}]')
_MAX_PARSED_DEPTH = 50


@dataclass
class RawSessionMessage(SessionMessage):
    """A parsed message together with its serialized form."""

    original_bytes: bytes = b""
    """The message as it was received. It is forwarded in this form unless it is rewritten."""
    is_too_deeply_nested: bool = False
    """Whether the JSON exceeds Python's recursion limit, so that `message` has only its outer levels."""


def parse_line(line: bytes) -> RawSessionMessage | None:
    """Parse `line` leniently. Return `None` if it is not a JSON-RPC message."""
    try:  # For a large message, `from_json` and `validate_python` are several times faster than `validate_json`.
        return RawSessionMessage(
            types.jsonrpc_message_adapter.validate_python(from_json(line), by_name=False), original_bytes=line
        )
    except ValueError:
        text = line.decode(errors="replace")
    is_too_deeply_nested = False
    try:
        try:
            data = json.loads(text)
        except RecursionError:
            data = json.loads(_truncate_nesting(text))
            is_too_deeply_nested = True
    except ValueError:
        return None
    fields = _extract_message_fields(as_object(data), is_too_deeply_nested=is_too_deeply_nested)
    if not fields:
        return None
    return RawSessionMessage(
        build_message(fields).message,
        original_bytes=line,
        is_too_deeply_nested=is_too_deeply_nested and "method" in fields,
    )


def serialize_message(item: SessionMessage) -> bytes:
    """Return the original bytes of `item` if it has them, and otherwise its JSON encoding."""
    if isinstance(item, RawSessionMessage) and item.original_bytes:
        return item.original_bytes
    message = item.message
    fields = {name: value for name, value in vars(message).items() if name in message.model_fields_set}
    if "error" in fields:
        fields["error"] = {name: value for name, value in vars(fields["error"]).items() if value is not None}
    return encode_json(fields)


def _extract_message_fields(data: Json, *, is_too_deeply_nested: bool) -> Json:
    """Return well-formed JSON-RPC fields for `data`, or `{}`. An invalid or partial response becomes a parse error."""
    id_field = {"id": data["id"]} if "id" in data else {}
    if isinstance(data.get("method"), str):
        return {**id_field, "method": data["method"], "params": as_object(data.get("params"))}
    if not id_field or "jsonrpc" not in data:
        return {}
    if isinstance(data.get("result"), dict) and not is_too_deeply_nested:
        return {**id_field, "result": data["result"]}
    error = as_object(data.get("error"))
    if is_too_deeply_nested or not (isinstance(error.get("code"), int) and isinstance(error.get("message"), str)):
        reason = "nested too deeply to parse" if is_too_deeply_nested else "not a JSON-RPC response"
        error = {"code": PARSE_ERROR, "message": f"The server's message is {reason}"}
    return {**id_field, "error": error}


def _truncate_nesting(text: str) -> str:
    """Replace each array or object at `_MAX_PARSED_DEPTH` with `null`. Return "" if the brackets are unbalanced."""
    fragments = []
    depth = 0
    fragment_start = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in "[{":
            depth += 1
            if depth == _MAX_PARSED_DEPTH:
                fragments.append(text[fragment_start : token.start()] + "null")
        elif token[0] in "]}":
            if depth == _MAX_PARSED_DEPTH:
                fragment_start = token.end()
            depth -= 1
    return "".join(fragments) + text[fragment_start:] if depth == 0 else ""
