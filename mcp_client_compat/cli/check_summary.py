"""The text around the findings of a check: its outcome, the results that it did not check, and the next steps."""

import textwrap
from collections.abc import Sequence

import click

from mcp_client_compat._tooling.check import find_unsampled_tools
from mcp_client_compat._tooling.findings import Finding
from mcp_client_compat._tooling.lockfile_diff import LockfileDiff
from mcp_client_compat._tooling.sample_template import suggest_sample_table
from mcp_client_compat._tooling.servers import DEFAULT_SETTINGS_PATH
from mcp_client_compat._tooling.usage_index import UsageIndex
from mcp_client_compat._utils.text import escape_and_truncate, format_count
from mcp_client_compat.cli.options import OutputFormat
from mcp_client_compat.cli.output import escape_markdown, print_line, print_wrapped

_MAX_NAMES_WIDTH = 80
# `lock --tool` does not resolve a finding with one of these rules.
_LOCK_INDEPENDENT_RULES = ("deprecated", "sunset-near", "no-supported-version", "include-unmatched", "server-removed")


def print_outcome(failures: Sequence[Finding], output_format: OutputFormat, *, unchecked_server_count: int = 0) -> None:
    """Print one line that agrees with the exit status. JSON output has no such line."""
    if unchecked_server_count:
        outcome = f"Check incomplete: {format_count(unchecked_server_count, 'server')} could not be listed."
    elif failures:
        outcome = f"Check failed on {format_count(len(failures), 'change')}"
        used_count = sum(finding.is_used is True for finding in failures)
        is_partly_unused = any(finding.is_used is False for finding in failures)
        outcome += f", {used_count} of them in what you use." if is_partly_unused else "."
    else:
        outcome = "Check passed."
    if output_format != "json":
        click.echo(f"### {outcome}\n" if output_format == "markdown" else outcome)


def describe_unsampled_tools(diff: LockfileDiff, usage_index: UsageIndex) -> str | None:
    """Return a sentence on the tools in use whose results were not compared, or `None` if there are none."""
    if not (names := find_unsampled_tools(diff, usage_index)):
        return None
    counted_tools = format_count(len(names), "tool") + (" in use" if usage_index.has_usage_data else "")
    name_list = textwrap.shorten(", ".join(names), _MAX_NAMES_WIDTH, placeholder=" …")
    return f"{counted_tools} had no sample to compare, so only schemas were checked and not results: {name_list}"


def print_sample_coverage(diffs: Sequence[LockfileDiff], usage_index: UsageIndex, output_format: OutputFormat) -> None:
    """Print the tools in use that had no sample, and one sample table to paste. With JSON output, print to stderr."""
    sentences = [
        f"{diff.server_name}: {sentence}" if len(diffs) > 1 else sentence
        for diff in diffs
        if (sentence := describe_unsampled_tools(diff, usage_index))
    ]
    if not sentences:
        return
    if output_format == "json":
        click.echo("\n".join(escape_and_truncate(sentence, 2000) for sentence in sentences), err=True)
        return
    suggestions = (suggest_sample_table(diff, find_unsampled_tools(diff, usage_index)) for diff in diffs)
    if sample_toml := next(filter(None, suggestions), ""):
        settings_file = diffs[0].server.settings_file
        path = settings_file.path if settings_file else DEFAULT_SETTINGS_PATH
        sentences.append(f"To check a result, add this to {path}, review its arguments, and run `lock`:")
    if output_format == "markdown":
        click.echo("".join(f"{escape_markdown(sentence)}\n\n" for sentence in sentences), nl=False)
        sample_toml = textwrap.indent(sample_toml, "    ")  # The server's text cannot end an indented code block.
    else:
        click.echo()
        for sentence in sentences:
            print_wrapped(sentence, subsequent_indent="  ")
    for line in sample_toml.splitlines():
        print_line(line)


def print_next_steps(failures: Sequence[Finding]) -> None:
    """Print the commands that help to resolve `failures`, which must not be empty."""
    changes = [finding.change for finding in failures]
    steps = []
    if any(change.rule_spec.category in ("tool", "input", "output") for change in changes):
        steps.append("`migrate --write` drafts adapters that keep old calls working.")
    if failures[0].locations is None:
        steps.append("`check --scan .` finds the lines that name these tools.")
    if any(finding.is_used is False for finding in failures):
        steps.append("`check --only-used` fails only on what you use.")
    if any(change.rule == "server-removed" for change in changes):
        steps.append("`lock --prune` deletes a removed server from the lock.")
    if any(change.rule not in _LOCK_INDEPENDENT_RULES for change in changes):
        steps.append("`lock --tool NAME` accepts one tool's changes.")
    if steps:
        click.echo("\n  ".join(["\nNext steps", *steps]))
