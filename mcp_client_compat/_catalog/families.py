"""Tool families: the versions of one tool, such as `search_v1` and `search_v2`, and the selection of one of them."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass

from packaging.version import Version

from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._config.settings import Settings
from mcp_client_compat._config.tool_policy import ToolPolicy
from mcp_client_compat._protocol.wire import RESOURCES, PrimitiveType, as_object, as_text
from mcp_client_compat._versions import (
    LEGACY_VERSION,
    UNNUMBERED_VERSION,
    VersionedName,
    VersionRange,
    parse_numeric_suffix,
    parse_version,
    parse_versioned_name,
)

_INITIAL_VERSION = Version("1")


@dataclass(frozen=True, order=True)
class ToolVersion:
    """One version of a family, which is listed under `name`."""

    version: Version
    name: str
    pin: str = ""
    """The version string to send in `_meta`, for FastMCP, which lists all versions under one name. Otherwise empty."""

    @property
    def label(self) -> str:
        """The version for display. This is the server's own string, `pin`, if that string is not a PEP 440 version."""
        is_synthetic = self.version == UNNUMBERED_VERSION or self.version.local is not None
        return self.pin if self.pin and is_synthetic else str(self.version)


@dataclass(frozen=True)
class ToolFamily:
    """All listed versions of one tool."""

    name: str
    members: tuple[ToolVersion, ...]
    """Oldest first."""
    policy_key: str | None
    """The key of the `tools` setting that applies to the family."""
    policy: ToolPolicy | None

    @property
    def version_labels(self) -> list[str]:
        return [member.label for member in self.members]


@dataclass(frozen=True)
class VersionSelection:
    """The version of `family` that calls are routed to, and any newer version."""

    family: ToolFamily
    supported: VersionRange
    """The version range in the settings."""
    selected: ToolVersion | None
    """`None` if no version is supported."""
    newer: ToolVersion | None = None
    reason: str | None = None
    """Why `newer` is not selected."""

    @property
    def unselected_names(self) -> list[str]:
        """The names of the other versions, which are hidden from list results."""
        selected_name = self.selected.name if self.selected else None
        return list(dict.fromkeys(member.name for member in self.family.members if member.name != selected_name))


def find_families(
    primitive_type: PrimitiveType, definitions: Mapping[str, Definition], settings: Settings
) -> dict[str, ToolFamily]:
    """Group `definitions` into tool families, keyed by family name.

    A family is returned only if `settings` names it, or if a member has a version in its name (`search_v2`) or in
    its FastMCP metadata.
    """
    # Assign each definition to a family: by `ToolPolicy.names` if that lists it, and otherwise by its name.
    configured_names = {
        name: VersionedName(key, version)
        for key, policy in settings.tools.items()
        for version, name in policy.names.items()
    }
    siblings_by_family: defaultdict[str, list[tuple[Definition, Version | None]]] = defaultdict(list)
    versioned_families = set(settings.tools)
    for name, definition in definitions.items():
        versioned_name = configured_names.get(name) or _parse_tool_name(name, settings)
        if primitive_type is RESOURCES and versioned_name.family not in settings.tools:
            versioned_name = VersionedName(name, None)  # Resources whose URIs differ in a date are unrelated files.
        siblings_by_family[versioned_name.family].append((definition, versioned_name.version))
        is_named_in_settings = settings.tools and _get_family_alias(definition) in settings.tools
        has_fastmcp_version = "_meta" in definition.data and definition.fastmcp_version
        if versioned_name.version is not None or is_named_in_settings or has_fastmcp_version:
            versioned_families.add(versioned_name.family)

    families = {}
    for name in sorted(versioned_families & siblings_by_family.keys()):
        aliases = (_get_family_alias(definition) for definition, _ in siblings_by_family[name])
        key = settings.find_policy_key(name, *filter(None, aliases))
        members = tuple(sorted(_iter_tool_versions(siblings_by_family[name])))
        families[name] = ToolFamily(name, members, key, None if key is None else settings.tools[key])
    return families


def select_version(
    family: ToolFamily,
    supported: VersionRange,
    previous_version: ToolVersion | None,
    is_expired: Callable[[ToolVersion], bool],
    preferred_names: Container[str],
    is_excluded: Callable[[str], bool],
) -> VersionSelection:
    """Select `previous_version` if it is still listed and in `supported`, otherwise the best version in `supported`.

    In order of precedence, the best version is not excluded, is in `preferred_names`, is not expired, is not a
    pre-release, and is the newest.
    """
    supported_members = [member for member in family.members if member.version in supported]

    def rank_version(member: ToolVersion) -> tuple[bool, bool, bool, bool, ToolVersion]:
        is_allowed = not is_excluded(member.name)
        is_stable = not member.version.is_prerelease
        return is_allowed, member.name in preferred_names, not is_expired(member), is_stable, member

    best = max(supported_members, key=rank_version, default=None)
    # Match by name and pin, because the inferred version of a name with no suffix changes when a sibling is added.
    previous_version_matches = (
        member
        for member in supported_members
        if previous_version and (member.name, member.pin) == (previous_version.name, previous_version.pin)
    )
    selected = next(previous_version_matches, best)
    if selected is None:
        return VersionSelection(family, supported, None)
    # Report a newer version, if there is one, with the reason why it was not selected.
    if best and best.version > selected.version:
        return VersionSelection(family, supported, selected, best, "held until reselect()")
    newest = family.members[-1]
    if newest.version <= selected.version:
        return VersionSelection(family, supported, selected)
    if newest not in supported_members:
        return VersionSelection(family, supported, selected, newest, "not supported")
    if is_excluded(newest.name):
        return VersionSelection(family, supported, selected, newest, "left out by the settings")
    if selected.name in preferred_names and newest.name not in preferred_names:
        return VersionSelection(family, supported, selected, newest, "not in the lock")
    reason = "past its sunset" if is_expired(newest) else "pre-release"
    return VersionSelection(family, supported, selected, newest, reason)


def _get_family_alias(definition: Definition) -> str | None:
    """Return the family in the `name` field of a resource or template. The settings may use it instead of the URI."""
    name = as_text(definition.data.get("name"))
    return parse_versioned_name(name).family if name and name != definition.name else None


def _parse_tool_name(name: str, settings: Settings) -> VersionedName:
    """Split `name` into family and version.

    A plain numeric suffix, as in `search2`, is a version only if `settings` has a version range for `search`.
    """
    versioned_name = parse_versioned_name(name)
    if versioned_name.version is None and settings.tools and name[-1].isdigit():
        suffixed_name = parse_numeric_suffix(name)
        if (policy := settings.tools.get(suffixed_name.family)) and policy.version_range:
            return suffixed_name
    return versioned_name


def _iter_tool_versions(siblings: list[tuple[Definition, Version | None]]) -> Iterator[ToolVersion]:
    explicit_versions = [version for _, version in siblings if version is not None]
    for definition, version in siblings:
        if version is not None:
            yield ToolVersion(version, definition.name)
        elif definition.fastmcp_versions:
            yield from (
                ToolVersion(parse_version(pin) or UNNUMBERED_VERSION, definition.name, pin)
                for pin in definition.fastmcp_versions
            )
        else:
            yield ToolVersion(_infer_implicit_version(definition, explicit_versions), definition.name)


def _infer_implicit_version(definition: Definition, explicit_versions: list[Version]) -> Version:
    """Return the version of a name with no version suffix, given the `explicit_versions` of its siblings.

    The version that `definition` declares is used if it does not conflict with those of the siblings. Otherwise
    `search` is version 1 beside `search_v2`. Beside `search_v1` or `search_legacy` it is the newest, and has the
    highest sibling's major version plus one.
    """
    meta = as_object(definition.data.get("_meta"))
    declared = parse_version(meta.get("version")) or parse_version(definition.data.get("version"))
    if LEGACY_VERSION not in explicit_versions and _INITIAL_VERSION not in explicit_versions:
        return declared if declared and declared not in explicit_versions else _INITIAL_VERSION
    highest_version = max(explicit_versions)
    return declared if declared and declared > highest_version else Version(str(highest_version.major + 1))
