"""Samples in `lock`, `check` and `diff`."""

import json

import anyio
import pytest

from tests.support.fake_server import (
    IS_SDK_V2,
    FakeServer,
    make_error_handler,
    make_read_only_tool,
    make_result_handler,
    make_text_result,
    make_tool,
)

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not IS_SDK_V2, reason="the command line requires mcp 2")]

SAMPLE = '[[samples]]\ntool = "query"\narguments = { sql = "select secret" }\n'
PROPERTIES = {"sql": {"type": "string"}}
QUERY = make_read_only_tool("query", properties=PROPERTIES)
ROWS = {"count": 1, "rows": [{"id": 7, "email": "ada@example.com"}]}


def make_server(body, *tools, **fields):
    server = FakeServer(*(tools or [QUERY]))
    text = body if isinstance(body, str) else json.dumps(body)
    server.handlers["tools/call"] = make_result_handler(make_text_result(text, **fields))
    return server


@pytest.fixture
def lock_path(tmp_path):
    return tmp_path / "mcp-client-compat.lock"


@pytest.fixture
def write_settings(tmp_path):
    path = tmp_path / "mcp-client-compat.toml"
    path.write_text(SAMPLE)
    return path.write_text


@pytest.fixture
def get_changes(run, write_settings):
    async def check_server(server, *options, status=1):
        output = json.loads(await run("check", "--json", *options, server=server, status=status))
        return {(change["rule"], change["path"]) for change in output["changes"]}

    return check_server


async def test_lock_records_a_shape_and_no_value(run, write_settings, lock_path):
    assert "1 tool and 1 sample" in await run("lock", server=make_server(ROWS))
    (record,) = json.loads(lock_path.read_text())["servers"]["scripted"]["samples"]
    assert record["shape"]["text_schema"]["required"] == ["count", "rows"]
    assert "ada@" not in lock_path.read_text()
    assert "secret" not in lock_path.read_text()


@pytest.mark.parametrize(
    ("body", "expected", "status"),
    [
        ({"count": 0, "rows": []}, set(), 0),
        (ROWS | {"cursor": "x"}, {("output-added", "cursor")}, 0),
        ({"count": 1, "rows": [{"id": 7}]}, {("output-removed", "rows.email")}, 1),
        ("| id |\n| 7 |", {("output-format-changed", "")}, 1),
    ],
)
async def test_check_compares_the_shape(run, get_changes, body, expected, status):
    await run("lock", server=make_server(ROWS))
    assert await get_changes(make_server(body), status=status) == expected


@pytest.mark.parametrize("option", ['match = "exact"', 'pattern = "a, b"'])
async def test_exact_and_pattern_detect_a_changed_value(run, get_changes, write_settings, option):
    write_settings(SAMPLE + option)
    await run("lock", server=make_server("a, b"))
    assert await get_changes(make_server("a, b"), status=0) == set()
    assert await get_changes(make_server("b, a")) == {("output-value-changed", "")}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (SAMPLE.replace("query", "qery"), "'qery' is unknown"),
        ('exclude = "query"\n' + SAMPLE, "exclude setting"),
        (SAMPLE.replace('"select secret"', "3"), "rejects its arguments: 'sql' does not satisfy type = string"),
    ],
)
async def test_an_invalid_call_is_not_sent(run, write_settings, lock_path, settings, expected):
    write_settings(settings)
    assert expected in await run("lock", server=(server := make_server(ROWS)), status=2)
    assert not server.calls
    assert not lock_path.exists()


async def test_lock_fails_on_a_timeout_and_runs_the_next_sample(run, write_settings, lock_path):
    write_settings(f"{SAMPLE}timeout = 0.5\n{SAMPLE}pattern = 'absent'")

    async def block_first_call(request):
        if len(server.calls) == 1:
            await anyio.sleep_forever()
        return make_text_result("text")

    server = FakeServer(QUERY)
    server.handlers["tools/call"] = block_first_call
    error = await run("lock", server=server, status=2)
    assert "sample 1 (query) failed: no result within 0.5 seconds" in error
    assert "sample 2 (query) failed: the result does not contain its pattern" in error
    assert not lock_path.exists()


@pytest.mark.parametrize(
    "handler",
    [
        make_result_handler(make_text_result("no row for ada@example.com", isError=True)),
        make_error_handler(-32603, "no row for ada@example.com"),
        make_result_handler({"content": [], "structuredContent": {"count": "ada@example.com"}}),
    ],
)
async def test_a_failed_sample_fails_check_without_the_servers_text(run, write_settings, handler):
    tool = QUERY | {"outputSchema": {"type": "object", "properties": {"count": {"type": "integer"}}}}
    await run("lock", server=(server := make_server(ROWS, tool, structuredContent=ROWS)))
    server.handlers["tools/call"] = handler
    output = await run("check", "--json", server=server, status=1)
    assert [change["rule"] for change in json.loads(output)["changes"]] == ["sample-failed"]
    assert "ada@" not in output + await run("check", server=server, status=1, stderr=True)


async def test_the_servers_error_is_shown_on_a_terminal(run, write_settings, monkeypatch):
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda stream: True, raising=False)
    error = await run("lock", server=make_server("no table\x1b[2J", isError=True), status=2)
    assert "Running samples" in error
    assert "sample 1: no table\\x1b[2J" in error


async def test_a_crash_fails_its_sample_only(run, write_settings):
    async def crash_on_first_call(request):
        if len(server.calls) == 1:
            server.disconnect()
            await anyio.sleep_forever()
        return make_text_result("text")

    write_settings(SAMPLE * 2)
    server = FakeServer(QUERY)
    server.handlers["tools/call"] = crash_on_first_call
    error = await run("lock", server=server, status=2)
    assert "sample 1 (query) failed: the connection was lost" in error
    assert "sample 2" not in error


async def test_a_damaged_shape_is_a_clear_error(run, write_settings, lock_path):
    await run("lock", server=make_server(ROWS))
    lock_path.write_text(lock_path.read_text().replace('"items": {', '"items": 3, "other": {'))
    assert "is damaged at ('samples', 0, 'shape', 'text_schema')" in await run("check", "--", "unused", status=2)


async def test_no_samples_sends_no_call_and_keeps_the_records(run, get_changes, lock_path):
    await run("lock", server=make_server(ROWS))
    locked = lock_path.read_text()
    await run("lock", "--no-samples", server=(server := make_server("text")))
    assert await get_changes(server, "--no-samples", status=0) == set()
    assert not server.calls
    assert lock_path.read_text() == locked


@pytest.mark.parametrize("lock_options", [(), ("--tool", "execute")])
async def test_a_riskier_target_is_not_called_until_lock_accepts_it(run, get_changes, write_settings, lock_options):
    write_settings('adapters.query.to = "execute"\n' + SAMPLE)
    await run("lock", server=make_server(ROWS))
    server = make_server(ROWS, make_tool("execute", properties=PROPERTIES))
    assert ("sample-failed", "") in await get_changes(server)
    assert not server.calls
    await run("lock", *lock_options, server=server)
    assert ("sample-failed", "") not in await get_changes(server, status=0)
    assert [call["name"] for call in server.calls] == ["execute", "execute"]


async def test_a_sample_that_was_never_locked_respects_the_locked_hints(run, get_changes):
    await run("lock", "--no-samples", server=make_server(ROWS))
    assert "new or was edited" in await run("check", server=make_server("text"), stderr=True)
    server = make_server(ROWS, make_tool("query", properties=PROPERTIES))
    assert ("sample-failed", "") in await get_changes(server)
    assert not server.calls


async def test_lock_tool_keeps_the_records_of_other_tools(run, get_changes, write_settings):
    write_settings(SAMPLE + '[[samples]]\ntool = "status"')
    await run("lock", server=make_server(ROWS, QUERY, "status"))
    await run("lock", "--tool", "query", server=(server := make_server("text", QUERY, "status")))
    output = json.loads(await run("check", "--json", server=server, status=1))
    assert [change["tool"] for change in output["changes"]] == ["status"]


async def test_repeated_calls_are_matched_in_order(run, get_changes, write_settings):
    async def alternate_formats(request):
        return make_text_result("created" if len(server.calls) % 2 else json.dumps(ROWS))

    write_settings(SAMPLE * 2)
    server = FakeServer(QUERY)
    server.handlers["tools/call"] = alternate_formats
    await run("lock", server=server)
    assert await get_changes(server, status=0) == set()


async def test_a_first_output_schema_is_a_caution_unless_a_sample_confirms_the_result(run, get_changes):
    await run("lock", server=make_server(ROWS))
    server = make_server(ROWS, QUERY | {"outputSchema": {"type": "object"}}, structuredContent=ROWS)
    assert await get_changes(server, "--fail-on", "caution", "--no-samples") == {("output-schema-added", "")}
    assert {rule for rule, _ in await get_changes(server, "--fail-on", "caution", status=0)} == {"output-added"}


async def test_diff_compares_the_samples_that_both_locks_have(run, write_settings):
    await run("lock", "-o", "old.lock", server=make_server(ROWS))
    await run("lock", "-o", "new.lock", server=make_server([ROWS]))
    await run("lock", "-o", "none.lock", "--no-samples", server=make_server([ROWS]))
    output = json.loads(await run("diff", "--json", "old.lock", "new.lock", status=1))
    assert [change["rule"] for change in output["changes"]] == ["output-widened"]
    assert json.loads(await run("diff", "--json", "none.lock", "new.lock"))["changes"] == []


async def test_scan_locates_a_result_field_and_a_sampled_tool_counts_as_used(run, write_settings, tmp_path):
    await run("lock", server=make_server(ROWS))
    server = make_server({"rows": ROWS["rows"]})
    (source_directory := tmp_path / "src").mkdir()
    await run("check", "--scan", "src", "--only-used", server=server, status=1)
    (source_directory / "job.py").write_text('result = call_tool("query", {})\nlog(result)\nprint(result["count"])\n')
    (source_directory / "other.py").write_text('print(basket["count"])\n')
    (change,) = json.loads(await run("check", "--scan", "src", "--json", server=server, status=1))["changes"]
    assert [location["line"] for location in change["places"]] == [3]


async def test_each_server_of_a_host_file_runs_only_its_own_samples(run, write_settings, tmp_path):
    first, second = make_server(ROWS), make_server(ROWS)
    async with first.serve_as_command() as first_command, second.serve_as_command() as second_command:
        commands = {"db": first_command, "other": second_command}
        entries = {name: {"command": command[0], "args": command[1:]} for name, command in commands.items()}
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
        assert "[[servers.NAME.samples]]" in await run("lock", "mcp.json", status=2)
        write_settings(SAMPLE.replace("samples", "servers.db.samples"))
        await run("lock", "mcp.json")
        first.handlers["tools/call"] = make_result_handler(make_text_result("text"))
        (change,) = json.loads(await run("check", "--json", "mcp.json", status=1))["changes"]
    assert (change["server"], change["rule"]) == ("db", "output-format-changed")
    assert (len(first.calls), len(second.calls)) == (2, 0)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('[samples]\ntool = "query"', "[[samples]]"),
        ("[[samples]]", "sample 1: the key tool is required"),
        (SAMPLE * 2 + 'match = "same"', "sample 2: match = 'same'"),
        (SAMPLE + 'pattern = "("', "pattern = '(': not a valid regular expression"),
        (SAMPLE + 'patern = "a"', "did you mean 'pattern'?"),
        (SAMPLE + "timeout = 0", "timeout = 0"),
        ('[[samples]]\ntool = "query"\narguments = "sql"', "arguments = 'sql'"),
    ],
)
async def test_an_invalid_sample_fails_at_load(run, write_settings, settings, expected):
    write_settings(settings)
    assert expected in await run("lock", "--", "unused", status=2)


async def test_lock_tool_keeps_the_record_for_the_other_target_of_a_split(run, get_changes, write_settings):
    adapter = 'adapters.ci = { discriminator = "method", to = { runs = "ci_runs", jobs = "ci_jobs" } }\n'
    samples = (f'[[samples]]\ntool = "ci"\narguments.method = "{method}"\n' for method in ("runs", "jobs"))
    write_settings(adapter + "".join(samples))
    await run("lock", server=make_server(ROWS, "ci_runs", "ci_jobs"))
    await run("lock", "--tool", "ci_runs", server=(server := make_server("text", "ci_runs", "ci_jobs")))
    assert await get_changes(server) == {("output-format-changed", "")}
    await run("lock", "--tool", "ci_jobs", server=server)
    assert "new or was edited" not in await run("check", server=server, stderr=True)
