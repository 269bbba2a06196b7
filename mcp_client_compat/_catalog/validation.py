"""Validation and repair of the definitions that a server lists."""

from functools import cache, partial
from typing import Annotated, Any, Literal, Required, TypedDict

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from mcp_client_compat._protocol.wire import TOOLS, Json, PrimitiveType, as_text
lazy from mcp_client_compat._schema.output_validator import find_schema_error

MAX_DEPTH = 100
MAX_NAME_LENGTH = 2_048

_SCHEMA_FIELDS = ("inputSchema", "outputSchema")
_OBJECT_FIELDS = (*_SCHEMA_FIELDS, "annotations", "execution", "_meta")
_SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")
_SUBSCHEMA_KEYWORDS = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf")

_strict = with_config(ConfigDict(strict=True))


# The shape that the SDKs require. They reject a whole listing if one tool violates it.
@_strict
class _InputSchemaDict(TypedDict, total=False):
    type: Literal["object"]
    properties: dict[str, dict[str, Any] | bool] | None
    required: list[str] | None
    dialect: Annotated[str | None, Field(alias="$schema")]


@_strict
class _AnnotationsDict(TypedDict, total=False):
    title: str | None
    readOnlyHint: bool | None
    destructiveHint: bool | None
    idempotentHint: bool | None
    openWorldHint: bool | None


@_strict
class _IconDict(TypedDict, total=False):
    src: Required[str]
    mimeType: str | None
    sizes: list[str] | None
    theme: Literal["dark", "light"] | None


@_strict
class _ExecutionDict(TypedDict, total=False):
    taskSupport: Literal["forbidden", "optional", "required"] | None


@_strict
class _ToolDict(TypedDict, total=False):
    name: Required[Annotated[str, Field(min_length=1)]]
    inputSchema: Required[_InputSchemaDict]
    title: str
    description: str
    annotations: _AnnotationsDict
    icons: list[_IconDict]
    execution: _ExecutionDict
    _meta: dict[str, Any]


@cache
def _get_type_adapter(model: type) -> TypeAdapter[Any]:
    return TypeAdapter(model)


def repair_definition(primitive_type: PrimitiveType, definition: Json, encoded: bytes, *, is_modern: bool) -> Json:
    """Return a tool's `definition` with null fields removed, `[]` replaced by `{}` and missing schema types added.

    `encoded` is its JSON. `is_modern` is whether the protocol version is 2026-07-28 or later. An output schema
    then need not describe an object, so no type is added to it.
    """
    if primitive_type is not TOOLS:
        return definition
    if None in definition.values():
        definition = {key: value for key, value in definition.items() if value is not None}
    if b"[]" in encoded:
        definition = definition | {key: {} for key in _OBJECT_FIELDS if definition.get(key) == []}
        definition |= {key: _repair_empty_objects(definition[key]) for key in _SCHEMA_FIELDS if key in definition}
    for key in ("inputSchema",) if is_modern else _SCHEMA_FIELDS:
        if isinstance(schema := definition.get(key), dict) and "type" not in schema:
            definition = {**definition, key: {"type": "object", **schema}}
    return definition


def find_definition_error(primitive_type: PrimitiveType, definition: Json, encoded: bytes) -> str | None:
    """Return why `definition`, whose JSON is `encoded`, cannot be offered, or `None` if it is valid."""
    if not 0 < len(as_text(definition.get(primitive_type.name_key))) <= MAX_NAME_LENGTH:
        return f"{primitive_type.name_key}: expected text of 1 to {MAX_NAME_LENGTH} characters"
    container_count = encoded.count(b"{") + encoded.count(b"[")  # A cheap upper bound on the depth.
    if container_count > MAX_DEPTH and _is_too_deep(definition):
        return f"nested more than {MAX_DEPTH} levels deep"
    if primitive_type is not TOOLS:
        return None
    try:
        _get_type_adapter(_ToolDict).validate_python(definition)
    except ValidationError as error:
        detail = error.errors(include_input=False)[0]
        return f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}"
    return None


def find_output_schema_error(schema: object, *, is_modern: bool) -> str | None:
    """Return why results cannot be validated against `schema`, or `None` if they can."""
    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        return "it is not a schema"
    if not is_modern and schema.get("type") != "object":
        return "before 2026-07-28 it must describe an object"
    return find_schema_error(schema)


def _is_too_deep(definition: Json) -> bool:
    level: list[Any] = [definition]
    for _ in range(MAX_DEPTH):
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return False
    return True


def _repair_empty_objects(schema: object, depth: int = 0) -> object:
    """Replace `[]`, which is how PHP encodes an empty object, wherever a schema or a map of schemas is expected."""
    if schema == []:
        return {}
    if not isinstance(schema, dict) or depth > MAX_DEPTH:
        return schema
    repair_subschema = partial(_repair_empty_objects, depth=depth + 1)
    schema = dict(schema)
    for key, value in schema.items():
        if key in _SCHEMA_MAP_KEYWORDS and (value == [] or isinstance(value, dict)):
            schema[key] = {name: repair_subschema(child) for name, child in dict(value).items()}
        elif key in _SUBSCHEMA_KEYWORDS and value and isinstance(value, list):
            schema[key] = list(map(repair_subschema, value))
        elif key in _SUBSCHEMA_KEYWORDS and (value or key in ("items", "additionalProperties")):
            # Under the other keywords, which take an array of schemas, `[]` is a real array.
            schema[key] = repair_subschema(value)
    return schema
