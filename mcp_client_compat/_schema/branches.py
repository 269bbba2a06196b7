"""The normal form of a schema: a list of single-type branches, which is the same for equivalent notations."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mcp_client_compat._protocol.wire import Json, as_array, as_object
from mcp_client_compat._schema.traversal import get_enum_values

JSON_TYPES = ("object", "array", "string", "number", "boolean", "null")
_FINITE_TYPES: dict[str, list[Any]] = {"null": [None], "boolean": [False, True]}


class SchemaTooComplexError(Exception):
    """A schema cannot be flattened or compared. The message gives the reason."""


@dataclass
class StepLimit:
    """The work limit of a comparison. A step is one pair of branches, and takes about 20 microseconds."""

    remaining_steps: int = 5_000
    """`find_incompatibilities` adds steps in proportion to the size of its schemas."""

    def consume_steps(self, steps: int) -> None:
        """Subtract `steps`, and raise `SchemaTooComplexError` if the limit is exceeded."""
        self.remaining_steps -= steps
        if self.remaining_steps < 0:
            raise SchemaTooComplexError("it is too large to compare")


@dataclass(frozen=True, eq=False)
class Branch:
    """One alternative of a schema, with a single JSON `type` and all the `keywords` that constrain it."""

    type: str
    keywords: Json
    flatten: Callable[[object], Sequence[Branch]]
    """Returns the branches of a subschema of `keywords`."""
    is_from_one_of: bool
    """Whether the branch is from a `oneOf`, which rejects a value that matches two branches."""

    @cached_property
    def values(self) -> dict[str, Any] | None:
        """Maps the `get_value_key` of each allowed value to that value. `None` if the values are not enumerable."""
        enum_values = get_enum_values(self.keywords)
        if enum_values is None:
            enum_values = _FINITE_TYPES.get(self.type)
        if enum_values is None:
            return None
        return {get_value_key(value): value for value in enum_values if is_subtype(get_json_type(value), self.type)}

    @property
    def properties(self) -> Json:
        return as_object(self.keywords.get("properties")) if self.type == "object" else {}

    @cached_property
    def discriminators(self) -> dict[str, set[str]]:
        """Maps each required property that has `enum` or `const` values to the `get_value_key` of each of those values.

        Such a property, like `kind` in `{"kind": "circle"}`, can identify a member of a union.
        """
        discriminators = {}
        for name in self.properties.keys() & map(str, as_array(self.keywords.get("required"))):
            try:
                branches = self.flatten(self.properties[name])
            except SchemaTooComplexError:
                continue
            if all(get_enum_values(branch.keywords) is not None for branch in branches):
                discriminators[name] = {value_key for branch in branches for value_key in branch.values or ()}
        return discriminators

    def find_disjoint_discriminator(self, other: Branch) -> str | None:
        """Return the name of a discriminator whose values here and in `other` are disjoint, or `None`."""
        disjoint_names = (
            name
            for name, value_keys in self.discriminators.items()
            if value_keys.isdisjoint(other.discriminators.get(name, value_keys))
        )
        return min(disjoint_names, default=None)


def get_value_key(value: object) -> str:
    """Return a string that is equal for values that JSON Schema treats as equal, such as 1 and 1.0."""
    text = to_canonical_json(value)
    if isinstance(value, float | list | dict):
        return to_canonical_json(json.loads(text, parse_float=_parse_number))
    return text


def _parse_number(text: str) -> int | float:
    return int(number) if (number := float(text)).is_integer() else number


def get_json_type(value: object) -> str:
    match value:
        case bool():
            return "boolean"
        case int() | float():
            return "integer" if value % 1 == 0 else "number"
        case str():
            return "string"
        case None:
            return "null"
        case list():
            return "array"
    return "object"


def is_subtype(subtype: str, supertype: str) -> bool:
    return subtype == supertype or (subtype, supertype) == ("integer", "number")


def to_canonical_json(value: object) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)
