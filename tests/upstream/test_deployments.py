"""HTTP deployments: replicas without affinity, gateways, broken streams and rotated tokens."""

import itertools
import json
import threading
from contextvars import ContextVar
from email.utils import formatdate

import anyio
import pytest
lazy import httpx2
lazy import trio
lazy import trio.testing

from mcp_client_compat import Compat, CompatGroup, ConnectionFailed
from tests.support.frontends import SdkError, needs_sdk_v2, parametrize_frontends, reconnecting_frontends
from tests.support.http_server import FakeHTTPServer
from tests.support.keep_alive_server import KeepAliveServer

pytestmark = pytest.mark.anyio
NOT_FOUND = 404, {}, None
BAD_SESSION = 400, {}, {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No valid session ID"}}


@pytest.fixture
def server():
    with FakeHTTPServer().serve() as server:
        yield server


def add_replicas(server, replica_count, rejection=NOT_FOUND):
    """Balance in round-robin order. Only the last replica holds the sessions."""
    replicas = itertools.cycle(range(1, replica_count + 1))
    server.intercept = lambda path, headers, message: (
        rejection if message and "Mcp-Session-Id" in headers and next(replicas) < replica_count else None
    )


@reconnecting_frontends
@pytest.mark.parametrize("replica_count", [2, 4])
async def test_misrouted_calls_run_once_in_the_same_session(connect_client, server, replica_count):
    async with connect_client(server.url) as agent:
        await agent.list_tools()
        add_replicas(server, replica_count)
        for _ in range(5):
            await agent.call("a")
        assert server.called_tools == ["a"] * 5
        assert len(server.sessions) == 1
        assert len(agent.get_events("session_misrouted")) == 1


@parametrize_frontends("connect")
@pytest.mark.parametrize("rejection", [NOT_FOUND, BAD_SESSION], ids=["404", "400"])
async def test_session_that_is_lost_behind_replicas_is_replaced(connect_client, server, rejection):
    server.unknown_session = rejection
    add_replicas(server, 2, rejection)
    async with connect_client(server.url) as agent:
        await agent.call("a")
        assert server.count_requests("notifications/initialized") == 2  # The first reached the other replica.
        server.sessions.clear()
        with pytest.raises(SdkError, match="did not run"):
            await agent.call("a")
        await agent.call("a")
        assert server.called_tools == ["a", "a"]
        assert len(agent.get_events("session_renewed")) == 1


@reconnecting_frontends
async def test_404_from_a_tool_is_not_resent(connect_client, server):
    server.intercept = lambda path, headers, message: NOT_FOUND if message.get("method") == "tools/call" else None
    async with connect_client(server.url) as agent:
        with pytest.raises(SdkError):
            await agent.call("a")
        assert server.count_requests("tools/call") == 1
        assert not agent.get_events("session_misrouted")


@needs_sdk_v2
async def test_resent_call_keeps_its_callers_credentials(server):
    user = ContextVar("user", default="nobody")
    callers = []

    class UserAuth(httpx2.Auth):
        def auth_flow(self, request):
            request.headers["Authorization"] = user.get()
            yield request

    def record_caller(path, headers, message):
        callers.extend([headers["Authorization"]] if message.get("method") == "tools/call" else [])
        return balance(path, headers, message)

    async with Compat().connect(server.url, auth=UserAuth()) as client:
        add_replicas(server, 2)
        balance, server.intercept = server.intercept, record_caller
        user.set("alice")
        for _ in range(2):
            await client.call_tool("a")
    assert len(callers) > 2
    assert set(callers) == {"alice"}


@needs_sdk_v2
@pytest.mark.parametrize("is_modern", [False, True], ids=["stateless", "modern"])
async def test_broken_response_fails_only_its_own_request(is_modern):
    started, finish = threading.Event(), threading.Event()
    events = []

    def intercept(path, headers, message):
        if message["method"] == "server/discover" and is_modern:
            return 200, {}, {"jsonrpc": "2.0", "id": message["id"], "result": {"supportedVersions": ["2026-07-28"]}}
        if message.get("params", {}).get("name") == "export":
            started.set()
            finish.wait(30)
        return None

    with KeepAliveServer().serve() as server:
        server.intercept = intercept
        server.should_close_after = lambda message: message.get("params", {}).get("name") == "broken"
        async with Compat(on_event=events.append).connect(server.url) as client, anyio.create_task_group() as tasks:
            tasks.start_soon(client.call_tool, "export")
            await anyio.to_thread.run_sync(started.wait)
            with pytest.raises(SdkError, match="may have run"):
                await client.call_tool("broken")
            await client.call_tool("a")
            finish.set()
    assert server.called_tools == ["broken", "a", "export"]
    assert "compat.session_renewed" not in [event.as_dict()["event"] for event in events]


@needs_sdk_v2
async def test_reconnect_does_not_cancel_a_long_call(monkeypatch):
    monkeypatch.setattr("mcp_client_compat._upstream.connection._DRAIN_TIMEOUT_SECONDS", 0)
    started, finish = threading.Event(), threading.Event()

    def block_export(path, headers, message):
        if message.get("params", {}).get("name") == "export":
            started.set()
            finish.wait(30)

    with FakeHTTPServer().serve() as server:
        server.has_sessions, server.intercept = False, block_export
        async with Compat().connect(server.url) as client, anyio.create_task_group() as tasks:
            tasks.start_soon(client.call_tool, "export")
            await anyio.to_thread.run_sync(started.wait)
            server.stop()
            with pytest.raises(SdkError, match="did not run"):
                await client.call_tool("a")
            with server.serve():
                await client.call_tool("a")
                finish.set()
    assert server.called_tools == ["a", "export"]
    assert server.count_requests("initialize") == 2


@parametrize_frontends("connect", "transport")
async def test_every_header_mismatch_invalidates_the_listing(connect_client, server):
    error = {"jsonrpc": "2.0", "error": {"code": -32020, "message": "Header mismatch"}}
    server.intercept = lambda path, headers, message: (
        (200, {}, error | {"id": message["id"]}) if message.get("method") == "tools/call" else None
    )
    async with connect_client(server.url, cache_ttl=3600) as agent:
        for number in range(12):
            await agent.list_tools()
            with pytest.raises(SdkError):
                await agent.call("a")
            fetch_count = server.count_requests("tools/list")
            await agent.list_tools()
            assert server.count_requests("tools/list") == fetch_count + 1, number


def fail_handshakes(server, responses):
    responses = iter(responses)
    server.intercept = lambda path, headers, message: (
        next(responses, None) if message.get("method") in ("initialize", "server/discover") else None
    )


@parametrize_frontends("connect", "proxy")
async def test_handshake_is_retried_while_the_gateway_reports_an_outage(connect_client, server):
    fail_handshakes(
        server, [(400, {}, None), (502, {}, "Bad Gateway"), (503, {"Retry-After": "?"}, None), (504, {}, None)]
    )
    async with connect_client(server.url) as agent:
        assert await agent.list_tool_names() == ["a"]
    assert server.count_requests("initialize") == 4


@needs_sdk_v2
@pytest.mark.parametrize(("status", "attempt_count"), [(503, 4), (500, 1)])
async def test_handshake_retries_are_bounded(server, status, attempt_count):
    fail_handshakes(server, itertools.repeat((status, {}, None)))
    with pytest.raises(ConnectionFailed, match=f"HTTP {status}"):
        async with Compat().connect(server.url, mode="legacy"):
            pass
    assert server.count_requests("initialize") == attempt_count


@needs_sdk_v2
def test_handshake_waits_for_retry_after(server):
    clock = trio.testing.MockClock(rate=5)

    async def measure_connection():
        start_time = clock.current_time()
        async with Compat().connect(server.url, mode="legacy"):
            return clock.current_time() - start_time

    fail_handshakes(server, [(503, {"Retry-After": "7"}, None)])
    assert trio.run(measure_connection, clock=clock) >= 7


@needs_sdk_v2
@pytest.mark.parametrize("retry_after", ["120", formatdate(2**33, usegmt=True)])
async def test_long_retry_after_fails_the_handshake_with_no_further_request(server, retry_after):
    fail_handshakes(server, [(503, {"Retry-After": retry_after}, None)])
    with pytest.raises(ConnectionFailed, match=r"HTTP 503.*Retry-After"):
        async with Compat().connect(server.url):
            pass
    assert len(server.received) == 1


@needs_sdk_v2
@pytest.mark.parametrize(
    ("entry", "file_template"),
    [
        ({"headers": {"Authorization": "Bearer {file:./secret}"}}, "{}\n"),
        ({"headers": {"Authorization": "Bearer ${ROTATED_TOKEN}"}, "envFile": "secret"}, "ROTATED_TOKEN={}\n"),
        ({"headers": {"Authorization": "Bearer ${env:ROTATED_TOKEN}"}, "envFile": "secret"}, "ROTATED_TOKEN={}\n"),
    ],
)
async def test_header_source_is_read_again_after_a_401(server, tmp_path, entry, file_template):
    def accept_token(token):
        server.intercept = lambda path, headers, message: (
            None if headers["Authorization"] == f"Bearer {token}" else (401, {}, f"{headers['Authorization']} expired")
        )

    secret_file, host_file = tmp_path / "secret", tmp_path / "servers.json"
    host_file.write_text(json.dumps({"mcpServers": {"s": {"url": server.url, **entry}}}))
    secret_file.write_text(file_template.format("first-token"))
    accept_token("first-token")
    async with CompatGroup.from_file(host_file) as group:
        await group.call_tool("s__a")
        secret_file.write_text(file_template.format("second-token"))
        accept_token("second-token")
        await group.call_tool("s__a")

        accept_token("third-token")
        for make_stale in (secret_file.touch, secret_file.unlink):
            request_count = server.count_requests("tools/call")
            make_stale()
            with pytest.raises(SdkError, match="HTTP 401") as caught:
                await group.call_tool("s__a")
            assert "second-token" not in str(caught.value)
            assert server.count_requests("tools/call") == request_count + 1
            assert list(group.failures) == ["s"]

        secret_file.write_text(file_template.format("third-token"))
        await group.call_tool("s__a")
        assert not group.failures
    assert server.called_tools == ["a"] * 3
    assert len(server.sessions) == 1
