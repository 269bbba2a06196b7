"""Run evaluation cases against a model, once with the old tools and once with the new tools."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._config.settings import validate_settings
from mcp_client_compat._config.settings_file import SettingsFile
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._migration.catalog_diff import diff_catalogs
from mcp_client_compat._protocol.tool_names import build_prefixes, format_prefixed_name
from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._tooling.evaluation import CatalogUpgrade, EvalCase, Scores, ToolCall, score_calls
from mcp_client_compat._tooling.model_client import ModelClient, ModelRequest
from mcp_client_compat._tooling.reporter import Reporter
from mcp_client_compat._tooling.saved_listings import ListingPairs
from mcp_client_compat._tooling.snapshot import build_tool_catalog, get_utc_today
from mcp_client_compat._utils.text import format_suggestion


@dataclass(frozen=True)
class CaseResult:
    """The model's calls for one case, and their scores, with the old and the new tools."""

    line_number: int
    case: EvalCase
    old_calls: list[ToolCall]
    new_calls: list[ToolCall]
    old_scores: Scores
    new_scores: Scores
    change_messages: list[str]
    """The changes to the definition of the case's tool."""


def build_upgrades(
    pairs: ListingPairs, settings_file: SettingsFile | None, server_name: str | None
) -> dict[str, CatalogUpgrade]:
    """Return the old and new catalogs of each server in `pairs`. If there are several, `server_name` can select one.

    The definitions are not modified. Only the `adapters` setting applies, to map an old call to the expected new one.
    """
    upgrades = {}
    for name, (old, new) in pairs.items():
        if len(pairs) > 1 and server_name not in (None, name):
            continue
        adapters = settings_file.get_values(server_name or name).get("adapters") if settings_file else None
        adapter_settings = validate_settings({"adapters": adapters})
        old_catalog = build_tool_catalog(old.tool_definitions, validate_settings({}))
        new_catalog = build_tool_catalog(new.tool_definitions, validate_settings({}))
        adapted_catalog = build_tool_catalog(new_catalog.definitions, adapter_settings, old)
        new_catalog = replace(new_catalog, resolved_adapters=adapted_catalog.resolved_adapters)
        upgrades[name] = CatalogUpgrade.from_catalogs(old_catalog, new_catalog)
    return upgrades


def run_cases(
    cases: Mapping[int, EvalCase],
    file_name: str,
    upgrades: dict[str, CatalogUpgrade],
    client: ModelClient,
    reporter: Reporter,
) -> list[CaseResult]:
    """Send each of `cases`, which are keyed by their line number in `file_name`, and score the model's calls.

    Raises `ConfigError`, before any request is sent, if a case expects an unknown tool.
    """
    toolset = _EvalToolset(upgrades)
    expectations = [toolset.get_expected_calls(case, f"{file_name}, line {number}") for number, case in cases.items()]
    requests = [
        ModelRequest(case.prompt, tools) for case in cases.values() for tools in (toolset.old_tools, toolset.new_tools)
    ]
    responses = client.fetch_tool_calls(requests, reporter)
    old_responses, new_responses = responses[::2], responses[1::2]
    return [
        CaseResult(
            line_number,
            case,
            old_calls,
            new_calls,
            score_calls(old_calls, expected.old_calls),
            score_calls(new_calls, expected.new_calls),
            expected.change_messages,
        )
        for (line_number, case), expected, old_calls, new_calls in zip(
            cases.items(), expectations, old_responses, new_responses, strict=True
        )
    ]


class _ExpectedCalls(NamedTuple):
    old_calls: list[ToolCall]
    new_calls: list[ToolCall]
    change_messages: list[str]


class _EvalToolset:
    """The old and new tools of all servers. With several servers, names are prefixed as in a server group."""

    def __init__(self, upgrades: dict[str, CatalogUpgrade]) -> None:
        self._upgrades = upgrades
        self._prefixes = build_prefixes(upgrades)
        self.old_tools = self._normalize_definitions({server: upgrade.old for server, upgrade in upgrades.items()})
        self.new_tools = self._normalize_definitions({server: upgrade.new for server, upgrade in upgrades.items()})
        self._tools_by_exposed_name = {
            self._get_exposed_name(server, tool): (server, tool)
            for server, upgrade in upgrades.items()
            for tool in (*upgrade.old.definitions, *upgrade.old.selections, *upgrade.new.definitions)
        }
        self._changes_by_server = {
            server: diff_catalogs(upgrade.old, upgrade.new, get_utc_today()) for server, upgrade in upgrades.items()
        }

    def get_expected_calls(self, case: EvalCase, location: str) -> _ExpectedCalls:
        """Return the correct calls for `case`. Raises `ConfigError`, prefixed with `location`, for an unknown tool."""
        if case.tool is None:
            return _ExpectedCalls([], [], [])
        if case.tool not in self._tools_by_exposed_name:
            suggestion = format_suggestion(case.tool, self._tools_by_exposed_name)
            raise ConfigError(f"{location}: neither list has a tool {case.tool!r}; {suggestion}")
        server, tool = self._tools_by_exposed_name[case.tool]
        call = ToolCall(tool, case.arguments or {})
        old_calls = self._upgrades[server].get_expected_old_calls(call)
        new_calls = self._upgrades[server].get_expected_new_calls(call)
        messages = [change.message for change in self._changes_by_server[server] if change.tool == old_calls[0].tool]
        return _ExpectedCalls(self._add_prefixes(server, old_calls), self._add_prefixes(server, new_calls), messages)

    def _get_exposed_name(self, server: str, tool: str) -> str:
        return format_prefixed_name(self._prefixes[server], tool) if len(self._upgrades) > 1 else tool

    def _add_prefixes(self, server: str, calls: Iterable[ToolCall]) -> list[ToolCall]:
        return [call._replace(tool=self._get_exposed_name(server, call.tool)) for call in calls]

    def _normalize_definitions(self, catalogs: Mapping[str, Catalog]) -> list[Json]:
        """Return the offered definitions of `catalogs` with exposed names and sorted keys.

        A lockfile has sorted keys. Sorting both sides keeps key order from being a difference in the model's input.
        """
        return [
            json.loads(json.dumps(definition, sort_keys=True))
            | {"name": self._get_exposed_name(server, definition["name"])}
            for server, catalog in catalogs.items()
            for definition in catalog.offered_definitions
        ]
