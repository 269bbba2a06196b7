"""The output schema of a tool's results after an adapter's `result_rename`."""

from collections.abc import Mapping
from typing import Any

from mcp_client_compat._adapters.result_moves import ROOT_KEY, SDK_WRAPPER_KEY, Move, ResultMoves, SdkWrapperSource
from mcp_client_compat._protocol.wire import Json, as_array, as_object
from mcp_client_compat._schema.editor import SchemaEditor
from mcp_client_compat._schema.traversal import UNION_KEYWORDS, ParameterPath, collect_subschemas, get_properties

_ROOT_ONLY_KEYWORDS = ("$schema", "$id", "$defs", "definitions")
# Moving a key of an object can change whether the object satisfies one of these keywords.
_KEY_DEPENDENT_KEYWORDS = frozenset(
    {"allOf", "not", "if", "const", "enum", "dependencies", "dependentRequired", "dependentSchemas", "prefixItems"}
    | {"contains", "propertyNames", "patternProperties", "minProperties", "maxProperties", "unevaluatedProperties"}
)


class _UnknownSchemaError(Exception):
    """The schema does not determine the effect of a move, or has a keyword that the move could violate."""


def rename_output_schema(schema: Json | None, result_rename: Mapping[str, str] | ResultMoves) -> Json | None:
    """Return a schema that each result of `schema` satisfies after `result_rename`, or `None` if none is known.

    `schema` itself is returned if no path applies. The root of the returned schema may be of any type.
    """
    moves = result_rename if isinstance(result_rename, ResultMoves) else ResultMoves(result_rename)
    if moves.sdk_wrapper_source is SdkWrapperSource.TEXT:
        properties = as_object(as_object(schema).get("properties"))
        has_sdk_wrapper = (
            properties.keys() == {SDK_WRAPPER_KEY} and as_object(properties[SDK_WRAPPER_KEY]).get("type") == "string"
        )
        return schema if has_sdk_wrapper else _build_sdk_wrapper_schema({"type": "string"})
    return None if schema is None else _apply_moves(schema, moves)


def _build_sdk_wrapper_schema(schema: Json) -> Json:
    return {"type": "object", "properties": {SDK_WRAPPER_KEY: schema}, "required": [SDK_WRAPPER_KEY]}


def _apply_moves(schema: Json, moves: ResultMoves) -> Json | None:
    editor = SchemaEditor(schema)
    editor.detach([editor.root])
    root = editor.root
    # Nest the schema under `ROOT_KEY`, so that a move of the root is like that of any field. `$defs` stay in `root`.
    value_schema = {key: root.pop(key) for key in list(root) if key not in _ROOT_ONLY_KEYWORDS}
    parent_schema: Json = {"properties": {ROOT_KEY: value_schema}, "required": [ROOT_KEY]}
    properties = as_object(value_schema.get("properties"))
    # A lone `result` property may be the SDK's wrapper or a real field. Only the text blocks of a result distinguish
    # the two, so the output schema is unknown if a move would apply.
    is_ambiguous = not moves.mentions_sdk_wrapper and properties.keys() == {SDK_WRAPPER_KEY}
    if is_ambiguous:
        parent_schema["properties"][ROOT_KEY] = properties[SDK_WRAPPER_KEY]
    try:
        applied = [_apply_move(editor, parent_schema, move) for move in moves.moves]
    except _UnknownSchemaError:
        return None
    if is_ambiguous and (moves.wraps_root or any(applied)):
        return None
    adds_sdk_wrapper = moves.sdk_wrapper_source is not None and properties.keys() != {SDK_WRAPPER_KEY}
    if not any(applied) and not adds_sdk_wrapper:
        return schema
    moved = as_object(parent_schema["properties"][ROOT_KEY])
    root |= _build_sdk_wrapper_schema(moved) if adds_sdk_wrapper else moved
    return editor.finish()


def _apply_move(editor: SchemaEditor, parent_schema: Json, move: Move) -> bool:
    """Apply `move` to each object schema at `move.parent` below `parent_schema`. Return whether any has changed."""
    parts = [parent_schema]
    ancestors = []
    for name in move.parent:
        ancestors += parts
        parts = editor.detach([as_object(part.get("properties")).get(name) for part in parts])
    moved = [part for part in parts if "properties" in part and _move_property(editor, part, move)]
    # Give up if a keyword that the move does not update could reject the moved result.
    is_key_dependent = any(not _KEY_DEPENDENT_KEYWORDS.isdisjoint(part) for part in (*ancestors, *parts))
    is_required_elsewhere = not move.is_wrap and any(
        move.source[0] in as_array(part.get("required")) and move.source[0] not in as_object(part.get("properties"))
        for part in parts
    )
    if moved and (is_key_dependent or is_required_elsewhere):
        raise _UnknownSchemaError
    for part in (*ancestors, *parts) if moved else ():
        if "oneOf" in part and "anyOf" not in part:  # The moved key may have distinguished the branches.
            part["anyOf"] = part.pop("oneOf")
    return bool(moved)


def _move_property(editor: SchemaEditor, parent: Json, move: Move) -> bool:
    """Apply `move` to the object schema `parent`, and return whether it has changed."""
    old_form_paths = [path for path in move.old_form_paths if _is_declared(parent, path, editor.root)]
    # The move does not apply if the source is absent. A map may or may not have it.
    if not _is_declared(parent, move.source, editor.root):
        if not old_form_paths and _passes_through_map(parent, move.source, editor.root):
            raise _UnknownSchemaError
        return False
    # Nor does it apply to a result in the old form. If that field is optional, only some results are moved.
    if old_form_paths:
        if any(_is_required(_detach_plain_objects(editor, parent, path), path) for path in old_form_paths):
            return False
        raise _UnknownSchemaError
    if move.is_wrap and _passes_through_map(parent, move.destination, editor.root):
        raise _UnknownSchemaError
    # Remove the property from its source, and declare it at its destination.
    objects = _detach_plain_objects(editor, parent, move.source)
    is_required = _is_required(objects, move.source)
    schema = objects[-1]["properties"].pop(move.source[-1])
    for container, name in reversed(list(zip(objects, move.source, strict=True))):
        _remove_required(container, name)
        # A move removes an object only by emptying it, so one with another required property stays required.
        if container.get("required"):
            break
    if move.is_unwrap:
        wrapper = objects[len(move.destination)]
        if not is_required or not move.retained_keys.isdisjoint(wrapper["properties"]):
            raise _UnknownSchemaError
    _insert_property(editor, parent, move.destination, schema, is_required=is_required)
    return True


def _insert_property(
    editor: SchemaEditor, parent: Json, path: ParameterPath, schema: Any, *, is_required: bool
) -> None:
    for name in path[:-1]:
        child = parent["properties"].setdefault(name, {"type": "object", "properties": {}})
        was_required = name in as_array(parent.get("required"))
        # If `child` is optional, the move may create it without its other required properties.
        if _detach_plain_object(editor, child).get("required") and not was_required:
            raise _UnknownSchemaError
        if is_required and not was_required:
            parent["required"] = [*as_array(parent.get("required")), name]
        parent = child
    parent["properties"][path[-1]] = schema
    if is_required:
        parent["required"] = [*as_array(parent.get("required")), path[-1]]


def _remove_required(schema: Json, name: str) -> None:
    if name in as_array(schema.get("required")):
        schema["required"] = [key for key in schema["required"] if key != name]


def _detach_plain_objects(editor: SchemaEditor, parent: Json, path: ParameterPath) -> list[Json]:
    """Return the editable object schema that declares each segment of `path`."""
    objects = [parent]
    for name in path[:-1]:
        objects.append(_detach_plain_object(editor, objects[-1]["properties"][name]))
    return objects


def _detach_plain_object(editor: SchemaEditor, schema: Any) -> Json:
    """Return `schema`, made editable.

    Raise `_UnknownSchemaError` unless it is a single object schema (not a union) with `properties` and with none of
    `_KEY_DEPENDENT_KEYWORDS`.
    """
    parts = editor.detach([schema])
    is_plain = len(parts) == 1 and parts[0].get("type") == "object" and isinstance(parts[0].get("properties"), dict)
    if not is_plain or not _KEY_DEPENDENT_KEYWORDS.isdisjoint(parts[0]):
        raise _UnknownSchemaError
    return parts[0]


def _is_required(objects: list[Json], path: ParameterPath) -> bool:
    return all(name in as_array(schema.get("required")) for schema, name in zip(objects, path, strict=True))


def _get_own_properties(schema: object, root: Json) -> Json:
    """Return the properties of `schema` in any branch, without those of its array items."""
    parts = collect_subschemas(schema, root, ("allOf", *UNION_KEYWORDS))
    return {name: child for part in parts for name, child in as_object(part.get("properties")).items()}


def _is_declared(parent: Json, path: ParameterPath, root: Json) -> bool:
    schema = as_object(parent["properties"]).get(path[0])
    for name in path[1:]:
        schema = _get_own_properties(schema, root).get(name)
    return schema is not None


def _passes_through_map(parent: Json, path: ParameterPath, root: Json) -> bool:
    """Return whether the undeclared `path` leads into an object whose keys the schema does not list."""
    schema = as_object(parent["properties"]).get(path[0])
    for name in path[1:]:
        if schema is None:
            return False
        if not get_properties(schema, root):
            return as_object(schema).get("type") in ("object", None)
        schema = _get_own_properties(schema, root).get(name)
    return False
