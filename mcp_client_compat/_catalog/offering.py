"""Application of adapters and the lockfile to a base catalog, to choose the definitions to offer.

`locked` is a tool's definition in the lockfile, and `live` is the definition that the server lists now. An override is
a definition that the application receives instead of `live`.
"""

from collections.abc import Mapping
from dataclasses import replace

from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._catalog.adapter_resolver import resolve_adapters
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._diff.change import LevelOverrides, apply_level_overrides
from mcp_client_compat._protocol.annotations import merge_riskier_hints
from mcp_client_compat._protocol.wire import TOOLS, Json, as_object, as_text, encode_json
lazy from mcp_client_compat._adapters.input_schema import build_offered_schema, remove_fixed_parameters
lazy from mcp_client_compat._diff.definitions import diff_tool
lazy from mcp_client_compat._diff.schemas import SchemaDiffer
lazy from mcp_client_compat._schema.branches import StepLimit
lazy from mcp_client_compat._schema.comparison import find_incompatibilities


def apply_adapters_and_lockfile(catalog: Catalog, locked_definitions: Mapping[str, Definition]) -> Catalog:
    """Return `catalog` with its resolved adapters, definition overrides and blocked names."""
    resolved_adapters = resolve_adapters(catalog, locked_definitions)
    uses_locked_definitions = catalog.primitive_type is TOOLS and catalog.settings.offer == "locked"
    if not resolved_adapters and not uses_locked_definitions:
        return catalog
    overrides = {}
    blocked_reasons = {}
    differ = SchemaDiffer()
    for name in locked_definitions if uses_locked_definitions else _get_adapted_names(catalog, resolved_adapters):
        adapter = _get_tool_adapter(name, resolved_adapters)
        live = catalog.get_active_definition(adapter.target if adapter else name)
        locked = locked_definitions[name].data if name in locked_definitions else None
        breaking_reason = _find_breaking_reason(name, locked, live, adapter, differ, catalog.settings.levels)
        refuses_every_call = adapter is not None and all(case.refusal_reason for case in adapter.routing_cases)
        if live is None or refuses_every_call or (breaking_reason and uses_locked_definitions):
            blocked_reasons[name] = breaking_reason or ""
        # For a redirect, `live` describes another tool, so `locked` is offered even after a breaking change.
        elif locked and (not breaking_reason or (adapter and adapter.is_redirect)):
            overrides[name] = _build_override_from_lockfile(
                locked, live.data, adapter, uses_locked_definitions=uses_locked_definitions
            )
        elif adapter:
            overrides[name] = _build_override_from_target(live.data, adapter)
    return replace(
        catalog, resolved_adapters=resolved_adapters, definition_overrides=overrides, blocked_reasons=blocked_reasons
    )


def _get_adapted_names(catalog: Catalog, resolved_adapters: Mapping[str, ResolvedAdapter]) -> set[str]:
    """Return the names whose offered definition the `adapters` setting changes.

    `ToolPolicy.rename` applies only to calls, and leaves the offered definition unchanged.
    """
    names = {
        name
        for name, adapter in resolved_adapters.items()
        if not catalog.settings.adapters.keys().isdisjoint(adapter.adapter_keys)
        or adapter.preceding_cases
        or _has_renamed_output(adapter, catalog.get_active_definition(adapter.target))
    }
    # A family name such as `search`, where the server lists only `search_v2`, is callable but is not offered.
    unlisted_family_names = catalog.selections.keys() - catalog.definitions.keys()
    return names - unlisted_family_names


def _has_renamed_output(adapter: ResolvedAdapter, target: Definition | None) -> bool:
    schema = target.data.get("outputSchema") if target else None
    return adapter.result_adapter.apply_renames_to_schema(schema) is not schema


def _get_tool_adapter(name: str, resolved_adapters: Mapping[str, ResolvedAdapter]) -> ResolvedAdapter | None:
    """Return the adapter of tool `name`, or `None` if it has none.

    If `name` is also a family name, its adapter may belong to another version. The result is then `None` too.
    """
    adapter = resolved_adapters.get(name)
    return adapter if adapter and (adapter.target == name or adapter.is_redirect) else None


def _find_breaking_reason(
    name: str,
    locked: Json | None,
    live: Definition | None,
    adapter: ResolvedAdapter | None,
    differ: SchemaDiffer,
    levels: LevelOverrides,
) -> str | None:
    """Return why the `locked` definition is incompatible with `live` through `adapter`, or `None`."""
    if live is None:
        return "the server no longer lists it"
    if adapter and adapter.refusal_reason:
        return adapter.refusal_reason
    if locked is None or (adapter is None and locked == live.data):
        return None
    changes = apply_level_overrides(diff_tool(name, locked, live.data, differ, adapter), levels)
    return next((change.message for change in changes if change.level == "breaking"), None)


def _build_override_from_lockfile(
    locked: Json, live: Json, adapter: ResolvedAdapter | None, *, uses_locked_definitions: bool
) -> Json:
    """Return `locked` with the `execution` field of `live`, and with each annotation hint that is riskier in `live`.

    The returned definition has an output schema only if every result that the caller receives satisfies it.
    """
    definition = {key: value for key, value in locked.items() if key not in ("outputSchema", "execution")}
    if adapter and adapter.fixed_arguments:
        # A parameter whose value the adapter always sets is not offered.
        fixed = {
            path: value
            for path, value in adapter.fixed_arguments.items()
            if path not in adapter.rename and path not in adapter.conditions
        }
        definition["inputSchema"] = remove_fixed_parameters(locked["inputSchema"], fixed)
    if "execution" in live:
        definition["execution"] = live["execution"]
    output_schema = _build_output_schema(live, adapter)
    if uses_locked_definitions and output_schema:
        locked_schema = (
            adapter.result_adapter.apply_renames_to_schema(locked.get("outputSchema"))
            if adapter
            else locked.get("outputSchema")
        )
        output_schema = locked_schema if locked_schema and _accepts_live_results(locked_schema, output_schema) else None
    if output_schema:
        definition["outputSchema"] = output_schema
    return _add_riskier_hints(definition, live, adapter)


def _build_override_from_target(live: Json, adapter: ResolvedAdapter) -> Json:
    """Return `live` under the name that `adapter` serves, with the old parameter names and values."""
    definition = live | {"name": adapter.name, "inputSchema": build_offered_schema(adapter)}
    if output_schema := _build_output_schema(live, adapter):
        definition["outputSchema"] = output_schema
    else:
        definition.pop("outputSchema", None)
    if adapter.is_redirect:
        definition.pop("title", None)
    if adapter.conditions:
        definition["description"] = "\n".join(_describe_routing_case(case) for case in adapter.routing_cases)
    return _add_riskier_hints(definition, live, adapter)


def _describe_routing_case(case: ResolvedAdapter) -> str:
    conditions = (
        f"{'.'.join(path)} = {' or '.join(sorted(filter(None, values)))}" for path, values in case.conditions.items()
    )
    return f"{', '.join(conditions)}: {as_text(as_object(case.target_definition).get('description'))}".rstrip(": ")


def _add_riskier_hints(definition: Json, live: Json, adapter: ResolvedAdapter | None) -> Json:
    """Return `definition` with each annotation hint (such as `destructiveHint`) set to its riskiest value.

    The hints are compared with those of `live`, or of every tool that `adapter` can send a call to.
    """
    for target in [case.target_definition or live for case in adapter.routing_cases] if adapter else [live]:
        if annotations := merge_riskier_hints(definition, target):
            definition = definition | {"annotations": annotations}
    return definition


def _build_output_schema(live: Json, adapter: ResolvedAdapter | None) -> Json | None:
    """Return the output schema of `live` after `adapter` is applied.

    Return `None` if that schema is unknown, differs between routing cases, or no longer describes an object.
    """
    live_schema: Json | None = live.get("outputSchema")
    if adapter is None:
        return live_schema
    schemas = [
        None
        if case.result_adapter.has_hooks
        else case.result_adapter.apply_renames_to_schema((case.target_definition or live).get("outputSchema"))
        for case in adapter.routing_cases
    ]
    schema = schemas[0]
    if schema is None or any(other != schema for other in schemas):
        return None
    # Before protocol version 2026-07-28, an output schema of any other type is invalid.
    return schema if schema is live_schema or schema.get("type") == "object" else None


def _accepts_live_results(schema: Json, live: Json) -> bool:
    """Return whether each result that is valid under `live` is also valid under `schema`."""
    if live == schema:
        return True
    compatible_kinds = {"default_changed", "description_changed"}
    if b'"additionalProperties"' not in encode_json(schema):  # `schema` accepts properties that it does not declare.
        compatible_kinds |= {"property_missing", "property_renamed"}
    incompatibilities = find_incompatibilities(live, schema, StepLimit(), ())
    return all(incompatibility.kind in compatible_kinds for incompatibility in incompatibilities)
