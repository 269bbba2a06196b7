"""Subject resolution: which tool, parameter, value or server a marker applies to, based on the adjacent words.

A marker is a phrase such as "deprecated", and its subject is the item that it applies to. The default subject is the
item that the text describes, such as the tool whose description is being parsed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mcp_client_compat._deprecation.dates import find_dates, mask_span
from mcp_client_compat._deprecation.markers import Marker
from mcp_client_compat._deprecation.notice import Subject
from mcp_client_compat._deprecation.notice_details import find_replacement, is_formatted_as_code
from mcp_client_compat._deprecation.patterns import (
    LETTER,
    NAME,
    QUOTES,
    SENTENCE_END,
    LazyPattern,
    get_phrase_pattern,
    to_lowercase,
)
from mcp_client_compat._deprecation.scope import SERVER_SUBJECT, NoticeScope

_PARENTHETICAL = re.compile(r"\([^()]*\)|（[^（）]*）|\[[^\[\]]*\]|【[^【】]*】")
# Punctuation, a dash, an HTML tag, or the space before the Chinese "已" (already).
_CLAUSE_BOUNDARY = re.compile(
    r"[;；(（\[【:：,，|—–]|\s-+\s|(?<=[a-z])- (?=[A-Z])|<[a-z-]+>|(?<![ -~])-|(?<=[一-鿿]) (?=已)"
)
_NAME = re.compile(NAME)
_LAST_NAME = re.compile(rf"({NAME})[{QUOTES}*\s]*$")
# The start of a line that documents one name: "- limit (int): ", "| limit | " or ":param limit: ".
_LIST_ITEM = re.compile(
    rf"(?P<bullet>[\s|*•>-]*)(?:[:@]param\s+(?:\w+\s+)?)?[{QUOTES}*]*(?P<name>{NAME})[{QUOTES}*?]*\s*"
    r"(?:[(（\[][^()]*[)）\]]\s*)?(?:[:：|=—–]|-\s|[(（\[]\W*$)"
)
_CONTINUATION_LINE = re.compile(r"\s*\(?[a-z]")
_SUBJECT_PREFIX = re.compile(rf"[\s*•>-]*(?:[Tt]he )?(?:(?:parameter|argument|option) )?[{QUOTES}*]*")
# The `Language` field that defines each token type of a subject clause, in order of precedence.
_FIELDS_BY_TOKEN_TYPE = frozendict(
    demonstrative="demonstratives",
    server="server_nouns",
    tool="tool_nouns",
    parameter="parameter_nouns",
    pronoun="pronouns",
    age_adjective="age_adjectives",
)
# One token of a subject clause. `lastgroup` is the token type.
_TOKEN = LazyPattern(
    "|".join(f"(?P<{token_type}><<{field_name}>>)" for token_type, field_name in _FIELDS_BY_TOKEN_TYPE.items())
    + rf"|(?P<stop_word><<stop_words>>|\d+(?:\.[\dx]+)+)|(?P<unknown>{LETTER}+|[^\W_])"
)
# A clause such as "this tool has been", at the end of the text.
_THIS_TOOL_CLAUSE = LazyPattern(
    r"<<demonstratives>> ?<<tool_nouns,parameter_nouns>>(?: ?(?!as )<<stop_words>>){1,4} ?$"
)
_THIS_TOOL_PHRASE = LazyPattern(r" <<demonstratives>> <<tool_nouns>>")
_PARAMETER_LABEL = LazyPattern(r" <<parameter_nouns>>:?")
# A phrase such as "this Jira tool", in which the group `modifier` is "Jira".
_NOUN_WITH_MODIFIER = LazyPattern(
    r"<<demonstratives>> ?(?P<modifier>(?:(?!<<stop_words,prepositions>>)[a-z0-9-]+(?![\w'’]) ?){1,2})"
    r"<<tool_nouns,parameter_nouns,server_nouns>>"
)
_NON_BULLET_PREFIXES = ("", "*", "**", "> ", "> **")  # Emphasis and block quotes, as opposed to list bullets.
_VERSION_PREPOSITIONS = ("in ", "of ", "since ", "在 ", "在", "自 ")


@dataclass(frozen=True)
class SubjectMatch:
    """The subjects of one marker, and how its sentence refers to them."""

    subjects: tuple[Subject, ...]
    is_explicit: bool
    """The sentence identifies its subject unambiguously: "this tool", "`old_search`"."""
    has_grammatical_subject: bool = False
    """The clause has a noun, pronoun or name, as in "It is deprecated". Otherwise the marker is only a label."""
    is_independent_clause: bool = True
    """The clause starts a sentence or a parenthetical, rather than following a comma or a colon."""
    follows_marker: bool = False
    """The subject follows the marker: "the deprecated `old_search`"."""
    may_be_unrelated: bool = False
    """The noun has an adjective such as "old", so it may refer to another item: "The old API is deprecated"."""


def match_subject(marker: Marker, scope: NoticeScope) -> SubjectMatch | None:
    """Return the subjects of `marker`, or `None` if it applies to nothing in `scope`."""
    # The marker may be an adjective before its subjects: "the deprecated `old_search`".
    if names := _find_names_after_adjective(marker):
        subjects = tuple(filter(None, map(scope.find_subject, names)))
        return SubjectMatch(subjects, is_explicit=True, follows_marker=True) if subjects else None
    # Otherwise the words before the marker decide: "This tool is deprecated".
    subject_match = _match_last_clause(marker.line_prefix, scope)
    if subject_match is None:
        return _match_run_on_sentence(marker, scope) if marker.strength == "deprecated" else None
    if scope.enclosing_tool and _THIS_TOOL_PHRASE.match(to_lowercase(marker.text_after)):
        return SubjectMatch(
            (scope.enclosing_tool,), is_explicit=True, follows_marker=True
        )  # "We are retiring this tool."
    # If the line names no subject in a tool's description, it may continue the documentation of a parameter.
    is_about_described_tool = subject_match.subjects == (scope.enclosing_tool,) == (scope.default_subject,)
    if is_about_described_tool and not subject_match.is_explicit:
        subject_match = _match_multiline_parameter(marker, scope) or subject_match
    return _exclude_replacement(subject_match, marker, scope)


def _match_multiline_parameter(marker: Marker, scope: NoticeScope) -> SubjectMatch | None:
    """Return the parameter whose documentation starts on an earlier line and continues on the line of `marker`."""
    *previous_lines, line_prefix = marker.text_before.split("\n")
    for continued_lines in _iter_continued_lines(previous_lines, line_prefix + marker.phrase):
        subject_match = _match_last_clause(" ".join([*continued_lines, line_prefix.lstrip()]), scope)
        if subject_match and all(subject.parameter for subject in subject_match.subjects):
            return subject_match
    return None


def _iter_continued_lines(previous_lines: list[str], line: str) -> Iterator[list[str]]:
    """Yield each run of lines at the end of `previous_lines` that `line` may continue.

    The first candidate is the previous line, if `line` looks like the rest of a sentence. The second is the
    list item under which `line` is indented.
    """
    if previous_lines and _CONTINUATION_LINE.match(line) and not _LIST_ITEM.match(previous_lines[-1]):
        yield previous_lines[-1:]
    for index, previous_line in reversed(list(enumerate(previous_lines))):
        if not previous_line.strip():
            return
        if _measure_indent(previous_line) < _measure_indent(line):
            if _LIST_ITEM.match(previous_line):
                yield previous_lines[index:]
            return


def _measure_indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _exclude_replacement(subject_match: SubjectMatch, marker: Marker, scope: NoticeScope) -> SubjectMatch:
    """Return `subject_match` without the subject that is really the replacement.

    In some languages the replacement precedes the marker, as in "已被 search_v2 取代" (replaced by search_v2).
    """
    clause = SENTENCE_END.split(marker.line_prefix)[-1] + marker.phrase
    replacement = find_replacement(clause, scope.default_subject, scope, strict=True)
    if not replacement:
        return subject_match
    subjects = tuple(subject for subject in subject_match.subjects if subject != scope.find_subject(replacement))
    return replace(subject_match, subjects=subjects or (scope.default_subject,))


def _match_last_clause(line_prefix: str, scope: NoticeScope) -> SubjectMatch | None:
    """Return the subjects of the last clause in `line_prefix`, the text that precedes a marker on its line."""
    # Isolate the last clause. The punctuation in a date or a closed parenthetical is not a clause boundary.
    for start, end, _ in find_dates(to_lowercase(line_prefix)):
        line_prefix = mask_span(line_prefix, start, end, " ")
    sentence = _PARENTHETICAL.sub(" ", SENTENCE_END.split(line_prefix)[-1])
    boundaries = list(_CLAUSE_BOUNDARY.finditer(sentence))
    boundary = boundaries[-1] if boundaries else None
    clause = sentence[boundary.end() :] if boundary else sentence

    # An unknown word implies an unrelated subject: "Their plans are deprecated".
    classification = _classify_tokens(clause, scope)
    if classification is None:
        return None
    token_types, named_subjects = classification

    # The clause names its subjects: "`old_search` is deprecated".
    if named_subjects:
        is_explicit = bool(token_types & {"code_name", "tool", "parameter"})
        return SubjectMatch(tuple(named_subjects), is_explicit=is_explicit, has_grammatical_subject=True)

    # The clause has a noun: "This tool is deprecated". In a parameter's line, "this feature" means that parameter.
    line_subject = _find_line_subject(line_prefix, sentence, scope)
    if line_subject and line_subject.parameter and get_phrase_pattern("generic_nouns").search(to_lowercase(clause)):
        token_types.add("parameter")
    if token_types & {"server", "tool", "parameter"}:
        return _match_by_noun(token_types, line_subject, scope)

    # The clause has at most a pronoun, so it is about the item that the line describes: "- limit: Deprecated".
    if line_subject is None:
        return None
    if line_subject is not scope.default_subject or boundary is None:
        has_grammatical_subject = bool(token_types & {"demonstrative", "pronoun"})
        return SubjectMatch((line_subject,), is_explicit=False, has_grammatical_subject=has_grammatical_subject)

    # The line has no label, so the previous clause decides: "`old_search` (deprecated)".
    return _match_after_boundary(sentence[: boundary.start()], boundary[0], scope, is_relative_clause="which" in clause)


def _match_run_on_sentence(marker: Marker, scope: NoticeScope) -> SubjectMatch | None:
    """Retry `_match_last_clause`, assuming that a period is missing before "this tool is" or before `marker`."""
    sentence = to_lowercase(SENTENCE_END.split(marker.line_prefix)[-1])
    if clause := _THIS_TOOL_CLAUSE.search(sentence):
        previous_words = " ".join(sentence[: clause.start()].split()[-2:])
        if not get_phrase_pattern("conditional_cues", "prepositions").search(previous_words):
            return _match_last_clause(clause[0], scope)
    return _match_last_clause(f"{marker.line_prefix}:", scope) if marker.phrase[0].isupper() else None


def _find_names_after_adjective(marker: Marker) -> list[str]:
    """Return the names that `marker` modifies as an adjective, as in "the deprecated `old_search`"."""
    if marker.strength != "deprecated":
        return []
    if noun := _PARAMETER_LABEL.match(to_lowercase(marker.text_after)):
        return _find_leading_names(marker.text_after[noun.end() :])  # "Deprecated parameter: `limit`"
    if marker.phrase[0].isupper() or not marker.line_prefix.strip(" @"):
        return []
    return _find_leading_names(marker.text_after)


def _find_leading_names(text: str) -> list[str]:
    """Return the names in the list at the start of `text`, such as "`a`, `b` and `c`"."""
    names: list[str] = []
    index = 0
    for name in _NAME.finditer(text):
        if name[0] not in ("and", "or"):
            separators = f"{QUOTES} 的,、和" if names else f"{QUOTES} 的"
            if not is_formatted_as_code(name) or text[index : name.start()].strip(separators):
                break
            names.append(name[0])
        index = name.end()
    return names


def _classify_tokens(clause: str, scope: NoticeScope) -> tuple[set[str], list[Subject]] | None:
    """Return the token types in `clause` and the subjects that it names, or `None` if any token is unknown."""
    if not clause.strip():
        return set(), []  # The usual case, as in "Deprecated: ...", needs no pattern to be compiled.
    clause = _strip_noun_modifier(clause)
    lowercase_clause = to_lowercase(clause)
    token_types: set[str] = set()
    named_subjects: list[Subject] = []
    index = 0
    while token := _TOKEN.search(lowercase_clause, index):
        name = _NAME.match(clause, token.start())
        # A known word is a name if it is formatted as code ("`tool`") or starts a longer name ("api-search").
        if name and (token.lastgroup == "unknown" or is_formatted_as_code(name) or name.end() > token.end()):
            token_type, subjects = _classify_name(name, scope)
            named_subjects += subjects
            index = name.end()
        else:
            token_type = token.lastgroup or ""
            index = token.end()
        if token_type == "unknown":
            return None
        token_types.add(token_type)
    return token_types, named_subjects


def _strip_noun_modifier(clause: str) -> str:
    """Return `clause` with a phrase such as "this Jira tool" reduced to "this tool"."""
    lowercase_clause = to_lowercase(clause)
    if not get_phrase_pattern("demonstratives").search(lowercase_clause):
        return clause
    noun = _NOUN_WITH_MODIFIER.search(lowercase_clause)
    return f"{clause[: noun.start('modifier')]} {clause[noun.end('modifier') :]}" if noun else clause


def _classify_name(name: re.Match[str], scope: NoticeScope) -> tuple[str, list[Subject]]:
    """Return the token type of `name`, and the subject that it refers to, if any."""
    is_version = re.fullmatch(r"[vV]\d[\d.]*", name[0]) is not None
    is_code = is_formatted_as_code(name) or is_version
    subject = scope.find_subject(name[0])
    # An unformatted word must match exactly: in the description of `rotate_key`, "the key" is not that tool
    # with a gateway prefix omitted.
    if subject and (is_code or subject.parameter or subject.tool == name[0]):
        return "code_name" if is_code else "plain_name", [subject]
    # In "This tool in v2 is deprecated", "v2" is a release of the server and not a subject.
    is_release_number = is_version and to_lowercase(name.string).endswith(_VERSION_PREPOSITIONS, 0, name.start())
    return "stop_word" if is_release_number else "unknown", []


def _find_line_subject(line_prefix: str, sentence: str, scope: NoticeScope) -> Subject | None:
    """Return the item that the line describes: the label of a list item ("- limit: ..."), or the default subject.

    Return `None` for a list item whose label is not in `scope`, such as a field of the result.
    """
    for text in (line_prefix, sentence):
        if item := _LIST_ITEM.match(text):
            if subject := scope.find_subject(item["name"]):
                return subject
            is_heading = item["name"][0].isupper() or item["name"] in ("note", "warning", "deprecated")
            if item["bullet"] not in _NON_BULLET_PREFIXES and not is_heading:
                return None
    return scope.default_subject


def _match_by_noun(token_types: set[str], line_subject: Subject | None, scope: NoticeScope) -> SubjectMatch | None:
    """Return the subject of a clause that has a noun instead of a name, such as "this tool" or "the parameter"."""
    subject = _resolve_noun(token_types, line_subject, scope)
    if subject is None:
        return None
    return SubjectMatch(
        (subject,),
        is_explicit="demonstrative" in token_types,
        has_grammatical_subject=True,
        may_be_unrelated="age_adjective" in token_types,
    )


def _resolve_noun(token_types: set[str], line_subject: Subject | None, scope: NoticeScope) -> Subject | None:
    has_demonstrative = "demonstrative" in token_types
    if "server" in token_types:
        return SERVER_SUBJECT if has_demonstrative or scope.default_subject.tool is None else None
    parameter = line_subject if line_subject and line_subject.parameter else None
    if "parameter" in token_types:
        return parameter
    # In a parameter's description, "this tool" is the tool, but "the method" is that parameter.
    return parameter if parameter and not has_demonstrative else scope.enclosing_tool


def _match_after_boundary(
    text_before: str, boundary: str, scope: NoticeScope, *, is_relative_clause: bool
) -> SubjectMatch | None:
    """Return the subject of a clause that has no noun and follows the punctuation `boundary`.

    Such a clause may apply to the last name in `text_before`, as in "`old_search` (deprecated)", or the parameter that
    starts the sentence, as in "`limit` caps the row count (deprecated)".
    """
    is_parenthetical = boundary in "(（[【"
    if (is_parenthetical or boundary in ",，") and (name := _find_trailing_code_name(text_before, scope)):
        subject = scope.find_subject(name)
        return SubjectMatch((subject,), is_explicit=False) if subject else None
    # "Use a or b (deprecated)" is about one alternative, and not about the parameter that it describes.
    is_about_one_alternative = (
        scope.default_subject.parameter and is_parenthetical and re.search(r" or |[,，、]", text_before)
    )
    if is_relative_clause or is_about_one_alternative:
        return None
    subject = _find_leading_parameter(text_before, scope) or scope.default_subject
    return SubjectMatch(
        (subject,), is_explicit=False, is_independent_clause=_starts_independent_clause(text_before, boundary, scope)
    )


def _find_leading_parameter(sentence: str, scope: NoticeScope) -> Subject | None:
    """Return the parameter that starts `sentence` in a tool's description, if it is formatted as code."""
    prefix = _SUBJECT_PREFIX.match(sentence)
    name = _NAME.match(sentence, prefix.end() if prefix else 0)
    if scope.default_subject.parameter or not (name and is_formatted_as_code(name)):
        return None
    subject = scope.find_subject(name[0])
    return subject if subject and subject.parameter else None


def _find_trailing_code_name(text: str, scope: NoticeScope) -> str | None:
    """Return the last word of `text` if it is formatted as code or is an enum value of the described parameter."""
    last_word = _LAST_NAME.search(text)
    name = _NAME.match(text, last_word.start()) if last_word else None
    if name is None:
        return None
    is_value = scope.default_subject.parameter is not None and name[0] in scope.paths_by_enum_value
    return name[0] if is_formatted_as_code(name) or is_value else None


def _starts_independent_clause(text_before: str, boundary: str, scope: NoticeScope) -> bool:
    """Return whether `boundary` starts an independent clause, rather than a list item or the value of a label."""
    # After a label that refers to the subject itself, as in "Note:" or "Status:", the marker is a statement.
    label = re.split(r"[(（]", text_before)[-1]
    classification = _classify_tokens(label, scope)
    is_subject_label = classification is not None and not any(subject.value for subject in classification[1])
    if is_subject_label or to_lowercase(label).strip("*#> ") in ("status", "lifecycle"):
        return True
    # After any other label it is a value ("Filter: deprecated"), and after a second comma it is a list item.
    is_list = re.search(r"[,，、:：(（]", text_before) is not None
    return not (boundary in ":：" or (boundary in ",，" and is_list))
