"""Serving a stale listing after a failed fetch."""

from datetime import timedelta

import anyio
import pytest

from tests.support.fake_server import IS_SDK_V2, make_error_handler, make_result_handler, make_tool
from tests.support.frontends import SdkError, in_process_frontends, only_legacy, parametrize_frontends
from tests.support.http_server import FakeHTTPServer

pytestmark = pytest.mark.anyio


@pytest.fixture
def http_server():
    with FakeHTTPServer().serve() as server:
        yield server


def fail_list_requests(http_server, status, error_message=None):
    def intercept(path, headers, message):
        if message.get("method") != "tools/list":
            return None
        error = {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32603, "message": error_message}}
        return status, {}, error if error_message else None

    http_server.intercept = intercept


@parametrize_frontends("connect")
async def test_last_listing_is_served_with_backoff_during_5xx(connect_client, http_server, clock):
    async with connect_client(http_server.url, clock=clock, cache_ttl=60) as agent:
        await agent.list_tool_names()
        fail_list_requests(http_server, 503)
        clock.now += 61
        assert [await agent.list_tool_names() for _ in range(20)] == [["a"]] * 20
        await agent.call("a")
        assert http_server.count_requests("tools/list") == 3
        assert [event["error"] for event in agent.get_events("refresh_failed")] == ["HTTP 503 Service Unavailable"]
        http_server.intercept = lambda *_: None
        http_server.tools = lambda headers: [make_tool("b")]
        clock.now += 5
        assert await agent.list_tool_names() == ["b"]


@parametrize_frontends("connect")
async def test_last_listing_is_served_for_at_most_60_seconds(connect_client, http_server, clock):
    async with connect_client(http_server.url, clock=clock, cache_ttl=60) as agent:
        await agent.list_tool_names()
        fail_list_requests(http_server, 503)
        for seconds in (61, 59):
            clock.now += seconds
            assert await agent.list_tool_names() == ["a"]
        clock.now += 2
        with pytest.raises(SdkError, match="HTTP 503"):
            await agent.list_tool_names()


@parametrize_frontends("connect", "proxy")
async def test_last_listing_is_served_after_network_error(connect_client, http_server):
    async with connect_client(http_server.url, cache_ttl=1e-9) as agent:
        await agent.list_tool_names()
        http_server.stop()
        assert await agent.list_tool_names() == ["a"]
        with pytest.raises(SdkError, match="ConnectError"):
            await agent.call("a")


@only_legacy
@parametrize_frontends("connect", "wrap")
@pytest.mark.usefixtures("mock_clock")
async def test_last_listing_is_served_after_timeout(connect_client, make_server, clock):
    server = make_server("a")
    host = {"read_timeout_seconds": 5 if IS_SDK_V2 else timedelta(seconds=5)}
    async with connect_client(server, host=host, clock=clock, cache_ttl=60) as agent:
        await agent.list_tool_names()
        server.handlers["tools/list"] = lambda request: anyio.sleep_forever()
        clock.now += 61
        assert await agent.list_tool_names() == ["a"]
    assert server.count_requests("tools/list") == 2


@parametrize_frontends("connect", "proxy")
@pytest.mark.parametrize(("cache_ttl", "status"), [(None, 503), (1e-9, 403), (1e-9, 429)])
async def test_http_error_is_raised_unless_5xx_and_listing_was_reusable(connect_client, http_server, cache_ttl, status):
    async with connect_client(http_server.url, **({"cache_ttl": cache_ttl} if cache_ttl else {})) as agent:
        await agent.list_tool_names()
        fail_list_requests(http_server, status)
        with pytest.raises(SdkError, match=f"HTTP {status}"):
            await agent.list_tool_names()


@pytest.mark.parametrize(("code", "message"), [(-32603, "Permission denied"), (-32001, "Request timed out")])
async def test_json_rpc_error_is_raised(connect_client, make_server, code, message):
    server = make_server("a", ttl_ms=0)
    async with connect_client(server, cache_ttl=1e-9) as agent:
        await agent.list_tool_names()
        server.handlers["tools/list"] = make_error_handler(code, message)
        for _ in range(3):
            with pytest.raises(SdkError, match=message):
                await agent.list_tool_names()


@parametrize_frontends("connect")
async def test_listing_is_not_served_after_a_denial(connect_client, http_server):
    async with connect_client(http_server.url, cache_ttl=60) as agent:
        await agent.list_tool_names()
        fail_list_requests(http_server, 200, "Permission denied")
        with pytest.raises(SdkError, match="Permission denied"):
            await agent.session.list_tools(cache_mode="refresh")
        fail_list_requests(http_server, 503)
        with pytest.raises(SdkError, match="HTTP 503"):
            await agent.list_tool_names()


@parametrize_frontends("connect")
async def test_failure_of_forced_refresh_is_raised(connect_client, http_server):
    async with connect_client(http_server.url, cache_ttl=60) as agent:
        await agent.list_tool_names()
        fail_list_requests(http_server, 503)
        with pytest.raises(SdkError, match="HTTP 503"):
            await agent.session.list_tools(cache_mode="refresh")


@only_legacy
@in_process_frontends
async def test_result_without_tools_is_raised(connect_client, make_server):
    server = make_server("a")
    async with connect_client(server, cache_ttl=1e-9) as agent:
        await agent.list_tool_names()
        server.handlers["tools/list"] = make_result_handler({})
        with pytest.raises((SdkError, ValueError), match="tools"):
            await agent.list_tool_names()
