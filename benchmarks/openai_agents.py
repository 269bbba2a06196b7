"""A cached list in the OpenAI Agents SDK, beside that framework's own cache."""

import statistics

lazy from agents.mcp import MCPServerStdio

from benchmarks.clients import SERVER
from benchmarks.speed import time_listing
from mcp_client_compat import Compat
from mcp_client_compat.integrations.openai_agents import with_compat


async def print_all(rounds):
    print("\n| Cached list in OpenAI Agents | `cache_tools_list`, ms | `with_compat` |\n|---|--:|--:|")
    for tool_count in (100, 1000):
        params = {"command": SERVER[0], "args": [*SERVER[1:], str(tool_count)]}
        async with (
            MCPServerStdio(params, cache_tools_list=True) as stock_server,
            with_compat(MCPServerStdio(params), Compat()) as wrapped_server,
        ):
            stock_times, wrapped_times = [], []
            for _ in range(rounds):
                stock_times.append(await time_listing(stock_server.list_tools, 10))
                wrapped_times.append(await time_listing(wrapped_server.list_tools, 10))
        stock_time = statistics.median(stock_times)
        ratio = statistics.median(wrapped_times) / stock_time
        print(f"| {tool_count:,} tools | {stock_time * 1000:.1f} | {ratio:.2f} |", flush=True)
