"""Parsing of the server configuration files of MCP hosts."""

import json
import re
import sys

import pytest

from mcp_client_compat import CallRefused, CompatGroup, ConfigError
from tests.support.fake_server import FakeServer
from tests.support.frontends import format_toml, needs_sdk_v2
from tests.support.http_server import FakeHTTPServer

pytestmark = [pytest.mark.anyio, needs_sdk_v2]

SERVER_SOURCE = """
import json, os, sys
print("starting", file=sys.stderr, flush=True)
for request in map(json.loads, sys.stdin):
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("read", "wipe")]},
        "tools/call": {"content": [{"type": "text", "text": os.environ.get("K", "unset")}]},
    }.get(request["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "No."}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""  # noqa: E501
COMMAND = [sys.executable, "-S", "-c", SERVER_SOURCE]
ENTRY = {"command": COMMAND[0], "args": COMMAND[1:]}
ALL_TOOL_NAMES = ["s__read", "s__wipe"]


def make_server_list(key="mcpServers", **extra_keys):
    return {key: {"s": {**ENTRY, **extra_keys}}}


@pytest.fixture
def load_group(tmp_path, monkeypatch):
    """Return a function that writes a host's file and creates a `CompatGroup` from it."""
    monkeypatch.setenv("REAL", "real")
    monkeypatch.setenv("MCP_INPUT_API_KEY", "typed")
    (tmp_path / ".env").write_bytes(b'\xef\xbb\xbf# Ours.\r\nexport K="from a file"\r\n')
    (tmp_path / ".host").mkdir()

    def write_and_load(content, name="mcp.json", **settings):
        (path := tmp_path / ".host" / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return CompatGroup.from_file(path, **settings)

    return write_and_load


async def list_and_call(group):
    """Return the tool names of `group`, and the value of the variable `K` in the server's environment."""
    async with group:
        assert not group.failures
        names = [tool.name for tool in (await group.list_tools()).tools]
        return names, (await group.call_tool("s__read")).content[0].text


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ({"s": ENTRY}, "unset"),
        (f"// Mine.\n{json.dumps(make_server_list('servers'))[:-1]}, /* Last. */ }}", "unset"),
        ({"mcp": make_server_list("servers", env={"K": None})}, "unset"),
        ({"context_servers": {"s": {"command": {"path": COMMAND[0], "args": COMMAND[1:], "env": {"K": 1}}}}}, "1"),
        ({"mcp": {"s": {"type": "local", "command": COMMAND, "environment": {"K": "{env:REAL}"}}}}, "real"),
        (make_server_list(env={"K": "$REAL"}), "real"),
        (make_server_list(env={"K": "pa$REAL ${1}"}), "pa$REAL ${1}"),
        (make_server_list(env={"K": "${input:api-key}"}), "typed"),
        ({**make_server_list(env={"K": "${input:size}"}), "inputs": [{"id": "size", "default": "big"}]}, "big"),
        (make_server_list(env={"K": "${REAL:-${UNSET}} ${UNSET:-${REAL}}"}), "real real"),
        (make_server_list(envFile="${workspaceFolder}${/}.env"), "from a file"),
        (make_server_list(envFile=".env", env={"K": "${UNSET:-mine}"}), "mine"),
        (make_server_list(sandboxEnabled=False, autoApprove=[], timeout=60, disabled=False), "unset"),
    ],
)
async def test_file_formats_and_variables_are_parsed(load_group, content, value):
    assert await list_and_call(load_group(content)) == (ALL_TOOL_NAMES, value)


async def test_codex_forwards_named_variables_and_expands_none(load_group, monkeypatch):
    monkeypatch.setenv("K", "passed")
    for extra_keys, value in (({"env_vars": ["K"]}, "passed"), ({"env": {"K": "${REAL}"}}, "${REAL}")):
        assert await list_and_call(load_group(f"mcp_servers.s = {format_toml(ENTRY | extra_keys)}", "config.toml")) == (
            ALL_TOOL_NAMES,
            value,
        )
    with FakeHTTPServer().serve() as http_server:
        received_headers = set()
        http_server.intercept = lambda path, headers, message: received_headers.add(
            (headers["Authorization"], headers["X-K"])
        )
        entry = {"url": http_server.url, "bearer_token_env_var": "REAL", "env_http_headers": {"X-K": "K"}}
        await list_and_call(load_group(f"mcp_servers.s = {format_toml(entry)}", "config.toml"))
    assert received_headers == {("Bearer real", "passed")}


@pytest.mark.parametrize(
    "content",
    [
        *(make_server_list(**{key: ["wipe"]}) for key in ("excludeTools", "disabledTools", "disabled_tools")),
        *(make_server_list(**{key: ["read"]}) for key in ("includeTools", "enabled_tools", "tools")),
        {**make_server_list("mcp"), "tools": {"s_wipe": False}},
        make_server_list(tools=["*"], includeTools=["read"]),
        {**make_server_list("mcp"), "permission": {"*": "allow", "*_wi*": "deny"}},
        {**make_server_list("mcp"), "permission": {"s*": "deny", "s_read": "allow"}},
    ],
)
async def test_settings_cannot_enable_a_tool_that_the_host_file_disables(load_group, content):
    assert (await list_and_call(load_group(content, include=["*"], exclude=["other"])))[0] == ["s__read"]
    async with load_group(content) as group:
        with pytest.raises(CallRefused):
            await group.call_tool("s__wipe")


@pytest.mark.parametrize(
    ("host_glob", "settings_glob"),
    [("*", "[!w]*"), ("[!w]*", "*"), ("*", "?ead"), ("r*", "re?d"), ("*e*", "?e?*")],
)
async def test_intersection_of_two_globs_is_the_narrower_glob(load_group, host_glob, settings_glob):
    group = load_group(make_server_list(includeTools=[host_glob]), include=[settings_glob])
    assert (await list_and_call(group))[0] == ["s__read"]


async def test_globs_that_overlap_partly_fail_the_server(load_group):
    async with load_group(make_server_list(includeTools=["[rw]*"]), include=["*r*"]) as group:
        assert "both have globs" in str(group.failures["s"])


@pytest.mark.parametrize(
    ("extra_keys", "cause"),
    [
        ({"sandboxEnabled": True}, "'sandboxEnabled' is not supported"),
        ({"headersHelper": "./token.sh"}, "'headersHelper' is not supported"),
        ({"env": {"K": "${input:other}"}}, "MCP_INPUT_OTHER is not set"),
        ({"env": {"K": "${command:pick}"}}, "${command:pick} is not supported"),
        ({"envFile": "~nobodys/none.env"}, "none.env"),
        ({"excludedTools": ["wipe"]}, "did you mean 'excludeTools'"),
        ({"disabled": "true"}, "true or false"),
        ({"args": [None]}, '"args" must hold'),
    ],
)
async def test_invalid_entry_fails_only_its_server_and_names_the_cause(load_group, extra_keys, cause):
    async with load_group({"mcpServers": {"s": ENTRY | extra_keys, "t": ENTRY}}) as group:
        assert list(group.failures) == ["s"]
        assert cause in str(group.failures["s"])


def test_syntax_error_has_the_line_number_and_no_secret(load_group):
    with pytest.raises(ConfigError, match="line 2") as raised:
        load_group('{"key": "secret",\n"mcpServers" {}}')
    assert "secret" not in str(raised.value)


async def test_stderr_is_labelled_in_a_group_and_shown_by_a_command_only_on_failure(load_group, run, capsys):
    await list_and_call(load_group(make_server_list()))
    assert capsys.readouterr().err == "[s] starting\n"
    load_group({"mcpServers": {"s": ENTRY, "bad": {"command": COMMAND[0], "args": ["-c", "exit('No key.')"]}}})
    error = await run("lock", ".host/mcp.json", status=2)
    assert ("[bad] No key.\n" in error, "starting" in error) == (True, False)


@pytest.mark.parametrize("rejected_method", ["initialize", "tools/list"])
async def test_401_error_explains_how_to_authenticate(run, rejected_method):
    with FakeHTTPServer().serve() as http_server:
        http_server.intercept = lambda path, headers, message: (
            (401, {}, None) if message.get("method") == rejected_method else None
        )
        assert re.search("-H 'Authorization.*mcp-remote", await run("inspect", http_server.url, status=2))


async def test_qualified_names_are_valid_for_model_apis_and_callable_without_listing():
    tools = ["find", "t" * 40, "u" * 70 + "1", "u" * 70 + "2"]
    servers = ["plain", "Web Search (Team)", "a b", "a_b", "搜索", "x" * 50 + "1", "x" * 50 + "2"]

    def make_group():
        return CompatGroup({name: FakeServer(*tools).transport for name in servers})

    async with make_group() as first:
        names = [tool.name for tool in (await first.list_tools()).tools]
    assert {"plain__find", "Web_Search_Team__find", "a_b__find"} < set(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    async with make_group() as second:
        called_tools = [(await second.call_tool(name)).content[0].text for name in names]
    assert sorted(called_tools) == sorted(tools * len(servers))


@pytest.mark.parametrize(
    ("variable", "entry_env", "expected"),
    [
        ("NODE_EXTRA_CA_CERTS", {}, "inherited"),
        ("NODE_EXTRA_CA_CERTS", {"NODE_EXTRA_CA_CERTS": "own"}, "own"),
        ("API_TOKEN", {}, "unset"),
    ],
)
async def test_a_command_inherits_certificate_paths_but_no_secret(
    load_group, monkeypatch, variable, entry_env, expected
):
    monkeypatch.setenv(variable, "inherited")
    arguments = ["-S", "-c", SERVER_SOURCE.replace('"K"', repr(variable))]
    assert (await list_and_call(load_group(make_server_list(args=arguments, env=entry_env))))[1] == expected


@pytest.mark.parametrize("command", ["no-such-server --api-key SECRET", "KEY=SECRET no-such-server"])
async def test_error_does_not_quote_a_command_that_includes_arguments(load_group, command):
    async with load_group({"mcpServers": {"s": {"command": command}}}) as group:
        message = str(group.failures["s"])
    assert "could not be started" in message
    assert "SECRET" not in message


@pytest.mark.parametrize("value", ["theme=dark; session=TOKEN1234; lang=en", 'Token token="TOKEN1234", id=1'])
async def test_error_hides_a_credential_that_is_a_parameter_of_a_header(load_group, value):
    with FakeHTTPServer().serve() as http_server:
        http_server.intercept = lambda path, headers, message: (403, {}, {"error": "TOKEN1234 has expired"})
        async with load_group({"mcpServers": {"s": {"url": http_server.url, "headers": {"Cookie": value}}}}) as group:
            assert "[hidden] has expired" in str(group.failures["s"])
