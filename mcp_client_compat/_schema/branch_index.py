"""An index of the branches of a union.

A branch is one single-type alternative of a schema. A discriminator is a required property with enumerated values,
such as `kind` in `{"kind": "circle"}`. A value key is the result of `get_value_key`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

from mcp_client_compat._protocol.wire import as_object
from mcp_client_compat._schema.branches import Branch, get_json_type, get_value_key, is_subtype, to_canonical_json
from mcp_client_compat._schema.constraints import evaluate_constraints
from mcp_client_compat._schema.traversal import get_enum_values

_MAX_CANDIDATES = 8


class BranchIndex:
    """Looks up `branches` by type, value and properties, without scanning the union for each lookup."""

    def __init__(self, branches: Sequence[Branch]) -> None:
        self._branches = branches
        self._by_type: dict[str, list[Branch]] = {}

    @cached_property
    def types(self) -> list[str]:
        return list(dict.fromkeys(branch.type for branch in self._branches))

    def get_by_type(self, type_name: str) -> list[Branch]:
        """Return the branches whose type includes `type_name`."""
        if type_name not in self._by_type:
            self._by_type[type_name] = [branch for branch in self._branches if is_subtype(type_name, branch.type)]
        return self._by_type[type_name]

    def accepts_value(self, value: object, *, if_unknown: bool = True) -> bool:
        """Return whether a branch allows `value` by its type, enum and constraints. Children are not validated.

        `if_unknown` is the result for constraints that cannot be evaluated.
        """
        type_name = get_json_type(value)
        branches = chain(self._by_value.get(get_value_key(value), ()), self._by_value.get(None, ()))
        verdicts = (
            evaluate_constraints(branch.keywords, value) for branch in branches if is_subtype(type_name, branch.type)
        )
        return any(if_unknown if verdict is None else verdict for verdict in verdicts)

    def find_closest(self, branch: Branch) -> list[Branch]:
        """Return up to `_MAX_CANDIDATES` branches that may accept the values of `branch`.

        If there are more, prefer those that share with `branch` the features (see `_get_features`) that are rarest
        in the union.
        """
        overlapping = list(islice(self._find_overlapping(branch), _MAX_CANDIDATES + 1))
        if len(overlapping) <= _MAX_CANDIDATES:
            return overlapping
        groups = sorted(
            (self._by_feature.get((branch.type, feature), []) for feature in _get_features(branch)), key=len
        )
        # A branch without properties or limits has no feature in common with `branch`, but may accept its values.
        similar = chain(
            self._by_feature.get((branch.type, None), [])[:2], *(group[:_MAX_CANDIDATES] for group in groups)
        )
        ranked = (
            other
            for other in dict.fromkeys(chain(similar, overlapping))
            if branch.find_disjoint_discriminator(other) is None
        )
        return list(islice(ranked, _MAX_CANDIDATES))

    @cached_property
    def may_overlap(self) -> bool:
        """Whether a value may match two branches of a `oneOf`."""
        one_of_index = BranchIndex([branch for branch in self._branches if branch.is_from_one_of])
        # Two branches enumerate the same value.
        if any(len(branches) > 1 for value_key, branches in one_of_index._by_value.items() if value_key is not None):
            return True
        # Two branches have the same type and no disjoint discriminator, and at least one enumerates no values.
        unenumerated_index = BranchIndex(one_of_index._by_value.get(None, []))
        return any(
            other is not branch
            for branch in one_of_index._branches
            for other in (one_of_index if branch.values is None else unenumerated_index)._find_overlapping(branch)
        )

    def _find_overlapping(self, branch: Branch) -> Iterator[Branch]:
        """Yield the branches of the type of `branch` that no discriminator excludes."""
        same_type = self.get_by_type(branch.type)

        def count_candidates(name: str) -> int:
            """Return the number of branches that the discriminator `name` does not exclude."""
            same_value_count = sum(
                len(self._by_discriminator.get((name, value_key), ())) for value_key in branch.discriminators[name]
            )
            return same_value_count + len(same_type) - len(self._by_discriminator.get((name, None), ()))

        # Narrow the search with the most selective discriminator, then test the others on each candidate.
        candidates: Iterator[Branch] = iter(same_type)
        if (discriminator := min(sorted(branch.discriminators), key=count_candidates, default=None)) is not None:
            with_same_value = (
                other
                for value_key in sorted(branch.discriminators[discriminator])
                for other in self._by_discriminator.get((discriminator, value_key), ())
            )
            any_lacks_discriminator = len(self._by_discriminator.get((discriminator, None), ())) < len(same_type)
            without_discriminator = (
                other
                for other in (same_type if any_lacks_discriminator else ())
                if not other.discriminators.get(discriminator)
            )
            candidates = chain(with_same_value, without_discriminator)
        visited = set()
        for other in candidates:
            if other not in visited and branch.find_disjoint_discriminator(other) is None:
                visited.add(other)
                yield other

    @cached_property
    def _by_value(self) -> dict[str | None, list[Branch]]:
        """The branches by each enumerated value. The key `None` holds the branches that enumerate no values."""
        index = defaultdict(list)
        for branch in self._branches:
            for value_key in [None] if branch.values is None else branch.values:
                index[value_key].append(branch)
        return index

    @cached_property
    def _by_discriminator(self) -> dict[tuple[str, str | None], list[Branch]]:
        """The branches by a discriminator's name and value. `(name, None)` holds all that have that discriminator."""
        index = defaultdict(list)
        for branch in self._branches:
            for name, value_keys in branch.discriminators.items():
                for value_key in (None, *value_keys) if value_keys else ():
                    index[name, value_key].append(branch)
        return index

    @cached_property
    def _by_feature(self) -> dict[tuple[str, Hashable], list[Branch]]:
        """The branches by type and feature. The feature `None` marks a map, or a branch with only a type."""
        index = defaultdict(list)
        for branch in self._branches:
            is_general = branch.keywords.keys() <= {"type", "additionalProperties"}
            for feature in (*_get_features(branch), *([None] if is_general else [])):
                for type_name in ("number", "integer") if branch.type == "number" else (branch.type,):
                    index[type_name, feature].append(branch)
        return index


def _get_features(branch: Branch) -> Iterator[Hashable]:
    """Yield the features of `branch`: hashable parts of it, such as a property name or a keyword with its value.

    Another version of the same branch is likely to share some of them.
    """
    yield to_canonical_json(branch.keywords)
    yield frozenset(branch.properties)
    yield from ((keyword, to_canonical_json(value)) for keyword, value in branch.keywords.items())
    for name, schema in branch.properties.items():
        yield (name,)
        yield name, "schema", to_canonical_json(schema)
        yield name, "values", to_canonical_json(get_enum_values(as_object(schema)))
