"""Adapters for a split tool, and chains of adapters."""

import pytest

from mcp_client_compat import Adapter, CallRefused, Compat, ConfigError
from tests.support.adapters import INTEGER, STRING, check_adapters, get_sent_calls, make_schema_tool, write_lock
from tests.support.fake_server import make_result_handler, make_text_result
from tests.support.frontends import needs_sdk_v2, only_legacy, parametrize_frontends

pytestmark = pytest.mark.anyio
READ_ONLY = {"annotations": {"readOnlyHint": True}}
METHOD = {"type": "string", "enum": ["runs", "jobs"]}
CI = make_schema_tool("ci", "method", "repo", method=METHOD, repo=STRING)
RUNS = make_schema_tool("ci_runs", "repo", repo=STRING)
JOBS = make_schema_tool("ci_jobs", "repo", repo=STRING)
SPLIT = {"discriminator": "method", "to": {"runs": "ci_runs", "jobs": "ci_jobs"}}
CI_WITHOUT_JOBS = make_schema_tool("ci", "method", "repo", method=METHOD | {"enum": ["runs"]}, repo=STRING)
NESTED_SPLIT = {"a": {"discriminator": "kind", "to": {"ci": "ci", "other": "c"}}, "ci": SPLIT}
CHAIN = {
    "a": {"to": "b", "rename": {"x": "y"}, "set": {"mode": "get"}},
    "b": {"to": "c", "rename": {"y": "z", "mode": "op"}},
}
A = make_schema_tool("a", "x", x=INTEGER)
B = make_schema_tool("b", "y", y=INTEGER, mode=STRING)
C = make_schema_tool("c", "z", z=STRING, op=STRING)


async def test_split_routes_each_value_only_once_it_has_moved(connect_client, make_server):
    async with connect_client(server := make_server(ttl_ms=0, list_changed=False), adapters={"ci": SPLIT}) as agent:
        for server.tools in ([CI, RUNS, JOBS], [CI_WITHOUT_JOBS, JOBS], [RUNS, JOBS], [CI]):
            (schema,) = [tool["inputSchema"] for tool in await agent.list_tools() if tool["name"] == "ci"]
            assert set(schema["properties"]["method"]["enum"]) == {"runs", "jobs"}
            assert set(schema["required"]) == {"method", "repo"}
            for method in ("runs", "jobs"):
                await agent.call("ci", {"method": method, "repo": "r"})
    old_runs, old_jobs = (("ci", {"method": method, "repo": "r"}) for method in ("runs", "jobs"))
    runs, jobs = ("ci_runs", {"repo": "r"}), ("ci_jobs", {"repo": "r"})
    assert get_sent_calls(server) == [old_runs, old_jobs, old_runs, jobs, runs, jobs, old_runs, old_jobs]


async def test_chain_ends_at_the_first_listed_tool(connect_client, make_server):
    async with connect_client(server := make_server(ttl_ms=0, list_changed=False), adapters=CHAIN) as agent:
        for server.tools in ([A, B, C], [B, C], [C]):
            (schema,) = [tool["inputSchema"] for tool in await agent.list_tools() if tool["name"] == "a"]
            assert (list(schema["properties"]), schema["required"]) == (["x"], ["x"])
            await agent.call("a", {"x": 1})
        assert not agent.get_events("idle_setting")
    assert get_sent_calls(server) == [("a", {"x": 1}), ("b", {"y": 1, "mode": "get"}), ("c", {"z": "1", "op": "get"})]


@only_legacy
@parametrize_frontends("wrap")
class TestRouting:
    @pytest.mark.parametrize(
        ("adapters", "tools", "arguments", "expected"),
        [
            ({"a": SPLIT | {"defaults": {"method": "jobs"}}}, [RUNS, JOBS], {}, ("ci_jobs", {})),
            ({"a": SPLIT}, [RUNS, JOBS], {"method": "runs", "job_id": None}, ("ci_runs", {})),
            ({"a": {"discriminator": "all", "to": {True: "ci_runs"}}}, [RUNS], {"all": True}, ("ci_runs", {})),
            (
                {"a": {"discriminator": "method", "to": {"runs": "ci"}}},
                [CI],
                {"method": "runs"},
                ("ci", {"method": "runs"}),
            ),
            ({"a": {"to": "ci", "set": {"method": "jobs"}}, "ci": SPLIT}, [RUNS, JOBS], {}, ("ci_jobs", {})),
            ({"a": {"to": "ci", "set": {"method": "jobs"}}, "ci": SPLIT}, [CI_WITHOUT_JOBS, JOBS], {}, ("ci_jobs", {})),
            (
                {"a": {"to": "ci", "rename": {"op": "method"}}, "ci": SPLIT},
                [RUNS, JOBS],
                {"op": "runs"},
                ("ci_runs", {}),
            ),
            (
                {"a": SPLIT, "ci_runs": {"to": "c", "rename": {"repo": "z"}}},
                [C],
                {"method": "runs", "repo": "r"},
                ("c", {"z": "r"}),
            ),
            ({"a": CHAIN["a"], "b": {"to": "c", "drop": ["y", "mode"]}}, [C], {"x": 1}, ("c", {})),
            ({"a": {"to": "c"}, "c": {"rename": {"y": "z"}}}, [C], {"y": "1"}, ("c", {"z": "1"})),
            ({"a": {"to": "c"}, "c": {"rename": {"y": "z"}}}, [C], {"z": "1"}, ("c", {"z": "1"})),
            ({"a": {"to": "c", "rename": {"x": "z"}}, "c": {"rename": {"y": "z"}}}, [C], {"x": "1"}, ("c", {"z": "1"})),
            ({"a": {"to": "c", "set": {"op": "get"}}, "c": {"set": {"op": "put"}}}, [C], {}, ("c", {"op": "get"})),
        ],
    )
    async def test_call_reaches_its_target(self, connect_client, make_server, adapters, tools, arguments, expected):
        async with connect_client(server := make_server(*tools), adapters=adapters) as agent:
            await agent.call("a", arguments)
        assert get_sent_calls(server) == [expected]

    @pytest.mark.parametrize(
        ("adapters", "settings", "arguments", "reason"),
        [
            ({"a": SPLIT}, {}, {"method": "logs"}, "no listed tool for method = 'logs'; expected one of jobs, runs"),
            (NESTED_SPLIT, {}, {"kind": "ci", "method": "logs"}, "for method = 'logs'; expected one of jobs, runs"),
            (NESTED_SPLIT, {}, {"kind": "cd", "method": "runs"}, "for kind = 'cd'; expected one of ci, other"),
            ({"a": SPLIT}, {}, {}, "no listed tool for method = None"),
            ({"a": SPLIT}, {}, {"method": "runs", "job_id": 1}, "does not take 'job_id'"),
            ({"a": SPLIT}, {"exclude": ["ci_jobs"]}, {"method": "jobs"}, "exclude"),
            (CHAIN, {"exclude": ["b"]}, {"x": 1}, "exclude"),
            (CHAIN | {"b": {"to": "c", "rename": {"y": "z"}}}, {}, {"x": 1}, "sets mode = 'get'"),
            (CHAIN | {"b": {"to": "c", "rename": {"mode": "op"}}}, {}, {"x": 1}, "does not take 'y'"),
        ],
    )
    async def test_call_is_refused(self, connect_client, make_server, adapters, settings, arguments, reason):
        async with connect_client(server := make_server(RUNS, JOBS, C), adapters=adapters, **settings) as agent:
            with pytest.raises(CallRefused, match=reason):
                await agent.call("a", arguments)
        assert not server.calls

    async def test_split_has_the_locked_default_and_the_riskiest_hints(self, connect_client, make_server, tmp_path):
        old = make_schema_tool("ci", method=METHOD | {"default": "runs"}, repo=STRING) | READ_ONLY
        server = make_server(RUNS, JOBS | READ_ONLY)
        async with connect_client(
            server, adapters={"ci": SPLIT}, lock=write_lock(tmp_path, old), include=["ci"]
        ) as agent:
            (tool,) = await agent.list_tools()
            assert (tool["inputSchema"], tool["annotations"]["readOnlyHint"]) == (old["inputSchema"], False)
            assert await agent.get_called_tool("ci", {"repo": "r"}) == "ci_runs"

    async def test_chain_adapts_a_result_in_reverse_order(self, connect_client, make_server):
        adapters = {"a": Adapter("b", result_rename={"x": "y"}), "b": Adapter("c", result_rename={"y": "z"})}
        server = make_server(C)
        server.handlers["tools/call"] = make_result_handler(make_text_result('{"z":1}'))
        async with connect_client(server, adapters=adapters) as agent:
            assert [await agent.get_called_tool(name) for name in "abc"] == ['{"x":1}', '{"y":1}', '{"z":1}']

    @pytest.mark.parametrize(("glob", "names"), [("*", "abc"), ("[ac]", "ac")])
    async def test_chain_applies_the_hooks_of_a_glob_once(self, connect_client, make_server, glob, names):
        hooks = Adapter(
            arguments=lambda arguments: {"timeout": arguments["timeout"] * 1000},
            result=lambda result: result | {"content": result["content"] * 2},
        )
        adapters = {glob: hooks, "a": Adapter("b"), "b": Adapter("c")}
        server = make_server(make_schema_tool("c", timeout=INTEGER))
        async with connect_client(server, adapters=adapters) as agent:
            results = [await agent.call(name, {"timeout": 5}) for name in names]
        assert get_sent_calls(server) == [("c", {"timeout": 5000})] * len(names)
        assert [len(result["content"]) for result in results] == [2] * len(names)

    async def test_chain_applies_the_result_rename_of_a_glob_once(self, connect_client, make_server):
        adapters = {"*": Adapter(result_rename={".": "data"}), "a": Adapter("b"), "b": Adapter("c")}
        server = make_server(C)
        server.handlers["tools/call"] = make_result_handler(make_text_result('{"data":{"data":1}}'))
        async with connect_client(server, adapters=adapters) as agent:
            assert [await agent.get_called_tool(name) for name in "abc"] == ['{"data":1}'] * 3

    async def test_chain_applies_a_hook_for_each_adapter_that_has_it(self, connect_client, make_server):
        def double_timeout(arguments):
            return {"timeout": arguments["timeout"] * 2}

        adapters = {"a": Adapter("b", arguments=double_timeout), "b": Adapter("c", arguments=double_timeout)}
        server = make_server(make_schema_tool("c", timeout=INTEGER))
        async with connect_client(server, adapters=adapters) as agent:
            await agent.call("a", {"timeout": 5})
        assert get_sent_calls(server) == [("c", {"timeout": 20})]

    async def test_misspelled_target_logs_idle_setting(self, connect_client, make_server):
        async with connect_client(make_server(RUNS, "ci_job"), adapters={"ci": SPLIT}) as agent:
            await agent.list_tools()
            assert [event["setting"] for event in agent.get_events("idle_setting")] == ["adapters.ci.to"]

    async def test_tool_outside_include_is_not_logged(self, connect_client, make_server, tmp_path):
        lock = write_lock(tmp_path, A, CI, make_schema_tool("ci_runs", repo=INTEGER))
        server = make_server(make_schema_tool("a"), RUNS | {"description": "Deprecated. Use a instead."})
        async with connect_client(server, lock=lock, include=["a"]) as agent:
            await agent.list_tools()
        assert {event.as_dict().get("tool") for event in agent.recorded_events} == {"a", None}


@pytest.mark.parametrize(
    ("adapters", "old", "new", "status", "expected"),
    [
        ({"ci": SPLIT}, CI, [RUNS, JOBS], 0, []),
        ({"ci": SPLIT}, CI, [CI_WITHOUT_JOBS, JOBS], 0, []),
        ({"ci": SPLIT}, CI, [RUNS], 1, [("input-enum-narrowed", "method")]),
        ({"ci": SPLIT}, CI, [make_schema_tool("ci_runs"), JOBS], 1, [("input-removed", "repo")]),
        (
            {"ci": SPLIT},
            CI,
            [RUNS, make_schema_tool("ci_jobs", "n", repo=STRING, n=INTEGER)],
            1,
            [("input-required", "n")],
        ),
        (
            {"ci": SPLIT},
            make_schema_tool("ci", "method", "repo", method=METHOD, repo=STRING, job=INTEGER),
            [RUNS, make_schema_tool("ci_jobs", repo=STRING, job=INTEGER)],
            0,
            [("input-removed", "job")],
        ),
        (CHAIN, A, [C], 0, []),
        (CHAIN, A, [make_schema_tool("c", "n", z=STRING, op=STRING, n=INTEGER)], 1, [("input-required", "n")]),
    ],
)
@needs_sdk_v2
async def test_check_counts_only_covered_changes_as_adapted(run, tmp_path, adapters, old, new, status, expected):
    assert await check_adapters(run, tmp_path, adapters, [old], new, status=status) == expected


@pytest.mark.parametrize(
    ("adapters", "message"),
    [
        ({"a": {"to": "b"}, "b": {"to": "a"}}, "cycle: a -> b -> a"),
        (
            {f"t{n}": {"discriminator": f"m{n}", "to": dict.fromkeys("xy", f"t{n + 1}")} for n in range(30)},
            "more than 10,000 routes",
        ),
        ({"a": {"discriminator": "m", "to": {"x": "a"}}}, "cycle: a -> a"),
        ({f"t{index}": {"to": f"t{index + 1}"} for index in range(2_000)}, "more than 32 adapters"),
        ({"a": {"to": {"x": "b"}}}, "discriminator must name"),
        ({"a": {"to": "b", "discriminator": "m"}}, "needs a table"),
        ({"a": {"to": {"x": 1}, "discriminator": "m"}}, "expected a tool's name"),
        ({"a": {"defaults": {"x": 1}, "drop": ["x"]}}, "has a default, but is dropped"),
        ({"a": {"result_rename": {"x": "z", "y": "z"}}}, "more than one path"),
        ({"a": {"result_rename": {".x": "z"}}}, "'.' for the root"),
    ],
)
def test_invalid_adapter_raises_config_error(adapters, message):
    with pytest.raises(ConfigError, match=message):
        Compat(adapters=adapters)


@only_legacy
@parametrize_frontends("wrap")
async def test_a_redirect_to_a_pinned_version_with_an_unknown_schema_is_refused(connect_client, make_server):
    server = make_server(B | {"_meta": {"fastmcp": {"version": "2", "versions": ["2", "1"]}}})
    async with connect_client(server, adapters={"a": CHAIN["a"]}) as agent:
        await agent.call("a", {"x": 1}, meta={"fastmcp": {"version": "2"}})
        with agent.raises(CallRefused, "does not apply to version '1' of 'b'"):
            await agent.call("a", {"x": 1}, meta={"fastmcp": {"version": "1"}})
    assert get_sent_calls(server) == [("b", {"y": 1, "mode": "get"})]
