"""The HTTP headers that mirror a message's fields, for messages that were not prepared by an SDK session."""

from dataclasses import replace
from typing import Any

from mcp.shared.message import ClientMessageMetadata
lazy from mcp.shared import inbound  # Lazy because mcp 1 has no such module.

from mcp_client_compat._protocol.handshake import Handshake
from mcp_client_compat._protocol.wire import PROTOCOL_VERSION_KEY, Json, as_object
from mcp_client_compat._sdk.differences import IS_SDK_V2


def find_header_mapping_error(input_schema: Json) -> str | None:
    """Describe an invalid `x-mcp-header` in `input_schema`, if any. On 2026-07-28 a client must drop such a tool."""
    return inbound.find_invalid_x_mcp_header(input_schema) if IS_SDK_V2 else None


def add_headers(metadata: Any, method: str, params: Json, handshake: Handshake | None) -> Any:
    """Return `metadata` with the protocol version, method and name headers of this message.

    On mcp 1 it is returned unchanged: the only header is the version, which the transport sets.
    """
    meta_version = as_object(params.get("_meta")).get(PROTOCOL_VERSION_KEY)
    version = meta_version or (handshake and handshake.protocol_version)
    if not IS_SDK_V2 or method == "initialize" or not version:
        return metadata
    metadata = metadata if isinstance(metadata, ClientMessageMetadata) else ClientMessageMetadata()
    headers = {**(metadata.headers or {}), inbound.MCP_PROTOCOL_VERSION_HEADER: str(version)}
    if meta_version:  # Only 2026-07-28 and later have the version in `_meta`, and the method and name headers.
        headers[inbound.MCP_METHOD_HEADER] = method
        name_key = "taskId" if method.startswith("tasks/") else inbound.NAME_BEARING_METHODS.get(method, "")
        name = params.get(name_key)
        if isinstance(name, str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
    return replace(metadata, headers=headers)


def add_call_headers(metadata: Any, method: str, params: Json, input_schema: Json) -> Any:
    """Apply `add_headers`, and replace the `Mcp-Param-*` headers with those for the arguments in `params`."""
    if not IS_SDK_V2 or PROTOCOL_VERSION_KEY not in as_object(params.get("_meta")):
        return metadata
    metadata = add_headers(metadata, method, params, None)
    prefix = inbound.MCP_PARAM_HEADER_PREFIX
    headers = {key: value for key, value in metadata.headers.items() if not key.startswith(prefix)}
    param_headers = inbound.mcp_param_headers(
        inbound.x_mcp_header_map(input_schema), as_object(params.get("arguments"))
    )
    return replace(metadata, headers=headers | param_headers)
