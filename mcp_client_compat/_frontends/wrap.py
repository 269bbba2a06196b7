"""The `wrap` frontend, which applies the middleware to a session or client that is already open."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from mcp import ClientSession, StdioServerParameters, types

from mcp_client_compat._config.settings import Settings
from mcp_client_compat._config.version_checks import validate_handshake
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._frontends.notifiers import SessionNotifier
from mcp_client_compat._frontends.registry import MiddlewareRegistry
from mcp_client_compat._frontends.wrappers import attach_wrapper, create_stub_session
from mcp_client_compat._protocol.handshake import AuthContext, Handshake
from mcp_client_compat._protocol.wire import LEGACY_VERSIONS, Json
from mcp_client_compat._sdk.differences import (
    CAN_DISCOVER,
    dump_model,
    get_session_handshake,
    has_middleware,
    is_client,
    is_in_process,
)
from mcp_client_compat._sdk.errors import translate_errors
from mcp_client_compat._sdk.private import has_message_handler
from mcp_client_compat._upstream.batches import recover_session_batches
from mcp_client_compat._upstream.negotiator import Negotiator
from mcp_client_compat._upstream.session_upstream import SessionRequestSender, SessionUpstream
from mcp_client_compat._upstream.stream_upstream import StreamUpstream
from mcp_client_compat._utils.tasks import open_background_tasks


@asynccontextmanager
async def wrap(
    registry: MiddlewareRegistry, original: Any, stream_upstream: StreamUpstream | None = None
) -> AsyncIterator[Any]:
    """Yield a wrapper of `original`. Pass `stream_upstream` if `original` runs on its streams.

    Raises:
        ConfigError: `original` is neither an `mcp.ClientSession` nor an `mcp.Client`.
    """
    session = original.session if is_client(original) else original
    if not isinstance(session, ClientSession):
        raise ConfigError(f"wrap() takes an mcp.ClientSession or an mcp.Client, and got {type(original).__name__}")
    if is_client(original):
        auth_context = _get_auth_context(original, stream_upstream.auth_context if stream_upstream else None)
        is_server_in_process = is_in_process(original.server)
        has_handler = original.message_handler is not None  # A client always installs a handler on its session.
    else:
        auth_context = AuthContext.UNKNOWN
        is_server_in_process = False
        has_handler = has_message_handler(session)
    async with open_background_tasks() as tasks, AsyncExitStack() as stack:
        stack.enter_context(recover_session_batches(session))
        with translate_errors():
            handshake_source = stream_upstream or await _negotiate(registry.settings, session)
            upstream = SessionUpstream(session, handshake_source, auth_context, is_in_process=is_server_in_process)
            notifier = SessionNotifier(tasks, receives_notifications=has_handler)
            stack.enter_context(notifier.attach(session, upstream.handle_notification))
            middleware = await stack.enter_async_context(registry.open_middleware(upstream, notifier, tasks))
        yield stack.enter_context(attach_wrapper(original, middleware, notifier))


def _get_auth_context(client: Any, transport_auth_context: AuthContext | None) -> AuthContext:
    """Return whether the requests of `client` may belong to different users.

    As in the SDK, `auth` and middleware may act for another user on each request, unless the cache has a partition.
    """
    if client.cache and client.cache.partition:
        return AuthContext.SINGLE_USER
    if has_middleware(client) or getattr(client, "auth", None) is not None:
        return AuthContext.PER_REQUEST
    return transport_auth_context or (
        AuthContext.SINGLE_USER if isinstance(client.server, str | StdioServerParameters) else AuthContext.UNKNOWN
    )


async def _negotiate(settings: Settings, session: Any) -> Handshake:
    """Return the validated handshake of `session`, and perform it first if necessary."""
    # An mcp 1 session does not retain the versions, so it is initialized again if the settings restrict them.
    needs_versions = settings.server_version is not None or not settings.protocols.issuperset(LEGACY_VERSIONS)
    handshake = get_session_handshake(session)
    if handshake and (handshake.protocol_version or not needs_versions):
        return validate_handshake(handshake, settings)
    negotiator = Negotiator(SessionRequestSender(session), settings)

    async def handle_initialize(request: Any) -> Json:
        return (await negotiator.initialize(dump_model(request.params))).result

    # The session's `initialize` builds the client capabilities and stores the result in the session.
    initialize = create_stub_session(session, handle_initialize).initialize
    handshake = await negotiator.discover({}, initialize) if CAN_DISCOVER else None
    if handshake is None:
        await initialize()
    elif handshake.is_modern:
        session.adopt(types.DiscoverResult.model_validate(handshake.result))
    assert negotiator.handshake is not None
    return negotiator.handshake
