"""Machine-readable outputs keep their keys and values.

Several public keys come from private field names, so a rename can change them. After an intended change, run this file
with UPDATE_GOLDEN=1 and review the diff of `tests/stored/golden/`.
"""

import json
import os
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from mcp_client_compat import Adapter
from tests.support.fake_server import FakeServer, make_tool
from tests.support.frontends import ROOT, ClientFactory, needs_sdk_v2
from tests.support.http_server import FakeHTTPServer

pytestmark = [pytest.mark.anyio, needs_sdk_v2]

# Prose, and values that depend on the current date or on a line number. Only their presence is compared.
MASKED_KEYS = {"message", "reason", "error", "days_left", "caller", "callers"}
NUMBER = {"number": {"type": "integer"}}
OLD_TOOLS = [
    make_tool("get_issue", "Get an issue.", NUMBER),
    make_tool("get_issue_comments", "Get the comments of an issue.", NUMBER),
    make_tool("search", "Search for issues.", {"per_page": {"type": "integer"}, "limit": {"type": "integer"}}),
    make_tool("export_v1", "Export."),
    make_tool("purge", "Empty the recycle bin.", {"days": {"type": "integer"}}),
]
NEW_TOOLS = [
    make_tool("issue_read", "Read an issue.", {"method": {"enum": ["get", "get_comments"]}, **NUMBER}),
    make_tool(
        "search", "Search for issues.", {"perPage": {"type": "integer"}, "limit": {"type": "integer", "maximum": 9}}
    ),
    make_tool("export_v1", "Deprecated: use export_v2. It will be removed on 2099-06-01."),
    make_tool("export_v2", "Export."),
    make_tool("export_v3", "Export."),
]


def mask_unstable_values(value):
    if isinstance(value, dict):
        return {
            mask_unstable_values(key): "*" if key in MASKED_KEYS else mask_unstable_values(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [mask_unstable_values(item) for item in value]
    if isinstance(value, str):
        year = datetime.now(UTC).year
        return re.sub(rf"({year}|{year - 1})-\d\d-\d\d", "DATE", value)
    return value


def assert_matches_golden(name, actual):
    path, actual = ROOT / f"tests/stored/golden/{name}.json", mask_unstable_values(actual)
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(json.dumps(actual, indent=2) + "\n")
    assert actual == json.loads(path.read_text())


@pytest.fixture
async def locked_project(run, tmp_path):
    (tmp_path / "agent.py").write_text('call("get_issue")\ncall("search", per_page=5)\ncall("export_v1")\n')
    (tmp_path / "mcp-client-compat.toml").write_text('tools.export = "<3"\nadapters.absent.to = "missing"\n')
    await run("lock", server=FakeServer(*OLD_TOOLS, instructions="Be brief."))
    return tmp_path


async def test_lock(locked_project):
    assert_matches_golden("lock", json.loads((locked_project / "mcp-client-compat.lock").read_text()))


@pytest.mark.parametrize(("command", "status"), [("inspect", 0), ("check", 1)])
async def test_server_command(run, locked_project, command, status):
    output = await run(command, "--json", "--scan", "agent.py", server=FakeServer(*NEW_TOOLS), status=status)
    assert_matches_golden(command, json.loads(output))


async def test_inspect_with_failed_server(run, tmp_path):
    async with FakeServer("search").serve_as_command() as command:
        servers = {"up": {"command": command[0], "args": command[1:]}, "down": {"command": "./missing"}}
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        assert_matches_golden("inspect-failure", json.loads(await run("inspect", "--json", "mcp.json")))


async def test_diff(run, locked_project):
    await run("lock", "--output", "new.lock", server=FakeServer(*NEW_TOOLS))
    output = await run("diff", "--json", "mcp-client-compat.lock", "new.lock", status=1)
    assert_matches_golden("diff", json.loads(output))


async def test_eval(run, tmp_path):
    def reply(path, headers, request):
        name = "other" if "Vague." in str(request) else "get_issue"
        call = {"id": "1", "type": "function", "function": {"name": name, "arguments": '{"number": 1}'}}
        return 200, {}, {"choices": [{"message": {"role": "assistant", "tool_calls": [call]}}]}

    for name, description in (("old", "Get an issue."), ("new", "Vague.")):
        (tmp_path / name).write_text(json.dumps({"tools": [make_tool("get_issue", description, NUMBER)]}))
    cases = [{"prompt": f"Prompt {index}", "tool": "get_issue", "arguments": {"number": 1}} for index in range(6)]
    (tmp_path / "cases").write_text("\n".join(map(json.dumps, cases)))
    with FakeHTTPServer().serve() as endpoint:
        endpoint.intercept = reply
        options = ["--cases", "cases", "--model", "m", "--base-url", endpoint.url]
        output = json.loads(await run("eval", "--json", *options, "old", "new", status=1))
    for case in output["flipped"]:
        case["changes"] = len(case["changes"])
    assert_matches_golden("eval", output)


async def test_events_usage_schema_and_report(run, locked_project):
    usage_path = locked_project / "usage.db"
    settings = {
        "tools": {"export": "<3", "unknown": "*"},
        "adapters": {"get_issue": Adapter(to="issue_read", set={"method": "get"}), "absent": Adapter(to="missing")},
        "lock": locked_project / "mcp-client-compat.lock",
        "usage": usage_path,
    }
    async with ClientFactory("connect")(FakeServer(*NEW_TOOLS, {"name": 7}), **settings) as agent:
        await agent.list_tools()
        await agent.call("get_issue", {"number": 1, "method": "get_comments"})
        await agent.call("get_issue_comments", {"number": 1})
        await agent.call("search", {"per_page": 5})
        await agent.call("export_v1")
    events = [
        mask_unstable_values({**event.as_dict(), "log_level": event.log_level}) for event in agent.recorded_events
    ]
    assert_matches_golden("events", sorted(events, key=json.dumps))

    with closing(sqlite3.connect(usage_path)) as database:
        schema = database.execute("SELECT sql FROM sqlite_master ORDER BY name").fetchall()
        header = [database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")]
    assert_matches_golden("usage-schema", [header, schema])
    assert_matches_golden("report", json.loads(await run("report", "--json", "--usage", usage_path)))
