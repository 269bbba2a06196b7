"""Comparison of a tool's first result at run time with the lockfile.

A sample is a call that the user lists in the settings. The lockfile records the shape of its result: the content
types and an inferred schema.
"""

from collections.abc import Iterable

from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._catalog.locked_sample import LockedSample
from mcp_client_compat._diff.change import Change, LevelOverrides, apply_level_overrides
from mcp_client_compat._protocol.wire import Json, as_object, as_text, is_final_success
from mcp_client_compat._telemetry.emitter import BoundEmitter
lazy from mcp_client_compat._diff.shapes import diff_shapes
lazy from mcp_client_compat._schema.result_shape import compute_digest, infer_shape


class FirstResultChecker:
    """Compare the first successful result of a call with the `samples` that have the same tool and argument names.

    Each combination of tool and argument names is compared once for a `Compat`, not once for each connection.
    """

    def __init__(self, samples: Iterable[LockedSample], level_overrides: LevelOverrides, log: BoundEmitter) -> None:
        self._level_overrides = level_overrides
        self._log = log
        self.unchecked_samples: dict[str, dict[frozenset[str], list[LockedSample]]] = {}
        """The samples by tool and argument names. A tool is removed once all of its samples have been compared."""
        for sample in samples:
            samples_by_argument_names = self.unchecked_samples.setdefault(sample.tool, {})
            samples_by_argument_names.setdefault(frozenset(sample.argument_names), []).append(sample)

    def check_result(self, params: Json, definition: Definition | None, result: Json) -> None:
        """Log how `result` differs from the lock, if it is the first success for this tool and argument names."""
        tool, arguments = as_text(params.get("name")), as_object(params.get("arguments"))
        samples_by_argument_names = self.unchecked_samples.get(tool, {})
        argument_names = frozenset(arguments)
        if argument_names not in samples_by_argument_names or not is_final_success(result):
            return
        samples = samples_by_argument_names.pop(argument_names)
        if not samples_by_argument_names:
            del self.unchecked_samples[tool]
        if self._log.is_first_occurrence(("first result", tool, argument_names)):
            with self._log.suppress_internal_errors("comparing a result"):
                self._log_changes(_diff_with_closest(samples, arguments, definition.data if definition else {}, result))

    def _log_changes(self, changes: list[Change]) -> None:
        for change in apply_level_overrides(changes, self._level_overrides):
            if change.level != "safe":
                # The shape may differ only because the argument values do, so the level is at most "caution".
                self._log.emit(
                    "contract_changed",
                    "warning",
                    tool=change.tool,
                    level="caution",
                    rule=change.rule,
                    path=change.path or None,
                    against="lock",
                    message=change.message,
                )


def _diff_with_closest(samples: list[LockedSample], arguments: Json, definition: Json, result: Json) -> list[Change]:
    """Return the top-level differences between the shape of `result` and the locked shape of one of `samples`.

    Samples with the same `arguments` are preferred. Among the candidates, the one with the fewest unsafe changes is
    used.
    """
    digest = compute_digest(arguments)
    candidates = [sample for sample in samples if sample.arguments_digest == digest] or samples
    diffs = (
        diff_shapes(sample.tool, sample.shape, infer_shape(result, arguments, definition, sample.shape, 1))
        for sample in candidates
    )
    return min(diffs, key=lambda changes: sum(change.level != "safe" for change in changes))
