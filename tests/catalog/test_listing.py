"""Pagination, malformed definitions, listing limits and output validation."""

import gc
from datetime import timedelta

import anyio
import pytest

from mcp_client_compat import ListingError
from tests.support.fake_server import IS_SDK_V2, RpcError, make_result_handler, make_text_result, make_tool
from tests.support.frontends import (
    SdkError,
    in_process_frontends,
    only_legacy,
    parametrize_frontends,
    reconnecting_frontends,
)

pytestmark = pytest.mark.anyio


def serve_pages(server, pages):
    """Serve `tools/list` from `pages`, which maps each cursor to its tool names and the next cursor."""

    async def list_tools(request):
        cursor = request.get("params", {}).get("cursor")
        if cursor not in pages:
            raise RpcError(-32602, "Invalid cursor")
        names, next_cursor = pages[cursor]
        return server.make_page(
            "tools", list(map(make_tool, names)), **({} if next_cursor is None else {"nextCursor": next_cursor})
        )

    server.handlers["tools/list"] = list_tools


@pytest.mark.parametrize(
    "pages",
    [
        pytest.param({None: ("b", "x"), "x": ("a", "x")}, id="repeated cursor"),
        pytest.param({None: ("b", "x"), "x": ("a", "y"), "y": ("b", "x")}, id="cursor cycle"),
        pytest.param({None: ("b", ""), "": ("a", None)}, id="valid empty cursor"),
        pytest.param({None: ("ba", ""), "": ("ba", "")}, id="repeated empty cursor"),
        pytest.param({None: ("ba", "")}, id="empty cursor as terminator"),
        pytest.param({None: ("", "x"), "x": ("", "y"), "y": ("ab", None)}, id="empty pages"),
        pytest.param({None: ("ab", "x"), "x": ("ba", None)}, id="duplicates"),
    ],
)
async def test_listing_merges_all_pages_deduplicated_and_sorted(connect_client, make_server, pages):
    server = make_server()
    serve_pages(server, pages)
    async with connect_client(server) as agent:
        assert await agent.list_tool_names() == ["a", "b"]
    assert server.count_requests("tools/list") <= 4


async def test_expired_cursor_restarts_pagination(connect_client, make_server):
    server = make_server("a", "b", page_size=1)

    async def list_tools(request):
        if server.count_requests("tools/list") == 2:
            raise RpcError(-32602, "Cursor expired")
        return await server.list_tools(request)

    server.handlers["tools/list"] = list_tools
    async with connect_client(server) as agent:
        assert await agent.list_tool_names() == ["a", "b"]


async def test_reordered_listing_serializes_identically(connect_client, make_server):
    server = make_server(make_tool("a", properties={"x": {}, "y": {}}), "b", ttl_ms=0)
    async with connect_client(server, cache_ttl=0) as agent:
        before = (await agent.session.list_tools()).model_dump_json()
        server.tools = [make_tool("b"), make_tool("a", properties={"y": {}, "x": {}})]
        assert (await agent.session.list_tools()).model_dump_json() == before
        assert server.count_requests("tools/list") == 2
        assert not agent.get_events("unannounced_change")


def make_nested_schema(depth):
    schema = {}
    for _ in range(depth):
        schema = {"items": schema}
    return schema


async def test_malformed_tool_is_dropped_and_missing_type_is_repaired(connect_client, make_server):
    malformed = [
        7,
        {"inputSchema": {}},
        {"name": "no_schema"},
        {"name": "array_input", "inputSchema": {"type": "array"}},
        make_tool("bad_description", ["x"]),
        make_tool("bad_hint", annotations={"readOnlyHint": "maybe"}),
        make_tool("bad_icon", icons=[{}]),
        make_tool("too_deep", properties={"x": make_nested_schema(120)}),
    ]
    server = make_server("good", {"name": "untyped", "description": None, "inputSchema": {"properties": {}}})
    server.tools += malformed
    async with connect_client(server) as agent:
        good, untyped = await agent.list_tools()
        assert (good["name"], untyped["inputSchema"]["type"]) == ("good", "object")
        assert await agent.get_called_tool("good") == "good"
        assert len(agent.get_events("malformed")) == len(malformed)


@parametrize_frontends("connect", "transport")
async def test_listing_too_deep_for_the_sdk_raises(connect_client, make_server):
    async with connect_client(make_server(make_tool("a", properties={"x": make_nested_schema(400)}))) as agent:
        with pytest.raises(Exception, match="nested too deeply"):
            await agent.list_tool_names()


@only_legacy
async def test_listing_of_10000_tools_is_complete(connect_client, make_server):
    async with connect_client(make_server(*(f"tool{number}" for number in range(10_000)), page_size=500)) as agent:
        assert len(await agent.list_tool_names()) == 10_000


@only_legacy
@in_process_frontends
@pytest.mark.parametrize(
    ("limit", "page"),
    [
        ("2,000 pages", []),
        ("50,000 tools", [make_tool("a")] * 10_000),
        ("67,108,864 bytes", [make_tool("a", "x" * 2**23)]),
    ],
    ids=["pages", "tools", "bytes"],
)
async def test_unbounded_listing_raises_at_a_limit(connect_client, make_server, limit, page):
    server = make_server()

    async def list_tools(request):
        return server.make_page("tools", page, nextCursor=str(request["id"]))

    server.handlers["tools/list"] = list_tools
    async with connect_client(server) as agent:
        with agent.raises(ListingError, f"past the limit of {limit}"):
            await agent.list_tool_names()


def make_output_schema(json_type):
    return {"type": "object", "properties": {"n": {"type": json_type}}, "required": ["n"]}


@parametrize_frontends("connect", "wrap")
@pytest.mark.parametrize("is_notified", [True, False])
async def test_output_is_checked_against_a_changed_schema(connect_client, make_server, is_notified):
    server = make_server(make_tool("a", outputSchema=make_output_schema("integer")))

    async def handle_call(request):
        server.tools = [make_tool("a", outputSchema=make_output_schema("string"))]
        if is_notified:
            await server.send_list_changed()
        return make_text_result("", structuredContent={"n": "one"})

    server.handlers["tools/call"] = handle_call
    async with connect_client(server) as agent:
        assert (await agent.call("a"))["structuredContent"] == {"n": "one"}
    assert len(server.calls) == 1


@parametrize_frontends("connect", "wrap")
@pytest.mark.parametrize("name", ["a_v1", "a", "on_page_3"])
async def test_output_of_a_hidden_routed_or_late_tool_is_checked_without_listing_again(
    connect_client, make_server, name
):
    server = make_server(
        *(
            make_tool(listed_name, outputSchema=make_output_schema("integer"))
            for listed_name in ("a_v1", "a_v2", "on_page_3")
        ),
        page_size=1,
    )
    server.handlers["tools/call"] = make_result_handler(make_text_result("", structuredContent={"n": 1}))
    async with connect_client(server, tools={"a": 2}) as agent:
        for _ in range(3):
            await agent.call(name)
        assert server.count_requests("tools/list") == 3
        server.handlers["tools/call"] = make_result_handler(make_text_result("", structuredContent={"n": "one"}))
        with pytest.raises(RuntimeError, match="Invalid structured content returned by tool"):
            await agent.call(name)
        server.handlers["tools/call"] = make_result_handler(make_text_result(""))
        with pytest.raises(RuntimeError, match="did not return structured content"):
            await agent.call(name)


async def test_read_timeout_applies_while_a_call_waits_for_the_listing(connect_client, make_server):
    server = make_server("a")
    server.handlers["tools/list"] = lambda request: anyio.sleep_forever()
    async with connect_client(server, tools={"a": 1}) as agent:
        with pytest.raises(SdkError, match=r"(?i)timed out"):
            await agent.call("a", read_timeout_seconds=0.05 if IS_SDK_V2 else timedelta(seconds=0.05))
    assert not server.calls


@in_process_frontends
async def test_listing_does_not_reconfigure_the_garbage_collector(connect_client, make_server, monkeypatch):
    gc_calls = []
    async with connect_client(make_server("a")) as agent:
        for function_name in ("enable", "disable", "freeze", "set_threshold"):
            monkeypatch.setattr(
                gc, function_name, lambda *_, function_name=function_name: gc_calls.append(function_name)
            )
        assert [await agent.list_tool_names() for _ in range(2)] == [["a"]] * 2
    assert gc_calls == []


@reconnecting_frontends
async def test_empty_array_from_php_is_repaired_to_an_object(connect_client, make_server):
    inner = {"type": "object", "properties": [], "default": [], "required": []}
    server = make_server(
        {"name": "a", "inputSchema": {"type": "object", "properties": []}, "annotations": []},
        make_tool("b", properties={"x": inner, "y": []}),
        {"name": "c", "inputSchema": []},
    )
    async with connect_client(server) as agent:
        assert [tool["inputSchema"].get("properties") for tool in await agent.list_tools()] == [
            {},
            {"x": {**inner, "properties": {}}, "y": {}},
            None,
        ]


@pytest.mark.parametrize(
    "field", [{"$ref": "#/$defs/Gone"}, {"type": "nonsense"}, {"pattern": "("}, {"$ref": "https://example.invalid/a"}]
)
async def test_invalid_output_schema_is_dropped_and_the_tool_stays_callable(connect_client, make_server, field):
    server = make_server(make_tool("a", outputSchema={"type": "object", "properties": {"n": field}}))
    server.handlers["tools/call"] = make_result_handler(make_text_result("", structuredContent={"n": "one"}))
    async with connect_client(server) as agent:
        assert [await agent.list_tools() for _ in range(2)] == [[make_tool("a")]] * 2
        assert (await agent.call("a"))["structuredContent"] == {"n": "one"}
        assert [(event["tool"], event["dropped"]) for event in agent.get_events("malformed")] == [("a", "outputSchema")]
