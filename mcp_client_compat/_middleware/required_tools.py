"""Validation of the `tools` setting against a server's catalogs."""

from mcp_client_compat._catalog.catalog import Catalog, find_unmatched_keys
from mcp_client_compat._catalog.routing import describe_unsupported
from mcp_client_compat._catalog.unused_settings import find_unused_settings
from mcp_client_compat._config.settings import Settings
from mcp_client_compat._exceptions import UnsupportedToolVersion
from mcp_client_compat._middleware.catalog_resolver import CatalogResolver
from mcp_client_compat._protocol.wire import PRIMITIVE_TYPES
from mcp_client_compat._telemetry.emitter import BoundEmitter
from mcp_client_compat._utils.text import find_closest_match
from mcp_client_compat._versions import parse_versioned_name


class RequiredToolsValidator:
    """Check each connection for the `required` families, and log the settings that match nothing."""

    def __init__(self, settings: Settings, resolver: CatalogResolver, log: BoundEmitter) -> None:
        self._settings = settings
        self._resolver = resolver
        self._log = log
        self.needs_validation = settings.has_required_tools
        """Whether the current connection has not passed `validate` yet."""
        self.unmatched_keys: list[str] = []
        """The keys of the `tools` setting that match no definition."""
        self._checked_catalog: Catalog | None = None
        self._reconnect_count = 0

    def on_reconnected(self) -> None:
        self.needs_validation = self._settings.has_required_tools
        self._checked_catalog = None
        self._reconnect_count += 1

    async def validate(self) -> None:
        """Raise `UnsupportedToolVersion` unless each `required` family has a supported version."""
        if not self.needs_validation:
            return
        if self._resolver.tool_cache.get_cached_catalog() is None:
            await self._resolver.tool_cache.fetch_catalog()
        reconnect_count = self._reconnect_count
        await self.update_unmatched_keys()  # A concurrent task may not have finished updating `unmatched_keys`.
        for catalog in self._resolver.get_current_catalogs():
            for selection in catalog.selections.values():
                if selection.selected is None and selection.family.policy and selection.family.policy.required:
                    raise UnsupportedToolVersion(describe_unsupported(selection))
        # A family that the server does not list at all has no selection.
        for key in self.unmatched_keys:
            if self._settings.tools[key].required:
                closest_family = self._find_closest_family(key)
                hint = f"; did you mean {closest_family!r}?" if closest_family else ""
                raise UnsupportedToolVersion(f"the server has no {key!r}, which is required{hint}")
        # A connection that was opened during this validation has not been validated.
        self.needs_validation = self._reconnect_count != reconnect_count

    async def update_unmatched_keys(self) -> None:
        """Update `unmatched_keys` for a new tool catalog, and emit `idle_setting` and `unavailable` events."""
        tool_catalog = self._resolver.tool_cache.store.current_catalog
        if tool_catalog is None or tool_catalog is self._checked_catalog:
            return
        catalogs = [tool_catalog]
        for unused_setting in find_unused_settings(tool_catalog):
            if self._log.is_first_occurrence(unused_setting):
                self._log.emit("idle_setting", "warning", **unused_setting._asdict())
        # A key that matches no tool may refer to a prompt or a resource. List those only while such a key remains.
        for primitive_type in PRIMITIVE_TYPES[1:]:
            if find_unmatched_keys(self._settings, catalogs):
                catalogs.append(await self._resolver.get_catalog_or_fallback(primitive_type))
        self._checked_catalog = tool_catalog
        reported_keys = self.unmatched_keys
        self.unmatched_keys = find_unmatched_keys(self._settings, catalogs)
        for key in self.unmatched_keys:
            if key not in reported_keys:
                version_range = self._settings.tools[key].version_range
                self._log.emit(
                    "unavailable",
                    "error",
                    family=key,
                    offered=[],
                    supported=version_range and version_range.text,
                    nearest=self._find_closest_family(key),
                )

    def _find_closest_family(self, key: str) -> str | None:
        catalogs = self._resolver.get_current_catalogs()
        families = {parse_versioned_name(name).family for catalog in catalogs for name in catalog.definitions}
        return find_closest_match(key, families)
