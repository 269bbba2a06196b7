"""Remote calls and short sessions, through a loopback proxy that adds 50 ms to each round trip.

The proxy charges two more round trips for each new connection, as TCP and TLS 1.3 do.
"""

import os
import statistics
import time
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
import mcp
from anyio.abc import SocketAttribute

from benchmarks.rolling_restarts import Replica
from mcp_client_compat import Compat

ROUND_TRIP_SECONDS, SETUP_ROUND_TRIPS, IDLE_SECONDS, MAX_IDLE_ROUNDS = 0.05, 2, 6, 3


class DelayProxy:
    def __init__(self, server_port):
        self.server_port, self.connection_count, self.url = server_port, 0, None

    @asynccontextmanager
    async def serve(self):
        async with (
            await anyio.create_tcp_listener(local_host="127.0.0.1") as listener,
            anyio.create_task_group() as tasks,
        ):
            self.url = f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}/mcp"
            tasks.start_soon(listener.serve, self._relay_connection)
            yield self
            tasks.cancel_scope.cancel()

    async def _relay_connection(self, client):
        self.connection_count += 1
        await anyio.sleep(SETUP_ROUND_TRIPS * ROUND_TRIP_SECONDS)
        async with (
            client,
            await anyio.connect_tcp("127.0.0.1", self.server_port) as server,
            anyio.create_task_group() as tasks,
        ):
            for source, destination in ((client, server), (server, client)):
                sender, receiver = anyio.create_memory_object_stream(1024)
                tasks.start_soon(receive_chunks, source, sender)
                tasks.start_soon(send_delayed_chunks, receiver, destination, tasks.cancel_scope)


async def receive_chunks(source, sender):
    with sender, suppress(anyio.BrokenResourceError):
        async for chunk in source:
            await sender.send((anyio.current_time() + ROUND_TRIP_SECONDS / 2, chunk))


async def send_delayed_chunks(receiver, destination, connection_scope):
    with receiver, suppress(anyio.BrokenResourceError):
        async for arrival_time, chunk in receiver:
            await anyio.sleep_until(arrival_time)
            await destination.send(chunk)
    connection_scope.cancel()


async def measure_operation(proxy, operation, round_count, idle_seconds=0):
    """Return the median time of `operation` in ms after one warm-up, and the connections that it opens each time."""
    await operation()
    times, initial_count = [], proxy.connection_count
    for _ in range(round_count):
        await anyio.sleep(idle_seconds)
        start_time = time.perf_counter()
        await operation()
        times.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(times), (proxy.connection_count - initial_count) / round_count


async def measure_calls(proxy, connect, round_count, *, query="", idle_seconds=0):
    async with connect(proxy.url + query) as client:
        await client.list_tools()
        call = partial(client.call_tool, "record", {"number": 0})
        return await measure_operation(
            proxy, call, min(round_count, MAX_IDLE_ROUNDS) if idle_seconds else round_count, idle_seconds
        )


async def measure_sessions(proxy, connect, round_count, *, query=""):
    async def run_session():
        async with connect(proxy.url + query) as client:
            await client.list_tools()
            await client.call_tool("record", {"number": 0})

    return await measure_operation(proxy, run_session, round_count)


JOBS = {
    "call over SSE": partial(measure_calls, query="?legacy"),
    f"call after {IDLE_SECONDS} s idle": partial(measure_calls, idle_seconds=IDLE_SECONDS),
    "short session, 2025-11-25": partial(measure_sessions, query="?legacy"),
    "short session, 2026-07-28": measure_sessions,
}


async def print_all(round_count, only=""):
    print("| With 50 ms of latency | sdk, ms | connect | new connections: sdk | connect |\n|---|--:|--:|--:|--:|")
    async with Replica("stateful", os.devnull) as server, DelayProxy(server.port).serve() as proxy:
        for name, measure in JOBS.items():
            if only in name:
                sdk_time, sdk_count = await measure(proxy, mcp.Client, round_count)
                compat_time, compat_count = await measure(proxy, Compat().connect, round_count)
                print(
                    f"| {name} | {sdk_time:.0f} | {compat_time / sdk_time:.2f} | {sdk_count:.2g} | {compat_count:.2g} |"
                )
