"""The `migrate` command: its output, the settings file, and later upgrades of an adapted tool."""

import json
import tomllib

import pytest

from mcp_client_compat import Compat
from tests.support.fake_server import FakeServer, make_read_only_tool, make_tool
from tests.support.frontends import ClientFactory, needs_sdk_v2

pytestmark = [needs_sdk_v2, pytest.mark.anyio]

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
PAGE = {"page_id": STRING}
GET_PAGE = make_read_only_tool("get_page", description="Get a page.", properties=PAGE)
GET_HISTORY = make_tool("get_page_history", "Past.", PAGE)
GET_HISTORY_BY_AUTHOR = make_tool("get_page_history", "Past.", {**PAGE, "author": STRING})
PAGE_READ = make_read_only_tool(
    "page_read", description="Read.", properties={"method": {"enum": ["get", "get_history"]}, **PAGE}
)


def make_sql_server(name, parameter="sql"):
    return FakeServer(make_tool(name, "Runs one SQL statement on the database.", {parameter: STRING}))


@pytest.fixture
def settings_path(tmp_path):
    return tmp_path / "mcp-client-compat.toml"


@pytest.fixture
def get_received_call(settings_path):
    async def call_through_adapters(server, name, arguments):
        async with ClientFactory("wrap")(server, compat=Compat.from_file(settings_path)) as agent:
            await agent.call(name, arguments)
        return server.calls[-1]["name"], server.calls[-1]["arguments"]

    return call_through_adapters


async def test_json_lists_valid_candidates_with_reasons(run):
    unrelated = make_tool("reboot", "Restarts the machine.", {"delay": INTEGER})
    await run("lock", server=FakeServer(GET_PAGE, GET_HISTORY_BY_AUTHOR, unrelated))
    drafts = json.loads(await run("migrate", "--json", server=FakeServer(PAGE_READ)))["drafts"]
    assert [{key: draft[key] for key in draft if key != "candidates"} for draft in drafts] == [
        {"server": "scripted", "tool": "get_page", "active": True},
        {"server": "scripted", "tool": "get_page_history", "active": False},
        {"server": "scripted", "tool": "reboot", "active": False},
    ]
    assert drafts[0]["candidates"][0]["adapter"] == {"to": "page_read", "set": {"method": "get"}}
    assert any("'author'" in reason for reason in drafts[1]["candidates"][0]["reasons"])
    assert drafts[2]["candidates"] == []
    for candidate in (candidate for draft in drafts for candidate in draft["candidates"]):
        assert candidate.keys() == {"adapter", "reasons"}
        Compat(adapters={"old": candidate["adapter"]})


async def test_an_unchanged_server_has_no_drafts(run):
    await run("lock", server=FakeServer(GET_PAGE))
    assert json.loads(await run("migrate", "--json", server=FakeServer(GET_PAGE))) == {"drafts": []}
    assert await run("migrate", server=FakeServer(GET_PAGE), stderr=True) == "No tool needs an adapter.\n"


async def test_write_preserves_the_file_and_is_idempotent(run, tmp_path, settings_path):
    original = b"\xef\xbb\xbf# Shared.\r\ncache_ttl = 5  # Seconds."
    settings_path.write_bytes(original)
    await run("lock", server=FakeServer(GET_PAGE, GET_HISTORY_BY_AUTHOR))
    output = await run("migrate", "--write", server=FakeServer(PAGE_READ))
    assert tomllib.loads(output) == {"adapters": {"get_page": {"to": "page_read", "set": {"method": "get"}}}}
    assert '# drop = ["author"]' in output
    content = settings_path.read_bytes()
    assert content.startswith(original)
    assert content.count(b"\n") == content.count(b"\r\n")
    await run("migrate", "--write", server=FakeServer(PAGE_READ))
    assert settings_path.read_bytes() == content

    changes = json.loads(await run("check", "--json", server=FakeServer(PAGE_READ), status=1))["changes"]
    levels = {change["tool"]: (change["level"], change.get("adapted", False)) for change in changes}
    assert (levels["get_page"], levels["get_page_history"]) == (("safe", True), ("breaking", False))
    renamed_server = FakeServer(PAGE_READ)
    renamed_server.info["name"] = "renamed"
    await run("lock", server=renamed_server)
    locked_tools = json.loads((tmp_path / "mcp-client-compat.lock").read_text())["servers"]["renamed"]["tools"]
    assert sorted(locked_tools) == ["get_page", "page_read"]


async def test_a_host_file_gets_tables_under_the_server_name(run, tmp_path):
    server = FakeServer(GET_PAGE, GET_HISTORY)
    async with server.serve_as_command() as command:
        entry = {"command": command[0], "args": command[1:]}
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"my wiki": entry}}))
        await run("lock", "mcp.json")
        server.tools = [PAGE_READ]
        output = await run("migrate", "--write", "mcp.json")
        assert list(tomllib.loads(output)["servers"]["my wiki"]["adapters"]) == ["get_page", "get_page_history"]
        await run("check", "mcp.json")


async def test_a_rename_stays_covered_after_a_relock_and_hides_no_later_change(run):
    await run("lock", server=FakeServer(make_tool("a", properties={"pageId": STRING, "q": STRING})))
    server = FakeServer(make_tool("a", properties={"page_id": STRING, "q": STRING}))
    for arguments in (["migrate", "--write"], ["check"], ["lock"]):
        await run(*arguments, server=server)
    assert json.loads(await run("check", "--json", server=server))["changes"] == []
    output = json.loads(await run("check", "--json", server=FakeServer(make_tool("a", properties=PAGE)), status=1))
    assert [(change["rule"], change["path"]) for change in output["changes"]] == [("input-removed", "q")]


async def test_a_changed_type_gets_an_adapter(run, get_received_call):
    await run("lock", server=FakeServer(make_tool("get_stock", properties={"sku": INTEGER})))
    server = FakeServer(make_tool("get_stock", properties={"sku": STRING}))
    assert await run("migrate", "--write", server=server) == "[adapters.get_stock]\nvalues = { sku = {} }\n"
    await run("check", server=server)
    assert await get_received_call(server, "get_stock", {"sku": 7}) == ("get_stock", {"sku": "7"})


async def test_a_parameter_that_no_dotted_path_reaches_gets_no_active_adapter(run):
    def make_server(schema):
        return FakeServer(
            make_tool("find", properties={"where": {"type": "object", "properties": {"user.id": schema}}})
        )

    await run("lock", server=make_server(INTEGER))
    assert tomllib.loads(await run("migrate", server=make_server(STRING))) == {}


async def test_an_adapter_for_a_deprecated_tool_takes_effect_at_its_removal(run, get_received_call):
    replacement = make_tool("read_text_file", "Reads a file as text.", {"path": STRING})
    deprecated = make_tool("read_file", "Reads a file as text. DEPRECATED: Use read_text_file.", {"path": STRING})
    server = FakeServer(deprecated, replacement)
    await run("lock", server=server)
    await run("migrate", "--write", server=server)
    assert await run("migrate", server=server) == ""
    assert await get_received_call(server, "read_file", {"path": "a"}) == ("read_file", {"path": "a"})
    server.tools = [replacement]
    assert await get_received_call(server, "read_file", {"path": "a"}) == ("read_text_file", {"path": "a"})


@pytest.mark.parametrize(
    ("relock", "expected"),
    [
        (True, {"sql": {"to": "run_sql"}, "run_sql": {"to": "runSql"}}),
        (False, {"sql": {"to": "runSql"}}),
    ],
    ids=["chain", "edit"],
)
async def test_a_second_rename_extends_the_adapter(run, settings_path, get_received_call, relock, expected):
    settings_path.write_text('[adapters.sql]  # Since 2.0.\nto = "run_sql"\n')
    await run("lock", server=make_sql_server("sql"))
    if relock:
        await run("lock", server=make_sql_server("run_sql"))
    server = make_sql_server("runSql")
    await run("migrate", "--write", server=server)
    assert tomllib.loads(settings_path.read_text())["adapters"] == expected
    assert "# Since 2.0." in settings_path.read_text()
    await run("check", server=server)
    assert await get_received_call(server, "sql", {"sql": "x"}) == ("runSql", {"sql": "x"})


@pytest.mark.parametrize(
    "settings", ['[adapters.sql]\nto = "execute"\n', 'adapters.sql = { to = "execute" }\n'], ids=["table", "inline"]
)
async def test_a_changed_target_updates_the_existing_table(run, settings_path, get_received_call, settings):
    settings_path.write_text(settings)
    await run("lock", server=make_sql_server("sql", "sqlText"))
    server = make_sql_server("execute", "sql_text")
    await run("migrate", "--write", server=server)
    assert await get_received_call(server, "sql", {"sqlText": "x"}) == ("execute", {"sql_text": "x"})


async def test_a_second_parameter_rename_is_composed_with_the_first(run, settings_path, get_received_call):
    settings_path.write_text('[adapters.sql]\nrename = { q = "sqlText" }\n')
    await run("lock", server=make_sql_server("sql", "sqlText"))
    server = make_sql_server("sql", "sql_text")
    await run("migrate", "--write", server=server)
    for name in ("q", "sqlText"):
        assert await get_received_call(server, "sql", {name: "x"}) == ("sql", {"sql_text": "x"})


async def test_a_locked_target_that_changes_keeps_both_names_working(run, settings_path, get_received_call):
    settings_path.write_text('[adapters.sql]\nto = "execute"\n')
    for name in ("sql", "execute"):
        await run("lock", server=make_sql_server(name, "sqlText"))
    server = make_sql_server("execute", "sql_text")
    await run("migrate", "--write", server=server)
    await run("check", server=server)
    for name in ("sql", "execute"):
        assert await get_received_call(server, name, {"sqlText": "x"}) == ("execute", {"sql_text": "x"})
