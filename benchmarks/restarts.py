"""10,000 calls from four tasks, while the server is killed 100 times. On loopback, and for Linux."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import anyio
import mcp

from benchmarks.clients import make_stdio_parameters
from benchmarks.load import count_open_resources, get_resident_megabytes
from mcp_client_compat import Compat

CALL_COUNT, KILL_COUNT, WORKER_COUNT = 10_000, 100, 4


class RestartableServer:
    def __init__(self, transport_name, journal):
        self.command = [sys.executable, "-S", str(Path(__file__).with_name("journal_server.py")), str(journal)]
        self.address, self.process = make_stdio_parameters(self.command), None
        if transport_name == "http":
            with socket.create_server(("127.0.0.1", 0)) as listener:
                self.command.append(str(listener.getsockname()[1]))
            self.address = f"http://127.0.0.1:{self.command[-1]}/mcp"
            self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.process.stdout.readline()

    def stop(self):
        if self.process:
            with self.process:
                self.process.kill()

    def kill(self, pid):
        if self.process is None:
            os.kill(pid, signal.SIGKILL)
        else:
            self.stop()
            self.start()


async def run_calls(transport_name, journal):
    server, numbers, outcomes, sizes, killed = (
        RestartableServer(transport_name, journal),
        iter(range(CALL_COUNT)),
        Counter(),
        [],
        set(),
    )

    async def send_calls(client):
        for number in numbers:
            try:
                with anyio.fail_after(10):
                    result = await client.call_tool(("read", "write")[number % 2], {"number": number})
            except (mcp.MCPError, TimeoutError) as error:
                outcomes["hung" if isinstance(error, TimeoutError) else "failed"] += 1
                continue
            outcomes["answered"] += 1
            pid = int(result.content[0].text)
            if number >= (len(killed) + 0.5) * CALL_COUNT / KILL_COUNT and pid not in killed:
                killed.add(pid)
                server.kill(pid)
                sizes.extend([get_resident_megabytes()] if len(killed) in (KILL_COUNT // 5, KILL_COUNT) else [])

    try:
        async with Compat().connect(server.address, mode="legacy") as client, anyio.create_task_group() as tasks:
            for _ in range(WORKER_COUNT):
                tasks.start_soon(send_calls, client)
    finally:
        server.stop()
    return outcomes, len(killed), sizes


async def print_all():
    for transport_name in ("stdio", "http"):
        with tempfile.TemporaryDirectory() as directory:
            before = count_open_resources()
            outcomes, kill_count, sizes = await run_calls(transport_name, journal := Path(directory, "journal"))
            runs = Counter((await anyio.Path(journal).read_text()).split())
            leaked = [after - earlier for after, earlier in zip(count_open_resources(), before, strict=True)]
        print(
            f"{CALL_COUNT:,} calls over {transport_name} with {kill_count} kills: {outcomes['answered']:,} answered, "
            f"{outcomes['failed']} failed, {outcomes['hung']} hung, {sum(n > 1 for n in runs.values())} ran twice; "
            f"{sizes[0]:.1f} MB resident after a fifth, {sizes[-1]:.1f} MB at the end; "
            "{} tasks, {} files and {} processes left".format(*leaked)
        )
