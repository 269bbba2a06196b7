"""Match the shared settings against the lock entries of the host file's servers that a check did not list."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mcp_client_compat._catalog.catalog import find_unmatched_keys
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._catalog.lockfile import LockedServer, Lockfile
from mcp_client_compat._catalog.unused_settings import find_unmatched_includes
from mcp_client_compat._catalog_builder import build_catalog
from mcp_client_compat._config.settings import Settings, validate_settings
from mcp_client_compat._protocol.wire import PROMPTS, TEMPLATES
from mcp_client_compat._tooling.lockfile_diff import DEFAULT_LOCKFILE_PATH, LockfileDiffSet
from mcp_client_compat._tooling.snapshot import build_tool_catalog, get_utc_today


@dataclass
class SiblingMatches:
    """The items of `include` and the keys of `tools` that match a sibling: another server in the same host file.

    A sibling that has no lock entry is assumed to match all of them.
    """

    include_patterns: set[str] = field(default_factory=set)
    tools_setting_keys: set[str] = field(default_factory=set)


def find_sibling_matches(
    diff_set: LockfileDiffSet, lock_path: Path | None, pending_lock_entries: Mapping[str, LockedServer] = frozendict()
) -> SiblingMatches:
    """Return the matches of the sibling servers that have no diff in `diff_set`.

    `lock_path` overrides their `lock` settings. `pending_lock_entries` overrides their lock entries, by name.
    """
    matches = SiblingMatches()
    servers = [diff.server for diff in diff_set.diffs]
    if not servers or (settings_file := servers[0].settings_file) is None:
        return matches
    for settings_table_name in sorted(servers[0].sibling_names - {server.settings_table_name for server in servers}):
        values = settings_file.get_values(settings_table_name)
        settings = validate_settings(values)
        if not (settings.include or settings.tools):
            continue
        path = lock_path or values.get("lock") or DEFAULT_LOCKFILE_PATH
        lockfile = diff_set.lockfiles.get(path) or (Lockfile.read(path) if path.exists() else Lockfile())
        locked = pending_lock_entries.get(values["name"]) or lockfile.servers.get(values["name"])
        unmatched_patterns, unmatched_keys = _find_unmatched_settings(settings, locked) if locked else ([], [])
        matches.include_patterns |= set(settings.include or ()).difference(unmatched_patterns)
        matches.tools_setting_keys |= settings.tools.keys() - unmatched_keys
    return matches


def _find_unmatched_settings(settings: Settings, locked: LockedServer) -> tuple[list[str], list[str]]:
    """Return the items of `settings.include` and the keys of `settings.tools` that match nothing in `locked`."""
    catalogs = [build_tool_catalog(locked.tool_definitions, settings, locked)]
    for primitive_type, listing in ((PROMPTS, locked.prompts), (TEMPLATES, locked.resource_templates)):
        definitions = {name: Definition(name, data, b"") for name, data in (listing or {}).items()}
        catalogs.append(build_catalog(primitive_type, definitions, settings, today=get_utc_today()))
    # The lock records no resources, so a key that is a URI may match one.
    unmatched_keys = [key for key in find_unmatched_keys(settings, catalogs) if "://" not in key]
    return list(find_unmatched_includes(catalogs[0])), unmatched_keys
