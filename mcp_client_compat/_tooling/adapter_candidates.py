"""The adapters that `migrate` proposes. Each combines a call mapping, a result mapping and any existing adapter."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from mcp_client_compat._adapters.mappings import apply_renames
from mcp_client_compat._adapters.result_moves import SDK_WRAPPER_KEY
from mcp_client_compat._config.adapter import ROOT_PATH
from mcp_client_compat._config.settings import validate_settings
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._migration.candidates import Candidate
from mcp_client_compat._migration.result_drafts import FieldMove, find_ambiguous_unwrap, is_sdk_wrapper_schema
from mcp_client_compat._protocol.wire import Json, as_object


@dataclass(frozen=True)
class AdapterCandidate:
    """One complete adapter for a tool.

    Attributes:
        call_mapping: The successor tool, and how the arguments are mapped to it.
        existing_table: The tool's adapter in the settings, which `adapter_table` extends. Empty if there is none.
        is_result_only: Whether the calls already work. `call_mapping` then only identifies the old and the new tool.
        result_moves: The result fields that have moved, each with its old and its new path.
        locked_result_schemas: The locked schemas of the results of the tool's samples.
        sample_failures: Why the tool's samples fail through this adapter.
        is_rejected_by_samples: Whether the first of `sample_failures` is conclusive. Later ones may result from it.
        has_passed_samples: Whether all of the tool's samples were run through this adapter, and passed.
        is_confirmed_by_samples: Whether the samples passed through this candidate and no other. That identifies the
            successor tool, so `call_mapping.successor_blockers` no longer apply.
    """

    call_mapping: Candidate
    existing_table: Json
    is_result_only: bool = False
    result_moves: tuple[FieldMove, ...] = ()
    locked_result_schemas: tuple[Json, ...] = ()
    sample_failures: tuple[str, ...] = ()
    is_rejected_by_samples: bool = False
    has_passed_samples: bool = False
    is_confirmed_by_samples: bool = False

    @cached_property
    def adapter_table(self) -> Json:
        """The value for the `adapters` setting."""
        result_rename = {move.old_path: move.new_path for move in self.result_moves}
        call_table = {} if self.is_result_only else self.call_mapping.adapter_table
        return _merge_tables(self.existing_table, call_table | {"result_rename": result_rename})

    @property
    def supporting_reasons(self) -> list[str]:
        """The sentences that explain why this candidate is proposed."""
        reasons = list(self.call_mapping.reasons)
        reasons += [f"Maps {move}, which {move.evidence}." for move in self.result_moves if move.evidence]
        if self.has_passed_samples:
            suffix = ", and through no other candidate" if self.is_confirmed_by_samples else ""
            reasons.append(f"The tool's samples pass through this adapter{suffix}.")
        return reasons

    @cached_property
    def call_mapping_issues(self) -> list[str]:
        """Why calls must not be sent through the candidate without review."""
        if self.is_result_only:
            return []
        successor_issues = [] if self.is_confirmed_by_samples else self.call_mapping.successor_blockers
        return [*successor_issues, *self.call_mapping.compatibility_blockers, *self._iter_inherited_field_issues()]

    @property
    def review_issues(self) -> list[str]:
        """The reasons why the candidate needs review. It is activated automatically only if this list is empty."""
        guesses = [f"Only a guess maps {move} in the result." for move in self.result_moves if not move.evidence]
        return [*self.call_mapping_issues, *self.sample_failures, *guesses, *self._iter_wrapper_issues()]

    @cached_property
    def validation_error(self) -> str | None:
        """Why the `adapters` setting would reject `adapter_table`, or `None` if it is valid."""
        try:
            validate_settings({"adapters": {self.call_mapping.routes[0].old.tool.name: self.adapter_table}})
        except ConfigError as error:
            return str(error)
        return None

    def replace_result_moves(self, moves: Iterable[FieldMove]) -> Self:
        """Return a copy with `moves`, except those that `existing_table` already has."""
        existing = self.existing_table.get("result_rename", {})
        return replace(self, result_moves=tuple(move for move in moves if existing.get(move.old_path) != move.new_path))

    def _iter_wrapper_issues(self) -> Iterator[str]:
        """Yield an issue if `result_moves` wrap or unwrap the root of a result that may not need it.

        A wrapper is an object with a single field that holds the actual result, such as `{"result": [...]}`.
        An output schema does not show whether the old text had a wrapper, so only a passing sample can confirm that.
        """
        old_schemas = [
            as_object(route.old.tool.definition.data.get("outputSchema")) for route in self.call_mapping.routes
        ]
        had_wrapper = any(map(is_sdk_wrapper_schema, old_schemas))
        adds_wrapper = any(
            move.new_path == ROOT_PATH or (had_wrapper and move.old_path == SDK_WRAPPER_KEY)
            for move in self.result_moves
        )
        if adds_wrapper and not self.has_passed_samples:
            yield "The JSON text gets the wrapper too, and no sample shows that the old text had it."
        if unwrap := find_ambiguous_unwrap(self.result_moves, [*old_schemas, *self.locked_result_schemas]):
            yield f"The old result also has '{unwrap.new_path}', so it would be unwrapped too after a rollback."

    def _iter_inherited_field_issues(self) -> Iterator[str]:
        """Yield an issue for each field inherited from `existing_table` and that needs review.

        `call_mapping.compatibility_blockers` covers only the drafted fields, so it does not report these.
        """
        if not self.call_mapping.adapter_table or not self.existing_table:
            return
        if "to" in self.call_mapping.adapter_table and "to" not in self.existing_table:
            yield "With `to`, the other fields of the existing adapter apply only after the old name is removed."
        for key in ("set", "drop"):
            if inherited_names := set(self.existing_table.get(key, ())).difference(
                self.call_mapping.adapter_table.get(key, ())
            ):
                names = ", ".join(map(repr, sorted(inherited_names)))
                yield f"The existing adapter has {names} in `{key}`, which was kept."


def _merge_tables(existing: Json, drafted: Json) -> Json:
    """Return `existing` updated by `drafted`, without empty fields.

    If `existing` renames `a` to `b` and `drafted` renames `b` to `c`, the result also renames `a` to `c`.
    """
    merged = dict(existing)
    # A new target replaces the old one, and also the discriminator that selected among the old targets.
    if "to" in drafted and drafted["to"] != existing.get("to"):
        merged = {key: value for key, value in existing.items() if key not in ("to", "discriminator")}

    # Extend each existing rename through the drafted ones. Remove it if it then ends at its own source.
    existing_renames = existing.get("rename", {})
    if existing_renames:
        drafted_renames = {
            tuple(old.split(".")): tuple(new.split(".")) for old, new in drafted.get("rename", {}).items()
        }
        chained_renames = {
            old: ".".join(apply_renames(tuple(new.split(".")), drafted_renames))
            for old, new in existing_renames.items()
        }
        merged["rename"] = {old: new for old, new in chained_renames.items() if old != new}

    for key, value in drafted.items():
        if key == "drop":  # An argument that `existing` renames is still needed, so it is not dropped.
            dropped_names = (name for name in value if name not in existing_renames)
            merged[key] = sorted({*merged.get(key, ()), *dropped_names})
        else:
            merged[key] = _merge_values(merged.get(key), value)
    return {key: value for key, value in merged.items() if value}


def _merge_values(existing: object, drafted: object) -> object:
    if isinstance(existing, Mapping) and isinstance(drafted, Mapping):
        return {**existing, **{key: _merge_values(existing.get(key), value) for key, value in drafted.items()}}
    return drafted
