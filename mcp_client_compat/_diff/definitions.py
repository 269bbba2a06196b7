"""Changes between two definitions of a tool, a prompt, a resource template or the server's instructions."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

from mcp_client_compat._adapters.input_schema import build_offered_schema
from mcp_client_compat._adapters.mappings import get_required_names
from mcp_client_compat._adapters.redirects import collect_discriminator_values
from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._diff.change import Change, make_change
from mcp_client_compat._diff.schemas import SchemaDiffer
from mcp_client_compat._protocol.annotations import RISKY_HINT_VALUES, get_effective_hints
from mcp_client_compat._protocol.wire import Json, as_array, as_object, as_text
from mcp_client_compat._schema.lookup import get_schema_at, parse_path
from mcp_client_compat._schema.merging import merge_object_schemas
from mcp_client_compat._utils.text import diff_words

_DEFAULT_VALUE_RULES = ("input-default-changed", "input-required-with-default")
# The syntax of a URI template (RFC 6570). An expression such as `{/a,b*}` has an operator, then a list of variables.
_EXPRESSION = re.compile(r"\{[^{}]*\}")
_QUERY_EXPRESSION = re.compile(r"\{[?&][^{}]*\}")
_VARIABLE_NAME = re.compile(r"(\{[+#./;]?|,)[\w%][\w%.-]*")


def diff_tool(
    name: str, before: Json, after: Json, differ: SchemaDiffer, adapter: ResolvedAdapter | None = None
) -> list[Change]:
    """Return the changes between two definitions of the tool `name`.

    With an `adapter`, `after` is the adapter's target, and each change that it covers is marked as adapted.
    """
    if adapter and (adapter.conditions or adapter.preceding_cases):
        return _diff_split_tool(name, before, after, differ, adapter)
    return _diff_with_target(name, before, after, differ, adapter)


def mark_adapted(change: Change) -> Change:
    """Return `change` as a safe change that an adapter covers."""
    return replace(change, level="safe", is_adapted=True)


def diff_output_schemas(name: str, old: Json, new: Json, differ: SchemaDiffer) -> list[Change]:
    """Return the changes to the output schema of the tool `name`, which either definition may omit."""
    old_schema, new_schema = old.get("outputSchema"), new.get("outputSchema")
    if old_schema is not None and new_schema is not None:
        return differ.diff(name, "output", old_schema, new_schema)
    if old_schema is None and new_schema is None:
        return []
    return [make_change(name, "output-removed" if new_schema is None else "output-schema-added")]


def requires_task(definition: Json) -> bool:
    """Return whether the tool in `definition` can only be called as an MCP task."""
    return as_object(definition.get("execution")).get("taskSupport") == "required"


def diff_instructions(old: str, new: str) -> Iterator[Change]:
    """Yield a change if the words of the server's instructions differ."""
    if text_diff := diff_words(old, new):
        yield replace(make_change("", "instructions-changed", detail=text_diff), texts=(old, new))


def diff_prompts(old: Mapping[str, Json], new: Mapping[str, Json]) -> Iterator[Change]:
    """Yield the changes between two mappings of prompt definitions by name."""
    yield from (make_change(name, "prompt-added") for name in new if name not in old)
    for name, before in old.items():
        if name not in new:
            yield make_change(name, "prompt-removed")
            continue
        if text_diff := _diff_description(before, new[name]):
            yield make_change(name, "prompt-changed", detail=f"The prompt's description changed: {text_diff}")
        old_arguments, new_arguments = _get_prompt_arguments(before), _get_prompt_arguments(new[name])
        yield from (
            make_change(name, "prompt-argument-removed", argument_name)
            for argument_name in old_arguments
            if argument_name not in new_arguments
        )
        for argument_name, new_argument in new_arguments.items():
            if new_argument.get("required") and not old_arguments.get(argument_name, {}).get("required"):
                yield make_change(name, "prompt-argument-required", argument_name)
            elif argument_name not in old_arguments:
                yield make_change(name, "prompt-argument-added", argument_name)
            elif text_diff := _diff_description(old_arguments[argument_name], new_argument):
                yield make_change(
                    name, "prompt-changed", argument_name, f"The description of '{argument_name}' changed: {text_diff}"
                )


def diff_templates(old: Mapping[str, Json], new: Mapping[str, Json]) -> Iterator[Change]:
    """Yield the changes between two mappings of resource template definitions by URI template."""
    old_by_pattern = {_normalize_template(template): template for template in old}
    new_by_pattern = {_normalize_template(template): template for template in new}
    yield from (
        make_change(template, "template-added")
        for pattern, template in new_by_pattern.items()
        if pattern not in old_by_pattern
    )
    for pattern, template in old_by_pattern.items():
        if pattern not in new_by_pattern:
            yield make_change(template, "template-removed")
            continue
        before, after = old[template], new[new_by_pattern[pattern]]
        if new_by_pattern[pattern] != template:
            yield make_change(
                template, "template-changed", detail=f"The template is now written {new_by_pattern[pattern]}."
            )
        if before.get("mimeType") != after.get("mimeType"):
            detail = f"The template's MIME type changed from {before.get('mimeType')} to {after.get('mimeType')}."
            yield make_change(template, "template-changed", detail=detail)
        if text_diff := _diff_description(before, after):
            yield make_change(template, "template-changed", detail=f"The template's description changed: {text_diff}")


def _diff_with_target(
    name: str, before: Json, after: Json, differ: SchemaDiffer, adapter: ResolvedAdapter | None
) -> list[Change]:
    """Return the changes from `before` to `after` for the calls that `adapter` sends to `after`."""
    input_changes = differ.diff(name, "input", before["inputSchema"], after["inputSchema"])
    output_changes = diff_output_schemas(name, before, after, differ)
    if adapter:
        input_changes = _adapt_input_changes(adapter, name, before["inputSchema"], input_changes, differ)
        output_changes = _adapt_output_changes(adapter, name, before, after, output_changes, differ)
    changes = [*_diff_metadata(name, before, after), *input_changes, *output_changes]
    if adapter and adapter.is_redirect:
        # The target is another tool. Its descriptions and its safe differences are not visible to the caller.
        return [change for change in changes if change.level != "safe" and not change.rule_spec.is_description_change]
    return changes


def _diff_split_tool(
    name: str, before: Json, after: Json, differ: SchemaDiffer, adapter: ResolvedAdapter
) -> list[Change]:
    """Return the changes in each routing case of `adapter`, and the changes to its discriminators.

    A routing case redirects the calls that have certain discriminator values to one tool.
    """
    old_schema = before["inputSchema"]
    discriminators = {".".join(path) for case in adapter.routing_cases for path in case.conditions}
    changes_by_case = [
        _diff_with_target(name, before, case.target_definition or after, differ, case) for case in adapter.routing_cases
    ]
    unrouted_changes = _diff_discriminators(name, old_schema, discriminators, differ, adapter)
    changes = []
    for change in dict.fromkeys(chain.from_iterable(changes_by_case)):
        is_input = change.rule_spec.category == "input"
        is_in_every_case = all(change in case_changes for case_changes in changes_by_case)
        if is_input and change.path in discriminators:
            # Each target lacks some discriminator values. The adapter covers that if it routes all of them.
            if change.level == "breaking" and not unrouted_changes:
                changes.append(mark_adapted(change))
        elif is_input and not is_in_every_case and _is_operation_specific(change, old_schema):
            changes.append(replace(change, level="caution"))
        elif not (unrouted_changes and change.is_adapted and change.path in discriminators):
            changes.append(change)
    changes += [
        make_change(name, "tool-removed", detail=f" Its adapter cannot work: {case.refusal_reason}.")
        for case in adapter.preceding_cases
        if case.refusal_reason
    ]
    return changes + unrouted_changes


def _diff_discriminators(
    name: str, old_schema: Json, discriminators: set[str], differ: SchemaDiffer, adapter: ResolvedAdapter
) -> list[Change]:
    """Return a change for each of `discriminators` that has an old value which no routing case of `adapter` takes."""
    changes = []
    for change in differ.diff(name, "input", _merge_union_branches(old_schema), build_offered_schema(adapter)):
        if change.path in discriminators and change.level == "breaking":
            # Without an enum, the old schema does not show whether any other value was valid.
            has_enum = bool(collect_discriminator_values(old_schema, parse_path(old_schema, change.path)))
            changes.append(change if has_enum else replace(change, level="caution"))
    return changes


def _merge_union_branches(schema: Json) -> Json:
    return schema if "properties" in schema else merge_object_schemas([schema])


def _is_operation_specific(change: Change, old_schema: Json) -> bool:
    """Return whether `change` removes or requires a parameter that was optional in a tool of several operations.

    Such a schema does not show which operations used the parameter, so the change may affect no valid call.
    """
    path = parse_path(old_schema, change.path)
    was_declared = get_schema_at(old_schema, path) is not None
    was_optional = was_declared and path[-1] not in get_required_names(old_schema, path[:-1])
    return was_optional and change.rule in ("input-removed", "input-required")


def _adapt_input_changes(
    adapter: ResolvedAdapter, name: str, old_schema: Json, unadapted_changes: list[Change], differ: SchemaDiffer
) -> list[Change]:
    """Return the input changes with `adapter`. `unadapted_changes` are those without it."""
    coverable = [
        change
        for change in unadapted_changes
        if change.level == "breaking" or (adapter.defaults and change.rule in _DEFAULT_VALUE_RULES)
    ]
    if not (adapter.is_redirect or (coverable and adapter.adapter_keys)):
        return unadapted_changes
    if any(link.argument_hooks for link in adapter.chain):
        # A hook cannot be analyzed, so it is assumed to cover each breaking change, and every input of a redirect.
        if adapter.is_redirect:
            return []
        return [mark_adapted(change) if change in coverable else change for change in unadapted_changes]
    # A lockfile that was written after a rename has only the new parameter name, so that rename is skipped.
    rename = {old: new for old, new in adapter.rename.items() if get_schema_at(old_schema, old) is not None}
    remaining = differ.diff_with_adapter(name, old_schema, replace(adapter, rename=rename))
    return remaining if adapter.is_redirect else _mark_covered(coverable, remaining)


def _adapt_output_changes(
    adapter: ResolvedAdapter,
    name: str,
    before: Json,
    after: Json,
    unadapted_changes: list[Change],
    differ: SchemaDiffer,
) -> list[Change]:
    """Return the output changes with `adapter`. `unadapted_changes` are those without it."""
    if adapter.result_adapter.has_hooks:
        return list(map(mark_adapted, unadapted_changes))
    coverable = [change for change in unadapted_changes if change.level == "breaking"]
    if not (coverable and adapter.result_adapter.steps):
        return unadapted_changes
    # The adapter's result renames are applied to both schemas, because a lockfile that was written after a field moved
    # already has the new path.
    old_schema, new_schema = (
        adapter.result_adapter.apply_renames_to_schema(tool.get("outputSchema")) for tool in (before, after)
    )
    old_schema = old_schema or before.get("outputSchema")
    if old_schema is None or new_schema is None:
        return unadapted_changes
    return _mark_covered(coverable, differ.diff(name, "output", old_schema, new_schema))


def _mark_covered(coverable: list[Change], remaining: list[Change]) -> list[Change]:
    """Return `remaining`, followed by each of `coverable` that the adapter resolves, marked as adapted.

    `coverable` are changes that exist without the adapter, and `remaining` are those that exist with it. A change is
    resolved if `remaining` has neither a breaking change nor a change to a default at its path.
    """
    unresolved_paths = {
        change.path for change in remaining if change.level == "breaking" or change.rule in _DEFAULT_VALUE_RULES
    }
    return [*remaining, *(mark_adapted(change) for change in coverable if change.path not in unresolved_paths)]


def _diff_metadata(name: str, before: Json, after: Json) -> Iterator[Change]:
    """Yield the changes to a tool's description, annotations and task support."""
    if text_diff := diff_words(as_text(before.get("description")), as_text(after.get("description"))):
        yield make_change(name, "description-changed", detail=text_diff)
    old_hints, new_hints = get_effective_hints(before), get_effective_hints(after)
    changed_hints = {
        hint: f"{hint} is {str(new_hints[hint]).lower()}"
        for hint in RISKY_HINT_VALUES
        if old_hints[hint] != new_hints[hint]
    }
    for hint in changed_hints:
        if new_hints[hint] == RISKY_HINT_VALUES[hint]:
            yield make_change(name, "annotation-riskier", hint, changed_hints[hint])
    if safer_hints := [hint for hint in changed_hints if new_hints[hint] != RISKY_HINT_VALUES[hint]]:
        yield make_change(name, "annotation-safer", detail=", ".join(safer_hints))
    if requires_task(after) and not requires_task(before):
        yield make_change(name, "task-required")


def _normalize_template(template: str) -> str:
    """Return `template` without variable names and query expressions, which do not affect what it matches."""
    without_queries = _QUERY_EXPRESSION.sub("", template)
    return _EXPRESSION.sub(lambda expression: _VARIABLE_NAME.sub(r"\1", expression[0]), without_queries)


def _get_prompt_arguments(prompt: Json) -> dict[str, Json]:
    return {as_text(argument.get("name")): argument for argument in map(as_object, as_array(prompt.get("arguments")))}


def _diff_description(before: Json, after: Json) -> str | None:
    return diff_words(as_text(before.get("description")), as_text(after.get("description")))
