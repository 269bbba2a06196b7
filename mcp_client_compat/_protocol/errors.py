"""Internal request errors, with one type per cause so that no layer above `_sdk` parses error messages."""

from typing import Any, Self

from mcp_client_compat._protocol.wire import CONNECTION_CLOSED, REQUEST_TIMEOUT, Json, as_object, as_text
from mcp_client_compat._utils.text import escape_and_truncate

HTTP_STATUS_KEY = "httpStatus"
MAY_HAVE_RUN_KEY = "mayHaveRun"


class LocalErrorData(dict[str, Any]):
    """The `data` of an error that this process created.

    A server can forward an error with the same keys from its own client, so only this type proves that it is local.
    """


class RequestError(Exception):
    """A request received an error response or cannot receive a response.

    A direct instance is a JSON-RPC error from the server; subclasses identify other causes.
    """

    def __init__(self, error: Json, *, sdk_error: object = None, response: object = None) -> None:
        self.error = error
        """The JSON-RPC error object."""
        self.code = error.get("code")
        self.message = as_text(error.get("message"))
        self.data = as_object(error.get("data"))
        http_status = self.data.get(HTTP_STATUS_KEY)
        self.http_status = http_status if isinstance(http_status, int) else None
        self.sdk_error = sdk_error
        """The SDK exception or message metadata from which `_sdk` rebuilds the SDK's exception."""
        self.response = response
        """The response message that contained the error, for forwarding unmodified."""
        super().__init__(escape_and_truncate(self.message))


class AuthorizationError(RequestError):
    """The caller is not authorized."""


class OAuthLoginError(AuthorizationError):
    """The SDK's OAuth flow failed, so any other request would fail too."""


class HTTPStatusError(RequestError):
    """The HTTP response contained no MCP message, for example from a gateway or an incorrect path."""


class UnknownHTTPStatusError(RequestError):
    """The SDK reported an HTTP error without its status code, which may be 401."""


class SessionNotFoundError(RequestError):
    """The server returned 404 for the session ID."""


class RequestTimeoutError(RequestError):
    """No response arrived before the timeout."""

    @classmethod
    def from_method(cls, method: str) -> Self:
        return cls.from_message(f"Request {method!r} timed out")

    @classmethod
    def from_message(cls, message: str) -> Self:
        return cls({"code": REQUEST_TIMEOUT, "message": message})


class ConnectionLostError(RequestError):
    """The request failed because its connection failed."""

    @classmethod
    def from_reason(cls, reason: str = "", *, may_have_run: bool = True, sdk_error: object = None) -> Self:
        """Create a "Connection closed" error. Pass `may_have_run=False` if the server never received the request."""
        error = {
            "code": CONNECTION_CLOSED,
            "message": f"Connection closed: {reason}" if reason else "Connection closed",
        }
        if not may_have_run:
            error["data"] = LocalErrorData({MAY_HAVE_RUN_KEY: False})
        return cls(error, sdk_error=sdk_error)

    @classmethod
    def from_error(cls, cause: RequestError, consequence: str, *, may_have_run: bool) -> Self:
        """Create a copy of `cause` with the sentence `consequence` appended to its message."""
        message = f"{cause.message.rstrip('.')}. {consequence}"
        data = LocalErrorData({**cause.data, MAY_HAVE_RUN_KEY: may_have_run})
        return cls({"code": cause.code, "message": message, "data": data}, sdk_error=cause.sdk_error)

    @property
    def may_have_run(self) -> bool:
        """Whether the server may have executed the request. Only `LocalErrorData` can rule that out."""
        return not isinstance(self.data, LocalErrorData) or self.data[MAY_HAVE_RUN_KEY] is not False


class ConnectionClosedError(ConnectionLostError):
    """The process, the stream or the session has ended."""


class NetworkError(ConnectionLostError):
    """One HTTP request failed in transit. Later requests may succeed."""
