"""Starting, stopping and monitoring a server's process."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version

import anyio
import mcp.client.stdio
import pytest
from mcp import ClientSession

from mcp_client_compat import Compat, CompatGroup, ConfigError
from mcp_client_compat._upstream import liveness, process, process_group
from tests.support.fake_server import FakeServer
from tests.support.frontends import (
    SdkError,
    make_stdio_parameters,
    needs_sdk_v2,
    parametrize_frontends,
    reconnecting_frontends,
)
from tests.support.processes import ForkingServer, wait_until

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform == "win32", reason="uses process groups")]


@pytest.fixture
def start_server(tmp_path):
    """Return a factory for a `ForkingServer`, whose remaining processes are killed after the test."""
    yield lambda *options: ForkingServer(tmp_path, *options)
    for pid in ForkingServer(tmp_path).list_running_pids():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@reconnecting_frontends
@pytest.mark.parametrize(("tool", "options"), [("exit0", []), ("exit1", ["stubborn_child"])])
async def test_a_dead_servers_children_end_before_the_restart(connect_client, start_server, monkeypatch, tool, options):
    monkeypatch.setattr(process_group, "_KILL_TIMEOUT_SECONDS", 0.5)
    server = start_server(*options)
    async with connect_client(server.command) as agent:
        await agent.call("work")
        with pytest.raises(SdkError):
            await agent.call(tool)
        await agent.list_tools()
        assert sorted(server.list_running_pids()) == sorted(server.list_pids()[2:])


@parametrize_frontends("connect", "proxy")
async def test_a_crash_is_detected_although_a_child_holds_stdout(connect_client, start_server):
    async with connect_client(start_server("child_inherits_stdout").command) as agent:
        with pytest.raises(SdkError, match="may have run"):
            await agent.call("exit1")
        assert "work" in await agent.list_tool_names()


@needs_sdk_v2
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_the_child_of_a_server_that_exits_on_request_is_left_as_by_the_sdk(start_server):
    server = start_server()
    async with Compat().connect(make_stdio_parameters(server.command)):
        pass
    assert server.list_running_pids() == server.list_pids()[1:]
    assert "SIGTERM" not in server.read_log()


@needs_sdk_v2
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_cancellation_stops_a_busy_server_that_ignores_sigterm(start_server, monkeypatch):
    monkeypatch.setattr(process, "_EXIT_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(process_group, "_KILL_TIMEOUT_SECONDS", 0.1)
    server = start_server("ignores_sigterm")

    async def call_tool():
        async with Compat().connect(make_stdio_parameters(server.command)) as client:
            await client.call_tool("block")

    server.log_path.touch()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(call_tool)
        await wait_until(lambda: "block" in server.read_log())
        tasks.cancel_scope.cancel()
    assert not server.list_running_pids()


@reconnecting_frontends
async def test_an_unresponsive_process_is_logged_once_and_not_killed(connect_client, start_server, monkeypatch):
    monkeypatch.setattr(liveness, "_LONG_REQUEST_SECONDS", 1)  # mcp 1 sends no cancellation.
    server = start_server()
    async with connect_client(server.command) as agent:
        await agent.call("work")
        for _ in range(3):
            with anyio.move_on_after(0.2):
                await agent.call("block")
        await wait_until(lambda: agent.get_events("unresponsive"))
        assert len(server.list_running_pids()) == 2
        os.kill(server.list_pids()[0], signal.SIGKILL)
    assert len(agent.get_events("unresponsive")) == 1


@parametrize_frontends("connect", "transport")
async def test_a_slow_tool_of_a_responsive_process_is_not_logged(connect_client, start_server, monkeypatch):
    monkeypatch.setattr(liveness, "_LONG_REQUEST_SECONDS", 0.2)
    server = start_server()
    async with connect_client(server.command) as agent:
        while server.read_log().count("ping") < 2:  # The second check starts only after the first has passed.
            with anyio.move_on_after(1):
                await agent.call("ignore")
    assert not agent.get_events("unresponsive")


@needs_sdk_v2
async def test_starting_a_command_needs_no_private_function_of_the_sdk(start_server, monkeypatch):
    for name in [name for name in vars(mcp.client.stdio) if name.startswith("_") and not name.startswith("__")]:
        monkeypatch.delattr(mcp.client.stdio, name)
    command = ["sh", "-c", 'echo starting; exec "$@"', "sh", *start_server().command]
    async with Compat().connect(make_stdio_parameters(command)) as client:
        assert (await client.call_tool("work")).content[0].text == "work"


@needs_sdk_v2
async def test_a_selector_event_loop_on_windows_uses_the_sdks_fallback_process(start_server, monkeypatch, capsys):
    from mcp.os.win32.utilities import FallbackProcess

    fallback_processes = []

    async def start_fallback_process(command, args, env, errlog, cwd):
        fallback_processes.append(FallbackProcess(start_unbuffered([command, *args], errlog)))
        return fallback_processes[-1]

    monkeypatch.setattr(process, "_IS_WINDOWS", True)
    monkeypatch.setattr(mcp.client.stdio, "_create_platform_compatible_process", start_fallback_process)
    command = ["sh", "-c", 'echo starting >&2; exec "$@"', "sh", *start_server().command]
    async with CompatGroup({"s": make_stdio_parameters(command)}) as group:
        assert (await group.call_tool("s__work")).content[0].text == "work"
    assert [fallback.returncode for fallback in fallback_processes] == [0]
    assert "[s] starting" in capsys.readouterr().err


def start_unbuffered(command, stderr):
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, bufsize=0)


@needs_sdk_v2
@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_the_windows_start_sequence_runs_a_command(start_server, monkeypatch):
    monkeypatch.setattr(process, "_IS_WINDOWS", True)
    monkeypatch.delattr(mcp.client.stdio, "_create_platform_compatible_process")  # `stdio_client` must not be used.
    async with Compat().connect(make_stdio_parameters(start_server().command)) as client:
        assert (await client.call_tool("work")).content[0].text == "work"


async def test_wrap_names_the_sdk_version_if_a_private_attribute_is_missing():
    async with FakeServer("a").transport() as streams, ClientSession(*streams) as session:
        del session._message_handler
        with pytest.raises(ConfigError, match=f"wrap.* mcp {version('mcp')}"):
            async with Compat().wrap(session):
                pass
