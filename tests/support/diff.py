"""Helpers that run the `diff` command on tool definitions."""

import json
import tempfile
from pathlib import Path

from click.testing import CliRunner

from mcp_client_compat.cli import main
from tests.support.fake_server import make_tool


def run_diff(old, new):
    """Return the changes that `diff --json` reports between the tool lists `old` and `new`."""
    with tempfile.TemporaryDirectory() as directory:
        for name, tools in (("old", old), ("new", new)):
            Path(directory, name).write_text(json.dumps({"tools": tools}))
        result = CliRunner().invoke(
            main, ["diff", "--json", f"{directory}/old", f"{directory}/new"], catch_exceptions=False
        )
    changes = json.loads(result.stdout)["changes"]
    assert result.exit_code == any(change["level"] == "breaking" for change in changes)
    return changes


def diff_rules(old, new):
    """Return the rule id and the path of each change between the tools `old` and `new`."""
    return [(change["rule"], change["path"]) for change in run_diff([old], [new])]


def make_input_tool(schema, **root):
    """Return a tool whose parameter `x` has `schema`. `root` holds further keywords of the input schema."""
    return {"name": "t", "inputSchema": {"type": "object", "properties": {"x": schema}, **root}}


def make_output_tool(schema, **root):
    """Return a tool whose output field `x` has `schema`. `root` holds further keywords of the output schema."""
    return make_tool("t", outputSchema=make_input_tool(schema, **root)["inputSchema"])
