"""The output and exit status of `check` and `diff`, and the locations that `--scan` finds."""

import json
import shutil

import pytest

from tests.support.fake_server import FakeServer, make_error_handler, make_result_handler, make_tool
from tests.support.frontends import ROOT, ClientFactory, needs_sdk_v2

pytestmark = [pytest.mark.anyio, needs_sdk_v2]
STRING = {"type": "string"}


@pytest.fixture
def diff_tools(run, tmp_path):
    async def run_diff(old, new, *options, status=0):
        for name, tools in (("old.json", old), ("new.json", new)):
            (tmp_path / name).write_text(json.dumps({"tools": tools}))
        return await run("diff", "old.json", "new.json", *options, status=status)

    return run_diff


def parse_rules(output):
    return {(change["tool"], change["rule"], change["level"]) for change in json.loads(output)["changes"]}


async def test_shared_changes_are_grouped_safe_changes_need_all_and_lines_fit_100_columns(diff_tools):
    names = [f"browser_action_number_{number}" for number in range(9)]
    old = [make_tool(name, properties={"pageId": STRING}) for name in names]
    new = [*(make_tool(name, properties={"page_id": STRING}) for name in names), make_tool("brand_new")]
    output = await diff_tools(old, new, status=1)
    assert output.startswith("Check failed on 9 changes.\n9 failing, 1 safe.")
    assert (output.count("'page_id'"), "In 9 tools" in output, "brand_new" in output) == (1, True, False)
    assert max(map(len, output.splitlines())) <= 100
    assert "brand_new" in await diff_tools(old, new, "--all", status=1)
    assert "<details open>" in await diff_tools(old, new, "--markdown", status=1)


async def test_description_change_shows_a_word_diff_and_fails_only_with_fail_on_caution(diff_tools, tmp_path):
    old, new = [make_tool("a", "Reads a file.")], [make_tool("a", "Deletes a file."), make_tool("a", "A duplicate.")]
    for format_options in ([], ["--json"]):
        assert "[-Reads-]{+Deletes+}" in await diff_tools(old, new, *format_options)
    await diff_tools(old, new, "--fail-on", "caution", status=1)
    (tmp_path / "mcp-client-compat.toml").write_text('levels.description-changed = "ignore"')
    assert parse_rules(await diff_tools(old, new, "--fail-on", "caution", "--json")) == set()


async def test_fail_on_deprecated_includes_existing_notices(diff_tools):
    tools = [make_tool("a", "Deprecated: use b."), make_tool("b")]
    await diff_tools(tools, tools)
    await diff_tools(tools, tools, "--fail-on", "deprecated", status=1)


@pytest.mark.parametrize(
    ("old", "new", "required", "rule"),
    [
        ({"type": ["string", "null"], "default": None}, {**STRING, "default": None}, [], "input-null-unlisted"),
        ({**STRING, "default": "x"}, {**STRING, "default": "x"}, ["q"], "input-required-with-default"),
        ({"type": "object"}, {"type": "object", "properties": {}, "additionalProperties": False}, [], "input-closed"),
    ],
)
async def test_schema_generator_artifacts_have_level_caution(diff_tools, old, new, required, rule):
    new_tool = make_tool("a", properties={"q": new})
    new_tool["inputSchema"]["required"] = required
    assert parse_rules(await diff_tools([make_tool("a", properties={"q": old})], [new_tool], "--json")) == {
        ("a", rule, "caution")
    }


def make_server_with_prompts(prompts, templates, instructions):
    capabilities = {"tools": {}, "prompts": {}, "resources": {}}
    server = FakeServer(
        make_tool("search", properties={"q": STRING}), capabilities=capabilities, instructions=instructions
    )
    server.handlers["prompts/list"] = make_result_handler({"prompts": prompts})
    server.handlers["resources/templates/list"] = make_result_handler({"resourceTemplates": templates})
    return server


async def test_prompts_templates_and_instructions_are_locked_from_format_2_on(run, tmp_path):
    changed_server = make_server_with_prompts(
        [{"name": "review", "arguments": [{"name": "file", "required": True}]}], [], "Be loud."
    )
    shutil.copy(ROOT / "tests/stored/format-2.lock", tmp_path / "mcp-client-compat.lock")
    assert parse_rules(await run("check", "--json", server=changed_server, status=1)) == {
        ("review", "prompt-argument-required", "breaking"),
        ("notes://{id}", "template-removed", "breaking"),
        ("", "instructions-changed", "caution"),
    }
    (tmp_path / "agent.py").write_text('read(f"notes://{7}")')
    assert "Named at agent.py:1" in await run("check", "--scan", ".", "--only-used", server=changed_server, status=1)
    await run(
        "lock",
        server=make_server_with_prompts(
            [{"name": "review"}], [{"name": "note", "uriTemplate": "notes://{id}"}], "Be brief."
        ),
    )
    assert (tmp_path / "mcp-client-compat.lock").read_text() == (
        ROOT / "tests/stored/format-2.lock"
    ).read_text().replace('"format": 2', '"format": 3')

    shutil.copy(ROOT / "tests/stored/format-1.lock", tmp_path / "mcp-client-compat.lock")
    changes = parse_rules(await run("check", "--json", server=changed_server))
    assert not [rule for _, rule, _ in changes if rule.startswith(("prompt", "template", "instructions"))]


async def test_lock_accepts_one_tool_and_check_reports_a_removed_server(run, tmp_path):
    server = FakeServer(make_tool("a", properties={"q": STRING}), make_tool("b", properties={"q": STRING}))
    async with server.serve_as_command() as command:
        entry = {"command": command[0], "args": command[1:]}
        host_file = tmp_path / "mcp.json"
        host_file.write_text(json.dumps({"mcpServers": {"one": entry}}))
        await run("lock", "mcp.json")
        server.tools = [make_tool("a"), make_tool("b")]
        await run("lock", "--tool", "a", "mcp.json")
        assert parse_rules(await run("check", "--json", "mcp.json", status=1)) == {("b", "input-removed", "breaking")}
        host_file.write_text(json.dumps({"mcpServers": {"two": entry}}))
        await run("lock", "mcp.json")
        assert parse_rules(await run("check", "--json", "mcp.json", status=1)) == {("", "server-removed", "breaking")}
        await run("lock", "--prune", "mcp.json")
        await run("check", "mcp.json")


async def test_scan_matches_whole_names_in_text_files_that_git_does_not_ignore(run, tmp_path):
    files = {
        "prompt.md": "Call get_issue first.\nNot get_issue_x, nor test_get_issue.\nThen search around.\nUse `search`.",
        "allow.json": '["mcp__github__get_issue",\n"mcp__github__search"]',
        "book.ipynb": json.dumps({"source": "first\nget_issue"}),
        "agent.py": 'ref = 1\n\n\n\ncall("browser_click",\n    {"ref": ref})\nre.search(a, b)',
        ".gitignore": "build/\n",
        "build/copy.md": "get_issue",
        "image.png": "\0get_issue",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    await run("lock", server=FakeServer("get_issue", "search", make_tool("browser_click", properties={"ref": STRING})))
    output = json.loads(await run("check", "--scan", ".", "--json", server=FakeServer("browser_click"), status=1))
    assert {
        change["tool"]: [f"{location['file']}:{location['line']}" for location in change["places"]]
        for change in output["changes"]
    } == {
        "get_issue": ["allow.json:1", "book.ipynb:1", "prompt.md:1"],
        "search": ["allow.json:2", "prompt.md:4"],
        "browser_click": ["agent.py:6"],
    }
    annotations = await run("check", "--scan", "agent.py", "--github", server=FakeServer("browser_click"), status=1)
    assert "\n::error file=agent.py,line=6," in annotations


async def test_failed_prompt_listing_preserves_the_lock_and_prints_a_warning(run, tmp_path):
    await run("lock", server=(server := make_server_with_prompts([{"name": "review"}], [], "")))
    before = (tmp_path / "mcp-client-compat.lock").read_text()
    server.handlers["prompts/list"] = make_error_handler(-32603, "Busy.")
    await run("lock", server=server)
    assert (tmp_path / "mcp-client-compat.lock").read_text() == before
    assert "could not list its prompts" in await run("check", server=server, stderr=True)


async def test_server_does_not_match_the_lock_entry_of_a_sibling(run, tmp_path):
    async with FakeServer("search").serve_as_command() as command:
        servers = {name: {"command": command[0], "args": command[1:]} for name in "ab"}
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        await run("lock", "--server", "a", "mcp.json")
        assert "has no server 'b'" in await run("lock", "--server", "b", "--tool", "search", "mcp.json", status=2)


async def test_scan_counts_an_adapter_name_in_a_utf_16_file_as_a_use(run, tmp_path):
    await run("lock", server=(server := FakeServer(make_tool("issue_read", "Deprecated. Removed on 2020-01-01."))))
    (tmp_path / "mcp-client-compat.toml").write_text('adapters.get_issue.to = "issue_read"')
    (tmp_path / "prompt.txt").write_text("Use get_issue.", encoding="utf-16")
    assert "prompt.txt:1" in await run("check", "--scan", ".", "--only-used", "--within", 1, server=server, status=1)


async def test_only_used_fails_only_on_referenced_tools(run, tmp_path):
    await run("lock", server=FakeServer("kept_tool", "get_issue"))
    assert "--scan or --usage" in await run("check", "--only-used", server=FakeServer("kept_tool"), status=2)
    for content, status in (("kept_tool", 0), ("get_issue", 1)):
        (tmp_path / "prompt.md").write_text(content)
        await run("check", "--only-used", "--scan", ".", server=FakeServer("kept_tool"), status=status)
    (tmp_path / "prompt.md").unlink()
    assert "No use of scripted" in await run("check", "--only-used", "--scan", ".", server=FakeServer(), stderr=True)


async def test_scan_matches_an_unquoted_yaml_item(run, tmp_path):
    matching = [
        "  - query",
        "- query  # Read-only.",
        "allow: [fetch, query]",
        "- tool: query",
        "allowed-tools: a, query",
    ]
    other = [
        "- query the database",
        "- query, then fetch",
        "- run a query",
        "rows[query]",
        "type: query",
        "tools: a query",
    ]
    (tmp_path / "agent.yaml").write_bytes("\r\n".join(matching + other).encode())
    await run("lock", server=FakeServer("query"))
    (change,) = json.loads(await run("check", "--scan", ".", "--json", server=FakeServer(), status=1))["changes"]
    assert [location["line"] for location in change["places"]] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("old", "new", "is_changed"), [(10, 10.0, False), ([10.0], [10], False), (1, True, True)])
async def test_defaults_are_compared_by_value(diff_tools, old, new, is_changed):
    listings = ([make_tool("a", properties={"limit": {"default": value}})] for value in (old, new))
    assert ("The default of 'limit' changed" in await diff_tools(*listings)) is is_changed


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
async def test_alternative_required_parameters_are_reported_together(diff_tools, keyword):
    old, new = (make_tool("a", properties=dict.fromkeys(("id", "owner", "repo", "token"), STRING)) for _ in range(2))
    new["inputSchema"] |= {"required": ["token"], keyword: [{"required": ["id"]}, {"required": ["owner", "repo"]}]}
    output = await diff_tools([old], [new], status=1)
    assert "Either 'id' or 'owner' with 'repo' is now required. 'token' is now required." in output


async def test_scan_finds_a_deprecated_argument_of_a_prompt(run, tmp_path):
    argument = {"name": "old_style", "description": "Deprecated: use tone instead."}
    server = make_server_with_prompts([{"name": "review_code", "arguments": [argument, {"name": "tone"}]}], [], "")
    (tmp_path / "agent.py").write_text('get_prompt("review_code",\n{"old_style": "short"})')
    await run("lock", server=server)
    (change,) = json.loads(await run("check", "--json", "--scan", "agent.py", server=server))["changes"]
    assert (change["path"], change["places"]) == ("old_style", [{"file": "agent.py", "line": 2}])


@pytest.mark.parametrize("target", ["ci_runs", "ci_jobs"])
async def test_a_use_of_a_split_tool_is_a_use_of_each_target(run, tmp_path, target):
    adapter = 'adapters.ci_tool = { discriminator = "method", to = { runs = "ci_runs", jobs = "ci_jobs" } }'
    (tmp_path / "mcp-client-compat.toml").write_text(adapter)
    (tmp_path / "agent.py").write_text('call("ci_tool")')
    tools = {name: make_tool(name, properties={"branch": STRING}) for name in ("ci_runs", "ci_jobs")}
    await run("lock", server=FakeServer(*tools.values()))
    server = FakeServer(*(tools | {target: make_tool(target)}).values())
    output = await run("check", "--json", "--scan", "agent.py", "--only-used", server=server, status=1)
    assert (target, "input-removed", "breaking") in parse_rules(output)


@pytest.mark.parametrize("old_tools", [["get_issue"], ["fetch_issue"]])
async def test_a_use_of_an_adapter_is_a_use_of_its_removed_target(run, tmp_path, old_tools):
    (tmp_path / "mcp-client-compat.toml").write_text('adapters.get_issue.to = "fetch_issue"')
    (tmp_path / "agent.py").write_text('call("get_issue")')
    await run("lock", server=FakeServer(*old_tools, "ping"))
    await run("check", "--scan", "agent.py", "--only-used", server=FakeServer("ping"), status=1)
    await run("check", "--scan", "agent.py", "--only-used", server=FakeServer("get_issue", "ping"))


@pytest.mark.parametrize(
    ("server_name", "reference", "status"),
    [
        ("github", "git_tools.get_issue()", 1),
        ("git-work", "mcp__git_work__get_issue", 1),
        ("git work", "mcp_git_work_get_issue", 1),
        ("git-work", "git_work_get_issue", 1),
        ("github", "mcp__git__get_issue", 0),
        ("git-work", "tools.git_get_issue", 0),
    ],
)
async def test_scan_attributes_a_prefix_only_to_the_server_that_it_names(run, tmp_path, server_name, reference, status):
    (tmp_path / "agent.py").write_text(reference)
    server = FakeServer("get_issue")
    async with FakeServer("get_issue").serve_as_command() as git_command, server.serve_as_command() as command:
        commands = {"git": git_command, server_name: command}
        entries = {name: {"command": program, "args": arguments} for name, (program, *arguments) in commands.items()}
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
        await run("lock", "mcp.json")
        server.tools = [make_tool("ping")]
        await run("check", "--scan", "agent.py", "--only-used", "mcp.json", status=status)


async def test_scan_finds_names_with_spaces_or_non_ascii_characters(run, tmp_path):
    used_names = ["Get Weather", "créer_tâche", "查询天气", "$search"]
    (tmp_path / "agent.py").write_text("\n".join(f'call("{name}")' for name in used_names), encoding="utf-8")
    await run("lock", server=FakeServer("ping", "Get Time", *used_names))
    output = await run("check", "--scan", "agent.py", "--only-used", "--json", server=FakeServer("ping"), status=1)
    assert {change["tool"] for change in json.loads(output)["changes"] if change["used"]} == set(used_names)


async def test_word_diff_shows_an_edit_that_is_far_from_the_first_edit(diff_tools):
    text = " ".join(f"word{number}" for number in range(700))
    output = await diff_tools([make_tool("a", f"Get {text}")], [make_tool("a", f"Read {text} Send keys.")], "--json")
    (change,) = json.loads(output)["changes"]
    assert "[-Get-]{+Read+} … {+Send keys.+}" in change["message"]


@pytest.mark.parametrize(
    ("tool", "settings"),
    [
        ("find_user", 'include = ["get_user"]\nadapters.get_user.to = "find_user"'),
        ("get_v2", 'include = ["get"]\ntools.get = ">=1"'),
    ],
)
async def test_check_reports_a_change_to_the_target_of_an_included_name(run, tmp_path, tool, settings):
    (tmp_path / "mcp-client-compat.toml").write_text(settings)
    await run("lock", server=FakeServer(make_tool(tool, properties={"id": STRING})))
    output = await run("check", "--json", server=FakeServer(tool), status=1)
    assert (tool, "input-removed", "breaking") in parse_rules(output)
    deprecated_tool = make_tool(tool, "Deprecated: will be removed on 2020-01-01.", {"id": STRING})
    output = await run("check", "--json", "--within", "30", server=FakeServer(deprecated_tool), status=1)
    assert (tool, "sunset-near", "breaking") in parse_rules(output)


@pytest.mark.parametrize(
    ("is_target_locked", "arguments", "status"), [(False, {"id": "1"}, 1), (True, {"id": "1"}, 1), (True, {}, 0)]
)
async def test_only_used_counts_the_recorded_calls_of_a_redirect(run, tmp_path, is_target_locked, arguments, status):
    (tmp_path / "mcp-client-compat.toml").write_text('adapters.get_user.to = "find_user"')
    await run("lock", server=FakeServer(make_tool("get_user", properties={"id": STRING})))
    server = FakeServer(make_tool("find_user", properties={"id": STRING}))
    if is_target_locked:
        await run("lock", server=server)
    settings = {"adapters": {"get_user": {"to": "find_user"}}, "usage": tmp_path / "usage.db"}
    async with ClientFactory("wrap")(server, **settings) as client:
        await client.session.call_tool("get_user", arguments)
    await run("check", "--usage", "usage.db", "--only-used", server=FakeServer("find_user"), status=status)
