"""The events, metrics and usage records of a call."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.routing import Route, is_affected_by_notice
from mcp_client_compat._deprecation.notice import NoticeKey
from mcp_client_compat._diff.change import Change
from mcp_client_compat._exceptions import CallRefused
from mcp_client_compat._middleware.catalog_events import log_adapter_once
from mcp_client_compat._middleware.change_tracker import ChangeTracker
from mcp_client_compat._middleware.notice_store import NoticeStore
from mcp_client_compat._protocol.wire import TEMPLATES, TOOLS, format_value
from mcp_client_compat._schema.traversal import iter_argument_values
from mcp_client_compat._telemetry import metrics
from mcp_client_compat._telemetry.emitter import BoundEmitter
from mcp_client_compat._telemetry.events import LogLevel
from mcp_client_compat._versions import parse_versioned_name
lazy from mcp_client_compat._telemetry.usage_file import ADAPTER_KIND
lazy from mcp_client_compat._telemetry.usage_writer import UsageRecord, UsageWriter

_MAX_NAME_LENGTH = 300


@dataclass(slots=True)
class CallLogger:
    """Log and count one routed call."""

    log: BoundEmitter
    notice_store: NoticeStore
    route: Route
    catalog: Catalog
    find_caller: Callable[[], str | None]
    is_first_round: bool
    """False if the call repeats one that returned `input_required`. Only the first round is logged and counted."""
    logged_notice_keys: tuple[NoticeKey, ...] = ()
    notice_revision: int = 0
    """The value of `NoticeStore.revision` at the last `log_notices`."""

    def log_start_or_refuse(self, change_tracker: ChangeTracker) -> None:
        """Emit the events that precede sending the call.

        Raise `CallRefused` if the call uses a removed tool or argument and `refuse` includes `breaking_change`.
        """
        route = self.route
        if self.notice_store.revision or self.catalog.has_notices(route.name):
            self.log_notices()
        for old_name, new_name in route.conflicts:
            self._emit_event("argument_conflict", "warning", tool=route.name, parameter=old_name, replacement=new_name)
        if route.adapter_keys:
            self._log_adapted_call()
        if route.definition is None and route.name in change_tracker.removed_tools:
            self._report_removed_tool(change_tracker.removed_tools[route.name])
        if route.definition and route.name in change_tracker.removed_arguments:
            self._report_removed_arguments(change_tracker.removed_arguments[route.name])

    def _log_adapted_call(self) -> None:
        route = self.route
        if route.adapter and self.log.emitter.is_info_enabled:
            self._emit_event(
                "adapted_call", "info", tool=route.adapter.name, to=route.name, adapter=route.adapter_keys[-1]
            )

    def log_adapted_result(self, adapter_keys: Iterable[str]) -> None:
        """Log and count the adapters that changed the result, except those already recorded for the request.

        `adapter_keys` are their keys in the `adapters` setting.
        """
        route = self.route
        new_keys = tuple(key for key in adapter_keys if key not in route.adapter_keys)
        if not (new_keys and route.adapter):
            return
        has_logged_adapted_call = bool(route.adapter_keys)
        route.adapter_keys += new_keys
        for key in new_keys:
            log_adapter_once(self.log, key, route.adapter)
        if not has_logged_adapted_call:
            self._log_adapted_call()
        if usage_writer := self.log.emitter.usage_writer:
            self._record_adapter_calls(usage_writer, new_keys, is_counted=True, failed=False)

    def _emit_event(self, name: str, log_level: LogLevel, /, **fields: object) -> None:
        self.log.emit(name, log_level, **fields, caller=self.find_caller())

    def log_notices(self) -> None:
        """Emit `sunset_call` for each notice that affects the call and has not been logged for it."""
        self.notice_revision = self.notice_store.revision
        try:
            for notice in self.notice_store.find_notices(self.route.name, self.route.target, self.catalog):
                if notice.key not in self.logged_notice_keys and is_affected_by_notice(notice, self.route.arguments):
                    self.logged_notice_keys += (notice.key,)
                    self.log.emitter.emit_sunset_call(self.log.server_label, notice, self.find_caller())
        except Exception as error:
            self.log.report_internal_error("logging a call", error)

    def _report_removed_tool(self, change: Change) -> None:
        fixed_arguments = change.successor.set if change.successor else {}
        assignments = [f"{name}={format_value(value)}" for name, value in fixed_arguments.items()] or None
        self._emit_event("removed_tool", "error", tool=change.tool, replacement=change.new_name, set=assignments)
        self._refuse_if_configured(f"{change.tool!r} is no longer listed. {change.message}")

    def _report_removed_arguments(self, new_names_by_path: Mapping[str, str | None]) -> None:
        for path, new_name in new_names_by_path.items():
            if any(True for _ in iter_argument_values(self.route.arguments, path)):
                self._emit_event(
                    "removed_argument", "error", tool=self.route.name, parameter=path, replacement=new_name
                )
                hint = f"; it was probably renamed to {new_name!r}" if new_name else ""
                self._refuse_if_configured(f"{self.route.name!r} no longer takes {path!r}{hint}")

    def _refuse_if_configured(self, reason: str) -> None:
        """Raise `CallRefused` with `reason` if the `refuse` setting includes `breaking_change`."""
        if "breaking_change" in self.catalog.settings.refuse:
            raise CallRefused(f"{reason} (refuse: breaking_change)")

    def record_sent(self) -> None:
        """Increment the call metric. Unknown tool names share the label `unlisted`, to bound the cardinality."""
        route = self.route
        catalog = self.catalog
        if catalog.primitive_type is TOOLS:
            is_known = route.name in catalog.definitions or catalog.get_deprecation(route.name) is not None
            metrics.call_counter.add(self.log.server_label, route.name if is_known else "unlisted", route.version or "")

    def record_completed(self, *, failed: bool) -> None:
        """Record the call, and each adapter that it used, in the usage file if there is one."""
        usage_writer = self.log.emitter.usage_writer
        if usage_writer is None or not (self.is_first_round or failed):
            return
        route = self.route
        primitive_type = self.catalog.primitive_type
        # A URI may contain data, such as a user id. Unless a template or a notice matches it, it is omitted.
        is_name_recordable = (
            primitive_type is not TEMPLATES
            or route.definition is not None
            or any(notice_tool for _, notice_tool, _, _ in self.logged_notice_keys)
        )
        name = route.name if is_name_recordable else ""
        if family_and_version := self.catalog.versions_by_name.get(name):
            family_name = family_and_version[0].name
        else:
            family_name = parse_versioned_name(name[:_MAX_NAME_LENGTH]).family
        record = UsageRecord(
            day=self.log.emitter.get_today(),
            server=self.log.server_label,
            kind=primitive_type.subject,
            tool=name,
            family=family_name,
            version=route.version,
            argument_names=tuple(route.arguments),
            notice_keys=self.logged_notice_keys,
            caller=self.find_caller(),
        )
        usage_writer.record_calls(record, call_count=self.is_first_round, error_count=failed)
        self._record_adapter_calls(usage_writer, route.adapter_keys, is_counted=self.is_first_round, failed=failed)

    def _record_adapter_calls(
        self, usage_writer: UsageWriter, adapter_keys: Iterable[str], *, is_counted: bool, failed: bool
    ) -> None:
        """Add to the usage of each adapter: one call if `is_counted`, and one error if `failed`."""
        for key in adapter_keys:
            record = UsageRecord(
                day=self.log.emitter.get_today(),
                server=self.log.server_label,
                kind=ADAPTER_KIND,
                tool=key,
                family=key,
                version=None,
                argument_names=(),
                notice_keys=(),
                caller=self.find_caller(),
            )
            usage_writer.record_calls(record, call_count=is_counted, error_count=failed)
