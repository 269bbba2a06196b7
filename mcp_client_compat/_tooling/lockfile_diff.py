"""The differences between live servers and their lock entries: the input of `check`, `migrate` and `lock --tool`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.locked_sample import merge_sample_changes
from mcp_client_compat._catalog.lockfile import LockedServer, Lockfile
from mcp_client_compat._diff.adapter_advice import describe_adapter
from mcp_client_compat._diff.change import Change, apply_level_overrides
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._migration.catalog_diff import diff_catalogs
from mcp_client_compat._migration.drafts import AdapterDrafter
from mcp_client_compat._tooling.reporter import Reporter
from mcp_client_compat._tooling.samples import SampleRun, log_server_errors, run_samples
from mcp_client_compat._tooling.servers import ServerTarget
from mcp_client_compat._tooling.snapshot import (
    ServerSnapshot,
    SnapshotFailure,
    build_tool_catalog,
    fetch_snapshots,
    get_utc_today,
)

DEFAULT_LOCKFILE_PATH = Path("mcp-client-compat.lock")


@dataclass(frozen=True)
class LockfileDiff:
    """A server's snapshot compared with its lock entry."""

    server: ServerTarget
    snapshot: ServerSnapshot
    lock_entry: LockedServer
    lockfile_key: str
    """The key of `lock_entry` in the lockfile. It differs from `server_name` if the server was renamed."""
    lockfile_path: Path
    sample_runs: list[SampleRun] = field(default_factory=list)
    """Empty if the samples were not run."""

    @property
    def server_name(self) -> str:
        return self.snapshot.status.server

    @cached_property
    def old_catalog(self) -> Catalog:
        return build_tool_catalog(self.lock_entry.tool_definitions, self.snapshot.settings, self.lock_entry)

    @cached_property
    def new_catalog(self) -> Catalog:
        return self.snapshot.to_catalog(self.lock_entry)

    @cached_property
    def drafter(self) -> AdapterDrafter:
        return AdapterDrafter(self.old_catalog, self.new_catalog)

    @cached_property
    def aliases_by_tool(self) -> dict[str, set[str]]:
        """The family name and the adapter names that are routed to each tool, in the lock or on the live server."""
        aliases = defaultdict[str, set[str]](set)
        for family, selection in (*self.old_catalog.selections.items(), *self.new_catalog.selections.items()):
            if selection.selected:
                aliases[selection.selected.name].add(family)
        # If an adapter's target was removed, only the old catalog has that adapter. It still identifies a use of the
        # target, unless the server lists the adapter's name again, as after a rollback.
        old_adapters = [
            adapter
            for name, adapter in self.old_catalog.resolved_adapters.items()
            if name not in self.new_catalog.definitions
        ]
        for adapter in (*old_adapters, *self.new_catalog.resolved_adapters.values()):
            for case in adapter.routing_cases:
                aliases[case.target].add(adapter.name)
        return dict(aliases)

    def is_tool_allowed(self, tool: str) -> bool:
        """Return whether the filter settings let a call reach `tool`, by its own name or by an alias."""
        catalog = self.new_catalog
        return catalog.find_exclusion(tool) is None and any(
            not catalog.is_filtered_out(name) and catalog.settings.find_excluding_setting(name, tool) is None
            for name in (tool, *self.aliases_by_tool.get(tool, ()))
        )

    @cached_property
    def tool_changes(self) -> list[Change]:
        """The changes that the definitions and the samples show, except to tools that the settings filter out."""
        schema_changes = [
            change
            for change in diff_catalogs(self.old_catalog, self.new_catalog, get_utc_today(), self.drafter)
            if change.rule == "exclude-moved" or self.is_tool_allowed(change.tool)
        ]
        sample_changes = [change for run in self.sample_runs for change in run.changes]
        levels = self.snapshot.settings.levels
        return merge_sample_changes(schema_changes, sample_changes, self.tools_with_compared_samples, levels)

    @cached_property
    def adapter_advice(self) -> list[Change]:
        """An `adapter-needed` change for each old name that an active adapter maps, even if no file uses that name."""
        catalog = self.new_catalog
        return [
            change
            for name, adapter in catalog.resolved_adapters.items()
            if not adapter.refusal_reason and not catalog.is_filtered_out(name)
            for change in describe_adapter(adapter)
        ]

    @property
    def tools_with_samples(self) -> set[str]:
        """The tools that have a sample in the settings, which counts as a use."""
        names = {sample.tool for sample in self.snapshot.settings.samples}
        catalogs = (self.old_catalog, self.new_catalog)
        return names | {catalog.resolve_name(name) for name in names for catalog in catalogs}

    @property
    def tools_with_compared_samples(self) -> set[str]:
        """The tools for which a sample's result was compared with the lock. Other tools are compared by schema only."""
        return {
            name for run in self.sample_runs if run.locked_record for name in (run.sample.tool, run.target_tool) if name
        }

    def describe_unlocked_samples(self) -> Iterator[str]:
        """Yield a sentence for each sample whose result, or whose `exact` digest, the lock has not recorded."""
        for run in self.sample_runs:
            if run.actual_record is None:
                continue
            if run.locked_record is None or (run.actual_record.result_digest and not run.locked_record.result_digest):
                yield (
                    f"Sample {run.number} ({run.sample.tool}) of {self.server_name} is new or was edited; "
                    "run `mcp-client-compat lock` to record its result."
                )

    @cached_property
    def non_tool_changes(self) -> list[Change]:
        """The changes to prompts, resource templates and instructions."""
        changes = self.lock_entry.diff_non_tools(self.snapshot.build_listings_entry())
        return apply_level_overrides(changes, self.snapshot.settings.levels)


@dataclass(frozen=True)
class LockfileDiffSet:
    """A diff for each server that was listed, a failure for each other server, and the lockfiles that were read."""

    diffs: list[LockfileDiff]
    failures: list[SnapshotFailure]
    lockfiles: dict[Path, Lockfile]


def get_lockfile_path(server: ServerTarget, override: Path | None = None) -> Path:
    """Return `override`, or else the `lock` setting of `server`, or else the default path."""
    return override or Path(server.raw_settings.get("lock") or DEFAULT_LOCKFILE_PATH)


def diff_against_lockfiles(
    servers: Sequence[ServerTarget],
    lock_path: Path | None,
    timeout: float,
    reporter: Reporter,
    *,
    with_samples: bool = False,
) -> LockfileDiffSet:
    """List `servers`, each within `timeout` seconds, and compare them with their lock entries.

    `lock_path` overrides the `lock` settings. `with_samples` also runs each server's samples. Raises `ConfigError` if a
    lockfile is missing or invalid, or has no entry for a server.
    """
    paths = [get_lockfile_path(server, lock_path) for server in servers]
    if missing_paths := [path for path in paths if not path.exists()]:
        raise ConfigError(f"cannot read the lock {missing_paths[0]}; run `mcp-client-compat lock` to create it")
    lockfiles = {path: Lockfile.read(path) for path in dict.fromkeys(paths)}
    results = fetch_snapshots(servers, timeout, reporter, [lockfiles[path] for path in paths])

    diff_set = LockfileDiffSet([], [], lockfiles)
    for server, path, result in zip(servers, paths, results, strict=True):
        if isinstance(result, SnapshotFailure):
            diff_set.failures.append(result)
            continue
        name = result.status.server
        key = lockfiles[path].find_server_key(name, allow_single=len(servers) == 1)
        if key is None or key in server.sibling_names:
            raise ConfigError(f"the lock {path} has no server {name!r}; run `mcp-client-compat lock` to add it")
        diff_set.diffs.append(LockfileDiff(server, result, lockfiles[path].servers[key], key, path))
    if with_samples:
        diff_set.diffs[:] = [add_sample_runs(diff, timeout, reporter) for diff in diff_set.diffs]
    return diff_set


def add_sample_runs(diff: LockfileDiff, timeout: float, reporter: Reporter) -> LockfileDiff:
    """Run the samples of the server in `diff`, and return a copy of `diff` with their outcomes.

    If all samples succeed, the copy's snapshot has their records, so it can be locked without running them again.
    """
    runs = run_samples(diff.server, diff.lock_entry, timeout, reporter)
    log_server_errors(diff.server_name, runs, reporter)
    records = [run.actual_record for run in runs if run.actual_record and run.has_expected_text]
    snapshot = replace(diff.snapshot, sample_records=records) if len(records) == len(runs) else diff.snapshot
    return replace(diff, snapshot=snapshot, sample_runs=runs)
