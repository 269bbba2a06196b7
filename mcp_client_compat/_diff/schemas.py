"""Changes between two input schemas or two output schemas."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from mcp_client_compat._adapters.coverage import filter_blocking, is_covered
from mcp_client_compat._adapters.input_schema import build_adapted_schema, remove_discriminators
from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._config.change_rules import CHANGE_RULES
from mcp_client_compat._diff.change import Change, make_change
from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._schema.branches import StepLimit, to_canonical_json
from mcp_client_compat._schema.comparison import find_incompatibilities
from mcp_client_compat._schema.incompatibility import Incompatibility, IncompatibilityKind
from mcp_client_compat._utils.text import escape_and_truncate

type _RuleTable = Mapping[IncompatibilityKind, str]

_NARROWING_KINDS: tuple[IncompatibilityKind, ...] = ("type", "enum", "bound", "pattern")
_GENERATOR_ARTIFACT_KINDS: tuple[IncompatibilityKind, ...] = ("map_allows_no_keys", "null_default_rejected")
"""Differences that usually come from another schema generator, and not from a change to the tool."""

# The rule id for each kind of incompatibility. Forward is from the old schema to the new one; reverse is the opposite.
# An input change is breaking if the new schema rejects an old value. An output change is breaking if the old schema
# rejects a new value.
_INPUT_FORWARD_RULES: _RuleTable = {
    **{kind: f"input-{kind}-narrowed" for kind in _NARROWING_KINDS},
    "required": "input-required",
    "property_missing": "input-removed",
    "property_renamed": "input-renamed",
    "additional_properties_restricted": "input-closed",
    "unsafe_integers_rejected": "input-closed",
    "map_allows_no_keys": "input-closed",
    "null_default_rejected": "input-null-unlisted",
    "required_with_default": "input-required-with-default",
    "undecidable": "input-undecided",
    "default_changed": "input-default-changed",
    "description_changed": "input-description-changed",
}
_INPUT_REVERSE_RULES: _RuleTable = {
    **dict.fromkeys((*_NARROWING_KINDS, *_GENERATOR_ARTIFACT_KINDS), "input-widened"),
    "required": "input-optional",
    "required_with_default": "input-optional",
    "property_missing": "input-added",
}
_OUTPUT_FORWARD_RULES: _RuleTable = {
    **dict.fromkeys((*_NARROWING_KINDS, *_GENERATOR_ARTIFACT_KINDS), "output-narrowed"),
    "property_missing": "output-removed",
    "property_renamed": "output-renamed",
}
_OUTPUT_REVERSE_RULES: _RuleTable = {
    **dict.fromkeys(_NARROWING_KINDS, "output-widened"),
    **dict.fromkeys(_GENERATOR_ARTIFACT_KINDS, "output-undecided"),
    "required": "output-optional",
    "required_with_default": "output-optional",
    "property_missing": "output-added",
    "undecidable": "output-undecided",
}
_RULES_BY_SIDE = {
    "input": (_INPUT_FORWARD_RULES, _INPUT_REVERSE_RULES),
    "output": (_OUTPUT_FORWARD_RULES, _OUTPUT_REVERSE_RULES),
}


class SchemaDiffer:
    """Compares the schemas of two listings, and caches each result because tools often share a schema."""

    def __init__(self) -> None:
        self._cache: dict[tuple[str, str, str], list[Change]] = {}

    def diff(self, tool: str, side: Literal["input", "output"], before: Any, after: Any) -> list[Change]:
        """Return the changes from the schema `before` to `after`, by the rules of `side`, attributed to `tool`."""
        old_text, new_text = to_canonical_json(before), to_canonical_json(after)
        if old_text == new_text:
            return []
        key = side, old_text, new_text
        if key not in self._cache:
            forward_rules, reverse_rules = _RULES_BY_SIDE[side]
            self._cache[key] = _merge_directions(
                _convert_to_changes(_compare_schemas(before, after, forward_rules), forward_rules),
                _convert_to_changes(_compare_schemas(after, before, reverse_rules), reverse_rules),
            )
        return [replace(change, tool=tool) for change in self._cache[key]]

    def diff_with_adapter(self, tool: str, before: Json, adapter: ResolvedAdapter) -> list[Change]:
        """Return the changes from the input schema `before` to the schema that callers of `adapter` must satisfy."""
        before = remove_discriminators(before, adapter)
        adapted_schema = build_adapted_schema(adapter, with_old_values=False)
        changes = _merge_directions(
            _convert_to_changes(_find_uncovered(before, adapted_schema, adapter), _INPUT_FORWARD_RULES),
            _convert_to_changes(_compare_schemas(adapted_schema, before, _INPUT_REVERSE_RULES), _INPUT_REVERSE_RULES),
        )
        return [replace(change, tool=tool) for change in changes]

    def describe_uncovered(self, before: Json, adapter: ResolvedAdapter) -> list[str]:
        """Return a message for each way in which `adapter` may fail a call, or lose one of its arguments.

        Only the calls that are valid for the input schema `before` are considered.
        """
        before = remove_discriminators(before, adapter)
        uncovered = _find_uncovered(before, build_adapted_schema(adapter, with_old_values=False), adapter)
        return [_to_change(_INPUT_FORWARD_RULES[item.kind], item).message for item in filter_blocking(uncovered)]


def _compare_schemas(source: Any, target: Any, rules: _RuleTable) -> list[Incompatibility]:
    """Return the incompatibilities from `source` to `target`.

    Several parameters may share a definition. An incompatibility in it is returned for each of them if its rule in
    `rules` is breaking, and otherwise only once.
    """
    breaking_kinds = {kind for kind, rule_id in rules.items() if CHANGE_RULES[rule_id].level == "breaking"}
    return find_incompatibilities(source, target, StepLimit(), repeated_kinds=breaking_kinds)


def _find_uncovered(before: Json, adapted_schema: Json, adapter: ResolvedAdapter) -> list[Incompatibility]:
    """Return the incompatibilities from `before` to `adapted_schema` that `adapter` does not cover."""
    incompatibilities = _compare_schemas(before, adapted_schema, _INPUT_FORWARD_RULES)
    return [item for item in incompatibilities if not is_covered(item, adapter, before, adapted_schema)]


def _convert_to_changes(incompatibilities: list[Incompatibility], rules: _RuleTable) -> list[Change]:
    """Return a change for each of `incompatibilities` whose kind has a rule in `rules`."""
    return [_to_change(rules[item.kind], item) for item in incompatibilities if item.kind in rules]


def _merge_directions(forward_changes: list[Change], reverse_changes: list[Change]) -> list[Change]:
    """Return the changes of both directions without duplicates. At one path, a breaking change hides the others."""
    # One edit appears in both directions: a retyped parameter is also "widened", and a removed one also "optional".
    reported_paths = {change.path for change in forward_changes if change.rule_spec.is_removal}
    reported_paths |= {
        ".".join([*change.path.split(".")[:-1], change.new_name]) for change in forward_changes if change.new_name
    }
    changes = forward_changes + [change for change in reverse_changes if change.path not in reported_paths]
    broken_paths = {change.path for change in changes if change.level == "breaking"}
    return [
        change for change in dict.fromkeys(changes) if change.level == "breaking" or change.path not in broken_paths
    ]


def _to_change(rule_id: str, incompatibility: Incompatibility) -> Change:
    detail = incompatibility.detail
    if rule_id == "output-widened" and incompatibility.kind in ("bound", "pattern"):
        detail = f"it was constrained by {detail}"
    new_name = incompatibility.detail if incompatibility.kind == "property_renamed" else None
    change = make_change("", rule_id, ".".join(incompatibility.path), detail, new_name)
    if rule_id == "input-required" and detail:
        parent = ".".join(incompatibility.path[:-1])
        message = f"Either {detail} is now required" + (f" in '{parent}'." if parent else ".")
        return replace(change, message=escape_and_truncate(message))
    return change
