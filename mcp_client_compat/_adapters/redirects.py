"""Resolution of one target in an adapter's `to`, which may be one case of a split tool or a link in a chain."""

from collections.abc import Mapping
from dataclasses import replace

from mcp_client_compat._adapters.input_schema import build_offered_schema
from mcp_client_compat._adapters.mappings import apply_renames, find_defaults, parse_mapping_key
from mcp_client_compat._adapters.resolved_adapter import Conditions, ResolvedAdapter
from mcp_client_compat._config.adapter import Adapter
from mcp_client_compat._protocol.wire import Json, format_value
from mcp_client_compat._schema.lookup import collect_schemas_at, get_schema_at, parse_path
from mcp_client_compat._schema.traversal import ParameterPath, collect_enum_values


def resolve_redirect(
    name: str,
    old_schema: Json | None,
    adapters: Mapping[str, Adapter],
    value: str | None,
    successor: ResolvedAdapter | tuple[str, Json],
) -> ResolvedAdapter | None:
    """Return the adapter that sends calls of `name` to `successor`, or `None` if no call can reach `successor`.

    Args:
        name: The old tool.
        old_schema: Its locked input schema.
        adapters: The adapters that match `name`, by adapter key. The one under `name` has the `to`.
        value: The discriminator value that selects this target, if the tool was split.
        successor: The next adapter in a chain, or the name and input schema of a listed tool.
    """
    next_adapter = successor if isinstance(successor, ResolvedAdapter) else None
    target, schema = successor if isinstance(successor, tuple) else (successor.target, build_offered_schema(successor))
    redirect = ResolvedAdapter.from_adapters(name, target, schema, old_schema, adapters, next_adapter)
    assert redirect is not None  # An adapter with `to` is always in effect.
    if value is not None:
        redirect = _add_discriminator(redirect, adapters[name], value)
    conditions = _translate_conditions(redirect, next_adapter.conditions if next_adapter else {})
    return None if conditions is None else replace(redirect, conditions={**redirect.conditions, **conditions})


def inherit_mappings(adapter: Adapter, redirect: Adapter, old_schema: Json | None) -> Adapter | None:
    """Return the fields of a listed tool's `adapter` that also apply to the calls that `redirect` sends to that tool.

    `set` and the hooks are not inherited, because they would change calls that are already valid for the listed tool.
    A `rename` or `values` entry is not inherited if the redirected calls already use its new name or value, according
    to `redirect` or to the locked `old_schema`.
    """
    used_names = {*redirect.rename.values(), *redirect.set}
    used_values = [*redirect.set.values(), *(new for mapping in redirect.values.values() for new in mapping.values())]
    root = old_schema or {}
    fields = {
        "rename": {
            old: new
            for old, new in adapter.rename.items()
            if new not in used_names and get_schema_at(root, parse_path(root, new)) is None
        },
        "values": {
            name: mapping
            for name, mapping in adapter.values.items()
            if not any(new in used_values for new in mapping.values())
        },
        "drop": adapter.drop,
        "defaults": adapter.defaults,
        "result_rename": adapter.result_rename,
    }
    return Adapter.model_construct(None, **fields) if any(fields.values()) else None


def is_value_accepted(schema: Json, adapter: Adapter, value: str | None) -> bool:
    """Return whether a tool with the input `schema` still takes `value`, a key of the `to` of `adapter`."""
    if value is None or adapter.discriminator is None:
        return True
    path = parse_path(schema, adapter.discriminator)
    enum = collect_discriminator_values(schema, path)
    return value in map(format_value, enum) if enum else get_schema_at(schema, path) is not None


def collect_discriminator_values(root: Json, path: ParameterPath) -> list[object]:
    """Return the enumerated values of the parameter at `path`, which a union declares once in each branch."""
    return [value for schema in collect_schemas_at(root, path) for value in collect_enum_values(schema, root)]


def _add_discriminator(redirect: ResolvedAdapter, adapter: Adapter, value: str) -> ResolvedAdapter:
    """Return `redirect` restricted to the calls whose discriminator argument is `value`.

    The discriminator is removed from the call, unless the target tool has an enum that accepts the value too.
    """
    assert adapter.discriminator is not None
    path = parse_path(redirect.old_schema or {}, adapter.discriminator)
    # A call that omits the discriminator, written as `None`, is accepted if `value` is its default.
    defaults = find_defaults(redirect.old_schema or {}, path)
    if adapter.discriminator in adapter.defaults:
        defaults = [adapter.defaults[adapter.discriminator]]
    values = frozenset({value, None} if value in map(format_value, defaults) else {value})
    new_path = redirect.rename_path(path)
    enum = collect_discriminator_values(redirect.schema, new_path)
    mapped = (redirect.map_value(new_path, candidate) for candidate in parse_mapping_key(value))
    retained = next(({new_path: candidate} for candidate in mapped if candidate in enum), {})
    return replace(
        redirect,
        discriminator=path,
        conditions={path: values},
        fixed_arguments=retained | dict(redirect.fixed_arguments),
    )


def _translate_conditions(redirect: ResolvedAdapter, conditions: Conditions) -> Conditions | None:
    """Convert `conditions` on the arguments that `redirect` sends to conditions on the arguments that it receives.

    Return `None` if no call can satisfy them, because `redirect` sets a discriminator to another value.
    """
    old_paths = {new: old for old, new in redirect.rename.items()}
    translated = {}
    for path, accepted in conditions.items():
        if path in redirect.fixed_arguments:
            if format_value(redirect.fixed_arguments[path]) not in accepted:
                return None
            continue
        # The caller may pass an accepted value that is not mapped, or an old value that is mapped to an accepted one.
        mapping = redirect.values.get(path, {})
        values = {value for value in accepted if value not in mapping}
        values |= {old for old, new in mapping.items() if format_value(new) in accepted}
        # An omitted argument receives the default, so it is accepted exactly if the default is.
        if path in redirect.defaults:
            values = values | {None} if format_value(redirect.defaults[path]) in values else values - {None}
        translated[apply_renames(path, old_paths)] = frozenset(values)
    return translated
