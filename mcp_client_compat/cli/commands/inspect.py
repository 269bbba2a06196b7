"""`mcp-client-compat inspect`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import tomlkit

from mcp_client_compat import Notice, Selection
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._tooling.lockfile_diff import get_lockfile_path
from mcp_client_compat._tooling.mentions import SourceLocation
from mcp_client_compat._tooling.scanner import LocationIndex, scan_files
from mcp_client_compat._tooling.servers import ServerTarget, is_host_file, resolve_servers
from mcp_client_compat._tooling.snapshot import (
    ServerSnapshot,
    SnapshotFailure,
    SnapshotResult,
    fetch_snapshots,
    get_utc_today,
    raise_for_failures,
)
from mcp_client_compat._tooling.usage_index import UsageIndex
from mcp_client_compat._utils.text import format_count
from mcp_client_compat.cli.options import add_scan_option, add_server_arguments, add_timeout_option
from mcp_client_compat.cli.output import (
    STDERR_REPORTER,
    format_deprecated_item,
    format_sunset,
    print_json,
    print_line,
    print_table,
    print_wrapped,
)


@click.command()
@add_server_arguments
@add_timeout_option
@add_scan_option
@click.option("--explain", is_flag=True, help="Show each notice's source text and rule, and how to override it.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
def inspect(as_json: bool, explain: bool, scan_paths: tuple[Path, ...], timeout: float, **server_options: Any) -> None:
    """Show a server's protocol version, tool versions and deprecations.

    No tool is called. With several servers, each failure is reported, and the exit status is 2 only if all fail.
    """
    servers = resolve_servers(**server_options, reporter=STDERR_REPORTER)
    results = fetch_snapshots(servers, timeout, STDERR_REPORTER)
    if all(isinstance(result, SnapshotFailure) for result in results):
        raise_for_failures(results)
    usage_index = UsageIndex(_scan_for_names(results, servers, scan_paths) if scan_paths else None)
    if as_json:
        documents = [_to_json(result, usage_index) for result in results]
        print_json({"servers": documents} if is_host_file(server_options["target"]) else documents[0])
        return
    for result in results:
        if isinstance(result, SnapshotFailure):
            print_line(f"{result.server} failed: {result.error}")
            print_line()
            continue
        _print_snapshot(result, usage_index)
        if explain:
            for notice in result.status.notices:
                _print_explanation(notice)


def _scan_for_names(
    results: list[SnapshotResult], servers: list[ServerTarget], roots: tuple[Path, ...]
) -> LocationIndex:
    tools_by_server = {
        result.status.server: result.get_parameters_to_scan()
        for result in results
        if isinstance(result, ServerSnapshot)
    }
    excluded_paths = [get_lockfile_path(server) for server in servers]
    excluded_paths += [server.settings_file.path for server in servers if server.settings_file]
    return scan_files(roots, tools_by_server, excluded_paths, STDERR_REPORTER)


def _to_json(result: SnapshotResult, usage_index: UsageIndex) -> Json:
    if isinstance(result, SnapshotFailure):
        return asdict(result)
    status = result.status
    return {
        "server": status.server,
        "server_version": status.server_version,
        "protocol_version": status.protocol_version,
        "tools": [tool["name"] for tool in result.tool_catalog.offered_definitions],
        "families": [asdict(selection) for selection in status.selections.values()],
        "deprecations": [_serialize_notice(notice, status.server, usage_index) for notice in status.notices],
        "unmatched": status.unmatched,
        "dropped": [
            {key: fields[key] for key in ("tool", "dropped", "reason")}
            for fields in result.get_event_fields("malformed")
        ],
        "not_cached": next((fields["reason"] for fields in result.get_event_fields("not_cached")), None),
    }


def _serialize_notice(notice: Notice, server: str, usage_index: UsageIndex) -> Json:
    fields = {**asdict(notice), "days_left": notice.days_left(get_utc_today())}
    if usage_index.locations is not None:
        fields["places"] = [location._asdict() for location in _get_locations(notice, server, usage_index)]
    return fields


def _print_snapshot(snapshot: ServerSnapshot, usage_index: UsageIndex) -> None:
    status = snapshot.status
    catalog = snapshot.tool_catalog
    hidden_names = catalog.definitions.keys() - {tool["name"] for tool in catalog.offered_definitions}
    suffix = f" ({len(hidden_names)} hidden)" if hidden_names else ""
    title = " ".join(filter(None, [status.server, status.server_version]))
    print_line(f"{title}: protocol {status.protocol_version}, {format_count(len(catalog.definitions), 'tool')}{suffix}")
    print_line()
    if status.selections:
        selection_rows = (
            (family, ", ".join(selection.offered), selection.supported, _format_selection(selection))
            for family, selection in status.selections.items()
        )
        print_table(("Family", "Versions", "Supported", "Chosen"), selection_rows)
    if status.notices:
        today = get_utc_today()
        notice_rows = (
            (
                format_deprecated_item(notice),
                _format_replacement(notice, catalog),
                format_sunset(notice),
                notice.days_left(today),
            )
            for notice in status.notices
        )
        print_table(("Deprecated", "Use instead", "Sunset", "Days left"), notice_rows)
    else:
        print_line("Nothing is deprecated.")
    for notice in status.notices:
        if locations := _get_locations(notice, status.server, usage_index):
            print_wrapped(f"{format_deprecated_item(notice)} is named at {', '.join(map(str, locations))}.", "", "    ")
    _print_warnings(snapshot)


def _print_warnings(snapshot: ServerSnapshot) -> None:
    for warning in snapshot.iter_setting_warnings():
        print_wrapped(warning)
    for key in snapshot.status.unmatched:
        print_line(f"The settings name {key!r}, which this server does not have.")
    for fields in snapshot.get_event_fields("malformed"):
        prefix = "the output schema of " if fields["dropped"] == "outputSchema" else ""
        print_line(f"Dropped {prefix}{fields['tool']!r}: {fields['reason']}")
    for fields in snapshot.get_event_fields("not_cached"):
        hint = f" Set {fields['setting']} to cache them anyway." if fields["setting"] else ""
        print_wrapped(f"The tools are fetched for every list request: {fields['reason']}.{hint}")


def _print_explanation(notice: Notice) -> None:
    method = f"by the rule {notice.rule}" if notice.rule else "as data"
    print_line()
    print_wrapped(f"{format_deprecated_item(notice)}: read from its {notice.source}, {method}.")
    if notice.message:
        print_wrapped(notice.message, "  Source text: ", "    ")
    if notice.tool and notice.source != "settings":
        print_wrapped(f"tools.{tomlkit.key(notice.tool).as_string()}.deprecated = false", "  To override: ", "    ")


def _get_locations(notice: Notice, server: str, usage_index: UsageIndex) -> list[SourceLocation]:
    parameter = notice.parameter.rpartition(".")[2] if notice.parameter else None
    return usage_index.get_tool_locations(server, notice.tool or "", parameter)


def _format_selection(selection: Selection) -> str:
    if selection.supported is None:
        return "all (not configured)"
    return f"{selection.tool} (version {selection.version})" if selection.tool else "none is supported"


def _format_replacement(notice: Notice, catalog: Catalog) -> str | None:
    """Return the replacement in `notice`, or the end of the replacement chain if that one is deprecated too."""
    if notice.subject == "tool" and notice.tool:
        active_replacement = catalog.find_active_replacement(notice.tool)
        if active_replacement and active_replacement != notice.replacement:
            return f"{active_replacement} (via {notice.replacement})"
    return notice.replacement
