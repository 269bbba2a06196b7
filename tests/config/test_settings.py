"""Settings, in code and in files."""

from datetime import date
from enum import Enum

import pytest

from mcp_client_compat import Adapter, Compat, ConfigError, ToolPolicy
from tests.support.fake_server import FakeServer
from tests.support.frontends import ClientFactory, get_protocol_version

pytestmark = pytest.mark.anyio

SETTINGS_TOML = """\
# 设置
protocols = ["2025-06-18"]
cache_ttl = 1.5

[tools]
search = 1.10

[tools.old]
sunset = "2027-06-01"
"""


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cache_tll": 5}, "cache_tll = 5: no such setting; did you mean 'cache_ttl'"),
        ({"cache_ttl": -1}, "cache_ttl = -1"),
        ({"cache_ttl": True}, "cache_ttl = True"),
        ({"probe_timeout": "soon"}, "probe_timeout = 'soon'"),
        ({"deprecated_tools": "hidden"}, "deprecated_tools = 'hidden': did you mean 'hide'"),
        ({"refuse": {"past-sunset"}}, "did you mean 'past_sunset'"),
        ({"protocols": ["2025-11-26"]}, "did you mean '2025-11-25'"),
        ({"protocols": []}, "at least one"),
        ({"tools": {"s": "two"}}, "tools.s = 'two': expected versions"),
        ({"tools": {"s": "1-2"}}, "tools.s = '1-2'"),
        ({"tools": {"s": ""}}, "tools.s = ''"),
        ({"tools": {"s": None}}, "tools.s = None"),
        ({"tools": {"s": True}}, "tools.s = True"),
        ({"tools": {"s": {"version": 2}}}, "tools.s: version = 2: no such setting; did you mean 'versions'"),
        ({"tools": ["s"]}, r"tools = \['s'\]"),
        ({"adapters": {"s": {"set": {"a": object()}}}}, "adapters.s: set.a = <object"),
        ({"server_version": "new"}, "server_version = 'new'"),
        ({"on_event": 3}, "on_event = 3"),
        ({"lock": "no-such.lock"}, "cannot read the lock no-such.lock"),
    ],
)
def test_a_bad_setting_fails_at_construction_with_its_key_and_value(settings, message):
    with pytest.raises(ConfigError, match=message):
        Compat(**settings)


def test_adapter_converts_keys_and_values_to_the_same_json_text():
    State = Enum("State", {"OPEN": "open"})
    adapter = Adapter(values={"filter": {State.OPEN: date(2027, 1, 1), date(2027, 1, 1): State.OPEN}})
    assert adapter.values == {"filter": {"open": "2027-01-01", "2027-01-01": "open"}}


def test_ambiguous_date_is_rejected():
    with pytest.raises(ConfigError, match="sunset = '03/04/2027': expected a date written as YYYY-MM-DD"):
        ToolPolicy(sunset="03/04/2027")


async def get_session_summary(path, server=None):
    """Return the protocol version, tool names and deprecation events of a session with the settings at `path`."""
    events = []
    compat = Compat.from_file(path, server, on_event=events.append)
    async with ClientFactory("wrap")(FakeServer("old", "search_v1_1", "search_v1_10"), compat=compat) as agent:
        agent.recorded_events = events
        return (
            get_protocol_version(agent),
            await agent.list_tool_names(),
            [(event["server"], event["sunset"]) for event in agent.get_events("deprecated")],
        )


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(SETTINGS_TOML, id="plain"),
        pytest.param("\ufeff" + SETTINGS_TOML, id="BOM"),
        pytest.param(SETTINGS_TOML.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(
            SETTINGS_TOML.replace('"2027-06-01"', "2027-06-01").replace('"2025-06-18"', "2025-06-18"), id="bare dates"
        ),
        pytest.param(SETTINGS_TOML.replace('"2027-06-01"', "2027-06-01T00:00:00Z"), id="a date and time"),
        pytest.param(
            "[tool.mcp-client-compat]\n" + SETTINGS_TOML.replace("[tools", "[tool.mcp-client-compat.tools"),
            id="pyproject",
        ),
    ],
)
async def test_equivalent_file_variants_give_the_same_settings(tmp_path, content):
    (path := tmp_path / "settings.toml").write_bytes(content.encode())
    assert await get_session_summary(path) == ("2025-06-18", ["old", "search_v1_10"], [("scripted", "2027-06-01")])


async def test_a_servers_table_overlays_the_top_level_and_paths_are_relative_to_the_file(tmp_path):
    (path := tmp_path / "settings.toml").write_text(
        SETTINGS_TOML + '[servers.crm]\ntools.search = 1.1\nusage = "usage.db"\n'
    )
    assert await get_session_summary(path, "crm") == ("2025-06-18", ["old", "search_v1_1"], [("crm", "2027-06-01")])
    assert (tmp_path / "usage.db").exists()
    with pytest.raises(ConfigError, match="did you mean 'crm'"):
        Compat.from_file(path, "crn")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.toml", b"cache-ttl = 1", "a.toml: cache-ttl = 1: no such setting; did you mean 'cache_ttl'"),
        ("a.toml", b"[servers.x]\nrefuze = []", r"\[servers.x\] refuze"),
        ("a.toml", b"[tools]\ns = >=1", "not valid TOML.*line 2"),
        ("a.toml", "name = 'x'".encode("utf-16"), "save it as UTF-8"),
        ("a.toml", b"[servers.x]\n[servers.y]", "name one of x, y"),
        ("a.toml", b"cache_ttl = 1\n[servers.x]\nexclude = ['a']", "name one of x with server= or --server"),
        ("a.toml", b"lock = '~nobodys/a.lock'", "cannot read the lock .*~nobodys"),
        ("pyproject.toml", b"[project]", r"no \[tool.mcp-client-compat\] table"),
    ],
)
def test_a_bad_file_is_an_error_that_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        Compat.from_file(tmp_path / name)


@pytest.mark.parametrize(
    ("top_level", "arguments", "expected_tools"),
    [
        ("", {}, ["read"]),
        ("cache_ttl = 1", {"server": "db"}, ["read"]),
        ("cache_ttl = 1", {"name": "db"}, ["read"]),
        ("name = 'db'", {}, ["read"]),
        ("cache_ttl = 1", {"name": "other"}, ["purge", "read"]),
        ("servers.other = {}", {"server": "other"}, ["purge", "read"]),
    ],
)
async def test_a_server_table_applies_to_the_server_that_it_names(tmp_path, top_level, arguments, expected_tools):
    (path := tmp_path / "settings.toml").write_text(f"{top_level}\nservers.db.exclude = ['purge']")
    async with ClientFactory("wrap")(FakeServer("read", "purge"), compat=Compat.from_file(path, **arguments)) as agent:
        assert await agent.list_tool_names() == expected_tools
