"""Apply the results of release searches to the host's file, the settings and the lock."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._tooling.adapter_toml import merge_drafts
from mcp_client_compat._tooling.lockfile_update import read_lockfiles, store_snapshots
from mcp_client_compat._tooling.releases.pin import replace_pin
from mcp_client_compat._tooling.releases.release_check import CheckedRelease, get_settings_path
from mcp_client_compat._tooling.releases.search import ReleaseSearch
from mcp_client_compat._utils.files import lock_files, replace_files


@dataclass
class WriteResult:
    """The new version of each server whose pin was updated, and the error of each whose pin could not be."""

    versions_by_server: dict[str, str] = field(default_factory=dict)
    errors_by_server: dict[str, str] = field(default_factory=dict)


def write_upgrades(searches: Sequence[ReleaseSearch], host_path: Path) -> WriteResult:
    """Move the pin of each of `searches` that has a target, add its adapters and renew its lock entry.

    Raises `ConfigError`, and changes no file, if one cannot be written.
    """
    result = WriteResult()
    targets = [(search, *target) for search in searches if (target := search.get_upgrade_target())]
    if not targets:
        return result
    settings_path = get_settings_path(searches[0].server)
    with lock_files([settings_path, host_path, *(release.diff.lockfile_path for *_, release in targets)], "file"):
        # Read every file under the mutex, because it can have changed while the releases ran.
        host_content = host_path.read_bytes()
        pinned_releases: list[CheckedRelease] = []
        for search, version, release in targets:
            entry_name = search.server.settings_table_name or search.name  # A `name` setting can differ from it.
            try:
                host_content = replace_pin(host_path, host_content, entry_name, search.command, version)
            except ConfigError as error:
                result.errors_by_server[search.name] = str(error)
            else:
                result.versions_by_server[search.name] = version
                pinned_releases.append(release)
        if pinned_releases:
            replace_files(_build_contents(pinned_releases, settings_path, host_path, host_content), "file")
    return result


def _build_contents(
    releases: Sequence[CheckedRelease], settings_path: Path, host_path: Path, host_content: bytes
) -> dict[Path, bytes]:
    """Return the new content of each file in write order: the settings, the host file, then the lockfiles.

    `check` still passes if the writes are interrupted after any file. The new adapters have no effect on the old
    release, and the new release has already passed against the old lockfile.
    """
    contents = {}
    if drafts := [draft for release in releases for draft in release.drafts]:
        contents[settings_path] = merge_drafts(drafts, settings_path, releases[0].diff.lockfile_path).encode()
    contents[host_path] = host_content
    lockfiles = read_lockfiles(release.diff.lockfile_path for release in releases)
    store_snapshots(
        lockfiles, [(release.diff.lockfile_path, release.diff.snapshot) for release in releases], prune=False
    )
    return contents | {path: lockfile.serialize() for path, lockfile in lockfiles.items()}
