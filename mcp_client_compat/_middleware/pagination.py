"""Pagination of listings, tolerant of cursors that repeat, expire or are empty."""

from collections.abc import Callable

import anyio

from mcp_client_compat._catalog.listing import Listing
from mcp_client_compat._protocol.errors import HTTPStatusError, RequestError, RequestTimeoutError
from mcp_client_compat._protocol.handshake import Handshake
from mcp_client_compat._protocol.interfaces import Upstream
from mcp_client_compat._protocol.wire import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, Json, PrimitiveType

_FETCH_TIMEOUT_SECONDS = 120.0
_MAX_PAGINATION_ATTEMPTS = 3


async def fetch_pages(upstream: Upstream, create_listing: Callable[[], Listing], meta: Json) -> Listing:
    """Fetch every page into a listing from `create_listing`, restarting if the server rejects a cursor.

    Raise `RequestTimeoutError` after `_FETCH_TIMEOUT_SECONDS`, and `RequestError` if a request fails.
    """
    params = {"_meta": meta} if meta else {}
    with anyio.move_on_after(_FETCH_TIMEOUT_SECONDS):
        for remaining_attempts in reversed(range(_MAX_PAGINATION_ATTEMPTS)):
            listing = create_listing()
            if await _read_pages(listing, upstream, params, may_restart=remaining_attempts > 0):
                return listing
    raise RequestTimeoutError.from_message(f"The listing took more than {_FETCH_TIMEOUT_SECONDS:.0f} seconds")


async def _read_pages(listing: Listing, upstream: Upstream, params: Json, *, may_restart: bool) -> bool:
    """Add each page to `listing`. Return `True` if it is complete, and `False` if pagination must restart.

    The loop is bounded, because `Listing.add_page` raises once the listing exceeds its limits.
    """
    primitive_type = listing.primitive_type
    cursor = None
    visited_cursors: set[str] = set()
    while True:
        try:
            page = await upstream.request(
                primitive_type.list_method, params if cursor is None else {**params, "cursor": cursor}
            )
        except RequestError as error:
            has_never_listed = cursor is None and not listing.previous_definitions
            if has_never_listed and _is_unsupported_primitive(primitive_type, upstream.handshake, error):
                return True  # The listing is empty.
            if cursor is None or not _is_cursor_error(error):
                raise
            if cursor == "":  # Cursors are opaque, but this server marks the last page with an empty one.
                return True
            if may_restart:  # The cursor may have expired because the listing changed.
                return False
            raise
        list_key = primitive_type.list_key
        if not isinstance(page.get(list_key), list):
            raise RequestError({"code": INTERNAL_ERROR, "message": f"The server's listing has no {list_key!r} array"})
        has_new_items = listing.add_page(page)
        cursor = page.get("nextCursor")
        # Some servers always send `nextCursor`. Stop if a later page adds nothing and its cursor is empty or repeats.
        is_empty_or_visited = cursor == "" or repr(cursor) in visited_cursors
        is_cycle = bool(visited_cursors) and not has_new_items and is_empty_or_visited
        if cursor is None or is_cycle:
            return True
        visited_cursors.add(repr(cursor))


def _is_cursor_error(error: RequestError) -> bool:
    return error.code == INVALID_PARAMS or "cursor" in error.message.lower()


def _is_unsupported_primitive(primitive_type: PrimitiveType, handshake: Handshake, error: RequestError) -> bool:
    """Return whether `error` means that the server does not implement `primitive_type`.

    A server may reject a list request for an undeclared capability. The request is sent regardless, because some
    servers omit the declaration.
    """
    if handshake.has_capability(primitive_type.capability) or type(error) not in (RequestError, HTTPStatusError):
        return False
    # If the server declares other capabilities, the omission is deliberate, so any JSON-RPC error is a rejection.
    has_other_capabilities = bool(handshake.result.get("capabilities"))
    return error.code == METHOD_NOT_FOUND or (has_other_capabilities and type(error) is RequestError)
