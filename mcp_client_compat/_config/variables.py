"""Expansion of the variables in a host's configuration file."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mcp_client_compat._exceptions import ConfigError

_VARIABLE = re.compile(
    # `${NAME}`, `${env:NAME}` and `${NAME:-default}`.
    r"\$\{(?:(?P<kind>env|input|command|config|file|workspaceFolder):(?!-))?"
    r"(?P<name>(?<=file:)[^{}]+|[\w./~-]+?)(?::-(?P<default>(?:\$\{[^{}]*\}|[^}])*+))?\}"
    # opencode's `{env:NAME}` and `{file:PATH}`.
    r"|(?<!\$)\{(?P<opencode_kind>env|file):(?P<opencode_name>[^{}\s]+)\}"
    # `$NAME` as the whole_value value, or as a bearer token.
    r"|(?:\A|(?<=\ABearer ))\$(?P<whole_value>[A-Za-z_]\w*)\Z"
    # `$NAME` anywhere else.
    r"|\$(?P<unbraced>[A-Za-z_]\w*)"
)


@dataclass(frozen=True, repr=False)  # No repr: `server_environment` holds secrets.
class VariableResolver:
    """Expands the variable syntaxes of all supported hosts, such as `${NAME}`, `${input:ID}` and `{env:NAME}`."""

    workspace: Path = field(default_factory=Path.cwd)
    input_defaults: Mapping[str, str] = field(default_factory=dict)
    plugin_root: Path = field(default_factory=Path.cwd)
    expands_unbraced: bool = False
    """Whether `$NAME` is a variable anywhere in a value, and not only as the whole_value value or a bearer token."""
    server_environment: Mapping[str, str] = field(default_factory=dict)
    """The variables that the entry defines for its server. `${NAME}` prefers them to this process's environment."""
    defers_to_server: bool = False
    """Whether the server expands `${NAME}` from `server_environment` itself."""

    def expand(self, text: str) -> str:
        """Return `text` with its variables replaced. Raise `ConfigError` for an unset or unsupported variable."""
        return _VARIABLE.sub(self._resolve_match, text)

    def _resolve_match(self, match: re.Match[str]) -> str:
        kind = match["kind"] or match["opencode_kind"]
        name = match["name"] or match["opencode_name"] or match["whole_value"]
        if unbraced := match["unbraced"]:
            # `$name` is literal text, such as part of a password, unless the variable is set or its name is uppercase.
            is_variable = unbraced in os.environ or unbraced in self.server_environment or unbraced.isupper()
            if not (self.expands_unbraced and is_variable):
                return match[0]
            name = unbraced
        if kind == "input":
            variable = f"MCP_INPUT_{re.sub(r'[^A-Za-z0-9]', '_', name).upper()}"
            return get_environment_variable(
                variable, self.input_defaults.get(name), f", and it has to supply {match[0]}"
            )
        if kind == "file":
            return read_text(self.resolve_path(name)).strip()
        if kind not in (None, "env"):
            raise ConfigError(f"{match[0]} is not supported; use an environment variable")

        # Look up `name` in the host's built-in variables, the server's environment and this process's, in that order.
        if kind is None and name in (builtins := self._get_builtins()):
            return builtins[name]
        is_shell_syntax = re.fullmatch(r"[A-Za-z_]\w*", name) is None  # Such as `${1}` or `${PWD/a/b}`.
        if is_shell_syntax:
            return match[0]
        if kind is None and name in self.server_environment:
            is_deferred = self.defers_to_server and match[0] == f"${{{name}}}"
            return match[0] if is_deferred else self.server_environment[name]
        if name not in os.environ and match["default"] is not None:
            return self.expand(match["default"])
        claude_defaults = {"CLAUDE_PLUGIN_ROOT": str(self.plugin_root), "CLAUDE_PROJECT_DIR": str(self.workspace)}
        return get_environment_variable(name, self.server_environment.get(name, claude_defaults.get(name)))

    def _get_builtins(self) -> dict[str, str]:
        return {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "workspacePath"), str(self.workspace)),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": self.workspace.name,
            "extensionPath": str(self.plugin_root),
            "userHome": str(Path.home()),
        }

    def resolve_path(self, text: str) -> Path:
        return self.workspace / expand_home(text)


def expand_home(text: str) -> Path:
    """Return the path `text` with a leading `~` or `~USER` expanded, or unchanged if the user is unknown."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  # `Path.expanduser` raises for an unknown user.


def get_environment_variable(name: str, default: str | None = None, message_suffix: str = "") -> str:
    """Return the environment variable `name`, or `default` if it is unset.

    If there is no default, raise a `ConfigError` whose message ends with `message_suffix`.
    """
    if (value := os.environ.get(name, default)) is None:
        raise ConfigError(f"the environment variable {name} is not set{message_suffix}")
    return value


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}") from None
