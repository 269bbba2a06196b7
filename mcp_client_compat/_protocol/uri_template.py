"""Linear-time matching and expansion of URI templates (RFC 6570)."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

_EXPRESSION = re.compile(r"(\{[^{}]*\})")


class _Expansion(NamedTuple):
    """The set of strings that a template expression can expand to."""

    prefixes: tuple[str, ...]
    """An expansion starts with one of these."""
    body_pattern: re.Pattern[str]
    """The rest of an expansion is any leading substring of this pattern's match."""
    is_optional: bool


def match_template(template: str, uri: str) -> list[str] | None:
    """Return the substring of `uri` for each expression in `template`, or `None` if `uri` does not match."""
    head, *rest = _EXPRESSION.split(template)
    if not uri.startswith(head):
        return None
    # For each expression, map every index at which the literal after it can end to the expression's span in `uri`.
    span_maps: list[dict[int, tuple[int, int]]] = []
    positions: Iterable[int] = [len(head)]
    for expression, literal in zip(rest[::2], rest[1::2], strict=True):
        spans = _find_spans(_parse_expression(expression), uri, positions)
        span_maps.append(
            {end + len(literal): (start, end) for end, start in spans.items() if uri.startswith(literal, end)}
        )
        positions = sorted(span_maps[-1])
    if len(uri) not in positions:
        return None
    # Backtrack from the end of `uri` to collect the span that each expression matched.
    values = []
    position = len(uri)
    for span_map in reversed(span_maps):
        position, end = span_map[position]
        values.append(uri[position:end])
    return values[::-1]


def _find_spans(expansion: _Expansion, uri: str, starts: Iterable[int]) -> dict[int, int]:
    """Map each index in `uri` at which `expansion` can end to its start index, which is one of `starts`."""
    spans: dict[int, int] = {}
    for start in starts:
        if expansion.is_optional:
            spans.setdefault(start, start)
        for prefix in expansion.prefixes:
            body_start = start + len(prefix)
            # Skipping the indexes that an earlier start has covered keeps the running time linear.
            if body_start in spans or not uri.startswith(prefix, start):
                continue
            if body := expansion.body_pattern.match(uri, body_start):
                spans |= dict.fromkeys(range(body_start, body.end() + 1), start)
    return spans


@lru_cache(maxsize=1024)
def _parse_expression(expression: str) -> _Expansion:
    operator = expression[1]
    is_exploded = "*" in expression
    is_list = is_exploded or "," in expression
    match operator:
        case "?":  # Servers ignore a fragment and unknown query parameters.
            return _Expansion(("?", "#"), re.compile(".*"), is_optional=True)
        case "&":
            return _Expansion(("&",), re.compile("[^#]*"), is_optional=True)
        case "#":
            return _Expansion(("#",), re.compile(".*"), is_optional=False)
        case "/" | "." | ";":
            delimiters = {"/", "?", "#", operator}
            if is_list:  # The operator also separates the values: `{/a,b}` expands to `/1/2`.
                delimiters.remove(operator)
            return _Expansion((operator,), re.compile(f"[^{''.join(delimiters)}]*"), is_optional=is_exploded)
    spans_segments = operator == "+" or is_exploded  # `{path*}` is FastMCP's syntax for `{+path}`.
    return _Expansion(("",), re.compile("[^?#]*" if spans_segments else "[^/?#]*"), is_optional=False)


def count_literal_characters(template: str) -> int:
    return len(_EXPRESSION.sub("", template))


def expand_template(template: str, values: list[str]) -> str:
    """Replace the expressions in `template` with `values` in order. Missing values are empty."""
    remaining = iter(values)
    return _EXPRESSION.sub(lambda _: next(remaining, ""), template)
