"""No command prints a server's text as a CI command or a control character."""

import html
import json
import re
import tomllib

import pytest
from click.testing import CliRunner

from mcp_client_compat.cli import main
from tests.support.fake_server import FakeServer, make_error_handler, make_tool
from tests.support.frontends import ClientFactory, needs_sdk_v2

pytestmark = [pytest.mark.anyio, needs_sdk_v2]
NAMES = ["::error::forged", "a##[error]b", "a##vso[task.complete]", "a\x1b[31m\x9b\x7f\u202e\u200b\U000e0041b"]


def make_server(parameter):
    description = f"Deprecated: do not use.\n{' '.join(NAMES)}"
    server = FakeServer(*(make_tool(name, description, {parameter: {"type": "string"}}) for name in NAMES))
    server.info["name"] = "::warning::##[group]"
    return server


def assert_escaped(output):
    assert "forged" in output
    assert not re.search(r"^\s*::|##\w*\[", output, re.MULTILINE)
    assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["inspect", "--explain"], 0),
        (["inspect", "--json"], 0),
        (["check", "--all"], 1),
        (["check", "--json"], 1),
        (["check", "--markdown"], 1),
        (["lock", "--tool", "*"], 0),
        (["migrate"], 0),
    ],
)
async def test_standard_output_is_escaped(run, arguments, status):
    await run("lock", server=make_server("a_b"))
    assert_escaped(await run(*arguments, server=make_server("aB"), status=status))


async def test_an_error_message_is_escaped(run):
    server = FakeServer("a")
    server.handlers["tools/list"] = make_error_handler(-32603, "\n".join(NAMES))
    assert_escaped(await run("inspect", server=server, status=2))


async def test_only_generated_annotations_are_workflow_commands(run):
    await run("lock", server=make_server("a_b"))
    output = await run("check", "--github", server=make_server("aB"), status=1)
    output, annotation_count = re.subn(r"^::error title=", "", output, flags=re.MULTILINE)
    assert annotation_count == len(NAMES)
    assert_escaped(output)


async def test_escaped_json_and_toml_keep_their_values(run, tmp_path):
    assert json.loads(await run("inspect", "--json", server=make_server("a_b")))["tools"] == sorted(NAMES)
    await run("lock", server=make_server("a_b"))
    printed_settings = await run("migrate", "--write", server=make_server("aB"))
    for settings in (printed_settings, (tmp_path / "mcp-client-compat.toml").read_text(encoding="utf-8")):
        assert_escaped(settings)
        assert sorted(tomllib.loads(settings)["adapters"]) == sorted(NAMES)


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("options", [[], ["--json"], ["--html"]])
async def test_a_report_is_escaped(tmp_path, options, encoding):
    async with ClientFactory("wrap")(make_server("a"), usage=tmp_path / "usage.db") as agent:
        await agent.list_tool_names()
    result = CliRunner(charset=encoding).invoke(main, ["report", "--usage", str(tmp_path / "usage.db"), *options])
    output = result.stdout_bytes.decode()
    assert_escaped(output)
    if options == ["--html"]:
        assert "a##[error]b" in html.unescape(output)
