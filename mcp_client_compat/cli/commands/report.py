"""`mcp-client-compat report`."""

from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

import click

from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._tooling.report import DeprecationUsage, UsageReport
from mcp_client_compat._tooling.servers import DEFAULT_SETTINGS_PATH, read_settings
from mcp_client_compat._tooling.snapshot import get_utc_today
from mcp_client_compat._tooling.usage_reader import count_calls_by
from mcp_client_compat._utils.escaping import escape_html_output
from mcp_client_compat.cli.options import add_usage_option
from mcp_client_compat.cli.output import format_deprecated_item, print_json, print_line, print_wrapped
from mcp_client_compat.cli.report_html import render_page
from mcp_client_compat.cli.report_text import format_details, format_verdict


@click.command()
@add_usage_option
@click.option(
    "--weeks",
    type=click.IntRange(1, 520),
    default=4,
    show_default=True,
    help="Weeks without a call after which a contract is reported as quiet.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the calls to every tool.")
@click.option(
    "--html",
    "html_file",
    type=click.File("wb", atomic=True),
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    help="Write one self-contained page, to FILE or to standard output.",
)
def report(usage_paths: tuple[Path, ...], weeks: int, as_json: bool, html_file: BinaryIO | None) -> None:
    """Show the remaining callers of each deprecated contract and each adapter."""
    if as_json and html_file is not None:
        raise click.UsageError("--json and --html cannot be used together")
    usage_report = UsageReport(usage_paths or _get_configured_usage_paths(), get_utc_today(), weeks)
    if html_file is not None:
        html_file.write(escape_html_output(render_page(usage_report)).encode())
    elif as_json:
        print_json(
            {
                "date": usage_report.today,
                "weeks": weeks,
                "contracts": list(map(_to_json, usage_report.deprecations)),
                "adapters": list(map(_to_json, usage_report.adapters)),
                "tools": _summarize_tools(usage_report),
            }
        )
    else:
        _print_report(usage_report)


def _get_configured_usage_paths() -> list[Path]:
    settings_file = read_settings(None)
    server_settings = (
        [settings_file.get_values(name) for name in settings_file.servers or [None]] if settings_file else []
    )
    paths = [Path(settings["usage"]) for settings in server_settings if settings.get("usage")]
    if not paths:
        raise click.UsageError(f"pass --usage FILE, or set `usage` in {DEFAULT_SETTINGS_PATH}")
    return paths


def _print_report(usage_report: UsageReport) -> None:
    if not usage_report.deprecations:
        call_count = sum(total.call_count for totals in usage_report.totals_by_tool.values() for total in totals)
        print_line(f"Nothing is deprecated. Calls recorded: {call_count:,}.")
    for heading, usages in (("Deprecated", usage_report.deprecations), ("Adapters", usage_report.adapters)):
        if usages:
            print_line(heading)
        for usage in usages:
            verdict = format_verdict(usage, usage_report.weeks)
            print_wrapped(f"{usage.server}: {format_deprecated_item(usage.notice)}: {verdict}", "  ", "    ")
            for label, lines in format_details(usage, usage_report.today, max_callers=3).items():
                print_wrapped(", ".join(lines), f"    {label:<13}", " " * 17)


def _to_json(usage: DeprecationUsage) -> Json:
    fields = asdict(usage)
    notice_fields = fields.pop("notice")
    del notice_fields["source"], notice_fields["rule"]
    daily = {str(day): calls for day, calls in usage.daily.items()}
    return {
        "server": usage.server,
        **notice_fields,
        "days_left": usage.notice.days_left(get_utc_today()),
        **fields,
        "daily": daily,
    }


def _summarize_tools(usage_report: UsageReport) -> list[Json]:
    return [
        {
            "server": server,
            "tool": tool,
            "calls": sum(total.call_count for total in totals),
            "errors": sum(total.error_count for total in totals),
            "last_call": max(total.last_day for total in totals),
            "versions": count_calls_by((total for total in totals if total.version), "version"),
            "arguments": sorted({name for total in totals for name in total.argument_names}),
            "callers": count_calls_by(totals, "caller"),
        }
        for (server, tool), totals in sorted(usage_report.totals_by_tool.items())
    ]
