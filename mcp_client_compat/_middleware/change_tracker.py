"""Run-time detection of changes to tool definitions."""

import math
from collections import Counter, deque
from collections.abc import Container
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Literal

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._catalog.routing import get_target_definition
from mcp_client_compat._config.change_rules import ChangeLevel
from mcp_client_compat._diff.change import Change
from mcp_client_compat._protocol.wire import Json, as_object
from mcp_client_compat._schema.traversal import iter_parameters
from mcp_client_compat._telemetry.emitter import BoundEmitter
from mcp_client_compat._telemetry.events import LogLevel
from mcp_client_compat._utils.tasks import run_computation
lazy from mcp_client_compat._migration.catalog_diff import diff_catalogs

_LOG_LEVELS: dict[ChangeLevel, LogLevel] = {"safe": "info", "caution": "warning", "breaking": "error"}
_MAX_INLINE_DIFF_BYTES = 2_000  # More bytes of changed definitions are compared in a thread.
_MAX_NONBREAKING_EVENTS_PER_TOOL = 10
_MAX_REMOVED_ARGUMENTS_PER_TOOL = 100
_EVENTS_PER_CHECKPOINT = 200
_MAX_PENDING_COMPARISONS = 16
_CLOSE_TIMEOUT_SECONDS = 30.0
_CANCELLED_CLOSE_TIMEOUT_SECONDS = 1.0


@dataclass(eq=False)
class CatalogComparison:
    """Two catalogs to compare. `against` names the source of `old`: the lockfile or the previous listing."""

    old: Catalog
    new: Catalog
    against: Literal["lock", "refresh"]
    _changes: list[Change] | None = field(default=None, init=False)

    @property
    def is_trivial(self) -> bool:
        """Whether the comparison costs less than starting a thread.

        It does if the result is cached, or if no tool was removed and the changed schemas are small and have no `$ref`.
        """
        if self._changes is not None:
            return True
        old = self.old.definitions
        new = self.new.definitions
        if not old.keys() <= new.keys():
            return False
        changed = [definition for name in old if old[name] is not new[name] for definition in (old[name], new[name])]
        changed += [definition for name, definition in new.items() if name not in old]
        is_small = sum(len(definition.encoded_json) for definition in changed) <= _MAX_INLINE_DIFF_BYTES
        return is_small and not any(b'"$ref"' in definition.encoded_json for definition in changed)

    def has_input_change(self, name: str) -> bool:
        old = self.old.get_active_definition(name)
        new = self.new.get_active_definition(name)
        return (old and old.input_schema) != (new and new.input_schema)

    def compute_changes(self, today: date) -> list[Change]:
        """Return the changes, most severe first. The first call imports `diff_catalogs`, in the calling thread."""
        if self._changes is None:
            self._changes = diff_catalogs(self.old, self.new, today)
        return self._changes


class ChangeTracker:
    """Compare catalogs in order, log their changes and track the removed tools and arguments.

    Comparisons run in the background. Only a call that depends on the result waits for one.
    """

    def __init__(self, log: BoundEmitter, locked_tool_names: Container[str], task_group: TaskGroup) -> None:
        self._log = log
        self._locked_tool_names = locked_tool_names
        self._task_group = task_group
        self.pending_comparisons = deque[CatalogComparison]()
        """The queue of unfinished comparisons. The first stays in it until its changes are tracked and logged."""
        self._comparison_lock = anyio.Lock(fast_acquire=True)
        self._is_worker_running = False
        self.removed_tools: dict[str, Change] = {}
        """For each locked tool that was missing from a listing, the change that names its probable successor."""
        self.removed_arguments: dict[str, dict[str, str | None]] = {}
        """For each tool, the paths of its removed parameters, mapped to their probable new names."""

    def enqueue_comparison(self, comparison: CatalogComparison) -> None:
        """Queue `comparison` from any thread. Call `start_comparisons` afterwards, on the event loop."""
        self.pending_comparisons.append(comparison)

    async def start_comparisons(self) -> None:
        """Run the pending comparisons in a background task, or inline if all are trivial."""
        if self._is_worker_running:
            self._coalesce_pending()
        elif all(comparison.is_trivial for comparison in self.pending_comparisons.copy()):
            await self.wait_for_comparisons()
        else:
            self._is_worker_running = True
            self._task_group.start_soon(self._run_worker)

    def must_wait_for_comparisons(self, catalog: Catalog, params: Json) -> bool:
        """Return whether a pending comparison could show that the tool, or an argument in `params`, was removed."""
        name = params["name"]
        if (definition := get_target_definition(catalog, name)) is None:
            return name in self._locked_tool_names  # The tool is not listed. If it is locked, it has been removed.
        # A call cannot use a removed argument if it is sent unchanged and has only declared, scalar arguments.
        may_be_affected = (
            name in catalog.routed_names
            or definition.name in self.removed_arguments
            or not _has_only_declared_scalars(as_object(params.get("arguments")), definition)
        )
        return may_be_affected and any(
            comparison.has_input_change(definition.name) for comparison in self.pending_comparisons.copy()
        )

    async def wait_for_comparisons(self) -> None:
        """Return once the comparisons that are pending now have finished, running them if no other task does."""
        for _ in range(len(self.pending_comparisons)):
            async with self._comparison_lock:
                if self.pending_comparisons:
                    await self._run_comparison(self.pending_comparisons[0])
                    self.pending_comparisons.popleft()

    async def flush_comparisons(self) -> None:
        """Finish the pending comparisons before the connection closes. Emit `internal_error` on a timeout."""
        is_cancelled = anyio.current_effective_deadline() == -math.inf
        timeout = _CANCELLED_CLOSE_TIMEOUT_SECONDS if is_cancelled else _CLOSE_TIMEOUT_SECONDS
        with self._log.suppress_internal_errors("comparing listings"), anyio.fail_after(timeout, shield=is_cancelled):
            await self.wait_for_comparisons()

    async def _run_worker(self) -> None:
        try:
            while self.pending_comparisons:
                await self.wait_for_comparisons()
        finally:
            self._is_worker_running = False

    def _coalesce_pending(self) -> None:
        """Bound the queue by merging the newest comparisons into one for each value of `against`."""
        if len(self.pending_comparisons) > _MAX_PENDING_COMPARISONS:
            newest = [self.pending_comparisons.pop() for _ in range(_MAX_PENDING_COMPARISONS // 2)]
            # `newest` is in reverse order, so the dictionary keeps the oldest comparison for each baseline.
            oldest_by_baseline = {comparison.against: comparison for comparison in newest}
            self.pending_comparisons.extend(
                replace(comparison, new=newest[0].new) for comparison in oldest_by_baseline.values()
            )

    async def _run_comparison(self, comparison: CatalogComparison) -> None:
        with self._log.suppress_internal_errors("comparing listings"):
            compare = partial(comparison.compute_changes, self._log.emitter.get_today())
            changes = await run_computation(compare, in_thread=not comparison.is_trivial)
            self._track_removals(changes, comparison.new)
            change_counts_by_tool = Counter[str]()
            for change_number, change in enumerate(changes, 1):
                # A tool outside `include` is not used, so only a change to its exclusion is logged.
                if change.tool and change.rule != "exclude-moved" and comparison.new.is_outside_include(change.tool):
                    continue
                change_counts_by_tool[change.tool] += 1
                is_within_limit = change_counts_by_tool[change.tool] <= _MAX_NONBREAKING_EVENTS_PER_TOOL
                if change.level == "breaking" or is_within_limit:
                    self._log_change_once(change, comparison.against)
                if change_number % _EVENTS_PER_CHECKPOINT == 0:
                    await anyio.lowlevel.checkpoint()

    def _log_change_once(self, change: Change, against: str) -> None:
        key = change.tool, change.rule, change.path, change.message
        if self._log.is_first_occurrence(key):
            self._log.emit(
                "contract_changed",
                _LOG_LEVELS[change.level],
                tool=change.tool,
                level=change.level,
                rule=change.rule,
                path=change.path or None,
                against=against,
                adapted=change.is_adapted or None,
                message=change.message,
            )

    def _track_removals(self, changes: list[Change], catalog: Catalog) -> None:
        """Record the removed tools and arguments in `changes`. Forget an argument that `catalog` declares again."""
        removed = self.removed_arguments
        for change in changes:
            rule = change.rule_spec
            if rule.category == "input" and rule.is_removal and change.tool in catalog.definitions:
                removed.setdefault(change.tool, {})[change.path] = change.new_name
            elif (
                rule.category == "tool"
                and change.tool in self._locked_tool_names
                and change.tool not in catalog.definitions
            ):
                self.removed_tools[change.tool] = change
        for tool in removed.keys() & {change.tool for change in changes}:
            if definition := catalog.get_active_definition(tool):
                declared_paths = {".".join(path) for path, _, _ in iter_parameters(definition.input_schema)}
                still_removed = [(path, name) for path, name in removed[tool].items() if path not in declared_paths]
                removed[tool] = dict(still_removed[-_MAX_REMOVED_ARGUMENTS_PER_TOOL:])
            else:
                del removed[tool]


def _has_only_declared_scalars(arguments: Json, definition: Definition) -> bool:
    return all(
        name in definition.parameter_names and isinstance(value, str | int | float | None)
        for name, value in arguments.items()
    )
