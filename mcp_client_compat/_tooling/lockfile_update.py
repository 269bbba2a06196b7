"""Record server snapshots in lockfiles."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mcp_client_compat._catalog.locked_sample import LockedSample
from mcp_client_compat._catalog.lockfile import LockedServer, Lockfile
from mcp_client_compat._config.settings import matches_any
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._tooling.lockfile_diff import LockfileDiff
from mcp_client_compat._tooling.snapshot import ServerSnapshot
from mcp_client_compat._utils.files import lock_files
from mcp_client_compat._utils.text import format_suggestion


@dataclass
class LockfileUpdate:
    """The result of `store_snapshots` for one file."""

    snapshots: list[tuple[Path, ServerSnapshot]] = field(default_factory=list)
    other_server_names: list[str] = field(default_factory=list)
    """The servers in the file that had no snapshot. They were removed if `prune` was true."""


def read_lockfiles(paths: Iterable[Path]) -> dict[Path, Lockfile]:
    """Return the lockfile at each of `paths`, empty if it is missing. Paths to the same file share an object."""
    real_paths = {path: path.resolve() for path in paths}
    lockfiles = {
        real_path: Lockfile.read(path) if path.exists() else Lockfile() for path, real_path in real_paths.items()
    }
    return {path: lockfiles[real_path] for path, real_path in real_paths.items()}


@contextmanager
def update_lockfiles(paths: Collection[Path]) -> Iterator[dict[Path, Lockfile]]:
    """Yield the lockfiles at `paths` for modification, and write them on exit, all under an inter-process mutex."""
    with lock_files(paths, "lock"):
        lockfiles = read_lockfiles(paths)
        yield lockfiles
        for path, lockfile in lockfiles.items():
            lockfile.write(path)


def store_snapshots(
    lockfiles: Mapping[Path, Lockfile], snapshots: Iterable[tuple[Path, ServerSnapshot]], *, prune: bool
) -> list[LockfileUpdate]:
    """Store each `(path, snapshot)` of `snapshots` in `lockfiles[path]`, without writing any file.

    With `prune`, also remove the servers that have no snapshot from those lockfiles.
    """
    updates: dict[Path, LockfileUpdate] = {}
    for path, snapshot in snapshots:
        name = snapshot.status.server
        locked_servers = lockfiles[path].servers
        if previous_name := _find_previous_name(snapshot, locked_servers):
            locked_servers[name] = locked_servers.pop(previous_name)
        locked_servers[name] = snapshot.build_lock_entry(locked_servers.get(name))
        updates.setdefault(path.resolve(), LockfileUpdate()).snapshots.append((path, snapshot))

    lockfiles_by_real_path = {path.resolve(): lockfile for path, lockfile in lockfiles.items()}
    for real_path, update in updates.items():
        locked_servers = lockfiles_by_real_path[real_path].servers
        recorded_names = {snapshot.status.server for _, snapshot in update.snapshots}
        update.other_server_names = sorted(locked_servers.keys() - recorded_names)
        if prune:
            for name in update.other_server_names:
                del locked_servers[name]
    return list(updates.values())


def validate_tool_patterns(diffs: Iterable[LockfileDiff], patterns: Iterable[str]) -> None:
    """Raise `ConfigError` if one of the glob `patterns` matches no locked or live tool in `diffs`."""
    tool_names = {name for diff in diffs for name in (*diff.lock_entry.tools, *diff.snapshot.tools)}
    for pattern in patterns:
        if not any(matches_any(name, [pattern]) for name in tool_names):
            suggestion = format_suggestion(pattern, tool_names)
            raise ConfigError(f"neither the lock nor the server has a tool {pattern!r}; {suggestion}")


def accept_tool_changes(
    lockfile: Lockfile, diff: LockfileDiff, patterns: Sequence[str], samples: Sequence[LockedSample] | None
) -> list[str]:
    """Copy the tools that match `patterns` from the snapshot of `diff` to `lockfile`, in memory. Return their names.

    `samples`, unless `None`, replace the records of those tools. Raises `ConfigError` if `lockfile` no longer contains
    the server.
    """
    current = lockfile.servers.get(diff.lockfile_key)
    if current is None:
        raise ConfigError(f"another process has removed {diff.lockfile_key!r} from the lock {diff.lockfile_path}")
    updated = diff.snapshot.build_lock_entry(current)
    tool_names = sorted(name for name in {*current.tools, *updated.tools} if matches_any(name, patterns))
    if samples is not None:
        replaced_tools = {*tool_names, *(sample.tool for sample in samples)}
        kept_samples = [sample for sample in current.samples if sample.tool not in replaced_tools]
        current = current.model_copy(update={"samples": [*kept_samples, *samples]})
    lockfile.servers[diff.lockfile_key] = current.copy_tools_from(updated, tool_names)
    return tool_names


def _find_previous_name(snapshot: ServerSnapshot, locked_servers: Mapping[str, LockedServer]) -> str | None:
    """Return the name of the only locked server, if `snapshot` is the same server under a new name.

    That is assumed if a locked tool is missing from `snapshot`, and either an adapter redirects it to a listed tool or
    it is an excluded tool whose probable successor is listed.
    """
    if snapshot.settings.name or len(locked_servers) != 1 or snapshot.status.server in locked_servers:
        return None
    ((name, locked),) = locked_servers.items()
    catalog = snapshot.to_catalog(locked)
    has_redirected_tool = any(tool in locked.tools and tool not in snapshot.tools for tool in catalog.resolved_adapters)
    # An unrelated server may have a similar tool by chance, so at least half of the other tools must also be listed.
    other_tools = locked.tools.keys() - {exclusion.source.name for exclusion in catalog.moved_exclusions}
    has_most_tools = 2 * len(other_tools & snapshot.tools.keys()) >= len(other_tools)
    has_moved_exclusion = any(exclusion.tool in snapshot.tools for exclusion in catalog.moved_exclusions)
    return name if has_redirected_tool or (has_moved_exclusion and has_most_tools) else None
