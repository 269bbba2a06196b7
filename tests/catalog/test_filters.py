"""`exclude` follows a renamed or merged tool, and `check` fails on an unmatched `include`."""

import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from mcp.types import PaginatedRequestParams

from mcp_client_compat import CallRefused
from tests.support.fake_server import FakeServer, make_error_handler, make_read_only_tool, make_tool
from tests.support.frontends import ROOT, ClientFactory, SdkError, needs_sdk_v2, parametrize_frontends

pytestmark = pytest.mark.anyio
STRING = {"type": "string"}
LOCK_NAME = "mcp-client-compat.lock"
STATUS = make_read_only_tool("status")
DROP_TABLE = make_tool("drop-table", "Drops a table permanently.", {"table": STRING})
DELETE_ISSUE = make_tool("delete_issue", "Delete an issue.", {"number": STRING})


def rename_tool(definition, name, **fields):
    return {**definition, "name": name, **fields}


def make_merged_tool(name="issue", discriminator="method", **keywords):
    return make_tool(
        name, "Work on an issue.", {discriminator: {"enum": ["get", "delete"], **keywords}, "number": STRING}
    )


def parse_changes(output):
    return {(change["tool"], change["rule"], change["level"]) for change in json.loads(output)["changes"]}


@pytest.fixture
def write_lock(tmp_path):
    def write(*tools):
        servers = {"scripted": {"tools": {definition["name"]: definition for definition in tools}}}
        (tmp_path / LOCK_NAME).write_text(json.dumps({"format": 2, "servers": servers}))
        return tmp_path / LOCK_NAME

    return write


@pytest.fixture
def write_settings(tmp_path):
    return (tmp_path / "mcp-client-compat.toml").write_text


@pytest.fixture
def list_offered_names(tmp_path):
    async def list_names(server, **settings):
        async with ClientFactory("wrap")(server, lock=tmp_path / LOCK_NAME, **settings) as agent:
            return await agent.list_tool_names()

    return list_names


async def test_renamed_excluded_tool_is_hidden_and_refused(connect_client, make_server, write_lock):
    server = make_server(rename_tool(DROP_TABLE, "drop_table"), STATUS)
    async with connect_client(server, lock=write_lock(DROP_TABLE, STATUS), exclude=["drop-*"]) as agent:
        with agent.raises(CallRefused, r"excluded tool 'drop-table'.* until 'drop-\*' is removed from the exclude"):
            await agent.call("drop_table", {"table": "users"})
        assert await agent.list_tool_names() == ["status"]
    assert server.calls == []
    assert [event["tool"] for event in agent.get_events("hidden")] == ["drop_table"]
    assert ("exclude-moved", "caution") in [
        (event["rule"], event["level"]) for event in agent.get_events("contract_changed")
    ]
    assert agent.get_events("idle_setting") == []


@parametrize_frontends("wrap", "transport")
async def test_merged_excluded_tool_refuses_only_its_discriminator_value(connect_client, make_server, write_lock):
    server = make_server(make_merged_tool(default="delete"))
    adapters = {"purge": {"to": "issue", "set": {"method": "delete"}}}
    async with connect_client(
        server, lock=write_lock(DELETE_ISSUE), exclude=["delete_issue"], adapters=adapters
    ) as agent:
        assert (await agent.list_tools())[0]["inputSchema"]["properties"]["method"] == {"enum": ["get"]}
        for arguments in ({"method": "delete"}, {"method": "DELETE"}, {"method": ["get", "delete"]}, {}):
            with agent.raises(CallRefused, "with method = 'delete'"):
                await agent.call("issue", arguments)
        with agent.raises(CallRefused, "with method = 'delete'"):
            await agent.call("purge", {"number": "1"})
        assert await agent.get_called_tool("issue", {"method": "get"}) == "issue"
    assert len(server.calls) == 1


@pytest.mark.parametrize(
    ("other_locked", "successor"),
    [
        pytest.param([rename_tool(DROP_TABLE, "drop_table")], rename_tool(DROP_TABLE, "drop_table"), id="locked"),
        pytest.param([], rename_tool(DROP_TABLE, "drop_table", annotations={"readOnlyHint": True}), id="read-only"),
        pytest.param([], make_tool("send_mail", "Sends mail.", {"to": STRING}), id="unrelated"),
        pytest.param(
            [view := make_tool("drop-table-view", "Drops the view of a table.", {"table": STRING, "view": STRING})],
            rename_tool(view, "drop_table_view"),
            id="successor-of-another-tool",
        ),
    ],
)
async def test_tool_that_is_exempt_stays_offered(write_lock, list_offered_names, other_locked, successor):
    write_lock(DROP_TABLE, *other_locked)
    assert await list_offered_names(FakeServer(successor), exclude=["drop-table"]) == [successor["name"]]


@pytest.mark.parametrize(
    ("excluded", "successors"),
    [
        pytest.param(
            DROP_TABLE, [rename_tool(DROP_TABLE, f"{kind}_drop_table") for kind in ("soft", "hard")], id="tied"
        ),
        pytest.param(
            make_tool("exec", "Run a shell command on the host.", {"cmd": STRING}),
            [make_tool("terminal", "Run a shell command on the host.", {"line": STRING, "cwd": STRING})],
            id="same-summary",
        ),
        pytest.param(
            make_tool("admin", "Moderate.", {"action": {"enum": ["ban", "wipe", "grant"]}}),
            [
                make_tool("admin_ban", "Ban."),
                make_tool("admin_other", "Moderate.", {"action": {"enum": ["wipe", "grant"]}}),
            ],
            id="partial-split",
        ),
    ],
)
async def test_every_likely_successor_is_hidden(write_lock, list_offered_names, excluded, successors):
    write_lock(excluded, STATUS)
    assert await list_offered_names(FakeServer(*successors, STATUS), exclude=[excluded["name"]]) == ["status"]


@pytest.mark.parametrize(
    ("properties", "refused_calls", "allowed_call"),
    [
        pytest.param(
            {"method": {"enum": ["get", "soft_delete", "hard_delete"]}},
            [{"method": "soft_delete"}, {"method": "hard_delete"}],
            {"method": "get"},
            id="tied",
        ),
        pytest.param(
            {"method": {"enum": ["get", "delete"]}, "op": {"enum": list("abcde")}},
            [{"method": "delete", "op": value} for value in "abcde"],
            {"method": "get", "op": "a"},
            id="second-discriminator",
        ),
        pytest.param(
            {"request": {"oneOf": [{"properties": {"action": {"const": value}}} for value in ("get", "delete")]}},
            [{"request": {"action": "delete"}}],
            {"request": {"action": "get"}},
            id="nested",
        ),
    ],
)
async def test_every_call_that_selects_the_excluded_operation_is_refused(
    write_lock, properties, refused_calls, allowed_call
):
    server = FakeServer(make_tool("issue", "Work on an issue.", properties | {"number": STRING}))
    async with ClientFactory("wrap")(server, lock=write_lock(DELETE_ISSUE), exclude=["delete_issue"]) as agent:
        for arguments in refused_calls:
            with pytest.raises(CallRefused, match="delete_issue"):
                await agent.call("issue", arguments)
        await agent.call("issue", allowed_call)
    assert [call["arguments"] for call in server.calls] == [allowed_call]


async def test_equivalent_name_takes_precedence_over_reordered_words(write_lock, list_offered_names):
    write_lock(make_tool("copy_remote_local"), make_tool("copy_local_remote"))
    server = FakeServer("copy-remote-local", "copy-local-remote")
    assert await list_offered_names(server, exclude=["copy_remote_local"]) == ["copy-local-remote"]


@pytest.mark.parametrize("restriction", [{"include": ["old"]}, {"exclude": ["new_tool"]}, {"offer": "locked"}])
@pytest.mark.parametrize(("mode", "label"), [("hide", ""), ("label", "[Deprecated.]\n")])
async def test_hide_and_label_ignore_a_replacement_that_is_not_offered(write_lock, restriction, mode, label):
    deprecated_tool = make_tool("old", "Deprecated: use new_tool.")
    settings = {"lock": write_lock(deprecated_tool), "deprecated_tools": mode, **restriction}
    async with ClientFactory("wrap")(FakeServer(deprecated_tool, "new_tool"), **settings) as agent:
        assert [tool["description"] for tool in await agent.list_tools()] == [label + deprecated_tool["description"]]


async def test_exclusion_follows_the_target_of_an_adapter(write_lock, list_offered_names):
    write_lock(DROP_TABLE)
    settings = {"exclude": ["drop-table"], "adapters": {"drop-table": {"to": "wipe"}}}
    assert await list_offered_names(FakeServer("wipe", STATUS), **settings) == ["status"]


@parametrize_frontends("wrap")
@pytest.mark.parametrize(
    ("successor", "arguments"),
    [(rename_tool(DELETE_ISSUE, "delete-issue"), {}), (make_merged_tool(), {"method": "delete"})],
    ids=["renamed", "merged"],
)
async def test_a_fixed_argument_does_not_narrow_an_exclusion(
    connect_client, make_server, write_lock, successor, arguments
):
    server = make_server(successor)
    adapters = {"delete_issue": {"to": successor["name"], "set": arguments | {"number": "1"}}}
    settings = {"lock": write_lock(DELETE_ISSUE), "exclude": ["delete_issue"], "adapters": adapters}
    async with connect_client(server, **settings) as agent:
        with agent.raises(CallRefused, "successor"):
            await agent.call(successor["name"], arguments | {"number": "2"})
    assert server.calls == []


@parametrize_frontends("wrap")
async def test_successor_is_not_called_through_a_stale_or_failed_listing(connect_client, make_server, write_lock):
    settings = {"lock": write_lock(DROP_TABLE), "exclude": ["drop-table"]}
    server = make_server(DROP_TABLE)
    async with connect_client(server, **settings) as agent:
        await agent.list_tool_names()
        server.tools = [rename_tool(DROP_TABLE, "drop_table")]
        with agent.raises(CallRefused, "successor"):
            await agent.call("drop_table")
    server.handlers["tools/list"] = make_error_handler(-32603, "listing failed")
    async with connect_client(server, **settings) as agent:
        with pytest.raises(SdkError, match="listing failed"):
            await agent.call("drop_table")
    assert server.calls == []


@parametrize_frontends("transport")
@pytest.mark.parametrize("meta", [None, {"tenant": "ann"}])
@pytest.mark.parametrize("is_listing_broken", [False, True])
async def test_unlisted_successor_is_not_routed_by_an_earlier_listing(
    connect_client, make_server, write_lock, meta, is_listing_broken
):
    server = make_server(DROP_TABLE, STATUS)
    async with connect_client(server, lock=write_lock(DROP_TABLE, STATUS), exclude=["drop-table"]) as agent:
        await getattr(agent.session, "session", agent.session).list_tools(params=PaginatedRequestParams(_meta=meta))
        server.tools = [rename_tool(DROP_TABLE, "drop_table"), STATUS]
        if is_listing_broken:
            server.handlers["tools/list"] = make_error_handler(-32603, "listing failed")
        with pytest.raises(SdkError, match="listing failed" if is_listing_broken else "successor"):
            await agent.call("drop_table", meta=meta)
        assert server.calls == []
        assert not (await agent.call("status", meta=meta)).get("isError")


@needs_sdk_v2
@pytest.mark.parametrize("lock_options", [[], ["--tool", "drop_table"]])
async def test_lock_records_an_exclusion_until_it_is_removed(
    run, write_lock, write_settings, list_offered_names, lock_options
):
    write_lock(DROP_TABLE, STATUS)
    write_settings('exclude = ["drop-table"]')
    server = FakeServer(rename_tool(DROP_TABLE, "drop_table"), STATUS)
    assert parse_changes(await run("check", "--json", server=server)) == {("drop-table", "exclude-moved", "caution")}

    await run("lock", *lock_options, server=server)
    assert await list_offered_names(server, exclude=["drop-table"]) == ["status"]
    assert await list_offered_names(server, exclude=["drop-table"], offer="locked") == ["status"]
    assert await list_offered_names(server) == ["drop_table", "status"]
    stderr = await run("check", "--fail-on", "caution", server=server, stderr=True)
    assert "is refused until" in stderr
    assert "no effect" not in stderr

    server.tools = [rename_tool(DROP_TABLE, "table_drop"), STATUS]
    for _ in range(3):
        assert await list_offered_names(server, exclude=["drop-table"]) == ["status"]
        await run("lock", server=server)
    write_settings("")
    await run("lock", server=server)
    assert await list_offered_names(server) == ["status", "table_drop"]


@needs_sdk_v2
async def test_exclusion_that_the_settings_file_lacks_survives_a_lock(run, write_lock, list_offered_names):
    write_lock(DROP_TABLE, STATUS)
    for name in ("drop_table", "table_drop"):
        server = FakeServer(rename_tool(DROP_TABLE, name), STATUS)
        await run("lock", server=server)
        assert await list_offered_names(server, exclude=["drop-table"]) == ["status"]


@needs_sdk_v2
async def test_exclusion_survives_a_lock_after_the_server_is_renamed(
    run, write_lock, write_settings, list_offered_names
):
    write_lock(DROP_TABLE, STATUS)
    write_settings('exclude = ["drop-table"]')
    server = FakeServer(rename_tool(DROP_TABLE, "drop_table"), STATUS)
    server.info["name"] = "renamed"
    await run("lock", server=server)
    assert await list_offered_names(server, exclude=["drop-table"]) == ["status"]


@needs_sdk_v2
async def test_lock_keeps_an_unrelated_server_that_has_a_similar_excluded_tool(run, write_lock, write_settings):
    lock = write_lock(DROP_TABLE, STATUS)
    write_settings('exclude = ["drop-table"]')
    server = FakeServer(rename_tool(DROP_TABLE, "drop_table"), "vacuum")
    server.info["name"] = "unrelated"
    await run("lock", server=server)
    assert json.loads(lock.read_text())["servers"].keys() == {"scripted", "unrelated"}


@needs_sdk_v2
async def test_lock_writes_format_3(run, write_lock, write_settings):
    lock = write_lock(DELETE_ISSUE)
    write_settings('exclude = ["delete_issue"]')
    await run("lock", server=FakeServer(make_merged_tool()))
    assert lock.read_text() == (ROOT / "tests/stored/format-3.lock").read_text()


@pytest.mark.parametrize(
    ("name", "discriminator"), [("issue", "method"), ("manage_issue", "method"), ("issue", "action")]
)
async def test_exclusion_in_format_3_follows_a_second_change(tmp_path, name, discriminator):
    lock = shutil.copy(ROOT / "tests/stored/format-3.lock", tmp_path)
    server = FakeServer(make_merged_tool(name, discriminator))
    async with ClientFactory("wrap")(server, lock=lock, exclude=["delete_issue"]) as agent:
        with pytest.raises(CallRefused, match="delete_issue"):
            await agent.call(name, {discriminator: "delete"})
        assert await agent.get_called_tool(name, {discriminator: "get"}) == name


@needs_sdk_v2
@pytest.mark.parametrize(
    ("settings", "unmatched"),
    [
        ('include = ["query", "status"]', ["query"]),
        ('include = ["query_*"]', ["query_*"]),
        ('include = ["query_*", "status"]', []),
        ('include = ["query"]\nadapters.query.to = "status"', []),
        ('include = ["query"]\nlevels.include-unmatched = "ignore"', []),
    ],
)
async def test_unmatched_include_fails_check(run, write_lock, write_settings, settings, unmatched):
    write_lock(STATUS)
    write_settings(settings)
    options = ["--json", "--scan", ".", "--only-used"]
    output = await run("check", *options, server=FakeServer(STATUS), status=1 if unmatched else 0)
    changes = parse_changes(output) - {("query", "adapter-needed", "safe")}  # The settings file uses the old name.
    assert changes == {(name, "include-unmatched", "breaking") for name in unmatched}


@needs_sdk_v2
async def test_top_level_include_needs_a_match_on_one_server(run, tmp_path, write_settings):
    async with FakeServer("read").serve_as_command() as first, FakeServer("write").serve_as_command() as second:
        server_configs = {
            name: {"command": command[0], "args": command[1:]} for name, command in (("a", first), ("b", second))
        }
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": server_configs}, default=str))
        write_settings('include = ["read", "write"]')
        await run("lock", "mcp.json")
        await run("check", "mcp.json")
        await run("check", "mcp.json", "--server", "a")
        write_settings('include = ["read", "write"]\nservers.b.include = ["read"]')
        output = await run("check", "mcp.json", "--json", status=1)
    assert ("b", "read") in [(change["server"], change["tool"]) for change in json.loads(output)["changes"]]


@needs_sdk_v2
@pytest.mark.parametrize("settings", ['include = ["read", "{}"]', 'tools.{} = ">=1"'])
@pytest.mark.parametrize("sibling_settings", ["", 'servers.b.lock = "b.lock"'])
async def test_a_shared_setting_is_matched_against_the_lock_entry_of_an_unchecked_server(
    run, tmp_path, write_settings, settings, sibling_settings
):
    async def check_name(name, status):
        write_settings(f"{settings.format(name)}\n{sibling_settings}")
        await run("check", "mcp.json", "--server", "a", status=status)

    async with FakeServer("read").serve_as_command() as first, FakeServer("write_v1").serve_as_command() as second:
        server_configs = {
            name: {"command": command[0], "args": command[1:]} for name, command in (("a", first), ("b", second))
        }
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": server_configs}, default=str))
        await run("lock", "mcp.json", "--server", "a")
        await check_name("purge", status=0)
        await run("lock", "mcp.json", "--server", "b")
        await check_name("purge", status=1)
        await check_name("write", status=0)


@needs_sdk_v2
async def test_check_and_inspect_select_the_locked_version_as_the_runtime_does(
    run, write_lock, write_settings, list_offered_names
):
    write_lock(make_tool("search_v1"))
    write_settings(f'lock = "{LOCK_NAME}"\noffer = "locked"\ntools.search = "*"')
    notice = f"Deprecated: use search_v2. It will be removed on {datetime.now(UTC).date() + timedelta(days=5)}."
    server = FakeServer(make_tool("search_v1", notice), "search_v2")
    assert await list_offered_names(server, offer="locked", tools={"search": "*"}) == ["search_v1"]
    output = await run("check", "--within", "30", "--json", server=server, status=1)
    assert ("search_v1", "sunset-near", "breaking") in parse_changes(output)
    report = json.loads(await run("inspect", "--json", server=server))
    assert (report["tools"], report["families"][0]["tool"]) == (["search_v1"], "search_v1")


def test_successor_search_is_imported_only_after_an_excluded_tool_is_removed():
    script = """
import sys
from datetime import date
from mcp_client_compat._catalog.lockfile import LockedServer
from mcp_client_compat._catalog_builder import build_catalog
from mcp_client_compat._config.settings import Settings
from mcp_client_compat._protocol.wire import TOOLS

locked = LockedServer(tools={"drop": {"name": "drop", "inputSchema": {}}})
for definitions in (locked.tool_definitions, {}):
    build_catalog(TOOLS, definitions, Settings(exclude=["drop"]), today=date.min, locked=locked)
    print("mcp_client_compat._migration" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert output.split() == ["False", "True"]
