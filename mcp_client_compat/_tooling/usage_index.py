"""An index of the tools that a project uses, built from a source scan and from usage files."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mcp_client_compat._diff.change import Change
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._tooling.lockfile_diff import LockfileDiff, LockfileDiffSet
from mcp_client_compat._tooling.mentions import SourceLocation
from mcp_client_compat._tooling.reporter import Reporter
from mcp_client_compat._tooling.scanner import LocationIndex, scan_files
from mcp_client_compat._tooling.usage_reader import UsageHistory, UsageTotal

_WHOLE_SERVER = ""
"""The tool name that denotes the server itself, as in `Change.tool`."""

type _Aliases = dict[tuple[str, str], set[str]]
"""Maps `(server, tool)` to the names that are routed to that tool: its family name and its adapters' names."""

type _TotalsByServer = dict[str, dict[str, list[UsageTotal]]]
"""Totals by server and tool. `_WHOLE_SERVER` maps to all totals of the server."""


@dataclass(frozen=True)
class UsageIndex:
    """The source locations that refer to each tool, and the recorded calls to it."""

    locations: LocationIndex | None = None
    """`None` if no files were scanned."""
    usage_totals: _TotalsByServer | None = None
    """`None` if no usage file was read."""
    aliases: _Aliases = field(default_factory=dict)
    tools_with_samples: frozenset[tuple[str, str]] = frozenset()
    """`(server, tool)` for each tool that has a sample. Such a tool counts as used."""
    redirects_to_unlocked_tools: frozenset[tuple[str, str]] = frozenset()
    """`(server, tool)` for each tool that an adapter redirects to a tool that is not in the lock.

    A usage file has the arguments of such calls only under the target, for which no change is reported.
    """

    @property
    def has_usage_data(self) -> bool:
        """Whether files were scanned or a usage file was read. Otherwise it is unknown which tools are in use."""
        return self.locations is not None or self.usage_totals is not None

    def get_tool_locations(self, server: str, tool: str, parameter: str | None = None) -> list[SourceLocation]:
        """Return the sorted locations that refer to `tool` or an alias of it, or to its `parameter` if given."""
        index = self.locations or {}
        names = {tool, *self.aliases.get((server, tool), ())}
        return sorted({location for name in names for location in index.get((server, name, parameter), ())})

    def get_change_locations(self, server: str, change: Change) -> list[SourceLocation] | None:
        """Return the source locations that `change` affects, or `None` if no files were scanned.

        If `change` concerns a parameter or a result field, these are its locations. Otherwise they are the tool's.
        """
        if self.locations is None:
            return None
        locations = self.get_tool_locations(server, change.tool, _get_affected_parameter(change))
        if not locations and change.rule_spec.category == "output":  # A model or a distant line may read the field.
            return self.get_tool_locations(server, change.tool)
        return locations

    def get_usage_totals(self, server: str, change: Change) -> list[UsageTotal] | None:
        """Return the totals of the recorded calls that `change` affects; `None` without a usage file."""
        if self.usage_totals is None:
            return None
        totals = self.usage_totals.get(server, {}).get(change.tool, ())
        return [total for total in totals if total.is_affected_by(change)]

    def is_server_used(self, server: str) -> bool:
        return self.is_tool_used(server, _WHOLE_SERVER)

    def is_tool_used(self, server: str, tool: str) -> bool:
        return self._is_mentioned_or_sampled(server, tool) or bool((self.usage_totals or {}).get(server, {}).get(tool))

    def is_affected_by(self, server: str, change: Change) -> bool:
        """Return whether the project is affected by `change`.

        A scan cannot determine the arguments that a model or a variable supplies, so a reference to a tool counts as
        a use of all its parameters. So does a recorded call to one of `redirects_to_unlocked_tools`.
        """
        if (server, change.tool) in self.redirects_to_unlocked_tools:
            return self.is_tool_used(server, change.tool)
        return self._is_mentioned_or_sampled(server, change.tool) or bool(self.get_usage_totals(server, change))

    def _is_mentioned_or_sampled(self, server: str, tool: str) -> bool:
        if tool == _WHOLE_SERVER:
            return any(key[0] == server for key in (*(self.locations or ()), *self.tools_with_samples))
        return (server, tool) in self.tools_with_samples or bool(self.get_tool_locations(server, tool))


def build_usage_index(
    diff_set: LockfileDiffSet, scan_paths: Sequence[Path], usage_paths: Sequence[Path], reporter: Reporter
) -> UsageIndex:
    """Index the use of the tools in `diff_set`, from the files under `scan_paths` and the usage files at `usage_paths`.

    Raises `ConfigError` if the usage files contain only other servers, and `diff_set` has one server with no siblings.
    """
    aliases = _collect_aliases(diff_set)
    usage_totals = _group_usage_totals(UsageHistory(usage_paths), diff_set) if usage_paths else None
    locations = _scan_locations(scan_paths, diff_set, aliases, reporter) if scan_paths else None
    tools_with_samples = frozenset(
        (diff.server_name, tool) for diff in diff_set.diffs for tool in diff.tools_with_samples
    )
    redirects_to_unlocked_tools = frozenset(
        (diff.server_name, name)
        for diff in diff_set.diffs
        for name, adapter in diff.new_catalog.resolved_adapters.items()
        if any(case.target not in diff.lock_entry.tools for case in adapter.routing_cases)
    )
    return UsageIndex(locations, usage_totals, aliases, tools_with_samples, redirects_to_unlocked_tools)


def _get_affected_parameter(change: Change) -> str | None:
    """Return the name of the parameter or result field that `change` affects.

    Return `None` if there is none, or if `change` affects the calls that omit the parameter.
    """
    if change.rule_spec.category == "annotation" or change.rule_spec.affects_omitted_argument:
        return None
    return change.path.removesuffix(".*").rpartition(".")[2] or None


def _collect_aliases(diff_set: LockfileDiffSet) -> _Aliases:
    return {(diff.server_name, tool): names for diff in diff_set.diffs for tool, names in diff.aliases_by_tool.items()}


def _scan_locations(
    roots: Iterable[Path], diff_set: LockfileDiffSet, aliases: _Aliases, reporter: Reporter
) -> LocationIndex:
    # The tools of the other locked servers are included, so that their names are not attributed to these servers.
    listed_keys = {diff.lockfile_key for diff in diff_set.diffs}
    tools_by_server: dict[str, dict[str, set[str]]] = {
        key: {tool: set() for tool in locked.tools}
        for lockfile in diff_set.lockfiles.values()
        for key, locked in lockfile.servers.items()
        if key not in listed_keys
    }
    tools_by_server |= {diff.server_name: _get_parameters_to_scan(diff) for diff in diff_set.diffs}
    for (server, tool), tool_aliases in aliases.items():
        parameters_by_tool = tools_by_server[server]
        for alias in tool_aliases:
            parameters_by_tool.setdefault(alias, set()).update(parameters_by_tool[tool])
    settings_paths = (diff.server.settings_file.path for diff in diff_set.diffs if diff.server.settings_file)
    return scan_files(roots, tools_by_server, [*diff_set.lockfiles, *settings_paths], reporter)


def _get_parameters_to_scan(diff: LockfileDiff) -> dict[str, set[str]]:
    """Map each locked or live name in `diff` to its deprecated and changed parameters."""
    lock_entry = diff.lock_entry
    locked_names = (*lock_entry.tools, *(lock_entry.prompts or ()), *(lock_entry.resource_templates or ()))
    names = {name: set[str]() for name in locked_names} | diff.snapshot.get_parameters_to_scan()
    for change in (*diff.tool_changes, *diff.non_tool_changes, *diff.adapter_advice):
        if parameter := _get_affected_parameter(change):
            names.setdefault(change.tool, set()).add(parameter)
    return names


def _group_usage_totals(history: UsageHistory, diff_set: LockfileDiffSet) -> _TotalsByServer:
    # The calls to a renamed server are recorded under both its locked name and its current name.
    recorded_names = {name: {name} for lockfile in diff_set.lockfiles.values() for name in lockfile.servers}
    recorded_names |= {diff.server_name: {diff.server_name, diff.lockfile_key} for diff in diff_set.diffs}
    if len(diff_set.diffs) == 1 and not diff_set.diffs[0].server.sibling_names and history.connected_days:
        server = diff_set.diffs[0].server_name
        if recorded_names[server].isdisjoint(history.connected_days):
            other_servers = ", ".join(history.connected_days)
            raise ConfigError(f"the usage file has no server {server!r}, only {other_servers}; pass --server NAME")

    totals: _TotalsByServer = {server: defaultdict(list) for server in recorded_names}
    for server, names in recorded_names.items():
        for name in names:
            for total in history.get_server_totals(name):
                totals[server][total.tool].append(total)
                if not total.is_adapter_call:
                    totals[server][_WHOLE_SERVER].append(total)
    return totals
