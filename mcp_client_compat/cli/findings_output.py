"""Print findings as text, Markdown, JSON or GitHub Actions annotations."""

import os
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path

import click

from mcp_client_compat._config.change_rules import SEVERITY_BY_LEVEL
from mcp_client_compat._tooling.findings import FailurePolicy, Finding, FindingsByServer
from mcp_client_compat._utils.escaping import escape_output
from mcp_client_compat._utils.text import escape_and_truncate, format_count
from mcp_client_compat.cli.escaping import get_unescaped_stream
from mcp_client_compat.cli.finding_groups import (
    FindingGroup,
    collapse_common_cautions,
    collapse_to_names,
    group_findings,
)
from mcp_client_compat.cli.options import OutputFormat
from mcp_client_compat.cli.output import escape_markdown, print_json, print_wrapped


@dataclass(frozen=True)
class _Section:
    """A class of findings that are counted and printed together."""

    heading: str
    count_label: str
    color: str
    collapse_groups: Callable[[list[FindingGroup]], list[FindingGroup]] = list
    """Shortens the section in text output without `--all`."""


_FAILING = _Section("Fails the check", "failing", "red")
_CAUTION = _Section("Caution, does not fail the check", "caution", "yellow", collapse_common_cautions)
_UNUSED = _Section(
    "Incompatible but unused, does not fail the check", "incompatible but unused", "cyan", collapse_to_names
)
_ADAPTED = _Section("Handled by your adapters", "handled by adapters", "green")
_NEEDS_ADAPTER = _Section("Lines that still need an adapter", "to update in your files", "green")
_SAFE = _Section("Safe", "safe", "green")
_SECTIONS = (_FAILING, _CAUTION, _UNUSED, _NEEDS_ADAPTER, _ADAPTED, _SAFE)


def print_findings(
    findings_by_server: FindingsByServer,
    policy: FailurePolicy,
    output_format: OutputFormat,
    *,
    show_all: bool,
    github_annotations: bool = False,
) -> None:
    """Print the counts for each server, then the findings that fail `policy`, then the others.

    Except in JSON, a safe finding is printed only with `show_all`, or if it lists lines that need an adapter.
    """

    def is_visible(finding: Finding) -> bool:
        return show_all or _get_section(finding, policy) not in (_ADAPTED, _SAFE)

    all_findings = list(chain.from_iterable(findings_by_server.values()))
    if output_format == "json":
        all_findings.sort(key=_get_json_sort_key)
        print_json({"changes": [finding.as_json() for finding in all_findings]})
        return
    is_markdown = output_format == "markdown"
    for server, findings in findings_by_server.items():
        counts = _format_counts(findings, policy)
        if is_markdown:
            title = f"MCP tool contracts of {escape_markdown(server)}" if server else "MCP tool contracts"
            click.echo(f"**{title}:** {counts}\n")
        else:
            print_wrapped(f"{server}: {counts}" if server else counts)
    print_section = _print_markdown_section if is_markdown else _print_text_section
    for section, (server, findings) in product(_SECTIONS, findings_by_server.items()):
        if members := [item for item in findings if _get_section(item, policy) is section and is_visible(item)]:
            heading = f"{section.heading}: {server}" if len(findings_by_server) > 1 else section.heading
            print_section(section, heading, members, show_all=show_all)
    if github_annotations:
        for finding in filter(is_visible, all_findings):
            _print_annotations(finding, is_failure=policy.is_failure(finding))


def _get_section(finding: Finding, policy: FailurePolicy) -> _Section:
    if policy.is_failure(finding):
        return _FAILING
    if finding.change.is_adapted:
        return _NEEDS_ADAPTER if finding.change.rule == "adapter-needed" else _ADAPTED
    # Only `--only-used` keeps a breaking change from failing the check.
    return {"breaking": _UNUSED, "caution": _CAUTION, "safe": _SAFE}[finding.change.level]


def _get_json_sort_key(finding: Finding) -> tuple[int, bool, str]:
    """Sort by descending severity, then findings with recorded calls first, then by server."""
    return -SEVERITY_BY_LEVEL[finding.change.level], finding.call_count == 0, finding.server


def _format_counts(findings: list[Finding], policy: FailurePolicy) -> str:
    if not findings:
        return "No changes."
    counts = Counter(_get_section(finding, policy) for finding in findings)
    return ", ".join(f"{counts[section]} {section.count_label}" for section in _SECTIONS if counts[section]) + "."


def _print_text_section(section: _Section, heading: str, findings: list[Finding], *, show_all: bool) -> None:
    full_groups = group_findings(findings)
    groups = full_groups if show_all else section.collapse_groups(full_groups)
    heading = escape_and_truncate(heading, 100)
    if not show_all and (groups != full_groups or any(finding.change.texts for finding in findings)):
        heading += " (--all shows details)"
    click.echo()
    click.secho(escape_output(heading), get_unescaped_stream(sys.stdout), fg=section.color, bold=True)
    for group in groups:
        print_wrapped(" ".join([group.heading, *group.sentences]), "  ", "      ")
        for line in group.diff_text_lines() if show_all else ():
            print_wrapped(line, "      ", "        ")
        if usage := group.describe_usage():
            print_wrapped(usage, "      > ", "        ")


def _print_markdown_section(section: _Section, heading: str, findings: list[Finding], *, show_all: bool) -> None:
    # Markdown escapes are not interpreted in an HTML block, so the heading with the server's name is a paragraph.
    click.echo(f"**{escape_markdown(heading)}**\n")
    attributes = " open" if section is _FAILING else ""
    click.echo(f"<details{attributes}><summary>{format_count(len(findings), 'change')}</summary>\n")
    for group in group_findings(findings):
        click.echo(f"- **{escape_markdown(group.heading)}**")
        # Without the backslash, a leading "-" or "+" would start a nested list.
        text_lines = [f"\\{escape_markdown(line)}" for line in group.diff_text_lines()] if show_all else []
        sentences = map(escape_markdown, filter(None, [*group.sentences, group.describe_usage()]))
        for line in (*sentences, *text_lines):
            click.echo(f"  - {line}")
    click.echo("\n</details>\n")


def _print_annotations(finding: Finding, *, is_failure: bool) -> None:
    """Print a GitHub Actions workflow command for each location of `finding`."""
    change = finding.change
    non_failing_command = "notice" if change.level == "safe" else "warning"
    command = "error" if is_failure else non_failing_command
    title = _escape_annotation(f"{finding.server}: {change.tool or change.rule}", ":,")
    message = _escape_annotation(finding.message)
    location_properties = [
        f"file={_escape_annotation(_get_workspace_path(location.file), ':,')},line={location.line},"
        for location in finding.locations or ()
    ]
    # GitHub limits the number of annotations, so only a failure gets one without a location.
    if is_failure and not location_properties:
        location_properties = [""]
    for properties in location_properties:
        annotation = escape_output(f"{command} {properties}title={title}::{message}")
        click.echo(f"::{annotation}", get_unescaped_stream(sys.stdout))


def _get_workspace_path(file: str) -> str:
    """Return `file` relative to `GITHUB_WORKSPACE`, because GitHub ignores a step's `working-directory`."""
    workspace = Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()
    path = Path(file).resolve()
    return path.relative_to(workspace).as_posix() if path.is_relative_to(workspace) else file


def _escape_annotation(text: str, delimiters: str = "") -> str:
    """Percent-encode `%` and `delimiters` in `text`, after escaping its control characters."""
    reserved = f"%{delimiters}"
    return "".join(f"%{ord(char):02X}" if char in reserved else char for char in escape_and_truncate(text, 500))
