"""An adapter's `result_rename` as a sequence of moves, and their application to a JSON value.

A move takes a field from the server's new path back to the old path that the caller reads. It wraps if the destination
is below the source (`a` to `a.b`), and unwraps if the source is below the destination (`a.b` to `a`).

The SDK wrapper is a separate concept: the `{"result": value}` that a Python server puts around a return value.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

from mcp_client_compat._adapters.mappings import apply_renames
from mcp_client_compat._config.adapter import ROOT_PATH
from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._schema.traversal import ParameterPath

ROOT_KEY = ""
"""The key under which a document is stored while it is moved, so that its root is a field like any other."""
SDK_WRAPPER_KEY = "result"
"""The only key of the object in which the Python SDK and FastMCP wrap a return value that is not an object."""
SDK_WRAPPER_PATH = f"structuredContent.{SDK_WRAPPER_KEY}"
"""The old path in `result_rename` that restores that wrapper, which the text does not have."""


class SdkWrapperSource(StrEnum):
    """The new paths for `SDK_WRAPPER_PATH`. Each selects the value to wrap."""

    TEXT = "content"
    STRUCTURED = "structuredContent"
    ITEMS = "structuredContent.*"
    """Like `STRUCTURED`, but the text of an array is also split into one block per item, as the Python SDK does."""


@dataclass(frozen=True)
class Move:
    """Moves `source` to `destination` in each object at `parent`. Only `parent` passes through arrays."""

    parent: ParameterPath
    source: ParameterPath
    destination: ParameterPath
    retained_keys: frozenset[str] = frozenset()
    """The sibling fields of `source` that a later move reads. Unwrapping copies them into the unwrapped value."""
    guard_keys: frozenset[str] = frozenset()
    """The fields of an unwrapped value. A `destination` that has one is in the old form, and is not unwrapped."""

    @classmethod
    def from_paths(
        cls, old: ParameterPath, new: ParameterPath, old_by_new: Mapping[ParameterPath, ParameterPath]
    ) -> Self:
        """Return the move from `new` to `old`. `old_by_new` has the paths of all moves of the mapping."""
        # The parent is the longest common prefix that leaves both the source and the destination at least one segment.
        max_length = min(len(old), len(new)) - 1
        parent_length = next((index for index in range(max_length) if old[index] != new[index]), max_length)
        # When `data.items` is unwrapped to `data`, another move may still read `data.total`.
        siblings = (path[len(old)] for path in old_by_new if _is_below(path, old) and not _is_below(path, new))
        retained_keys = frozenset(siblings) - set(new[len(old) :][:1])
        # A move of `data.items.id` to `data.id` declares that an old `data` has the key `id`.
        guard_keys = {path[-1] for path in old_by_new if path[:-1] == new and old_by_new[path] == (*old, path[-1])}
        return cls(old[:parent_length], new[parent_length:], old[parent_length:], retained_keys, frozenset(guard_keys))

    @property
    def is_wrap(self) -> bool:
        return _is_below(self.destination, self.source)

    @property
    def is_unwrap(self) -> bool:
        return _is_below(self.source, self.destination)

    @property
    def old_form_paths(self) -> list[ParameterPath]:
        """The paths that show that an object is already in the old form. The move does not apply if it has one."""
        return [(*self.destination, key) for key in self.guard_keys] if self.is_unwrap else [self.destination]

    def apply(self, node: Json, discarded_fields: list[Json]) -> Json:
        """Return a copy of `node` with the field moved, or `node` itself if the move does not apply.

        Unwrapping replaces an object with one of its fields. Its other fields are appended to `discarded_fields`.
        """
        if not _has_path(node, self.source) or any(_has_path(node, path) for path in self.old_form_paths):
            return node
        value, remainder = _remove_path(node, self.source)
        if self.is_unwrap:
            siblings, remainder = (
                _remove_path(remainder, self.destination) if _has_path(remainder, self.destination) else ({}, remainder)
            )
            if isinstance(value, dict):
                retained = {key: siblings[key] for key in siblings if key in self.retained_keys and key not in value}
                value, siblings = value | retained, {key: siblings[key] for key in siblings if key not in retained}
            if siblings:
                discarded_fields.append(siblings)
        if (moved := _insert_path(remainder, self.destination, value)) is None:
            return node
        # A new key takes the position of the key that it was moved from.
        order = list(node)
        if self.destination[0] not in node:
            order.insert(order.index(self.source[0]), self.destination[0])
        return {key: moved[key] for key in order if key in moved}


@dataclass(frozen=True)
class ResultMoves:
    """The moves of one `result_rename` table, whose keys are old dotted paths and whose values are new ones."""

    result_rename: Mapping[str, str]

    @cached_property
    def sdk_wrapper_source(self) -> SdkWrapperSource | None:
        """The value to put in the SDK's wrapper after the `moves`, or `None` if that is not restored."""
        return next((source for source in SdkWrapperSource if source == self.result_rename.get(SDK_WRAPPER_PATH)), None)

    @cached_property
    def field_renames(self) -> Mapping[str, str]:
        """The items of `result_rename` that move fields."""
        return {
            old: new
            for old, new in self.result_rename.items()
            if not (old == SDK_WRAPPER_PATH and self.sdk_wrapper_source)
        }

    @cached_property
    def moves(self) -> list[Move]:
        """The moves in order of application: parents before their fields, and each path vacated before it is filled."""
        old_by_new = {_parse_path(new): _parse_path(old) for old, new in self.field_renames.items()}
        # A key at the root may itself contain a dot, as in "@odata.count".
        old_by_new |= {(ROOT_KEY, new): _parse_path(old) for old, new in self.field_renames.items() if "." in new[1:]}

        def count_predecessors(old: ParameterPath) -> int:
            """Return how many moves must run before the path `old` is free to be a destination."""
            visited = set()
            while old in old_by_new and old not in visited:
                visited.add(old)
                old = old_by_new[old]
            return len(visited)

        pairs = sorted(old_by_new.items(), key=lambda pair: (len(pair[1]), count_predecessors(pair[1]), len(pair[0])))
        moves = []
        for index, (new, old) in enumerate(pairs):
            # An earlier move may have relocated a parent of `new`.
            relocated = apply_renames(new, dict(pairs[:index]))
            moves += [Move.from_paths(old, path, old_by_new) for path in dict.fromkeys([relocated, new]) if path != old]
        return moves

    @cached_property
    def wraps_root(self) -> bool:
        return ROOT_PATH in self.field_renames.values()

    @cached_property
    def mentions_sdk_wrapper(self) -> bool:
        """Whether a path starts with `SDK_WRAPPER_KEY`. Otherwise the paths are relative to the wrapped value."""
        return any(path.partition(".")[0] == SDK_WRAPPER_KEY for pair in self.field_renames.items() for path in pair)

    def apply(self, document: Any, discarded_fields: list[Json]) -> Any:
        """Return a copy of `document` with its fields moved, or `document` itself if no move applies."""
        root = {ROOT_KEY: document}
        for move in self.moves:
            root = _map_objects(root, move.parent, lambda node, move=move: move.apply(node, discarded_fields))
        return root.get(ROOT_KEY, {})


def _parse_path(dotted_path: str) -> ParameterPath:
    return (ROOT_KEY,) if dotted_path == ROOT_PATH else (ROOT_KEY, *dotted_path.split("."))


def _is_below(path: ParameterPath, ancestor: ParameterPath) -> bool:
    return len(path) > len(ancestor) and path[: len(ancestor)] == ancestor


def _map_objects(node: Any, path: ParameterPath, transform: Callable[..., Json]) -> Any:
    """Return `node` with `transform` applied to each object at `path`. Unchanged containers are not copied."""
    if isinstance(node, list):
        items = [_map_objects(item, path, transform) for item in node]
        return node if all(new is old for new, old in zip(items, node, strict=True)) else items
    if not isinstance(node, dict):
        return node
    if not path:
        return transform(node)
    child = node.get(path[0])
    mapped = _map_objects(child, path[1:], transform)
    return node if mapped is child else node | {path[0]: mapped}


def _has_path(node: object, path: ParameterPath) -> bool:
    return not path or (isinstance(node, dict) and path[0] in node and _has_path(node[path[0]], path[1:]))


def _remove_path(node: Json, path: ParameterPath) -> tuple[Any, Json]:
    """Return the value at `path`, and a copy of `node` without it and without the objects that this empties."""
    value, child = _remove_path(node[path[0]], path[1:]) if len(path) > 1 else (node[path[0]], {})
    if child:
        return value, node | {path[0]: child}
    return value, {key: item for key, item in node.items() if key != path[0]}


def _insert_path(node: object, path: ParameterPath, value: object) -> Json | None:
    """Return a copy of `node` with `value` at `path`, or `None` if a parent in `path` is not an object."""
    if not isinstance(node, dict):
        return None
    if len(path) == 1:
        return node | {path[0]: value}
    child = _insert_path(node.get(path[0], {}), path[1:], value)
    return None if child is None else node | {path[0]: child}
