"""The parameters of a tool, with the properties that ranking and activation compare."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._protocol.wire import Json, as_array, as_object, as_text
from mcp_client_compat._schema.flattener import Flattener
from mcp_client_compat._schema.renames import MAX_SUBSCHEMAS
from mcp_client_compat._schema.traversal import (
    ParameterPath,
    collect_subschemas,
    get_enum_values,
    get_properties,
    iter_parameters,
)
from mcp_client_compat._utils.words import normalize_word, split_words

_MAX_DESCRIPTION_LENGTH = 20_000
_ARGUMENT_NOUNS = frozenset({"argument", "arg", "parameter", "param", "input", "payload"})


class Tool:
    """A tool definition with its parsed parameters."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.name = definition.name
        self.schema = definition.input_schema
        self.description = as_text(definition.data.get("description"))[:_MAX_DESCRIPTION_LENGTH]

    @cached_property
    def flattener(self) -> Flattener:
        return Flattener(self.schema)

    @cached_property
    def parameters(self) -> dict[ParameterPath, Parameter]:
        """The parameters at every depth, breadth first."""
        parameters: dict[ParameterPath, Parameter] = {}
        for path, schema, _ in iter_parameters(self.schema):
            parameters[path] = Parameter(self, path, schema, parameters.get(path[:-1]))
        return parameters

    @cached_property
    def top_level_parameters(self) -> dict[str, Parameter]:
        properties = get_properties(self.schema, self.schema)
        return {name: Parameter(self, (name,), as_object(schema), None) for name, schema in properties.items()}

    @cached_property
    def parameter_names_and_values(self) -> frozenset[str]:
        """The names and the enum values of the top-level parameters."""
        values = (value for parameter in self.top_level_parameters.values() for value in parameter.enum_values)
        return self.definition.parameter_names.union(map(as_text, values))

    @cached_property
    def required_names(self) -> frozenset[str]:
        return _collect_required_names(self.schema, self.schema)


@dataclass(frozen=True, eq=False)
class Parameter:
    """One parameter of `tool`. `parent` is the enclosing parameter, if it is nested."""

    tool: Tool
    path: ParameterPath
    schema: Json
    parent: Parameter | None

    def __str__(self) -> str:
        return f"'{self.dotted_path}'"

    @property
    def dotted_path(self) -> str:
        return ".".join(self.path)

    @cached_property
    def spaced_name(self) -> str:
        """The last path segment, as space-separated lowercase words: "per page" for `perPage`."""
        return " ".join(split_words(self.path[-1]))

    @cached_property
    def name_words(self) -> frozenset[str]:
        """The words of `spaced_name`, each in its singular form and as its canonical synonym."""
        return frozenset(map(normalize_word, self.spaced_name.split()))

    @cached_property
    def subschemas(self) -> list[Json]:
        """The parameter's schema, and each schema that it includes by `$ref`, `allOf`, a union or `items`.

        A nested parameter has at most `MAX_SUBSCHEMAS`. A top-level parameter has no limit, because it may be a
        discriminator with one union branch for each value.
        """
        return collect_subschemas(self.schema, self.tool.schema, limit=MAX_SUBSCHEMAS if self.parent else None)

    @cached_property
    def description(self) -> str:
        """The schema's description, or else the parameter's entry in a docstring-style tool description."""
        if text := next(filter(None, (as_text(part.get("description")) for part in self.subschemas)), ""):
            return text[:_MAX_DESCRIPTION_LENGTH]
        if self.path[-1] not in self.tool.description:
            return ""
        name = re.escape(self.path[-1])
        # Match an entry such as "limit (int): text", "- `limit` - text" or ":param limit: text", with any lines that
        # continue it at a deeper indentation.
        heading = rf"^([ \t]*)[*`-]* ?[*`]*(?::param |[Aa]rgs: )?{name}[`*]*(?: \(.*?\))?(?::| -)\s+"
        match = re.search(rf"(?m){heading}(.+(?:\n\1[ \t]+.+)*)", self.tool.description)
        return match[2] if match else ""

    @cached_property
    def searchable_text(self) -> str:
        """The name, the description and the `format` keyword."""
        formats = (as_text(part.get("format")) for part in self.subschemas if "format" in part)
        return "\n".join([self.spaced_name, self.description, *formats]).replace("date-time", "ISO 8601")

    @cached_property
    def types(self) -> frozenset[str]:
        """The JSON types other than null."""
        return frozenset(branch.type for branch in self.tool.flattener.flatten_or_any(self.schema)) - {"null"}

    @cached_property
    def enum_values(self) -> list[Any]:
        return [value for part in self.subschemas for value in get_enum_values(part) or ()]

    @cached_property
    def default(self) -> Any:
        """The value of the `default` keyword, or `None`."""
        schemas = collect_subschemas(self.schema, self.tool.schema, ("allOf", "anyOf", "oneOf"), MAX_SUBSCHEMAS)
        return next((schema["default"] for schema in schemas if schema.get("default") is not None), None)

    @property
    def maximum(self) -> object:
        """The value of the `maximum` keyword, or `None`."""
        return next((part["maximum"] for part in self.subschemas if "maximum" in part), None)

    @property
    def is_numeric(self) -> bool:
        return not self.types.isdisjoint({"integer", "number"})

    @property
    def is_fraction(self) -> bool:
        """Whether it is a number whose maximum is 1."""
        return self.maximum == 1 and "number" in self.types

    @cached_property
    def has_properties(self) -> bool:
        return any(part.get("properties") for part in self.subschemas)

    @property
    def is_open_object(self) -> bool:
        """Whether it is an object that declares no property and accepts any."""
        is_closed = any(part.get("additionalProperties") is False for part in self.subschemas)
        is_object = any(part.get("type") in ("object", ["object", "null"]) for part in self.subschemas)
        return is_object and "array" not in self.types and not self.has_properties and not is_closed

    @property
    def holds_arguments(self) -> bool:
        """Whether it is an open object with a name such as `arguments` or `params`, and so can hold any arguments."""
        return not self.name_words.isdisjoint(_ARGUMENT_NOUNS) and self.is_open_object

    @cached_property
    def required_names(self) -> frozenset[str]:
        """The names of its required properties."""
        return _collect_required_names(self.schema, self.tool.schema)

    @property
    def is_required(self) -> bool:
        return self.path[-1] in (self.parent or self.tool).required_names


def _collect_required_names(schema: Json, root: Json) -> frozenset[str]:
    parts = collect_subschemas(schema, root, keywords=("allOf", "items"))
    return frozenset(as_text(name) for part in parts for name in as_array(part.get("required")))
