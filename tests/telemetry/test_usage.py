"""The usage file and its report."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from html.parser import HTMLParser
from itertools import count

import anyio
import pytest
from click.testing import CliRunner

from mcp_client_compat._telemetry import usage_file
from mcp_client_compat.cli import main
from tests.support.fake_server import FakeServer, make_result_handler, make_text_result, make_tool
from tests.support.fork_server import get_forked_python
from tests.support.frontends import ROOT, ClientFactory, FakeClock

pytestmark = pytest.mark.anyio
SECONDS_PER_DAY = 86_400
AGENT_PROGRAM = """if True:
    import anyio, logging, sys
    from tests.support.fake_server import FakeServer
    from tests.support.frontends import ClientFactory
    async def main():
        async with ClientFactory("wrap")(FakeServer("a"), usage=sys.argv[1]) as agent:
            for _ in range(500):
                await agent.call("a")
            print("called", flush=True)
            await anyio.to_thread.run_sync(sys.stdin.read)
    anyio.run(main)
"""


def run_report(path, *options):
    return CliRunner().invoke(main, ["report", "--usage", str(path), *options], catch_exceptions=False)


def get_json_report(path, *options):
    return json.loads(run_report(path, "--json", *options).stdout)


def start_agent(path):
    return subprocess.Popen(
        [get_forked_python(), "-c", AGENT_PROGRAM, str(path)], cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )


def test_concurrent_processes_record_every_call_in_one_file(tmp_path):
    agents = [start_agent(tmp_path / "u.db") for _ in range(4)]
    assert [agent.communicate(timeout=120)[0] for agent in agents] == [b"called\n"] * 4
    assert [(row["server"], row["tool"], row["calls"]) for row in get_json_report(tmp_path / "u.db")["tools"]] == [
        ("scripted", "a", 2000)
    ]


def count_recorded_calls(path):
    return sum(row["calls"] for row in get_json_report(path)["tools"]) if path.exists() else 0


def test_counts_are_flushed_periodically_and_survive_a_kill(tmp_path):
    with start_agent(tmp_path / "u.db") as agent:
        agent.stdout.readline()
        deadline = time.monotonic() + 60
        while count_recorded_calls(tmp_path / "u.db") < 500 and time.monotonic() < deadline:
            time.sleep(0.05)
        agent.kill()
    assert get_json_report(tmp_path / "u.db")["tools"][0]["calls"] == 500


async def test_usage_records_errors_and_argument_names_but_no_values(connect_client, make_server, tmp_path):
    mode = {"oneOf": [{"const": "fast"}, {"const": "slow", "deprecated": True}]}
    server = make_server(
        make_tool("s_v2", properties={"mode": mode}),
        capabilities={"tools": {}, "resources": {}},
        instructions="This server is deprecated.",
    )
    server.handlers["resources/read"] = make_result_handler(server.make_page("contents", []))
    async with connect_client(server, usage=tmp_path / "u.db", tools={"s": 2}) as agent:
        await agent.call("s", {"mode": "slow", "password": "hunter2"})
        await agent.session.read_resource("users://hunter2")
        server.handlers["tools/call"] = make_result_handler(make_text_result("hunter2", isError=True))
        await agent.call("s", {"mode": "fast"})
    report = get_json_report(tmp_path / "u.db")
    (_, contract), tool_totals = report["contracts"], report["tools"][-1]
    assert (contract["parameter"], contract["value"], contract["calls"], contract["verdict"]) == (
        "mode",
        "slow",
        1,
        "in_use",
    )
    assert [tool_totals[key] for key in ("tool", "calls", "errors", "versions", "arguments")] == [
        "s_v2",
        2,
        1,
        {"2": 2},
        ["mode", "password"],
    ]
    assert b"hunter2" not in (tmp_path / "u.db").read_bytes()


async def record_history(path, days, server=None):
    """Record usage in `path`. `days` maps a number of days before today to the tools called on that day."""
    server = server or FakeServer(make_tool("s_v1", "Deprecated: use s_v2."), "s_v2")
    for days_ago, names in sorted(days.items(), reverse=True):
        async with ClientFactory("wrap")(
            server, usage=path, clock=FakeClock(time.time() - days_ago * SECONDS_PER_DAY)
        ) as agent:
            await agent.list_tool_names()
            for name in names:
                await agent.call(name)


@pytest.mark.parametrize(
    ("days", "verdict", "expected_text"),
    [
        ({**dict.fromkeys(range(28), ()), 3: ["s_v1"]}, "in_use", "still in use"),
        ({**dict.fromkeys(range(28), ()), 28: ["s_v1"]}, "quiet", "quiet for 4 weeks"),
        (
            {**dict.fromkeys(range(0, 54, 2), ()), 60: ["s_v1"]},
            "not_observed",
            "not observed long enough (27 of 28 days)",
        ),
        ({0: ["s_v2"]}, "not_observed", "not observed long enough (1 of 28 days)"),
    ],
)
async def test_only_days_with_a_connection_count_as_quiet(tmp_path, days, verdict, expected_text):
    await record_history(tmp_path / "u.db", days)
    assert get_json_report(tmp_path / "u.db")["contracts"][0]["verdict"] == verdict
    assert expected_text in run_report(tmp_path / "u.db").stdout


async def test_report_merges_files_and_directories_without_duplicates(tmp_path):
    for name in ("a.db", "fleet/b.db", "fleet/nested/c.db"):
        async with ClientFactory("wrap")(FakeServer(make_tool("old", "Deprecated.")), usage=tmp_path / name) as agent:
            await agent.call("old")
    extra_options = ["--usage", str(tmp_path / "fleet"), "--usage", str(tmp_path / "fleet/b.db")]
    assert [row["calls"] for row in get_json_report(tmp_path / "a.db", *extra_options)["contracts"]] == [3]
    assert max(map(len, run_report(tmp_path).stdout.splitlines())) <= 100


async def test_adapter_is_quiet_after_four_active_weeks_without_calls(tmp_path, clock):
    async def connect_daily(days, **settings):
        for _ in range(days):
            async with ClientFactory("wrap")(
                FakeServer("new"), usage=tmp_path / "u.db", clock=clock, **settings
            ) as agent:
                await agent.list_tools()
            clock.now += SECONDS_PER_DAY

    await connect_daily(28)
    await connect_daily(27, adapters={"old": {"to": "new"}})
    assert "old: not observed long enough (27 of 28 days)" in run_report(tmp_path / "u.db").stdout
    await connect_daily(1, adapters={"old": {"to": "new"}})
    assert "old: quiet for 4 weeks, so it can be deleted" in run_report(tmp_path / "u.db").stdout
    async with ClientFactory("wrap")(
        FakeServer("new"), usage=tmp_path / "u.db", clock=clock, adapters={"old": {"to": "new"}}
    ) as agent:
        await agent.call("old")
    report = get_json_report(tmp_path / "u.db")
    assert [(row["tool"], row["calls"]) for row in (*report["adapters"], *report["tools"])] == [("old", 1), ("new", 1)]


FORKING_PROGRAM = """
import os, sys, threading, anyio
from mcp_client_compat import Compat
from tests.support.fake_server import FakeServer
from tests.support.frontends import ClientFactory
compat = Compat(usage=sys.argv[1])

async def call_tool(name, after_call=None):
    async with ClientFactory("wrap")(FakeServer(name), compat=compat) as agent:
        await agent.call(name)
        if after_call:
            await anyio.to_thread.run_sync(after_call)

def fork_child():
    if (child := os.fork()) == 0:
        (thread := threading.Thread(target=anyio.run, args=(call_tool, "child"))).start()
        thread.join()
        os._exit(0)
    os.waitpid(child, 0)

anyio.run(call_tool, "parent", fork_child)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_counts_only_its_own_calls(tmp_path):
    subprocess.run([sys.executable, "-c", FORKING_PROGRAM, tmp_path / "u.db"], cwd=ROOT, check=True, timeout=60)
    assert {row["tool"]: row["calls"] for row in get_json_report(tmp_path / "u.db")["tools"]} == {
        "child": 1,
        "parent": 1,
    }


FORKING_CALLBACK_PROGRAM = """
import os, sys, anyio
from mcp_client_compat import Compat
from tests.support.fake_server import FakeServer
from tests.support.frontends import ClientFactory

def fork_on_failure(event):
    if event.name == "compat.usage_failed":
        if (child := os.fork()) == 0:
            os._exit(0)
        print("child exited with", os.waitpid(child, 0)[1], flush=True)

async def connect():
    async with ClientFactory("wrap")(FakeServer(), compat=Compat(usage=sys.argv[1], on_event=fork_on_failure)):
        pass

anyio.run(connect)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_callback_may_fork_when_a_flush_fails(tmp_path):
    write_corrupt_file(path := tmp_path / "u.db")
    command = [get_forked_python(), "-c", FORKING_CALLBACK_PROGRAM, str(path)]
    assert subprocess.check_output(command, cwd=ROOT, text=True, timeout=20) == "child exited with 0\n"


async def test_report_includes_trend_versions_and_callers(tmp_path):
    await record_history(tmp_path / "u.db", {8: ["s_v1"] * 2, 1: ["s_v1", "s_v2"]})
    (contract,) = get_json_report(tmp_path / "u.db")["contracts"]
    assert (contract["trend"], contract["versions"], contract["replacement"]) == ("falling", {"1": 3, "2": 1}, "s_v2")
    assert [caller.split(":")[0] for caller in contract["callers"]] == ["tests/support/frontends.py"]


async def test_html_report_is_self_contained_and_escapes_server_text(tmp_path):
    name = "<script>alert('x')</script>\"; DROP TABLE calls"
    await record_history(
        tmp_path / "u.db", {0: [name]}, FakeServer(make_tool(name, "Deprecated. Removed on 2099-01-01."))
    )
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(run_report(tmp_path / "u.db", "--html").stdout)
    assert texts.count(name) == 2
    assert {"script", "link", "src", "href"}.isdisjoint(tags)


def write_corrupt_file(path):
    path.write_bytes(b"not a database" * 100)


def write_foreign_database(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE unrelated (x)")


def write_newer_format(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((ROOT / "tests/stored/format-1.sql").read_text() + "PRAGMA user_version = 2;")


@pytest.mark.parametrize("write_file", [write_corrupt_file, write_foreign_database, write_newer_format])
async def test_unsupported_file_is_unmodified_and_logged_once_without_failing_calls(tmp_path, write_file):
    write_file(path := tmp_path / "u.db")
    before = path.read_bytes()
    async with ClientFactory("wrap")(FakeServer("a"), usage=path) as agent:
        assert await agent.get_called_tool("a") == "a"
    async with ClientFactory("wrap")(FakeServer("a"), compat=agent.compat) as second_agent:
        assert await second_agent.get_called_tool("a") == "a"
    assert len(agent.get_events("usage_failed")) == 1
    assert (run_report(path).exit_code, path.read_bytes()) == (2, before)


async def test_counts_are_retained_while_the_file_is_locked(tmp_path):
    await record_history(path := tmp_path / "u.db", {0: ["s_v2"]})
    with closing(sqlite3.connect(path, isolation_level=None)) as lock_holder:
        lock_holder.execute("BEGIN EXCLUSIVE")
        async with ClientFactory("wrap")(FakeServer("s_v2"), usage=path) as agent:
            await agent.call("s_v2")
    assert "locked" in agent.get_events("usage_failed")[0]["error"]
    async with ClientFactory("wrap")(FakeServer(), compat=agent.compat):
        pass
    assert get_json_report(path)["tools"][0]["calls"] == 2


async def test_notices_are_retained_up_to_the_limit_while_flushes_fail(tmp_path, monkeypatch):
    monkeypatch.setattr("mcp_client_compat._telemetry.usage_writer._MAX_PENDING_ROWS", 2)
    write_corrupt_file(path := tmp_path / "u.db")
    server = FakeServer(*(make_tool(name, "Deprecated.") for name in "abc"))
    async with ClientFactory("wrap")(server, usage=path) as agent:
        await agent.list_tools()
    path.unlink()
    async with ClientFactory("wrap")(FakeServer(), compat=agent.compat):
        pass
    assert len(get_json_report(path)["contracts"]) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
async def test_full_disk_does_not_fail_calls_or_corrupt_the_file(tmp_path):
    await record_history(path := tmp_path / "u.db", {0: ["s_v2"]})
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
    process = await anyio.run_process(
        [sys.executable, "-B", "-c", limit_file_size + AGENT_PROGRAM, str(path)], cwd=ROOT, stdin=subprocess.DEVNULL
    )
    assert (process.stdout, process.stderr.count(b"compat.usage_failed")) == (b"called\n", 1)
    assert [row["calls"] for row in get_json_report(path)["tools"]] == [1]


def test_format_1_file_is_read_completely(tmp_path):
    with closing(sqlite3.connect(tmp_path / "u.db")) as database:
        database.executescript((ROOT / "tests/stored/format-1.sql").read_text())
    report = get_json_report(tmp_path / "u.db")
    assert [(row["tool"], row["calls"], row["errors"], row["callers"]) for row in report["tools"]] == [
        ("s_v1", 3, 1, {"agent.py:7": 3})
    ]
    assert [(row["tool"], row["replacement"], row["sunset"]) for row in report["contracts"]] == [
        ("s_v1", "s_v2", "2027-06-01")
    ]


def write_before_statement(monkeypatch, statement_index, write):
    """Call `write` once, before the reader's statement at `statement_index`. Return the list of executed statements."""
    statements, connect = [], sqlite3.connect

    def trace_statement(statement):
        statements.append(statement)
        if len(statements) == statement_index + 1:
            with suppress(sqlite3.OperationalError):  # The reader holds its lock.
                write(connect)

    def connect_with_trace(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(trace_statement)
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_with_trace)
    return statements


@pytest.mark.parametrize("is_new_file", [True, False])
async def test_a_report_reads_one_snapshot_whenever_another_process_writes(tmp_path, monkeypatch, is_new_file):
    recorded_path, path = tmp_path / "recorded.db", tmp_path / "u.db"
    async with ClientFactory("wrap")(
        FakeServer(make_tool("a", "Deprecated: do not use.")), usage=recorded_path
    ) as agent:
        await agent.call("a")

    def write_file(connect):
        with closing(connect(path, timeout=0, isolation_level=None)) as database:
            database.execute("BEGIN EXCLUSIVE")
            if is_new_file:
                usage_file.create_tables(database)
            database.execute("UPDATE calls SET calls = calls + 1")
            database.execute("COMMIT")

    for statement_index in count():
        path.write_bytes(b"" if is_new_file else recorded_path.read_bytes())
        with monkeypatch.context() as patch:
            statements = write_before_statement(patch, statement_index, write_file)
            result = run_report(path, "--json")
        assert result.exit_code == 0, result.output
        contracts = json.loads(result.stdout)["contracts"]
        assert [sum(contract["daily"].values()) for contract in contracts] == [
            totals["calls"] for totals in json.loads(result.stdout)["tools"]
        ]
        if statement_index >= len(statements):
            break
