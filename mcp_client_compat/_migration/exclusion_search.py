"""The successor search for excluded tools that the server no longer lists."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date

from mcp_client_compat._catalog.base_catalog import build_base_catalog
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._catalog.exclusions import ExclusionTarget
from mcp_client_compat._migration.effects import is_read
from mcp_client_compat._migration.name_evidence import GENERIC_TERMS, mentions_discriminator_value
from mcp_client_compat._migration.operations import Operation, find_discriminators, is_discriminator_name
from mcp_client_compat._migration.parameters import Tool
from mcp_client_compat._migration.successors import SuccessorRanker
from mcp_client_compat._protocol.wire import TOOLS, as_text
from mcp_client_compat._schema.lookup import collect_schemas_at
from mcp_client_compat._schema.traversal import collect_enum_values
from mcp_client_compat._utils.similarity import Terms
from mcp_client_compat._utils.words import extract_terms


def find_exclusion_successors(
    names: set[str], known_definitions: Mapping[str, Definition], catalog: Catalog, today: date
) -> dict[str, list[ExclusionTarget]]:
    """Map each removed tool in `names` to its clear or likely successors in `catalog`."""
    ranker = SuccessorRanker(build_base_catalog(TOOLS, known_definitions, catalog.settings, today=today), catalog)
    nested_targets = _index_nested_values(tool for tool in ranker.new_tools.values() if ranker.is_new_or_changed(tool))
    successors = {}
    for name in names & known_definitions.keys():
        nested = nested_targets.get(extract_terms(name), [])
        merged_names = {target.to for target in nested}
        successors[name] = [*nested, *(item for item in _find_targets(ranker, name) if item.to not in merged_names)]
    # An equivalent name takes precedence, because the ranking ignores word order and may tie.
    return successors | _find_equivalent_names(names, catalog.definitions.keys() - known_definitions.keys())


def _find_targets(ranker: SuccessorRanker, name: str) -> list[ExclusionTarget]:
    """Return the likely successors of the tool `name`, and of each of its operations that moved to another tool."""
    tool = ranker.old_tools[name]
    if split := ranker.find_split(tool):
        return _to_targets((old, new) for old in split for new in _find_likely_operations(ranker, old))
    whole = Operation(tool)
    pairs = [(whole, new) for new in _find_likely_operations(ranker, whole)]
    # The successor may lack a discriminator value of the old tool. That operation may have moved to another tool.
    kept_values = {value for _, new in pairs for value in new.tool.parameter_names_and_values}
    moved_operations = (
        Operation(tool, (item,))
        for parameter_name, (values, is_required) in find_discriminators(tool).items()
        for item in values
        if is_required and is_discriminator_name(parameter_name) and item.value not in kept_values
    )
    pairs += [(old, new) for old in moved_operations for new in _find_likely_operations(ranker, old)]
    return _to_targets(pairs)


def _find_likely_operations(ranker: SuccessorRanker, old: Operation) -> list[Operation]:
    """Return the best likely match for `old`, and each other likely match that it does not clearly lead.

    If `delete_user` became `soft_delete_user` and `hard_delete_user`, refusing only one would let the other run. A
    runner-up that only reads is not a successor of a write.
    """
    if not (matches := [match for match in ranker.rank(old) if match.is_likely]):
        return []
    best, *others = matches
    tied = [match.operation for match in others if best.blockers and match.is_tied]
    return [best.operation, *(new for new in tied if is_read(old) or not is_read(new))]


def _to_targets(pairs: Iterable[tuple[Operation, Operation]]) -> list[ExclusionTarget]:
    """Return a distinct target for each pair of an old operation and its successor."""
    operations = dict.fromkeys(_remove_arbitrary_values(old, new) for old, new in pairs)
    return [ExclusionTarget(to=operation.tool.name, set=operation.discriminator_arguments) for operation in operations]


def _remove_arbitrary_values(old: Operation, new: Operation) -> Operation:
    """Return `new` without the discriminator values that were chosen only because the tool requires some value.

    If `delete_user` became `user(action="delete", speed="fast")`, any other `speed` deletes too. A value is arbitrary
    if `old` does not mention it, and the rest of the name of `new` already has every term of the name of `old`.
    """
    mentioned = tuple(
        item for item in new.discriminator_values if mentions_discriminator_value(old, Operation(new.tool, (item,)))
    )
    reduced = Operation(new.tool, mentioned)
    return reduced if old.document.name_terms <= reduced.document.name_terms else new


def _index_nested_values(tools: Iterable[Tool]) -> dict[Terms, list[ExclusionTarget]]:
    """Map the terms of a tool's name and of a nested discriminator value, such as `request.action`, to that value.

    The ranking considers only top-level discriminators.
    """
    targets = defaultdict(list)
    for tool in tools:
        tool_terms = extract_terms(tool.name) - GENERIC_TERMS
        for path, parameter in tool.parameters.items():
            if parameter.parent and is_discriminator_name(path[-1]):
                schemas = collect_schemas_at(tool.schema, path)
                values = (as_text(value) for schema in schemas for value in collect_enum_values(schema, tool.schema))
                for value in dict.fromkeys(values):
                    if added_terms := extract_terms(value) - tool_terms:
                        target = ExclusionTarget(to=tool.name, set={parameter.dotted_path: value})
                        targets[tool_terms | added_terms].append(target)
    return targets


def _find_equivalent_names(names: set[str], added_names: set[str]) -> dict[str, list[ExclusionTarget]]:
    """Match each of `names` to the one of `added_names` that differs only in case and separators."""
    added_by_key = {_normalize_name(name): name for name in sorted(added_names)}
    return {name: [ExclusionTarget(to=target)] for name in names if (target := added_by_key.get(_normalize_name(name)))}


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
