"""Reuse of a listing whose only justification is the server's `listChanged` capability."""

from contextlib import asynccontextmanager

import anyio
import pytest
from mcp import ClientSession, stdio_client
from mcp.client.streamable_http import streamable_http_client

from mcp_client_compat import Compat
from tests.support.fake_server import (
    IS_SDK_V2,
    FakeServer,
    make_read_only_tool,
    make_result_handler,
    make_text_result,
    make_tool,
)
from tests.support.frontends import in_process_frontends, make_stdio_parameters, needs_sdk_v2, parametrize_frontends
from tests.support.streaming_http_server import StreamingSite

pytestmark = pytest.mark.anyio
parametrize_own_http_client = parametrize_frontends("connect", "proxy")
parametrize_inspectable = parametrize_frontends(
    *(["connect", "wrap", "transport", "proxy"] if IS_SDK_V2 else ["transport"])
)


@pytest.fixture
def http_server():
    with StreamingSite().serve() as server:
        yield server


@asynccontextmanager
async def connect_to_process(connect_client, server):
    async with server.serve_as_command() as command, connect_client(command) as agent:
        yield agent


def add_tool_on_login(server):
    async def call_tool(request):
        if request["params"]["name"] == "login":
            server.tools.append(make_tool("orders"))
        return make_text_result("ok")

    server.handlers["tools/call"] = call_tool


async def list_until_cached(agent, http_server):
    """List until a cache hit. The event stream opens in the background, so the number of fetches varies."""
    fetch_count = None
    while fetch_count != http_server.count_requests("tools/list"):
        fetch_count = http_server.count_requests("tools/list")
        await agent.list_tool_names()


# Calls that may change the tools.


@parametrize_inspectable
async def test_tool_added_at_login_is_listed(connect_client):
    server = FakeServer("login")
    add_tool_on_login(server)
    async with connect_to_process(connect_client, server) as agent:
        assert [await agent.list_tool_names(), await agent.list_tool_names(), server.count_requests("tools/list")] == [
            ["login"],
            ["login"],
            1,
        ]
        await agent.call("login")
        assert await agent.list_tool_names() == ["login", "orders"]


@needs_sdk_v2
@in_process_frontends
async def test_tool_added_by_a_cancelled_login_is_listed(connect_client):
    server = FakeServer("login")

    async def add_tool_and_cancel_caller(request):
        server.tools.append(make_tool("orders"))
        call_scope.cancel()
        await anyio.sleep_forever()

    server.handlers["tools/call"] = add_tool_and_cancel_caller
    async with connect_client(server) as agent:
        await agent.list_tools()
        with anyio.CancelScope() as call_scope:
            await agent.call("login")
        assert await agent.list_tool_names() == ["login", "orders"]


@parametrize_inspectable
async def test_agent_loop_with_three_tools_makes_seven_list_requests(connect_client):
    server = FakeServer("a", "b", "c")
    async with connect_to_process(connect_client, server) as agent:
        for index in range(50):
            await agent.list_tool_names()
            await agent.call("abc"[index % 3])
    assert server.count_requests("tools/list") == 7


@parametrize_own_http_client
async def test_agent_loop_over_http_makes_at_most_eight_list_requests(connect_client, http_server):
    http_server.tools = lambda headers: [make_tool(name) for name in "abc"]
    async with connect_client(http_server.url) as agent:
        for index in range(50):
            await agent.list_tool_names()
            await agent.call("abc"[index % 3])
    assert http_server.count_requests("tools/list") <= 8


@parametrize_frontends("connect")
async def test_login_is_detected_after_other_tools_become_exempt(connect_client):
    names = [f"tool{index}" for index in range(20)]
    server = FakeServer("login", *names)
    add_tool_on_login(server)
    async with connect_client(server) as agent:
        for name in names * 3:
            await agent.call(name)
            await agent.list_tool_names()
        await agent.call("login")
        assert "orders" in await agent.list_tool_names()


@parametrize_frontends("connect")
async def test_listing_fetched_during_login_is_not_reused(connect_client):
    server = FakeServer("login")
    release = anyio.Event()
    add_tool_on_login(server)

    async def list_tools_slowly(request):
        page = await server.list_tools(request)
        await release.wait()
        return page

    async with connect_client(server) as agent:
        await agent.list_tool_names()
        server.handlers["tools/list"] = list_tools_slowly
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: agent.session.list_tools(cache_mode="refresh"))
            await server.wait_for_requests("tools/list", 2)
            await agent.call("login")
            release.set()
            assert await agent.list_tool_names() == ["login", "orders"]


@parametrize_frontends("connect")
@pytest.mark.parametrize("reason", ["read-only tool", "failed call", "cache_ttl", "ttlMs"])
async def test_call_does_not_cause_fetch(connect_client, reason):
    server = FakeServer(make_read_only_tool("a") if reason == "read-only tool" else "a", modern=reason == "ttlMs")
    server.handlers["tools/call"] = make_result_handler(make_text_result("done", isError=reason == "failed call"))
    async with connect_client(server, cache_ttl=60 if reason == "cache_ttl" else None) as agent:
        await agent.list_tool_names()
        await agent.call("a")
        await agent.list_tool_names()
    assert server.count_requests("tools/list") == 1


@parametrize_own_http_client
async def test_late_notification_does_not_disable_caching(connect_client, http_server):
    async with connect_client(http_server.url) as agent:
        await list_until_cached(agent, http_server)
        await agent.call("a")
        http_server.tools = lambda headers: [make_tool("b")]
        assert await agent.list_tool_names() == ["b"]
        http_server.send_list_changed()
        await agent.wait_for_notifications(1)
        await list_until_cached(agent, http_server)
    assert agent.get_events("unannounced_change") == []


# Transports.


@pytest.mark.parametrize("has_sessions", [False, True])
async def test_wrap_does_not_share_tools_between_users(http_server, has_sessions):
    httpx = pytest.importorskip("httpx2" if IS_SDK_V2 else "httpx")
    http_server.has_sessions = has_sessions
    http_server.tools = lambda headers: [make_tool(headers["x-user"])]
    async with (
        httpx.AsyncClient() as http,
        streamable_http_client(http_server.url, http_client=http) as streams,
        ClientSession(*streams[:2]) as session,
        Compat().wrap(session) as wrapper,
    ):
        for user in ("alice", "bob", "alice"):
            http.headers["x-user"] = user
            assert [tool.name for tool in (await wrapper.list_tools()).tools] == [user]


@in_process_frontends
@pytest.mark.parametrize(("cache_ttl", "expected_fetch_count"), [(None, 3), (60, 1)])
async def test_caller_supplied_http_transport_is_cached_only_with_cache_ttl(
    connect_client, http_server, cache_ttl, expected_fetch_count
):
    async with connect_client(lambda: streamable_http_client(http_server.url), cache_ttl=cache_ttl) as agent:
        await http_server.wait_for_streams(1)
        for _ in range(3):
            await agent.list_tool_names()
    assert http_server.count_requests("tools/list") == expected_fetch_count


@in_process_frontends
async def test_custom_transport_with_memory_streams_does_not_share_tools_between_users(connect_client):
    server = FakeServer()

    @asynccontextmanager
    async def open_bridge():
        async with server.transport() as (read_stream, write_stream):
            with write_stream.clone() as bridge_stream:  # Unlike `write_stream`, it is not in `FAKE_WRITE_STREAMS`.
                yield read_stream, bridge_stream

    # An unrelated `stdio_client` is running too.
    async with connect_to_process(connect_client, FakeServer()), connect_client(open_bridge) as agent:
        for user in ("alice", "bob"):
            server.tools = [make_tool(user)]
            assert await agent.list_tool_names() == [user]


@parametrize_frontends("transport", *(["wrap"] if IS_SDK_V2 else []))
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_stdio_client_inside_a_custom_transport_is_cached(connect_client):
    server = FakeServer("a")

    @asynccontextmanager
    async def open_process():
        async with server.serve_as_command() as command, stdio_client(make_stdio_parameters(command)) as streams:
            yield streams

    async with connect_client(open_process) as agent:
        await agent.list_tools()
        await agent.list_tools()
    assert server.count_requests("tools/list") == 1


@needs_sdk_v2
async def test_in_process_server_is_cached():
    from mcp.server import NotificationOptions, Server
    from mcp.types import ListToolsResult, Tool

    requests = []

    async def list_tools(context, params):
        requests.append(params)
        return ListToolsResult(tools=[Tool(name="a", input_schema={"type": "object"})])

    server = Server("in-process", on_list_tools=list_tools)
    options = server.create_initialization_options(NotificationOptions(tools_changed=True))
    server.create_initialization_options = lambda: options
    async with Compat().connect(server, mode="legacy") as client:
        await client.list_tools()
        await client.list_tools()
    assert len(requests) == 1


@parametrize_own_http_client
@pytest.mark.parametrize("is_resumable", [False, True])
async def test_gap_in_event_stream_ends_reuse_until_next_fetch(connect_client, http_server, is_resumable):
    async with connect_client(http_server.url) as agent:
        await list_until_cached(agent, http_server)
        if is_resumable:
            http_server.send_event("id: 1\ndata:\n\n")
        http_server.tools = lambda headers: [make_tool("b")]
        http_server.close_stream()
        await http_server.wait_for_streams(2)
        assert await agent.list_tool_names() == ["b"]
        await list_until_cached(agent, http_server)
    assert ("last-event-id" in http_server.stream_requests[1]) == is_resumable
    assert agent.get_events("unannounced_change") == []


@parametrize_own_http_client
@pytest.mark.parametrize("content_type", ["text/html", "application/json"])
async def test_non_event_stream_response_disables_reuse(connect_client, http_server, content_type):
    http_server.content_type = content_type
    async with connect_client(http_server.url) as agent:
        await http_server.wait_for_streams(1)
        for name in "abcde":
            http_server.tools = lambda headers, name=name: [make_tool(name)]
            assert await agent.list_tool_names() == [name]
