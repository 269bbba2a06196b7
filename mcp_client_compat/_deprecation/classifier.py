"""The rule-based classifier that decides whether a marker is a notice.

A marker is a phrase such as "deprecated", and its subject is the item that it applies to.

The first rule that matches the marker's features decides. If none matches, the marker is not a notice. A weaker
marker or a more ambiguous subject requires more supporting features.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from mcp_client_compat._deprecation.markers import Marker, MarkerStrength
from mcp_client_compat._deprecation.notice import Subject
from mcp_client_compat._deprecation.notice_details import find_mentioned_replacement, find_removal, find_replacement
from mcp_client_compat._deprecation.patterns import (
    QUOTES,
    SENTENCE_END,
    LazyPattern,
    get_phrase_pattern,
    to_lowercase,
)
from mcp_client_compat._deprecation.scope import NoticeScope
from mcp_client_compat._deprecation.subjects import SubjectMatch

_HYPOTHETICAL_SUFFIX = re.compile(r"-\w|\?| (?:if|when|unless|or)\b")
# The text after one word of a list: ", archived, ...".
_LIST_CONTINUATION = re.compile(r"\s*[,、]\s*\w+\s*(?:[,、)）.]|$|(?:or|and)\b)")
# The text after the name in a field definition: ": bool", " (bool)", " | bool".
_FIELD_DEFINITION = re.compile(r"\**(?::| \(| \|| -|=)")
_SENTENCE_CONTINUATION = re.compile(r"[)）](?:,| [a-z])")
# A list item with a label: "- Active: ...".
_LABELLED_LINE = re.compile(r"[ \t]*(?:[-*•]|\d+[.)])[ \t]+\**[A-Za-z][\w /-]{0,30}\**(?::| [-–—] )")
_SECTION_HEADING = re.compile(r"\W*(?:note|warning|important|example|returns|args|usage|see)\b", re.IGNORECASE)
# The text that may follow a standalone marker.
_NOTICE_CONTINUATION = LazyPattern(
    rf"[ \t*_]*(?:$|[^\w\s*{QUOTES}/]|[\r\n]|v?\d|<<demonstratives>> ?\w{{0,4}}(?:[。）)]|$)"
    r"|<<continuations,ending_markers>>)"
)
# The text after the marker in "Deprecated and yanked ones are skipped".
_COORDINATED_ADJECTIVE = LazyPattern(
    r" and (?!<<stop_words,confirmation_cues,ending_markers>>)[\w-]+ [\w-]+ (?:are|is|will|can|may)\b"
)


@dataclass
class MarkerFeatures:
    """The properties of one marker and its context, which are the input of the rules.

    Each is computed when a rule reads it, because most markers are classified by a few cheap ones.
    """

    marker: Marker
    subject_match: SubjectMatch
    subject: Subject
    """One of the subjects of `subject_match`."""
    passage: str
    """The part of the marker's text that applies to `subject`."""
    scope: NoticeScope

    # The subject of the sentence.

    @property
    def is_subject_explicit(self) -> bool:
        """The sentence identifies its subject unambiguously: "this tool", "`old_search`"."""
        return self.subject_match.is_explicit

    @property
    def has_clear_subject(self) -> bool:
        """The clause has a noun, pronoun or name that refers to `subject`, and is not a phrase like "the old API"."""
        return self.subject_match.has_grammatical_subject and not self.subject_match.may_be_unrelated

    @property
    def is_about_parameter(self) -> bool:
        return self.subject.parameter is not None

    @property
    def is_about_default_subject(self) -> bool:
        """The subject is the item that the text describes."""
        return self.subject.key == self.scope.default_subject.key

    # The position and formatting of the marker.

    @cached_property
    def is_text_start(self) -> bool:
        return not re.search(r"\w", self.marker.text_before)

    @property
    def is_independent_statement(self) -> bool:
        """The marker's clause starts a sentence or a parenthetical, and is not about a phrase like "the old API"."""
        return self.subject_match.is_independent_clause and not self.subject_match.may_be_unrelated

    @property
    def ends_unconditional_clause(self) -> bool:
        """The marker ends a clause, in a sentence that does not start with a condition such as "if it is null"."""
        if self.marker.text_after[:1] not in ".,;)。，；）":
            return False
        sentence = to_lowercase(SENTENCE_END.split(self.marker.line_prefix)[-1])
        return not get_phrase_pattern("conditional_cues").match(sentence.strip())

    @cached_property
    def is_standalone(self) -> bool:
        """The marker does not modify the next word, as it does in "deprecated packages"."""
        return self.subject_match.follows_marker or _is_standalone(self.marker)

    @property
    def uses_spaces(self) -> bool:
        """The marker's language separates words with spaces."""
        return self.marker.uses_spaces

    @property
    def is_emphasized(self) -> bool:
        """The marker starts a line, and is uppercase or a directive such as "@deprecated"."""
        marker = self.marker
        return marker.is_line_start and (marker.phrase.isupper() or marker.line_prefix.endswith(("@", ".. ")))

    @property
    def is_tag(self) -> bool:
        """The marker is a label at the start of the text: "[Retired]", "RETIRED:"."""
        is_bracketed = self.marker.line_prefix.endswith(("[", "【"))
        return self.is_text_start and (self.is_emphasized or is_bracketed) and self.marker.text_after[:1] in "]】:："

    # Evidence against a notice.

    @property
    def is_hypothetical(self) -> bool:
        """The marker is part of a condition, a question, an alternative or a compound word: "deprecated if ..."."""
        return _HYPOTHETICAL_SUFFIX.match(to_lowercase(self.marker.text_after)) is not None

    @property
    def has_direct_object(self) -> bool:
        """The marker is a verb with a direct object, as in "This tool shuts down a VM"."""
        return get_phrase_pattern("determiners").match(to_lowercase(self.marker.text_after).lstrip(" ")) is not None

    @property
    def is_enum_value(self) -> bool:
        """The marker is itself an enum value of the described parameter."""
        return self.scope.default_subject.parameter is not None and self.marker.phrase in self.scope.paths_by_enum_value

    @property
    def is_in_list(self) -> bool:
        """The marker is the name in a field definition, or one word of a comma-separated list."""
        marker = self.marker
        if marker.phrase.islower() and not self.is_text_start and _FIELD_DEFINITION.match(marker.text_after):
            return True
        return not marker.is_line_start and _LIST_CONTINUATION.match(marker.text_after) is not None

    @property
    def is_field_name(self) -> bool:
        """The marker is a whole list item or the name of a field, as in "Returns (removed, skipped)"."""
        return self.is_in_list and not self.marker.line_prefix.rstrip()[-1:].isalpha()

    @property
    def is_list_item_label(self) -> bool:
        """The marker labels one item in a list of labelled items, as in "- Deprecated: ..." after "- Active: ..."."""
        return _is_list_item_label(self.marker)

    @property
    def is_word_parenthetical(self) -> bool:
        """The marker is a parenthetical that applies only to the preceding word."""
        return self.subject == self.scope.default_subject and _is_word_parenthetical(self.marker)

    # Evidence for a notice.

    @cached_property
    def has_replacement(self) -> bool:
        """The passage unconditionally recommends an item that exists in `scope`."""
        return find_replacement(self.passage, self.subject, self.scope, strict=True) is not None

    @property
    def has_removal_schedule(self) -> bool:
        """The passage gives a removal date or version."""
        return any(find_removal(self.passage))

    @property
    def mentions_replacement(self) -> bool:
        """The sentence names an item that could replace the subject."""
        return find_mentioned_replacement(SENTENCE_END.split(self.passage)[0], self.subject, self.scope) is not None

    @property
    def is_confirmed(self) -> bool:
        """The passage has a replacement, a removal schedule, or a phrase typical of a notice such as "do not use"."""
        return (
            self.has_replacement or self.has_removal_schedule or _has_confirmation_cue(self.passage, self.marker.phrase)
        )


@dataclass(frozen=True, kw_only=True)
class NoticeRule:
    """A rule that classifies the markers that match `predicate` as `is_notice`.

    The tests use both examples as the description of `old_search`, in a listing that also has `new_search`.
    """

    name: str
    """The public name, which `inspect --explain` prints."""
    predicate: Callable[[MarkerFeatures], bool]
    is_notice: bool
    example: str
    """A text that this rule classifies, and that would get the opposite result without the rule."""
    counterexample: str
    """A similar text that this rule does not match, and that gets the opposite result."""
    is_parameter_example: bool = False
    """Whether the examples describe a parameter with the enum values `active` and `deprecated`, not the tool."""


_COMMON_RULES = (
    NoticeRule(
        name="hypothetical",
        predicate=lambda features: features.is_hypothetical,
        is_notice=False,
        example="Finds a package. It is deprecated if its licence has lapsed.",
        counterexample="Finds a package. It is deprecated.",
    ),
    NoticeRule(
        name="part-of-a-longer-phrase",
        predicate=lambda features: not features.uses_spaces and not features.is_standalone,
        is_notice=False,
        example="此工具废弃订单。",
        counterexample="此工具已废弃。",
    ),
)

# These markers state only that the subject is old.
_LEGACY_RULES = (
    NoticeRule(
        name="old-and-succeeded",
        predicate=lambda features: (
            (features.is_text_start or features.has_clear_subject or features.is_standalone)
            and features.has_replacement
        ),
        is_notice=True,
        example="Legacy search. Prefer new_search.",
        counterexample="Legacy search.",
    ),
)

# These markers state that the subject is removed, which may also describe the data that a tool handles.
_ENDING_RULES = (
    NoticeRule(
        name="ends-something-else",
        predicate=lambda features: features.has_direct_object,
        is_notice=False,
        example="This tool shuts down a machine.",
        counterexample="This tool shuts down soon.",
    ),
    NoticeRule(
        name="named-tool-ends",
        predicate=lambda features: features.is_subject_explicit and not features.is_about_parameter,
        is_notice=True,
        example="This tool will be removed soon.",
        counterexample="This file will be removed soon.",
    ),
    NoticeRule(
        name="named-parameter-has-ended",
        predicate=lambda features: features.is_subject_explicit and features.ends_unconditional_clause,
        is_notice=True,
        example="This field is no longer used.",
        counterexample="This field is removed from the copy.",
        is_parameter_example=True,
    ),
    NoticeRule(
        name="it-ends-and-is-succeeded",
        predicate=lambda features: (
            features.has_clear_subject and features.is_about_default_subject and features.has_replacement
        ),
        is_notice=True,
        example="It will be removed. Use new_search.",
        counterexample="It will be removed.",
    ),
    NoticeRule(
        name="it-may-be-data",
        predicate=lambda features: features.has_clear_subject and not features.is_subject_explicit,
        is_notice=False,
        example="Makes a link. It will be removed on 2027-06-01.",
        counterexample="Makes a link. Will be removed on 2027-06-01.",
    ),
    NoticeRule(
        name="ending-as-a-tag",
        predicate=lambda features: features.is_tag,
        is_notice=True,
        example="[Retired] Finds users.",
        counterexample="Retired users are found too.",
    ),
    NoticeRule(
        name="confirmed-ending",
        predicate=lambda features: (
            features.is_independent_statement
            and features.is_standalone
            and features.is_confirmed
            and (not features.is_field_name or features.mentions_replacement or features.has_removal_schedule)
        ),
        is_notice=True,
        example="Finds users. Support ends on 2027-06-01.",
        counterexample="Finds users. Removed.",
    ),
)

_DEPRECATED_RULES = (
    NoticeRule(
        name="said-of-a-subject",
        predicate=lambda features: features.has_clear_subject,
        is_notice=True,
        example="Finds users. This Jira tool is deprecated everywhere.",
        counterexample="Finds users. Their plans are deprecated everywhere.",
    ),
    NoticeRule(
        name="label-in-a-list",
        predicate=lambda features: (
            features.is_list_item_label and not (features.has_replacement or features.has_removal_schedule)
        ),
        is_notice=False,
        example="Gives a status.\n- Active: in use\n- Deprecated: going away",
        counterexample="Gives a status.\n- Cost: free\n- Deprecated: use new_search",
    ),
    NoticeRule(
        name="shouted",
        predicate=lambda features: features.is_emphasized,
        is_notice=True,
        example="DEPRECATED finds users",
        counterexample="Deprecated users are found too",
    ),
    NoticeRule(
        name="explains-a-value",
        predicate=lambda features: features.is_enum_value and not (features.is_text_start and features.has_replacement),
        is_notice=False,
        example="Which to list (deprecated by default).",
        counterexample="Which to list. Deprecated.",
        is_parameter_example=True,
    ),
    NoticeRule(
        name="aside-on-a-word",
        predicate=lambda features: (
            features.is_word_parenthetical and not (features.has_replacement or features.has_removal_schedule)
        ),
        is_notice=False,
        example="Lists projects (deprecated) and boards.",
        counterexample="Lists projects (deprecated).",
    ),
    NoticeRule(
        name="stands-alone",
        predicate=lambda features: (
            features.is_independent_statement and not features.is_in_list and features.is_standalone
        ),
        is_notice=True,
        example="Returns packages. Deprecated.",
        counterexample="Returns packages. Deprecated and yanked ones are skipped.",
    ),
    NoticeRule(
        name="confirmed",
        predicate=lambda features: (features.is_text_start or features.is_standalone) and features.is_confirmed,
        is_notice=True,
        example="Deprecated search, kept for compatibility.",
        counterexample="Deprecated searches, listed by age.",
    ),
    NoticeRule(
        name="opens-and-names-a-peer",
        predicate=lambda features: features.is_text_start and features.mentions_replacement,
        is_notice=True,
        example="Deprecated spelling of new_search.",
        counterexample="Deprecated spellings of a word.",
    ),
)

NOTICE_RULES: Mapping[MarkerStrength, tuple[NoticeRule, ...]] = {
    "legacy": _COMMON_RULES + _LEGACY_RULES,
    "ending": _COMMON_RULES + _ENDING_RULES,
    "deprecated": _COMMON_RULES + _DEPRECATED_RULES,
}


def find_matching_rule(strength: MarkerStrength, features: MarkerFeatures) -> NoticeRule | None:
    """Return the first rule for markers of `strength` that matches `features`, or `None`."""
    return next((rule for rule in NOTICE_RULES[strength] if rule.predicate(features)), None)


def _is_standalone(marker: Marker) -> bool:
    text_after = to_lowercase(marker.text_after)
    if text_after.startswith(" and ") and _COORDINATED_ADJECTIVE.match(text_after):
        return False
    return marker.phrase.endswith(":") or _NOTICE_CONTINUATION.match(text_after) is not None


def _is_list_item_label(marker: Marker) -> bool:
    line_suffix, *next_lines = marker.text_after.split("\n")
    if not (marker.is_line_start and _LABELLED_LINE.match(marker.line_prefix + marker.phrase + line_suffix)):
        return False
    adjacent_lines = [*marker.text_before.split("\n")[-2:-1], *next_lines[:1]]
    return any(_LABELLED_LINE.match(line) and not _SECTION_HEADING.match(line) for line in adjacent_lines)


def _is_word_parenthetical(marker: Marker) -> bool:
    """Return whether `marker` is alone in parentheses, either in mid-sentence or after the last item of a list."""
    sentence = SENTENCE_END.split(marker.line_prefix)[-1]
    is_parenthesized = re.search(r"\w\W* ?[(（]$", sentence) is not None and marker.text_after.startswith((")", "）"))
    if not is_parenthesized or marker.phrase.isupper():
        return False
    follows_list = re.search(r",.* (?:and|or) ", sentence) is not None
    return follows_list or _SENTENCE_CONTINUATION.match(marker.text_after) is not None


def _has_confirmation_cue(passage: str, marker_phrase: str) -> bool:
    cues = [cue[0] for cue in get_phrase_pattern("confirmation_cues").finditer(to_lowercase(passage))]
    if not marker_phrase.isascii():
        return bool(cues)  # "即将下线" does add information to the marker "下线".
    # A cue that overlaps the marker is no independent evidence: "will be removed" does not confirm "removed".
    phrase = to_lowercase(marker_phrase)
    return any(phrase not in cue and cue not in phrase for cue in cues)
