"""The first stage of building a catalog: deprecation notices and version selection.

FastMCP serves all versions of a tool under one name, and lists only the newest. A pin is the version that a call
requests in `_meta`.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from datetime import date

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._catalog.families import ToolFamily, ToolVersion, VersionSelection, find_families, select_version
from mcp_client_compat._catalog.notice_overrides import NoticeOverrides
from mcp_client_compat._config.settings import Settings
from mcp_client_compat._deprecation.definitions import parse_definition_notices
from mcp_client_compat._deprecation.notice import Notice
from mcp_client_compat._deprecation.prose import parse_prose_notices
from mcp_client_compat._deprecation.scope import SERVER_SUBJECT, ListedNames, NoticeScope
from mcp_client_compat._protocol.wire import RESOURCES, TOOLS, Json, PrimitiveType, encode_json

_MAX_TRACKED_VERSIONS = 100

type LockedVersionLookup = Callable[[str, str], Json | None]
"""Takes a FastMCP name and version, and returns its locked definition."""


def build_base_catalog(
    primitive_type: PrimitiveType,
    definitions: Mapping[str, Definition],
    settings: Settings,
    *,
    today: date,
    instructions: str = "",
    previous: Catalog | None = None,
    keep_selections: bool = True,
    get_locked_version: LockedVersionLookup | None = None,
    preferred_names: Container[str] = (),
) -> Catalog:
    """Return a catalog of `definitions` with notices and selected versions, but no adapters or `moved_exclusions`.

    With `keep_selections`, each version selected in `previous` stays selected while the server lists it. Otherwise a
    version whose name is in `preferred_names` is selected before any other.
    """
    listed_names = ListedNames(definitions, primitive_type.subject)
    # Notices are parsed first, because version selection avoids a version that is past its sunset.
    notices_by_definition = _parse_changed_definitions(definitions, listed_names, previous)
    notices = [notice for definition_notices in notices_by_definition.values() for notice in definition_notices]
    notices += parse_prose_notices(instructions, NoticeScope(listed_names, SERVER_SUBJECT), "instructions")
    families = find_families(primitive_type, definitions, settings)
    overrides = NoticeOverrides.from_settings(settings, listed_names, families)
    catalog = Catalog(
        primitive_type=primitive_type,
        settings=settings,
        definitions=definitions,
        listed_names=listed_names,
        families=families,
        notice_overrides=overrides,
        notices_by_definition=notices_by_definition,
        notices=overrides.apply(notices),
    )

    previous_selections = previous.selections if previous and keep_selections else {}
    selections = _select_versions(catalog, previous_selections, today, preferred_names)
    # A resource takes no arguments, so the listed definition is valid for all of its versions.
    older_pinned_versions = (
        _find_older_pinned_versions(selections.values(), definitions) if primitive_type is not RESOURCES else []
    )
    pinned_definitions = {
        member.name: _find_older_definition(member, previous, get_locked_version) for member in older_pinned_versions
    }
    # A notice such as "v1 is deprecated" is about the tool only if v1 is pinned, so these tools are parsed again.
    for member in older_pinned_versions:
        for definition in (pinned_definitions[member.name], definitions[member.name]):
            if definition:
                notices += _parse_notices(definition, replace(listed_names, pinned_version=member.version))
    parameters_by_version = {
        name: _collect_parameters_by_version(selection.family, definitions, previous, get_locked_version)
        for name, selection in selections.items()
    }
    return replace(
        catalog,
        selections=selections,
        pinned_definitions=pinned_definitions,
        parameters_by_version=parameters_by_version,
        notices=overrides.apply(notices) if older_pinned_versions else catalog.notices,
    )


def _parse_changed_definitions(
    definitions: Mapping[str, Definition], listed_names: ListedNames, previous: Catalog | None
) -> dict[Definition, list[Notice]]:
    """Return the notices in each of `definitions`, reusing those of `previous` for the unchanged ones."""
    # Parsing depends on the listed names, so any change to them invalidates all previous results.
    cached = previous.notices_by_definition if previous and previous.definitions.keys() == definitions.keys() else {}
    return {
        definition: cached[definition] if definition in cached else _parse_notices(definition, listed_names)
        for definition in definitions.values()
        if definition.may_contain_notice
    }


def _parse_notices(definition: Definition, listed_names: ListedNames) -> list[Notice]:
    return parse_definition_notices(definition.name, definition.data, definition.input_schema, listed_names)


def _select_versions(
    catalog: Catalog, previous_selections: Mapping[str, VersionSelection], today: date, preferred_names: Container[str]
) -> dict[str, VersionSelection]:
    """Return a selection for each family whose policy has a version range, by family name."""

    def is_expired(member: ToolVersion) -> bool:
        notice = catalog.get_deprecation(member.name)
        return notice is not None and notice.is_past_sunset(today)

    def is_excluded(name: str) -> bool:
        return catalog.primitive_type is TOOLS and catalog.settings.find_excluding_setting(name) is not None

    selections = {}
    for name, family in catalog.families.items():
        if family.policy and (supported := family.policy.version_range):
            previous_version = previous_selections[name].selected if name in previous_selections else None
            selections[name] = select_version(
                family, supported, previous_version, is_expired, preferred_names, is_excluded
            )
    return selections


def _find_older_pinned_versions(
    selections: Iterable[VersionSelection], definitions: Mapping[str, Definition]
) -> list[ToolVersion]:
    """Return the selected FastMCP versions that differ from the version in `definitions`."""
    members = (selection.selected for selection in selections if selection.selected)
    return [member for member in members if member.pin and member.pin != definitions[member.name].fastmcp_version]


def _find_older_definition(
    member: ToolVersion, previous: Catalog | None, get_locked_version: LockedVersionLookup | None
) -> Definition | None:
    """Return the definition of the unlisted FastMCP version `member`, from `previous` or else the lockfile."""
    definition = previous.get_active_definition(member.name) if previous else None
    if definition and definition.fastmcp_version == member.pin:
        return definition
    data = get_locked_version(member.name, member.pin) if get_locked_version else None
    return Definition(member.name, data, encode_json(data)) if data else None


def _collect_parameters_by_version(
    family: ToolFamily,
    definitions: Mapping[str, Definition],
    previous: Catalog | None,
    get_locked_version: LockedVersionLookup | None,
) -> dict[ToolVersion, frozenset[str]]:
    """Return the parameter names of each version of `family`, including removed versions known from `previous`.

    Only the newest `_MAX_TRACKED_VERSIONS` versions are kept.
    """
    parameters = dict(previous.parameters_by_version.get(family.name, {})) if previous else {}
    for member in family.members:
        listed = definitions[member.name]
        if member.pin in ("", listed.fastmcp_version):
            parameters[member] = listed.parameter_names
        elif older := _find_older_definition(member, previous, get_locked_version):
            parameters[member] = older.parameter_names
    return dict(sorted(parameters.items())[-_MAX_TRACKED_VERSIONS:])
