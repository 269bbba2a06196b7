"""Times each job through each client, in interleaved rounds. A figure is the median of the rounds' medians."""

import gc
import statistics
import time
from contextlib import AsyncExitStack

import anyio

from benchmarks.clients import open_client

# Clients alternate often, because drift in the machine's speed exceeds the difference between them on a short call.
CALLS_PER_TURN, TURNS_PER_ROUND = 15, 20


async def time_operation(operation, repeat_count):
    times = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        await operation()
        times.append(time.perf_counter() - start_time)
    return statistics.median(times)


async def time_listing(operation, repeat_count):
    gc.collect()  # Otherwise a client would be charged for collecting the previous client's garbage.
    return await time_operation(operation, repeat_count)


def make_call_job(tool, arguments=None):
    return lambda name, client: time_operation(
        lambda: client.call_tool(tool, arguments or {"query": "tea"}), CALLS_PER_TURN
    )


def make_list_job(repeat_count):
    return lambda name, client: time_listing(client.list_tools, repeat_count)


async def time_routed_call(name, client):
    """Call by family name, except under `transport` and the proxy, where a host calls the listed name."""
    return await make_call_job("find_v2" if name in ("sdk", "fastmcp", "transport", "proxy") else "find")(name, client)


async def time_adapted_call(name, client):
    if name in ("sdk", "fastmcp"):
        return await make_call_job("tool_0")(name, client)
    return await make_call_job("former", {"q": "tea"})(name, client)


async def measure_stall(name, client):
    """Return the longest time for which the event loop was blocked during a refresh."""
    longest = 0.0

    async def monitor_event_loop():
        nonlocal longest
        while True:
            start_time = time.perf_counter()
            await anyio.sleep(0.001)
            longest = max(longest, time.perf_counter() - start_time)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(monitor_event_loop)
        await time_refresh(name, client, {"all": True})
        await anyio.sleep(0.01)
        tasks.cancel_scope.cancel()
    return longest


async def time_refresh(name, client, change_options=None):
    await client.call_tool("change", change_options)
    await anyio.sleep(0.02)  # Over HTTP the notification arrives on a separate stream.
    if name in ("sdk", "fastmcp"):  # Neither subscribes to changes.
        return await time_listing(lambda: client.list_tools(cache_mode="bypass"), 1)
    return await time_listing(client.list_tools, 1)


async def time_uncached_list(name, client):
    await client.call_tool("change", {"ttlMs": 0})
    await client.list_tools(cache_mode="refresh")
    return await make_list_job(30)(name, client)


SETTINGS = {
    time_routed_call: {"tools": {"find": 2}},
    time_adapted_call: {"adapters": {"former": {"to": "tool_0", "rename": {"q": "query"}, "set": {"order": "name"}}}},
}
JOBS = {
    "cached list, 100 tools": (100, make_list_job(50)),
    "cached list, 1,000 tools": (1000, make_list_job(10)),
    "fetched list, 100 unchanged tools": (100, time_uncached_list),
    "call, 100 structured rows": (100, make_call_job("rows")),
    "call, tiny": (100, make_call_job("tiny")),
    "call, tiny and deprecated": (100, make_call_job("old")),
    "call, tiny and routed": (100, time_routed_call),
    "call, tiny and adapted": (100, time_adapted_call),
    "call, 250 KB of text": (100, make_call_job("text")),
    "call, 250 KB with a marker at each end": (100, make_call_job("marked")),
    "refresh, 1 of 1,000 changed": (1000, time_refresh),
    "longest stall, all of 1,000 changed": (1000, measure_stall),
}
FIRST_LIST = "first list, 1,000 tools"


def rotate_names(names, turn):
    return names[turn % len(names) :] + names[: turn % len(names)]


async def measure(job, transport_name, names, rounds):
    samples = {name: [] for name in names}
    if job == FIRST_LIST:
        for turn in range(max(3, rounds // 2)):
            for name in rotate_names(names, turn):
                async with open_client(name, transport_name, 1000) as client:
                    # Bypass the SDK's cache, so that the baseline excludes the cost of filling it.
                    options = {"cache_mode": "bypass"} if name == "sdk" else {}
                    samples[name].append(await time_listing(lambda options=options: client.list_tools(**options), 1))
    else:
        tool_count, run = JOBS[job]
        settings = SETTINGS.get(run, {})
        async with AsyncExitStack() as stack:
            clients = {
                name: await stack.enter_async_context(open_client(name, transport_name, tool_count, **settings))
                for name in names
            }
            for name, client in clients.items():
                await client.list_tools()
                await run(name, client)
            for turn in range(rounds * TURNS_PER_ROUND if job.startswith("call") else rounds):
                for name in rotate_names(names, turn):
                    samples[name].append(await run(name, clients[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


async def print_table(transport_name, names, rounds, only):
    print(f"\n| Over {transport_name} | sdk, ms | {' | '.join(names[1:])} |\n|---|{'--:|' * len(names)}")
    for job in (job for job in (*JOBS, FIRST_LIST) if only in job):
        stock, *others = (await measure(job, transport_name, names, rounds)).values()
        print(f"| {job} | {stock * 1000:.2f} | {' | '.join(f'{other / stock:.2f}' for other in others)} |", flush=True)
