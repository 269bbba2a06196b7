"""Validation of a call's arguments against the tool's input schema."""

from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry

from mcp_client_compat._protocol.wire import Json, format_value
from mcp_client_compat._schema.output_validator import find_schema_error

_PROPERTY_NAME_KEYWORDS = frozenset({"required", "additionalProperties", "dependentRequired", "unevaluatedProperties"})
"""The error messages of `jsonschema` for these keywords quote only property names, and never a value."""


def describe_invalid_arguments(schema: Json, arguments: Json) -> str | None:
    """Return why `schema` rejects `arguments`, without quoting an argument's value.

    Return `None` if the arguments are valid, or if `schema` itself is invalid.
    """
    if find_schema_error(schema):
        return None
    error = best_match(validator_for(schema)(schema, registry=Registry()).iter_errors(arguments))
    if error is None:
        return None
    path = ".".join(map(str, error.absolute_path))
    if error.validator in _PROPERTY_NAME_KEYWORDS:
        return f"in {path!r}, {error.message}" if path else error.message
    location = repr(path) if path else "the object"
    return f"{location} does not satisfy {error.validator} = {format_value(error.validator_value)[:100]}"
