"""`upgrade` on a published server, and the workflow in its docs."""

import json
import os
import subprocess
import sys

from mcp_client_compat._tooling.releases.registry import get_installer_variables
from tests.interop.installs import NO_TELEMETRY
from tests.support.docs import find_code_blocks

PACKAGE, OLD_VERSION = "@modelcontextprotocol/server-everything", "2025.9.25"
AGENT = """
import anyio
from mcp_client_compat import CompatGroup

async def main():
    async with CompatGroup.from_file("mcp.json", config="mcp-client-compat.toml", timeout=300) as group:
        result = await group.call_tool("everything__annotatedMessage", {"messageType": "success"})
        print(result.content[0].text)

anyio.run(main)
"""


def test_an_unchanged_agent_runs_after_the_pin_moves_past_a_breaking_release(tmp_path):
    def run_python(*arguments):
        environment = os.environ | NO_TELEMETRY
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True).stdout

    entry = {"command": "npx", "args": ["-y", f"{PACKAGE}@{OLD_VERSION}"]}
    entry["env"] = get_installer_variables() | NO_TELEMETRY
    (host_file := tmp_path / "mcp.json").write_text(old_text := json.dumps({"mcpServers": {"everything": entry}}))
    (settings_file := tmp_path / "mcp-client-compat.toml").touch()
    (tmp_path / "agent.py").write_text(AGENT)
    assert run_python("agent.py") == "Operation completed successfully\n"
    run_python("-m", "mcp_client_compat", "lock", "mcp.json")

    options = ["--scan", "agent.py", "--only-used", "--json", "--write"]
    (server,) = json.loads(run_python("-m", "mcp_client_compat", "upgrade", *options, "mcp.json"))["servers"]
    assert (server["verdict"], server["first_breaking"]) == ("needs_adapters", "2026.1.14")
    assert host_file.read_text() == old_text.replace(OLD_VERSION, server["latest"])
    assert run_python("agent.py") == "Operation completed successfully\n"

    settings_file.write_text("")
    assert "successfully" not in run_python("agent.py")


def test_actionlint_accepts_the_workflow(tmp_path):
    (workflow := tmp_path / "upgrade.yml").write_text(find_code_blocks("docs/upgrade.md", "yaml")[0])
    process = subprocess.run(["actionlint", workflow], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
