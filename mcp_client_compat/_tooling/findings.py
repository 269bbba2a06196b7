"""Findings: changes with their usage, and the policy that determines which of them fail a check."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Self

from mcp_client_compat._deprecation.notice import Notice
from mcp_client_compat._diff.change import Change, make_change
from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._tooling.mentions import SourceLocation
from mcp_client_compat._tooling.usage_index import UsageIndex
from mcp_client_compat._tooling.usage_reader import UsageTotal, count_calls_by

type FindingsByServer = Mapping[str, list[Finding]]


@dataclass(frozen=True)
class Finding:
    """A change on one server, with the recorded calls and the source locations that it affects."""

    server: str
    change: Change
    usage_totals: list[UsageTotal] | None = None
    """`None` if no usage file was read."""
    locations: list[SourceLocation] | None = None
    """`None` if no files were scanned."""
    is_used: bool | None = None
    """`None` if both `usage_totals` and `locations` are `None`."""

    @classmethod
    def from_change(cls, server: str, change: Change, usage_index: UsageIndex) -> Self:
        usage_totals = usage_index.get_usage_totals(server, change)
        locations = usage_index.get_change_locations(server, change)
        if usage_totals is None and locations is None:
            return cls(server, change)
        # A filter setting refers to the tool, which counts as a use.
        is_used = change.rule_spec.category == "filter" or usage_index.is_affected_by(server, change)
        return cls(server, change, usage_totals, locations, is_used)

    @property
    def message(self) -> str:
        return self.change.message + self.change.describe_renamed_arguments()

    @property
    def call_count(self) -> int:
        return sum(total.call_count for total in self.usage_totals or ())

    def as_json(self) -> Json:
        """Return the object that `check --json` and `diff --json` print for this finding."""
        fields = {key: getattr(self.change, key) for key in ("tool", "level", "rule", "path")}
        fields["message"] = self.message
        if self.change.texts:
            fields["old_text"], fields["new_text"] = self.change.texts
        if self.change.successor:
            fields["successor"] = asdict(self.change.successor)
        if self.change.is_adapted:
            fields["adapted"] = True
        if self.is_used is not None:
            fields["used"] = self.is_used
        if self.usage_totals is not None:
            fields |= {"calls": self.call_count, "callers": count_calls_by(self.usage_totals, "caller")}
        if self.locations is not None:
            fields["places"] = [location._asdict() for location in self.locations]
        return {**fields, "server": self.server}


@dataclass(frozen=True)
class FailurePolicy:
    """Determines which findings fail a check."""

    fail_on: frozenset[str]
    """The categories that fail in addition to breaking changes: "caution", "deprecated", or both."""
    only_used: bool = False
    """Whether a finding must be in use to fail."""

    def is_failure(self, finding: Finding) -> bool:
        if self.only_used and not finding.is_used:
            return False
        if finding.change.rule_spec.is_deprecation and "deprecated" in self.fail_on:
            return True
        return finding.change.level == "breaking" or finding.change.level in self.fail_on

    def get_failures(self, findings_by_server: FindingsByServer) -> list[Finding]:
        return [finding for findings in findings_by_server.values() for finding in findings if self.is_failure(finding)]

    def has_failures(self, findings_by_server: FindingsByServer) -> bool:
        return bool(self.get_failures(findings_by_server))


def make_deprecation_changes(notices: Iterable[Notice], existing_changes: Iterable[Change]) -> list[Change]:
    """Return a `deprecated` change for each of `notices`, even for one that was already there at lock time.

    A notice is skipped if `existing_changes` already reports that deprecation.
    """
    reported = {(change.tool, change.path) for change in existing_changes if change.rule_spec.is_deprecation}
    changes = (
        make_change(notice.tool or "", "deprecated", notice.parameter or "", f"{_to_sentence_case(notice.describe())}.")
        for notice in notices
    )
    return [change for change in changes if (change.tool, change.path) not in reported]


def _to_sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]
