"""LangChain, with langchain-mcp-adapters.

That package needs mcp 1 and `users_server.py` needs mcp 2, so start the server with another environment's Python.

Usage: MODEL=NAME python with_langchain_mcp_adapters.py SERVER_COMMAND...
"""

import asyncio
import os
import sys

from langchain.agents import create_agent
from langchain_mcp_adapters.tools import load_mcp_tools
from mcp import ClientSession, StdioServerParameters, stdio_client

from mcp_client_compat import Compat

compat = Compat(tools={"query_users": ">=1,<3"})


async def run(model, command):
    async with (
        stdio_client(StdioServerParameters(command=command[0], args=command[1:])) as (read, write),
        ClientSession(read, write) as session,
        compat.wrap(session) as session,
    ):
        await session.initialize()
        agent = create_agent(model, await load_mcp_tools(session))
        state = await agent.ainvoke({"messages": "Find the user ada."})
    return state["messages"][-1].text


if __name__ == "__main__":
    print(asyncio.run(run(os.environ["MODEL"], sys.argv[1:] or sys.exit(__doc__))))
