"""Run `check` on one release of a server, with or without drafted adapters."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from mcp_client_compat._catalog.lockfile import LockedServer
from mcp_client_compat._config.settings_file import SettingsFile
from mcp_client_compat._tooling.adapter_drafts import ToolDraft, draft_adapters
from mcp_client_compat._tooling.adapter_toml import merge_drafts
from mcp_client_compat._tooling.check import collect_findings
from mcp_client_compat._tooling.findings import FailurePolicy, Finding
from mcp_client_compat._tooling.lockfile_diff import LockfileDiff, diff_against_lockfiles
from mcp_client_compat._tooling.reporter import Reporter
from mcp_client_compat._tooling.servers import DEFAULT_SETTINGS_PATH, ServerTarget
from mcp_client_compat._tooling.sibling_matches import find_sibling_matches
from mcp_client_compat._tooling.usage_index import UsageIndex, build_usage_index


@dataclass(frozen=True)
class CheckOptions:
    """The options of `check`, which apply to every release."""

    policy: FailurePolicy
    timeout: float
    lock_path: Path | None = None
    scan_paths: Sequence[Path] = ()
    usage_paths: Sequence[Path] = ()
    within_days: int | None = None
    with_samples: bool = True
    pending_lock_entries: Mapping[str, LockedServer] = frozendict()
    """By server name: the lock entries that `--write` would save for the servers that were already searched."""


@dataclass(frozen=True)
class FailedStart:
    """A release that could not be installed, started or listed."""

    error: str
    stderr_tail: list[str]
    verdict: Literal["failed_to_start"] = "failed_to_start"


@dataclass(frozen=True)
class CheckedRelease:
    """A release that was compared with the lock."""

    diff: LockfileDiff
    usage_index: UsageIndex
    findings: list[Finding]
    verdict: Literal["compatible", "breaking"]
    drafts: Sequence[ToolDraft] = ()
    """The drafts that were in effect in addition to the settings."""


type CheckResult = FailedStart | CheckedRelease


@dataclass
class _BufferingReporter:
    """Collects the messages of `log`, and hides progress, which would overwrite the caller's progress bar."""

    reporter: Reporter
    messages: list[str] = field(default_factory=list)

    def log(self, message: str) -> None:
        self.messages.append(message)

    def log_sensitive(self, message: str) -> None:
        self.reporter.log_sensitive(message)

    def track_progress(self, label: str, step_count: int) -> AbstractContextManager[Callable[[], None]]:
        return nullcontext(lambda: None)


def check_release(server: ServerTarget, options: CheckOptions, reporter: Reporter) -> CheckResult:
    """Start `server`, and compare it with the lock, the settings and the samples."""
    buffer = _BufferingReporter(reporter)
    diff_set = diff_against_lockfiles(
        [server], options.lock_path, options.timeout, buffer, with_samples=options.with_samples
    )
    if diff_set.failures:
        return FailedStart(diff_set.failures[0].error, buffer.messages)
    (diff,) = diff_set.diffs
    usage_index = build_usage_index(diff_set, options.scan_paths, options.usage_paths, buffer)
    for message in buffer.messages:
        reporter.log(message)
    sibling_matches = find_sibling_matches(diff_set, options.lock_path, options.pending_lock_entries)
    findings = collect_findings(diff_set, usage_index, options.policy, sibling_matches, within_days=options.within_days)
    verdict: Literal["compatible", "breaking"] = "breaking" if options.policy.has_failures(findings) else "compatible"
    return CheckedRelease(diff, usage_index, findings[diff.server_name], verdict)


def check_with_drafts(release: CheckedRelease, options: CheckOptions, reporter: Reporter) -> CheckedRelease | None:
    """Check `release` again with the active drafts of `migrate`. Return the result only if it passes.

    The settings are parsed from the text that `--write` would save. Raises `ConfigError` if that cannot be built.
    """
    is_tool_used = (
        partial(release.usage_index.is_tool_used, release.diff.server_name) if options.policy.only_used else None
    )
    drafts = [
        draft
        for draft in draft_adapters(release.diff, options.timeout, reporter, is_tool_used)
        if draft.is_active and not draft.is_awaiting_removal
    ]
    if not drafts:
        return None
    server = release.diff.server
    path = get_settings_path(server)
    settings_file = SettingsFile.read(path, merge_drafts(drafts, path, release.diff.lockfile_path))
    settings = server.raw_settings | {"adapters": settings_file.get_values(server.settings_table_name)["adapters"]}
    with reporter.track_progress("Checking the drafted adapters", 1) as on_progress:
        result = check_release(replace(server, raw_settings=settings), options, reporter)
        on_progress()
    if isinstance(result, CheckedRelease) and result.verdict == "compatible":
        return replace(result, drafts=drafts)
    return None


def get_settings_path(server: ServerTarget) -> Path:
    return server.settings_file.path if server.settings_file else DEFAULT_SETTINGS_PATH
