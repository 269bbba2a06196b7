"""Resolution of the `adapters` setting against a listing: which adapters apply to each name, and where they lead.

A redirect is an adapter with `to`, which sends a call to another tool.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._config.adapter import Adapter
from mcp_client_compat._config.validation import is_glob
from mcp_client_compat._protocol.wire import TOOLS, Json
lazy from mcp_client_compat._adapters.redirects import inherit_mappings, is_value_accepted, resolve_redirect


def resolve_adapters(catalog: Catalog, locked_definitions: Mapping[str, Definition]) -> dict[str, ResolvedAdapter]:
    """Return the adapters that are in effect for `catalog`, by the name that the application calls."""
    settings = catalog.settings
    adapters = settings.adapters if catalog.primitive_type is TOOLS else {}
    if not adapters and not any(policy.rename for policy in settings.tools.values()):
        return {}
    resolver = _AdapterResolver(catalog, adapters, locked_definitions)
    names = dict.fromkeys([*catalog.definitions, *catalog.selections, *adapters])
    return {name: adapter for name in names if (adapter := resolver.resolve_adapter(name))}


class _AdapterResolver:
    def __init__(
        self, catalog: Catalog, adapters: Mapping[str, Adapter], locked_definitions: Mapping[str, Definition]
    ) -> None:
        self._catalog = catalog
        self._adapters = adapters
        self._locked_definitions = locked_definitions
        self._glob_keys = sorted(filter(is_glob, adapters), key=len)
        self._redirects_by_name: dict[str, list[ResolvedAdapter]] = {}

    def resolve_adapter(self, name: str) -> ResolvedAdapter | None:
        """Return the adapter for calls to `name`, with a routing case for each redirect and for the listed tool."""
        cases = self._resolve_redirects(name)
        if definition := self._get_selected_definition(name):
            schemas = definition.input_schema, self._get_old_schema(name)
            adapters_by_key = self._convert_policy_rename(definition.name) | self._find_adapters(definition.name, name)
            direct_adapter = (
                ResolvedAdapter.from_adapters(name, definition.name, *schemas, adapters_by_key)
                if adapters_by_key
                else None
            )
            if not cases:
                return direct_adapter
            identity = replace(ResolvedAdapter.create_identity(name, *schemas), target=definition.name)
            cases = [*cases, direct_adapter or identity]
        return replace(cases[-1], preceding_cases=tuple(cases[:-1])) if cases else None

    def _resolve_redirects(self, name: str) -> list[ResolvedAdapter]:
        """Return one adapter for each listed tool that calls to `name` can be redirected to, directly or in a chain.

        The recursion terminates, because `validate_chains` has rejected cycles in the settings.
        """
        if name not in self._adapters:
            return []
        if name not in self._redirects_by_name:
            redirects = self._redirects_by_name[name] = []
            for redirect in self._iter_redirects(name, self._adapters[name]):
                redirects.append(redirect)
                if not redirect.conditions:  # This redirect takes every call, so later ones are unreachable.
                    break
        return self._redirects_by_name[name]

    def _iter_redirects(self, name: str, adapter: Adapter) -> Iterator[ResolvedAdapter]:
        adapters_by_key = self._find_adapters(name) | {name: adapter}
        listed_definition = self._get_selected_definition(name)
        for discriminator_value, target in adapter.targets.items():
            # While the server lists `name`, only a discriminator value that `name` no longer accepts is redirected.
            if self._catalog.has_name(name) and (
                listed_definition is None
                or is_value_accepted(listed_definition.input_schema, adapter, discriminator_value)
            ):
                continue
            # `target` may be redirected in turn, may be listed, or both if only some of its calls are redirected.
            successors: list[ResolvedAdapter | tuple[str, Json]] = [*self._resolve_redirects(target)]
            if definition := self._catalog.get_active_definition(target):
                inherited = self._resolve_inherited(name, definition)
                successors.append(inherited or (definition.name, definition.input_schema))
            for successor in successors:
                if redirect := resolve_redirect(
                    name, self._get_old_schema(name), adapters_by_key, discriminator_value, successor
                ):
                    listed_target = self._catalog.get_active_definition(redirect.target)
                    yield replace(redirect, target_definition=listed_target.data if listed_target else None)

    def _resolve_inherited(self, name: str, target: Definition) -> ResolvedAdapter | None:
        """Return the part of the adapters for `target` that also applies to calls redirected to it from `name`."""
        own_keys = self._find_adapters(name)
        inherited = {
            key: mappings
            for key, adapter in self._find_adapters(target.name).items()
            if key not in own_keys
            and (mappings := inherit_mappings(adapter, self._adapters[name], self._get_old_schema(name)))
        }
        schemas = target.input_schema, self._get_old_schema(target.name)
        return ResolvedAdapter.from_adapters(target.name, target.name, *schemas, inherited)

    def _get_selected_definition(self, name: str) -> Definition | None:
        return self._catalog.get_active_definition(self._catalog.resolve_name(name))

    def _get_old_schema(self, name: str) -> Json | None:
        return self._locked_definitions[name].input_schema if name in self._locked_definitions else None

    def _find_adapters(self, *names: str) -> dict[str, Adapter]:
        """Return the adapters that match `names`, least specific first.

        An adapter with `to` is omitted, because none of its other fields applies without the redirect.
        """
        keys = [key for key in self._glob_keys if any(fnmatchcase(name, key) for name in names)]
        keys += [name for name in names if name in self._adapters and not self._adapters[name].to]
        return {key: self._adapters[key] for key in keys}

    def _convert_policy_rename(self, name: str) -> dict[str, Adapter]:
        """Convert the `ToolPolicy.rename` of tool `name` to `{"tools.KEY": adapter}`, or to `{}` if it is not set."""
        settings = self._catalog.settings
        family = self._catalog.versions_by_name[name][0] if name in self._catalog.versions_by_name else None
        family_key = family.policy_key if family else None
        key = name if name in settings.tools else family_key or settings.find_policy_key(name)
        if key is None or not (rename := settings.tools[key].rename):
            return {}
        return {f"tools.{key}": Adapter.model_construct(rename={old: new for old, new in rename.items() if old != new})}
