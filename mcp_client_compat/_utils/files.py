"""Whole-file reads, atomic writes and inter-process locks. Failures raise `ConfigError` with the path."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

lazy from filelock import SoftFileLock, Timeout  # Lazy, because only commands write these files.

from mcp_client_compat._exceptions import ConfigError

_MUTEX_TIMEOUT_SECONDS = 30


def read_json(path: Path, description: str) -> object:
    """Parse the JSON file at `path`. `description` names the file's type in error messages."""
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot read the {description} {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"the {description} {path} is damaged, or is not JSON: {error}") from None


@contextmanager
def lock_files(paths: Iterable[Path], description: str) -> Iterator[None]:
    """Hold an inter-process mutex on each of `paths`, for a read-modify-write cycle. Not reentrant.

    The mutex is a marker file in the same directory, so it is shared by all users and containers that can write there.
    It is deleted on release, or by the next process if its owner was killed.
    """
    with ExitStack() as stack:
        for resolved_path in sorted({path.resolve() for path in paths}):  # A fixed order prevents deadlock.
            marker = resolved_path.with_name(f".{resolved_path.name}.mutex")
            try:
                resolved_path.parent.stat()  # `filelock` would create a missing directory.
                stack.enter_context(SoftFileLock(marker, timeout=_MUTEX_TIMEOUT_SECONDS))
            except Timeout:
                raise ConfigError(
                    f"another process has been writing the {description} {resolved_path} for {_MUTEX_TIMEOUT_SECONDS} "
                    f"seconds; if none is running, delete {marker}"
                ) from None
            except OSError as error:
                raise ConfigError(f"cannot write the {description} {resolved_path}: {error.strerror}") from None
        yield


def replace_files(contents: Mapping[Path, bytes], description: str) -> None:
    """Replace all files in `contents` or none, preserving their modes and any symbolic links to them.

    All contents are on disk before the first rename, and a failed or interrupted rename restores the earlier files.
    The renames are atomic and follow the order of `contents`, so a killed process may replace only the first files.
    """
    try:
        with ExitStack() as cleanup, ExitStack() as rollback:
            staged_files = {}
            backups = {}
            for index, (path, content) in enumerate(contents.items(), 1):
                staged_files[path] = cleanup.enter_context(_stage_file(path.resolve(), content))
                if index < len(contents) and path.exists():  # The last rename is never rolled back.
                    backups[path] = cleanup.enter_context(_stage_file(path.resolve(), path.read_bytes()))
            for path, staged_file in staged_files.items():
                target = staged_file.replace(path.resolve())
                if path in backups:
                    rollback.callback(backups[path].replace, target)
                elif path != next(reversed(staged_files)):
                    rollback.callback(target.unlink)
            rollback.pop_all()
    except OSError as error:
        raise ConfigError(f"cannot write the {description} {path}: {error.strerror}") from None


@contextmanager
def _stage_file(target: Path, content: bytes) -> Iterator[Path]:
    """Write `content` to a temporary file beside `target`, with the mode of `target`, and yield its path.

    The file is deleted on exit, unless it has been renamed.
    """
    temporary_file = target.with_name(f".{target.name}.{uuid4().hex}")
    try:
        with temporary_file.open("xb") as stream:
            with suppress(FileNotFoundError):  # Before the write, because `content` can contain secrets.
                shutil.copymode(target, temporary_file)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        yield temporary_file
    finally:
        with suppress(OSError):
            temporary_file.unlink()


def write_atomically(path: Path, content: bytes, description: str) -> None:
    """Replace the file at `path` with `content`, as `replace_files` does."""
    replace_files({path: content}, description)
