"""Long runs and large inputs, on loopback."""

import gc
import os
import sys
import time
import tracemalloc
from collections import Counter
from pathlib import Path

import anyio
from mcp.server.mcpserver import MCPServer

from benchmarks.clients import open_client
from mcp_client_compat import Compat


def get_resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


async def measure_call_memory():
    events, sizes = Counter(), []
    async with open_client("connect+usage", "stdio", 100, on_event=lambda event: events.update([event.name])) as client:
        for change in range(1000):
            for _ in range(100):
                await client.call_tool("old")
            await client.call_tool("change")
            if change in (99, 999):
                sizes.append(get_resident_megabytes())
    print(
        f"100,000 calls with 1,000 changes: {events['compat.sunset_call']:,} sunset calls logged; "
        f"{sizes[0]:.1f} MB resident after a tenth, {sizes[1]:.1f} MB at the end"
    )


def count_open_resources():
    gc.collect()
    children = "".join(path.read_text() for path in Path("/proc/self/task").glob("*/children"))
    return len(anyio.get_running_tasks()), len(list(Path("/proc/self/fd").iterdir())), len(children.split())


async def measure_connection_leaks():
    async def run_session(index):
        async with open_client(("connect", "wrap", "transport")[index % 3], ("stdio", "http")[index % 2], 10) as client:
            await client.list_tools()
            await client.call_tool("tiny")

    await run_session(0)
    before = count_open_resources()
    for batch in range(10):
        async with anyio.create_task_group() as tasks:
            for index in range(20):
                tasks.start_soon(run_session, 20 * batch + index)
    leaked = [after - earlier for after, earlier in zip(count_open_resources(), before, strict=True)]
    print("200 connections, 20 at a time: {} tasks, {} files and {} processes left".format(*leaked))


async def measure_first_listing(name, tool_count, metric):
    """Return the `metric` of a first list: its time with or without the cycle collector, or its peak memory."""
    async with open_client(name, "stdio", tool_count) as client:
        gc.collect()
        if metric == "peak memory":
            tracemalloc.start()
        elif metric == "time without gc":
            gc.disable()
        start_time = time.perf_counter()
        await client.list_tools()
        cost = tracemalloc.get_traced_memory()[1] or time.perf_counter() - start_time
        tracemalloc.stop()
        gc.enable()
        return cost


async def measure_listing_growth():
    metrics = ("time", "time without gc", "peak memory")
    print(f"\n| First list, 10,000 tools against 1,000 | {' | '.join(metrics)} |\n|---|--:|--:|--:|")
    for name in ("sdk", "connect"):
        ratios = []
        for metric in metrics:
            small, large = [
                min([await measure_first_listing(name, tool_count, metric) for _ in range(3)])
                for tool_count in (1000, 10_000)
            ]
            ratios.append(f"{large / small:.1f}x")
        print(f"| {name} | {' | '.join(ratios)} |", flush=True)


async def time_listing(description):
    server = MCPServer("long", log_level="ERROR")
    server.add_tool(lambda: None, name="tool", description=description)
    async with Compat().connect(server) as client:
        start_time = time.perf_counter()
        await client.list_tools()
        return time.perf_counter() - start_time


async def measure_description_growth():
    print("\n| Description, repeated | 10 KB, ms | 100 KB, ms | 1 MB, ms |\n|---|--:|--:|--:|")
    for unit in (
        "Plain words. ",
        "deprecated ",
        "Deprecated: use x. ",
        "(`'",
        "已弃用，将于2027年",
        "removed on 1.1.1 ",
    ):
        times = [
            min([await time_listing(unit * (size // len(unit))) for _ in range(3)]) for size in (10**4, 10**5, 10**6)
        ]
        print(f"| `` {unit.strip()} `` | {' | '.join(f'{seconds * 1000:.0f}' for seconds in times)} |", flush=True)


async def print_all():
    print()
    if sys.platform == "linux":  # These two read /proc.
        await measure_call_memory()
        await measure_connection_leaks()
    await measure_listing_growth()
    await measure_description_growth()
