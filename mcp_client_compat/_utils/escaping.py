"""Escape text so that neither a terminal nor a CI runner executes it."""

import re

# GitHub Actions executes a line that starts with `::`. It also executes `##[` anywhere in a line, as Azure Pipelines
# does `##vso[` and TeamCity `##teamcity[`. Each match ends with the character to escape.
_CI_COMMAND = re.compile(r"^[ \t\u200b]*:(?=:)|##\w*\[", re.MULTILINE)
_NOT_PRINTABLE_ASCII = re.compile(r"[^ -~\n\t]")


def _escape_character(character: str) -> str:
    code_point = ord(character)
    return f"\\u{code_point:04x}" if code_point <= 0xFFFF else f"\\U{code_point:08x}"


def escape_output(text: str, *, allowed_characters: str = "") -> str:
    """Escape the CI commands and the unprintable characters in `text`.

    Newlines, tabs and `allowed_characters` are kept. The escapes have the form `\\uXXXX`, so a string in JSON or TOML
    output keeps its value.
    """

    def escape_unprintable(match: re.Match[str]) -> str:
        character = match[0]
        is_allowed = character.isprintable() or character in allowed_characters
        return character if is_allowed else _escape_character(character)

    text = _NOT_PRINTABLE_ASCII.sub(escape_unprintable, text)
    return _CI_COMMAND.sub(lambda match: match[0][:-1] + _escape_character(match[0][-1]), text)


def escape_html_output(page: str) -> str:
    """Escape the CI commands in `page` with character references, which leaves the rendered text unchanged."""
    return _CI_COMMAND.sub(lambda match: f"{match[0][:-1]}&#{ord(match[0][-1])};", page)
