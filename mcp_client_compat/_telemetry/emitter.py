"""Dispatch of events to the log, the `on_event` callback, the metrics and the usage file.

A failure in any of these destinations never fails a call.
"""

import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from functools import lru_cache
from typing import Any

from cachetools import LRUCache

from mcp_client_compat._config.settings import Settings
from mcp_client_compat._deprecation.notice import Notice, NoticeKey
from mcp_client_compat._telemetry import log, metrics
from mcp_client_compat._telemetry.events import Event, LogLevel, normalize_fields, normalize_value
from mcp_client_compat._telemetry.listeners import global_listeners
lazy from mcp_client_compat._telemetry.usage_writer import UsageWriter

_EPOCH = date(1970, 1, 1)
_MAX_REMEMBERED_EVENTS = 100_000
_SECONDS_PER_DAY = 86_400


class EventEmitter:
    """The thread-safe event dispatcher that all connections of one `Compat` share.

    `clock` returns Unix time and, if given, replaces both the system clock and the monotonic clock.
    """

    def __init__(
        self, settings: Settings, on_event: Callable[[Event], object] | None, clock: Callable[[], float] | None
    ) -> None:
        self.clock = clock or (lambda: time.time())  # Late binding lets tests patch `time.time`.
        self.monotonic_clock = clock or time.monotonic
        """The clock for durations, which a change to the system time must not extend."""
        self._configured_server_label = settings.name
        self._on_event = on_event
        self._has_callback_failed = False
        self._cached_day = 0.0, _EPOCH
        """The days since the epoch and their date, in one tuple so that threads replace both atomically."""
        self._lock = threading.Lock()
        self._emitted_notices: LRUCache[tuple[str, NoticeKey], dict[bool, Notice]] = LRUCache(_MAX_REMEMBERED_EVENTS)
        """For each server and notice key, the latest notice by `from_listing`."""
        self._emitted_keys: LRUCache[tuple[str, Hashable], bool] = LRUCache(_MAX_REMEMBERED_EVENTS)
        self.usage_writer = (
            UsageWriter(settings.usage, self.get_today, self._on_usage_error) if settings.usage else None
        )
        metrics.register_sunset_source(self)

    def get_today(self) -> date:
        """Return the current date in UTC."""
        days = self.clock() // _SECONDS_PER_DAY
        if days != self._cached_day[0]:
            self._cached_day = days, _EPOCH + timedelta(days)
        return self._cached_day[1]

    @property
    def is_info_enabled(self) -> bool:
        """Whether info events have a consumer. If not, callers skip building per-call events."""
        return self._on_event is not None or log.is_info_enabled()

    def emit(self, name: str, log_level: LogLevel, server: str | None, /, **fields: object) -> None:
        """Publish the event `compat.<name>` with `server` and `fields`."""
        self._publish(Event(f"compat.{name}", log_level, normalize_fields({"server": server, **fields})))

    def _publish(self, event: Event) -> None:
        with suppress(Exception):  # An error in the application's log processors cannot itself be logged.
            log.write_event(event)
        for listener in global_listeners:
            listener(event)
        if self._on_event is None:
            return
        try:
            self._on_event(event)
        except Exception as error:
            if not self._has_callback_failed:
                self._has_callback_failed = True
                self.emit("callback_failed", "error", event.fields["server"], error=repr(error))

    def is_first_occurrence(self, server: str, key: Hashable) -> bool:
        """Record `key` for `server` and return whether it is new. This deduplicates events across connections."""
        with self._lock:
            is_new = (server, key) not in self._emitted_keys
            self._emitted_keys[server, key] = True
        return is_new

    def emit_notices(self, server: str, notices: Iterable[Notice], *, from_listing: bool) -> None:
        """Emit `compat.deprecated` for each of `notices` that is new, or has new replacement or removal details.

        A listing and a call result can give different details for one deprecation, and every new connection receives
        both again. The two are stored separately, by `from_listing`, so that this repetition is not seen as a change.
        """
        new_notices = []
        with self._lock:
            for notice in notices:
                notices_by_origin = self._emitted_notices.setdefault((server, notice.key), {})
                if all(_has_new_details(notice, previous) for previous in notices_by_origin.values()):
                    new_notices.append(notice)
                notices_by_origin[from_listing] = notice
        for notice in new_notices:
            self._publish(Event("compat.deprecated", "warning", dict(_get_notice_fields(server, notice))))
        if self.usage_writer:
            self.usage_writer.record_notices(server, new_notices)

    def emit_sunset_call(self, server: str, notice: Notice, caller: str | None) -> None:
        """Emit and count one call that uses what `notice` deprecates. `caller` is the call's `file:line`."""
        days_left = notice.days_left(self.get_today())
        fields = {**_get_notice_fields(server, notice), "days_left": days_left, "caller": normalize_value(caller)}
        if context := log.get_bound_context():  # Add the application's log context, without overriding any field.
            fields |= normalize_fields({key: context[key] for key in context if key not in fields and key != "event"})
        is_past_sunset = days_left is not None and days_left <= 0
        self._publish(Event("compat.sunset_call", "error" if is_past_sunset else "warning", fields))
        metrics.sunset_call_counter.add(*metrics.get_notice_labels(server, notice))

    def get_days_to_sunset(self) -> list[tuple[tuple[str, ...], int]]:
        """Return the metric labels and the days left for each emitted notice that has a sunset date."""
        with self._lock:
            notices = [
                (server, notice)
                for (server, _), notices_by_origin in self._emitted_notices.items()
                for notice in notices_by_origin.values()
            ]
        today = self.get_today()
        return [
            (metrics.get_notice_labels(server, notice), days_left)
            for server, notice in notices
            if (days_left := notice.days_left(today)) is not None
        ]

    def _on_usage_error(self, error: str) -> None:
        self.emit("usage_failed", "error", self._configured_server_label, error=error)


@dataclass(frozen=True)
class BoundEmitter:
    """An `EventEmitter` bound to one server."""

    emitter: EventEmitter
    server_label: str
    """The name that identifies the server in events."""

    def emit(self, name: str, log_level: LogLevel, /, **fields: object) -> None:
        self.emitter.emit(name, log_level, self.server_label, **fields)

    def is_first_occurrence(self, key: Hashable) -> bool:
        """Record `key` and return whether it is new for this server, on any connection."""
        return self.emitter.is_first_occurrence(self.server_label, key)

    def report_internal_error(self, operation: str, error: Exception) -> None:
        """Emit `compat.internal_error` for an unexpected `error` during `operation`.

        Only the exception's type is logged, because its message could contain an argument or a result.
        """
        self.emit("internal_error", "error", doing=operation, error=type(error).__name__)

    @contextmanager
    def suppress_internal_errors(self, operation: str) -> Iterator[None]:
        """Report any exception from the block as an internal error during `operation`, and suppress it."""
        try:
            yield
        except Exception as error:
            self.report_internal_error(operation, error)


def _has_new_details(notice: Notice, previous: Notice) -> bool:
    """Return whether `notice` gives a replacement, sunset date or removal version that `previous` does not."""
    return any(new and new != old for new, old in zip(notice.facts, previous.facts, strict=True))


@lru_cache(maxsize=1024)
def _get_notice_fields(server: str, notice: Notice) -> Mapping[str, Any]:
    fields = {key: value for key, value in asdict(notice).items() if key != "rule"}
    return normalize_fields({"server": server, **fields})
