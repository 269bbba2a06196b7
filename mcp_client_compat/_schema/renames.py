"""Matching of removed parameters to the added parameters that probably replace them."""

from collections.abc import Container, Mapping
from typing import NamedTuple, Self

from mcp_client_compat._protocol.wire import Json, as_array, as_object, as_text
from mcp_client_compat._schema.traversal import collect_subschemas, get_enum_values
from mcp_client_compat._utils.similarity import Corpus, Document
from mcp_client_compat._utils.words import has_antonyms, split_words

_MIN_SIMILARITY = 0.3
MAX_SUBSCHEMAS = 50
"""The number of subschemas that are read for one parameter.

Each member of a recursive union can refer to the whole union, so the total cost would be quadratic without a limit.
"""
_MAX_PAIRS = 10_000


class ParameterProfile(NamedTuple):
    """The attributes of a parameter that `match_parameters` compares."""

    name: str
    document: Document
    """The words of the parameter's name, description, property names and enum values."""
    types: frozenset[str]
    is_object: bool
    """Whether the parameter declares properties. An object matches only an object, and so never one of its fields."""

    @classmethod
    def from_schema(cls, name: str, schema: object, root: Json, description: str = "") -> Self:
        """Return the profile of the parameter `name`. A `description` replaces that of `schema`."""
        parts = collect_subschemas(schema, root, limit=MAX_SUBSCHEMAS)
        description = description or next(filter(None, (as_text(part.get("description")) for part in parts)), "")
        properties = [name for part in parts for name in as_object(part.get("properties"))]
        values = [as_text(value) for part in parts for value in get_enum_values(part) or ()]
        types = {as_text(item) for part in parts for item in as_array(part.get("type")) or [part.get("type")]}
        types = {"number" if item == "integer" else item for item in types} - {"", "null"}
        document = Document.from_text(name, description, [*properties, *values])
        return cls(name, document, frozenset(types), bool(properties))


def infer_renames(removed: Json, added: Json, old_root: Json, new_root: Json) -> dict[str, str]:
    """Map the name of each `removed` property of one object to the name of its probable replacement in `added`."""
    if not 0 < len(removed) * len(added) <= _MAX_PAIRS:
        return {}
    return match_parameters(
        {name: ParameterProfile.from_schema(name, schema, old_root) for name, schema in removed.items()},
        {name: ParameterProfile.from_schema(name, schema, new_root) for name, schema in added.items()},
    )


def match_parameters[K](
    removed: Mapping[K, ParameterProfile],
    added: Mapping[K, ParameterProfile],
    known_renames: Container[tuple[str, str]] = (),
    min_similarity: float = _MIN_SIMILARITY,
) -> dict[K, K]:
    """Assign keys of `removed` to distinct keys of `added`, most similar pair first.

    A pair of names in `known_renames` matches even below `min_similarity`.
    """
    if not 0 < len(removed) * len(added) <= _MAX_PAIRS:
        return {}
    corpus = Corpus([profile.document for profile in (*removed.values(), *added.values())])
    scores = {
        (old_key, new_key): _score_pair(old, new, corpus) + _MIN_SIMILARITY * ((old.name, new.name) in known_renames)
        for old_key, old in removed.items()
        for new_key, new in added.items()
        if old.is_object == new.is_object
    }
    renames: dict[K, K] = {}
    for (old_key, new_key), score in sorted(scores.items(), key=lambda item: -item[1]):
        is_assignable = score >= min_similarity and old_key not in renames and new_key not in renames.values()
        if is_assignable and not has_antonyms(removed[old_key].name, added[new_key].name):
            renames[old_key] = new_key
    return renames


def _score_pair(old: ParameterProfile, new: ParameterProfile, corpus: Corpus) -> float:
    """Return the text similarity of `old` and `new`, halved if their types are disjoint, plus a bonus for the names.

    The bonus is 1 if the names differ only in case and separators, and `_MIN_SIMILARITY` if one abbreviates the other.
    """
    old_words, new_words = split_words(old.name), split_words(new.name)
    shorter, longer = sorted(("".join(old_words), "".join(new_words)), key=len)
    is_abbreviated = len(old_words) == len(new_words) == 1 and longer.startswith(shorter)
    bonus = 1 if shorter and shorter == longer else _MIN_SIMILARITY * is_abbreviated
    has_disjoint_types = bool(old.types and new.types) and old.types.isdisjoint(new.types)
    similarity = corpus.compute_similarity(old.document, new.document)
    return (similarity / 2 if has_disjoint_types else similarity) + bonus
