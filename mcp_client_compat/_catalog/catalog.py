"""The state derived from one listing: notices, selected versions, adapters and offered definitions.

A listed definition is one that the server returned. An offered definition is one that the application receives.
A family is all versions of one tool, such as `search_v1` and `search_v2`.
"""

import marshal
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._catalog.exclusions import MovedExclusion, remove_refused_values
from mcp_client_compat._catalog.families import ToolFamily, ToolVersion, VersionSelection
from mcp_client_compat._catalog.notice_overrides import NoticeOverrides
from mcp_client_compat._config.settings import Settings, matches_any
from mcp_client_compat._config.validation import is_glob
from mcp_client_compat._deprecation.notice import Notice, NoticeKey
from mcp_client_compat._deprecation.scope import ListedNames
from mcp_client_compat._protocol.uri_template import count_literal_characters
from mcp_client_compat._protocol.wire import TOOLS, Json, PrimitiveType, as_text


@dataclass(frozen=True, eq=False)
class Catalog:
    """An immutable view of one listing under given settings and a lockfile. `build_catalog` creates it."""

    primitive_type: PrimitiveType
    settings: Settings
    definitions: Mapping[str, Definition]
    """All listed definitions, sorted by name."""
    listed_names: ListedNames
    families: Mapping[str, ToolFamily]
    notice_overrides: NoticeOverrides
    notices_by_definition: Mapping[Definition, list[Notice]]
    """The notices parsed from each definition, cached so that a refresh parses only changed definitions."""
    notices: Mapping[NoticeKey, Notice]
    selections: Mapping[str, VersionSelection] = frozendict()
    """The selected version of each family that has a version range in the settings, keyed by family name."""
    pinned_definitions: Mapping[str, Definition | None] = frozendict()
    """Maps each FastMCP name that is pinned to an older version to that version's definition, or `None` if unknown."""
    parameters_by_version: Mapping[str, Mapping[ToolVersion, frozenset[str]]] = frozendict()
    """Maps each family in `selections` to the parameter names of each known version, including removed versions."""
    resolved_adapters: Mapping[str, ResolvedAdapter] = frozendict()
    """The adapters that are in effect, keyed by the name that the application calls."""
    definition_overrides: Mapping[str, Json] = frozendict()
    """The definitions that replace the listed ones in list results, or that stand in for tools no longer listed."""
    blocked_reasons: Mapping[str, str] = frozendict()
    """The names that are neither offered nor callable, each with the reason."""
    moved_exclusions: tuple[MovedExclusion, ...] = ()
    """The exclusions that have passed from a removed tool in `exclude` to the tool that replaced it."""
    accepted_cautions: Mapping[str, Collection[str]] = frozendict()
    """Maps each redirected tool to the keys of the caution-level changes that the lockfile records as accepted."""

    @cached_property
    def exclusions_by_tool(self) -> Mapping[str, list[MovedExclusion]]:
        grouped = defaultdict(list)
        for exclusion in self.moved_exclusions:
            grouped[exclusion.tool].append(exclusion)
        return dict(grouped)

    def find_exclusion(self, name: str, arguments: Json | None = None) -> MovedExclusion | None:
        """Return the moved exclusion that refuses every call to tool `name`, or the call with `arguments`, if any."""
        for exclusion in self.exclusions_by_tool.get(name, ()):
            if not exclusion.discriminators:
                return exclusion
            definition = self.get_active_definition(name)
            schema = definition.input_schema if definition else {}
            if arguments is not None and exclusion.matches_arguments(arguments, schema):
                return exclusion
        return None

    def is_filtered_out(self, name: str) -> bool:
        """Return whether `include`, `exclude` or a moved exclusion refuses every call to tool `name`."""
        return self.settings.find_excluding_setting(name) is not None or self.find_exclusion(name) is not None

    def is_outside_include(self, name: str) -> bool:
        """Return whether `include` is set, and matches neither tool `name` nor any name that is routed to that tool."""
        include = self.settings.include if self.primitive_type is TOOLS else None
        return include is not None and not (matches_any(name, include) or name in self._included_targets)

    @cached_property
    def _included_targets(self) -> frozenset[str]:
        """The tools that the families and adapters in `include` are routed to."""
        include = self.settings.include or ()
        selected = [self.resolve_name(name) for name in self.selections if matches_any(name, include)]
        adapters = [adapter for name, adapter in self.resolved_adapters.items() if matches_any(name, include)]
        return frozenset([*selected, *(case.target for adapter in adapters for case in adapter.routing_cases)])

    @cached_property
    def notices_by_tool(self) -> Mapping[str | None, list[Notice]]:
        grouped = defaultdict(list)
        for notice in self.notices.values():
            grouped[notice.tool].append(notice)
        return dict(grouped)

    @cached_property
    def versions_by_name(self) -> Mapping[str, tuple[ToolFamily, ToolVersion]]:
        return {member.name: (family, member) for family in self.families.values() for member in family.members}

    @cached_property
    def routed_names(self) -> frozenset[str]:
        """The names that need routing. Unless `is_restricted` is true, a call to any other name is sent unchanged."""
        return frozenset([*self.selections, *self.versions_by_name, *self.resolved_adapters])

    @cached_property
    def is_restricted(self) -> bool:
        """Whether `include`, `exclude` or `offer="locked"` limits which tools may be called."""
        return self.primitive_type is TOOLS and (self.settings.has_filters or self.settings.offer == "locked")

    def get_refusal_reason(self, name: str, *targets: str) -> str | None:
        """Return why a call to `name` that is routed through `targets` must not be sent, or `None` if it may be."""
        for target in targets or (name,):
            if setting := self.settings.find_excluding_setting(name, target):
                return f"it is filtered out by the {setting} setting"
            if exclusion := self.find_exclusion(target):
                return exclusion.describe()
        if self.settings.offer != "locked" or name in self.definition_overrides or name in self.selections:
            return None
        return f"{self.blocked_reasons.get(name, 'it is not in the lock').rstrip('.')} (offer: locked)"

    def has_notices(self, name: str) -> bool:
        """Return whether there is a notice about tool `name`, its parameters or the whole server."""
        return name in self.notices_by_tool or None in self.notices_by_tool

    def get_notices(self, name: str) -> list[Notice]:
        """Return the notices about the whole server, then those about tool `name` and its parameters."""
        return [*self.notices_by_tool.get(None, ()), *self.notices_by_tool.get(name, ())]

    def has_name(self, name: str) -> bool:
        """Return whether `name` is listed, or is the name of a tool family in `selections`."""
        return name in self.definitions or name in self.selections

    def may_reroute(self, name: str) -> bool:
        """Return whether version selection, a filter or an adapter could change or refuse a call to `name`."""
        return (
            name in self.selections
            or self.is_restricted
            or (self.primitive_type is TOOLS and matches_any(name, self.settings.adapters))
        )

    def get_deprecation(self, name: str) -> Notice | None:
        """Return the notice that deprecates all of `name`, as opposed to one parameter or value."""
        return self.notices.get((self.primitive_type.subject, name, None, None))

    def get_active_definition(self, name: str) -> Definition | None:
        """Return the pinned definition of `name` if it is pinned to an older version, otherwise the listed one."""
        return self.pinned_definitions[name] if name in self.pinned_definitions else self.definitions.get(name)

    def resolve_name(self, name: str) -> str:
        """Return the name of the selected version if `name` is a family, otherwise `name`."""
        selection = self.selections.get(name)
        return selection.selected.name if selection and selection.selected else name

    def find_active_replacement(self, name: str) -> str | None:
        """Follow the notices' replacements from `name`, and return the last name in that chain.

        Return `None` if that name is not listed, is deprecated, or is a version that was not selected.
        """
        visited = set()
        while name not in visited and (notice := self.get_deprecation(name)) and notice.replacement:
            visited.add(name)
            name = notice.replacement
        is_selected = name in self.definitions and name not in self._unselected_names
        return name if visited and is_selected and not self.get_deprecation(name) else None

    def _find_offered_replacement(self, name: str) -> str | None:
        """Return the result of `find_active_replacement`, unless a filter or `offer="locked"` omits that tool."""
        replacement = self.find_active_replacement(name)
        if replacement and self.is_restricted and not self._passes_restrictions(replacement):
            return None
        return replacement

    @cached_property
    def _unselected_names(self) -> frozenset[str]:
        """The names of unselected versions, and of pinned versions whose definition is unknown."""
        unselected = (name for selection in self.selections.values() for name in selection.unselected_names)
        without_definition = (name for name, definition in self.pinned_definitions.items() if definition is None)
        return frozenset([*unselected, *without_definition])

    @cached_property
    def hidden_names(self) -> frozenset[str]:
        """The listed names that version selection or `deprecated_tools="hide"` omits from list results."""
        if self.settings.deprecated_tools != "hide":
            return self._unselected_names
        return self._unselected_names | {
            name for name in self.notices_by_tool if name and self._find_offered_replacement(name)
        }

    @cached_property
    def templates(self) -> list[str]:
        """The URI templates in matching order: listed ones, most literal characters first, then family names."""
        listed = sorted(self.definitions, key=lambda template: -count_literal_characters(template))
        return listed + [name for name in self.selections if name in self.settings.tools]

    def get_offered_definition(self, name: str, definition: Json) -> Json:
        """Return `definition` as the application receives it.

        An override or a pinned version replaces it, and excluded discriminator values are removed. With
        `deprecated_tools="label"`, the description of a deprecated tool starts with a label such as "[Deprecated.]".
        """
        if name in self.definition_overrides:
            definition = self.definition_overrides[name]
        elif pinned := self.pinned_definitions.get(name):
            definition = pinned.data
        if exclusions := self.exclusions_by_tool.get(name):
            definition = remove_refused_values(definition, exclusions)
        if self.settings.deprecated_tools != "label" or not (notice := self.get_deprecation(name)):
            return definition
        # The label omits the notice's message, which is untrusted text that could instruct the model.
        label = "[Deprecated."
        if notice.sunset:
            label += f" Removal on {notice.sunset}."
        if replacement := self._find_offered_replacement(name):
            label += f" Use {replacement} instead."
        label += "]"
        return {**definition, "description": f"{label}\n{as_text(definition.get('description'))}".rstrip()}

    def filter_page(self, items: list[Json]) -> list[Json]:
        """Return the offered definitions of the `items` that are not hidden, in the same order."""
        named_items = ((as_text(item.get(self.primitive_type.name_key)), item) for item in items)
        return [self.get_offered_definition(name, item) for name, item in named_items if name not in self.hidden_names]

    @cached_property
    def offered_definitions(self) -> list[Json]:
        """The definitions of a list result, sorted by name. They are shared and must not be mutated."""
        definitions = {name: definition.data for name, definition in self.definitions.items()}
        definitions.update(self.definition_overrides)
        names = sorted(definitions) if self.definition_overrides else definitions
        if self.is_restricted:
            names = [name for name in names if self._passes_restrictions(name)]
        return self.filter_page([definitions[name] for name in names])

    def _passes_restrictions(self, name: str) -> bool:
        """Return whether `include`, `exclude` and `offer="locked"` allow at least one call to tool `name`."""
        if self.settings.offer == "locked" and name not in self.definition_overrides:
            return False
        adapter = self.resolved_adapters.get(name)
        names_by_case = [case.reached_names for case in adapter.routing_cases] if adapter else [[name]]
        return any(self.get_refusal_reason(name, *targets) is None for targets in names_by_case)

    def copy_offered_definitions(self) -> list[Json]:
        """Return a deep copy of `offered_definitions`."""
        # Unmarshalling is twice as fast as parsing JSON, and fifteen times as fast as `deepcopy`.
        copy: list[Json] = marshal.loads(self._marshalled_definitions)
        return copy

    @cached_property
    def _marshalled_definitions(self) -> bytes:
        return marshal.dumps(self.offered_definitions)


def find_unmatched_keys(settings: Settings, catalogs: Iterable[Catalog]) -> list[str]:
    """Return the keys of the `tools` setting that apply to nothing in any of `catalogs`."""
    unmatched = settings.tools.keys() - {"*"}
    for catalog in catalogs:
        unmatched -= {family.policy_key for family in catalog.families.values()}
        if unmatched:
            # `versions` selects within a family, so it has no effect under the name of a single version.
            policy_keys = {settings.find_policy_key(name) for name in catalog.definitions}
            unmatched -= {key for key in policy_keys if key and (is_glob(key) or not settings.tools[key].versions)}
    return sorted(unmatched)
