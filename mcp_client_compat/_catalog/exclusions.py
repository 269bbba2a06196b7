"""Exclusions that apply to the successor of an excluded tool, and their effect on calls and definitions.

A discriminator is a parameter that selects one operation of a merged tool, such as `action` in `action = "delete"`.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from pydantic import BaseModel, ConfigDict

from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._config.settings import matches_any
from mcp_client_compat._protocol.wire import Json, as_array, as_object, format_value
from mcp_client_compat._schema.lookup import get_schema_at, parse_path
from mcp_client_compat._schema.traversal import collect_subschemas, iter_argument_values, resolve_ref


class ExclusionTarget(BaseModel):
    """A refused tool. If `set` is not empty, only calls with all of its discriminator values are refused."""

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    to: str
    set: Json = {}


class ExclusionRecord(BaseModel):
    """The lockfile record of a tool that the server renamed or merged. It applies while `exclude` matches the tool."""

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    definition: Json
    """The removed tool's last definition. It is needed to find new successors if the recorded ones are removed too."""
    successors: list[ExclusionTarget]


@dataclass(frozen=True)
class MovedExclusion:
    """An exclusion that has moved from the removed tool `source` to its successor `tool`."""

    source: Definition = field(compare=False)
    """The removed tool that `pattern` matches."""
    pattern: str
    """The item of the `exclude` setting."""
    tool: str
    discriminators: Mapping[str, object]
    """The refused argument values by dotted path. Empty if all calls to `tool` are refused."""
    is_recorded: bool
    """Whether the lockfile has this exclusion."""

    def describe(self) -> str:
        values = " and ".join(f"{path} = {value!r}" for path, value in self.discriminators.items())
        successor = f"{self.tool!r} with {values}" if values else repr(self.tool)
        return (
            f"{successor} is the successor of the excluded tool {self.source.name!r}, "
            f"and is refused until {self.pattern!r} is removed from the exclude setting"
        )

    def matches_arguments(self, arguments: Json, schema: Json) -> bool:
        """Return whether `arguments` has all of the refused discriminator values.

        An omitted or null discriminator takes its default in `schema`. Case is ignored, because some servers ignore it.
        """
        for path, refused_value in self.discriminators.items():
            values = [value for value in iter_argument_values(arguments, path) if value is not None]
            if not values:
                parameter = get_schema_at(schema, parse_path(schema, path))
                values = [
                    subschema["default"]
                    for subschema in collect_subschemas(parameter, schema)
                    if "default" in subschema
                ]
            if _normalize_value(refused_value) not in map(_normalize_value, values):
                return False
        return True


def _normalize_value(value: object) -> str:
    return format_value(value).strip().casefold()


def create_records(exclusions: Iterable[MovedExclusion], patterns: Collection[str]) -> dict[str, ExclusionRecord]:
    """Return the lockfile records of `exclusions`, by the name of the removed tool.

    `patterns` is the `exclude` setting. The full definition is recorded for a tool that matches it, and only the
    name and the annotations for any other tool.
    """
    records: dict[str, ExclusionRecord] = {}
    for exclusion in exclusions:
        source = exclusion.source
        definition = source.data
        if not matches_any(source.name, patterns):
            definition = {key: definition[key] for key in ("name", "annotations") if key in definition}
            definition["inputSchema"] = {"type": "object"}
        record = records.setdefault(source.name, ExclusionRecord(definition=definition, successors=[]))
        record.successors.append(ExclusionTarget(to=exclusion.tool, set=dict(exclusion.discriminators)))
    return records


def remove_refused_values(definition: Json, exclusions: Iterable[MovedExclusion]) -> Json:
    """Copy `definition`, removing each value that `exclusions` refuse from the `enum` of its top-level parameter."""
    schema = as_object(definition.get("inputSchema"))
    for exclusion in exclusions:
        if len(exclusion.discriminators) != 1:  # Only the combination is refused, so each value must stay in its enum.
            continue
        ((name, refused_value),) = exclusion.discriminators.items()
        properties = as_object(schema.get("properties"))
        parameter = as_object(properties.get(name))
        parameter = as_object(resolve_ref(parameter.get("$ref"), schema)) | parameter
        values = as_array(parameter.get("enum"))
        if refused_value in values and len(values) > 1:
            parameter = {key: value for key, value in parameter.items() if key not in ("$ref", "enumDescriptions")}
            parameter["enum"] = [value for value in values if value != refused_value]
            if parameter.get("default") == refused_value:
                del parameter["default"]
            schema = {**schema, "properties": {**properties, name: parameter}}
    return {**definition, "inputSchema": schema}
