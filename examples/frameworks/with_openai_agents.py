"""The OpenAI Agents SDK.

Usage: MODEL=NAME python with_openai_agents.py [SERVER_COMMAND...]
"""

import asyncio
import os
import sys
from pathlib import Path

from agents import Agent, Runner
from agents.mcp import MCPServerStdio

from mcp_client_compat.integrations.openai_agents import Compat, with_compat

USERS_SERVER = [sys.executable, str(Path(__file__).parents[1] / "users_server.py")]

compat = Compat(tools={"query_users": ">=1,<3"})


async def run(model, command):
    server = MCPServerStdio({"command": command[0], "args": command[1:]})
    async with with_compat(server, compat):
        agent = Agent(name="assistant", model=model, mcp_servers=[server])
        result = await Runner.run(agent, "Find the user ada.", max_turns=20)
    return result.final_output


if __name__ == "__main__":
    print(asyncio.run(run(os.environ["MODEL"], sys.argv[1:] or USERS_SERVER)))
