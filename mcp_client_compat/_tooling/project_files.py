"""List the files of a project, excluding third-party packages and the files that git ignores."""

import os
import stat
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from mcp_client_compat._tooling.reporter import Reporter

_EXCLUDED_DIRECTORY_NAMES = (".git", ".hg", "node_modules")
_GIT_TIMEOUT_SECONDS = 120
# Git sets these for a hook. They describe the hook's repository, which need not contain the scanned directory.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE")


class _GitError(Exception):
    """Git is not installed, timed out or failed."""


def iter_project_files(root: Path, reporter: Reporter) -> Iterator[str]:
    """Yield the regular files under the absolute path `root`, including those of submodules and nested repositories.

    Paths are strings, because creating a `Path` for a typical source file takes longer than searching the file.
    """
    if root.is_file():
        yield str(root)
        return
    try:
        relative_paths = _list_with_git(root, reporter)
    except _GitError as error:
        # Without git, a tracked file is indistinguishable from an ignored one, and skipping it could hide a use.
        reporter.log(f"Scanning ignored files too, because git cannot list {root}: {error}")
        relative_paths = set(_walk_directory(root))

    @cache
    def is_included(directory: Path) -> bool:
        return directory == root or (is_included(directory.parent) and not _is_excluded_directory(directory))

    names_by_directory: defaultdict[str, set[str]] = defaultdict(set)
    for relative_path in relative_paths:
        parent, _, name = relative_path.rstrip("/").rpartition("/")
        names_by_directory[parent].add(name)
    for parent in sorted(names_by_directory, key=lambda parent: parent.split("/")):
        if not is_included(root / parent):
            continue
        prefix = f"{root / parent}{os.sep}"
        for name in sorted(names_by_directory[parent] - {"."}):
            path = prefix + name
            file_mode = _get_file_mode(path)
            if stat.S_ISREG(file_mode):
                yield path
            elif stat.S_ISDIR(file_mode) and is_included(Path(path)):
                yield from iter_project_files(Path(path), reporter)  # Git lists a nested repository as one entry.


def _get_file_mode(path: str) -> int:
    """Return the mode of `path` without following a symlink, or 0 if there is none, as for a deleted tracked file."""
    try:
        return os.lstat(path).st_mode
    except OSError:
        return 0


def _is_excluded_directory(directory: Path) -> bool:
    return directory.name in _EXCLUDED_DIRECTORY_NAMES or (directory / "pyvenv.cfg").exists()


def _walk_directory(root: Path) -> Iterator[str]:
    for directory, subdirectories, file_names in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if not _is_excluded_directory(Path(directory, name))]
        yield from (Path(directory, name).relative_to(root).as_posix() for name in file_names)


def _list_with_git(root: Path, reporter: Reporter) -> set[str]:
    repository = next((directory for directory in (root, *root.parents) if (directory / ".git").exists()), None)
    if repository is None:
        return _list_without_repository(root, reporter)
    paths = _parse_paths(_run_git(root, reporter, "ls-files", "-z", "--cached", "--others", "--exclude-standard"))
    # If `root` itself is ignored, it is scanned anyway, because the user has named it.
    if root != repository and _run_git(root, reporter, "check-ignore", "--no-index", "--", str(root), max_status=1):
        paths |= _list_without_repository(root, reporter)
    return paths


def _list_without_repository(root: Path, reporter: Reporter) -> set[str]:
    """Apply only the `.gitignore` files under `root`, by treating it as the work tree of an empty repository."""
    with TemporaryDirectory() as git_directory:
        _run_git(root, reporter, "init", "--quiet", "--bare", "--template=", git_directory)
        options = (f"--git-dir={git_directory}", "--work-tree=.")
        output = _run_git(root, reporter, *options, "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore")
    return _parse_paths(output)


def _parse_paths(output: bytes) -> set[str]:
    return {os.fsdecode(name) for name in output.split(b"\0") if name}


def _run_git(directory: Path, reporter: Reporter, *arguments: str, max_status: int = 0) -> bytes:
    """Return git's standard output. Raises `_GitError` unless its exit status is between 0 and `max_status`."""
    try:
        result = subprocess.run(
            ["git", "-C", directory, "-c", "core.fsmonitor=", *arguments],  # A repository's fsmonitor runs a program.
            env={name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _GitError(error) from None
    diagnostics = result.stderr.decode(errors="replace").strip()
    if not 0 <= result.returncode <= max_status:
        raise _GitError(diagnostics or f"exit status {result.returncode}")
    if diagnostics:  # For example, a directory that git could not read.
        reporter.log(diagnostics)
    return result.stdout
