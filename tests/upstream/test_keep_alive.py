"""Reuse of TCP connections, and of a URL's protocol version."""

import asyncio
import time

import anyio
import pytest
lazy import trio
lazy import trio.testing

from mcp_client_compat import Compat
from tests.support.fake_server import LEGACY, MODERN, make_tool
from tests.support.frontends import SdkError, needs_sdk_v2, parametrize_frontends
from tests.support.keep_alive_server import KeepAliveServer

pytestmark = [pytest.mark.anyio, needs_sdk_v2]


@pytest.fixture
def server():
    with KeepAliveServer().serve() as server:
        yield server


def run_with_idle_time(server, idle_seconds, before_call=lambda: None):
    """List, advance the event loop's clock by `idle_seconds`, and call the tool "a"."""
    clock = trio.testing.MockClock(rate=1)

    async def run_session():
        async with Compat().connect(server.url, mode="legacy") as client:
            await client.list_tools()
            await trio.testing.wait_all_tasks_blocked(cushion=0.05)
            clock.jump(idle_seconds)
            before_call()
            await client.call_tool("a")

    trio.run(run_session, clock=clock)


@parametrize_frontends("connect", "proxy")
async def test_calls_over_sse_reuse_connections(connect_client, server):
    async with connect_client(server.url) as agent:
        for _ in range(30):
            await agent.call("a")
    assert len(server.called_tools) == 30
    assert len(server.connections) <= 3  # A request does not wait long for the end of the previous response.


@pytest.mark.parametrize(("idle_seconds", "opens_connection"), [(6, False), (50, False), (60, True)])
def test_idle_connection_is_reused_until_it_expires(server, idle_seconds, opens_connection):
    counts = []
    run_with_idle_time(server, idle_seconds, lambda: counts.append(len(server.connections)))
    assert server.called_tools == ["a"]
    assert len(server.connections) == counts[0] + opens_connection


def test_call_succeeds_once_after_the_server_closed_its_idle_connections(server):
    run_with_idle_time(server, 6, server.close_idle_connections)
    assert server.called_tools == ["a"]


@pytest.mark.parametrize("idle_seconds", [0.3, 4.94, 6])
def test_call_succeeds_once_if_the_server_closes_at_the_moment_of_reuse(server, idle_seconds):
    def close_on_reuse():
        server.should_close_on_reuse = lambda: True

    run_with_idle_time(server, idle_seconds, close_on_reuse)
    assert server.called_tools == ["a"]


async def test_server_that_never_serves_a_second_request_on_a_connection_fails_nothing(server):
    server.should_close_on_reuse = lambda: True
    async with Compat().connect(server.url) as client:
        for _ in range(5):
            await client.list_tools()
            await client.call_tool("a")
    assert server.called_tools == ["a"] * 5


async def test_call_that_ran_before_its_reused_connection_closed_is_not_repeated(server):
    server.should_close_after = lambda message: message.get("method") == "tools/call"
    async with Compat().connect(server.url) as client:
        with pytest.raises(SdkError) as caught:
            await client.call_tool("a")
    assert caught.value.data["mayHaveRun"] is True
    assert server.called_tools == ["a"]


async def test_response_streams_that_never_end_do_not_block_calls(server):
    server.ends_streams = False
    with anyio.fail_after(30):
        async with Compat().connect(server.url) as client:
            for _ in range(10):
                await client.call_tool("a")
    assert len(server.called_tools) == 10


async def test_proxy_in_the_environment_is_used(server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/mcp"))
    with KeepAliveServer().serve() as origin_server:
        async with Compat().connect(origin_server.url, mode="legacy") as client:
            await client.call_tool("a")
    assert (server.called_tools, origin_server.connections) == (["a"], [])


def reject_probe(path, headers, message):
    return (400, {}, None) if message.get("method") == "server/discover" else None


async def negotiate_version(compat, server, **options):
    async with compat.connect(server.url, **options) as client:
        return client.protocol_version


@pytest.mark.parametrize("intercept", [reject_probe, lambda *request: None], ids=["rejected", "no_modern_version"])
async def test_legacy_url_is_probed_again_only_after_the_entry_expires(server, clock, intercept):
    server.intercept = intercept
    compat = Compat(clock=clock)
    assert [await negotiate_version(compat, server) for _ in range(3)] == [LEGACY] * 3
    assert server.count_requests("server/discover") == 1
    await negotiate_version(compat, server, headers={"X-Tenant": "other"})
    assert server.count_requests("server/discover") == 2
    clock.now += 301
    await negotiate_version(compat, server)
    assert server.count_requests("server/discover") == 3


@pytest.mark.parametrize("status", [401, 429, 500])
async def test_failed_probe_is_not_remembered(server, status):
    server.intercept = lambda *request: reject_probe(*request) and (status, {}, None)
    compat = Compat()
    for _ in range(2):
        await negotiate_version(compat, server)
    assert server.count_requests("server/discover") == 2


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (200, {"code": -32022, "message": "Unsupported version", "data": {"supported": ["2026-07-28"]}}),
        (200, {"code": -32601, "message": "Method not found"}),
        (400, None),
        (404, None),
    ],
)
async def test_remembered_url_that_no_longer_accepts_initialize_is_probed(server, status, error):
    def accept_only_probe(path, headers, message):
        if message["method"] == "server/discover":
            return 200, {}, {"jsonrpc": "2.0", "id": message["id"], "result": {"supportedVersions": ["2026-07-28"]}}
        return status, {}, error and {"jsonrpc": "2.0", "id": message["id"], "error": error}

    compat = Compat()
    server.intercept = reject_probe
    assert await negotiate_version(compat, server) == LEGACY
    server.intercept = accept_only_probe
    assert [await negotiate_version(compat, server) for _ in range(2)] == ["2026-07-28"] * 2


# Connections that pass from one session to the next.


@pytest.fixture
def remote_server(server):
    """A server of protocol version 2026-07-28, while `is_modern`, whose responses take 25 ms."""

    def respond_slowly(path, headers, message):
        time.sleep(0.025)
        if message["method"] == "server/discover" and server.is_modern:
            result = {"supportedVersions": [MODERN], "instructions": server.instructions}
            return 200, {}, {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return None

    server.is_modern, server.instructions, server.intercept = True, "first", respond_slowly
    return server


async def run_short_session(compat, server, **options):
    async with compat.connect(server.url, **options) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        await client.call_tool(names[0])
        return client.protocol_version, client.instructions, names


def count_open_connections(server):
    """Return the number of connections that stay open, after at most a second for the others to close."""
    deadline = time.monotonic() + 1
    while (count := sum(connection.fileno() >= 0 for connection in server.connections)) and time.monotonic() < deadline:
        time.sleep(0.005)
    return count


async def test_next_session_reuses_the_connection_and_repeats_the_handshake_and_the_list(remote_server):
    compat = Compat()
    assert await run_short_session(compat, remote_server) == (MODERN, "first", ["a"])
    remote_server.instructions, remote_server.tools = "second", lambda headers: [make_tool("b")]
    assert await run_short_session(compat, remote_server) == (MODERN, "second", ["b"])
    remote_server.is_modern = False
    assert await run_short_session(compat, remote_server) == (LEGACY, None, ["b"])
    assert len(remote_server.connections) == 1


async def test_sessions_with_different_credentials_share_no_connection(remote_server):
    import httpx2

    compat = Compat()
    for user in ("alice", "bob"):
        await run_short_session(compat, remote_server, headers={"X-User": user})
        await run_short_session(compat, remote_server, auth=httpx2.BasicAuth(user, "password"))
    assert len(remote_server.connections) == 4


@pytest.mark.parametrize("mode", ["auto", MODERN])
async def test_session_succeeds_if_the_server_closes_the_spare_connection_on_reuse(remote_server, mode):
    compat = Compat()
    await run_short_session(compat, remote_server)
    decisions = [True]
    remote_server.should_close_on_reuse = lambda: decisions and decisions.pop()
    assert (await run_short_session(compat, remote_server, mode=mode))[0] == MODERN
    assert (remote_server.called_tools, len(remote_server.connections)) == (["a", "a"], 2)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_spare_connection_closes_with_its_event_loop(remote_server, backend):
    compat = Compat()
    for _ in range(2):
        anyio.run(run_short_session, compat, remote_server, backend=backend)
    assert (len(remote_server.connections), count_open_connections(remote_server)) == (2, 0)


def test_spare_connection_closes_after_30_seconds(remote_server):
    async def run_session_and_advance_clock():
        await run_short_session(Compat(), remote_server)
        assert remote_server.connections[0].fileno() >= 0
        asyncio.get_running_loop().time = lambda: time.monotonic() + 30
        return await asyncio.to_thread(count_open_connections, remote_server)

    assert asyncio.run(run_session_and_advance_clock()) == 0
