"""Notices in the result or error of a tool call.

A result is mostly third-party content, such as files, pages, logs and records. A notice is therefore accepted only if
it clearly refers to the called tool, a passed argument or the server. Only the edges (the first and last characters)
of the text and the top-level keys are parsed.

A diagnostic is a JSON member that describes the call rather than the returned data, such as "warning" or "error".
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from itertools import chain, islice
from typing import NamedTuple

from mcp_client_compat._deprecation.fields import (
    build_notice,
    find_flagged_objects,
    normalize_key,
    normalize_keys,
    parse_field_notices,
)
from mcp_client_compat._deprecation.languages import LANGUAGES, iter_phrases
from mcp_client_compat._deprecation.markers import find_marker_phrases, split_ascii_words
from mcp_client_compat._deprecation.notice import Notice, Subject, combine_notices
from mcp_client_compat._deprecation.patterns import get_phrase_pattern
from mcp_client_compat._deprecation.prose import ProseNotice, parse_prose
from mcp_client_compat._deprecation.scope import NoticeScope
from mcp_client_compat._protocol.wire import SERVER_INFO_KEY, Json, as_array, as_object, as_text, encode_json

_EDGE_LENGTH = 400
_EDGE_KEY_COUNT = 24
_MAX_MESSAGE_COUNT = 8
_DEFAULT_META_KEYS = {SERVER_INFO_KEY}  # The SDKs add this key to every result of the stateless protocol.
_DIAGNOSTIC_KEY = re.compile(
    r"deprecat|^meta$|^code$|(?:warning|notice|note|message|error|detail|reason|hint|migration)s?$"
)
_REMOVAL_CODE = re.compile(r"tool_(?:removed|deprecated|retired|renamed)|(?:removed|deprecated)_tool", re.IGNORECASE)
_SDK_ERROR_PREFIX = re.compile(r"^(?:MCP error -?\d+: |Error (?:executing|calling) tool \S+ )+")
_PARAMETER_KEYS = ("parameter", "param", "argument")
_ERROR_DETAIL_KEYS = ("details", "detail", "error", "migration")
_SUCCESSOR_KEYS = ("replacement", "replacementtool", "successor", "renamedto", "newname")
_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*[\[{"])')
_JSON_KEY = re.compile(r'"([\w-]{1,40})"\s*:\s*')
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
# A call with such a parameter returns external content, which may contain notices about other software.
_CONTENT_PARAMETER = re.compile(r"path|file|url|uri|command|cmd|argv|script|code|sql", re.IGNORECASE)
_TOOL_NOUN = re.compile(r"tool|工具|ツール|도구|werkzeug|outil|herramienta|ferramenta|инструмент")
_URL_OR_EMAIL = re.compile(r"://|@\D")
# The start of a numbered line, a list item, a source comment or a `file:` prefix from grep.
_QUOTED_CONTENT_LINE = re.compile(r"\s*(?:\d+[.):]|[-*+] |//|/\*|[a-z][\w./-]*:)")


class _TextEdge(NamedTuple):
    """The start or the end of a text block, or the whole of a short one."""

    text: str
    is_start: bool
    is_json: bool


def parse_result_notices(result: Json, arguments: Json, make_scope: Callable[[], NoticeScope]) -> list[Notice]:
    """Return the notices in the `result` of a call with `arguments`.

    This runs for every call, so `make_scope` is called only for the rare result that may contain a notice.
    """
    meta = result.get("_meta")
    flagged_objects = list(find_flagged_objects(meta)) if meta and as_object(meta).keys() != _DEFAULT_META_KEYS else []
    objects_with_diagnostics = [
        members
        for data in (meta, result.get("structuredContent"))
        if data and (members := _get_members_if_diagnostic(data))
    ]
    edges = _find_edges_with_markers(result.get("content"))
    if not (flagged_objects or objects_with_diagnostics or edges):
        return []

    scope = make_scope()
    notices = [build_notice(fields, scope, "result_meta") for fields in flagged_objects]
    for members in objects_with_diagnostics:
        notices += _parse_diagnostics(members, arguments, scope)
    for edge in edges:
        notices += _parse_edge(edge, arguments, scope)
    return _redact_notices(notices, arguments, scope)


def parse_error_notices(error: Json, arguments: Json, scope: NoticeScope) -> list[Notice]:
    """Return the notices in the JSON-RPC `error` of a call with `arguments`.

    The error's `data` may be a notice itself, or supply the replacement or removal date for a notice in `message`.
    """
    data = error.get("data")
    fields = _flatten_error_data(data)
    data_notice = build_notice(fields, scope, "result") if fields else scope.default_subject
    has_listed_replacement = data_notice.replacement in scope.listed_names.names
    message = as_text(error.get("message"))[:_EDGE_LENGTH]
    if has_listed_replacement:
        message += f"\nUse {data_notice.replacement}."  # This confirms a weak marker, as in "Tool removed".
    notices = [
        *parse_field_notices(data, scope, "result", max_depth=0),
        *_parse_text(message, arguments, scope),
        *_parse_diagnostics(_get_members_if_diagnostic(fields), arguments, scope),
    ]
    # An error may name another tool merely as a way to recover. Without a marker, that name implies a deprecation
    # only if the called tool is no longer listed and the name is under a key such as "successor" rather than
    # "alternative".
    is_unlisted = scope.default_subject.tool not in scope.listed_names.names
    if has_listed_replacement and is_unlisted and not fields.keys().isdisjoint(_SUCCESSOR_KEYS):
        notices.append(data_notice)
    # If all notices have one subject, the replacement and the removal date in `data` belong to it.
    if fields and len({notice.key for notice in notices}) == 1:
        data_notice = build_notice(fields, replace(scope, default_subject=notices[0]), "result")
        notices = [combine_notices(notice, data_notice) for notice in notices]
    return _redact_notices(notices, arguments, scope)


def _flatten_error_data(data: object) -> Json:
    """Return the members of an error's `data` and of its detail objects, with normalized keys."""
    if isinstance(data, str):
        return {"message": data}
    fields = normalize_keys(data)
    for key in _ERROR_DETAIL_KEYS:
        fields = normalize_keys(fields.get(key)) | fields
    return fields


def _redact_notices(notices: list[Notice], arguments: Json, scope: NoticeScope) -> list[Notice]:
    """Return `notices` with generated messages, and without any replacement that may be user data.

    A notice is stored and logged again for other users' calls, so it must not keep data from one user's result.
    """
    encoded_arguments = encode_json(list(arguments.values())).decode() if notices else ""
    redacted_notices = []
    for notice in notices:
        if notice.replacement is not None and _may_be_user_data(notice.replacement, encoded_arguments, scope):
            notice = replace(notice, replacement=None)
        redacted_notices.append(replace(notice, message=notice.describe()))
    return redacted_notices


def _may_be_user_data(name: str, encoded_arguments: str, scope: NoticeScope) -> bool:
    is_declared = name in scope.listed_names.names or name in scope.parameter_paths
    return not is_declared and (name in encoded_arguments or _URL_OR_EMAIL.search(name) is not None)


def _find_edges_with_markers(content: object) -> list[_TextEdge]:
    """Return the start and the end of the first and last text block of `content`, where they may contain a marker."""
    blocks = as_array(content)
    edges = []
    for block in blocks if len(blocks) <= 2 else (blocks[0], blocks[-1]):
        if isinstance(block, dict) and isinstance(text := block.get("text"), str):
            for edge in (text,) if len(text) <= 2 * _EDGE_LENGTH else (text[:_EDGE_LENGTH], text[-_EDGE_LENGTH:]):
                # "eprecat" matches "deprecat" and "Deprecat", also inside a JSON key such as "deprecationWarning".
                if "eprecat" in edge or find_marker_phrases(edge):
                    is_json = _JSON_START.match(text, 0, 100) is not None
                    edges.append(_TextEdge(edge, is_start=text.startswith(edge), is_json=is_json))
    return edges


def _parse_edge(edge: _TextEdge, arguments: Json, scope: NoticeScope) -> Iterator[Notice]:
    text = edge.text
    if edge.is_json:
        yield from _parse_diagnostics(_get_members_if_diagnostic(_parse_top_level_members(edge)), arguments, scope)
        text = text.rpartition("}")[2]  # Some servers append a plain-text warning to JSON.
    yield from _parse_text(text, arguments, scope)


def _parse_top_level_members(edge: _TextEdge) -> Json:
    """Return the top-level members that are complete in `edge`, a fragment of a JSON document."""
    members = {}
    for key in _JSON_KEY.finditer(edge.text):
        # Count the unbalanced brackets outside strings, between the key and the start or the end of the document.
        outer_text = edge.text[: key.start()] if edge.is_start else edge.text[key.start() :]
        structure = _JSON_STRING.sub("", outer_text)
        depth = sum(map(structure.count, "{[")) - sum(map(structure.count, "}]"))
        if depth == (1 if edge.is_start else -1):
            with suppress(ValueError):
                members[key[1]] = json.JSONDecoder().raw_decode(edge.text, key.end())[0]
    return members


@lru_cache(maxsize=4096)
def _is_diagnostic_key(key: str) -> bool:
    """Return whether servers use `key` for a diagnostic, such as "warning", rather than for returned data."""
    return _DIAGNOSTIC_KEY.search(normalize_key(key)) is not None


def _get_members_if_diagnostic(data: object) -> Json:
    """Return the members of the object `data` if any has a diagnostic key, such as "warning". Otherwise return `{}`.

    Only the first and last `_EDGE_KEY_COUNT` members are considered.
    """
    if not isinstance(data, dict):
        return {}
    if len(data) > 2 * _EDGE_KEY_COUNT:
        data = dict(chain(islice(data.items(), _EDGE_KEY_COUNT), islice(reversed(data.items()), _EDGE_KEY_COUNT)))
    return data if any(map(_is_diagnostic_key, data)) else {}


def _parse_diagnostics(members: Json, arguments: Json, scope: NoticeScope) -> Iterator[Notice]:
    """Yield the prose and structured notices under the diagnostic keys of `members`."""
    for key in filter(_is_diagnostic_key, members):
        messages = _extract_messages(members[key])
        prose_notices = [notice for message in messages for notice in _parse_text(message, arguments, scope)]
        yield from prose_notices
        if all(notice.subject == "tool" for notice in prose_notices):
            yield from _parse_structured_diagnostic(
                key, members, arguments, scope, has_prose_notice=bool(prose_notices)
            )


def _parse_structured_diagnostic(
    key: str, members: Json, arguments: Json, scope: NoticeScope, *, has_prose_notice: bool
) -> list[Notice]:
    """Return the notice that `members[key]` flags, with the replacement and removal in its sibling members."""
    value = members[key]
    if key == "_meta":
        return parse_field_notices(value, scope, "result")
    if _REMOVAL_CODE.fullmatch(as_text(value)):
        return [build_notice(normalize_keys(members), scope, "result")]
    is_flagged = has_prose_notice or ("deprecat" in key.lower() and any(find_flagged_objects({"deprecated": value})))
    if not is_flagged:
        return []
    subject = _find_named_parameter(value, arguments, scope) or scope.default_subject
    fields = normalize_keys({**members, "deprecated": value})
    if key == "error":  # A JSON-RPC error object inside a result.
        fields = _flatten_error_data(as_object(value).get("data")) | fields
    notice = build_notice(fields, replace(scope, default_subject=subject), "result")
    return [notice] if has_prose_notice or _is_call_metadata(key, value, notice, scope) else []


def _find_named_parameter(diagnostic: object, arguments: Json, scope: NoticeScope) -> Subject | None:
    """Return the passed parameter that `diagnostic` names in a member such as "parameter"."""
    names = (as_text(normalize_keys(diagnostic).get(key)) for key in _PARAMETER_KEYS)
    return next((Notice("parameter", scope.default_subject.tool, name) for name in names if name in arguments), None)


def _is_call_metadata(key: str, value: object, notice: Notice, scope: NoticeScope) -> bool:
    """Return whether the flag under `key` applies to the call, rather than to a returned record.

    It does if `key` starts with an underscore, or if `notice` names a passed parameter or a listed replacement.
    """
    is_underscore_prefixed_flag = key.startswith("_") and not isinstance(value, str)
    return is_underscore_prefixed_flag or notice.parameter is not None or notice.replacement in scope.listed_names.names


def _extract_messages(diagnostic: object) -> list[str]:
    """Return the messages in `diagnostic`: a string, an object with a "message", or an array of either."""
    items = as_array(diagnostic)[:_MAX_MESSAGE_COUNT] or [diagnostic]
    return [as_text(as_object(item).get("message", item))[:_EDGE_LENGTH] for item in items]


def _parse_text(text: str, arguments: Json, scope: NoticeScope) -> Iterator[Notice]:
    """Yield the prose notices in `text` that are about the call."""
    if not _may_refer_to_call(text, arguments, scope):
        return
    for prose_notice in parse_prose(_SDK_ERROR_PREFIX.sub("", text), scope, "result"):
        if _is_about_call(prose_notice, arguments, scope):
            yield prose_notice.notice


@cache
def _get_server_nouns() -> frozenset[bytes]:
    nouns = (phrase for language in LANGUAGES for phrase in iter_phrases(language, "server_nouns"))
    return frozenset(split_ascii_words(" ".join(["mcp sse", *nouns])))


def _may_refer_to_call(text: str, arguments: Json, scope: NoticeScope) -> bool:
    """Return whether `text` has any word that `_is_about_call` requires.

    This prefilter skips the parser for the many results that contain "deprecated" but no such word.
    """
    if not text.isascii() or _TOOL_NOUN.search(text.lower()):
        return True
    words = split_ascii_words(text)
    if not (scope.listed_names.reference_words.isdisjoint(words) and _get_server_nouns().isdisjoint(words)):
        return True
    return any(name in text for name in (scope.default_subject.tool or "", *arguments))


def _is_about_call(prose_notice: ProseNotice, arguments: Json, scope: NoticeScope) -> bool:
    """Return whether `prose_notice` is about the called tool, a passed argument or the server."""
    notice = prose_notice.notice
    if _is_quoted_content(prose_notice.line_prefix):
        return False
    if notice.parameter is not None:
        return notice.parameter in arguments and (
            prose_notice.is_explicit or notice.replacement in scope.parameter_paths
        )
    returns_external_content = any(map(_CONTENT_PARAMETER.search, arguments))
    if notice.subject == "server":
        return not returns_external_content
    return notice.tool == scope.default_subject.tool and _is_about_called_tool(
        prose_notice, scope, returns_external_content=returns_external_content
    )


def _is_quoted_content(line_prefix: str) -> bool:
    """Return whether `line_prefix` looks like a line quoted from a file or a list, such as "12: " or "- ".

    A label such as "warning:" is not quoted content.
    """
    if not _QUOTED_CONTENT_LINE.match(line_prefix):
        return False
    return not get_phrase_pattern("stop_words").match(line_prefix.lstrip())


def _is_about_called_tool(prose_notice: ProseNotice, scope: NoticeScope, *, returns_external_content: bool) -> bool:
    notice = prose_notice.notice
    # The weaker the link to this server, the more is required: a listed replacement is the strongest link, then the
    # tool's own name, then only a word such as "tool".
    if notice.replacement in scope.listed_names.names:
        return prose_notice.is_explicit or not returns_external_content
    if notice.tool and notice.tool in prose_notice.sentence:
        return prose_notice.is_explicit
    has_tool_noun = _TOOL_NOUN.search(prose_notice.sentence.lower()) is not None
    return prose_notice.is_explicit and has_tool_noun and not returns_external_content
