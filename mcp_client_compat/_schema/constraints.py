"""Evaluation and comparison of the constraints on one value: bounds, lengths, multiples, patterns and formats."""

import json
import math
import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any

lazy import jsonschema_rs

from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._schema.branches import Branch, StepLimit, to_canonical_json
from mcp_client_compat._schema.incompatibility import Incompatibility

_SIZE_KEYWORDS = {
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
_BOUND_KEYWORDS_BY_SIGN = {1: ("maximum", "exclusiveMaximum"), -1: ("minimum", "exclusiveMinimum")}
_SCALAR_KEYWORDS = (
    "pattern",
    "multipleOf",
    *_SIZE_KEYWORDS["string"],
    *_BOUND_KEYWORDS_BY_SIGN[1],
    *_BOUND_KEYWORDS_BY_SIGN[-1],
)
_PATTERN_STEP_COST = 50
_MAX_SAFE_INTEGER = 2**53 - 1
# The groups are a character class or one character, the minimum in `{n,m}`, and a quantifier such as `+`.
_QUANTIFIED_REGEX_ATOM = re.compile(r"(\[(?:\\.|[^\]\\])+\]|\\.|[^\\])(?:\{(\d{1,3})(?:,\d*)?\}|([*+?]))?\??")
_TEST_CHARACTERS = "az09AZ_-. /:@é"


def evaluate_constraints(keywords: Json, value: object) -> bool | None:
    """Return whether the scalar constraints in `keywords` allow `value`, or `None` if they cannot be evaluated."""
    constraints_json = _serialize_constraints(keywords)
    if constraints_json == "{}":
        return True
    validator = _compile_validator(constraints_json)
    try:
        return None if validator is None else validator.is_valid(value)
    except ValueError:
        return None


def _serialize_constraints(keywords: Json) -> str:
    return to_canonical_json({key: keywords[key] for key in _SCALAR_KEYWORDS if key in keywords})


@lru_cache(maxsize=1024)
def _compile_validator(constraints_json: str) -> jsonschema_rs.Validator | None:
    try:  # The pattern is untrusted, so use the linear-time regex engine.
        return jsonschema_rs.validator_for(json.loads(constraints_json), pattern_options=jsonschema_rs.RegexOptions())
    except ValueError:
        return None


def compare_constraints(source: Branch, target: Branch, step_limit: StepLimit) -> Iterator[Incompatibility]:
    """Yield an incompatibility for each constraint that is stricter in `target` than in `source`."""
    source_keywords, target_keywords = source.keywords, target.keywords
    if source.type in _SIZE_KEYWORDS:
        min_keyword, max_keyword = _SIZE_KEYWORDS[source.type]
        source_minimum = max(0, _as_finite_number(source_keywords.get(min_keyword), 0))
        if _as_finite_number(target_keywords.get(min_keyword), 0) > source_minimum:
            yield Incompatibility("bound", f"{min_keyword} {target_keywords[min_keyword]}")
        source_maximum = _as_finite_number(source_keywords.get(max_keyword), math.inf)
        if _as_finite_number(target_keywords.get(max_keyword), math.inf) < source_maximum:
            yield Incompatibility("bound", f"{max_keyword} {target_keywords[max_keyword]}")
    if source.type in ("integer", "number"):
        yield from _compare_numeric_constraints(source, target_keywords)
    elif source.type == "array" and target_keywords.get("uniqueItems") and not source_keywords.get("uniqueItems"):
        yield Incompatibility("bound", "uniqueItems")
    elif source.type == "string":
        if "pattern" in target_keywords and target_keywords["pattern"] != source_keywords.get("pattern"):
            # zod 4 emits a `pattern` beside each `format`, so a new pattern for the same format may reject nothing new.
            if "format" in source_keywords and source_keywords["format"] == target_keywords.get("format"):
                yield Incompatibility(
                    "undecidable", f"a pattern for the format {to_canonical_json(source_keywords['format'])}"
                )
            else:
                step_limit.consume_steps(_PATTERN_STEP_COST)
                yield _compare_patterns(_serialize_constraints(source_keywords), str(target_keywords["pattern"]))
        if "format" in target_keywords and target_keywords["format"] != source_keywords.get("format"):
            yield Incompatibility(
                "undecidable", f"format {to_canonical_json(target_keywords['format'])}, which servers may enforce"
            )


def _as_finite_number(value: Any, default: float) -> float:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if is_number and abs(value) < math.inf else default


def _compare_numeric_constraints(source: Branch, target_keywords: Json) -> Iterator[Incompatibility]:
    is_integer = source.type == "integer"
    for sign, keys in _BOUND_KEYWORDS_BY_SIGN.items():
        target_bound = _get_bound(target_keywords, sign, is_integer)
        if target_bound < _get_bound(source.keywords, sign, is_integer):
            if target_bound[0] >= _MAX_SAFE_INTEGER:  # zod adds this bound to every integer.
                yield Incompatibility("unsafe_integers_rejected", "integers beyond 2^53")
            else:
                yield Incompatibility(
                    "bound",
                    ", ".join(
                        f"{key} {to_canonical_json(target_keywords[key])}" for key in keys if key in target_keywords
                    ),
                )
    if target_divisor := _as_finite_number(target_keywords.get("multipleOf"), 0):
        source_divisor = _as_finite_number(source.keywords.get("multipleOf"), 0) or (1 if is_integer else 0)
        if not source_divisor or Fraction(str(source_divisor)) % Fraction(str(target_divisor)):
            yield Incompatibility("bound", f"multipleOf {target_divisor}")


def _get_bound(keywords: Json, sign: int, is_integer: bool) -> tuple[float, bool]:
    """Return a numeric bound in `keywords`, and whether it is inclusive.

    `sign` 1 selects the upper bound. `sign` -1 selects the lower bound and negates it, so that a smaller result is
    stricter in both cases.
    """
    inclusive, exclusive = _BOUND_KEYWORDS_BY_SIGN[sign]
    magnitude, is_inclusive = min(
        # In draft 4, the exclusive keyword is a boolean that modifies the inclusive one.
        (sign * _as_finite_number(keywords.get(inclusive), sign * math.inf), keywords.get(exclusive) is not True),
        (sign * _as_finite_number(keywords.get(exclusive), sign * math.inf), False),
    )
    if is_integer and magnitude != math.inf:
        return (math.floor(magnitude) if is_inclusive else math.ceil(magnitude) - 1), True
    return magnitude, is_inclusive


@lru_cache(maxsize=1024)
def _compare_patterns(constraints_json: str, pattern: str) -> Incompatibility:
    """Search for a string that the source's constraints accept and the target's `pattern` rejects.

    Pattern inclusion is intractable in general, so the result is `undecidable` if none is found.
    """
    source_keywords = json.loads(constraints_json)
    target_keywords = {"pattern": pattern}
    detail = f"the pattern {to_canonical_json(pattern)}"
    for text in _generate_test_strings(str(source_keywords.get("pattern", ""))[:500]):
        if evaluate_constraints(target_keywords, text) is False and evaluate_constraints(source_keywords, text):
            return Incompatibility("pattern", detail)
    # The linear-time engine cannot compile a pattern with a lookaround. Such a pattern is written to reject some
    # strings, so it is assumed to be stricter than a source without a pattern.
    if "pattern" not in source_keywords and evaluate_constraints(target_keywords, "") is None:
        return Incompatibility("pattern", detail)
    return Incompatibility("undecidable", detail)


def _generate_test_strings(pattern: str) -> Iterator[str]:
    """Yield strings that may match `pattern`. The caller validates them, so a mismatch is harmless."""
    # Runs of one character, for a source that has only length limits or a simple character class.
    for size in (0, 1, 2, 3, 5, 8, 16, 40, 300):
        yield from (character * size for character in _TEST_CHARACTERS)
    # Strings built from the pattern: remove its groups and anchors, and replace each atom with a matching character.
    for alternative in re.sub(r"\(\?:|(?<!\\)[()$]|(?<!\[)\^", "", pattern).split("|")[:8]:
        atoms = [
            (_get_matching_characters(atom), count, quantifier)
            for atom, count, quantifier in _QUANTIFIED_REGEX_ATOM.findall(alternative)
        ]
        for variant in range(4):
            for repeat_count in (1, 12):
                counts_by_quantifier = {"": 1, "?": int(repeat_count > 1), "*": repeat_count - 1, "+": repeat_count}
                yield "".join(
                    characters[-variant % len(characters)] * int(count or counts_by_quantifier[quantifier])
                    for characters, count, quantifier in atoms
                )


@lru_cache(maxsize=1024)
def _get_matching_characters(atom: str) -> str:
    return (
        "".join(char for char in _TEST_CHARACTERS + atom if evaluate_constraints({"pattern": f"^{atom}$"}, char))
        or atom[-1]
    )
