"""Date parsing for notices. Every format requires a four-digit year, so a version number never parses as a date."""

import re
from collections.abc import Iterator
from datetime import date
from functools import cache

from mcp_client_compat._deprecation.languages import LANGUAGES, iter_phrases
from mcp_client_compat._deprecation.patterns import LETTER, LazyPattern, to_lowercase

DATE_MASK = "#"
"""The character that replaces each character of a date in masked text."""

_MAX_DATE_TEXT_LENGTH = 100
_YEAR = r"(?P<year>(?:19|2\d)\d\d)"
_DAY = r"(?P<day>\d\d?)"
_MONTH = r"(?P<month>\d\d?)"
_NAMED_MONTH = r"(?P<month>[^\W\d_]{3,10})\.?"
_DATE_SEPARATOR = r"\s+(?:(?:de|del|of)\s+)?"

# In priority order: a span that one format matches is masked for the formats after it.
_DATE_FORMATS = (
    rf"{_YEAR}[-/]{_MONTH}[-/]{_DAY}(?:t[\d:.]+z?)?",
    rf"{_YEAR}\.(?P<month>\d\d)\.(?P<day>\d\d)",
    rf"{_YEAR}\s*[年년]\s*{_MONTH}\s*[月월](?:\s*{_DAY}\s*[日号일])?",
    rf"{_DAY}\.{_MONTH}\.{_YEAR}",
    rf"(?P<first>\d\d?)[/-](?P<second>\d\d?)[/-]{_YEAR}",
    rf"{_DAY}(?:st|nd|rd|th|er|º|\.)?(?:{_DATE_SEPARATOR}|-){_NAMED_MONTH},?(?:{_DATE_SEPARATOR}|-){_YEAR}",
    rf"{_NAMED_MONTH}\s+{_DAY}(?:st|nd|rd|th)?,?\s+{_YEAR}",
    rf"{_NAMED_MONTH},?{_DATE_SEPARATOR}{_YEAR}",
    rf"q(?P<quarter>[1-4])(?:{_DATE_SEPARATOR}|[-/]){_YEAR}",
    rf"{_YEAR}[\s年-]*[q第]\s*(?P<quarter>[1-4一二三四])(?:\s*季度|四半期)?",
    rf"{_YEAR}-(?P<month>\d\d)",
    rf"(?P<month>\d\d)/{_YEAR}",
)
_DATE_PATTERNS = tuple(LazyPattern(rf"(?<!{LETTER}){date_format}(?!\d)") for date_format in _DATE_FORMATS)


def find_dates(lowercase_text: str) -> Iterator[tuple[int, int, date | None]]:
    """Yield the start index, end index and value of each date. The value is `None` if ambiguous or invalid."""
    if not re.search(_YEAR, lowercase_text):
        return
    for pattern in _DATE_PATTERNS:
        for match in pattern.finditer(lowercase_text):
            month = match.groupdict().get("month", "1")
            if month.isdecimal() or month in _get_month_numbers():
                yield match.start(), match.end(), _build_date(match.groupdict())
                lowercase_text = mask_span(lowercase_text, *match.span())


def parse_date(text: str) -> date | None:
    """Return a date in the first `_MAX_DATE_TEXT_LENGTH` characters of `text`, or `None` if there is no valid one."""
    return next((value for _, _, value in find_dates(to_lowercase(text[:_MAX_DATE_TEXT_LENGTH]))), None)


def mask_span(text: str, start: int, end: int, mask: str = DATE_MASK) -> str:
    """Return `text` with each character from `start` to `end` replaced by `mask`, which preserves all indexes."""
    return text[:start] + mask * (end - start) + text[end:]


@cache
def _get_month_numbers() -> dict[str, int]:
    return {
        month_name: number
        for language in LANGUAGES
        for number, variants in enumerate(iter_phrases(language, "month_names"), 1)
        for month_name in variants.split("/")
    }


def _build_date(groups: dict[str, str]) -> date | None:
    """Return the date in the `groups` of a match. A month or a quarter resolves to its first day."""
    if quarter := groups.get("quarter"):
        quarter_index = "1234一二三四".index(quarter) % 4
        month = quarter_index * 3 + 1
        day = 1
    elif "first" in groups:
        month, day = sorted((int(groups["first"]), int(groups["second"])))
        if month != day and day <= 12:  # Ambiguous: 03/04/2027 is in March or April, depending on the locale.
            return None
    else:
        month = _get_month_numbers().get(groups["month"]) or int(groups["month"])
        day = int(groups.get("day") or 1)
    try:
        return date(int(groups["year"]), month, day)
    except ValueError:
        return None
