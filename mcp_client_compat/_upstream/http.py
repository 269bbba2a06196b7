"""The endpoint of a URL: Streamable HTTP, with a fallback to HTTP+SSE. Requires mcp 2."""

import hashlib
import inspect
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from mcp_client_compat._catalog.listing import MAX_BYTES
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.handshake import AuthContext
from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._upstream import http_tunnel
from mcp_client_compat._upstream.endpoint import Endpoint
from mcp_client_compat._upstream.http_client import HTTPClient, is_valid_header_value
from mcp_client_compat._upstream.http_retry import HandshakeRetry
from mcp_client_compat._utils.redaction import redact_secrets

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)  # A token, as defined in RFC 9110.
# A large listing exceeds the SDK's default of 1 MiB per event. Some transports of mcp 2.3 lack these options.
_TRANSPORT_OPTIONS = frozendict(max_sse_event_size=2 * MAX_BYTES, keep_open_on_network_error=True)


def _get_supported_options(transport: Callable[..., object]) -> Json:
    """Return the `_TRANSPORT_OPTIONS` that the installed version of `transport` accepts."""
    return {
        name: value for name, value in _TRANSPORT_OPTIONS.items() if name in inspect.signature(transport).parameters
    }


_SDK_SURVIVES_NETWORK_ERRORS = "keep_open_on_network_error" in _get_supported_options(streamable_http_client)


def create_http_endpoint(url: str, auth: httpx2.Auth | None, headers: Mapping[str, str], *, verbatim: bool) -> Endpoint:
    """Return a Streamable HTTP endpoint with an HTTP+SSE fallback. Raise `ConfigError` for an invalid argument.

    With `verbatim`, messages that the SDK cannot parse or serialize are still delivered (see `http_tunnel`).
    """
    _validate_http_options(url, auth, headers)

    handshake_retry = HandshakeRetry()

    def create_client() -> HTTPClient:
        return HTTPClient(
            endpoint,
            handshake_retry,
            headers,
            auth,
            verbatim=verbatim,
            sdk_survives_network_errors=_SDK_SURVIVES_NETWORK_ERRORS,
        )

    @asynccontextmanager
    async def open_streamable_http() -> AsyncIterator[Any]:
        options = _get_supported_options(streamable_http_client)
        async with create_client() as client, streamable_http_client(url, http_client=client, **options) as streams:
            read_stream, write_stream = http_tunnel.wrap_streams(*streams) if verbatim else streams
            yield read_stream, write_stream, lambda: client.session_id

    @asynccontextmanager
    async def open_sse() -> AsyncIterator[Any]:
        client = create_client()
        with anyio.CancelScope() as client.legacy_sse_scope:
            async with sse_client(
                url,
                httpx_client_factory=lambda **_: client,  # type: ignore[arg-type]
                **_get_supported_options(sse_client),
            ) as streams:
                yield http_tunnel.wrap_streams(*streams) if verbatim else streams
        if client.legacy_sse_error:
            raise client.legacy_sse_error

    parts = urlsplit(url)
    endpoint = Endpoint(
        open_streamable_http(),
        open_streamable_http,
        open_sse,
        transport_type="streamable_http",
        auth_context=AuthContext.SINGLE_USER if auth is None else AuthContext.PER_REQUEST,
        label=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}",  # The path may contain a token.
        cache_key=hashlib.sha256(repr((url, dict(headers))).encode()).digest(),
        has_auth_flow=auth is not None,
        survives_network_errors=True,
        has_own_http_client=True,
        redact=lambda text: redact_secrets(text, url, headers.values()),
    )
    return endpoint


def _validate_http_options(url: str, auth: object, headers: Mapping[str, str]) -> None:
    """Raise `ConfigError` for an invalid argument. The message omits the value, which may be a secret."""
    try:
        parsed_url = httpx2.URL(url)
    except httpx2.InvalidURL:
        parsed_url = None
    if parsed_url is None or parsed_url.scheme not in ("http", "https") or not parsed_url.host:
        raise ConfigError("expected a valid URL, as in http://HOST:8000/mcp; for a command, pass StdioServerParameters")
    if not isinstance(auth, httpx2.Auth | None):
        raise ConfigError("auth= must be an httpx2.Auth")
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise ConfigError("a header's name must be non-empty ASCII text with no space, colon or other delimiter")
        if not is_valid_header_value(value):
            raise ConfigError(f"the value of the header {name!r} must be ASCII text with no line break or stray space")
