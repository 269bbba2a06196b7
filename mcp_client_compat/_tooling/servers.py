"""Resolve command-line arguments to servers and their settings."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mcp_client_compat._config.host_file import HOST_FILE_SUFFIXES, ServerConfig, make_stdio_parameters, read_host_file
from mcp_client_compat._config.settings_file import SettingsFile
from mcp_client_compat._config.variables import VariableResolver
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._tooling.reporter import Reporter
from mcp_client_compat._utils.text import escape_and_truncate, format_suggestion, is_url_like
lazy from mcp_client_compat._sdk.differences import require_sdk_v2  # `--help` must not import the SDK.

DEFAULT_SETTINGS_PATH = Path("mcp-client-compat.toml")


@dataclass(frozen=True)
class ServerTarget:
    """A server that a command operates on."""

    config: ServerConfig | ConfigError
    """The connection parameters, or the error in the server's host file entry."""
    raw_settings: Json
    """The keyword arguments for `Compat`, before they are parsed into `Settings`."""
    settings_file: SettingsFile | None
    settings_table_name: str | None
    """The NAME of its `[servers.NAME]` settings table and of its host file entry. `None` for the top-level table."""
    sibling_names: frozenset[str] = frozenset()
    """The names of the other servers in its host file."""


def read_settings(path: Path | None, default_path: Path | None = DEFAULT_SETTINGS_PATH) -> SettingsFile | None:
    """Read the settings file at `path`. If `path` is `None`, read `default_path` if that exists."""
    if path is None and default_path and default_path.exists():
        path = default_path
    return SettingsFile.read(path) if path else None


def is_host_file(target: Sequence[str]) -> bool:
    """Return whether the positional arguments in `target` are the path of a host file, not a URL or a command."""
    return len(target) == 1 and "://" not in target[0] and target[0].lower().endswith(HOST_FILE_SUFFIXES)


def resolve_servers(
    target: tuple[str, ...],
    headers: tuple[str, ...],
    server_name: str | None,
    config_path: Path | None,
    reporter: Reporter | None = None,
    default_config_path: Path | None = DEFAULT_SETTINGS_PATH,
) -> list[ServerTarget]:
    """Return the servers that `target` specifies: a URL, a host file, or a command with its arguments.

    `headers` are `NAME: VALUE` strings for a URL. `server_name` selects one settings table and one host file entry.
    `reporter` is notified of unused settings tables. Raises `ConfigError` if an argument or a file is invalid.
    """
    require_sdk_v2("the command line")
    settings_file = read_settings(config_path, default_config_path)
    if not is_host_file(target):
        settings_table_name = _select_table(settings_file, server_name, reporter) if settings_file else None
        config = _parse_target(target, headers)
        settings = settings_file.get_values(settings_table_name) if settings_file else {"name": server_name}
        return [ServerTarget(config, settings, settings_file, settings_table_name)]

    (host_file,) = target
    if headers:
        raise ConfigError(f'--header is for a URL; give each server its "headers" in {host_file}')
    configs, settings_by_server = read_host_file(host_file, settings_file)
    if not configs:
        raise ConfigError(f"{host_file} lists no enabled server")
    if server_name is not None and server_name not in configs:
        suggestion = format_suggestion(server_name, configs)
        raise ConfigError(f"{host_file} has no enabled server {server_name!r}; {suggestion}")
    if reporter and settings_file and server_name is None:
        for name in sorted(settings_file.servers.keys() - configs.keys()):
            reporter.log(escape_and_truncate(f"[servers.{name}] is not used: {host_file} has no such enabled server."))
    return [
        ServerTarget(config, settings_by_server[name], settings_file, name, frozenset(configs) - {name})
        for name, config in configs.items()
        if server_name in (None, name)
    ]


def _select_table(settings_file: SettingsFile, server_name: str | None, reporter: Reporter | None) -> str | None:
    """Return the key of the server's table, or `None` for the top-level settings alone.

    If it is ambiguous which table applies, use only the top-level settings and warn through `reporter`. Raise instead
    if there is no `reporter`, or if a table restricts access to tools: ignoring it would lift that restriction.
    """
    try:
        return settings_file.select_server_table(server_name)
    except ConfigError:
        if server_name is not None or reporter is None or settings_file.has_server_access_settings:
            raise
    message = (
        f"Using only the top-level settings of {settings_file.path}. "
        f"To apply a server's table, pass --server with one of: {', '.join(settings_file.servers)}."
    )
    reporter.log(escape_and_truncate(message, 2000))
    return None


def _parse_target(target: tuple[str, ...], headers: tuple[str, ...]) -> ServerConfig:
    if "://" in target[0]:
        if len(target) > 1:
            raise ConfigError("expected nothing after the URL")
        return ServerConfig(target[0], dict(map(_parse_header, headers)))
    if headers:
        raise ConfigError("--header is for a URL, not a command")
    if not shutil.which(target[0]) and _is_malformed_target(target):
        # The message omits `target`, because a URL or a command line can contain a secret.
        raise ConfigError(
            "the server is not a program that can be found; expected a URL that starts with http:// or https://, "
            "a .json or .toml host file, or -- and a command with its arguments unquoted"
        )
    return ServerConfig(make_stdio_parameters(target, os.environ))


def _is_malformed_target(target: tuple[str, ...]) -> bool:
    """Return whether `target` is a script without an interpreter, a quoted command line or a URL without a scheme."""
    is_script_or_quoted = len(target) == 1 and re.search(r"[ :]|\.(?:py|js)$", target[0]) is not None
    return is_script_or_quoted or is_url_like(target[0])


def _parse_header(header: str) -> tuple[str, str]:
    name, colon, value = header.partition(":")
    name = name.strip()
    if not colon or not name or " " in name:
        raise ConfigError("--header takes 'NAME: VALUE'")  # The message omits `header`, which can contain a secret.
    return name, VariableResolver().expand(value.strip()).strip()
