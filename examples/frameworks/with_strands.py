"""Strands Agents.

Usage: MODEL=NAME python with_strands.py [SERVER_COMMAND...]
"""

import os
import sys
from pathlib import Path

from mcp import StdioServerParameters, stdio_client
from strands import Agent
from strands.tools.mcp import MCPClient

from mcp_client_compat import Compat

USERS_SERVER = [sys.executable, str(Path(__file__).parents[1] / "users_server.py")]

compat = Compat(tools={"query_users": ">=1,<3"})


def run(model, command):
    server = StdioServerParameters(command=command[0], args=command[1:])
    client = MCPClient(lambda: compat.transport(lambda: stdio_client(server)))
    agent = Agent(model=model, tools=[client], callback_handler=None)
    try:
        return str(agent("Find the user ada."))
    finally:
        agent.cleanup()


if __name__ == "__main__":
    print(run(os.environ["MODEL"], sys.argv[1:] or USERS_SERVER))
