"""In-memory call counts, flushed to the usage file by a background thread."""

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from weakref import WeakSet

from mcp_client_compat._deprecation.notice import Notice, NoticeKey
from mcp_client_compat._telemetry import usage_file
from mcp_client_compat._telemetry.usage_file import CallKey, NoticeRow, UsageFileError
from mcp_client_compat._utils.text import escape_and_truncate

_FLUSH_INTERVAL_SECONDS = 0.5
_LOCK_TIMEOUT_SECONDS = 2.0
_MAX_PENDING_ROWS = 50_000
"""Limits the memory that a batch uses while the file cannot be written."""
_MAX_ARGUMENTS = 100

# Held while a database is open. `fork` acquires it, because a child that inherits an open database can never lock it.
_database_lock = threading.Lock()
_writers: WeakSet[UsageWriter] = WeakSet()


class UsageRecord(NamedTuple):
    """An unserialized `CallKey`. The writer thread serializes it, to keep that cost off the call path."""

    day: date
    server: str
    kind: str
    tool: str
    family: str
    version: str | None
    argument_names: tuple[str, ...]
    notice_keys: tuple[NoticeKey, ...]
    """The deprecation notices that affected the call."""
    caller: str | None


class UsageSource(Protocol):
    """The interface that `UsageWriter` needs from an open connection."""

    @property
    def server(self) -> str: ...
    def get_notices(self) -> Iterable[Notice]: ...


@dataclass
class _UsageBatch:
    """The rows that are waiting for the next flush."""

    calls: dict[UsageRecord, list[int]] = field(default_factory=dict)
    """`[call_count, error_count]` for each record."""
    notices: dict[tuple[str, NoticeKey], tuple[Notice, date]] = field(default_factory=dict)
    connected: set[tuple[str, str]] = field(default_factory=set)
    """`(day, server)` for each day with an open connection."""


class UsageWriter:
    """A buffered writer for the usage file at `path`. Its thread runs while any source is attached.

    A failed flush keeps its batch for the next attempt, up to a size limit. `on_error` is called once for each run of
    consecutive failures.
    """

    def __init__(self, path: Path, get_today: Callable[[], date], on_error: Callable[[str], None]) -> None:
        self._path = path.absolute()
        self._get_today = get_today
        self._on_error = on_error
        self.reset()
        _writers.add(self)

    def reset(self) -> None:
        """Discard all state, as a forked child must.

        The child has no writer thread and cannot use its parent's connections. The parent flushes the pending counts.
        """
        self._lock = threading.Lock()  # Guards the batch and the sources; never held during I/O.
        self._batch = _UsageBatch()
        self._sources: dict[UsageSource, date] = {}  # The last day on which each source was recorded.
        self._stop_event = threading.Event()
        self._is_failing = False

    def attach(self, source: UsageSource) -> None:
        """Register `source`, and start the writer thread if it is the first."""
        with self._lock:
            if not self._sources:
                self._stop_event = threading.Event()
                threading.Thread(
                    target=self._run_flush_loop, args=(self._stop_event,), name="mcp-client-compat", daemon=True
                ).start()
            self._sources[source] = date.min

    def detach(self, source: UsageSource) -> None:
        """Unregister `source`, and block until the pending batch is flushed or the flush fails."""
        self._record_open_connections()
        with self._lock:
            self._sources.pop(source, None)
            if not self._sources:
                self._stop_event.set()
        self._flush()

    def record_calls(self, record: UsageRecord, call_count: int, error_count: int) -> None:
        with self._lock:
            self._add_to_batch(record, call_count, error_count)

    def _add_to_batch(self, record: UsageRecord, call_count: int, error_count: int) -> None:
        """Add the counts to the row of `record`.

        Beyond `_MAX_PENDING_ROWS` rows, a new record loses its argument names and caller, so that it merges with
        similar ones. Beyond twice that number, a record that still needs a new row is dropped.
        """
        if record not in self._batch.calls and len(self._batch.calls) >= _MAX_PENDING_ROWS:
            record = record._replace(argument_names=(), caller=None)
            if record not in self._batch.calls and len(self._batch.calls) >= 2 * _MAX_PENDING_ROWS:
                return
        counts = self._batch.calls.setdefault(record, [0, 0])
        counts[0] += call_count
        counts[1] += error_count

    def record_notices(self, server: str, notices: Iterable[Notice]) -> None:
        today = self._get_today()
        with self._lock:
            self._batch.notices.update({(server, notice.key): (notice, today) for notice in notices})

    def record_adapter(self, server: str, key: str, target_tool: str | None) -> None:
        """Record that the adapter `key` is active. `target_tool` is the tool that it redirects to, if any.

        Adapters share the `notices` table, because both need a first-seen date and call counts.
        """
        subject: Any = usage_file.ADAPTER_KIND  # Valid only in the usage file, so not a `NoticeSubject`.
        self.record_notices(server, [Notice(subject, key, replacement=target_tool)])

    def _run_flush_loop(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(_FLUSH_INTERVAL_SECONDS):
            self._record_open_connections()
            self._flush()

    def _record_open_connections(self) -> None:
        """Record, once a day for each connection, that it was open and which notices were active."""
        today = self._get_today()
        with self._lock:
            unrecorded_sources = [source for source, day in self._sources.items() if day != today]
            self._sources.update(dict.fromkeys(unrecorded_sources, today))
            self._batch.connected.update(
                (today.isoformat(), escape_and_truncate(source.server)) for source in unrecorded_sources
            )
        for source in unrecorded_sources:
            self.record_notices(source.server, list(source.get_notices()))

    def _flush(self) -> None:
        error_message = None
        with _database_lock:
            with self._lock:
                batch, self._batch = self._batch, _UsageBatch()
            if not (batch.calls or batch.notices or batch.connected):
                return
            try:
                self._write_batch(batch)
            except (sqlite3.Error, OSError, UsageFileError) as error:
                self._restore_batch(batch)
                error_message = f"{self._path}: {error}"
            was_failing, self._is_failing = self._is_failing, error_message is not None
        if error_message and not was_failing:
            self._on_error(error_message)  # Outside the lock, because the application's callback may block or fork.

    def _restore_batch(self, batch: _UsageBatch) -> None:
        """Merge the unwritten `batch` into the pending one. At most `_MAX_PENDING_ROWS` notices are kept."""
        with self._lock:
            for record, (call_count, error_count) in batch.calls.items():
                self._add_to_batch(record, call_count, error_count)
            notices = batch.notices | self._batch.notices
            self._batch.notices = dict(list(notices.items())[-_MAX_PENDING_ROWS:])
            self._batch.connected |= batch.connected

    def _write_batch(self, batch: _UsageBatch) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(usage_file.open_database(self._path, timeout=_LOCK_TIMEOUT_SECONDS)) as database:
            database.execute("BEGIN IMMEDIATE")
            if usage_file.is_empty(database):
                usage_file.create_tables(database)
            database.executemany(
                usage_file.UPSERT_CALLS, [(*_to_call_key(record), *counts) for record, counts in batch.calls.items()]
            )
            rows = [_to_notice_row(server, notice, day) for (server, _), (notice, day) in batch.notices.items()]
            database.executemany(usage_file.UPSERT_NOTICE, [(*row, row.last_seen) for row in rows])
            database.executemany(usage_file.INSERT_CONNECTED, batch.connected)
            database.execute("COMMIT")


def _reset_after_fork() -> None:
    _database_lock.release()
    for writer in _writers:
        writer.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_database_lock.acquire, after_in_parent=_database_lock.release, after_in_child=_reset_after_fork
    )


def _to_column_text(value: object) -> str:
    return "" if value is None else escape_and_truncate(str(value))


def _to_call_key(record: UsageRecord) -> CallKey:
    argument_names = sorted(map(_to_column_text, record.argument_names))[:_MAX_ARGUMENTS]
    deprecation_keys = sorted(
        [subject, _to_column_text(parameter), _to_column_text(value)]
        for subject, _, parameter, value in record.notice_keys
    )
    return CallKey(
        day=str(record.day),
        server=_to_column_text(record.server),
        kind=record.kind,
        tool=_to_column_text(record.tool),
        family=_to_column_text(record.family),
        version=_to_column_text(record.version),
        arguments=json.dumps(argument_names),
        deprecated=json.dumps(deprecation_keys),
        caller=_to_column_text(record.caller),
    )


def _to_notice_row(server: str, notice: Notice, day: date) -> NoticeRow:
    key_columns = map(_to_column_text, (server, *notice.key))
    # A result's text may quote an argument's value, so it is not stored.
    message = None if notice.source.startswith("result") else notice.message
    details = (notice.replacement, notice.sunset, notice.removed_in, message)
    detail_columns = (_to_column_text(detail) or None for detail in details)
    return NoticeRow._make([*key_columns, *detail_columns, str(day)])
