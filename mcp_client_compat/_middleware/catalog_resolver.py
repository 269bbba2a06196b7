"""Selection of the listing that answers a list request, and of the catalog that routes a call."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import cycle
from typing import Literal

import anyio
from anyio.abc import TaskGroup

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.lockfile import LockedServer
from mcp_client_compat._catalog.replica_routing import needs_fresh_listing
from mcp_client_compat._catalog.routing import get_target_definition
from mcp_client_compat._config.settings import Settings, matches_any
from mcp_client_compat._config.validation import is_glob
from mcp_client_compat._exceptions import ListingError
from mcp_client_compat._middleware.cache import CALL_FETCH_TIMEOUT_SECONDS, ListingCache, ListingResponse
from mcp_client_compat._middleware.catalog_memo import CatalogMemo
from mcp_client_compat._middleware.catalog_store import CatalogStore
from mcp_client_compat._middleware.listing_history import have_same_signature
from mcp_client_compat._middleware.subscription import Subscription
from mcp_client_compat._protocol.errors import ConnectionLostError, RequestError, RequestTimeoutError
from mcp_client_compat._protocol.interfaces import Upstream
from mcp_client_compat._protocol.wire import (
    CLIENT_CAPABILITIES_KEY,
    PRIMITIVE_TYPES,
    RESOURCES,
    TEMPLATES,
    TOOLS,
    Json,
    PrimitiveType,
    as_array,
    as_object,
    get_custom_meta,
)
from mcp_client_compat._telemetry.emitter import BoundEmitter
from mcp_client_compat._versions import parse_versioned_name

type CacheMode = Literal["use", "refresh", "bypass"]

_MAX_REVALIDATION_FETCHES = 4
_REVALIDATION_TIMEOUT_SECONDS = 30.0
_CONCURRENT_FETCH_COUNTS = (2, 2, 2, 3)
"""The number of concurrent fetches with which a revalidation begins. Successive revalidations cycle through these.

Two fetches reach both replicas behind a round-robin balancer. With more replicas, a constant number could send all
list requests to some of them and all calls to the others.
"""


class CatalogResolver:
    """Resolve requests against the listing caches of one server, which has one cache for each primitive type.

    A stateless server can be upgraded without any connection closing, and its replicas can run different releases.
    A call that an adapter may rewrite is therefore "revalidated": the tools are listed again before it is routed.

    `after_tools_fetch` is awaited after each successful fetch of the tool cache's default entry.
    """

    def __init__(
        self,
        settings: Settings,
        locked_server: LockedServer | None,
        upstream: Upstream,
        subscription: Subscription,
        task_group: TaskGroup,
        log: BoundEmitter,
        memo: CatalogMemo,
        after_tools_fetch: Callable[[], Awaitable[None]],
    ) -> None:
        self._settings = settings
        self._upstream = upstream
        self._after_tools_fetch = after_tools_fetch
        self._has_adapters = bool(settings.adapters) or any(policy.rename for policy in settings.tools.values())
        self._concurrent_fetch_counts = cycle(_CONCURRENT_FETCH_COUNTS)
        tool_store = CatalogStore(TOOLS, settings, locked_server, upstream, task_group, log, memo)
        self.tool_cache = ListingCache(tool_store, upstream, task_group, log, subscription, self._on_tools_fetched)
        self.caches = {TOOLS: self.tool_cache}
        for primitive_type in PRIMITIVE_TYPES:
            if primitive_type is not TOOLS:
                store = CatalogStore(primitive_type, settings, None, upstream, task_group, log)
                self.caches[primitive_type] = ListingCache(store, upstream, task_group, log)

    def get_current_catalogs(self) -> list[Catalog]:
        return [catalog for cache in self.caches.values() if (catalog := cache.store.current_catalog)]

    def invalidate(self) -> None:
        for cache in self.caches.values():
            cache.invalidate()

    async def _on_tools_fetched(self) -> None:
        if self._has_adapters and (catalog := self.tool_cache.store.current_catalog):
            self.tool_cache.get_entry().history.record_listing(catalog)
        await self._after_tools_fetch()

    # List requests.

    def get_cached_tools(self, params: Json) -> ListingResponse | None:
        """Return the cached listing if it can answer a `tools/list` request with `params`."""
        if params.get("cursor") or get_custom_meta(params.get("_meta")):
            return None
        return self.tool_cache.get_cached_listing()

    async def list_tools(self, params: Json, mode: CacheMode) -> ListingResponse:
        """Return the listing for a `tools/list` request. Raise `ListingError` if `params` has a cursor."""
        if params.get("cursor"):
            raise ListingError("tools/list was given a cursor, but the whole listing is one page")
        meta = as_object(params.get("_meta"))
        if get_custom_meta(meta):
            return await self._fetch_per_meta_listing(meta)
        if mode == "bypass":
            return await self.tool_cache.fetch_uncached_listing(meta)
        # The default entry must match the host's latest capabilities. The upstream adds those if `meta` has none.
        meta = {key: value for key, value in meta.items() if key != CLIENT_CAPABILITIES_KEY}
        return await self.tool_cache.get_listing(meta, refresh=mode == "refresh")

    async def _fetch_per_meta_listing(self, meta: Json) -> ListingResponse:
        listing = await self.tool_cache.fetch_per_meta_listing(meta)
        if self._has_adapters:
            self.tool_cache.get_entry(self.tool_cache.find_key(meta)).history.record_listing(listing.catalog)
        return listing

    async def filter_page(self, primitive_type: PrimitiveType, params: Json, page: Json) -> Json:
        """Apply version selection to a `page` of prompts, templates or resources that the host fetched."""
        if primitive_type is RESOURCES and not self._may_select_resources:
            return page
        cache = self.caches[primitive_type]
        with suppress(ListingError):
            if get_custom_meta(params.get("_meta")):  # The page may be specific to one user, so it is not cached.
                listing = cache.store.create_listing()
                listing.add_page(page)
                catalog = await cache.store.build_uncached_catalog(listing)
            elif params.get("cursor") is None and page.get("nextCursor") is None:  # The page is the whole listing.
                catalog = await cache.store_page(page)
            else:  # The other versions of a family may be on other pages.
                catalog = cache.get_cached_catalog() or await cache.fetch_catalog_or_fallback()
            items = [as_object(item) for item in as_array(page.get(primitive_type.list_key))]
            return {**page, primitive_type.list_key: catalog.filter_page(items)}
        return page

    @property
    def _may_select_resources(self) -> bool:
        """Whether a key of the `tools` setting may select a resource version.

        A resource listing can be very large, so it is fetched only if this is true.
        """
        tool_catalog = self.tool_cache.store.current_catalog
        versioned_keys = (key for key, policy in self._settings.tools.items() if policy.version_range)
        return any(is_glob(key) or tool_catalog is None or key not in tool_catalog.families for key in versioned_keys)

    # Calls.

    def resolve_nowait(self, primitive_type: PrimitiveType, params: Json) -> Catalog | None:
        """Return the catalog that routes a call with `params`, or `None` if a fetch is needed."""
        target = params[primitive_type.name_or_uri_key]
        if primitive_type is not TOOLS:
            if not self._upstream.handshake.has_capability(primitive_type.capability):
                return self.caches[primitive_type].store.empty_catalog
            if primitive_type is TEMPLATES and self._may_select_resources:
                # A URI is routed by the catalog of resources if that lists it, and otherwise by that of templates.
                resource_catalog = self.caches[RESOURCES].get_cached_catalog()
                if resource_catalog is None or resource_catalog.has_name(target):
                    return resource_catalog
        elif self.tool_cache.has_per_meta_entries and (key := self.tool_cache.find_key(params.get("_meta"))):
            catalog = self.tool_cache.get_cached_catalog(key)
            return None if catalog and self._may_be_excluded_successor(catalog, target) else catalog
        cache = self.caches[primitive_type]
        catalog = cache.get_cached_catalog()
        # A listing that may belong to another user is sufficient for logging, but not for rerouting or refusing.
        if catalog and cache.may_belong_to_other_user and (catalog.may_reroute(target) or self._settings.refuse):
            return None
        if catalog and cache.store.has_locked_exclusions and self._may_be_excluded_successor(catalog, target):
            return None
        return catalog

    def _may_be_excluded_successor(self, catalog: Catalog, name: str) -> bool:
        """Return whether `catalog` lacks `name`, and only a new listing can show that it replaces no excluded tool."""
        store = self.caches[catalog.primitive_type].store
        return store.has_locked_exclusions and get_target_definition(catalog, name) is None

    def must_wait_for_comparisons(self, catalog: Catalog, params: Json) -> bool:
        """Return whether the call must `wait_for_comparisons`, as its tool or an argument may have been removed."""
        change_tracker = self.tool_cache.store.change_tracker
        if not change_tracker.pending_comparisons or catalog.primitive_type is not TOOLS:
            return False
        return change_tracker.must_wait_for_comparisons(catalog, params)

    async def wait_for_comparisons(self, timeout: float | None) -> None:
        """Wait at most `timeout` seconds for the pending catalog comparisons.

        On a timeout, raise `RequestTimeoutError` if `refuse` includes `breaking_change`, and otherwise return.
        """
        with anyio.move_on_after(timeout) as scope:
            await self.tool_cache.store.change_tracker.wait_for_comparisons()
        if scope.cancelled_caught and "breaking_change" in self._settings.refuse:
            raise RequestTimeoutError.from_method(TOOLS.call_method)

    async def _resolve_catalog(
        self, primitive_type: PrimitiveType, params: Json, timeout: float | None = None
    ) -> Catalog:
        """Return the catalog for a call. A failed fetch raises only if the call cannot be routed without it."""
        if catalog := self.resolve_nowait(primitive_type, params):
            return catalog
        cache = self.caches[primitive_type]
        target = params[primitive_type.name_or_uri_key]
        meta = get_custom_meta(params.get("_meta"))
        # As in `resolve_nowait`, a listed resource takes precedence over the templates.
        if primitive_type is TEMPLATES and self._may_select_resources:
            resource_cache = self.caches[RESOURCES]
            resource_catalog = resource_cache.get_cached_catalog()
            resource_catalog = resource_catalog or await resource_cache.fetch_catalog_or_fallback(timeout)
            if resource_catalog.has_name(target):
                return resource_catalog
            if catalog := cache.get_cached_catalog():
                return catalog
        # A call whose `_meta` has its own entry is never routed by the default entry.
        if primitive_type is TOOLS and (stale_catalog := cache.get_entry(cache.find_key(meta)).catalog):
            if not self._may_be_excluded_successor(stale_catalog, target):
                return await self._refresh_per_meta_catalog(stale_catalog, meta, timeout)
            with anyio.move_on_after(timeout):
                return (await self._fetch_per_meta_listing(meta)).catalog
            raise RequestTimeoutError.from_method(primitive_type.list_method)
        # If the fetch fails, the last catalog can route the call, unless it is another connection's or user's.
        has_fallback = not (cache.store.is_awaiting_first_listing or cache.may_belong_to_other_user)
        if (last_catalog := cache.store.current_catalog) and self._may_be_excluded_successor(last_catalog, target):
            has_fallback = False
        if self._requires_catalog(primitive_type, target) and not has_fallback:
            with anyio.move_on_after(timeout):
                return await cache.fetch_catalog()
            raise RequestTimeoutError.from_method(primitive_type.list_method)
        return await cache.fetch_catalog_or_fallback(timeout)

    def needs_revalidation(self, catalog: Catalog, params: Json) -> bool:
        """Return whether `catalog` could adapt the call incorrectly if a stateless server has been replaced."""
        if not (self._has_adapters and catalog.primitive_type is TOOLS and self._upstream.may_be_stateless):
            return False
        is_fresh = catalog is self.tool_cache.store.current_catalog and self.tool_cache.is_fresh_for_lists
        if is_fresh and self.tool_cache.get_entry().history.is_stable(params["name"]):
            return False
        return needs_fresh_listing(catalog, params["name"], as_object(params.get("arguments")))

    async def resolve_call(
        self, primitive_type: PrimitiveType, params: Json, timeout: float | None
    ) -> Sequence[Catalog]:
        """Return the catalog that routes a call, followed by those of any other replicas that may receive it."""
        catalog = await self._resolve_catalog(primitive_type, params, timeout)
        if not self.needs_revalidation(catalog, params):
            return (catalog,)
        with anyio.move_on_after(timeout):
            return await self._revalidate_catalog(catalog, params["name"], get_custom_meta(params.get("_meta")))
        raise RequestTimeoutError.from_method(primitive_type.list_method)

    async def _revalidate_catalog(self, catalog: Catalog, tool_name: str, meta: Json) -> Sequence[Catalog]:
        """Fetch several listings, and return the last catalog if they confirm one input schema for `tool_name`.

        If the listings differ, the replicas run different releases. The last catalog is then followed by one
        catalog for each schema that was recently listed.
        """
        key = self.tool_cache.find_key(meta)
        history = self.tool_cache.get_entry(key).history
        catalogs: list[Catalog] = []
        errors: list[Exception] = []

        async def fetch_catalog() -> None:
            try:
                if key:
                    listing = await self._fetch_per_meta_listing(meta)
                else:
                    listing = await self.tool_cache.get_listing({}, refresh=True)
            except Exception as error:
                errors.append(error)
                return
            # A listing that a later fetch superseded is not cached, but still shows what one replica lists.
            if not key and listing.catalog is not self.tool_cache.store.current_catalog:
                history.record_listing(listing.catalog)
            catalogs.append(listing.catalog)

        fetch_count = next(self._concurrent_fetch_counts)
        try:
            with anyio.fail_after(_REVALIDATION_TIMEOUT_SECONDS):
                while len(catalogs) < _MAX_REVALIDATION_FETCHES:
                    async with anyio.create_task_group() as fetch_tasks:
                        for _ in range(fetch_count):
                            fetch_tasks.start_soon(fetch_catalog)
                    if errors:
                        raise errors[0]
                    catalog = catalogs[-1]
                    if have_same_signature(catalogs, tool_name) and history.is_stable(tool_name):
                        return (catalog,)
                    fetch_count = 1  # The listings disagree, so sample one more replica at a time.
        except ConnectionLostError:
            raise
        except RequestError, ListingError, TimeoutError:
            # The server's release is unknown. Treat the empty catalog, which adapts nothing, as a second replica, so
            # that the request carries both the adapted arguments and the caller's original ones.
            return (catalog, self.tool_cache.store.empty_catalog)
        return (catalog, *history.get_catalogs(tool_name))

    async def _refresh_per_meta_catalog(self, stale_catalog: Catalog, meta: Json, timeout: float | None) -> Catalog:
        """Fetch the catalog of the per-meta entry for `meta`. Return `stale_catalog` on an error or a timeout."""
        with anyio.move_on_after(CALL_FETCH_TIMEOUT_SECONDS), anyio.move_on_after(timeout), suppress(Exception):
            return (await self._fetch_per_meta_listing(meta)).catalog
        self.tool_cache.extend_per_meta_entry(meta, stale_catalog)
        return stale_catalog

    async def get_catalog_or_fallback(self, primitive_type: PrimitiveType) -> Catalog:
        """Return the catalog of `primitive_type`, fetching it if it is stale and the server has that capability."""
        cache = self.caches[primitive_type]
        if primitive_type is not TOOLS and not self._upstream.handshake.has_capability(primitive_type.capability):
            return cache.store.empty_catalog
        return cache.get_cached_catalog() or await cache.fetch_catalog_or_fallback()

    def _requires_catalog(self, primitive_type: PrimitiveType, name: str) -> bool:
        """Return whether a call to `name` must not be sent without a catalog.

        A family name such as `search` may also be the name of version 1, so sending it unrouted could call the wrong
        version. Only exact keys of the `tools` setting count: a glob such as `*` would make every call need a listing.
        """
        if primitive_type is TOOLS and (self._settings.offer == "locked" or matches_any(name, self._settings.adapters)):
            return True  # An unrouted call would bypass its adapter or the lock's allowlist.
        if self.caches[primitive_type].store.has_locked_exclusions:
            return True
        policy = self._settings.tools.get(name)
        return policy is not None and policy.version_range is not None and parse_versioned_name(name).version is None
