"""Formatting of untrusted text for display: escaping, spelling suggestions and word diffs."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches

_MAX_WORDS_COMPARED = 300
_MAX_WORDS_SHOWN = 10
_MAX_EDITS_SHOWN = 3


def escape_and_truncate(text: str, limit: int = 300) -> str:
    """Truncate `text` to `limit` characters and escape line breaks, terminal escapes and bidi controls."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which takes an "s" unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def is_url_like(text: str) -> bool:
    """Return whether `text` may be a URL, with or without a scheme, and may therefore contain a token."""
    return re.search(r"://|\?|^(?:\w[\w-]*(?:[.:@][\w-]+)+|localhost)/", text) is not None


def find_closest_match(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the item of `choices` most similar to `word`, or `None` if no similarity reaches `cutoff`."""
    return next(iter(get_close_matches(word[:200], list(choices), n=1, cutoff=cutoff)), None)


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return the suffix of an error message for a misspelled `word`: the closest match, or all `choices`."""
    choices = list(choices)
    if match := find_closest_match(word, choices):
        return f"did you mean {match!r}?"
    return f"expected one of {', '.join(choices)}"


def diff_words(before: str, after: str) -> str | None:
    """Return the changed words in `git diff --word-diff` notation, or `None` if only whitespace differs."""
    old, new = before.split(), after.split()
    if old == new:
        return None
    edits: list[str] = []
    while old != new and len(edits) < _MAX_EDITS_SHOWN:
        # SequenceMatcher takes quadratic time, so compare only a window that starts at the next difference.
        start = _count_common_prefix(old, new)
        old, new = old[start:], new[start:]
        matcher = SequenceMatcher(None, old[:_MAX_WORDS_COMPARED], new[:_MAX_WORDS_COMPARED], autojunk=False)
        opcodes = matcher.get_opcodes()
        if max(len(old), len(new)) > _MAX_WORDS_COMPARED and len(opcodes) > 1:
            opcodes.pop()  # The window's end may cut the last opcode short, so the next window starts with it.
        edits += [
            _format_edit("[-", old[old_start:old_end], "-]") + _format_edit("{+", new[new_start:new_end], "+}")
            for tag, old_start, old_end, new_start, new_end in opcodes
            if tag != "equal"
        ]
        _, _, old_end, _, new_end = opcodes[-1]
        old, new = old[old_end:], new[new_end:]
    omitted_count = len(edits[_MAX_EDITS_SHOWN:])
    if old != new:
        edits[_MAX_EDITS_SHOWN:] = [f"and at least {omitted_count + 1} more"]
    elif omitted_count:
        edits[_MAX_EDITS_SHOWN:] = [f"and {omitted_count} more"]
    return " … ".join(edits)


def _count_common_prefix(old: list[str], new: list[str]) -> int:
    for index, (old_word, new_word) in enumerate(zip(old, new, strict=False)):
        if old_word != new_word:
            return index
    return min(len(old), len(new))


def _format_edit(opening: str, words: list[str], closing: str) -> str:
    if not words:
        return ""
    text = " ".join(words[:_MAX_WORDS_SHOWN])[:150]
    ellipsis = " …" if len(words) > _MAX_WORDS_SHOWN else ""
    return f"{opening}{text}{ellipsis}{closing}"
