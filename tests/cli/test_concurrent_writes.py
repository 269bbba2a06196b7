"""Commands that write the lock or the settings file while another process does."""

import json
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from mcp_client_compat import ConfigError
from mcp_client_compat._utils.files import lock_files, replace_files
from tests.support.fake_server import FakeServer, make_tool
from tests.support.frontends import needs_sdk_v2

pytestmark = [pytest.mark.anyio, needs_sdk_v2]
LOCK_NAME = "mcp-client-compat.lock"


def make_server(name, *tools):
    server = FakeServer(*tools)
    server.info["name"] = name
    return server


def run_before_listing(server, action):
    """Run `action` after the command has read its files, and before it writes them."""
    pending_actions = [action]

    async def list_tools(request):
        if pending_actions:
            await pending_actions.pop()()
        return await server.list_tools(request)

    server.handlers["tools/list"] = list_tools
    return server


def read_locked_tools(directory):
    servers = json.loads((directory / LOCK_NAME).read_text())["servers"]
    return {name: sorted(server["tools"]) for name, server in servers.items()}


async def test_overlapping_lock_commands_keep_both_servers(run, tmp_path):
    server = run_before_listing(make_server("first", "a"), lambda: run("lock", server=make_server("second", "b")))
    await run("lock", server=server)
    assert read_locked_tools(tmp_path) == {"first": ["a"], "second": ["b"]}
    assert [path.name for path in tmp_path.iterdir()] == [LOCK_NAME]


async def test_overlapping_lock_commands_keep_both_accepted_tools(run, tmp_path):
    await run("lock", server=FakeServer("a"))
    server = run_before_listing(FakeServer("b", "c"), lambda: run("lock", "--tool", "c", server=FakeServer("b", "c")))
    await run("lock", "--tool", "b", server=server)
    assert read_locked_tools(tmp_path) == {"scripted": ["a", "b", "c"]}


async def test_migrate_appends_to_a_settings_file_created_while_it_runs(run, tmp_path):
    settings_path = anyio.Path(tmp_path / "mcp-client-compat.toml")
    await run("lock", server=FakeServer(make_tool("a", properties={"page_id": {"type": "string"}})))
    server = FakeServer(make_tool("a", properties={"pageId": {"type": "string"}}))
    run_before_listing(server, lambda: settings_path.write_text('exclude = ["purge"]\n'))
    await run("migrate", "--write", server=server)
    settings = tomllib.loads(await settings_path.read_text())
    assert settings == {"exclude": ["purge"], "adapters": {"a": {"rename": {"page_id": "pageId"}}}}


def test_the_mutex_serializes_updates(tmp_path):
    (path := tmp_path / "counter").write_text("0")

    def increment_counter(_):
        with lock_files([path], "counter"):
            replace_files({path: b"%d" % (int(path.read_text()) + 1)}, "counter")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(20)))
    assert path.read_text() == "20"


async def test_the_mutex_of_a_killed_process_is_removed(run, tmp_path):
    program = f"""if True:
        import os, pathlib
        from mcp_client_compat._utils.files import lock_files
        with lock_files([pathlib.Path({str(tmp_path / LOCK_NAME)!r})], "lock"):
            os._exit(0)
    """
    await anyio.run_process([sys.executable, "-c", program])
    assert len(list(tmp_path.iterdir())) == 1
    await run("lock", server=FakeServer("a"))
    assert [path.name for path in tmp_path.iterdir()] == [LOCK_NAME]


def test_no_file_is_replaced_if_one_cannot_be_written(tmp_path):
    (path := tmp_path / "first").write_text("old")
    with pytest.raises(ConfigError, match=r"cannot write the file .*second"):
        replace_files({path: b"new", tmp_path / "missing" / "second": b"new"}, "file")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_failed_rename_restores_the_earlier_files(tmp_path):
    (existing := tmp_path / "existing").write_text("old")
    (directory := tmp_path / "directory").mkdir()
    with pytest.raises(ConfigError, match=r"cannot write the file .*directory"):
        replace_files({existing: b"new", tmp_path / "created": b"new", directory: b"new"}, "file")
    assert (sorted(tmp_path.iterdir()), existing.read_text()) == ([directory, existing], "old")
