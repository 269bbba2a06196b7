"""Servers and tools that a host's files disable or deny, and the workspace and variables of each host."""

import json
import re
import sys
from pathlib import Path

import pytest

from mcp_client_compat import CallRefused, CompatGroup, ConfigError
from tests.support.frontends import needs_sdk_v2
from tests.support.http_server import FakeHTTPServer

pytestmark = [pytest.mark.anyio, needs_sdk_v2]

SERVER_SOURCE = """
import json, os, pathlib, sys
pathlib.Path(__file__).with_name("started").touch()
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("read", "wipe.all")]
process = json.dumps({"cwd": os.getcwd(), "args": sys.argv[1:], "env": os.environ.get("KEY")})
results = {
    "initialize": {
        "protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "db", "version": "1"}
    },
    "tools/list": {"tools": tools},
    "tools/call": {"content": [{"type": "text", "text": process}]},
}
for request in map(json.loads, sys.stdin):
    result = results.get(request["method"])
    response = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
"""
# `write_files` replaces ROOT with the test's temporary directory.
COMMAND = [sys.executable, "-S", "ROOT/server.py"]
ENTRY = {"command": COMMAND[0], "args": COMMAND[1:]}
SERVERS = {"db": ENTRY}
CLAUDE = {".mcp.json": {"mcpServers": SERVERS}}
CURSOR = {".cursor/mcp.json": {"mcpServers": SERVERS}}
GEMINI = {".gemini/settings.json": {"mcpServers": SERVERS}}
VSCODE = {".vscode/mcp.json": {"servers": SERVERS}}
ZED = {".zed/settings.json": {"context_servers": SERVERS}}
CODEX = {"~/.codex/config.toml": {"mcp_servers": SERVERS}}
OPENCODE = {"opencode.json": {"mcp": SERVERS}}
AMP = {".amp/settings.json": {"amp.mcpServers": SERVERS}}
PLUGIN = {"~/.claude/plugins/cache/market/kit/1.0/.mcp.json": SERVERS}
EXTENSION = {"~/.gemini/extensions/kit/gemini-extension.json": {"name": "kit", "mcpServers": SERVERS}}


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {format_toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(format_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def make_claude_files(**settings):
    return CLAUDE | {".claude/settings.json": settings}


def make_claude_deny_files(*rules):
    return make_claude_files(permissions={"deny": rules})


def make_gemini_policy_files(*rules):
    return GEMINI | {"~/.gemini/policies/team.toml": {"rule": list(rules)}}


def make_opencode_files(**settings):
    return {"opencode.json": {"mcp": SERVERS, **settings}}


def make_zed_files(**agent):
    return ZED | {"~/.config/zed/settings.json": {"agent": agent}}


def make_amp_files(key, value):
    return AMP | {"~/.config/amp/settings.json": {f"amp.{key}": value}}


def make_extension_files(*overrides):
    return EXTENSION | {"~/.gemini/extensions/extension-enablement.json": {"kit": {"overrides": overrides}}}


def make_opencode_policies(action, **effects_by_resource):
    items = effects_by_resource.items()
    return {"policies": [{"action": action, "resource": resource, "effect": effect} for resource, effect in items]}


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Return a function that writes files under a temporary project, `~` and `/`, and returns the first path.

    A name that starts with `$` is an environment variable.
    """
    for name in ("XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CLAUDE_PLUGIN_ROOT", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, directory in (("HOME", "home"), ("USERPROFILE", "home"), ("SYSTEMDRIVE", "system")):
        monkeypatch.setenv(name, str(tmp_path / directory))
    monkeypatch.setenv("KEY", "shell")
    (tmp_path / "server.py").write_text(SERVER_SOURCE)
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)

    def write(sources):
        files = {name: content for name, content in sources.items() if name[0] != "$"}
        for name in sources.keys() - files.keys():
            monkeypatch.setenv(name[1:], json.dumps(sources[name]))
        paths = [project / Path(f"../system{name}" if name[0] == "/" else name).expanduser() for name in files]
        for path, content in zip(paths, files.values(), strict=True):
            if path.suffix == ".toml":
                text = "\n".join(f"{key} = {format_toml(value)}" for key, value in content.items())
            else:
                text = content if isinstance(content, str) else json.dumps(content)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.replace("ROOT/", f"{tmp_path.as_posix()}/"))
        return paths[0]

    return write


async def list_tool_names(group):
    assert not group.failures
    return [tool.name for tool in (await group.list_tools()).tools]


async def get_process_info(path):
    async with CompatGroup.from_file(path) as group:
        assert not group.failures
        return json.loads((await group.call_tool("db__read")).content[0].text)


@pytest.mark.parametrize(
    "files",
    [
        make_claude_files(disabledMcpjsonServers=["db"]),
        CLAUDE | {".claude/settings.local.json": {"disabledMcpjsonServers": ["db"]}},
        CLAUDE | {"~/.claude/settings.json": {"deniedMcpServers": [{"serverName": "db"}]}},
        CLAUDE | {"~/.claude.json": {"projects": {"ROOT/project": {"disabledMcpServers": ["db"]}}}},
        CLAUDE | {"/etc/claude-code/managed-mcp.json": {"mcpServers": {}}},
        make_claude_files(allowedMcpServers=[{"serverName": "db"}])
        | {"/etc/claude-code/managed-settings.d/a.json": {"allowManagedMcpServersOnly": True, "allowedMcpServers": []}},
        make_claude_files(deniedMcpServers=[{"serverCommand": COMMAND}]),
        make_claude_files(allowedMcpServers=[{"serverName": "db"}, {"serverCommand": ["other"]}]),
        {"app/.mcp.json": {"mcpServers": {"db": {"command": "${UNSET}"}}}, ".git": ""}
        | {".claude/settings.json": {"disabledMcpjsonServers": ["db"]}},
        GEMINI | {"~/.gemini/mcp-server-enablement.json": {"db": {"enabled": False}}},
        GEMINI | {"~/.gemini/settings.json": {"mcp": {"excluded": ["DB"]}}},
        GEMINI | {"/etc/gemini-cli/settings.json": {"mcp": {"allowed": ["other"]}}},
        GEMINI | {"/etc/gemini-cli/settings.json": {"admin": {"mcp": {"enabled": False}}}},
        VSCODE | {".vscode/settings.json": {"chat.mcp.access": "none"}},
        VSCODE | {"~/.config/Code/User/settings.json": {"chat.mcp.deniedServers": [{"serverName": "db"}]}},
        VSCODE | {".vscode/settings.json": {"chat.mcp.allowedServers": []}},
        {"~/.config/zed/settings.json": {"context_servers": SERVERS}}
        | {".zed/settings.json": {"context_servers": {"db": {"enabled": False}}}},
        CODEX | {".codex/config.toml": {"mcp_servers": {"db": {"enabled": False}}}},
        CODEX | {"/etc/codex/requirements.toml": {"mcp_servers": {"db": {"identity": {"command": "other"}}}}},
        OPENCODE | {".opencode/opencode.jsonc": {"mcp": {"db": {"enabled": False}}}},
        {"cline_mcp_settings.json": {"mcpServers": {"db": {"transport": ENTRY, "disabled": True}}}},
        make_amp_files("mcpPermissions", [{"matches": {"command": "*", "args": "*server.py"}, "action": "reject"}]),
        make_amp_files("mcpPermissions", [{"matches": {"args": ["other", "/server[.]py$/"]}, "action": "reject"}]),
        PLUGIN | {"~/.claude/settings.json": {"enabledPlugins": {"kit@market": False, "kit@other": True}}},
        make_claude_files(enabledPlugins={"kit@market": False}) | {".claude-plugin/plugin.json": {"name": "kit"}},
        make_extension_files("ROOT/*", "!ROOT/project/"),
        EXTENSION | {"/etc/gemini-cli/settings.json": {"admin": {"extensions": {"enabled": False}}}},
        CODEX | {"/etc/codex/managed_config.toml": {"mcp_servers": {"db": {"enabled": False}}}},
        CODEX | {"/ProgramData/OpenAI/Codex/requirements.toml": {"mcp_servers": {}}},
        OPENCODE | {"$OPENCODE_CONFIG_CONTENT": {"mcp": {"db": {"enabled": False}}}},
        make_opencode_files(**make_opencode_policies("integration.use", **{"*": "allow"}))
        | {"~/.config/opencode/config.json": make_opencode_policies("integration.use", **{"mcp:d*": "deny"})},
    ],
)
async def test_disabled_server_is_not_started(write_files, tmp_path, files):
    async with CompatGroup.from_file(write_files(files)) as group:
        assert await list_tool_names(group) == []
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize(
    "files",
    [
        make_claude_deny_files("Bash(rm *)", "mcp__db__wipe_all"),
        make_claude_deny_files("mcp__*__wipe*"),
        make_claude_deny_files("mcp__plugin_kit_db__wipe_all") | {".claude-plugin/plugin.json": {"name": "kit"}},
        CURSOR | {".cursor/cli.json": {"permissions": {"deny": ["Mcp(db:wipe.all)", "Mcp(other:read)"]}}},
        CURSOR | {"~/.cursor/cli-config.json": {"permissions": {"deny": ["Mcp(*:wipe*)"]}}},
        {".roo/mcp.json": {"mcpServers": {"db": ENTRY | {"disabledTools": ["wipe.all"]}}}},
        GEMINI | {"~/.gemini/settings.json": {"tools": {"exclude": ["mcp_db_wipe.all"]}}},
        {"gemini-extension.json": {"mcpServers": SERVERS, "excludeTools": ["wipe.all"]}},
        {".gemini/settings.json": {"mcpServers": {"db": ENTRY | {"includeTools": ["read(*)"]}}}},
        make_gemini_policy_files({"toolName": ["mcp_*_wipe.all"], "decision": "deny"}),
        make_gemini_policy_files(
            {"mcpName": "db", "toolName": "read", "decision": "allow", "priority": 9},
            {"mcpName": "db", "decision": "deny", "priority": 1},
        ),
        make_zed_files(tool_permissions={"tools": {"mcp:db:wipe.all": {"default": "deny"}}}),
        make_zed_files(tool_permissions={"default": "deny", "tools": {"mcp:db:read": {"default": "confirm"}}}),
        make_zed_files(profiles={"write": {"context_servers": {"db": {"tools": {"wipe.all": False}}}}}),
        make_zed_files(
            default_profile="safe", profiles={"safe": {"context_servers": {"db": {"tools": {"read": True}}}}}
        ),
        CODEX | {".codex/config.toml": {"mcp_servers": {"db": {"disabled_tools": ["wipe.all"]}}}},
        CODEX | {".codex/config.toml": {"mcp_servers": {"db": {"enabled_tools": ["read"]}}}},
        make_opencode_files(permission={"db_wipe_all": {"*": "deny"}}),
        make_opencode_files(permission="deny", agent={"build": {"permission": {"db_read": "ask"}}}),
        make_opencode_files(default_agent="review", agent={"review": {"tools": {"db_wipe*": False}}}),
        make_opencode_files(permissions=[{"action": "db_wipe_all", "resource": "*", "effect": "deny"}]),
        OPENCODE | {"~/.config/opencode/opencode.json": {"permission": {"db_wipe*": "deny"}}},
        make_amp_files("tools.disable", ["mcp__db__wipe*", "builtin:read"]),
        make_amp_files("tools.enable", ["mcp__db__read"]),
        make_amp_files(
            "permissions", [{"tool": "mcp__db__read", "action": "allow"}, {"tool": "mcp__*", "action": "reject"}]
        ),
        make_amp_files("tools.disable", ["mcp__db__{wipe_all,other}"]),
        make_amp_files("tools.enable", ["read"]),
        CURSOR | {".cursor/cli.json": {"permissions": {"deny": ["Mcp (DB: Wipe.All)"]}}},
        PLUGIN | {"~/.claude/settings.json": {"permissions": {"deny": ["mcp__plugin_kit_db__wipe_all"]}}},
        EXTENSION | {"~/.gemini/settings.json": {"mcpServers": {"db": {"excludeTools": ["wipe.all"]}}}},
        EXTENSION | {".gemini/settings.json": {"mcpServers": {"db": {"includeTools": ["read"]}}}},
        {"~/.codex/work.config.toml": {"mcp_servers": SERVERS}}
        | {"~/.codex/config.toml": {"mcp_servers": {"db": {"disabled_tools": ["wipe.all"]}}}},
        OPENCODE | {"$OPENCODE_PERMISSION": {"db_wipe*": "deny"}},
        OPENCODE
        | {"$OPENCODE_CONFIG_CONTENT": {"permission": {"db_wipe*": "allow"}}}
        | {"/etc/opencode/opencode.json": {"permission": {"db_wipe*": "deny"}}},
        make_opencode_files(**make_opencode_policies("tool.use", **{"db_*": "deny", "db_read:*": "allow"})),
        make_opencode_files(permission={"db_wipe*": "deny"}, **make_opencode_policies("tool.use", **{"*": "allow"})),
        make_opencode_files(**make_opencode_policies("tool.use", **{"*": "allow"}))
        | {"~/.config/opencode/opencode.json": make_opencode_policies("tool.use", **{"*": "allow"})}
        | {"/etc/opencode/opencode.json": make_opencode_policies("tool.use", **{"db_wipe_all:*": "deny"})},
    ],
)
async def test_denied_tool_is_neither_listed_nor_called(write_files, files):
    async with CompatGroup.from_file(write_files(files), include=["*"]) as group:
        assert await list_tool_names(group) == ["db__read"]
        with pytest.raises(CallRefused):
            await group.call_tool("db__wipe.all")


@pytest.mark.parametrize(
    "files",
    [
        make_claude_deny_files("mcp__db"),
        make_claude_deny_files("mcp__*"),
        make_opencode_files(permission="deny"),
        make_zed_files(default_profile="minimal"),
        {"opencode.json": {"mcp": {"my db": ENTRY}, "tools": {"my_db_*": False}}},
    ],
)
async def test_rule_for_a_whole_server_denies_every_tool(write_files, files):
    async with CompatGroup.from_file(write_files(files)) as group:
        assert await list_tool_names(group) == []


@pytest.mark.parametrize(
    "files",
    [
        make_claude_deny_files("mcp__d", "mcp__db2", "mcp__other__read(path:*)", "Read"),
        make_claude_files(allowedMcpServers=[{"serverName": "db"}, {"serverUrl": "https://example.com"}]),
        CLAUDE | {"~/.claude.json": {"projects": {"ROOT/other": {"disabledMcpServers": ["db"]}}}},
        CURSOR | {".claude/settings.json": {"disabledMcpjsonServers": ["db"]}},
        VSCODE | {".vscode/settings.json": "// No settings.\n"},
        {"~/.claude.json": {"projects": {"ROOT/project": {"mcpServers": SERVERS, "disabledMcpjsonServers": ["db"]}}}},
        {"cline_mcp_settings.json": {"mcpServers": {"db": {"transport": {"type": "stdio", **ENTRY}}}}},
        make_gemini_policy_files(
            {"mcpName": "db", "decision": "deny", "modes": ["plan"]}, {"mcpName": "x", "decision": "deny"}
        ),
        CODEX | {"/etc/codex/requirements.toml": {"mcp_servers": {"db": {"identity": {"command": COMMAND[0]}}}}},
        make_opencode_files(permission={"db_read": "deny", "db_r*": "allow"}, agent={"plan": {"permission": "deny"}}),
        make_amp_files(
            "mcpPermissions", [{"matches": {"command": "*"}, "action": action} for action in ("allow", "reject")]
        ),
        PLUGIN | {"~/.claude/settings.json": {"enabledPlugins": {"kit@other": False, "other@market": False}}},
        make_claude_files(enabledPlugins={"kit@market": False}),
        make_extension_files("!ROOT/*", "ROOT/project/*", "!ROOT/other/*"),
        {"~/.codex/config.toml": {"mcp_servers": {"db": ENTRY | {"environment_id": "local"}}}}
        | {"~/.codex/work.config.toml": {"mcp_servers": {"db": {"enabled": False}}}},
        CLAUDE | {"$OPENCODE_PERMISSION": {"*": "deny"}},
    ],
)
async def test_unrelated_or_overridden_rule_has_no_effect(write_files, files):
    async with CompatGroup.from_file(write_files(files)) as group:
        assert [name.partition("-")[0] for name in await list_tool_names(group)] == ["db__read", "db__wipe_all"]


@pytest.mark.parametrize(
    ("files", "expected_key"),
    [
        (make_claude_deny_files("mcp__db__read(table:users)"), "permissions.deny"),
        (make_claude_files(disabledMcpjsonServers="db"), "disabledMcpjsonServers"),
        (make_gemini_policy_files({"mcpName": "db", "argsPattern": "users", "decision": "deny"}), "argsPattern"),
        (
            make_amp_files("permissions", [{"tool": "mcp__db__*", "action": "delegate", "to": "judge"}]),
            "amp.permissions",
        ),
        (CODEX | {"/etc/codex/requirements.toml": {"mcp_servers": {"db": {"identity": {"url": {}}}}}}, "identity.url"),
        ({"c.toml": {"mcp_servers": {"db": ENTRY | {"env_vars": [{"name": "KEY", "source": "remote"}]}}}}, "env_vars"),
        ({".gemini/settings.json": {"mcpServers": {"db": ENTRY | {"env": {"KEY": "a $UNSET"}}}}}, "UNSET"),
        (make_amp_files("permissions", [{"tool": "/wipe/", "action": "reject"}]), "amp.permissions"),
        (make_amp_files("mcpPermissions", [{"matches": {"command": "/(/"}, "action": "reject"}]), "amp.mcpPermissions"),
        ({"c.toml": {"mcp_servers": {"db": ENTRY | {"environment_id": "sandbox"}}}}, "environment_id"),
    ],
)
async def test_unenforceable_rule_fails_the_entry_by_name(write_files, tmp_path, files, expected_key):
    async with CompatGroup.from_file(write_files(files)) as group:
        assert expected_key in str(group.failures["db"])
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        (CLAUDE | {".claude/settings.json": '{\n"permissions" 1}'}, r"settings\.json: invalid JSON: line 2"),
        ({"servers.yaml": "mcpServers:\n  - name: db\n"}, "is YAML, which is not supported"),
        ({"config.json": {"mcpServers": [ENTRY]}}, "is an array, which is not supported"),
        ({"~/.claude.json": {"projects": {"ROOT/other": {"mcpServers": SERVERS}}}}, "only for other projects"),
    ],
)
def test_unusable_file_error_names_the_cause(write_files, files, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        CompatGroup.from_file(write_files(files))


@pytest.mark.parametrize(
    ("variable", "files"),
    [
        ("XDG_CONFIG_HOME", make_amp_files("tools.disable", ["mcp__db__wipe*"])),
        ("GEMINI_CLI_HOME", make_gemini_policy_files({"mcpName": "db", "toolName": "wipe.all", "decision": "deny"})),
    ],
)
async def test_empty_directory_variable_selects_the_default_directory(write_files, monkeypatch, variable, files):
    monkeypatch.setenv(variable, "")
    async with CompatGroup.from_file(write_files(files)) as group:
        assert await list_tool_names(group) == ["db__read"]


async def test_project_directory_name_does_not_make_its_settings_managed(write_files):
    managed_settings = {"allowManagedMcpServersOnly": True, "allowedMcpServers": []}
    files = {
        "managed-settings/.mcp.json": {"mcpServers": SERVERS},
        "managed-settings/.claude/settings.json": {"allowedMcpServers": [{"serverName": "db"}]},
        "/etc/claude-code/managed-settings.json": managed_settings,
    }
    async with CompatGroup.from_file(write_files(files)) as group:
        assert await list_tool_names(group) == []


async def test_server_that_cursor_disabled_for_the_project_is_not_started(write_files, tmp_path):
    slug = "-".join(re.findall("[A-Za-z0-9]+", str(tmp_path / "project")))
    async with CompatGroup.from_file(write_files(CURSOR | {f"~/.cursor/projects/{slug}/mcp-disabled.json": ["db"]})):
        assert not (tmp_path / "started").exists()


@pytest.mark.parametrize(
    ("key", "value", "expected_name"),
    [
        ("tools.disable", ["mcp__my_db__wipe_all"], "my-db__read"),
        ("tools.disable", ["mcp__my-db__wipe_all"], "my-db__read"),
        ("tools.enable", ["mcp__my_db__wipe_all"], "my-db__wipe-all"),
        ("permissions", [{"tool": "mcp__my_db__wipe_all", "action": "reject"}], "my-db__read"),
    ],
)
async def test_amp_rules_spell_a_hyphen_as_an_underscore(write_files, key, value, expected_name):
    files = {".amp/settings.json": {"amp.mcpServers": {"my-db": ENTRY}, f"amp.{key}": value}}
    path = write_files(files | {"../server.py": SERVER_SOURCE.replace("wipe.all", "wipe-all")})
    async with CompatGroup.from_file(path) as group:
        assert await list_tool_names(group) == [expected_name]


async def test_url_rules_match_each_component(write_files):
    with FakeHTTPServer().serve() as http_server:
        for pattern, is_denied in {
            "*://127.0.0.1:*/*": True,
            "HTTP://127.*": True,
            http_server.url: True,
            "http://127.0.0.1/*": False,
            "http://127.0.0.1:*/other": False,
            "https://*": False,
        }.items():
            files = {".mcp.json": {"db": {"url": http_server.url}}}
            files[".claude/settings.json"] = {"deniedMcpServers": [{"serverUrl": pattern}]}
            async with CompatGroup.from_file(write_files(files)) as group:
                assert (await list_tool_names(group) == []) is is_denied, pattern


@pytest.mark.parametrize(
    ("name", "cwd", "expected_directory"),
    [
        ("app/.vscode/mcp.json", None, "app"),
        ("app/opencode.json", ".config", "app/.config"),
        ("app/.roo/mcp.json", None, "app"),
        ("app/.mcp.json", None, "app"),
        ("app/servers.json", None, "."),
        ("~/.config/opencode/opencode.json", None, "."),
    ],
)
async def test_command_starts_in_the_hosts_working_directory(write_files, name, cwd, expected_directory):
    path = write_files({name: {"mcpServers": {"db": ENTRY | {"cwd": cwd}}}, "app/.config/empty": ""})
    assert Path((await get_process_info(path))["cwd"]) == Path.cwd() / expected_directory


@pytest.mark.parametrize(
    ("name", "arguments", "expected_argument"),
    [
        ("servers.json", ["${KEY}"], "entry"),
        ("servers.json", ["${env:KEY}"], "shell"),
        ("servers.json", ["mcp-remote@1", "Authorization:${KEY}"], "Authorization:${KEY}"),
        ("servers.json", ["Bearer $TOKEN"], "Bearer secret"),
        (".gemini/settings.json", ["$TOKEN:pa$sword"], "secret:pa$sword"),
        ("kit/.mcp.json", ["${CLAUDE_PLUGIN_ROOT}"], "PROJECT/kit"),
        ("kit/.claude-plugin/plugin.json", ["${CLAUDE_PLUGIN_ROOT} ${CLAUDE_PROJECT_DIR}"], "PROJECT/kit PROJECT"),
        ("kit/gemini-extension.json", ["${extensionPath} ${workspacePath}"], "PROJECT/kit PROJECT"),
    ],
)
async def test_variables_in_arguments_are_expanded(write_files, monkeypatch, name, arguments, expected_argument):
    monkeypatch.setenv("TOKEN", "secret")
    entry = {"command": [*COMMAND, *arguments], "env": {"KEY": "entry"}}
    process = await get_process_info(write_files({name: {"mcpServers": {"db": entry}}}))
    assert process["args"][-1] == expected_argument.replace("PROJECT", str(Path.cwd()))


async def test_file_variable_accepts_a_path_with_spaces(write_files):
    entry = ENTRY | {"env": {"KEY": "${file:~/API keys/db}"}}
    path = write_files({"mcp_config.json": {"mcpServers": {"db": entry}}, "~/API keys/db": "secret\n"})
    assert (await get_process_info(path))["env"] == "secret"


async def test_codex_env_vars_accepts_a_table(write_files):
    path = write_files({"config.toml": {"mcp_servers": {"db": ENTRY | {"env_vars": [{"name": "KEY"}]}}}})
    assert (await get_process_info(path))["env"] == "shell"


@pytest.mark.parametrize(
    "files",
    [
        {".gemini/settings.json": {"mcpServers": SERVERS, "tools": {"exclude": ["run_shell_command"]}}},
        make_amp_files("tools.disable", ["Bash"]),
        make_amp_files("tools.enable", ["Bash", "mcp__db__*"]),
    ],
)
async def test_a_rule_for_a_built_in_tool_is_not_reported_as_unused(write_files, files):
    events = []
    async with CompatGroup.from_file(write_files(files), exclude=["misspelled"], on_event=events.append) as group:
        await group.list_tools()
    reasons = [event.fields["reason"] for event in events if event.name == "compat.idle_setting"]
    assert reasons == ["the server lists no 'misspelled'"]
