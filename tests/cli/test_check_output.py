"""The outcome line, the sections and the sample coverage that `check` prints."""

import json

import pytest

from tests.support.fake_server import FakeServer, make_read_only_tool, make_result_handler, make_text_result, make_tool
from tests.support.frontends import ClientFactory, needs_sdk_v2

pytestmark = [pytest.mark.anyio, needs_sdk_v2]
STRING = {"type": "string"}


@pytest.fixture
def settings_path(tmp_path):
    return tmp_path / "mcp-client-compat.toml"


@pytest.mark.parametrize("format_options", [[], ["--markdown"]])
async def test_unused_breaking_changes_are_separate_from_failures(run, tmp_path, format_options):
    await run("lock", server=FakeServer("kept_tool", "get_issue", "purge_cache"))
    options = ["--scan", "prompt.md", "--only-used", *format_options]
    (tmp_path / "prompt.md").write_text("kept_tool")
    output = await run("check", *options, server=FakeServer("kept_tool"))
    assert output.splitlines()[0].endswith("Check passed.")
    assert "2 incompatible but unused." in output
    assert [word for word in ("breaking", "broken", "fails") if word in output.lower()] == []

    (tmp_path / "prompt.md").write_text("purge_cache")
    output = await run("check", *options, server=FakeServer("kept_tool"), status=1)
    assert output.splitlines()[0].endswith("Check failed on 1 change.")
    indexes = [output.index(text) for text in ("Fails the check", "purge_cache", "does not fail", "get_issue")]
    assert indexes == sorted(indexes)


async def test_the_outcome_is_incomplete_if_a_server_cannot_be_listed(run, tmp_path):
    async with FakeServer("search").serve_as_command() as command:
        servers = {name: {"command": command[0], "args": command[1:]} for name in ("up", "down")}
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        await run("lock", "mcp.json")
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers | {"down": {"command": "./missing"}}}))
        output = await run("check", "mcp.json", status=2, stderr=False)
    assert output.startswith("Check incomplete: 1 server could not be listed.")


async def test_adapted_changes_are_counted_separately(run, settings_path):
    await run("lock", server=FakeServer("get_issue"))
    settings_path.write_text('adapters.get_issue.to = "read_issue"')
    assert "scripted: 1 handled by adapters" in await run("check", server=FakeServer("read_issue"))


async def test_all_and_json_have_the_complete_instructions(run):
    old_text = "Unchanged.\n" + "one two three " * 200 + "\nAccess mode: Read-write"
    new_text = "Unchanged.\n" + "one 2 three " * 200 + "\nAccess mode: Read-only"
    await run("lock", server=FakeServer("search", instructions=old_text))
    async with FakeServer("search", instructions=new_text).serve_as_command() as command:
        assert "(--all shows details)" in await run("check", "--", *command)
        for format_options in ([], ["--markdown"]):
            output = await run("check", "--all", *format_options, "--", *command)
            assert ("+ Access mode: Read-only" in output, "Unchanged." in output) == (True, False)
        (change,) = json.loads(await run("check", "--json", "--", *command))["changes"]
    assert (change["old_text"], change["new_text"]) == (old_text, new_text)


async def test_a_renamed_tool_shows_its_renamed_argument(run):
    await run("lock", server=FakeServer(make_tool("getIssue", "Get an issue.", {"issueId": STRING})))
    server = FakeServer(make_tool("get_issue", "Get an issue.", {"issue_id": STRING}))
    for format_options in ([], ["--json"], ["--markdown"]):
        assert "Renamed argument: 'issueId' to 'issue_id'." in await run(
            "check", *format_options, server=server, status=1
        )


async def test_a_passing_check_counts_unsampled_tools_and_prints_a_valid_sample(run, tmp_path, settings_path):
    server = FakeServer(make_read_only_tool("get_issue"), "close_issue", "purge_cache")
    server.handlers["tools/call"] = make_result_handler(make_text_result("{}"))
    (tmp_path / "prompt.md").write_text("get_issue, close_issue")
    async with server.serve_as_command() as command:
        await run("lock", "--", *command)
        assert "3 tools had no sample" in await run("check", "--json", "--", *command, stderr=True)
        output = await run("check", "--scan", "prompt.md", "--", *command)
        assert "2 tools in use had no sample" in output
        settings_path.write_text(output[output.index("[[samples]]") :])
        await run("lock", "--", *command)
        output = await run("check", "--scan", "prompt.md", "--markdown", "--", *command)
        assert ("1 tool in use had no sample" in output, "[[samples]]" in output) == (True, False)
        assert "3 tools had no sample" in await run("check", "--no-samples", "--", *command)


async def test_a_sample_finding_is_in_every_format_with_its_location(run, tmp_path, settings_path):
    server = FakeServer(make_read_only_tool("get_issue"))
    settings_path.write_text('[[samples]]\ntool = "get_issue"')
    (tmp_path / "agent.py").write_text('issue = call("get_issue")\nprint(issue["title"])')
    async with server.serve_as_command() as command:
        server.handlers["tools/call"] = make_result_handler(make_text_result('{"id": 1, "title": "a"}'))
        await run("lock", "--", *command)
        server.handlers["tools/call"] = make_result_handler(make_text_result('{"id": 1}'))
        for option, location in {
            "--all": "py:2",
            "--markdown": "py:2",
            "--json": 'line": 2',
            "--github": "=2,",
        }.items():
            output = await run("check", "--scan", "agent.py", option, "--", *command, status=1)
            assert ("'title' is no longer in the result" in output, location in output) == (True, True)


async def test_annotation_paths_are_relative_to_the_github_workspace(run, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path.parent))
    (tmp_path / "agent.py").write_text('call("get_issue")')
    await run("lock", server=FakeServer("get_issue"))
    output = await run("check", "--scan", ".", "--github", server=FakeServer(), status=1)
    assert f"::error file={tmp_path.name}/agent.py,line=1," in output


async def test_a_top_level_tools_key_may_match_an_unlocked_server(run, tmp_path, settings_path):
    async with FakeServer("search").serve_as_command() as command:
        servers = {name: {"command": command[0], "args": command[1:]} for name in "ab"}
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        await run("lock", "--server", "a", "mcp.json")
        for prefix, status in (("", 0), ("servers.a.", 1)):
            settings_path.write_text(f'{prefix}tools.export = "<3"')
            await run("check", "--server", "a", "mcp.json", status=status)
        settings_path.write_text('tools.export = "<3"')
        await run("lock", "mcp.json")
        await run("check", "mcp.json", status=1)
        settings_path.write_text('tools."docs://guide" = "<3"')  # It may be a resource of `b`, which is never locked.
        await run("check", "--server", "a", "mcp.json")


async def test_a_required_default_affects_the_recorded_calls_that_omit_it(run, tmp_path):
    tool = make_tool("search", properties={"sort": {**STRING, "default": "date"}})
    await run("lock", server=FakeServer(tool))
    async with ClientFactory("connect")(FakeServer(tool), usage=tmp_path / "usage.db") as agent:
        for arguments in ({}, {}, {"sort": "name"}):
            await agent.call("search", arguments)
    tool["inputSchema"]["required"] = ["sort"]
    (change,) = json.loads(await run("check", "--json", "--usage", "usage.db", server=FakeServer(tool)))["changes"]
    assert (change["rule"], change["calls"]) == ("input-required-with-default", 2)


@pytest.mark.parametrize("keywords", [{"type": "object", "default": "x"}, {"type": "object", "examples": ["x"]}])
async def test_the_suggested_sample_has_a_table_of_arguments_for_any_root_schema(run, keywords):
    schema = {"properties": {"query": STRING}, "required": ["query"], **keywords}
    server = FakeServer(make_read_only_tool("search", inputSchema=schema))
    await run("lock", server=server)
    assert 'arguments = {query = "<query>"}' in await run("check", server=server)
