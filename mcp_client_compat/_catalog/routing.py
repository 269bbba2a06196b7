"""Call routing: the target, version and arguments to send, and the refusal of deprecated calls."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._catalog.families import ToolVersion, VersionSelection
from mcp_client_compat._deprecation.notice import Notice
from mcp_client_compat._exceptions import CallRefused, UnsupportedToolVersion
from mcp_client_compat._protocol.uri_template import expand_template, match_template
from mcp_client_compat._protocol.wire import (
    TEMPLATES,
    Json,
    as_object,
    as_text,
    encode_json,
    format_value,
    get_fastmcp_meta,
)
from mcp_client_compat._schema.traversal import iter_argument_values
from mcp_client_compat._utils.text import escape_and_truncate


@dataclass(slots=True)
class Route:
    """The result of routing one call."""

    target: str
    """The name or URI to send."""
    name: str
    """The target's name in the listing. For a resource, this is its URI template."""
    arguments: Json
    definition: Definition | None = None
    """The definition of the called version, if known."""
    version: str | None = None
    pin: str | None = None
    """The FastMCP version to request."""
    adapter: ResolvedAdapter | None = None
    """Set if an adapter has changed the call, or may change its result."""
    adapter_keys: tuple[str, ...] = ()
    """The keys in the settings, such as "search" or "get_*", of the adapters that the call has used so far."""
    conflicts: Sequence[tuple[str, str | None]] = ()
    """Pairs of a discarded argument and the argument that overrode it. The second is `None` if `Adapter.set` did."""


def route_call(catalog: Catalog, params: Json) -> tuple[Route, Json]:
    """Return the route of a call and the `params` to send, which are the same object if nothing changes.

    Raises `CallRefused` if the call is filtered out or would lose an argument, and `UnsupportedToolVersion` if its
    family has no supported version.
    """
    key = catalog.primitive_type.name_or_uri_key
    target = params[key]
    arguments = as_object(params.get("arguments"))
    if target not in catalog.routed_names and catalog.primitive_type is not TEMPLATES and not catalog.is_restricted:
        return Route(target, target, arguments, catalog.definitions.get(target)), params
    meta = params.get("_meta")
    route = _find_route(catalog, target, arguments, as_text(get_fastmcp_meta(meta).get("version")) or None)
    if route.target == target and route.arguments is arguments and route.pin is None:
        return route, params
    params = {**params, key: route.target}
    if route.arguments is not arguments:
        params["arguments"] = route.arguments
    if route.pin:
        params["_meta"] = {**as_object(meta), "fastmcp": {**get_fastmcp_meta(meta), "version": route.pin}}
    return route, params


def get_target_definition(catalog: Catalog, name: str) -> Definition | None:
    """Return the definition of the tool that a call to `name` is routed to."""
    adapter = catalog.resolved_adapters.get(name)
    return catalog.get_active_definition(adapter.target if adapter else catalog.resolve_name(name))


def get_target_definitions(catalog: Catalog, name: str) -> list[Definition]:
    """Return the definition of each tool that a call to `name` may be routed to.

    There are several only if the tool was split, so that its adapter's `to` has several targets.
    """
    adapter = catalog.resolved_adapters.get(name)
    targets = [case.target for case in adapter.routing_cases] if adapter else [catalog.resolve_name(name)]
    return [definition for target in targets if (definition := catalog.get_active_definition(target))]


def describe_unsupported(selection: VersionSelection) -> str:
    """Return the error message for a `selection` whose family has no supported version."""
    name = escape_and_truncate(selection.family.name)
    offered = ", ".join(selection.family.version_labels)
    supported = selection.supported.text
    return f"no supported version of '{name}': the server offers {offered}, and the settings support {supported}"


def check_refusals(catalog: Catalog, route: Route, server_notices: Iterable[Notice], today: date) -> None:
    """Raise `CallRefused` if `route` uses a deprecated feature that the `refuse` setting forbids.

    `server_notices` are notices about the whole server in addition to those in `catalog`.
    """
    refuse = catalog.settings.refuse
    for notice in (*catalog.get_notices(route.name), *server_notices):
        reason = "past_sunset" if "past_sunset" in refuse and notice.is_past_sunset(today) else "deprecated"
        if reason in refuse and is_affected_by_notice(notice, route.arguments):
            is_whole_tool = notice.subject == catalog.primitive_type.subject
            replacement = catalog.find_active_replacement(route.name) if is_whole_tool else None
            resolved_notice = replace(notice, replacement=replacement or notice.replacement)
            raise CallRefused(escape_and_truncate(f"{resolved_notice.describe()} (refuse: {reason})", 500))


def is_affected_by_notice(notice: Notice, arguments: Json) -> bool:
    """Return whether a call with `arguments` uses the tool, parameter or value that `notice` deprecates."""
    if notice.parameter is None:
        return True
    values = iter_argument_values(arguments, notice.parameter)
    return any(notice.value is None or format_value(value) == notice.value for value in values)


def _find_route(catalog: Catalog, target: str, arguments: Json, pin: str | None) -> Route:
    """Route a call to the name or URI `target`. `pin` is the FastMCP version that the caller requested, if any."""
    if catalog.primitive_type is not TEMPLATES:
        return _route_name(catalog, target, arguments, pin)
    for template in catalog.templates:
        if (template_variables := match_template(template, target)) is not None:
            route = _route_name(catalog, template, arguments, pin)
            route.target = target if route.name == template else expand_template(route.name, template_variables)
            return route
    return Route(target, target, arguments)


def _route_name(catalog: Catalog, name: str, arguments: Json, pin: str | None) -> Route:
    """Route a call to `name` through version selection, the filters and its adapter."""
    if adapter := catalog.resolved_adapters.get(name):
        adapter = adapter.select_routing_case(arguments)
    redirect_target = adapter.target if adapter and adapter.is_redirect else None
    route = _route_version(catalog, name, arguments, pin, redirect_target)
    reached_names = adapter.reached_names if adapter and redirect_target else [route.name]
    if catalog.is_restricted and (reason := catalog.get_refusal_reason(name, *reached_names)):
        raise CallRefused(escape_and_truncate(f"{name!r} may not be called: {reason}", 500))
    # The adapter was resolved for one input schema, and does not apply if the caller has pinned another version.
    if adapter and route.definition and route.definition.input_schema is adapter.chain[-1].schema:
        _apply_adapter(route, adapter)
    elif redirect_target and pin is not None:  # The target would run without the adapter's `set` and `rename`.
        message = f"the adapter for {name!r} does not apply to version {pin!r} of {redirect_target!r}"
        raise CallRefused(escape_and_truncate(message, 500))
    # An exclusion may depend on an argument's value, so it is checked after the arguments are adapted.
    if catalog.moved_exclusions and (exclusion := catalog.find_exclusion(route.name, route.arguments)):
        raise CallRefused(escape_and_truncate(f"{name!r} may not be called: {exclusion.describe()}", 500))
    uses_selected_version = name in catalog.selections and pin is None
    if uses_selected_version and route.definition and not route.arguments.keys() <= route.definition.parameter_names:
        _reject_arguments_of_other_versions(route, route.definition, catalog.parameters_by_version[name])
    return route


def _apply_adapter(route: Route, adapter: ResolvedAdapter) -> None:
    if adapter.adapter_keys:
        adapted, route.conflicts = adapter.adapt_arguments(route.arguments)
        if (
            adapter.is_redirect
            or adapter.result_adapter.has_hooks
            or encode_json(adapted) != encode_json(route.arguments)
        ):
            route.arguments, route.adapter_keys = adapted, adapter.adapter_keys
    if route.adapter_keys or adapter.result_adapter.steps:
        route.adapter = adapter


def _route_version(catalog: Catalog, name: str, arguments: Json, pin: str | None, redirect_target: str | None) -> Route:
    """Route a call to the selected version of `name`, or to `redirect_target` if an adapter has one."""
    name = redirect_target or name
    selection = catalog.selections.get(name) if pin is None else None
    member = selection.selected if selection else None
    # An adapter's `to` names one tool, even if a family has the same name.
    if member and (redirect_target is None or member.name == name):
        definition = catalog.get_active_definition(member.name)
        return Route(member.name, member.name, arguments, definition, member.label, member.pin or None)
    if selection and redirect_target is None:
        raise UnsupportedToolVersion(describe_unsupported(selection))
    return _route_explicit_version(catalog, name, arguments, pin)


def _route_explicit_version(catalog: Catalog, name: str, arguments: Json, pin: str | None) -> Route:
    """Route a call that specifies its version, or whose tool has no version selection."""
    definition = catalog.definitions.get(name)
    if definition is None or name not in catalog.versions_by_name:
        return Route(name, name, arguments, definition)
    _, member = catalog.versions_by_name[name]
    if pin is not None and member.pin and pin != definition.fastmcp_version:
        older = catalog.pinned_definitions.get(name)
        return Route(name, name, arguments, older if older and older.fastmcp_version == pin else None, pin)
    return Route(name, name, arguments, definition, member.label)


def _reject_arguments_of_other_versions(
    route: Route, definition: Definition, parameters_by_version: Mapping[ToolVersion, frozenset[str]]
) -> None:
    """Raise `CallRefused` if `route` has an argument that `definition` lacks and another version declares.

    Most servers ignore unknown arguments, so version selection would otherwise lose the argument silently.
    """
    for member, parameter_names in parameters_by_version.items():
        is_other_version = (member.name, member.pin) != (route.name, route.pin or "")
        if is_other_version and (
            undeclared := sorted((route.arguments.keys() - definition.parameter_names) & parameter_names)
        ):
            raise CallRefused(
                f"{route.name!r} (version {route.version}) does not take {undeclared[0]!r}, as version {member.label} "
                f"does; pass one of {sorted(definition.parameter_names)}, or map it to one with ToolPolicy(rename=...)"
            )
