"""FastMCP's client. It has no agent loop, so this lists the tools and calls one.

Usage: python with_fastmcp.py [SERVER_COMMAND...]
"""

import asyncio
import sys
from pathlib import Path

from fastmcp import Client
from fastmcp.client.transports import StdioTransport

from mcp_client_compat.integrations.fastmcp import Compat, with_compat

USERS_SERVER = [sys.executable, str(Path(__file__).parents[1] / "users_server.py")]

compat = Compat(tools={"query_users": ">=1,<3"})


async def run(command):
    transport = StdioTransport(command[0], command[1:], keep_alive=False)
    async with Client(with_compat(transport, compat)) as client:
        names = [tool.name for tool in await client.list_tools()]
        query_users = next(name for name in names if name.startswith("query_users"))
        result = await client.call_tool(query_users, {"name": "ada"})
    return names, result.structured_content


if __name__ == "__main__":
    print(asyncio.run(run(sys.argv[1:] or USERS_SERVER)))
