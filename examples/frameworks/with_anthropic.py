"""The Anthropic SDK's tool runner.

Usage: MODEL=NAME python with_anthropic.py [SERVER_COMMAND...]
"""

import asyncio
import os
import sys
from pathlib import Path

from anthropic import AsyncAnthropic
from anthropic.lib.tools.mcp import async_mcp_tool
from mcp import ClientSession, StdioServerParameters, stdio_client

from mcp_client_compat import Compat

USERS_SERVER = [sys.executable, str(Path(__file__).parents[1] / "users_server.py")]

compat = Compat(tools={"query_users": ">=1,<3"})


async def run(client, model, command):
    async with (
        stdio_client(StdioServerParameters(command=command[0], args=command[1:])) as (read, write),
        ClientSession(read, write) as session,
        compat.wrap(session) as session,
    ):
        await session.initialize()
        tools = [async_mcp_tool(tool, session) for tool in (await session.list_tools()).tools]
        messages = [{"role": "user", "content": "Find the user ada."}]
        runner = client.beta.messages.tool_runner(model=model, max_tokens=1000, tools=tools, messages=messages)
        answer = await runner.until_done()
    return answer.content[-1].text


if __name__ == "__main__":
    print(asyncio.run(run(AsyncAnthropic(), os.environ["MODEL"], sys.argv[1:] or USERS_SERVER)))
