"""The result of the handshake with a server, and the connection's authentication context."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from mcp_client_compat._protocol.wire import MODERN_VERSIONS, SERVER_INFO_KEY, Json, as_object, as_text


class AuthContext(Enum):
    """Whether the credentials are the same for all requests on a connection."""

    SINGLE_USER = auto()
    """The credentials are constant: the server is a subprocess, or a URL with static headers."""
    UNKNOWN = auto()
    """The application created the transport, so its credentials cannot be inspected."""
    PER_REQUEST = auto()
    """The connection has `auth` or middleware, which may supply different credentials for each request."""


@dataclass(frozen=True)
class Handshake:
    """The negotiated protocol version and the server's capabilities and metadata."""

    protocol_version: str | None
    """`None` only for an mcp 1 session that was initialized before it was wrapped."""
    result: Json
    """The result of `initialize` or `server/discover`."""

    @classmethod
    def from_initialize_result(cls, result: Json) -> Self:
        return cls(as_text(result.get("protocolVersion")), result)

    @property
    def is_modern(self) -> bool:
        """Whether the protocol version uses `server/discover` instead of `initialize`."""
        return self.protocol_version in MODERN_VERSIONS

    @property
    def server_info(self) -> Json:
        return as_object(as_object(self.result.get("_meta")).get(SERVER_INFO_KEY) or self.result.get("serverInfo"))

    @property
    def server_name(self) -> str:
        return as_text(self.server_info.get("name"))

    @property
    def server_version(self) -> str | None:
        return as_text(self.server_info.get("version")) or None

    @property
    def instructions(self) -> str:
        return as_text(self.result.get("instructions"))

    def has_capability(self, capability: str) -> bool:
        return as_object(self.result.get("capabilities")).get(capability) is not None

    @property
    def supports_list_changed(self) -> bool:
        return as_object(as_object(self.result.get("capabilities")).get("tools")).get("listChanged") is True
