"""Repair of a tool result that a host would reject as a whole, although the tool has run."""

from contextlib import suppress

from mcp_client_compat._adapters.result_moves import SDK_WRAPPER_KEY
from mcp_client_compat._adapters.results import restrict_to_object
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._protocol.handshake import Handshake
from mcp_client_compat._protocol.wire import Json, as_array, as_object
from mcp_client_compat._telemetry.emitter import BoundEmitter

_SCHEMA_MISMATCH_NOTE = "The tool ran and returned the result above, which does not match its output schema."


def repair_result(result: Json, tool_name: str | None, handshake: Handshake, log: BoundEmitter) -> Json:
    """Return `result`, without its `structuredContent` if that is not an object and the protocol version requires one.

    The dropped value is added to the text content unless it is already there. `malformed` is logged once for each tool.
    """
    if isinstance(result.get("structuredContent"), dict | None) or handshake.is_modern:
        return result
    if log.is_first_occurrence(("malformed result", tool_name)):
        reason = "structuredContent must be an object before protocol version 2026-07-28"
        log.emit("malformed", "warning", subject="result", tool=tool_name, dropped="structuredContent", reason=reason)
    return restrict_to_object(result)


def conform_to_output_schema(repaired: Json, dropped_content: object, definition: Definition | None) -> Json:
    """Return the `repaired` result in a form that a host accepts if it validates against the schema of `definition`.

    `dropped_content` is the structured content that was removed. It is wrapped in an object if that satisfies the
    schema. Otherwise the result gets `isError`, the only case in which hosts deliver text without structured content.
    """
    if definition is None or definition.output_validator is None or repaired.get("isError") is True:
        return repaired
    properties = as_object(definition.data["outputSchema"].get("properties"))
    property_name = next(iter(properties)) if len(properties) == 1 else SDK_WRAPPER_KEY
    wrapped = {property_name: dropped_content}
    with suppress(RuntimeError):
        definition.output_validator.validate(wrapped, is_present=True)
        return repaired | {"structuredContent": wrapped}
    content = [*as_array(repaired.get("content")), {"type": "text", "text": _SCHEMA_MISMATCH_NOTE}]
    return repaired | {"content": content, "isError": True}
