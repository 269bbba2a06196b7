"""JSON in a text block, which is rewritten with its number literals, key order and formatting preserved."""

import json
import re
import secrets
from collections.abc import Callable
from typing import Any

from mcp_client_compat._protocol.wire import Json

# A number that would not survive `float` or `int` is held as a string with this prefix until it is written back.
_LITERAL_PREFIX = secrets.token_hex(16)
_LITERAL_PATTERN = re.compile(rf'"{_LITERAL_PREFIX}([^"]+)"')
_INDENT_PATTERN = re.compile(r"\s*[\[{]\r?\n([ \t]*)")
_TOKEN_PATTERN = re.compile(r'"(?:[^"\\]++|\\.)*+"|([:,] ?)')
_MAX_INTEGER_LENGTH = 100


def transform_json_text(text: str, transform: Callable[[Any], Any]) -> str:
    """Return `text` with `transform` applied to its JSON value. If `transform` returns its argument, return `text`.

    Text that is not JSON, or that has a duplicate key and so cannot be rewritten without loss, is also unchanged.
    """
    try:
        document = json.loads(text, parse_float=_parse_float, parse_int=_parse_integer, object_pairs_hook=_build_object)
        transformed = transform(document)
        return text if transformed is document else format_json_like(transformed, text)
    except ValueError, RecursionError:
        return text


def format_json_like(value: object, template: str) -> str:
    """Serialize `value` with the indentation, separators, escaping and outer whitespace of the JSON text `template`."""
    indent = match[1] if (match := _INDENT_PATTERN.match(template)) else None
    first_separator = next((token[1] for token in _TOKEN_PATTERN.finditer(template) if token[1]), "")
    is_spaced = indent is not None or first_separator.endswith(" ")
    separators = (", " if is_spaced and indent is None else ",", ": " if is_spaced else ":")
    is_escaped = template.isascii() and "\\u" in template
    text = json.dumps(value, indent=indent, separators=separators, ensure_ascii=is_escaped, default=str)
    text = _LITERAL_PATTERN.sub(r"\1", text).encode(errors="backslashreplace").decode()  # Escapes lone surrogates.
    return template.removesuffix(template.lstrip()) + text + template.removeprefix(template.rstrip())


def _parse_float(literal: str) -> float | str:
    return number if repr(number := float(literal)) == literal else _LITERAL_PREFIX + literal


def _parse_integer(literal: str) -> int | str:
    return int(literal) if len(literal) <= _MAX_INTEGER_LENGTH and literal != "-0" else _LITERAL_PREFIX + literal


def _build_object(pairs: list[tuple[str, Any]]) -> Json:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    return mapping
