"""`mcp-client-compat migrate`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._tooling.adapter_drafts import ToolDraft, draft_adapters
from mcp_client_compat._tooling.adapter_toml import format_draft, write_drafts
from mcp_client_compat._tooling.lockfile_diff import LockfileDiff, diff_against_lockfiles
from mcp_client_compat._tooling.servers import DEFAULT_SETTINGS_PATH, resolve_servers
from mcp_client_compat._tooling.snapshot import raise_for_failures
from mcp_client_compat._tooling.usage_index import UsageIndex
from mcp_client_compat._utils.text import escape_and_truncate, format_count
from mcp_client_compat.cli.draft_review import review_drafts
from mcp_client_compat.cli.options import add_comparison_options, add_samples_option, load_usage_index
from mcp_client_compat.cli.output import STDERR_REPORTER, CommandError, print_json


@click.command()
@add_comparison_options
@add_samples_option
@click.option("--write", is_flag=True, help="Also add the tables to the settings file, creating it if necessary.")
@click.option(
    "--interactive", is_flag=True, help="Write the active tables, then choose an adapter for each undecided tool."
)
@click.option("--json", "as_json", is_flag=True, help="Print all candidates and their reasons as JSON.")
def migrate(
    write: bool,
    interactive: bool,
    as_json: bool,
    with_samples: bool,
    lock_path: Path | None,
    scan_paths: tuple[Path, ...],
    usage_paths: tuple[Path, ...],
    only_used: bool,
    timeout: float,
    **server_options: Any,
) -> None:
    """Draft adapters, as TOML, for the tools that broke since the lock was written or that have a replacement.

    A table is active only if the successor is clear, every valid call keeps its arguments and their meaning, and no
    sample fails. Other tables are commented out, under their issues. With --only-used, unused tools are skipped.
    """
    if interactive and as_json:
        raise click.UsageError("--interactive and --json cannot be used together")
    if interactive and not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise CommandError("--interactive needs a terminal on standard input and output; use --write or --json instead")
    if interactive:
        click.echo("Comparing with the lock...")
    servers = resolve_servers(**server_options, reporter=STDERR_REPORTER)
    diff_set = diff_against_lockfiles(servers, lock_path, timeout, STDERR_REPORTER, with_samples=with_samples)
    raise_for_failures(diff_set.failures)
    usage_index = load_usage_index(diff_set, scan_paths, usage_paths, only_used=only_used)
    drafts = []
    for diff in diff_set.diffs:
        is_tool_used = partial(usage_index.is_tool_used, diff.server_name) if only_used else None
        drafts += draft_adapters(diff, timeout, STDERR_REPORTER, is_tool_used)
    drafts = [_add_locations(draft, usage_index) for draft in drafts]
    if as_json:
        print_json({"drafts": list(map(_serialize_draft, drafts))})
    if not drafts:
        click.echo(_explain_empty_result(diff_set.diffs), err=True)
        return

    settings_path = servers[0].settings_file.path if servers[0].settings_file else DEFAULT_SETTINGS_PATH
    save_drafts = partial(write_drafts, settings_path=settings_path, lock_path=diff_set.diffs[0].lockfile_path)
    if interactive:
        review_drafts(drafts, save_drafts, settings_path)
        return
    if as_json:
        for draft in drafts:
            if not draft.candidates:  # The JSON output omits the notes, which describe such a tool's change.
                click.echo(escape_and_truncate(f"{draft.tool}: {' '.join(draft.notes)}", 2000), err=True)
    else:
        # TOML is always UTF-8, so bypass the encoding of standard output.
        click.echo("\n".join(map(format_draft, drafts)).encode(), nl=False)
    click.echo(_summarize_drafts(drafts), err=True)
    if write:
        is_modified = save_drafts(drafts)
        click.echo(
            f"Added them to {settings_path}." if is_modified else f"They are already in {settings_path}.", err=True
        )


def _serialize_draft(draft: ToolDraft) -> Json:
    candidates = [
        {"adapter": item.adapter_table, "reasons": [*item.supporting_reasons, *item.review_issues]}
        for item in draft.candidates
    ]
    return {"server": draft.server, "tool": draft.tool, "active": draft.is_active, "candidates": candidates}


def _add_locations(draft: ToolDraft, usage_index: UsageIndex) -> ToolDraft:
    if usage_index.locations is None:
        return draft
    return replace(draft, locations=usage_index.get_tool_locations(draft.server, draft.tool))


def _summarize_drafts(drafts: Sequence[ToolDraft]) -> str:
    active_count = sum(draft.is_active for draft in drafts)
    empty_count = sum(not draft.candidates for draft in drafts)
    sentences = [f"Drafted {format_count(active_count, 'active adapter')}."]
    if review_count := len(drafts) - active_count - empty_count:
        sentences.append(f"Run with --interactive to review {review_count} more.")
    if empty_count:
        sentences.append(f"Found no adapter for {format_count(empty_count, 'tool')}.")
    return " ".join(sentences)


def _explain_empty_result(diffs: Sequence[LockfileDiff]) -> str:
    """Return the message for a run without drafts. It names the tools whose result may still have changed."""
    tools = {
        change.tool
        for diff in diffs
        for change in diff.tool_changes
        if change.rule_spec.category == "output" and change.level != "safe"
    }
    if not tools:
        return "No tool needs an adapter."
    names = escape_and_truncate(", ".join(sorted(tools)), 500)
    return f"No adapter was drafted, but `mcp-client-compat check` reports a change to the results of: {names}"
