"""LlamaIndex. As a script it uses the model in `Settings.llm`.

Usage: python with_llama_index.py [SERVER_COMMAND...]
"""

import asyncio
import sys
from pathlib import Path

from llama_index.core import Settings
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.tools.mcp import McpToolSpec
from mcp import ClientSession, StdioServerParameters, stdio_client

from mcp_client_compat import Compat

USERS_SERVER = [sys.executable, str(Path(__file__).parents[1] / "users_server.py")]

compat = Compat(tools={"query_users": ">=1,<3"})


async def run(model, command):
    async with (
        stdio_client(StdioServerParameters(command=command[0], args=command[1:])) as (read, write),
        ClientSession(read, write) as session,
        compat.wrap(session) as session,
    ):
        await session.initialize()
        agent = FunctionAgent(llm=model, tools=await McpToolSpec(session).to_tool_list_async())
        return str(await agent.run("Find the user ada."))


if __name__ == "__main__":
    print(asyncio.run(run(Settings.llm, sys.argv[1:] or USERS_SERVER)))
