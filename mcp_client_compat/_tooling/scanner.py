"""Scan the text files of a project for references to tools and their parameters."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from mcp_client_compat._tooling.mentions import MentionFinder, SourceLocation, normalize_server_name
from mcp_client_compat._tooling.project_files import iter_project_files
from mcp_client_compat._tooling.reporter import Reporter

_MAX_FILE_BYTES = 50 * 2**20
_HEAD_BYTES = 8192

type LocationIndex = dict[tuple[str, str, str | None], list[SourceLocation]]
"""Locations by server, tool and parameter. The parameter is `None` for a reference to the tool itself."""


def scan_files(
    roots: Iterable[Path],
    tools_by_server: Mapping[str, Mapping[str, Collection[str]]],
    excluded_paths: Iterable[Path],
    reporter: Reporter,
) -> LocationIndex:
    """Return the references in the files under `roots`, except in `excluded_paths`.

    `tools_by_server` maps each server to its tools, and each tool to the parameters to search for.
    """
    parameters_by_tool: defaultdict[str, set[str]] = defaultdict(set)
    for tools in tools_by_server.values():
        for tool, parameters in tools.items():
            parameters_by_tool[tool].update(parameters)
    finder = MentionFinder(parameters_by_tool, tools_by_server)

    excluded = {str(path.resolve()) for path in excluded_paths}
    paths = dict.fromkeys(
        path for root in roots for path in iter_project_files(root.resolve(), reporter) if path not in excluded
    )
    index: LocationIndex = defaultdict(list)
    with reporter.track_progress("Scanning", len(paths)) as advance_progress:
        for path in paths:
            mentions = finder.find_mentions(_read_text(path, reporter))
            display_path = format_path(path) if mentions else ""
            for mention in mentions:
                for server in _match_servers(mention.prefix, tools_by_server):
                    if mention.tool in tools_by_server[server]:
                        location = SourceLocation(display_path, mention.line)
                        index[server, mention.tool, mention.parameter].append(location)
            advance_progress()
    return {key: list(dict.fromkeys(locations)) for key, locations in index.items()}


def _match_servers(prefix: str, servers: Collection[str]) -> Collection[str]:
    """Return the `servers` whose name ends a tool name's `prefix`, as in `mcp__github__`, or all if none does."""
    if not prefix.endswith("_"):  # Before a dot is a variable or a module, whose name does not identify a server.
        return servers
    normalized_prefix = f"_{normalize_server_name(prefix)}"
    return [server for server in servers if normalized_prefix.endswith(f"_{normalize_server_name(server)}")] or servers


def _read_text(path: str, reporter: Reporter) -> str:
    """Return the text of `path`, or "" if the file is binary, too large or unreadable. Log the last two cases."""
    try:
        with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
            head = stream.read(_HEAD_BYTES)
            encoding = json.detect_encoding(head)  # PowerShell writes UTF-16.
            if "\0" in head.decode(encoding, errors="replace"):
                return ""
            if os.fstat(stream.fileno()).st_size <= _MAX_FILE_BYTES:
                return (head + stream.read()).decode(encoding, errors="replace")
        reason = f"the file is larger than {_MAX_FILE_BYTES // 2**20} MiB"
    except OSError as error:
        reason = str(error.strerror)
    reporter.log(f"Did not scan {format_path(path)!r}: {reason}")
    return ""


def format_path(absolute_path: str | Path) -> str:
    """Return `absolute_path` with forward slashes, relative to the working directory if it is inside that."""
    # This runs for each file with a mention, and `Path.relative_to` takes longer than reading a typical file.
    path = os.fspath(absolute_path)
    prefix = os.getcwd().removesuffix(os.sep) + os.sep  # noqa: PTH109
    is_inside = os.path.normcase(path).startswith(os.path.normcase(prefix))
    return (path[len(prefix) :] if is_inside else path).replace(os.sep, "/")
