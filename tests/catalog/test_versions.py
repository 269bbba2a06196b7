"""Version selection and call routing."""

import threading
from contextlib import nullcontext

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import ClientSession
from mcp.types import CallToolResult, ElicitResult, Request

from mcp_client_compat import CallRefused, Compat, ToolPolicy, UnsupportedToolVersion
from tests.support.cases import get_case_id, load_cases
from tests.support.fake_server import (
    IS_SDK_V2,
    FakeServer,
    make_read_only_tool,
    make_result_handler,
    make_text_result,
    make_tool,
)
from tests.support.frontends import ClientFactory, in_process_frontends, only_modern, parametrize_frontends, to_json

pytestmark = pytest.mark.anyio


async def list_offered_names(tools, /, **settings):
    async with ClientFactory("wrap")(FakeServer(*tools), **settings) as agent:
        return await agent.list_tool_names()


@pytest.mark.parametrize("case", load_cases("names"), ids=get_case_id)
async def test_only_older_versions_of_configured_families_are_hidden(case):
    all_names = {tool["name"] for tool in case["tools"]}
    older = {name for members in case["families"].values() for name in members[:-1]}
    assert set(await list_offered_names(case["tools"])) == all_names
    assert set(await list_offered_names(case["tools"], deprecated_tools="hide")) >= all_names - older
    assert set(await list_offered_names(case["tools"], tools=dict.fromkeys(case["families"], "*"))) == all_names - older


@pytest.mark.parametrize(
    "newer",
    [
        "search_v2",
        "search-v2",
        "searchV2",
        "search.v2",
        "search@2",
        "v2_search",
        "search_v1_1",
        "search_v1.2",
        "search_20260414",
        "search_2026_04_14",
        "search2",
        "search_2",
    ],
)
async def test_each_version_marker_is_newer_than_the_bare_name(newer):
    assert await list_offered_names(["search", newer], tools={"search": "*"}) == [newer]


@pytest.mark.parametrize("older", ["search_v1", "search_legacy", "search_old", "searchDeprecated", "search_v1beta1"])
async def test_bare_name_is_newer_than_v1_and_legacy_markers(older):
    assert await list_offered_names(["search", older], tools={"*": "*"}) == ["search"]


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        *[
            (notation, "s_v2")
            for notation in (2, "2", "v2", "V2", 2.0, "==2", "=2", [1, 2], "1, 2", "1 || v2", "<=2", "~2.0")
        ],
        *[(notation, "s_v2_1") for notation in ("2.x", "2.*", "^2", ">=1,<3", ">=1 <3", ">= v1, < v3", "~=2.0", 2.1)],
        *[(notation, "s_v10") for notation in ("*", "latest", ">=2")],
        (">=11.0b1", "s_v11beta1"),
    ],
)
async def test_version_range_accepts_common_notations(versions, expected):
    assert await list_offered_names(["s_v1", "s_v2", "s_v2_1", "s_v10", "s_v11beta1"], tools={"s": versions}) == [
        expected
    ]


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ("^0.0.3", ["s_v0.0.3"]),
        ("^0.0", ["s_v0.0.4"]),
        ("^0.1.0", ["s_v0.1.5"]),
        ("^0", ["s_v0.2"]),
        ("<=2.x", ["s_v2.1"]),
        ("<2.x", ["s_v0.2"]),
        (">2.x", []),
        (">0.1.x <1", ["s_v0.2"]),
        ("~0", ["s_v0.2"]),
    ],
)
async def test_version_ranges_follow_npm_semantics(versions, expected):
    names = ["s_v0.0.3", "s_v0.0.4", "s_v0.1.5", "s_v0.2", "s_v2", "s_v2.1"]
    assert await list_offered_names(names, tools={"s": versions}) == expected


@pytest.mark.parametrize("version_fields", [{"version": "2.1.0"}, {"_meta": {"version": "2.1.0"}}])
async def test_single_tool_has_its_declared_version(version_fields):
    assert [
        await list_offered_names([make_tool("s", **version_fields)], tools={"s": version_range})
        for version_range in ("^1", "^2")
    ] == [
        [],
        ["s"],
    ]


async def test_glob_ignores_unversioned_tools_and_exact_key_takes_precedence():
    tools = ["a_v1", "a_v2", "b_v1", "b_v2", "base32", "base64", "plain"]
    assert await list_offered_names(tools, tools={"*": ">=2", "b": 1}) == ["a_v2", "b_v1", "base32", "base64", "plain"]


async def test_names_setting_assigns_versions_to_arbitrary_names():
    policy = ToolPolicy("<3", names={1: "find", "v2": "lookup", 3: "locate"})
    assert await list_offered_names(["find", "locate", "lookup"], tools={"search": policy}) == ["lookup"]


async def test_expired_version_is_selected_only_if_no_other_is_supported(clock):
    tools = ["s_v1", make_tool("s_v2", "Deprecated. Removed on 2027-01-02.")]
    assert await list_offered_names(tools, tools={"s": "*"}, clock=clock) == ["s_v1"]
    assert await list_offered_names(tools, tools={"s": 2}, clock=clock) == ["s_v2"]


@given(
    st.lists(st.sampled_from(["s", "s_v1", "s-v1", "s_v2", "sV2", "s_v2beta1", "s_old", "s2", "t_v3"]), unique=True),
    st.sampled_from(["*", "<2", 2]),
    st.randoms(),
)
def test_selection_does_not_depend_on_the_order_of_the_listing(names, versions, random):
    async def list_in_both_orders():
        return [
            await list_offered_names(order, tools={"s": versions})
            for order in (names, random.sample(names, len(names)))
        ]

    first, second = anyio.run(list_in_both_orders)
    assert first == second


async def test_family_name_routes_to_the_selection_and_other_names_are_unchanged(connect_client, make_server):
    async with connect_client(make_server("s", "s_v2", "s_v3"), tools={"s": ">=1,<3"}) as agent:
        assert [await agent.get_called_tool(name) for name in ("s", "s_v2", "s_v3", "unlisted")] == [
            "s_v2",
            "s_v2",
            "s_v3",
            "unlisted",
        ]
        (selected,) = agent.get_events("selected")
        (upgrade,) = agent.get_events("upgrade_available")
    assert (selected["family"], selected["tool"], selected["version"], selected["hidden"]) == (
        "s",
        "s_v2",
        "2",
        ["s", "s_v3"],
    )
    assert (upgrade["version"], upgrade["reason"]) == ("3", "not supported")


async def test_unconfigured_family_lists_all_versions_and_logs_a_hint(connect_client, make_server):
    async with connect_client(make_server("s", "s_v2")) as agent:
        assert await agent.list_tool_names() == ["s", "s_v2"]
        assert await agent.get_called_tool("s") == "s"
        assert [event["setting"] for event in agent.get_events("unconfigured")] == ["tools={'s': '*'}"]


@in_process_frontends
@pytest.mark.parametrize("from_thread", [False, True])
async def test_selection_persists_until_reselect_or_removal(connect_client, make_server, from_thread):
    server = make_server("s_v1")

    async def replace_tools(*names):
        server.tools = list(map(make_tool, names))
        await server.send_list_changed()
        await agent.call("sync")
        return await agent.list_tool_names()

    async with connect_client(server, tools={"s": "*"}) as agent:
        await agent.list_tool_names()
        assert await replace_tools("s_v1", "s_v2") == ["s_v1"]
        assert agent.get_events("upgrade_available")[0]["reason"] == "held until reselect()"
        if from_thread:
            thread = threading.Thread(target=agent.compat.reselect)
            thread.start()
            thread.join()
        else:
            agent.compat.reselect()
        assert agent.compat.status()[0].selections["s"].tool == "s_v2"
        await agent.wait_for_notifications(2)
        assert await replace_tools("s_v2", "s_v3") == ["s_v2"]
        assert await replace_tools("s_v3", "s_v4") == ["s_v4"]


async def test_no_supported_version_fails_that_tool_and_not_the_connection(connect_client, make_server):
    server = make_server("s_v3", "s_v4", "other")
    async with connect_client(server, tools={"s": "<3", "othre": 1}) as agent:
        assert await agent.list_tool_names() == ["other"]
        with agent.raises(UnsupportedToolVersion, "offers 3, 4, and the settings support <3"):
            await agent.call("s")
        family, typo = agent.get_events("unavailable")
    assert (family["family"], family["offered"], family["supported"], family["log_level"]) == (
        "s",
        ["3", "4"],
        "<3",
        "error",
    )
    assert (typo["family"], typo["nearest"]) == ("othre", "other")
    assert not server.calls


@pytest.mark.parametrize(("key", "message"), [("search", "offers 3"), ("serach", "did you mean 'search'")])
async def test_missing_required_tool_fails_the_connection(connect_client, make_server, key, message):
    with connect_client.raises(UnsupportedToolVersion, message):
        async with connect_client(make_server("search_v3"), tools={key: {"versions": "<3", "required": True}}):
            pass


async def test_listed_required_tool_needs_no_extra_request(connect_client, make_server):
    # A call to a tool that is not read-only would invalidate a listing that is cached only for `listChanged`.
    server = make_server(make_read_only_tool("s_v2"))
    # On mcp 1 the test transport is not inspectable, so `listChanged` alone does not make the listing cacheable.
    settings = {} if IS_SDK_V2 else {"cache_ttl": 60}
    async with connect_client(server, tools={"s": {"required": True}}, **settings) as agent:
        assert await agent.get_called_tool("s") == "s_v2"
    assert (server.count_requests("tools/list"), server.count_requests("notifications/initialized")) == (
        1,
        0 if server.modern else 1,
    )


async def test_routed_call_never_loses_an_argument_silently(connect_client, make_server):
    server = make_server(make_tool("s_v1", properties={"q": {}, "n": {}}), make_tool("s_v2", properties={"query": {}}))
    async with connect_client(server, tools={"s": {"rename": {"q": "query"}}}) as agent:
        arguments = {"q": "old"}
        await agent.call("s", arguments)
        await agent.call("s", {"q": "old", "query": "new"})
        await agent.call("s_v1", {"q": "old"})
        with agent.raises(CallRefused, "does not take 'n', as version 1 does"):
            await agent.call("s", {"n": 1})
        assert [event["parameter"] for event in agent.get_events("argument_conflict")] == ["q"]
    assert [call["arguments"] for call in server.calls] == [{"query": "old"}, {"query": "new"}, {"q": "old"}]
    assert arguments == {"q": "old"}


async def test_prompts_and_templates_get_the_same_selection_notices_and_logs(connect_client, make_server):
    server = make_server("a", capabilities={"tools": {}, "prompts": {}, "resources": {}})
    prompts = [{"name": "sum_v2"}, {"name": "sum_v1", "description": "Deprecated: use sum_v2."}, {"name": "other"}]
    templates = [
        {
            "name": "user_v1",
            "uriTemplate": "resource://v1/users/{id}",
            "description": "Deprecated. Use resource://v2/users/{id} instead.",
        },
        {"name": "user_v2", "uriTemplate": "resource://v2/users/{id}"},
    ]
    server.handlers |= {
        "prompts/list": make_result_handler(server.make_page("prompts", prompts)),
        "prompts/get": make_result_handler({"messages": []}),
        "resources/templates/list": make_result_handler(server.make_page("resourceTemplates", templates)),
        "resources/read": make_result_handler(server.make_page("contents", [])),
    }
    async with connect_client(server, tools={"sum": 2, "resource://users/{id}": "*"}) as agent:
        session = agent.session
        for name in ("sum", "sum_v1"):
            await session.get_prompt(name)
        for uri in ("resource://users/7", "resource://v1/users/7"):
            await session.read_resource(uri)
        assert [prompt.name for prompt in (await session.list_prompts()).prompts] == ["sum_v2", "other"]
        assert [
            template["name"] for template in to_json(await session.list_resource_templates())["resourceTemplates"]
        ] == ["user_v2"]
        await agent.list_tool_names()
        assert not agent.get_events("unavailable")
        assert [
            (event["subject"], event["tool"], event["replacement"]) for event in agent.get_events("sunset_call")
        ] == [
            ("prompt", "sum_v1", "sum_v2"),
            ("resource", "resource://v1/users/{id}", "resource://v2/users/{id}"),
        ]
    assert [request["params"]["name"] for request in server.get_requests("prompts/get")] == ["sum_v2", "sum_v1"]
    assert [request["params"]["uri"] for request in server.get_requests("resources/read")] == [
        "resource://v2/users/7",
        "resource://v1/users/7",
    ]


def make_fastmcp_tool(*versions, **fields):
    return make_tool("add", _meta={"fastmcp": {"version": versions[0], "versions": list(versions)}}, **fields)


@in_process_frontends
async def test_older_fastmcp_version_is_hidden_but_pinned_and_keeps_the_callers_meta(connect_client, make_server):
    server = make_server(
        make_fastmcp_tool("2.0", "1.0", description="Adds. v1 is deprecated.", outputSchema={"type": "object"})
    )
    server.handlers["tools/call"] = make_result_handler(make_text_result("no structured content"))
    async with connect_client(server, tools={"add": 1}) as agent:
        assert await agent.list_tool_names() == []
        await agent.call("add", meta={"trace": "t"})
        assert "no lock" in agent.get_events("hidden")[0]["reason"]
        assert len(agent.get_events("sunset_call")) == 1
    meta = server.calls[0]["_meta"]
    assert (meta["fastmcp"], meta["trace"]) == ({"version": "1.0"}, "t")


@parametrize_frontends("wrap")
@pytest.mark.parametrize(
    ("listed", "version_range", "pin"),
    [
        (["2.0.0-SNAPSHOT", "1.0.0-SNAPSHOT"], "<2", "1.0.0-SNAPSHOT"),
        (["2.0.0-next.1", "1.0.0"], "*", "1.0.0"),
        (["2.0.0-next.2", "2.0.0-next.1"], "2.0.0-next.1", "2.0.0-next.1"),
        (["stable", "1"], ">=1", "1"),
        (["stable", "beta"], "*", "stable"),
        (["stable", "beta"], 1, None),
    ],
)
async def test_fastmcp_version_need_not_follow_pep_440(connect_client, make_server, listed, version_range, pin):
    server = make_server(make_fastmcp_tool(*listed))
    async with connect_client(server, tools={"add": version_range}) as agent:
        with nullcontext() if pin else pytest.raises(UnsupportedToolVersion, match="offers beta, stable"):
            await agent.call("add")
    assert [call["_meta"]["fastmcp"]["version"] for call in server.calls] == [pin] * bool(pin)


@parametrize_frontends("wrap")
@pytest.mark.parametrize(
    ("template", "uri", "matches"),
    [
        ("db://users{?q}", "db://users_admin", False),
        ("db://users{?q}", "db://users/7/keys", False),
        ("db://users{?q}", "db://users", True),
        ("db://users{?q}{&n}", "db://users?n=1", True),
        ("db://users/{id}{?f}", "db://users/7?f=a/b", True),
        ("db://users/{id}", "db://users/7/keys", False),
        ("doc://a{#f}", "doc://about", False),
        ("doc://x{.ext}", "doc://xyz", False),
        ("doc://{name}.tar.gz", "doc://a.tar.gz.tar.gz", True),
        ("file://{+dir}/{name}", "file://a/b/c.txt", True),
        ("repo://{owner}/files{/path*}", "repo://a/files", True),
        ("repo://{owner}/files{/path*}", "repo://a/files/x/y", True),
        ("repo://{owner}/files{/path}", "repo://a/files/x/y", False),
        pytest.param("x://" + "{+a}a" * 20 + "b", "x://" + "a" * 2_000, False, id="no backtracking"),
    ],
)
async def test_uri_matches_the_templates_that_can_expand_to_it(connect_client, make_server, template, uri, matches):
    server = make_server(capabilities={"resources": {}})
    templates = [{"name": "t", "uriTemplate": template, "description": "Deprecated."}]
    server.handlers |= {
        "resources/templates/list": make_result_handler(server.make_page("resourceTemplates", templates)),
        "resources/read": make_result_handler(server.make_page("contents", [])),
    }
    async with connect_client(server) as agent:
        await agent.session.read_resource(uri)
        assert len(agent.get_events("sunset_call")) == matches


@parametrize_frontends("wrap")
async def test_fastmcp_selection_keeps_its_previous_schema(connect_client, make_server):
    server = make_server(make_fastmcp_tool("1", properties={"x": {}}), ttl_ms=0)
    async with connect_client(server, tools={"add": "*"}, cache_ttl=0) as agent:
        before = await agent.list_tools()
        server.tools = [make_fastmcp_tool("2", "1", properties={"y": {}})]
        assert await agent.list_tools() == before
        assert not agent.get_events("contract_changed")


@parametrize_frontends("wrap")
async def test_bare_name_is_deselected_when_its_version_becomes_unsupported(connect_client, make_server):
    server = make_server("s", ttl_ms=0)
    async with connect_client(server, tools={"s": 1}, cache_ttl=0) as agent:
        await agent.list_tool_names()
        server.tools.append(make_tool("s_v1"))
        assert await agent.list_tool_names() == ["s_v1"]


@parametrize_frontends("wrap")
async def test_argument_of_a_removed_version_is_refused(connect_client, make_server):
    server = make_server(make_tool("s_v1", properties={"q": {}}), make_tool("s_v2", properties={"query": {}}), ttl_ms=0)
    async with connect_client(server, tools={"s": "*"}, cache_ttl=0) as agent:
        await agent.list_tool_names()
        del server.tools[0]
        await agent.list_tool_names()
        with agent.raises(CallRefused, "does not take 'q'"):
            await agent.call("s", {"q": "tea"})


@parametrize_frontends("wrap")
async def test_versioned_name_as_policy_key_accepts_rename_but_not_versions(connect_client, make_server):
    server = make_server(make_tool("s_v1", properties={"query": {}}), "s_v2")
    async with connect_client(server, tools={"s_v1": {"rename": {"q": "query"}}, "s_v2": 2}) as agent:
        await agent.call("s_v1", {"q": "tea"})
        assert [event["family"] for event in agent.get_events("unavailable")] == ["s_v2"]
    assert server.calls[0]["arguments"] == {"query": "tea"}


@parametrize_frontends("wrap", "transport")
@pytest.mark.parametrize("key", ["*", "f://{+path}"])
@pytest.mark.parametrize("uri", ["f://v1/a/b", "f://v2/a/b", "f://users/7", "f://readme"])
async def test_uri_that_the_server_lists_is_never_rewritten(connect_client, make_server, key, uri):
    server = make_server(capabilities={"resources": {}})
    templates = [
        {"name": "t", "uriTemplate": template} for template in ("f://v1/{+path}", "f://v2/{+path}", "f://users/{id}")
    ]
    server.handlers |= {
        "resources/templates/list": make_result_handler(server.make_page("resourceTemplates", templates)),
        "resources/list": make_result_handler(server.make_page("resources", [{"name": "r", "uri": "f://readme"}])),
        "resources/read": make_result_handler(server.make_page("contents", [])),
    }
    async with connect_client(server, tools={key: "*"}) as agent:
        await agent.session.list_resources()
        await agent.session.read_resource(uri)
    assert server.get_requests("resources/read")[0]["params"]["uri"] == uri


@pytest.mark.parametrize("key", ["cfg://app", "cfg", "*"])
async def test_versioned_static_resource_is_pinned(connect_client, make_server, key):
    server = make_server(capabilities={"resources": {}})
    resource = {"name": "cfg", "uri": "cfg://app", "_meta": {"fastmcp": {"version": "2", "versions": ["2", "1"]}}}
    dated = [{"name": "log", "uri": f"f://log_2026010{day}"} for day in (1, 2)]
    server.handlers |= {
        "resources/list": make_result_handler(server.make_page("resources", [resource, *dated])),
        "resources/read": make_result_handler(server.make_page("contents", [])),
    }
    async with connect_client(server, tools={key: 1}) as agent:
        await agent.session.read_resource("cfg://app")
        assert len((await agent.session.list_resources()).resources) == 3
    assert server.get_requests("resources/read")[0]["params"]["_meta"]["fastmcp"] == {"version": "1"}


@only_modern
@parametrize_frontends("connect", "transport")
@pytest.mark.parametrize("state", [{"requestState": "half way"}, {}], ids=["with state", "without"])
async def test_each_round_trip_of_a_call_is_routed_to_the_same_tool(connect_client, make_server, state):
    server = make_server("book_v1", ttl_ms=0)
    elicitation = {
        "method": "elicitation/create",
        "params": {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}},
    }

    async def handle_call(request):
        is_answered = "inputResponses" in request["params"]
        return (
            make_text_result("booked")
            if is_answered
            else {"resultType": "input_required", "inputRequests": {"q": elicitation}, **state}
        )

    async def handle_elicitation(context, params):
        server.tools.append(make_tool("book_v2"))
        await agent.list_tool_names()
        agent.compat.reselect()
        return ElicitResult(action="accept", content={})

    server.handlers["tools/call"] = handle_call
    async with connect_client(server, tools={"book": "*"}, host={"elicitation_callback": handle_elicitation}) as agent:
        await agent.call("book")
        assert await agent.list_tool_names() == ["book_v2"]
    assert [call["name"] for call in server.calls] == ["book_v1"] * 2


async def test_required_prompt_is_found_on_a_server_without_tools(connect_client, make_server):
    server = make_server(capabilities={"prompts": {}})
    del server.handlers["tools/list"]
    server.handlers["prompts/list"] = make_result_handler(server.make_page("prompts", [{"name": "greet_v2"}]))
    async with connect_client(server, tools={"greet": {"versions": 2, "required": True}}) as agent:
        assert await agent.list_tool_names() == []


@parametrize_frontends("connect", "wrap")
async def test_generic_request_is_routed_like_any_other(connect_client, make_server):
    async with connect_client(make_server("s_v2"), tools={"s": 2}) as agent:
        session = getattr(agent.session, "session", agent.session)
        for name in ("s", "s_v2"):
            request = Request[dict, str](method="tools/call", params={"name": name})
            assert (await session.send_request(request, CallToolResult)).content[0].text == "s_v2"


@pytest.mark.skipif(IS_SDK_V2, reason="needs mcp 1")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("original_is_first", [False, True])
async def test_wrapper_and_wrapped_session_route_tasks_independently(original_is_first):
    server = FakeServer("job_v2")
    timestamp = "2027-01-01T00:00:00Z"
    task = {"taskId": "t", "status": "working", "createdAt": timestamp, "lastUpdatedAt": timestamp, "ttl": 1}
    server.handlers["tools/call"] = make_result_handler({"task": task})
    compat = Compat(tools={"job": "*"})
    async with server.transport() as streams, ClientSession(*streams) as session, compat.wrap(session) as wrapper:
        for client in (session, wrapper) if original_is_first else (wrapper, session):
            await client.experimental.call_tool_as_task("job", {})
    assert [call["name"] for call in server.calls] == (["job", "job_v2"] if original_is_first else ["job_v2", "job"])
