"""An adapter's mappings of arguments, resolved against a tool's input schema."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from mcp_client_compat._adapters.coercion import TypeCoercer
from mcp_client_compat._config.adapter import Adapter
from mcp_client_compat._exceptions import CallRefused
from mcp_client_compat._protocol.wire import Json, as_array, as_object, format_value
from mcp_client_compat._schema.branch_index import BranchIndex
from mcp_client_compat._schema.branches import get_value_key
from mcp_client_compat._schema.flattener import Flattener
from mcp_client_compat._schema.lookup import (
    accepts_value,
    collect_schemas_at,
    flatten_schema_or_any,
    get_schema_at,
    parse_path,
)
from mcp_client_compat._schema.traversal import ParameterPath, collect_subschemas, get_properties


@dataclass(frozen=True)
class RenameTree:
    """The renames within one object, grouped by the nested object in which they apply."""

    renames: Mapping[ParameterPath, ParameterPath]
    children: Mapping[str, RenameTree]
    """Maps each old property name to the renames within that property, or within each item if it is an array."""

    @classmethod
    def from_renames(cls, renames: Mapping[ParameterPath, ParameterPath]) -> Self:
        direct: dict[ParameterPath, ParameterPath] = {}
        nested_by_property: dict[str, dict[ParameterPath, ParameterPath]] = {}
        for old, new in renames.items():
            parent = renames.get(old[:1], old[:1])
            # A rename is nested if it stays within its parent, as `items.a` to `items.b` does.
            if len(old) > 1 and len(new) > len(parent) and new[: len(parent)] == parent:
                nested_by_property.setdefault(old[0], {})[old[1:]] = new[len(parent) :]
            else:
                direct[old] = new
        # Longest paths first, so that a child is removed before its parent is moved.
        direct = dict(sorted(direct.items(), key=lambda item: -len(item[0])))
        return cls(direct, {name: cls.from_renames(nested) for name, nested in nested_by_property.items()})

    def apply(self, node: Json, prefix: ParameterPath = ()) -> list[tuple[str, str]]:
        """Rename the keys of `node` in place, and return the conflicts as dotted (old, new) paths.

        In a conflict the new path already has a value, which is kept. `prefix` is the path of `node` in the arguments.
        """
        conflicts = []
        for name, subtree in self.children.items():
            for child in iter_objects_at(node, (name,)):
                conflicts += subtree.apply(child, (*prefix, name))
        # Remove all values before inserting any, so that one rename's new path may be another's old path.
        removed = [(old, new, value) for old, new in self.renames.items() for value in pop_value(node, old)]
        for old, new, value in sorted(removed, key=lambda item: len(item[1])):
            if not _insert_value(node, new, value):
                conflicts.append((".".join((*prefix, *old)), ".".join((*prefix, *new))))
        return conflicts


class AdapterMappings(NamedTuple):
    """The `Adapter` fields that the listed input schema makes necessary. `fixed` is `Adapter.set`.

    The keys of `rename` are paths in the old schema. All other paths are in the new schema.
    """

    rename: dict[ParameterPath, ParameterPath]
    fixed: dict[ParameterPath, Any]
    drop: list[ParameterPath]
    values: dict[ParameterPath, dict[str, Any]]
    defaults: dict[ParameterPath, Any]

    @classmethod
    def from_adapter(cls, adapter: Adapter, schema: Json, old_schema: Json | None, *, is_chained: bool = False) -> Self:
        """Return the mappings of `adapter` that the input `schema` needs. `old_schema` is the locked one.

        With `is_chained`, `schema` is that of another adapter, which may accept arguments that it does not declare.
        """

        def is_declared(path: ParameterPath) -> bool:
            return get_schema_at(schema, path) is not None

        def is_rename_needed(old: ParameterPath, new: ParameterPath) -> bool:
            if find_map_value_schema(schema, new) is not None:  # A map accepts any key, so only `old` is evidence.
                return bool(adapter.to) or not is_declared(old)
            return is_declared(new) or (is_chained and not is_declared(old))

        def get_new_path(dotted_path: str) -> ParameterPath:
            return apply_renames(parse_path(old_schema or schema, dotted_path), rename)

        configured = {
            parse_path(old_schema or schema, old): parse_path(schema, new) for old, new in adapter.rename.items()
        }
        rename = {old: new for old, new in configured.items() if is_rename_needed(old, new)}
        fixed = {parse_path(schema, name): value for name, value in adapter.set.items()}
        values = _filter_value_mappings({get_new_path(name): item for name, item in adapter.values.items()}, schema)
        defaults = {
            path: value
            for old_path, value in iter_defaults(adapter, old_schema or schema)
            if _is_default_needed(schema, path := apply_renames(old_path, rename), values.get(path, {}), value)
        }
        # A redirect keeps an undeclared fixed argument, so that the call is refused and does not run without it.
        fixed = {path: value for path, value in fixed.items() if adapter.to or is_declared(path)}
        drop = [path for path in map(get_new_path, adapter.drop) if not is_declared(path)]
        empty_parents: dict[ParameterPath, Any] = {
            new[:1]: {} for new in rename.values() if _needs_empty_parent(schema, new)
        }
        return cls(rename, fixed, drop, values, empty_parents | defaults)

    @classmethod
    def merge(cls, mappings: Sequence[Self]) -> Self:
        """Combine `mappings`. For the same path, a later item takes precedence."""
        return cls(
            {old: new for item in mappings for old, new in item.rename.items()},
            {path: value for item in mappings for path, value in item.fixed.items()},
            [path for item in mappings for path in item.drop],
            {path: mapping for item in mappings for path, mapping in item.values.items()},
            {path: value for item in mappings for path, value in item.defaults.items()},
        )


def find_map_value_schema(root: Json, path: ParameterPath) -> Any:
    """Return the value schema of the map that `path` is a key of, or `None` if `path` is declared or not in a map.

    A map is an object that accepts any property, such as `labels` in the path `labels.team`.
    """
    if len(path) < 2 or get_schema_at(root, path) is not None:
        return None
    parent = get_schema_at(root, path[:-1])
    if parent is None and (parent := find_map_value_schema(root, path[:-1])) is None:
        return None
    flatten = Flattener(root).flatten_or_any
    branches = list(flatten(parent))
    branches += [
        item for branch in branches if "items" in branch.keywords for item in flatten(branch.keywords["items"])
    ]
    for branch in (branch for branch in branches if branch.type == "object"):
        # Most generators leave every object open, so an object with declared properties counts as a map only if it
        # has an explicit `additionalProperties`.
        if (value_schema := branch.keywords.get("additionalProperties", not branch.properties)) is not False:
            return as_object(value_schema)
    return None


def find_parameter_schema(root: Json, path: ParameterPath) -> Any:
    """Return the schema of the parameter at `path`, whether it is declared or a key of a map, or `None`."""
    declared = get_schema_at(root, path)
    return find_map_value_schema(root, path) if declared is None else declared


def iter_defaults(adapter: Adapter, root: Json) -> Iterator[tuple[ParameterPath, Any]]:
    """Yield the old path and the value of each argument in the `defaults` of `adapter`, for the input schema `root`."""
    for dotted_path, value in adapter.defaults.items():
        if dotted_path != adapter.discriminator:
            yield from _expand_default(parse_path(root, dotted_path), value, root)


def accepts_default(root: Json, path: ParameterPath, value_mapping: Mapping[str, Any], value: object) -> bool:
    """Return whether the parameter at `path` accepts `value`, after `value_mapping` and type coercion."""
    if (schema := find_parameter_schema(root, path)) is None:
        return False
    return accepts_value(
        flatten_schema_or_any(schema, root), TypeCoercer(root).coerce(map_value(value_mapping, value), schema)
    )


def find_defaults(root: Json, path: ParameterPath) -> list[Any]:
    """Return each `default` of the parameter at `path`. A union may declare it once in each branch."""
    defaults = []
    for schema in collect_schemas_at(root, path):
        parts = collect_subschemas(schema, root, ("allOf", "anyOf", "oneOf"))
        defaults += [part["default"] for part in parts if "default" in part][:1]
    return defaults


def get_required_names(root: Json, path: ParameterPath) -> set[str]:
    """Return the properties that any branch of the object at `path` requires."""
    parts = collect_subschemas(get_schema_at(root, path), root)
    return {str(name) for part in parts for name in as_array(part.get("required"))}


def apply_renames(path: ParameterPath, rename: Mapping[ParameterPath, ParameterPath]) -> ParameterPath:
    """Return `path` with its longest prefix that is a key of `rename` replaced."""
    prefix_length = next((length for length in range(len(path), 0, -1) if path[:length] in rename), 0)
    return (*rename[path[:prefix_length]], *path[prefix_length:]) if prefix_length else path


def map_value(mapping: Mapping[str, Any], value: Any) -> Any:
    """Return the new value for `value` in a `values` mapping. A list is mapped item by item."""
    if isinstance(value, list):
        return [map_value(mapping, item) for item in value]
    return mapping.get(format_value(value), value)


def iter_objects_at(node: Any, path: ParameterPath) -> Iterator[Json]:
    """Yield the objects at `path` below `node`, descending into each item of any array."""
    if isinstance(node, list):
        for item in node:
            yield from iter_objects_at(item, path)
    elif isinstance(node, dict):
        yield from iter_objects_at(node.get(path[0]), path[1:]) if path else [node]


def build_value_check(root: Json, path: ParameterPath) -> Callable[[str], bool]:
    """Return a predicate for whether the parameter at `path` accepts a `values` key, alone or as an array item."""
    flatten = Flattener(root).flatten_or_any
    branches = [branch for schema in collect_schemas_at(root, path) for branch in flatten(schema)]
    items = dict.fromkeys(flatten(branch.keywords.get("items", True)) for branch in branches if branch.type == "array")
    index = BranchIndex([*branches, *(branch for item_branches in items for branch in item_branches)])
    return lambda text: any(map(index.accepts_value, parse_mapping_key(text)))


def pop_value(node: Json, path: ParameterPath) -> list[Any]:
    """Remove the value at `path` and any object that this empties. Return the value in a list, or `[]` if absent.

    Raises `CallRefused` if the value is inside an array.
    """
    name = path[0]
    child = node.get(name)
    if len(path) == 1:
        return [node.pop(name)] if name in node else []
    if isinstance(child, list) and any(path[-1] in item for item in iter_objects_at(child, path[1:-1])):
        raise CallRefused(f"the adapter cannot move {'.'.join(path)!r} out of the array {name!r}")
    removed = pop_value(child, path[1:]) if isinstance(child, dict) else []
    if removed and not child:
        del node[name]
    return removed


def _insert_value(node: Json, path: ParameterPath, value: object) -> bool:
    """Set `value` at `path` unless a non-null value conflicts, and return whether `path` now has `value`."""
    for name in path[:-1]:
        if node.get(name) is None:
            node[name] = {}
        node = node[name]
        if not isinstance(node, dict):
            return False
    if node.get(path[-1]) is None:
        node[path[-1]] = value
    return node[path[-1]] is value


def _expand_default(path: ParameterPath, value: Any, root: Json) -> Iterator[tuple[ParameterPath, Any]]:
    """Yield the defaults of an object's properties separately, since TOML parses `a.b = 1` as `a = { b = 1 }`."""
    is_nested = (
        isinstance(value, dict) and value and value.keys() <= get_properties(get_schema_at(root, path), root).keys()
    )
    if is_nested and not any(find_defaults(root, path)):
        for name, item in value.items():
            yield from _expand_default((*path, name), item, root)
    else:
        yield path, value


def _is_default_needed(root: Json, path: ParameterPath, value_mapping: Mapping[str, Any], value: object) -> bool:
    """Return whether the parameter at `path` accepts `value`, and would not get that value if it were omitted."""
    if not accepts_default(root, path, value_mapping, value):
        return False
    value = TypeCoercer(root).coerce(map_value(value_mapping, value), find_parameter_schema(root, path))
    is_default = set(map(get_value_key, find_defaults(root, path))) == {get_value_key(value)}
    return not is_default or path[-1] in get_required_names(root, path[:-1])


def _needs_empty_parent(root: Json, path: ParameterPath) -> bool:
    """Return whether `path` is a key of a required map. A call that omits the key must still send the empty map."""
    is_required = path[0] in get_required_names(root, ()) and not get_required_names(root, path[:1])
    is_object = any(branch.type == "object" for branch in flatten_schema_or_any(get_schema_at(root, path[:1]), root))
    return is_required and is_object and find_map_value_schema(root, path) is not None


def _filter_value_mappings(
    values: Mapping[ParameterPath, Mapping[str, Any]], root: Json
) -> dict[ParameterPath, dict[str, Any]]:
    """Return the items of `values` whose old value the input schema `root` no longer accepts."""
    effective = {}
    for path, mapping in values.items():
        is_accepted = build_value_check(root, path)
        rejected = {old: new for old, new in mapping.items() if not is_accepted(old)}
        # An empty mapping requests only type coercion.
        if find_parameter_schema(root, path) is not None and (rejected or not mapping):
            effective[path] = rejected
    return effective


def parse_mapping_key(text: str) -> list[object]:
    """Return `text` and its JSON value, if any: mapping keys are strings, so "true" may mean `true`."""
    with suppress(ValueError):
        return [text, json.loads(text)]
    return [text]
