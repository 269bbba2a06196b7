"""A uniform interface to the public APIs that differ between mcp 1 and mcp 2."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any
lazy from importlib.metadata import version

import mcp
from mcp import types
from mcp.shared import exceptions
lazy from mcp.server import Server
lazy from mcp.server.mcpserver import MCPServer

from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.handshake import Handshake
from mcp_client_compat._protocol.wire import Json, PrimitiveType

IS_SDK_V2 = "Client" in mcp.__all__  # `hasattr` would import the whole SDK under the command line's lazy imports.

SdkError: Any = getattr(exceptions, "MCPError" if IS_SDK_V2 else "McpError")
CAN_DISCOVER = IS_SDK_V2
HANDLERS_BLOCK_READING = not IS_SDK_V2
"""mcp 1 runs a message handler in its read loop, so a handler that awaits a response deadlocks."""

type MessageHandler = Callable[[Any], Awaitable[None]]


def require_sdk_v2(feature_name: str) -> None:
    """Raise `ConfigError`, naming `feature_name`, if mcp 1 is installed."""
    if not IS_SDK_V2:
        raise ConfigError(
            f"{feature_name} needs mcp 2.3 or later, and {version('mcp')} is installed; "
            "wrap() and transport() work on both"
        )


def is_client(value: object) -> bool:
    """Return whether `value` is an `mcp.Client`, which mcp 1 lacks."""
    return IS_SDK_V2 and isinstance(value, mcp.Client)


def is_in_process(server: object) -> bool:
    if isinstance(server, str | mcp.StdioServerParameters):  # Avoids the slow lazy imports of the server classes.
        return False
    return isinstance(server, Server | MCPServer)


def has_middleware(client: Any) -> bool:
    """Return whether `client` or one of its extensions has SDK middleware."""
    if not hasattr(client, "middleware"):  # Before mcp 2.4.
        return False
    return bool(client.middleware) or any(extension.middleware_layers() for extension in client.extensions or ())


def unwrap_model(model: Any) -> Any:
    """Return `model` without the root model in which mcp 1 wraps each message, request and notification."""
    return model if IS_SDK_V2 else getattr(model, "root", model)


def wrap_model(model: Any, root_model_name: str) -> Any:
    """On mcp 1, wrap `model` in the root model of `mcp.types` named `root_model_name`."""
    return model if IS_SDK_V2 else getattr(types, root_model_name)(model)


def dump_model(model: Any) -> Json:
    return dict(model.model_dump(by_alias=True, mode="json", exclude_none=True))


def create_sdk_error(error: Json, error_class: Any = SdkError) -> Exception:
    data = types.ErrorData.model_validate(error)
    exception: Exception = error_class.from_error_data(data) if IS_SDK_V2 else error_class(data)
    return exception


def get_error_class(name: str) -> Any:
    """Return the SDK exception class `name`, or `SdkError` if this version lacks it. mcp 2.4 added several."""
    return getattr(exceptions, name, SdkError)


class RawResult:
    """A result type that makes `send_request` return the raw JSON, because the SDK's models drop unknown keys."""

    @staticmethod
    def model_validate(result: Json, **options: object) -> Json:
        return result


def parse_result(result_type: Any, raw_result: Json) -> Any:
    """Validate `raw_result` as `result_type`, in the same way as `send_request`."""
    if not IS_SDK_V2:
        return result_type.model_validate(raw_result)
    validate = getattr(result_type, "validate_python", None) or result_type.model_validate
    return validate(raw_result, by_name=False)


def get_structured_content(result: Any) -> tuple[object, bool]:
    """Return the structured content of `result` and whether it is present. Only mcp 2 allows it to be null."""
    if IS_SDK_V2:
        content = result.structured_content
        return content, content is not None or "structured_content" in result.model_fields_set
    return result.structuredContent, result.structuredContent is not None


def to_seconds(timeout: float | timedelta | None) -> float | None:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else timeout


def get_session_handshake(session: Any) -> Handshake | None:
    """Return the handshake that `session` has completed, or `None`. mcp 1 retains only the capabilities."""
    if not IS_SDK_V2:
        capabilities = session.get_server_capabilities()
        return None if capabilities is None else Handshake(None, {"capabilities": dump_model(capabilities)})
    result = session.discover_result or session.initialize_result
    return None if result is None else Handshake(session.protocol_version, dump_model(result))


def get_call_params(request: Any, primitive_type: PrimitiveType) -> Json:
    """Return the parameters of `request` that the middleware reads, without the cost of serializing its arguments."""
    params = request.params
    if params is None or isinstance(params, dict):  # From a generic `Request[dict, str]`.
        return params or {}
    fields = vars(params)
    name_or_uri = fields.get(primitive_type.name_or_uri_key)
    meta = fields.get("meta")
    return {
        primitive_type.name_or_uri_key: name_or_uri if IS_SDK_V2 or name_or_uri is None else str(name_or_uri),
        "arguments": fields.get("arguments"),
        "_meta": meta if IS_SDK_V2 or meta is None else dump_model(meta),
        "requestState": fields.get("request_state"),
        "inputResponses": fields.get("input_responses"),
    }


def replace_call_params(request: Any, params: Json, primitive_type: PrimitiveType) -> Any:
    """Return a copy of `request` with the name or URI, the arguments and the `_meta` of `params`."""
    new_params: Any = params
    if not isinstance(request.params, dict):
        fields = {
            primitive_type.name_or_uri_key: params[primitive_type.name_or_uri_key],
            "arguments": params["arguments"],
            "meta": params["_meta"],
        }
        update = {key: value for key, value in fields.items() if value is not None}
        if not IS_SDK_V2:  # On mcp 1, a URI and `_meta` are models rather than plain values.
            update = {key: getattr(type(request.params).model_validate(params), key) for key in update}
        new_params = request.params.model_copy(update=update)
    new_request = request.model_copy(update={"params": new_params})
    return new_request if isinstance(request.params, dict) else wrap_model(new_request, "ClientRequest")
