"""Run samples through adapter candidates, to draft their result mappings and to confirm or reject them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from mcp_client_compat._adapters.result_moves import SDK_WRAPPER_PATH
from mcp_client_compat._config.adapter import ROOT_PATH
from mcp_client_compat._diff.change import apply_level_overrides
from mcp_client_compat._migration.effects import has_conflicting_verb, may_turn_read_into_write
from mcp_client_compat._migration.result_drafts import find_shape_moves
from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._schema.lookup import get_schema_at
from mcp_client_compat._tooling.adapter_candidates import AdapterCandidate
from mcp_client_compat._tooling.lockfile_diff import LockfileDiff
from mcp_client_compat._tooling.reporter import Reporter
from mcp_client_compat._tooling.samples import SampleRun, run_samples

type CandidatesByTool = dict[str, list[AdapterCandidate]]


def evaluate_candidates(
    candidates_by_tool: CandidatesByTool,
    redirect_targets: Mapping[str, str],
    diff: LockfileDiff,
    timeout: float,
    reporter: Reporter,
) -> CandidatesByTool:
    """Run the samples of `diff` through `candidates_by_tool`. Return the candidates with their outcomes, best first.

    If an adapter redirects tool A to tool B, and B itself needs a redirect, `redirect_targets[A]` is B. The samples of
    A then test the candidates of B.

    The first candidates of all tools are tried together, then the second ones, and so on. The number of connections
    therefore does not grow with the number of tools.
    """
    # The best candidates whose calls need no review stay in effect while the other tools' candidates are tried.
    safe_adapters = {
        tool: candidates[0].adapter_table
        for tool, candidates in candidates_by_tool.items()
        if candidates and _has_valid_adapter_table(candidates[0]) and not candidates[0].call_mapping_issues
    }
    evaluator = _CandidateEvaluator(diff, safe_adapters, redirect_targets, timeout, reporter)
    initial_runs = evaluator.group_runs(diff.sample_runs)
    evaluated = {tool: list(candidates) for tool, candidates in candidates_by_tool.items() if tool in initial_runs}
    for rank in range(max(map(len, evaluated.values()), default=0)):
        round_candidates = {
            tool: candidates[rank]
            for tool, candidates in evaluated.items()
            if rank < len(candidates) and _may_try(candidates[rank]) and not _is_decided(candidates[0])
        }
        for tool, candidate in evaluator.evaluate(round_candidates).items():
            evaluated[tool][rank] = candidate
    return candidates_by_tool | {tool: _rerank(evaluated[tool], initial_runs[tool]) for tool in evaluated}


def _has_valid_adapter_table(candidate: AdapterCandidate) -> bool:
    return bool(candidate.adapter_table) and candidate.validation_error is None


def _is_decided(best_candidate: AdapterCandidate) -> bool:
    """Return whether `best_candidate` has a clear successor and has passed, so that no other needs to be tried."""
    return best_candidate.has_passed_samples and not best_candidate.call_mapping.successor_blockers


def _may_try(candidate: AdapterCandidate) -> bool:
    """Return whether a sample may be sent through `candidate`: its calls need no review or are read-only."""
    if candidate.adapter_table and candidate.validation_error:
        return False
    return not candidate.call_mapping_issues or all(
        route.new.tool.definition.is_read_only for route in candidate.call_mapping.routes
    )


def _rerank(candidates: list[AdapterCandidate], runs: Sequence[SampleRun]) -> list[AdapterCandidate]:
    """Move the candidates that passed or were inconclusive to the front, and set `is_confirmed_by_samples`.

    A first candidate whose successor is already clear stays first, whatever the outcome of its samples.
    """
    if not candidates or not candidates[0].call_mapping.successor_blockers:
        return candidates
    best, *others = sorted(candidates, key=lambda item: not (item.has_passed_samples or _is_inconclusive(item)))
    if best.has_passed_samples and best.call_mapping.successor_blockers:
        best = replace(best, is_confirmed_by_samples=_is_only_successor(best, others, runs))
    return [best, *others]


def _is_only_successor(passed: AdapterCandidate, others: Sequence[AdapterCandidate], runs: Sequence[SampleRun]) -> bool:
    """Return whether the samples in `runs` show that the tool of `passed` is the successor, and none of `others`."""
    has_locked_result = any(run.locked_record for run in runs)
    # All plain-text results have the same shape, so any tool may pass such a sample. The pass is evidence only if a
    # sample checks content, or if the samples rejected another candidate whose arguments are mapped correctly.
    is_pass_significant = any(map(_checks_content, runs)) or any(
        other.is_rejected_by_samples and not other.call_mapping.compatibility_blockers for other in others
    )
    # Tools with different effects can return the same shape, as `get_user` and `delete_user` may.
    has_same_effect = not any(has_conflicting_verb(route.old, route.new) for route in passed.call_mapping.routes)
    return has_locked_result and is_pass_significant and has_same_effect and all(map(_is_eliminated, others))


def _is_eliminated(candidate: AdapterCandidate) -> bool:
    """Return whether the samples rejected `candidate`, or it has not passed them and may turn a read into a write."""
    return candidate.is_rejected_by_samples or (
        not candidate.has_passed_samples
        and any(may_turn_read_into_write(route.old, route.new) for route in candidate.call_mapping.routes)
    )


def _is_inconclusive(candidate: AdapterCandidate) -> bool:
    return bool(candidate.sample_failures) and not candidate.is_rejected_by_samples


def _is_conclusive(failed_run: SampleRun) -> bool:
    """Return whether the target tool caused the failure, by its result or its error. A timeout is not conclusive."""
    return failed_run.error is None or failed_run.error.is_conclusive


def _checks_content(run: SampleRun) -> bool:
    """Return whether `run` compares more than the content types of the result."""
    has_json_text = run.locked_record is not None and bool(run.locked_record.shape.text_schema)
    return bool(run.sample.pattern) or has_json_text or _is_exact(run)


def _is_exact(run: SampleRun) -> bool:
    return bool(run.locked_record and run.locked_record.result_digest and run.sample.match == "exact")


@dataclass(frozen=True)
class _CandidateEvaluator:
    """Runs the samples of `diff` through candidate adapters.

    `safe_adapters` are the drafted adapters whose call mapping needs no review. They apply in every run, because a
    sample can depend on an earlier sample of another tool.
    """

    diff: LockfileDiff
    safe_adapters: Mapping[str, Json]
    redirect_targets: Mapping[str, str]
    timeout: float
    reporter: Reporter

    def group_runs(self, runs: Iterable[SampleRun]) -> dict[str, list[SampleRun]]:
        """Return `runs` by the tool whose candidates they test."""
        runs_by_tool = defaultdict(list)
        for run in runs:
            tool = run.sample.tool
            # This terminates, because the redirects in the `adapters` setting are acyclic.
            while tool in self.redirect_targets:
                tool = self.redirect_targets[tool]
            runs_by_tool[tool].append(run)
        return runs_by_tool

    def evaluate(self, candidate_by_tool: Mapping[str, AdapterCandidate]) -> dict[str, AdapterCandidate]:
        """Run each tool's samples through its candidate, and return the candidates with their outcomes."""
        # Run without `result_rename` first, to see which result fields have moved.
        runs_by_tool = self._run_with_adapters(
            {tool: _remove_result_rename(candidate.adapter_table) for tool, candidate in candidate_by_tool.items()}
        )
        completed = {
            tool: _add_result_moves(candidate, runs_by_tool[tool]) for tool, candidate in candidate_by_tool.items()
        }

        # Run again through the candidates that move fields back, to test that mapping.
        runs_by_tool |= self._run_with_adapters(
            {
                tool: candidate.adapter_table
                for tool, candidate in completed.items()
                if "result_rename" in candidate.adapter_table and _has_valid_adapter_table(candidate)
            }
        )
        return {tool: self._add_outcome(candidate, runs_by_tool[tool]) for tool, candidate in completed.items()}

    def _run_with_adapters(self, adapter_tables: Mapping[str, Json]) -> dict[str, list[SampleRun]]:
        """Return the sample runs of each tool in `adapter_tables`, which replace those tools' existing adapters."""
        runs = self.diff.sample_runs
        existing_adapters = self.diff.snapshot.settings.adapters
        # If none of these tools has an adapter either before or after, the runs in `diff` are reused.
        if any(adapter_table or tool in existing_adapters for tool, adapter_table in adapter_tables.items()):
            # A sample can depend on those before it, so only the samples after the last relevant one are omitted.
            sample_count = max(
                tool_runs[-1].number for tool, tool_runs in self.group_runs(runs).items() if tool in adapter_tables
            )
            adapters = {
                tool: adapter_table
                for tool, adapter_table in {**existing_adapters, **self.safe_adapters, **adapter_tables}.items()
                if adapter_table
            }
            server = replace(self.diff.server, raw_settings=self.diff.server.raw_settings | {"adapters": adapters})
            samples = [run.sample for run in runs[:sample_count]]
            runs = run_samples(server, self.diff.lock_entry, self.timeout, self.reporter, samples=samples)
        return {tool: tool_runs for tool, tool_runs in self.group_runs(runs).items() if tool in adapter_tables}

    def _add_outcome(self, candidate: AdapterCandidate, runs: Sequence[SampleRun]) -> AdapterCandidate:
        """Return `candidate` with the failures or the success of `runs`, which were sent through it."""
        failures = [
            (run, change.message if run.error else f"Sample {run.number} fails: {change.message}")
            for run in runs
            for change in apply_level_overrides(run.changes, self.diff.snapshot.settings.levels)
            if change.level == "breaking"
        ]
        # A passing exact sample is evidence for each move of a field that is in its result.
        moves = candidate.result_moves
        if not failures and any(map(_is_exact, runs)):
            exact_paths = _find_moved_paths(candidate, filter(_is_exact, runs))
            moves = tuple(
                replace(move, evidence=move.evidence or 'makes a sample with match = "exact" pass')
                if move.old_path in exact_paths
                else move
                for move in moves
            )
        # Only the first failure counts, because the later ones may result from it.
        first_failed_run = failures[0][0] if failures else None
        return replace(
            candidate,
            result_moves=moves,
            sample_failures=tuple(message for _, message in failures),
            is_rejected_by_samples=first_failed_run is not None and _is_conclusive(first_failed_run),
            has_passed_samples=not failures and all(run.actual_record for run in runs),
        )


def _get_locked_schemas(runs: Iterable[SampleRun]) -> tuple[Json, ...]:
    shapes = [run.locked_record.shape for run in runs if run.locked_record]
    return tuple(schema for shape in shapes for schema in (shape.text_schema, shape.structured_schema) if schema)


def _find_moved_paths(candidate: AdapterCandidate, runs: Iterable[SampleRun]) -> set[str]:
    """Return each `old_path` of `candidate.result_moves` that exists in the locked result shape of one of `runs`."""
    schemas = _get_locked_schemas(runs)
    return {
        move.old_path
        for move in candidate.result_moves
        if move.old_path == ROOT_PATH
        or any(get_schema_at(schema, tuple(move.old_path.split("."))) for schema in schemas)
    }


def _remove_result_rename(adapter_table: Json) -> Json:
    return {key: value for key, value in adapter_table.items() if key != "result_rename"}


def _add_result_moves(candidate: AdapterCandidate, runs: Sequence[SampleRun]) -> AdapterCandidate:
    """Return `candidate` with a move for each result field whose path in `runs` differs from its locked path.

    An existing move of the same field is replaced only if it is a guess, that is, if it has no `evidence`.
    """
    shape_pairs = [
        (run.locked_record.shape, run.actual_record.shape) for run in runs if run.locked_record and run.actual_record
    ]
    sample_moves = [move for old, new in shape_pairs for move in find_shape_moves(old, new)]
    moves = {move.old_path: move for move in candidate.result_moves}
    # A key `result` is either the SDK's wrapper, as in `{"result": [...]}`, or an ordinary field. Every path depends on
    # which it is, so the moves from the output schemas are discarded if the samples disagree with them on that.
    schemas_show_wrapper = SDK_WRAPPER_PATH in moves
    samples_show_wrapper = any(move.old_path == SDK_WRAPPER_PATH for move in sample_moves)
    if shape_pairs and schemas_show_wrapper != samples_show_wrapper:
        moves = {}
    for move in sample_moves:
        if move.old_path not in moves or not moves[move.old_path].evidence:
            moves[move.old_path] = move
    return replace(candidate, locked_result_schemas=_get_locked_schemas(runs)).replace_result_moves(moves.values())
