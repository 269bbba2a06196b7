"""The catalog builder that the runtime and all commands share."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import date
from typing import Protocol

from mcp_client_compat._catalog.base_catalog import build_base_catalog
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._catalog.exclusions import ExclusionRecord
from mcp_client_compat._catalog.offering import apply_adapters_and_lockfile
from mcp_client_compat._config.settings import Settings
from mcp_client_compat._protocol.wire import Json, PrimitiveType
lazy from mcp_client_compat._catalog.exclusion_resolver import find_moved_exclusions
lazy from mcp_client_compat._migration.exclusion_search import find_exclusion_successors


class LockedTools(Protocol):
    """The part of a server's lockfile entry that affects its catalog."""

    @property
    def tool_definitions(self) -> Mapping[str, Definition]: ...

    @property
    def moved_tools(self) -> Mapping[str, ExclusionRecord]: ...

    @property
    def accepted_cautions(self) -> Mapping[str, Collection[str]]: ...

    def get_tool_version(self, name: str, version: str) -> Json | None: ...


def build_catalog(
    primitive_type: PrimitiveType,
    definitions: Mapping[str, Definition],
    settings: Settings,
    *,
    today: date,
    instructions: str = "",
    previous: Catalog | None = None,
    keep_selections: bool = True,
    locked: LockedTools | None = None,
) -> Catalog:
    """Select versions, resolve adapters and apply filters to `definitions`.

    With `keep_selections`, each version selected in `previous` stays selected while the server lists it.
    """
    locked_definitions = locked.tool_definitions if locked else {}
    catalog = build_base_catalog(
        primitive_type,
        definitions,
        settings,
        today=today,
        instructions=instructions,
        previous=previous,
        keep_selections=keep_selections,
        get_locked_version=locked.get_tool_version if locked else None,
        preferred_names=locked_definitions if settings.offer == "locked" else (),
    )
    catalog = apply_adapters_and_lockfile(catalog, locked_definitions)
    if locked and locked.accepted_cautions:
        catalog = replace(catalog, accepted_cautions=locked.accepted_cautions)
    if not locked or not settings.exclude:
        return catalog
    # If the server has renamed or merged an excluded tool since it was locked, exclude its successor too.
    exclusions = find_moved_exclusions(
        catalog,
        locked_definitions,
        locked.moved_tools,
        # Unlike `partial`, a lambda defers the lazy import until an excluded tool has been removed.
        lambda names, known_definitions: find_exclusion_successors(names, known_definitions, catalog, today),
    )
    return replace(catalog, moved_exclusions=exclusions)
