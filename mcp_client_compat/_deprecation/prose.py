"""Notices in prose: find each marker, resolve its subject, classify it and extract its details.

A marker is a phrase such as "deprecated". Its subject is the deprecated item, and its passage is the text that applies
to that subject. The details are the replacement and the removal date or version.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mcp_client_compat._deprecation.classifier import MarkerFeatures, find_matching_rule
from mcp_client_compat._deprecation.dates import DATE_MASK, find_dates, mask_span
from mcp_client_compat._deprecation.markers import CONTEXT_LENGTH, Marker, find_markers
from mcp_client_compat._deprecation.notice import MAX_MESSAGE_LENGTH, Notice
from mcp_client_compat._deprecation.notice_details import add_replacement_and_removal, find_removal, find_replacement
from mcp_client_compat._deprecation.patterns import SENTENCE_END, LazyPattern, get_phrase_pattern, to_lowercase
from mcp_client_compat._deprecation.scope import NoticeScope
from mcp_client_compat._deprecation.subjects import SubjectMatch, match_subject
from mcp_client_compat._utils.text import escape_and_truncate
from mcp_client_compat._versions import parse_versioned_name

_MAX_PASSAGE_LENGTH = 500
_MAX_LABEL_DISTANCE = CONTEXT_LENGTH // 2
_OPEN_QUOTE = re.compile(r"(?:`|(?<!\w)[\"“「'‘])[^`\"“”「」'‘’]*$")
_CLOSED_QUOTE = re.compile(r"`[^`]*`|\"[^\"]*\"|(?<!\w)'[^']*'|「[^」]*」")
_CLOSED_BRACES = re.compile(r"\{[^{}]*\}")
_OPEN_BRACE = re.compile(r"\{(?!@)[^{}]*$")  # "{@" starts a JSDoc tag.

# A banner is a sentence that deprecates the MCP server or its endpoint. Servers repeat it in every description or
# before every result. Its phrasing varies too much for `match_subject`, so it has its own pattern.
_BANNER_URL = r"[(`<]?\S*/[^\s`)]*[`)]?"
_BANNER_NOUN = (
    r"(?:the|this|our) (?:[\w+./-]+ ){0,3}"
    r"(?:mcp server|(?:mcp|sse|http\+sse)(?: transport)? (?:endpoint|transport|url))"
    rf"(?: (?:at )?{_BANNER_URL})?"
)
# Without such a noun, only the conventional path shows that a URL is an MCP endpoint.
_BANNER_ENDPOINT = (
    r"(?:(?:the|this|our) (?:\w+ ){0,2}(?:endpoint|url) (?:at )?)?[(`<]?(?:https?://\S+?)?/(?:\S+/)?(?:sse|mcp)/?[`)>]?"
    r"(?: as an? (?:\w+ )?endpoint)?"
)
_BANNER_SUBJECT = rf"(?:(?:use|usage|support) (?:of|for) )?(?:{_BANNER_NOUN}|{_BANNER_ENDPOINT})"
_BANNER_OBJECT = LazyPattern(rf" {_BANNER_SUBJECT}(?![\w'’/-])")
# A banner's clause up to the marker. It may follow a label or a masked date.
_BANNER_CLAUSE = LazyPattern(
    rf"(?:^|[,:\]*{DATE_MASK}]|note that)[^\w,:\]*{DATE_MASK}/]*+{_BANNER_SUBJECT}(?: (?!and )<<stop_words>>){{0,5}} $"
)
_FIRST_PERSON = re.compile(r"\bwe(?:'re|'ll| are| will| have)(?: (?:be|now|soon))* $")
_CONDITION = re.compile(r" (?:if|when|unless)\b")
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])\s")


@dataclass(frozen=True)
class ProseNotice:
    """A notice with its context, which the result parser uses to reject notices in returned content."""

    notice: Notice
    is_explicit: bool
    """The sentence identifies its subject unambiguously: "this tool", "`old_search`"."""
    line_prefix: str
    """The text from the start of the line to the marker."""
    sentence: str
    marker_start: int


def parse_prose_notices(text: str, scope: NoticeScope, source: str) -> list[Notice]:
    """Return the notices in `text`, with `Notice.source` set to `source`."""
    return [prose_notice.notice for prose_notice in parse_prose(text, scope, source)]


def parse_prose(text: str, scope: NoticeScope, source: str) -> list[ProseNotice]:
    """Return the notices in `text`, each with its context."""
    markers = [marker for marker in find_markers(text) if not _is_quoted(marker)]
    if not markers:
        return []
    prose_notices: list[ProseNotice] = []
    other_markers = []
    for marker in markers:
        if not scope.default_subject.parameter and (banner := _parse_banner(marker, source)):
            prose_notices.append(
                ProseNotice(banner, is_explicit=True, line_prefix="", sentence="", marker_start=marker.start)
            )
        else:
            other_markers.append(marker)
    prose_notices += _parse_markers(other_markers, scope, source)
    server_marker_starts = [
        prose_notice.marker_start for prose_notice in prose_notices if prose_notice.notice.tool is None
    ]
    return [
        prose_notice
        for prose_notice in prose_notices
        if not _is_server_notice_label(prose_notice, server_marker_starts)
    ]


def _is_quoted(marker: Marker) -> bool:
    """Return whether `marker` is inside quotes, a code block or an object literal, and so is an example or a value."""
    is_in_code_block = marker.text.count("```", 0, marker.start) % 2 == 1
    is_in_quotes = _OPEN_QUOTE.search(_CLOSED_QUOTE.sub(" ", marker.line_prefix)) is not None
    return is_in_code_block or is_in_quotes or _is_in_object_literal(marker)


def _is_in_object_literal(marker: Marker) -> bool:
    """Return whether `marker` is a key or a value in text such as "{removed: [...], skipped: [...]}"."""
    text_before = marker.text_before
    while _CLOSED_BRACES.search(text_before):
        text_before = _CLOSED_BRACES.sub(" ", text_before)
    open_brace = _OPEN_BRACE.search(text_before)
    if open_brace is None:
        return False
    if open_brace[0] == "{" and marker.text_after.startswith("}"):
        return False  # "{DEPRECATED}" is a tag.
    return "}" in marker.text_after or marker.text_after.startswith(":")


def _parse_banner(marker: Marker, source: str) -> Notice | None:
    """Return the server notice if `marker` is in a banner."""
    masked_prefix = to_lowercase(marker.line_prefix)
    context = masked_prefix + to_lowercase(marker.text_after)
    if "mcp" not in context and "sse" not in context:  # Every `_BANNER_SUBJECT` has one of them.
        return None
    for start, end, _ in find_dates(masked_prefix):  # The period in "Jun. 1" must not end the sentence.
        masked_prefix = mask_span(masked_prefix, start, end)
    masked_prefix = _SENTENCE_BOUNDARY.split(masked_prefix)[-1]
    if not _has_banner_subject(marker, masked_prefix) or _CONDITION.match(marker.text_after):
        return None
    sentence_prefix = marker.line_prefix[len(marker.line_prefix) - len(masked_prefix) :]
    passage = sentence_prefix + marker.phrase + marker.text_after.partition("\n")[0]
    sunset, removed_in = find_removal(passage)
    is_confirmed = sunset or get_phrase_pattern("confirmation_cues").search(to_lowercase(passage))
    if marker.strength != "deprecated" and not is_confirmed:
        return None  # "The MCP server will be shut down" may describe the effect of a tool.
    message = _format_message(passage)
    return Notice("server", sunset=sunset, removed_in=removed_in, source=source, message=message, rule="banner")


def _has_banner_subject(marker: Marker, masked_prefix: str) -> bool:
    """Return whether `marker` applies to the MCP server or its endpoint.

    Both "The MCP server is deprecated" and "We are retiring the MCP server" match.
    """
    if _FIRST_PERSON.search(masked_prefix):
        return _BANNER_OBJECT.match(to_lowercase(marker.text_after)) is not None
    return _BANNER_CLAUSE.search(masked_prefix) is not None


def _is_server_notice_label(prose_notice: ProseNotice, server_marker_starts: list[int]) -> bool:
    """Return whether `prose_notice` is only a label, such as "[DEPRECATED]", for a server notice that follows it."""
    notice = prose_notice.notice
    is_label = notice.subject == "tool" and not prose_notice.is_explicit and notice.replacement is None
    return is_label and any(
        0 < start - prose_notice.marker_start < _MAX_LABEL_DISTANCE for start in server_marker_starts
    )


def _parse_markers(markers: list[Marker], scope: NoticeScope, source: str) -> Iterator[ProseNotice]:
    matches = list(_iter_subject_matches(markers, scope))
    for index, (marker, subject_match) in enumerate(matches):
        # A marker's passage ends at the next sentence that has a marker with a different subject.
        other_subject_starts = (
            next_marker.sentence_start
            for next_marker, next_match in matches[index:]
            if next_match.subjects != subject_match.subjects
        )
        passage_end = next((start for start in other_subject_starts if start > marker.start), len(marker.text))
        passage_end = min(passage_end, marker.end + _MAX_PASSAGE_LENGTH)
        yield from _parse_marker(marker, subject_match, passage_end, scope, source)


def _parse_marker(
    marker: Marker, subject_match: SubjectMatch, passage_end: int, scope: NoticeScope, source: str
) -> Iterator[ProseNotice]:
    """Yield a notice for each subject of `marker` that the classifier accepts."""
    passage_start = marker.sentence_start
    for subject in subject_match.subjects:
        passage = marker.text[passage_start:passage_end]
        if subject.key != scope.default_subject.key and subject.parameter:
            passage = passage.partition("\n")[0]  # The next line may describe another parameter.
        features = MarkerFeatures(marker, subject_match, subject, passage, scope)
        rule = find_matching_rule(marker.strength, features)
        if rule is None or not rule.is_notice:
            continue
        notice = add_replacement_and_removal(subject, passage, scope)
        # A tool that the same sentence deprecates is no replacement.
        if any(other.tool == notice.replacement and not other.parameter for other in subject_match.subjects):
            notice = replace(notice, replacement=None)
        notice = _infer_replacement(notice, marker, scope)
        first_paragraph = passage.strip().partition("\n\n")[0]
        notice = replace(notice, source=source, message=_format_message(first_paragraph), rule=rule.name)
        sentence_suffix = SENTENCE_END.split(marker.text[marker.end : passage_end], 1)[0]
        sentence = marker.text[passage_start : marker.end] + sentence_suffix
        yield ProseNotice(notice, subject_match.is_explicit, marker.line_prefix, sentence.strip(), marker.start)


def _format_message(passage: str) -> str:
    return escape_and_truncate(" ".join(passage.split()), MAX_MESSAGE_LENGTH)


def _iter_subject_matches(markers: list[Marker], scope: NoticeScope) -> Iterator[tuple[Marker, SubjectMatch]]:
    """Yield each marker that has a subject in `scope`, with that subject."""
    other_subject_marker = None  # The previous marker, if its subject was not the default subject.
    for marker in markers:
        subject_match = match_subject(marker, scope)
        if subject_match is None:
            if marker.strength == "deprecated":
                other_subject_marker = marker
        elif not _is_continuation(other_subject_marker, marker, subject_match):
            other_subject_marker = None if subject_match.subjects == (scope.default_subject,) else marker
            yield marker, subject_match


def _is_continuation(previous_marker: Marker | None, marker: Marker, subject_match: SubjectMatch) -> bool:
    """Return whether `marker` continues the sentence of `previous_marker`, and so has the same subject.

    An example is the second marker in "v1 已弃用，将于 6 月下线" (v1 is deprecated, and will be shut down in June).
    """
    is_same_line = previous_marker is not None and marker.start - previous_marker.end <= len(marker.line_prefix)
    return is_same_line and marker.strength == "ending" and not subject_match.is_explicit


def _infer_replacement(notice: Notice, marker: Marker, scope: NoticeScope) -> Notice:
    """Return `notice` with a replacement from outside its passage, if the passage names none."""
    default_subject = scope.default_subject
    if notice.replacement or default_subject.tool is None:
        return notice
    if notice.key == default_subject.key:
        # Search the text before the marker, and the end of the text if it has a cue such as "instead".
        context = f"{marker.text_before}\n"
        text_tail = marker.text[-CONTEXT_LENGTH:]
        if get_phrase_pattern("replacement_suffixes").search(to_lowercase(text_tail)):
            context += text_tail
        return replace(notice, replacement=find_replacement(context, notice, scope, strict=True))
    is_same_subject_type = notice.subject == default_subject.subject
    if is_same_subject_type and _is_replaced_by_default_subject(notice, marker, default_subject.tool):
        parameter_name = (default_subject.parameter or "").rpartition(".")[2]
        return replace(notice, replacement=parameter_name or default_subject.tool)
    return notice


def _is_replaced_by_default_subject(notice: Notice, marker: Marker, described_tool: str) -> bool:
    """Return whether the item being described replaces the other item that its description deprecates in `notice`.

    That is the case if both are in the same version family, as when the description of `search_v2` says "search_v1
    is deprecated", or if the text has a cue such as "replaces".
    """
    family = parse_versioned_name(notice.tool or "").family
    if notice.parameter is None and family == parse_versioned_name(described_tool).family:
        return True
    context = marker.text_before + marker.phrase + marker.text_after
    return get_phrase_pattern("successor_cues").search(to_lowercase(context)) is not None
