"""Extraction of the replacement, the removal date and the removal version from a notice's prose.

A cue is a phrase from `languages` that gives a meaning to an adjacent name or date, such as "use" or "removed on".
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date
from functools import lru_cache

from mcp_client_compat._deprecation.dates import DATE_MASK, find_dates, mask_span
from mcp_client_compat._deprecation.languages import LANGUAGES
from mcp_client_compat._deprecation.notice import Notice, Subject
from mcp_client_compat._deprecation.patterns import (
    LETTER,
    NAME,
    QUOTES,
    SENTENCE_END,
    LazyPattern,
    get_phrase_pattern,
    is_code_identifier,
    to_lowercase,
)
from mcp_client_compat._deprecation.scope import NoticeScope

_NAME = re.compile(rf"(?<!{LETTER})(?:[a-z][\w+.-]*://[\w/{{}}.-]*[\w}}]|{NAME})", re.ASCII)
# A version after a slash is a URL segment: "DELETE /v1/users" is not a removal in version 1.
_VERSION = re.compile(rf"(?<!{LETTER}|/)(?:(?:v|version |release )(\d+(?:\.[\dx]+)*)|(\d+(?:\.[\dx]+)+))(?!{LETTER})")
_CLAUSE_END = re.compile(rf"{SENTENCE_END.pattern}|[;；，,、]")
_URL = re.compile(r"https?://[!-~]*[\w/]", re.ASCII)
_URL_TEMPLATE_PREFIX = re.compile(r"/[\w./-]*+[{<:?][\w./{}<>:?&=$-]*+$", re.ASCII)
_DOTTED_PASCAL_CASE_NAME = re.compile(r"[A-Z]\w+(?:\.[A-Z][a-z]\w*)+")  # "Mail.Send"
_PURPOSE_CLAUSE = re.compile(rf"[{QUOTES}*]* to (?![^.]*instead)")  # "Use search to find the id" is no replacement.
# The words that may separate a cue from its name, as in "use the new tool search".
_SKIPPABLE_WORDS = LazyPattern(r"<<stop_words,tool_nouns,parameter_nouns,replacement_prefixes>>|new|\W")
_TRAILING_CUE = LazyPattern(rf"(?:\([^()]*\))?[\s*{QUOTES}]*<<replacement_suffixes>>(?! of)")
# The verbs that can govern a date or version, before it and after it. `lastgroup` is the type of the verb.
_EVENT_VERBS = (
    "(?P<non_removal><<non_removal_cues>>)|(?P<removal><<removal_cues,ending_markers>>)"
    "|(?P<deprecated><<deprecated_markers>>)"
)
_VERB = LazyPattern(f"{_EVENT_VERBS}|(?P<replacement><<replacement_prefixes>>)")
_VERB_AFTER_DATE = LazyPattern(_EVENT_VERBS, [language for language in LANGUAGES if language.is_verb_final])
_NEGATIONS = ("not ", "n't ", "never ", "勿", "不要", "弃", "棄", "停")
_MAX_WORDS_AFTER_CUE = 4  # Enough for "use the new `search` tool" and "see {@link search}".
_MAX_URL_LENGTH = 120
_MAX_VERB_DISTANCE = 12
_MAX_SEQUENCE_CUE_DISTANCE = 60


def add_replacement_and_removal(notice: Notice, text: str, scope: NoticeScope) -> Notice:
    """Return `notice` with the `replacement`, `sunset` and `removed_in` that `text` states."""
    sunset, removed_in = find_removal(text)
    return replace(notice, replacement=find_replacement(text, notice, scope), sunset=sunset, removed_in=removed_in)


def find_replacement(text: str, subject: Subject, scope: NoticeScope, *, strict: bool = False) -> str | None:
    """Return the name that `text` recommends instead of `subject`, or `None`.

    If `strict` is true, the name must exist in `scope` and the recommendation must be unconditional.
    """
    candidates = _find_replacement_candidates(text, is_parameter=bool(subject.parameter))
    unconditional_names = [name for name, is_conditional in candidates if not is_conditional]
    conditional_names = [] if strict else [name for name, is_conditional in candidates if is_conditional]
    if name_in_scope := _find_first_in_scope(unconditional_names + conditional_names, subject, scope):
        return name_in_scope
    if strict or subject.tool is None:
        return None
    # No recommended name is in `scope`. Accept an unknown identifier, or else a known name that has no cue.
    name_outside_scope = _find_first_outside_scope(unconditional_names, scope)
    return name_outside_scope or find_mentioned_replacement(_extract_recommendations(text), subject, scope)


def find_mentioned_replacement(text: str, subject: Subject, scope: NoticeScope) -> str | None:
    """Return the first name in `text` that is formatted as code and could replace `subject`."""
    names = (name for name in _NAME.finditer(text) if is_formatted_as_code(name) and not _is_url_parameter(name))
    return _find_first_in_scope(names, subject, scope)


def is_formatted_as_code(name: re.Match[str]) -> bool:
    """Return whether identifier syntax, quotes or emphasis distinguish `name` from a natural-language word."""
    is_quoted = name.string.endswith((*QUOTES, "*"), 0, name.start())
    return is_quoted or is_code_identifier(name[0]) or _DOTTED_PASCAL_CASE_NAME.fullmatch(name[0]) is not None


@lru_cache(maxsize=256)  # Each text is parsed once to classify it and again to build its notice.
def find_removal(text: str) -> tuple[date | None, str | None]:
    """Return the earliest removal date and the first removal version in `text`.

    A date or version of another event, as in "deprecated since 2.0", is ignored.
    """
    masked_text = _URL.sub(" ", to_lowercase(text))  # A URL may contain cue words, dates and versions.
    dates = list(find_dates(masked_text))
    for start, end, _ in dates:  # The punctuation inside a date must not end a clause.
        masked_text = mask_span(masked_text, start, end)
    sunsets = [value for start, end, value in dates if value and _has_removal_verb(masked_text, start, end)]
    versions = (match for match in _VERSION.finditer(masked_text) if _has_removal_verb(masked_text, *match.span()))
    return min(sunsets, default=None), next((match[1] or match[2] for match in versions), None)


def _find_first_in_scope(names: Iterable[re.Match[str]], subject: Subject, scope: NoticeScope) -> str | None:
    names_in_scope = (scope.resolve_replacement(name[0], subject) for name in names)
    return next(filter(None, names_in_scope), None)


def _find_first_outside_scope(names: Iterable[re.Match[str]], scope: NoticeScope) -> str | None:
    """Return the first identifier that is not in `scope`. A replacement may be unreleased or on another server."""
    return next((name[0] for name in names if _is_identifier(name) and scope.find_subject(name[0]) is None), None)


def _is_identifier(name: re.Match[str]) -> bool:
    """Return whether `name` is an identifier or a resource URI, not a web URL or a part of `GET /api/users`."""
    previous_character = name.string[name.start() - 1 : name.start()]
    next_character = name.string[name.end() : name.end() + 1]
    if name[0].startswith("http") or (previous_character == "/" and "/" in name[0]):
        return False
    is_code_span = previous_character == "`" and next_character in "`("
    return is_code_identifier(name[0]) or is_code_span or "://" in name[0]


def _is_url_parameter(name: re.Match[str]) -> bool:
    """Return whether `name` is in the variable part of a URL: `/users/{userId}`, `/users/:id`, `/users?page_size`."""
    if name.string.startswith("}/", name.end()) and "://" not in name[0]:
        return True
    return _URL_TEMPLATE_PREFIX.search(name.string, max(0, name.start() - _MAX_URL_LENGTH), name.start()) is not None


def _extract_recommendations(text: str) -> str:
    """Return the parts of `text` that may name a replacement.

    These are the first sentence and each sentence with a cue such as "instead". A sentence that describes a workflow
    step ("Then call ...") is omitted.
    """
    text = re.sub(r"instead of \S*\w", "instead", text)  # The name after "instead of" is not the replacement.
    first_sentence = SENTENCE_END.split(text, 1)[0]
    sentences = SENTENCE_END.split(text.replace("\n", " "))  # A sentence may span several lines.
    suffix_pattern = get_phrase_pattern("replacement_suffixes")
    sequence_pattern = get_phrase_pattern("sequence_cues")
    candidates = [
        first_sentence,
        *(sentence for sentence in sentences if suffix_pattern.search(to_lowercase(sentence))),
    ]
    return "\n".join(sentence for sentence in candidates if not sequence_pattern.search(to_lowercase(sentence)))


@lru_cache(maxsize=256)  # Each text is parsed for several rules, and tools often share a parameter's description.
def _find_replacement_candidates(text: str, *, is_parameter: bool) -> tuple[tuple[re.Match[str], bool], ...]:
    """Return the items of `_iter_replacement_candidates` whose name is not a URL parameter."""
    language_fields = ("replacement_prefixes", "argument_prefixes") if is_parameter else ("replacement_prefixes",)
    candidates = _iter_replacement_candidates(text, language_fields)
    return tuple((name, is_conditional) for name, is_conditional in candidates if not _is_url_parameter(name))


def _iter_replacement_candidates(text: str, language_fields: tuple[str, ...]) -> Iterator[tuple[re.Match[str], bool]]:
    """Yield each name that is adjacent to a replacement cue, and whether the recommendation is conditional."""
    lowercase_text = to_lowercase(text)
    # Cues before the name: "use `find`".
    for cue in get_phrase_pattern(*language_fields).finditer(lowercase_text):
        if lowercase_text.endswith(_NEGATIONS, 0, cue.start()):
            continue
        for name in _iter_names_after(cue, text):
            has_purpose = _PURPOSE_CLAUSE.match(lowercase_text, name.end()) is not None
            if not _is_workflow_step(name, cue.start(), has_purpose=has_purpose):
                yield name, has_purpose or _is_conditional(lowercase_text, cue.start())
    # Cues after the name: "`find` replaces it".
    if get_phrase_pattern("replacement_suffixes").search(lowercase_text):
        for name in _NAME.finditer(text):
            if _TRAILING_CUE.match(lowercase_text, name.end()):
                yield name, _is_conditional(lowercase_text, name.start())


def _iter_names_after(cue: re.Match[str], text: str) -> Iterator[re.Match[str]]:
    """Yield the names in the same clause that could be the object of `cue`."""
    clause_end = _CLAUSE_END.search(text, cue.end() + 2)  # Skip the punctuation that directly follows the cue.
    names = list(_NAME.finditer(text, cue.end(), clause_end.start() if clause_end else len(text)))
    for name in names[:_MAX_WORDS_AFTER_CUE]:
        text_between = cue.string[cue.end() : name.start()]
        if "(" in text_between or "instead of" in text_between:
            return
        if is_formatted_as_code(name) or text_between.isspace() or not _SKIPPABLE_WORDS.sub("", text_between):
            yield name


def _is_workflow_step(name: re.Match[str], cue_start: int, *, has_purpose: bool) -> bool:
    """Return whether `name` is another step of a workflow, as in "Then call get_status to see the outcome"."""
    *previous_sentences, sentence_prefix = SENTENCE_END.split(to_lowercase(name.string[:cue_start]))
    sentence_suffix = SENTENCE_END.split(to_lowercase(name.string[name.end() :]), 1)[0]
    next_words = " ".join(sentence_suffix.split()[:2]).strip(QUOTES)
    if get_phrase_pattern("sequence_cues").search(f"{sentence_prefix[-_MAX_SEQUENCE_CUE_DISTANCE:]} {next_words}"):
        return True
    is_far_from_marker = sum(bool(sentence.strip()) for sentence in previous_sentences) > 1
    return has_purpose and is_far_from_marker


def _is_conditional(lowercase_text: str, index: int) -> bool:
    """Return whether the clause at `index` starts with a condition. "For new code" does not count as one."""
    clause_prefix = re.split(rf"{SENTENCE_END.pattern}|[;；:：]", lowercase_text[:index])[-1].strip()
    return get_phrase_pattern("conditional_cues").match(clause_prefix) is not None and " new " not in clause_prefix


def _has_removal_verb(masked_text: str, start: int, end: int) -> bool:
    """Return whether a removal verb governs the date or version at `masked_text[start:end]`."""
    clause_prefix = _CLAUSE_END.split(masked_text[:start])[-1]
    clause_suffix = _CLAUSE_END.split(masked_text[end:], 1)[0].partition(DATE_MASK)[0]
    is_date = masked_text[start] == DATE_MASK
    # In a verb-final language, the verb follows the date: "am 1. Juni entfernt".
    next_verb = _VERB_AFTER_DATE.search(clause_suffix) if clause_suffix.strip() else None
    if next_verb and next_verb.start() <= _MAX_VERB_DISTANCE:
        return next_verb.lastgroup == "removal"
    # Otherwise the last verb before it decides: "removed on 1 June". A version must be close to its verb.
    previous_verb_types = [
        verb.lastgroup
        for verb in _VERB.finditer(clause_prefix)
        if is_date or len(clause_prefix) - verb.end() <= _MAX_VERB_DISTANCE
    ]
    if previous_verb_types:
        is_deadline = clause_prefix.endswith((" by ", " before "))  # "Migrate to search_v2 by June 2027."
        return previous_verb_types[-1] == "removal" or (is_deadline and previous_verb_types[-1] == "replacement")
    return is_date and _is_followed_by_removal(masked_text, end)


def _is_followed_by_removal(masked_text: str, index: int) -> bool:
    """Return whether a removal verb is the next after `index`, as in "On 1 June 2027, this tool stops working"."""
    sentence_suffix = SENTENCE_END.split(masked_text[index:], 1)[0]
    verb_types = (verb.lastgroup for verb in _VERB.finditer(sentence_suffix))
    return next((verb_type for verb_type in verb_types if verb_type != "replacement"), None) == "removal"
