"""The pytest plugin. pytest loads it wherever this package is installed, so its imports must be cheap."""

from collections import Counter, defaultdict
from collections.abc import Generator
from typing import Any

import pytest

from mcp_client_compat._telemetry.listeners import global_listeners

_REPORT_FIELD = "mcp_client_compat_calls"  # xdist serializes a report's attributes from its workers.
_MAX_DISTINCT_CALLS = 1_000
_MAX_TESTS_SHOWN = 3
_PHRASE_BY_EVENT_NAME = frozendict(
    {
        "compat.sunset_call": "is deprecated",
        "compat.removed_tool": "was removed",
        "compat.removed_argument": "was removed",
    }
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("mcp-client-compat").addoption(
        "--mcp-fail-deprecated", action="store_true", help="Fail each test that calls a deprecated or removed MCP tool."
    )


def pytest_configure(config: pytest.Config) -> None:
    reporter = _DeprecatedCallReporter(should_fail=config.getoption("mcp_fail_deprecated"))
    config.pluginmanager.register(reporter)
    global_listeners.append(reporter.on_event)
    config.add_cleanup(lambda: global_listeners.remove(reporter.on_event))


class _DeprecatedCallReporter:
    """Collects the deprecated and removed calls of each test, and fails that test if `should_fail` is true."""

    def __init__(self, *, should_fail: bool) -> None:
        self._should_fail = should_fail
        self._call_counts = Counter[str]()
        """The calls since the last test report, counted by their description."""
        self._tests_by_description: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """For each description, the number of such calls in each test."""

    def on_event(self, event: Any) -> None:
        description = _describe_call(event.name, event.fields)
        if description and (description in self._call_counts or len(self._call_counts) < _MAX_DISTINCT_CALLS):
            self._call_counts[description] += 1

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any]:
        report = (yield).get_result()
        calls, self._call_counts = dict(self._call_counts), Counter()
        if calls:
            setattr(report, _REPORT_FIELD, calls)
        if calls and self._should_fail and report.passed:
            report.outcome, report.longrepr = "failed", "\n".join(["--mcp-fail-deprecated:", *calls])
            vars(report).pop("wasxfail", None)  # pytest's exit status ignores a failed report with this attribute.

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for description, count in getattr(report, _REPORT_FIELD, {}).items():
            self._tests_by_description[description][report.nodeid] += count

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._tests_by_description:
            terminalreporter.section("deprecated and removed MCP calls", yellow=True)
        for description, tests in sorted(self._tests_by_description.items()):
            overflow = f" and {len(tests) - _MAX_TESTS_SHOWN} more" if len(tests) > _MAX_TESTS_SHOWN else ""
            terminalreporter.line(description)
            terminalreporter.line(f"    {tests.total()}x in {', '.join(sorted(tests)[:_MAX_TESTS_SHOWN])}{overflow}")


def _describe_call(event_name: str, fields: dict[str, Any]) -> str | None:
    """Return the summary line for an event, or `None` if it is not a deprecated or removed call."""
    phrase = _PHRASE_BY_EVENT_NAME.get(event_name)
    if phrase is None:
        return None
    value = f"={fields['value']}" if fields.get("value") else ""
    parameter = f"({fields['parameter']}{value})" if fields.get("parameter") else ""
    sunset = f", with sunset on {fields['sunset']}" if fields.get("sunset") else ""
    replacement = f"; use {fields['replacement']}" if fields.get("replacement") else ""
    return f"{fields['server']}: {fields['tool'] or 'the server'}{parameter} {phrase}{sunset}{replacement}"
