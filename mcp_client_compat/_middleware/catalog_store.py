"""The current catalog of one primitive type."""

import threading
from collections.abc import Mapping
from functools import partial

from anyio.abc import TaskGroup

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition, count_changed_bytes
from mcp_client_compat._catalog.listing import Listing
from mcp_client_compat._catalog.lockfile import LockedServer
from mcp_client_compat._catalog_builder import build_catalog
from mcp_client_compat._config.settings import Settings, matches_any
from mcp_client_compat._middleware.catalog_events import log_catalog_changes, log_dropped_definitions
from mcp_client_compat._middleware.catalog_memo import CatalogMemo, MemoEntry, MemoKey
from mcp_client_compat._middleware.change_tracker import CatalogComparison, ChangeTracker
from mcp_client_compat._protocol.interfaces import Upstream
from mcp_client_compat._protocol.wire import TOOLS, PrimitiveType
from mcp_client_compat._telemetry.emitter import BoundEmitter
from mcp_client_compat._utils.tasks import run_computation

_MAX_INLINE_BUILD_BYTES = 100_000  # A catalog with more bytes of new definitions is built in a thread.


class CatalogStore:
    """Build a catalog from each new listing, and queue its comparison with the previous one and the lockfile."""

    def __init__(
        self,
        primitive_type: PrimitiveType,
        settings: Settings,
        locked_server: LockedServer | None,
        upstream: Upstream,
        task_group: TaskGroup,
        log: BoundEmitter,
        memo: CatalogMemo | None = None,
    ) -> None:
        self.primitive_type = primitive_type
        self.settings = settings
        self._locked_server = locked_server
        self._upstream = upstream
        self._log = log
        self._memo = memo
        self.current_catalog: Catalog | None = None
        self._locked_definitions = locked_server.tool_definitions if locked_server else {}
        self.change_tracker = ChangeTracker(log, self._locked_definitions, task_group)
        locked_names = (
            (*locked_server.tool_definitions, *locked_server.moved_tools) if locked_server and settings.exclude else ()
        )
        self.has_locked_exclusions = any(matches_any(name, settings.exclude) for name in locked_names)
        """Whether `exclude` matches a locked tool. If so, calls need a listing to detect that the tool was renamed."""
        self._empty_catalog: Catalog | None = None
        self._dropped_definitions: list[tuple[str, str]] = []
        self._keeps_selections = True  # Whether the next catalog keeps the selected versions.
        self._connection_count = 1
        self._listed_connection_number = 0  # The connection on which the current catalog was listed.
        self._lock = threading.RLock()  # `reselect` may be called from any thread, or from within `on_event`.

    @property
    def empty_catalog(self) -> Catalog:
        """The fallback catalog with no definitions. The settings and the server's instructions still apply to it."""
        self._empty_catalog = self._empty_catalog or self._build_catalog({}, None, keep_selections=False)
        return self._empty_catalog

    @property
    def is_awaiting_first_listing(self) -> bool:
        """Whether no listing has been fetched on this connection, so the current catalog may be of another release."""
        return self._listed_connection_number != self._connection_count

    def on_reconnected(self) -> None:
        """Discard `empty_catalog`, as the instructions may differ, and compare the next listing with the lockfile."""
        self._connection_count += 1
        self._empty_catalog = None

    def create_listing(self) -> Listing:
        """Return an empty listing that reuses the parsed definitions of the current catalog, or else of the memo."""
        is_modern = self._upstream.handshake.is_modern
        previous_definitions = self.current_catalog.definitions if self.current_catalog else {}
        return Listing(
            self.primitive_type,
            is_modern,
            previous_definitions,
            self._upstream.find_header_mapping_error if is_modern else None,
            self._memo.get_definitions(is_modern=is_modern) if self._memo and self.current_catalog is None else {},
        )

    async def install_listing(self, listing: Listing, *, is_comparable: bool) -> Catalog:
        """Build the catalog of `listing` and make it current. This method must not run concurrently with itself.

        `is_comparable` is false if the previous listing may belong to another user.
        """
        if listing.dropped != self._dropped_definitions:
            self._dropped_definitions = listing.dropped
            log_dropped_definitions(self._log, listing)
        previous = self.current_catalog
        definitions = listing.definitions
        may_reuse_previous = self._keeps_selections and not self.is_awaiting_first_listing
        if previous and may_reuse_previous and previous.definitions == definitions:
            return previous
        connection_number = self._connection_count
        # Only a first catalog is memoized, because a later one also depends on the selections of `previous`.
        memo = self._memo if previous is None else None
        memo_key = self._make_memo_key(listing)
        if memo and (entry := memo.get_entry(memo_key)):
            self._set_current_catalog(entry, is_comparable=False)
        else:
            is_expensive = self._is_expensive_to_build(definitions) or self._locked_server or self.settings.adapters
            replace_catalog = partial(
                self._replace_catalog,
                definitions,
                compare_with_lock=self.is_awaiting_first_listing,
                is_comparable=is_comparable,
            )
            entry = await run_computation(replace_catalog, in_thread=bool(is_expensive))
            if memo and memo_key == self._make_memo_key(listing):  # A reconnect or midnight can change the inputs.
                memo.store_entry(memo_key, entry)
        catalog = entry.catalog
        self._listed_connection_number = connection_number
        log_catalog_changes(self._log, catalog, previous)
        await self.change_tracker.start_comparisons()
        return catalog

    def _make_memo_key(self, listing: Listing) -> MemoKey:
        return MemoKey(
            tuple(listing.definitions.values()),
            listing.is_modern,
            id(self._locked_server),
            self._upstream.handshake.instructions,
            self._log.emitter.get_today(),
        )

    def _replace_catalog(
        self, definitions: Mapping[str, Definition], *, compare_with_lock: bool, is_comparable: bool
    ) -> MemoEntry:
        """Build the catalog of `definitions` and make it current. This may run in a worker thread."""
        locked_catalog = None
        if compare_with_lock and self._locked_server:
            locked_catalog = self._build_catalog(self._locked_definitions, None, keep_selections=False)
        with self._lock:
            previous = self.current_catalog
            keep_selections = self._keeps_selections and previous is not None
            catalog = self._build_catalog(definitions, previous or locked_catalog, keep_selections=keep_selections)
            entry = MemoEntry(catalog, CatalogComparison(locked_catalog, catalog, "lock") if locked_catalog else None)
            self._set_current_catalog(entry, is_comparable=is_comparable)
            return entry

    def _set_current_catalog(self, entry: MemoEntry, *, is_comparable: bool) -> None:
        with self._lock:
            # Queued first, so that a call that is routed by the new catalog sees its pending comparisons.
            if entry.lock_comparison:
                self.change_tracker.enqueue_comparison(entry.lock_comparison)
            if self.current_catalog and is_comparable and self.primitive_type is TOOLS:
                self.change_tracker.enqueue_comparison(
                    CatalogComparison(self.current_catalog, entry.catalog, "refresh")
                )
            self.current_catalog = entry.catalog
            self._keeps_selections = True

    async def build_uncached_catalog(self, listing: Listing) -> Catalog:
        """Build the catalog of a `listing` that serves one caller, without changing `current_catalog`."""
        build = partial(self._build_catalog, listing.definitions, self.current_catalog, keep_selections=True)
        is_expensive = self._is_expensive_to_build(listing.definitions) or self.has_locked_exclusions
        catalog = await run_computation(build, in_thread=is_expensive)
        self._log.emitter.emit_notices(self._log.server_label, catalog.notices.values(), from_listing=True)
        return catalog

    def reselect(self, *, again_at_refresh: bool) -> bool:
        """Select versions again, and return whether the offered definitions changed.

        If `again_at_refresh`, versions are selected once more from the next listing, as the current one is stale.
        """
        with self._lock:
            if (previous := self.current_catalog) is None:
                return False
            self.current_catalog = catalog = self._build_catalog(previous.definitions, previous, keep_selections=False)
            self._keeps_selections = not again_at_refresh
        log_catalog_changes(self._log, catalog, previous)
        return catalog.offered_definitions != previous.offered_definitions

    def _is_expensive_to_build(self, definitions: Mapping[str, Definition]) -> bool:
        previous_definitions = self.current_catalog.definitions if self.current_catalog else {}
        return count_changed_bytes(previous_definitions, definitions) > _MAX_INLINE_BUILD_BYTES

    def _build_catalog(
        self, definitions: Mapping[str, Definition], previous: Catalog | None, *, keep_selections: bool
    ) -> Catalog:
        return build_catalog(
            self.primitive_type,
            definitions,
            self.settings,
            today=self._log.emitter.get_today(),
            instructions=self._upstream.handshake.instructions,
            previous=previous,
            keep_selections=keep_selections,
            locked=self._locked_server,
        )
