"""Conversion between the SDK's errors and `RequestError`. Only this module matches on the SDK's message text."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from mcp_client_compat._exceptions import CallRefused, ProtocolMismatch, UnsupportedToolVersion
from mcp_client_compat._protocol import errors
from mcp_client_compat._protocol.errors import HTTP_STATUS_KEY, MAY_HAVE_RUN_KEY, LocalErrorData, RequestError
from mcp_client_compat._protocol.wire import (
    CONNECTION_CLOSED,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    REQUEST_TIMEOUT,
    UNSUPPORTED_PROTOCOL_VERSION,
    Json,
    as_object,
)
from mcp_client_compat._sdk.differences import SdkError, create_sdk_error, get_error_class, unwrap_model
from mcp_client_compat._sdk.messages import build_message
from mcp_client_compat._sdk.private import create_error_metadata

HTTP_CLIENT_ERROR_MARKER = {"madeBy": secrets.token_hex(8)}
"""The `data` that identifies an error from this package's HTTP client after it has passed through the SDK as JSON."""

# The SDK's transports synthesize these errors. Before mcp 2.4 they have no classes and differ only in their messages.
_SDK_ERRORS_BY_MESSAGE: dict[str, type[RequestError]] = {
    "Session terminated": errors.SessionNotFoundError,
    "Server returned an error response": errors.UnknownHTTPStatusError,
    "Unexpected content type": errors.HTTPStatusError,
}
_CLOSED_ERROR_CLASS_NAME = "ConnectionClosedError"
_CONNECTION_LOSS_MESSAGES = ("Connection closed", "SSE stream ended")
_NETWORK_ERROR_MESSAGES = ("HTTP request failed", "SSE stream ended")
_UNSENT_REQUEST_MESSAGES = {
    f"HTTP request failed: {cause}" for cause in ("ConnectError", "ConnectTimeout", "PoolTimeout")
}
_TIMEOUT_CODES = (REQUEST_TIMEOUT, 408)  # mcp 1 uses the HTTP status code.


def convert_error_response(response: SessionMessage) -> RequestError:
    """Convert a JSON-RPC error response to the matching subclass of `RequestError`."""
    metadata: Any = response.metadata  # On mcp 2.4, this holds the exception class and the cause.
    error_type = getattr(metadata, "error_type", None)
    cause = getattr(metadata, "cause", None)
    return _build_request_error(
        unwrap_model(response.message).error, error_type, cause, sdk_error=metadata, response=response
    )


def convert_exception(error: BaseException) -> RequestError:
    """Convert `error` to a `RequestError`. A non-SDK exception's message is omitted, as it may contain credentials."""
    if isinstance(error, SdkError):
        # The session's read timeout. A server's error may have the same code, but never this `__context__`.
        if error.error.code in _TIMEOUT_CODES and isinstance(error.__context__, TimeoutError):
            return errors.RequestTimeoutError(
                {"code": error.error.code, "message": error.error.message}, sdk_error=error
            )
        return _build_request_error(error.error, type(error), error.__cause__, sdk_error=error)
    if isinstance(error, ValidationError):
        return RequestError({"code": INTERNAL_ERROR, "message": "The SDK rejected the response"}, sdk_error=error)
    # Any other exception has ended the transport. An httpx error has the response that caused it.
    status = getattr(getattr(error, "response", None), "status_code", None)
    rpc_error = errors.ConnectionClosedError.from_reason(f"HTTP {status}" if status else type(error).__name__).error
    if status:
        rpc_error["data"] = {HTTP_STATUS_KEY: status}
    if _is_oauth_error(error):
        return errors.OAuthLoginError(rpc_error, sdk_error=error)
    if status in (401, 403):
        return errors.AuthorizationError(rpc_error, sdk_error=error)
    return errors.ConnectionClosedError(rpc_error)


def _build_request_error(
    error_data: Any, error_type: object, cause: object, *, sdk_error: object, response: object = None
) -> RequestError:
    """Convert the SDK's `error_data`. `error_type` and `cause` are the exception's class and cause, where known."""
    error = {"code": error_data.code, "message": error_data.message} | (
        {} if error_data.data is None else {"data": error_data.data}
    )
    class_name = getattr(error_type, "__name__", "")
    if _is_oauth_error(cause):
        return errors.OAuthLoginError(error, sdk_error=sdk_error, response=response)
    if isinstance(error_data.data, LocalErrorData):  # This package created the error, and a session re-raised it.
        return _classify_connection_loss(error_data.message)(error, sdk_error=sdk_error, response=response)
    is_from_http_client = error_data.data == HTTP_CLIENT_ERROR_MARKER
    if not (is_from_http_client or _is_sdk_connection_loss(error_data, class_name)):
        return _classify_server_error(error, class_name)(error, sdk_error=sdk_error, response=response)
    # The connection failed in this process, so the message can be trusted to say whether the request was sent.
    is_unsent = error_data.message in _UNSENT_REQUEST_MESSAGES
    if is_from_http_client or is_unsent:
        error["data"] = LocalErrorData({MAY_HAVE_RUN_KEY: not is_unsent})
    # Do not keep a response with `HTTP_CLIENT_ERROR_MARKER` for forwarding: the marker must stay in this process.
    return _classify_connection_loss(error_data.message)(
        error, sdk_error=sdk_error, response=None if is_from_http_client else response
    )


def _is_sdk_connection_loss(error_data: Any, class_name: str) -> bool:
    """Return whether the SDK generated `error_data` for a lost connection.

    A tool that calls another server may return the same message, so the exception class is checked where the SDK has
    one (mcp 2.4). Otherwise the message is checked. A false match there cannot repeat a call, because none of
    `_CONNECTION_LOSS_MESSAGES` marks the request as unsent.
    """
    if get_error_class(_CLOSED_ERROR_CLASS_NAME) is not SdkError:
        return class_name == _CLOSED_ERROR_CLASS_NAME
    return bool(error_data.code == CONNECTION_CLOSED and error_data.message.startswith(_CONNECTION_LOSS_MESSAGES))


def _classify_connection_loss(message: str) -> type[RequestError]:
    return errors.NetworkError if message.startswith(_NETWORK_ERROR_MESSAGES) else errors.ConnectionClosedError


def _classify_server_error(error: Json, class_name: str) -> type[RequestError]:
    message = error["message"]
    data = as_object(error.get("data"))
    if class_name == "SessionNotFoundError" or data.get("sessionNotFound"):
        return errors.SessionNotFoundError
    if data.get(HTTP_STATUS_KEY) in (401, 403):
        return errors.AuthorizationError
    if HTTP_STATUS_KEY in data and message.startswith("HTTP "):  # The format of `HTTPClient`'s messages.
        return errors.HTTPStatusError
    for prefix, error_class in _SDK_ERRORS_BY_MESSAGE.items():
        if message.startswith(prefix):
            return error_class
    return RequestError


def is_nesting_error(error: Exception) -> bool:
    """Return whether a transport reported `error` because a message is nested too deeply for the SDK's parser."""
    return "recursion limit" in str(error)


def _is_oauth_error(error: object) -> bool:
    # Match by module, because mcp 1.30, 2.3 and 2.4 have different classes and importing them is slow.
    return any(base.__module__.startswith(("mcp.client.auth", "mcp.client.oauth")) for base in type(error).__mro__)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Re-raise a `RequestError` as the equivalent SDK exception."""
    try:
        yield
    except RequestError as error:
        sdk_error = to_sdk_exception(error)
        raise sdk_error from sdk_error.__cause__


def to_sdk_exception(error: RequestError) -> Exception:
    """Return the exception that the SDK would have raised for `error` without the middleware."""
    cause = getattr(error.sdk_error, "cause", None)
    if isinstance(error.sdk_error, Exception):
        return error.sdk_error
    if isinstance(error, errors.OAuthLoginError) and isinstance(cause, Exception):
        return cause
    sdk_error = create_sdk_error(error.error, _get_sdk_error_class(error))
    sdk_error.__cause__ = cause
    return sdk_error


def _get_sdk_error_class(error: RequestError) -> Any:
    if error_class := getattr(error.sdk_error, "error_type", None):
        return error_class
    if isinstance(error, errors.ConnectionLostError):
        return get_error_class(_CLOSED_ERROR_CLASS_NAME)
    return get_error_class("RequestTimeoutError") if isinstance(error, errors.RequestTimeoutError) else SdkError


def to_error_response(request_id: object, error: Exception) -> SessionMessage:
    """Return the JSON-RPC error response that reports `error` to the host."""
    if isinstance(error, RequestError):
        if isinstance(error.response, SessionMessage) and unwrap_model(error.response.message).id == request_id:
            return error.response
        metadata = (
            error.sdk_error
            if hasattr(error.sdk_error, "error_type")
            else create_error_metadata(_get_sdk_error_class(error))
        )
        return build_message({"id": request_id, "error": error.error}, metadata)
    code = INTERNAL_ERROR
    data: Json = {"compatError": type(error).__name__}
    if isinstance(error, CallRefused | UnsupportedToolVersion):
        code = INVALID_PARAMS
    elif isinstance(error, ProtocolMismatch) and error.server_protocols:
        code = UNSUPPORTED_PROTOCOL_VERSION
        data |= {"supported": list(error.server_protocols), "requested": ""}
    return build_message({"id": request_id, "error": {"code": code, "message": str(error), "data": data}})
