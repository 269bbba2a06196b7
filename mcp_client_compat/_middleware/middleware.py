"""The interface between a frontend and the caches, routing and telemetry of one server."""

from collections.abc import Callable, Mapping

import anyio
import anyio.lowlevel
import anyio.to_thread
from anyio.abc import TaskGroup

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.lockfile import LockedServer, Lockfile
from mcp_client_compat._catalog.routing import get_target_definition
from mcp_client_compat._config.settings import Settings
from mcp_client_compat._deprecation.notice import Notice, merge_notices
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._middleware.call import Call, CallContext
from mcp_client_compat._middleware.catalog_memo import CatalogMemo
from mcp_client_compat._middleware.catalog_resolver import CacheMode, CatalogResolver
from mcp_client_compat._middleware.first_results import FirstResultChecker
from mcp_client_compat._middleware.notice_store import NoticeStore
from mcp_client_compat._middleware.notifier import ListChangedNotifier
from mcp_client_compat._middleware.required_tools import RequiredToolsValidator
from mcp_client_compat._middleware.result_repair import repair_result
from mcp_client_compat._middleware.status import Status, build_selections
from mcp_client_compat._middleware.subscription import Subscription
from mcp_client_compat._middleware.unknown_arguments import UnknownArgumentLogger
from mcp_client_compat._middleware.write_guard import WriteGuard
from mcp_client_compat._protocol.handshake import Handshake
from mcp_client_compat._protocol.interfaces import ListChangedSink, Upstream
from mcp_client_compat._protocol.wire import RESOURCES, TOOLS, Json, PrimitiveType, as_array, as_object, get_custom_meta
from mcp_client_compat._telemetry.emitter import BoundEmitter, EventEmitter

__all__ = ["CacheMode", "CatalogMemo", "Middleware"]


class Middleware:
    """Handle a host's requests to one server. An instance outlives its connections, so it survives a restart.

    `sink` receives the `list_changed` notifications for the host. Background tasks run in `task_group`.
    """

    def __init__(
        self,
        settings: Settings,
        emitter: EventEmitter,
        lockfile: Lockfile | None,
        catalog_memo: CatalogMemo,
        upstream: Upstream,
        sink: ListChangedSink,
        task_group: TaskGroup,
    ) -> None:
        self._settings = settings
        self._upstream = upstream
        self._task_group = task_group
        self.server = settings.name or upstream.handshake.server_name or "server"
        """The name that identifies the server in events, metrics and the usage file."""
        self._log = log = BoundEmitter(emitter, self.server)
        self._notifier = ListChangedNotifier(sink)
        self._notice_store = NoticeStore(log)
        self._subscription = Subscription(
            upstream,
            sink,
            task_group,
            log,
            on_open=self._on_subscribed,
            on_gap=self._on_notification_gap,
            on_expiry=self._unsubscribe,
        )
        locked_server = self._find_locked_server(lockfile) if lockfile else None
        self._resolver = CatalogResolver(
            settings, locked_server, upstream, self._subscription, task_group, log, catalog_memo, self._on_tools_fetched
        )
        self._required_tools_validator = RequiredToolsValidator(settings, self._resolver, log)
        self._write_guard = WriteGuard(upstream, self._required_tools_validator)
        first_result_checker = FirstResultChecker(locked_server.samples if locked_server else (), settings.levels, log)
        self._call_context = CallContext(
            upstream,
            self._resolver,
            self._write_guard,
            self._notice_store,
            log,
            first_result_checker,
            UnknownArgumentLogger(log),
        )
        self._pending_list_request_count = 0
        self._has_begun_call = False

    def _find_locked_server(self, lockfile: Lockfile) -> LockedServer | None:
        """Return this server's entry in `lockfile`.

        If there is none, raise `ConfigError` under `offer = 'locked'`, and otherwise emit `not_locked` and return
        `None`.
        """
        # Look up the label, and then the name that the server reports. An unnamed server also matches a sole entry.
        key = lockfile.find_server_key(self.server, allow_single=self._settings.name is None)
        key = key or lockfile.find_server_key(self._upstream.handshake.server_name)
        if key is None:
            if self._settings.offer == "locked":
                raise ConfigError(
                    f"offer = 'locked', but the lock has no server {self.server!r}; run `mcp-client-compat lock`"
                )
            self._log.emit("not_locked", "warning", locked=list(lockfile.servers))
            return None
        return lockfile.servers[key]

    @property
    def handshake(self) -> Handshake:
        return self._upstream.handshake

    async def open(self) -> None:
        """Start the middleware. Raise `UnsupportedToolVersion` if a `required` family has no supported version."""
        self._task_group.start_soon(self._notifier.notify_reselections)
        if usage_writer := self._log.emitter.usage_writer:
            usage_writer.attach(self)
        self._handle_handshake()
        self._upstream.set_listener(self)
        await self._required_tools_validator.validate()

    def _handle_handshake(self) -> None:
        protocol_version = self.handshake.protocol_version
        server_version = self.handshake.server_version
        self._log.emit("negotiated", "info", protocol_version=protocol_version, server_version=server_version)
        self._notice_store.reset_server_notices(self.handshake.instructions)

    async def close(self) -> None:
        """Stop the subscription, detach from the usage writer and log the pending comparisons."""
        self._subscription.stop()
        self._resolver.invalidate()  # A request on a closed connection must fail, not hit the cache.
        if usage_writer := self._log.emitter.usage_writer:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(usage_writer.detach, self)
        await self._resolver.tool_cache.store.change_tracker.flush_comparisons()

    # Requests from the host.

    def get_cached_tools(self, params: Json) -> Json | None:
        """Return the `tools/list` result for `params` if it is available without waiting."""
        self._subscription.record_host_request()
        if self._required_tools_validator.needs_validation:
            return None
        listing = self._resolver.get_cached_tools(params)
        if listing is None:
            return None
        self._notifier.record_delivery(listing.catalog)
        return listing.to_result(is_modern=self.handshake.is_modern)

    def get_tool_catalog_if_fresh(self, held_catalog: Catalog | None) -> Catalog | None:
        """Return the catalog that would answer `tools/list` from the cache, or `None` if a fetch is needed.

        A host that keeps its own copy of the result for `held_catalog` may reuse it if that same object is returned.
        """
        self._subscription.record_host_request()
        if self._required_tools_validator.needs_validation:
            return None
        return self._resolver.tool_cache.get_catalog_if_fresh(held_catalog)

    async def list_tools(self, params: Json, mode: CacheMode = "use") -> Json:
        """Return the `tools/list` result for `params`, as a copy that the caller may mutate."""
        # Yield, so that a loop of cache hits cannot starve timeouts or the task that receives `list_changed`.
        await anyio.lowlevel.checkpoint()
        self._subscription.record_host_request()
        self._pending_list_request_count += 1
        try:
            listing = await self._resolver.list_tools(params, mode)
        finally:
            self._pending_list_request_count -= 1
        await self._required_tools_validator.validate()
        if not get_custom_meta(params.get("_meta")):
            self._notifier.record_delivery(listing.catalog)
        return listing.to_result(is_modern=self.handshake.is_modern)

    async def filter_page(self, primitive_type: PrimitiveType, params: Json, page: Json) -> Json:
        """Parse the notices in a `page` of prompts, templates or resources, and apply version selection to it."""
        with self._log.suppress_internal_errors("reading a listing"):
            if primitive_type is RESOURCES:
                resources = [as_object(item) for item in as_array(page.get(primitive_type.list_key))]
                self._notice_store.parse_resources(resources)
            return await self._resolver.filter_page(primitive_type, params, page)
        return page

    def begin_call(
        self,
        primitive_type: PrimitiveType,
        params: Json,
        find_caller: Callable[[], str | None],
        *,
        is_local_caller: bool = True,
    ) -> Call:
        """Begin a call of a tool, a prompt or a resource. Raise `CallRefused` if the settings forbid it."""
        self._subscription.record_host_request()
        self._has_begun_call = True
        return Call(self._call_context, primitive_type, params, find_caller, is_local_caller=is_local_caller)

    def handle_task_response(self, method: str, params: Json, response: Json) -> Json:
        """Return the `response` to a request in `TASK_METHODS` with its result adapted, and record any call outcome."""
        response = self._call_context.task_tracker.handle_response(method, params, response)
        # The response to `tasks/result` is itself a tool result, so it may need the same repair.
        return repair_result(response, None, self.handshake, self._log)

    async def validate_output(self, name: str, call: Call | None, content: object, *, present: bool) -> None:
        """Validate structured `content` against the output schema of the tool that `call` was routed to.

        `present` is whether the result has structured content. Raise `RuntimeError` on a mismatch, as the SDK does.
        """
        if call and (call.is_result_adapted or call.is_result_repaired):
            return
        definition = call.definition if call else None
        if definition is None:  # The tool may have been added since the last listing.
            definition = get_target_definition(await self._resolver.get_catalog_or_fallback(TOOLS), name)
        if definition is None or definition.output_validator is None:
            return
        try:
            definition.output_validator.validate(content, is_present=present)
        except RuntimeError:
            # The schema may have changed during the call, and the result may be valid against the new one.
            self._resolver.tool_cache.invalidate_if_suspected_stale("output_schema_violation", definition.name)
            catalog = await self._resolver.get_catalog_or_fallback(TOOLS)
            new_definition = catalog.get_active_definition(definition.name)
            # Raise unless the same version of the tool now has a new definition.
            if (
                new_definition is None
                or new_definition is definition
                or new_definition.fastmcp_version != definition.fastmcp_version
            ):
                raise
            if new_definition.output_validator:
                new_definition.output_validator.validate(content, is_present=present)

    def on_capabilities_changed(self) -> None:
        """Invalidate the caches, because a server's listings can depend on the host's capabilities."""
        self._resolver.invalidate()

    # The `UpstreamListener` protocol.

    def on_notification(self, method: str, *, from_internal_subscription: bool) -> None:
        for primitive_type, cache in self._resolver.caches.items():
            if method == primitive_type.list_changed_method:
                cache.on_list_changed()
        if method == TOOLS.list_changed_method:
            self._notifier.on_notification(
                is_from_middleware_subscription=from_internal_subscription,
                has_overlapping_streams=self._subscription.has_overlapping_streams,
            )

    def on_deprecation_headers(self, headers: Mapping[str, str]) -> None:
        self._notice_store.parse_headers(headers)

    def on_sse_fallback(self) -> None:
        if self._log.is_first_occurrence("deprecated_transport"):
            advice = "the spec deprecates this transport; use the server's Streamable HTTP URL"
            self._log.emit("deprecated_transport", "warning", transport="HTTP+SSE", message=advice)

    def on_event_stream_changed(self) -> None:
        self._resolver.tool_cache.record_notification_gap()

    def on_misrouted(self) -> None:
        advice = "the load balancer probably has no session affinity; enable it, or make the server stateless"
        self._log.emit("session_misrouted", "warning", message=advice)

    def on_interrupted(self) -> None:
        self._write_guard.record_interruption()
        self._unsubscribe()

    def on_unresponsive(self) -> None:
        self._log.emit("unresponsive", "warning")

    def on_reconnected(self, reason: str, *, had_state: bool, unrestored_count: int) -> None:
        self._log.emit("session_renewed", "warning", reason=reason, unrestored=unrestored_count)
        if had_state:
            self._write_guard.record_state_loss(reason)
        for cache in self._resolver.caches.values():
            cache.store.on_reconnected()
        self._unsubscribe()
        self._required_tools_validator.on_reconnected()
        self._handle_handshake()

    def on_reconnect_failed(self, error: Exception) -> None:
        self._log.emit("renewal_failed", "warning", error=str(error))

    # Callbacks of the subscription and the tool cache.

    def _on_subscribed(self) -> None:
        # A call, even one that is still in flight, may have changed the tools before the server could notify us.
        if self._has_begun_call:
            self._resolver.tool_cache.refetch_if_older_than_subscription()

    def _on_notification_gap(self) -> None:
        self._resolver.invalidate()
        self._notifier.on_notification_gap()

    def _unsubscribe(self) -> None:
        self._subscription.stop()
        self._resolver.invalidate()
        self._notifier.on_unsubscribed(self._resolver.tool_cache.store.current_catalog)

    async def _on_tools_fetched(self) -> None:
        tool_cache = self._resolver.tool_cache
        if tool_cache.store.current_catalog and not tool_cache.may_belong_to_other_user:
            self._notifier.on_fetched(tool_cache.store.current_catalog)
            if not self._pending_list_request_count:  # No list request will deliver this listing to the host.
                self._notifier.on_fetched_for_call(tool_cache.store.current_catalog)
        await self._required_tools_validator.update_unmatched_keys()

    # Called by `Compat`, from any thread.

    def reselect(self) -> None:
        """Select versions again in every catalog, and notify the host if the offered tools changed."""
        for primitive_type, cache in self._resolver.caches.items():
            if cache.store.reselect(again_at_refresh=cache.is_invalidated) and primitive_type is TOOLS:
                self._notifier.on_reselected()

    def _get_catalogs(self, tool_catalog: Catalog | None) -> list[Catalog]:
        """Return the current catalogs, with `tool_catalog` in place of that of tools if it is given."""
        return [
            tool_catalog if tool_catalog and catalog.primitive_type is TOOLS else catalog
            for catalog in self._resolver.get_current_catalogs()
        ]

    def get_notices(self, tool_catalog: Catalog | None = None) -> list[Notice]:
        """Return all known notices. `tool_catalog` overrides the current catalog of tools."""
        listed_notices = [notice for catalog in self._get_catalogs(tool_catalog) for notice in catalog.notices.values()]
        return list(merge_notices([*listed_notices, *self._notice_store.list_notices()]).values())

    async def fetch_catalog(self, primitive_type: PrimitiveType) -> Catalog:
        """Fetch the complete catalog of `primitive_type`, for the CLI commands."""
        return await self._resolver.caches[primitive_type].fetch_catalog()

    def get_status(self, tool_catalog: Catalog | None = None) -> Status:
        """Return a snapshot of the server's status.

        `tool_catalog` overrides the current catalog of tools: a CLI command connects without the lockfile, and passes
        the catalog that it built with the lockfile.
        """
        return Status(
            self.server,
            self.handshake.server_version,
            self.handshake.protocol_version,
            build_selections(self._get_catalogs(tool_catalog)),
            tuple(self.get_notices(tool_catalog)),
            tuple(self._required_tools_validator.unmatched_keys),
        )
