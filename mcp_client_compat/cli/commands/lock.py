"""`mcp-client-compat lock`."""

from pathlib import Path
from typing import Any

import click

from mcp_client_compat._tooling.lockfile_diff import diff_against_lockfiles, get_lockfile_path
from mcp_client_compat._tooling.lockfile_update import (
    accept_tool_changes,
    read_lockfiles,
    store_snapshots,
    update_lockfiles,
    validate_tool_patterns,
)
from mcp_client_compat._tooling.samples import add_sample_records, collect_sample_records
from mcp_client_compat._tooling.servers import ServerTarget, resolve_servers
from mcp_client_compat._tooling.snapshot import ServerSnapshot, fetch_snapshots, raise_for_failures
from mcp_client_compat._utils.text import format_count
from mcp_client_compat.cli.options import add_lock_option, add_samples_option, add_server_arguments, add_timeout_option
from mcp_client_compat.cli.output import STDERR_REPORTER, print_line


@click.command()
@add_server_arguments
@add_timeout_option
@add_samples_option
@add_lock_option("--output", "-o")
@click.option(
    "--tool", "tool_patterns", multiple=True, metavar="NAME", help="Accept only this tool's changes. Repeatable."
)
@click.option("--prune", is_flag=True, help="Also remove all other servers from the lock.")
def lock(
    lock_path: Path | None,
    tool_patterns: tuple[str, ...],
    prune: bool,
    timeout: float,
    with_samples: bool,
    **server_options: Any,
) -> None:
    """Record the servers' current tools, prompts, resource templates, instructions and sample shapes.

    Other servers in the lock are kept. The lock contains no URL, header, command or environment variable, and no value
    from a result. Nothing is written if a sample fails.
    """
    if tool_patterns and prune:
        raise click.UsageError("--tool and --prune cannot be used together")
    servers = resolve_servers(**server_options, reporter=STDERR_REPORTER)
    if tool_patterns:
        _lock_tools(servers, lock_path, tool_patterns, timeout, with_samples=with_samples)
    else:
        _lock_servers(servers, lock_path, timeout, prune=prune, with_samples=with_samples)


def _lock_servers(
    servers: list[ServerTarget], lock_path: Path | None, timeout: float, *, prune: bool, with_samples: bool
) -> None:
    paths = [get_lockfile_path(server, lock_path) for server in servers]
    initial_lockfiles = read_lockfiles(paths)  # Rejects an invalid lockfile before any server is started.
    results = fetch_snapshots(servers, timeout, STDERR_REPORTER, [initial_lockfiles[path] for path in paths])
    raise_for_failures(results)
    snapshots = [result for result in results if isinstance(result, ServerSnapshot)]
    if with_samples:
        snapshots = [
            add_sample_records(server, snapshot, timeout, STDERR_REPORTER)
            for server, snapshot in zip(servers, snapshots, strict=True)
        ]
    with update_lockfiles(paths) as lockfiles:
        updates = store_snapshots(lockfiles, zip(paths, snapshots, strict=True), prune=prune)
    for update in updates:
        for path, snapshot in update.snapshots:
            samples = f" and {format_count(len(snapshot.sample_records), 'sample')}" if snapshot.sample_records else ""
            print_line(
                f"Locked {format_count(len(snapshot.tools), 'tool')}{samples} of {snapshot.status.server} in {path}"
            )
        if update.other_server_names:
            names = ", ".join(update.other_server_names)
            hint = "Use --prune to delete a removed or renamed server."
            print_line(f"Removed {names}." if prune else f"The lock also contains {names}. {hint}")


def _lock_tools(
    servers: list[ServerTarget],
    lock_path: Path | None,
    patterns: tuple[str, ...],
    timeout: float,
    *,
    with_samples: bool,
) -> None:
    diff_set = diff_against_lockfiles(servers, lock_path, timeout, STDERR_REPORTER)
    raise_for_failures(diff_set.failures)
    validate_tool_patterns(diff_set.diffs, patterns)
    samples_by_server = {
        diff.server_name: collect_sample_records(
            diff.server, diff.snapshot, diff.lock_entry, patterns, timeout, STDERR_REPORTER
        )
        for diff in diff_set.diffs
        if with_samples
    }
    with update_lockfiles(diff_set.lockfiles) as lockfiles:
        messages = [
            f"Accepted the changes to {tool} of {diff.server_name} in {diff.lockfile_path}"
            for diff in diff_set.diffs
            for tool in accept_tool_changes(
                lockfiles[diff.lockfile_path], diff, patterns, samples_by_server.get(diff.server_name)
            )
        ]
    for message in messages:
        print_line(message)
