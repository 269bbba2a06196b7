"""The immutable snapshot that `Compat.status()` returns."""

from collections.abc import Mapping
from dataclasses import dataclass

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._deprecation.notice import Notice


@dataclass(frozen=True)
class Selection:
    """A family of versions, and the version that was selected from it."""

    family: str
    """The name that its versions share."""
    offered: tuple[str, ...]
    """The server's versions, oldest first."""
    supported: str | None
    """The versions that the settings support, or `None` if no setting selects a version of this family."""
    tool: str | None
    """The name of the selected version, or `None` if none was selected."""
    version: str | None
    """The label of the selected version, or `None` if none was selected."""
    hidden: tuple[str, ...]
    """The names of the other versions, which are not offered."""


@dataclass(frozen=True)
class Status:
    """The status of one open connection, as of its last listing."""

    server: str
    """The server's label: the `name` setting, or else the name that the server reports."""
    server_version: str | None
    """The version that the server reports."""
    protocol_version: str | None
    """The negotiated protocol version. `None` only for an mcp 1 session that was initialized before it was wrapped."""
    selections: Mapping[str, Selection]
    """Each family that has several versions or is named in the settings, by its name."""
    notices: tuple[Notice, ...]
    """All known deprecation notices."""
    unmatched: tuple[str, ...]
    """The keys of the `tools` setting that match no definition."""


def build_selections(catalogs: list[Catalog]) -> Mapping[str, Selection]:
    """Return a `Selection` for each family in `catalogs` that is configured or has several versions, sorted by name."""
    selections = {}
    for catalog in reversed(catalogs):  # Tools are first, so they override a prompt family of the same name.
        for name, family in catalog.families.items():
            selection = catalog.selections.get(name)
            version = selection.selected if selection else None
            if selection or len(family.members) > 1:
                selections[name] = Selection(
                    name,
                    tuple(family.version_labels),
                    selection.supported.text if selection else None,
                    version.name if version else None,
                    version.label if version else None,
                    tuple(selection.unselected_names) if selection else (),
                )
    return frozendict(sorted(selections.items()))
