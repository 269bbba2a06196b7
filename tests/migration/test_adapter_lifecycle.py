"""`check` and `lock` while an adapter is in effect."""

import json

import pytest

from tests.support.fake_server import FakeServer, make_tool
from tests.support.frontends import needs_sdk_v2

pytestmark = [needs_sdk_v2, pytest.mark.anyio]

STRING = {"type": "string"}
OLD_TOOLS = [make_tool("click", properties={"ref": STRING}), make_tool("get_issue", properties={"id": STRING})]
NEW_TOOLS = [
    make_tool("click", properties={"target": STRING}),
    make_tool("issue_read", properties={"method": {"enum": ["get"]}, "id": STRING}),
]
SETTINGS = """\
include = [
    "click",
    "get_issue",
]
adapters.click.rename = { ref = "target" }

[adapters.get_issue]
to = "issue_read"
set = { method = "get" }

# get_issue
[[samples]]
tool = "click"
arguments = { ref = "a" }

[servers.other]
include = ["get_issue"]

[servers.scripted]
"""


@pytest.mark.parametrize("relock", [False, True])
async def test_scan_lists_the_lines_that_need_an_adapter(run, tmp_path, relock):
    (tmp_path / "mcp-client-compat.toml").write_text(SETTINGS)
    (tmp_path / "old.md").write_text("Call `click` with `ref`.\nCall get_issue.\n")
    (tmp_path / "new.md").write_text("Call `click` with `target`.\nCall issue_read.\n")
    server = FakeServer(*NEW_TOOLS)
    await run("lock", "--server", "scripted", server=FakeServer(*OLD_TOOLS))
    if relock:
        await run("lock", "--server", "scripted", server=server)
    arguments = ["check", "--server", "scripted", "--scan", "."]
    changes = json.loads(await run(*arguments, "--json", server=server))["changes"]
    assert {
        change["message"]: [f"{location['file']}:{location['line']}" for location in change["places"]]
        for change in changes
        if change["rule"] == "adapter-needed"
    } == {
        "Write 'target' instead of 'ref'.": ["mcp-client-compat.toml:14", "old.md:1"],
        "Call 'issue_read' with method = 'get' instead.": ["mcp-client-compat.toml:3", "old.md:2"],
    }
    assert "old.md:1" in await run(*arguments, server=server)


async def test_scan_lists_nothing_before_an_adapter_takes_effect(run, tmp_path):
    (tmp_path / "mcp-client-compat.toml").write_text(SETTINGS)
    await run("lock", "--server", "scripted", server=FakeServer(*OLD_TOOLS))
    output = await run("check", "--server", "scripted", "--scan", ".", "--json", server=FakeServer(*OLD_TOOLS))
    assert json.loads(output)["changes"] == []


@pytest.mark.parametrize("lock_options", [[], ["--tool", "*"]])
async def test_lock_accepts_a_caution_about_a_target_until_that_changes(run, tmp_path, lock_options):
    def make_server(name, default):
        return FakeServer(make_tool(name, properties={"limit": {"type": "integer", "default": default}}))

    (tmp_path / "mcp-client-compat.toml").write_text('include = ["query"]\n[adapters.query]\nto = "run_query"\n')
    await run("lock", server=make_server("query", 10))
    await run("check", "--fail-on", "caution", server=make_server("run_query", 20), status=1)
    await run("lock", *lock_options, server=make_server("run_query", 20))
    await run("check", "--fail-on", "caution", server=make_server("run_query", 20))
    await run("check", "--fail-on", "caution", server=make_server("run_query", 30), status=1)
