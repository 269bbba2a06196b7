"""Error messages for invalid JSON and TOML that name the common causes, which are often invisible in an editor."""

import json
import tomllib
import unicodedata

# Unicode categories of spaces, format characters, quotation marks and other punctuation, such as a fullwidth comma.
_CONFUSABLE_CATEGORIES = ("Zs", "Cf", "Pi", "Pf", "Po")


def format_syntax_error(error: Exception) -> str:
    """Return the message of a parser's `error`, followed by its probable cause if one is recognized."""
    if isinstance(error, json.JSONDecodeError | tomllib.TOMLDecodeError) and (
        cause := _find_cause(error.doc, error.pos)
    ):
        return f"{error}; {cause}"
    return str(error)


def _find_cause(text: str, position: int) -> str | None:
    """Return the probable cause of a syntax error at `position`. It quotes no value, which may be a secret."""
    if not text.strip():
        return "the file is empty"
    before, after = text[:position].rpartition("\n")[2], text[position:].partition("\n")[0]
    if (before + after).lstrip().startswith("```"):
        return "remove the Markdown code fence"
    if after.startswith(("//", "/*")):
        return "this comment syntax is not allowed"
    # A curly closing quote leaves its string open, so the parser fails later on that line.
    candidates = after[:1] + "".join(char for char in before + after if char == "\N{RIGHT DOUBLE QUOTATION MARK}")
    for char in candidates:
        if not char.isascii() and unicodedata.category(char) in _CONFUSABLE_CATEGORIES:
            return f"the line has the non-ASCII character U+{ord(char):04X} ({unicodedata.name(char)})"
    return None
