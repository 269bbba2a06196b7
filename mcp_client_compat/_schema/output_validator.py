"""Fast validation of structured output that never accepts what the SDK's validator would reject.

The SDK validates with `jsonschema`, which takes most of a structured call's time. `jsonschema-rs` is a hundred
times faster, so it runs first. Content that it rejects goes to `jsonschema`, which determines the result and the
error message. Where the two differ, the keyword is overridden with Python's semantics or the fast validator is
skipped.
"""

import json
import math
import re
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import jsonschema_rs

# Importing `jsonschema` takes a tenth of a second, so the SDK defers it too.
lazy from jsonschema import SchemaError
lazy from jsonschema.exceptions import best_match
lazy from jsonschema.validators import validator_for
lazy from referencing import Registry
lazy from referencing.exceptions import Unresolvable
lazy from referencing.jsonschema import DRAFT202012, specification_with

from mcp_client_compat._protocol.wire import Json, encode_json

# `jsonschema` recognizes exactly these `$schema` values, and reads any other as 2020-12. `jsonschema-rs` also
# recognizes other spellings, and has no draft 3.
_VALIDATOR_CLASSES: dict[str, Any] = {
    "http://json-schema.org/draft-03/schema": None,
    "http://json-schema.org/draft-04/schema": jsonschema_rs.Draft4Validator,
    "http://json-schema.org/draft-06/schema": jsonschema_rs.Draft6Validator,
    "http://json-schema.org/draft-07/schema": jsonschema_rs.Draft7Validator,
    "https://json-schema.org/draft/2019-09/schema": jsonschema_rs.Draft201909Validator,
    "https://json-schema.org/draft/2020-12/schema": jsonschema_rs.Draft202012Validator,
}
# The two validators differ on these keywords (`$schema` only below the root), and an override cannot align them.
_UNSUPPORTED_KEYWORD = re.compile(rb'"(?:patternProperties|\$dynamicRef|\$recursiveRef|\$schema)":')
_NUMERIC_KEYWORDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
# Under these keywords, a failed subschema or comparison can make the instance valid.
_NEGATING_KEYWORDS = frozenset({"not", "oneOf", "if", "maxContains", "uniqueItems"})


class _IgnoredKeyword:
    """A `jsonschema-rs` override for a keyword that `jsonschema` does not enforce."""

    def __init__(self, parent_schema: Json, value: object, schema_path: object) -> None:
        pass

    def validate(self, instance: object) -> None:
        """Accept every `instance`, as `jsonschema` does."""


class _PythonPattern:
    """The `pattern` keyword, with the semantics of Python's `re`."""

    def __init__(self, parent_schema: Json, value: str, schema_path: object) -> None:
        self._pattern = re.compile(value)

    def validate(self, instance: object) -> None:
        if isinstance(instance, str) and not self._pattern.search(instance):
            raise ValueError("does not match")


class _PythonMultipleOf:
    """The `multipleOf` keyword, with the floating-point semantics of `jsonschema`."""

    def __init__(self, parent_schema: Json, value: float, schema_path: object) -> None:
        self._divisor = value

    def validate(self, instance: object) -> None:
        if isinstance(instance, int | float) and not isinstance(instance, bool):
            # Division in binary floating point: to `jsonschema`, 0.3 is no multiple of 0.1.
            remainder = instance / self._divisor % 1 if isinstance(self._divisor, float) else instance % self._divisor
            if math.isnan(remainder):  # The quotient overflowed.
                remainder = Fraction(instance) % Fraction(self._divisor) != 0
            if remainder:
                raise ValueError("is not a multiple")


class OutputValidator:
    """Validates one tool's structured content, with the SDK's results and messages. A `$ref` is never fetched."""

    def __init__(self, tool: str, schema: Json) -> None:
        self._tool = tool
        self._schema = schema

    def validate(self, content: Any, *, is_present: bool) -> None:
        """Raise `RuntimeError`, as the SDK does, unless `content` is valid."""
        if not is_present:
            raise RuntimeError(f"Tool {self._tool} has an output schema but did not return structured content")
        try:
            if self._fast_validator(content):
                return
        except ValueError:  # `jsonschema-rs` does not support a Python type in `content`.
            pass
        self._validate_like_sdk(content)

    @cached_property
    def _fast_validator(self) -> Callable[[Any], bool]:
        if (is_valid := _compile_fast_validator(self._schema)) is None:
            return lambda content: False
        if _may_accept_non_finite(self._schema):
            return lambda content: is_valid(content) and not _contains_non_finite(content)
        return is_valid

    @cached_property
    def _sdk_validator(self) -> Any:
        return _compile_sdk_validator(self._schema)

    def _validate_like_sdk(self, content: Any) -> None:
        if (error := best_match(self._sdk_validator.iter_errors(content))) is not None:
            raise RuntimeError(f"Invalid structured content returned by tool {self._tool}: {error}") from error


def find_schema_error(schema: Json) -> str | None:
    """Return why the SDK's validator would fail on `schema` itself for any content, or `None`."""
    if _compile_fast_validator(schema):
        return None
    try:
        _compile_sdk_validator(schema).check_schema(schema)
        root = specification_with(schema.get("$schema", ""), default=DRAFT202012).create_resource(schema)
        queue = [(root, Registry().resolver_with_root(root))]
        for resource, resolver in queue:
            if isinstance(resource.contents, dict):
                if isinstance(reference := resource.contents.get("$ref"), str):
                    resolver.lookup(reference)
                queue += [(inner, resolver.in_subresource(inner)) for inner in resource.subresources()]
    except SchemaError as error:
        return error.message
    except Unresolvable as error:
        return f"the $ref {error.ref!r} cannot be resolved"
    except AttributeError, TypeError, ValueError:  # `referencing` does not validate the types of keywords.
        return "it is not a schema"
    return None


def _compile_fast_validator(schema: Json) -> Callable[[Any], bool] | None:
    """Return a `jsonschema-rs` predicate for `schema`, or `None` if it could disagree with `jsonschema`."""
    body = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    dialect = schema.get("$schema", "")
    if not isinstance(dialect, str) or _UNSUPPORTED_KEYWORD.search(encode_json(body)) or _contains_non_finite(body):
        return None
    keywords: dict[str, Any] = {
        "pattern": _PythonPattern,
        "multipleOf": _PythonMultipleOf,
        "contentEncoding": _IgnoredKeyword,
        "contentMediaType": _IgnoredKeyword,
    }
    try:
        validator_class = _VALIDATOR_CLASSES.get(urlsplit(dialect).geturl(), jsonschema_rs.Draft202012Validator)
        if validator_class is None:
            return None
        if validator_class is jsonschema_rs.Draft201909Validator and b'"unevaluatedProperties":' in encode_json(body):
            return None  # In this dialect, the two validators count different properties as evaluated.
        if validator_class in (jsonschema_rs.Draft201909Validator, jsonschema_rs.Draft202012Validator):
            keywords["dependencies"] = _IgnoredKeyword
        validator: jsonschema_rs.Validator = validator_class(
            body, validate_formats=False, offline=True, keywords=keywords
        )
    except ValueError, jsonschema_rs.ReferencingError:
        return None
    return validator.is_valid


def _may_accept_non_finite(schema: object) -> bool:
    """Return whether `jsonschema-rs` could wrongly accept an infinity or a NaN under `schema`.

    It treats such a number as having no type and as equal to nothing. Any `type` keyword therefore rejects it, so for
    most schemas the content need not be searched for one. This function treats every nested object as a subschema,
    which at worst causes an unnecessary search.
    """
    if isinstance(schema, list):
        return any(map(_may_accept_non_finite, schema))
    if not isinstance(schema, dict):
        return False
    has_untyped_bound = "type" not in schema and not _NUMERIC_KEYWORDS.isdisjoint(schema)
    return has_untyped_bound or not _NEGATING_KEYWORDS.isdisjoint(schema) or _may_accept_non_finite([*schema.values()])


def _contains_non_finite(value: object) -> bool:
    encoded = encode_json(value)
    if b"Infinity" not in encoded and b"NaN" not in encoded:
        return False
    try:
        json.dumps(value, allow_nan=False, default=repr)  # Slower, but does not match those words inside a string.
    except ValueError:
        return True
    return False


def _compile_sdk_validator(schema: Json) -> Any:
    return validator_for(schema)(schema, registry=Registry())
