"""Merging of several input schemas into one object schema, since model providers reject a union at the root."""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from mcp_client_compat._protocol.wire import Json, as_array, as_object
from mcp_client_compat._schema.traversal import collect_subschemas, find_referrers, resolve_ref


def merge_object_schemas(schemas: Sequence[Json]) -> Json:
    """Return an object schema with the properties of all `schemas`.

    A property is required only if every one of `schemas` requires it.
    """
    variants_by_name: defaultdict[str, list[Any]] = defaultdict(list)
    definitions: Json = {}
    required_names = []
    for schema in map(deepcopy, schemas):
        parts = collect_subschemas(schema, schema, ("allOf",))
        required_names.append([name for part in parts for name in as_array(part.get("required"))])
        properties = [as_object(part.get("properties")) for part in collect_subschemas(schema, schema)]
        _move_definitions(properties, schema, definitions)
        for name, child in (item for declared in properties for item in declared.items()):
            if child not in variants_by_name[name]:
                variants_by_name[name].append(child)
    merged = {
        "type": "object",
        "properties": {
            name: items[0] if len(items) == 1 else {"anyOf": items} for name, items in variants_by_name.items()
        },
        "required": [name for name in variants_by_name if all(name in names for names in required_names)],
    }
    return merged | {"$defs": definitions} if definitions else merged


def _move_definitions(node: object, root: Json, definitions: Json) -> None:
    """Copy the target of each `$ref` in `node` from `root` to `definitions`, and point the `$ref` at the copy."""
    original = deepcopy(root)
    names: dict[str, str] = {}
    queue = [node]
    for schema in queue:
        for referrer in list(find_referrers(schema)):
            reference = referrer["$ref"]
            if reference not in names and (target := resolve_ref(reference, original)) is not None:
                names[reference] = name = f"Merged{len(definitions) + 1}"
                definitions[name] = deepcopy(target)
                queue.append(definitions[name])
            if reference in names:
                referrer["$ref"] = f"#/$defs/{names[reference]}"
