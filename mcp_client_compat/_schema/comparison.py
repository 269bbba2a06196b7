"""Comparison of two schemas, through `$ref`, unions and recursion.

The comparison asks whether the target schema accepts every value that is valid for the source schema. A pair is a
subschema of the source and the corresponding subschema of the target. Each pair is compared once. Its results, called
findings, are its incompatibilities and the edges to its child pairs, such as those of its properties.

`comparison_graph` then selects among each union's alternatives and computes the paths, so recursion adds no cost.

A branch is one single-type alternative of a schema. An opaque keyword is one whose meaning is not evaluated, such as
`not` or `if`.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

from mcp_client_compat._protocol.wire import Json, as_array, as_object
from mcp_client_compat._schema.branch_index import BranchIndex
from mcp_client_compat._schema.branches import (
    Branch,
    SchemaTooComplexError,
    StepLimit,
    get_value_key,
    to_canonical_json,
)
from mcp_client_compat._schema.comparison_graph import ChoiceNode, Edge, Finding, Node, collect_incompatibilities
from mcp_client_compat._schema.constraints import compare_constraints, evaluate_constraints
from mcp_client_compat._schema.flattener import Branches, Flattener
from mcp_client_compat._schema.incompatibility import Incompatibility, IncompatibilityKind
from mcp_client_compat._schema.renames import infer_renames
from mcp_client_compat._schema.traversal import (
    UNION_KEYWORDS,
    ParameterPath,
    collect_subschemas,
    find_referrers,
    resolve_ref,
)
from mcp_client_compat._utils.text import diff_words

# Keywords that are compared only as text, by the type that they constrain. A new or changed one is `undecidable`.
_OPAQUE_KEYWORDS_BY_TYPE = {
    "object": ("patternProperties", "propertyNames", "dependentRequired", "dependentSchemas", "dependencies"),
    "array": ("contains", "minContains", "maxContains"),
}
_OPAQUE_KEYWORDS = ("not", "if", "then", "else", "$dynamicRef", "$recursiveRef")
# The meaning of these keywords depends on their siblings, so any change to a sibling is also `undecidable`.
_CONTEXT_DEPENDENT_KEYWORDS = ("unevaluatedProperties", "unevaluatedItems", "patternProperties")
_OBJECT_KEYWORDS = ("properties", "required", "additionalProperties")
_MAX_VALUES_SHOWN = 10
_CHARACTERS_PER_STEP = 2
"""The step limit grows by one step for this many characters of JSON in the compared schemas."""


def find_incompatibilities(
    source: Any, target: Any, step_limit: StepLimit, repeated_kinds: Collection[IncompatibilityKind]
) -> list[Incompatibility]:
    """Return the reasons why `target` may reject a value that is valid for `source`.

    An empty list means that `target` accepts every value of `source` that has only declared properties. An
    incompatibility in a definition that several parameters share is returned once, unless its kind is in
    `repeated_kinds`. The pairs that remain when `step_limit` is exhausted are `undecidable` if they differ.
    """
    character_count = len(to_canonical_json(source)) + len(to_canonical_json(target))
    step_limit.remaining_steps += character_count // _CHARACTERS_PER_STEP
    incompatibilities = collect_incompatibilities(
        _SchemaComparison(source, target, step_limit).build_graph(), repeated_kinds
    )
    # A `required` incompatibility whose `detail` lists alternatives replaces the one without `detail` at its path.
    replaced = {
        Incompatibility("required", path=item.path)
        for item in incompatibilities
        if item.kind == "required" and item.detail
    }
    return [item for item in incompatibilities if item not in replaced]


class _UnionDiff(NamedTuple):
    """The result of comparing the source's branches with the target's. It is reused at every `$ref` to them."""

    rejected_types: list[str]
    rejected_values: list[str]
    findings: list[Finding]


def _are_only_constraints(incompatibilities: list[Incompatibility]) -> bool:
    """Return whether `incompatibilities` is not empty, and has only bounds and patterns of the value itself.

    Several target branches may together accept what each one rejects, as the ranges 0-5 and 6-10 accept 0-10.
    """
    return bool(incompatibilities) and all(
        item.kind in ("bound", "pattern") and not item.path for item in incompatibilities
    )


def _find_replacement_incompatibility(
    branch: Branch,
    candidates: list[Branch],
    source_property_sets: Counter[frozenset[str]],
    closest_index: int,
    incompatibilities: list[Incompatibility],
) -> Incompatibility | None:
    """Return one incompatibility to report instead of `incompatibilities`, or `None` to keep them.

    They are the result of comparing `branch` with its closest match, `candidates[closest_index]`.
    `source_property_sets` counts the branches of the source union by their property names.
    """
    if len(candidates) > 1 and _are_only_constraints(incompatibilities):
        return Incompatibility("undecidable", "no single branch of the union accepts all previous values")
    # If the closest candidate lacks properties of `branch` and has exactly those of another source branch, it is the
    # counterpart of that other branch. `branch` itself was then removed from the union, not changed.
    lacks_properties = any(
        item.kind in ("property_missing", "property_renamed") and len(item.path) == 1 for item in incompatibilities
    )
    if lacks_properties and source_property_sets[frozenset(candidates[closest_index].properties)]:
        return Incompatibility("type", f"the object with {', '.join(branch.properties)}")
    return None


def _find_rejected_values(branch: Branch, target_index: BranchIndex) -> Iterator[str]:
    """Yield the canonical JSON of each enumerated value of `branch` that no branch in `target_index` accepts."""
    for value_key, value in (branch.values or {}).items():
        if (
            not target_index.accepts_value(value, if_unknown=False)
            and evaluate_constraints(branch.keywords, value) is not False
        ):
            yield value_key


class _SchemaComparison:
    """Builds the comparison graph for a source schema and a target schema."""

    def __init__(self, source_root: Any, target_root: Any, step_limit: StepLimit) -> None:
        self._source_root = source_root
        self._target_root = target_root
        self._source_flattener = Flattener(source_root)
        self._target_flattener = Flattener(target_root)
        self._step_limit = step_limit
        # The roots and the flatteners keep alive every object whose id is in a key.
        self._nodes: dict[Hashable, Node] = {}
        self._union_diffs: dict[tuple[int, int, bool], _UnionDiff] = {}
        self._indexes: dict[int, BranchIndex] = {}
        self._pending: deque[tuple[Node, Any, Any, Callable[[], Iterable[Finding]]]] = deque()

    def build_graph(self) -> Node:
        """Compare every reachable pair, breadth first, and return the node of the two roots."""
        root = self._make_edge((), self._source_root, self._target_root).target
        while self._pending:
            node, source, target, compare = self._pending.popleft()
            try:
                self._step_limit.consume_steps(1)
                node.findings = list(compare())
            except SchemaTooComplexError as error:
                node.findings = (
                    [] if self._is_same_schema(source, target) else [Incompatibility("undecidable", str(error))]
                )
        return root

    def _make_edge(self, path: ParameterPath, source: Any, target: Any) -> Edge:
        compare = partial(self._compare_schemas, source, target)
        return Edge(path, self._get_node((id(source), id(target)), source, target, compare))

    def _get_node(self, key: Hashable, source: Any, target: Any, compare: Callable[[], Iterable[Finding]]) -> Node:
        """Return the node for `key`. A new node is queued, and `compare` later computes its findings."""
        if (node := self._nodes.get(key)) is None:
            node = self._nodes[key] = Node()
            self._pending.append((node, source, target, compare))
        return node

    def _is_same_schema(self, source: Any, target: Any) -> bool:
        """Return whether two schemas, and every definition that they refer to, have the same canonical JSON."""
        if to_canonical_json(source) != to_canonical_json(target):
            return False
        return self._changed_references.isdisjoint(referrer["$ref"] for referrer in find_referrers(source))

    @cached_property
    def _changed_references(self) -> set[str]:
        """The `$ref` values whose definition differs between the two roots, directly or through another `$ref`."""
        dependents: defaultdict[str, list[str]] = defaultdict(list)
        queue = []
        for reference in {referrer["$ref"] for referrer in find_referrers(self._source_root)}:
            definition = _find_definition(reference, self._source_root)
            if to_canonical_json(definition) != to_canonical_json(_find_definition(reference, self._target_root)):
                queue.append(reference)
            for referrer in find_referrers(definition):
                dependents[referrer["$ref"]].append(reference)
        for reference in queue:
            queue += dependents.pop(reference, ())
        return set(queue)

    def _compare_schemas(self, source: Any, target: Any) -> Iterator[Finding]:
        # Most parameters of a changed tool are unchanged. `==` is only a prefilter, as it equates `true` and `1`.
        if target is True or (source == target and self._is_same_schema(source, target)):
            return
        source_branches = self._source_flattener.flatten(source)
        target_branches = self._target_flattener.flatten(target)
        if (target_index := self._indexes.get(id(target_branches))) is None:
            self._step_limit.consume_steps(len(target_branches))
            target_index = self._indexes[id(target_branches)] = BranchIndex(target_branches)
        is_root = source is self._source_root
        key = id(source_branches), id(target_branches), is_root
        if (diff := self._union_diffs.get(key)) is None:
            diff = self._union_diffs[key] = self._diff_unions(source_branches, target_index, is_root=is_root)
        yield from diff.findings
        yield from self._report_rejected_values(diff.rejected_types, diff.rejected_values, target, target_index)
        if target_index.may_overlap and not self._is_same_schema(source, target):
            yield Incompatibility("undecidable", "a value may match more than one branch of oneOf")

    def _diff_unions(self, source_branches: Branches, target_index: BranchIndex, *, is_root: bool) -> _UnionDiff:
        """Match each of `source_branches` with the target's branches, which are in `target_index`."""
        self._step_limit.consume_steps(len(source_branches))
        type_counts = Counter(branch.type for branch in source_branches)
        source_property_sets = Counter(
            frozenset(branch.properties) for branch in source_branches if branch.type == "object"
        )
        opaque_by_type = {
            name: [other for other in target_index.get_by_type(name) if _has_opaque_keywords(other)]
            for name in type_counts
        }
        rejected_types: list[str] = []
        rejected_values: list[str] = []
        findings: list[Finding] = []
        for branch in source_branches:
            same_type_targets = target_index.get_by_type(branch.type)
            if branch.values is not None and branch.type not in ("object", "array"):
                # Enumerated scalars are tested one by one against all of the target's branches.
                self._step_limit.consume_steps(len(opaque_by_type[branch.type]))
                rejected_values += _find_rejected_values(branch, target_index)
                findings += (
                    item
                    for other in opaque_by_type[branch.type]
                    for item in self._compare_opaque_keywords(branch, other)
                )
            elif not same_type_targets:
                rejected_types.append(branch.type)
            elif len(same_type_targets) == type_counts[branch.type] == 1:
                # Each schema has one branch of this type, so the two correspond.
                findings += self._compare_branches(branch, same_type_targets[0], is_root=is_root)
            elif candidates := target_index.find_closest(branch):
                # Several branches may correspond. Compare with each, and let the graph select the closest.
                candidate_nodes = [
                    Node(list(self._compare_branches(branch, other, is_root=is_root))) for other in candidates
                ]
                self._add_required_alternatives(branch, candidates, candidate_nodes)
                findings.append(
                    Edge(
                        (),
                        ChoiceNode(
                            candidate_nodes,
                            partial(_find_replacement_incompatibility, branch, candidates, source_property_sets),
                        ),
                    )
                )
            elif discriminator := branch.find_disjoint_discriminator(same_type_targets[0]):
                # A discriminator excludes every branch of this type, so its values are reported as rejected.
                findings.append(
                    Incompatibility("enum", ", ".join(sorted(branch.discriminators[discriminator])), (discriminator,))
                )
        # The returned findings are copied for each parameter that uses this union, so that each reports the
        # incompatibilities. The edges are grouped under one node, so that only one edge is copied.
        incompatibilities = dict.fromkeys(finding for finding in findings if isinstance(finding, Incompatibility))
        edges = Edge((), Node([finding for finding in findings if isinstance(finding, Edge)]))
        # `_report_rejected_values` treats null separately, so keep it and `_MAX_VALUES_SHOWN` other values.
        shown_values = list(
            dict.fromkeys([*rejected_values[: _MAX_VALUES_SHOWN + 1], *{"null"}.intersection(rejected_values)])
        )
        return _UnionDiff(list(dict.fromkeys(rejected_types)), shown_values, [*incompatibilities, edges])

    def _add_required_alternatives(self, branch: Branch, candidates: list[Branch], candidate_nodes: list[Node]) -> None:
        """If each of `candidates` requires different new properties, add findings that list these alternatives.

        A finding's detail has the form "'id' or 'owner' with 'name'".
        """
        required_by_candidate = [
            [item.path[0] for item in self._compare_required(branch, candidate, ()) if item.kind == "required"]
            for candidate in candidates
        ]
        always_required = set.intersection(*map(set, required_by_candidate))
        alternatives = [[name for name in names if name not in always_required] for names in required_by_candidate]
        if branch.type == "object" and all(alternatives):
            detail = " or ".join(dict.fromkeys(" with ".join(map(repr, names)) for names in alternatives))
            for node, names in zip(candidate_nodes, alternatives, strict=True):
                node.findings += (Incompatibility("required", detail, (name,)) for name in names)

    def _report_rejected_values(
        self, types: list[str], values: list[str], target: Any, target_index: BranchIndex
    ) -> Iterator[Incompatibility]:
        """Yield the incompatibilities for the `types` and `values` that `target` rejects."""
        if types:
            target_types = " or ".join(target_index.types) or "nothing"
            yield Incompatibility("type", f"{' or '.join(types)} (the other schema has {target_types})")
        if "null" in values and _collect_keywords(target, self._target_root).get("default", ...) is None:
            values = [value for value in values if value != "null"]
            yield Incompatibility("null_default_rejected", "null")
        if values:
            kind: IncompatibilityKind = "type" if set(values) <= {"null", "true", "false"} else "enum"
            yield Incompatibility(kind, ", ".join(values[:_MAX_VALUES_SHOWN]))

    def _compare_branches(self, source: Branch, target: Branch, *, is_root: bool) -> Iterator[Finding]:
        self._step_limit.consume_steps(1)
        if target.values is not None and (source.values is None or not source.values.keys() <= target.values.keys()):
            yield Incompatibility("enum", f"values other than {', '.join(islice(target.values, _MAX_VALUES_SHOWN))}")
            return
        yield from self._compare_opaque_keywords(source, target)
        yield from compare_constraints(source, target, self._step_limit)
        if source.type == "object":
            # The key uses the identities of the keywords' values, which are the same through every `$ref`.
            source_values = [source.keywords.get(keyword) for keyword in _OBJECT_KEYWORDS]
            target_values = [target.keywords.get(keyword) for keyword in _OBJECT_KEYWORDS]
            key = (*map(id, (*source_values, *target_values)), is_root)
            compare = partial(self._compare_objects, source, target, is_root=is_root)
            yield Edge((), self._get_node(key, source_values, target_values, compare))
        elif source.type == "array":
            source_items, target_items = _get_item_schemas(source.keywords), _get_item_schemas(target.keywords)
            for index in range(max(len(source_items), len(target_items))):
                if source.keywords.get("maxItems") == index:
                    break
                yield self._make_edge(
                    (), source_items[min(index, len(source_items) - 1)], target_items[min(index, len(target_items) - 1)]
                )

    def _compare_opaque_keywords(self, source: Branch, target: Branch) -> Iterator[Incompatibility]:
        source_keywords, target_keywords = source.keywords, target.keywords
        keys = (*_OPAQUE_KEYWORDS, *_OPAQUE_KEYWORDS_BY_TYPE.get(source.type, ()))
        if target_keywords.get("propertyNames") == {"type": "string"}:  # zod emits this for every record.
            keys = tuple(key for key in keys if key != "propertyNames")
        opaque_keys = [key for key in keys if key in target_keywords]
        dependent_keys = [
            key for key in _CONTEXT_DEPENDENT_KEYWORDS if key in target_keywords or key in source_keywords
        ]
        if opaque_keys and not self._is_same_schema(
            list(map(source_keywords.get, keys)), list(map(target_keywords.get, keys))
        ):
            yield Incompatibility("undecidable", f"{opaque_keys[0]} changed")
        elif dependent_keys and not self._is_same_schema(source_keywords, target_keywords):
            yield Incompatibility("undecidable", f"a sibling keyword of {dependent_keys[0]} changed")

    def _compare_objects(self, source: Branch, target: Branch, *, is_root: bool) -> Iterator[Finding]:
        source_properties, target_properties = source.properties, target.properties
        self._step_limit.consume_steps(len(source_properties) + len(target_properties))
        removed = _subtract_properties(source_properties, target_properties)
        added = _subtract_properties(target_properties, source_properties)
        renames = infer_renames(removed, added, self._source_root, self._target_root)
        for name, schema in source_properties.items():
            if name in target_properties:
                yield self._make_edge((name,), schema, target_properties[name])
                yield from (
                    item.add_path_prefix(name) for item in self._compare_annotations(schema, target_properties[name])
                )
            elif not is_root and _is_map(target):
                yield self._make_edge((name,), schema, _get_additional_properties(target))
            elif name in renames:
                yield Incompatibility("property_renamed", renames[name], (name,))
            else:
                yield Incompatibility("property_missing", path=(name,))
        yield from self._compare_required(source, target, set(renames.values()))
        # The root holds a call's named arguments, so it is never treated as a map.
        is_map = _is_map(source) and not is_root
        yield from self._compare_maps(source, target) if is_map else self._compare_additional_properties(source, target)

    def _compare_required(
        self, source: Branch, target: Branch, renamed_to: Collection[str]
    ) -> Iterator[Incompatibility]:
        required = set(map(str, as_array(source.keywords.get("required"))))
        for name in map(str, as_array(target.keywords.get("required"))):
            if name not in required and name not in renamed_to:
                has_default = "default" in _collect_keywords(target.properties.get(name), self._target_root)
                yield Incompatibility("required_with_default" if has_default else "required", path=(name,))

    def _compare_maps(self, source: Branch, target: Branch) -> list[Finding]:
        if _get_additional_properties(target) is False and not target.properties:
            return [Incompatibility("map_allows_no_keys", "every key, according to its schema")]
        schemas = {
            "*": _get_additional_properties(target),
            **_subtract_properties(target.properties, source.properties),
        }
        return [
            self._make_edge((name,), _get_additional_properties(source), schema) for name, schema in schemas.items()
        ]

    def _compare_additional_properties(self, source: Branch, target: Branch) -> Iterator[Incompatibility]:
        source_schema, target_schema = _get_additional_properties(source), _get_additional_properties(target)
        is_target_constrained = target_schema is False or as_object(target_schema)
        if (
            source_schema is not False
            and is_target_constrained
            and not self._is_same_schema(source_schema, target_schema)
        ):
            yield Incompatibility("additional_properties_restricted", "undeclared properties")

    def _compare_annotations(self, source: Any, target: Any) -> Iterator[Incompatibility]:
        source_keywords = _collect_keywords(source, self._source_root)
        target_keywords = _collect_keywords(target, self._target_root)
        old_default = _format_default(source, self._source_root)
        new_default = _format_default(target, self._target_root)
        # Adding a default, or removing a null default, changes no call.
        is_harmless = old_default == "none" or (old_default, new_default) == ("null", "none")
        if old_default != new_default and not is_harmless:
            yield Incompatibility("default_changed", f"from {old_default} to {new_default}")
        old_description = str(source_keywords.get("description", ""))
        new_description = str(target_keywords.get("description", ""))
        if text_diff := diff_words(old_description, new_description):
            yield Incompatibility("description_changed", text_diff)


def _find_definition(reference: str, root: Any) -> Any:
    """Return the target of `reference`. For an `$anchor` or `$id`, which is not resolved, return all definitions."""
    definition = resolve_ref(reference, root)
    return [as_object(root).get(key) for key in ("$defs", "definitions")] if definition is None else definition


def _format_default(schema: Any, root: Any) -> str:
    """Return the JSON of the `default` of `schema` or else of one of its union branches, or "none"."""
    parts = (_collect_keywords(schema, root), *collect_subschemas(schema, root, ("allOf", *UNION_KEYWORDS)))
    return next((get_value_key(part["default"]) for part in parts if "default" in part), "none")


def _subtract_properties(properties: Json, excluded: Json) -> Json:
    return {name: properties[name] for name in properties if name not in excluded}


def _get_additional_properties(branch: Branch) -> Any:
    """Return the schema of an object's undeclared properties."""
    return branch.keywords.get("additionalProperties", True)


def _is_map(branch: Branch) -> bool:
    """Return whether an object is intended for arbitrary keys, and does not merely allow them by default."""
    additional = _get_additional_properties(branch)
    return additional is not False and ("properties" not in branch.keywords or bool(as_object(additional)))


def _has_opaque_keywords(branch: Branch) -> bool:
    return not branch.keywords.keys().isdisjoint((*_OPAQUE_KEYWORDS, *_CONTEXT_DEPENDENT_KEYWORDS))


def _collect_keywords(schema: Any, root: Any) -> Json:
    """Return the keywords of `schema` and those that it includes by `$ref` or `allOf`. Its own have precedence."""
    return {
        key: value
        for part in reversed(collect_subschemas(schema, root, keywords=("allOf",)))
        for key, value in part.items()
    }


def _get_item_schemas(keywords: Json) -> list[Any]:
    """Return the schemas of an array's items by index. The last one applies to all further items."""
    if isinstance(keywords.get("items"), list):  # A tuple, before draft 2020-12.
        return [*keywords["items"], keywords.get("additionalItems", True)]
    return [*as_array(keywords.get("prefixItems")), keywords.get("items", True)]
