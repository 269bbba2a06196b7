"""Which `[servers.NAME]` settings table applies to which server."""

import json
import subprocess

import pytest

from mcp_client_compat import CompatGroup, ConfigError
from tests.support.fake_server import FakeServer
from tests.support.fork_server import get_forked_python
from tests.support.frontends import ROOT, make_forked_command, needs_sdk_v2

pytestmark = [pytest.mark.anyio, needs_sdk_v2]
USERS_SERVER = {"command": get_forked_python(), "args": [str(ROOT / "examples/users_server.py")]}


@pytest.fixture
def settings_path(tmp_path):
    return tmp_path / "mcp-client-compat.toml"


@pytest.fixture
def host_file(tmp_path):
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"users": USERS_SERVER}}))
    return path


async def test_a_command_uses_the_top_level_if_no_table_affects_access(run, settings_path):
    settings_path.write_text("deprecated_tools = 'label'\nservers.db.cache_ttl = 1")
    stderr = await run("inspect", server=FakeServer("read"), stderr=True)
    assert "only the top-level settings" in stderr
    assert "--server with one of: db" in stderr


@pytest.mark.parametrize(("command", "table"), [("lock", "exclude = ['purge']"), ("proxy", "cache_ttl = 1")])
async def test_an_ambiguous_table_is_an_error(run, settings_path, command, table):
    settings_path.write_text(f"deprecated_tools = 'label'\nservers.db.{table}")
    assert "name one of db" in await run(command, "--config", settings_path, "--", "unused", status=2)


async def test_a_table_for_an_absent_server_is_logged(run, settings_path, host_file):
    settings_path.write_text("servers.github.exclude = ['purge']")
    assert "[servers.github] is not used" in await run("inspect", host_file, stderr=True)
    events = []
    CompatGroup.from_file(host_file, settings_path, on_event=events.append)
    assert [(event.name, event.fields["setting"]) for event in events] == [("compat.idle_setting", "servers.github")]


@pytest.mark.parametrize("key", ["user", "USERS", "usres"])
def test_a_near_miss_is_an_error_unless_the_server_has_its_own_table(settings_path, host_file, key):
    settings_path.write_text(f"servers.{key}.exclude = ['purge']")
    with pytest.raises(ConfigError, match="did you mean 'users'"):
        CompatGroup.from_file(host_file, settings_path)
    settings_path.write_text(f"servers.{key}.exclude = ['purge']\nservers.users = {{}}")
    assert CompatGroup.from_file(host_file, settings_path).failures == {}


@pytest.mark.parametrize("has_config_option", [False, True])
def test_the_proxy_logs_that_it_is_not_using_the_default_settings_file(settings_path, host_file, has_config_option):
    settings_path.write_text("include = ['query_users_v2']")
    options = ["--config", settings_path] if has_config_option else []
    command = make_forked_command("proxy", *options, host_file)
    process = subprocess.run(command, cwd=host_file.parent, input="", capture_output=True, text=True)
    assert process.returncode == 0
    assert ("the proxy is not using this file" in process.stderr) is not has_config_option


async def test_an_unreachable_server_with_a_name_setting_is_not_reported_as_removed(run, settings_path, host_file):
    settings_path.write_text("servers.users.name = 'accounts'")
    host_file.write_text(json.dumps({"mcpServers": {"users": USERS_SERVER, "other": USERS_SERVER}}))
    await run("lock", host_file)
    host_file.write_text(json.dumps({"mcpServers": {"users": {"command": "./missing"}, "other": USERS_SERVER}}))
    assert "server-removed" not in await run("check", "--json", host_file, status=2, stderr=False)
