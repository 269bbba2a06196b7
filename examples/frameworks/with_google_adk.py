"""Google's Agent Development Kit, through the proxy. Events are appended to `events.jsonl`.

Usage: MODEL=NAME python with_google_adk.py [SERVER_COMMAND...]
"""

import asyncio
import os
import sys
from pathlib import Path

from google.adk.agents import LlmAgent
from google.adk.runners import InMemoryRunner
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from mcp import StdioServerParameters

USERS_SERVER = [sys.executable, str(Path(__file__).parents[1] / "users_server.py")]
SETTINGS = Path(__file__).with_name("mcp-client-compat.toml")
LOG = "events.jsonl"


async def run(model, command):
    command = ["mcp-client-compat", "proxy", "--config", str(SETTINGS), "--log-file", LOG, "--", *command]
    server = StdioServerParameters(command=command[0], args=command[1:])
    toolset = McpToolset(connection_params=StdioConnectionParams(server_params=server, timeout=30))
    async with InMemoryRunner(LlmAgent(name="assistant", model=model, tools=[toolset])) as runner:
        events = await runner.run_debug("Find the user ada.", quiet=True)
    return events[-1].content.parts[0].text


if __name__ == "__main__":
    print(asyncio.run(run(os.environ["MODEL"], sys.argv[1:] or USERS_SERVER)))
