"""Notices in the HTTP headers `Deprecation` (RFC 9745) and `Sunset` (RFC 8594), which apply to the whole endpoint."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time
from email.utils import parsedate_to_datetime

from mcp_client_compat._deprecation.dates import parse_date
from mcp_client_compat._deprecation.fields import FALSE_STRINGS
from mcp_client_compat._deprecation.notice import Notice
from mcp_client_compat._utils.text import escape_and_truncate

_LINK = re.compile(r"<([^<>\s]*)>([^<]*)")
_RELATIONS = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([\w-]+))', re.IGNORECASE)
_MAX_LINK_HEADER_LENGTH = 8_000


@dataclass(frozen=True)
class HeaderNotice:
    """A server notice with the headers' timestamps, which are more precise than the date in `Notice.sunset`."""

    notice: Notice
    deprecated_at: datetime | None
    sunset_at: datetime | None

    def get_effective_notice(self, now: datetime) -> Notice | None:
        """Return the notice that the `refuse` setting enforces at `now`. A future timestamp is not enforced."""
        if self.sunset_at and self.sunset_at <= now:
            return self.notice
        if self.deprecated_at and self.deprecated_at > now:
            return None
        return replace(self.notice, sunset=None) if self.notice.is_past_sunset(now.date()) else self.notice


def parse_header_notice(headers: Mapping[str, str]) -> HeaderNotice | None:
    """Return the notice in the response `headers`, or `None` if they declare no deprecation and no sunset."""
    deprecation = headers.get("deprecation", "").strip()
    sunset_at = _parse_timestamp(headers.get("sunset", ""))
    if deprecation.lower() in FALSE_STRINGS and sunset_at is None:
        return None
    deprecated_at = _parse_timestamp(deprecation)
    links = _parse_links(headers.get("link", ""))
    documentation_urls = dict.fromkeys(url for relation in ("deprecation", "sunset") if (url := links.get(relation)))
    sentences = [f"Deprecated as of {deprecated_at.date()}"] if deprecated_at else []
    sentences += [f"See {url}" for url in documentation_urls]
    notice = Notice(
        "server",
        replacement=links.get("successor-version"),
        sunset=sunset_at.date() if sunset_at else None,
        source="header",
        message=". ".join(sentences) or None,
    )
    return HeaderNotice(notice, deprecated_at, sunset_at)


def _parse_timestamp(text: str) -> datetime | None:
    """Return the UTC time in `text`, which may be `@` and Unix seconds, an HTTP date or another date format."""
    if re.fullmatch(r"@[0-9]{1,10}", text):
        return datetime.fromtimestamp(int(text[1:]), UTC)
    # `parsedate_to_datetime` accepts all three HTTP date formats. Many servers send ISO 8601, contrary to the RFCs.
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            timestamp = parse(text)
            return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    parsed_date = parse_date(text)
    return datetime.combine(parsed_date, time(), UTC) if parsed_date else None


def _parse_links(header: str) -> dict[str, str]:
    """Return the URLs in a `Link` header by relation. They are logged, so strip credentials, query and fragment."""
    return {
        relation: escape_and_truncate(re.sub(r"(?<=//)[^/]*@|[?#].*", "", url), 200)
        for url, parameters in _LINK.findall(header[:_MAX_LINK_HEADER_LENGTH])
        for quoted, unquoted in _RELATIONS.findall(parameters)
        for relation in (quoted or unquoted).lower().split()
    }
