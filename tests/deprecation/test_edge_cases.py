"""One case for each condition in the notice parsers. Each case fails if its condition is removed.

An expected notice has the format `tool(parameter=value) -> replacement by SUNSET_OR_VERSION`.
"""

import json

import pytest

from tests.deprecation.helpers import collect_notices
from tests.support.fake_server import FakeServer, make_error_handler, make_text_result, make_tool
from tests.support.frontends import ClientFactory, SdkError

pytestmark = pytest.mark.anyio

OTHER_TOOLS = ["new_tool", "other_tool", "lookup", "api-search"]
PARAMETERS = {"a": {}, "b": {"enum": ["a", "c"]}, "name": {}, "title": {}, "old": {}}
BANNER = "The Acme MCP server will be shut down on 2027-06-01."
SPEEDS = ["fast", "slow", "a"]
STATES = ["active", "deprecated"]


def format_notice(notice):
    value = f"={notice['value']}" if notice["value"] else ""
    parameter = f"({notice['parameter']}{value})" if notice["parameter"] else ""
    replacement = f" -> {notice['replacement']}" if notice["replacement"] else ""
    removal = notice["sunset"] or notice["removed_in"]
    deadline = f" by {removal}" if removal else ""
    return f"{notice['tool'] or 'server'}{parameter}{replacement}{deadline}"


def format_notices(notices):
    return ", ".join(sorted(map(format_notice, notices)))


DESCRIPTION_CASES = {
    # Classification.
    "Finds users (legacy). Prefer new_tool.": "old -> new_tool",
    "Finds users. This tool is legacy code. Prefer new_tool.": "old -> new_tool",
    "Finds users. Legacy accounts are skipped. Use new_tool.": "",
    "Removed users are listed too. Use new_tool.": "",
    "The title is removed. Use `a`.": "",
    "Marks a row. Will be removed.": "",
    "Marks a row. No longer available.": "",
    "Finds users. Sunset: June 2027": "old by 2027-06-01",
    "Lists rows, live, removed; use new_tool.": "",
    "RETIRED: finds users": "old",
    "RETIRED users are found too": "",
    "Gives a state.\nREMOVED: the row is gone": "",
    "查询用户。即将下线。": "old",
    "Finds users. Deprecated accounts are kept for compatibility.": "",
    "Finds users; DEPRECATED accounts are skipped": "",
    "DEPRECATED_USERS are found too": "",
    "old弃用。": "old",
    "Shows a module:\n```\nDeprecated.\n```": "",
    "Says if this tool is deprecated.": "",
    # Lists and parentheticals.
    "Finds users.\nDeprecated: slow.": "old",
    "deprecated: slow.": "old",
    "Deprecated, slow, costly.": "old",
    "Deprecated: slow\n- Cost: free": "old",
    "- Deprecated: slow\nFinds users": "old",
    "- Note: it is slow\n- Deprecated: it is costly": "old",
    "- Cost: free\n- Deprecated: removal on 2027-06-01": "old by 2027-06-01",
    "Lists projects (deprecated), use new_tool.": "old -> new_tool",
    "Lists projects (deprecated), with removal on 2027-06-01.": "old by 2027-06-01",
    "Lists projects (DEPRECATED) and boards.": "old",
    "Lists projects, boards and tasks (deprecated since 2.0).": "old",
    "Finds users or groups (deprecated).": "old",
    "Finds users, groups; deprecated.": "old",
    "Returns:\n- owner: deprecated.": "",
    "- Note: deprecated": "old",
    "- note: deprecated": "old",
    "status: deprecated": "old",
    "Clears rows. Returns {removed: [...], kept: [...]}. They will no longer appear.": "",
    "Clears rows. Returns {\n  ids: {a: {b: 1}},\n  deprecated,\n}": "",
    "Clears rows. Returns { status: DEPRECATED } or { deprecated }.": "",
    "Clears rows. Returns:\nremoved: the rows that are no longer stored": "",
    "Clears rows and counts them (removed, kept). They are no longer stored.": "",
    "Returns {id, name}. Deprecated.": "old",
    "Finds text that starts with {. Deprecated.": "old",
    "{DEPRECATED} Finds users.": "old",
    "Finds users. Will be removed: use lookup.": "old -> lookup",
    # Pending removal.
    "Finds users. Pending removal.": "old",
    "[Pending removal] Finds users.": "old",
    "Finds users; pending removal before v4.0.": "old by 4.0",
    "Finds users. Scheduled for removal before June 2027.": "old by 2027-06-01",
    "`a` is pending removal; use `b`.": "old(a) -> b",
    "Lists the files pending removal.": "",
    "Pending removal requests are listed too.": "",
    "Returns a state: live, frozen, pending removal.": "",
    # A parameter's notice in the tool's description.
    "Finds users. `a` is an old filter (deprecated; prefer `b`).": "old(a) -> b",
    "Finds users. The `a` option sorts them, deprecated since 2.0.": "old(a)",
    "Finds users. `a` is an old filter\n(deprecated).": "old(a)",
    "Finds users. Note that `a` is\ndeprecated.": "old(a)",
    "Args:\n    a: The page size,\n        in rows.\n        Deprecated: use `b`.": "old(a) -> b",
    "Args:\n    a: The page size. This feature is deprecated.": "old(a)",
    "Finds users. Deprecated parameter: `a`.": "old(a)",
    "Args:\n    a: The page size.\nDeprecated: use new_tool.": "old -> new_tool",
    "Args:\n    a: The page size.\n\n        Deprecated: use new_tool.": "old -> new_tool",
    "Args:\n    a: The page size.\n        This tool is deprecated.": "old",
    "Finds users by `a` or by name (deprecated).": "old",
    # Subject resolution.
    "The tool is deprecated everywhere.": "old",
    "This old tool is deprecated everywhere.": "old",
    "This parameter is deprecated.": "",
    "This tool in Europe is deprecated.": "",
    "`old` is deprecated.": "old",
    "`a` is deprecated.": "old(a)",
    "lookup is deprecated.": "lookup",
    "api-search is deprecated.": "api-search",
    "v1beta_users is deprecated.": "",
    "other_tool 已被 new_tool 取代": "other_tool -> new_tool",
    "Wraps other_tool, which is deprecated.": "other_tool",
    "Wraps other_tool, deprecated since 2.0.": "other_tool",
    "Wraps `finder`; deprecated.": "old",
    "Finds users. Deprecated `new_tool` options are skipped.": "",
    "@deprecated `new_tool` replaces it.": "old -> new_tool",
    "`other_tool` is deprecated.\nUse new_tool.": "other_tool -> new_tool",
    "`other_tool` is deprecated. This tool will be removed soon.": "old, other_tool",
    "`other_tool` will be removed. Support ends on 2027-06-01.": "other_tool by 2027-06-01",
    "Finds what is deprecated. Deprecated: use new_tool.": "old -> new_tool",
    "Finds what is deprecated. `other_tool` is deprecated.": "other_tool",
    "Finds what is deprecated.\nWill be removed on 2027-06-01.": "old by 2027-06-01",
    # Server banners.
    "The Acme Cloud Suite MCP server is deprecated.": "server",
    "The Acme MCP server is deprecated if its version is below 2.": "",
    "The Acme MCP server will be shut down.": "",
    "The Acme MCP server will be shut down in a future release.": "server",
    f"This tool is deprecated. {BANNER}": "old by 2027-06-01, server by 2027-06-01",
    f"Deprecated: use new_tool. {BANNER}": "old -> new_tool by 2027-06-01, server by 2027-06-01",
    f"Takes `a` (deprecated).\n{BANNER}": "old(a), server by 2027-06-01",
    f"Takes `a`. {BANNER}": "server by 2027-06-01",
    "As of 1 June 2027 our SSE endpoint stops working.": "server by 2027-06-01",
    "Note: from Jun. 1, 2027 the SSE transport will no longer be supported.": "server by 2027-06-01",
    "The endpoint https://a.example/v1/sse is scheduled for removal on 2027-06-01.": "server by 2027-06-01",
    "After June 2027, use of https://a.example/mcp will no longer be supported.": "server by 2027-06-01",
    "We are retiring the SSE endpoint on 2027-06-01.": "server by 2027-06-01",
    "The endpoint https://a.example/v1/users will be removed on 2027-06-01.": "",
    "Keys for the MCP server will be removed on 2027-06-01.": "",
    "We are retiring the MCP server's logo on 2027-06-01.": "",
    # Replacements.
    "Deprecated. Use `PUT /v2/teams/{teamId}/users/{userId}` instead.": "old",
    "Deprecated. Use /v2/teams/:team_id instead.": "old",
    "Deprecated. Use /teams/<team_id>/list_users instead.": "old",
    "Deprecated. Use `GET /users?page_size` instead.": "old",
    "Deprecated. Use {baseUrl}/users instead.": "old",
    "Deprecated. Use /v2/list_users instead.": "old",
    "Deprecated. Use new_tool (`GET /teams/{teamId}`) instead.": "old -> new_tool",
    "Deprecated. Use docs://teams/{team_id} instead.": "old -> docs://teams/{team_id}",
    "Deprecated. Use `a` instead.": "old",
    "Deprecated. Use `finder` instead.": "old -> finder",
    "Deprecated. Use docs://guide instead.": "old -> docs://guide",
    "Deprecated. Do not use new_tool.": "old",
    "Deprecated. Use sparingly (new_tool calls it).": "old",
    "Deprecated. Use filters instead of new_tool.": "old",
    "Deprecated. Use the much faster new_tool.": "old -> new_tool",
    "Deprecated. Then use `finder` instead.": "old -> finder",
    "Legacy search. For new code use new_tool.": "old -> new_tool",
    "`a` is deprecated; use `b`.\n`b` is deprecated; use `a`.": "old(a), old(b)",
    # Removal dates and versions.
    "Deprecated. Use new_tool for data of 2027-06-01.": "old -> new_tool",
    "Deprecated: replaced by v2.": "old",
    "Deprecated. Use `DELETE /v2/users` instead.": "old",
    "Deprecated, with removal on 2027-02-30 or 2027-03-01.": "old by 2027-03-01",
    "已弃用，将在 v3.0 移除": "old by 3.0",
    "已弃用，v3.0 的各个桌面客户端里保存的那些记录会被移除": "old",
}


@pytest.mark.parametrize(("text", "expected"), DESCRIPTION_CASES.items())
async def test_tool_description(text, expected):
    assert format_notices(await collect_notices([make_tool("old", text, PARAMETERS), *OTHER_TOOLS])) == expected


@pytest.mark.parametrize(
    ("values", "text", "expected"),
    [
        (None, "This field will be removed on 2027-06-01.", "old(p) by 2027-06-01"),
        (None, "If it is null, this field is removed.", ""),
        (None, "Deprecated.\nMigrate by 2027-06-01.", "old(p) by 2027-06-01"),
        (None, "The API is deprecated.", "old(p)"),
        (None, "This tool is deprecated.", "old"),
        (None, "This feature is deprecated.", "old(p)"),
        (None, "Has no effect on new hubs; pending removal before Hub 9.2.", "old(p) by 9.2"),
        (None, "Deprecated. Use `GET /users/{a}` instead.", "old(p)"),
        (None, "State: 1(Live), 2(Pending removal)", ""),
        (None, "`a` is deprecated.", "old(a)"),
        (None, "Replaces the deprecated `a`.", "old(a) -> p"),
        (None, "Whether to edit, or not; deprecated.", "old(p)"),
        (None, "Sort by date or by rank (deprecated).", ""),
        (None, "Size(deprecated)", "old(p)"),
        (None, "Kinds: a) 1(Tea), 2(Cocoa, deprecated)", "old(p=2)"),
        (None, "1(Tea), 2(DEPRECATED Cocoa)", "old(p=2)"),
        (SPEEDS, "`a` is deprecated.", "old(p=a)"),
        (SPEEDS, "Either fast or slow (deprecated).", "old(p=slow)"),
        (SPEEDS, "fast(Quick),slow(Deprecated)", "old(p=slow)"),
        (SPEEDS, "fast(SpeedFast Quick),slow(SpeedSlow Deprecated, please use `fast`)", "old(p=slow) -> fast"),
        (SPEEDS, "`slow` is deprecated; use `b`.", "old(p=slow)"),
        (SPEEDS, "`slow` is deprecated; use `slow` or `fast`.", "old(p=slow) -> fast"),
        (STATES, "deprecated. Use `b`.", "old(p) -> b"),
        (STATES, "deprecated by default.", ""),
        (STATES, "active(Active),deprecated(Deprecated)", ""),
    ],
)
async def test_parameter_description(values, text, expected):
    schema = {"description": text, **({"enum": values} if values else {})}
    assert (
        format_notices(await collect_notices([make_tool("old", properties={"p": schema, "a": {}, "b": {}})]))
        == expected
    )


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"state": {"oneOf": [{"const": "deprecated", "title": "Deprecated"}, {"const": "live"}]}}, ""),
        ({"pending_removal": {"type": "boolean", "title": "Pending Removal"}}, ""),
        ({"with_deprecated": {"description": "Deprecated: use `b`."}, "b": {}}, "old(with_deprecated) -> b"),
    ],
)
async def test_name_containing_marker_requires_replacement_or_removal(properties, expected):
    assert format_notices(await collect_notices([make_tool("old", properties=properties)])) == expected


async def test_replacement_parameter_may_have_the_name_of_its_tool():
    tool = make_tool("query", properties={"sql": {"description": "Deprecated. Use `query`."}, "query": {}})
    assert format_notices(await collect_notices([tool])) == "query(sql) -> query"


async def test_instructions_deprecate_server_without_demonstrative():
    assert format_notices(await collect_notices(["old"], instructions="The server is deprecated.")) == "server"


@pytest.mark.parametrize(
    ("meta", "expected"),
    [
        ({"replacedBy": "finder"}, "fs_old -> finder"),
        ({"replaced_by": "finder"}, "fs_old -> finder"),
        ({"x-replaced-by": "finder"}, "fs_old -> finder"),
        ({"endOfLife": "2027-06-01"}, "fs_old by 2027-06-01"),
        ({"end_of_life": "2027-06-01"}, "fs_old by 2027-06-01"),
        ({"sunrise": "2027-06-01", "sunset": "2027-06-01"}, ""),
        ({"deprecated": "将于2027年6月1日下线"}, "fs_old by 2027-06-01"),
        ({"deprecated": {"replacement": {"name": "read"}}}, "fs_old -> fs_read"),
        ({"deprecated": {"replacement": {"tool": "read"}}}, "fs_old -> fs_read"),
        ({"deprecated": {"replacement": "the fs_read tool"}}, "fs_old -> fs_read"),
    ],
)
async def test_tool_meta(meta, expected):
    assert format_notices(await collect_notices([make_tool("fs_old", _meta=meta), "fs_read"])) == expected


def make_structured_result(content):
    return make_text_result("Done.", structuredContent=content)


@pytest.mark.parametrize(
    ("arguments", "result", "expected"),
    [
        ({}, make_text_result("Done.", _meta={"acme": {"deprecated": True}}), "old"),
        ({}, make_text_result(json.dumps({"_deprecation": {"sunset": "2027-06-01"}})), "old by 2027-06-01"),
        ({}, make_text_result(json.dumps({"deprecationWarning": "Use lookup."})), "old -> lookup"),
        ({}, make_structured_result({"_meta": {"deprecated": True}}), "old"),
        ({}, make_structured_result({"hint": {"replacement": "lookup"}}), ""),
        (
            {},
            make_structured_result({"warning": "This tool is deprecated.", "sunset": "2027-06-01"}),
            "old by 2027-06-01",
        ),
        ({}, make_structured_result({"_deprecated": "by its owner"}), ""),
        ({}, make_structured_result({"deprecated": True, "replacement": "lookup"}), "old -> lookup"),
        ({"a": 1}, make_structured_result({"deprecation": {"parameter": "a"}}), "old(a)"),
        ({}, make_structured_result({**dict.fromkeys("abcdefghijklmnopqrstuvwxyz", 1), "_deprecated": True}), "old"),
        (
            {},
            make_structured_result({"error": {"message": "`old` was removed.", "data": {"use": "lookup"}}}),
            "old -> lookup",
        ),
        ({}, make_structured_result({"warning": "`old` is deprecated.", "data": {"use": "lookup"}}), "old"),
        ({}, make_text_result("本服务已弃用。"), "server"),
        ({}, make_text_result("Deprecated: use lookup."), "old -> lookup"),
        ({}, make_text_result("warning: this tool is deprecated."), "old"),
        ({}, make_text_result("This function is deprecated, says `old`s author."), "old"),
        ({}, make_text_result("This function is deprecated. See the tool."), ""),
        ({"path": "x"}, make_text_result("This tool is deprecated. Use lookup."), "old -> lookup"),
        ({"b": 1}, make_text_result("`a` is deprecated; use `b`."), ""),
        ({"a": 1}, make_text_result("`a` is deprecated."), "old(a)"),
        ({"a": 1}, make_text_result("a: deprecated, use `b`."), "old(a) -> b"),
        ({"a": 1}, make_text_result("a: deprecated."), ""),
        ({"a": "key_1"}, make_text_result("This tool is deprecated. Use key_1."), "old"),
        ({"a": "lookup"}, make_text_result("This tool is deprecated. Use lookup."), "old -> lookup"),
        ({"a": "b"}, make_text_result("`a` is deprecated. Use `b`."), "old(a) -> b"),
        ({}, make_text_result("This tool is deprecated. Use ada@example.com."), "old"),
        ({}, make_text_result("This tool is deprecated. Use find_users."), "old -> find_users"),
    ],
)
async def test_call_result(arguments, result, expected):
    call = {"name": "old", "arguments": arguments, "result": result}
    assert (
        format_notices(await collect_notices([make_tool("old", properties={"a": {}, "b": {}}), "lookup"], call))
        == expected
    )


@pytest.mark.parametrize(
    ("other_tools", "text", "expected"),
    [
        (["Chat_Post"], "Deprecated. Use Chat.Post instead.", "old -> Chat_Post"),
        (["Chat_Post"], "Deprecated. Use the much faster Chat.Post tool.", "old -> Chat_Post"),
        (["Chat_Post"], "Chat.Post is deprecated.", "Chat_Post"),
        (["chat-post"], "Deprecated. Use `chat_post`.", "old -> chat-post"),
        (["chat_post"], "Deprecated. Use chat/post.", "old -> chat_post"),
        (["Chat_Post", "Chat.Post"], "Deprecated. Use Chat.Post.", "old -> Chat.Post"),
        (["Chat_Post", "Chat-Post"], "Deprecated. Use Chat.Post.", "old"),
    ],
)
async def test_name_resolves_with_different_separators(other_tools, text, expected):
    assert format_notices(await collect_notices([make_tool("old", text), *other_tools])) == expected


@pytest.mark.parametrize(
    ("tool_name", "message", "data", "expected"),
    [
        ("old", "Tool 'old' has been removed.", {"replacement": "lookup"}, "old -> lookup"),
        ("old", "Tool 'old' is deprecated.", {"new_name": "find_v2", "removedIn": "3.0"}, "old -> find_v2 by 3.0"),
        ("old", "Tool 'old' has been removed.", {"details": {"useInstead": "lookup"}}, "old -> lookup"),
        ("old", "Tool 'old' has been removed.", {"hint": "Call lookup instead."}, "old -> lookup"),
        ("old", "Tool 'old' has been removed.", "Use lookup instead.", "old -> lookup"),
        ("old", "Tool removed", {"alternatives": ["lookup"]}, "old -> lookup"),
        ("old", "Invalid request", {"code": "TOOL_REMOVED", "replacement": "lookup"}, "old -> lookup"),
        ("old", "Invalid request", "Tool 'old' is deprecated. Use lookup.", "old -> lookup"),
        ("old", "`a` is deprecated.", {"replacement": "b"}, "old(a) -> b"),
        ("unlisted", "Unknown tool", {"replacement": "lookup"}, "unlisted -> lookup"),
        ("unlisted", "Unknown tool", {"alternatives": ["lookup"]}, ""),
        ("old", "Rate limit exceeded", {"replacement": "lookup"}, ""),
        ("old", "The file was removed.", {"alternative": "lookup"}, ""),
        ("old", "Tool 'old' has been removed.", {"replacement": "user_1"}, "old"),
    ],
)
async def test_error_data(tool_name, message, data, expected):
    server = FakeServer(make_tool("old", properties={"a": {}, "b": {}}), "lookup")
    async with ClientFactory("wrap")(server) as agent:
        await agent.list_tool_names()
        server.handlers["tools/call"] = make_error_handler(-32602, message, data)
        with pytest.raises(SdkError):
            await agent.call(tool_name, {"a": "user_1"})
        assert format_notices(agent.get_events("deprecated")) == expected
