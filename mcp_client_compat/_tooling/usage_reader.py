"""Aggregation of usage files. SQLite sums the rows, so memory use does not grow with the number of days."""

import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from mcp_client_compat._deprecation.notice import Notice, NoticeKey
from mcp_client_compat._diff.change import Change
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._telemetry import usage_file
from mcp_client_compat._telemetry.usage_file import CallKey, NoticeRow, UsageFileError

_READ_TIMEOUT_SECONDS = 10.0
_USAGE_FILE_SUFFIXES = (".db", ".sqlite", ".sqlite3")

_KEY_COLUMNS = ", ".join(CallKey._fields[1:])
_KEY_COLUMNS_WITHOUT_CALLER = ", ".join(CallKey._fields[1:-1])
_SELECT_NEXT_DAY = "SELECT min(day) FROM calls WHERE day > ?"
_CREATE_TOTALS = (
    f"CREATE TEMP TABLE totals ({_KEY_COLUMNS}, calls, errors, recent, day, PRIMARY KEY ({_KEY_COLUMNS})) WITHOUT ROWID"
)
_UPSERT_DAY_TOTALS = f"""INSERT INTO totals
    SELECT {_KEY_COLUMNS}, calls, errors, calls * :is_recent, day FROM calls WHERE day = :day
    ON CONFLICT ({_KEY_COLUMNS}) DO UPDATE SET calls = calls + excluded.calls, errors = errors + excluded.errors,
    recent = recent + excluded.recent, day = excluded.day"""
_SELECT_DAY_CALLS = (
    f"SELECT {_KEY_COLUMNS_WITHOUT_CALLER}, sum(calls) FROM calls WHERE day = ? GROUP BY {_KEY_COLUMNS_WITHOUT_CALLER}"
)


@dataclass(frozen=True, slots=True)
class UsageTotal:
    """The call counts for one `CallKey`, summed over all days."""

    server: str
    kind: str
    tool: str
    family: str
    version: str
    argument_names: list[str]
    used_deprecations: list[list[str]]
    """`[subject, parameter, value]` for each deprecated parameter or value that the calls passed."""
    caller: str = ""
    call_count: int = 0
    error_count: int = 0
    recent_call_count: int = 0
    last_day: str = ""

    @classmethod
    def from_row(cls, row: tuple[Any, ...]) -> Self:
        server, kind, tool, family, version, arguments, deprecated, *rest = row
        return cls(server, kind, tool, family, version, json.loads(arguments), json.loads(deprecated), *rest)

    @property
    def is_adapter_call(self) -> bool:
        """Whether this total counts an adapter's calls. Those are also counted under the adapter's target tool."""
        return self.kind == usage_file.ADAPTER_KIND

    def matches_notice(self, notice: Notice) -> bool:
        """Return whether these calls use the contract that `notice` deprecates.

        Calls that predate a parameter's notice are matched by their argument names.
        """
        if notice.tool is None:
            return not self.is_adapter_call
        if notice.parameter is None:
            return self.kind == notice.subject
        was_recorded_as_deprecated = [notice.subject, notice.parameter, notice.value or ""] in self.used_deprecations
        return not self.is_adapter_call and (
            was_recorded_as_deprecated or (notice.value is None and notice.parameter in self.argument_names)
        )

    def is_affected_by(self, change: Change) -> bool:
        """Return whether `change` can affect these calls, judging by their argument names."""
        if not change.rule.startswith("input") or not change.path:
            return True
        # A change such as a new required parameter affects the calls that omit it. Only top-level names are recorded.
        if change.rule_spec.affects_omitted_argument and "." not in change.path:
            return change.path not in self.argument_names
        return change.path in self.argument_names or change.path.partition(".")[0] in self.argument_names


def count_calls_by(totals: Iterable[UsageTotal], field: str, *, recent: bool = False) -> dict[str, int]:
    """Sum the calls in `totals` by the attribute `field`, in descending order. `recent` excludes older calls."""
    call_counts = Counter[str]()
    for total in totals:
        calls = total.recent_call_count if recent else total.call_count
        if calls:
            call_counts[getattr(total, field)] += calls
    return dict(call_counts.most_common())


@dataclass
class TrackedNotice:
    """A notice or an adapter, and the calls that depended on it."""

    server: str
    notice: Notice
    first_seen: date
    last_seen: date
    daily_calls: Counter[date] = field(default_factory=Counter)


class UsageHistory:
    """The merged contents of the usage files in `paths`. Calls on or after `recent_from` also count as recent."""

    def __init__(self, paths: Iterable[Path], recent_from: date = date.max) -> None:
        self.totals: dict[tuple[str, str], list[UsageTotal]] = defaultdict(list)
        """Keyed by `(server, tool)`."""
        self.connected_days: dict[str, set[date]] = defaultdict(set)
        """Maps each server to the days on which a connection to it was open."""
        self.tracked_notices: dict[tuple[str, str | None], dict[NoticeKey, TrackedNotice]] = defaultdict(dict)
        """Keyed by `(server, tool)`."""
        self._recent_from = recent_from
        self._notices_by_call_key: dict[tuple[str, ...], list[TrackedNotice]] = {}
        with TemporaryDirectory() as directory:
            copy_paths = {path: Path(directory, f"{index}.db") for index, path in enumerate(_find_usage_files(paths))}
            files = [path for path, copy_path in copy_paths.items() if _copy_database(path, copy_path)]
            # Read all notices first, because a notice and its calls may be in different files.
            for read in (self._read_notices, self._read_calls):
                for path in files:
                    with _open_for_reading(path, copy_paths[path]) as database:
                        read(database)

    def get_server_totals(self, server: str) -> list[UsageTotal]:
        return [total for (name, _), totals in self.totals.items() if name == server for total in totals]

    def _read_notices(self, database: sqlite3.Connection) -> None:
        for *row, first_seen in database.execute("SELECT * FROM notices").fetchall():
            tracked = _parse_notice_row(NoticeRow._make(row), date.fromisoformat(first_seen))
            merged = self.tracked_notices[tracked.server, tracked.notice.tool].setdefault(tracked.notice.key, tracked)
            merged.first_seen = min(merged.first_seen, tracked.first_seen)
            if tracked.last_seen > merged.last_seen:
                merged.notice = tracked.notice
                merged.last_seen = tracked.last_seen
        for day, server in database.execute("SELECT day, server FROM connected").fetchall():
            self.connected_days[server].add(date.fromisoformat(day))

    def _read_calls(self, database: sqlite3.Connection) -> None:
        database.execute(_CREATE_TOTALS)
        stored_day = ""
        while stored_day := database.execute(_SELECT_NEXT_DAY, [stored_day]).fetchall()[0][0]:
            day = date.fromisoformat(stored_day)
            database.execute(_UPSERT_DAY_TOTALS, {"day": stored_day, "is_recent": day >= self._recent_from})
            for row in database.execute(_SELECT_DAY_CALLS, [stored_day]).fetchall():
                self._add_daily_calls(day, call_key=row[:-1], calls=row[-1])
        for total in map(UsageTotal.from_row, database.execute("SELECT * FROM totals")):
            self.totals[total.server, total.tool].append(total)

    def _add_daily_calls(self, day: date, call_key: tuple[str, ...], calls: int) -> None:
        """Add `calls` on `day` to each notice that matches `call_key`, a `CallKey` without its day and caller."""
        if call_key not in self._notices_by_call_key:
            total = UsageTotal.from_row(call_key)
            candidates = (
                *self.tracked_notices[total.server, total.tool].values(),
                *self.tracked_notices[total.server, None].values(),
            )
            self._notices_by_call_key[call_key] = [
                tracked for tracked in candidates if total.matches_notice(tracked.notice)
            ]
        server = call_key[0]
        self.connected_days[server].add(day)
        for tracked in self._notices_by_call_key[call_key]:
            tracked.daily_calls[day] += calls


def _find_usage_files(paths: Iterable[Path]) -> list[Path]:
    """Expand the files and directories in `paths` to distinct files. Raise `ConfigError` if a path yields none."""
    files: dict[Path, Path] = {}
    for path in paths:
        if path.is_dir():
            candidates = sorted(child for child in path.rglob("*") if child.suffix in _USAGE_FILE_SUFFIXES)
            location = f"in {path} (with a name that ends in {', '.join(_USAGE_FILE_SUFFIXES)})"
        else:
            candidates = [path]
            location = f"at {path}"
        matches = {candidate.resolve(): candidate for candidate in candidates if candidate.is_file()}
        if not matches:
            raise ConfigError(f"there is no usage file {location}")
        files |= matches
    return list(files.values())


def _copy_database(path: Path, copy_path: Path) -> bool:
    """Copy the usage file at `path` to `copy_path` in one transaction. Return `False` if the file is empty.

    A reader blocks writers. Copying the pages is much faster than aggregating the rows, so no writer times out.
    """
    with _open_for_reading(path) as database:
        database.execute("BEGIN")
        if usage_file.is_empty(database):
            return False
        with closing(sqlite3.connect(copy_path)) as copy:
            copy.execute("PRAGMA synchronous = OFF")
            database.backup(copy)
    return True


@contextmanager
def _open_for_reading(path: Path, copy_path: Path | None = None) -> Iterator[sqlite3.Connection]:
    """Open the usage file at `path`, or its `copy_path` if given. Errors name `path`."""
    try:
        with closing(usage_file.open_database(copy_path or path, timeout=_READ_TIMEOUT_SECONDS)) as database:
            yield database
    except (sqlite3.Error, UsageFileError, ValueError, TypeError) as error:
        raise ConfigError(f"cannot read the usage file {path}: {error}") from None


def _parse_notice_row(row: NoticeRow, first_seen: date) -> TrackedNotice:
    subject: Any = row.subject
    sunset = date.fromisoformat(row.sunset) if row.sunset else None
    location = (row.tool or None, row.parameter or None, row.value if subject == "value" else None)
    notice = Notice(subject, *location, row.replacement, sunset, row.removed_in, message=row.message)
    return TrackedNotice(row.server, notice, first_seen, date.fromisoformat(row.last_seen))
