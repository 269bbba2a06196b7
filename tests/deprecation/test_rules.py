"""The classifier's rules, and the notice formats that published servers use."""

import json
from datetime import UTC, datetime
from itertools import chain

import pytest

from mcp_client_compat import CallRefused, Compat
from mcp_client_compat._deprecation.classifier import NOTICE_RULES
from tests.deprecation.helpers import collect_notices
from tests.support.fake_server import FakeServer, make_text_result, make_tool
from tests.support.frontends import ClientFactory, needs_sdk_v2
from tests.support.http_server import FakeHTTPServer

pytestmark = pytest.mark.anyio


async def has_notice(rule, text):
    status = {"enum": ["active", "deprecated"], "description": text}
    tool = (
        make_tool("old_search", properties={"status": status})
        if rule.is_parameter_example
        else make_tool("old_search", text)
    )
    return bool(await collect_notices([tool, "new_search"]))


@pytest.mark.parametrize("rule", dict.fromkeys(chain(*NOTICE_RULES.values())), ids=lambda rule: rule.name)
async def test_rule_classifies_its_examples_and_is_not_redundant(rule, monkeypatch):
    assert await has_notice(rule, rule.example) == rule.is_notice
    assert await has_notice(rule, rule.counterexample) != rule.is_notice
    for strength, rules in NOTICE_RULES.items():
        monkeypatch.setitem(NOTICE_RULES, strength, [other for other in rules if other is not rule])
    assert await has_notice(rule, rule.example) != rule.is_notice


def extract_details(notices):
    return [(notice["subject"], notice["parameter"], notice["value"], notice["replacement"]) for notice in notices]


TOOL_NOTICE = [("tool", None, None, None)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("This feature is deprecated.", TOOL_NOTICE),
        ("This Acme Cloud tool is deprecated.", TOOL_NOTICE),
        ("This tool's output is deprecated data.", []),
        ("旧接口（不推荐）", TOOL_NOTICE),
        ("查询用户，待废弃。", TOOL_NOTICE),
        ("本接口不再使用。", TOOL_NOTICE),
        ("Returns the name, the size and the rating (deprecated).", []),
        ("Gives a package.\ndeprecated: true or false", []),
        ("Gives a state (deprecated, active or new).", []),
        ("Deprecated and will be removed.", TOOL_NOTICE),
        ("Deprecated. Use `GET /api/users` instead.", TOOL_NOTICE),
        ("Deprecated. Starts a job. Use new_tool to see how it went.", TOOL_NOTICE),
        ("Deprecated. Then call new_tool.", TOOL_NOTICE),
        ("Deprecated. Use new_tool to search.", [("tool", None, None, "new_tool")]),
        ("Deprecated. Starts a job. Is slow. Use new_tool to start one instead.", [("tool", None, None, "new_tool")]),
        ("Prefer `a` over the deprecated `b`.", [("parameter", "b", None, "a")]),
    ],
)
async def test_tool_description(text, expected):
    assert extract_details(await collect_notices([make_tool("old", text, {"a": {}, "b": {}}), "new_tool"])) == expected


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"description": "Kind: 1(Tea), 2(Cocoa, this value is deprecated), 3(Milk)"}, [("value", "p", "2", None)]),
        ({"enum": ["all", "live"], "description": "all(Include deprecated),live(Only live)"}, []),
        ({"description": "State: 1(Draft), 2(Live), 3(Deprecated)"}, []),
        ({"description": "状态：1(草稿),2(已废弃)"}, []),
        ({"description": "Deprecated. 1(Tea), 2(Milk)"}, [("parameter", "p", None, None)]),
        ({"enum": ["a", "b"], "description": "Options:a(Deprecated, use `b`),b(New)"}, [("value", "p", "a", "b")]),
        (
            {"enum": ["a", "b", "c"], "description": "`a` and `b` are deprecated."},
            [("value", "p", "a", None), ("value", "p", "b", None)],
        ),
        ({"description": "An object with colour (deprecated) and size."}, []),
        ({"anyOf": [{"description": "Deprecated."}, {"type": "string"}]}, [("parameter", "p", None, None)]),
        ({"anyOf": [{"description": "Deprecated."}, {"description": "The new form."}]}, []),
    ],
)
async def test_parameter_schema(schema, expected):
    assert extract_details(await collect_notices([make_tool("old", properties={"p": schema})])) == expected


@pytest.mark.parametrize(
    ("name", "expected_count"), [("Users_DEPRECATED_find", 1), ("FIND_DEPRECATED", 0), ("is_deprecated", 0)]
)
async def test_uppercase_marker_in_tool_name(name, expected_count):
    assert len(await collect_notices([name])) == expected_count


async def test_cyclic_replacements_are_dropped():
    assert (
        extract_details(
            await collect_notices([make_tool("a_1", "Deprecated: use b_1."), make_tool("b_1", "Deprecated: use a_1.")])
        )
        == TOOL_NOTICE * 2
    )


@pytest.mark.parametrize(
    "banner",
    [
        "[DEPRECATED] The Acme MCP server will be shut down on 2027-06-01.",
        "IMPORTANT: After 1 June 2027, use of the SSE endpoint at https://a.example/sse will no longer be supported.",
        "NOTICE: Starting 1 June 2027 the SSE endpoint https://a.example/sse is no longer available. Use /mcp.",
    ],
)
async def test_banner_in_descriptions_or_result_is_one_server_notice(banner):
    description_notices = await collect_notices([make_tool(name, f"{banner} Finds things.") for name in "abc"])
    result_notices = await collect_notices(
        ["a"], {"name": "a", "result": make_text_result(f"{banner}\n\nFound 3 things.")}
    )
    for notices in (description_notices, result_notices):
        assert [(notice["subject"], notice["sunset"]) for notice in notices] == [("server", "2027-06-01")]
    assert (
        await collect_notices(["a"], {"name": "a", "arguments": {"path": "README"}, "result": make_text_result(banner)})
        == []
    )


NOON = datetime(2027, 6, 1, 12, tzinfo=UTC).timestamp()


@needs_sdk_v2
@pytest.mark.parametrize(
    ("headers", "refusal_reason"),
    [
        ({"Deprecation": f"@{NOON:.0f}"}, "deprecated"),
        ({"Sunset": "Tue, 01 Jun 2027 12:00:00 GMT"}, "past_sunset"),
        ({"Sunset": "Tuesday, 01-Jun-27 12:00:00 GMT"}, "past_sunset"),
        ({"Sunset": "2027-06-01T14:00:00+02:00"}, "past_sunset"),
        ({"Sunset": "Tue Jun  1 12:00:00 2027"}, "past_sunset"),
    ],
)
async def test_header_is_enforced_from_its_timestamp(headers, refusal_reason, clock):
    links = '<https://a.example/v2?key=1>; rel="successor-version", <https://a.example/why>; rel=deprecation'
    clock.now = NOON - 1
    events = []
    with FakeHTTPServer().serve() as server:
        server.headers = {**headers, "Link": links}
        async with ClientFactory("connect")(
            server.url, compat=Compat(refuse=[refusal_reason], clock=clock, on_event=events.append)
        ) as agent:
            await agent.call("a")
            clock.now = NOON
            with pytest.raises(CallRefused):
                await agent.call("a")
    (notice,) = [event.fields for event in events if event.name == "compat.deprecated"]
    assert (notice["replacement"], "https://a.example/why" in notice["message"]) == ("https://a.example/v2", True)


@needs_sdk_v2
async def test_explain_prints_rule_text_and_valid_override(run, tmp_path):
    server = FakeServer(make_tool("a.b", "Finds users. Deprecated."))
    output = await run("inspect", "--explain", server=server)
    assert "by the rule stands-alone.\n  Source text: Deprecated.\n" in output
    (tmp_path / "mcp-client-compat.toml").write_text(output.partition("To override: ")[2])
    assert json.loads(await run("inspect", "--json", server=server))["deprecations"] == []
