"""The state machine of one call, from routing to its outcome. The frontend sends the request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import anyio
import anyio.lowlevel
from cachetools import FIFOCache

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._catalog.replica_routing import route_to_replicas
from mcp_client_compat._catalog.routing import check_refusals
from mcp_client_compat._deprecation.notice import Notice
from mcp_client_compat._deprecation.results import parse_error_notices, parse_result_notices
from mcp_client_compat._deprecation.scope import NoticeScope
from mcp_client_compat._exceptions import CallRefused
from mcp_client_compat._middleware.call_logger import CallLogger
from mcp_client_compat._middleware.catalog_resolver import CatalogResolver
from mcp_client_compat._middleware.first_results import FirstResultChecker
from mcp_client_compat._middleware.notice_store import NoticeStore
from mcp_client_compat._middleware.result_repair import conform_to_output_schema, repair_result
from mcp_client_compat._middleware.stale_if_error import is_transient
from mcp_client_compat._middleware.staleness import is_rejection_error, is_rejection_result
from mcp_client_compat._middleware.task_results import TaskResultTracker
from mcp_client_compat._middleware.unknown_arguments import UnknownArgumentLogger
from mcp_client_compat._middleware.write_guard import Access, WriteGuard
from mcp_client_compat._protocol.errors import ConnectionLostError, RequestError, RequestTimeoutError
from mcp_client_compat._protocol.interfaces import Upstream
from mcp_client_compat._protocol.wire import HEADER_MISMATCH, TOOLS, Json, PrimitiveType, as_object, encode_json
from mcp_client_compat._telemetry.emitter import BoundEmitter

_MAX_CALLS_AWAITING_INPUT = 1_000


@dataclass(frozen=True, slots=True)
class CallContext:
    """The components of a `Middleware` that its calls share."""

    upstream: Upstream
    resolver: CatalogResolver
    write_guard: WriteGuard
    notice_store: NoticeStore
    log: BoundEmitter
    first_result_checker: FirstResultChecker
    unknown_argument_logger: UnknownArgumentLogger
    catalogs_by_round: FIFOCache[bytes, Sequence[Catalog]] = field(
        default_factory=lambda: FIFOCache(_MAX_CALLS_AWAITING_INPUT)
    )
    """The catalogs that routed each call that returned `input_required`.

    The caller repeats such a call with the input, and each request in that exchange is a "round". A later round uses
    the catalogs of the first, to reach the same tool.
    """
    task_tracker: TaskResultTracker = field(default_factory=TaskResultTracker)


class Call:
    """One `tools/call`, `prompts/get` or `resources/read` request.

    Await `prepare` unless `is_routed`, send `params`, then call `finish`, `fail` or `abandon` in the caller's context.
    Only `prepare` is asynchronous, because a task for each call would slow a small call by a quarter.

    `is_local_caller` is false behind the proxy, where the current task does not identify the caller.
    """

    def __init__(
        self,
        context: CallContext,
        primitive_type: PrimitiveType,
        params: Json,
        find_caller: Callable[[], str | None],
        *,
        is_local_caller: bool,
    ) -> None:
        self._context = context
        self._primitive_type = primitive_type
        self._find_caller = find_caller
        self._original_params = self.params = params
        self._guard_snapshot = context.write_guard.get_snapshot(is_local_caller=is_local_caller)
        # A tool counts as a write until routing finds its definition.
        self._access = Access.WRITE if primitive_type is TOOLS else Access.PROMPT_OR_RESOURCE
        self._catalogs: Sequence[Catalog] = ()
        self._logger: CallLogger | None = None
        self.definition: Definition | None = None
        """The definition of the call's target, or `None` if the target is not listed."""
        self._is_last_attempt = False  # If true, the call is neither retried nor counted as sent again.
        self._has_rechecked_admission = False
        self.is_routed = False
        """Whether `params` is ready to be sent."""
        self.is_rewritten = False
        """Whether routing changed the target or the arguments in `params`."""
        self.is_result_adapted = False
        self.is_result_repaired = False
        self._dropped_structured_content: object = None  # What `repair_result` removed from the result.
        self._is_first_round = params.get("requestState") is None and not params.get("inputResponses")
        guard = context.write_guard
        if self._is_first_round and guard.is_ready and guard.is_admitted(self._guard_snapshot, self._access):
            self._route_from_cache()

    def _route_from_cache(self) -> None:
        """Route the call, unless it must wait for a fetch or for a pending comparison of two listings."""
        resolver = self._context.resolver
        params = self._original_params
        catalog = resolver.resolve_nowait(self._primitive_type, params)
        if (
            catalog is None
            or resolver.must_wait_for_comparisons(catalog, params)
            or resolver.needs_revalidation(catalog, params)
        ):
            return
        self._route_call((catalog,))
        self._record_if_write()

    async def prepare(self, timeout: float | None = None) -> None:
        """Wait for a connection and a listing, at most `timeout` seconds for each step, and route the call.

        Raise `CallRefused` if the settings forbid the call, and `RequestError` if it cannot be sent.
        """
        context = self._context
        await anyio.lowlevel.checkpoint()  # A retry loop must yield even if this method raises without waiting.
        try:
            await self._wait_until_ready(timeout)
            catalogs = self._get_previous_round_catalogs() or await context.resolver.resolve_call(
                self._primitive_type, self._original_params, timeout
            )
            if self._is_first_round and context.resolver.must_wait_for_comparisons(catalogs[0], self._original_params):
                await context.resolver.wait_for_comparisons(timeout)
            await self._wait_until_ready(timeout)  # The connection may have been lost during the listing.
            self._route_call(catalogs)
            tool_store = context.resolver.tool_cache.store
            if catalogs[0] is tool_store.current_catalog and tool_store.is_awaiting_first_listing:
                self._access = Access.WRITE  # The read-only hint is from the previous connection and may be stale.
            await context.write_guard.admit_call(self._guard_snapshot, self._access)
            self._record_if_write()
        except RequestError as error:
            self._is_last_attempt = True
            self._log_unsent_call()
            self.fail(error)
            raise

    def recheck_admission(self) -> None:
        """Repeat the `WriteGuard` check just before sending, as the connection may have been lost since `prepare`.

        Raise `ConnectionClosedError` if the call must no longer be sent. Only the first send is checked: that error
        states that the call did not run, which may be false once the call has been sent.
        """
        if not self._has_rechecked_admission:
            self._has_rechecked_admission = True
            self._context.write_guard.check_call(self._guard_snapshot, self._access)
        else:
            self._record_if_write()  # The repeated send may be the first write on a new connection.

    def record_delivered_error(self, error: Exception | None) -> None:
        """Record that the caller receives `error`. Do not call this if the caller has abandoned the call."""
        if isinstance(error, ConnectionLostError):
            self._context.write_guard.acknowledge_loss(self._guard_snapshot, self._access)

    def _record_if_write(self) -> None:
        """Tell the `WriteGuard` if this call may create state on the current connection."""
        if self._access is Access.WRITE:
            self._context.write_guard.record_write(self._guard_snapshot)

    async def _wait_until_ready(self, timeout: float | None) -> None:
        if not self._context.write_guard.is_ready:
            with anyio.move_on_after(timeout):
                await self._context.write_guard.wait_until_ready()
                return
            raise RequestTimeoutError.from_method(self._primitive_type.call_method)

    def _log_unsent_call(self) -> None:
        """Log an unsent call by routing it. The attempt still shows that the caller depends on the tool."""
        catalog = self._context.resolver.caches[self._primitive_type].store.current_catalog
        if catalog and self._logger is None:
            self._route_call((catalog,))

    def _make_round_key(self, request_state: object) -> bytes:
        """Return the key that links a result with `request_state` to the next round, which repeats that value."""
        params = self._original_params
        return encode_json(
            [
                self._primitive_type.call_method,
                params[self._primitive_type.name_or_uri_key],
                params.get("arguments"),
                request_state,
            ]
        )

    def _get_previous_round_catalogs(self) -> Sequence[Catalog] | None:
        if self._is_first_round:
            return None
        return self._context.catalogs_by_round.get(self._make_round_key(self._original_params.get("requestState")))

    def _route_call(self, catalogs: Sequence[Catalog]) -> None:
        """Route by the first of `catalogs`. Any others describe other replicas that may receive the call."""
        context = self._context
        catalog = catalogs[0]
        route, self.params = route_to_replicas(catalogs, self._original_params)
        self.definition = route.definition
        self.is_rewritten = self.params is not self._original_params
        self._catalogs = catalogs
        if self._primitive_type is TOOLS:
            self._access = Access.READ if route.definition and route.definition.is_read_only else Access.WRITE
        # A retry is routed again, and must not log the same notices twice.
        logged_notice_keys = self._logger.logged_notice_keys if self._logger else ()
        logger = self._logger = CallLogger(
            context.log,
            context.notice_store,
            route,
            catalog,
            self._find_caller,
            self._is_first_round,
            logged_notice_keys,
        )
        # Log the call, and refuse it if the settings forbid it. A refused call is recorded as a failure.
        try:
            if logger.is_first_round:
                logger.log_start_or_refuse(context.resolver.caches[catalog.primitive_type].store.change_tracker)
                definition = route.definition
                has_unknown_argument = definition and not definition.parameter_names.issuperset(route.arguments)
                # A call routed for replicas with different schemas carries the argument names of all of them.
                if has_unknown_argument and self._primitive_type is TOOLS and len(catalogs) == 1:
                    context.unknown_argument_logger.log_arguments(route, catalog, self._find_caller)
            if catalog.settings.refuse:
                check_refusals(
                    catalog, route, context.notice_store.get_enforceable_notices(), context.log.emitter.get_today()
                )
        except CallRefused:
            logger.record_completed(failed=True)
            raise
        if logger.is_first_round and not self._is_last_attempt:
            logger.record_sent()
        self.is_routed = True

    def finish(self, result: Json) -> Json:
        """Record the server's `result`, and return the adapted and repaired result for the caller.

        Raise only if an adapter's result function raises.
        """
        logger = self._logger
        assert logger is not None
        # Record the outcome. An error in this bookkeeping must not fail the call.
        try:
            failed = result.get("isError") is True
            if result.get("resultType") == "input_required":
                self._context.catalogs_by_round[self._make_round_key(result.get("requestState"))] = self._catalogs
            elif ("taskId" in result or "task" in result) and (task := as_object(result.get("task", result))):
                # The server runs the call as a task, whose result the caller fetches with a later request.
                process_result = partial(self._process_task_result, logger)
                self._context.task_tracker.register_task(task, partial(self._on_task_finished, logger), process_result)
            elif not failed and self.definition is None and self._is_tool_unlisted(logger):
                tool_cache = self._context.resolver.tool_cache
                tool_cache.invalidate_if_suspected_stale("unlisted_tool_succeeded", logger.route.name)
            notices = parse_result_notices(result, logger.route.arguments, self._build_notice_scope)
            self._record_outcome(logger, notices, failed=failed, is_rejected=failed and is_rejection_result(result))
        except Exception as error:
            self._context.log.report_internal_error("reading a result", error)
        # Transform the result: apply the adapter, then repair what the host would reject.
        if result.get("resultType") == "task":  # A task that has already finished includes its result.
            result = self._context.task_tracker.handle_response("tasks/get", result, result)
        elif logger.route.adapter:
            result = self._adapt_result(logger, result)
        if "structuredContent" in result:
            repaired = repair_result(result, logger.route.name, self._context.upstream.handshake, self._context.log)
            self.is_result_repaired = repaired is not result
            self._dropped_structured_content = result["structuredContent"] if self.is_result_repaired else None
            result = repaired
        # If the lockfile has a sample of this tool, compare the result with the sample's shape.
        checker = self._context.first_result_checker
        if self._primitive_type is TOOLS and self._original_params["name"] in checker.unchecked_samples:
            checker.check_result(self._original_params, self.definition, result)
        return result

    def finish_for_validating_host(self, result: Json) -> Json:
        """Like `finish`, for a host whose validation against the output schema cannot be overridden."""
        result = self.finish(result)
        if self.is_result_repaired:
            return conform_to_output_schema(result, self._dropped_structured_content, self.definition)
        return result

    def _process_task_result(self, logger: CallLogger, result: Json) -> Json:
        if logger.route.adapter:
            result = self._adapt_result(logger, result)
        self._context.first_result_checker.check_result(self._original_params, self.definition, result)
        return result

    def _adapt_result(self, logger: CallLogger, result: Json) -> Json:
        assert logger.route.adapter is not None
        is_modern = self._context.upstream.handshake.is_modern
        adapted, adapter_keys = logger.route.adapter.result_adapter.adapt_result(result, is_modern=is_modern)
        self.is_result_adapted = adapted is not result
        with self._context.log.suppress_internal_errors("logging a call"):
            logger.log_adapted_result(adapter_keys)
        return adapted

    def _is_tool_unlisted(self, logger: CallLogger) -> bool:
        return self._primitive_type is TOOLS and not logger.catalog.has_name(logger.route.name)

    def _on_task_finished(self, logger: CallLogger, result: Json, error: Json) -> None:
        logger.is_first_round = False  # The call itself is already counted.
        with self._context.log.suppress_internal_errors("reading a task"):
            notices = parse_result_notices(result, logger.route.arguments, self._build_notice_scope)
            notices += parse_error_notices(error, logger.route.arguments, self._build_notice_scope())
            self._record_outcome(logger, notices, failed=bool(error or result.get("isError")), is_rejected=False)

    def fail(self, error: RequestError) -> bool:
        """Record `error`, and return whether the frontend should `prepare` the call again and resend it."""
        if isinstance(error, ConnectionLostError):
            may_retry = not error.may_have_run and not self._is_last_attempt
            if may_retry and self._context.write_guard.can_retry(self._access):
                self._is_last_attempt = True
                self._has_rechecked_admission = False
                self.is_routed = False
                return True
        self._record_failure(error)
        return False

    def abandon(self) -> None:
        """Record that the call ended without a response, for example because the caller cancelled it."""
        self._record_failure(None)

    def _record_failure(self, error: RequestError | None) -> None:
        context = self._context
        if (logger := self._logger) is not None:
            with context.log.suppress_internal_errors("reading an error"):
                notices = []
                if error:
                    notices = parse_error_notices(error.error, logger.route.arguments, self._build_notice_scope())
                if error and error.code == HEADER_MISMATCH:  # The spec requires the host to list again and retry.
                    context.resolver.caches[self._primitive_type].invalidate(is_change_expected=False)
                is_rejected = error is not None and is_rejection_error(error)
                self._record_outcome(logger, notices, failed=True, is_rejected=is_rejected)
                if self.is_routed and (error is None or is_transient(error)):  # The call may have succeeded.
                    self._record_possible_change(logger)

    def _record_outcome(self, logger: CallLogger, notices: list[Notice], *, failed: bool, is_rejected: bool) -> None:
        """Store and log `notices`, invalidate the cache if the outcome contradicts it, and record the usage."""
        context = self._context
        catalog = logger.catalog
        cache = context.resolver.caches[catalog.primitive_type]
        cache.completed_call_count += 1
        if not failed:
            self._record_possible_change(logger)
        # A server is expected to reject an unlisted name. Only the rejection of a listed name suggests a stale listing.
        if is_rejected and logger.route.name in catalog.definitions:
            cache.invalidate_if_suspected_stale("listed_tool_rejected", logger.route.name)
        if notices:
            context.notice_store.add_notices(notices, self._primitive_type, catalog)
            for notice in notices:
                if notice.subject == "tool" and notice.replacement and notice.replacement not in catalog.definitions:
                    cache.invalidate_if_suspected_stale("replacement_not_listed", notice.replacement)
        # A notice that arrived after the call was routed, for example in its own result, also applies to it.
        has_new_notices = logger.notice_revision != context.notice_store.revision
        if has_new_notices and (logger.is_first_round or notices):
            logger.log_notices()
        logger.record_completed(failed=failed)

    def _record_possible_change(self, logger: CallLogger) -> None:
        """Record that the call may have changed the listing, unless it is read-only."""
        if self._access is Access.WRITE:
            cache = self._context.resolver.caches[self._primitive_type]
            cache.record_non_read_only_call(logger.route.name if self.definition else None)

    def _build_notice_scope(self) -> NoticeScope:
        """Return the names that a deprecation notice in this call's result or error can refer to."""
        assert self._logger is not None
        route = self._logger.route
        parameter_names = [*route.arguments, *(route.definition.parameter_names if route.definition else ())]
        return NoticeScope(
            self._logger.catalog.listed_names,
            Notice(self._primitive_type.subject, route.name),
            {name: name for name in parameter_names},
        )
