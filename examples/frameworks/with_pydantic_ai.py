"""Pydantic AI.

Usage: MODEL=NAME python with_pydantic_ai.py [SERVER_COMMAND...]
"""

import asyncio
import os
import sys
from pathlib import Path

from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

from mcp_client_compat.integrations.fastmcp import Compat, with_compat

USERS_SERVER = [sys.executable, str(Path(__file__).parents[1] / "users_server.py")]

compat = Compat(tools={"query_users": ">=1,<3"})


async def run(model, command):
    transport = StdioTransport(command[0], command[1:], keep_alive=False)
    toolset = MCPToolset(with_compat(transport, compat))
    result = await Agent(model, toolsets=[toolset]).run("Find the user ada.")
    return result.output


if __name__ == "__main__":
    print(asyncio.run(run(os.environ["MODEL"], sys.argv[1:] or USERS_SERVER)))
