"""Reconnection after a lost connection or session, without repeating a call or hiding state loss from a writer."""

import math
import os
import signal
from contextlib import ExitStack, asynccontextmanager, suppress
from itertools import pairwise

import anyio
import pytest
from mcp import types
lazy import httpx2

from mcp_client_compat import ProtocolMismatch, UnsupportedToolVersion
from tests.support.fake_server import IS_SDK_V2, make_error_handler, make_read_only_tool, make_result_handler, make_tool
from tests.support.frontends import (
    ROOT,
    SdkError,
    needs_middleware,
    needs_sdk_v2,
    only_legacy,
    parametrize_frontends,
    reconnecting_frontends,
    to_json,
)
from tests.support.http_server import FakeHTTPServer, serve_app
from tests.support.processes import FaultyServer
lazy from tests.support.sdk_server import build

pytestmark = pytest.mark.anyio
in_process_reconnecting_frontends = parametrize_frontends("connect", "transport")
use_mock_clock = pytest.mark.usefixtures("mock_clock")
STATE_LOSS_MESSAGE = "may have lost its state"


async def kill_server(server):
    server.disconnect()
    await anyio.wait_all_tasks_blocked()


def configure_crash(server, name):
    """Make `server` disconnect during each call of the tool `name`, and return it."""

    async def handle_call(request):
        if request["params"]["name"] == name:
            server.disconnect()
            await anyio.sleep_forever()
        return await server.call_tool(request)

    server.handlers["tools/call"] = handle_call
    return server


def list_called_tools(server):
    return [call["name"] for call in server.calls]


@reconnecting_frontends
async def test_an_interrupted_write_is_not_repeated_and_acknowledges_the_loss(connect_client, make_server):
    server = configure_crash(make_server("write", "crash"), "crash")
    async with connect_client(server) as agent:
        with pytest.raises(SdkError, match=f"may have run.*{STATE_LOSS_MESSAGE}"):
            await agent.call("crash")
        assert await agent.get_called_tool("write") == "write"
        (event,) = agent.get_events("session_renewed")
    assert (list_called_tools(server), server.start_count) == (["crash", "write"], 2)
    assert (event["log_level"], "ended" in event["reason"]) == ("warning", True)


@in_process_reconnecting_frontends
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_idle_disconnect_allows_reads_and_fails_writes_until_acknowledged(connect_client, make_server):
    server = make_server("write", make_read_only_tool("read"))
    errors = []

    async def write():
        with pytest.raises(SdkError, match=f"{STATE_LOSS_MESSAGE}.*did not run") as exc_info:
            await agent.call("write")
        errors.append(exc_info.value)

    async with connect_client(server) as agent:
        await kill_server(server)
        assert (await agent.list_tool_names(), await agent.get_called_tool("read")) == (["read", "write"], "read")
        async with anyio.create_task_group() as task_group:
            for _ in range(5):
                task_group.start_soon(write)
        assert (len(errors), await agent.get_called_tool("write")) == (5, "write")
    assert list_called_tools(server) == ["read", "write"]


async def force_reconnect(agent, server):
    """End the connection while no call is in flight, and wait for its replacement."""
    start_count = server.start_count
    await kill_server(server)
    while server.start_count == start_count:
        await agent.session.list_resources(**({"cache_mode": "bypass"} if IS_SDK_V2 else {}))


@pytest.fixture
def stateful_server(make_server):
    server = configure_crash(
        make_server("begin", "delete", make_read_only_tool("count"), make_read_only_tool("poll")), "poll"
    )
    server.handlers["resources/list"] = make_result_handler(server.make_page("resources", []))
    return server


async def assert_call_blocked(agent, tool_name):
    with pytest.raises(SdkError, match=f"{STATE_LOSS_MESSAGE}.*did not run") as exc_info:
        await agent.call(tool_name)
    assert exc_info.value.error.data == {"mayHaveRun": False}


async def assert_call_interrupted(agent, tool_name):
    with pytest.raises(SdkError, match="may have run"):
        await agent.call(tool_name)


async def run_in_new_task(function, *args):
    async with anyio.create_task_group() as task_group:
        task_group.start_soon(function, *args)


@reconnecting_frontends
@pytest.mark.parametrize("loss_count", [1, 2])
async def test_a_read_fails_once_after_the_loss_of_a_connection_with_writes(
    connect_client, stateful_server, loss_count
):
    async with connect_client(stateful_server) as agent:
        await run_in_new_task(agent.call, "begin")
        for _ in range(loss_count):
            await force_reconnect(agent, stateful_server)
        await assert_call_blocked(agent, "count")
        await agent.call("count")
        await assert_call_blocked(agent, "delete")  # A failed read unblocks only reads.
        await agent.call("delete")
    assert list_called_tools(stateful_server) == ["begin", "count", "delete"]


@reconnecting_frontends
async def test_only_the_writes_of_the_lost_connection_block_reads(connect_client, stateful_server):
    async with connect_client(stateful_server) as agent:
        await agent.call("begin")
        await force_reconnect(agent, stateful_server)
        await assert_call_blocked(agent, "delete")
        await agent.call("count")
        await force_reconnect(agent, stateful_server)
        await agent.call("count")
        await assert_call_blocked(agent, "delete")
    assert list_called_tools(stateful_server) == ["begin", "count", "count"]


@reconnecting_frontends
async def test_the_failure_of_another_tasks_read_does_not_unblock_a_write(connect_client, stateful_server):
    async with connect_client(stateful_server) as agent:
        await agent.call("begin")
        await run_in_new_task(assert_call_interrupted, agent, "poll")
        await assert_call_blocked(agent, "delete")
        await agent.call("begin")
    assert list_called_tools(stateful_server) == ["begin", "poll", "begin"]


@in_process_reconnecting_frontends
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize("tool_name", ["count", "delete"])
async def test_a_task_that_wrote_receives_its_own_error(connect_client, stateful_server, tool_name):
    async with connect_client(stateful_server) as agent:
        await agent.call("begin")
        await force_reconnect(agent, stateful_server)
        await run_in_new_task(assert_call_blocked, agent, "delete")
        await run_in_new_task(agent.call, "count")  # One error unblocks all tasks that did not write.
        await assert_call_blocked(agent, tool_name)
        await agent.call("begin")
    assert list_called_tools(stateful_server) == ["begin", "count", "begin"]


@reconnecting_frontends
async def test_a_failed_read_unblocks_the_writes_of_a_local_task_that_wrote(connect_client, stateful_server, frontend):
    async with connect_client(stateful_server) as agent:
        await agent.call("begin")
        await assert_call_interrupted(agent, "poll")
        if frontend == "proxy":  # The proxy cannot identify the host's tasks.
            await assert_call_blocked(agent, "begin")
        await agent.call("begin")
    assert list_called_tools(stateful_server) == ["begin", "poll", "begin"]


@reconnecting_frontends
async def test_a_resource_read_reports_lost_state_and_does_not_unblock_tools(connect_client, stateful_server):
    stateful_server.handlers["resources/read"] = make_result_handler(stateful_server.make_page("contents", []))
    async with connect_client(stateful_server) as agent:
        await agent.call("begin")
        await force_reconnect(agent, stateful_server)
        with pytest.raises(SdkError, match=STATE_LOSS_MESSAGE):
            await agent.session.read_resource("db://rows")
        await agent.session.read_resource("db://rows")
        await assert_call_blocked(agent, "count")
    assert stateful_server.count_requests("resources/read") == 1


@reconnecting_frontends
async def test_the_failure_of_an_abandoned_call_acknowledges_nothing(connect_client, stateful_server):
    async def wait_forever(request):
        await anyio.sleep_forever()

    async with connect_client(stateful_server) as agent:
        stateful_server.handlers["tools/call"] = wait_forever
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(agent.call, "begin")
            await stateful_server.wait_for_requests("tools/call")
            task_group.cancel_scope.cancel()
        await agent.session.list_resources()  # Ensures that the proxy has read the cancellation.
        stateful_server.handlers["tools/call"] = stateful_server.call_tool
        await force_reconnect(agent, stateful_server)
        await assert_call_blocked(agent, "delete")
    assert list_called_tools(stateful_server) == ["begin"]


@in_process_reconnecting_frontends
@use_mock_clock
@pytest.mark.parametrize("tool_name", ["count", "delete"])
async def test_a_call_abandoned_while_reconnecting_is_not_sent_and_acknowledges_nothing(
    connect_client, stateful_server, tool_name
):
    async def list_slowly(request):
        await anyio.sleep(2)
        return await stateful_server.list_tools(request)

    async with connect_client(stateful_server) as agent:
        stateful_server.handlers["tools/list"] = list_slowly
        await kill_server(stateful_server)
        with anyio.move_on_after(1):
            await agent.call(tool_name)
        await anyio.sleep(3)
        await assert_call_blocked(agent, "delete")
    assert stateful_server.calls == []


@in_process_reconnecting_frontends
async def test_server_is_not_restarted_if_reconnect_is_disabled(connect_client, make_server):
    server = make_server("a")
    async with connect_client(server, reconnect=False) as agent:
        await kill_server(server)
        with pytest.raises((SdkError, anyio.ClosedResourceError)):
            await agent.list_tool_names()
    assert server.start_count == 1


@in_process_reconnecting_frontends
async def test_a_new_connection_is_checked_like_the_first(connect_client, make_server, clock):
    search = make_read_only_tool("search", properties={"q": {"type": "string"}})
    server = make_server(search, "s_v1")
    lock = ROOT / "tests/stored/format-1.lock"
    settings = {"server_version": "1.x", "tools": {"s": {"required": True}}, "lock": lock, "clock": clock}

    async def restart_server():
        await kill_server(server)
        clock.now += 60

    async with connect_client(server, **settings) as agent:
        server.info["version"] = "9"
        await restart_server()
        with agent.raises(ProtocolMismatch, "reports version 9"):
            await agent.call("search")
        server.info["version"] = "1.5"
        server.tools = [search]
        await restart_server()
        for _ in range(2):
            with agent.raises(UnsupportedToolVersion, "no 's', which is required"):
                await agent.call("search")
        server.tools = [make_read_only_tool("search"), make_tool("s_v1")]
        server.hello["instructions"] = "This server is deprecated."
        await restart_server()
        await agent.call("search")
        assert agent.compat.status()[0].server_version == "1.5"
        assert [event["subject"] for event in agent.get_events("sunset_call")] == ["server"]
        assert ("input-removed", "lock") in [
            (event["rule"], event["against"]) for event in agent.get_events("contract_changed")
        ]
    assert len(server.calls) == 1


@in_process_reconnecting_frontends
async def test_concurrent_call_waits_for_validation_of_the_new_connection(connect_client, make_server):
    server = make_server(
        "pay", make_read_only_tool("read"), capabilities={"tools": {"listChanged": True}, "prompts": {}}
    )
    may_respond = anyio.Event()

    async def list_prompts(request):
        await may_respond.wait()
        return server.make_page("prompts", [])

    async def call_read_only_tool():
        with agent.raises(UnsupportedToolVersion, "'pay'"):
            await agent.call("read")

    server.handlers["prompts/list"] = list_prompts
    async with connect_client(server, tools={"pay": {"required": True}}) as agent:
        await kill_server(server)
        server.tools = [make_read_only_tool("read")]
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(call_read_only_tool)
            await server.wait_for_requests("prompts/list")  # Checks whether the missing name is a prompt.
            task_group.start_soon(call_read_only_tool)
            await anyio.wait_all_tasks_blocked()
            may_respond.set()
        await call_read_only_tool()
    assert server.calls == []


@needs_middleware
@parametrize_frontends("connect")
@pytest.mark.parametrize("name", ["write", "read"])
async def test_write_delayed_by_sdk_middleware_is_not_sent_after_a_disconnect(connect_client, make_server, name):
    server = make_server("write", make_read_only_tool("read"))

    async def disconnect_before_call(context, call_next):
        if context.method == "tools/call" and server.start_count == 1:
            await kill_server(server)
        return await call_next(context)

    async with connect_client(server, host={"middleware": [disconnect_before_call]}) as agent:
        if name == "write":
            with pytest.raises(SdkError, match=f"{STATE_LOSS_MESSAGE}.*did not run"):
                await agent.call(name)
        assert await agent.get_called_tool(name) == name
    assert list_called_tools(server) == [name]


@in_process_reconnecting_frontends
async def test_reconnect_keeps_the_selected_version_and_notifies_of_new_tools(connect_client, make_server):
    server = make_server(make_read_only_tool("s_v1"))
    async with connect_client(server, tools={"s": "*"}) as agent:
        await agent.list_tool_names()
        server.tools.append(make_read_only_tool("s_v2"))
        await kill_server(server)
        assert await agent.get_called_tool("s") == "s_v1"
        await agent.wait_for_notifications(1)


@only_legacy
@reconnecting_frontends
@pytest.mark.filterwarnings("ignore")
async def test_resource_subscriptions_and_the_logging_level_are_restored(connect_client, make_server):
    server = configure_crash(make_server("crash"), "crash")
    server.handlers |= dict.fromkeys(
        ("resources/subscribe", "resources/unsubscribe", "logging/setLevel"), make_result_handler({})
    )
    async with connect_client(server) as agent:
        for uri in ("f://kept", "f://dropped"):
            await agent.session.subscribe_resource(uri)
        await agent.session.unsubscribe_resource("f://dropped")
        for level in ("debug", "error"):
            await agent.session.set_logging_level(level)
        with pytest.raises(SdkError):
            await agent.call("crash")
        server.received.clear()
        await agent.session.send_ping()
    assert [(message["method"], message.get("params")) for message in server.received[2:]] == [
        ("resources/subscribe", {"uri": "f://kept"}),
        ("logging/setLevel", {"level": "error"}),
        ("ping", None),
    ]


@only_legacy
@parametrize_frontends("transport")
@pytest.mark.filterwarnings("ignore")
async def test_logging_level_is_restored_at_the_subscription_limit(connect_client, make_server, monkeypatch):
    monkeypatch.setattr("mcp_client_compat._upstream.session_state._MAX_REQUESTS", 1)
    server = configure_crash(make_server("crash"), "crash")
    server.handlers |= dict.fromkeys(("resources/subscribe", "logging/setLevel"), make_result_handler({}))
    async with connect_client(server) as agent:
        await agent.session.subscribe_resource("f://a")
        await agent.session.set_logging_level("error")
        with pytest.raises(SdkError):
            await agent.call("crash")
        server.received.clear()
        await agent.session.send_ping()
    assert ("logging/setLevel", {"level": "error"}) in [
        (message["method"], message.get("params")) for message in server.received
    ]


@only_legacy
@needs_sdk_v2
@in_process_reconnecting_frontends
async def test_response_to_a_closed_connection_is_not_sent_on_the_new_one(connect_client, make_server):
    server = make_server("a")
    elicitation_started = anyio.Event()
    may_respond_to_elicitation = anyio.Event()

    async def handle_elicitation(context, params):
        elicitation_started.set()
        await may_respond_to_elicitation.wait()
        return types.ElicitResult(action="accept", content={})

    async with connect_client(server, host={"elicitation_callback": handle_elicitation}) as agent:
        elicitation_params = {"message": "Delete?", "requestedSchema": {"type": "object", "properties": {}}}
        await server.send({"id": 0, "method": "elicitation/create", "params": elicitation_params})
        await elicitation_started.wait()
        await kill_server(server)
        await agent.list_tool_names()
        may_respond_to_elicitation.set()
        await anyio.wait_all_tasks_blocked()
    assert [message for message in server.received if "method" not in message] == []


@in_process_reconnecting_frontends
@use_mock_clock
async def test_backoff_delay_doubles_and_resets_after_a_successful_request(connect_client, make_server):
    server = configure_crash(make_server("crash"), "crash")
    start_times = []
    is_broken = False

    @asynccontextmanager
    async def open_transport():
        start_times.append(anyio.current_time())
        if is_broken:
            raise OSError(2, "No such file or directory")
        async with server.transport() as streams:
            yield streams

    async with connect_client(open_transport, clock=anyio.current_time, timeout=1000) as agent:
        is_broken = True
        await kill_server(server)
        while len(start_times) < 10:
            with pytest.raises(SdkError, match="cannot reconnect"):
                await agent.list_tool_names()
            await anyio.sleep(0.25)
        assert [later - earlier for earlier, later in pairwise(start_times[1:])] == pytest.approx(
            [0.5, 1, 2, 4, 8, 16, 30, 30]
        )
        assert len(agent.get_events("renewal_failed")) == 1
        is_broken = False
        await anyio.sleep(30)
        await agent.list_tool_names()
        await kill_server(server)
        await agent.list_tool_names()
        assert start_times[-1] == start_times[-2]


@in_process_reconnecting_frontends
@use_mock_clock
async def test_handshake_timeout_doubles_after_it_expires(connect_client, make_server):
    server = make_server(make_read_only_tool("a"))
    method = "server/discover" if server.modern else "initialize"
    handle_handshake = server.handlers[method]

    async def handle_handshake_slowly(request):
        await anyio.sleep(math.inf if server.start_count == 2 else 45)
        return await handle_handshake(request)

    async with connect_client(server, clock=anyio.current_time, timeout=100) as agent:
        server.handlers[method] = handle_handshake_slowly
        await kill_server(server)
        with pytest.raises(SdkError, match="did not respond to the handshake"):
            await agent.call("a")
        assert (await agent.get_called_tool("a"), server.start_count) == ("a", 3)


@in_process_reconnecting_frontends
@use_mock_clock
async def test_an_adapted_call_waits_for_the_new_servers_slow_listing(connect_client, make_server):
    server = make_server(make_read_only_tool("search", properties={"q": {}}))

    async def list_slowly(request):
        await anyio.sleep(7)
        return await server.list_tools(request)

    async with connect_client(server, adapters={"search": {"rename": {"q": "query"}}}) as agent:
        await agent.list_tool_names()
        server.tools = [make_read_only_tool("search", properties={"query": {}})]
        server.handlers["tools/list"] = list_slowly
        await kill_server(server)
        await agent.call("search", {"q": "cat"})
    assert [call["arguments"] for call in server.calls] == [{"query": "cat"}]


@in_process_reconnecting_frontends
async def test_read_only_hint_from_the_previous_connection_is_not_trusted(connect_client, make_server):
    server = make_server(make_read_only_tool("a"))
    async with connect_client(server) as agent:
        await agent.list_tool_names()
        server.handlers["tools/list"] = make_error_handler(-32603, "Warming up")
        await kill_server(server)
        with pytest.raises(SdkError, match=f"{STATE_LOSS_MESSAGE}.*did not run"):
            await agent.call("a")
    assert server.calls == []


@needs_sdk_v2
@in_process_reconnecting_frontends
async def test_read_is_allowed_by_a_new_listing_with_the_same_meta(connect_client, make_server):
    server = make_server(make_read_only_tool("a"))
    meta = {"tenant": "t"}
    async with connect_client(server) as agent:
        await agent.session.list_tools(meta=meta)
        await kill_server(server)
        await agent.call("a", meta=meta)
    assert (list_called_tools(server), server.start_count) == (["a"], 2)


@in_process_reconnecting_frontends
@use_mock_clock
async def test_handshake_timeout_scales_with_the_initial_startup_time(connect_client, make_server):
    server = make_server(make_read_only_tool("a"))

    @asynccontextmanager
    async def open_slow_transport():
        await anyio.sleep(40)
        async with server.transport() as streams:
            yield streams

    async with connect_client(open_slow_transport, clock=anyio.current_time, timeout=100) as agent:
        await kill_server(server)
        assert await agent.get_called_tool("a") == "a"


@in_process_reconnecting_frontends
async def test_closing_during_a_reconnect_emits_no_renewal_failed_event(connect_client, make_server):
    server = make_server("a")
    method = "server/discover" if server.modern else "initialize"

    async def wait_forever(request):
        await anyio.sleep_forever()

    async with connect_client(server) as agent, anyio.create_task_group() as task_group:
        handshake_count = server.count_requests(method)
        server.handlers[method] = wait_forever
        await kill_server(server)
        task_group.start_soon(agent.list_tool_names)
        await server.wait_for_requests(method, handshake_count + 1)
        task_group.cancel_scope.cancel()
    assert agent.get_events("renewal_failed") == []


@only_legacy
@needs_sdk_v2  # The stdio transport of mcp 1 blocks until the child process exits.
@reconnecting_frontends
async def test_process_exit_is_detected_while_a_child_keeps_stdout_open(connect_client, modern, tmp_path):
    server = FaultyServer("exits_after_listing", tmp_path)
    child_pid_file = tmp_path / "child"
    script = f'sleep 600 </dev/null 2>&1 & echo $! >> {child_pid_file}; exec "$@"'
    command = ["sh", "-c", script, "sh", *server.command]
    try:
        async with connect_client(command) as agent:
            await agent.list_tool_names()
            assert await agent.list_tool_names() == ["a"]
            assert agent.get_events("session_renewed")[0]["reason"] == "the process ended"
    finally:
        for pid in child_pid_file.read_text().split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)


TOOL_CONNECTION_ERRORS = [
    {"code": -32000, "message": "HTTP request failed: ConnectError"},
    {"code": -32000, "message": "SSE stream ended without a response"},
    {"code": -32000, "message": "Connection closed. The request did not run.", "data": {"mayHaveRun": False}},
]


@parametrize_frontends("connect", "transport", "proxy")
@pytest.mark.parametrize("error", TOOL_CONNECTION_ERRORS, ids=lambda error: error["message"][:10])
async def test_connection_error_from_a_tool_does_not_restart_the_server(connect_client, make_server, error):
    server = make_server(make_read_only_tool("relay"))
    server.handlers["tools/call"] = make_error_handler(**error)
    async with server.serve_as_command() as command, connect_client(command) as agent:
        with pytest.raises(SdkError) as exc_info:
            await agent.call("relay")
        await agent.list_tool_names()
    assert (to_json(exc_info.value.error), len(server.calls), server.start_count) == (error, 1, 1)


@only_legacy
@in_process_reconnecting_frontends
async def test_a_call_that_fails_just_before_the_connection_does_may_have_run(connect_client, make_server):
    server = make_server("write")

    async def handle_call(request):
        await server.send({"id": request["id"], "error": {"code": -32000, "message": "Wrote 3 of 5 rows"}})
        server.disconnect()
        await anyio.sleep_forever()

    server.handlers["tools/call"] = handle_call
    async with connect_client(server) as agent:
        with pytest.raises(SdkError, match=r"Wrote 3 of 5 rows\. The request may have run"):
            await agent.call("write")


# Over HTTP.


@pytest.fixture
def http_server():
    with FakeHTTPServer().serve() as server:
        server.tools = lambda headers: [make_tool("write"), make_read_only_tool("read")]
        yield server


def make_rpc_error(code, message):
    return {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}


LOST_SESSION_RESPONSES = {
    "an empty 404": (404, {}, None),
    "a 404 with any body": (404, {}, make_rpc_error(-32001, "Who are you?")),
    "not initialized": (400, {}, make_rpc_error(-32000, "Bad Request: Server not initialized")),
    "a 401": (401, {}, "Unauthorized"),
}


@reconnecting_frontends
@pytest.mark.parametrize("response", LOST_SESSION_RESPONSES.values(), ids=LOST_SESSION_RESPONSES)
async def test_lost_session_is_replaced_for_each_error_format(connect_client, http_server, response):
    http_server.unknown_session = response
    async with connect_client(http_server.url) as agent:
        await agent.list_tool_names()
        http_server.sessions.clear()
        with pytest.raises(SdkError, match=STATE_LOSS_MESSAGE if IS_SDK_V2 or response[0] == 404 else "401|400"):
            await agent.call("write")
        assert await agent.get_called_tool("write") == "done"
        http_server.sessions.clear()
        http_server.tools = lambda headers: [make_tool("new")]
        if IS_SDK_V2 or response[0] != 401:  # On mcp 1 a 401 closes the transport, so no ping is possible.
            assert await agent.list_tool_names() == ["new"]
            assert len(agent.get_events("session_renewed")) == 2
    assert http_server.called_tools == ["write"]


@reconnecting_frontends
async def test_read_on_a_lost_session_is_retried_without_acknowledging_the_loss(connect_client, http_server):
    async with connect_client(http_server.url) as agent:
        await agent.list_tool_names()
        http_server.sessions.clear()
        assert await agent.get_called_tool("read") == "done"
        with pytest.raises(SdkError, match=STATE_LOSS_MESSAGE):
            await agent.call("write")
    assert http_server.called_tools == ["read"]


@reconnecting_frontends
async def test_read_on_a_lost_session_with_writes_is_not_retried(connect_client, http_server):
    async with connect_client(http_server.url) as agent:
        await agent.call("write")
        http_server.sessions.clear()
        await assert_call_blocked(agent, "read")
        await agent.call("read")
    assert http_server.called_tools == ["write", "read"]


@needs_sdk_v2
@reconnecting_frontends
@pytest.mark.parametrize("status", [401, 503])
async def test_401_or_503_unrelated_to_the_session_propagates_and_keeps_it(connect_client, http_server, status):
    async with connect_client(http_server.url) as agent:
        await agent.list_tool_names()
        http_server.intercept = lambda *_: (status, {}, None)
        with pytest.raises(SdkError, match=f"{status}|error response"):
            await agent.call("write")
        http_server.intercept = lambda *_: None
        assert await agent.get_called_tool("write") == "done"
        assert (len(http_server.sessions), agent.get_events("session_renewed")) == (1, [])


@reconnecting_frontends
async def test_failed_reconnect_is_retried(connect_client, http_server):
    async with connect_client(http_server.url) as agent:
        await agent.list_tool_names()
        http_server.sessions.clear()
        http_server.intercept = lambda path, _, message: (
            (503, {}, None) if message.get("method") == "initialize" else None
        )
        for _ in range(2):
            with pytest.raises(SdkError):
                await agent.call("write")
        http_server.intercept = lambda *_: None
        assert await agent.get_called_tool("write") == "done"
        assert agent.get_events("renewal_failed")


@reconnecting_frontends
@pytest.mark.parametrize("error", TOOL_CONNECTION_ERRORS, ids=lambda error: error["message"][:10])
async def test_connection_error_from_a_tool_does_not_retry_the_call(connect_client, http_server, error):
    def fail_tool_call(path, headers, message):
        if message.get("method") == "tools/call":
            return 200, {}, {"jsonrpc": "2.0", "id": message["id"], "error": error}
        return None

    http_server.has_sessions = False
    http_server.intercept = fail_tool_call
    async with connect_client(http_server.url) as agent:
        with pytest.raises(SdkError):
            await agent.call("write")
    assert http_server.count_requests("tools/call") == 1


@parametrize_frontends("connect", "proxy")
@pytest.mark.parametrize("session", ["survives", "lost", "stateless"])
async def test_calls_resume_after_an_http_server_restart(connect_client, http_server, session):
    http_server.has_sessions = session != "stateless"
    async with connect_client(http_server.url) as agent:
        await agent.list_tool_names()
        http_server.stop()
        for _ in range(8):  # More attempts than backoff would allow; it does not apply to a closed port.
            with pytest.raises(SdkError, match=r"ConnectError.*did not run"):
                await agent.call("write")
        if session == "lost":
            http_server.sessions.clear()
        with http_server.serve():
            assert await agent.get_called_tool("write") == "done"
            assert len(agent.get_events("session_renewed")) == (session != "survives")
    assert http_server.called_tools == ["write"]


@parametrize_frontends("connect", "proxy")
async def test_closed_sse_stream_is_reopened(connect_client):
    app = build().sse_app()
    stream_scopes = []

    async def serve_interruptibly(scope, receive, send):
        with anyio.CancelScope() as cancel_scope:
            if scope.get("method") == "GET":
                stream_scopes.append(cancel_scope)
            if scope.get("query_string", b"").startswith(b"disconnect"):
                stream_scopes[-1].cancel()
            await app(scope, receive, send)

    with ExitStack() as stack:
        origin = stack.enter_context(serve_app(serve_interruptibly))
        async with connect_client(f"{origin}/sse") as agent, httpx2.AsyncClient() as http_client:
            initial_tool_names = await agent.list_tool_names()
            await http_client.post(f"{origin}/none?disconnect")
            assert await agent.list_tool_names() == initial_tool_names
            assert len(agent.get_events("session_renewed")) == 1
