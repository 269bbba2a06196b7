"""A tour of the runtime features against a real server. The library's events appear on stderr between the steps."""

import sys
from pathlib import Path

import anyio
from mcp import StdioServerParameters

from mcp_client_compat import Compat

server = StdioServerParameters(command=sys.executable, args=[str(Path(__file__).with_name("users_server.py"))])
compat = Compat(tools={"query_users": ">=1,<3"})


def print_line(line):
    print(line, flush=True)


async def main():
    async with compat.connect(server) as client:

        async def list_tool_names():
            return ", ".join(tool.name for tool in (await client.list_tools()).tools)

        async def get_list_count():
            return (await client.read_resource("stats://lists")).contents[0].text

        print_line(f"1. Connected on {client.protocol_version}. The server has v1, v2 and v3; we support >=1,<3.")
        print_line(f"   Offered: {await list_tool_names()}")

        print_line("\n2. A call to the family name goes to v2.")
        result = await client.call_tool("query_users", {"name": "a", "limit": 2})
        print_line(f"   Result: {result.structured_content['result']}")

        print_line("\n3. A hard-coded call to v1 still works, and is logged with its sunset date, file and line.")
        result = await client.call_tool("query_users_v1", {"name": "grace"})
        print_line(f"   Result: {result.structured_content['result']}")

        print_line("\n4. The server gives its tools a ttlMs, so ten more lists are answered from the cache.")
        for _ in range(10):
            await list_tool_names()
        print_line(f"   Lists that reached the server: {await get_list_count()}")

        print_line(
            "\n5. The server adds a tool and says so. That invalidates the cache, and the next list shows the tool."
        )
        await client.call_tool("enable_counting")
        print_line(f"   Offered: {await list_tool_names()}")
        print_line(f"   Lists that reached the server: {await get_list_count()}")


anyio.run(main)
