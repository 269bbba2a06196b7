"""Checks whether the names and summaries of two operations show that the new one replaces the old one.

Ranking by similarity always yields a best match, even if the removed tool has no successor. These checks therefore do
not use the similarity scores.

A term is the stem of a normalized word, and a summary is the first sentence of a description. `old_only` terms are only
in the old name, and `new_only` terms are only in the new name. A blocker is a reason why a person must review the
match. A merged tool has several operations, and a discriminator selects one (see the `operations` module).
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple, Self

from mcp_client_compat._migration.effects import find_write_verbs, get_name_prefix, has_verb
from mcp_client_compat._migration.operations import Operation
from mcp_client_compat._utils.similarity import Terms
from mcp_client_compat._utils.words import extract_terms, get_final_plural, has_antonyms, normalize_word, split_words

FLAG_TERMS = extract_terms("include only")
"""Terms in the name of a boolean parameter that do not say what it selects, as "include" in `include_archived`."""
GENERIC_TERMS = extract_terms("manage manager write operation op action api unified")
"""Terms that state only that a tool has several operations, as in `manage_issues`."""
_VERB_TERMS = extract_terms("get list create update upsert")
_GET_TERMS = extract_terms("get")
_LIST_TERMS = extract_terms("list")
_MIN_DISTINCTIVE_SUMMARY_LENGTH = 3
"""The number of terms that two equal summaries need in order to show that the operations are the same."""
_MIN_NAMESPACE_SIZE = 3
"""The number of tool names that must share a prefix for it to count as a namespace."""
_MIN_NAMESPACE_SHARE = 0.8
"""The fraction of the tool names that must start with a word for it to be in `Namespaces.server_terms`."""


class Namespaces(NamedTuple):
    """The terms that group a server's tools and do not describe an operation."""

    server_terms: Terms
    """The terms of a word that most tool names start with, such as the product's name."""
    prefix_terms: Terms
    """The terms that precede the verb in several old names, such as "admin" in `admin_get_user`."""

    @classmethod
    def from_names(cls, old_names: Collection[str], new_names: Collection[str]) -> Self:
        counts = Counter(term for name in old_names for term in extract_terms(get_name_prefix(name)))
        prefix_terms = frozenset(term for term, count in counts.items() if count >= _MIN_NAMESPACE_SIZE)
        return cls(_find_server_terms(old_names) | _find_server_terms(new_names), prefix_terms)


def _find_server_terms(names: Collection[str]) -> Terms:
    counts = Counter(word for name in names for word in split_words(name)[:1] if not has_verb(word))
    min_count = max(_MIN_NAMESPACE_SIZE, _MIN_NAMESPACE_SHARE * len(names))
    return extract_terms(" ".join(word for word, count in counts.items() if count >= min_count))


def diff_names(old_terms: Terms, new: Operation) -> Terms:
    """Return the symmetric difference of `old_terms` and the terms in the name of `new`, without `GENERIC_TERMS`.

    If both names have "list", "get" is no difference, so `get_users` equals `list_users`.
    """
    difference = (old_terms ^ new.document.name_terms) - GENERIC_TERMS
    are_both_lists = _LIST_TERMS.issubset(old_terms & new.document.name_terms)
    return difference - _GET_TERMS if are_both_lists else difference


def mentions_discriminator_value(old: Operation, new: Operation) -> bool:
    """Return whether the name or the summary of `old` mentions a discriminator value of `new`.

    For example, `close_issue` mentions the value in `issue(method="close")`. One shared term is enough.
    """
    return not extract_terms(new.label).isdisjoint(old.document.name_terms | _get_described_terms(old))


def is_extension(old: Operation, new: Operation, predecessor: Operation, namespaces: Namespaces) -> bool:
    """Return whether `new`, which corresponds to the old tool `predecessor`, now also does the work of `old`.

    For example, `get_user` does the work of `get_user_by_email` if its summary now mentions "email", and the summary of
    `predecessor` did not. The name of `new` may add only a verb to that of `old`, and `new` must be a whole tool.
    """
    old_only, new_only = _split_difference(old, new, namespaces)
    gained_terms = new.document.summary_terms - predecessor.document.summary_terms
    return bool(old_only) and old_only <= gained_terms and new_only <= _VERB_TERMS and not new.discriminator_values


def check_names(old: Operation, new: Operation, namespaces: Namespaces) -> Iterator[str]:
    """Yield a blocker for each sign in the names and summaries that `new` is a different operation than `old`.

    The main check is that a word in only one name must occur in the other operation's summary. For example,
    `list_issues` replaces `list_open_issues` only if its summary mentions "open". Opposite names and unrelated
    descriptions are blockers too.
    """
    # Reject opposites, such as `csv_to_json` and `json_to_csv`, or `lock_issue` and `unlock_issue`.
    old_destination, new_destination = _get_destination_terms(old), _get_destination_terms(new)
    is_reversed = bool(old_destination and new_destination) and old_destination.isdisjoint(new_destination)
    if is_reversed or has_antonyms(old.short_name, new.full_name):
        yield f"The names of {old} and {new} suggest opposite operations."
    old_summary, new_summary = old.document.summary_terms, new.document.summary_terms
    old_described, new_described = _get_described_terms(old), _get_described_terms(new)
    old_only, new_only = _split_difference(old, new, namespaces)
    if _is_summary_conclusive(old, new, old_only, new_only):
        return
    yield from _check_cardinality(old, new)

    # Discard the differences that do not change the operation: equivalent verbs, and the name of a merged tool.
    if _is_verb_equivalent(old, new, old_only & _VERB_TERMS, new_only & _VERB_TERMS):
        old_only, new_only = old_only - _VERB_TERMS, new_only - _VERB_TERMS
    if new.discriminator_values and not old_only and not new.has_flag:
        new_only -= _find_grouping_terms(new, old)
    if old.discriminator_values and not new_only:
        old_only -= _find_grouping_terms(old, new)

    # If one word replaced another, the summaries must share at least half of their terms to show that the words are
    # synonyms. The summary of a merged tool covers all its operations, so it cannot show that.
    is_summary_shared = bool(new.discriminator_values) and new.description == new.tool.description
    do_summaries_differ = 2 * len(old_summary & new_summary) < len(old_summary | new_summary)
    if old_only and new_only and (is_summary_shared or do_summaries_differ):
        old_words, new_words = _format_words(old, old_only), _format_words(new, new_only)
        yield f"The name of {old} has {old_words}, but that of {new} has {new_words}."
        return

    # Each remaining word must occur in the other operation's summary. An old word may instead be in a parameter name.
    old_only -= _get_related_parameter_terms(old, new)
    if unmentioned := old_only - new_described:
        yield f"{new} does not mention {_format_words(old, unmentioned)}."
    elif not new.discriminator_values:
        yield from _check_words_moved_to_parameters(old, new, old_only)
    if unmentioned := new_only - old_described:
        yield f"{old} does not mention {_format_words(new, unmentioned)}."
    if _are_descriptions_unrelated(old, new):
        yield f"The descriptions of {old} and {new} have no topic in common."


def _is_summary_conclusive(old: Operation, new: Operation, old_only: Terms, new_only: Terms) -> bool:
    """Return whether `old` and `new` have the same summary, and it is specific enough to outweigh their names.

    It is not if it shares no term with the old name, or if it mentions neither side of a substitution, as "Place an
    order" does for `buy_stock` and `sell_stock`. Nor is it if the new name adds a write verb that it does not mention,
    unless the new tool is marked read-only.
    """
    summary = old.document.summary_terms
    if (
        new.discriminator_values
        or summary != new.document.summary_terms
        or len(summary) < _MIN_DISTINCTIVE_SUMMARY_LENGTH
    ):
        return False
    is_substitution_unexplained = bool(old_only and new_only) and summary.isdisjoint(old_only | new_only)
    old_verbs, new_verbs = find_write_verbs(old.tool.name), find_write_verbs(new.tool.name)
    unmentioned_verbs = (extract_terms(" ".join(new_verbs)) & new_only) - summary
    adds_write = bool(unmentioned_verbs) and old_verbs <= new_verbs and not new.tool.definition.is_read_only
    return bool(summary & old.document.name_terms) and not is_substitution_unexplained and not adds_write


def _check_cardinality(old: Operation, new: Operation) -> Iterator[str]:
    """Yield a blocker if one name ends in a plural and the other has the singular, as in `get_orders` and `get_order`.

    The difference is explained if the operation with the singular is a list too, or if the new operation has the plural
    and an additional array parameter.
    """
    for plural_side, other in ((old, new), (new, old)):
        plural = get_final_plural(plural_side.short_name)
        other_words = set(split_words(other.short_name))
        if not plural or plural in other_words or normalize_word(plural) not in map(normalize_word, other_words):
            continue
        is_list = bool(_LIST_TERMS & (other.document.name_terms | other.document.summary_terms))
        is_list |= bool(other.discriminator_values and get_final_plural(other.tool.name))
        is_batch = plural_side is new and _count_array_parameters(new) > _count_array_parameters(old)
        if not is_list and not is_batch:
            yield f"{plural_side} acts on several {plural}, but {other} may not."


def _count_array_parameters(operation: Operation) -> int:
    return sum("array" in parameter.types for parameter in operation.tool.top_level_parameters.values())


def _check_words_moved_to_parameters(old: Operation, new: Operation, terms: Terms) -> Iterator[str]:
    """Yield a blocker for each added parameter whose name or description mentions one of `terms`.

    `terms` are in the name of `old` but not in that of `new`. If `list_open_issues` became `list_issues`, and its new
    parameter `state` mentions "open", a call may have to pass `state` to keep its meaning.
    """
    for name, parameter in new.tool.top_level_parameters.items():
        if name not in old.tool.definition.parameter_names and (
            mentioned := terms & extract_terms(parameter.searchable_text)
        ):
            yield f"{new} may need a value of {parameter} to select {_format_words(old, mentioned)}."


def _are_descriptions_unrelated(old: Operation, new: Operation) -> bool:
    """Return whether the descriptions of `old` and `new` are about unrelated topics.

    The result is `False` if the names already relate them: `old` mentions a discriminator value of `new`, or `new` has
    no discriminator value and its name has every word of the name of `old`.
    """
    old_document, new_document = old.document, new.document
    if new.discriminator_values:
        # Only the description of the discriminator value is specific to `new`.
        topic = extract_terms(" ".join(item.description for item in new.discriminator_values)) - _VERB_TERMS
        is_unrelated = bool(topic and old_document.summary_terms) and topic.isdisjoint(
            old_document.name_terms | old_document.summary_terms
        )
        return is_unrelated and not mentions_discriminator_value(old, new)
    if set(split_words(old.short_name)) <= set(split_words(new.tool.name)):
        return False
    # A topic is what a summary says beyond the two names.
    old_topic, new_topic = (
        side.summary_terms - old_document.name_terms - new_document.name_terms for side in (old_document, new_document)
    )
    # Synonymous verbs may name different tools, such as `get_pod` and `describe_pod`, so the summaries must overlap.
    removed_verbs, added_verbs = (
        set(filter(has_verb, words))
        for words in (old.literal_name_words - new.literal_name_words, new.literal_name_words - old.literal_name_words)
    )
    if old_topic and new_topic and set(map(normalize_word, removed_verbs)) & set(map(normalize_word, added_verbs)):
        return old_topic.isdisjoint(new_topic)
    is_unrelated = old_topic.isdisjoint(new_document.text_terms) and new_topic.isdisjoint(old_document.text_terms)
    return is_unrelated and min(len(old_topic), len(new_topic)) > 1


def _split_difference(old: Operation, new: Operation, namespaces: Namespaces) -> tuple[Terms, Terms]:
    """Return the terms that only the name of `old` has, and the terms that only the name of `new` has.

    Terms that do not describe the operation, such as those in `namespaces`, are omitted.
    """
    # The "list" that a plural implies is not a word of either name. `_check_cardinality` compares plurals.
    written_terms = extract_terms(f"{old.full_name} {new.full_name}")
    difference = (diff_names(old.document.name_terms, new) & written_terms) - namespaces.server_terms
    # A prefix that also occurs in the summary is not ignored: "vm" in `vm_list_snapshots` is what the tool acts on.
    prefix_terms = (
        extract_terms(get_name_prefix(old.tool.name)) & namespaces.prefix_terms
    ) - old.document.summary_terms
    return (difference & old.document.name_terms) - prefix_terms, (difference & new.document.name_terms) - FLAG_TERMS


def _find_grouping_terms(merged: Operation, other: Operation) -> Terms:
    """Return the terms in the tool name of `merged` to ignore when it is compared with the name of `other`.

    A merged tool is often named after a group of operations, as "repo" is in `repo(action="list_branches")`. But if the
    discriminator value is only a verb, as in `repo(action="list")`, the tool name says what the verb acts on. A term is
    then ignored only if the name, the description or a parameter name of `other` has it.
    """
    label_terms = extract_terms(merged.label)
    tool_terms = merged.document.name_terms - label_terms
    is_lone_verb = not label_terms or (len(label_terms) == 1 and has_verb(merged.label))
    return tool_terms & (other.document.text_terms | other.document.member_terms) if is_lone_verb else tool_terms


def _is_verb_equivalent(old: Operation, new: Operation, old_only_verbs: Terms, new_only_verbs: Terms) -> bool:
    """Return whether the difference between the verbs in the two names can be ignored.

    `old_only_verbs` are only in the name of `old`, and `new_only_verbs` are only in that of `new`. For example,
    `list_users` may replace `get_users` if the summary of `list_users` says "Get all users".
    """
    if not old_only_verbs:
        is_in_merged_name = bool(new.discriminator_values) and new_only_verbs.isdisjoint(extract_terms(new.label))
        return is_in_merged_name or not has_verb(old.full_name)
    if old_only_verbs <= _get_described_terms(new):
        return True
    # The summary of a list operation often says "get", but an operation that gets one item does not replace it.
    return old_only_verbs != _LIST_TERMS and bool(new_only_verbs) and new_only_verbs <= _get_described_terms(old)


def _get_destination_terms(operation: Operation) -> Terms:
    """Return the terms that follow "to" in the name, such as "json" in `csv_to_json`.

    They distinguish that name from `json_to_csv`, which has the same set of terms.
    """
    return extract_terms(" ".join(split_words(operation.short_name)).partition(" to ")[2])


def _get_related_parameter_terms(old: Operation, new: Operation) -> Terms:
    """Return the terms of the parameter names that relate `new` to `old`.

    These are the terms that occur in parameter names of both operations. If a new parameter name contains an old name
    of several words, as `team_user_id` contains `user_id`, all of its terms are included too.
    """
    old_names = [terms for terms in map(extract_terms, old.tool.definition.parameter_names) if len(terms) > 1]
    new_names = map(extract_terms, new.tool.definition.parameter_names)
    extended = (terms for terms in new_names if any(old_terms <= terms for old_terms in old_names))
    return (old.document.member_terms & new.document.member_terms).union(*extended)


def _get_described_terms(operation: Operation) -> Terms:
    """Return the terms of the operation's summary. Add "list" if its name ends in a plural, as `get_users` does."""
    is_collection = bool(get_final_plural(operation.short_name))
    return operation.document.summary_terms | _LIST_TERMS if is_collection else operation.document.summary_terms


def _format_words(operation: Operation, terms: Terms) -> str:
    """Return the words in the name of `operation` that have one of `terms` as their stem."""
    words = dict.fromkeys(split_words(operation.full_name))
    return ", ".join(f"'{word}'" for word in words if extract_terms(word) & terms)
