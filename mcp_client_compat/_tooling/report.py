"""The usage report: the callers of each deprecated contract and adapter, and whether its migration is complete.

A deprecated contract is whatever a notice deprecates: a server, a tool, a parameter or an enum value.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import chain
from pathlib import Path
from typing import Literal

from mcp_client_compat._deprecation.notice import Notice
from mcp_client_compat._telemetry import usage_file
from mcp_client_compat._tooling.usage_reader import TrackedNotice, UsageHistory, UsageTotal, count_calls_by
from mcp_client_compat._versions import parse_versioned_name

type UsageVerdict = Literal["in_use", "quiet", "not_observed"]
type UsageTrend = Literal["rising", "falling", "flat"]


@dataclass(frozen=True)
class DeprecationUsage:
    """The usage statistics of a deprecated contract or an adapter. The field names are keys in `report --json`."""

    server: str
    notice: Notice
    calls: int
    errors: int
    last_call: date | None
    quiet_days: int
    """The number of days with an open connection since the last call."""
    verdict: UsageVerdict
    daily: dict[date, int]
    """The call count for each day with an open connection."""
    trend: UsageTrend | None
    versions: dict[str, int]
    """The recent call count for each version in the tool's family."""
    callers: dict[str, int]
    """The recent call count for each `file:line`."""

    @property
    def is_adapter(self) -> bool:
        return _is_adapter(self.notice)


class UsageReport:
    """A summary of the usage files in `paths` as of `today`.

    Calls in the last `weeks` weeks are recent. A contract is quiet after `7 * weeks` connected days with no call.
    """

    def __init__(self, paths: Iterable[Path], today: date, weeks: int) -> None:
        self.today = today
        self.weeks = weeks
        self._history = UsageHistory(paths, recent_from=today - timedelta(7 * weeks - 1))
        self.totals_by_tool: dict[tuple[str, str], list[UsageTotal]] = defaultdict(list)
        """Keyed by `(server, tool)`. Adapter rows are excluded, so each call is counted once."""
        self._totals_by_family: dict[tuple[str, str], list[UsageTotal]] = defaultdict(list)
        for total in chain.from_iterable(self._history.totals.values()):
            if not total.is_adapter_call:
                self.totals_by_tool[total.server, total.tool].append(total)
                self._totals_by_family[total.server, total.family].append(total)

        usages = [
            self._summarize_usage(tracked)
            for notices_by_key in self._history.tracked_notices.values()
            for tracked in notices_by_key.values()
        ]
        usages.sort(key=lambda usage: (usage.notice.sunset or date.max, usage.server, str(usage.notice.key)))
        self.deprecations = [usage for usage in usages if not usage.is_adapter]
        """Sorted by sunset date, earliest first."""
        self.adapters = [usage for usage in usages if usage.is_adapter]

    def _summarize_usage(self, tracked: TrackedNotice) -> DeprecationUsage:
        server, notice = tracked.server, tracked.notice
        if notice.tool:
            candidate_totals = self._history.totals.get((server, notice.tool), [])
            versions = self._count_calls_by_version(server, notice.tool, candidate_totals)
        else:
            candidate_totals = self._history.get_server_totals(server)
            versions = {}
        totals = [total for total in candidate_totals if total.matches_notice(notice)]
        daily = self._count_daily_calls(tracked)
        last_call = max((day for day, calls in daily.items() if calls), default=None)
        quiet_days = sum(last_call is None or day > last_call for day in daily)
        callers = count_calls_by(totals, "caller", recent=True)
        return DeprecationUsage(
            server=server,
            notice=notice,
            calls=sum(total.call_count for total in totals),
            errors=sum(total.error_count for total in totals),
            last_call=last_call,
            quiet_days=quiet_days,
            verdict=self._decide_verdict(quiet_days, has_recent_calls=bool(callers)),
            daily=daily,
            trend=_compute_trend(daily, self.today),
            versions=versions,
            callers=callers,
        )

    def _decide_verdict(self, quiet_days: int, *, has_recent_calls: bool) -> UsageVerdict:
        if quiet_days >= 7 * self.weeks:
            return "quiet"
        return "in_use" if has_recent_calls else "not_observed"

    def _count_daily_calls(self, tracked: TrackedNotice) -> dict[date, int]:
        # An adapter cannot be called before it is configured, so earlier days do not count as quiet.
        start = min((tracked.first_seen, *tracked.daily_calls)) if _is_adapter(tracked.notice) else date.min
        return {
            day: tracked.daily_calls[day]
            for day in sorted(self._history.connected_days[tracked.server])
            if day >= start
        }

    def _count_calls_by_version(self, server: str, tool: str, tool_totals: list[UsageTotal]) -> dict[str, int]:
        family = tool_totals[0].family if tool_totals else parse_versioned_name(tool).family
        versioned = (total for total in self._totals_by_family.get((server, family), []) if total.version)
        return dict(sorted(count_calls_by(versioned, "version", recent=True).items()))


def _is_adapter(notice: Notice) -> bool:
    """Return whether `notice` denotes an adapter, which the usage file stores in the same table as notices."""
    return str(notice.subject) == usage_file.ADAPTER_KIND


def _compute_trend(daily: dict[date, int], today: date) -> UsageTrend | None:
    """Compare the mean calls per connected day in the last seven days with that of the seven days before.

    Return `None` if either week has no connected day. A change of up to 10% is "flat".
    """
    current_week = [calls for day, calls in daily.items() if 0 <= (today - day).days < 7]
    previous_week = [calls for day, calls in daily.items() if 7 <= (today - day).days < 14]
    if not (current_week and previous_week):
        return None
    current_mean = sum(current_week) / len(current_week)
    previous_mean = sum(previous_week) / len(previous_week)
    if current_mean > 1.1 * previous_mean:
        return "rising"
    return "falling" if current_mean < 0.9 * previous_mean else "flat"
