"""Validation of a server's protocol version and server version against the settings."""

import re

from mcp_client_compat._config.settings import Settings
from mcp_client_compat._exceptions import ProtocolMismatch
from mcp_client_compat._protocol.errors import RequestError
from mcp_client_compat._protocol.handshake import Handshake
from mcp_client_compat._protocol.wire import INVALID_PARAMS, PROTOCOL_VERSIONS, UNSUPPORTED_PROTOCOL_VERSION, as_array
from mcp_client_compat._utils.text import escape_and_truncate
from mcp_client_compat._versions import parse_version


def validate_handshake(handshake: Handshake, settings: Settings) -> Handshake:
    """Return `handshake`, or raise `ProtocolMismatch` if `protocols` or `server_version` rejects it."""
    if handshake.protocol_version is not None and handshake.protocol_version not in settings.protocols:
        raise make_protocol_mismatch([handshake.protocol_version], settings)
    if settings.server_version is not None:
        version = parse_version(handshake.server_version)
        if version is None or version not in settings.server_version:
            reported = (
                f"version {escape_and_truncate(handshake.server_version)}" if handshake.server_version else "no version"
            )
            raise ProtocolMismatch(
                f"the server reports {reported}, and server_version requires {settings.server_version.text}"
            )
    return handshake


def make_protocol_mismatch(
    server_versions: list[str], settings: Settings, max_offered_version: str | None = None
) -> ProtocolMismatch:
    """Return the error for a server that supports only `server_versions`, which is empty if they are unknown.

    `max_offered_version` is given if the application's own session limited the negotiation. It is the newest
    protocol version that the session offered.
    """
    accepted = ", ".join(version for version in PROTOCOL_VERSIONS if version in settings.protocols)
    server_text = (
        f"speaks {escape_and_truncate(', '.join(server_versions))}"
        if server_versions
        else "rejected every one that was offered"
    )
    limit_text = (
        f" (this session offered only {escape_and_truncate(max_offered_version)} or older)"
        if max_offered_version
        else ""
    )
    return ProtocolMismatch(
        f"no common protocol version: the client accepts {accepted}{limit_text}, and the server {server_text}",
        server_versions,
    )


def parse_supported_versions(error: RequestError) -> list[str]:
    """Return the protocol versions that `error` lists in its data, or else in its message."""
    versions = as_array(error.data.get("supported") or error.data.get("supportedVersions"))
    if versions:
        return [str(version) for version in versions]
    _, _, listed_text = error.message.partition("upported versions")  # Matches "Supported" and "supported".
    return re.findall(r"20\d\d-\d\d-\d\d", listed_text)


def is_version_rejection(error: RequestError) -> bool:
    """Return whether `error` may reject the protocol version. Older servers have no error code for that."""
    has_rejection_code = error.code in (UNSUPPORTED_PROTOCOL_VERSION, INVALID_PARAMS)
    return has_rejection_code or has_version_keyword(error) or bool(parse_supported_versions(error))


def has_version_keyword(error: RequestError) -> bool:
    return re.search("version|protocol", error.message, re.IGNORECASE) is not None
