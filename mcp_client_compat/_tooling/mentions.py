"""Text search for tool and parameter names, in time that is independent of the number of names."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache, lru_cache
from string import ascii_letters, digits
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

_WORD = re.compile(r"[\w-]+", re.ASCII)
# Words that are joined by punctuation, such as `mcp__github__get_issue` or `tools.get_issue.run`.
_IDENTIFIER = re.compile(r"[\w-]+(?:[./:@][\w-]+)*", re.ASCII)
_IDENTIFIER_CHARACTERS = f"{ascii_letters}{digits}_-./:@"
_ESCAPED_WHITESPACE = re.compile(r"\\[nrt]")  # In JSON and notebooks, "\nget_issue" is a line break and a word.
_ORDINARY_WORD = re.compile(r"[A-Za-z][a-z]*")
_SEPARATOR = re.compile(r"_+|[-./:]")
_OPENING_QUOTE = re.compile(r"""(?:["'`“‘]|<code>)$""")
_CLOSING_QUOTE = re.compile(r"""\\?["'`”’(]|</code>""")
_ASSIGNMENT = re.compile(r"\s*(?:=(?!=)|:)")
# The start of a YAML line up to a list item, or up to the value of a key such as `tool` or `allowed-tools`.
_YAML_ITEM_START = re.compile(
    r"""[ \t]*(?: (?P<block>-[ \t]+)
                | (?:-[ \t]+)? (?: [\w-]+:[ \t]*\[ | [\w-]*tools?:[ \t] ) (?:[^,\]]*,)* [ \t]* )""",
    re.VERBOSE | re.IGNORECASE,
)
_YAML_ITEM_END = re.compile(r"[ \t]*(?:(?P<inline>[,\]])|#|\r?$)", re.MULTILINE)
_CONTEXT_LINES_BEFORE = 2
_CONTEXT_LINES_AFTER = 8
_MAX_IDENTIFIER_LENGTH = 400
_MAX_CACHED_IDENTIFIERS = 50_000
_MAX_CONTEXT_LENGTH = 2_000  # In characters. Bounds the context in single-line files.


class SourceLocation(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Mention(NamedTuple):
    """An occurrence of a tool's name, or of one of its parameters if `parameter` is set."""

    tool: str
    parameter: str | None
    line: int
    prefix: str
    """The text before the tool's name, such as "mcp__github__". It may identify the server."""


class _PrefixedName(NamedTuple):
    tool: str
    prefix: str
    is_unambiguous: bool
    """The name is not an ordinary word, or has a host's prefix."""


class _ToolMatch(NamedTuple):
    offset: int
    line: int
    tool: str
    prefix: str


class MentionFinder:
    """A text scanner for tool names, and for the parameter names near them.

    `parameters_by_tool` must include every known tool, so that a longer name is not matched as a shorter one.
    `servers` are the server names that may prefix a tool's name.
    """

    def __init__(self, parameters_by_tool: Mapping[str, Collection[str]], servers: Collection[str]) -> None:
        self._parameters_by_tool = parameters_by_tool
        self._name_searcher = BytesAhoCorasick(
            [name.encode() for name in parameters_by_tool if _IDENTIFIER.fullmatch(name)],
            MatchKind.LeftmostLongest,  # Unlike the default, this allows a SIMD prefilter.
            Implementation.DFA,
        )
        self._get_parameter_pattern = cache(self._compile_parameter_pattern)
        self._find_longest_name_cached = lru_cache(_MAX_CACHED_IDENTIFIERS)(self._find_longest_name)
        # A name that is not an ASCII identifier, such as "Get Weather", is matched as a substring. Source code contains
        # expanded URIs, so a resource template is matched by the text before its first expression.
        self._literals_by_name = {
            name: literal
            for name in parameters_by_tool
            if not _IDENTIFIER.fullmatch(name) and (literal := name.partition("{")[0])
        }
        self._servers = {normalize_server_name(server) for server in servers}
        last_words = (word for name in parameters_by_tool for word in _WORD.findall(name)[-1:])
        # The last segment of each name, such as "issue" for `get_issue`. It rejects most non-names in one lookup.
        self._name_suffixes = {_SEPARATOR.split(word)[-1] for word in last_words}

    def find_mentions(self, text: str) -> list[Mention]:
        """Return the mentions of tools, parameters and resource templates in `text`."""
        return self._find_tools(text) + self._find_literals(text)

    def _find_literals(self, text: str) -> list[Mention]:
        if not any(literal in text for literal in self._literals_by_name.values()):
            return []
        return [
            Mention(name, None, line_number, "")
            for line_number, line in enumerate(text.split("\n"), 1)
            for name, literal in self._literals_by_name.items()
            if literal in line
        ]

    def _find_tools(self, text: str) -> list[Mention]:
        # One byte for each character, so that the offsets are also valid in `text`.
        name_spans = self._name_searcher.find_matches_as_indexes(text.encode("ascii", errors="replace"))
        if not name_spans:
            return []
        text = _ESCAPED_WHITESPACE.sub("  ", text)
        matches = list(self._iter_tool_matches(text, [end - 1 for _, _, end in name_spans]))
        mentions = []
        for index, (tool_offset, line, tool, prefix) in enumerate(matches):
            mentions.append(Mention(tool, None, line, prefix))
            if pattern := self._get_parameter_pattern(tool):
                start, end = _get_context_span(text, matches, index)
                for offset, parameter in _find_parameters(text, start, end, pattern):
                    # Negative if the parameter precedes the tool's name.
                    line_distance = text.count("\n", tool_offset, offset) - text.count("\n", offset, tool_offset)
                    mentions.append(Mention(tool, parameter, line + line_distance, prefix))
        return list(dict.fromkeys(mentions))

    def _iter_tool_matches(self, text: str, offsets: list[int]) -> Iterator[_ToolMatch]:
        """Yield the tool names in the identifiers of `text` that contain `offsets`.

        A name that is also an ordinary word, such as `search`, counts only if it has a host's prefix, is quoted or is a
        YAML list item.
        """
        line = 1
        previous_start = 0
        for match in _iter_identifiers(text, offsets):
            if name := self._find_longest_name_cached(match[0]):
                start, end = match.span()
                if name.is_unambiguous or (name.tool == match[0] and _is_quoted_or_yaml_item(text, start, end)):
                    line += text.count("\n", previous_start, start)
                    previous_start = start
                    yield _ToolMatch(start, line, name.tool, name.prefix)

    def _find_longest_name(self, identifier: str) -> _PrefixedName | None:
        """Return the longest tool name in `identifier`, or `None` if there is none."""
        if len(identifier) > _MAX_IDENTIFIER_LENGTH:
            return None
        # A name must end where a word ends: `get_issue` is in `get_issue.run`, but not in `get_issue_x`.
        ends = [
            word.end() for word in _WORD.finditer(identifier) if _SEPARATOR.split(word[0])[-1] in self._name_suffixes
        ]
        if not ends:
            return None
        # A name must start the identifier, or follow punctuation (`tools.`) or a host's prefix (`mcp__github__`).
        for start in (0, *(separator.end() for separator in _SEPARATOR.finditer(identifier))):
            prefix = identifier[:start]
            if not prefix or prefix[-1] in "./:" or self._is_host_prefix(prefix):
                for end in reversed(ends):
                    if (name := identifier[start:end]) in self._parameters_by_tool:
                        is_unambiguous = _ORDINARY_WORD.fullmatch(name) is None or self._is_host_prefix(prefix)
                        return _PrefixedName(name, prefix, is_unambiguous)
        return None

    def _compile_parameter_pattern(self, tool: str) -> re.Pattern[str] | None:
        """Return a pattern for the parameters of `tool` as whole words, or `None` if there are none to search for."""
        names = (re.escape(name) for name in self._parameters_by_tool[tool] if _WORD.fullmatch(name))
        # The lookbehind follows the name, because `re` skips ahead quickly only if a pattern starts with literals.
        alternation = "|".join(rf"{name}(?<![\w-]{name})" for name in names)
        return re.compile(rf"(?:{alternation})(?![\w-])", re.ASCII) if alternation else None

    def _is_host_prefix(self, prefix: str) -> bool:
        """Return whether `prefix` is one that a host adds to tool names, such as `mcp__github__` or a server name.

        The prefixes of `test_get_issue` and `re.search` are not: those are unrelated identifiers.
        """
        last_segment = re.split(r"[./:](?=.)", prefix)[-1].lower()  # `github__` in `tools.github__`
        has_host_syntax = bool(re.search(r"[^_]__+$|^mcp[-_].*[-_]$", last_segment))  # `github__` or `mcp_github_`
        return has_host_syntax or normalize_server_name(last_segment) in self._servers


def normalize_server_name(name: str) -> str:
    """Return `name` in lower case with one `_` between words, because hosts replace punctuation in a tool's prefix."""
    return "_".join(re.findall(r"[^\W_]+", name.lower()))


def _iter_identifiers(text: str, offsets: list[int]) -> Iterator[re.Match[str]]:
    """Yield each identifier of `text` that contains one of the ascending `offsets`, and any just before it."""
    end = 0
    for offset in offsets:
        if offset >= end:
            # Search from the start of the run of name characters that contains `offset`.
            search_start = max(end, offset - 2 * _MAX_IDENTIFIER_LENGTH)
            search_start += len(text[search_start:offset].rstrip(_IDENTIFIER_CHARACTERS))
            while end <= offset and (match := _IDENTIFIER.search(text, search_start)):
                search_start = end = match.end()
                yield match


def _get_context_span(text: str, matches: list[_ToolMatch], index: int) -> tuple[int, int]:
    """Return the start and end offsets of the `text` around `matches[index]`, excluding other tools' lines."""
    offset, line, tool, _ = matches[index]
    lines_before = _CONTEXT_LINES_BEFORE
    lines_after = _CONTEXT_LINES_AFTER
    for adjacent in matches[max(0, index - 1) : index + 2]:
        if adjacent.tool == tool:
            continue
        if 0 < line - adjacent.line <= _CONTEXT_LINES_AFTER:
            lines_before = 0  # The preceding lines are in the previous tool's context.
        elif adjacent.line > line:
            lines_after = min(lines_after, adjacent.line - line - 1)
    preceding_lines = text[max(0, offset - _MAX_CONTEXT_LENGTH) : offset].rsplit("\n", lines_before + 1)
    following_lines = text[offset : offset + _MAX_CONTEXT_LENGTH].split("\n", lines_after + 1)
    start = offset - len("\n".join(preceding_lines[-lines_before - 1 :]))
    return start, offset + len("\n".join(following_lines[: lines_after + 1]))


def _find_parameters(text: str, start: int, end: int, pattern: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """Yield `(offset, name)` for each parameter name that `pattern` matches in `text[start:end]`.

    A name that is also an ordinary word, such as `query`, counts only if it is quoted or followed by `=` or `:`.
    """
    for word in pattern.finditer(text, start, end):
        if (
            _is_quoted(text, *word.span())
            or _ASSIGNMENT.match(text, word.end())
            or not _ORDINARY_WORD.fullmatch(word[0])
        ):
            yield word.start(), word[0]


def _is_quoted_or_yaml_item(text: str, start: int, end: int) -> bool:
    return _is_quoted(text, start, end) or _is_yaml_item(text, start, end)


def _is_yaml_item(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` is a whole unquoted item of a YAML list, or the value of a `tool` key."""
    if not (item_end := _YAML_ITEM_END.match(text, end)):
        return False
    line_start = text[max(0, start - _MAX_IDENTIFIER_LENGTH) : start].rpartition("\n")[2]
    item_start = _YAML_ITEM_START.fullmatch(line_start)
    # In `- search, then read`, the comma shows that the word is prose and not the whole item.
    return item_start is not None and not (item_start["block"] and item_end["inline"])


def _is_quoted(text: str, start: int, end: int) -> bool:
    search_start = max(0, start - len("<code>"))  # The longest opening quote.
    return bool(_CLOSING_QUOTE.match(text, end) and _OPENING_QUOTE.search(text, search_start, start))
