"""Shared regular expressions. Those built from the phrase tables compile on first use, to keep imports fast."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

from mcp_client_compat._deprecation.languages import LANGUAGES, Language, iter_phrases

# A word character of the Latin or Cyrillic script.
# It is narrower than \w, because Chinese and Japanese put no space between an identifier and the adjacent letters.
LETTER = "[0-9A-Za-z_À-ɏЀ-ӿ]"
# An identifier, such as `search_v2`, `Mail.Send` or `api-search`.
NAME = r"[A-Za-z_][A-Za-z0-9_]*+(?:[.@/-][A-Za-z0-9_]++)*+"
QUOTES = "`'\"“”‘’「」『』«»"
SENTENCE_END = re.compile(r"[.!?](?=[\s*]|$)(?<!e\.g\.)(?<!i\.e\.)(?<!\.\.)|[。！？\n]")

_ASCII_LETTER = "[0-9A-Za-z_]"
_NON_ASCII_LETTER = re.compile(rf"(?=[^\0-\x7f])(?:\w|{LETTER})")
# snake_case, camelCase, or a dot or "@" inside a word.
_IDENTIFIER_SYNTAX = re.compile(r"_|^[a-z]+[A-Z]|[a-z]{2}[.@][a-z0-9]")
_PLACEHOLDER = re.compile(r"<<([\w,]+)>>")


class LazyPattern:
    """A regex for lowercase text that is compiled on first use.

    In `template`, a placeholder such as `<<tool_nouns,server_nouns>>` matches any phrase in those fields of
    `languages`. Text with only ASCII letters is matched by an equivalent regex that omits all other letters, and so
    compiles and runs in about half the time.
    """

    def __init__(self, template: str, languages: Sequence[Language] = LANGUAGES) -> None:
        self._template = template
        self._languages = languages

    def search(self, text: str, start: int = 0) -> re.Match[str] | None:
        return self._select_pattern(text).search(text, start)

    def match(self, text: str, start: int = 0) -> re.Match[str] | None:
        return self._select_pattern(text).match(text, start)

    def finditer(self, text: str) -> Iterator[re.Match[str]]:
        return self._select_pattern(text).finditer(text)

    def sub(self, replacement: str, text: str) -> str:
        return self._select_pattern(text).sub(replacement, text)

    def _select_pattern(self, text: str) -> re.Pattern[str]:
        return self._full_pattern if _has_non_ascii_letter(text) else self._ascii_pattern

    @cached_property
    def _full_pattern(self) -> re.Pattern[str]:
        return re.compile(self._expand_template(is_ascii=False))

    @cached_property
    def _ascii_pattern(self) -> re.Pattern[str]:
        return re.compile(self._expand_template(is_ascii=True).replace(LETTER, _ASCII_LETTER))

    def _expand_template(self, *, is_ascii: bool) -> str:
        return _PLACEHOLDER.sub(
            lambda placeholder: _build_phrase_regex(placeholder[1].split(","), self._languages, is_ascii=is_ascii),
            self._template,
        )


@cache
def get_phrase_pattern(*field_names: str) -> LazyPattern:
    """Return a pattern that matches any phrase in the fields `field_names` of all languages."""
    return LazyPattern(f"<<{','.join(field_names)}>>")


def to_lowercase(text: str) -> str:
    """Return `text` in lowercase with every index preserved. `str.lower` would expand `İ` to two characters."""
    return text.replace("İ", "I").lower()


def is_code_identifier(name: str) -> bool:
    """Return whether `name` has identifier syntax that no natural-language word has, such as an underscore."""
    return _IDENTIFIER_SYNTAX.search(name) is not None


def _has_non_ascii_letter(text: str) -> bool:
    return not text.isascii() and _NON_ASCII_LETTER.search(text) is not None


def _build_phrase_regex(field_names: list[str], languages: Iterable[Language], *, is_ascii: bool) -> str:
    """Return a regex for the phrases in `field_names`. With `is_ascii`, omit those that have a non-ASCII letter."""
    whole_words: set[str] = set()
    substrings: set[str] = set()
    for language in languages:
        for phrase in iter_phrases(language, *field_names):
            if not (is_ascii and _has_non_ascii_letter(phrase)):
                (whole_words if language.uses_spaces and phrase[-1].isalnum() else substrings).add(phrase)
    return rf"(?:(?<!{LETTER}){_build_alternation(whole_words)}(?!{LETTER})|{_build_alternation(substrings)})"


def _build_alternation(phrases: set[str]) -> str:
    """Return a regex that matches the longest of `phrases`, or never matches if there are none."""
    longest_first = sorted(phrases, key=lambda phrase: (-len(phrase), phrase))
    return f"(?:{'|'.join(map(re.escape, longest_first))})" if longest_first else "(?!)"
