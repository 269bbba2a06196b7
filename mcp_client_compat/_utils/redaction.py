"""Removal of credentials from error messages."""

import html
import json
import re
from collections.abc import Iterable
from urllib.parse import parse_qsl, quote, unquote, urlsplit

_STANDARD_PATHS = ("", "/mcp", "/sse")
_NON_SECRET_SEGMENT = re.compile(r".{0,5}|[a-z]{6,7}")
"""Matches a path segment that is too short to be a token, such as "v1" or "stream"."""
_HEADER_PARAMETER = re.compile(r'="?([^\s;,"]{8,})')
"""Captures a value in a header, such as TOKEN in `lang=en; session=TOKEN`, if it is long enough to be a token."""


def redact_secrets(text: str, url: str, header_values: Iterable[str]) -> str:
    """Replace the credentials in `url` and `header_values` with "[hidden]", as error pages often echo the request."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    user_secret = parts.password or parts.username or ""  # Without a password, the user name is the token.
    secrets = {parts.query, user_secret, "" if path in _STANDARD_PATHS else path}
    secrets |= {segment for segment in path.split("/") if not _NON_SECRET_SEGMENT.fullmatch(segment)}
    secrets |= {value for _, value in parse_qsl(parts.query)}
    secrets |= {secret for value in header_values for secret in _list_header_secrets(value)}
    encodings = {encoding for secret in secrets if len(secret) >= 4 for encoding in _list_encodings(secret)}
    longest_first = sorted(encodings, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), "[hidden]", text) if encodings else text


def _list_header_secrets(value: str) -> list[str]:
    """Return a header's `value`, its last word (TOKEN in "Bearer TOKEN") and the values of its parameters."""
    return [value, value.rpartition(" ")[2], *_HEADER_PARAMETER.findall(value)]


def _list_encodings(secret: str) -> set[str]:
    """Return `secret` in each encoding in which a response may echo it."""
    json_escaped = json.dumps(secret)[1:-1]
    return {
        secret,
        unquote(secret),
        quote(secret, safe=""),
        html.escape(secret),
        json_escaped,
        json_escaped.replace("/", r"\/"),
    }
