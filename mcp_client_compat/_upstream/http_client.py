"""The HTTP client under the SDK's transports. Requires mcp 2.

It exposes the status codes, headers and stream state that the SDK hides, and resends requests that were rejected
before they could run.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, override

import anyio
import anyio.to_thread
import httpx2
from pydantic_core import from_json

from mcp_client_compat._config.reloadable_headers import ReloadableHeaders
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.errors import HTTP_STATUS_KEY
from mcp_client_compat._protocol.wire import (
    CONNECTION_CLOSED,
    HANDSHAKE_METHODS,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    Json,
    as_object,
    encode_json,
)
from mcp_client_compat._sdk.errors import HTTP_CLIENT_ERROR_MARKER
from mcp_client_compat._upstream import http_tunnel
from mcp_client_compat._upstream.batches import unwrap_batch, unwrap_response_batches
from mcp_client_compat._upstream.endpoint import Endpoint
from mcp_client_compat._upstream.http_pool import KeepAliveClient, get_rpc_method
from mcp_client_compat._upstream.http_retry import UNAVAILABLE_STATUSES, HandshakeRetry
from mcp_client_compat._utils.redaction import redact_secrets
from mcp_client_compat._utils.text import escape_and_truncate

_SESSION_HEADER = "mcp-session-id"
_TIMEOUT = httpx2.Timeout(30, read=300)  # The SDK's defaults.
_MAX_ERROR_BYTES = 2**20
_ERROR_BODY_TIMEOUT_SECONDS = 5.0
_MAX_ONE_WAY_MESSAGE_RETRIES = 5


def is_valid_header_value(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.isprintable() and value == value.strip()


class _EventStreamBody(httpx2.AsyncByteStream):
    """A response body that calls `on_close` once, when it is closed."""

    def __init__(self, body: httpx2.AsyncByteStream, on_close: Callable[[], None]) -> None:
        self._body = body
        self._on_close: Callable[[], None] | None = on_close

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._body)

    async def aclose(self) -> None:
        on_close, self._on_close = self._on_close, None
        if on_close:
            on_close()
        await self._body.aclose()


class HTTPClient(KeepAliveClient):
    """An HTTP client that reports response metadata to `endpoint` and converts HTTP errors to JSON-RPC errors.

    It overrides `send`, which receives only the final response of an auth flow; an event hook would also get the 401s.
    `sdk_survives_network_errors` is whether the SDK's Streamable HTTP transport stays open after one (mcp 2.4).
    """

    def __init__(
        self,
        endpoint: Endpoint,
        handshake_retry: HandshakeRetry,
        headers: Mapping[str, str],
        auth: httpx2.Auth | None,
        *,
        verbatim: bool,
        sdk_survives_network_errors: bool,
    ) -> None:
        super().__init__(
            endpoint.spare_connections, (endpoint.cache_key, auth), auth=auth, headers=headers, timeout=_TIMEOUT
        )
        self._endpoint = endpoint
        self._handshake_retry = handshake_retry
        self._configured_headers = headers
        self._sdk_survives_network_errors = sdk_survives_network_errors
        self._verbatim = verbatim
        self.session_id: str | None = None
        self.legacy_sse_scope: anyio.CancelScope | None = None
        """Set only for an HTTP+SSE transport. Cancels it after a failed POST, since it would never send again."""
        self.legacy_sse_error: Exception | None = None
        """The error of that failed POST."""
        self._event_stream_task_id: int | None = None

    @override
    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if self._verbatim:
            request = http_tunnel.unpack_request(request)
        headers_before_auth = set(request.headers.values())
        try:
            response = await self._send_with_retries(request, options)
        except httpx2.RequestError as error:
            if self._is_event_stream_request(request):
                self._endpoint.on_event_stream(self.session_id, False)
            is_handled_by_sdk = self._sdk_survives_network_errors and self.legacy_sse_scope is None
            if request.method != "POST" or is_handled_by_sdk:
                raise
            # Return a JSON-RPC error, because an exception would close the transport and fail every pending request.
            self._abort_legacy_sse(error)
            message = f"HTTP request failed: {type(error).__name__}"  # Matches the message of mcp 2.4.
            return _build_error_response(
                request, 502, {"code": CONNECTION_CLOSED, "message": message, "data": HTTP_CLIENT_ERROR_MARKER}
            )
        self._inspect_response(response)
        if response.is_error and request.method == "POST":
            self._abort_legacy_sse(
                httpx2.HTTPStatusError("the server rejected a POST", request=request, response=response)
            )
            # The error body may echo a credential, so collect the header values that the auth flow has added.
            credentials = set(response.request.headers.values()) - headers_before_auth
            if isinstance(self._configured_headers, ReloadableHeaders):  # `redact` knows only the latest values.
                credentials.update(request.headers.get(name, "") for name in self._configured_headers)
            return await self._convert_error_response(response, credentials)
        unwrap_response_batches(response)
        return await http_tunnel.pack_response(response) if self._verbatim else response

    async def _send_with_retries(self, request: httpx2.Request, options: Json) -> httpx2.Response:
        send = partial(self._send_with_current_headers, request, options)
        if self._handshake_retry.is_retry_after_in_effect and self._is_handshake(request):
            return await self._handshake_retry.send_handshake(request, send)
        response = await send()
        if response.status_code in UNAVAILABLE_STATUSES and self._is_handshake(request):
            return await self._handshake_retry.send_handshake(request, send, response)
        # A replica without the session responds with 400 or 404. `AffinityMonitor` handles only JSON-RPC requests.
        for _ in range(_MAX_ONE_WAY_MESSAGE_RETRIES):
            if response.status_code not in (400, 404) or not _is_one_way_session_message(request):
                break
            await response.aclose()
            response = await send()
        return response

    def _is_handshake(self, request: httpx2.Request) -> bool:
        if request.method == "GET":  # An HTTP+SSE connection starts with a GET.
            return self.legacy_sse_scope is not None
        return get_rpc_method(request) in HANDSHAKE_METHODS

    async def _send_with_current_headers(self, request: httpx2.Request, options: Json) -> httpx2.Response:
        """Send `request`. After a 401, read the sources of its headers again, and resend it if a value has changed."""
        headers = self._configured_headers
        response = await super().send(request, **options)
        if response.status_code != 401 or not isinstance(headers, ReloadableHeaders):
            return response
        try:
            await _reload_headers(headers)
        except BaseException:
            await response.aclose()
            raise
        if all(request.headers.get(name) == value for name, value in httpx2.Headers(headers).items()):
            return response
        await response.aclose()
        self.headers.update(headers)
        request.headers.update(headers)
        return await super().send(request, **options)

    def _inspect_response(self, response: httpx2.Response) -> None:
        headers = response.headers
        if self.session_id is None and response.is_success:
            self.session_id = headers.get(_SESSION_HEADER)
        if self._is_event_stream_request(response.request):
            self._track_event_stream(response)
        if "deprecation" in headers or "sunset" in headers:
            self._endpoint.on_deprecation_headers({**headers, "link": self._endpoint.redact(headers.get("link", ""))})

    def _is_event_stream_request(self, request: httpx2.Request) -> bool:
        """Return whether `request` opens or resumes the session's standalone event stream.

        A GET with `Last-Event-ID` may also resume a POST's response, but the SDK does that in a different task.
        """
        if request.method != "GET":
            return False
        task_id = anyio.get_current_task().id
        if "last-event-id" not in request.headers:
            self._event_stream_task_id = task_id
        return task_id == self._event_stream_task_id

    def _track_event_stream(self, response: httpx2.Response) -> None:
        report_state = partial(self._endpoint.on_event_stream, self.session_id)
        content_type = response.headers.get("content-type", "").lower()
        is_open = response.is_success and content_type.startswith("text/event-stream") and not response.is_closed
        if is_open:
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _EventStreamBody(response.stream, partial(report_state, False))
        report_state(is_open)

    def _abort_legacy_sse(self, error: Exception) -> None:
        if self.legacy_sse_scope is not None:
            self.legacy_sse_error = error
            self.legacy_sse_scope.cancel()

    async def _convert_error_response(self, response: httpx2.Response, credentials: set[str]) -> httpx2.Response:
        """Return a response whose JSON-RPC error has the HTTP status and the redacted body of `response`.

        The SDK would hide both, so a caller could not distinguish a 401 from a 500.
        """
        request = response.request
        status = response.status_code
        body = await _read_error_body(response)
        error = _parse_rpc_error(body)
        server_message = redact_secrets(
            self._endpoint.redact(error.get("message") or body.decode(errors="replace")), "", credentials
        )
        has_session_id = _SESSION_HEADER in request.headers
        data = {**as_object(error.get("data")), HTTP_STATUS_KEY: status}
        if challenge := response.headers.get("www-authenticate"):
            data["wwwAuthenticate"] = challenge

        # The session is unknown to the server. Keep the server's message, or else use the SDK's.
        if status == 404 and has_session_id:
            error = error or {"code": INVALID_REQUEST, "message": ""}
            error |= {"message": server_message if error["message"] else "Session terminated"}
            return _build_error_response(request, status, error | {"data": data | {"sessionNotFound": True}})

        # The body is a JSON-RPC error, which is passed on. A 400 that may reject the session also gets the status.
        if error and status not in (401, 403, 405):
            may_be_session_error = has_session_id and status == 400 and "data" not in error
            return _build_error_response(
                request, status, error | {"message": server_message} | ({"data": data} if may_be_session_error else {})
            )

        # The failure is at the HTTP level. Describe it as, for example, "HTTP 502 Bad Gateway: upstream is down".
        message = f"HTTP {status} {response.reason_phrase}"
        message += f": {escape_and_truncate(' '.join(server_message.split()), 200)}" if server_message.strip() else ""
        code = error.get("code", METHOD_NOT_FOUND if status == 404 else INTERNAL_ERROR)
        return _build_error_response(request, status, {"code": code, "message": message, "data": data})


def _is_one_way_session_message(request: httpx2.Request) -> bool:
    """Return whether `request` posts a notification or a response, neither of which has a reply, to a session."""
    if request.method != "POST" or _SESSION_HEADER not in request.headers:
        return False
    method = get_rpc_method(request)
    return not method or method.startswith("notifications/")


async def _reload_headers(headers: ReloadableHeaders) -> None:
    """Read the values of `headers` again. Keep the old ones if any is unreadable or invalid, as during a rotation."""
    with suppress(ConfigError):
        values = await anyio.to_thread.run_sync(headers.read_headers, abandon_on_cancel=True)
        if all(map(is_valid_header_value, values.values())):
            headers.update(values)


async def _read_error_body(response: httpx2.Response) -> bytes:
    """Read and close `response`, stopping at the size limit, the timeout or a network error."""
    body = bytearray()
    with anyio.move_on_after(_ERROR_BODY_TIMEOUT_SECONDS), suppress(httpx2.HTTPError):
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _MAX_ERROR_BYTES:
                break
    await response.aclose()
    return bytes(body)


def _parse_rpc_error(body: bytes) -> Json:
    """Return the JSON-RPC error in `body`, or `{}` if it has none."""
    try:
        error = as_object(as_object(from_json(unwrap_batch(body))).get("error"))
    except ValueError:
        return {}
    return error if isinstance(error.get("code"), int) and isinstance(error.get("message"), str) else {}


def _build_error_response(request: httpx2.Request, status: int, error: Json) -> httpx2.Response:
    body = encode_json({"jsonrpc": "2.0", "id": None, "error": error})
    return httpx2.Response(status, headers={"content-type": "application/json"}, content=body, request=request)
