"""Drafting of `result_rename`: find the new location of each field that a result no longer has.

A scope is the set of fields below the root, or below one array, without the fields inside any nested array.

A wrapper is an object that a server added or removed around the result, such as `{"data": ...}`. The SDK wrapper is the
`{"result": ...}` that the Python SDK and FastMCP put around a return value, in the structured content only.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property

from mcp_client_compat._adapters.result_moves import SDK_WRAPPER_KEY, SDK_WRAPPER_PATH, SdkWrapperSource
from mcp_client_compat._config.adapter import ROOT_PATH
from mcp_client_compat._protocol.wire import Json, as_array, as_object, as_text
from mcp_client_compat._schema.field_digests import compute_field_digest, has_field_digest, index_case_variants
from mcp_client_compat._schema.result_shape import ResultShape, resolve_digests
from mcp_client_compat._schema.traversal import UNION_KEYWORDS, ParameterPath, collect_subschemas, iter_parameters
from mcp_client_compat._utils.words import split_words

_MAX_COMPARED_FIELDS = 200
"""The number of added fields with which a removed field is compared, if none has an equivalent name."""
_MAX_PASSES = 50
"""The limit on matching passes in one scope. Each pass applies one matching method to one level of nesting."""
_MIN_NAME_SIMILARITY = 0.6
_FASTMCP_WRAPPER_KEYWORD = "x-fastmcp-wrap-result"


@dataclass(frozen=True)
class FieldMove:
    """One item of `result_rename`. The paths are dotted, and `"."` is the root."""

    old_path: str
    new_path: str
    evidence: str | None
    """The reason to assume that both paths hold the same data, such as "has the same name". `None` for a guess."""

    def __str__(self) -> str:
        old, new = ("the whole result" if path == "." else f"'{path}'" for path in (self.old_path, self.new_path))
        return f"{old} to {new}"


@dataclass(eq=False)
class _Field:
    """A node of a result's schema. The fields of an array's items are children of the array."""

    path: ParameterPath
    types: frozenset[str]
    """The JSON types of the value or its items, except array and null. Empty if they are unknown."""
    is_array: bool
    is_required: bool = True
    parent: _Field | None = None
    children: dict[str, _Field] = field(default_factory=dict)

    @cached_property
    def child_names(self) -> set[str]:
        return set(map(_normalize_name, self.children))

    def is_compatible(self, other: _Field) -> bool:
        is_unknown = any(not side.types and not side.is_array for side in (self, other))
        has_common_type = not self.types or not other.types or bool(self.types & other.types)
        return is_unknown or (self.is_array == other.is_array and has_common_type)

    def has_same_structure(self, other: _Field) -> bool:
        """Return whether `other` has at least two, and at least two thirds, of this field's children."""
        common_count = len(self.child_names & other.child_names)
        return self.is_compatible(other) and common_count >= 2 and 3 * common_count >= 2 * len(self.child_names)


def find_schema_moves(old_schema: Json | None, new_schema: Json | None) -> list[FieldMove]:
    """Return the moves that restore the results of the output schema `old_schema`, for a tool that has `new_schema`."""
    if not old_schema:
        return []
    has_lost_sdk_wrapper = is_sdk_wrapper_schema(old_schema) and not is_sdk_wrapper_schema(new_schema)
    definitions = {key: old_schema[key] for key in old_schema.keys() & {"$defs", "definitions"}}
    value_schema = as_object(as_object(old_schema.get("properties")).get(SDK_WRAPPER_KEY)) | definitions
    if (
        has_lost_sdk_wrapper and value_schema.get("type") == "string"
    ):  # No schema shows whether the text kept its format.
        return [FieldMove(SDK_WRAPPER_PATH, SdkWrapperSource.TEXT.value, None)]
    if not new_schema:
        return []
    if not has_lost_sdk_wrapper or not _is_generated_by_sdk(old_schema):
        return _find_field_moves(old_schema, new_schema)
    # The SDK wrapper is gone. Restore the fields of the value that it held, and then the wrapper itself.
    value = _build_field_tree(value_schema)
    moves = _find_field_moves(value_schema, new_schema)
    is_same_value = value.has_same_structure(_build_field_tree(new_schema)) or any(
        move.old_path == ROOT_PATH for move in moves
    )
    has_item_blocks = value.is_array and _FASTMCP_WRAPPER_KEYWORD not in old_schema
    source = SdkWrapperSource.ITEMS if has_item_blocks else SdkWrapperSource.STRUCTURED
    return [*moves, FieldMove(SDK_WRAPPER_PATH, source.value, "has the same fields" if is_same_value else None)]


def find_shape_moves(old: ResultShape, new: ResultShape) -> list[FieldMove]:
    """Return the moves that restore the fields of the shape `old` in a result that has the shape `new`."""
    names_by_digest = index_case_variants(new.digested_names)
    old, new = resolve_digests(old.replace_digests(names_by_digest), new.replace_digests(names_by_digest))
    # The JSON text usually repeats the structured content, so it is only a fallback.
    schema_pairs = [(old.structured_schema, new.structured_schema), (old.text_schema, new.text_schema)]
    wrapper_moves = []
    if (source := _find_sdk_wrapper_source(old)) and not _find_sdk_wrapper_source(new):
        wrapper_moves.append(FieldMove(SDK_WRAPPER_PATH, source.value, "has the value that the sample had wrapped"))
        value_schema = as_object(old.structured_schema)["properties"][SDK_WRAPPER_KEY]
        schema_pairs[0] = (None if source is SdkWrapperSource.TEXT else value_schema, new.structured_schema)
    for old_schema, new_schema in schema_pairs:
        if old_schema and new_schema and (moves := _find_field_moves(old_schema, new_schema, is_inferred=True)):
            return [move for move in moves if _has_only_field_names(move, new.digested_names)] + wrapper_moves
    return wrapper_moves


def _has_only_field_names(move: FieldMove, digested_names: frozenset[str]) -> bool:
    """Return whether the paths of `move` contain no user data, so that they can be written to a settings file.

    `digested_names` are keys that may be data, such as a user name, and that the lockfile stores only as digests. Such
    a key counts as a field name if the move has evidence, or if the old path has one of its words.
    """
    old_words = set(split_words(move.old_path))
    uncertain_names = () if move.evidence else digested_names.intersection(move.new_path.split("."))
    is_related = all(old_words.intersection(split_words(name)) for name in uncertain_names)
    return is_related and not has_field_digest(move.old_path)


def find_ambiguous_unwrap(moves: Sequence[FieldMove], old_schemas: Iterable[Json]) -> FieldMove | None:
    """Return the move that unwraps the root, if it would also unwrap an old result that has one of `old_schemas`."""
    unwrap = next((move for move in moves if move.old_path == ROOT_PATH), None)
    if unwrap is None:
        return None
    # An object that has one of these keys is recognized as an old result, and is not unwrapped.
    guard_keys = {move.old_path for move in moves if move.new_path == f"{unwrap.new_path}.{move.old_path}"}
    wrapper_names = {unwrap.new_path, compute_field_digest(unwrap.new_path)}
    for schema in old_schemas:
        root = _build_field_tree(schema)
        is_guarded = any(root.children[key].is_required for key in guard_keys & root.children.keys())
        if not root.is_array and not is_guarded and not wrapper_names.isdisjoint(root.children):
            return unwrap
    return None


def _find_field_moves(old_schema: Json, new_schema: Json, *, is_inferred: bool = False) -> list[FieldMove]:
    """Return the moves that restore the fields of `old_schema` in a result that has `new_schema`.

    With `is_inferred`, the schemas describe one result each. An optional field may then be absent because the data
    differs, so no move is guessed for it.
    """
    matcher = _FieldMatcher(guesses_optional_fields=not is_inferred)
    matcher.match_roots(_build_field_tree(old_schema), _build_field_tree(new_schema))
    return matcher.moves


def _is_generated_by_sdk(wrapper_schema: Json) -> bool:
    """Return whether the Python SDK or FastMCP generated `wrapper_schema`. They do not wrap the result's text."""
    if title := as_text(wrapper_schema.get("title")):
        return title.endswith("Output") or _FASTMCP_WRAPPER_KEYWORD in wrapper_schema
    # The SDK omits the wrapper's title in mcp 2.4, but keeps the title of each Pydantic model.
    has_models = any("title" in as_object(model) for model in as_object(wrapper_schema.get("$defs")).values())
    return has_models or _FASTMCP_WRAPPER_KEYWORD in wrapper_schema


def is_sdk_wrapper_schema(schema: Json | None) -> bool:
    """Return whether the only property of `schema` is `SDK_WRAPPER_KEY`."""
    return as_object(as_object(schema).get("properties")).keys() == {SDK_WRAPPER_KEY}


def _find_sdk_wrapper_source(shape: ResultShape) -> SdkWrapperSource | None:
    """Return the source that would restore the SDK's wrapper in `shape`, or `None` if `shape` has no such wrapper."""
    if not is_sdk_wrapper_schema(shape.structured_schema) or shape.text_schema == shape.structured_schema:
        return None
    value_types = as_object(shape.structured_schema)["properties"][SDK_WRAPPER_KEY]["type"]
    if value_types == ["string"]:
        return SdkWrapperSource.TEXT
    has_item_blocks = value_types == ["array"] and as_object(shape.text_schema).get("type") != ["array"]
    return SdkWrapperSource.ITEMS if has_item_blocks else SdkWrapperSource.STRUCTURED


def _build_field_tree(root: Json) -> _Field:
    def create_field(path: ParameterPath, schema: Json, parent: _Field | None, *, is_required: bool) -> _Field:
        parts = collect_subschemas(schema, root)
        required_names[path] = {name for part in parts for name in map(str, as_array(part.get("required")))}
        types = {"number" if name == "integer" else name for part in parts for name in _get_types(part)}
        outer_parts = collect_subschemas(schema, root, ("allOf", *UNION_KEYWORDS))
        is_array = any("array" in _get_types(part) for part in outer_parts)
        return _Field(path, frozenset(types - {"array", "null"}), is_array, is_required, parent)

    required_names: dict[ParameterPath, set[str]] = {}
    fields: dict[ParameterPath, _Field] = {(): create_field((), root, None, is_required=True)}
    for path, schema, _ in iter_parameters(root):
        name = path[-1]
        if name and "." not in name and (parent := fields.get(path[:-1])):  # A dotted path cannot express other names.
            is_required = name in required_names[parent.path]
            fields[path] = parent.children[name] = create_field(path, schema, parent, is_required=is_required)
    return fields[()]


def _get_types(schema: Json) -> list[str]:
    return [name for name in as_array(schema.get("type")) or [schema.get("type")] if isinstance(name, str)]


def _normalize_name(name: str) -> str:
    """Return `name` without case and without separators between words. `_id` remains distinct from `id`."""
    return name[:1].casefold() + "".join(character for character in name[1:] if character not in "_- ").casefold()


class _FieldMatcher:
    """Pairs old fields with new ones, one array scope at a time, and collects the `moves`."""

    def __init__(self, *, guesses_optional_fields: bool) -> None:
        self._guesses_optional_fields = guesses_optional_fields
        self._new_by_old: dict[_Field, _Field] = {}
        self._matched_new_fields: set[_Field] = set()
        self.moves: list[FieldMove] = []

    def match_roots(self, old: _Field, new: _Field) -> None:
        """Match the roots with each other, unless a wrapper object was added or removed."""
        # List the possibilities: the old root is now a field of the new root, or its only field is now the new root.
        pairs = [] if new.is_array else [(old, child) for child in new.children.values()]
        if len(old.children) == 1 and not old.is_array:
            pairs += [(child, new) for child in old.children.values()]
        pairs = [(source, target) for source, target in pairs if _may_be_wrapped(source, target)]
        similar_pairs = [(source, target) for source, target in pairs if source.has_same_structure(target)]
        common_names = old.child_names & new.child_names if old.is_array == new.is_array else set()
        # A new wrapper may have the name of an old field, as when `{"id", "data"}` becomes `{"data": {"id", "data"}}`.
        reused_names = {
            _normalize_name(name)
            for name, child in old.children.items()
            if (old, wrapper := new.children.get(name)) in similar_pairs
            and wrapper is not None
            and not child.has_same_structure(wrapper)
        }
        # If the roots share a field, or there is not exactly one possibility, assume that the root did not move.
        if common_names - reused_names or len(similar_pairs or pairs) != 1:
            self._match_scope(old, new)
            return
        ((source, target),) = similar_pairs or pairs
        self._add_move(source, target, "has the same fields" if similar_pairs else None)
        if reused_names:
            self._add_unwrap_guard(old, new, target)
        self._match_scope(source, target)

    def _add_unwrap_guard(self, old: _Field, new: _Field, wrapper: _Field) -> None:
        """Add a move for a field that every old root has and no new root has, so that only new roots are unwrapped."""
        for name, child in old.children.items():
            if child.is_required and name in wrapper.children and name not in new.children:
                self._add_move(child, wrapper.children[name], "distinguishes the old result from the new one")
                return

    def _match_scope(self, old: _Field, new: _Field) -> None:
        """Match the descendants of `old` to those of `new`, then the items of each matched array."""
        removed = list(self._match_equal_names(old, new))
        # Each pass applies the most reliable method that finds a pair: by name, by structure, and last by guessing.
        for _ in range(_MAX_PASSES):
            added = [node for node in _iter_scope(new) if node not in self._matched_new_fields]
            pairs = self._pair_by_name(removed, added, old, new) or self._pair_by_structure(removed, added)
            # The fields of a removed object may have moved individually.
            descendants = [child for node in removed if not node.is_array for child in _iter_scope(node)]
            unmatched = [node for node in descendants if node not in self._new_by_old]
            pairs = pairs or self._pair_by_name(unmatched, added, old, new) or self._guess_pairs(removed, added)
            if not pairs:
                break
            removed = [node for node in removed if node not in pairs]
            for source, (target, evidence) in pairs.items():
                self._add_move(source, target, evidence)
                if not source.is_array:
                    removed += self._match_equal_names(source, target)
        for source in _iter_scope(old):
            if source.is_array and (items := self._new_by_old.get(source)) and items.is_array:
                self._match_scope(source, items)

    def _match_equal_names(self, old: _Field, new: _Field) -> Iterator[_Field]:
        """Match the fields under `old` that kept their name, and yield the others."""
        self._new_by_old[old] = new
        self._matched_new_fields.add(new)
        for name, source in old.children.items():
            if source in self._new_by_old:
                continue
            if target := new.children.get(name):
                self._new_by_old[source] = target
                self._matched_new_fields.add(target)
                if not source.is_array and not target.is_array:
                    yield from self._match_equal_names(source, target)
            elif new.children:  # An empty or undeclared object does not show that a field was removed.
                yield source

    def _pair_by_name(self, removed: list[_Field], added: list[_Field], old: _Field, new: _Field) -> _Pairs:
        """Pair fields with equivalent names. `old` and `new` are the roots of the scope."""
        # Index each field by its own name and by its joined path, so that `author.id` is found for `author_id`.
        added_by_name = defaultdict(list)
        for target in added:
            for name in {target.path[-1], "".join(target.path[len(new.path) :])}:
                added_by_name[_normalize_name(name)].append(target)
        targets, nested_targets = {}, {}
        for source in removed:
            full_name = _normalize_name("".join(source.path[len(old.path) :]))
            candidates = [*added_by_name[_normalize_name(source.path[-1])], *added_by_name[full_name]]
            candidates = [target for target in dict.fromkeys(candidates) if source.is_compatible(target)]
            equivalents = [
                target
                for target in candidates
                if self._has_matched_parents(source, target)
                or _normalize_name("".join(target.path[len(new.path) :])) == full_name
            ]
            if len(equivalents) == 1:
                targets[source] = equivalents[0]
            elif len(candidates) == 1:
                nested_targets[source] = candidates[0]
        if pairs := _select_unique(targets, "has the same name"):
            return pairs
        # The same name under another parent may hold other data: `author.id` is not `id`. Such a pair is accepted only
        # if several fields moved between the same two parents.
        counts = Counter((source.parent, target.parent) for source, target in nested_targets.items())
        grouped = {
            source: target for source, target in nested_targets.items() if counts[source.parent, target.parent] > 1
        }
        return _select_unique(grouped, "has the same name, and moved with other fields")

    def _pair_by_structure(self, removed: list[_Field], added: list[_Field]) -> _Pairs:
        containers = [target for target in added if target.children][:_MAX_COMPARED_FIELDS]
        candidates = {
            source: list(filter(source.has_same_structure, containers)) for source in removed if source.children
        }
        targets = {}
        for source, matches in candidates.items():
            closest = [target for target in matches if self._has_matched_parents(source, target)] or matches
            if len(closest) == 1:
                targets[source] = closest[0]
        return _select_unique(targets, "has the same fields")

    def _guess_pairs(self, removed: list[_Field], added: list[_Field]) -> _Pairs:
        """Pair each removed field with the added field whose name is most similar.

        If no name is similar, pair it with an added field under the same parent, if exactly one has a compatible type.
        """
        similar_targets, sole_sibling_targets = {}, {}
        for source in removed:
            if not source.is_required and not self._guesses_optional_fields:
                continue
            candidates = list(filter(source.is_compatible, added[:_MAX_COMPARED_FIELDS]))
            scores = {target: _compute_name_similarity(source.path[-1], target.path[-1]) for target in candidates}
            siblings = [target for target in candidates if self._has_matched_parents(source, target)]
            if scores and max(scores.values()) >= _MIN_NAME_SIMILARITY:
                similar_targets[source] = max(scores, key=scores.__getitem__)
            elif len(siblings) == 1:
                sole_sibling_targets[source] = siblings[0]
        return _select_unique(similar_targets, None) or _select_unique(sole_sibling_targets, None)

    def _has_matched_parents(self, source: _Field, target: _Field) -> bool:
        return source.parent is not None and self._new_by_old.get(source.parent) is target.parent

    def _add_move(self, source: _Field, target: _Field, evidence: str | None) -> None:
        self._new_by_old[source] = target
        self._matched_new_fields.add(target)
        self.moves.append(FieldMove(".".join(source.path) or ".", ".".join(target.path) or ".", evidence))


type _Pairs = dict[_Field, tuple[_Field, str | None]]
"""Maps each old field to its new field and to the evidence for the match (see `FieldMove.evidence`)."""


def _select_unique(targets: dict[_Field, _Field], evidence: str | None) -> _Pairs:
    """Return the items of `targets` whose new field no other old field competes for."""
    counts = Counter(targets.values())
    return {source: (target, evidence) for source, target in targets.items() if counts[target] == 1}


def _may_be_wrapped(source: _Field, target: _Field) -> bool:
    """Return whether `target` may be `source` after a wrapper object was added or removed.

    It may if both are arrays of compatible types, or if they are compatible and have a field name in common.
    """
    has_common_fields = bool(source.child_names & target.child_names)
    return source.is_compatible(target) and (has_common_fields or (source.is_array and target.is_array))


def _iter_scope(root: _Field) -> Iterator[_Field]:
    """Yield the descendants of `root`, without entering an array."""
    for child in root.children.values():
        yield child
        if not child.is_array:
            yield from _iter_scope(child)


def _compute_name_similarity(first: str, second: str) -> float:
    """Return a score from 0 to 1. It is at least `_MIN_NAME_SIMILARITY` if one name has all the words of the other."""
    first_words, second_words = set(split_words(first)), set(split_words(second))
    ratio = SequenceMatcher(None, _normalize_name(first)[:100], _normalize_name(second)[:100]).ratio()
    return max(ratio, _MIN_NAME_SIMILARITY) if first_words <= second_words or second_words <= first_words else ratio
