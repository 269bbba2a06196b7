"""Which schema incompatibilities an adapter resolves."""

import re
from collections.abc import Iterable
from functools import partial

from mcp_client_compat._adapters.coercion import TypeCoercer
from mcp_client_compat._adapters.mappings import find_defaults
from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._protocol.wire import Json, as_text
from mcp_client_compat._schema.branch_index import BranchIndex
from mcp_client_compat._schema.branches import Branch, StepLimit, is_subtype
from mcp_client_compat._schema.comparison import find_incompatibilities
from mcp_client_compat._schema.flattener import Branches, Flattener
from mcp_client_compat._schema.incompatibility import NON_BLOCKING_KINDS, Incompatibility
from mcp_client_compat._schema.lookup import collect_schemas_at
from mcp_client_compat._schema.traversal import ParameterPath

_POSITIVE_INTEGER_PATTERN_SOURCE = re.compile(r"\^\[1-9\](?:\[0-9\]|\\d)\*\$")
"""Matches the value of a schema's `pattern` keyword if that is a regular expression for positive integers."""
_VALUE_KEYWORDS = frozenset({"enum", "const", "not"})
_STRING_KEYWORDS = frozenset({"pattern", "format", "minLength", "maxLength"})
_NUMBER_KEYWORDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
_CONSTRAINT_KEYWORDS = _VALUE_KEYWORDS | _STRING_KEYWORDS | _NUMBER_KEYWORDS
_MAX_ARRAY_DEPTH = 4


def is_covered(
    incompatibility: Incompatibility, adapter: ResolvedAdapter, old_schema: Json, adapted_schema: Json
) -> bool:
    """Return whether `adapter` covers (resolves) an `incompatibility` between `old_schema` and `adapted_schema`.

    `adapted_schema` is the target's input schema as `build_adapted_schema` returns it.
    """
    path = adapter.rename_path(incompatibility.path)
    if adapter.discards(incompatibility.path):
        return True
    if incompatibility.kind == "default_changed":
        old_defaults = find_defaults(old_schema, incompatibility.path)
        if incompatibility.path in adapter.flattened_paths:  # The object is gone, so only an empty default is kept.
            return not any(old_defaults)
        # If the lockfile was written after the default changed, `old_schema` already has the server's new default.
        # The only difference is then the adapter's own `defaults` value, which is intended.
        return path in adapter.defaults and old_defaults == find_defaults(adapter.schema, path)
    if incompatibility.kind not in ("type", "enum", "null_default_rejected"):
        return False
    old_parameters = collect_schemas_at(old_schema, incompatibility.path)
    new_parameters = collect_schemas_at(adapted_schema, incompatibility.path)
    # Several branches of a union declare the parameter. It is not coerced there, so only `values` can change it.
    if len(new_parameters) > 1 and path not in adapter.values:
        return False
    create_check = partial(_CoercionCheck, adapter, incompatibility.path, old_schema, adapted_schema)
    return bool(old_parameters) and all(
        any(create_check().is_schema_covered(old, new) for new in new_parameters) for old in old_parameters
    )


def filter_blocking(incompatibilities: Iterable[Incompatibility]) -> list[Incompatibility]:
    """Return the `incompatibilities` that can make a previously valid call fail or lose an argument."""
    return [incompatibility for incompatibility in incompatibilities if incompatibility.kind not in NON_BLOCKING_KINDS]


def _is_plain_array(branch: Branch) -> bool:
    """Return whether `branch` is an array that is neither a tuple nor restricted to enumerated values."""
    is_tuple = "prefixItems" in branch.keywords or isinstance(branch.keywords.get("items"), list)
    return branch.type == "array" and not is_tuple and branch.values is None


def _accepts_single_item(array: Json) -> bool:
    allows_one_item = array.get("minItems", 0) in (0, 1) and array.get("maxItems") != 0
    return allows_one_item and array.keys().isdisjoint({"prefixItems", "contains", "enum", "const", "not"})


class _CoercionCheck:
    """Checks whether value mapping and type coercion make every value of the old parameter at `path` valid."""

    def __init__(self, adapter: ResolvedAdapter, path: ParameterPath, old_schema: Json, adapted_schema: Json) -> None:
        self._adapter = adapter
        self._path = adapter.rename_path(path)
        self._omits_null = len(path) == 1 and path[0] in adapter.null_default_names
        self._old_schema = old_schema
        self._adapted_schema = adapted_schema
        self._flatten_old = Flattener(old_schema).flatten_or_any
        self._flatten_adapted = Flattener(adapted_schema).flatten_or_any
        self._coercer = TypeCoercer(adapted_schema)
        self._is_coerced = adapter.coercer.can_coerce_at(adapter.schema, self._path)
        self._visited: set[tuple[int, int]] = set()

    def is_schema_covered(self, old_parameter: object, new_parameter: object, depth: int = 0) -> bool:
        old_branches = self._flatten_old(old_parameter)
        new_branches = self._flatten_adapted(new_parameter)
        pair = (id(old_branches), id(new_branches))
        # Already checked or in progress (recursive schema). True is safe: if the first check fails, the overall
        # result is False.
        if pair in self._visited:
            return True
        self._visited.add(pair)
        return all(
            (branch.type == "null" and self._omits_null and not depth)
            or self._is_branch_covered(branch, new_branches, depth)
            for branch in old_branches
        )

    def _is_branch_covered(self, old_branch: Branch, new_branches: Branches, depth: int) -> bool:
        if depth > _MAX_ARRAY_DEPTH:
            return False
        branches_by_type = {branch.type: branch for branch in new_branches}
        if len(branches_by_type) < len(new_branches):  # The coercer does not choose between branches of one type.
            return False
        # For an enum, convert each value as a call would, and test the result against the new schema.
        is_scalar = old_branch.type not in ("object", "array")
        if old_branch.values is not None and is_scalar and "array" not in branches_by_type:
            mapped = (self._adapter.map_value(self._path, value) for value in old_branch.values.values())
            index = BranchIndex(new_branches)
            schema = {"type": list(branches_by_type)} if self._is_coerced else True
            return all(index.accepts_value(self._coercer.coerce(value, schema)) for value in mapped)
        # A value whose type is still accepted is not coerced, so the other constraints decide.
        if new_branch := next((branch for branch in new_branches if is_subtype(old_branch.type, branch.type)), None):
            if _is_plain_array(old_branch) and _is_plain_array(new_branch):  # The incompatibility is in its items.
                return self.is_schema_covered(
                    old_branch.keywords.get("items", True), new_branch.keywords.get("items", True), depth + 1
                )
            return not self._find_blocking(old_branch, new_branch)
        return self._is_coerced and self._is_covered_by_coercion(old_branch, branches_by_type, depth)

    def _is_covered_by_coercion(self, old_branch: Branch, branches_by_type: dict[str, Branch], depth: int) -> bool:
        """Return whether every value of `old_branch` is valid once it is converted to a string, number or array."""
        if old_branch.type in ("integer", "number") and "string" in branches_by_type:
            return _CONSTRAINT_KEYWORDS.isdisjoint(branches_by_type["string"].keywords)
        if old_branch.type == "string" and (
            number := branches_by_type.get("integer") or branches_by_type.get("number")
        ):
            is_numeric = (
                _POSITIVE_INTEGER_PATTERN_SOURCE.fullmatch(as_text(old_branch.keywords.get("pattern"))) is not None
            )
            return is_numeric and _CONSTRAINT_KEYWORDS.isdisjoint(number.keywords)
        if (
            old_branch.type != "null"
            and (array := branches_by_type.get("array"))
            and _accepts_single_item(array.keywords)
        ):
            return self._is_branch_covered(
                old_branch, self._flatten_adapted(array.keywords.get("items", True)), depth + 1
            )
        return False

    def _find_blocking(self, old_branch: Branch, new_branch: Branch) -> list[Incompatibility]:
        """Return the blocking incompatibilities between two branches of the same type.

        Each branch is embedded in a root schema with its original definitions, so that its `$ref`s still resolve.
        """
        old_root = _build_root_schema(old_branch, self._old_schema)
        new_root = _build_root_schema(new_branch, self._adapted_schema)
        return filter_blocking(find_incompatibilities(old_root, new_root, StepLimit(), ()))


def _build_root_schema(branch: Branch, root: Json) -> Json:
    definitions: Json = {key: root[key] for key in ("$defs", "definitions") if key in root}
    return {**definitions, "type": "object", "properties": {"": {**branch.keywords, "type": branch.type}}}
