"""Find the newest release of a server that passes `check`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Literal, NamedTuple

from mcp_client_compat._config.host_file import ServerConfig, make_stdio_parameters
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._tooling.releases.bisection import bisect_releases
from mcp_client_compat._tooling.releases.launch_command import LaunchCommand, UnsupportedCommand, parse_server_config
from mcp_client_compat._tooling.releases.registry import NewerReleases, find_newer_releases, get_installer_variables
from mcp_client_compat._tooling.releases.release_check import (
    CheckedRelease,
    CheckOptions,
    CheckResult,
    check_release,
    check_with_drafts,
)
from mcp_client_compat._tooling.reporter import Reporter
from mcp_client_compat._tooling.servers import ServerTarget
from mcp_client_compat._utils.text import escape_and_truncate, format_count

type Verdict = Literal["up_to_date", "compatible", "needs_adapters", "breaking", "failed_to_start"]


@dataclass(frozen=True)
class UnsupportedServer:
    """A server whose releases cannot be tried."""

    name: str | None
    reason: str


class UpgradeTarget(NamedTuple):
    """A version that the pin can move to, and the check that it passed."""

    version: str
    release: CheckedRelease


@dataclass
class ReleaseSearch:
    """The releases of one server, and the result of each release that `run` has checked."""

    server: ServerTarget
    config: ServerConfig
    command: LaunchCommand
    releases: NewerReleases
    check_results: dict[str, CheckResult] = field(default_factory=dict)
    """Maps each checked version to its result under the existing settings, without drafted adapters."""
    latest_with_drafts: CheckedRelease | None = None
    """The result of checking `latest_version` with the active drafts. Set only if it needs them to pass."""

    @property
    def name(self) -> str:
        checked_names = (
            result.diff.server_name for result in self.check_results.values() if isinstance(result, CheckedRelease)
        )
        return self.server.raw_settings.get("name") or next(checked_names, self.command.package)

    @property
    def versions(self) -> list[str]:
        """The pinned release, if any, and the eligible ones, in ascending order."""
        return [*filter(None, [self.command.version]), *self.releases.eligible]

    @property
    def latest_version(self) -> str:
        return self.versions[-1]

    @property
    def verdict(self) -> Verdict:
        if self.latest_with_drafts:
            return "needs_adapters"
        verdict = self.check_results[self.latest_version].verdict
        return "up_to_date" if verdict == "compatible" and self.latest_version == self.command.version else verdict

    @property
    def newest_compatible(self) -> str | None:
        return next(reversed(self.select_versions("compatible")), None)

    @property
    def first_breaking(self) -> str | None:
        """The oldest release above the pin and above `newest_compatible` that was seen to fail the check."""
        if self.command.version is None:
            return None
        newer_versions = self.versions[self.versions.index(self.newest_compatible or self.command.version) + 1 :]
        return next((version for version in self.select_versions("breaking") if version in newer_versions), None)

    def select_versions(self, verdict: Verdict) -> list[str]:
        """Return the versions whose check has `verdict`, in ascending order."""
        return [
            version
            for version in self.versions
            if version in self.check_results and self.check_results[version].verdict == verdict
        ]

    def get_upgrade_target(self) -> UpgradeTarget | None:
        """Return the latest release if it passes with drafts, or else `newest_compatible` unless that is pinned."""
        version = self.latest_version if self.latest_with_drafts else self.newest_compatible
        result = self.latest_with_drafts or self.check_results.get(version or "")
        if version and version != self.command.version and isinstance(result, CheckedRelease):
            return UpgradeTarget(version, result)
        return None

    def describe_plan(self) -> str:
        """Return a sentence that names the code that `run` can execute."""
        oldest_and_latest = " and ".join(dict.fromkeys([self.versions[0], self.latest_version]))
        plan = f"{self.name}: will run {self.command.package} {oldest_and_latest}"
        if between_count := len(self.versions[1:-1]):
            plan += (
                f", and bisect the {format_count(between_count, 'release')} between them if {self.latest_version} fails"
            )
        return f"{plan}."

    def run(self, options: CheckOptions, reporter: Reporter) -> None:
        """Check the pinned release and the latest one, and bisect the others unless the latest passes."""
        for version in dict.fromkeys([self.versions[0], self.latest_version]):
            self.check_version(version, options, reporter)
        latest_result = self.check_results[self.latest_version]
        if latest_result.verdict == "compatible" or not self.releases.eligible:
            return
        if isinstance(latest_result, CheckedRelease):
            try:
                self.latest_with_drafts = check_with_drafts(latest_result, options, reporter)
            except ConfigError as error:
                reporter.log(escape_and_truncate(f"{self.name}: the drafted adapters were not tried: {error}", 2000))
        bisect_releases(
            self.releases.eligible,
            lambda version: _has_passed(self.check_version(version, options, reporter)),
            last_result=_has_passed(latest_result),
        )

    def check_version(self, version: str, options: CheckOptions, reporter: Reporter) -> CheckResult:
        """Check the release `version`, and record the result in `check_results`."""
        environment = get_installer_variables() | self.config.server.env
        parameters = make_stdio_parameters(self.command.with_version(version), environment, self.config.server.cwd)
        server = replace(self.server, config=replace(self.config, server=parameters))
        with reporter.track_progress(f"Checking {self.command.package} {version}", 1) as on_progress:
            self.check_results[version] = check_release(server, options, reporter)
            on_progress()
        return self.check_results[version]


def plan_search(server: ServerTarget, min_age: timedelta, timeout: float) -> ReleaseSearch | UnsupportedServer:
    """List the releases of `server` that are at least `min_age` old. Start none of them.

    Raises `RegistryError` if a query fails or exceeds `timeout` seconds.
    """
    name, config = server.raw_settings.get("name"), server.config
    if isinstance(config, ConfigError):
        return UnsupportedServer(name, str(config))
    try:
        command = parse_server_config(config)
        releases = find_newer_releases(command, config.server.env, config.server.cwd, min_age, timeout)
    except UnsupportedCommand as error:
        return UnsupportedServer(name, str(error))
    if not command.version and not releases.eligible:
        reason = f"the package {command.package} has no pin and no eligible release"
        return UnsupportedServer(name, "; ".join([reason, *releases.describe_skipped()]))
    return ReleaseSearch(server, config, command, releases)


def run_searches(searches: Iterable[ReleaseSearch], options: CheckOptions, reporter: Reporter) -> None:
    """Run `searches` in order, each as if the servers before it were already upgraded.

    Otherwise two servers could both remove a tool that a shared setting names: each would pass, because the other's
    lock entry still has the tool.
    """
    for search in searches:
        search.run(options, reporter)
        if target := search.get_upgrade_target():
            diff = target.release.diff
            entry = diff.snapshot.build_lock_entry(diff.lock_entry)
            options = replace(options, pending_lock_entries={**options.pending_lock_entries, search.name: entry})


def _has_passed(result: CheckResult) -> bool | None:
    """Return `None` if `result` did not start, and otherwise whether it is compatible."""
    return result.verdict == "compatible" if isinstance(result, CheckedRelease) else None
