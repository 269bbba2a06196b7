"""Format adapter drafts as TOML, and merge them into the settings file."""

import os
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import tomlkit

from mcp_client_compat._config.settings_file import SettingsFile
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.wire import Json, as_object
from mcp_client_compat._tooling.adapter_drafts import ToolDraft
from mcp_client_compat._utils.escaping import escape_output
from mcp_client_compat._utils.files import lock_files, write_atomically
from mcp_client_compat._utils.text import escape_and_truncate

_MAX_COMMENTS = 8
_MAX_LOCATIONS = 5
_BYTE_ORDER_MARK = "\ufeff"


def format_draft(draft: ToolDraft, key_prefix: Sequence[str] = ()) -> str:
    """Return the table of `draft` under `key_prefix`, commented out unless it is active."""
    issues = draft.candidates[0].review_issues if draft.candidates and not draft.is_active else []
    comments = [*_truncate(issues), *_truncate(draft.notes)]
    comments += [f"Used at {location}." for location in (draft.locations or ())[:_MAX_LOCATIONS]]
    if not draft.is_active:
        comments += [
            f"Alternative: {format_inline_table(candidate.adapter_table)}" for candidate in draft.candidates[1:]
        ]
    table_lines = [f"[{tomlkit.key([*key_prefix, *draft.key_path]).as_string()}]", *format_fields(draft.adapter_table)]
    lines = [f"# {escape_and_truncate(comment, 500)}" for comment in comments]
    lines += [line if draft.is_active else f"# {line}" for line in table_lines]
    return escape_output("".join(f"{line}\n" for line in lines))


def format_fields(table: Json) -> list[str]:
    """Return a `key = value` line for each field of `table`."""
    return [f"{tomlkit.key(key).as_string()} = {_format_value(value)}" for key, value in table.items()]


def format_inline_table(table: Json) -> str:
    return f"{{ {', '.join(format_fields(table))} }}" if table else "{}"


def write_drafts(drafts: Iterable[ToolDraft], settings_path: Path, lock_path: Path) -> bool:
    """Apply `merge_drafts` to the file at `settings_path` under an inter-process mutex. Return whether it changed."""
    with lock_files([settings_path], "settings file"):
        content = merge_drafts(drafts, settings_path, lock_path).encode()
        if settings_path.exists() and content == settings_path.read_bytes():
            return False
        write_atomically(settings_path, content, "settings file")
        return True


def merge_drafts(drafts: Iterable[ToolDraft], settings_path: Path, lock_path: Path) -> str:
    """Return the text of the file at `settings_path` with `drafts` added. The file is not modified.

    An active draft updates the tool's table if there is one. Any other draft is appended, unless the text already has
    it. A missing file starts with `lock_path` as its `lock` setting.

    Raises:
        ConfigError: The file is invalid, or the result would be.
    """
    if settings_path.exists():
        key_prefix = SettingsFile.read(settings_path).table_path
        text = settings_path.read_bytes().decode()
    else:
        key_prefix = ()
        text = f"lock = {_format_value(Path(os.path.relpath(lock_path, settings_path.parent)).as_posix())}\n"

    # Preserve the file's line endings and byte order mark.
    newline = "\r\n" if "\r\n" in text else "\n"
    byte_order_mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    text = text.removeprefix(byte_order_mark)

    # Decide for each draft whether it updates a table in place or is appended as text.
    existing_settings = tomllib.loads(text)
    updated_tables, appended_blocks = {}, []
    for draft in drafts:
        key_path = (*key_prefix, *draft.key_path)
        block = format_draft(draft, key_prefix).replace("\n", newline)
        if draft.accepted_index is not None:  # Remove the commented-out table that an earlier run appended.
            inactive_block = format_draft(replace(draft, accepted_index=None), key_prefix)
            text = text.replace(f"\n{inactive_block}".replace("\n", newline), "")
        existing_table = reduce(lambda table, key: as_object(table.get(key)), key_path, existing_settings)
        if draft.is_active and existing_table:
            updated_tables[key_path] = draft.adapter_table
        elif draft.is_active or block not in text:
            appended_blocks.append(newline + block)
    if updated_tables:
        text = _update_tables(text.replace(newline, "\n"), updated_tables).replace("\n", newline)
    if appended_blocks:
        text += ("" if text.endswith("\n") or not text else newline) + "".join(appended_blocks)

    # An appended table can be invalid here, for example if the file defines `adapters` as an inline table.
    try:
        SettingsFile.read(settings_path, text)
    except ConfigError as error:
        raise ConfigError(
            f"cannot add tables to {settings_path} as it is written ({error}); add them manually"
        ) from None
    return byte_order_mark + text


def _update_tables(text: str, tables: dict[tuple[str, ...], Json]) -> str:
    """Return the TOML `text` with each of `tables` at its key path. Comments and unchanged fields are preserved."""
    document = tomlkit.parse(text)
    for key_path, fields in tables.items():
        table: Any = reduce(lambda parent, key: parent[key], key_path, document)
        for key in table.keys() - fields.keys():
            del table[key]
        for key, value in fields.items():
            if key not in table or table.unwrap()[key] != value:
                table[key] = tomlkit.value(escape_output(_format_value(value)))
    return tomlkit.dumps(document)


def _truncate(comments: Sequence[str]) -> list[str]:
    """Replace the `comments` after the first `_MAX_COMMENTS` with their count, unless that saves no line."""
    omitted_count = len(comments) - _MAX_COMMENTS
    return [*comments[:_MAX_COMMENTS], f"And {omitted_count} more."] if omitted_count > 1 else list(comments)


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return format_inline_table(value)
    return f"[{', '.join(map(_format_value, value))}]" if isinstance(value, list) else tomlkit.item(value).as_string()
