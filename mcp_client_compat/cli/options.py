"""The click options and arguments that several commands share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import click

from mcp_client_compat._tooling.lockfile_diff import DEFAULT_LOCKFILE_PATH, LockfileDiffSet
from mcp_client_compat._tooling.servers import DEFAULT_SETTINGS_PATH
from mcp_client_compat._tooling.usage_index import UsageIndex, build_usage_index
from mcp_client_compat._utils.text import escape_and_truncate
from mcp_client_compat.cli.output import STDERR_REPORTER

type OutputFormat = Literal["json", "markdown"] | None
"""`None` selects plain text."""

type _Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

FILE_PATH_TYPE = click.Path(dir_okay=False, path_type=Path)


def _combine_options(*decorators: _Decorator) -> _Decorator:
    """Return a decorator that applies `decorators`, which `--help` lists in the given order."""

    def apply_options(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply_options


def add_lock_option(*aliases: str) -> _Decorator:
    """Return the decorator for `--lock`, with `aliases` as additional option names."""
    help_text = f"The lock file.  [default: the `lock` setting, or {DEFAULT_LOCKFILE_PATH}]"
    return click.option("--lock", *aliases, "lock_path", type=FILE_PATH_TYPE, help=help_text)


add_config_option = click.option(
    "--config",
    "config_path",
    type=FILE_PATH_TYPE,
    help=f"The settings file, or pyproject.toml. Every command except proxy defaults to ./{DEFAULT_SETTINGS_PATH}.",
)

# The parameter names are those of `resolve_servers`.
add_server_arguments = _combine_options(
    add_config_option,
    click.option(
        "--server",
        "server_name",
        metavar="NAME",
        help="Use this server's table in the settings, and only its entry in SERVERS.json.",
    ),
    click.option(
        "--header",
        "-H",
        "headers",
        multiple=True,
        metavar="'NAME: VALUE'",
        help="An HTTP header for a URL. ${VAR} is expanded from the environment.",
    ),
    click.argument("target", nargs=-1, required=True, metavar="(URL | SERVERS.json | -- COMMAND...)"),
)

add_timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="The timeout for listing each server, and for each sample.",
)

add_samples_option = click.option(
    "--no-samples", "with_samples", flag_value=False, default=True, help="Run none of the samples in the settings."
)

add_scan_option = click.option(
    "--scan",
    "scan_paths",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Search the text files under this path for changed or deprecated names. Repeatable.",
)

add_usage_option = click.option(
    "--usage",
    "usage_paths",
    type=click.Path(path_type=Path),
    multiple=True,
    help="A usage file, as written with the `usage` setting, or a directory of usage files. Repeatable.",
)

add_comparison_options = _combine_options(
    add_server_arguments,
    add_timeout_option,
    add_lock_option(),
    add_scan_option,
    add_usage_option,
    click.option("--only-used", is_flag=True, help="Count only what --scan or --usage shows to be in use."),
)

add_format_options = _combine_options(
    click.option("--json", "output_format", flag_value="json", help="Print JSON."),
    click.option("--markdown", "output_format", flag_value="markdown", help="Print Markdown, for a pull request."),
)

add_findings_options = _combine_options(
    click.option(
        "--fail-on",
        multiple=True,
        type=click.Choice(["caution", "deprecated"]),
        help="Also fail on changes of level caution, or on any deprecation. Repeatable.",
    ),
    click.option("--all", "show_all", is_flag=True, help="Also print safe changes. JSON always includes them."),
    add_format_options,
)

add_check_options = _combine_options(
    add_comparison_options,
    add_samples_option,
    click.option(
        "--within",
        "within_days",
        type=click.IntRange(0),
        metavar="DAYS",
        help="Also fail on a sunset that is past, or at most DAYS away.",
    ),
    add_findings_options,
    click.option("--github", is_flag=True, help="Also print GitHub Actions annotations, at the locations from --scan."),
)


def validate_github_option(github: bool, output_format: OutputFormat) -> None:
    if github and output_format:
        raise click.UsageError(f"--github and --{output_format} cannot be used together")


def validate_only_used_option(only_used: bool, scan_paths: Sequence[Path], usage_paths: Sequence[Path]) -> None:
    if only_used and not (scan_paths or usage_paths):
        raise click.UsageError("--only-used requires --scan or --usage")


def load_usage_index(
    diff_set: LockfileDiffSet, scan_paths: Sequence[Path], usage_paths: Sequence[Path], *, only_used: bool
) -> UsageIndex:
    """Build the index for `--scan` and `--usage`. With `only_used`, require one of them and warn of unused servers."""
    validate_only_used_option(only_used, scan_paths, usage_paths)
    usage_index = build_usage_index(diff_set, scan_paths, usage_paths, STDERR_REPORTER)
    for diff in diff_set.diffs:
        if only_used and not usage_index.is_server_used(diff.server_name):
            warning = f"No use of {diff.server_name} was found, so --only-used ignores all its changes."
            STDERR_REPORTER.log(escape_and_truncate(warning))
    return usage_index
