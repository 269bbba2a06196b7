"""LangChain, with its own `langchain.mcp`.

Usage: MODEL=NAME python with_langchain.py [SERVER_COMMAND...]
"""

import asyncio
import os
import sys
from pathlib import Path

from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from langchain.mcp import MCPAdapter

from mcp_client_compat.integrations.fastmcp import Compat, with_compat

USERS_SERVER = [sys.executable, str(Path(__file__).parents[1] / "users_server.py")]

compat = Compat(tools={"query_users": ">=1,<3"})


async def run(model, command):
    transport = StdioTransport(command[0], command[1:], keep_alive=False)
    async with MCPAdapter(with_compat(transport, compat)) as adapter:
        agent = create_agent(model, await adapter.list_tools())
        state = await agent.ainvoke({"messages": "Find the user ada."})
    return state["messages"][-1].text


if __name__ == "__main__":
    print(asyncio.run(run(os.environ["MODEL"], sys.argv[1:] or USERS_SERVER)))
