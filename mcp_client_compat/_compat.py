"""`Compat`, the public entry point: validated settings for one server, and the frontends that apply them."""

import inspect
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, Never, Self

from mcp_client_compat._catalog.lockfile import Lockfile
from mcp_client_compat._config.adapter import Adapter
from mcp_client_compat._config.settings import (
    DeprecatedToolsMode,
    OfferMode,
    RefusalReason,
    merge_overrides,
    validate_settings,
)
from mcp_client_compat._config.tool_policy import ToolPolicy, VersionsInput
from mcp_client_compat._diff.change import LevelOverrides
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._frontends.registry import MiddlewareRegistry
from mcp_client_compat._frontends.transport import MiddlewareTransport
from mcp_client_compat._frontends.wrap import wrap
from mcp_client_compat._middleware.status import Status
from mcp_client_compat._sdk.differences import require_sdk_v2
from mcp_client_compat._telemetry.emitter import EventEmitter
from mcp_client_compat._telemetry.events import Event
from mcp_client_compat._upstream.endpoint import Endpoint, Transport
lazy from mcp_client_compat._config.settings_file import SettingsFile
lazy from mcp_client_compat._frontends.connect import connect  # Requires mcp 2.

if TYPE_CHECKING:
    from mcp_client_compat._sdk.types import Client, ClientSession
    from mcp_client_compat._upstream.endpoint_factory import Server


class Compat:
    """The settings for one server. It can open any number of connections, from any thread, each with its own cache.

    With no arguments it caches listings and logs warnings, and does not hide, reroute or refuse anything.

    Args:
        name: The server's label in logs and files. By default, its `serverInfo.name`.
        tools: The supported versions, or a `ToolPolicy`, by family name or glob. A family is all versions of one tool.
        adapters: An `Adapter` for each old call to keep working, by the name that the agent uses or by glob.
        include: The names or globs of the only tools to offer and to allow calls to. By default, all.
        exclude: The names or globs of tools to exclude.
        offer: Whether the model is offered the `"live"` tools, or exactly the `"locked"` ones.
        protocols: The protocol versions to accept. By default, all that the SDK supports.
        server_version: The required `serverInfo.version`.
        cache_ttl: Seconds for which to reuse a listing that has no positive `ttlMs`.
        probe_timeout: Seconds to wait for `server/discover` before also trying `initialize`.
        reconnect: Whether to open a new connection after a lost process, stream or session.
        deprecated_tools: Whether to `"show"`, `"label"` or `"hide"` deprecated tools in listings.
        refuse: The calls to fail with `CallRefused` instead of sending.
        levels: A severity level, or `"ignore"`, by change rule id.
        samples: The calls whose result shapes the `lock` command records and the `check` command compares.
            They are never sent at run time.
        lock: The path of a contract lock to compare listings with.
        usage: The path of a usage file to count calls in.
        on_event: Called with each `Event`. An exception that it raises does not fail the call.
        clock: Returns seconds since the epoch, for tests of expiry and sunset dates.

    Raises:
        ConfigError: A setting is invalid, or the lock cannot be read.
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        tools: Mapping[str, VersionsInput | ToolPolicy] | None = None,
        adapters: Mapping[str, Adapter] | None = None,
        include: str | Iterable[str] | None = None,
        exclude: str | Iterable[str] = (),
        offer: OfferMode = "live",
        protocols: str | Iterable[str] | None = None,
        server_version: VersionsInput | None = None,
        cache_ttl: float | None = None,
        probe_timeout: float = 2,
        reconnect: bool = True,
        deprecated_tools: DeprecatedToolsMode = "show",
        refuse: RefusalReason | Iterable[RefusalReason] = (),
        levels: LevelOverrides | None = None,
        samples: Sequence[Mapping[str, Any]] | None = None,
        lock: str | os.PathLike[str] | None = None,
        usage: str | os.PathLike[str] | None = None,
        on_event: Callable[[Event], object] | None = None,
        clock: Callable[[], float] | None = None,
        **unknown: Never,
    ) -> None:
        settings = validate_settings(
            {
                "name": name,
                "tools": tools,
                "adapters": adapters,
                "include": include,
                "exclude": exclude,
                "offer": offer,
                "protocols": protocols,
                "server_version": server_version,
                "cache_ttl": cache_ttl,
                "probe_timeout": probe_timeout,
                "reconnect": reconnect,
                "deprecated_tools": deprecated_tools,
                "refuse": refuse,
                "levels": levels,
                "samples": samples,
                "lock": lock,
                "usage": usage,
                **unknown,
            }
        )
        if on_event is not None and (not callable(on_event) or inspect.iscoroutinefunction(on_event)):
            raise ConfigError(f"on_event = {on_event!r}: expected a synchronous function that takes an Event")
        if settings.offer == "locked" and settings.lock is None:
            raise ConfigError("offer = 'locked' needs the lock setting; `mcp-client-compat lock` creates that file")
        emitter = EventEmitter(settings, on_event, clock)
        lockfile = Lockfile.read(settings.lock) if settings.lock else None
        self._registry = MiddlewareRegistry(settings, emitter, lockfile)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], server: str | None = None, **overrides: Any) -> Self:
        """Read `mcp-client-compat.toml`, or `[tool.mcp-client-compat]` in `pyproject.toml`.

        `server` selects a `[servers.NAME]` table. `overrides`, such as `on_event`, take precedence over the file,
        except that `adapters` are merged with the file's by name and field.

        Raises:
            ConfigError: The file is invalid, or `server` is omitted and it is ambiguous which table applies.
        """
        settings_file = SettingsFile.read(path)
        values = settings_file.get_values(settings_file.select_server_table(server, overrides.get("name")))
        return cls(**merge_overrides(values, overrides))

    def connect(
        self, server: Server, *, headers: Mapping[str, str] | None = None, **options: Any
    ) -> AbstractAsyncContextManager[Client]:
        """Connect, and yield an `mcp.Client`. Needs mcp 2.3 or later.

        `server` and `options` are those of `mcp.Client`. `headers` are sent with every request to a URL.
        """
        require_sdk_v2("connect()")
        return connect(self._registry, server, headers, options)

    def wrap[SessionT: ClientSession | Client](self, session: SessionT) -> AbstractAsyncContextManager[SessionT]:
        """Yield a wrapper of an open `ClientSession` or `mcp.Client`, with the same methods and types.

        The handshake is performed if `session` has not done so. On exit, `session` stays open and unmodified.
        """
        return wrap(self._registry, session)

    @asynccontextmanager
    async def transport(self, open_transport: Callable[[], Transport]) -> AsyncIterator[tuple[Any, Any]]:
        """Yield a read stream and a write stream, for a framework that constructs its own session.

        `open_transport` is called again whenever a new connection is needed.
        """
        async with MiddlewareTransport.open(self._registry, Endpoint.from_transport(open_transport)) as transport:
            yield transport.streams

    def status(self) -> tuple[Status, ...]:
        """Return an immutable snapshot of each open connection, oldest first."""
        return tuple(middleware.get_status() for middleware in self._registry.list_middlewares())

    def reselect(self) -> None:
        """Select the highest supported versions on each open connection. Call this between conversations."""
        for middleware in self._registry.list_middlewares():
            middleware.reselect()
