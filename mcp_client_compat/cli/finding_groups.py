"""Group one server's findings by tool, so that a message common to several tools is printed once."""

import difflib
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from mcp_client_compat._diff.change import Change, Successor
from mcp_client_compat._protocol.wire import format_value
from mcp_client_compat._tooling.findings import Finding
from mcp_client_compat._tooling.mentions import SourceLocation
from mcp_client_compat._tooling.usage_reader import UsageTotal
from mcp_client_compat._utils.text import format_count

_MAX_LOCATIONS = 6
_MAX_CALLERS = 3
_MAX_DESCRIPTION_CHANGES = 2
_MAX_UNABRIDGED_LENGTH = 600
_MAX_NAMES_WIDTH = 50
_COMMON_CAUTION_LABELS = frozendict(
    {
        "annotation-riskier": "Riskier hints",
        "description-changed": "A reworded description",
        "input-description-changed": "Reworded parameters",
        "input-required-with-default": "A default made required",
        "output-schema-added": "A first output schema",
    }
)


class FindingGroup(NamedTuple):
    """Findings that are printed as `sentences` under one `heading`."""

    heading: str
    sentences: list[str]
    findings: list[Finding]

    @property
    def is_used(self) -> bool:
        return any(finding.is_used for finding in self.findings)

    def describe_usage(self) -> str | None:
        """Return the source locations and recorded calls that the findings affect, or `None` if they are unused."""
        locations = list(dict.fromkeys(location for finding in self.findings for location in finding.locations or ()))
        # Several findings can refer to the same total, which must be counted once.
        totals_by_id = {id(total): total for finding in self.findings for total in finding.usage_totals or ()}
        sentences = []
        if locations:
            sentences.append(_format_locations(locations))
        if totals_by_id:
            sentences.append(_format_calls(list(totals_by_id.values())))
        return " ".join(sentences) or ("Your project uses this tool or server." if self.is_used else None)

    def diff_text_lines(self) -> list[str]:
        """Return the complete removed and added lines of the findings' texts, prefixed with "-" and "+"."""
        lines = []
        for old_text, new_text in filter(None, (finding.change.texts for finding in self.findings)):
            diff = difflib.unified_diff(old_text.splitlines(), new_text.splitlines(), n=0)
            body = islice(diff, 2, None)  # The first two lines are file headers.
            lines += [f"{line[0]} {line[1:].strip()}" for line in body if line[0] != "@" and line[1:].strip()]
        return lines


def group_findings(findings: Iterable[Finding]) -> list[FindingGroup]:
    """Group `findings` by the set of tools that share a message. Sort used groups first, then by most tools."""
    findings_by_message: defaultdict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        findings_by_message[_get_group_message(finding.change)].append(finding)

    # Messages that apply to the same tools share one heading.
    findings_by_tools: defaultdict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for members in findings_by_message.values():
        tools = tuple(dict.fromkeys(finding.change.tool for finding in members))
        if len(tools) > 1:
            tools = tuple(dict.fromkeys(_format_group_member(finding.change) for finding in members))
        findings_by_tools[tools] += members

    sorted_keys = sorted(findings_by_tools, key=lambda tools: (-len(tools), tools))
    groups = [_make_group(tools, findings_by_tools[tools]) for tools in sorted_keys]
    return sorted(groups, key=lambda group: not group.is_used)


def collapse_common_cautions(groups: list[FindingGroup]) -> list[FindingGroup]:
    """Shorten `groups` if their text is longer than `_MAX_UNABRIDGED_LENGTH`.

    For each rule in `_COMMON_CAUTION_LABELS`, the cautions with no known use become one line of tool names.
    """
    if _is_short(groups):
        return groups
    findings_by_label: defaultdict[str | None, list[Finding]] = defaultdict(list)
    for group in groups:
        for finding in group.findings:
            is_collapsible = finding.change.level == "caution" and not finding.is_used
            label = _COMMON_CAUTION_LABELS.get(finding.change.rule) if is_collapsible else None
            findings_by_label[label].append(finding)
    collapsed_groups = group_findings(findings_by_label.pop(None, []))
    for label, findings in findings_by_label.items():
        collapsed_groups.append(_make_name_list(f"{label} in", findings, _MAX_NAMES_WIDTH))
    return collapsed_groups


def collapse_to_names(groups: list[FindingGroup]) -> list[FindingGroup]:
    """Reduce `groups` to one list of tool names, if they exceed `_MAX_UNABRIDGED_LENGTH`."""
    if _is_short(groups):
        return groups
    return [_make_name_list("In", [finding for group in groups for finding in group.findings], _MAX_UNABRIDGED_LENGTH)]


def _is_short(groups: list[FindingGroup]) -> bool:
    return sum(len(sentence) for group in groups for sentence in group.sentences) <= _MAX_UNABRIDGED_LENGTH


def _make_name_list(label: str, findings: list[Finding], max_width: int) -> FindingGroup:
    tools = sorted({finding.change.tool or "(the server)" for finding in findings})
    names = textwrap.shorten(", ".join(tools), max_width, placeholder=" …")
    return FindingGroup(f"{label} {format_count(len(tools), 'tool')}:", [names], findings)


def _make_group(tools: tuple[str, ...], findings: list[Finding]) -> FindingGroup:
    if len(tools) == 1:
        return FindingGroup(f"{tools[0] or 'The server'}:", _format_tool_messages(findings), findings)
    heading = f"In {len(tools)} {_get_item_noun(findings[0].change)}s ({', '.join(tools)}):"
    messages = dict.fromkeys(_get_group_message(finding.change) for finding in findings)
    return FindingGroup(heading, list(messages), findings)


def _get_item_noun(change: Change) -> str:
    category = change.rule_spec.category
    return category if category in ("prompt", "template") else "tool"


def _get_merge_successor(change: Change) -> Successor | None:
    """Return the successor if `change` reports, with certainty, that its tool was merged into another."""
    return change.successor if change.rule == "tool-merged" and change.is_successor_clear else None


def _get_group_message(change: Change) -> str:
    """Return the message to group `change` by.

    For a tool that was merged into another, the message names the arguments that select the operation (such as
    `method`). It omits their values, which differ for each merged tool.
    """
    if successor := _get_merge_successor(change):
        return f"Merged into '{successor.to}', by {' and '.join(successor.set)}.{change.describe_renamed_arguments()}"
    return change.message + change.describe_renamed_arguments()


def _format_group_member(change: Change) -> str:
    """Return the tool name of `change` for a group's heading.

    For a merged tool, append the argument values that select its operation, as in "get_issue as get", unless they equal
    the name.
    """
    successor = _get_merge_successor(change)
    if successor is None:
        return change.tool
    selector_values = " ".join(map(format_value, successor.set.values()))
    return change.tool if selector_values == change.tool else f"{change.tool} as {selector_values}"


def _format_tool_messages(findings: list[Finding]) -> list[str]:
    """Return the messages of one tool's `findings`, combining those on removed parameters and on descriptions."""
    changes = [finding.change for finding in findings]
    removed_paths = [change.path for change in changes if change.rule == "input-removed"]
    reworded_paths = [change.path for change in changes if change.rule == "input-description-changed"]
    summaries = {}
    if len(removed_paths) > 1:
        summaries["input-removed"] = f"{_format_names(removed_paths)} were removed."
    if len(reworded_paths) > _MAX_DESCRIPTION_CHANGES:
        summaries["input-description-changed"] = f"The descriptions of {_format_names(reworded_paths)} changed."
    return list(dict.fromkeys(summaries.get(finding.change.rule, finding.message) for finding in findings))


def _format_names(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)


def _format_locations(locations: list[SourceLocation]) -> str:
    omitted_count = len(locations) - _MAX_LOCATIONS
    suffix = f", and {omitted_count} more" if omitted_count > 0 else ""
    return f"Named at {', '.join(map(str, locations[:_MAX_LOCATIONS]))}{suffix}."


def _format_calls(totals: list[UsageTotal]) -> str:
    call_count = sum(total.call_count for total in totals)
    last_day = max(total.last_day for total in totals)
    callers = list(dict.fromkeys(total.caller for total in totals if total.caller))
    suffix = f", from {', '.join(callers[:_MAX_CALLERS])}" if callers else ""
    return f"{format_count(call_count, 'call')}, last on {last_day}{suffix}."
