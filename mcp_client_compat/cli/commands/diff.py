"""`mcp-client-compat diff`."""

from pathlib import Path

import click

from mcp_client_compat._tooling.findings import FailurePolicy
from mcp_client_compat._tooling.saved_listings import diff_listing_pairs, read_listing_pairs
from mcp_client_compat._tooling.servers import read_settings
from mcp_client_compat.cli.check_summary import print_outcome
from mcp_client_compat.cli.findings_output import print_findings
from mcp_client_compat.cli.options import OutputFormat, add_config_option, add_findings_options


@click.command()
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@add_config_option
@add_findings_options
def diff(
    old: Path,
    new: Path,
    config_path: Path | None,
    fail_on: tuple[str, ...],
    output_format: OutputFormat,
    show_all: bool,
) -> None:
    """Compare two locks, saved tools/list results, or directories of tool definitions.

    Exits with 1 on a breaking change. Only the `levels` setting applies.
    """
    settings_file = read_settings(config_path)
    policy = FailurePolicy(frozenset(fail_on))
    findings = diff_listing_pairs(read_listing_pairs(old, new), settings_file, policy)
    failures = policy.get_failures(findings)
    print_outcome(failures, output_format)
    print_findings(findings, policy, output_format, show_all=show_all)
    if failures:
        raise click.exceptions.Exit(1)
