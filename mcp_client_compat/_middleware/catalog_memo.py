"""Memoization of the catalog that is built from a connection's first tool listing, shared within one `Compat`.

Every connection fetches its own listing. The memo only avoids repeating the parsing, the build and the comparison with
the lockfile, and only for byte-identical input. So a connection never receives a tool that its server did not send to
it.
"""

import threading
from collections.abc import Mapping
from datetime import date
from typing import NamedTuple

from cachetools import LRUCache

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._middleware.change_tracker import CatalogComparison

_MAX_TOTAL_BYTES = 16 * 2**20
_MIN_ENTRY_BYTES = 2**20  # Limits the memo to 16 entries, however small their listings are.


class MemoKey(NamedTuple):
    """The inputs of a connection's first catalog. The settings are omitted, as they are constant for a `Compat`."""

    definitions: tuple[Definition, ...]
    """Compared by identity. `CatalogMemo.get_definitions` makes identical bytes parse to the same instance."""
    is_modern: bool
    locked_server_id: int
    """The `id()` of the server's lockfile entry, which lives as long as the `Compat`."""
    instructions: str
    today: date


class MemoEntry(NamedTuple):
    """A catalog, and its comparison with the lockfile if one is needed."""

    catalog: Catalog
    lock_comparison: CatalogComparison | None


class CatalogMemo:
    """A thread-safe LRU cache of first catalogs, bounded by the encoded size of their definitions."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries = LRUCache[MemoKey, MemoEntry](_MAX_TOTAL_BYTES, getsizeof=_compute_entry_size)
        self._definitions: dict[bool, dict[bytes, Definition]] = {}
        """The definitions of all entries, by `is_modern` and then by their encoded JSON."""

    def get_definitions(self, *, is_modern: bool) -> Mapping[bytes, Definition]:
        """Return the memoized definitions by their encoded JSON. Parsing depends on the protocol version."""
        return self._definitions.get(is_modern, {})

    def get_entry(self, key: MemoKey) -> MemoEntry | None:
        with self._lock:
            return self._entries.get(key)

    def store_entry(self, key: MemoKey, entry: MemoEntry) -> None:
        """Store `entry`, unless it alone exceeds the size limit."""
        if _compute_entry_size(entry) > _MAX_TOTAL_BYTES:
            return
        with self._lock:
            self._entries[key] = entry
            definitions: dict[bool, dict[bytes, Definition]] = {False: {}, True: {}}
            for stored_key in self._entries:
                definitions[stored_key.is_modern] |= {
                    definition.encoded_json: definition for definition in stored_key.definitions
                }
            self._definitions = definitions  # Replaced and never mutated, so readers need no lock.


def _compute_entry_size(entry: MemoEntry) -> int:
    return max(_MIN_ENTRY_BYTES, sum(len(definition.encoded_json) for definition in entry.catalog.definitions.values()))
