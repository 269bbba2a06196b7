"""Detection of markers: the phrases, such as "deprecated", that may indicate a notice.

Every tool definition and every result is scanned, and almost none contains a marker. One Aho-Corasick automaton
therefore searches for the phrases of all languages in a single pass.
"""

import re
from collections.abc import Iterable
from functools import cache
from string import ascii_lowercase
from typing import Literal, NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation

from mcp_client_compat._deprecation.languages import LANGUAGES, iter_phrases
from mcp_client_compat._deprecation.patterns import LETTER, SENTENCE_END, to_lowercase

type MarkerStrength = Literal["deprecated", "ending", "legacy"]
"""What a marker states about its subject, strongest first: it is deprecated, it is being removed, or it is old."""

CONTEXT_LENGTH = 240
"""The number of characters parsed on each side of a marker. This bound keeps the cost linear in the text length."""

# Weakest first, so that a phrase in several tables is indexed with its highest strength.
_MARKER_FIELDS: frozendict[MarkerStrength, str] = frozendict(
    {"legacy": "legacy_markers", "ending": "ending_markers", "deprecated": "deprecated_markers"}
)
# For `bytes.translate`: lowercases ASCII letters and maps every other byte to a space.
_LETTERS_ONLY_TABLE = bytes(byte if chr(byte) in ascii_lowercase else ord(" ") for byte in bytes(range(256)).lower())
# Parts of the keys that flag a deprecation (see `fields`), in each spelling that contains no marker phrase.
_FLAG_KEY_SUBSTRINGS = ("deprecat", "replacedby", "replaced_by", "replaced-by", "endoflife", "end_of_life")
_LETTER_PATTERN = re.compile(LETTER)
_MAX_LEADING_MARKERS = 100
_MAX_TRAILING_MARKERS = 20


class Marker(NamedTuple):
    """One occurrence of a marker phrase, at `text[start:end]`."""

    text: str
    start: int
    end: int
    strength: MarkerStrength
    uses_spaces: bool
    """Whether spaces delimit the words of the phrase's language."""

    @property
    def phrase(self) -> str:
        return self.text[self.start : self.end]

    @property
    def text_before(self) -> str:
        return self.text[max(0, self.start - CONTEXT_LENGTH) : self.start]

    @property
    def text_after(self) -> str:
        return self.text[self.end : self.end + CONTEXT_LENGTH]

    @property
    def line_prefix(self) -> str:
        """The text from the start of the line to the marker."""
        return self.text_before.rpartition("\n")[2].rstrip("_")

    @property
    def is_line_start(self) -> bool:
        return not re.search(r"\w", self.line_prefix)

    @property
    def sentence_start(self) -> int:
        """The index in `text` at which the marker's sentence starts."""
        context_start = max(0, self.start - CONTEXT_LENGTH)
        terminators = SENTENCE_END.finditer(self.text, context_start, self.start)
        return max((terminator.end() for terminator in terminators), default=context_start)


class _SubstringSearcher:
    """A case-insensitive search for any of the lowercase `substrings`."""

    def __init__(self, substrings: Iterable[str]) -> None:
        self._substrings = list(substrings)
        self._automaton = BytesAhoCorasick(
            [substring.encode() for substring in self._substrings], implementation=Implementation.ContiguousNFA
        )

    def find_substrings(self, text: str) -> set[str]:
        """Return the substrings that occur in `text`."""
        # For `bytes`, the search releases the GIL, and reacquiring it can take far longer than the search itself.
        haystack = memoryview(to_lowercase(text).encode(errors="replace"))
        matches = self._automaton.find_matches_as_indexes(haystack, overlapping=True)
        return {self._substrings[index] for index, _, _ in matches} if matches else set()


def find_markers(text: str) -> list[Marker]:
    """Return the non-overlapping markers in `text`, in order.

    Only the first `_MAX_LEADING_MARKERS` and the last `_MAX_TRAILING_MARKERS` are returned, because notices are near
    the start or the end of a text.
    """
    phrases = find_marker_phrases(text)
    if not phrases:
        return []
    lowercase_text = to_lowercase(text)
    spans = [match.span() for phrase in phrases for match in re.finditer(re.escape(phrase), lowercase_text)]
    markers: list[Marker] = []
    # Of overlapping phrases, keep the one that starts first, and then the longest.
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        strength, uses_spaces = _get_traits_by_phrase()[lowercase_text[start:end]]
        if markers and start < markers[-1].end:
            continue
        if not (uses_spaces and _is_inside_word(lowercase_text, start, end)):
            markers.append(Marker(text, start, end, strength, uses_spaces))
    del markers[_MAX_LEADING_MARKERS:-_MAX_TRAILING_MARKERS]
    return markers


def find_marker_phrases(text: str) -> set[str]:
    """Return the marker phrases that are substrings of `text`. This is the fast prefilter for `find_markers`."""
    return _get_searcher().find_substrings(text)


def may_contain_notice(encoded_json: bytes) -> bool:
    """Return whether `encoded_json` has a marker in any string, or a key that may flag a deprecation."""
    return bool(_get_searcher(_FLAG_KEY_SUBSTRINGS).find_substrings(encoded_json.decode(errors="ignore")))


def split_ascii_words(text: str) -> list[bytes]:
    """Return the runs of ASCII letters in `text`, in lowercase."""
    return text.encode(errors="ignore").translate(_LETTERS_ONLY_TABLE).split()


def _is_inside_word(text: str, start: int, end: int) -> bool:
    # An underscore between letters is part of an identifier. At a word boundary it is Markdown emphasis.
    previous_character = text[max(0, start - 3) : start].rstrip("_")[-1:]
    next_character = text[end : end + 3].lstrip("_")[:1]
    return _LETTER_PATTERN.search(previous_character + next_character) is not None


@cache
def _get_traits_by_phrase() -> dict[str, tuple[MarkerStrength, bool]]:
    """Return the `strength` and `uses_spaces` of each marker phrase of all languages."""
    return {
        phrase: (strength, language.uses_spaces)
        for strength, field_name in _MARKER_FIELDS.items()
        for language in LANGUAGES
        for phrase in iter_phrases(language, field_name)
    }


@cache
def _get_searcher(extra_substrings: tuple[str, ...] = ()) -> _SubstringSearcher:
    """Return a searcher for all marker phrases and `extra_substrings`."""
    return _SubstringSearcher([*_get_traits_by_phrase(), *extra_substrings])
