"""The freshness lifetime of a listing, from the server's `ttlMs` or `listChanged`, or from the `cache_ttl` setting."""

from typing import NamedTuple

from mcp_client_compat._catalog.listing import Listing
from mcp_client_compat._protocol.handshake import AuthContext, Handshake

DEFAULT_TTL_SECONDS = 60.0
_SUGGESTED_TTL_SETTING = "cache_ttl=60"


class CacheLifetime(NamedTuple):
    """How long a listing is fresh. If `seconds` is 0, `uncacheable_reason` has the cause."""

    seconds: float
    uncacheable_reason: str | None = None
    suggested_setting: str | None = None
    """The setting that would make the listing cacheable."""
    relies_on_list_changed: bool = False
    """Whether the listing is cacheable only because the server declares `listChanged`."""


def compute_cache_lifetime(
    listing: Listing,
    handshake: Handshake,
    auth_context: AuthContext,
    cache_ttl: float | None,
    *,
    receives_list_changed: bool,
    is_known_transport: bool,
) -> CacheLifetime:
    """Return the lifetime of `listing`, or the reason why it has none.

    `receives_list_changed` is whether the server declares `listChanged` and its stream is not known to be closed.
    `is_known_transport` is whether the transport exposes that stream's state and the requests' credentials.
    """
    if auth_context is AuthContext.PER_REQUEST and not listing.is_public:
        return CacheLifetime(0, "each request may be made as another user", "cache=CacheConfig(partition=...)")
    if listing.ttl:
        return CacheLifetime(listing.ttl)
    if cache_ttl == 0:
        return CacheLifetime(0, "the server gives no positive ttlMs, and cache_ttl is 0", _SUGGESTED_TTL_SETTING)
    if listing.ttl == 0:
        if cache_ttl is None:
            return CacheLifetime(0, "the server gives ttlMs: 0", _SUGGESTED_TTL_SETTING)
        if receives_list_changed:
            return CacheLifetime(cache_ttl)
        return CacheLifetime(0, "the server gives ttlMs: 0, and list_changed notifications are unavailable")
    if cache_ttl:
        return CacheLifetime(cache_ttl)
    if not handshake.supports_list_changed:
        reason = "does not declare listChanged"
    elif not receives_list_changed:
        reason = "has no open notification stream"
    elif not is_known_transport or auth_context is AuthContext.PER_REQUEST:
        reason = "the transport is not known to have one user and an open notification stream"
    else:
        return CacheLifetime(DEFAULT_TTL_SECONDS, relies_on_list_changed=True)
    return CacheLifetime(0, f"the server gives no ttlMs, and {reason}", _SUGGESTED_TTL_SETTING)
