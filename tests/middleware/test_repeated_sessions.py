"""Connections of one `Compat` share work on identical definitions, and never a listing or a selection."""

import pytest

from mcp_client_compat import CallRefused, Compat
from tests.support.fake_server import FakeServer, make_tool
from tests.support.frontends import in_process_frontends, needs_sdk_v2

pytestmark = [pytest.mark.anyio, in_process_frontends]


async def list_definitions(connect_client, compat, server):
    async with connect_client(server, compat=compat) as agent:
        return await agent.list_tools()


async def test_each_connection_receives_only_its_own_servers_definitions(connect_client, make_server):
    compat = Compat()
    listings = [[make_tool("a"), make_tool("b")], [make_tool("a")], [make_tool("a", "Changed.")], []]
    for tools in listings * 2:
        server = make_server(*tools)
        assert await list_definitions(connect_client, compat, server) == tools
        assert server.count_requests("tools/list") == 1


async def test_mutating_a_result_does_not_affect_the_next_connection(connect_client):
    compat = Compat()
    async with connect_client(FakeServer("a"), compat=compat) as agent:
        for value in vars((await agent.session.list_tools()).tools[0]).values():
            if isinstance(value, dict):
                value.clear()
    assert await list_definitions(connect_client, compat, FakeServer("a")) == [make_tool("a")]


async def test_a_kept_selection_is_not_inherited_by_the_next_connection(connect_client):
    compat = Compat(tools={"find": "*"})
    async with connect_client(server := FakeServer("find_v1"), compat=compat) as agent:
        await agent.list_tools()
        server.tools.append(make_tool("find_v2"))
        await server.send_list_changed()
        await agent.wait_for_notifications(1)
        assert await agent.list_tool_names() == ["find_v1"]
    assert await list_definitions(connect_client, compat, FakeServer("find_v1", "find_v2")) == [make_tool("find_v2")]


async def test_selection_follows_the_date(connect_client, clock):
    compat = Compat(tools={"find": "*"}, clock=clock)
    tools = [make_tool("find_v1"), make_tool("find_v2", "Deprecated. It will be removed on 2027-01-05.")]
    assert await list_definitions(connect_client, compat, FakeServer(*tools)) == tools[1:]
    clock.now += 10 * 86_400
    assert await list_definitions(connect_client, compat, FakeServer(*tools)) == tools[:1]


async def test_labels_follow_each_servers_instructions(connect_client):
    compat = Compat(deprecated_tools="label")
    for instructions, is_labelled in (("", False), ("The tool `old_find` is deprecated.", True), ("", False)):
        (tool,) = await list_definitions(connect_client, compat, FakeServer("old_find", instructions=instructions))
        assert tool["description"].startswith("[Deprecated") == is_labelled


@needs_sdk_v2
async def test_every_connection_refuses_a_tool_that_was_removed_since_the_lock(connect_client, run, tmp_path):
    await run("lock", server=FakeServer("kept", "removed"))
    compat = Compat(lock=tmp_path / "mcp-client-compat.lock", refuse={"breaking_change"})
    for _ in range(2):
        async with connect_client(FakeServer("kept"), compat=compat) as agent:
            with agent.raises(CallRefused, "no longer listed"):
                await agent.call("removed")
