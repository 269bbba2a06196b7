"""Lookup of one parameter in an input schema, and validation of one value against it."""

from typing import Any

from mcp_client_compat._protocol.wire import Json, as_object
from mcp_client_compat._schema.branch_index import BranchIndex
from mcp_client_compat._schema.branches import Branch
from mcp_client_compat._schema.flattener import Flattener
from mcp_client_compat._schema.traversal import ParameterPath, collect_subschemas, get_properties


def parse_path(root: Json, dotted_path: str) -> ParameterPath:
    """Return the segments of `dotted_path`. A property of `root` whose name contains a dot is one segment."""
    return (dotted_path,) if dotted_path in get_properties(root, root) else tuple(dotted_path.split("."))


def get_schema_at(root: Json, path: ParameterPath) -> Any:
    """Return the schema of the parameter at `path`, or `None` if there is no such parameter."""
    schemas = collect_schemas_at(root, path)
    return schemas[-1] if schemas else None


def collect_schemas_at(root: Json, path: ParameterPath) -> list[Any]:
    """Return each schema that declares the parameter at `path`. Each branch of a union may declare it separately."""
    schemas: list[Any] = [root]
    for name in path:
        parents = collect_subschemas({"anyOf": schemas}, root)
        children = (as_object(parent.get("properties")).get(name) for parent in parents)
        schemas = [child for child in children if child is not None]
    return schemas


def flatten_schema_or_any(schema: object, root: Json) -> list[Branch]:
    """Return the branches of `schema`. If it is too complex, allow any value and leave validation to the server."""
    return list(Flattener(root).flatten_or_any(schema))


def accepts_value(branches: list[Branch], value: object) -> bool:
    """Return whether one of `branches` allows `value` by its type, enum and constraints. Children are not validated."""
    return BranchIndex(branches).accepts_value(value)
