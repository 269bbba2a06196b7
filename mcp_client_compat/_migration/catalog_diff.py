"""Changes between the tools of two catalogs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date

from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._config.change_rules import SEVERITY_BY_LEVEL
from mcp_client_compat._deprecation.notice import Notice
from mcp_client_compat._diff.change import Change, Successor, apply_level_overrides, make_change
from mcp_client_compat._diff.definitions import diff_output_schemas, diff_tool, mark_adapted
from mcp_client_compat._diff.schemas import SchemaDiffer
from mcp_client_compat._protocol.wire import format_value
lazy from mcp_client_compat._migration.arguments import diff_defaults  # These three are needed only for a removed tool.
lazy from mcp_client_compat._migration.candidates import Candidate
lazy from mcp_client_compat._migration.drafts import AdapterDrafter


def diff_catalogs(old: Catalog, new: Catalog, today: date, drafter: AdapterDrafter | None = None) -> list[Change]:
    """Return every change from `old` to `new`, most severe first, with the `levels` setting of `new` applied.

    A removed tool whose sunset date is after `today` is reported as removed early. A caller that also drafts adapters
    passes its `drafter` for the same catalogs, so that the successors are ranked only once.
    """
    differ = SchemaDiffer()
    has_removed_tools = not old.definitions.keys() <= new.definitions.keys()
    successors = (drafter or AdapterDrafter(old, new)).find_likely_successors() if has_removed_tools else {}
    # The new name of a clearly renamed or split tool is reported with the removal, and not as an added tool.
    rename_targets = {
        target
        for candidate in successors.values()
        if not candidate.successor_blockers and "set" not in candidate.adapter_table
        for target in candidate.targets
    }
    changes = [
        make_change(name, "tool-added")
        for name in new.definitions
        if name not in old.definitions and name not in rename_targets
    ]
    changes += [
        make_change(exclusion.source.name, "exclude-moved", detail=exclusion.describe())
        for exclusion in new.moved_exclusions
        if not exclusion.is_recorded and exclusion not in old.exclusions_by_tool.get(exclusion.tool, ())
    ]
    for name, definition in old.definitions.items():
        adapter = new.resolved_adapters.get(name)
        if name not in new.definitions:
            changes += _diff_removed_tool(name, old, new, successors.get(name), today, differ)
            continue
        # A pinned FastMCP version is still served unchanged when a newer version is listed.
        before = old.pinned_definitions.get(name) or definition
        after = new.get_active_definition(name)
        if after is not None and before is not after:
            same_tool_adapter = adapter if adapter and adapter.target == name else None
            changes += diff_tool(name, before.data, after.data, differ, same_tool_adapter)
        if notice := new.get_deprecation(name):
            changes += _diff_notices(name, old.get_deprecation(name), notice)
    return sorted(
        apply_level_overrides(changes, new.settings.levels),
        key=lambda change: (-SEVERITY_BY_LEVEL[change.level], change.tool, change.path, change.rule),
    )


def find_redirect_cautions(old_definitions: Mapping[str, Definition], new: Catalog) -> dict[str, list[str]]:
    """Map each removed tool that an adapter redirects to the `Change.key` of each of its caution-level changes.

    The changes are those from the tool's definition in `old_definitions` to the adapter's target in `new`.
    """
    differ = SchemaDiffer()
    keys_by_tool = {}
    for name, adapter in new.resolved_adapters.items():
        if name in old_definitions and name not in new.definitions and adapter.is_redirect:
            changes = diff_tool(name, old_definitions[name].data, new.definitions[adapter.target].data, differ, adapter)
            if keys := {change.key for change in changes if change.level == "caution"}:
                keys_by_tool[name] = sorted(keys)
    return keys_by_tool


def _diff_removed_tool(
    name: str, old: Catalog, new: Catalog, candidate: Candidate | None, today: date, differ: SchemaDiffer
) -> list[Change]:
    """Return the removal of the tool `name`, and its differences from its redirect target or clear successor."""
    before = old.definitions[name].data
    adapter = new.resolved_adapters.get(name)
    if adapter and adapter.is_redirect and not adapter.refusal_reason:
        removal = _make_removal_change(name, None, _to_successor(adapter, is_sure=True), today)
        changes = diff_tool(name, before, new.definitions[adapter.target].data, differ, adapter)
        # `lock` accepted the differences from the targets as they were then, so a changed target needs a new review.
        target_names = [case.target for case in adapter.routing_cases]
        if all(
            target in old.definitions and old.definitions[target].data == new.definitions[target].data
            for target in target_names
        ):
            accepted_keys = new.accepted_cautions.get(name, ())
            changes = [change for change in changes if change.level != "caution" or change.key not in accepted_keys]
        return [mark_adapted(removal), *changes]
    # No working adapter redirects the tool, so report its removal, with the likely successor if there is one.
    removal = _make_removal_change(name, old.get_deprecation(name), None, today)
    if candidate and "discriminator" in candidate.adapter_table:
        targets = ", ".join(f"'{target}'" for target in candidate.targets)
        removal = make_change(name, "tool-removed", detail=f" It was probably split into {targets}.")
    elif candidate:
        # `Successor` cannot express an adapter's `defaults`, so it is not `sure` if the candidate needs them.
        is_sure = candidate.is_active and "defaults" not in candidate.adapter_table
        successor = _to_successor(candidate.resolved_adapters[0], is_sure=is_sure)
        is_successor_clear = not candidate.successor_blockers
        removal = _make_removal_change(
            name, old.get_deprecation(name), successor, today, is_successor_clear=is_successor_clear
        )
    if adapter and adapter.refusal_reason:
        removal = replace(removal, message=f"{removal.message} Its adapter cannot work: {adapter.refusal_reason}.")
    return [removal, *dict.fromkeys(_diff_successor(name, candidate, differ) if candidate else ())]


def _diff_successor(name: str, candidate: Candidate, differ: SchemaDiffer) -> Iterator[Change]:
    """Yield the changes from the removed tool `name` to its successor in `candidate`.

    Changed defaults are always yielded. Breaking changes are yielded only if the successor is clear.
    """
    for route, adapter in zip(candidate.routes, candidate.resolved_adapters, strict=True):
        for source, target in route.iter_parameter_pairs():
            if detail := diff_defaults(source, target):
                yield make_change(name, "input-default-changed", source.dotted_path, detail)
        if not candidate.successor_blockers:
            before, after = route.old.tool.definition.data, route.new.tool.definition.data
            # A candidate without blockers covers every breaking change to the input schema.
            changes = (
                differ.diff_with_adapter(name, route.old.input_schema, adapter)
                if candidate.compatibility_blockers
                else []
            )
            changes += diff_output_schemas(name, before, after, differ)
            yield from (change for change in changes if change.level == "breaking")


def _to_successor(adapter: ResolvedAdapter, *, is_sure: bool) -> Successor:
    fixed = {".".join(path): value for path, value in adapter.fixed_arguments.items()}
    rename = {".".join(old): ".".join(new) for old, new in adapter.rename.items()}
    return Successor(adapter.target, fixed, rename, is_sure)


def _make_removal_change(
    name: str, notice: Notice | None, successor: Successor | None, today: date, *, is_successor_clear: bool = True
) -> Change:
    """Return the change for a removed tool. `notice` is its last deprecation."""
    replacement = (successor.to if successor else None) or (notice.replacement if notice else None)
    advice = f" Use '{replacement}' instead." if replacement else ""
    if notice and notice.sunset and notice.sunset > today:
        change = make_change(name, "tool-removed-early", detail=f"{notice.sunset}.{advice}")
    elif successor:
        fixed_text = " and ".join(f"{path} = '{format_value(value)}'" for path, value in successor.set.items())
        action = f"merged into '{successor.to}', with {fixed_text}" if fixed_text else f"renamed to '{successor.to}'"
        rule = "tool-merged" if fixed_text else "tool-renamed"
        change = replace(
            make_change(name, rule, detail=action if is_successor_clear else f"perhaps {action}"),
            is_successor_clear=is_successor_clear,
        )
    else:
        sunset_text = f" Its sunset date was {notice.sunset}." if notice and notice.sunset else ""
        change = make_change(name, "tool-removed", detail=sunset_text + advice)
    return replace(change, new_name=replacement, successor=successor)


def _diff_notices(name: str, before: Notice | None, after: Notice) -> Iterator[Change]:
    """Yield a change if the tool `name` is newly deprecated or its sunset date differs."""
    if before is None:
        yield make_change(
            name, "tool-deprecated", detail=f" Its sunset date is {after.sunset}." if after.sunset else ""
        )
    elif before.sunset != after.sunset:
        rule = "sunset-earlier" if (after.sunset or date.max) < (before.sunset or date.max) else "sunset-later"
        yield make_change(name, rule, detail=f"from {before.sunset or 'none'} to {after.sunset or 'none'}")
