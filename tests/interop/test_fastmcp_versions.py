"""FastMCP's own versions, on a real FastMCP server."""

from pathlib import Path

import anyio
import pytest

from tests.interop.installs import install_python, isolate_network
from tests.support.frontends import COMMAND

pytestmark = pytest.mark.anyio


def get_server_command(version_count):
    script = Path(__file__).with_name("versioned_fastmcp.py")
    return isolate_network(
        [
            "env",
            "FASTMCP_CHECK_FOR_UPDATES=off",
            str(install_python("fastmcp==4.2.12")),
            str(script),
            str(version_count),
        ]
    )


async def test_the_newest_version_is_offered_and_called(connect_client):
    async with connect_client(get_server_command(2), tools={"add": "*"}) as agent:
        assert await agent.list_tool_names() == ["add"]
        assert (await agent.call("add", {"numbers": [1, 2]}))["structuredContent"] == {"sum": "3"}


async def test_a_pinned_older_version_is_hidden_and_not_held_to_the_newest_schema(connect_client):
    async with connect_client(get_server_command(2), tools={"add": 1}) as agent:
        assert await agent.list_tool_names() == []
        assert (await agent.call("add", {"x": 1, "y": 2}))["structuredContent"] == {"result": 3}


async def test_a_pinned_older_version_is_offered_with_its_locked_schema(connect_client, tmp_path):
    await anyio.run_process([*COMMAND, "lock", "-o", str(tmp_path / "a.lock"), "--", *get_server_command(1)])
    async with connect_client(get_server_command(2), tools={"add": 1}, lock=tmp_path / "a.lock") as agent:
        assert [list(tool["inputSchema"]["properties"]) for tool in await agent.list_tools()] == [["x", "y"]]
        assert (await agent.call("add", {"x": 1, "y": 2}))["structuredContent"] == {"result": 3}
        assert not agent.get_events("contract_changed")
