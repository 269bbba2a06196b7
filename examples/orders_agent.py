"""A job that was written for release 1 of the shop: `orders_agent.py RELEASE`."""

import json
import sys
from pathlib import Path

import anyio
from mcp import StdioServerParameters

from mcp_client_compat import Compat

script = str(Path(__file__).with_name("orders_server.py"))
server = StdioServerParameters(command=sys.executable, args=[script, sys.argv[1]])


async def main():
    async with Compat.from_file("mcp-client-compat.toml").connect(server) as client:
        result = await client.call_tool("list_orders")
        print("Open orders are worth", sum(order["price"] for order in json.loads(result.content[0].text)))


anyio.run(main)
