"""The Claude Agent SDK, through the proxy.

Usage: MODEL=NAME python with_claude_agent_sdk.py [SERVER_COMMAND...]
"""

import asyncio
import os
import sys
from pathlib import Path

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

USERS_SERVER = [sys.executable, str(Path(__file__).parents[1] / "users_server.py")]
SETTINGS = Path(__file__).with_name("mcp-client-compat.toml")


def build_options(model, command):
    proxy_args = ["proxy", "--config", str(SETTINGS), "--", *command]
    return ClaudeAgentOptions(
        model=model,
        mcp_servers={"users": {"type": "stdio", "command": "mcp-client-compat", "args": proxy_args}},
        allowed_tools=["mcp__users__query_users_v2"],
    )


async def run(model, command):
    async for message in query(prompt="Find the user ada.", options=build_options(model, command)):
        if isinstance(message, ResultMessage):
            print(message.result)


if __name__ == "__main__":
    asyncio.run(run(os.environ["MODEL"], sys.argv[1:] or USERS_SERVER))
