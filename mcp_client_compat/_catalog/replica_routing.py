"""Call routing for a stateless server, whose replicas may define a tool differently."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import to_jsonable_python

from mcp_client_compat._adapters.mappings import find_defaults, iter_defaults, iter_objects_at
from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.routing import Route, route_call
from mcp_client_compat._config.adapter import Adapter
from mcp_client_compat._config.settings import matches_any
from mcp_client_compat._exceptions import CallRefused
from mcp_client_compat._protocol.wire import Json, as_array, as_object, encode_json
from mcp_client_compat._schema.lookup import accepts_value, flatten_schema_or_any, get_schema_at, parse_path
from mcp_client_compat._schema.traversal import ParameterPath, collect_subschemas, get_properties, iter_argument_values
from mcp_client_compat._utils.text import escape_and_truncate


class _MergeConflictError(Exception):
    """No request satisfies two definitions of a tool."""


def needs_fresh_listing(catalog: Catalog, name: str, arguments: Json) -> bool:
    """Return whether a call must wait for a fresh listing instead of being adapted with the stale `catalog`.

    That is the case if an outdated adapter could break a call that would succeed unchanged.
    """
    adapter = catalog.resolved_adapters.get(name)
    if adapter and any(case.is_redirect or case.values for case in adapter.routing_cases):
        return True
    return _may_lose_argument(catalog, name, arguments) or _may_supply_default(catalog, name, arguments)


def route_to_replicas(catalogs: Sequence[Catalog], params: Json) -> tuple[Route, Json]:
    """Route a call with the first of `catalogs`, and add the arguments that each of the others needs.

    Returns the route and the `params` to send. Raises `CallRefused` if no single request is valid for all catalogs.
    """
    if len(catalogs) == 1:
        return route_call(catalogs[0], params)
    if not catalogs[-1].definitions:  # An empty catalog represents replicas whose definitions are unknown.
        params = _supply_defaults(catalogs[0], params)
    catalogs = _select_catalogs(catalogs, params)
    route, routed_params = route_call(catalogs[0], params)
    routes = [route, *(route_call(catalog, params)[0] for catalog in catalogs[1:])]
    arguments_by_route = [to_jsonable_python(replica_route.arguments) for replica_route in routes]
    try:
        # Send the union of the arguments that each replica needs, such as both the old and the new name of one.
        merged: Json = {}
        for replica_route, arguments in zip(routes, arguments_by_route, strict=True):
            if replica_route.target != route.target:
                raise _MergeConflictError(f"it could be served by {route.target!r} or by {replica_route.target!r}")
            merged = _merge_values(merged, arguments, ())
        # Each replica must accept the arguments that were added for the others.
        for replica_route, arguments in zip(routes, arguments_by_route, strict=True):
            schema = replica_route.definition.input_schema if replica_route.definition else {}
            if path := next(_find_rejected_paths(merged, arguments, schema, schema, ()), None):
                raise _MergeConflictError(f"one input schema needs {'.'.join(path)!r} and another rejects it")
    except _MergeConflictError as conflict:
        message = (
            f"the call to {params['name']!r} was not sent, because an adapter could lose an argument: the server's "
            f"definition of the tool is inconsistent, as in a rolling deploy, and {conflict}; retry later"
        )
        raise CallRefused(escape_and_truncate(message, 500)) from None
    if merged == arguments_by_route[0]:
        return route, routed_params
    route.arguments = merged
    return route, {**routed_params, "arguments": merged}


def _supply_defaults(catalog: Catalog, params: Json) -> Json:
    """Return `params` with each adapter default that equals the schema default in `catalog`.

    Such a value is normally not sent. It is sent here because an unknown replica may have another default.
    """
    name = params["name"]
    definition = catalog.get_active_definition(catalog.resolve_name(name))
    if definition is None:
        return params
    schema = definition.input_schema
    defaults = {
        path: value
        for adapter in _find_configured_adapters(catalog, name)
        for path, value in iter_defaults(adapter, schema)
        if value in find_defaults(schema, path)
    }
    if not defaults:
        return params
    adapter = replace(ResolvedAdapter.create_identity(name, schema, None), defaults=defaults)
    return params | {"arguments": adapter.adapt_arguments(as_object(params.get("arguments"))).arguments}


def _select_catalogs(catalogs: Sequence[Catalog], params: Json) -> Sequence[Catalog]:
    """Return the `catalogs` that route the call to the best safe target tool, or all of them if none is safe.

    Each catalog describes some of the replicas. A target tool is safe if no catalog that routes the call elsewhere
    lists it: such a replica rejects the call as an unknown tool, instead of running it with the wrong arguments. The
    tool with the fewest redirects is preferred, so a call goes to the old tool while some replicas list it.
    """
    catalogs_by_destination = defaultdict(list)  # The key is the number of redirects and the target tool.
    for catalog in catalogs:
        adapter = catalog.resolved_adapters.get(params["name"])
        with suppress(CallRefused):
            case = adapter and adapter.select_routing_case(as_object(params.get("arguments")))
            destination = (len(case.chain), case.target) if case and case.is_redirect else (0, params["name"])
            catalogs_by_destination[destination].append(catalog)
    for _, target in sorted(catalogs_by_destination):
        catalogs_with_target = [
            catalog for (_, tool), group in catalogs_by_destination.items() if tool == target for catalog in group
        ]
        if not any(catalog.has_name(target) for catalog in catalogs if catalog not in catalogs_with_target):
            return catalogs_with_target
    return catalogs


def _find_configured_adapters(catalog: Catalog, name: str) -> list[Adapter]:
    """Return the configured adapters that match `name` or its selected version, whether or not they are in effect."""
    names = (name, catalog.resolve_name(name))
    return [
        adapter for key, adapter in catalog.settings.adapters.items() if any(matches_any(item, [key]) for item in names)
    ]


def _may_supply_default(catalog: Catalog, name: str, arguments: Json) -> bool:
    """Return whether an adapter could add a default to `arguments`. A nested default is assumed to be added."""
    return any(
        "." in path or path not in arguments or isinstance(value, dict)
        for adapter in _find_configured_adapters(catalog, name)
        for path, value in adapter.defaults.items()
    )


def _may_lose_argument(catalog: Catalog, name: str, arguments: Json) -> bool:
    """Return whether an adapter could rename or drop one of `arguments` that may be optional for tool `name`.

    Servers ignore unknown arguments. A wrongly renamed argument therefore causes an error only if it is required, and
    is otherwise lost silently.
    """
    settings = catalog.settings
    target = catalog.resolve_name(name)
    adapters = _find_configured_adapters(catalog, name)
    if arguments and any(adapter.arguments and (adapter.to or adapter.has_argument_mappings) for adapter in adapters):
        return True  # The listing determines whether the hook runs, and the hook may change any argument.
    # Collect the parameters that an adapter or a `ToolPolicy` renames or removes.
    paths = [path for adapter in adapters for path in (*adapter.rename, *adapter.drop)]
    paths += [adapter.discriminator for adapter in adapters if adapter.discriminator]
    policy_keys = {name, target, settings.find_policy_key(target)}
    if target in catalog.versions_by_name:
        policy_keys.add(catalog.versions_by_name[target][0].policy_key)
    paths += [path for key in policy_keys if key in settings.tools for path in settings.tools[key].rename]
    # Such a parameter is safe only if both the listed and the locked schema require it, where they declare it.
    resolved_adapter = catalog.resolved_adapters.get(name)
    definition = catalog.get_active_definition(target)
    schemas = [definition.input_schema] if definition else []
    if resolved_adapter and resolved_adapter.old_schema:
        schemas.append(resolved_adapter.old_schema)
    return any(
        any(True for _ in iter_argument_values(arguments, path)) and not _is_required(path, schemas) for path in paths
    )


def _is_required(dotted_path: str, schemas: Sequence[Json]) -> bool:
    """Return whether at least one of `schemas` declares the parameter, and each that does requires it."""
    paths = [(schema, parse_path(schema, dotted_path)) for schema in schemas]
    declared = [(schema, path) for schema, path in paths if get_schema_at(schema, path) is not None]
    return bool(declared) and all(_is_required_by(schema, path) for schema, path in declared)


def _is_required_by(root: Json, path: ParameterPath) -> bool:
    """Return whether `root` requires every segment of `path`."""
    parent_subschemas = (
        collect_subschemas(get_schema_at(root, path[:index]), root, ("allOf", "items")) for index in range(len(path))
    )
    return all(
        any(name in as_array(subschema.get("required")) for subschema in parent)
        for name, parent in zip(path, parent_subschemas, strict=True)
    )


def _merge_values(first: Any, second: Any, path: ParameterPath) -> Any:
    """Return the recursive union of `first` and `second`. Raises `_MergeConflictError` if a value differs."""
    if isinstance(first, dict) and isinstance(second, dict):
        shared = {name: _merge_values(first[name], second[name], (*path, name)) for name in first if name in second}
        return first | second | shared
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return [_merge_values(left, right, path) for left, right in zip(first, second, strict=True)]
    if encode_json(first) != encode_json(second):
        raise _MergeConflictError(f"the definitions need different values for {'.'.join(path)!r}")
    return first


def _find_rejected_paths(
    merged: Any, original: Any, schema: object, root: Json, path: ParameterPath
) -> Iterator[ParameterPath]:
    """Yield the path of each argument that `merged` adds to `original` and `schema` does not allow."""
    declared = get_properties(schema, root)
    for merged_object, original_object in zip(iter_objects_at(merged, ()), iter_objects_at(original, ()), strict=True):
        for name, value in merged_object.items():
            if name in original_object:
                yield from _find_rejected_paths(value, original_object[name], declared.get(name), root, (*path, name))
            elif not all(
                accepts_value(flatten_schema_or_any(property_schema, root), value)
                for property_schema in _get_property_schemas(name, schema, root)
            ):
                yield (*path, name)


def _get_property_schemas(name: str, schema: object, root: Json) -> list[object]:
    """Return the schemas that a value of the property `name` must satisfy."""
    subschemas = collect_subschemas(schema, root)
    if declared := [
        subschema["properties"][name] for subschema in subschemas if name in as_object(subschema.get("properties"))
    ]:
        return declared
    keywords = ("additionalProperties", "unevaluatedProperties")
    return [subschema[keyword] for subschema in subschemas for keyword in keywords if keyword in subschema]
