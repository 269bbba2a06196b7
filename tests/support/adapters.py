"""Helpers for the tests of adapters."""

import json

from tests.support.fake_server import FakeServer, make_tool
from tests.support.frontends import format_toml

STRING = {"type": "string"}
INTEGER = {"type": "integer"}


def make_object_schema(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def make_schema_tool(name, /, *required, **properties):
    return make_tool(name) | {"inputSchema": make_object_schema(*required, **properties)}


def get_sent_calls(server):
    return [(call["name"], call.get("arguments")) for call in server.calls]


def write_lock(directory, *tools):
    path = directory / "tools.lock"
    servers = {"scripted": {"tools": {tool["name"]: tool for tool in tools}}}
    path.write_text(json.dumps({"format": 1, "servers": servers}))
    return path


async def check_adapters(run, directory, adapters, old_tools, new_tools, *, status):
    """Run `check` with `adapters`, and return the rule and the path of each change that is not safe."""
    lock_path = write_lock(directory, *old_tools)
    (directory / "mcp-client-compat.toml").write_text(f"adapters = {format_toml(adapters)}")
    output = await run("check", "--json", "--lock", lock_path, server=FakeServer(*new_tools), status=status)
    return [(change["rule"], change["path"]) for change in json.loads(output)["changes"] if change["level"] != "safe"]
