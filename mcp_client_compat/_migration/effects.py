"""Whether an operation reads or writes, according to its name, description and hints such as `readOnlyHint`."""

import re
from collections.abc import Sequence
from itertools import pairwise

from mcp_client_compat._migration.operations import Operation
from mcp_client_compat._migration.parameters import Tool
from mcp_client_compat._protocol.wire import as_object
from mcp_client_compat._utils.words import normalize_word, parse_word_set, split_words

_READ_VERBS = parse_word_set(
    """get fetch retrieve read show view describe inspect lookup list search find query enumerate browse download count
    check peek preview diff compare validate verify estimate explain"""
)
_READ_NOUNS = parse_word_set("info status details history stats statistics summary metadata")
_WRITE_VERBS = parse_word_set(
    """create add insert upsert update edit modify set patch put post write save delete remove destroy drop clear purge
    prune reset submit cancel close merge move rename send reply upload import install uninstall start stop restart kill
    enable disable archive restore push pop consume dequeue ack acknowledge mark claim lock unlock run rerun execute
    trigger apply sync assign approve publish deploy revoke rotate ensure fix repair"""
)
_VERBS = _READ_VERBS | _WRITE_VERBS
_READ_RESTRICTION = re.compile(r"\b(?:readonly|read only|(?:run|execute) (?:read|select))\b")
"""Matches the words of a name that restrict a general verb to reads, as in `run_select_query`."""
_CONJUNCTIONS = parse_word_set("and or then")
_SIDE_EFFECT = re.compile(
    r"\b(delet|remov|creat|consum|clear|purg|acknowledg|overwrit|mark|revok)(?:es?|s|ed|ing)?\b"
    r"|\b(?:and|then) (?!return|get|read|list|show|display|format)(\w+?)s? (?:it|them)\b"
)
"""Matches a verb that modifies data, or any second verb that has the result as its object, as "and evicts them"."""
_BASIC_EFFECTS = frozendict(get="read", list="read", create="write", update="write", delete="delete")


def has_conflicting_verb(old: Operation, new: Operation) -> bool:
    """Return whether the verbs of `old` and `new` have no effect in common, as with `get_user` and `delete_user`.

    The effects are read, write (create or update) and delete. The result is `False` if either effect is unknown.
    """
    old_effects, new_effects = _find_basic_effects(old), _find_basic_effects(new)
    return bool(old_effects and new_effects) and old_effects.isdisjoint(new_effects)


def _find_basic_effects(operation: Operation) -> set[str]:
    """Return which of read, write and delete `operation` does. Its discriminator value takes precedence."""
    for name in (operation.label, operation.tool.name):
        if effects := [effect for word in split_words(name) if (effect := _BASIC_EFFECTS.get(normalize_word(word)))]:
            # After another verb, a read verb is a noun, as in `delete_task_list`.
            return {effects[0]} | (set(effects) - {"read"})
    return {"read"} if operation.tool.definition.is_read_only else set()


def has_verb(name: str) -> bool:
    return not _VERBS.isdisjoint(split_words(name))


def find_write_verbs(name: str) -> frozenset[str]:
    return _WRITE_VERBS.intersection(split_words(name))


def get_name_prefix(name: str) -> str:
    """Return the words of `name` before its first verb, or an empty string if it has no verb."""
    words = split_words(name)
    return " ".join(words[: next((index for index, word in enumerate(words) if word in _VERBS), 0)])


def is_read(operation: Operation) -> bool:
    """Return whether `operation` only reads, according to its tool's `readOnlyHint` or to its first verb."""
    words = split_words(f"{operation.label} {operation.tool.name}")
    return operation.tool.definition.is_read_only or _is_read_name(words)


def may_turn_read_into_write(old: Operation, new: Operation) -> bool:
    """Return whether `old` only reads, and `new` is not clearly read-only too."""
    old_words, new_words = split_words(f"{old.label} {old.tool.name}"), split_words(new.tool.name)
    if new.tool.definition.is_read_only:
        return False
    if not is_read(old):
        # If the old name has no verb, the verb of the description decides.
        return _VERBS.isdisjoint(old_words) and _is_described_as_read(old) and not _is_described_as_read(new)
    value_words = split_words(new.label)
    # A write verb that the old, read-only name also has is used as a noun, as in `get_merge_request`. The word "write"
    # in a tool's name is ignored too, because a merged tool with that name may also have read operations.
    write_verbs = _WRITE_VERBS - {*old_words, *(word.removesuffix("s") for word in old_words)}
    if write_verbs.intersection(value_words) or write_verbs.intersection(new_words) - {"write"}:
        return True
    # A discriminator value such as "get" or "status" selects a read, whatever the rest of the tool does.
    if _is_read_name(value_words) or (value_words and _READ_NOUNS.issuperset(value_words)):
        return False
    # Otherwise the tool's name must be that of a read, and its hints and description must not contradict it.
    is_read_name = _is_read_name(new_words) and _WRITE_VERBS.isdisjoint(value_words)
    return not is_read_name or _has_new_side_effect(old.tool, new.tool)


def _is_described_as_read(operation: Operation) -> bool:
    """Return whether the description of `operation` starts with a read verb, and its name has no write verb."""
    first_words = {word.removesuffix("s") for word in split_words(operation.description)[:1]}
    has_write_verb = not _WRITE_VERBS.isdisjoint(split_words(operation.short_name))
    return bool(first_words & (_READ_VERBS | {"return"})) and not has_write_verb


def _is_read_name(words: Sequence[str]) -> bool:
    """Return whether the first verb is a read, and no conjunction adds another operation, as in `get_or_create`."""
    first_verb = next((word for word in words if word in _VERBS), None)
    # After "by", a conjunction may join two keys, as in `get_by_id_or_name`, so only a known write verb counts there.
    has_second_operation = any(
        previous in _CONJUNCTIONS and word not in _READ_VERBS and (word in _WRITE_VERBS or "by" not in words)
        for previous, word in pairwise(words)
    )
    has_read_verb = first_verb in _READ_VERBS or bool(_READ_RESTRICTION.search(" ".join(words)))
    return has_read_verb and not has_second_operation


def _has_new_side_effect(old: Tool, new: Tool) -> bool:
    """Return whether the annotation hints or the description of `new` indicate a side effect that `old` lacked.

    `new` must not be marked read-only. A renamed tool that lost its `readOnlyHint` counts as having a side effect.
    """
    old_hints, new_hints = (as_object(tool.definition.data.get("annotations")) for tool in (old, new))
    write_hints = {"readOnlyHint": False, "destructiveHint": True}
    has_new_hint = any(
        new_hints.get(hint) is value and old_hints.get(hint) is not value for hint, value in write_hints.items()
    )
    old_effects, new_effects = (set(_SIDE_EFFECT.findall(tool.description.lower())) for tool in (old, new))
    is_hint_lost = old.definition.is_read_only and old.name != new.name
    return is_hint_lost or has_new_hint or bool(new_effects - old_effects)
