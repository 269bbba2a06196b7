"""Print the results of `upgrade` as text, Markdown or JSON."""

from collections.abc import Iterator, Sequence

import click

from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._tooling.check import iter_warnings
from mcp_client_compat._tooling.findings import FailurePolicy, FindingsByServer
from mcp_client_compat._tooling.releases.release_check import CheckedRelease, FailedStart
from mcp_client_compat._tooling.releases.search import ReleaseSearch, UnsupportedServer
from mcp_client_compat._tooling.releases.writer import WriteResult
from mcp_client_compat._utils.text import escape_and_truncate, format_count
from mcp_client_compat.cli.check_summary import describe_unsampled_tools
from mcp_client_compat.cli.findings_output import print_findings
from mcp_client_compat.cli.options import OutputFormat
from mcp_client_compat.cli.output import escape_markdown, print_json, print_line

type _ServerResult = ReleaseSearch | UnsupportedServer


def print_upgrades(
    results: Sequence[_ServerResult],
    write_result: WriteResult,
    policy: FailurePolicy,
    output_format: OutputFormat,
    *,
    show_all: bool,
    github_annotations: bool,
) -> None:
    """Print a summary line and notes for each server, and then the findings. In JSON mode the notes go to stderr."""
    searches = [result for result in results if isinstance(result, ReleaseSearch)]
    for search in searches:
        # A server's log can contain secrets, so it stays out of the JSON and the Markdown, which are published.
        for version, failure in _get_pinned_and_latest_failures(search).items():
            for line in failure.stderr_tail:
                click.echo(f"{version} {line}", err=True)
    for result in results:
        name, summary = result.name or "server", _format_summary(result, policy)
        notes = list(_iter_notes(result, write_result, policy)) if isinstance(result, ReleaseSearch) else []
        if output_format == "json":
            for note in notes:
                click.echo(escape_and_truncate(f"{name}: {note}", 2000), err=True)
        elif output_format == "markdown":
            click.echo(f"- **{escape_markdown(name)}**: {escape_markdown(summary)}")
            click.echo("".join(f"  - {escape_markdown(note)}\n" for note in notes), nl=False)
        else:
            for line in (f"{name}: {summary}", *(f"  {note}" for note in notes)):
                print_line(line)
    if output_format == "json":
        print_json({"servers": [_to_json(result) for result in results]})
    elif findings := _collect_findings(searches):
        click.echo()
        print_findings(findings, policy, output_format, show_all=show_all, github_annotations=github_annotations)


def _to_json(result: _ServerResult) -> Json:
    if isinstance(result, UnsupportedServer):
        nulls = dict.fromkeys(("package", "current", "latest", "newest_compatible", "first_breaking"))
        return {"server": result.name, **nulls, "verdict": "unsupported", "changes": [], "reason": result.reason}
    latest = result.check_results[result.latest_version]
    fields = {
        "server": result.name,
        "package": result.command.package,
        "current": result.command.version,
        "latest": result.latest_version,
        "newest_compatible": result.newest_compatible,
        "first_breaking": result.first_breaking,
        "verdict": result.verdict,
    }
    if isinstance(latest, FailedStart):
        return fields | {"changes": [], "reason": latest.error}
    return fields | {"changes": [finding.as_json() for finding in latest.findings]}


def _format_summary(result: _ServerResult, policy: FailurePolicy) -> str:
    if isinstance(result, UnsupportedServer):
        return f"unsupported: {result.reason}"
    current, latest = result.command.version, result.check_results[result.latest_version]
    if isinstance(latest, FailedStart):
        outcome = "failed to start"
    elif result.verdict == "up_to_date":
        outcome = "no eligible newer release" if any(result.releases.describe_skipped()) else "up to date"
    elif result.verdict == "compatible":
        outcome = "passes as it is"
    else:
        failure_count = sum(map(policy.is_failure, latest.findings))
        outcome = format_count(failure_count, "break") + (" in what you use" if policy.only_used else "")
        if result.latest_with_drafts:
            outcome += f", adapter{'s' if len(result.latest_with_drafts.drafts) > 1 else ''} available"
    if result.newest_compatible not in (None, current, result.latest_version):
        outcome += f"; {result.newest_compatible} passes as it is"
    versions = current if current == result.latest_version else f"{current or 'unpinned'} -> {result.latest_version}"
    return f"{versions}: {outcome}"


def _iter_notes(search: ReleaseSearch, write_result: WriteResult, policy: FailurePolicy) -> Iterator[str]:
    current = search.command.version
    if version := write_result.versions_by_server.get(search.name):
        drafts = search.latest_with_drafts.drafts if search.latest_with_drafts else ()
        adapters = f", added adapters for {', '.join(draft.tool for draft in drafts)}," if drafts else ""
        yield f"Pinned {search.command.package} to {version}{adapters} and renewed the lock."
    if error := write_result.errors_by_server.get(search.name):
        yield f"Not written: {error}."
    if search.first_breaking not in (None, search.latest_version):
        yield f"The first breaking release is {search.first_breaking}."
    start_failures = _get_pinned_and_latest_failures(search)
    for version, failure in start_failures.items():
        release = f"The pinned release {version} itself" if version == current else f"The release {version}"
        yield f"{release} failed to start: {failure.error}"
    if current in start_failures and search.command.ecosystem == "python":
        yield "A pin does not constrain dependencies. If the server predates mcp 2, add --with 'mcp<2' after uvx."
    if current in search.select_versions("breaking"):
        yield f"The pinned release {current} itself fails the check."
    if skipped_versions := [
        version for version in search.select_versions("failed_to_start") if version not in start_failures
    ]:
        yield f"The bisection skipped {', '.join(skipped_versions)}, which failed to start."
    for clause in search.releases.describe_skipped():
        yield f"{clause.capitalize()}."
    if target := search.get_upgrade_target():
        yield from _iter_coverage_notes(target.release, policy)


def _iter_coverage_notes(release: CheckedRelease, policy: FailurePolicy) -> Iterator[str]:
    """Yield a sentence for each part of the passing `release` that was not checked."""
    if policy.only_used and not release.usage_index.is_server_used(release.diff.server_name):
        yield "No use of this server was found, so --only-used ignores all its changes."
    if sentence := describe_unsampled_tools(release.diff, release.usage_index):
        yield sentence
    yield from iter_warnings(release.diff)


def _get_pinned_and_latest_failures(search: ReleaseSearch) -> dict[str, FailedStart]:
    """Return the pinned and the latest release, by version, if they failed to start."""
    results = {version: search.check_results[version] for version in (search.versions[0], search.latest_version)}
    return {version: result for version, result in results.items() if isinstance(result, FailedStart)}


def _collect_findings(searches: Sequence[ReleaseSearch]) -> FindingsByServer:
    """Return the findings of each server's latest release, keyed by "SERVER VERSION".

    If the pin can move only to an older release, that release's findings are included too.
    """
    findings = {}
    for search in searches:
        target = search.get_upgrade_target()
        for version in (target.version, search.latest_version) if target else (search.latest_version,):
            result = search.check_results[version]
            if isinstance(result, CheckedRelease) and (result.findings or search.verdict != "up_to_date"):
                findings[f"{search.name} {version}"] = result.findings
    return findings
