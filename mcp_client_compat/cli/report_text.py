"""Formatting that the usage report's text and HTML outputs share."""

from datetime import date

from mcp_client_compat._tooling.report import DeprecationUsage
from mcp_client_compat._utils.text import format_count
from mcp_client_compat.cli.output import format_sunset


def format_verdict(usage: DeprecationUsage, weeks: int) -> str:
    """Describe the verdict of `usage`. `weeks` is the period without calls after which it is quiet."""
    if usage.verdict == "in_use":
        return "still in use"
    if usage.verdict == "quiet":
        advice = ", so it can be deleted" if usage.is_adapter else ""
        return f"quiet for {format_count(usage.quiet_days // 7, 'week')}{advice}"
    return f"not observed long enough ({usage.quiet_days} of {7 * weeks} days)"


def format_days_left(days: int) -> str:
    if days > 0:
        return f"in {format_count(days, 'day')}"
    return f"{format_count(-days, 'day')} ago" if days < 0 else "today"


def format_details(usage: DeprecationUsage, today: date, *, max_callers: int) -> dict[str, list[str]]:
    """Map the label of each non-empty detail of `usage`, such as "Last call", to its lines of text.

    At most `max_callers` callers are listed.
    """
    notice = usage.notice
    days = notice.days_left(today)
    details: dict[str, list[str]] = {
        "Calls go to" if usage.is_adapter else "Use instead": [notice.replacement or ""],
        "Sunset": [(format_sunset(notice) or "") if days is None else f"{notice.sunset}, {format_days_left(days)}"],
        "Calls": [f"{usage.calls:,}" + (f" ({usage.errors:,} failed)" if usage.errors else "")],
        "Last call": [str(usage.last_call or "never")],
        "Trend": [usage.trend or ""],
        "Versions": [", ".join(_format_version_shares(usage))],
        "Callers": _format_callers(usage, max_callers),
    }
    return {label: lines for label, lines in details.items() if any(lines)}


def _format_version_shares(usage: DeprecationUsage) -> list[str]:
    total = sum(usage.versions.values())
    return [f"v{version} {calls / total:.0%}" for version, calls in usage.versions.items() if calls]


def _format_callers(usage: DeprecationUsage, max_callers: int) -> list[str]:
    callers = [f"{caller or 'unknown'} ({calls:,})" for caller, calls in usage.callers.items()]
    if len(callers) <= max_callers:
        return callers
    return [*callers[:max_callers], f"and {len(callers) - max_callers} more"]
