"""The rules by which each MCP host disables servers and denies tools, outside a server's own entry.

Each policy takes a server and the host's documents in ascending precedence. It returns `None` if the server is
disabled, and otherwise the rules for its tools. It raises `ConfigError` for a deny rule that cannot be enforced.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcp_client_compat._config.host_document import HostDocument, merge_values
from mcp_client_compat._config.tool_rules import (
    ToolRule,
    build_rules,
    intersect_rules,
    normalize_name,
    parse_prefixed_pattern,
)
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.wire import Json, as_array, as_object, as_text

_AMP_REGEX = re.compile(r"/(.+)/")
_MAX_BRACE_EXPANSIONS = 1000
_DEFAULT_PORTS = {"http": 80, "https": 443}
_URL_PATTERN = re.compile(r"(?P<scheme>[^/]+)://(?P<host>\[[^\]]*\]|[^/:]*)(?::(?P<port>[^/]*))?(?P<path>.*)", re.S)


@dataclass(frozen=True)
class ServerIdentity:
    """The attributes of a server that a host's rules can match: its name, its URL and its command.

    The URL and the command are read on demand, so a server that is disabled by name needs none of its variables.
    """

    name: str
    host_file: Path
    workspace: Path
    get_url: Callable[[], str]
    get_command: Callable[[], list[str]]
    expand_variables: Callable[[str], str]


Documents = Sequence[HostDocument]
HostPolicy = Callable[[ServerIdentity, Documents], list[ToolRule] | None]


def evaluate_claude_code_policy(server: ServerIdentity, documents: Documents) -> list[ToolRule] | None:
    # The server can be disabled by name, or with the plugin that supplies it.
    disabled = _collect_array_items(documents, "disabledMcpServers")
    if server.host_file.name != ".claude.json":
        disabled += _collect_array_items(documents, "disabledMcpjsonServers")
    plugin, marketplace = _identify_claude_code_plugin(server, documents)
    enabled_plugins = as_object(merge_values(documents, "enabledPlugins"))
    plugin_states = [
        state for key, state in enabled_plugins.items() if _matches_wildcard(key, f"{plugin}@{marketplace}")
    ]
    if plugin_states and True not in plugin_states:
        return None
    names = [server.name, f"plugin:{plugin}:{server.name}"] if plugin else [server.name]
    # If an administrator has deployed managed-mcp.json, only the servers in that file load.
    has_managed_file = any(document.path.name == "managed-mcp.json" for document in documents)
    is_superseded = has_managed_file and server.host_file.name != "managed-mcp.json"
    if is_superseded or any(name in disabled for name in names) or not _is_allowed_by_claude_code(server, documents):
        return None

    # A deny rule names a server (`mcp__db`), tools (`mcp__db__drop*`) or, with parentheses, some calls of a tool.
    rules = []
    for prefix in (f"mcp__{normalize_name(name)}__" for name in names):
        for document, rule in _iter_deny_rules(documents):
            pattern, has_condition, _ = rule.partition("(")
            if not has_condition:
                is_server_rule = pattern.startswith("mcp__") and prefix.startswith(f"{pattern}__")
                rules += [ToolRule("*")] if is_server_rule else parse_prefixed_pattern(pattern, prefix)
            elif pattern.startswith(prefix):
                raise _make_conditional_rule_error(document, "permissions.deny", pattern)
    return rules


def _identify_claude_code_plugin(server: ServerIdentity, documents: Documents) -> tuple[str, str]:
    """Return the name of the plugin that supplies `server`, or "", and its marketplace, or `*` if that is unknown."""
    manifests = [document for document in documents if document.path.name == "plugin.json"]
    installed = re.search(
        r"/plugins/cache/(?P<marketplace>[^/]+)/(?P<plugin>[^/]+)/", server.host_file.absolute().as_posix()
    )
    plugin, marketplace = installed.group("plugin", "marketplace") if installed else ("", "*")
    return as_text(merge_values(manifests, "name")) or plugin, marketplace


def _is_allowed_by_claude_code(server: ServerIdentity, documents: Documents) -> bool:
    if _matches_server(server, _collect_array_items(documents, "deniedMcpServers", item_type=dict)):
        return False
    managed = [
        document
        for document in documents
        if document.path.name == "managed-settings.json" or document.path.parent.name == "managed-settings.d"
    ]
    sources = managed if merge_values(managed, "allowManagedMcpServersOnly") is True else documents
    if merge_values(sources, "allowedMcpServers") is None:
        return True
    matchers = _collect_array_items(sources, "allowedMcpServers", item_type=dict)
    # A `serverName` matcher allows the server only if the list has no matcher for the server's transport.
    key = "serverUrl" if server.get_url() else "serverCommand"
    return _matches_server(server, [matcher for matcher in matchers if key in matcher] or matchers)


def evaluate_cursor_policy(server: ServerIdentity, documents: Documents) -> list[ToolRule] | None:
    if server.name in _collect_array_items(documents, "mcp-disabled.json"):
        return None
    # A deny rule is `Mcp(SERVER)` or `Mcp(SERVER:TOOL)`, and both parts are globs.
    matches = (re.fullmatch(r"Mcp\s*\(([^:]*)(?::(.*))?\)", rule) for _, rule in _iter_deny_rules(documents))
    return [
        ToolRule((match[2] or "*").strip())
        for match in matches
        if match and fnmatchcase(server.name.lower(), match[1].strip().lower())
    ]


def evaluate_vscode_policy(server: ServerIdentity, documents: Documents) -> list[ToolRule] | None:
    if (
        merge_values(documents, "chat.mcp.access") == "none"
        or merge_values(documents, "chat.mcp.enabled") is False
        or _matches_server(server, _collect_array_items(documents, "chat.mcp.deniedServers", item_type=dict))
    ):
        return None
    allowed = merge_values(documents, "chat.mcp.allowedServers")
    return [] if allowed is None or _matches_server(server, list(map(as_object, as_array(allowed)))) else None


def evaluate_gemini_policy(server: ServerIdentity, documents: Documents) -> list[ToolRule] | None:
    server_id = server.name.strip().lower()
    # The server can be disabled by any file's `mcp` lists, by `gemini mcp disable`, or by an administrator.
    for document in documents:
        allowed, excluded = (
            [name.strip().lower() for name in document.get_array("mcp", key)] for key in ("allowed", "excluded")
        )
        if server_id in excluded or (allowed and server_id not in allowed):
            return None
    enablement = [document for document in documents if document.path.name == "mcp-server-enablement.json"]
    if False in (merge_values(enablement, server_id, "enabled"), merge_values(documents, "admin", "mcp", "enabled")):
        return None

    # Its tools can be denied by policy files, by the settings for an extension's server, and by the exclude lists.
    prefix = f"mcp_{normalize_name(server.name)}_"
    rules = list(_iter_gemini_policy_rules(server, documents, prefix))
    if server.host_file.name == "gemini-extension.json":
        if not _is_gemini_extension_enabled(server, documents):
            return None
        # The user's settings can narrow the tools of an extension's server.
        settings = [document for document in documents if document.path.name != server.host_file.name]
        entry = HostDocument(server.host_file, as_object(merge_values(settings, "mcpServers", server.name)))
        rules = intersect_rules(rules, _read_entry_rules(entry, "includeTools", "excludeTools"))
    for name in _collect_array_items(documents, "tools", "exclude") + _collect_array_items(documents, "excludeTools"):
        if name.startswith("mcp_"):
            rules += parse_prefixed_pattern(name, prefix)
        elif "(" not in name:  # Parentheses restrict a built-in tool's shell command.
            rules.append(ToolRule(name))
    return rules


def _is_gemini_extension_enabled(server: ServerIdentity, documents: Documents) -> bool:
    """Apply the last override that matches the workspace: a directory glob, with a leading `!` if it disables."""
    manifests = [document for document in documents if document.path.name == server.host_file.name]
    enablement = [document for document in documents if document.path.name == "extension-enablement.json"]
    workspace = f"/{server.workspace.as_posix().strip('/')}/"
    overrides = [
        override
        for override in _collect_array_items(enablement, as_text(merge_values(manifests, "name")), "overrides")
        if _matches_wildcard(workspace, override.removeprefix("!"))
    ]
    is_disabled = bool(overrides) and overrides[-1].startswith("!")
    return not is_disabled and merge_values(documents, "admin", "extensions", "enabled") is not False


def _iter_gemini_policy_rules(server: ServerIdentity, documents: Documents, prefix: str) -> Iterator[ToolRule]:
    """Yield the `[[rule]]` tables that apply to the main agent in the default mode, in ascending precedence."""
    directories = list(dict.fromkeys(document.path.parent for document in documents))

    def get_precedence(item: tuple[HostDocument, Json]) -> tuple[int, float, bool]:
        document, rule = item
        if not isinstance(priority := rule.get("priority", 0), int | float):
            raise ConfigError(f'{document.path}: "rule.priority" must be a number')
        return directories.index(document.path.parent), priority, rule.get("decision") == "deny"

    applicable_rules = [
        (document, rule)
        for document in documents
        if document.path.suffix == ".toml"
        for rule in document.get_array("rule", item_type=dict)
        if not rule.keys() & {"subagent", "commandPrefix", "commandRegex"}
        and "default" in (as_array(rule.get("modes")) or ["default"])
        and rule.get("mcpName", "*") in ("*", server.name)
    ]
    for document, rule in sorted(applicable_rules, key=get_precedence):
        is_allowed = rule.get("decision") != "deny"
        condition = next((key for key in ("argsPattern", "toolAnnotations") if key in rule), None)
        for name in map(as_text, as_array(rule.get("toolName")) or [rule.get("toolName", "*")]):
            pattern = prefix + name if "mcpName" in rule else name
            rules = parse_prefixed_pattern(pattern, prefix, is_allowed=is_allowed)
            if rules and condition and not is_allowed:
                raise _make_conditional_rule_error(document, f"rule.{condition}", name)
            # An allow rule that covers only some calls must not override a deny rule.
            is_conditional_allow = is_allowed and (condition or "interactive" in rule)
            if not is_conditional_allow:
                yield from rules


def evaluate_zed_policy(server: ServerIdentity, documents: Documents) -> list[ToolRule] | None:
    if merge_values(documents, "context_servers", server.name, "enabled") is False:
        return None
    profile_name = as_text(merge_values(documents, "agent", "default_profile")) or "write"
    profile = as_object(merge_values(documents, "agent", "profiles", profile_name))
    server_profile = as_object(as_object(profile.get("context_servers")).get(server.name))
    is_enabled_by_tool = as_object(server_profile.get("tools"))
    # "write" is the only built-in profile that enables context servers.
    is_enabled_by_default = profile.get("enable_all_context_servers", profile_name == "write") is True
    if isinstance(server_profile.get("enabled"), bool):
        is_enabled_by_tool, is_enabled_by_default = {}, server_profile["enabled"]

    permissions = as_object(merge_values(documents, "agent", "tool_permissions"))
    prefix = f"mcp:{server.name}:"
    actions = {
        name.removeprefix(prefix): action
        for name, permission in as_object(permissions.get("tools")).items()
        if name.startswith(prefix) and (action := as_object(permission).get("default"))
    }
    default_action = permissions.get("default")
    # A tool must pass both the profile and the permissions.
    return [
        ToolRule(
            name,
            bool(is_enabled_by_tool.get(name, is_enabled_by_default)) and actions.get(name, default_action) != "deny",
        )
        for name in ("*", *is_enabled_by_tool, *actions)
    ]


def evaluate_codex_policy(server: ServerIdentity, documents: Documents) -> list[ToolRule] | None:
    # requirements.toml is an administrator's list of allowed servers. The other files are merged.
    layers = []
    for document in documents:
        if document.path.name != "requirements.toml":
            layers.append(document)
        elif not _matches_codex_requirements(server, document):
            return None
    entry = HostDocument(server.host_file, as_object(merge_values(layers, "mcp_servers", server.name)))
    return None if entry.get_value("enabled") is False else _read_entry_rules(entry, "enabled_tools", "disabled_tools")


def _matches_codex_requirements(server: ServerIdentity, requirements: HostDocument) -> bool:
    if requirements.get_value("mcp_servers") is None:
        return True
    identity = as_object(requirements.get_value("mcp_servers", server.name, "identity"))
    if not all(isinstance(value, str) for value in identity.values()):
        raise ConfigError(f'{requirements.path}: only a string is supported for "identity.command" and "identity.url"')
    if not identity:
        return False
    url = server.get_url()
    return identity.get("url") == url if url else [identity.get("command")] == server.get_command()[:1]


def evaluate_opencode_policy(server: ServerIdentity, documents: Documents) -> list[ToolRule] | None:
    if (
        merge_values(documents, "mcp", server.name, "enabled") is False
        or merge_values(documents, "mcp", "servers", server.name, "disabled") is True
    ):
        return None
    integration_policies = _list_opencode_policies(documents, "integration.use")
    decisions = [
        is_allowed for pattern, is_allowed in integration_policies if fnmatchcase(f"mcp:{server.name}", pattern)
    ]
    if decisions and not decisions[-1]:  # The last matching policy applies.
        return None

    # A tool must pass both the permissions, which the default agent can override, and the policies.
    agent = as_text(merge_values(documents, "default_agent")) or "build"
    prefix = f"{normalize_name(server.name)}_"
    permission_rules = (
        rule
        for scope in ((), ("agent", agent), ("mode", agent), ("agents", agent))
        for pattern, effect in _iter_opencode_effects(documents, scope)
        for rule in parse_prefixed_pattern(pattern, prefix, is_allowed=effect is not False and effect != "deny")
    )
    policy_rules = (
        rule
        for pattern, is_allowed in _list_opencode_policies(documents, "tool.use")
        if pattern.endswith("*")  # The resource of an MCP call is `TOOL:*`.
        for rule in parse_prefixed_pattern(pattern.removesuffix(":*"), prefix, is_allowed=is_allowed)
    )
    return intersect_rules(permission_rules, policy_rules)


def _list_opencode_policies(documents: Documents, action: str) -> list[tuple[str, bool]]:
    """Return the resource pattern of each policy for `action`, and whether it allows it, in ascending precedence.

    For policies, a user's file has precedence over a project's, and a system file over both.
    """
    user_and_project = [document for document in documents if not _is_opencode_system_file(document.path)]
    system = [document for document in documents if _is_opencode_system_file(document.path)]
    return [
        (as_text(policy.get("resource")), policy.get("effect") != "deny")
        for document in (*reversed(user_and_project), *system)
        for keys in (("experimental", "policies"), ("policies",))
        for policy in map(as_object, as_array(document.get_value(*keys)))
        if policy.get("action") == action
    ]


def _is_opencode_system_file(path: Path) -> bool:
    return any(path.match(f"{parent}/opencode/*") for parent in ("etc", "Application Support", "ProgramData"))


def _iter_opencode_effects(documents: Documents, scope: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    """Yield each tool pattern in opencode's settings under the key path `scope`, with its effect, such as "deny".

    A rule can be limited to a resource, such as a file path. The resource of an MCP call is always `*`, so a rule
    whose resource pattern does not match `*` is skipped.
    """
    # `"tools": {"db_drop": false}`
    yield from as_object(merge_values(documents, *scope, "tools")).items()
    # `"permission": "deny"`, `"permission": {"db_drop": "deny"}` or `"permission": {"db_drop": {"*": "deny"}}`
    permissions = [document.get_value(*scope, "permission") for document in documents]
    normalized = [
        HostDocument(document.path, {"*": permission} if isinstance(permission, str) else as_object(permission))
        for document, permission in zip(documents, permissions, strict=True)
    ]
    for pattern, effects in as_object(merge_values(normalized)).items():
        for resource, effect in (effects if isinstance(effects, dict) else {"*": effects}).items():
            if fnmatchcase("*", resource):
                yield pattern, effect
    # `"permissions": [{"action": "db_drop", "effect": "deny"}]`
    for document in documents:
        for rule in map(as_object, as_array(document.get_value(*scope, "permissions"))):
            if fnmatchcase("*", as_text(rule.get("resource", "*"))):
                yield as_text(rule.get("action")), rule.get("effect")


def evaluate_amp_policy(server: ServerIdentity, documents: Documents) -> list[ToolRule] | None:
    # Amp applies the first rule that matches.
    for rule in _collect_array_items(documents[::-1], "amp.mcpPermissions", item_type=dict):
        if not isinstance(patterns := rule.get("matches"), dict):
            raise ConfigError('each rule in "amp.mcpPermissions" needs a "matches" object')
        if _matches_amp_patterns(server, patterns):
            if rule.get("action") != "allow":
                return None
            break
    # Amp accepts both the sanitized and the configured name of the server.
    prefixes = [f"mcp__{name}__" for name in (re.sub(r"[^A-Za-z0-9]+", "_", server.name).strip("_"), server.name)]
    include = None
    if _collect_array_items(documents, "amp.tools.enable"):
        globs = _list_amp_tool_globs(documents, "amp.tools.enable", prefixes)
        include = [*globs, *(glob.replace("_", "-") for glob in globs if "_" in glob)]  # Amp sanitizes hyphens.
    exclude = _list_amp_tool_globs(documents, "amp.tools.disable", prefixes)
    return intersect_rules(_iter_amp_permissions(documents, prefixes), build_rules(include, exclude))


def _list_amp_tool_globs(documents: Documents, key: str, prefixes: list[str]) -> list[str]:
    """Return the globs in the array `key` that apply to one server. A pattern need not have one of `prefixes`."""
    patterns = [pattern for item in _collect_array_items(documents, key) for pattern in _expand_braces(item)]
    globs = [
        rule.glob for pattern in patterns for prefix in prefixes for rule in parse_prefixed_pattern(pattern, prefix)
    ]
    globs += [pattern for pattern in patterns if pattern and not pattern.startswith(("mcp__", "builtin:"))]
    return list(dict.fromkeys(globs))


def _expand_braces(pattern: str) -> list[str]:
    """Return a pattern for each alternative in `pattern`: `a` and `ab` for `a{,b}`."""
    alternatives = [part.split(",") for part in re.split(r"[{}]", pattern)]
    if math.prod(map(len, alternatives)) > _MAX_BRACE_EXPANSIONS:
        raise ConfigError(f"the pattern {pattern!r} has more than {_MAX_BRACE_EXPANSIONS} alternatives")
    return list(map("".join, itertools.product(*alternatives)))


def _iter_amp_permissions(documents: Documents, prefixes: list[str]) -> Iterator[ToolRule]:
    """Yield the rules of `amp.permissions` in ascending precedence. Within a file, Amp applies the first match."""
    for document in documents:
        for rule in reversed(document.get_array("amp.permissions", item_type=dict)):
            pattern, is_allowed = as_text(rule.get("tool")), rule.get("action") in ("allow", "ask")
            if rule.get("context") == "subagent":
                continue
            if _AMP_REGEX.fullmatch(pattern) and not is_allowed:
                raise ConfigError(f'"amp.permissions" in {document.path}: use a glob instead of the regex {pattern!r}')
            # A deny rule applies under either spelling of the server's name, an allow rule under the sanitized one.
            rules = [
                tool_rule
                for prefix in (prefixes[:1] if is_allowed else prefixes)
                for tool_rule in parse_prefixed_pattern(pattern, prefix, is_allowed=is_allowed)
            ]
            is_conditional = rule.get("matches") or rule.get("action") == "delegate"
            if not is_conditional:
                yield from rules
            elif rules and not is_allowed:
                raise _make_conditional_rule_error(document, "amp.permissions", pattern)


def _matches_amp_patterns(server: ServerIdentity, patterns: Json) -> bool:
    if url := server.get_url():
        fields = {"url": url}
    else:
        executable, *arguments = server.get_command()
        fields = {"command": executable, "args": " ".join(arguments)}
    return all(
        any(_matches_amp_pattern(fields.get(key), pattern) for pattern in as_array(value) or [value])
        for key, value in patterns.items()
    )


def _matches_amp_pattern(text: str | None, pattern: object) -> bool:
    """Match `text` against a wildcard pattern or a `/regex/`. `None`, for an absent field, matches neither."""
    if not isinstance(pattern, str):
        raise ConfigError('only strings are supported in the "matches" of "amp.mcpPermissions"')
    if text is None or not (regex := _AMP_REGEX.fullmatch(pattern)):
        return text is not None and _matches_wildcard(text, pattern)
    try:
        return re.search(regex[1], text) is not None
    except re.PatternError as error:
        raise ConfigError(f'the regex {pattern!r} in "amp.mcpPermissions" is not supported: {error}') from None


def _read_entry_rules(entry: HostDocument, include_key: str, exclude_key: str) -> list[ToolRule]:
    include = None if entry.get_value(include_key) is None else entry.get_array(include_key)
    return build_rules(include, entry.get_array(exclude_key))


def _collect_array_items(documents: Documents, *keys: str, item_type: type = str) -> list[Any]:
    return [item for document in documents for item in document.get_array(*keys, item_type=item_type)]


def _iter_deny_rules(documents: Documents) -> Iterator[tuple[HostDocument, str]]:
    return ((document, rule.strip()) for document in documents for rule in document.get_array("permissions", "deny"))


def _make_conditional_rule_error(document: HostDocument, key: str, pattern: str) -> ConfigError:
    return ConfigError(
        f'"{key}" in {document.path} denies only some calls of {pattern!r}, which is not supported; '
        "deny the whole tool, or copy the entry to a separate file"
    )


def _matches_server(server: ServerIdentity, matchers: list[Json]) -> bool:
    """Return whether `server` matches the `serverName`, `serverUrl` or `serverCommand` of one of `matchers`."""
    if any(matcher.get("serverName") == server.name for matcher in matchers):
        return True
    for matcher in matchers:
        pattern, command = as_text(matcher.get("serverUrl")), as_array(matcher.get("serverCommand"))
        if pattern and server.get_url() and _matches_url(server.get_url(), server.expand_variables(pattern)):
            return True
        expected_command = (server.expand_variables(as_text(word)) for word in command)
        if command and not server.get_url() and server.get_command() == list(expected_command):
            return True
    return False


def _matches_url(url: str, pattern: str) -> bool:
    """Match each component separately, so that a wildcard in the host cannot match part of the path."""
    if not (expected := _URL_PATTERN.fullmatch(pattern)):
        return _matches_wildcard(url, pattern)
    try:
        parts = urlsplit(url)
        default_port = _DEFAULT_PORTS.get(parts.scheme)
        port = parts.port or default_port
    except ValueError:
        raise ConfigError("the URL is invalid") from None
    expected_port = expected["port"] or ("*" if "*" in expected["host"] else str(default_port))
    paths = (parts.path or "/", f"{parts.path or '/'}?{parts.query}")
    return (
        _matches_wildcard(parts.scheme, expected["scheme"].lower())
        and _matches_wildcard((parts.hostname or "").rstrip("."), expected["host"].lower().strip("[]").rstrip("."))
        and _matches_wildcard(str(port), expected_port)
        and any(_matches_wildcard(path, expected["path"] or "*") for path in paths)
    )


def _matches_wildcard(text: str, pattern: str) -> bool:
    """Match `text` against `pattern`, in which only `*` is special."""
    return fnmatchcase(text, re.sub(r"[?\[]", r"[\g<0>]", pattern))
