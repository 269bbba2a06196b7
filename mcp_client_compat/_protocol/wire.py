"""MCP constants, and accessors for untrusted JSON messages."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import PydanticSerializationError, to_json

type Json = dict[str, Any]

LEGACY_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
"""The versions that are negotiated with `initialize`, newest first."""
MODERN_VERSIONS = ("2026-07-28",)
"""The versions that are selected with `server/discover` and sent in each request, newest first."""
PROTOCOL_VERSIONS = MODERN_VERSIONS + LEGACY_VERSIONS

RESERVED_PREFIX = "io.modelcontextprotocol/"
PROTOCOL_VERSION_KEY = RESERVED_PREFIX + "protocolVersion"
CLIENT_INFO_KEY = RESERVED_PREFIX + "clientInfo"
CLIENT_CAPABILITIES_KEY = RESERVED_PREFIX + "clientCapabilities"
SERVER_INFO_KEY = RESERVED_PREFIX + "serverInfo"
SUBSCRIPTION_ID_KEY = RESERVED_PREFIX + "subscriptionId"
LOG_LEVEL_KEY = RESERVED_PREFIX + "logLevel"
_ENVELOPE_KEYS = (PROTOCOL_VERSION_KEY, CLIENT_INFO_KEY, CLIENT_CAPABILITIES_KEY)
_STANDARD_META_KEYS = {*_ENVELOPE_KEYS, LOG_LEVEL_KEY, "progressToken", "traceparent", "tracestate", "baggage"}
"""The standard `_meta` keys, which do not identify a user or change a listing."""

HANDSHAKE_METHODS = ("server/discover", "initialize")
TASK_METHODS = frozenset({"tasks/get", "tasks/result"})
"""The methods that return a task's result: `tasks/result` before 2026-07-28, and `tasks/get` since."""
TASK_NOTIFICATION = "notifications/tasks"
"""The notification whose parameters are a whole task, as `tasks/get` returns it."""
INITIALIZED = "notifications/initialized"
CANCELLED = "notifications/cancelled"
LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"

CONNECTION_CLOSED = -32000
REQUEST_TIMEOUT = -32001
HEADER_MISMATCH = -32020
MISSING_CLIENT_CAPABILITY = -32021
UNSUPPORTED_PROTOCOL_VERSION = -32022
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
PARSE_ERROR = -32700


@dataclass(frozen=True, eq=False)
class PrimitiveType:
    """The method names and JSON keys of one server primitive: tools, prompts, resources or resource templates."""

    subject: Literal["tool", "prompt", "resource"]
    """The `Notice.subject` of a deprecation of one whole item."""
    capability: str
    list_method: str
    list_key: str
    """The key of the definitions in the result of `list_method`."""
    name_key: str
    """The key that identifies a definition."""
    call_method: str
    name_or_uri_key: str
    """The parameter of `call_method` that identifies the tool, prompt or resource."""

    @property
    def list_changed_method(self) -> str:
        return f"notifications/{self.capability}/list_changed"


TOOLS = PrimitiveType("tool", "tools", "tools/list", "tools", "name", "tools/call", "name")
PROMPTS = PrimitiveType("prompt", "prompts", "prompts/list", "prompts", "name", "prompts/get", "name")
TEMPLATES = PrimitiveType(
    "resource", "resources", "resources/templates/list", "resourceTemplates", "uriTemplate", "resources/read", "uri"
)
RESOURCES = PrimitiveType("resource", "resources", "resources/list", "resources", "uri", "resources/read", "uri")

PRIMITIVE_TYPES = (TOOLS, PROMPTS, TEMPLATES, RESOURCES)
PRIMITIVE_TYPE_BY_LIST_METHOD = {primitive.list_method: primitive for primitive in PRIMITIVE_TYPES}
PRIMITIVE_TYPE_BY_CALL_METHOD = {primitive.call_method: primitive for primitive in (TOOLS, PROMPTS, TEMPLATES)}


def as_object(value: object) -> Json:
    """Return `value` if it is a JSON object, or else an empty one. A message may have any type in any field."""
    return value if isinstance(value, dict) else {}


def as_array(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def encode_json(value: object) -> bytes:
    """Serialize `value` as compact JSON."""
    try:
        return to_json(value, fallback=repr)
    except PydanticSerializationError:  # pydantic rejects lone surrogates and deep nesting, which are valid JSON.
        return json.dumps(value, separators=(",", ":"), default=repr).encode()


def format_value(value: object) -> str:
    """Format `value` for display: a string unquoted, and any other type as JSON."""
    return value if isinstance(value, str) else encode_json(value).decode()


def get_custom_meta(meta: object) -> Json:
    """Return the items of a request's `_meta` that could affect the response, such as a user's identity."""
    return {key: value for key, value in as_object(meta).items() if key not in _STANDARD_META_KEYS}


def get_envelope(params: Json) -> Json:
    """Return the `_meta` items that describe the client in every request since protocol 2026-07-28."""
    meta = as_object(params.get("_meta"))
    return {key: meta[key] for key in _ENVELOPE_KEYS if key in meta}


def get_subscription_id(params: object) -> object:
    """Return the subscription ID in a notification's `params`, or `None` if there is none."""
    return as_object(as_object(params).get("_meta")).get(SUBSCRIPTION_ID_KEY)


def is_tools_acknowledgement(params: Json) -> bool:
    """Return whether the subscription acknowledgement with `params` includes tool list changes."""
    return as_object(params.get("notifications")).get("toolsListChanged") is True


def is_final_success(result: Json) -> bool:
    """Return whether the call's `result` is neither an error, nor a request for input, nor a task."""
    return result.get("resultType", "complete") == "complete" and "task" not in result and not result.get("isError")


def get_fastmcp_meta(meta: object) -> Json:
    return as_object(as_object(meta).get("fastmcp"))
