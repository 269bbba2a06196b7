"""5,000 calls through nginx in front of two replicas, during ten rolling restarts. On loopback; nginx must be on PATH.

No client repeats a call. The calls are spread evenly over the restarts, so all clients meet the same conditions.

A restart deregisters each replica in turn, sends it SIGTERM and waits for its successor. Without the deregistration,
uvicorn resets the connections that it has accepted and not yet read, and nginx answers those POSTs with 502.
"""

import getpass
import grp
import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
import mcp

from mcp_client_compat import Compat

CALL_COUNT, RESTART_COUNT, WORKER_COUNT = 5_000, 10, 4
CALL_INTERVAL_SECONDS, CALL_TIMEOUT_SECONDS, RUN_TIMEOUT_SECONDS = 0.05, 20, 900
DEREGISTRATION_DELAY_SECONDS = 1
SCENARIOS = {  # The server's mode, the client's mode, nginx's balancing method and `ReopeningClient.max_error_count`.
    "stateless, 2026-07-28": ("stateless", "auto", "", None),
    "stateful, round robin": ("stateful", "legacy", "", 8),
    "stateful, ip_hash": ("stateful", "legacy", "ip_hash;", 1),
}
NGINX_CONFIG = """
user {user} {group}; daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream replicas {{
        {balancing} server 127.0.0.1:{ports[0]} max_fails=0; server 127.0.0.1:{ports[1]} max_fails=0;
    }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            set $target replicas;
            if (-f {directory}/{ports[0]}.down) {{ set $target 127.0.0.1:{ports[1]}; }}
            if (-f {directory}/{ports[1]}.down) {{ set $target 127.0.0.1:{ports[0]}; }}
            proxy_pass http://$target; proxy_http_version 1.1; proxy_set_header Host $http_host; proxy_buffering off;
        }}
    }}
}}
"""


class Replica:
    """A process of `sdk_server.py`, which keeps its port across restarts."""

    def __init__(self, mode, journal):
        self.arguments, self.port, self.process = [mode, journal], 0, None

    async def __aenter__(self):
        command = [sys.executable, Path(__file__).with_name("sdk_server.py"), str(self.port), *self.arguments]
        self.process = await anyio.open_process(command, stderr=subprocess.DEVNULL)
        self.port = int(await self.process.stdout.receive())
        return self

    async def __aexit__(self, *exc_info):
        await stop_process(self.process)

    async def restart(self):
        await stop_process(self.process)
        await self.__aenter__()


class ReopeningClient:
    """The SDK's client in an application that replaces it after `max_error_count` consecutive errors."""

    def __init__(self, url, mode, max_error_count):
        self.url, self.mode, self.max_error_count = url, mode, max_error_count
        self.client, self.error_count = None, 0
        self.opened, self.failed = anyio.Event(), anyio.Event()

    @asynccontextmanager
    async def open(self):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._open_clients)
            yield self
            tasks.cancel_scope.cancel()

    async def _open_clients(self):
        while True:
            with suppress(Exception):  # Closing the client raises if a response is still in transit.
                async with mcp.Client(self.url, mode=self.mode) as self.client:
                    self.error_count, self.failed = 0, anyio.Event()
                    self.opened.set()
                    await self.failed.wait()

    async def call_tool(self, name, arguments):
        while not self.opened.is_set():
            await self.opened.wait()
        client = self.client
        try:
            result = await client.call_tool(name, arguments)
        except mcp.MCPError:
            self.error_count += client is self.client
            if self.error_count >= self.max_error_count and not self.failed.is_set():
                self.opened = anyio.Event()
                self.failed.set()
            raise
        self.error_count = 0
        return result


async def stop_process(process):
    """Send SIGTERM, and SIGKILL after 10 seconds."""
    if process.returncode is None:
        process.terminate()
    with anyio.move_on_after(10, shield=True):
        await process.aclose()


@asynccontextmanager
async def run_nginx(directory, replicas, balancing):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    config = anyio.Path(directory, "nginx.conf")
    account = {"user": getpass.getuser(), "group": grp.getgrgid(os.getgid()).gr_name}  # The default may not exist.
    ports = [replica.port for replica in replicas]
    await config.write_text(
        NGINX_CONFIG.format(directory=directory, port=port, ports=ports, balancing=balancing, **account)
    )
    process = await anyio.open_process(["nginx", "-p", directory, "-c", config, "-e", "error.log"], stderr=None)
    try:
        with anyio.fail_after(10):
            while not await anyio.Path(directory, "nginx.pid").exists():  # noqa: ASYNC110  # Written once it listens.
                await anyio.sleep(0.05)
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        await stop_process(process)


async def send_calls(client, numbers, outcomes):
    for number in numbers:
        try:
            with anyio.fail_after(CALL_TIMEOUT_SECONDS):
                result = await client.call_tool("record", {"number": number})
            outcomes["failed" if result.is_error else "succeeded"] += 1
        except mcp.MCPError as error:
            outcomes["failed"] += 1
            outcomes[f"error: {error.message[:40]}"] += 1
        except TimeoutError:
            outcomes["hung"] += 1
        await anyio.sleep(CALL_INTERVAL_SECONDS)


async def restart_replicas(replicas, directory):
    for replica in replicas:
        marker = anyio.Path(directory, f"{replica.port}.down")  # nginx sends no request to the replica while it exists.
        await marker.touch()
        await anyio.sleep(DEREGISTRATION_DELAY_SECONDS)
        await replica.restart()
        await marker.unlink()


async def run_scenario(server_mode, client_mode, balancing, max_error_count):
    """Run the clients against one deployment at the same time, and return their outcome counts."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        journal = anyio.Path(directory, "journal")
        replicas = [await enter(Replica(server_mode, journal)) for _ in range(2)]
        url = await enter(run_nginx(directory, replicas, balancing))
        clients = {
            "sdk": await enter(mcp.Client(url, mode=client_mode)),
            "connect": await enter(Compat().connect(url, mode=client_mode)),
        }
        if max_error_count:
            clients["sdk, reopened"] = await enter(ReopeningClient(url, client_mode, max_error_count).open())
        outcomes = {name: Counter() for name in clients}
        batch_size = CALL_COUNT // RESTART_COUNT
        for batch_start in range(0, CALL_COUNT, batch_size):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(restart_replicas, replicas, directory)
                for client_index, (name, client) in enumerate(clients.items()):
                    first_number = client_index * CALL_COUNT + batch_start
                    numbers = iter(range(first_number, first_number + batch_size))
                    for _ in range(WORKER_COUNT):
                        tasks.start_soon(send_calls, client, numbers, outcomes[name])
        for number, run_count in Counter((await journal.read_text()).split()).items():
            outcomes[list(clients)[int(number) // CALL_COUNT]]["ran twice"] += run_count > 1
        return outcomes


async def print_all(only=""):
    if not shutil.which("nginx"):
        print("Rolling restarts are skipped, because nginx is not on PATH.")
        return
    logging.getLogger("mcp").setLevel(logging.CRITICAL)
    columns = ("succeeded", "failed", "hung", "ran twice")
    print(f"| {CALL_COUNT:,} calls | client | {' | '.join(columns)} |\n|---|---|{'--:|' * len(columns)}")
    for scenario, arguments in SCENARIOS.items():
        if only in scenario:
            with anyio.fail_after(RUN_TIMEOUT_SECONDS):
                outcomes = await run_scenario(*arguments)
            for name, counts in outcomes.items():
                print(f"| {scenario} | {name} | {' | '.join(f'{counts[key]:,}' for key in columns)} |", flush=True)
                print({key: count for key, count in counts.items() if key not in columns}, file=sys.stderr)
