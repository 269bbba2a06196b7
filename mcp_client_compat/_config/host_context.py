"""Identifying the host and the workspace of a host file, and loading the host's policy files.

A host file lists the servers of an MCP host. A policy file can disable those servers or deny their tools.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mcp_client_compat._config.host_document import HostDocument, PolicyVariable, read_document
from mcp_client_compat._config.host_formats import HOST_FILE_FORMATS, HostFileFormat
from mcp_client_compat._config.variables import expand_home
from mcp_client_compat._protocol.wire import as_object


@dataclass(frozen=True)
class HostContext:
    """A host file together with the host, the directories and the policy files that apply to it."""

    host: HostFileFormat | None
    """`None` if the host file is not at a path that a host reads."""
    workspace: Path
    plugin_root: Path
    host_file_documents: list[HostDocument]
    """The host file, followed by any entries of its `projects` object that apply to the workspace."""
    policy_documents: list[HostDocument]
    """`host_file_documents` and the host's policy files, in ascending precedence."""


def load_context(path: Path, content: bytes | None = None) -> HostContext:
    """Read the host file at `path`, or `content` in its place, and the policy files of that path's host."""
    document = read_document(path, "the host file", content)
    path = Path(os.path.abspath(path))  # noqa: PTH100  # `resolve` would follow a symlink out of the workspace.
    # `root` is the project's or plugin's directory: `/app` for both `/app/.mcp.json` and `/app/.cursor/mcp.json`.
    root = path.parent.parent if path.parent.name.startswith(".") else path.parent
    host, workspace = _detect_host(path, root)
    plugin_paths = []
    if host and host.plugin_files:
        manifest = root / host.plugin_files[0]
        if manifest == path or (root == path.parent and manifest.is_file()):
            plugin_paths = [match for pattern in host.plugin_files for match in sorted(root.glob(pattern))]
            workspace = Path.cwd()  # A plugin is installed outside the workspace in which it runs.
    directories = _list_project_directories(workspace)
    # The host file keeps its precedence if it is also one of the policy files. Otherwise it comes last.
    sources = [*plugin_paths, *(_find_policy_sources(host, path, directories) if host else ()), path]
    documents = [document if source == path else _read_policy(source) for source in dict.fromkeys(sources)]
    return HostContext(
        host,
        workspace,
        root,
        _add_project_sections(document, directories),
        [section for loaded in documents for section in _add_project_sections(loaded, directories)],
    )


def _detect_host(path: Path, root: Path) -> tuple[HostFileFormat | None, Path]:
    """Return the host that reads `path`, and the workspace directory.

    The workspace of a user-level file, such as `~/.cursor/mcp.json`, is the current directory.
    """
    candidates = [(host, _expand_path(template)) for host in HOST_FILE_FORMATS for template in host.server_files]
    # An absolute path is a user-level or system-level file.
    for host, candidate in candidates:
        if _matches_path(path, candidate):
            return host, Path.cwd()
    # A relative path, such as `.cursor/mcp.json`, is in a workspace. The longest one that ends `path` applies.
    for host, candidate in sorted(candidates, key=lambda pair: -len(pair[1].parts)):
        if candidate.parts and path.parts[-len(candidate.parts) :] == candidate.parts:
            return host, path.parents[len(candidate.parts) - 1]
    is_user_level = root != path.parent and root == Path.home()  # Such as `~/.unknown-host/mcp.json`.
    return None, Path.cwd() if is_user_level else root


def _matches_path(path: Path, pattern: Path) -> bool:
    """Return whether `path` matches `pattern`, whose file name may be a glob."""
    return path.parent == pattern.parent and path.match(pattern.name)


def _expand_path(template: str) -> Path:
    """Expand `~` and each `${NAME:-default}`. As in a shell, an empty variable selects the default."""
    text = re.sub(r"\$\{(\w+):-([^}]*)\}", lambda match: os.environ.get(match[1]) or match[2], template)
    return expand_home(text)


def _list_project_directories(workspace: Path) -> list[Path]:
    """Return the directories from the root of the repository, if there is one, down to `workspace`."""
    ancestors = [workspace, *workspace.parents]
    root_index = next((index for index, path in enumerate(ancestors) if os.path.lexists(path / ".git")), 0)
    return ancestors[root_index::-1]


def _find_policy_sources(
    host: HostFileFormat, host_file: Path, directories: list[Path]
) -> Iterator[Path | PolicyVariable]:
    for source in host.policy_sources:
        if isinstance(source, PolicyVariable):
            yield source
            continue
        for directory in directories:
            slug = re.sub(r"[^A-Za-z0-9]+", "-", str(directory)).strip("-")
            pattern = directory / _expand_path(source.replace("{project_slug}", slug))
            paths = sorted(pattern.parent.glob(pattern.name)) if "*" in source else [pattern]
            if "*" in source and source in host.server_files:  # Codex's profiles, of which only one is active.
                paths = [path for path in paths if path == host_file]
            yield from filter(os.path.isfile, paths)


def _read_policy(source: Path | PolicyVariable) -> HostDocument:
    return read_document(source, "the host's policy file") if isinstance(source, Path) else source.read_document()


def _add_project_sections(document: HostDocument, directories: list[Path]) -> list[HostDocument]:
    """Return `document` and its `projects` entries for `directories`, where Claude Code stores its local scope."""
    projects = {Path(key): as_object(value) for key, value in as_object(document.get_value("projects")).items()}
    keys = dict.fromkeys(path for directory in directories for path in (directory, directory.resolve()))
    return [document, *(HostDocument(document.path, projects[key]) for key in keys if key in projects)]
