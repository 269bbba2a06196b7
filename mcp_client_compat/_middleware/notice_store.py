"""Deprecation notices that are not part of a catalog: those in results, headers, instructions and resource lists."""

import threading
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from cachetools import FIFOCache

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._deprecation.definitions import parse_definition_notices
from mcp_client_compat._deprecation.headers import HeaderNotice, parse_header_notice
from mcp_client_compat._deprecation.notice import Notice, NoticeKey, merge_notices
from mcp_client_compat._deprecation.prose import parse_prose_notices
from mcp_client_compat._deprecation.scope import SERVER_SUBJECT, ListedNames, NoticeScope
from mcp_client_compat._protocol.wire import RESOURCES, Json, PrimitiveType, as_text
from mcp_client_compat._telemetry.emitter import BoundEmitter

_MAX_TARGETS = 10_000
_MAX_NOTICES_PER_TARGET = 200

type _TargetKey = tuple[str, str | None]
"""The kind and the name of a target, such as `("tool", "search")`."""
_SERVER_KEY: _TargetKey = ("server", None)


class NoticeStore:
    """Store one server's notices by target: the server, or a tool, prompt or resource, including its parameters.

    `revision` is incremented whenever a notice is added or changed.
    """

    def __init__(self, log: BoundEmitter) -> None:
        self._log = log
        self._notices_by_target = FIFOCache[_TargetKey, dict[NoticeKey, Notice]](_MAX_TARGETS)
        self._lock = threading.Lock()  # `status()` and the usage file read from other threads.
        self.revision = 0
        self._instruction_notices: list[Notice] = []
        self._header_notice: HeaderNotice | None = None

    def reset_server_notices(self, instructions: str) -> None:
        """Replace the previous connection's server-level notices with those in the new `instructions`."""
        with self._lock:
            self._notices_by_target.pop(_SERVER_KEY, None)
        self._instruction_notices = parse_prose_notices(
            instructions, NoticeScope(ListedNames(), SERVER_SUBJECT), "instructions"
        )
        self._header_notice = None
        self.add_notices(self._instruction_notices, None, None)

    def parse_headers(self, headers: Mapping[str, str]) -> None:
        header_notice = parse_header_notice(headers)
        if header_notice and header_notice != self._header_notice:
            self._header_notice = header_notice
            self.add_notices([header_notice.notice], None, None)

    def get_enforceable_notices(self) -> list[Notice]:
        """Return the server-level notices that `refuse` enforces: from instructions and headers, never results."""
        notices = list(self._instruction_notices)
        if self._header_notice:
            now = datetime.fromtimestamp(self._log.emitter.clock(), UTC)
            if notice := self._header_notice.get_effective_notice(now):
                notices.append(notice)
        return notices

    def parse_resources(self, items: list[Json]) -> None:
        items_by_uri = {as_text(item.get("uri")): item for item in items}
        listed_names = ListedNames(items_by_uri, "resource")
        notices = [
            notice
            for uri, item in items_by_uri.items()
            for notice in parse_definition_notices(uri, item, {}, listed_names)
        ]
        self.add_notices(notices, RESOURCES, None)

    def add_notices(
        self, notices: Iterable[Notice], primitive_type: PrimitiveType | None, catalog: Catalog | None
    ) -> None:
        """Merge `notices` into the store and log the new or changed ones, except those that `catalog` suppresses."""
        listed_notices = catalog.notices if catalog else {}
        if catalog:
            notices = catalog.notice_overrides.drop_suppressed(notices)
        for key, notice in merge_notices(notices).items():
            name_or_uri_key = (primitive_type.subject if primitive_type and notice.tool else "server", notice.tool)
            stored = self._notices_by_target.get(name_or_uri_key, {})
            # Combine the details: one result may name the replacement, and another the sunset date.
            merged = merge_notices(filter(None, [notice, stored.get(key)]))
            is_unchanged = key in stored and stored[key].facts == merged[key].facts
            if is_unchanged or (key not in stored and len(stored) >= _MAX_NOTICES_PER_TARGET):
                continue
            with self._lock:
                self._notices_by_target[name_or_uri_key] = stored | merged
            self.revision += 1
            # The event also includes the details that the listing gives.
            updated_notices = merge_notices(filter(None, [listed_notices.get(key), merged[key]])).values()
            self._log.emitter.emit_notices(self._log.server_label, updated_notices, from_listing=False)

    def find_notices(self, listed_name: str, sent_name: str, catalog: Catalog) -> list[Notice]:
        """Return the notices about the server and about a call's target.

        `listed_name` is the target's name in `catalog`, and `sent_name` is its name in the request. For a resource,
        these are its template and its URI.
        """
        notices = catalog.get_notices(listed_name)
        if self.revision:
            kind = catalog.primitive_type.subject
            for name_or_uri_key in (_SERVER_KEY, (kind, listed_name), (kind, sent_name)):
                notices += self._notices_by_target.get(name_or_uri_key, {}).values()
            return list(merge_notices(notices).values())
        return notices

    def list_notices(self) -> list[Notice]:
        with self._lock:
            return [notice for notices in self._notices_by_target.values() for notice in notices.values()]
