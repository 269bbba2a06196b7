"""The public exceptions. Server errors and SDK errors keep their original types."""

from collections.abc import Sequence


class CompatError(Exception):
    """The base class of this package's exceptions."""


class ConfigError(CompatError, ValueError):
    """A setting or an input file is invalid."""


class ConnectionFailed(CompatError):
    """The server could not be started or reached, or disconnected during the handshake."""


class ProtocolMismatch(CompatError):
    """The settings do not accept the server's protocol version or its implementation version."""

    def __init__(self, message: str, server_protocols: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.server_protocols = tuple(server_protocols)


class ListingError(CompatError):
    """The server's listing exceeds a limit."""


class UnsupportedToolVersion(CompatError):
    """The server offers no version of a tool that the settings support."""


class CallRefused(CompatError):
    """A call was not sent, because `refuse` forbids it or routing would have dropped an argument."""


class NameCollision(CompatError):
    """Two servers in a group would expose tools with the same name."""


class UnknownTool(CompatError):
    """No server in a group has a tool with the requested name."""
