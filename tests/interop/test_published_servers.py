"""Published servers, among them some that the stock client cannot connect to or list."""

import json
import subprocess

import pytest

from tests.interop.installs import get_node_server_command, install_python, isolate_network
from tests.support.frontends import COMMAND, parametrize_frontends

pytestmark = pytest.mark.anyio


def run(*arguments, cwd=None):
    return subprocess.run([*COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=120)


@pytest.fixture
def repository(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    return str(tmp_path)


@parametrize_frontends("connect", "transport", "proxy")
@pytest.mark.parametrize(
    "pins", [("mcp-server-git==0.6.2", "mcp==1.1.0"), ("mcp-server-git==2026.10.19",)], ids=" ".join
)
async def test_the_git_server_connects_lists_and_answers(connect_client, repository, pins):
    async with connect_client(isolate_network([str(install_python(*pins)), "-m", "mcp_server_git"])) as agent:
        assert "git_status" in await agent.list_tool_names()
        assert "No commits yet" in await agent.get_called_tool("git_status", {"repo_path": repository})
        assert not agent.get_events("deprecated")


async def test_the_everything_server_connects_lists_and_answers(connect_client):
    async with connect_client(get_node_server_command("server-everything", "2026.8.31")) as agent:
        assert {"echo", "get-sum"} <= set(await agent.list_tool_names())
        assert await agent.get_called_tool("echo", {"message": "tea"}) == "Echo: tea"
        assert (await agent.call("get-structured-content", {"location": "Chicago"}))["structuredContent"]
        assert not agent.get_events("deprecated")


@parametrize_frontends("connect", "transport", "proxy")
async def test_a_filesystem_server_whose_schemas_have_no_type_is_listed(connect_client, tmp_path):
    async with connect_client(get_node_server_command("server-filesystem", "2025.7.1", tmp_path)) as agent:
        assert "read_file" in await agent.list_tool_names()
        assert not agent.get_events("malformed")


async def test_read_file_alone_is_deprecated_and_a_call_to_it_works_and_is_logged_once(connect_client, tmp_path):
    (file := tmp_path / "note.txt").write_text("DEPRECATED: This tool is deprecated. Use something else.")
    async with connect_client(get_node_server_command("server-filesystem", "2026.8.31", tmp_path)) as agent:
        for name in ("read_file", "read_text_file"):
            assert await agent.get_called_tool(name, {"path": str(file)}) == file.read_text()
        for event in ("deprecated", "sunset_call"):
            assert [(notice["tool"], notice["replacement"]) for notice in agent.get_events(event)] == [
                ("read_file", "read_text_file")
            ]


def test_inspect_reports_read_file_alone(tmp_path):
    output = json.loads(
        run("inspect", "--json", "--", *get_node_server_command("server-filesystem", "2026.8.31", tmp_path)).stdout
    )
    assert [(notice["tool"], notice["replacement"]) for notice in output["deprecations"]] == [
        ("read_file", "read_text_file")
    ]


def test_a_lock_of_an_old_release_passes_against_itself_and_explains_a_new_one(tmp_path):
    old, new = (get_node_server_command("server-everything", version) for version in ("2025.9.25", "2026.8.31"))
    assert run("lock", "--", *old, cwd=tmp_path).returncode == 0
    assert run("check", "--", *old, cwd=tmp_path).returncode == 0
    checked = run("check", "--", *new, cwd=tmp_path)
    assert checked.returncode == 1
    for renamed in ("get-sum", "get-tiny-image", "get-env", "trigger-long-running-operation"):
        assert f"renamed to '{renamed}'" in checked.stdout
