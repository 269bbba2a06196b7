"""A `[[samples]]` table for the user to paste, generated from a tool's input schema."""

from collections.abc import Iterable
from typing import Any

import tomlkit

from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._protocol.wire import Json, as_array, as_object
from mcp_client_compat._schema.lookup import flatten_schema_or_any
from mcp_client_compat._tooling.lockfile_diff import LockfileDiff

_MAX_DEPTH = 6


def suggest_sample_table(diff: LockfileDiff, tool_names: Iterable[str]) -> str | None:
    """Return the TOML of a sample for one of `tool_names` that is read-only and has no sample, or `None`.

    The tool with the fewest required parameters is selected, since it needs the least editing.
    """
    definitions = diff.new_catalog.definitions
    candidates = [
        definitions[name]
        for name in set(tool_names) - diff.tools_with_samples
        if name in definitions and definitions[name].is_read_only and not diff.new_catalog.is_filtered_out(name)
    ]
    if not candidates:
        return None
    definition = min(candidates, key=_rank_definition)
    server = diff.server
    table_path = [
        *(server.settings_file.table_path if server.settings_file else ()),
        *(("servers", server.settings_table_name) if server.settings_table_name else ()),
        "samples",
    ]
    fields: Json = {"tool": definition.name}
    if arguments := as_object(_make_example_value(definition.input_schema, definition.input_schema, "", _MAX_DEPTH)):
        fields["arguments"] = tomlkit.inline_table()
        fields["arguments"].update(arguments)
    return f"[[{tomlkit.key(table_path).as_string()}]]\n{tomlkit.dumps(fields)}"


def _rank_definition(definition: Definition) -> tuple[int, str]:
    return len(as_array(definition.input_schema.get("required"))), definition.name


def _make_example_value(schema: object, root: Json, name: str, remaining_depth: int) -> Any:
    """Return a value for the parameter `name`: a scalar from its `schema`, or else a placeholder."""
    branches = [branch for branch in flatten_schema_or_any(schema, root) if branch.type != "null"]
    # Of the alternatives in a union, prefer a string, whose placeholder can name the parameter.
    branch = min(branches, key=lambda branch: branch.type != "string", default=None)
    keywords = (branch.keywords if branch else {}) | as_object(schema)
    example_values = [keywords.get("const"), keywords.get("default")]
    example_values += [*as_array(keywords.get("examples")), *as_array(keywords.get("enum"))]
    scalars = [value for value in example_values if isinstance(value, str | int | float)]
    if scalars and not (branch and branch.type == "object"):  # A scalar `default` of an object is invalid.
        return scalars[0]
    match branch.type if branch and remaining_depth else "string":
        case "object":
            properties = as_object(keywords.get("properties"))
            required = map(str, as_array(keywords.get("required")))
            return {
                key: _make_example_value(properties.get(key, {}), root, key, remaining_depth - 1) for key in required
            }
        case "array":
            return [_make_example_value(keywords.get("items", {}), root, name, remaining_depth - 1)]
        case "integer" | "number":
            return minimum if isinstance(minimum := keywords.get("minimum"), int | float) else 1
        case "boolean":
            return False
    return f"<{name}>"
