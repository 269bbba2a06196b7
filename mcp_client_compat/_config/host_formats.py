"""The differences between the configuration formats of MCP hosts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from mcp_client_compat._config import host_policies
from mcp_client_compat._config.host_document import PolicyVariable
from mcp_client_compat._config.tool_rules import expand_underscores, make_case_insensitive


@dataclass(frozen=True)
class HostFileFormat:
    """One host's format. A file path may have variables and a glob, and a relative one is in the workspace."""

    name: str
    key_paths: tuple[tuple[str, ...], ...] = (("mcpServers",),)
    """The alternative locations of the object that lists the servers."""
    key_aliases: Mapping[str, str] = field(default_factory=dict)
    """Maps the host's own keys in a server entry to canonical names, such as `serverUrl` to `url`."""
    unsupported_keys: tuple[str, ...] = ()
    """The keys of an entry that supply credentials or restrict the server, and that this package does not implement."""
    server_files: tuple[str, ...] = ()
    """The files that list servers. A file at one of these paths is identified as this host's."""
    policy_sources: tuple[str | PolicyVariable, ...] = ()
    """The files and environment variables that can disable a server or deny a tool, in ascending precedence.

    `{project_slug}` in a path is the project's directory, with a hyphen for each run of non-alphanumeric characters.
    """
    plugin_files: tuple[str, ...] = ()
    """A plugin's manifest, then its other policy files, relative to the plugin's root."""
    policy: host_policies.HostPolicy | None = None
    convert_denied_glob: Callable[[str], str] = str
    """Converts a glob in a deny rule to one over the server's tool names: `files_read` may also deny `files.read`."""
    starts_in_workspace: bool = False
    """Whether a command's working directory defaults to the workspace."""
    expands_unbraced_variables: bool = False
    """Whether `$NAME` is a variable anywhere in a value."""


def _join_paths(directories: tuple[str, ...], *names: str) -> tuple[str, ...]:
    return tuple(f"{directory}/{name}" for directory in directories for name in names)


_XDG_CONFIG = "${XDG_CONFIG_HOME:-~/.config}"
_APP_DATA = "${APPDATA:-~/AppData/Roaming}"
_SYSTEM_ROOT = "${SYSTEMDRIVE:-}"

_CLAUDE_STATE = "${CLAUDE_CONFIG_DIR:-~}/.claude.json"
_CLAUDE_SYSTEM = _join_paths(
    (_SYSTEM_ROOT,), "etc/claude-code", "Library/Application Support/ClaudeCode", "Program Files/ClaudeCode"
)
_GEMINI_USER = "${GEMINI_CLI_HOME:-~}/.gemini"
_GEMINI_SYSTEM = _join_paths(
    (_SYSTEM_ROOT,), "etc/gemini-cli", "Library/Application Support/GeminiCli", "ProgramData/gemini-cli"
)
_GEMINI_SETTINGS = (
    *_join_paths(_GEMINI_SYSTEM, "system-defaults.json"),
    *_join_paths((_GEMINI_USER, ".gemini"), "settings.json"),
    *_join_paths(_GEMINI_SYSTEM, "settings.json"),
    "${GEMINI_CLI_SYSTEM_SETTINGS_PATH:-}",
)
_VSCODE = (*_join_paths((_XDG_CONFIG, "~/Library/Application Support", _APP_DATA), "Code/User"), ".vscode")
_ZED_FILES = _join_paths((f"{_XDG_CONFIG}/zed", f"{_APP_DATA}/Zed", ".zed"), "settings.json")
_CODEX_SYSTEM = _join_paths((_SYSTEM_ROOT,), "etc/codex", "ProgramData/OpenAI/Codex")
_CODEX_FILES = (
    *_join_paths(_CODEX_SYSTEM, "config.toml"),
    *_join_paths(("${CODEX_HOME:-~/.codex}",), "config.toml", "*.config.toml"),
    ".codex/config.toml",
    f"{_SYSTEM_ROOT}/etc/codex/managed_config.toml",
)
_OPENCODE_NAMES = ("opencode.json", "opencode.jsonc")
_OPENCODE_FILES = (
    *_join_paths((f"{_XDG_CONFIG}/opencode",), "config.json", *_OPENCODE_NAMES),
    "${OPENCODE_CONFIG:-}",
    *_join_paths((".", ".opencode", "~/.opencode", "${OPENCODE_CONFIG_DIR:-~/.opencode}"), *_OPENCODE_NAMES),
)
_OPENCODE_SYSTEM = _join_paths(
    (_SYSTEM_ROOT,), "etc/opencode", "Library/Application Support/opencode", "ProgramData/opencode"
)
_AMP_SYSTEM = _join_paths((_SYSTEM_ROOT,), "etc/ampcode", "Library/Application Support/ampcode", "ProgramData/ampcode")
_AMP_FILES = (
    *_join_paths((f"{_XDG_CONFIG}/amp",), "settings.json", "settings.jsonc"),
    "${AMP_SETTINGS_FILE:-}",
    *_join_paths((".amp",), "settings.json", "settings.jsonc"),
    *_join_paths(_AMP_SYSTEM, "managed-settings.json"),
)

HOST_FILE_FORMATS = (
    HostFileFormat("Claude Desktop"),
    HostFileFormat(
        "Claude Code",
        unsupported_keys=("headersHelper", "oauth"),
        server_files=(_CLAUDE_STATE, ".claude.json", ".mcp.json", ".claude-plugin/plugin.json"),
        policy_sources=(
            _CLAUDE_STATE,
            "${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json",
            *_join_paths((".claude",), "settings.json", "settings.local.json"),
            *_join_paths(_CLAUDE_SYSTEM, "managed-settings.json", "managed-settings.d/*.json", "managed-mcp.json"),
        ),
        plugin_files=(".claude-plugin/plugin.json",),
        policy=host_policies.evaluate_claude_code_policy,
        convert_denied_glob=expand_underscores,
        starts_in_workspace=True,
    ),
    HostFileFormat(
        "Cursor",
        key_aliases={"envFile": "env_file"},
        unsupported_keys=("auth",),
        server_files=("~/.cursor/mcp.json", ".cursor/mcp.json"),
        policy_sources=(
            "${CURSOR_CONFIG_DIR:-~/.cursor}/cli-config.json",
            ".cursor/cli.json",
            "${CURSOR_DATA_DIR:-~/.cursor}/projects/{project_slug}/mcp-disabled.json",
        ),
        policy=host_policies.evaluate_cursor_policy,
        convert_denied_glob=make_case_insensitive,
    ),
    HostFileFormat("Windsurf", key_aliases={"serverUrl": "url", "disabledTools": "exclude"}),
    HostFileFormat("Cline", unsupported_keys=("oauth",)),
    HostFileFormat(
        "Roo Code", key_aliases={"disabledTools": "exclude"}, server_files=(".roo/mcp.json",), starts_in_workspace=True
    ),
    HostFileFormat(
        "Gemini CLI",
        key_aliases={"httpUrl": "url", "includeTools": "include", "excludeTools": "exclude"},
        unsupported_keys=("oauth", "authProviderType", "targetAudience", "targetServiceAccount"),
        server_files=(*_GEMINI_SETTINGS, "gemini-extension.json"),
        policy_sources=(
            *_GEMINI_SETTINGS,
            *_join_paths((_GEMINI_USER,), "mcp-server-enablement.json", "extensions/extension-enablement.json"),
            *_join_paths((_GEMINI_USER, *_GEMINI_SYSTEM), "policies/*.toml"),
        ),
        plugin_files=("gemini-extension.json", "policies/*.toml"),
        policy=host_policies.evaluate_gemini_policy,
        starts_in_workspace=True,
        expands_unbraced_variables=True,
    ),
    HostFileFormat(
        "VS Code",
        key_paths=(("servers",), ("mcp", "servers")),
        key_aliases={"envFile": "env_file"},
        unsupported_keys=("sandboxEnabled", "oauth"),
        server_files=_join_paths(_VSCODE, "mcp.json", "settings.json"),
        policy_sources=_join_paths(_VSCODE, "settings.json"),
        policy=host_policies.evaluate_vscode_policy,
        starts_in_workspace=True,
    ),
    HostFileFormat(
        "Zed",
        key_paths=(("context_servers",),),
        server_files=_ZED_FILES,
        policy_sources=_ZED_FILES,
        policy=host_policies.evaluate_zed_policy,
    ),
    HostFileFormat(
        "Codex",
        key_paths=(("mcp_servers",),),
        key_aliases={
            "http_headers": "headers",
            "env_vars": "passed_variables",
            "env_http_headers": "header_variables",
            "bearer_token_env_var": "token_variable",
            "enabled_tools": "include",
            "disabled_tools": "exclude",
        },
        unsupported_keys=(
            *("bearer_token", "http_headers_helper", "oauth", "oauth_resource", "scopes"),
            *("environment_id", "experimental_environment"),
        ),
        server_files=_CODEX_FILES,
        policy_sources=(*_CODEX_FILES, *_join_paths(_CODEX_SYSTEM, "requirements.toml")),
        policy=host_policies.evaluate_codex_policy,
    ),
    HostFileFormat(
        "opencode",
        key_paths=(("mcp", "servers"), ("mcp",)),
        key_aliases={"environment": "env"},
        unsupported_keys=("oauth",),
        server_files=_OPENCODE_FILES,
        policy_sources=(
            *_OPENCODE_FILES,
            PolicyVariable("OPENCODE_CONFIG_CONTENT"),
            *_join_paths(_OPENCODE_SYSTEM, *_OPENCODE_NAMES),
            PolicyVariable("OPENCODE_PERMISSION", "permission"),
        ),
        policy=host_policies.evaluate_opencode_policy,
        convert_denied_glob=expand_underscores,
        starts_in_workspace=True,
    ),
    HostFileFormat(
        "Amp",
        key_paths=(("amp.mcpServers",),),
        key_aliases={"includeTools": "include"},
        server_files=_AMP_FILES,
        policy_sources=_AMP_FILES,
        policy=host_policies.evaluate_amp_policy,
        convert_denied_glob=partial(expand_underscores, characters="-./ "),
    ),
)

# Users copy entries between hosts, so every host's keys are recognized in every file.
KEY_PATHS = tuple(dict.fromkeys(key_path for host in HOST_FILE_FORMATS for key_path in host.key_paths))
KEY_ALIASES = {alias: key for host in HOST_FILE_FORMATS for alias, key in host.key_aliases.items()}
UNSUPPORTED_KEYS = frozenset(key for host in HOST_FILE_FORMATS for key in host.unsupported_keys)
