"""Application of `result_rename` and `result` to a tool's result, whose text and structured content must agree."""

import json
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any

from mcp_client_compat._adapters.json_text import format_json_like, transform_json_text
from mcp_client_compat._adapters.result_moves import SDK_WRAPPER_KEY, ResultMoves, SdkWrapperSource
from mcp_client_compat._protocol.wire import Json, as_array, as_object, format_value

DISCARDED_FIELDS_META_KEY = "mcp-client-compat/unwrapped"
"""The `_meta` key that preserves the fields that unwrapping discards, such as `total` when `data.items` becomes `data`.

Its value is a list of objects.
"""
_STRUCTURED = "structuredContent"


class _TextLayout(Enum):
    """How the text blocks of a result repeat its structured content."""

    WHOLE = auto()
    """One block is the JSON of the structured content."""
    SDK_STRING = auto()
    """One block is the string under `SDK_WRAPPER_KEY`."""
    SDK_VALUE = auto()
    """One block is the JSON of the value under `SDK_WRAPPER_KEY`."""
    SDK_ITEMS = auto()
    """Each item of the array under `SDK_WRAPPER_KEY` is a block of JSON. An empty array or null has no blocks."""
    SDK_STRING_ITEMS = auto()
    """Each string in the array under `SDK_WRAPPER_KEY` is a block."""


_ITEM_LAYOUTS = (_TextLayout.SDK_ITEMS, _TextLayout.SDK_STRING_ITEMS)


def rename_result(result: Json, result_rename: Mapping[str, str] | ResultMoves) -> Json:
    """Return the `tools/call` result with `result_rename` applied, or `result` itself if no path applies."""
    moves = result_rename if isinstance(result_rename, ResultMoves) else ResultMoves(result_rename)
    discarded_fields: list[Json] = []
    structured = result.get(_STRUCTURED)
    layout = _find_layout(result)[0] if _is_sdk_wrapper(structured) else None
    if layout not in (None, _TextLayout.WHOLE):
        adapted = _rename_in_sdk_wrapper(result, layout, moves, discarded_fields)
    else:
        renamed = None if structured is None else moves.apply(structured, discarded_fields)
        adapted = result if renamed is structured else result | {_STRUCTURED: renamed}
        # A move that wraps the root matches any JSON that lacks the old path, including unrelated text blocks. If there
        # is structured content, the text is therefore wrapped only if the structured content was wrapped too.
        if not (moves.wraps_root and structured is not None and adapted is result):
            # The text repeats the structured content, so its discarded fields are collected only if that had none.
            text_discarded_fields = [] if discarded_fields else discarded_fields
            adapted = _transform_texts(adapted, lambda document: moves.apply(document, text_discarded_fields))
    if moves.sdk_wrapper_source:
        adapted = _restore_sdk_wrapper(adapted, moves.sdk_wrapper_source)
    if adapted is result:
        return result
    if discarded_fields:
        meta = as_object(result.get("_meta"))
        restored = as_array(
            _parse_text(format_json_like(discarded_fields, "{}"))
        )  # Restores number literals from the text.
        adapted["_meta"] = meta | {
            DISCARDED_FIELDS_META_KEY: [*as_array(meta.get(DISCARDED_FIELDS_META_KEY)), *restored]
        }
    return adapted


def synchronize_result(before: Json, after: Json) -> Json:
    """Return `after` with its text and its structured content in agreement.

    If only one of the two differs from `before`, the other is updated to match it.

    Structured content that cannot be derived from the new text is removed, since a host may show it instead.
    """
    old, new = before.get(_STRUCTURED), after.get(_STRUCTURED)
    if old is None or new is None:
        return after
    layout, indexes = _find_layout(before)
    old_texts, new_texts = _get_texts(before), _get_texts(after)
    source_texts = [old_texts[index] for index in indexes] if layout else list(old_texts.values())
    is_text_kept = set(source_texts) <= set(new_texts.values())
    # The structured content changed. Rewrite the text that repeated it, unless that was edited too.
    if new != old:
        is_text_stale = is_text_kept if source_texts else not new_texts
        return _derive_text(after, layout, source_texts) if layout and is_text_stale else after
    # The structured content is unchanged. If the text was edited and no longer agrees, derive it from the text.
    if is_text_kept or _find_layout(after)[0]:
        return after
    other_texts = set(old_texts.values()).difference(source_texts)
    derived = _derive_structured([text for text in new_texts.values() if text not in other_texts], layout)
    return _remove_structured(after) if derived is None else after | {_STRUCTURED: derived}


def restrict_to_object(result: Json) -> Json:
    """Move structured content that is not an object to a text block, as protocol versions before 2026-07-28 require."""
    structured = result.get(_STRUCTURED)
    if structured is None or isinstance(structured, dict):
        return result
    content = as_array(result.get("content"))
    if not _find_layout(result | {_STRUCTURED: {SDK_WRAPPER_KEY: structured}})[1]:
        content = [*content, {"type": "text", "text": format_value(structured)}]
    return _remove_structured(result) | {"content": content}


def _rename_in_sdk_wrapper(
    result: Json, layout: _TextLayout | None, moves: ResultMoves, discarded_fields: list[Json]
) -> Json:
    """Apply `moves` to a `result` whose structured content is `{"result": value}` and whose text is `value` alone.

    Both forms are updated. Paths are relative to `value`, unless one of them starts with `SDK_WRAPPER_KEY`.
    """
    structured = result[_STRUCTURED]
    # A move of the root or of the SDK wrapper is applied to the structured content, and any other move to the text.
    # `synchronize_result` then updates the other form.
    if moves.mentions_sdk_wrapper or (moves.wraps_root and layout is not _TextLayout.SDK_STRING):
        source = structured if moves.mentions_sdk_wrapper else structured[SDK_WRAPPER_KEY]
        if (renamed := moves.apply(source, discarded_fields)) is source:
            return result
        adapted = result | {_STRUCTURED: renamed}
        if layout is _TextLayout.SDK_VALUE and not moves.mentions_sdk_wrapper:  # Preserves the number literals.
            adapted = _transform_texts(adapted, lambda document: moves.apply(document, []))
    elif layout in _ITEM_LAYOUTS:  # The root is the array, so a move of the root must not apply to an item.
        adapted = _transform_texts(result, lambda item: moves.apply([item], discarded_fields)[0])
    else:
        adapted = _transform_texts(result, lambda document: moves.apply(document, discarded_fields))
    return result if adapted is result else synchronize_result(result, adapted)


def _restore_sdk_wrapper(result: Json, source: SdkWrapperSource) -> Json:
    """Return `result` with `{"result": value}` as its structured content, or `result` itself if it has that wrapper."""
    structured = result.get(_STRUCTURED)
    if source is SdkWrapperSource.TEXT:
        if _is_sdk_wrapper(structured) and isinstance(as_object(structured)[SDK_WRAPPER_KEY], str):
            return result
        return result | {_STRUCTURED: {SDK_WRAPPER_KEY: "\n".join(_get_texts(result).values())}}
    if structured is None:
        return result
    layout, indexes = _find_layout(result)
    if (
        _is_sdk_wrapper(structured) and layout is not _TextLayout.WHOLE
    ):  # If the text has the key too, it is a real field.
        return result
    wrapped = result | {_STRUCTURED: {SDK_WRAPPER_KEY: structured}}
    if source is SdkWrapperSource.ITEMS and layout is _TextLayout.WHOLE:
        return _derive_text(wrapped, _TextLayout.SDK_ITEMS, [_get_texts(result)[indexes[0]]])
    return wrapped


def _transform_texts(result: Json, transform: Callable[[Any], Any]) -> Json:
    """Return `result` with `transform` applied to the JSON of each text block, or `result` itself if none changes."""
    content = list(as_array(result.get("content")))
    is_changed = False
    for index, text in _get_texts(result).items():
        if (transformed := transform_json_text(text, transform)) is not text:
            content[index] = content[index] | {"text": transformed}
            is_changed = True
    return result | {"content": content} if is_changed else result


def _find_layout(result: Json) -> tuple[_TextLayout | None, list[int]]:
    """Return how the text of `result` repeats its structured content, and the indexes of the blocks that do."""
    structured = result[_STRUCTURED]
    texts = _get_texts(result)
    documents = {index: _parse_text(text) for index, text in texts.items()}
    candidates = [(_TextLayout.WHOLE, documents, structured)]
    if _is_sdk_wrapper(structured):
        value = structured[SDK_WRAPPER_KEY]
        if texts and value == list(texts.values()):
            return _TextLayout.SDK_STRING_ITEMS, list(texts)
        if value == list(documents.values()) or (value is None and not texts):
            return _TextLayout.SDK_ITEMS, list(texts)
        candidates += [(_TextLayout.SDK_STRING, texts, value), (_TextLayout.SDK_VALUE, documents, value)]
    for layout, values, expected in candidates:
        if indexes := [index for index, value in values.items() if value == expected]:
            return layout, indexes[:1]
    return None, []


def _derive_text(result: Json, layout: _TextLayout, stale_texts: list[str]) -> Json:
    """Return `result` with the blocks that hold `stale_texts` replaced by its structured content."""
    values = [result[_STRUCTURED]]
    if layout is not _TextLayout.WHOLE and _is_sdk_wrapper(values[0]):
        value = values[0][SDK_WRAPPER_KEY]
        values = value if layout in _ITEM_LAYOUTS and isinstance(value, list) else [value]
    stale_set = set(stale_texts)
    stale_indexes = dict.fromkeys(index for index, text in _get_texts(result).items() if text in stale_set)
    blocks = as_array(result.get("content"))
    first_index = next(iter(stale_indexes), 0)
    template = blocks[first_index] if stale_indexes else {"type": "text", "text": "{}"}
    content = [block for index, block in enumerate(blocks) if index not in stale_indexes]
    content[first_index:first_index] = [
        template | {"text": value if isinstance(value, str) else format_json_like(value, template["text"])}
        for value in values
    ]
    return result | {"content": content}


def _derive_structured(texts: list[str], layout: _TextLayout | None) -> Any:
    """Return the structured content that `texts` repeat in `layout`, or `None` if there is none."""
    if layout is _TextLayout.SDK_ITEMS:
        return {SDK_WRAPPER_KEY: list(map(_parse_text, texts))}
    if layout is _TextLayout.SDK_STRING_ITEMS:
        return {SDK_WRAPPER_KEY: texts}
    if len(texts) != 1:
        return None
    if layout is _TextLayout.SDK_STRING:
        return {SDK_WRAPPER_KEY: texts[0]}
    document = _parse_text(texts[0])
    if layout is _TextLayout.SDK_VALUE:
        return {SDK_WRAPPER_KEY: document}
    return document if isinstance(document, dict | list) else None


def _is_sdk_wrapper(structured: object) -> bool:
    return isinstance(structured, dict) and structured.keys() == {SDK_WRAPPER_KEY}


def _get_texts(result: Json) -> dict[int, str]:
    """Return the text of each text block of `result`, by its index in `content`."""
    blocks = enumerate(map(as_object, as_array(result.get("content"))))
    return {
        index: text
        for index, block in blocks
        if block.get("type") == "text" and isinstance(text := block.get("text"), str)
    }


def _parse_text(text: str) -> Any:
    """Return the JSON value of `text`, or `text` itself if it is not JSON."""
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def _remove_structured(result: Json) -> Json:
    return {key: value for key, value in result.items() if key != _STRUCTURED}
