"""`inspect`, `lock`, `check` and `diff`, run as commands against live servers."""

import json
import math
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import anyio
import click
import pytest
from click.testing import CliRunner

from mcp_client_compat.cli import main
from tests.support.fake_server import FakeServer, make_tool
from tests.support.fork_server import get_forked_python
from tests.support.frontends import COMMAND, ROOT, ClientFactory, needs_sdk_v2
from tests.support.http_server import FakeHTTPServer, find_closed_port

pytestmark = [pytest.mark.anyio, needs_sdk_v2]
USERS_SERVER_COMMAND = [get_forked_python(), str(ROOT / "examples/users_server.py")]


def test_importing_the_cli_does_not_import_the_sdk():
    script = "import sys, mcp_client_compat.cli; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("command", "expected_output"),
    [("inspect", "Nothing is deprecated."), ("lock", "Locked 1 tool"), ("migrate", 'page_id = "pageId"')],
)
async def test_server_command_runs_in_a_subprocess(run, tmp_path, command, expected_output):
    await run("lock", server=FakeServer(make_tool("a", properties={"page_id": {"type": "string"}})))
    async with FakeServer(make_tool("a", properties={"pageId": {"type": "string"}})).serve_as_command() as server:
        result = await anyio.run_process([*COMMAND, command, "--", *server], cwd=tmp_path)
    assert expected_output in result.stdout.decode()


async def test_report_runs_in_a_subprocess(tmp_path):
    async with ClientFactory("wrap")(FakeServer("a"), usage=tmp_path / "usage.db") as agent:
        await agent.call("a")
    result = await anyio.run_process([*COMMAND, "report", "--usage", "usage.db"], cwd=tmp_path)
    assert "Calls recorded: 1." in result.stdout.decode()


async def test_proxy_runs_in_a_subprocess(tmp_path):
    params = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "host", "version": "1"}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    async with (
        FakeServer("a").serve_as_command() as server,
        await anyio.open_process([*COMMAND, "proxy", "--", *server], cwd=tmp_path) as process,
    ):
        await process.stdin.send(json.dumps(request).encode() + b"\n")
        response = json.loads(await process.stdout.receive())
        await process.stdin.aclose()
        assert await process.wait() == 0
    assert response["result"]["serverInfo"]["name"] == "scripted"


def format_future_date(day_count):
    return str(datetime.now(UTC).date() + timedelta(day_count))


async def test_inspect_shows_protocol_selections_and_days_left(run, tmp_path):
    (tmp_path / "c.toml").write_text('tools.query_users = "<3"')
    output = json.loads(await run("inspect", "--json", "--config", "c.toml", "--", *USERS_SERVER_COMMAND))
    assert (output["protocol_version"], output["families"][0]["tool"]) == ("2026-07-28", "query_users_v2")
    assert [(notice["tool"], notice["days_left"]) for notice in output["deprecations"]] == [("query_users_v1", 150)]
    table = await run("inspect", "--", *USERS_SERVER_COMMAND)
    assert ["query_users_v1", "query_users_v2", format_future_date(150), "150"] in [
        line.split() for line in table.splitlines()
    ]


async def test_inspect_reports_the_failed_server_of_a_host_file(run, tmp_path):
    servers = {
        "users": {"command": USERS_SERVER_COMMAND[0], "args": USERS_SERVER_COMMAND[1:]},
        "missing": {"command": "no-such-command"},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    users, missing = json.loads(await run("inspect", "--json", "mcp.json"))["servers"]
    assert (users["server"], missing["server"]) == ("users", "missing")
    assert "could not be started" in missing["error"]


@pytest.mark.parametrize("address", ["127.0.0.1:1/mcp?key=secret", "example.invalid/secret/mcp", "localhost/secret"])
async def test_error_omits_a_url_without_a_scheme(run, address):
    error = await run("inspect", address, status=2)
    assert "http://" in error
    assert "secret" not in error


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["diff", "a", "a"], ["--help"]], ids=" ".join)
@pytest.mark.parametrize("output", ["closed pipe", "full disk"])
def test_output_write_error_exits_with_2(tmp_path, arguments, output):
    (tmp_path / "a").write_text("[]")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, Path("/dev/full").open("w") as full_device:
        stdout = pipe if output == "closed pipe" else full_device
        result = subprocess.run([*COMMAND, *arguments], cwd=tmp_path, stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith("Error: cannot write the output")


def test_crash_exits_with_2(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "read_bytes", lambda path: 1 / 0)
    result = CliRunner().invoke(main, ["diff", "a", "b"])
    assert (result.exit_code, "ZeroDivisionError" in result.stderr) == (2, True)


def test_no_argument_is_expanded_on_windows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.json").write_text("[]")
    monkeypatch.setattr("click.core.os", SimpleNamespace(**{**vars(os), "name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["mcp-client-compat", "diff", "*.json", "a.json"])
    with pytest.raises(click.ClickException, match=r"cannot read the file \*\.json"):
        main(standalone_mode=False)


async def test_lock_write_error_exits_with_2(run, tmp_path):
    (tmp_path / "file").touch()
    assert "cannot write the lock" in await run("lock", "-o", "file/a.lock", server=FakeServer("a"), status=2)


async def test_lock_is_strict_json_with_non_finite_numbers(run, tmp_path):
    number = {"type": "number", "minimum": -math.inf, "maximum": math.inf, "description": "Not Infinity or NaN"}
    server = FakeServer(make_tool("a", properties={"n": number}))
    await run("lock", server=server)
    lock = json.loads((tmp_path / "mcp-client-compat.lock").read_text(), parse_constant=pytest.fail)
    assert lock["servers"]["scripted"]["tools"]["a"]["inputSchema"]["properties"]["n"] == number
    assert "No changes" in await run("check", server=server)


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["inspect", "--", "no-such-command"], "'no-such-command' could not be started"),
        (["inspect", f"http://127.0.0.1:{find_closed_port()}/mcp"], "could not be reached"),
        (["inspect", "--config", "none.toml", "--", "x"], "cannot read the settings file none.toml"),
        (["inspect", "--timeout", "0.5", "--", "cat"], "Error"),
        (["proxy", "-H", "A: ${NO_SUCH_VARIABLE}", "http://127.0.0.1/"], "NO_SUCH_VARIABLE is not set"),
        (["check", "--", "x"], "cannot read the lock mcp-client-compat.lock"),
        (["diff", "a", "b"], "cannot read the file a"),
        (["report", "--usage", "none.db"], "no usage file at none.db"),
    ],
    ids=["command", "url", "settings", "no server", "variable", "lock", "diff", "usage"],
)
async def test_error_exits_with_2_and_prints_one_line(run, arguments, expected_error):
    (line,) = (await run(*arguments, status=2)).splitlines()
    assert expected_error in line


async def test_lock_is_sorted_deterministic_and_contains_no_secret(run, tmp_path):
    with FakeHTTPServer().serve() as http_server:
        http_server.tools = lambda headers: [make_tool("b"), make_tool("a")]
        url = http_server.url.replace("//", "//user:secret@") + "?key=secret"
        await run("lock", "-H", "X-Key: secret", url)
        lock_text = (tmp_path / "mcp-client-compat.lock").read_text()
        await run("lock", url)
        assert (await run("check", url)).startswith("Check passed.\nsite: No changes.\n")
    assert [path.read_text() for path in tmp_path.iterdir()] == [lock_text]
    locked = {
        "tools": {"a": make_tool("a"), "b": make_tool("b")},
        "prompts": {},
        "resource_templates": {},
        "instructions": "",
    }
    assert json.loads(lock_text) == {"format": 3, "servers": {"site": locked}}
    assert lock_text == json.dumps(json.loads(lock_text), indent=2, sort_keys=True) + "\n"


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("<<<<<<< HEAD", "damaged"),
        ("", "damaged"),
        ('{"format": 1, "servers": {"a": []}}', "damaged"),
        ('{"format": 4}', "format 4"),
    ],
)
@pytest.mark.parametrize("command", ["lock", "check"])
async def test_invalid_or_newer_lock_is_rejected_and_not_modified(run, tmp_path, command, content, expected_error):
    (tmp_path / "a.lock").write_text(content)
    assert expected_error in await run(command, "--lock", "a.lock", "--", "x", status=2)
    assert (tmp_path / "a.lock").read_text() == content


async def test_check_fails_on_a_breaking_change_an_unsupported_tool_or_a_near_sunset(run, tmp_path):
    description = f"Deprecated. Removed on {format_future_date(20)}."
    server = FakeServer(make_tool("s_v1", description), "s_v2")
    await run("lock", server=server)
    await run("check", "--within", 19, server=server)
    assert "In 20 days: 's_v1' is deprecated" in await run("check", "--within", 20, server=server, status=1)
    (tmp_path / "c.toml").write_text("tools.s = 2")
    await run("check", "--within", 20, "--config", "c.toml", server=server)
    (tmp_path / "c.toml").write_text("tools.s = {versions = 3, required = true}")
    assert "no supported version" in await run("check", "--config", "c.toml", server=server, status=1)
    del server.tools[0]
    await run("lock", "-o", "new.lock", server=server)
    check_output = await run("check", "--json", server=server, status=1)
    assert [change["rule"] for change in json.loads(check_output)["changes"]] == ["tool-removed-early"]
    assert await run("diff", "--json", "mcp-client-compat.lock", "new.lock", status=1) == check_output


async def test_check_counts_the_recorded_calls_for_each_change(run, tmp_path):
    server = FakeServer(make_tool("a", properties={"used": {}, "idle": {}}), "b")
    await run("lock", server=server)
    async with ClientFactory("wrap")(server, usage=tmp_path / "u.db") as agent:
        await agent.call("a", {"used": 1})
    server.tools = [make_tool("a")]
    changes = json.loads(await run("check", "--usage", "u.db", "--json", server=server, status=1))["changes"]
    assert [(each["tool"], each["path"], each["calls"]) for each in changes] == [
        ("a", "used", 1),
        ("a", "idle", 0),
        ("b", "", 0),
    ]


@pytest.mark.parametrize("format_options", [[], ["--markdown"]])
async def test_server_text_is_escaped_in_text_and_markdown(run, tmp_path, format_options):
    (tmp_path / "old").write_text(json.dumps([make_tool("[red]a|<img>\x1b[2J\n@team")]))
    (tmp_path / "new").write_text("[]")
    output = await run("diff", "old", "new", *format_options, status=1)
    assert (
        r"\[red\]a\|&lt;img&gt;\\x1b\[2J\\n@" + "\u200bteam" if format_options else r"[red]a|<img>\x1b[2J\n@team"
    ) in output


async def test_a_locked_fastmcp_version_survives_relocking_and_is_offered(run, tmp_path):
    def make_versioned_tool(*versions):
        return make_tool(
            "add", properties={f"x{versions[0]}": {}}, _meta={"fastmcp": {"version": versions[0], "versions": versions}}
        )

    for versions in (["1"], ["2", "1"], ["3", "2", "1"]):
        await run("lock", server=(server := FakeServer(make_versioned_tool(*versions))))
    async with ClientFactory("connect")(server, tools={"add": 1}, lock=tmp_path / "mcp-client-compat.lock") as agent:
        assert [list(tool["inputSchema"]["properties"]) for tool in await agent.list_tools()] == [["x1"]]
        assert not agent.get_events("contract_changed")


async def test_check_reports_the_other_servers_if_one_is_unreachable(run, tmp_path):
    (tmp_path / "mcp-client-compat.toml").write_text("tools.s = 1")
    with FakeHTTPServer().serve() as first_server, FakeHTTPServer().serve() as second_server:
        first_server.tools = lambda headers: [make_tool("s_v1"), make_tool("s_v2")]
        (tmp_path / "mcp.json").write_text(
            json.dumps({"mcpServers": {"one": {"url": first_server.url}, "two": {"url": second_server.url}}})
        )
        await run("lock", "mcp.json")
        assert "one: No changes.\ntwo: No changes.\n" in await run("check", "mcp.json")
        first_server.tools = lambda headers: [make_tool("s_v2")]
        second_server.stop()
        result = await anyio.run_process([*COMMAND, "check", "--json", "mcp.json"], cwd=tmp_path, check=False)
    assert (result.returncode, result.stderr.startswith(b"Error: two: ")) == (2, True)
    assert {change["rule"] for change in json.loads(result.stdout)["changes"]} == {
        "no-supported-version",
        "tool-removed",
    }


@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
async def test_interrupted_check_exits_with_130(tmp_path):
    server = FakeServer()
    server.handlers["initialize"] = lambda request: anyio.sleep_forever()
    arguments = [*COMMAND, "check", "--lock", str(ROOT / "tests/stored/format-1.lock"), "--"]
    async with server.serve_as_command() as command, await anyio.open_process(arguments + command) as process:
        await server.wait_for_requests("initialize")
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 130
