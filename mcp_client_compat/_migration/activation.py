"""Decide whether a candidate adapter preserves the meaning of every call, so that it can be active without review.

A blocker is a reason why a person must review the adapter. `source` is an old parameter, and `target` is the new
parameter that receives its value. Polarity is the direction of a meaning, such as include versus exclude. A summary is
the first sentence of a description. A merged tool has several operations, and a discriminator argument selects one.

The checks use only the two definitions and the adapter. They do not depend on how the candidate was ranked.
"""

import re
from collections.abc import Container, Iterator, Sequence

from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._diff.definitions import requires_task
from mcp_client_compat._diff.schemas import SchemaDiffer
from mcp_client_compat._migration import descriptions
from mcp_client_compat._migration.applicability import is_ignored_by, is_required_by, remove_requirements
from mcp_client_compat._migration.arguments import diff_defaults, format_default
from mcp_client_compat._migration.effects import may_turn_read_into_write
from mcp_client_compat._migration.operations import Operation
from mcp_client_compat._migration.parameters import Parameter
from mcp_client_compat._protocol.wire import format_value
from mcp_client_compat._schema.branches import to_canonical_json
from mcp_client_compat._utils.words import (
    compute_containment,
    compute_jaccard_index,
    extract_content_words,
    get_final_plural,
    get_first_sentence,
    normalize_word,
    parse_word_set,
    split_words,
)

_BEHAVIOR_FLAGS = parse_word_set(
    "force permanent permanently hard overwrite replace merge recursive cascade delete purge dry notify publish"
)
"""Words that show that a parameter changes what a call does, and not only what it returns."""
_QUALIFIERS = parse_word_set("only all not no new old from to min max size total remove exclude disabled")
"""Words that change the meaning of a parameter's name, as in `labels` and `remove_labels`."""
_BOOLEAN_AFFIXES = parse_word_set("is has should flag")
_GENERIC_NOUNS = parse_word_set("id name type value key number resource object entity target label")
_MULTIPLE_VALUES = re.compile(
    r"(?i)separat|delimit|\b(?:comma|csv|json|list|array|multiple|several|or more)\b|\w[,;|]\w|'\w+ \w+'"
)
"""Matches a sign that one string holds several values, such as "comma-separated" or the example "a,b"."""
_PLURAL_ENDING = re.compile(r"\w[^\Wsui]s\b")
"""Matches the end of a plural such as "labels", but not that of "class", "status" or "axis"."""
_RENAME_NOTICE = r"(?i:formerly|previously|renamed from|replaces|alias (?:of|for))\W+(?:\w+\W+){0,2}?"
_MAX_DESCRIPTION_LENGTH = 2_000
_MIN_SIMILARITY = 0.5


def find_activation_blockers(
    old: Operation, new: Operation, adapter: ResolvedAdapter, repeated_renames: Container[tuple[str, str]]
) -> list[str]:
    """Return the reasons why a person must review `adapter`, which adapts calls of `old` to `new`.

    An empty list means that every valid call stays valid, keeps its arguments and their meaning, and stays read-only
    if it was. This function does not check that `new` is the right successor. `repeated_renames` has the (old, new)
    pairs of parameter names that were renamed in several tools.
    """
    reasons = list(_check_call_validity(old, new, adapter))
    if may_turn_read_into_write(old, new):
        reasons.append(f"{old} is a read, but {new} is not marked read-only and may write.")
    return [*reasons, *_check_tool_description(old, new), *_check_parameters(old, new, adapter, repeated_renames)]


def _check_call_validity(old: Operation, new: Operation, adapter: ResolvedAdapter) -> Iterator[str]:
    """Yield each reason why a valid call of `old` could be rejected by `new` or lose an argument."""
    for name in new.discriminator_arguments:
        if name in old.tool.definition.parameter_names and (name,) not in adapter.rename:
            yield f"'{name}' is now the discriminator, so the caller's value would be lost."
    if requires_task(new.tool.definition.data) and not requires_task(old.tool.definition.data):
        yield "The tool can now only be called as a task."
    yield from SchemaDiffer().describe_uncovered(old.input_schema, adapter)


def _check_tool_description(old: Operation, new: Operation) -> Iterator[str]:
    """Yield each change of unit, format, polarity or upsert behavior in the tool's description.

    Some servers state units and formats only there. A merged or split tool is skipped, because its description also
    covers other operations.
    """
    old_text, new_text = (side.tool.description[:_MAX_DESCRIPTION_LENGTH] for side in (old, new))
    if old_text == new_text or old.discriminator_values or new.discriminator_values:
        return
    changes = list(descriptions.diff_polarity(get_first_sentence(old_text), get_first_sentence(new_text)))
    # An upsert ("Create or update a file") that now has only one of the two verbs rejects some old calls.
    old_verbs, new_words = (
        set(extract_content_words(old_text)[:2]),
        set(extract_content_words(get_first_sentence(new_text))),
    )
    if old_verbs == {"create", "update"} and len(kept_verbs := old_verbs & new_words) == 1:
        changes.append(f"operation (create or update -> {kept_verbs.pop()})")
    if old.tool.parameters:
        changes += descriptions.diff_units(old_text, new_text, require_both=True)
        changes += descriptions.diff_formats(old_text, new_text, require_both=True)
    yield from (f"The tool's description changed its {change}." for change in changes)


def _check_parameters(
    old: Operation, new: Operation, adapter: ResolvedAdapter, repeated_renames: Container[tuple[str, str]]
) -> Iterator[str]:
    """Yield each reason why a parameter of `old` may have another meaning or default in `new`."""
    sources = [source for path, source in old.tool.parameters.items() if path[0] not in old.discriminator_arguments]
    targets = {path: target for path, target in new.tool.parameters.items() if path not in adapter.fixed_arguments}
    pairs = [(source, targets[path]) for source in sources if (path := adapter.rename_path(source.path)) in targets]
    used_paths = {target.path for _, target in pairs}
    added = [target for path, target in targets.items() if path not in used_paths]
    added_by_description = {target.description: target for target in added if target.description}
    # Check each old parameter against the declared parameter that receives its value.
    for source, target in pairs:
        if target.path not in adapter.defaults and (change := diff_defaults(source, target)):
            yield f"The default of {source} changed {change}."
        if is_ignored_by(target, new):
            yield f"{target} is documented only for other operations than {new}."
        yield from _check_list_conversion(source, target)
        if change := next(_diff_meaning(source, target, adapter), None):
            subject = source if source.path == target.path else f"{source}, renamed to {target},"
            yield f"{subject} changed its {change}."
        if qualifiers := _find_undocumented_qualifiers(source, target, new):
            yield f"Only one of {source} and {target} has {', '.join(map(repr, qualifiers))} in its name."
        is_equivalent = _has_equivalent_name(source, target) or new.do_names_differ_by_label(source, target)
        if source.path in adapter.rename and not is_equivalent:
            yield from _check_rename(source, target, added, (source.path[-1], target.path[-1]) in repeated_renames)
        if source.description != target.description and (other := added_by_description.get(source.description)):
            yield f"Both {target} and {other} could replace {source}."
    # An argument that moves into an object without declared properties has no target, so check that object instead.
    for source in sources:
        path = adapter.rename.get(source.path, ())
        if path not in targets and path[:-1] in targets:
            yield from _check_nesting(source, targets[path[:-1]], new)
            if source.default is not None and path not in adapter.defaults:
                yield f"The default of {source} is no longer declared."
    yield from _check_added_parameters([target for target in added if not target.parent], new, adapter)


def _check_added_parameters(added: Sequence[Parameter], new: Operation, adapter: ResolvedAdapter) -> Iterator[str]:
    """Yield a reason for each of `added` that `new` requires, or whose default may change what an old call does."""
    containers = {path[0] for path in adapter.rename.values()}
    for target in added:
        if target.path[0] in containers or is_ignored_by(target, new):
            continue
        if is_required_by(target, new):
            yield f"{new} is documented to require {target}, which the old tool did not have."
        default = format_default(target)
        # The behavior is named by the parameter in `force=true`, and by the value in `mode="overwrite"`.
        behavior_words = set(target.spaced_name.split() if default == "true" else split_words(default))
        if behavior_words & _BEHAVIOR_FLAGS or ("unit" in target.name_words and default):
            yield f"The new parameter {target} defaults to {default}, which may change what an existing call does."


def _check_nesting(source: Parameter, container: Parameter, new: Operation) -> Iterator[str]:
    """Yield a reason if the adapter moves `source` into `container`, but the server may not read it from there.

    `container` is an object that accepts any property, so its schema is no evidence. The server is assumed to read
    `source` if `container` holds the arguments of the selected operation, or if its description names `source`.
    """
    is_dispatched = bool(new.discriminator_values) and container.holds_arguments
    if not is_dispatched and not re.search(rf"\b{re.escape(source.path[-1])}\b", container.description):
        yield f"{container} accepts any property, but nothing shows that the server reads {source} from it."


def _check_list_conversion(source: Parameter, target: Parameter) -> Iterator[str]:
    """Yield a reason if `source` is a string that may encode several values, which `target` would read as one."""
    # The string parameter `labels` became the string parameter `label`.
    has_lost_plural = (
        get_final_plural(source.spaced_name) and source.spaced_name.removesuffix("s") == target.spaced_name
    )
    if has_lost_plural and source.types == target.types == {"string"}:
        yield f"{source} may hold several delimited values, but {target} may accept only one."
    is_string_to_array = "string" in source.types and "array" in target.types and "string" not in target.types
    if not is_string_to_array or source.enum_values:
        return
    # The adapter would send "a,b" as ["a,b"]. That is safe only if the old parameter clearly held one item, and the new
    # one holds several of the same kind, as when "The label to add" becomes "The labels to add".
    old_phrase = f"{source.spaced_name} {descriptions.get_first_clause(source.description)}"
    examples = to_canonical_json([source.default, source.schema.get("examples"), source.schema.get("pattern")])
    may_hold_several = _PLURAL_ENDING.search(old_phrase) or _MULTIPLE_VALUES.search(
        f"{source.searchable_text} {examples}"
    )
    has_same_item_noun = any(f"{word}s" in split_words(target.searchable_text) for word in split_words(old_phrase))
    if may_hold_several or not has_same_item_noun:
        yield f"{source} may hold several delimited values, which {target} would receive as a list of one."


def _diff_meaning(source: Parameter, target: Parameter, adapter: ResolvedAdapter) -> Iterator[str]:
    """Yield each change in what a value of the parameter means, the most specific first."""
    # The schemas alone can show that a percentage became a fraction.
    if source.is_fraction != target.is_fraction and source.maximum and target.maximum:
        yield f"scale (maximum {source.maximum} -> {target.maximum})"
    if source.searchable_text == target.searchable_text and source.path == target.path:
        return
    yield from _diff_representation(source, target)
    yield from _diff_descriptions(source, target, adapter)


def _diff_representation(source: Parameter, target: Parameter) -> Iterator[str]:
    """Yield each change in how a value is written: its unit, range, format, encoding or identifier type."""
    is_renamed = source.spaced_name != target.spaced_name
    # Seconds became milliseconds. A unit that is merely no longer stated counts only if the name changed too.
    if is_renamed or descriptions.find_units(target.searchable_text):
        yield from descriptions.diff_units(
            source.searchable_text, target.searchable_text, require_both=not source.is_numeric
        )
    if source.is_numeric:
        yield from descriptions.diff_ranges(source.description, target.description)
    # ISO 8601 became Unix time. An enum lists its values, so the schema comparison already covers their format.
    if not source.enum_values:
        yield from descriptions.diff_formats(
            source.searchable_text, target.searchable_text, require_both=not source.description
        )
        yield from descriptions.diff_notations(source.searchable_text, target.searchable_text)
    if source.types == {"string"} and not source.enum_values:
        yield from descriptions.diff_examples(source.description, target.description)
    # Plain text became base64. A missing description is no evidence of plain text.
    if (source.description and target.description) or is_renamed:
        yield from descriptions.diff_encodings(source.searchable_text, target.searchable_text)
    # A name became an ID.
    if not _is_listed_alternative(source, target):
        yield from _diff_identifier_types(source, target)


def _diff_descriptions(source: Parameter, target: Parameter, adapter: ResolvedAdapter) -> Iterator[str]:
    """Yield each change of polarity or topic, and each small edit of the description that may change the meaning."""
    old_path_text, new_path_text = (" ".join(split_words(side.dotted_path)) for side in (source, target))
    old_text, new_text = remove_requirements(source.description), remove_requirements(target.description)
    old_summary, new_summary = get_first_sentence(old_text), get_first_sentence(new_text)

    # Look for opposites, first in the names (`include_drafts`, `exclude_drafts`) and then in the descriptions.
    yield from descriptions.diff_polarity(old_path_text, new_path_text)
    # A merged tool may describe the parameter for only one of its operations: "label to remove" may become "label to
    # add". If the adapter sets the discriminator to "remove", that word therefore does not count as removed.
    fixed_text = " ".join(map(format_value, adapter.fixed_arguments.values()))
    yield from descriptions.diff_polarity(old_text, new_text, source.spaced_name, fixed_text)

    # Look for one replaced word or number, as in "ID of the user" and "ID of the team". A description may name its
    # tool's operation, so a word of either tool name is ignored, unless a parameter name has it too.
    tool_words = {*extract_content_words(source.tool.name), *extract_content_words(target.tool.name)}
    ignored_words = tool_words - source.name_words - target.name_words
    yield from descriptions.diff_substituted_words(old_text, new_text, ignored_words)
    yield from descriptions.diff_substituted_words(old_summary, new_summary, ignored_words)
    yield from descriptions.diff_numbered_words(source.searchable_text, target.searchable_text)
    yield from descriptions.diff_constants(old_text, new_text)
    yield from descriptions.diff_referents(source.searchable_text, target.searchable_text, source.tool.name)

    # Look for descriptions that have nothing in common. Unrelated summaries may both repeat the parameter's name, so
    # the words of the name are ignored.
    if source.is_numeric or source.spaced_name != target.spaced_name:
        yield from descriptions.diff_topics(old_summary, new_summary, source.name_words & target.name_words)
    if not descriptions.contains_words(target.description, source.name_words):
        yield from descriptions.diff_topics(old_text, new_text)


def _diff_identifier_types(source: Parameter, target: Parameter) -> Iterator[str]:
    """Yield a change if `target` identifies an object in another way than `source`, such as by ID and not by name."""
    find_types = descriptions.find_identifier_types
    old_types = find_types(get_first_sentence(source.description)) or find_types(source.spaced_name)
    new_types = find_types(target.description) or find_types(target.spaced_name)
    if old_types:
        is_changed = bool(new_types) and old_types.isdisjoint(new_types)
    else:  # The old type is unstated. Callers may have passed a name as `user`, which `user_id` would not accept.
        is_changed = bool(find_types(target.spaced_name) & {"ID", "index"} - find_types(source.searchable_text))
    if is_changed:
        yield f"identifier type ({', '.join(sorted(old_types)) or 'unspecified'} -> {', '.join(sorted(new_types))})"


def _is_listed_alternative(source: Parameter, target: Parameter) -> bool:
    """Return whether the name of `target` has the name of `source` as an alternative, as `slug_or_id` has `slug`."""
    return " or " in target.spaced_name and source.spaced_name in target.spaced_name.split(" or ")


def _find_undocumented_qualifiers(source: Parameter, target: Parameter, new: Operation) -> list[str]:
    """Return the `_QUALIFIERS` that are in only one of the two names, and that nothing else explains.

    A qualifier is explained if a discriminator value of `new` has it. A single qualifier is also explained if both
    descriptions start with the same clause, and that clause has the word.
    """
    old_words, new_words = (set(split_words(side.dotted_path)) for side in (source, target))
    qualifiers = (old_words ^ new_words) & _QUALIFIERS - set(split_words(new.label))
    if len(qualifiers) == 1 and _has_same_first_clause(source, target):
        clause = descriptions.get_first_clause(source.description)
        qualifiers = {word for word in qualifiers if not descriptions.contains_words(clause, [normalize_word(word)])}
    return sorted(qualifiers)


def _has_equivalent_name(source: Parameter, target: Parameter) -> bool:
    """Return whether the names differ only in case, separators, plural endings, synonyms or nesting."""
    old_words, new_words = (set(map(normalize_word, split_words(side.dotted_path))) for side in (source, target))
    has_same_letters = source.spaced_name.replace(" ", "") == target.spaced_name.replace(" ", "")
    return has_same_letters or source.name_words == target.name_words or old_words == new_words


def _check_rename(source: Parameter, target: Parameter, added: Sequence[Parameter], is_repeated: bool) -> Iterator[str]:
    """Yield a reason if nothing shows that `target` replaces `source`, or if one of `added` could replace it too.

    `added` are the new parameters that receive no old value. `is_repeated` is whether several tools have this rename.
    """
    has_notice = re.search(rf"{_RENAME_NOTICE}{re.escape(source.path[-1])}\b", target.description)
    if has_notice or _is_listed_alternative(source, target):
        return
    if source.types == {"boolean"}:
        if not _has_boolean_name_evidence(source, target):
            yield f"The names do not show that the boolean {target} has the same meaning and polarity as {source}."
    elif not (
        _has_name_evidence(source, target)
        or _has_description_evidence(source, target)
        or (is_repeated and _has_same_first_clause(source, target))
    ):
        yield f"Neither the names nor the descriptions show that {target} has the same meaning as {source}."
    for other in added:
        if other.path[:-1] == target.path[:-1] and _is_competitor(other, source, target):
            yield f"Both {target} and {other} could replace {source}."


def _is_name_extension(source: Parameter, target: Parameter) -> bool:
    """Return whether one name adds words to the other, or abbreviates it."""
    shorter, longer = sorted((source.spaced_name, target.spaced_name), key=len)
    return longer.startswith(shorter) or source.name_words < target.name_words or source.name_words > target.name_words


def _has_same_first_clause(source: Parameter, target: Parameter) -> bool:
    old_words, new_words = (
        extract_content_words(descriptions.get_first_clause(side.description)) for side in (source, target)
    )
    return bool(old_words) and old_words == new_words


def _has_boolean_name_evidence(source: Parameter, target: Parameter) -> bool:
    """Return whether one name only adds words to the other that keep the meaning of the boolean.

    An affix does, as in `draft` and `is_draft`. Any other word must occur in the description of `source`, and both
    descriptions must start with the same clause.
    """
    extra_words = (source.name_words ^ target.name_words) - _BOOLEAN_AFFIXES
    is_documented = _has_same_first_clause(source, target) and descriptions.contains_words(
        source.description, extra_words
    )
    return _is_name_extension(source, target) and (not extra_words or is_documented)


def _has_name_evidence(source: Parameter, target: Parameter) -> bool:
    """Return whether one name extends or abbreviates the other, and the descriptions support the difference.

    The names alone are not enough, because an added word can change the meaning, as in `branch` and `base_branch`.
    """
    if not _is_name_extension(source, target):
        return False
    old_words, new_words = extract_content_words(source.description), extract_content_words(target.description)
    if old_words and new_words and compute_containment(old_words, new_words) < _MIN_SIMILARITY:
        return False
    is_abbreviation = source.name_words.isdisjoint(target.name_words)
    if is_abbreviation:
        return len(source.spaced_name) == 1 or bool(old_words and new_words)
    # Each word that only one name has must occur in the other parameter's description, tool name or tool summary.
    return all(
        descriptions.contains_words(
            f"{side.tool.name} {get_first_sentence(side.tool.description)} {side.description}",
            other.name_words - side.name_words - _GENERIC_NOUNS,
        )
        for side, other in ((source, target), (target, source))
    )


def _has_description_evidence(source: Parameter, target: Parameter) -> bool:
    """Return whether one parameter's description uses the other parameter's name.

    Similar descriptions alone are not evidence: those of `cc` and `bcc` are similar.
    """
    removed_words, added_words = source.name_words - target.name_words, target.name_words - source.name_words
    mentions_old_name = bool(removed_words) and descriptions.contains_words(target.description, removed_words)
    mentions_new_name = bool(added_words) and descriptions.contains_words(source.description, added_words)
    if _has_same_first_clause(source, target):
        return mentions_old_name or mentions_new_name
    return mentions_old_name and (mentions_new_name or added_words <= _GENERIC_NOUNS)


def _is_competitor(other: Parameter, source: Parameter, target: Parameter) -> bool:
    """Return whether the added parameter `other` could replace `source` as well as `target` could.

    It could if its name has the distinctive words of the name of `source`. It also could if its description is similar
    to that of `source`, and at least as similar as the description of `target` is.
    """
    if other.types.isdisjoint(source.types | target.types):
        return False
    distinctive_words = source.name_words - _GENERIC_NOUNS or source.name_words
    if all(any(descriptions.has_same_prefix(word, new) for new in other.name_words) for word in distinctive_words):
        return True
    other_score, target_score = (
        compute_jaccard_index(extract_content_words(source.description), extract_content_words(side.description))
        for side in (other, target)
    )
    return other_score >= max(target_score, _MIN_SIMILARITY)
