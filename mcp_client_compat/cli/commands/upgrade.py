"""`mcp-client-compat upgrade`."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from mcp_client_compat._tooling.findings import FailurePolicy
from mcp_client_compat._tooling.releases.registry import RegistryError
from mcp_client_compat._tooling.releases.release_check import CheckOptions
from mcp_client_compat._tooling.releases.search import ReleaseSearch, UnsupportedServer, plan_search, run_searches
from mcp_client_compat._tooling.releases.writer import WriteResult, write_upgrades
from mcp_client_compat._tooling.servers import is_host_file, resolve_servers
from mcp_client_compat._utils.text import escape_and_truncate
from mcp_client_compat.cli.options import (
    OutputFormat,
    add_check_options,
    validate_github_option,
    validate_only_used_option,
)
from mcp_client_compat.cli.output import STDERR_REPORTER
from mcp_client_compat.cli.upgrade_output import print_upgrades

_DEFAULT_TIMEOUT_SECONDS = 180  # Longer than that of `check`, because it includes the installation of a release.


@click.command(context_settings={"default_map": {"timeout": _DEFAULT_TIMEOUT_SECONDS}})
@add_check_options
@click.option(
    "--min-age",
    "min_age_days",
    type=click.IntRange(0, timedelta.max.days),
    default=7,
    show_default=True,
    metavar="DAYS",
    help="Skip the releases that were published less than DAYS ago.",
)
@click.option("--write", is_flag=True, help="Move the pins in SERVERS.json, add the adapters and renew the lock.")
def upgrade(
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
    min_age_days: int,
    write: bool,
    **server_options: Any,
) -> None:
    """Find the newest release of each npx or uvx server that passes `check`.

    This installs and RUNS releases that you have not reviewed, with the server's environment and the samples. Exits
    with 0 whatever it finds, and with 2 if it could not run.
    """
    validate_github_option(github, output_format)
    validate_only_used_option(only_used, scan_paths, usage_paths)
    if write and not is_host_file(server_options["target"]):
        raise click.UsageError("--write requires a host file, such as mcp.json, in which to move the pin")
    policy = FailurePolicy(frozenset(fail_on), only_used)
    options = CheckOptions(policy, timeout, lock_path, scan_paths, usage_paths, within_days, with_samples)

    results: list[ReleaseSearch | UnsupportedServer] = []
    registry_errors = []
    servers = resolve_servers(**server_options, reporter=STDERR_REPORTER)
    with STDERR_REPORTER.track_progress("Listing releases", len(servers)) as on_progress:
        for server in servers:
            try:
                results.append(plan_search(server, timedelta(days=min_age_days), timeout))
            except RegistryError as error:
                registry_errors.append(str(error))
            on_progress()
    searches = [result for result in results if isinstance(result, ReleaseSearch)]
    for search in searches:
        STDERR_REPORTER.log(escape_and_truncate(search.describe_plan()))
    run_searches(searches, options, STDERR_REPORTER)

    should_write = write and not registry_errors
    write_result = write_upgrades(searches, Path(server_options["target"][0])) if should_write else WriteResult()
    if results:
        print_upgrades(results, write_result, policy, output_format, show_all=show_all, github_annotations=github)
    if registry_errors:
        suffix = "; no file was written" if write else ""
        raise RegistryError("; ".join(registry_errors) + suffix)
