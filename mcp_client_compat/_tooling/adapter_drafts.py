"""Draft an adapter for each tool whose calls or results an upgrade breaks, or whose replacement is announced."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from mcp_client_compat._adapters.output_schema import rename_output_schema
from mcp_client_compat._diff.change import Change
from mcp_client_compat._diff.definitions import diff_output_schemas
from mcp_client_compat._diff.schemas import SchemaDiffer
from mcp_client_compat._migration.candidates import Candidate, CandidateRoute
from mcp_client_compat._migration.drafts import Draft
from mcp_client_compat._migration.operations import Operation
from mcp_client_compat._migration.parameters import Tool
from mcp_client_compat._migration.result_drafts import find_schema_moves
from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._tooling.adapter_candidates import AdapterCandidate
from mcp_client_compat._tooling.lockfile_diff import LockfileDiff
from mcp_client_compat._tooling.mentions import SourceLocation
from mcp_client_compat._tooling.reporter import Reporter
from mcp_client_compat._tooling.sample_trials import evaluate_candidates


@dataclass(frozen=True)
class ToolDraft:
    """The proposed `[adapters.TOOL]` tables for one tool.

    Attributes:
        server: The server's name.
        tool: The name that the agent calls.
        key_path: The TOML key of the adapter table within the settings, such as `("adapters", "get_issue")`.
        candidates: Best first. Empty if the tool has no plausible successor, or if no mapping covers its change.
        notes: Information that does not affect activation. Without candidates, it describes the change.
        is_awaiting_removal: Whether the tool is only deprecated, so that the adapter has no effect until it is removed.
        locations: The lines that use the tool, or `None` if no files were scanned.
        accepted_index: The index of the candidate that the user chose despite its issues, if any.
    """

    server: str
    tool: str
    key_path: tuple[str, ...]
    candidates: list[AdapterCandidate]
    notes: list[str]
    is_awaiting_removal: bool = False
    locations: Sequence[SourceLocation] | None = None
    accepted_index: int | None = None

    @property
    def is_active(self) -> bool:
        """Whether the adapter takes effect: the first candidate has no issues, or the user accepted a candidate."""
        return self.accepted_index is not None or (bool(self.candidates) and not self.candidates[0].review_issues)

    @property
    def adapter_table(self) -> Json:
        """The table of the accepted or else the first candidate. Empty without candidates."""
        return self.candidates[self.accepted_index or 0].adapter_table if self.candidates else {}


def draft_adapters(
    diff: LockfileDiff, timeout: float, reporter: Reporter, is_tool_used: Callable[[str], bool] | None = None
) -> list[ToolDraft]:
    """Return the drafts for the server of `diff`, sorted by tool name.

    If `diff` has sample runs, the samples are run again through the candidates, each within `timeout` seconds. A tool
    for which `is_tool_used` returns false is skipped.
    """
    changes_by_tool = defaultdict[str, list[Change]](list)
    for change in diff.tool_changes:
        if change.level == "breaking" and (is_tool_used is None or is_tool_used(change.tool)):
            changes_by_tool[change.tool].append(change)
    drafter = diff.drafter
    adapters = diff.snapshot.settings.adapters

    # A removed tool or a changed input needs a call mapping. Any other broken tool needs only a result mapping.
    call_drafts = {
        tool: _keep_existing_target(drafter.draft(tool), diff)
        for tool, changes in changes_by_tool.items()
        if any(change.rule_spec.category in ("tool", "input") for change in changes)
    }
    # If an adapter redirects A to B and B now needs a redirect too, draft only B's. Calls to A then follow both.
    redirected_tools = {tool for tool, draft in call_drafts.items() if _is_redirect(draft)}
    redirect_targets = {
        tool: target
        for tool, adapter in adapters.items()
        if isinstance(target := adapter.to, str) and tool in redirected_tools and target in redirected_tools
    }
    candidates_by_tool = {
        tool: _build_candidates(call_drafts[tool], diff)
        if tool in call_drafts
        else _build_result_candidates(tool, diff)
        for tool in changes_by_tool
        if tool not in redirect_targets
    }
    candidates_by_tool = evaluate_candidates(candidates_by_tool, redirect_targets, diff, timeout, reporter)
    drafts = [
        _build_draft(diff, call_drafts.get(tool) or Draft(tool, [], []), candidates, changes_by_tool[tool])
        for tool, candidates in candidates_by_tool.items()
    ]

    # A deprecated tool whose replacement is listed still works, so its redirect is drafted in advance.
    for tool in drafter.find_replaced_tools():
        has_redirect = tool in adapters and adapters[tool].to
        is_callable = diff.is_tool_allowed(tool) and (is_tool_used is None or is_tool_used(tool))
        if tool in changes_by_tool or has_redirect or not is_callable:
            continue
        if _is_redirect(call_draft := drafter.draft(tool)):
            drafts.append(_build_draft(diff, call_draft, _build_candidates(call_draft, diff), []))
    return sorted(drafts, key=lambda draft: draft.tool)


def _is_redirect(draft: Draft) -> bool:
    return bool(draft.candidates) and "to" in draft.candidates[0].adapter_table


def _keep_existing_target(draft: Draft, diff: LockfileDiff) -> Draft:
    """If an adapter already redirects the tool, keep only the candidate with that target: the user has chosen it."""
    adapter = diff.new_catalog.resolved_adapters.get(draft.name)
    if adapter is None or not adapter.is_redirect or adapter.refusal_reason:
        return draft
    fixed_arguments = {".".join(path): value for path, value in adapter.fixed_arguments.items()}
    candidates = [
        replace(candidate, successor_blockers=[])
        for candidate in draft.candidates
        if adapter.target in candidate.targets
        and fixed_arguments.items() <= candidate.adapter_table.get("set", {}).items()
    ]
    return replace(draft, candidates=candidates[:1])


def _build_candidates(draft: Draft, diff: LockfileDiff) -> list[AdapterCandidate]:
    """Return the candidates of `draft`, each with the result fields that moved between its two output schemas."""
    adapter = diff.snapshot.settings.adapters.get(draft.name)
    existing_table = adapter.model_dump(mode="json", exclude_defaults=True) if adapter else {}
    candidates = []
    for call_mapping in draft.candidates:
        moves_by_old_path = {
            move.old_path: move
            for old_schema, new_schema in _iter_output_schemas(call_mapping)
            for move in find_schema_moves(old_schema, new_schema)
        }
        candidates.append(
            AdapterCandidate(call_mapping, existing_table).replace_result_moves(moves_by_old_path.values())
        )
    return candidates


def _build_result_candidates(tool: str, diff: LockfileDiff) -> list[AdapterCandidate]:
    """Return one candidate that maps the results of `tool` and leaves its calls unchanged.

    Return an empty list if calls to `tool` reach no listed tool.
    """
    catalog = diff.new_catalog
    adapter = catalog.resolved_adapters.get(tool)
    new_definition = catalog.get_active_definition(adapter.target if adapter else catalog.resolve_name(tool))
    if new_definition is None:
        return []
    old_definition = diff.old_catalog.definitions.get(tool, new_definition)
    route = CandidateRoute(Operation(Tool(old_definition)), Operation(Tool(new_definition)), {})
    draft = Draft(tool, [Candidate([route], ["The tool's calls need no change."])], [])
    return [replace(candidate, is_result_only=True) for candidate in _build_candidates(draft, diff)]


def _iter_output_schemas(call_mapping: Candidate) -> Iterator[tuple[Json | None, Json | None]]:
    """Yield the old and the new output schema of each route of `call_mapping`."""
    for route in call_mapping.routes:
        yield route.old.tool.definition.data.get("outputSchema"), route.new.tool.definition.data.get("outputSchema")


def _build_draft(
    diff: LockfileDiff, call_draft: Draft, candidates: Sequence[AdapterCandidate], changes: Sequence[Change]
) -> ToolDraft:
    """Return the draft for a tool that has the breaking `changes`.

    It omits the `candidates` that equal the existing adapter, and those that the `adapters` setting would reject.
    """
    tool = call_draft.name
    usable = [
        candidate
        for candidate in candidates
        if candidate.adapter_table != candidate.existing_table and candidate.validation_error is None
    ]
    if usable:
        notes = [
            f"This table does not adapt a change to the result: {text}"
            for text in _describe_unadapted_changes(tool, usable[0])
        ]
        if usable[0].existing_table:
            notes.append("This table replaces the tool's existing one.")
    else:
        notes = [change.message for change in changes]
        notes += [
            f"The existing adapter cannot be extended: {candidate.validation_error}"
            for candidate in candidates
            if candidate.adapter_table and candidate.validation_error
        ]
        is_removed = any(change.rule_spec.category == "tool" for change in changes)
        notes.append("No successor was found." if is_removed and not candidates else "No adapter table covers this.")
    server_key_path = ("servers", diff.server.settings_table_name) if diff.server.settings_table_name else ()
    key_path = (*server_key_path, "adapters", tool)
    return ToolDraft(
        diff.server_name, tool, key_path, usable, [*notes, *call_draft.notes], is_awaiting_removal=not changes
    )


def _describe_unadapted_changes(tool: str, candidate: AdapterCandidate) -> list[str]:
    """Return the messages of the breaking changes to the output schema that remain with `candidate`."""
    result_rename = candidate.adapter_table.get("result_rename")
    changes = []
    for old, new in _iter_output_schemas(candidate.call_mapping):
        renamed = rename_output_schema(new, result_rename) if result_rename else new
        changes += diff_output_schemas(tool, {"outputSchema": old}, {"outputSchema": renamed}, SchemaDiffer())
    return list(dict.fromkeys(change.message for change in changes if change.level == "breaking"))
