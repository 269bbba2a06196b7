"""Find the lines that still need an adapter, in the scanned files and in the settings file."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from mcp_client_compat._config.settings_file import SettingsFile
from mcp_client_compat._diff.change import Change
from mcp_client_compat._tooling.findings import Finding
from mcp_client_compat._tooling.lockfile_diff import LockfileDiff
from mcp_client_compat._tooling.mentions import MentionFinder, SourceLocation
from mcp_client_compat._tooling.scanner import format_path
from mcp_client_compat._tooling.usage_index import UsageIndex

_SETTINGS_WITH_TOOL_NAMES = frozenset({"include", "tools", "samples"})
_KEY = r"""(?:[\w .-]|"[^"]*"|'[^']*')+"""
_TABLE_HEADER = re.compile(rf"\s*\[\[?({_KEY})\]\]?\s*(?:#|$)")
_ASSIGNMENT = re.compile(rf"({_KEY})=")


def find_adapter_uses(diff: LockfileDiff, usage_index: UsageIndex) -> list[Finding]:
    """Return an `adapter-needed` finding for each adapted name that the project still uses. Empty without a scan."""
    if usage_index.locations is None or diff.snapshot.settings.levels.get("adapter-needed") == "ignore":
        return []
    settings_locations = _scan_settings(diff, diff.adapter_advice)
    findings = []
    for change in diff.adapter_advice:
        parameter = _get_parameter(change)
        locations = [
            *usage_index.locations.get((diff.server_name, change.tool, parameter), ()),
            *settings_locations.get((change.tool, parameter), ()),
        ]
        if locations:
            findings.append(Finding(diff.server_name, change, locations=sorted(set(locations)), is_used=True))
    return findings


def _get_parameter(change: Change) -> str | None:
    return change.path.rpartition(".")[2] or None


def _scan_settings(diff: LockfileDiff, changes: Sequence[Change]) -> dict[tuple[str, str | None], list[SourceLocation]]:
    """Return the lines of the settings file that have the names in `changes`, by tool and parameter."""
    settings_file = diff.server.settings_file
    if settings_file is None or not changes:
        return {}
    parameters_by_tool = {name: set[str]() for name in (*diff.snapshot.tools, *(change.tool for change in changes))}
    for change in changes:
        parameters_by_tool[change.tool].update(filter(None, [_get_parameter(change)]))
    text = "\n".join(_iter_settings_lines(settings_file, diff.server.settings_table_name))
    locations = defaultdict(list)
    for mention in MentionFinder(parameters_by_tool, ()).find_mentions(text):
        locations[mention.tool, mention.parameter].append(
            SourceLocation(format_path(settings_file.path.resolve()), mention.line)
        )
    return locations


def _iter_settings_lines(settings_file: SettingsFile, server: str | None) -> Iterator[str]:
    """Yield each line of `settings_file` that sets one of `_SETTINGS_WITH_TOOL_NAMES` for `server`.

    Yield "" for a comment and for every other line, so that the line numbers are preserved.
    """
    scopes = [settings_file.table_path, (*settings_file.table_path, "servers", server)]
    table_path: tuple[str, ...] = ()
    key_path = table_path
    for line in settings_file.path.read_text(encoding="utf-8-sig").split("\n"):
        # Track the full key that the line belongs to. A line of a multi-line value keeps the previous key.
        if header := _TABLE_HEADER.match(line):
            key_path = table_path = _parse_key(header[1]) or table_path
        elif assignment := _ASSIGNMENT.match(line):
            key_path = (*table_path, *_parse_key(assignment[1]))
        # The setting's name is the segment after the scope: "include" in `servers.github.include`.
        setting_names = {
            key_path[len(scope)] for scope in scopes if len(key_path) > len(scope) and key_path[: len(scope)] == scope
        }
        is_relevant = not setting_names.isdisjoint(_SETTINGS_WITH_TOOL_NAMES)
        yield line if is_relevant and not line.lstrip().startswith("#") else ""


def _parse_key(text: str) -> tuple[str, ...]:
    """Return the segments of the TOML key `text`, or `()` if `text` is not a key."""
    try:
        table = tomllib.loads(f"[{text}]")
    except tomllib.TOMLDecodeError:
        return ()
    segments = []
    while table:
        ((segment, table),) = table.items()
        segments.append(segment)
    return tuple(segments)
