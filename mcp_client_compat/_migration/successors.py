"""Ranks a server's current operations as successors of an old operation, and rates the confidence of each match.

There are three confidence levels. A match is plausible if its score reaches `_MIN_PLAUSIBLE_SCORE`. It is likely if
`SuccessorMatch.is_likely` is also true. It is clear if it has no blockers (reasons why a person must review it).

An operation is a whole tool, or a tool with values for its discriminators (see the `operations` module). A predecessor
of a new operation is the old tool that it corresponds to.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest
from itertools import pairwise

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._migration.arguments import match_arguments
from mcp_client_compat._migration.effects import has_conflicting_verb
from mcp_client_compat._migration.name_evidence import (
    FLAG_TERMS,
    Namespaces,
    check_names,
    diff_names,
    is_extension,
    mentions_discriminator_value,
)
from mcp_client_compat._migration.operations import (
    Discriminator,
    DiscriminatorValue,
    Operation,
    find_discriminators,
    find_dispatch_parameter,
    is_discriminator_name,
)
from mcp_client_compat._migration.parameters import Tool
from mcp_client_compat._utils.similarity import Corpus, InvertedIndex
from mcp_client_compat._utils.words import extract_name_terms, extract_terms, split_words

MAX_CANDIDATES = 3
_MIN_PLAUSIBLE_SCORE = 0.2
_MIN_LIKELY_SCORE = 0.5
_MIN_LIKELY_SUMMARY_SIMILARITY = 0.7
_MIN_MARGIN = 0.1
"""The lead in score that makes the best match clear."""
_SEARCH_LIMIT = 12
_SHORTLIST_SIZE = 6
"""The number of best-scoring operations whose arguments are matched before the final ranking."""
_MAX_LOSS_DISCOUNT = 0.6
"""The fraction of its score that an operation loses if it accepts none of the old required arguments."""
_PREDECESSOR_DISCOUNT = 0.15
"""The fraction of its score that an operation loses if it corresponds exactly to another old tool."""
_MAX_TRIED_VALUES = 20
"""The number of values that are tried for a discriminator that the index search did not select."""
_REPLACEMENT_CLAUSE = re.compile(
    r"(?i)\b(?:replaces|replacement for|supersedes|formerly|renamed from|successor (?:to|of))\b((?:[^.\n]|\.\w){1,500})"
)


@dataclass(frozen=True)
class SuccessorMatch:
    """A currently listed `operation` that may be the successor of an old one, with the `reasons` in its favor."""

    operation: Operation
    reasons: list[str]
    blockers: list[str]
    """Why it is not clearly the successor. Only the first match of a ranking can have none."""
    is_likely: bool
    """Whether it is at least likely to be the successor, and not merely plausible."""
    is_tied: bool = False
    """Whether its score is within `_MIN_MARGIN` of the best score."""


class SuccessorRanker:
    """Ranks the operations of `new` as successors of the tools of `old`. The index is built on first use."""

    def __init__(self, old: Catalog, new: Catalog) -> None:
        self._old, self._new = old, new
        self._rankings: dict[Operation, list[SuccessorMatch]] = {}
        self.new_tools = {name: Tool(definition) for name, definition in new.definitions.items()}
        self.old_tools = {name: Tool(definition) for name, definition in old.definitions.items()}

    def rank(self, old: Operation) -> list[SuccessorMatch]:
        """Return the plausible successors of `old`, best first."""
        if old not in self._rankings:
            self._rankings[old] = self._compute_ranking(old)
        return self._rankings[old]

    def find_split(self, tool: Tool) -> dict[Operation, SuccessorMatch | None]:
        """Return the likely successor of each operation of `tool`, if `tool` was split into several tools.

        For example, `issue(method="get")` and `issue(method="close")` may have become `get_issue` and `close_issue`. An
        operation without a likely successor maps to `None`. The result is empty if `tool` was not split.
        """
        first_matches = self.rank(Operation(tool))[:1]
        kept_names = {name for match in first_matches for name in match.operation.tool.definition.parameter_names}
        # A required discriminator that the best successor of the whole tool lacks is the sign of a split.
        for name, (values, is_required) in find_discriminators(tool).items():
            if is_required and name not in kept_names:
                matches = {
                    old: next((match for match in self.rank(old)[:1] if match.is_likely), None)
                    for old in (Operation(tool, (value,)) for value in values)
                }
                if len({match.operation.tool for match in matches.values() if match}) > 1:
                    return matches
        return {}

    def _compute_ranking(self, old: Operation) -> list[SuccessorMatch]:
        # Search the indexes, and give each result the discriminator values that a call of it needs.
        declared_names = self._find_declared_successors(old.tool.name)
        operations = dict.fromkeys(
            operation
            for found in self._search_operations(old, declared_names)
            if found.tool.name != old.tool.name
            for operation in self._complete_discriminator_values(old, found)
        )
        # A base score is at most 1, so adding 1 puts a replacement that the server declares first.
        base_scores = {
            new: self._compute_base_score(old, new) + (new.tool.name in declared_names) for new in operations
        }
        # The discount needs the arguments to be matched, which is slow, so only the best operations get a final score.
        shortlist = nlargest(_SHORTLIST_SIZE, base_scores, key=base_scores.__getitem__)
        scores = {new: base_scores[new] * self._compute_discount_factor(old, new) for new in shortlist}
        scores = dict(sorted(scores.items(), key=lambda item: -item[1]))
        # Rate the confidence of each of the best.
        matches = []
        for new in list(scores)[:MAX_CANDIDATES]:
            if base_scores[new] < _MIN_PLAUSIBLE_SCORE:
                continue
            is_declared = new.tool.name in declared_names
            blockers = [*self._check_evidence(old, new, is_declared), *self._check_margin(old, new, scores)]
            is_likely = not blockers or self._is_likely(old, new, base_scores[new])
            is_tied = scores[new] + _MIN_MARGIN >= max(scores.values())
            matches.append(SuccessorMatch(new, self._list_reasons(old, new, is_declared), blockers, is_likely, is_tied))
        # Without a clear match, the operation may now be behind a dispatcher, which ranks after the likely matches.
        has_clear_match = bool(matches) and not matches[0].blockers
        if self._dispatcher and not has_clear_match:
            tool, parameter_name = self._dispatcher
            operation = Operation(tool, (DiscriminatorValue(parameter_name, old.short_name),))
            reason = f"'{tool.name}' runs an operation by name."
            blocker = f"'{tool.name}' does not list its operations."
            index = min(sum(match.is_likely for match in matches), MAX_CANDIDATES - 1)
            matches.insert(index, SuccessorMatch(operation, [reason], [blocker], is_likely=True))
        return matches[:MAX_CANDIDATES]

    @cached_property
    def _dispatcher(self) -> tuple[Tool, str] | None:
        """The first tool of the form `execute(name, arguments)` and its `name` parameter, or `None`.

        A tool that lists the valid names is not a dispatcher, because its operations are ranked individually.
        """
        for tool, discriminators in self._discriminators.items():
            name = find_dispatch_parameter(tool)
            if name and not (name in discriminators and discriminators[name].is_required):
                return tool, name
        return None

    @cached_property
    def _discriminators(self) -> dict[Tool, dict[str, Discriminator]]:
        """Maps each new tool to its discriminators, by parameter name."""
        # The removed tool `double_click` shows that the value "doubleclick" is two words.
        pairs = (pair for name in self.old_tools.keys() - self.new_tools.keys() for pair in pairwise(split_words(name)))
        compounds = {"".join(pair): " ".join(pair) for pair in sorted(pairs)}
        return {tool: find_discriminators(tool, compounds) for tool in self.new_tools.values()}

    @cached_property
    def _operations(self) -> dict[Tool, list[Operation]]:
        """Maps each new tool to its operations: first the whole tool, then one for each discriminator value."""
        return {
            tool: [
                Operation(tool),
                *(Operation(tool, (value,)) for values, _ in discriminators.values() for value in values),
            ]
            for tool, discriminators in self._discriminators.items()
        }

    @cached_property
    def _corpus(self) -> Corpus:
        removed = [Operation(tool) for name, tool in self.old_tools.items() if name not in self.new_tools]
        listed = [operations[0] for operations in self._operations.values()]
        return Corpus([operation.document for operation in (*removed, *listed)])

    @cached_property
    def _new_indexes(self) -> tuple[InvertedIndex[Operation], InvertedIndex[Operation]]:
        """Two indexes of the new operations: one by name, and one by summary and parameter names.

        The second finds a successor whose name is unrelated to the old name.
        """
        names, contents = {}, {}
        for tool, operations in self._operations.items():
            for operation in operations:
                names[operation] = operation.document.name_terms
                if (
                    not operation.discriminator_values
                    or self._discriminators[tool][operation.discriminator_values[0].parameter_name].is_required
                ):
                    contents[operation] = operation.document.summary_terms | operation.document.member_terms
        return InvertedIndex(names), InvertedIndex(contents)

    @cached_property
    def _old_name_index(self) -> InvertedIndex[Tool]:
        return InvertedIndex({tool: extract_name_terms(name) for name, tool in self.old_tools.items()})

    @cached_property
    def _replacing_tools(self) -> dict[str, set[str]]:
        """Maps an old tool's name to the names of the new tools whose description says that they replace it."""
        replacing_tools = defaultdict(set)
        for tool in self.new_tools.values():
            for clause in _REPLACEMENT_CLAUSE.findall(tool.description):
                for word in re.findall(r"[\w.-]+", clause):
                    # A single unquoted word is not taken as a tool name: consider "Replaces the list of labels".
                    if len(split_words(word)) > 1 or re.search(rf"""['"`]{re.escape(word)}['"`]""", clause):
                        replacing_tools[word].add(tool.name)
        return replacing_tools

    @cached_property
    def _namespaces(self) -> Namespaces:
        return Namespaces.from_names(self.old_tools, self.new_tools)

    def _find_declared_successors(self, name: str) -> set[str]:
        """Return the names of the new tools that the server declares as replacements of the tool `name`.

        The declaration is in a deprecation notice for `name`, or in the new tool's description.
        """
        notices = (catalog.get_deprecation(name) for catalog in (self._old, self._new))
        replacements = {notice.replacement for notice in notices if notice and notice.replacement}
        return (replacements & self.new_tools.keys()) | self._replacing_tools.get(name, set())

    def _search_operations(self, old: Operation, declared_names: set[str]) -> Iterator[Operation]:
        for name in sorted(declared_names)[:_SEARCH_LIMIT]:
            yield self._operations[self.new_tools[name]][0]
        name_index, content_index = self._new_indexes
        yield from name_index.search(old.document.name_terms, _SEARCH_LIMIT)
        yield from content_index.search(old.document.summary_terms | old.document.member_terms, _SEARCH_LIMIT // 2)

    def _complete_discriminator_values(self, old: Operation, found: Operation) -> Iterator[Operation]:
        """Yield variants of the search result `found` that set the discriminators that callers of `old` do not set.

        Each variant has a value for every such required discriminator. A value of an optional discriminator gives a
        further variant if the name of `old` mentions it, as `list_closed_issues` mentions `state="closed"`.
        """
        discriminators = {
            name: discriminator
            for name, discriminator in self._discriminators[found.tool].items()
            if not _is_supplied_by_caller(old, name, discriminator)
        }
        # Keep the value that the search found only if a call needs it. Otherwise start from the whole tool.
        if not all(
            name in discriminators and discriminators[name].is_required for name in found.discriminator_arguments
        ):
            found = self._operations[found.tool][0]
        # Add a value for each required discriminator, and keep the best combinations.
        variants = [found]
        for name, (values, is_required) in discriminators.items():
            if is_required and name not in found.discriminator_arguments:
                extended = [
                    _add_discriminator_value(base, value) for base in variants for value in values[:_MAX_TRIED_VALUES]
                ]
                variants = sorted(extended, key=lambda variant: -self._compute_base_score(old, variant))[
                    :MAX_CANDIDATES
                ]
        yield from variants
        # Add an optional value if it accounts for a word of the old name that the best variant lacks.
        unmatched_terms = old.document.name_terms - variants[0].document.name_terms
        for values, is_required in discriminators.values():
            for value in values[:_MAX_TRIED_VALUES]:
                terms = extract_terms(value.label) - FLAG_TERMS
                if not is_required and terms & unmatched_terms and terms <= old.document.name_terms:
                    yield _add_discriminator_value(variants[0], value)

    def _compute_base_score(self, old: Operation, new: Operation) -> float:
        """Return a score from 0 to 1 for how much `new` resembles `old`.

        It weighs the text similarity, the fraction of the old parameters that `new` has, and whether `new` was added,
        changed or is part of a merged tool. The score is halved if the verbs of the two have different effects.
        """
        similarity = self._corpus.compute_similarity(old.document, new.document)
        old_members = old.document.member_terms
        coverage = len(old_members & new.document.member_terms) / len(old_members) if old_members else similarity
        may_be_new = bool(new.discriminator_values) or self.is_new_or_changed(new.tool)
        score = 0.7 * similarity + 0.2 * coverage + 0.1 * may_be_new
        return score / 2 if has_conflicting_verb(old, new) else score

    def _compute_discount_factor(self, old: Operation, new: Operation) -> float:
        """Return a factor for the score of `new`.

        It is below 1 if `new` would lose required arguments of `old`, or is already explained by another old tool.
        """
        required_names = old.tool.required_names - old.discriminator_arguments.keys()
        lost_names = required_names - new.tool.definition.parameter_names
        if lost_names:
            lost_names -= {source.path[0] for source in match_arguments(old, new)}
        discount = _MAX_LOSS_DISCOUNT * len(lost_names) / len(required_names) if lost_names else 0
        return 1 - discount - _PREDECESSOR_DISCOUNT * self._has_exact_predecessor(old, new)

    def is_new_or_changed(self, tool: Tool) -> bool:
        previous = self.old_tools.get(tool.name)
        return previous is None or (previous.description, previous.schema) != (tool.description, tool.schema)

    def _is_likely(self, old: Operation, new: Operation, score: float) -> bool:
        """Return whether `new`, which has blockers, still resembles `old` by its `score`, parameters or summary."""
        old_properties, new_properties = (side.tool.schema.get("properties") for side in (old, new))
        has_same_parameters = len(old.tool.definition.parameter_names) > 1 and old_properties == new_properties
        has_similar_summary = len(old.document.summary_terms) > 2 and (
            self._corpus.compute_cosine(old.document.summary_terms, new.document.summary_terms)
            >= _MIN_LIKELY_SUMMARY_SIMILARITY
        )
        # A verb without an object is weak evidence of an effect: `add` may compute a sum and create nothing.
        has_other_effect = has_conflicting_verb(old, new) and len(split_words(old.full_name)) > 1
        is_similar = score >= _MIN_LIKELY_SCORE or (
            (has_same_parameters or has_similar_summary) and not has_other_effect
        )
        return is_similar and not self._has_exact_predecessor(old, new)

    def _has_exact_predecessor(self, old: Operation, new: Operation) -> bool:
        """Return whether `new` is already explained by an old tool other than `old`.

        It is if that tool is still listed, unchanged, as `new`, or if its name has the same terms as the name of `new`.
        """
        predecessor = self._find_other_predecessor(old, new)
        if predecessor and predecessor.name == new.tool.name:
            return not self.is_new_or_changed(new.tool)
        return predecessor is not None and not diff_names(extract_name_terms(predecessor.name), new)

    def _check_margin(self, old: Operation, new: Operation, scores: Mapping[Operation, float]) -> list[str]:
        """Return a blocker unless `new` clearly outscores every other operation in `scores`.

        The lead must normally exceed `_MIN_MARGIN`. Any lead is enough if `new` has the name that is closer to that of
        `old`, or if the other operation corresponds exactly to another old tool.
        """
        difference = diff_names(old.document.name_terms, new)
        for other, score in scores.items():
            # Another operation of the same tool does not compete if it matches only through the value of a filter.
            is_filtered = (
                other.tool is new.tool
                and not set(new.discriminator_values) <= set(other.discriminator_values)
                and self._find_possible_filters(old, other)
            )
            if other is new or is_filtered or scores[new] > score + _MIN_MARGIN:
                continue
            has_closer_name = difference < diff_names(old.document.name_terms, other)
            if scores[new] <= score or not (has_closer_name or self._has_exact_predecessor(old, other)):
                return [f"{new} does not clearly lead {other}."]
        return []

    def _check_evidence(self, old: Operation, new: Operation, is_declared: bool) -> Iterator[str]:
        """Yield each reason why `new` may only resemble `old` without replacing it.

        `is_declared` is whether the server declares the tool of `new` as the replacement of `old`.
        """
        if has_conflicting_verb(old, new):
            yield f"The verbs of {old} and {new} have different effects."
        for name in self._find_possible_filters(old, new):
            yield f"'{name}' of '{new.tool.name}' may be a filter and not a discriminator."
        if is_declared and not new.discriminator_values:
            return
        if predecessor := self._find_other_predecessor(old, new):
            if not is_extension(old, new, Operation(predecessor), self._namespaces):
                yield f"{new} corresponds more closely to the old '{predecessor.name}'."
        elif not (is_declared and mentions_discriminator_value(old, new)):
            yield from check_names(old, new, self._namespaces)

    def _find_possible_filters(self, old: Operation, new: Operation) -> list[str]:
        """Return the parameters that `new` sets, but that may filter the results and not select an operation.

        An optional string parameter may be a filter, such as `state`, unless its name is that of a discriminator for
        this operation: `action` and `entity_action` can select `delete_entity`, but `label_action` cannot.
        """
        name_terms = old.document.name_terms | new.document.name_terms
        return [
            name
            for name, value in new.discriminator_arguments.items()
            if value is not True and not self._discriminators[new.tool][name].is_required
            if not (is_discriminator_name(name) and extract_terms(" ".join(split_words(name)[:-1])) <= name_terms)
        ]

    def _find_other_predecessor(self, old: Operation, new: Operation) -> Tool | None:
        """Return an old tool that corresponds to `new` better than `old` does, or `None`.

        This is the previous version of the tool of `new`, if it already had this operation. Otherwise it is an old tool
        whose name is strictly closer to the name of `new` than the name of `old` is. Names are compared by their terms,
        and then by their exact words, which distinguish `get_note` from `describe_note`.
        """
        previous = self.old_tools.get(new.tool.name)
        discriminators = self._discriminators[new.tool]
        # The previous version already had this operation if `new` sets only optional parameters that it declared.
        optional_names = {name for name in new.discriminator_arguments if not discriminators[name].is_required}
        if previous and new.discriminator_arguments.keys() <= optional_names & previous.definition.parameter_names:
            return previous
        difference = diff_names(old.document.name_terms, new)
        is_exact = not difference and old.literal_name_words <= new.literal_name_words
        for tool in [] if is_exact else self._old_name_index.search(new.document.name_terms, MAX_CANDIDATES):
            other_difference = diff_names(extract_name_terms(tool.name), new)
            has_closer_words = (
                other_difference == difference
                and Operation(tool).literal_name_words ^ new.literal_name_words
                < old.literal_name_words ^ new.literal_name_words
            )
            if tool not in (old.tool, previous) and (other_difference < difference or has_closer_words):
                return tool
        return None

    def _list_reasons(self, old: Operation, new: Operation, is_declared: bool) -> list[str]:
        name_score = self._corpus.compute_cosine(old.document.name_terms, new.document.name_terms)
        text_score = self._corpus.compute_cosine(old.document.text_terms, new.document.text_terms)
        reasons = [f"The server names '{new.tool.name}' as the replacement."] if is_declared else []
        reasons.append(f"The names are {name_score:.0%} similar, and the descriptions {text_score:.0%}.")
        if new.tool.name not in self.old_tools:
            reasons.append(f"'{new.tool.name}' is new.")
        return reasons


def _add_discriminator_value(operation: Operation, value: DiscriminatorValue) -> Operation:
    values = sorted((*operation.discriminator_values, value), key=lambda item: item.parameter_name)
    return Operation(operation.tool, tuple(values))


def _is_supplied_by_caller(old: Operation, name: str, discriminator: Discriminator) -> bool:
    """Return whether callers of `old` already pass a value for `discriminator`, the new parameter `name`.

    They may pass it in a parameter with another name, if most of that parameter's enum values are values of
    `discriminator`.
    """
    parameters = old.tool.top_level_parameters
    is_kept = name in parameters and name not in old.discriminator_arguments
    if is_kept and not (discriminator.is_required and parameters[name].enum_values):
        return True
    values = {str(item.value).lower() for item in discriminator.values[:_MAX_TRIED_VALUES]}
    return any(
        2 * sum(str(value).lower() in values for value in parameter.enum_values) > len(parameter.enum_values)
        for old_name, parameter in parameters.items()
        if old_name not in old.discriminator_arguments
    )
