"""`CompatGroup`: name prefixes, failure isolation and reconnection."""

import json
import re

import anyio
import pytest
from mcp import stdio_client

from mcp_client_compat import Compat, CompatGroup, ConfigError, ConnectionFailed, NameCollision, UnknownTool
from tests.support.fake_server import FakeServer
from tests.support.fork_server import get_forked_python
from tests.support.frontends import ROOT, make_stdio_parameters, needs_sdk_v2
from tests.support.http_server import FakeHTTPServer

pytestmark = [pytest.mark.anyio, needs_sdk_v2]


async def list_tool_names(group):
    return [tool.name for tool in (await group.list_tools()).tools]


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_each_server_has_its_own_settings_and_fails_independently():
    one, two = FakeServer("s_v1", "s_v2"), FakeServer("s_v1", "s_v2", modern=True)
    policies = {"one": Compat(tools={"s": 1}), "two": Compat(reconnect=False)}
    async with CompatGroup({"one": one.transport, "two": two.transport}, policies) as group:
        assert await list_tool_names(group) == ["one__s_v1", "two__s_v1", "two__s_v2"]
        assert (await group.call_tool("one__s")).content[0].text == "s_v1"
        two.disconnect()
        await anyio.wait_all_tasks_blocked()
        assert await list_tool_names(group) == ["one__s_v1"]
        assert list(group.failures) == ["two"]
        with pytest.raises(UnknownTool, match="one, two"):
            await group.call_tool("three__s")


@pytest.mark.usefixtures("mock_clock")
async def test_servers_connect_concurrently_and_an_unresponsive_one_times_out():
    one, two, unresponsive = FakeServer("a"), FakeServer("b"), FakeServer("c")

    def make_blocking_initialize(other, server):
        async def initialize(request):
            await other.wait_for_requests("initialize")
            return await server.initialize(request)

        return initialize

    one.handlers["initialize"], two.handlers["initialize"] = (
        make_blocking_initialize(two, one),
        make_blocking_initialize(one, two),
    )
    unresponsive.handlers["initialize"] = lambda request: anyio.sleep_forever()
    async with CompatGroup(
        {"one": one.transport, "two": two.transport, "silent": unresponsive.transport}, timeout=3
    ) as group:
        assert await list_tool_names(group) == ["one__a", "two__b"]
        with pytest.raises(ConnectionFailed, match=r"'silent' is not connected: .* within 3 seconds"):
            await group.call_tool("silent__c")


async def test_a_server_with_only_prompts_has_not_failed():
    server = FakeServer(capabilities={"prompts": {}})
    del server.handlers["tools/list"]
    async with CompatGroup({"p": server.transport}) as group:
        assert (await list_tool_names(group), group.failures) == ([], {})


async def test_a_server_that_starts_late_or_exits_is_reconnected(clock):
    server, is_up = FakeServer("a"), False

    def open_transport():
        return server.transport() if is_up else stdio_client(make_stdio_parameters(["no-such-command"]))

    async with CompatGroup({"s": open_transport}, {"s": Compat(clock=clock)}) as group:
        for _ in range(2):
            assert (await list_tool_names(group), list(group.failures)) == ([], ["s"])
            is_up = True
            clock.now += 60
            assert (await list_tool_names(group), group.failures) == (["s__a"], {})
            is_up = False
            server.disconnect()
            await anyio.wait_all_tasks_blocked()


async def test_a_dead_http_server_loses_its_tools_after_a_minute(clock):
    with FakeHTTPServer().serve() as http_server:
        async with CompatGroup({"s": http_server.url}, {"s": Compat(clock=clock, cache_ttl=1)}) as group:
            await list_tool_names(group)
            http_server.stop()
            clock.now += 2
            assert await list_tool_names(group) == ["s__a"]
            clock.now += 61
            assert (await list_tool_names(group), list(group.failures), group.status()) == ([], ["s"], {})


async def test_a_name_collision_raises_and_overlapping_prefixes_are_routed():
    async with CompatGroup({"a": FakeServer("b__c").transport, "a__b": FakeServer("d").transport}) as group:
        assert [(await group.call_tool(name)).content[0].text for name in ("a__b__c", "a__b__d")] == ["b__c", "d"]
    with pytest.raises(NameCollision, match="'b__c' of server 'a' and 'c' of server 'a__b'"):
        async with CompatGroup({"a": FakeServer("b__c").transport, "a__b": FakeServer("c").transport}) as group:
            await group.list_tools()


async def test_a_group_reads_the_json_that_hosts_use(tmp_path, monkeypatch):
    monkeypatch.setenv("SITE_KEY", "k")
    with FakeHTTPServer().serve() as http_server:
        http_server.intercept = lambda path, headers, message: None if headers["X-Key"] == "k" else (401, {}, None)
        servers = {
            "users": {"command": get_forked_python(), "args": [str(ROOT / "examples/users_server.py")]},
            "site": {"type": "http", "url": http_server.url, "headers": {"X-Key": "${SITE_KEY}"}},
            "typo": {"command": "python", "arg": ["x"]},
            "off": {"command": "x", "disabled": True},
            "unset": {"url": "${NO_SUCH_VARIABLE}"},
        }
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}), encoding="utf-8-sig")
        (tmp_path / "c.toml").write_text("[servers.users]\ntools.query_users = 2")
        async with CompatGroup.from_file(tmp_path / "mcp.json", tmp_path / "c.toml", timeout=20) as group:
            assert await list_tool_names(group) == ["site__a", "users__enable_counting", "users__query_users_v2"]
            assert list(group.status()) == ["site", "users"]
            assert "did you mean 'args'" in str(group.failures["typo"])
            assert "NO_SUCH_VARIABLE is not set" in str(group.failures["unset"])
    (tmp_path / "c.toml").write_text("[servers.user]")
    with pytest.raises(ConfigError, match="did you mean 'users'"):
        CompatGroup.from_file(tmp_path / "mcp.json", tmp_path / "c.toml")


async def test_an_invalid_tool_name_is_sanitized_and_routed_to_its_tool():
    original_names = ["admin.list", "admin/list", "admin_list", "a.b" * 40]
    async with CompatGroup({"s": FakeServer(*original_names).transport}) as group:
        names = await list_tool_names(group)
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in names)
    assert "s__admin_list" in names
    async with CompatGroup({"s": FakeServer(*original_names).transport}) as group:  # The first call precedes a listing.
        called_names = [
            (await group.call_tool(name)).content[0].text for name in (*names[1:], names[0], "s__admin.list")
        ]
    assert sorted(called_names) == sorted([*original_names, "admin.list"])


async def test_headers_option_is_passed_to_each_connection():
    with FakeHTTPServer().serve() as http_server:
        http_server.intercept = lambda path, headers, message: None if headers["X-Key"] == "k" else (401, {}, None)
        async with CompatGroup({"s": http_server.url}, headers={"X-Key": "k"}) as group:
            assert (await list_tool_names(group), group.failures) == (["s__a"], {})
