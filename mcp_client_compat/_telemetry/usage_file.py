"""The format of the usage file: daily counts in SQLite."""

import sqlite3
from pathlib import Path
from typing import NamedTuple

FORMAT = 1
ADAPTER_KIND = "adapter"
"""The `calls.kind` and `notices.subject` of an adapter's rows. Their `tool` column holds the adapter's key."""
_APPLICATION_ID = 0x4D435043  # "MCPC"


class UsageFileError(Exception):
    """The file is not a usage file that this release can use."""


class CallKey(NamedTuple):
    """The primary key of the `calls` table. The field names are the column names.

    It contains no argument values, except for enum values that the server has deprecated.
    """

    day: str
    server: str
    kind: str
    """What was called: a tool, a prompt, a resource or an adapter. `tool` holds its name for every kind."""
    tool: str
    family: str
    version: str
    arguments: str
    """A JSON array of argument names."""
    deprecated: str
    """A JSON array of `[subject, parameter, value]`, one for each deprecation notice that affected the calls."""
    caller: str


class NoticeRow(NamedTuple):
    """A row of the `notices` table, without `first_seen`. The first five fields are the primary key."""

    server: str
    subject: str
    tool: str
    parameter: str
    value: str
    replacement: str | None
    sunset: str | None
    removed_in: str | None
    message: str | None
    last_seen: str


_NOTICE_KEY_LENGTH = 5
_CALL_KEY_COLUMNS = ", ".join(CallKey._fields)
_NOTICE_KEY_COLUMNS = ", ".join(NoticeRow._fields[:_NOTICE_KEY_LENGTH])
_NOTICE_ASSIGNMENTS = ", ".join(f"{name} = excluded.{name}" for name in NoticeRow._fields[_NOTICE_KEY_LENGTH:])
_SCHEMA = (
    f"CREATE TABLE calls ({_CALL_KEY_COLUMNS}, calls INTEGER, errors INTEGER, "
    f"PRIMARY KEY ({_CALL_KEY_COLUMNS})) WITHOUT ROWID",
    f"CREATE TABLE notices ({', '.join(NoticeRow._fields)}, first_seen, "
    f"PRIMARY KEY ({_NOTICE_KEY_COLUMNS})) WITHOUT ROWID",
    "CREATE TABLE connected (day, server, PRIMARY KEY (day, server)) WITHOUT ROWID",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
# One statement reads one snapshot, even while another process creates the tables.
_READ_HEADER = """SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_master)
    FROM pragma_application_id, pragma_user_version"""
UPSERT_CALLS = f"""INSERT INTO calls VALUES ({"?, " * len(CallKey._fields)}?, ?)
    ON CONFLICT ({_CALL_KEY_COLUMNS}) DO UPDATE SET calls = calls + excluded.calls, errors = errors + excluded.errors"""
UPSERT_NOTICE = f"""INSERT INTO notices VALUES ({"?, " * len(NoticeRow._fields)}?)
    ON CONFLICT ({_NOTICE_KEY_COLUMNS}) DO UPDATE SET {_NOTICE_ASSIGNMENTS}"""
INSERT_CONNECTED = "INSERT OR IGNORE INTO connected VALUES (?, ?)"


def open_database(path: Path, *, timeout: float) -> sqlite3.Connection:
    """Open the database at `path` in autocommit mode. `timeout` limits each wait for a lock, in seconds."""
    # Readers also need write access, to roll back the journal of a process that was killed mid-transaction.
    # Pass a path and not a URI, because SQLite rejects the URI of a file on a Windows share.
    return sqlite3.connect(path.absolute(), timeout=timeout, isolation_level=None)


def is_empty(database: sqlite3.Connection) -> bool:
    """Return whether `database` is uninitialized.

    Raise `UsageFileError` if it belongs to another application or has an unsupported format version.
    """
    ((application_id, version, has_tables),) = database.execute(_READ_HEADER).fetchall()
    if application_id != _APPLICATION_ID:
        if application_id or has_tables:
            raise UsageFileError("the database belongs to another program")
        return True
    if version != FORMAT:
        raise UsageFileError(f"the file has format {version}, and this release reads format {FORMAT}; upgrade")
    return False


def create_tables(database: sqlite3.Connection) -> None:
    for statement in _SCHEMA:
        database.execute(statement)
