"""`mcp-client-compat eval`."""

import codecs
import shutil
from pathlib import Path
from typing import Any

import click

from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._tooling.eval_runner import build_upgrades, run_cases
from mcp_client_compat._tooling.evaluation import AccuracyComparison, CatalogUpgrade, decide_verdict, parse_cases
from mcp_client_compat._tooling.lockfile_diff import diff_against_lockfiles
from mcp_client_compat._tooling.model_client import API_KEY_VARIABLE, ModelClient
from mcp_client_compat._tooling.saved_listings import read_listing_pairs
from mcp_client_compat._tooling.servers import read_settings, resolve_servers
from mcp_client_compat._tooling.snapshot import raise_for_failures
from mcp_client_compat.cli.eval_output import print_results
from mcp_client_compat.cli.options import (
    FILE_PATH_TYPE,
    OutputFormat,
    add_format_options,
    add_lock_option,
    add_server_arguments,
    add_timeout_option,
)
from mcp_client_compat.cli.output import STDERR_REPORTER

_EXIT_CODES_BY_VERDICT = frozendict(no_drop=0, regressed=1, too_few_cases=2)


@click.command("eval", epilog=f"The endpoint's API key, if it requires one, is read from {API_KEY_VARIABLE}.")
@add_server_arguments
@add_lock_option()
@add_timeout_option
@click.option(
    "--cases", "cases_path", type=FILE_PATH_TYPE, required=True, help='JSON lines of {"prompt", "tool", "arguments"}.'
)
@click.option("--model", required=True, metavar="NAME", help="The model to evaluate.")
@click.option("--base-url", required=True, metavar="URL", help="An OpenAI-compatible endpoint.")
@click.option("--temperature", type=click.FloatRange(0), help="The sampling temperature.  [default: the endpoint's]")
@click.option(
    "--concurrency", type=click.IntRange(1, 64), default=4, show_default=True, help="Maximum concurrent requests."
)
@click.option(
    "--answers",
    "cache_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=".mcp-client-compat-answers",
    show_default=True,
    help="The directory in which responses are cached.",
)
@add_format_options
def evaluate(
    cases_path: Path,
    model: str,
    base_url: str,
    temperature: float | None,
    concurrency: int,
    cache_directory: Path,
    output_format: OutputFormat,
    lock_path: Path | None,
    timeout: float,
    **server_options: Any,
) -> None:
    """Test whether a model calls the new tools less accurately than the old. No tool is run.

    Pass OLD and NEW as for `diff`, or pass a server to compare the lock with the tools that are currently offered.
    Exits with 1 on a regression, and with 2 if there are too few cases to detect one.
    """
    if not base_url.startswith(("http://", "https://")):
        raise ConfigError("--base-url must start with http:// or https://")
    cases = parse_cases(cases_path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines(), str(cases_path))
    upgrades = _load_upgrades(server_options, lock_path, timeout)
    client = ModelClient(model, base_url, temperature, concurrency, cache_directory)
    results = run_cases(cases, str(cases_path), upgrades, client, STDERR_REPORTER)
    tool_scores = [(result.old_scores.is_tool_correct, result.new_scores.is_tool_correct) for result in results]
    argument_scores = [(result.old_scores.is_call_correct, result.new_scores.is_call_correct) for result in results]
    comparisons = {
        "tool": AccuracyComparison.from_pairs(tool_scores),
        "arguments": AccuracyComparison.from_pairs(argument_scores),
    }
    verdict = decide_verdict(comparisons["tool"], comparisons["arguments"])
    print_results(results, comparisons, verdict, model, output_format)
    raise click.exceptions.Exit(_EXIT_CODES_BY_VERDICT[verdict])


def _load_upgrades(server_options: dict[str, Any], lock_path: Path | None, timeout: float) -> dict[str, CatalogUpgrade]:
    """Return the old and new catalogs by server, from two files or else from the lock and the live servers."""
    paths = [Path(argument) for argument in server_options["target"]]
    are_files = len(paths) == 2 and all(path.suffix in (".json", ".lock") or path.exists() for path in paths)
    if are_files and not shutil.which(paths[0]):  # `./python server.json` is a command, and not two files.
        settings_file = read_settings(server_options["config_path"])
        return build_upgrades(read_listing_pairs(*paths), settings_file, server_options["server_name"])
    diff_set = diff_against_lockfiles(
        resolve_servers(**server_options, reporter=STDERR_REPORTER), lock_path, timeout, STDERR_REPORTER
    )
    raise_for_failures(diff_set.failures)
    return {
        diff.server_name: CatalogUpgrade.from_catalogs(diff.old_catalog, diff.new_catalog) for diff in diff_set.diffs
    }
