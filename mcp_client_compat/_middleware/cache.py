"""The listing cache of one primitive type.

The default entry holds the listing for requests without a custom `_meta`. Each custom `_meta` (such as a user's
identity) that a list request has carried gets its own per-meta entry. An entry serves two kinds of reader: list
requests, and calls, which need a catalog for routing.

A listing is "reusable" if it may answer later list requests. It "relies on `list_changed`" if it is reusable only
because the server declares that it sends that notification. "Public" and "private" refer to its `cacheScope`.

Besides its lifetime, two counters can expire a listing:

- `_generation` counts invalidations, such as `list_changed` notifications. Each one expires every entry. A fetch
  belongs to the generation in which it began, and a reader accepts only a fetch of its own generation or a later one.
  Therefore a read that begins after a notification is never stale.
- `_possible_change_count` counts events that may have changed the listing without a notification: a call of a tool
  that is not read-only, such as a login, or a gap in the notification stream. Each one stops a listing that relies on
  `list_changed` from answering list requests. The listing may still route calls.
"""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup
from cachetools import FIFOCache

from mcp_client_compat._catalog.cache_lifetime import DEFAULT_TTL_SECONDS, CacheLifetime, compute_cache_lifetime
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.listing import Listing
from mcp_client_compat._middleware.catalog_store import CatalogStore
from mcp_client_compat._middleware.listing_history import ListingHistory
from mcp_client_compat._middleware.pagination import fetch_pages
from mcp_client_compat._middleware.stale_if_error import StaleIfErrorState, is_transient
from mcp_client_compat._middleware.staleness import (
    InvalidationReason,
    ListChangedMonitor,
    RefreshLimiter,
    SideEffectTracker,
)
from mcp_client_compat._middleware.subscription import Subscription
from mcp_client_compat._protocol.errors import ConnectionClosedError, RequestError
from mcp_client_compat._protocol.handshake import AuthContext
from mcp_client_compat._protocol.interfaces import StreamState, Upstream
from mcp_client_compat._protocol.wire import Json, encode_json, get_custom_meta
from mcp_client_compat._telemetry import metrics
from mcp_client_compat._telemetry.emitter import BoundEmitter

CALL_FETCH_TIMEOUT_SECONDS = 5.0
"""The maximum time that a call waits for a listing if the call can also be sent without one."""
_SPECULATIVE_JOIN_TIMEOUT_SECONDS = 1.0
"""The maximum wait for another reader's first fetch, whose listing may turn out to be private to another user."""
_ABANDONED_FETCH_AGE_SECONDS = 1.0
"""The age at which a fetch that no reader waits for counts as abandoned."""
_MAX_FETCH_ATTEMPTS = 3
_MAX_PER_META_ENTRIES = 64

type CacheKey = bytes | None
"""The encoded custom `_meta` of a per-meta entry, or `None` for the default entry."""


class ListingResponse(NamedTuple):
    """The answer to a list request: a catalog, with the cache scope and the `_meta` of its listing."""

    catalog: Catalog
    is_public: bool
    meta: Json

    def to_result(self, *, is_modern: bool) -> Json:
        """Return a `tools/list` result that the caller may mutate. `ttlMs: 0` disables any cache above this one."""
        result: Json = {"tools": self.catalog.copy_offered_definitions()}
        if is_modern:
            result |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "public" if self.is_public else "private"}
        if self.meta:
            result["_meta"] = deepcopy(self.meta)
        return result


@dataclass
class _Fetch:
    """One fetch of a complete listing, which concurrent readers may share.

    `generation`, `completed_call_count` and `possible_change_count` are the cache's counters when the fetch began.
    """

    sequence_number: int
    generation: int
    completed_call_count: int
    possible_change_count: int
    start_time: float = field(default_factory=anyio.current_time)
    done: anyio.Event = field(default_factory=anyio.Event)
    outcome: ListingResponse | Exception = field(default_factory=ConnectionClosedError.from_reason)
    is_reusable: bool = False
    relies_on_list_changed: bool = False
    precedes_subscription: bool = False
    """Whether the request was sent before the subscription was acknowledged. A change in between is not notified."""
    waiter_count: int = 0

    @property
    def is_overdue(self) -> bool:
        """Whether the fetch has run for longer than a call would wait for it."""
        return anyio.current_time() >= self.start_time + CALL_FETCH_TIMEOUT_SECONDS

    @property
    def is_abandoned(self) -> bool:
        return not self.waiter_count and anyio.current_time() >= self.start_time + _ABANDONED_FETCH_AGE_SECONDS

    def is_reusable_after(self, possible_change_count: int) -> bool:
        """Return whether the listing is still reusable once the cache has counted `possible_change_count` events."""
        may_miss_change = self.relies_on_list_changed and self.possible_change_count < possible_change_count
        return self.is_reusable and not may_miss_change

    async def wait(self) -> None:
        self.waiter_count += 1
        try:
            await self.done.wait()
        finally:
            self.waiter_count -= 1

    def get_result(self) -> ListingResponse:
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


@dataclass(frozen=True, slots=True)
class CacheEntry:
    """A cached listing. It is fresh until its expiry time, and only within its `generation`."""

    history: ListingHistory
    """The recent listings under this key. An entry inherits it from the entry that it replaces."""
    generation: int = 0
    routing_expiry: float = -math.inf
    """The monotonic time until which the entry may route calls."""
    list_expiry: float = -math.inf
    """The monotonic time until which the entry may answer list requests. A per-meta entry never answers one."""
    catalog: Catalog | None = None
    """A per-meta entry's catalog. The default entry uses the store's current one, which `reselect` can replace."""
    fetch: _Fetch | None = None
    """The completed fetch that produced the default entry."""
    is_public: bool = False
    meta: Json = field(default_factory=dict)


class ListingCache:
    """Cache the listings of one primitive type, and share each fetch among the readers that may use its result.

    Only the cache of tools has a `subscription`. The other caches only route calls and never answer a list request.
    `after_fetch` is awaited after each successful fetch of the default entry.
    """

    def __init__(
        self,
        store: CatalogStore,
        upstream: Upstream,
        task_group: TaskGroup,
        log: BoundEmitter,
        subscription: Subscription | None = None,
        after_fetch: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.store = store
        self._upstream = upstream
        self._task_group = task_group
        self._log = log
        self._subscription = subscription
        self._after_fetch = after_fetch
        self._clock = log.emitter.monotonic_clock
        self._auth_context = upstream.auth_context
        if subscription:
            subscription.is_required_by_cache = bool(store.settings.cache_ttl)

        self._default_entry = CacheEntry(ListingHistory(self._clock))
        self._per_meta_entries = FIFOCache[bytes, CacheEntry](_MAX_PER_META_ENTRIES)
        self.has_per_meta_entries = False
        self._generation = 0
        self._possible_change_count = 0
        """The number of events that may have changed the listing without a notification."""
        self.completed_call_count = 0
        """The number of calls that have ended.

        A call may change the listing. So a list request shares a fetch whose listing is not reusable only if no call
        has ended since that fetch began.
        """

        self._fetch_count = 0
        self._active_fetch: _Fetch | None = None
        self._install_lock = anyio.Lock(fast_acquire=True)

        self._refresh_limiter = RefreshLimiter()
        self._stale_if_error = StaleIfErrorState(self._clock)
        self._side_effect_tracker = SideEffectTracker()
        self._list_changed_monitor = ListChangedMonitor(upstream, task_group, log)
        self._has_logged_not_cached = False

    # Entries.

    def find_key(self, meta: object) -> CacheKey:
        """Return the key of the per-meta entry for the request's `meta`, or `None` if there is no such entry."""
        key = _make_meta_key(meta)
        return key if key in self._per_meta_entries else None

    def get_entry(self, key: CacheKey = None) -> CacheEntry:
        return self._default_entry if key is None else self._per_meta_entries[key]

    @property
    def may_belong_to_other_user(self) -> bool:
        """Whether the default entry is a private listing and each request may carry different credentials."""
        return self._auth_context is AuthContext.PER_REQUEST and not self._default_entry.is_public

    @property
    def is_invalidated(self) -> bool:
        """Whether the default entry is missing or belongs to an earlier generation."""
        return self._default_entry.fetch is None or self._default_entry.generation != self._generation

    @property
    def is_fresh_for_lists(self) -> bool:
        """Whether the default entry may answer a list request."""
        entry = self._default_entry
        return entry.generation == self._generation and self._clock() < entry.list_expiry

    @property
    def _is_last_listing_reusable(self) -> bool:
        fetch = self._default_entry.fetch
        return fetch is not None and fetch.is_reusable

    # Invalidation.

    def invalidate(self, *, is_change_expected: bool = True) -> None:
        """Expire every entry.

        `is_change_expected` means that a change in the next listing must not be reported as `unannounced_change`.
        """
        self._generation += 1
        self._list_changed_monitor.is_change_expected |= is_change_expected
        self._stale_if_error.clear_backoff()

    def invalidate_if_suspected_stale(self, reason: InvalidationReason, name: str) -> None:
        """Invalidate because `reason` suggests that the tool `name` changed, unless `RefreshLimiter` forbids it."""
        if not self.is_invalidated and self._refresh_limiter.try_acquire(reason, name):
            self.invalidate(is_change_expected=False)

    def on_list_changed(self) -> None:
        self._list_changed_monitor.record_notification()
        self.invalidate()

    def refetch_if_older_than_subscription(self) -> None:
        """Fetch again if the listing predates the subscription, which does not report earlier changes."""
        fetch = self._default_entry.fetch
        if fetch and fetch.precedes_subscription:
            self.invalidate()
            self._task_group.start_soon(self.fetch_catalog_or_fallback)

    def record_notification_gap(self) -> None:
        """Record that a notification may have been lost, so the next change does not count as unannounced."""
        self._list_changed_monitor.is_change_expected = True
        self._record_possible_change()

    def record_non_read_only_call(self, tool_name: str | None) -> None:
        """Record a call that may have succeeded and changed the listing. `tool_name` is `None` if it is unlisted."""
        if self._side_effect_tracker.record_call(tool_name, self._possible_change_count + 1):
            self._record_possible_change()

    def _record_possible_change(self) -> None:
        self._possible_change_count += 1
        fetch = self._default_entry.fetch
        if fetch and fetch.relies_on_list_changed:
            self._expire_for_lists()

    def _expire_for_lists(self) -> None:
        if self._default_entry.list_expiry != -math.inf:  # Avoid copying the entry at every call.
            self._default_entry = replace(self._default_entry, list_expiry=-math.inf)

    # Listings for list requests.

    def get_cached_listing(self) -> ListingResponse | None:
        """Return the default entry's listing if it is fresh and the connection is ready."""
        return self._serve_default_entry("hit") if self.is_fresh_for_lists and self._upstream.is_ready else None

    def get_catalog_if_fresh(self, held_catalog: Catalog | None) -> Catalog | None:
        """Return the default entry's catalog if it may answer a list request now, or else `None`.

        `held_catalog` is the one whose listing the caller already has. If it is returned, a cache hit is counted.
        """
        fresh_catalog = self.store.current_catalog if self.is_fresh_for_lists and self._upstream.is_ready else None
        if fresh_catalog and fresh_catalog is held_catalog:
            metrics.listing_counter.add(self._log.server_label, "hit")
        return fresh_catalog

    async def get_listing(self, meta: Json, *, refresh: bool) -> ListingResponse:
        """Return the default entry's listing, fetching it with `meta` if it is stale or `refresh` is set.

        Without `refresh`, a stale listing that was reusable is returned in place of a transient error.
        """
        if not refresh and (listing := self.get_cached_listing()):
            return listing
        may_serve_stale = not refresh and self._is_last_listing_reusable
        if may_serve_stale and self._stale_if_error.is_backing_off and self._stale_if_error.allows_stale():
            return self._serve_default_entry("stale")
        try:
            fetch = None if refresh else await self._join_active_fetch(for_call=False)
            listing = (fetch or await self._start_fetch(meta)).get_result()
        except RequestError as error:
            may_serve_stale &= self._is_last_listing_reusable  # Another fetch may have replaced the entry meanwhile.
            if may_serve_stale and is_transient(error) and self._stale_if_error.allows_stale():
                return self._serve_default_entry("stale")
            raise
        metrics.listing_counter.add(self._log.server_label, "miss")
        return listing

    async def fetch_uncached_listing(self, meta: Json) -> ListingResponse:
        """Fetch a listing without reading or writing any entry."""
        metrics.listing_counter.add(self._log.server_label, "bypass")
        return await self._build_uncached_listing(await fetch_pages(self._upstream, self.store.create_listing, meta))

    async def fetch_per_meta_listing(self, meta: Json) -> ListingResponse:
        """Fetch the listing for a custom `meta`, and store it to route the calls that have the same `_meta`."""
        generation = self._generation
        listing = await self.fetch_uncached_listing(meta)
        self._store_per_meta_entry(meta, listing.catalog, generation, DEFAULT_TTL_SECONDS)
        return listing

    def extend_per_meta_entry(self, meta: Json, catalog: Catalog) -> None:
        """Keep the stale `catalog` for a few seconds after a failed refresh, so the next calls do not fetch again."""
        self._store_per_meta_entry(meta, catalog, self._generation, CALL_FETCH_TIMEOUT_SECONDS)

    def _store_per_meta_entry(self, meta: Json, catalog: Catalog, generation: int, ttl_seconds: float) -> None:
        key = _make_meta_key(meta)
        previous = self._per_meta_entries.get(key)
        history = previous.history if previous else ListingHistory(self._clock)
        self._per_meta_entries[key] = CacheEntry(history, generation, self._clock() + ttl_seconds, catalog=catalog)
        self.has_per_meta_entries = True

    async def _build_uncached_listing(self, listing: Listing) -> ListingResponse:
        return ListingResponse(await self.store.build_uncached_catalog(listing), listing.is_public, listing.meta)

    def _serve_default_entry(self, metric_outcome: str) -> ListingResponse:
        metrics.listing_counter.add(self._log.server_label, metric_outcome)
        entry = self._default_entry
        return ListingResponse(self.store.current_catalog or self.store.empty_catalog, entry.is_public, entry.meta)

    # Catalogs for calls.

    def get_cached_catalog(self, key: CacheKey = None) -> Catalog | None:
        """Return the catalog under `key` if it is fresh enough to route a call."""
        entry = self._default_entry if key is None else self._per_meta_entries[key]
        if entry.generation == self._generation and self._clock() < entry.routing_expiry:
            return entry.catalog or self.store.current_catalog
        return None

    async def fetch_catalog(self) -> Catalog:
        """Return the catalog from the active fetch if it can be shared, or else from a new fetch."""
        fetch = await self._join_active_fetch(for_call=True) or await self._start_fetch({})
        return fetch.get_result().catalog

    async def fetch_catalog_or_fallback(self, timeout: float | None = None) -> Catalog:
        """Fetch the catalog. On an error, a timeout or during backoff, return the last catalog or else an empty one."""
        fetch = self._active_fetch
        # The deadline counts from the start of the fetch, so a hanging server does not delay each call anew.
        deadline = (fetch.start_time if fetch else anyio.current_time()) + CALL_FETCH_TIMEOUT_SECONDS
        if not (self._stale_if_error.is_backing_off or (fetch and fetch.is_overdue)):
            with anyio.CancelScope(deadline=deadline), anyio.move_on_after(timeout), suppress(Exception):
                return await self.fetch_catalog()
        return self.store.current_catalog or self.store.empty_catalog

    async def store_page(self, page: Json) -> Catalog:
        """Store `page`, a complete listing that the host fetched, as the default entry."""
        listing = self.store.create_listing()
        listing.add_page(page)
        return (await self._install_listing(listing, self._create_fetch())).catalog

    # Fetching the default entry.

    async def _join_active_fetch(self, *, for_call: bool) -> _Fetch | None:
        """Wait for another reader's fetch, and return it if its result is also valid for this reader."""
        # The result must reflect everything that the cache had counted when this read began.
        generation = self._generation
        possible_change_count = self._possible_change_count
        completed_call_count = self.completed_call_count
        # Readers can share a listing that is not reusable only if they are the same user. A list request needs
        # certainty of that, because it exposes the listing. A call only routes by it, so `UNKNOWN` is sufficient.
        if for_call:
            is_same_user = self._auth_context is not AuthContext.PER_REQUEST
        else:
            is_same_user = self._auth_context is AuthContext.SINGLE_USER
        # Any other reader waits only if the listing is likely to be reusable. The previous listing predicts that.
        if self._default_entry.fetch:
            is_likely_reusable = self._is_last_listing_reusable
        else:
            is_likely_reusable = self._auth_context is AuthContext.UNKNOWN
        for _ in range(2):  # The active fetch may have begun before this read, but the next one begins after it.
            fetch = self._active_fetch
            if fetch is None or not (is_same_user or is_likely_reusable):
                return None
            if fetch.is_overdue or (fetch.is_abandoned and not for_call):
                return None  # The fetch may never complete, and this read may be the retry of one that timed out.
            is_speculative = not is_same_user and self._default_entry.fetch is None
            with anyio.move_on_after(_SPECULATIVE_JOIN_TIMEOUT_SECONDS if is_speculative else None):
                await fetch.wait()
            if not (is_same_user or fetch.is_reusable):
                return None
            # A call accepts any fetch of its generation. A list request must also see the effects of earlier calls.
            began_after_calls = fetch.completed_call_count >= completed_call_count
            is_up_to_date = fetch.is_reusable_after(possible_change_count) or (is_same_user and began_after_calls)
            if fetch.generation >= generation and (for_call or is_up_to_date):
                return fetch
        return None

    def _create_fetch(self) -> _Fetch:
        self._fetch_count += 1
        return _Fetch(self._fetch_count, self._generation, self.completed_call_count, self._possible_change_count)

    async def _start_fetch(self, meta: Json) -> _Fetch:
        """Run a fetch in a task that inherits the reader's context, so cancelling one reader affects no other."""
        fetch = self._active_fetch = self._create_fetch()
        self._task_group.start_soon(self._run_fetch, fetch, meta)
        await fetch.wait()
        return fetch

    async def _run_fetch(self, fetch: _Fetch, meta: Json) -> None:
        try:
            listing = await self._fetch_until_consistent(fetch, meta)
            fetch.outcome = await self._install_listing(listing, fetch)
            if self._after_fetch:
                await self._after_fetch()
        except Exception as error:
            fetch.outcome = error
            if not is_transient(error):
                self._expire_for_lists()
            if not self._stale_if_error.has_failures:
                subject = self.store.primitive_type.subject
                self._log.emit("refresh_failed", "warning", subject=subject, error=str(error))
            # Backoff delays every reader, so skip it if the error may be specific to one user or an earlier generation.
            may_back_off = self._auth_context is not AuthContext.PER_REQUEST and fetch.generation == self._generation
            self._stale_if_error.record_failure(error, may_back_off=may_back_off)
        finally:
            if self._active_fetch is fetch:
                self._active_fetch = None
            fetch.done.set()

    async def _fetch_until_consistent(self, fetch: _Fetch, meta: Json) -> Listing:
        """Fetch until no invalidation interrupts the fetch, at most `_MAX_FETCH_ATTEMPTS` times.

        Some servers send `list_changed` at every list request, so two equal listings also end the loop.
        """
        previous_content = None
        for _ in range(_MAX_FETCH_ATTEMPTS):
            await self._upstream.wait_until_ready()
            if self._subscription:
                await self._subscribe_before_fetch(fetch, self._subscription)
            fetch.generation = self._generation
            fetch.possible_change_count = self._possible_change_count
            listing = await fetch_pages(self._upstream, self.store.create_listing, meta)
            if fetch.generation == self._generation:
                break
            content = [definition.encoded_json for definition in listing.definitions.values()]
            if content == previous_content:
                break
            previous_content = content
        return listing

    async def _subscribe_before_fetch(self, fetch: _Fetch, subscription: Subscription) -> None:
        """Start the subscription and wait for its acknowledgement.

        To save a round trip, the first fetch over HTTP does not wait, unless `cache_ttl` is set.
        """
        subscription.start()
        if self.store.current_catalog or self.store.settings.cache_ttl or not self._upstream.may_be_http:
            await subscription.wait_for_acknowledgement()
        fetch.precedes_subscription = self._upstream.handshake.is_modern and subscription.state is StreamState.PENDING

    async def _install_listing(self, listing: Listing, fetch: _Fetch) -> ListingResponse:
        """Make `listing` the default entry, unless a fetch that began after `fetch` is already installed."""
        async with self._install_lock:
            entry = self._default_entry
            previous_catalog = self.store.current_catalog
            is_superseded = entry.fetch is not None and entry.fetch.sequence_number > fetch.sequence_number
            if is_superseded and entry.generation >= fetch.generation:
                return await self._build_uncached_listing(listing)
            was_reusable = self._is_last_listing_reusable
            # A difference between the private listings of two users is not a change of the server.
            is_comparable = self._auth_context is not AuthContext.PER_REQUEST or (entry.is_public and listing.is_public)
            if self._auth_context is not AuthContext.SINGLE_USER:
                # The new catalog becomes the current one during the `await` below, and may be private to one user.
                # Expire the entry first, or another user's request could be served that catalog as a public one.
                self._default_entry = replace(entry, is_public=False, fetch=None, list_expiry=-math.inf)
            catalog = await self.store.install_listing(listing, is_comparable=is_comparable)
            if previous_catalog:  # Tell the staleness heuristics whether this fetch found a change.
                is_changed = previous_catalog.definitions != catalog.definitions
                self._side_effect_tracker.record_fetch(fetch.possible_change_count, is_changed=is_changed)
                if is_changed:
                    self._refresh_limiter.reset()
                if is_changed and is_comparable and was_reusable:
                    self._list_changed_monitor.record_change()
            self._default_entry = CacheEntry(
                entry.history, fetch.generation, fetch=fetch, is_public=listing.is_public, meta=listing.meta
            )
            self._stale_if_error.reset()
            self._set_expiry(listing, fetch)
        return ListingResponse(catalog, listing.is_public, listing.meta)

    def _set_expiry(self, listing: Listing, fetch: _Fetch) -> None:
        """Set the expiry times of the new default entry. It stays expired if it was invalidated during `fetch`."""
        # Decide whether the listing is reusable. Only a listing of tools can be, as only it has a subscription.
        lifetime = CacheLifetime(0)
        if subscription := self._subscription:
            lifetime = self._compute_lifetime(listing, subscription)
            subscription.is_required_by_cache = bool(lifetime.seconds or self.store.settings.cache_ttl)
            lacks_stream = lifetime.relies_on_list_changed and subscription.state is not StreamState.OPEN
            fetch.is_reusable = lifetime.seconds > 0 and not lacks_stream
            fetch.relies_on_list_changed = lifetime.relies_on_list_changed
        if fetch.generation != self._generation:
            return
        if subscription:
            subscription.start()  # This listing may be the first that requires the subscription.
        # Decide whether it is still fresh, as the server may have changed it during the fetch.
        is_fresh = fetch.is_reusable_after(self._possible_change_count) and not fetch.precedes_subscription
        self._list_changed_monitor.is_change_expected = not is_fresh  # A notification may have been missed.
        if is_fresh and not listing.definitions:  # A server that is still starting may list no tools yet.
            is_fresh = not self._refresh_limiter.try_acquire("empty_listing", "")
        # Even a listing that cannot answer list requests routes calls, so that a call rarely waits for a fetch.
        now = self._clock()
        self._default_entry = replace(
            self._default_entry,
            routing_expiry=now + max(lifetime.seconds, DEFAULT_TTL_SECONDS),
            list_expiry=now + lifetime.seconds if is_fresh else -math.inf,
        )

    def _compute_lifetime(self, listing: Listing, subscription: Subscription) -> CacheLifetime:
        """Return how long `listing` may answer list requests. Emit `not_cached` the first time that is zero."""
        monitor = self._list_changed_monitor
        lifetime = compute_cache_lifetime(
            listing,
            self._upstream.handshake,
            self._auth_context,
            self.store.settings.cache_ttl,
            receives_list_changed=subscription.state is not StreamState.CLOSED,
            is_known_transport=self._upstream.is_known_transport,
        )
        if lifetime.seconds and not listing.ttl and not monitor.is_reliable:
            lifetime = CacheLifetime(0, "the server has changed its tools unannounced")
        if not (lifetime.seconds or self._has_logged_not_cached or monitor.is_awaiting_notification):
            self._has_logged_not_cached = True
            self._log.emit("not_cached", "info", reason=lifetime.uncacheable_reason, setting=lifetime.suggested_setting)
        return lifetime


def _make_meta_key(meta: object) -> bytes:
    return encode_json(sorted(get_custom_meta(meta).items()))
