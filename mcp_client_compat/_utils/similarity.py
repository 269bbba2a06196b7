"""The similarity measure for tools, discriminator values and parameters: a weighted mean of TF-IDF cosines."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from heapq import nlargest
from typing import NamedTuple, Self

from mcp_client_compat._utils.words import extract_terms, get_first_sentence

type Terms = frozenset[str]

_FIELD_WEIGHTS = (3, 1, 1, 1)
"""The weight of each field of `Document`."""
_MAX_POSTINGS = 100


class Document(NamedTuple):
    """The terms (normalized word stems) of one tool, operation or parameter, grouped by where they occur."""

    name_terms: Terms
    summary_terms: Terms
    """The first sentence of the description."""
    text_terms: Terms
    """The name and the description together, so that a name matches a description that mentions it."""
    member_terms: Terms
    """The names of a tool's parameters, or a parameter's properties and enum values."""

    @classmethod
    def from_text(cls, name: str, description: str, members: Iterable[str] = ()) -> Self:
        name_terms = extract_terms(name)
        return cls(
            name_terms,
            extract_terms(get_first_sentence(description)),
            name_terms | extract_terms(description),
            frozenset().union(*map(extract_terms, members)),
        )


class Corpus:
    """Compares documents, and weighs each term by its inverse document frequency in `documents`."""

    def __init__(self, documents: Collection[Document]) -> None:
        frequencies = Counter(term for document in documents for term in document.text_terms | document.member_terms)
        size = len(documents) + 1
        self._squared_weights = defaultdict(
            lambda: (1 + math.log(size)) ** 2,
            {term: (1 + math.log(size / (count + 1))) ** 2 for term, count in frequencies.items()},
        )
        self._squared_norms: dict[Terms, float] = {}

    def compute_similarity(self, first: Document, second: Document) -> float:
        """Return a score from 0 to 1. A field that is empty in either document is not compared."""
        total = total_weight = 0.0
        for weight, first_terms, second_terms in zip(_FIELD_WEIGHTS, first, second, strict=True):
            if first_terms and second_terms:
                total += weight * self.compute_cosine(first_terms, second_terms)
                total_weight += weight
        return total / total_weight if total else 0.0

    def compute_cosine(self, first: Terms, second: Terms) -> float:
        if not (shared := first & second):
            return 0.0
        return self._sum_weights(shared) / math.sqrt(self._get_squared_norm(first) * self._get_squared_norm(second))

    def _get_squared_norm(self, terms: Terms) -> float:
        if (norm := self._squared_norms.get(terms)) is None:
            norm = self._squared_norms[terms] = self._sum_weights(terms)
        return norm

    def _sum_weights(self, terms: Terms) -> float:
        # `fsum` is exact, so the result does not depend on the iteration order of the set.
        return math.fsum(map(self._squared_weights.__getitem__, terms))


class InvertedIndex[T]:
    """Finds the items that share the rarest terms with a query, and scores a bounded number of them."""

    def __init__(self, terms_by_item: Mapping[T, Terms]) -> None:
        self._items = list(terms_by_item)
        self._sizes = [len(terms) for terms in terms_by_item.values()]
        self._postings: defaultdict[str, set[int]] = defaultdict(set)
        for index, terms in enumerate(terms_by_item.values()):
            for term in terms:
                self._postings[term].add(index)

    def search(self, terms: Terms, limit: int) -> list[T]:
        """Return up to `limit` items, best first.

        To bound the cost, the items that have a common term (one in more than `_MAX_POSTINGS` items) are not all
        scored. Such a term only helps to find the items that have several of `terms` at once.
        """
        postings = sorted((self._postings[term] for term in sorted(terms) if term in self._postings), key=len)
        if not postings:
            return []
        # A posting is the set of items that have one term. Intersect them, rarest first, and skip any that would leave
        # no item.
        conjunction = postings[0]
        for posting in postings[1:]:
            conjunction = (conjunction & posting) or conjunction
        candidates = set(sorted(conjunction)[:_MAX_POSTINGS])
        # Add the items that have any rare term.
        for posting in postings:
            if len(posting) <= _MAX_POSTINGS and len(candidates) <= _MAX_POSTINGS:
                candidates |= posting
        # Score each by the inverse document frequency of its matching terms, relative to its length.
        scores = dict.fromkeys(sorted(candidates), 0.0)
        for posting in postings:
            weight = math.log(1 + len(self._items) / len(posting))
            for index in candidates & posting:
                scores[index] += weight
        best = nlargest(limit, scores, key=lambda index: scores[index] / math.sqrt(self._sizes[index]))
        return [self._items[index] for index in best]
