"""Snapshots of the tools, prompts, resource templates and instructions of live servers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from mcp_client_compat import Event, Status
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._catalog.exclusion_resolver import find_moved_exclusions
from mcp_client_compat._catalog.exclusions import create_records
from mcp_client_compat._catalog.locked_sample import LockedSample
from mcp_client_compat._catalog.lockfile import LockedServer, Lockfile
from mcp_client_compat._catalog.unused_settings import find_unused_settings
from mcp_client_compat._catalog_builder import build_catalog
from mcp_client_compat._config.settings import Settings, validate_settings
from mcp_client_compat._exceptions import CompatError, ConfigError, ListingError
from mcp_client_compat._migration.catalog_diff import find_redirect_cautions
from mcp_client_compat._migration.exclusion_search import find_exclusion_successors
from mcp_client_compat._protocol.errors import HTTP_STATUS_KEY, RequestError
from mcp_client_compat._protocol.wire import PROMPTS, TEMPLATES, TOOLS, Json, PrimitiveType, as_object
from mcp_client_compat._tooling.reporter import Reporter
from mcp_client_compat._tooling.runner import run_or_exit
from mcp_client_compat._tooling.servers import ServerTarget
from mcp_client_compat._utils.text import escape_and_truncate

# These import the SDK, which `--help` must not.
lazy from mcp_client_compat._compat import Compat
lazy from mcp_client_compat._middleware.middleware import Middleware
lazy from mcp_client_compat._upstream.endpoint import attach_stderr_handler

_MAX_STDERR_LINES = 20
_AUTHORIZATION_HINT = (
    "If the server takes a token, pass -H 'Authorization: Bearer ${TOKEN}', or set \"headers\" in its entry. "
    "If it uses OAuth, put mcp-remote in front of it: -- npx mcp-remote URL (see docs/servers.md)."
)


class SnapshotError(CompatError):
    """At least one server could not be listed."""


@dataclass(frozen=True)
class SnapshotFailure:
    """A server that could not be listed. The field names are keys in the output of `inspect --json`."""

    server: str | None
    error: str

    def __str__(self) -> str:
        return f"{self.server}: {self.error}" if self.server else self.error


@dataclass(frozen=True)
class ServerSnapshot:
    """The listings of one server, and the events that were emitted while they were fetched."""

    status: Status
    settings: Settings
    tools: Mapping[str, Definition]
    prompts: Mapping[str, Definition] | None
    """`None` if the server declares the capability but the listing failed. The same applies to `templates`."""
    templates: Mapping[str, Definition] | None
    instructions: str
    events: list[Event]
    lock_entry: LockedServer | None
    """The server's lock entry, with which `status` and `tool_catalog` were built."""
    tool_catalog: Catalog
    sample_records: list[LockedSample] | None = None
    """The records of the samples that were run. If `None`, `build_lock_entry` keeps the previous ones."""

    def to_catalog(self, locked: LockedServer) -> Catalog:
        """Return the tool catalog that results from the lock entry `locked`."""
        if locked is self.lock_entry:
            return self.tool_catalog
        return build_tool_catalog(self.tools, self.settings, locked, self.instructions)

    def build_listings_entry(self) -> LockedServer:
        """Return a lock entry that contains only the current listings."""

        def serialize_definitions(definitions: Mapping[str, Definition] | None) -> Any:
            if definitions is None:
                return None
            return {name: definition.data for name, definition in definitions.items()}

        return LockedServer(
            tools=serialize_definitions(self.tools),
            prompts=serialize_definitions(self.prompts),
            resource_templates=serialize_definitions(self.templates),
            instructions=self.instructions,
        )

    def build_lock_entry(self, previous: LockedServer | None) -> LockedServer:
        """Return the lock entry that replaces `previous`, preserving its adapted tools and its moved tools."""
        previous = previous or LockedServer(tools={})
        catalog = self.to_catalog(previous)
        # The runtime also excludes the successor of an excluded tool. An application may set `exclude` in Python, where
        # this command cannot read it, so the successor of every removed tool is recorded.
        removed_names = {*previous.tools, *previous.moved_tools} - self.tools.keys()
        search_successors = partial(find_exclusion_successors, catalog=catalog, today=get_utc_today())
        exclusions = find_moved_exclusions(
            catalog, previous.tool_definitions, previous.moved_tools, search_successors, removed_names
        )
        updated = self.build_listings_entry().model_copy(
            update={
                "moved_tools": create_records(exclusions, self.settings.exclude),
                "accepted_cautions": find_redirect_cautions(previous.tool_definitions, catalog),
                "samples": previous.samples if self.sample_records is None else self.sample_records,
            }
        )
        return updated.merge_previous(previous, catalog.resolved_adapters)

    def iter_setting_warnings(self) -> Iterator[str]:
        """Yield a sentence for each filter or adapter that matches nothing.

        Also yield one for each listed tool that is excluded because the lock records it as the successor of an excluded
        tool.
        """
        for unused in find_unused_settings(self.tool_catalog):
            problem = "has an item that offers no tool" if unused.setting == "include" else "has no effect"
            yield f"The setting {unused.setting} {problem} on {self.status.server}: {unused.reason}"
        for exclusion in self.tool_catalog.moved_exclusions:
            if exclusion.is_recorded and exclusion.tool in self.tools:
                yield f"On {self.status.server}, {exclusion.describe()}."

    def get_parameters_to_scan(self) -> dict[str, set[str]]:
        """Map the name of each tool and prompt to the names of its deprecated parameters."""
        names = {name: set[str]() for name in (*self.tools, *(self.prompts or ()))}
        for notice in self.status.notices:
            if notice.tool and notice.parameter:
                names.setdefault(notice.tool, set()).add(notice.parameter.rpartition(".")[2])
        return names

    def get_event_fields(self, event_name: str) -> list[Mapping[str, Any]]:
        """Return the fields of each `compat.{event_name}` event."""
        return [event.fields for event in self.events if event.name == f"compat.{event_name}"]


type SnapshotResult = ServerSnapshot | SnapshotFailure


def get_utc_today() -> date:
    return datetime.now(UTC).date()


def build_tool_catalog(
    tools: Mapping[str, Definition], settings: Settings, locked: LockedServer | None = None, instructions: str = ""
) -> Catalog:
    """Build the catalog of `tools` for the current UTC date."""
    return build_catalog(TOOLS, tools, settings, today=get_utc_today(), instructions=instructions, locked=locked)


def fetch_snapshots(
    servers: Sequence[ServerTarget], timeout: float, reporter: Reporter, lockfiles: Sequence[Lockfile] | None = None
) -> list[SnapshotResult]:
    """List `servers` concurrently, each within `timeout` seconds, and return the results in the same order.

    `lockfiles` has one item per server, and defaults to the files in their `lock` settings. The last lines that a
    failed server wrote to stderr are logged to `reporter`.
    """
    results: dict[int, SnapshotResult] = {}

    async def fetch_server(index: int, server: ServerTarget) -> None:
        stderr_tail = deque[str](maxlen=_MAX_STDERR_LINES)
        try:
            lockfile = lockfiles[index] if lockfiles else _read_configured_lockfile(server)
            with anyio.fail_after(timeout):
                results[index] = await _fetch_snapshot(
                    server, stderr_tail.append, lockfile, is_only_server=len(servers) == 1
                )
        except Exception as error:
            name = server.raw_settings.get("name")
            results[index] = SnapshotFailure(name, _describe_error(error, timeout))
            for line in stderr_tail:
                reporter.log(escape_and_truncate(f"[{name or 'server'}] {line}", 2000))

    async def fetch_all_servers() -> None:
        async with anyio.create_task_group() as task_group:
            for index, server in enumerate(servers):
                task_group.start_soon(fetch_server, index, server)

    run_or_exit(fetch_all_servers)
    return [results[index] for index in sorted(results)]


def raise_for_failures(results: Iterable[SnapshotResult]) -> None:
    """Raise `SnapshotError` if `results` contains a `SnapshotFailure`."""
    if messages := [str(result) for result in results if isinstance(result, SnapshotFailure)]:
        raise SnapshotError("; ".join(messages))


def _read_configured_lockfile(server: ServerTarget) -> Lockfile:
    path = server.raw_settings.get("lock")
    return Lockfile.read(Path(path)) if path and Path(path).exists() else Lockfile()


def _describe_error(error: Exception, timeout: float) -> str:
    if isinstance(error, TimeoutError):
        return f"no response within {timeout:g} seconds"
    if 401 in (_get_http_status(error), _get_http_status(error.__cause__)):
        return f"{error}. {_AUTHORIZATION_HINT}"
    return str(error) or type(error).__name__


def _get_http_status(error: BaseException | None) -> object:
    """Return the HTTP status in the JSON-RPC error data of an SDK error or a `RequestError`, if there is one."""
    data = getattr(error, "data", None) or as_object(getattr(error, "error", None)).get("data")
    return as_object(data).get(HTTP_STATUS_KEY)


async def _fetch_snapshot(
    server: ServerTarget, on_stderr: Callable[[str], object], lockfile: Lockfile, *, is_only_server: bool
) -> ServerSnapshot:
    if isinstance(server.config, ConfigError):
        raise server.config
    events: list[Event] = []
    compat = Compat(**to_command_settings(server.raw_settings), on_event=events.append)
    async with compat.connect(attach_stderr_handler(server.config.server, on_stderr), headers=server.config.headers):
        (middleware,) = compat._registry.list_middlewares()
        prompts = await _fetch_optional_definitions(middleware, PROMPTS)
        templates = await _fetch_optional_definitions(middleware, TEMPLATES)
        try:
            tools = (await middleware.fetch_catalog(TOOLS)).definitions
        except RequestError as error:
            raise ListingError(f"tools/list failed: {error}") from error
        settings = validate_settings(server.raw_settings)
        instructions = middleware.handshake.instructions
        # Look for the lock entry under the configured name, and then under the name that the server reports.
        key = lockfile.find_server_key(middleware.server, allow_single=is_only_server)
        key = key or lockfile.find_server_key(middleware.handshake.server_name)
        locked = None if key is None or key in server.sibling_names else lockfile.servers[key]
        catalog = build_tool_catalog(tools, settings, locked, instructions)
        status = middleware.get_status(catalog)
        return ServerSnapshot(status, settings, tools, prompts, templates, instructions, events, locked, catalog)


async def _fetch_optional_definitions(
    middleware: Middleware, primitive_type: PrimitiveType
) -> Mapping[str, Definition] | None:
    """Return the definitions of `primitive_type`: empty if the server lacks the capability, `None` if listing fails."""
    if not middleware.handshake.has_capability(primitive_type.capability):
        return {}
    try:
        return (await middleware.fetch_catalog(primitive_type)).definitions
    except RequestError, ListingError:  # Many servers declare the capability without implementing the method.
        return None


def to_command_settings(settings: Json) -> Json:
    """Return `settings` for a command's connection: no usage file, no lockfile, no `offer` and no required tool."""
    tools = {
        name: {**policy, "required": False} if isinstance(policy, dict) else policy
        for name, policy in as_object(settings.get("tools")).items()
    }
    return {**settings, "tools": tools, "lock": None, "usage": None, "offer": None}
