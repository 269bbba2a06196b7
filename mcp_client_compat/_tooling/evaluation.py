"""Model evaluation: the cases, the scoring of tool calls, and the comparison of accuracy across an upgrade."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._exceptions import CallRefused, ConfigError
from mcp_client_compat._migration.drafts import AdapterDrafter
from mcp_client_compat._protocol.wire import Json

MAX_CASES = 10_000
SIGNIFICANCE_LEVEL = 0.05
_MIN_CORRECT_CASES = 5  # With fewer correct cases, p stays above the significance level even if all of them regress.

type EvalVerdict = Literal["regressed", "no_drop", "too_few_cases"]


class EvalCase(BaseModel):
    """A prompt and its expected tool call. `tool` is `None` if the model should call no tool."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    prompt: str = Field(pattern=r"\S")
    tool: str | None
    arguments: Json | None = None


class ToolCall(NamedTuple):
    tool: str
    arguments: Json | None
    """`None` if the model did not produce a JSON object."""


class Scores(NamedTuple):
    """Whether a model's response was correct, by each metric."""

    is_tool_correct: bool
    is_call_correct: bool
    """Whether the tool and its arguments are both correct."""


@dataclass(frozen=True)
class CatalogUpgrade:
    """The catalogs of one server before and after an upgrade."""

    old: Catalog
    new: Catalog
    _drafted_adapters: Mapping[str, ResolvedAdapter]

    @classmethod
    def from_catalogs(cls, old: Catalog, new: Catalog) -> CatalogUpgrade:
        """Pair `old` and `new`, and draft adapters for tools with a confident successor or a changed input schema."""
        drafter = AdapterDrafter(old, new)
        changed_names = [
            name
            for name, definition in old.definitions.items()
            if name in new.definitions and definition.input_schema != new.definitions[name].input_schema
        ]
        candidates = {name: best for name in changed_names for best in drafter.draft(name).candidates[:1]}
        candidates |= drafter.find_likely_successors()
        adapters = {
            name: candidate.resolved_adapters[0]
            for name, candidate in candidates.items()
            if candidate.adapter_table and len(candidate.routes) == 1 and not candidate.successor_blockers
        }
        return cls(old, new, adapters)

    def get_expected_old_calls(self, call: ToolCall) -> list[ToolCall]:
        """Return the calls that are correct for `call` in the old catalog."""
        return [call._replace(tool=self.old.resolve_name(call.tool))]

    def get_expected_new_calls(self, call: ToolCall) -> list[ToolCall]:
        """Return the calls that are correct in the new catalog: `call` itself, and `call` as each adapter maps it."""
        old_name = self.old.resolve_name(call.tool)
        adapters = (self.new.resolved_adapters.get(old_name), self._drafted_adapters.get(old_name))
        return [call._replace(tool=self.new.resolve_name(call.tool)), *_adapt_call(call, filter(None, adapters))]


@dataclass(frozen=True)
class AccuracyComparison:
    """The result of an exact one-sided McNemar test, which uses only the cases whose outcome changed.

    `lost` counts the cases that became incorrect, `gained` those that became correct, and `p` is the p-value. The field
    names are keys in the output of `eval --json`.
    """

    cases: int
    old_right: int
    new_right: int
    lost: int
    gained: int
    p: float
    smallest_visible_drop: int
    """The smallest net decrease in correct cases that would be significant, given `gained`."""

    @classmethod
    def from_pairs(cls, pairs: Sequence[tuple[bool, bool]]) -> Self:
        """Run the test on `pairs`, which has `(was_correct, is_correct)` for each case."""
        lost = pairs.count((True, False))
        gained = pairs.count((False, True))
        drop = 1
        while _compute_p_value(gained + drop, gained) >= SIGNIFICANCE_LEVEL:  # The p-value tends to 0 as `drop` grows.
            drop += 1
        return cls(
            cases=len(pairs),
            old_right=sum(was_correct for was_correct, _ in pairs),
            new_right=sum(is_correct for _, is_correct in pairs),
            lost=lost,
            gained=gained,
            p=_compute_p_value(lost, gained),
            smallest_visible_drop=drop,
        )


def parse_cases(lines: Sequence[bytes], file: str) -> dict[int, EvalCase]:
    """Parse the JSON Lines in `lines` into cases, keyed by line number. `file` is the name for error messages.

    Raise `ConfigError` for an invalid case, a duplicate prompt, no cases or more than `MAX_CASES`.
    """
    cases: dict[int, EvalCase] = {}
    line_by_prompt: dict[str, int] = {}
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        location = f"{file}, line {line_number}"
        case = cases[line_number] = _parse_case(line, location)
        first_line = line_by_prompt.setdefault(case.prompt, line_number)
        if first_line != line_number:
            raise ConfigError(f"{location}: the prompt duplicates line {first_line} and would count twice")
        if len(cases) > MAX_CASES:
            raise ConfigError(f"{file} has more than {MAX_CASES:,} cases")
    if not cases:
        raise ConfigError(f"{file} has no cases")
    return cases


def score_calls(calls: Sequence[ToolCall], expected_calls: Sequence[ToolCall]) -> Scores:
    """Score whether one of the model's `calls` is among `expected_calls`. If that is empty, `calls` must be too."""
    if not expected_calls:
        return Scores(not calls, not calls)
    pairs = [(call, expected) for call in calls for expected in expected_calls if call.tool == expected.tool]
    return Scores(bool(pairs), any(_matches_expected(call.arguments, expected.arguments) for call, expected in pairs))


def decide_verdict(tool_accuracy: AccuracyComparison, argument_accuracy: AccuracyComparison) -> EvalVerdict:
    """Return "regressed" if the accuracy of either metric dropped significantly, provided there are enough cases."""
    if tool_accuracy.old_right < _MIN_CORRECT_CASES:
        return "too_few_cases"
    return "regressed" if min(tool_accuracy.p, argument_accuracy.p) < SIGNIFICANCE_LEVEL else "no_drop"


def _parse_case(line: bytes, location: str) -> EvalCase:
    try:
        case = EvalCase.model_validate_json(line)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise ConfigError(": ".join([location, *map(str, first_error["loc"]), first_error["msg"]])) from None
    if case.tool is None and case.arguments:
        raise ConfigError(f"{location}: the case has arguments, but no tool")
    return case


def _matches_expected(value: object, expected: object) -> bool:
    """Return whether `value` equals `expected`, ignoring extra object keys. A boolean never equals a number."""
    if isinstance(expected, dict):
        return isinstance(value, dict) and all(
            key in value and _matches_expected(value[key], expected[key]) for key in expected
        )
    if isinstance(expected, list):
        return (
            isinstance(value, list)
            and len(value) == len(expected)
            and all(map(_matches_expected, value, expected, strict=True))
        )
    return value == expected and isinstance(value, bool) == isinstance(expected, bool)


def _adapt_call(call: ToolCall, adapters: Iterable[ResolvedAdapter]) -> Iterable[ToolCall]:
    for adapter in adapters:
        with suppress(CallRefused):  # An adapter that refuses the arguments contributes no expected call.
            yield ToolCall(adapter.target, adapter.adapt_arguments(call.arguments or {}).arguments)


def _compute_p_value(lost: int, gained: int) -> float:
    """Return P(X <= `gained`) for X ~ Binomial(`lost` + `gained`, 0.5)."""
    trial_count = lost + gained
    coefficient = total = 1  # `total` sums the binomial coefficients C(trial_count, k) for k from 0 to `gained`.
    for successes in range(gained):
        coefficient = coefficient * (trial_count - successes) // (successes + 1)
        total += coefficient
    return total / (1 << trial_count)
