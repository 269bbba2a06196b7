"""Notices in structured data: `_meta`, annotations and schema keywords.

A flagged object is a JSON object that declares a deprecation, such as `{"deprecated": true, "replacement": "find"}`.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import lru_cache
from itertools import islice

from mcp_client_compat._deprecation.dates import parse_date
from mcp_client_compat._deprecation.notice import MAX_MESSAGE_LENGTH, Notice, combine_notices
from mcp_client_compat._deprecation.notice_details import add_replacement_and_removal
from mcp_client_compat._deprecation.patterns import NAME
from mcp_client_compat._deprecation.scope import NoticeScope
from mcp_client_compat._protocol.wire import Json, as_array, as_object, as_text
from mcp_client_compat._utils.text import escape_and_truncate

FALSE_STRINGS = ("", "false", "no", "none", "null", "0")

# All keys are in the form that `normalize_key` returns.
_FLAG_KEYS = ("deprecated", "isdeprecated", "deprecation", "obsolete")
_STATE_KEYS = ("status", "state", "lifecycle", "stability", "stage", "tags")
_MESSAGE_KEYS = (
    "deprecationmessage",
    "deprecationnotice",
    "deprecationwarning",
    "deprecationreason",
    "deprecatedmessage",
)
_GENERIC_MESSAGE_KEYS = (
    "message",
    "reason",
    "note",
    "notice",
    "warning",
    "description",
    "hint",
    "suggestion",
    "detail",
)
_REPLACEMENT_KEYS = (
    *("replacement", "replacedby", "replacewith", "replacementtool", "useinstead", "use", "successor"),
    *("supersededby", "alternative", "alternatives", "migrateto", "newtool", "deprecatedby", "infavorof"),
    *("renamedto", "newname", "suggestedtool"),
)
_SUNSET_KEYS = ("sunset", "sunsetdate", "sunsetat", "sunseton", "eol", "endoflife")
_REMOVAL_KEYS = (
    *("removal", "removaldate", "removalversion", "removedin", "removein", "removedon", "removeon", "removedat"),
    *("removeat", "removeafter", "removedafter", "removeby", "sunsetversion", "until"),
)
_IMPLICIT_FLAG_KEYS = (*_MESSAGE_KEYS, "deprecatedsince", "replacedby", "supersededby")
_ALL_FLAGGING_KEYS = frozenset({*_FLAG_KEYS, *_STATE_KEYS, *_IMPLICIT_FLAG_KEYS, *_SUNSET_KEYS})

_MAX_KEY_COUNT = 200
_MAX_KEY_LENGTH = 100
_MAX_MESSAGE_FIELD_LENGTH = 1000
_MAX_REPLACEMENT_FIELD_LENGTH = 200


def parse_field_notices(data: object, scope: NoticeScope, source: str, *, max_depth: int = 2) -> list[Notice]:
    """Return the notices about `scope.default_subject` in `data`, searching `max_depth` levels of nested objects."""
    return [build_notice(fields, scope, source) for fields in find_flagged_objects(data, max_depth)] if data else []


def find_flagged_objects(data: object, max_depth: int = 2) -> Iterator[Json]:
    """Yield each object in `data` that flags a deprecation, with its keys normalized.

    If `data` has no flag itself, `max_depth` levels of nested objects are searched, because vendors use them as
    namespaces. An explicitly false flag, such as `"deprecated": false`, stops the search.
    """
    fields = normalize_keys(data)
    if _is_flagged(fields):
        yield fields
    elif max_depth and fields.keys().isdisjoint(_FLAG_KEYS):
        for value in fields.values():
            if isinstance(value, dict):
                yield from find_flagged_objects(value, max_depth - 1)


def build_notice(fields: Json, scope: NoticeScope, source: str) -> Notice:
    """Return the notice about `scope.default_subject` in `fields`, a flagged object with normalized keys."""
    # Move the members of a nested object, as in `{"deprecation": {"sunset": ...}}`, to the top level.
    for key in (*_FLAG_KEYS, *_MESSAGE_KEYS):
        fields = {**fields, **normalize_keys(fields.get(key))}
    message = _find_message(fields)
    sunset, removed_in = _parse_removal(fields)
    notice = replace(
        scope.default_subject,
        replacement=_parse_replacement(fields, scope),
        sunset=sunset,
        removed_in=removed_in,
        source=source,
        message=escape_and_truncate(message, MAX_MESSAGE_LENGTH) or None,
    )
    return combine_notices(notice, add_replacement_and_removal(scope.default_subject, message, scope))


@lru_cache(maxsize=4096)
def normalize_key(key: str) -> str:
    """Return `key` in lowercase, without a vendor prefix, an "x-" prefix or separators."""
    unprefixed_key = re.split(r"[/.:]", key[-_MAX_KEY_LENGTH:].lower())[-1]
    return re.sub(r"^x[-_](?:mcp[-_])?|[-_]", "", unprefixed_key)


def normalize_keys(data: object) -> Json:
    """Return a copy of `data` with `normalize_key` applied to its keys, or `{}` if it is not an object."""
    return {normalize_key(key): value for key, value in islice(as_object(data).items(), _MAX_KEY_COUNT)}


def _is_flagged(fields: Json) -> bool:
    if _ALL_FLAGGING_KEYS.isdisjoint(fields):
        return False
    flags = [fields[key] for key in _FLAG_KEYS if key in fields]
    return _is_truthy_flag(flags[0]) if flags else _has_implicit_flag(fields)


def _is_truthy_flag(flag: object) -> bool:
    if isinstance(flag, dict):
        nested_fields = normalize_keys(flag)
        return bool(flag) and all(nested_fields.get(key) is not False for key in _FLAG_KEYS)
    return flag is True or as_text(flag).strip().lower() not in FALSE_STRINGS


def _has_implicit_flag(fields: Json) -> bool:
    """Return whether a state, a message or a sunset date in `fields` implies a deprecation."""
    states = (state for key in _STATE_KEYS for state in as_array(fields.get(key)) or [fields.get(key)])
    if any(as_text(state).lower() in ("deprecated", "obsolete") for state in states):
        return True
    if any(as_text(fields.get(key)) for key in _IMPLICIT_FLAG_KEYS):
        return True
    # In an object that also has a "sunrise" key, "sunset" is a time of day and not a removal date.
    return "sunrise" not in fields and any(parse_date(as_text(fields.get(key))) for key in _SUNSET_KEYS)


def _find_message(fields: Json) -> str:
    """Return the first message field that holds prose rather than a single token, such as "true"."""
    keys = (*_MESSAGE_KEYS, *_FLAG_KEYS, *_GENERIC_MESSAGE_KEYS)
    texts = (as_text(fields.get(key))[:_MAX_MESSAGE_FIELD_LENGTH] for key in keys)
    return next((text for text in texts if " " in text or not text.isascii()), "")


def _parse_removal(fields: Json) -> tuple[date | None, str | None]:
    """Return the earliest removal date and the first removal version in `fields`."""
    values = (fields.get(key) for key in (*_SUNSET_KEYS, *_REMOVAL_KEYS))
    texts = [str(value) for value in values if isinstance(value, str | int | float)]
    versions = (re.fullmatch(r"v?(\d{1,4}(?:\.[\dx]+)*)", text) for text in texts if not parse_date(text))
    sunset = min(filter(None, map(parse_date, texts)), default=None)
    return sunset, next((version[1] for version in versions if version), None)


def _parse_replacement(fields: Json, scope: NoticeScope) -> str | None:
    """Return the replacement in `fields`. Its value may be a name, a phrase, an object or an array of those."""
    for key in _REPLACEMENT_KEYS:
        items = as_array(fields.get(key))
        value = items[0] if items else fields.get(key)
        value = as_object(value).get("name") or as_object(value).get("tool") or value
        text = as_text(value)[:_MAX_REPLACEMENT_FIELD_LENGTH]
        # A name or URI, optionally followed by a parenthetical: "`find` (since 2.0)". Other text is parsed as prose.
        if name := re.fullmatch(rf"`?({NAME}|\w+://\S+)`?(?:\s*\(.*)?", text):
            return scope.resolve_replacement(name[1], scope.default_subject) or name[1]
        if text:
            return add_replacement_and_removal(scope.default_subject, f"use {text}", scope).replacement
    return None
