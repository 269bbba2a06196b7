"""The parts of the docs that need published software."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from tests.interop.installs import NO_TELEMETRY, install_python, isolate_network
from tests.support.docs import find_code_blocks
from tests.support.frontends import ROOT

SEARCH_PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
TUTORIAL_FILE_BY_LANGUAGE = {"json": "mcp.json", "python": "agent.py", "toml": "mcp-client-compat.toml"}
GIT_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.com",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.com",
}
# Prints the command line with which the SDK would start its CLI. The CLI is not started, so no model is called.
PRINT_CLAUDE_COMMAND = """
import json, sys
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport
from claude_agent_sdk.types import McpStdioServerConfig
from pydantic import TypeAdapter
from with_claude_agent_sdk import build_options

options = build_options("unused", sys.argv[1:])
TypeAdapter(McpStdioServerConfig).validate_python(options.mcp_servers["users"], extra="forbid")
options.cli_path = "claude"
print(json.dumps(SubprocessCLITransport("unused", options)._build_command()))
"""


def test_the_tutorial_prints_what_it_shows(tmp_path):
    page, output = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), ""
    environment = os.environ | NO_TELEMETRY | GIT_ENVIRONMENT | {"PATH": SEARCH_PATH}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```$", page, re.DOTALL | re.MULTILINE):
        if language == "sh":
            output = subprocess.check_output(["bash", "-ec", code], cwd=tmp_path, env=environment, text=True)
        elif language == "text":
            for excerpt in code.split("…\n"):
                assert excerpt in output
        else:
            (tmp_path / TUTORIAL_FILE_BY_LANGUAGE[language]).write_text(code)
    assert "@2025.9.25" not in (tmp_path / "mcp.json").read_text()
    locked_server = json.loads((tmp_path / "mcp-client-compat.lock").read_text())["servers"]["everything"]
    assert {"annotatedMessage", "get-annotated-message"} <= set(locked_server["tools"])


@pytest.mark.anyio
async def test_the_command_configured_for_the_claude_agent_sdk_serves_the_allowed_tool():
    python = install_python("claude-agent-sdk==0.2.207")
    command = [python, "-B", "-c", PRINT_CLAUDE_COMMAND, sys.executable, ROOT / "examples/users_server.py"]
    process = await anyio.run_process(isolate_network(command), cwd=ROOT / "examples/frameworks", stderr=None)
    arguments = json.loads(process.stdout)
    server = json.loads(get_option_value(arguments, "--mcp-config"))["mcpServers"]["users"]
    tool_name = get_option_value(arguments, "--allowedTools").removeprefix("mcp__users__")

    parameters = StdioServerParameters(command=server["command"], args=server["args"], env={"PATH": SEARCH_PATH})
    async with stdio_client(parameters) as streams, ClientSession(*streams) as session:
        await session.initialize()
        assert [tool.name for tool in (await session.list_tools()).tools] == ["enable_counting", tool_name]
        assert not (await session.call_tool(tool_name, {"name": "ada"})).is_error


def get_option_value(arguments, option):
    """Return the value of `option`, given as either `--option value` or `--option=value`."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument(option, dest="value", required=True)
    return parser.parse_known_args(arguments)[0].value


def test_actionlint_accepts_the_workflow(tmp_path):
    (workflow := tmp_path / "contracts.yml").write_text(find_code_blocks("docs/lock.md", "yaml")[0])
    process = subprocess.run(["actionlint", workflow], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
