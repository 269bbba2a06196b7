"""Compare listings that are stored in files: lockfiles or saved `tools/list` results."""

from pathlib import Path

from mcp_client_compat._catalog.locked_sample import match_samples, merge_sample_changes
from mcp_client_compat._catalog.lockfile import LockedServer
from mcp_client_compat._config.settings import validate_settings
from mcp_client_compat._config.settings_file import SettingsFile
from mcp_client_compat._diff.change import Change, LevelOverrides, apply_level_overrides
from mcp_client_compat._migration.catalog_diff import diff_catalogs
from mcp_client_compat._tooling.findings import FailurePolicy, Finding, FindingsByServer, make_deprecation_changes
from mcp_client_compat._tooling.listing_file import read_listings
from mcp_client_compat._tooling.snapshot import build_tool_catalog, get_utc_today

type ListingPairs = dict[str, tuple[LockedServer, LockedServer]]
"""The old and the new listings, by server name."""


def read_listing_pairs(old_path: Path, new_path: Path) -> ListingPairs:
    """Read both paths and pair their servers by name. A server that one path lacks has no tools on that side.

    Raises `ConfigError` if a path is neither a lockfile nor a complete saved listing.
    """
    old_servers = read_listings(old_path)
    new_servers = read_listings(new_path)
    if len(old_servers) == len(new_servers) == 1:  # A server can be renamed, and a saved result has no server name.
        old_servers = dict(zip(new_servers, old_servers.values(), strict=True))
    empty = LockedServer(tools={})
    names = sorted({*old_servers, *new_servers})
    return {name: (old_servers.get(name, empty), new_servers.get(name, empty)) for name in names}


def diff_listing_pairs(
    pairs: ListingPairs, settings_file: SettingsFile | None, policy: FailurePolicy
) -> FindingsByServer:
    """Return the findings for each of `pairs`. Only the `levels` setting of `settings_file` applies."""
    findings_by_server = {}
    for name, (old, new) in pairs.items():
        levels = settings_file.get_values(name).get("levels") if settings_file else None
        settings = validate_settings({"levels": levels})
        old_catalog = build_tool_catalog(old.tool_definitions, settings)
        new_catalog = build_tool_catalog(new.tool_definitions, settings)
        changes = [
            *_add_sample_changes(diff_catalogs(old_catalog, new_catalog, get_utc_today()), old, new, settings.levels),
            *apply_level_overrides(old.diff_non_tools(new), settings.levels),
        ]
        if "deprecated" in policy.fail_on:
            deprecations = make_deprecation_changes(new_catalog.notices.values(), changes)
            changes += apply_level_overrides(deprecations, settings.levels)
        findings_by_server[name] = [Finding(name, change) for change in changes]
    return findings_by_server


def _add_sample_changes(
    changes: list[Change], old: LockedServer, new: LockedServer, levels: LevelOverrides
) -> list[Change]:
    """Return `changes`, merged with the changes in the result of each sample that both `old` and `new` record."""
    matches = match_samples((record.key for record in new.samples), old.samples)
    pairs = [(before, after) for before, after in zip(matches, new.samples, strict=True) if before]
    sample_changes = [change for before, after in pairs for change in before.diff(after)]
    return merge_sample_changes(changes, sample_changes, {after.tool for _, after in pairs}, levels)
