"""The settings file: `mcp-client-compat.toml`, or the `[tool.mcp-client-compat]` table of `pyproject.toml`."""

import os
import tomllib
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

from mcp_client_compat._config.settings import validate_settings
from mcp_client_compat._config.validation import FloatLiteral
from mcp_client_compat._config.variables import expand_home
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.wire import Json, as_object
from mcp_client_compat._utils.syntax_errors import format_syntax_error
from mcp_client_compat._utils.text import find_closest_match, format_suggestion

_PYPROJECT_TABLE = "mcp-client-compat"
_ACCESS_AND_CALL_SETTINGS = frozenset({"include", "exclude", "adapters", "offer", "refuse", "samples"})


@dataclass(frozen=True)
class SettingsFile:
    """A parsed settings file, with its top-level `shared_values` and its `[servers.NAME]` tables."""

    path: Path
    shared_values: Json
    servers: dict[str, Json]
    table_path: tuple[str, ...]
    """The key path of the table that holds the settings. Empty if they are at the top level."""

    @classmethod
    def read(cls, path: str | os.PathLike[str], text: str | None = None) -> SettingsFile:
        """Read the file at `path` and validate every table, so that a typo is reported whichever server is selected.

        If `text` is given, it is parsed in place of the file's content.

        Raises:
            ConfigError: The file is unreadable or is not valid TOML, or a setting is invalid.
        """
        path = Path(path)
        try:
            text = path.read_text(encoding="utf-8") if text is None else text
            data = tomllib.loads(text.removeprefix("\ufeff"), parse_float=FloatLiteral)
        except OSError as error:
            raise ConfigError(f"cannot read the settings file {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{path} is not UTF-8, as TOML must be; save it as UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path} is not valid TOML: {format_syntax_error(error)}") from None
        is_in_tool_table = path.name == "pyproject.toml" or _PYPROJECT_TABLE in as_object(data.get("tool"))
        if is_in_tool_table:
            if not isinstance(table := as_object(data.get("tool")).get(_PYPROJECT_TABLE), dict):
                raise ConfigError(f"{path} has no [tool.{_PYPROJECT_TABLE}] table")
            data = table
        servers = data.pop("servers", {})
        if not isinstance(servers, dict) or not all(isinstance(table, dict) for table in servers.values()):
            raise ConfigError(f"{path}: servers must hold one [servers.NAME] table for each server")
        settings_file = cls(path, data, servers, ("tool", _PYPROJECT_TABLE) if is_in_tool_table else ())
        for server in (None, *servers):
            try:
                validate_settings(settings_file.get_values(server))
            except ConfigError as error:
                location = f"[servers.{server}] " if server else ""
                raise ConfigError(f"{path}: {location}{error}") from None
        return settings_file

    def get_values(self, server: str | None) -> Json:
        """Return the top-level settings, overridden by those of `server`. Paths are resolved relative to the file."""
        server_values = self.servers.get(server, {}) if server else {}
        values = {**self.shared_values, **({"name": server} if server else {}), **server_values}
        for key in ("tools", "adapters", "levels"):
            if isinstance(server_values.get(key), dict):
                values[key] = as_object(self.shared_values.get(key)) | server_values[key]
        for key in ("lock", "usage"):
            if isinstance(values.get(key), str):
                values[key] = self.path.parent / expand_home(values[key])
        return values

    @property
    def has_server_access_settings(self) -> bool:
        """Whether a `[servers.NAME]` table determines which tools are accessible or which calls are sent."""
        return any(table.keys() & _ACCESS_AND_CALL_SETTINGS for table in self.servers.values())

    def check_server_names(self, server_names: Set[str], host_file: Path) -> None:
        """Raise `ConfigError` if the NAME of a `[servers.NAME]` table looks like a typo of a name in `server_names`.

        Only servers without a table of their own are compared. Any other unknown NAME is valid, because members of a
        team can share the settings file and run different servers.
        """
        unconfigured_names = {name.casefold(): name for name in server_names - self.servers.keys()}
        for key in sorted(self.servers.keys() - server_names):
            if match := find_closest_match(key.casefold(), unconfigured_names, cutoff=0.75):
                name = unconfigured_names[match]
                raise ConfigError(
                    f"{self.path}: [servers.{key}] is not in {host_file}; did you mean {name!r}? "
                    f"If these are different servers, add an empty [servers.{name}] table."
                )

    def select_server_table(self, server: str | None, name: str | None = None) -> str | None:
        """Return the key of the `[servers.NAME]` table for a single connection, or `None` for the top level alone.

        If `server` is given, it must be the key of a table. Otherwise the table is looked up by `name`, or by the
        file's `name` setting.

        Raises:
            ConfigError: `server` is unknown, or it is ambiguous which table applies. A guess could drop an `exclude`.
        """
        if server is not None:
            if server not in self.servers:
                hint = format_suggestion(server, self.servers) if self.servers else "it has none"
                raise ConfigError(f"{self.path} has no [servers.{server}] table; {hint}")
            return server
        name = name or self.shared_values.get("name")
        if isinstance(name, str) and name in self.servers:
            return name
        # A named server that has no table of its own gets the top-level settings.
        if not self.servers or (name and self.shared_values):
            return None
        if len(self.servers) == 1 and not self.shared_values:  # The file has no other settings that could apply.
            return next(iter(self.servers))
        raise ConfigError(
            f"{self.path} has settings by server; name one of {', '.join(self.servers)} with server= or --server. "
            "For another server, add an empty [servers.NAME] table and name that."
        )
