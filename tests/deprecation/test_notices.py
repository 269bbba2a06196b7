"""Notice parsing, end to end. `tests/cases/README.md` describes the case files."""

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.deprecation.helpers import collect_notices
from tests.support.cases import get_case_id, load_cases
from tests.support.fake_server import make_error_handler, make_text_result, make_tool
from tests.support.frontends import SdkError

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("case", load_cases("notices") + load_cases("more-notices"), ids=get_case_id)
async def test_case_matches_expected_notices(case):
    def extract_details(notices):
        return {
            (notice["tool"], notice["parameter"]): (notice["replacement"], notice["sunset"])
            for notice in notices
            if notice["tool"]
        }

    assert extract_details(await collect_notices(case["tools"], case["call"])) == extract_details(case["expect"])


@pytest.mark.parametrize(
    "description",
    [
        "v1 已弃用，将于 2027-06-01 下线，请迁移到 v2",
        "Finds users. v1 is deprecated and will be removed on 2027-06-01; migrate to v2.",
        "Finds users. v1 is deprecated. Will be removed on 1 June 2027.",
        "Replaces query_users_v1 (deprecated, removal on June 1st, 2027).",
    ],
)
async def test_new_tool_description_deprecates_only_old_tool(description):
    (notice,) = await collect_notices(["query_users_v1", make_tool("query_users_v2", description)])
    assert (notice["tool"], notice["replacement"], notice["sunset"]) == (
        "query_users_v1",
        "query_users_v2",
        "2027-06-01",
    )
    assert await collect_notices([make_tool("query_users_v2", description)]) == []


@pytest.mark.parametrize(
    "description",
    [
        "Deprecated since 2026-01-05. Use new_tool instead. It will be removed on 1 June 2027.",
        "此工具已弃用，将于2027年6月1日下线，请使用 new_tool。",
        "このツールは非推奨です。2027年6月1日に削除されます。代わりに new_tool を使用してください。",
        "이 도구는 더 이상 사용되지 않습니다. 2027년 6월 1일에 제거될 예정입니다. 대신 new_tool을 사용하세요.",
        "Dieses Werkzeug ist veraltet und wird am 1. Juni 2027 entfernt. Verwenden Sie stattdessen new_tool.",
        "Cet outil est obsolète et sera supprimé le 1er juin 2027. Utilisez new_tool à la place.",
        "Esta herramienta está obsoleta y se eliminará el 1 de junio de 2027. Use new_tool en su lugar.",
        "Esta ferramenta foi descontinuada e será removida em 1 de junho de 2027. Utilize new_tool.",
        "Этот инструмент устарел и будет удалён 1 июня 2027 года. Используйте new_tool.",
    ],
)
async def test_replacement_and_sunset_are_parsed_in_each_language(description):
    (notice,) = await collect_notices([make_tool("old", description), "new_tool"])
    assert (notice["tool"], notice["replacement"], notice["sunset"]) == ("old", "new_tool", "2027-06-01")


@pytest.mark.parametrize(
    ("text", "sunset", "removed_in"),
    [
        ("will be removed on 03/04/2027", None, None),
        ("will be removed on 13/04/2027", "2027-04-13", None),
        ("will be removed on 04/13/2027", "2027-04-13", None),
        ("will be removed on 2027-02-30", None, None),
        ("will be removed after Sept. 3, 2027", "2027-09-03", None),
        ("will be removed in Q4 2027", "2027-10-01", None),
        ("will be removed in v3.1", None, "3.1"),
        ("will be removed in 2027.4.0", None, "2027.4.0"),
        ("since 2026-03-01", None, None),
        ("since 2.4, removed in 3.0", None, "3.0"),
        ("on 2026-03-01, supported until 2027-03-01", "2027-03-01", None),
    ],
)
async def test_removal_date_is_distinguished_from_deprecation_date_and_version(text, sunset, removed_in):
    (notice,) = await collect_notices([make_tool("old", f"Deprecated {text}.")])
    assert (notice["sunset"], notice["removed_in"]) == (sunset, removed_in)


@pytest.mark.parametrize(
    ("description", "is_notice"),
    [
        ("Finds users DEPRECATED use new_tool", True),
        ("Finds users, deprecated since 2.0", True),
        ("Finds users (old API, deprecated)", True),
        ("Use of this tool is deprecated.", True),
        ("Finds users. Support ends on 2027-06-01.", True),
        ("Alias of new_tool (deprecated).", True),
        ("查询用户 已废弃", True),
        ("旧版查询接口，已被 new_tool 替代", True),
        ("Filters by state (open, deprecated).", False),
        ("The old API is deprecated, so this calls the new one.", False),
        ("Returns name, deprecated, licence.", False),
        ("This tool shuts down a machine.", False),
        ("Outdated packages. Use new_tool to upgrade them.", False),
        ("Deprecation: scans the code for old APIs", False),
        ("Turned off by default. Use new_tool to enable.", False),
    ],
)
async def test_informal_notice_is_distinguished_from_mention(description, is_notice):
    tool = make_tool("old", description, {"state": {"enum": ["open", "deprecated"]}})
    assert [notice["tool"] for notice in await collect_notices([tool, "new_tool"])] == ["old"] * is_notice


@pytest.mark.parametrize("prefix", ["fs_", "fs-", "fs__", "fs___", "my_fs."])
async def test_replacement_resolves_with_gateway_prefix(prefix):
    tools = [make_tool(f"{prefix}read", "Deprecated: use read_text instead."), f"{prefix}read_text", "db__read_text"]
    assert [notice["replacement"] for notice in await collect_notices(tools)] == [f"{prefix}read_text"]


async def test_instructions_deprecate_server_and_tools():
    notices = await collect_notices(
        ["old_one", "new_one"],
        instructions="This server is deprecated and shuts down on 2027-06-01.\n`old_one` is deprecated; use new_one.",
    )
    assert [(notice["subject"], notice["tool"], notice["sunset"], notice["replacement"]) for notice in notices] == [
        ("server", None, "2027-06-01", None),
        ("tool", "old_one", None, "new_one"),
    ]


async def test_removed_tool_error_is_parsed_as_notice(connect_client, make_server):
    server = make_server("new_one")
    server.handlers["tools/call"] = make_error_handler(-32602, "Tool 'old_one' has been removed. Use new_one instead.")
    async with connect_client(server) as agent:
        with pytest.raises(SdkError, match="has been removed"):
            await agent.call("old_one")
        assert [(notice["tool"], notice["replacement"]) for notice in agent.get_events("sunset_call")] == [
            ("old_one", "new_one")
        ]


async def test_only_start_and_end_of_result_are_parsed():
    notice = "\nThis tool is deprecated.\n"
    padding = "row\n" * 1000
    for text, expected_count in ((notice + padding, 1), (padding + notice, 1), (padding + notice + padding, 0)):
        assert len(await collect_notices(["a"], {"name": "a", "result": make_text_result(text)})) == expected_count


TOKENS = [
    "deprecated",
    "Deprecated:",
    "use",
    "a",
    "b_v1",
    "v1",
    "(",
    ")",
    "`",
    "\n",
    ".",
    "已弃用",
    "下线",
    "removed on",
    "2027-06-01",
    "31/31/2027",
    "İ",
    "this tool",
    "is",
    '{"',
    '":',
    "}",
    "²",
]
TEXT = st.text(max_size=30) | st.lists(st.sampled_from(TOKENS), max_size=14).map(" ".join)
KEYS = st.sampled_from(
    [
        "deprecated",
        "_deprecation",
        "sunset",
        "replacement",
        "description",
        "properties",
        "anyOf",
        "items",
        "$ref",
        "enum",
        "const",
        "fastmcp",
        "versions",
        "version",
        "tags",
        "warning",
        "a",
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**40), 2**40) | TEXT | st.sampled_from(["#", "#/properties/a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=10,
)
OBJECTS = st.dictionaries(KEYS, JSON, max_size=3)


@settings(max_examples=250)
@given(TEXT, OBJECTS, OBJECTS, TEXT, OBJECTS)
def test_parsers_never_raise_on_arbitrary_text_or_json(description, schema, meta, text, structured_content):
    async def list_and_call():
        tools = [make_tool("b_v2", description, {"a": schema}, _meta=meta), "b_v1"]
        call = {
            "name": "b_v2",
            "arguments": {"a": structured_content},
            "result": make_text_result(text, structuredContent=structured_content, _meta=meta),
        }
        # On exit, the client also asserts that the middleware suppressed no internal error.
        return await collect_notices(tools, call, instructions=description)

    assert {notice["tool"] for notice in anyio.run(list_and_call)} <= {None, "b_v1", "b_v2"}
