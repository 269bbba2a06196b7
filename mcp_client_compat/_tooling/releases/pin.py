"""Change the version of one server in a host's file, and no other byte."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mcp_client_compat._config.host_file import ServerConfig, read_host_file
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._tooling.releases.launch_command import LaunchCommand, UnsupportedCommand, parse_server_config


def replace_pin(path: Path, content: bytes, server_name: str, command: LaunchCommand, version: str) -> bytes:
    """Return `content`, the host file at `path`, with `command` of `server_name` pinned to `version`.

    The old version can also occur in comments and in other entries. So each occurrence is replaced in turn, until the
    file's own parser yields the expected command. That works alike for JSON, JSONC and TOML.

    Raises `ConfigError` if no occurrence determines the version, or if the entry no longer has `command`.
    """
    encoding: str = json.detect_encoding(content)
    if encoding in ("utf-16", "utf-32"):  # These codecs would write the platform's byte order.
        encoding += "-le" if content.startswith(b"\xff") else "-be"
    text = content.decode(encoding)
    expected_arguments = tuple(command.with_version(version))
    original_commands = _read_commands(path, content)
    for start, end in _iter_version_spans(text, command):
        edited = (text[:start] + command.version_prefix + version + text[end:]).encode(encoding)
        with suppress(ConfigError):
            if _read_commands(path, edited) == original_commands | {server_name: expected_arguments}:
                return edited
    raise ConfigError(
        f"cannot pin {server_name} to {version} in {path}: its version comes from a variable, or its entry has changed"
    )


def _iter_version_spans(text: str, command: LaunchCommand) -> Iterator[tuple[int, int]]:
    """Yield each span of `text` that may be the version specifier of `command`.

    If `command` has no specifier, yield an empty span after each occurrence of the package's name.
    """
    argument, (start, end) = command.arguments[command.package_index], command.version_span
    search_text = argument[start:end] or argument.rpartition("/")[2]
    # Some JSON encoders escape characters such as `>` and `=`.
    pattern = "".join(rf"(?:{re.escape(character)}|\\u(?i:{ord(character):04x}))" for character in search_text)
    for match in re.finditer(pattern, text):
        yield match.span() if start < end else (match.end(), match.end())


def _read_commands(path: Path, content: bytes) -> dict[str, tuple[str, ...]]:
    """Map each supported server in `content` to its command line."""
    commands = {}
    for name, config in read_host_file(path, None, content=content)[0].items():
        if isinstance(config, ServerConfig):
            with suppress(UnsupportedCommand):
                commands[name] = parse_server_config(config).arguments
    return commands
