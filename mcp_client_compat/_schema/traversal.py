"""Traversal of input schemas and of a call's arguments.

A path is the property names from the root to a parameter. Arrays and unions add no segment to it.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import unquote

from pydantic_core import to_jsonable_python

from mcp_client_compat._protocol.wire import Json, as_array, as_object

type ParameterPath = tuple[str, ...]

UNION_KEYWORDS = ("anyOf", "oneOf")
_ARRAY_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")
_MAX_PATH_LENGTH = 32
# A few shared `$ref`s can describe exponentially many paths, so `iter_parameters` limits repeats. A repeat is another
# path to a property that was already visited. Its cost is the number of subschemas of that property.
_MAX_REPEAT_COST = 5_000
_MAX_REPEAT_COST_PER_PROPERTY = 60


def resolve_ref(reference: object, root: Any) -> Any:
    """Return the target of the `$ref` value `reference` within `root`, or `None`. A remote target is never fetched."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    node = root
    for escaped in unquote(reference).split("/")[1:]:
        segment = escaped.replace("~1", "/").replace("~0", "~")
        if isinstance(node, list) and _ARRAY_INDEX.fullmatch(segment) and int(segment) < len(node):
            node = node[int(segment)]
        else:
            node = as_object(node).get(segment)
    return node


def find_referrers(value: object) -> Iterator[Json]:
    """Yield each object in `value` that has a `$ref`. No reference is followed."""
    queue = [value]
    for node in queue:
        if isinstance(node, dict):
            if isinstance(node.get("$ref"), str):
                yield node
            queue.extend(node.values())
        elif isinstance(node, list):
            queue.extend(node)


def collect_subschemas(
    schema: object,
    root: Json,
    keywords: tuple[str, ...] = ("allOf", *UNION_KEYWORDS, "items"),
    limit: int | None = None,
) -> list[Json]:
    """Return `schema` and each schema that it includes by `$ref` or by one of `keywords`, up to `limit`."""
    subschemas: dict[int, Json] = {}
    queue = [schema]
    for node in islice(queue, limit):
        if isinstance(node, dict) and id(node) not in subschemas:
            subschemas[id(node)] = node
            if "$ref" in node:
                queue.append(resolve_ref(node["$ref"], root))
            for keyword in keywords:
                if included := node.get(keyword):
                    queue.extend(as_array(included) or [included])
    return list(subschemas.values())


def get_properties(schema: object, root: Json) -> Json:
    """Return the properties that `schema` declares in any of its branches."""
    return {
        name: child
        for part in collect_subschemas(schema, root)
        for name, child in as_object(part.get("properties")).items()
    }


def iter_parameters(root: Json) -> Iterator[tuple[ParameterPath, Json, Json]]:
    """Yield each parameter's path, schema and sibling properties, breadth first. A cycle is followed once."""
    queue: list[tuple[ParameterPath, Json, tuple[int, ...]]] = [((), root, ())]
    properties_by_definition: dict[object, Json] = {}
    visited_ids: set[int] = set()
    repeat_cost = 0

    def can_repeat() -> bool:
        return repeat_cost < min(_MAX_REPEAT_COST, _MAX_REPEAT_COST_PER_PROPERTY * len(visited_ids))

    for path, schema, ancestor_ids in queue:
        # Parameters that refer to one definition have the same properties.
        included = [schema.get(keyword) for keyword in ("$ref", "allOf", *UNION_KEYWORDS, "items")]
        definition_key = repr(included), id(schema.get("properties"))
        if definition_key not in properties_by_definition:
            properties_by_definition[definition_key] = get_properties(schema, root)
        elif not can_repeat():
            continue
        siblings = properties_by_definition[definition_key]
        for name, child in siblings.items():
            is_repeat = id(child) in visited_ids
            if not isinstance(child, dict) or (is_repeat and (id(child) in ancestor_ids or not can_repeat())):
                continue
            repeat_cost += len(collect_subschemas(child, root)) if is_repeat else 0
            visited_ids.add(id(child))
            yield (*path, name), child, siblings
            if len(path) + 1 < _MAX_PATH_LENGTH:
                queue.append(((*path, name), child, (*ancestor_ids, id(child))))


def collect_enum_values(schema: object, root: Json) -> list[Any]:
    """Return the `enum` and `const` values in every branch and array item of `schema`."""
    return [value for part in collect_subschemas(schema, root) for value in get_enum_values(part) or ()]


def get_enum_values(schema: Json) -> list[Any] | None:
    """Return the values in the `const` or `enum` keyword of `schema`, or `None` if it has neither."""
    if "const" in schema:
        return [schema["const"]]
    return schema["enum"] if isinstance(schema.get("enum"), list) else None


def iter_argument_values(arguments: Json, dotted_path: str) -> Iterator[object]:
    """Yield the values in `arguments` at `dotted_path`; for an array, both the array and its items."""
    relevant = {name: arguments[name] for name in (dotted_path, dotted_path.partition(".")[0]) if name in arguments}
    # The SDK has not yet serialized enums, tuples and models to JSON.
    return _iter_values_at(to_jsonable_python(relevant, fallback=repr), dotted_path) if relevant else iter(())


def _iter_values_at(node: object, dotted_path: str) -> Iterator[object]:
    if isinstance(node, list):
        for item in node:
            yield from _iter_values_at(item, dotted_path)
    elif isinstance(node, dict):
        if dotted_path in node:  # Also finds a name with a dot in it.
            yield node[dotted_path]
            yield from as_array(node[dotted_path])
        elif "." in dotted_path:
            head, rest = dotted_path.split(".", 1)
            yield from _iter_values_at(node.get(head), rest)
