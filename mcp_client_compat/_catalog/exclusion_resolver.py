"""Resolution of the `exclude` setting to the successors of renamed or merged tools.

A discriminator is a parameter that selects one operation of a merged tool, such as `action` in `action = "delete"`.
"""

from collections.abc import Callable, Collection, Iterator, Mapping

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._catalog.exclusions import ExclusionRecord, ExclusionTarget, MovedExclusion
from mcp_client_compat._catalog.listing import parse_tool_definitions
from mcp_client_compat._config.settings import matches_any
from mcp_client_compat._schema.lookup import collect_schemas_at, parse_path
from mcp_client_compat._schema.traversal import collect_enum_values

type SuccessorSearch = Callable[[set[str], Mapping[str, Definition]], Mapping[str, list[ExclusionTarget]]]
"""Takes the names of removed tools and all known definitions, and returns the successors by removed name."""


def find_moved_exclusions(
    catalog: Catalog,
    locked_definitions: Mapping[str, Definition],
    records: Mapping[str, ExclusionRecord],
    search_successors: SuccessorSearch,
    assumed_names: Collection[str] = (),
) -> tuple[MovedExclusion, ...]:
    """Return the exclusions that pass from removed tools in `exclude` to the tools that replaced them.

    They come from the lockfile's `records`, and from a search for successors that are not recorded yet.

    The tools in `assumed_names` are treated as if they matched `exclude`.

    The search is slow and delays a `tools/list` request, so `search_successors` is called only if an excluded tool is
    missing from `catalog` and has no recorded successor in it.
    """
    patterns = catalog.settings.exclude
    known_definitions = parse_tool_definitions(record.definition for record in records.values()) | dict(
        locked_definitions
    )
    excluded_tools = {
        name: definition
        for name, definition in known_definitions.items()
        if name in assumed_names or matches_any(name, patterns)
    }
    recorded_targets = {name: records[name].successors if name in records else [] for name in excluded_tools}

    # Search for the successors of each excluded tool that the server no longer lists, under its own name or a
    # recorded one. A recorded target that was removed in turn is searched for too.
    unresolved_names = [
        name
        for name in excluded_tools
        if name not in catalog.definitions and not any(_is_listed(target, catalog) for target in recorded_targets[name])
    ]
    removed_targets = {
        target.to for name in unresolved_names for target in recorded_targets[name]
    } - catalog.definitions.keys()
    removed_names = {*unresolved_names, *removed_targets} & known_definitions.keys()
    found_successors = search_successors(removed_names, known_definitions) if removed_names else {}

    # Keep every recorded exclusion, and add those for the new successors.
    exclusions = []
    for name, excluded_tool in excluded_tools.items():
        targets = list(recorded_targets[name])
        if name in unresolved_names:
            for target in _iter_candidates(name, recorded_targets[name], found_successors, catalog):
                if target not in targets and _may_move_exclusion(target, excluded_tool, catalog, locked_definitions):
                    targets.append(target)
        pattern = next((pattern for pattern in patterns if matches_any(name, [pattern])), name)
        exclusions += [
            MovedExclusion(excluded_tool, pattern, target.to, target.set, is_recorded=target in recorded_targets[name])
            for target in targets
        ]
    return tuple(exclusions)


def _iter_candidates(
    name: str,
    recorded_targets: list[ExclusionTarget],
    successors: Mapping[str, list[ExclusionTarget]],
    catalog: Catalog,
) -> Iterator[ExclusionTarget]:
    """Yield the tools that may have replaced the removed tool `name`.

    These are the targets of its adapter if that is a redirect, and otherwise its `successors`. They are followed by
    the listed `successors` of its `recorded_targets`, which may have been removed too.
    """
    adapter = catalog.resolved_adapters.get(name)
    if adapter and adapter.is_redirect:
        for case in adapter.routing_cases:
            fixed = {".".join(path): value for path, value in case.target_fixed_arguments.items()}
            # Not every fixed argument is a discriminator, so the search may have found a wider part of the same tool.
            yield from (
                successor
                for successor in successors.get(name, ())
                if successor.to == case.target and successor.set.items() < fixed.items()
            )
            yield ExclusionTarget(to=case.target, set=fixed)
    else:
        yield from successors.get(name, ())
    for target in recorded_targets:
        for successor in successors.get(target.to, ()):
            chained = ExclusionTarget(to=successor.to, set=target.set | successor.set)
            if _is_listed(chained, catalog):
                yield chained


def _may_move_exclusion(
    target: ExclusionTarget, excluded_tool: Definition, catalog: Catalog, locked_names: Collection[str]
) -> bool:
    """Return whether the exclusion of `excluded_tool` may move to `target`.

    It may always move to a discriminator value, such as `action = "delete"`. It does not move to a whole tool that
    is in `locked_names`, because that tool already existed beside `excluded_tool`. Nor does it move to a read-only
    tool if `excluded_tool` was not read-only.
    """
    if matches_any(target.to, catalog.settings.exclude):  # It is already refused by name.
        return False
    is_safer = catalog.definitions[target.to].is_read_only and not excluded_tool.is_read_only
    return bool(target.set) or not (target.to in locked_names or is_safer)


def _is_listed(target: ExclusionTarget, catalog: Catalog) -> bool:
    """Return whether `catalog` has the tool of `target`, and its schema allows each discriminator value."""
    if (definition := catalog.definitions.get(target.to)) is None:
        return False
    root = definition.input_schema
    for dotted_path, value in target.set.items():
        enums = [
            collect_enum_values(schema, root) for schema in collect_schemas_at(root, parse_path(root, dotted_path))
        ]
        # A schema without an enum allows any value.
        if not any(not values or value in values for values in enums):
            return False
    return True
