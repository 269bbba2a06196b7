"""Derive the findings of `check` from lockfile diffs and the settings."""

from collections.abc import Collection, Iterator, Sequence

from mcp_client_compat._catalog.routing import describe_unsupported
from mcp_client_compat._catalog.unused_settings import find_unmatched_includes
from mcp_client_compat._config.validation import as_list, is_glob
from mcp_client_compat._deprecation.notice import Notice
from mcp_client_compat._diff.change import Change, apply_level_overrides, make_change
from mcp_client_compat._tooling.adapter_uses import find_adapter_uses
from mcp_client_compat._tooling.findings import FailurePolicy, Finding, FindingsByServer, make_deprecation_changes
from mcp_client_compat._tooling.lockfile_diff import LockfileDiff, LockfileDiffSet
from mcp_client_compat._tooling.servers import ServerTarget
from mcp_client_compat._tooling.sibling_matches import SiblingMatches
from mcp_client_compat._tooling.snapshot import get_utc_today
from mcp_client_compat._tooling.usage_index import UsageIndex
from mcp_client_compat._utils.text import format_count


def collect_findings(
    diff_set: LockfileDiffSet,
    usage_index: UsageIndex,
    policy: FailurePolicy,
    sibling_matches: SiblingMatches,
    *,
    within_days: int | None = None,
    host_file_servers: Sequence[ServerTarget] | None = None,
) -> FindingsByServer:
    """Return the findings for each server in `diff_set`.

    Args:
        diff_set: The servers to check.
        usage_index: The source of each finding's locations and call counts.
        policy: If it fails on deprecations, every notice is a finding. Otherwise only those found by a scan are.
        sibling_matches: The settings that match a server of the host file that is not in `diff_set`.
        within_days: Report each sunset that is past, or at most this many days away.
        host_file_servers: All servers of the host file. A locked server that is not among them is reported as removed.
    """
    # A top-level key of the `tools` setting is valid if any server matches it.
    matched_tools_keys = {
        key
        for diff in diff_set.diffs
        for key in diff.snapshot.settings.tools
        if key not in diff.snapshot.status.unmatched
        or (key in sibling_matches.tools_setting_keys and _is_inherited_tools_key(diff.server, key))
    }
    include_changes = _find_include_changes(diff_set.diffs, sibling_matches.include_patterns)
    changes_by_server = {
        diff.server_name: [
            *include_changes[diff.server_name],
            *_collect_changes(diff, usage_index, policy, matched_tools_keys, within_days),
        ]
        for diff in diff_set.diffs
    }
    if host_file_servers is not None:
        changes_by_server |= _find_removed_servers(diff_set, host_file_servers)
    findings_by_server = {
        server_name: [Finding.from_change(server_name, change, usage_index) for change in changes]
        for server_name, changes in changes_by_server.items()
    }
    for diff in diff_set.diffs:
        findings_by_server[diff.server_name] += find_adapter_uses(diff, usage_index)
    return findings_by_server


def find_unsampled_tools(diff: LockfileDiff, usage_index: UsageIndex) -> list[str]:
    """Return the locked, still callable tools in use for which no sample was compared with the lock.

    Without a scan and a usage file, every tool that the settings offer counts as used.
    """
    catalog = diff.new_catalog
    return sorted(
        name
        for name in diff.old_catalog.definitions.keys() - diff.tools_with_compared_samples
        if (name in catalog.definitions or name in catalog.resolved_adapters)
        and _may_be_called(name, diff, usage_index)
        and (not usage_index.has_usage_data or usage_index.is_tool_used(diff.server_name, name))
    )


def iter_warnings(diff: LockfileDiff) -> Iterator[str]:
    """Yield a message for each ineffective setting, and for each locked listing that could not be checked."""
    yield from diff.snapshot.iter_setting_warnings()
    yield from diff.describe_unlocked_samples()
    if diff.lock_entry.prompts and diff.snapshot.prompts is None:
        yield f"{diff.server_name} could not list its prompts, so they were not checked."
    if diff.lock_entry.resource_templates and diff.snapshot.templates is None:
        yield f"{diff.server_name} could not list its resource templates, so they were not checked."


def _collect_changes(
    diff: LockfileDiff,
    usage_index: UsageIndex,
    policy: FailurePolicy,
    matched_tools_keys: Collection[str],
    within_days: int | None,
) -> list[Change]:
    """Return the unsupported versions and deprecations of one server, followed by its changes since the lock."""
    lock_changes = [*diff.tool_changes, *diff.non_tool_changes]
    notices = [
        notice
        for notice in diff.snapshot.status.notices
        if notice.tool is None or _may_be_called(notice.tool, diff, usage_index)
    ]
    changes = list(_find_unsupported_versions(diff, matched_tools_keys))
    if within_days is not None:
        changes += _find_near_sunsets(notices, within_days)
    changes += [
        change
        for change in make_deprecation_changes(notices, lock_changes + changes)
        if "deprecated" in policy.fail_on or usage_index.get_change_locations(diff.server_name, change)
    ]
    return [*apply_level_overrides(changes, diff.snapshot.settings.levels), *lock_changes]


def _may_be_called(tool: str, diff: LockfileDiff, usage_index: UsageIndex) -> bool:
    """Return whether the project may call `tool`.

    It cannot if the settings filter `tool` out. A hidden version counts only if `usage_index` shows a use of it.
    """
    catalog = diff.new_catalog
    if tool in catalog.hidden_names and not usage_index.is_tool_used(diff.server_name, tool):
        return False
    return tool not in catalog.definitions or diff.is_tool_allowed(tool)


def _find_near_sunsets(notices: Sequence[Notice], within_days: int) -> Iterator[Change]:
    for notice in notices:
        days_left = notice.days_left(get_utc_today())
        if days_left is not None and days_left <= within_days:
            prefix = f"In {format_count(days_left, 'day')}" if days_left > 0 else "Past its sunset"
            detail = f"{prefix}: {notice.describe()}."
            yield make_change(notice.tool or "", "sunset-near", notice.parameter or "", detail)


def _find_unsupported_versions(diff: LockfileDiff, matched_tools_keys: Collection[str]) -> Iterator[Change]:
    for family, selection in diff.new_catalog.selections.items():
        if selection.selected is None:
            yield make_change(family, "no-supported-version", detail=f"There is {describe_unsupported(selection)}.")
    for key in diff.snapshot.status.unmatched:
        if key not in matched_tools_keys and diff.snapshot.settings.tools[key].version_range:
            detail = "The tools setting has this key, but the server has no such tool."
            yield make_change(key, "no-supported-version", detail=detail)


def _find_include_changes(diffs: Sequence[LockfileDiff], sibling_patterns: set[str]) -> dict[str, list[Change]]:
    """Return, by server, a change for each name in `include` that matches no tool.

    An unmatched glob is reported only if `include` matches nothing at all. An item of the top-level `include` is valid
    if any server matches it. `sibling_patterns` has the items that the servers outside `diffs` match.
    """
    reasons_by_server = {diff.server_name: find_unmatched_includes(diff.new_catalog) for diff in diffs}
    matched_patterns = sibling_patterns | {
        pattern
        for diff in diffs
        for pattern in diff.snapshot.settings.include or ()
        if pattern not in reasons_by_server[diff.server_name]
    }
    changes_by_server = {}
    for diff in diffs:
        settings = diff.snapshot.settings
        reasons = reasons_by_server[diff.server_name]
        inherited_patterns = _get_inherited_includes(diff.server)
        hides_all_tools = reasons.keys() == set(settings.include or ())
        changes = (
            make_change(pattern, "include-unmatched", detail=reason if reason.endswith("?") else f"{reason}.")
            for pattern, reason in reasons.items()
            if (hides_all_tools or not is_glob(pattern))
            and not (pattern in inherited_patterns and pattern in matched_patterns)
        )
        changes_by_server[diff.server_name] = apply_level_overrides(changes, settings.levels)
    return changes_by_server


def _get_inherited_includes(server: ServerTarget) -> Collection[object]:
    """Return the top-level `include` patterns, unless the settings table of `server` overrides them."""
    settings_file = server.settings_file
    if settings_file is None or "include" in settings_file.servers.get(server.settings_table_name or "", {}):
        return ()
    return list(as_list(settings_file.shared_values.get("include", ())))


def _is_inherited_tools_key(server: ServerTarget, key: str) -> bool:
    """Return whether `key` of the `tools` setting is from the top level, not from the settings table of `server`."""
    table = server.settings_file.servers.get(server.settings_table_name or "", {}) if server.settings_file else {}
    return key not in table.get("tools", ())


def _find_removed_servers(diff_set: LockfileDiffSet, servers: Sequence[ServerTarget]) -> dict[str, list[Change]]:
    """Return a `server-removed` change for each locked server that is not one of `servers`."""
    current_names = {server.raw_settings["name"] for server in servers} | {diff.lockfile_key for diff in diff_set.diffs}
    current_names |= {server.settings_table_name for server in servers}
    levels = diff_set.diffs[0].snapshot.settings.levels if diff_set.diffs else {}
    changes = apply_level_overrides([make_change("", "server-removed")], levels)
    if not changes:
        return {}
    locked_names = (name for lockfile in diff_set.lockfiles.values() for name in lockfile.servers)
    return {name: changes for name in locked_names if name not in current_names}
