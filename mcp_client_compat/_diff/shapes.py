"""Changes between the shapes of two results of one call.

A shape is a result's content types and the JSON Schemas inferred from its text and its structured content. A map is an
object whose keys are values, such as ids or dates, and not field names.
"""

from collections.abc import Iterator
from dataclasses import replace

from mcp_client_compat._diff.change import Change, make_change
from mcp_client_compat._diff.schemas import SchemaDiffer
from mcp_client_compat._protocol.wire import Json, as_array, as_object
from mcp_client_compat._schema.field_digests import has_field_digest
from mcp_client_compat._schema.lookup import get_schema_at
from mcp_client_compat._schema.result_shape import BLANK_CONTENT, ResultShape, resolve_digests
from mcp_client_compat._utils.text import escape_and_truncate

_CONTENT_LABELS = frozendict({"text": "plain text", "json": "JSON text"})


def diff_shapes(tool: str, old: ResultShape, new: ResultShape) -> list[Change]:
    """Return the changes from `old` to `new`, attributed to `tool`.

    A difference is omitted if the same tool could produce it from different data, such as an empty array.
    """
    old, new = resolve_digests(old, new)
    changes = list(_diff_formats(tool, old, new))
    differ = SchemaDiffer()
    for old_schema, new_schema in ((old.text_schema, new.text_schema), (old.structured_schema, new.structured_schema)):
        if old_schema and new_schema:
            schemas = _align_schemas(old_schema, new_schema, is_root=True)
            changes += (_reword_type_change(change, *schemas) for change in differ.diff(tool, "output", *schemas))
    # The text usually repeats `structuredContent`, so both schemas yield the same changes. `output-narrowed` is
    # omitted, because one result with fewer types does not show that the tool has changed.
    return [_explain_digest(change) for change in dict.fromkeys(changes) if change.rule != "output-narrowed"]


def _explain_digest(change: Change) -> Change:
    if not has_field_digest(change.path):
        return change
    return replace(change, message=f"{change.message} '#' marks the digest of a key that may be data.")


def _diff_formats(tool: str, old: ResultShape, new: ResultShape) -> Iterator[Change]:
    """Yield the changes to the content types and to the presence of `structuredContent`."""
    old_types, new_types = _get_content_types(old, new), _get_content_types(new, old)
    # An SDK server sends no content blocks when a tool returns an empty list. Missing content is therefore a format
    # change only if `structuredContent` has data.
    is_structured_only = not new.content and _has_scalar(new.structured_schema or {})
    if old_types and (new_types or is_structured_only):
        # Callers often read only the first block, so an added type is safe only if it does not come first.
        if not set(old_types) <= set(new_types) or new_types[0] not in old_types:
            detail = f"was {_describe_content(old_types)}, and is now {_describe_content(new_types)}"
            yield make_change(tool, "output-format-changed", detail=detail)
        else:
            yield from (make_change(tool, "output-added", name) for name in new_types if name not in old_types)
    if old.structured_schema and not new.structured_schema and new_types:
        yield make_change(tool, "output-format-changed", detail="no longer has structuredContent")
    elif new.structured_schema and not old.structured_schema:
        yield make_change(tool, "output-added", "structuredContent")


def _get_content_types(shape: ResultShape, other: ResultShape) -> list[str]:
    """Return the content types of `shape` to compare with those of `other`.

    `[]` and `{}` count as plain text if `other` has no JSON, because Python's `repr` prints the same.
    """
    schema = shape.text_schema or {}
    is_ambiguous = "items" not in schema and not _has_keys(schema) and "json" not in other.content
    names = ("text" if name == "json" and is_ambiguous else name for name in shape.content if name != BLANK_CONTENT)
    return list(dict.fromkeys(names))


def _describe_content(content_types: list[str]) -> str:
    return " and ".join(_CONTENT_LABELS.get(name, name) for name in content_types) or "only structuredContent"


def _reword_type_change(change: Change, old: Json, new: Json) -> Change:
    """If `change` is a type change, return it with a message that names its types in the schemas `old` and `new`.

    Any other change is returned as it is.
    """
    if change.rule != "output-widened":
        return change
    path = tuple(filter(None, change.path.split(".")))
    old_type, new_type = (_describe_type(as_object(get_schema_at(schema, path))) for schema in (old, new))
    location = f"'{change.path}'" if path else "the result"
    return replace(
        change, message=escape_and_truncate(f"The type of {location} changed from {old_type} to {new_type}.")
    )


def _describe_type(schema: Json) -> str:
    items = _describe_type(schema["items"]) if schema.get("items") else None
    return " or ".join(
        f"array of {items}" if name == "array" and items else name for name in sorted(_get_types(schema))
    )


def _has_scalar(schema: Json) -> bool:
    """Return whether the value that `schema` was inferred from is or contains a number, a boolean or a string."""
    children = [*as_object(schema.get("properties")).values(), schema.get("items"), schema.get("additionalProperties")]
    return bool(_get_types(schema) - {"object", "array"}) or any(map(_has_scalar, filter(None, children)))


def _get_types(schema: Json) -> set[str]:
    return set(as_array(schema.get("type"))) - {"null"}


def _align_schemas(
    old: Json, new: Json, optional_names: frozenset[str] = frozenset(), array_depth: int = 0, *, is_root: bool = False
) -> tuple[Json, Json]:
    """Return the parts of the inferred schemas `old` and `new` that can be compared.

    A part is omitted if either result has a null, an empty array or a nested empty object there, since those values do
    not show the structure. `optional_names` are the optional fields of the enclosing objects, and `array_depth` is the
    number of arrays that directly enclose the value.
    """
    old_types, new_types = _get_types(old), _get_types(new)
    if not old_types or not new_types:
        return {}, {}
    # A value that had several types, or that is in an array of arrays, may have further types with other data.
    may_have_other_types = len(old["type"]) > 1 or array_depth > 1
    if may_have_other_types and old_types & new_types:
        old_types = new_types = old_types & new_types
    aligned_old: Json = {"type": sorted(old_types)}
    aligned_new: Json = {"type": sorted(new_types)}
    if "items" in old and "items" in new:
        aligned_old["items"], aligned_new["items"] = _align_schemas(
            old["items"], new["items"], optional_names, array_depth + 1
        )
    if "object" in old_types & new_types and _has_keys(old) and (is_root or _has_keys(new)):
        old_object, new_object = _align_objects(old, new, optional_names)
        return aligned_old | old_object, aligned_new | new_object
    return aligned_old, aligned_new


def _has_keys(schema: Json) -> bool:
    return "properties" in schema or "additionalProperties" in schema


def _align_objects(old: Json, new: Json, optional_names: frozenset[str]) -> tuple[Json, Json]:
    """Align the properties of two objects. The entries of a map become the optional property `*`.

    A field in `optional_names` is optional here too: the nodes of a tree have the same fields at every level.
    """
    # An inferred schema lists as required the fields that every object had.
    always_present_names = as_array(old.get("required"))
    required = sorted(set(always_present_names) - optional_names - set(as_array(old.get("declaredOptional"))))
    optional_names = optional_names.union(as_object(old.get("properties")).keys() - always_present_names)
    new_properties = dict(as_object(new.get("properties")))
    old_properties = {
        name: schema
        for name, schema in as_object(old.get("properties")).items()
        if name in required or name in new_properties
    }
    if "properties" not in old:  # `old` was inferred as a map, but `new` may have some of its keys as fields.
        old_properties = dict.fromkeys(new_properties, old["additionalProperties"])
    if "additionalProperties" in old and "additionalProperties" in new:
        old_value_schema, new_value_schema = old["additionalProperties"], new["additionalProperties"]
        old_types, new_types = _get_types(old_value_schema), _get_types(new_value_schema)
        # In a map of mixed types, such as feature flags, each key has its own type. Only shared types are compared.
        has_new_container_type = bool((new_types - old_types) & {"object", "array"})
        if len(old_types) > 1 or (len(new_types) > 1 and not has_new_container_type):
            new_value_schema = new_value_schema | {"type": sorted(old_types & new_types)}
        old_properties["*"], new_properties["*"] = old_value_schema, new_value_schema
    for name in old_properties.keys() & new_properties.keys():
        old_properties[name], new_properties[name] = _align_schemas(
            old_properties[name], new_properties[name], optional_names
        )
    return (
        {"properties": old_properties, "required": required},
        {"properties": new_properties, "required": as_array(new.get("required"))},
    )
