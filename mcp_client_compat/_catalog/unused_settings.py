"""Detection of adapters and filters that cannot affect a listing, which usually indicates a typo."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

from mcp_client_compat._adapters.mappings import accepts_default, build_value_check, find_parameter_schema
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._config.adapter import Adapter
from mcp_client_compat._config.settings import HostPattern, matches_any
from mcp_client_compat._config.validation import is_glob
from mcp_client_compat._protocol.wire import format_value
from mcp_client_compat._schema.lookup import parse_path
from mcp_client_compat._utils.text import find_closest_match

_MAX_REPORTED = 20


class UnusedSetting(NamedTuple):
    """The dotted key of a setting that has no effect, with the reason."""

    setting: str
    reason: str


def find_unused_settings(catalog: Catalog) -> list[UnusedSetting]:
    """Return up to `_MAX_REPORTED` settings that cannot affect `catalog`.

    An adapter for a future server release is not reported: the server still lists the old names that it refers to.
    """
    return list(islice(_iter_unused_settings(catalog), _MAX_REPORTED))


def find_unmatched_includes(catalog: Catalog) -> dict[str, str]:
    """Return each item of `include` that matches no tool, family or adapter in effect, with the reason."""
    patterns = catalog.settings.include or ()
    return {
        pattern: _format_unknown_tool(pattern, catalog)
        for pattern in patterns
        if not _find_matching_tools(pattern, catalog)
    }


def _iter_unused_settings(catalog: Catalog) -> Iterator[UnusedSetting]:
    settings = catalog.settings
    for key, adapter in settings.adapters.items():
        tools = _find_matching_tools(key, catalog)
        if not tools:
            yield UnusedSetting(
                f"adapters.{key}", _format_unknown_tool(next(iter(adapter.targets.values()), key), catalog)
            )
        else:
            yield from _iter_unused_renames(f"adapters.{key}", adapter.rename, tools)
            yield from _iter_unused_values(f"adapters.{key}", adapter, tools)
            yield from _iter_unused_defaults(f"adapters.{key}", adapter, tools)
            yield from _iter_unused_targets(key, adapter, catalog)
    for key, policy in settings.tools.items():
        if policy.rename and (tools := _find_matching_tools(key, catalog)):
            yield from _iter_unused_renames(f"tools.{key}", policy.rename, tools)
    yield from _iter_unused_filters("include", settings.include or (), catalog)
    names_with_successor = [exclusion.source.name for exclusion in catalog.moved_exclusions]
    patterns_without_successor = [
        pattern
        for pattern in settings.exclude
        if not any(matches_any(name, [pattern]) for name in names_with_successor)
    ]
    yield from _iter_unused_filters("exclude", patterns_without_successor, catalog)


def _iter_unused_filters(setting: str, patterns: Sequence[str], catalog: Catalog) -> Iterator[UnusedSetting]:
    for pattern in patterns:
        if isinstance(pattern, HostPattern):
            continue
        if not _find_matching_tools(pattern, catalog):
            yield UnusedSetting(setting, _format_unknown_tool(pattern, catalog))
        elif (selected_name := catalog.resolve_name(pattern)) != pattern and not matches_any(selected_name, patterns):
            yield UnusedSetting(setting, f"{pattern!r} matches a family, not its offered tool {selected_name!r}")


def _find_matching_tools(key: str, catalog: Catalog) -> list[Definition]:
    """Return the definitions that the name or glob `key` matches directly, by family or through an adapter."""
    known_names = chain(catalog.definitions, catalog.resolved_adapters, catalog.families)
    names = [name for name in known_names if matches_any(name, [key])] if is_glob(key) else [key]
    names += [member.name for name in names if name in catalog.families for member in catalog.families[name].members]
    adapters = (catalog.resolved_adapters[name] for name in list(names) if name in catalog.resolved_adapters)
    cases = [case for adapter in adapters for case in adapter.routing_cases]
    names += [case.target for case in cases]
    definitions = [catalog.definitions[name] for name in names if name in catalog.definitions]
    # In a chain, an adapter's fields refer to the input schema of the next adapter.
    chained = [case for case in cases if case.next_adapter]
    return definitions + [Definition(case.target, {"inputSchema": case.schema}, b"") for case in chained]


def _iter_unused_renames(setting: str, rename: Mapping[str, str], tools: list[Definition]) -> Iterator[UnusedSetting]:
    for old, new in rename.items():
        if not (_is_declared(old, tools) or _is_declared(new, tools)):
            yield UnusedSetting(f"{setting}.rename", f"neither {old!r} nor {new!r} is a parameter of the tool")


def _iter_unused_values(setting: str, adapter: Adapter, tools: list[Definition]) -> Iterator[UnusedSetting]:
    """Yield each item of `adapter.values` that names an unknown parameter, or of which neither value is accepted."""
    for name, new_values_by_old in adapter.values.items():
        # A parameter inside a renamed object may be absent from the schema under either name.
        is_renamed = any(f"{name}.".startswith(f"{old}.") for old in adapter.rename)
        declared_names = [
            candidate for candidate in (name, adapter.rename.get(name, name)) if _is_declared(candidate, tools)
        ]
        if not (declared_names or is_renamed):
            yield UnusedSetting(f"{setting}.values", f"{name!r} is not a parameter of the tool")
        if not declared_names:
            continue
        schemas = [tool.input_schema for tool in tools]
        value_checks = [
            build_value_check(schema, parse_path(schema, dotted_path))
            for schema in schemas
            for dotted_path in declared_names
        ]
        for old, new in new_values_by_old.items():
            if not any(is_accepted(old) or is_accepted(format_value(new)) for is_accepted in value_checks):
                yield UnusedSetting(f"{setting}.values", f"neither {old!r} nor {new!r} is a value of {name!r}")


def _iter_unused_defaults(setting: str, adapter: Adapter, tools: list[Definition]) -> Iterator[UnusedSetting]:
    for name, value in adapter.defaults.items():
        overlaps_renamed_path = any(
            f"{name}.".startswith(f"{old}.") or old.startswith(f"{name}.") for old in adapter.rename
        )
        if name == adapter.discriminator or overlaps_renamed_path:
            continue
        input_schemas = [tool.input_schema for tool in tools]
        if not _is_declared(name, tools):
            yield UnusedSetting(f"{setting}.defaults", f"{name!r} is not a parameter of the tool")
        elif not any(
            accepts_default(schema, parse_path(schema, name), adapter.values.get(name, {}), value)
            for schema in input_schemas
        ):
            yield UnusedSetting(f"{setting}.defaults", f"{value!r} is not a value of {name!r}")


def _iter_unused_targets(name: str, adapter: Adapter, catalog: Catalog) -> Iterator[UnusedSetting]:
    """Yield each tool in the `to` table of the removed tool `name` that is neither listed nor redirected."""
    for target in () if catalog.has_name(name) else adapter.targets.values():
        if target not in catalog.definitions and target not in catalog.resolved_adapters:
            yield UnusedSetting(f"adapters.{name}.to", _format_unknown_tool(target, catalog))


def _is_declared(dotted_path: str, tools: list[Definition]) -> bool:
    return any(
        find_parameter_schema(tool.input_schema, parse_path(tool.input_schema, dotted_path)) is not None
        for tool in tools
    )


def _format_unknown_tool(name: str, catalog: Catalog) -> str:
    closest = find_closest_match(name, catalog.definitions)
    return f"the server lists no {name!r}" + (f"; did you mean {closest!r}?" if closest else "")
