"""Construction of JSON-RPC messages in the form that the SDK's streams carry."""

from typing import Any

from mcp import types
from mcp.shared.message import SessionMessage

from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._sdk.differences import unwrap_model, wrap_model

type Message = Any
"""One of the four `JSONRPC*` models, distinguished by the presence of `method`, `id`, `result` and `error`."""

_types: Any = types


def build_message(fields: Json, metadata: Any = None) -> SessionMessage:
    """Build a message from `fields`, which contains every field except `jsonrpc`."""
    if "method" in fields:
        model = _types.JSONRPCRequest if "id" in fields else _types.JSONRPCNotification
    else:
        model = _types.JSONRPCResponse if "result" in fields else _types.JSONRPCError
    if "error" in fields:
        fields = {**fields, "error": types.ErrorData.model_construct(**fields["error"])}
    try:
        message = model(jsonrpc="2.0", **fields)
    except ValueError:  # The proxy forwards messages that other SDKs accept, even if this SDK's model rejects them.
        message = model.model_construct(jsonrpc="2.0", **fields)
    return SessionMessage(wrap_model(message, "JSONRPCMessage"), metadata)


def replace_id(item: SessionMessage, request_id: object) -> SessionMessage:
    """Return `item` with `request_id` as its id, copying it only if the id differs."""
    message = unwrap_model(item.message)
    if message.id == request_id:
        return item
    return SessionMessage(wrap_model(message.model_copy(update={"id": request_id}), "JSONRPCMessage"), item.metadata)


def normalize_id(request_id: object) -> object:
    """Return `request_id` as a dictionary key, or `None` if its type is invalid. The SDKs treat "7" and 7 as equal."""
    if isinstance(request_id, str):
        return int(request_id) if len(request_id) < 20 and request_id.isdecimal() else request_id
    return request_id if isinstance(request_id, int | float) else None
