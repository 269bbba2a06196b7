"""Print the results of `eval` as text, Markdown or JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict

import click

from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._tooling.eval_runner import CaseResult
from mcp_client_compat._tooling.evaluation import AccuracyComparison, EvalVerdict, ToolCall
from mcp_client_compat._utils.text import format_count
from mcp_client_compat.cli.options import OutputFormat
from mcp_client_compat.cli.output import escape_markdown, print_json, print_table, print_wrapped

_HEADINGS = ("Right", "Old", "New", "Lost", "Gained", "p")


def print_results(
    results: list[CaseResult],
    comparisons: Mapping[str, AccuracyComparison],
    verdict: EvalVerdict,
    model: str,
    output_format: OutputFormat,
) -> None:
    """Print `verdict`, the "tool" and "arguments" `comparisons`, and each of `results` whose scores changed."""
    changed_results = [result for result in results if result.old_scores != result.new_scores]
    summary = f"{verdict}: {_describe_verdict(verdict, model, comparisons)}"
    rows = [_format_row(metric, comparison) for metric, comparison in comparisons.items()]
    if output_format == "json":
        metrics = {metric: asdict(comparison) for metric, comparison in comparisons.items()}
        print_json({"verdict": verdict, "model": model, **metrics, "flipped": list(map(_to_json, changed_results))})
    elif output_format == "markdown":
        _print_markdown(summary, rows, changed_results)
    else:
        print_table(_HEADINGS, rows)
        for heading, *details in map(_format_result, changed_results):
            print_wrapped(heading, "", "    ")
            for line in details:
                print_wrapped(line, "  ", "    ")
        print_wrapped(summary)


def _print_markdown(summary: str, rows: list[list[str]], changed_results: list[CaseResult]) -> None:
    click.echo(f"**{escape_markdown(summary)}**\n")
    for cells in (_HEADINGS, ["---"] * len(_HEADINGS), *rows):
        click.echo(f"| {' | '.join(cells)} |")
    for result in changed_results:
        heading, *details = map(escape_markdown, _format_result(result))
        click.echo("\n  - ".join([f"\n- {heading}", *details]))


def _get_score_direction(result: CaseResult) -> str:
    return "lost" if result.new_scores < result.old_scores else "gained"


def _to_json(result: CaseResult) -> Json:
    return {
        "line": result.line_number,
        **result.case.model_dump(),
        "flip": _get_score_direction(result),
        "old": [call._asdict() for call in result.old_calls],
        "new": [call._asdict() for call in result.new_calls],
        "changes": result.change_messages,
    }


def _format_result(result: CaseResult) -> list[str]:
    return [
        f"{_get_score_direction(result).title()}, line {result.line_number}: {result.case.prompt}",
        f"Old: {_format_calls(result.old_calls)}",
        f"New: {_format_calls(result.new_calls)}",
        *(f"{result.case.tool}: {message}" for message in result.change_messages),
    ]


def _format_calls(calls: list[ToolCall]) -> str:
    descriptions = (
        f"{tool} {'with malformed arguments' if arguments is None else json.dumps(arguments, ensure_ascii=False)}"
        for tool, arguments in calls
    )
    return "; ".join(descriptions) or "no call"


def _format_row(metric: str, comparison: AccuracyComparison) -> list[str]:
    accuracies = (
        f"{correct_count}/{comparison.cases} ({correct_count / comparison.cases:.0%})"
        for correct_count in (comparison.old_right, comparison.new_right)
    )
    return [metric, *accuracies, str(comparison.lost), str(comparison.gained), f"{comparison.p:.3f}"]


def _describe_verdict(verdict: EvalVerdict, model: str, comparisons: Mapping[str, AccuracyComparison]) -> str:
    if verdict == "regressed":
        return f"{model} calls the new tools less accurately than the old."
    if verdict == "too_few_cases":
        correct_cases = format_count(comparisons["tool"].old_right, "case")
        return f"{model} chose the right old tool in only {correct_cases}. Add more cases."
    case_count = comparisons["tool"].cases
    min_drop = min(comparison.smallest_visible_drop for comparison in comparisons.values())
    percentage_points = 100 * min_drop / case_count
    return f"with {case_count} cases, a drop of fewer than {min_drop} ({percentage_points:.0f} points) is undetectable."
