"""Protocol negotiation with faulty servers, and the `protocols` and `server_version` settings."""

import os
import signal
import sys

import pytest
from mcp import ClientSession, stdio_client

from mcp_client_compat import Compat, ConfigError, ConnectionFailed, ProtocolMismatch
from tests.support.fake_server import IS_SDK_V2, LEGACY, MODERN, FakeServer, make_error_handler, make_result_handler
from tests.support.frontends import (
    ROOT,
    SdkError,
    get_protocol_version,
    make_stdio_parameters,
    needs_sdk_v2,
    only_legacy,
    only_modern,
    parametrize_frontends,
    reconnecting_frontends,
    to_json,
)
from tests.support.processes import FaultyServer

pytestmark = pytest.mark.anyio


@reconnecting_frontends
@pytest.mark.parametrize(
    ("fault", "version", "expected_start_count"),
    [
        ("exits_on_probe", LEGACY, 2),
        ("exits_after_probe", LEGACY, 2),
        ("dies_with_pipe_open", LEGACY, 2),
        ("wedges_on_probe", LEGACY, 2),
        ("ignores_probe", LEGACY, 1),
        ("rejects_newer", "2024-11-05", 1),
        ("rejects_newer_and_exits", "2024-11-05", 4),
        ("answers_oldest", "2024-11-05", 1),
        ("slow_legacy", LEGACY, 1),
        ("slow_modern", MODERN if IS_SDK_V2 else LEGACY, 1),
    ],
)
async def test_faulty_server_connects_and_leaks_no_process(
    connect_client, tmp_path, fault, version, expected_start_count
):
    server = FaultyServer(fault, tmp_path)
    async with connect_client(server.command, probe_timeout=0.8) as agent:
        assert await agent.list_tool_names() == ["a"]
        assert get_protocol_version(agent) == version
    assert len(server.list_pids()) == (expected_start_count if IS_SDK_V2 or fault.startswith("rejects") else 1)
    assert not server.list_running_pids()


@parametrize_frontends("wrap")
@pytest.mark.parametrize(
    ("fault", "version"),
    [
        ("ignores_probe", LEGACY),
        ("rejects_newer", "2024-11-05"),
        ("answers_oldest", "2024-11-05"),
        ("slow_legacy", LEGACY),
        ("slow_modern", MODERN if IS_SDK_V2 else LEGACY),
    ],
)
async def test_wrap_negotiates_where_no_restart_is_needed(connect_client, tmp_path, fault, version):
    async with connect_client(FaultyServer(fault, tmp_path).command, probe_timeout=0.4) as agent:
        assert await agent.list_tool_names() == ["a"]
        assert get_protocol_version(agent) == version


@needs_sdk_v2
@parametrize_frontends("wrap")
async def test_wrap_suggests_initialize_if_the_probe_crashes_the_server(connect_client, tmp_path):
    with pytest.raises(ConnectionFailed, match=r"session\.initialize\(\)"):
        async with connect_client(FaultyServer("exits_on_probe", tmp_path).command):
            pass


@needs_sdk_v2
@parametrize_frontends("connect", "transport")
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_fatal_probe_is_not_sent_to_the_same_command_again_for_an_hour(connect_client, tmp_path, clock):
    server = FaultyServer("exits_on_probe", tmp_path)
    compat = Compat(clock=clock)
    for expected_probe_count, advance_seconds in ((1, 0), (1, 3601), (2, 0)):
        async with connect_client(server.command, compat=compat) as agent:
            await agent.list_tool_names()
        assert server.read_log().count("server/discover") == expected_probe_count
        clock.now += advance_seconds


@reconnecting_frontends
async def test_repeated_restarts_leak_no_process(connect_client, tmp_path):
    server = FaultyServer("none", tmp_path)
    async with connect_client(server.command) as agent:
        for _ in range(5):
            killed_pid = server.list_pids()[-1]
            os.kill(killed_pid, signal.SIGTERM)
            while server.list_pids()[-1] == killed_pid:
                assert await agent.list_tool_names() == ["a"]
    assert (len(server.list_pids()), server.list_running_pids()) == (6, [])


@reconnecting_frontends
async def test_exit_at_startup_raises_connection_failed(connect_client, tmp_path):
    server = FaultyServer("never_starts", tmp_path)
    with connect_client.raises(ConnectionFailed, "exited before it responded to the handshake"):
        async with connect_client(server.command):
            pass
    assert len(server.list_pids()) <= 2


@parametrize_frontends("connect", "transport")
async def test_missing_command_raises_connection_failed(connect_client):
    with pytest.raises(ConnectionFailed, match="'no-such-command' could not be started: No such file"):
        async with connect_client(["no-such-command"]):
            pass


async def test_protocols_limits_the_version(connect_client, make_server):
    server = make_server("a")
    async with connect_client(server, protocols=["2025-03-26", "2025-06-18"]) as agent:
        assert get_protocol_version(agent) == "2025-06-18"
    assert server.count_requests("server/discover") == 0


@only_legacy
async def test_disallowed_server_version_is_retried_with_an_older_one(connect_client, make_server):
    server = make_server("a")

    async def initialize(request):
        requested_version = request["params"]["protocolVersion"]
        return await server.initialize({"params": {"protocolVersion": min(requested_version, "2025-06-18")}})

    server.handlers["initialize"] = initialize
    async with connect_client(server, protocols=[LEGACY, "2025-03-26"]) as agent:
        assert get_protocol_version(agent) == "2025-03-26"


@only_legacy
async def test_protocol_mismatch_lists_client_and_server_versions(connect_client, make_server):
    with connect_client.raises(ProtocolMismatch, "accepts 2026-07-28, and the server speaks 2025-11-25"):
        async with connect_client(make_server("a"), protocols=[MODERN]):
            pass


@only_modern
async def test_unknown_newer_protocol_raises_protocol_mismatch(connect_client, make_server):
    server = make_server("a")
    reject_version = make_error_handler(-32022, "Unsupported", {"supported": ["2030-01-01"], "requested": MODERN})
    server.handlers |= {"server/discover": reject_version, "initialize": reject_version}
    with connect_client.raises(ProtocolMismatch, "accepts 2026-07-28, 2025-11-25.* speaks 2030-01-01"):
        async with connect_client(server):
            pass


@only_legacy
async def test_invalid_request_error_on_probe_falls_back_to_initialize(connect_client, make_server):
    server = make_server("a")
    server.handlers["server/discover"] = make_error_handler(-32600, "Forbidden method")
    async with connect_client(server) as agent:
        assert get_protocol_version(agent) == LEGACY


@only_modern
async def test_missing_capability_error_propagates_without_fallback(connect_client, make_server):
    server = make_server("a")
    server.handlers["server/discover"] = make_error_handler(-32021, "Needs elicitation")
    with pytest.raises(SdkError, match="Needs elicitation"):
        async with connect_client(server):
            pass
    assert server.count_requests("initialize") == 0


@needs_sdk_v2
async def test_newer_host_receives_the_supported_versions_and_can_retry():
    server = FakeServer("a", modern=True)
    server.handlers["server/discover"] = make_error_handler(
        -32022, "Unsupported", {"supported": [MODERN], "requested": "x"}
    )
    async with Compat().transport(server.transport) as streams, ClientSession(*streams) as session:
        with pytest.raises(SdkError) as exc_info:
            await session.send_discover("2027-03-01")
        assert (exc_info.value.code, exc_info.value.data["supported"]) == (-32022, [MODERN])
        server.handlers["server/discover"] = server.discover
        assert (await session.discover()).supported_versions == [MODERN]


@only_legacy
@pytest.mark.parametrize("result", [{}, {"supportedVersions": [LEGACY]}], ids=["empty", "legacy only"])
async def test_probe_result_without_a_modern_version_falls_back_to_initialize(connect_client, make_server, result):
    server = make_server("a")
    server.handlers["server/discover"] = make_result_handler(result)
    async with connect_client(server) as agent:
        assert get_protocol_version(agent) == LEGACY


async def test_server_version_mismatch_reports_actual_and_required_versions(connect_client, make_server):
    async with connect_client(make_server("a"), server_version="^1.2") as agent:
        assert agent.get_events("negotiated")[0]["server_version"] == "1.2.3"
    with connect_client.raises(ProtocolMismatch, r"reports version 1\.2\.3, and server_version requires >=2"):
        async with connect_client(make_server("a"), server_version=">=2"):
            pass


async def test_a_host_that_only_initializes_gets_a_legacy_connection():
    server = FakeServer("a", modern=True)
    async with Compat().transport(server.transport) as streams, ClientSession(*streams) as session:
        assert to_json(await session.initialize())["protocolVersion"] == LEGACY
    assert server.count_requests("server/discover") == 0


@only_modern
@parametrize_frontends("connect", "transport", "proxy")
async def test_tool_settings_apply_to_a_host_that_pins_its_protocol_version(connect_client, make_server):
    async with connect_client(make_server("a_v1", "a_v2"), host={"mode": MODERN}, tools={"a": 1}) as agent:
        assert await agent.list_tool_names() == ["a_v1"]
        assert await agent.get_called_tool("a") == "a_v1"


async def test_wrap_checks_a_session_that_is_already_initialized(tmp_path):
    server = FaultyServer("answers_oldest", tmp_path)
    async with stdio_client(make_stdio_parameters(server.command)) as streams, ClientSession(*streams) as session:
        await session.initialize()
        with pytest.raises(ProtocolMismatch, match="speaks 2024-11-05"):
            async with Compat(protocols=[LEGACY]).wrap(session):
                pass


@pytest.mark.skipif(IS_SDK_V2, reason="needs mcp 1")
def test_connect_raises_config_error_on_mcp_1():
    with pytest.raises(ConfigError, match=r"connect\(\) needs mcp 2\.3 or later, and 1\."):
        Compat().connect("http://127.0.0.1:1/mcp")


@only_legacy
@pytest.mark.parametrize("message", ["Missing API key", "Your plan has no access to this version"])
async def test_handshake_error_preserves_the_server_message(connect_client, make_server, message):
    server = make_server()
    server.handlers["initialize"] = make_error_handler(-32602, message)
    with pytest.raises((SdkError, ProtocolMismatch), match=message):
        async with connect_client(server):
            pass


@parametrize_frontends("connect", "transport")
async def test_package_runner_is_not_restarted_during_a_slow_start(connect_client, tmp_path):
    runner, log_path = tmp_path / "npx", tmp_path / "log"
    runner.write_text('#!/bin/sh\nexec "$@"\n')
    runner.chmod(0o755)
    command = [str(runner), sys.executable, ROOT / "tests/support/faulty_server.py", "slow_legacy", log_path]
    async with connect_client(command, probe_timeout=0.02) as agent:
        assert await agent.list_tool_names() == ["a"]
    assert log_path.read_text().split().count("start") == 1
