"""`mcp-client-compat check`."""

from pathlib import Path
from typing import Any

import click

from mcp_client_compat._tooling.check import collect_findings, iter_warnings
from mcp_client_compat._tooling.findings import FailurePolicy
from mcp_client_compat._tooling.lockfile_diff import diff_against_lockfiles
from mcp_client_compat._tooling.servers import is_host_file, resolve_servers
from mcp_client_compat._tooling.sibling_matches import find_sibling_matches
from mcp_client_compat._tooling.snapshot import raise_for_failures
from mcp_client_compat._utils.text import escape_and_truncate
from mcp_client_compat.cli.check_summary import print_next_steps, print_outcome, print_sample_coverage
from mcp_client_compat.cli.findings_output import print_findings
from mcp_client_compat.cli.options import OutputFormat, add_check_options, load_usage_index, validate_github_option
from mcp_client_compat.cli.output import STDERR_REPORTER


@click.command()
@add_check_options
def check(
    lock_path: Path | None,
    scan_paths: tuple[Path, ...],
    usage_paths: tuple[Path, ...],
    only_used: bool,
    with_samples: bool,
    within_days: int | None,
    fail_on: tuple[str, ...],
    output_format: OutputFormat,
    show_all: bool,
    github: bool,
    timeout: float,
    **server_options: Any,
) -> None:
    """Compare the live servers with the lock and the settings.

    Exits with 1 on a breaking change, on a tool with no supported version, on a name in `include` that matches no tool,
    or on a sunset --within DAYS.
    """
    validate_github_option(github, output_format)
    servers = resolve_servers(**server_options, reporter=STDERR_REPORTER)
    diff_set = diff_against_lockfiles(servers, lock_path, timeout, STDERR_REPORTER, with_samples=with_samples)
    usage_index = load_usage_index(diff_set, scan_paths, usage_paths, only_used=only_used)
    policy = FailurePolicy(frozenset(fail_on), only_used)
    is_whole_host_file = is_host_file(server_options["target"]) and server_options["server_name"] is None
    findings = collect_findings(
        diff_set,
        usage_index,
        policy,
        find_sibling_matches(diff_set, lock_path),
        within_days=within_days,
        host_file_servers=servers if is_whole_host_file else None,
    )
    failures = policy.get_failures(findings)
    if diff_set.diffs:
        print_outcome(failures, output_format, unchecked_server_count=len(diff_set.failures))
        print_findings(findings, policy, output_format, show_all=show_all, github_annotations=github)
    if not failures:
        print_sample_coverage(diff_set.diffs, usage_index, output_format)
    elif output_format is None:
        print_next_steps(failures)
    for diff in diff_set.diffs:
        for warning in iter_warnings(diff):
            click.echo(escape_and_truncate(warning, 2000), err=True)
    raise_for_failures(diff_set.failures)
    if failures:
        raise click.exceptions.Exit(1)
