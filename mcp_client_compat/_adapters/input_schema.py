"""The input schema that an adapter presents to a caller of the old tool.

A fixed parameter is one whose value the adapter's `set` supplies. A split tool is one whose `to` has several targets,
with one routing case for each. To detach a subschema is to make it editable without affecting others that share it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from mcp_client_compat._adapters.mappings import (
    RenameTree,
    find_map_value_schema,
    get_required_names,
    parse_mapping_key,
)
from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._protocol.wire import Json, as_array, as_object, format_value
from mcp_client_compat._schema.editor import SchemaEditor
from mcp_client_compat._schema.lookup import get_schema_at
from mcp_client_compat._schema.merging import merge_object_schemas
from mcp_client_compat._schema.traversal import UNION_KEYWORDS, ParameterPath, collect_enum_values, collect_subschemas


class _RemovedParameter(NamedTuple):
    """A parameter that was removed from a schema, to be inserted at another path."""

    parent: Json
    """The object schema at which the parameter's path starts."""
    schema: object
    is_required: bool


def build_adapted_schema(adapter: ResolvedAdapter, *, with_old_values: bool) -> Json:
    """Return the input schema of the target of `adapter`, with the old names and without the fixed parameters.

    With `with_old_values`, mapped `enum`, `const` and `default` values are replaced by the old values too.
    """
    editor = SchemaEditor(adapter.schema)
    # The edits below need each new path to be declared, even one in an object that accepts any property.
    for path in (*adapter.rename.values(), *adapter.defaults):
        if (value_schema := find_map_value_schema(adapter.schema, path)) is not None:
            _declare_map_key(editor, path, value_schema)
    _remove_fixed(editor, adapter.fixed_arguments)
    # Values and defaults are keyed by new paths, so they are edited before the old names are restored.
    for path, mapping in adapter.values.items() if with_old_values else ():
        old_by_new = {format_value(new): old for old, new in mapping.items()}
        is_retyped = not all(isinstance(new, str) for new in mapping.values())  # The old values are strings.
        editable = editor.detach([editor.root])
        for name in path:
            editable = _detach_property(editor, _filter_object_schemas(editable), name)
        for subschema in editable:
            _restore_values(subschema, old_by_new, is_retyped=is_retyped)
    for path, value in adapter.defaults.items():
        _set_default(editor, path, value)
    if adapter.rename:
        _restore_old_names(editor, adapter.rename_tree, _filter_object_schemas(editor.detach([editor.root])))
    for path in adapter.flattened_paths:  # The adapter treats null as an omitted object, so the schema allows null.
        for parent in _detach_parents(editor, path):
            if path[-1] in parent["properties"] and path[-1] not in as_array(parent.get("required")):
                parent["properties"][path[-1]]["type"] = ["object", "null"]
    return editor.finish()


def build_offered_schema(adapter: ResolvedAdapter) -> Json:
    """Return the input schema for callers of `adapter`. That of a split tool has the parameters of all its cases."""
    schemas = [build_adapted_schema(case, with_old_values=True) for case in adapter.routing_cases]
    if not (adapter.conditions or adapter.preceding_cases):
        return schemas[0]
    editor = SchemaEditor(merge_object_schemas(schemas))
    # The targets have no discriminator, so declare each one again, with the values that select a routing case.
    for path in dict.fromkeys(path for case in adapter.routing_cases for path in case.conditions):
        values = [value for case in adapter.routing_cases for value in sorted(case.conditions.get(path, ()), key=str)]
        is_required = None not in values
        # The old tool is still listed, and receives the calls whose discriminator value is not redirected.
        if not adapter.conditions:
            remaining = collect_enum_values(as_object(get_schema_at(adapter.schema, path)), adapter.schema)
            values += remaining
            is_required = path[-1] in get_required_names(adapter.schema, path[:-1])
        enum = list({format_value(value): value for value in values if value is not None}.values())
        schema = {"type": "string", "enum": enum} if all(isinstance(value, str) for value in enum) else {"enum": enum}
        _insert_parameter(editor, [_RemovedParameter(editor.root, schema, is_required)], path)
    return editor.finish()


def remove_discriminators(schema: Json, adapter: ResolvedAdapter) -> Json:
    """Return the old input `schema` of a split tool, narrowed to the calls that select the routing case `adapter`.

    The discriminator parameters, which select the case, are removed.
    """
    selected = {}
    for path, texts in adapter.conditions.items():
        enum = collect_enum_values(as_object(get_schema_at(schema, path)), schema)
        # Conditions are text, so recover the enum value that the text stands for, such as `True` for "true".
        text = min((text for text in texts if text is not None), default="")
        selected[path] = next((value for value in parse_mapping_key(text) if value in enum), text)
    return remove_fixed_parameters(schema, selected) if selected else schema


def _detach_parents(editor: SchemaEditor, path: ParameterPath) -> list[Json]:
    """Return the editable object schemas that may declare the last segment of `path`."""
    parents = _filter_object_schemas(editor.detach([editor.root]))
    for name in path[:-1]:
        parents = _filter_object_schemas(_detach_property(editor, parents, name))
    return parents


def _declare_map_key(editor: SchemaEditor, path: ParameterPath, value_schema: Json) -> None:
    """Declare `path`, which is inside an object that accepts any property, as a parameter."""
    parts = editor.detach([editor.root])
    for index, name in enumerate(path):
        if not any(name in as_object(part.get("properties")) for part in parts):
            for part in parts:
                if "object" in (as_array(part.get("type")) or [part.get("type", "object")]):
                    child = deepcopy(value_schema) if index == len(path) - 1 else {}
                    part["properties"] = as_object(part.get("properties")) | {name: child}
        parts = _detach_property(editor, _filter_object_schemas(parts), name)


def _set_default(editor: SchemaEditor, path: ParameterPath, value: object) -> None:
    for parent in _detach_parents(editor, path):
        if path[-1] in parent["properties"]:
            parent["properties"][path[-1]] = as_object(parent["properties"][path[-1]]) | {"default": value}
        if path[-1] in as_array(parent.get("required")):
            parent["required"] = [name for name in parent["required"] if name != path[-1]]


def remove_fixed_parameters(schema: Json, fixed: Mapping[ParameterPath, object]) -> Json:
    """Return `schema` without the parameters in `fixed`, and without the union branches that reject their values."""
    editor = SchemaEditor(schema)
    _remove_fixed(editor, fixed)
    return editor.finish()


def _remove_fixed(editor: SchemaEditor, fixed: Mapping[ParameterPath, object]) -> None:
    root = editor.root
    for path, value in fixed.items():
        if len(path) == 1:
            for subschema in editor.detach([root]):
                for keyword in UNION_KEYWORDS:
                    if keyword in subschema:
                        branches = as_array(subschema[keyword])
                        subschema[keyword] = [
                            branch for branch in branches if _allows_discriminator_value(branch, path[0], value, root)
                        ]
        _pop_parameter(editor, _filter_object_schemas(editor.detach([root])), path, is_always_supplied=True)


def _allows_discriminator_value(branch: object, name: str, value: object, root: Json) -> bool:
    """Return whether the union `branch` accepts `value` for the discriminator property `name`."""
    parents = _filter_object_schemas(collect_subschemas(branch, root, keywords=("allOf",)))
    discriminators = (as_object(parent["properties"].get(name)) for parent in parents)
    return all(
        value in as_array(discriminator.get("enum", [discriminator.get("const", value)]))
        for discriminator in discriminators
    )


def _restore_values(schema: Json, old_by_new: Mapping[str, Any], *, is_retyped: bool) -> None:
    if "enum" in schema:
        schema["enum"] = [old_by_new.get(format_value(value), value) for value in as_array(schema["enum"])]
    for keyword in schema.keys() & {"const", "default"}:
        schema[keyword] = old_by_new.get(format_value(schema[keyword]), schema[keyword])
    if is_retyped and schema.keys() & {"enum", "const"}:
        schema.pop("type", None)


def _restore_old_names(editor: SchemaEditor, tree: RenameTree, parents: list[Json]) -> None:
    """Move each parameter in `tree` from its new path in `parents` to its old path."""
    source_counts = Counter(tree.renames.values())
    removed = {new: _pop_parameter(editor, parents, new) for new in source_counts}
    for old, new in tree.renames.items():
        is_only_source = source_counts[new] == 1
        _insert_parameter(
            editor,
            [parameter._replace(is_required=parameter.is_required and is_only_source) for parameter in removed[new]],
            old,
        )
    for name, nested in tree.children.items():
        _restore_old_names(editor, nested, _filter_object_schemas(_detach_property(editor, parents, name)))


def _pop_parameter(
    editor: SchemaEditor, parents: list[Json], path: ParameterPath, *, is_always_supplied: bool = False
) -> list[_RemovedParameter]:
    """Remove the parameter at `path` from each of `parents` that has it, and return the removed parameters.

    `is_always_supplied` is whether the adapter sets the parameter in every call.
    """
    name = path[0]
    # For a nested path, first remove the parameter from the objects that directly enclose it.
    removed_by_child_id = {}
    if len(path) > 1:
        children = _filter_object_schemas(_detach_property(editor, parents, name))
        removed_by_child_id = {
            id(parameter.parent): parameter
            for parameter in _pop_parameter(editor, children, path[1:], is_always_supplied=is_always_supplied)
        }
    removed = []
    for parent in (parent for parent in parents if name in parent["properties"]):
        declared = parent["properties"]
        required = as_array(parent.get("required"))
        parameter = _RemovedParameter(parent, declared[name], is_required=True)
        should_delete = True
        is_supplied = True
        if len(path) > 1:
            child_objects = _filter_object_schemas(collect_subschemas(declared[name], editor.root))
            nested_parameter = next(
                (removed_by_child_id[id(child)] for child in child_objects if id(child) in removed_by_child_id), None
            )
            if nested_parameter is None:
                continue
            parameter = nested_parameter
            # Supplying the nested parameter supplies its enclosing object, unless that has other required properties.
            has_other_required = any(child.get("required") for child in child_objects)
            is_supplied = (nested_parameter.is_required or is_always_supplied) and not has_other_required
            # An enclosing object that is now empty is removed too, unless the caller must still pass it.
            is_empty = not any(child["properties"] for child in child_objects)
            should_delete = is_empty and (is_supplied or name not in required)
        if should_delete:
            del declared[name]
        if is_supplied and name in required:
            parent["required"] = [key for key in required if key != name]
        removed.append(_RemovedParameter(parent, parameter.schema, parameter.is_required and name in required))
    return removed


def _insert_parameter(editor: SchemaEditor, parameters: list[_RemovedParameter], path: ParameterPath) -> None:
    """Declare each of `parameters` at `path` below its parent."""
    name = path[0]
    for parent, schema, is_required in parameters:
        if len(path) == 1:
            parent["properties"][name] = deepcopy(schema)
        else:
            parent["properties"].setdefault(name, {"type": "object", "properties": {}})
        if is_required and name not in as_array(parent.get("required")):
            parent["required"] = [*as_array(parent.get("required")), name]
    if len(path) > 1:
        _detach_property(editor, [parameter.parent for parameter in parameters], name)
        nested = {
            id(child): parameter._replace(parent=child)
            for parameter in parameters
            for child in _filter_object_schemas(collect_subschemas(parameter.parent["properties"][name], editor.root))
        }
        _insert_parameter(editor, list(nested.values()), path[1:])


def _detach_property(editor: SchemaEditor, parents: list[Json], name: str) -> list[Json]:
    """Return the editable subschemas of the property `name` in all of `parents`."""
    return editor.detach([parent["properties"].get(name) for parent in parents])


def _filter_object_schemas(schemas: Iterable[Json]) -> list[Json]:
    return [schema for schema in schemas if isinstance(schema.get("properties"), dict)]
