"""Adapters that are passed to `from_file`, which are merged with those of the settings file."""

import json

import pytest

from mcp_client_compat import Adapter, Compat, CompatGroup, ConfigError
from tests.support.adapters import STRING, get_sent_calls, make_schema_tool
from tests.support.fake_server import FakeServer, make_text_result
from tests.support.frontends import ClientFactory, needs_sdk_v2

pytestmark = pytest.mark.anyio
CLICK = make_schema_tool("click", target=STRING)
SHOUT = Adapter(result=lambda result: make_text_result(result["content"][0]["text"].upper()))


@pytest.fixture
def settings_path(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text('[adapters]\nclick.rename = { ref = "target" }\npress = { to = "click", rename.key = "target" }')
    return path


async def test_adapters_merge_by_name_and_field(settings_path):
    compat = Compat.from_file(settings_path, adapters={"click": SHOUT, "tap": {"to": "click"}})
    async with ClientFactory("wrap")(server := FakeServer(CLICK), compat=compat) as agent:
        calls = [("click", {"ref": "a"}), ("press", {"key": "a"}), ("tap", {"target": "a"})]
        assert [await agent.get_called_tool(*call) for call in calls] == ["CLICK", "click", "click"]
    assert get_sent_calls(server) == [("click", {"target": "a"})] * 3


def test_merged_adapters_are_validated(settings_path):
    with pytest.raises(ConfigError, match="cycle"):
        Compat.from_file(settings_path, adapters={"click": Adapter("press")})


@needs_sdk_v2
@pytest.mark.parametrize(
    ("adapters", "expected"), [({"click": SHOUT}, ["CLICK", "CLICK"]), ({"b": {"click": SHOUT}}, ["click", "CLICK"])]
)
async def test_group_merges_adapters_for_every_server_or_for_one(settings_path, tmp_path, adapters, expected):
    first, second = FakeServer(CLICK), FakeServer(CLICK)
    async with first.serve_as_command() as first_command, second.serve_as_command() as second_command:
        commands = {"a": first_command, "b": second_command}
        entries = {name: {"command": command[0], "args": command[1:]} for name, command in commands.items()}
        (host_path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
        async with CompatGroup.from_file(host_path, settings_path, adapters=adapters) as group:
            results = [await group.call_tool(f"{name}__click", {"ref": "a"}) for name in commands]
    assert [result.content[0].text for result in results] == expected
    assert get_sent_calls(first) == get_sent_calls(second) == [("click", {"target": "a"})]
