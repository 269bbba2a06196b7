"""Assembly of a listing from the pages of a list request."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from mcp_client_compat._catalog.definition import Definition, is_same_json
from mcp_client_compat._catalog.validation import find_definition_error, find_output_schema_error, repair_definition
from mcp_client_compat._exceptions import ListingError
from mcp_client_compat._protocol.wire import TOOLS, Json, PrimitiveType, as_array, as_object, as_text, encode_json

# The size limits are well above the listings of real servers.
MAX_PAGES = 2_000
MAX_ITEMS = 50_000
MAX_BYTES = 64 * 2**20
MAX_TTL_SECONDS = 24 * 60 * 60


@dataclass
class Listing:
    """The valid definitions and the cache hints of the pages added so far."""

    primitive_type: PrimitiveType
    is_modern: bool = True
    """Whether the protocol version is 2026-07-28 or later."""
    previous_definitions: Mapping[str, Definition] = field(default_factory=dict)
    """The definitions of the previous listing. Unchanged ones are reused."""
    find_header_error: Callable[[Json], str | None] | None = None
    """Takes an input schema, and returns why the SDK would reject its `x-mcp-header` annotations."""
    parsed_definitions: Mapping[bytes, Definition] = field(default_factory=dict)
    """Definitions that were parsed earlier, keyed by their encoded JSON. An identical item is not parsed again."""

    dropped: list[tuple[str, str]] = field(default_factory=list, init=False)
    """The name of each dropped item, with the reason."""
    ttl: float | None = field(default=None, init=False)
    """The smallest `ttlMs` of any page, in seconds."""
    is_public: bool = field(default=True, init=False)
    """Whether every page has `cacheScope: "public"`."""
    meta: Json = field(default_factory=dict, init=False)
    _definitions: dict[str, Definition] = field(default_factory=dict, init=False)
    _page_count: int = field(default=0, init=False)
    _item_count: int = field(default=0, init=False)
    _byte_count: int = field(default=0, init=False)

    @cached_property
    def definitions(self) -> dict[str, Definition]:
        """The definitions, sorted by name. The value is cached, so read it only after adding the last page."""
        return {name: self._definitions[name] for name in sorted(self._definitions)}

    def add_page(self, page: Json) -> bool:
        """Add the items of `page`, and return whether any has a new name.

        Raises `ListingError` if the listing exceeds `MAX_PAGES`, `MAX_ITEMS` or `MAX_BYTES`.
        """
        items = as_array(page.get(self.primitive_type.list_key))
        self._page_count += 1
        self._item_count += len(items)
        self._enforce_limit(self._page_count, MAX_PAGES, "pages")
        self._enforce_limit(self._item_count, MAX_ITEMS, self.primitive_type.list_key)
        if isinstance(milliseconds := page.get("ttlMs"), int | float):
            seconds = max(0, min(MAX_TTL_SECONDS * 1000, milliseconds)) / 1000
            self.ttl = seconds if self.ttl is None else min(seconds, self.ttl)
        self.is_public = self.is_public and page.get("cacheScope") == "public"
        self.meta = self.meta or as_object(page.get("_meta"))
        previous_count = len(self._definitions)
        for item in items:
            self._add_item(as_object(item))
        self._enforce_limit(self._byte_count, MAX_BYTES, "bytes")
        return len(self._definitions) > previous_count

    def _enforce_limit(self, count: int, limit: int, unit: str) -> None:
        if count > limit:
            raise ListingError(f"the server's {self.primitive_type.list_method} is past the limit of {limit:,} {unit}")

    def _add_item(self, item: Json) -> None:
        name = as_text(item.get(self.primitive_type.name_key))
        encoded = encode_json(item)
        self._byte_count += len(encoded)
        definition = self.previous_definitions.get(name)
        if definition is None or definition.encoded_json != encoded:
            definition = self.parsed_definitions.get(encoded) or self._parse_item(name, item, encoded, definition)
        if definition and self._definitions.setdefault(name, definition).encoded_json != definition.encoded_json:
            self.dropped.append((name, "listed twice; the first definition is kept"))

    def _parse_item(self, name: str, item: Json, encoded: bytes, previous: Definition | None) -> Definition | None:
        """Return the definition of `item`, or `previous` if that is equal. Return `None` if `item` is dropped."""
        data = repair_definition(self.primitive_type, item, encoded, is_modern=self.is_modern)
        definition = Definition(name, data, encoded)
        error = find_definition_error(self.primitive_type, data, encoded)
        if not error and self.find_header_error and definition.has_header_parameters:
            error = self.find_header_error(definition.input_schema)
        if error:
            self.dropped.append((name, error))
            return None
        schema = data.get("outputSchema")
        if schema is not None and (error := find_output_schema_error(schema, is_modern=self.is_modern)):
            data = {key: value for key, value in data.items() if key != "outputSchema"}
            definition = Definition(name, data, encoded, error)
        return previous if previous and is_same_json(previous.data, definition.data) else definition


def parse_tool_definitions(tools: Iterable[object]) -> dict[str, Definition]:
    """Return the valid definitions among the stored `tools`, sorted by name."""
    listing = Listing(TOOLS)
    listing.add_page({"tools": list(tools)})
    return listing.definitions
