"""Parsing one JSON or TOML file of an MCP host."""

import json
import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyjson5

from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.wire import Json, as_object
from mcp_client_compat._utils.syntax_errors import format_syntax_error

YAML_SUFFIXES = (".yaml", ".yml")
_COMMENT_OR_STRING = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'""", re.DOTALL)
_ESCAPE = re.compile(r"""\\(?:["'\\/bfnrtu]|(?P<invalid>.))""")


@dataclass(frozen=True, repr=False)  # No repr: `data` holds secrets.
class HostDocument:
    path: Path
    data: Json

    def get_value(self, *keys: str) -> Any:
        """Return the value at the key path `keys`, or `None`."""
        value: object = self.data
        for key in keys:
            value = as_object(value).get(key)
        return value

    def get_array(self, *keys: str, item_type: type = str) -> list[Any]:
        """Return the array at `keys`, or an empty one. Raise `ConfigError` for any other value.

        A malformed value may be a deny rule, so ignoring it could allow a tool that the user meant to deny.
        """
        if (value := self.get_value(*keys)) is None:
            return []
        if not isinstance(value, list) or not all(isinstance(item, item_type) for item in value):
            expected = "strings" if item_type is str else "objects"
            raise ConfigError(f'{self.path}: "{".".join(keys)}" must be an array of {expected}')
        return value


class PolicyVariable(NamedTuple):
    """An environment variable that holds JSON: the value of the top-level `key`, or else a whole document."""

    name: str
    key: str | None = None

    def read_document(self) -> HostDocument:
        path = Path(f"${self.name}")
        data = read_document(path, "the environment variable", os.fsencode(os.environ.get(self.name, ""))).data
        return HostDocument(path, {self.key: data} if self.key else data)


def merge_values(documents: Iterable[HostDocument], *keys: str) -> Any:
    """Return the value at `keys` after a deep merge of `documents`, of which the last has precedence."""
    merged = None
    for document in documents:
        merged = _merge_pair(merged, document.get_value(*keys))
    return merged


def _merge_pair(base: object, override: object) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merge_pair(base.get(key), value) for key, value in override.items()}
    return base if override is None else override


def read_document(path: Path, description: str, content: bytes | None = None) -> HostDocument:
    """Parse `content` if given, otherwise the file at `path`. Error messages call the file `description`.

    A top-level array is stored under the file's name. No error message quotes the content, which may hold secrets.
    """
    if path.suffix.lower() in YAML_SUFFIXES:
        raise ConfigError(f"{path} is YAML, which is not supported; list the servers in a JSON or TOML file")
    try:
        content = path.read_bytes() if content is None else content
        text = content.decode(json.detect_encoding(content))
        data = tomllib.loads(text) if path.suffix.lower() == ".toml" else _parse_json(text)
    except OSError as error:
        raise ConfigError(f"cannot read {description} {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"cannot parse {description} {path}: {format_syntax_error(error)}") from None
    return HostDocument(path, {path.name: data} if isinstance(data, list) else as_object(data))


def _parse_json(text: str) -> object:
    """Parse `text`, which may have comments and trailing commas, or no value at all, as editors allow."""
    try:
        data = pyjson5.decode(text)
    except pyjson5.Json5Exception as error:  # Its text includes the partial result, which may hold secrets.
        if str(error.message).startswith("No JSON data found"):
            return {}
        near = re.search(r"near (\d+)", str(error.message))
        raise json.JSONDecodeError("invalid JSON", text, max(int(near[1]) - 1, 0) if near else len(text)) from None
    _check_escapes(text)
    return data


def _check_escapes(text: str) -> None:
    """Reject an escape sequence that JSON does not define. JSON5 drops its backslash, which corrupts a Windows path."""
    strings = (token for token in _COMMENT_OR_STRING.finditer(text) if not token[0].startswith("/"))
    for string in strings:
        if escape := next((match for match in _ESCAPE.finditer(text, *string.span()) if match["invalid"]), None):
            raise json.JSONDecodeError("invalid escape sequence (write each backslash twice)", text, escape.start())
