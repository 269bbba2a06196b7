"""Flattening `$ref`, `allOf` and unions into branches of one type each.

This is the conversion to disjunctive normal form: `allOf: [A, {anyOf: [B, C]}]` has the branches "A and B" and
"A and C". A member is one item of an `anyOf` or `oneOf`.
"""

from collections.abc import Hashable, Iterator
from functools import reduce
from typing import Any, NamedTuple

from mcp_client_compat._protocol.wire import Json, as_array, as_object
from mcp_client_compat._schema.branches import (
    JSON_TYPES,
    Branch,
    SchemaTooComplexError,
    get_value_key,
    is_subtype,
    to_canonical_json,
)
from mcp_client_compat._schema.traversal import UNION_KEYWORDS, collect_subschemas, resolve_ref

type Branches = tuple[Branch, ...]

ANNOTATION_KEYWORDS = frozenset(
    {"title", "description", "default", "example", "examples", "deprecated", "readOnly", "writeOnly", "discriminator"}
    | {"$comment", "$schema", "$id", "$defs", "definitions"}
)
_COMBINING_KEYWORDS = frozenset({"$ref", "allOf", *UNION_KEYWORDS})
_TIGHTER_BOUND_SELECTORS = {
    **dict.fromkeys(("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"), max),
    **dict.fromkeys(("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"), min),
}
# An `allOf` of unions has exponentially many combinations. A plain union has one for each member, and is not limited.
_MAX_COMBINATIONS = 1024
_MAX_COMBINATIONS_PER_MEMBER = 4


class _Union(NamedTuple):
    members: list[Any]
    is_from_one_of: bool


class _Conjunction(NamedTuple):
    """The constraints and the unions that a value must all satisfy.

    `constraints` has keys of `Flattener._constraints`, and `unions` has indexes into `Flattener._unions`.
    """

    constraints: tuple[Hashable, ...]
    unions: tuple[int, ...]


class Flattener:
    """Flattens the subschemas of `root`. All references to one definition return the same tuple of branches."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._constraints: dict[Hashable, Json] = {}
        self._unions: list[_Union] = []
        self._union_indexes: dict[Hashable, int] = {}
        self._registered_unions: dict[tuple[int, str], tuple[int, frozenset[int]]] = {}
        self._conjunctions: dict[int, tuple[object, _Conjunction | None]] = {}
        self._branches: dict[tuple[frozenset[Hashable], bool], Branches] = {}
        self._results_by_conjunction: dict[_Conjunction | None, Branches | str] = {None: ()}
        """The cached result of `flatten`: the branches, or the message of the `SchemaTooComplexError`."""

    def flatten(self, schema: object) -> Branches:
        """Return the branches of `schema`. A value is valid if it matches one of them.

        Raises:
            SchemaTooComplexError: There are too many combinations, a `$ref` is unresolvable, or keywords cannot
                be merged.
        """
        conjunction = self._get_conjunction(schema)
        if conjunction is not None and conjunction not in self._results_by_conjunction:
            try:
                self._results_by_conjunction[conjunction] = tuple(dict.fromkeys(self._expand(conjunction)))
            except SchemaTooComplexError as error:
                self._results_by_conjunction[conjunction] = str(error)
        if isinstance(result := self._results_by_conjunction[conjunction], str):
            raise SchemaTooComplexError(result)
        return result

    def flatten_or_any(self, schema: object) -> Branches:
        """Return the branches of `schema`. If it is too complex, allow any value and leave validation to the server."""
        try:
            return self.flatten(schema)
        except SchemaTooComplexError:
            return self.flatten(True)

    def _expand(self, start: _Conjunction) -> Iterator[Branch]:
        """Replace each union with each of its members. No state is visited twice, so a cycle adds no branch."""
        stack = [(start, False)]
        visited: set[Hashable] = set()
        expanded_unions: set[int] = set()
        remaining_combinations = _MAX_COMBINATIONS
        while stack:
            (constraints, unions), is_from_one_of = stack.pop()
            if (state := (frozenset(constraints), unions, is_from_one_of)) in visited:
                continue
            visited.add(state)
            if not unions:
                yield from self._get_branches(constraints, is_from_one_of=is_from_one_of)
                continue
            union = self._unions[unions[0]]
            # The first expansion of a union raises the limit. Each repeated expansion counts against it.
            remaining_combinations += len(union.members) * (
                -1 if unions[0] in expanded_unions else _MAX_COMBINATIONS_PER_MEMBER
            )
            expanded_unions.add(unions[0])
            if remaining_combinations < 0:
                raise SchemaTooComplexError("it has too many alternatives")
            for member in filter(None, map(self._get_conjunction, reversed(union.members))):
                merged = _Conjunction(
                    tuple(dict.fromkeys(constraints + member.constraints)),
                    tuple(dict.fromkeys(member.unions + unions[1:])),
                )
                stack.append((merged, is_from_one_of or union.is_from_one_of))

    def _get_branches(self, constraints: tuple[Hashable, ...], *, is_from_one_of: bool) -> Branches:
        if (key := (frozenset(constraints), is_from_one_of)) not in self._branches:
            keywords: Json = reduce(_merge_keywords, map(self._constraints.__getitem__, constraints), {})
            branches = (Branch(name, keywords, self.flatten, is_from_one_of) for name in _get_types(keywords))
            self._branches[key] = tuple(branch for branch in branches if branch.values != {})
        return self._branches[key]

    def _get_conjunction(self, schema: object) -> _Conjunction | None:
        """Return what `schema` includes through `$ref` and `allOf`, or `None` if it allows no value."""
        if id(schema) not in self._conjunctions:
            self._conjunctions[id(schema)] = schema, self._build_conjunction(schema)  # Keeps `schema` alive.
        return self._conjunctions[id(schema)][1]

    def _build_conjunction(self, schema: object) -> _Conjunction | None:
        nodes = collect_subschemas(schema, self._root, keywords=("allOf",))
        targets = [resolve_ref(node["$ref"], self._root) for node in nodes if "$ref" in node]
        if any(target is None for target in targets):
            raise SchemaTooComplexError("a $ref points outside the schema")
        members = [member for node in nodes for member in as_array(node.get("allOf"))]
        is_false = any(included is False for included in (schema, *targets, *members))
        if is_false or any(node.get("not") in ({}, True) for node in nodes):  # zod 3 emits `not: {}` for undefined.
            return None
        constraints, unions = [], []
        for node in nodes:
            if keywords := _get_constraints(node):
                self._constraints[key := _get_cache_key(node)] = keywords
                constraints.append(key)
            for keyword in filter(node.__contains__, UNION_KEYWORDS):
                index, member_ids = self._register_union(node, keyword)
                # A base type may have a union of its subtypes, each of which includes the base type by `allOf`. If
                # `schema` is one of those subtypes, the member is already selected, so the union is skipped.
                subtypes = (other for other in nodes if id(other) in member_ids and other is not node)
                if not any(self._includes(subtype, node) for subtype in subtypes):
                    unions.append(index)
        return _Conjunction(tuple(constraints), tuple(unions))

    def _includes(self, schema: Json, base: Json) -> bool:
        return any(part is base for part in collect_subschemas(schema, self._root, keywords=("allOf",)))

    def _register_union(self, node: Json, keyword: str) -> tuple[int, frozenset[int]]:
        """Return the index of the union `node[keyword]` in `_unions`, and the ids of its dereferenced members."""
        if (id(node), keyword) not in self._registered_unions:
            members = as_array(node[keyword])
            # With a `discriminator`, the server selects the member by a property, so no value matches two.
            union = _Union(members, is_from_one_of=keyword == "oneOf" and "discriminator" not in node)
            targets = [self._resolve_refs(member) for member in members]
            key = union.is_from_one_of, *map(_get_cache_key, targets)
            if (index := self._union_indexes.setdefault(key, len(self._unions))) == len(self._unions):
                self._unions.append(union)
            self._registered_unions[id(node), keyword] = index, frozenset(map(id, targets))
        return self._registered_unions[id(node), keyword]

    def _resolve_refs(self, schema: Any) -> Any:
        """Follow `$ref`s that have only annotations beside them."""
        visited = set()
        while as_object(schema).keys() - ANNOTATION_KEYWORDS == {"$ref"} and id(schema) not in visited:
            visited.add(id(schema))
            target = resolve_ref(schema["$ref"], self._root)
            schema = schema if target is None else target
        return schema


def _get_constraints(node: Json) -> Json:
    return {
        key: value
        for key, value in node.items()
        if key not in ANNOTATION_KEYWORDS and key not in _COMBINING_KEYWORDS and not str(key).startswith("x-")
    }


def _get_cache_key(schema: Any) -> Hashable:
    """Return a cache key for `schema`: its `type` if it has no other constraint, or else its identity.

    All `{"type": "null"}` schemas thus share a key, so `anyOf: [{"$ref": X}, {"type": "null"}]` is flattened once for
    each X, however often it occurs.
    """
    return (
        to_canonical_json(schema["type"]) if as_object(schema).keys() - ANNOTATION_KEYWORDS == {"type"} else id(schema)
    )


def _get_types(keywords: Json) -> list[str]:
    declared = keywords.get("type", list(JSON_TYPES))
    names = [str(name) for name in (declared if isinstance(declared, list) else [declared])]
    return list(dict.fromkeys([*names, "null"] if keywords.get("nullable") is True else names))


def _merge_keywords(first: Json, second: Json) -> Json:
    """Return the keywords of a value that must satisfy both `first` and `second`."""
    merged = {**second, **first}
    for key in sorted(first.keys() & second.keys()):
        left, right = first[key], second[key]
        if key == "type":
            pairs = (
                (first_type, second_type) for first_type in _get_types(first) for second_type in _get_types(second)
            )
            # Keep the narrower type of each overlapping pair. "integer" sorts before "number".
            merged[key] = [min(pair) for pair in pairs if is_subtype(*pair) or is_subtype(*reversed(pair))]
        elif key == "required":
            merged[key] = [*as_array(left), *as_array(right)]
        elif key == "properties":
            left, right = as_object(left), as_object(right)
            merged[key] = left | right | {name: {"allOf": [left[name], right[name]]} for name in left.keys() & right}
        elif key == "items" and isinstance(left, dict) and isinstance(right, dict) and "prefixItems" not in merged:
            merged[key] = {"allOf": [left, right]}
        elif key == "enum":
            allowed = set(map(get_value_key, as_array(right)))
            merged[key] = [value for value in as_array(left) if get_value_key(value) in allowed]
        elif key in _TIGHTER_BOUND_SELECTORS and {type(left), type(right)} <= {int, float}:
            merged[key] = _TIGHTER_BOUND_SELECTORS[key](left, right)
        elif to_canonical_json(left) != to_canonical_json(right):
            raise SchemaTooComplexError(f"it combines two values of {key}")
    if _has_additional_properties_conflict(first, second) or _has_additional_properties_conflict(second, first):
        raise SchemaTooComplexError("it combines additionalProperties with more properties")
    return merged


def _has_additional_properties_conflict(keywords: Json, other_keywords: Json) -> bool:
    """Return whether `other_keywords` declares a property that `additionalProperties` in `keywords` constrains."""
    restricts_undeclared_properties = keywords.get("additionalProperties", True) is not True
    return (
        restricts_undeclared_properties
        and not as_object(other_keywords.get("properties")).keys() <= as_object(keywords.get("properties")).keys()
    )
