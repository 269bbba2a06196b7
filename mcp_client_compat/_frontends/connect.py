"""The `connect` frontend, which opens an `mcp.Client` on a reconnecting transport. Requires mcp 2."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from typing import Any, override
from urllib.parse import urlsplit

from mcp import Client
from mcp.shared.message import SessionMessage

from mcp_client_compat._frontends.pending_requests import PendingRequest
from mcp_client_compat._frontends.reconnecting_transport import ReconnectingTransport
from mcp_client_compat._frontends.registry import MiddlewareRegistry
from mcp_client_compat._frontends.wrap import wrap
from mcp_client_compat._frontends.wrappers import attach_wrapper, current_call
from mcp_client_compat._protocol.handshake import AuthContext
from mcp_client_compat._protocol.wire import LOG_LEVEL_KEY, MODERN_VERSIONS, TOOLS, Json
from mcp_client_compat._sdk.differences import SdkError, get_session_handshake, has_middleware, is_in_process
from mcp_client_compat._sdk.errors import translate_errors
from mcp_client_compat._upstream.endpoint_factory import create_endpoint
from mcp_client_compat._upstream.stream_upstream import UpstreamOptions
from mcp_client_compat._utils.tasks import open_background_tasks, unwrap_exception_groups


class _ClientTransport(ReconnectingTransport):
    """The transport under the client of `connect`, whose session wrapper has already routed each call."""

    @override
    def _prepare_message(self, request: PendingRequest) -> SessionMessage:
        # The SDK's middleware or a reconnect may have delayed the call, and the server may have lost its state since.
        if request.message.method == TOOLS.call_method and (call := current_call.get()):
            call.recheck_admission()
        return request.session_message


@asynccontextmanager
async def connect(
    registry: MiddlewareRegistry, server: Any, headers: Mapping[str, str] | None, options: Json
) -> AsyncIterator[Any]:
    """Connect to `server` and yield a wrapper of an `mcp.Client` that is constructed with `options`."""
    may_be_modern = options.get("mode") != "legacy" and not registry.settings.protocols.isdisjoint(MODERN_VERSIONS)
    if is_in_process(server) and may_be_modern and not headers:  # The SDK calls it directly, with no streams.
        async with unwrap_exception_groups(Client(server, **options)) as client, wrap(registry, client) as wrapper:
            yield wrapper
        return

    options.pop("keep_open_on_network_error", None)  # The reconnecting transport always stays open.
    auth = options.pop("auth", None)
    endpoint = create_endpoint(server, headers, auth=auth, raise_exceptions=options.get("raise_exceptions", False))
    endpoint.spare_connections = registry.spare_connections
    _configure_sdk_cache(options, server, endpoint.auth_context)
    upstream_options = _build_upstream_options(options)
    async with (
        open_background_tasks() as tasks,
        _ClientTransport(registry, endpoint, upstream_options, tasks).connect() as transport,
        AsyncExitStack() as stack,
    ):
        upstream = transport.upstream
        transport.notifier.receives_notifications = options.get("message_handler") is not None
        with translate_errors():
            try:
                client = await stack.enter_async_context(
                    unwrap_exception_groups(Client(nullcontext(transport.streams), **options))
                )
            except SdkError:  # The SDK saw only an error response. Raise the exception that caused it instead.
                if transport.handshake_error is None:
                    raise
                raise transport.handshake_error from None
            # A client whose `mode` pins the protocol version sends no handshake request.
            is_version_pinned = upstream.connection.handshake is None
            if is_version_pinned:
                handshake = get_session_handshake(client.session)
                assert handshake is not None
                upstream.handshake_handler.set_handshake(handshake)
            # `wrap` sends this package's own requests through the session. That is necessary if they must pass through
            # the SDK's client middleware, or need the client's `_meta` fields, which are unknown without a handshake.
            if is_version_pinned or has_middleware(client):
                wrapper = await stack.enter_async_context(wrap(registry, client, upstream))
            else:
                middleware = await stack.enter_async_context(
                    registry.open_middleware(upstream, transport.notifier, tasks)
                )
                wrapper = stack.enter_context(attach_wrapper(client, middleware))
        yield wrapper


def _build_upstream_options(options: Json) -> UpstreamOptions:
    """Return the upstream configuration that matches the `mcp.Client` arguments `options`."""
    cache = options.get("cache")
    log_level = options.get("log_level")
    return UpstreamOptions(
        auth_context=AuthContext.SINGLE_USER if cache and cache.partition else None,
        request_timeout=options.get("read_timeout_seconds"),
        request_meta={LOG_LEVEL_KEY: log_level} if log_level else {},
    )


def _configure_sdk_cache(options: Json, server: object, auth_context: AuthContext) -> None:
    """Adjust `options["cache"]`: a client that is given only streams has no access to the URL or to `auth`."""
    cache = options.get("cache")
    if auth_context is AuthContext.PER_REQUEST and not (cache and cache.partition):
        options["cache"] = None  # The SDK's cache would share private prompts and resources between users.
    elif cache and cache.target_id is None and isinstance(server, str):
        url = urlsplit(server)
        options["cache"] = replace(cache, target_id=url._replace(netloc=url.netloc.rpartition("@")[2]).geturl())
