"""`defaults`, moves into an open object or out of a nullable wrapper, and warnings about unknown arguments."""

import pytest

from mcp_client_compat import Adapter
from tests.support.adapters import (
    INTEGER,
    STRING,
    check_adapters,
    get_sent_calls,
    make_object_schema,
    make_schema_tool,
    write_lock,
)
from tests.support.fake_server import make_tool
from tests.support.frontends import needs_sdk_v2, only_legacy, parametrize_frontends

pytestmark = pytest.mark.anyio
BOOLEAN = {"type": "boolean"}
DEFAULT_TRUE = BOOLEAN | {"default": True}
DEFAULT_FALSE = BOOLEAN | {"default": False}
DRY_RUN = {"defaults": {"dry_run": True}}
NESTING = {"to": "execute", "set": {"name": "t"}, "rename": {"org": "arguments.org", "name": "arguments.name"}}
EXECUTE = make_schema_tool("execute", "name", "arguments", name=STRING, arguments={"type": "object"})
FLATTENING = {"rename": {"params.query": "query"}}
WRAPPED = make_schema_tool("t", params={"anyOf": [make_object_schema(query=STRING), {"type": "null"}], "default": None})


def make_t(*required, **properties):
    return make_schema_tool("t", *required, **properties)


async def test_default_is_supplied_only_while_the_servers_differs(connect_client, make_server):
    async with connect_client(server := make_server(ttl_ms=0, list_changed=False), adapters={"t": DRY_RUN}) as agent:
        for schema in (DEFAULT_TRUE, DEFAULT_FALSE, DEFAULT_TRUE):
            server.tools = [make_t(dry_run=schema)]
            assert (await agent.list_tools())[0]["inputSchema"]["properties"]["dry_run"] == DEFAULT_TRUE
            await agent.call("t", {})
    assert [arguments for _, arguments in get_sent_calls(server)] == [{}, {"dry_run": True}, {}]


@only_legacy
@parametrize_frontends("wrap")
@pytest.mark.parametrize(
    ("adapter", "tool", "arguments", "expected"),
    [
        (DRY_RUN, make_t(dry_run=DEFAULT_FALSE), {"dry_run": False}, {"dry_run": False}),
        (DRY_RUN, make_t(dry_run=DEFAULT_FALSE), None, {"dry_run": True}),
        (DRY_RUN, make_t("dry_run", dry_run=DEFAULT_TRUE), {}, {"dry_run": True}),
        (DRY_RUN, make_t(), {}, {}),
        (DRY_RUN | {"rename": {"dry_run": "dry"}}, make_t(dry=BOOLEAN), {}, {"dry": True}),
        (DRY_RUN | {"rename": {"dry_run": "dry"}}, make_t(dry=BOOLEAN), {"dry": False}, {"dry": False}),
        ({"defaults": {"s": "a"}, "values": {"s": {"a": "A"}}}, make_t(s={"enum": ["A", "B"]}), {}, {"s": "A"}),
        ({"defaults": {"s": "a"}}, make_t(s={"enum": ["A", "B"]}), {}, {}),
        ({"defaults": {"n": 1}}, make_t(n={"default": True}), {}, {"n": 1}),
        ({"defaults": {"o.n": 1}}, make_t(o=make_object_schema(n=INTEGER)), {}, {"o": {"n": 1}}),
        ({"defaults": {"o.n": 1}}, make_t(o=make_object_schema("id", id=STRING, n=INTEGER)), {}, {}),
        (
            {"defaults": {"o": {"n": 1}}},
            make_t(o=make_object_schema(n=INTEGER, k={})),
            {"o": {"k": 2}},
            {"o": {"k": 2, "n": 1}},
        ),
        (
            {"defaults": {"o.n": 1}},
            make_t(o={"type": "array", "items": make_object_schema(n=INTEGER)}),
            {"o": [{}, {"n": 2}]},
            {"o": [{"n": 1}, {"n": 2}]},
        ),
        ({"defaults": {"o.n": 1}}, make_t(o={"type": "array", "items": make_object_schema(n=INTEGER)}), {}, {}),
        (NESTING, EXECUTE, {"org": "a", "name": "b"}, {"arguments": {"org": "a", "name": "b"}, "name": "t"}),
        (NESTING, EXECUTE, {}, {"arguments": {}, "name": "t"}),
        ({"to": "execute", "set": {"name": "t", "arguments.v": 2}}, EXECUTE, {}, {"arguments": {"v": 2}, "name": "t"}),
        ({"rename": {"q": "o.q"}}, make_t(o={"type": "object"}), {"q": 1}, {"o": {"q": 1}}),
        ({"rename": {"q": "o.q"}}, make_t(o={"type": ["object", "null"]}), {"q": 1, "o": None}, {"o": {"q": 1}}),
        ({"rename": {"q": "o.q"}}, make_t(o={"type": "object"}, q={}), {"q": 1}, {"q": 1}),
        ({"rename": {"q": "o.q"}}, make_t(o={"type": "object", "additionalProperties": False}), {"q": 1}, {"q": 1}),
        ({"rename": {"q": "o.q"}}, make_t(o=STRING), {"q": 1}, {"q": 1}),
        (FLATTENING, make_t(query=STRING), {"params": {"query": "x"}}, {"query": "x"}),
        (FLATTENING, make_t(query=STRING), {"params": None}, {}),
        (FLATTENING, make_t(query=STRING), {"params": {}}, {}),
        (FLATTENING, WRAPPED, {"params": None}, {"params": None}),
    ],
)
async def test_field_applies_only_if_the_schema_needs_it(
    connect_client, make_server, adapter, tool, arguments, expected
):
    async with connect_client(server := make_server(tool), adapters={"t": adapter}) as agent:
        await agent.call("t", arguments)
    assert get_sent_calls(server) == [(tool["name"], expected)]


@only_legacy
@parametrize_frontends("wrap")
async def test_hook_covers_breaking_changes_and_hides_no_other(connect_client, make_server, tmp_path):
    lock_path = write_lock(tmp_path, make_t(q=STRING, dry_run=DEFAULT_TRUE))
    server = make_server(make_t(q=INTEGER, dry_run=DEFAULT_FALSE))
    async with connect_client(server, adapters={"t": Adapter(arguments=dict)}, lock=lock_path) as agent:
        await agent.list_tools()
        levels_by_path = {event["path"]: event["level"] for event in agent.get_events("contract_changed")}
    assert levels_by_path == {"q": "safe", "dry_run": "caution"}


async def test_arguments_in_an_open_object_are_offered_under_their_old_names(connect_client, make_server):
    async with connect_client(make_server(EXECUTE), adapters={"t": NESTING}, include=["t"]) as agent:
        (tool,) = await agent.list_tools()
        assert not agent.get_events("idle_setting")
    assert (tool["inputSchema"]["properties"].keys(), tool["inputSchema"]["required"]) == ({"org", "name"}, [])


@pytest.mark.parametrize(
    ("adapter", "old", "new", "status", "expected"),
    [
        (DRY_RUN, make_t(dry_run=DEFAULT_TRUE), make_t(dry_run=DEFAULT_FALSE), 0, []),
        (DRY_RUN, make_t(dry_run=DEFAULT_TRUE), make_t("dry_run", dry_run=BOOLEAN), 0, []),
        (DRY_RUN, make_t(), make_t("dry_run", dry_run=BOOLEAN), 0, []),
        (DRY_RUN, make_t(), make_t("dry_run", "n", dry_run=BOOLEAN, n=INTEGER), 1, [("input-required", "n")]),
        (
            {"defaults": {"n": 2}},
            make_t(n={"default": 1}),
            make_t(n={"default": 3}),
            0,
            [("input-default-changed", "n")],
        ),
        (NESTING, make_t("org", org=STRING, name=STRING), EXECUTE, 0, []),
        (NESTING, make_t(org=STRING, other=STRING), EXECUTE, 1, [("input-removed", "other")]),
        (FLATTENING, WRAPPED, make_t(query=STRING), 0, []),
    ],
)
@needs_sdk_v2
async def test_check_counts_only_covered_changes_as_adapted(run, tmp_path, adapter, old, new, status, expected):
    assert await check_adapters(run, tmp_path, {"t": adapter}, [old], [new], status=status) == expected


@needs_sdk_v2
async def test_check_fails_if_a_null_wrapper_omits_a_required_argument(run, tmp_path):
    assert await check_adapters(run, tmp_path, {"t": FLATTENING}, [WRAPPED], [make_t("query", query=STRING)], status=1)


@only_legacy
@parametrize_frontends("wrap")
@pytest.mark.parametrize(
    ("defaults", "reason"), [({"dryrun": True}, "not a parameter"), ({"dry_run": "y"}, "not a value")]
)
async def test_unusable_default_logs_idle_setting(connect_client, make_server, defaults, reason):
    async with connect_client(make_server(make_t(dry_run=BOOLEAN)), adapters={"t": {"defaults": defaults}}) as agent:
        await agent.list_tools()
        assert [reason in event["reason"] for event in agent.get_events("idle_setting")] == [True]


async def test_unknown_argument_is_logged_once_and_sent_unchanged(connect_client, make_server):
    async with connect_client(server := make_server(make_t(dryRun=BOOLEAN, n=INTEGER))) as agent:
        for _ in range(2):
            await agent.call("t", {"dry_run": True, "n": 1, "zzz": 1})
        events = agent.get_events("unknown_argument")
    assert [(event["tool"], event["parameter"], event.get("closest")) for event in events] == [
        ("t", "dry_run", "dryRun"),
        ("t", "zzz", None),
    ]
    assert get_sent_calls(server) == [("t", {"dry_run": True, "n": 1, "zzz": 1})] * 2


@only_legacy
@parametrize_frontends("wrap")
class TestUnknownArgument:
    @pytest.mark.parametrize(
        ("keywords", "event_count"),
        [
            ({}, 32),
            ({"additionalProperties": False}, 32),
            ({"additionalProperties": True}, 0),
            ({"additionalProperties": {}}, 0),
            ({"patternProperties": {"^a": {}}}, 0),
            ({"allOf": [{"additionalProperties": INTEGER}]}, 0),
        ],
    )
    async def test_events_are_bounded_and_an_open_schema_is_exempt(
        self, connect_client, make_server, keywords, event_count
    ):
        async with connect_client(
            make_server(make_tool("t") | {"inputSchema": {"type": "object", **keywords}})
        ) as agent:
            await agent.call("t", {f"a{index}": 1 for index in range(100)})
            await agent.call("unlisted", {"a": 1})
            assert len(agent.get_events("unknown_argument")) == event_count

    @pytest.mark.parametrize(
        "keywords",
        [
            {"required": ["a"]},
            {"if": {"required": ["b"]}, "else": {"properties": {"a": INTEGER}}},
            {"allOf": [{"dependentSchemas": {"b": {"properties": {"a": INTEGER}}}}]},
        ],
    )
    async def test_argument_declared_outside_properties_is_not_logged(self, connect_client, make_server, keywords):
        tool = make_tool("t") | {"inputSchema": {"type": "object", **keywords}}
        async with connect_client(make_server(tool)) as agent:
            await agent.call("t", {"a": 1, "other": 1})
            assert [event["parameter"] for event in agent.get_events("unknown_argument")] == ["other"]

    @pytest.mark.parametrize(("rename", "expected"), [({"ref": "target"}, []), ({"target": "ref"}, ["target"])])
    async def test_reversed_rename_is_reported(self, connect_client, make_server, rename, expected):
        async with connect_client(make_server(make_t(target=STRING)), adapters={"t": {"rename": rename}}) as agent:
            await agent.call("t", {"ref": "a"})
            events = agent.get_events("unknown_argument")
        assert [event["closest"] for event in events] == expected
        assert all("adapters.t.rename is reversed" in event["message"] for event in events)


UNION = {
    "anyOf": [
        make_object_schema(
            "kind", kind={"const": "a"}, mode={"enum": ["x", "y"]}, options=make_object_schema(n=INTEGER)
        ),
        make_object_schema("kind", kind={"const": "b"}, mode={"enum": ["z"]}, options=make_object_schema(k=INTEGER)),
    ]
}


@only_legacy
@parametrize_frontends("wrap")
@pytest.mark.parametrize(
    ("adapter", "argument", "expected"),
    [
        ({"values": {"p.kind": {"a": "A"}}}, {"kind": "a"}, {"kind": "a"}),
        ({"values": {"p.kind": {"A": "a"}}}, {"kind": "A"}, {"kind": "a"}),
        ({"rename": {"p.n": "p.options.n"}}, {"kind": "a", "n": 1}, {"kind": "a", "options": {"n": 1}}),
        ({}, {"kind": "a", "options": {"n": 1}}, {"kind": "a", "options": {"n": 1}}),
    ],
)
async def test_a_parameter_is_found_in_any_branch_of_a_union(
    connect_client, make_server, tmp_path, adapter, argument, expected
):
    lock = write_lock(tmp_path, make_schema_tool("old", p=make_object_schema(options=make_object_schema(n=INTEGER))))
    server = make_server(make_t(p=UNION))
    async with connect_client(server, lock=lock, adapters={"old": {"to": "t"} | adapter}) as agent:
        await agent.call("old", {"p": argument})
    assert get_sent_calls(server) == [("t", {"p": expected})]
