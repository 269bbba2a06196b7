"""An agent that was written for release 1 of the issue tracker: `issues_agent.py RELEASE`."""

import sys
from pathlib import Path

import anyio
from mcp import StdioServerParameters

from mcp_client_compat import Compat

script = str(Path(__file__).with_name("issues_server.py"))
server = StdioServerParameters(command=sys.executable, args=[script, sys.argv[1]])


async def main():
    async with Compat.from_file("mcp-client-compat.toml").connect(server) as client:
        result = await client.call_tool("get_issue", {"number": 7})
        print(result.content[0].text)


anyio.run(main)
