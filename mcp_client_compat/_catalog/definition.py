"""The definition of one listed tool, prompt, resource or resource template."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from mcp_client_compat._deprecation.markers import may_contain_notice
from mcp_client_compat._protocol.wire import Json, as_array, as_object, as_text, get_fastmcp_meta
from mcp_client_compat._schema.traversal import collect_subschemas, get_properties
lazy from mcp_client_compat._schema.output_validator import OutputValidator

_UNDECLARED_PROPERTY_KEYWORDS = ("additionalProperties", "unevaluatedProperties")


@dataclass(frozen=True, eq=False)
class Definition:
    """A validated definition with lazily derived data.

    Instances compare by identity. A refresh reuses the instance of an unchanged definition, and so its cached data.
    """

    name: str
    data: Json
    """The definition after `repair_definition`. Application code only ever receives a copy."""
    encoded_json: bytes
    """The definition as the server sent it, before repair."""
    output_schema_error: str | None = None
    """Why the server's output schema was removed from `data`."""

    @cached_property
    def may_contain_notice(self) -> bool:
        return may_contain_notice(self.encoded_json)

    @cached_property
    def input_schema(self) -> Json:
        """A tool's input schema, or a prompt's arguments in the same form."""
        if "inputSchema" in self.data:
            return as_object(self.data["inputSchema"])
        arguments = map(as_object, as_array(self.data.get("arguments")))
        return {"properties": {as_text(argument.get("name")): argument for argument in arguments}}

    @cached_property
    def parameter_names(self) -> frozenset[str]:
        return frozenset(get_properties(self.input_schema, self.input_schema))

    @cached_property
    def accepts_any_argument(self) -> bool:
        """Whether the input schema explicitly accepts properties that it does not declare."""
        return any(
            part.get("patternProperties")
            or any(
                isinstance(value := part.get(keyword), dict) or value is True
                for keyword in _UNDECLARED_PROPERTY_KEYWORDS
            )
            for part in collect_subschemas(self.input_schema, self.input_schema)
        )

    @cached_property
    def is_read_only(self) -> bool:
        return as_object(self.data.get("annotations")).get("readOnlyHint") is True

    @cached_property
    def has_header_parameters(self) -> bool:
        """Whether some arguments may have to be repeated in HTTP headers."""
        return b"x-mcp-header" in self.encoded_json

    @cached_property
    def output_validator(self) -> OutputValidator | None:
        schema = self.data.get("outputSchema")
        return OutputValidator(self.name, schema) if isinstance(schema, dict) else None

    @cached_property
    def fastmcp_version(self) -> str | None:
        """The FastMCP version that this definition describes."""
        return as_text(get_fastmcp_meta(self.data.get("_meta")).get("version")) or None

    @cached_property
    def fastmcp_versions(self) -> list[str]:
        """All FastMCP versions that the server has under this name, without duplicates."""
        versions = as_array(get_fastmcp_meta(self.data.get("_meta")).get("versions"))
        return [version for version in dict.fromkeys([self.fastmcp_version, *map(as_text, versions)]) if version]


def count_changed_bytes(old: Mapping[str, Definition], new: Mapping[str, Definition]) -> int:
    """Return the encoded size of the definitions in `new` that are not in `old`."""
    return sum(len(definition.encoded_json) for name, definition in new.items() if old.get(name) is not definition)


def is_same_json(first: object, second: object) -> bool:
    """Return whether two JSON values are equal, ignoring key order. Unlike with `==`, `true` differs from `1`."""
    return first == second and json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
