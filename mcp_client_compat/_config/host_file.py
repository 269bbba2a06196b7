"""Parsing of a host file: the configuration file in which an MCP host lists its servers."""

import io
import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from mcp_client_compat._config.adapter import Adapter
from mcp_client_compat._config.host_context import HostContext, load_context
from mcp_client_compat._config.host_document import YAML_SUFFIXES, HostDocument
from mcp_client_compat._config.host_formats import HOST_FILE_FORMATS, KEY_ALIASES, KEY_PATHS, UNSUPPORTED_KEYS
from mcp_client_compat._config.host_policies import ServerIdentity
from mcp_client_compat._config.reloadable_headers import ReloadableHeaders
from mcp_client_compat._config.settings import merge_include_lists, merge_overrides, validate_settings
from mcp_client_compat._config.settings_file import SettingsFile
from mcp_client_compat._config.tool_rules import build_filters
from mcp_client_compat._config.variables import VariableResolver, get_environment_variable, read_text
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.wire import Json, as_array, as_object, as_text, format_value
from mcp_client_compat._utils.text import find_closest_match

# Lazy, so that `--help` does not import the SDK.
lazy from mcp_client_compat._sdk.types import StdioServerParameters

HOST_FILE_SUFFIXES = (".json", ".jsonc", ".toml", *YAML_SUFFIXES)
_TYPO_CHECKED_KEYS = ("command", "args", "env", "headers", "envFile", "includeTools", "excludeTools", "disabledTools")
_CERTIFICATE_VARIABLES = ("NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE")
"""Paths of trusted certificates. Behind a TLS-inspecting proxy, npx and uvx cannot download a server without them."""


@dataclass(frozen=True, repr=False)  # No repr: it holds secrets.
class ServerConfig:
    """One server's URL or stdio parameters, its HTTP headers and its tool filters."""

    server: Any
    headers: dict[str, str] = field(default_factory=dict)
    include: list[str] | None = None
    exclude: list[str] = field(default_factory=list)


def make_stdio_parameters(command_line: Sequence[str], env: Mapping[str, str], cwd: str | None = None) -> object:
    """Return the SDK's `StdioServerParameters` for `command_line`, an executable and its arguments.

    The command also inherits `_CERTIFICATE_VARIABLES`, unless `env` sets them.
    """
    inherited = {name: os.environ[name] for name in _CERTIFICATE_VARIABLES if name in os.environ}
    return StdioServerParameters(
        command=command_line[0], args=list(command_line[1:]), env={**inherited, **env}, cwd=cwd
    )


def read_host_file(
    path: str | os.PathLike[str],
    settings_file: SettingsFile | None,
    overrides: Mapping[str, object] = {},
    content: bytes | None = None,
) -> tuple[dict[str, ServerConfig | ConfigError], dict[str, Json]]:
    """Return the enabled servers in the host file at `path`, and their settings, both by server name.

    A server whose entry is invalid has a `ConfigError` instead of a `ServerConfig`.

    If `content` is given, it is parsed in place of the file's content.
    """
    path = Path(path)
    context = load_context(path, content)
    entries = _find_entries(context)
    if settings_file:
        settings_file.check_server_names(entries.keys(), path)
    variables = None if path.suffix.lower() == ".toml" else _build_variables(context)  # Codex has no variables.
    servers: dict[str, ServerConfig | ConfigError] = {}
    settings = {}
    for name, entry in entries.items():
        values = settings_file.get_values(name) if settings_file else {"name": name}
        settings[name] = merge_overrides(values, _select_overrides(overrides, name, entries))
        try:
            if server := _read_server(name, as_object(entry), context, variables):
                servers[name] = server
                settings[name] |= _combine_filters(server, settings[name])
        except ConfigError as error:
            servers[name] = ConfigError(f"{path}: server {name!r}: {error}")
    return servers, {name: settings[name] for name in servers}


def _select_overrides(
    overrides: Mapping[str, object], server: str, server_names: Container[str]
) -> Mapping[str, object]:
    """Return the `overrides` for `server`. Adapters that are nested under a server's name apply only to that server."""
    if not isinstance(adapters := overrides.get("adapters"), Mapping):
        return overrides
    adapters_by_server = {
        name: value
        for name, value in adapters.items()
        if name in server_names and isinstance(value, Mapping) and not _is_adapter_table(value)
    }
    shared = {name: value for name, value in adapters.items() if name not in adapters_by_server}
    return {**overrides, "adapters": {**shared, **adapters_by_server.get(server, {})}}


def _is_adapter_table(table: Mapping[str, object]) -> bool:
    """Return whether `table` holds the fields of one adapter, rather than one server's adapters by tool name."""
    return bool(table) and all(key in Adapter.model_fields and not isinstance(table[key], Adapter) for key in table)


class ServerConfigParser:
    """Parses one server `entry`. If `variables` is `None`, values are not expanded.

    No error message quotes a value, because it may be a secret.
    """

    def __init__(self, entry: Json, variables: VariableResolver | None) -> None:
        entry = as_object(entry.get("transport")) | entry  # Cline's CLI nests the keys under `transport`.
        if isinstance(nested := entry.get("command"), dict):  # Older Zed versions have `"command": {"path": ...}`.
            entry = {**entry, **nested, "command": nested.get("path")}
        self._entry = {key: value for key, value in entry.items() if value is not None}
        self._variables = variables

    def is_enabled(self) -> bool:
        for key in ("disabled", "enabled"):
            if not isinstance(self._entry.get(key), bool | None):
                raise ConfigError(f'"{key}" must be true or false')
        return self._entry.get("disabled") is not True and self._entry.get("enabled") is not False

    def parse(self, workspace: Path | None) -> ServerConfig:
        """Return the server. If `workspace` is given, a command's working directory is relative to it."""
        self._check_keys()
        include = self._parse_include()
        exclude = [name for names in self._get_lists("exclude") for name in names]
        if url := self.get_url():
            return ServerConfig(url, ReloadableHeaders(self._parse_headers), include, exclude)
        cwd = str(workspace / self._get_string("cwd")) if workspace else self._get_string("cwd") or None
        return ServerConfig(
            make_stdio_parameters(self.get_command(), self._parse_environment(), cwd), {}, include, exclude
        )

    def get_url(self) -> str:
        """Return the server's URL, or an empty string if it has none."""
        return next(filter(None, map(self._get_string, self._find_keys("url"))), "").strip()

    def get_command(self) -> list[str]:
        """Return the executable and its arguments, with variables expanded.

        A variable in the entry's `env` takes precedence over one in this process's environment.
        """
        parser = self
        if self._variables:
            # mcp-remote expands `${NAME}` itself, which keeps a token out of the process list.
            raw_command = format_value([self._entry.get("command"), self._entry.get("args")])
            variables = replace(
                self._variables,
                server_environment=self._parse_environment(),
                defers_to_server=re.search(r"\bmcp-remote\b", raw_command) is not None,
            )
            parser = ServerConfigParser(self._entry, variables)
        is_array = isinstance(self._entry.get("command"), list)
        command_line = parser._get_list("command") if is_array else [parser._get_string("command").strip()]
        if not any(command_line[:1]):
            raise ConfigError('it needs a "command" or a "url"; a server that an extension supplies is not supported')
        return [*command_line, *parser._get_list("args")]

    def _check_keys(self) -> None:
        for key, value in self._entry.items():
            # An unsupported feature may be named but switched off: `"oauth": false`, or Codex's "local" environment.
            is_switched_off = not value or value == "local" or as_object(value).get("enabled") is False
            if key in UNSUPPORTED_KEYS and not is_switched_off:
                raise ConfigError(f"{key!r} is not supported, and ignoring it would change the server's behavior")
            # Hosts define extra keys, so a key is an error only if it looks like a typo of an absent key.
            is_known = key in KEY_ALIASES or key in UNSUPPORTED_KEYS or key == "disabled"
            suggestion = None if is_known else find_closest_match(key, _TYPO_CHECKED_KEYS, cutoff=0.8)
            if suggestion and suggestion not in self._entry:
                raise ConfigError(f"unknown key {key!r}; did you mean {suggestion!r}?")

    def _parse_include(self) -> list[str] | None:
        """Return the intersection of the entry's lists of allowed tools, or `None` if it has no such list."""
        include_lists = self._get_lists("include")
        if isinstance(self._entry.get("tools"), list):  # Codex has a table of per-tool settings under this key.
            include_lists.append(self._get_list("tools"))
        include = None
        for names in include_lists:
            # Gemini CLI ignores a parenthesized suffix.
            include = merge_include_lists(include, [name.partition("(")[0] for name in names])
        return include

    def _parse_headers(self) -> dict[str, str]:
        variable_names_by_header = self._get_mapping("header_variables")
        parser = self
        # A header's variables may be defined in the entry's env files, which are read only if they can be needed.
        has_variables = re.search(r"\$|\{env:", format_value([self._entry[key] for key in self._find_keys("headers")]))
        if self._variables and has_variables:
            parser = ServerConfigParser(
                self._entry, replace(self._variables, server_environment=self._read_env_files())
            )
        headers = parser._get_mapping("headers") | {
            header: os.environ[name] for header, name in variable_names_by_header.items() if name in os.environ
        }
        for key in self._find_keys("token_variable"):
            headers["Authorization"] = f"Bearer {get_environment_variable(self._get_string(key))}"
        return headers

    def _parse_environment(self) -> dict[str, str]:
        passed_variables = {name: os.environ[name] for name in self._iter_passed_variables() if name in os.environ}
        return passed_variables | self._read_env_files() | self._get_mapping("env")

    def _read_env_files(self) -> dict[str, str]:
        return {name: value for key in self._find_keys("env_file") for name, value in self._read_env_file(key).items()}

    def _iter_passed_variables(self) -> Iterator[str]:
        """Yield the names in Codex's `env_vars`, each of which is a string or a table with `name` and `source`."""
        for key in self._find_keys("passed_variables"):
            if not isinstance(items := self._entry[key], list):
                raise ConfigError(f'"{key}" must be an array')
            for item in items:
                if as_object(item).get("source", "local") != "local":
                    raise ConfigError(f'"{key}" has a "source" other than "local", which is not supported')
                yield self._expand_value(as_object(item).get("name", item), key)

    def _read_env_file(self, key: str) -> dict[str, str]:
        path = (self._variables or VariableResolver()).resolve_path(self._get_string(key))
        lines = list(parse_stream(io.StringIO(read_text(path))))
        if invalid_line := next((line for line in lines if line.error), None):
            raise ConfigError(f"{path}, line {invalid_line.original.line}: expected NAME=value")
        return {line.key: line.value for line in lines if line.key and line.value is not None}

    def _find_keys(self, canonical_key: str) -> list[str]:
        """Return the entry's keys that mean `canonical_key`: for "url", also `serverUrl` and `httpUrl`."""
        return [key for key in self._entry if KEY_ALIASES.get(key, key) == canonical_key]

    def _get_string(self, key: str) -> str:
        return self._expand_value(self._entry.get(key, ""), key)

    def _get_lists(self, canonical_key: str) -> list[list[str]]:
        return list(map(self._get_list, self._find_keys(canonical_key)))

    def _get_list(self, key: str) -> list[str]:
        if not isinstance(values := self._entry.get(key, []), list):
            raise ConfigError(f'"{key}" must be an array')
        return [self._expand_value(value, key) for value in values]

    def _get_mapping(self, canonical_key: str) -> dict[str, str]:
        table: dict[str, str] = {}
        for key in self._find_keys(canonical_key):
            if not isinstance(values := self._entry[key] or {}, dict):
                raise ConfigError(f'"{key}" must be an object')
            table |= {name: self._expand_value(value, key) for name, value in values.items() if value is not None}
        return table

    def _expand_value(self, value: object, key: str) -> str:
        if not isinstance(value, str | int | float):
            raise ConfigError(f'"{key}" must hold only text and numbers')
        return self._variables.expand(format_value(value)) if self._variables else format_value(value)


def _find_entries(context: HostContext) -> Json:
    """Return the host file's server entries by name. Raise `ConfigError`, with the likely cause, if it has no list."""
    document, *project_sections = context.host_file_documents
    entries = _find_server_table(document)
    for section in project_sections:
        entries = (entries or {}) | as_object(section.get_value("mcpServers"))
    projects = as_object(document.get_value("projects"))
    other_project = next((key for key in projects if document.get_value("projects", key, "mcpServers")), None)
    if not entries and other_project:
        raise ConfigError(
            f"{document.path} lists no server for {context.workspace}, only for other projects such as "
            f"{other_project!r}; run this in the project's directory"
        )
    if entries is not None:
        return entries
    for key_path in KEY_PATHS:
        if isinstance(value := document.get_value(*key_path), list | str):
            actual = "an array" if isinstance(value, list) else "a reference to another file"
            raise ConfigError(f'{document.path}: "{".".join(key_path)}" is {actual}, which is not supported')
    keys = ", ".join(f'"{".".join(key_path)}"' for key_path in KEY_PATHS)
    raise ConfigError(f'{document.path} has no "mcpServers" object; the supported keys are {keys}')


def _find_server_table(document: HostDocument) -> Json | None:
    tables = [table for key_path in KEY_PATHS if isinstance(table := document.get_value(*key_path), dict)]
    if tables:
        return next(filter(_has_servers, tables), tables[0])
    # Claude Code also accepts servers at the top level, without an "mcpServers" key.
    if _has_servers(document.data):
        return {name: entry for name, entry in document.data.items() if isinstance(entry, dict)}
    return None


def _has_servers(table: Json) -> bool:
    keys = (KEY_ALIASES.get(key, key) for entry in table.values() for key in as_object(entry))
    return any(key in ("command", "url", "transport") for key in keys)


def _build_variables(context: HostContext) -> VariableResolver:
    document = context.host_file_documents[0]
    inputs = map(as_object, as_array(document.get_value("inputs") or document.get_value("mcp", "inputs")))
    return VariableResolver(
        context.workspace,
        {as_text(item.get("id")): format_value(item["default"]) for item in inputs if "default" in item},
        context.plugin_root,
        expands_unbraced=bool(context.host and context.host.expands_unbraced_variables),
    )


def _read_server(
    name: str, entry: Json, context: HostContext, variables: VariableResolver | None
) -> ServerConfig | None:
    """Return the server that `entry` describes, with the hosts' tool filters, or `None` if it is disabled."""
    parser = ServerConfigParser(entry, variables)
    if not parser.is_enabled():
        return None
    path = context.host_file_documents[0].path
    expand_variables = (variables or VariableResolver()).expand
    identity = ServerIdentity(name, path, context.workspace, parser.get_url, parser.get_command, expand_variables)
    filters = []
    for host in HOST_FILE_FORMATS:
        if host.policy:
            # Any host's rules apply if they are in the host file itself, which may be a copy at another path.
            rules = host.policy(
                identity, context.policy_documents if host is context.host else context.host_file_documents
            )
            if rules is None:
                return None
            filters.append(build_filters(rules, host.convert_denied_glob))
    server = parser.parse(context.workspace if context.host and context.host.starts_in_workspace else None)
    for include, exclude in filters:
        combined_include = merge_include_lists(server.include, include)
        server = replace(
            server,
            include=combined_include and list(dict.fromkeys(combined_include)),
            exclude=list(dict.fromkeys([*server.exclude, *exclude])),
        )
    return server


def _combine_filters(server: ServerConfig, values: Json) -> Json:
    """Return `include` and `exclude` values that allow a tool only if both `server` and the settings `values` do."""
    settings = validate_settings({key: values.get(key) for key in ("include", "exclude")})
    return {
        "include": merge_include_lists(server.include, settings.include),
        "exclude": [*settings.exclude, *server.exclude],
    }
