"""The proxy's shutdown, and its behavior when the host does not read its output."""

import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from tests.frontends.test_proxy import HANDSHAKE, encode_lines
from tests.support.frontends import COMMAND, needs_sdk_v2
from tests.support.processes import ForkingServer, wait_until

pytestmark = [pytest.mark.anyio, needs_sdk_v2, pytest.mark.skipif(sys.platform == "win32", reason="sends signals")]


class Host:
    def __init__(self, proxy):
        self.proxy = proxy
        self._output = BufferedByteReceiveStream(proxy.stdout)

    async def send_call(self, name):
        await self.proxy.stdin.send(encode_lines({"id": 1, "method": "tools/call", "params": {"name": name}}).encode())

    async def receive_message(self):
        return json.loads(await self._output.receive_until(b"\n", 2**20))


@asynccontextmanager
async def start_host(server):
    async with await anyio.open_process([*COMMAND, "proxy", "--", *server.command], start_new_session=True) as proxy:
        try:
            with anyio.fail_after(40):  # Less than the 60 seconds for which the server's processes sleep.
                host = Host(proxy)
                await proxy.stdin.send(encode_lines(*HANDSHAKE).encode())
                await host.receive_message()
                yield host
        finally:
            if proxy.returncode is None:
                proxy.kill()


async def test_eof_reaches_a_busy_server_whose_response_is_still_delivered(tmp_path):
    server = ForkingServer(tmp_path)
    async with start_host(server) as host:
        await host.send_call("respond_at_eof")
        await wait_until(lambda: "respond_at_eof" in server.read_log())
        await host.proxy.stdin.aclose()
        assert (await host.receive_message())["result"]["content"][0]["text"] == "respond_at_eof"
        assert await host.proxy.wait() == 0
    assert (len(server.list_pids()), server.list_running_pids()) == (2, [])


@pytest.mark.parametrize("options", [[], ["ignores_sigterm", "stubborn_child"]], ids=["obeys", "ignores"])
async def test_sigterm_is_forwarded_without_waiting_for_the_server_to_exit(tmp_path, options):
    server = ForkingServer(tmp_path, *options)
    async with start_host(server) as host:
        await host.send_call("block")
        await wait_until(lambda: "block" in server.read_log())
        host.proxy.terminate()
        with anyio.fail_after(1.9):  # The timeout for a server to exit on EOF is 2 seconds.
            await wait_until(lambda: "SIGTERM" in server.read_log())
        assert await host.proxy.wait() == 0
    assert not server.list_running_pids()


@pytest.mark.parametrize("send_signal", [os.kill, getattr(os, "killpg", None)], ids=["process", "group"])
async def test_no_process_outlives_a_killed_proxy(tmp_path, send_signal):
    server = ForkingServer(tmp_path, "ignores_sigterm", "stubborn_child")
    async with start_host(server) as host:
        await host.send_call("block")
        await wait_until(lambda: "block" in server.read_log())
        assert len(server.list_running_pids()) == 2
        send_signal(host.proxy.pid, signal.SIGKILL)
        await wait_until(lambda: not server.list_running_pids())


async def test_an_unread_stderr_blocks_no_call_and_the_dropped_lines_are_counted(tmp_path):
    async with start_host(ForkingServer(tmp_path)) as host:
        for _ in range(30):
            await host.send_call("log")
            assert "result" in await host.receive_message()
        stderr = BufferedByteReceiveStream(host.proxy.stderr)
        while b'"log_overflow"' not in (line := await stderr.receive_until(b"\n", 2**20)):
            await host.send_call("log")
            await host.receive_message()
        assert json.loads(line)["dropped_lines"] > 0


@pytest.mark.parametrize("exit_cause", ["SIGTERM", "EOF"])
async def test_the_proxy_exits_although_stdout_is_not_read(tmp_path, exit_cause):
    server = ForkingServer(tmp_path)
    async with start_host(server) as host:
        await host.send_call("flood")
        await host.receive_message()
        if exit_cause == "SIGTERM":
            host.proxy.terminate()
        else:
            await host.proxy.stdin.aclose()
        assert await host.proxy.wait() == 0
    assert not server.list_running_pids()


def test_the_proxy_imports_neither_the_sdks_server_nor_its_http_client(tmp_path):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "proxy", "--", *ForkingServer(tmp_path).command]
    result = subprocess.run(command, input=encode_lines(*HANDSHAKE), capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert modules & {"mcp.shared.message", "mcp.server", "httpx2"} == {"mcp.shared.message"}
