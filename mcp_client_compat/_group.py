"""`CompatGroup`, which exposes several servers through one `list_tools` and `call_tool`."""

import math
import os
import sys
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import anyio
import anyio.lowlevel

from mcp_client_compat._compat import Compat
from mcp_client_compat._config.host_file import ServerConfig, read_host_file
from mcp_client_compat._config.settings_file import SettingsFile
from mcp_client_compat._exceptions import ConfigError, ConnectionFailed, NameCollision, UnknownTool
from mcp_client_compat._middleware.middleware import CacheMode
from mcp_client_compat._middleware.status import Status
from mcp_client_compat._protocol.errors import HTTP_STATUS_KEY
from mcp_client_compat._protocol.tool_names import (
    PREFIX_SEPARATOR,
    build_prefixes,
    format_prefixed_name,
    may_have_digest,
    to_model_tool_name,
)
from mcp_client_compat._protocol.wire import Json, as_object
from mcp_client_compat._sdk.differences import SdkError, require_sdk_v2
from mcp_client_compat._sdk.types import CallToolResult, ListToolsResult, Tool
from mcp_client_compat._upstream.endpoint import attach_stderr_handler
from mcp_client_compat._utils.backoff import Backoff
from mcp_client_compat._utils.tasks import open_background_tasks
from mcp_client_compat._utils.text import escape_and_truncate, format_suggestion

if TYPE_CHECKING:
    from mcp_client_compat._sdk.types import Client
    from mcp_client_compat._upstream.endpoint_factory import Server

_DEFAULT_TIMEOUT_SECONDS = 30.0
_RECONNECT_WAIT_SECONDS = 2.0
"""The maximum time that a request waits for the next connection attempt to a failed server."""
_MAX_STDERR_LINE_LENGTH = 10_000


class _ServerTool(NamedTuple):
    """A tool by its server's name in the group and its unprefixed name."""

    server: str
    tool: str


class _GroupMember:
    """One server of a group, with its client or the error that prevents its use."""

    def __init__(
        self, name: str, config: ServerConfig | ConfigError, compat: Compat, timeout: float, options: Json
    ) -> None:
        self.name = name
        self.compat = compat
        self._config = config
        self._timeout = timeout
        self._connect_options = options
        self.client: Client | None = None
        self.error: Exception | None = None
        self.tool_names: set[str] = set()
        """The tool names in the server's last listing."""
        self._backoff = Backoff(compat._registry.emitter.monotonic_clock)
        self._backoff_scope: anyio.CancelScope | None = None
        """The scope of the sleep before the next connection attempt, or `None` outside that sleep."""
        self._attempt_done: anyio.Event | None = None
        """Set once the running or next connection attempt has succeeded or failed."""

    async def run_connection(self, first_attempt_done: anyio.Event) -> None:
        """Connect with backoff, and hold the connection until cancelled.

        Each member has its own task, because a connection must be closed in the task that opened it.
        """
        self.error = None
        self._attempt_done = first_attempt_done
        self._backoff.attempt_count = 0
        while True:  # Cancelled when the group closes. An established connection reconnects by itself.
            try:
                await self._connect(self._attempt_done)
            except Exception as error:
                self._record_failure(error)
            finally:
                self.client = None
                self._attempt_done.set()
            if not self._can_retry:
                return
            self._backoff.record_attempt()
            self._attempt_done = anyio.Event()
            with anyio.CancelScope() as self._backoff_scope:
                await anyio.sleep(self._backoff.get_remaining_delay())
            self._backoff_scope = None

    async def _connect(self, attempt_done: anyio.Event) -> None:
        if isinstance(config := self._config, ConfigError):
            raise config
        server = attach_stderr_handler(config.server, self._print_stderr)
        options: Json = {"headers": config.headers, **self._connect_options}
        with anyio.move_on_after(self._timeout) as connect_scope:
            async with self.compat.connect(server, **options) as self.client:
                connect_scope.deadline = math.inf  # The timeout applies only to connecting.
                self.error = None
                attempt_done.set()
                await anyio.sleep_forever()
        raise ConnectionFailed(f"the server did not connect within {self._timeout:g} seconds")

    def _print_stderr(self, line: str) -> None:
        # One write for each line, because every member calls this from its own thread.
        print(escape_and_truncate(f"[{self.name}] {line}", _MAX_STDERR_LINE_LENGTH) + "\n", end="", file=sys.stderr)

    @property
    def _can_retry(self) -> bool:
        if isinstance(self._config, ConfigError) or isinstance(self.error, ConfigError):
            return False
        # A transport instance, unlike a URL or a command, cannot be opened again.
        is_single_use = isinstance(self._config.server, AbstractAsyncContextManager)
        return self.compat._registry.settings.reconnect and not is_single_use

    async def _wait_for_imminent_attempt(self) -> None:
        """Wait for the next connection attempt if it is about to start.

        An attempt that is already running is not awaited, because it may hang until its timeout.
        """
        if self._backoff_scope is None or self._attempt_done is None:
            return
        delay = self._backoff.get_remaining_delay()
        if delay < _RECONNECT_WAIT_SECONDS / 2:  # Leave at least half of the wait for the attempt itself.
            # The sleep may end later than `delay`, which is measured by the `clock` setting.
            self._backoff_scope.deadline = anyio.current_time() + delay
            with anyio.move_on_after(_RECONNECT_WAIT_SECONDS):
                await self._attempt_done.wait()

    def _record_failure(self, error: Exception) -> None:
        if self.error is None:
            message = f"{type(error).__name__}: {error}"
            self.compat._registry.emitter.emit("server_failed", "error", self.name, error=message)
        self.error = error

    async def list_tools(self) -> list[Tool]:
        """Return the server's tools. On an error, store it in `self.error` and return no tools."""
        await self._wait_for_imminent_attempt()
        if self.client is None:
            return []
        try:
            with anyio.move_on_after(self._timeout) as list_scope:
                # A cached listing would not show whether the credentials are valid again.
                cache_mode: CacheMode = "refresh" if _is_unauthorized(self.error) else "use"
                tools: list[Tool] = (await self.client.list_tools(cache_mode=cache_mode)).tools
            if list_scope.cancelled_caught:
                raise TimeoutError(f"the server did not list its tools within {self._timeout:g} seconds")
        except Exception as error:
            self._record_failure(error)
            return []
        self.error = None
        self.tool_names = {tool.name for tool in tools}
        return tools

    async def call_tool(self, name: str, arguments: Json | None, **options: Any) -> CallToolResult:
        await self._wait_for_imminent_attempt()
        if self.client is None:
            await anyio.lowlevel.checkpoint()  # A retry loop must not starve the task that reconnects.
            reason = self.error or "the group is not open"
            raise ConnectionFailed(f"the server {self.name!r} is not connected: {reason}") from self.error
        try:
            result = await self.client.call_tool(name, arguments, **options)
        except SdkError as error:
            if _is_unauthorized(error):
                self._record_failure(error)
            raise
        if _is_unauthorized(self.error):
            self.error = None
        return result


def _is_unauthorized(error: Exception | None) -> bool:
    return isinstance(error, SdkError) and as_object(error.error.data).get(HTTP_STATUS_KEY) == 401


class CompatGroup:
    """Offers the tools of several servers as `server__tool`. Use it with `async with`. Needs mcp 2.3 or later.

    If a server fails, only its tools are removed. `failures` holds the error, and the connection is retried.

    Args:
        servers: Anything that `Compat.connect` takes, by name.
        policies: A `Compat` for some or all of those names.
        timeout: Seconds to wait for each server to connect, and to list its tools.
        options: Passed to each `Compat.connect`.
    """

    def __init__(
        self,
        servers: Mapping[str, Server],
        policies: Mapping[str, Compat] | None = None,
        *,
        timeout: float = _DEFAULT_TIMEOUT_SECONDS,
        **options: Any,
    ) -> None:
        require_sdk_v2("CompatGroup")
        policies = policies or {}
        if unknown_names := sorted(policies.keys() - servers.keys()):
            raise ConfigError(
                f"the policy for {unknown_names[0]!r} has no server; {format_suggestion(unknown_names[0], servers)}"
            )
        self._members = {
            name: _GroupMember(
                name,
                server if isinstance(server, ServerConfig | ConfigError) else ServerConfig(server),
                policies.get(name) or Compat(name=name),
                timeout,
                options,
            )
            for name, server in sorted(servers.items())
        }
        self._prefixes = build_prefixes(servers)
        self._tools_by_prefixed_name: dict[str, _ServerTool] = {}
        """The tools in the last listing."""
        self._stack = AsyncExitStack()

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        config: str | os.PathLike[str] | None = None,
        *,
        timeout: float = _DEFAULT_TIMEOUT_SECONDS,
        **overrides: Any,
    ) -> Self:
        """Read servers from a host file, such as `mcp.json`, and their policies from the settings file `config`.

        `overrides` are settings for every server, such as `on_event`.
        """
        settings_file = SettingsFile.read(config) if config else None
        servers, settings = read_host_file(path, settings_file, overrides)
        policies = {name: Compat(**values) for name, values in settings.items()}
        if settings_file and policies:
            emitter = next(iter(policies.values()))._registry.emitter  # Every member has the same `on_event`.
            for name in sorted(settings_file.servers.keys() - servers.keys()):
                reason = f"{path} has no such enabled server"
                emitter.emit("idle_setting", "warning", name, setting=f"servers.{name}", reason=reason)
        return cls(cast(Mapping[str, "Server"], servers), policies, timeout=timeout)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            tasks = await stack.enter_async_context(open_background_tasks())
            first_attempts = {name: anyio.Event() for name in self._members}
            for name, member in self._members.items():
                tasks.start_soon(member.run_connection, first_attempts[name])
            for attempt_done in first_attempts.values():
                await attempt_done.wait()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(
        self, exc_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        return await self._stack.__aexit__(exc_type, error, traceback)

    @property
    def failures(self) -> dict[str, Exception]:
        """The error of each server that is currently unavailable, by server name."""
        return {name: member.error for name, member in self._members.items() if member.error}

    def status(self) -> dict[str, Status]:
        """Return an immutable snapshot of each working connection, by server name."""
        return {
            name: statuses[-1]
            for name, member in self._members.items()
            if member.client and not member.error and (statuses := member.compat.status())
        }

    def reselect(self) -> None:
        """Call `Compat.reselect` for each server."""
        for member in self._members.values():
            member.compat.reselect()

    async def list_tools(self) -> ListToolsResult:
        """Return the tools of all servers, sorted by name. Raises `NameCollision` if two prefixed names are equal."""
        listings: dict[str, list[Tool]] = {name: [] for name in self._members}

        async def fetch_listing(member: _GroupMember) -> None:
            listings[member.name] = await member.list_tools()

        async with anyio.create_task_group() as tasks:
            for member in self._members.values():
                tasks.start_soon(fetch_listing, member)
        tools_by_prefixed_name: dict[str, _ServerTool] = {}
        for server, tools in listings.items():
            for tool in tools:
                server_tool = _ServerTool(server, tool.name)
                tool.name = to_model_tool_name(format_prefixed_name(self._prefixes[server], tool.name))
                if tools_by_prefixed_name.setdefault(tool.name, server_tool) != server_tool:
                    raise _build_collision_error(tool.name, tools_by_prefixed_name[tool.name], server_tool)
        self._tools_by_prefixed_name = tools_by_prefixed_name
        return ListToolsResult(
            tools=sorted((tool for tools in listings.values() for tool in tools), key=lambda tool: tool.name)
        )

    async def call_tool(self, name: str, arguments: dict[str, Any] | None = None, **options: Any) -> CallToolResult:
        """Call `server__tool` or `server__family`. `options` are those of `mcp.Client.call_tool`."""
        # A name that was truncated or sanitized contains a digest, which only a listing can map back to its tool.
        if name not in self._tools_by_prefixed_name and may_have_digest(name):
            await self.list_tools()
        server, tool = self._tools_by_prefixed_name.get(name) or await self._find_tool_by_prefix(name)
        return await self._members[server].call_tool(tool, arguments, **options)

    async def _find_tool_by_prefix(self, name: str) -> _ServerTool:
        """Return the server and tool that `name` refers to. Raises `UnknownTool` unless exactly one matches."""
        # A call may use the server's name or its prefix, which differ if the name is not valid in a tool name.
        matches = [
            (self._members[server], name.removeprefix(candidate + PREFIX_SEPARATOR))
            for server, prefix in self._prefixes.items()
            for candidate in {server, prefix}
            if name.startswith(candidate + PREFIX_SEPARATOR)
        ]
        if len(matches) > 1:  # Servers "a" and "a__b" both match "a__b__c". Choose the one that has the tool.
            await self.list_tools()
            listed = [(member, tool) for member, tool in matches if tool in member.tool_names]
            matches = listed or [(member, tool) for member, tool in matches if self._has_family(member, tool)]
        if len(matches) != 1:
            raise UnknownTool(
                f"no server offers {escape_and_truncate(name)!r}; "
                f"expected server__tool, with one of {', '.join(self._members)}"
            )
        member, tool = matches[0]
        return _ServerTool(member.name, tool)

    @staticmethod
    def _has_family(member: _GroupMember, family: str) -> bool:
        return any(family in status.selections for status in member.compat.status())


def _build_collision_error(name: str, *server_tools: _ServerTool) -> NameCollision:
    description = " and ".join(f"{tool!r} of server {server!r}" for server, tool in server_tools)
    return NameCollision(f"{name!r} would be both {description}; rename one of the servers")
