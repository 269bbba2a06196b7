"""Adapters on a stateless server that is rolled back, or whose replicas have different definitions."""

from itertools import cycle, repeat

import pytest

from mcp_client_compat import Adapter, CallRefused
from tests.support.fake_server import make_read_only_tool, make_text_result
from tests.support.frontends import in_process_frontends, needs_sdk_v2, only_modern, parametrize_frontends
from tests.support.http_server import FakeHTTPServer, serve_app

pytestmark = pytest.mark.anyio
BOOLEAN = {"type": "boolean"}
RENAME_ADAPTERS = {"purge": {"rename": {"dry_run": "dryRun"}}}


def make_purge_tool(properties, **keywords):
    return make_read_only_tool("purge") | {"inputSchema": {"type": "object", "properties": properties, **keywords}}


OLD = make_purge_tool({"dry_run": BOOLEAN})
NEW = make_purge_tool({"dryRun": BOOLEAN})
STRICT_NEW = make_purge_tool({"dryRun": BOOLEAN}, additionalProperties=False)


class FakeLoadBalancer(FakeHTTPServer):
    """A load balancer that serves each list and call with the next tool definition in `replicas`."""

    def __init__(self):
        super().__init__()
        self.has_sessions = False
        self.intercept = self.serve_from_replica
        self.replicas = repeat(NEW)
        self.list_error = None
        self.call_arguments = []

    def serve_from_replica(self, path, headers, message):
        if message.get("method") == "tools/list":
            response = {"error": self.list_error} if self.list_error else {"result": {"tools": [next(self.replicas)]}}
        elif message.get("method") == "tools/call":
            arguments = message["params"].get("arguments", {})
            self.call_arguments.append(arguments)
            declared = next(self.replicas)["inputSchema"]["properties"]
            response = {"result": make_text_result("previewed" if arguments.keys() & declared else "deleted")}
        else:
            return None
        return 200, {}, {"jsonrpc": "2.0", "id": message["id"], **response}


@pytest.fixture
def balancer():
    with FakeLoadBalancer().serve() as server:
        yield server


async def call_purge(agent, **options):
    return (await agent.call("purge", {"dry_run": True}, **options))["content"][0]["text"]


@pytest.mark.parametrize(
    ("settings", "new_tool", "new_arguments"),
    [
        ({"adapters": RENAME_ADAPTERS}, STRICT_NEW, {"dryRun": True}),
        ({"adapters": RENAME_ADAPTERS, "reconnect": False}, NEW, {"dryRun": True}),
        (
            {"adapters": {"pur*": RENAME_ADAPTERS["purge"]}},
            make_purge_tool({"dryRun": {}}, required=["dryRun"]),
            {"dryRun": True},
        ),
        ({"adapters": {"purge": {"drop": ["dry_run"]}}}, make_purge_tool({}), {}),
        ({"tools": RENAME_ADAPTERS}, NEW, {"dryRun": True}),
    ],
    ids=["rename", "no reconnect", "now required", "drop", "tool policy"],
)
async def test_call_follows_an_upgrade_and_a_rollback(connect_client, balancer, settings, new_tool, new_arguments):
    balancer.replicas = repeat(OLD)
    async with connect_client(balancer.url, **settings) as agent:
        await agent.list_tools()
        for definition in (new_tool, OLD):
            balancer.replicas = repeat(definition)
            await call_purge(agent)
    assert balancer.call_arguments == [new_arguments, {"dry_run": True}]


async def test_redirected_call_follows_a_rollback_and_keeps_its_name_in_a_rolling_deploy(connect_client, balancer):
    successor = OLD | {"name": "clean"}
    balancer.replicas = repeat(successor)
    async with connect_client(balancer.url, adapters={"purge": {"to": "clean"}}) as agent:
        await agent.list_tools()
        for balancer.replicas in (repeat(successor), repeat(OLD), cycle([OLD, successor])):
            await call_purge(agent)
    calls = [message for message in balancer.received if message.get("method") == "tools/call"]
    assert [message["params"]["name"] for message in calls] == ["clean", "purge", "purge"]


async def test_mapped_value_follows_a_rollback(connect_client, balancer):
    balancer.replicas = repeat(make_purge_tool({"state": {"enum": ["OPEN"]}}))
    async with connect_client(balancer.url, adapters={"purge": {"values": {"state": {"open": "OPEN"}}}}) as agent:
        await agent.call("purge", {"state": "open"})
        balancer.replicas = repeat(make_purge_tool({"state": {"enum": ["open"]}}))
        await agent.call("purge", {"state": "open"})
    assert balancer.call_arguments == [{"state": "OPEN"}, {"state": "open"}]


@in_process_frontends
async def test_argument_hook_follows_a_rollback(connect_client, balancer):
    adapter = Adapter(set={"dryRun": False}, arguments=lambda arguments: {})
    async with connect_client(balancer.url, adapters={"purge": adapter}) as agent:
        await agent.list_tools()
        balancer.replicas = repeat(OLD)
        assert await call_purge(agent) == "previewed"


@needs_sdk_v2
@parametrize_frontends("connect", "wrap")
async def test_call_with_its_own_meta_follows_a_rollback(connect_client, balancer):
    from mcp.types import PaginatedRequestParams

    meta = {"tenant": "a"}
    async with connect_client(balancer.url, adapters=RENAME_ADAPTERS) as agent:
        session = getattr(agent.session, "session", agent.session)
        await session.list_tools(params=PaginatedRequestParams(_meta=meta))
        balancer.replicas = repeat(OLD)
        assert await call_purge(agent, meta=meta) == "previewed"
    list_requests = [message for message in balancer.received if message.get("method") == "tools/list"]
    assert {message["params"]["_meta"]["tenant"] for message in list_requests} == {"a"}


@only_modern
async def test_call_follows_the_rollback_of_an_sdk_server(connect_client, modern):
    from mcp.server.mcpserver import MCPServer

    def purge_old(dry_run: bool = False) -> str:
        return "previewed" if dry_run else "deleted"

    def purge_new(preview: bool = False) -> str:
        return purge_old(preview)

    server = MCPServer("s")
    server.add_tool(purge_new, name="purge")
    with serve_app(server.streamable_http_app()) as origin:
        async with connect_client(f"{origin}/mcp", adapters={"purge": {"rename": {"dry_run": "preview"}}}) as agent:
            assert await call_purge(agent) == "previewed"
            server.remove_tool("purge")
            server.add_tool(purge_old, name="purge")
            assert await call_purge(agent) == "previewed"


@pytest.mark.parametrize("lists_first", [False, True])
@pytest.mark.parametrize("replicas", [(OLD, NEW), (NEW, OLD)], ids=["old first", "new first"])
async def test_rolling_deploy_loses_no_argument(connect_client, balancer, replicas, lists_first):
    balancer.replicas = cycle(replicas)
    async with connect_client(balancer.url, adapters=RENAME_ADAPTERS) as agent:
        for _ in range(3):
            if lists_first:
                await agent.list_tools()
            await call_purge(agent)
    assert balancer.call_arguments == [{"dry_run": True, "dryRun": True}] * 3


@in_process_frontends
@pytest.mark.parametrize("initial_tool", [OLD, NEW], ids=["upgrade", "rollback"])
@pytest.mark.parametrize("replicas", [(OLD, NEW), (NEW, OLD)], ids=["old first", "new first"])
async def test_deploy_that_begins_during_a_session_loses_no_argument(connect_client, balancer, initial_tool, replicas):
    balancer.replicas = repeat(initial_tool)
    async with connect_client(balancer.url, adapters=RENAME_ADAPTERS) as agent:
        await call_purge(agent)
        balancer.replicas = cycle(replicas)
        assert [await call_purge(agent) for _ in range(3)] == ["previewed"] * 3


@parametrize_frontends("transport")
async def test_replica_that_receives_only_the_calls_is_detected(connect_client, balancer):
    async with connect_client(balancer.url, adapters=RENAME_ADAPTERS) as agent:
        await call_purge(agent)
        balancer.replicas = cycle([NEW, NEW, OLD])
        results = [await call_purge(agent) for _ in range(8)]
    assert results[3:] == ["previewed"] * 5


@in_process_frontends
async def test_both_names_are_sent_inside_arrays(connect_client, balancer):
    balancer.replicas = cycle(
        make_purge_tool({"jobs": {"type": "array", "items": definition["inputSchema"]}}) for definition in (OLD, NEW)
    )
    async with connect_client(balancer.url, adapters={"purge": {"rename": {"jobs.dry_run": "jobs.dryRun"}}}) as agent:
        await agent.call("purge", {"jobs": [{"dry_run": True}, {}]})
    assert balancer.call_arguments == [{"jobs": [{"dry_run": True, "dryRun": True}, {}]}]


@pytest.mark.parametrize(
    ("new_tool", "reason"),
    [
        (STRICT_NEW, "needs 'dry_run' and another rejects it"),
        (make_purge_tool({"dryRun": BOOLEAN}, additionalProperties={"type": "integer"}), "rejects it"),
        (make_purge_tool({"dryRun": BOOLEAN, "limit": {"type": "string"}}), "different values for 'limit'"),
    ],
    ids=["closed", "typed", "converted"],
)
async def test_call_invalid_for_one_replica_is_refused_until_the_deploy_ends(
    connect_client, balancer, new_tool, reason
):
    balancer.replicas = cycle([OLD, new_tool])
    arguments = {"dry_run": True, "limit": 1}
    async with connect_client(balancer.url, adapters=RENAME_ADAPTERS) as agent:
        with agent.raises(CallRefused, f"'purge' was not sent.*{reason}"):
            await agent.call("purge", arguments)
        balancer.replicas = repeat(new_tool)
        for _ in range(16):
            await agent.list_tools()
        await agent.call("purge", arguments)
    assert [list(sent) for sent in balancer.call_arguments] == [["limit", "dryRun"]]


@in_process_frontends
async def test_deploy_ends_after_60_seconds_of_equal_listings(connect_client, balancer, clock):
    balancer.replicas = cycle([OLD, NEW])
    async with connect_client(balancer.url, adapters=RENAME_ADAPTERS, clock=clock) as agent:
        await call_purge(agent)
        balancer.replicas = repeat(NEW)
        await call_purge(agent)
        clock.now += 61
        await call_purge(agent)
    assert [len(arguments) for arguments in balancer.call_arguments] == [2, 2, 1]


async def test_both_names_are_sent_if_the_list_cannot_be_fetched(connect_client, balancer):
    async with connect_client(balancer.url, adapters=RENAME_ADAPTERS) as agent:
        await agent.list_tools()
        balancer.replicas, balancer.list_error = repeat(OLD), {"code": -32603, "message": "Overloaded"}
        assert await call_purge(agent) == "previewed"
    assert balancer.call_arguments == [{"dry_run": True, "dryRun": True}]


@pytest.mark.parametrize(
    ("definition", "arguments", "settings", "extra_list_count"),
    [
        (NEW, {"dry_run": True}, {}, 6),
        (NEW, {"other": 1}, {}, 0),
        (NEW, {"dry_run": True}, {"cache_ttl": 60}, 0),
        (make_purge_tool({"dry_run": BOOLEAN}, required=["dry_run"]), {"dry_run": True}, {}, 0),
    ],
    ids=["optional", "omitted", "reusable", "required"],
)
async def test_only_a_call_that_could_lose_an_argument_fetches_a_listing(
    connect_client, balancer, definition, arguments, settings, extra_list_count
):
    balancer.replicas = repeat(definition)
    async with connect_client(balancer.url, adapters=RENAME_ADAPTERS, **settings) as agent:
        await agent.list_tools()
        for _ in range(3):
            await agent.call("purge", arguments)
    assert balancer.count_requests("tools/list") == 1 + extra_list_count


@parametrize_frontends("connect", "proxy")
async def test_server_with_sessions_needs_no_list_for_each_call(connect_client, balancer):
    balancer.has_sessions = True
    async with connect_client(balancer.url, adapters=RENAME_ADAPTERS) as agent:
        await agent.list_tools()
        for _ in range(3):
            await call_purge(agent)
    assert balancer.count_requests("tools/list") == 1


DEFAULT_ADAPTERS = {"purge": {"defaults": {"dry_run": True}}}
SAFE_BY_DEFAULT, UNSAFE_BY_DEFAULT = (
    make_purge_tool({"dry_run": BOOLEAN | {"default": value}}) for value in (True, False)
)


@in_process_frontends
@pytest.mark.parametrize("state", ["upgraded", "rolling", "unlistable"])
async def test_changed_default_never_takes_effect(connect_client, balancer, state):
    balancer.replicas = repeat(SAFE_BY_DEFAULT)
    async with connect_client(balancer.url, adapters=DEFAULT_ADAPTERS) as agent:
        await agent.call("purge", {})
        balancer.replicas = (
            cycle([UNSAFE_BY_DEFAULT, SAFE_BY_DEFAULT]) if state == "rolling" else repeat(UNSAFE_BY_DEFAULT)
        )
        balancer.list_error = {"code": -32603, "message": "Overloaded"} if state == "unlistable" else None
        for _ in range(3):
            await agent.call("purge", {})
    assert balancer.call_arguments == [{}] + [{"dry_run": True}] * 3


@in_process_frontends
@pytest.mark.parametrize(
    ("rename", "tools", "arguments", "expected"),
    [
        (
            {"dry_run": "options.dry_run"},
            [OLD, make_purge_tool({"options": {"type": "object"}})],
            {"dry_run": True},
            {"dry_run": True, "options": {"dry_run": True}},
        ),
        (
            {"params.dry_run": "dry_run"},
            [make_purge_tool({"params": OLD["inputSchema"]}), OLD],
            {"params": {"dry_run": True}},
            {"dry_run": True, "params": {"dry_run": True}},
        ),
    ],
    ids=["nested", "flattened"],
)
async def test_moved_argument_is_sent_at_both_paths(connect_client, balancer, rename, tools, arguments, expected):
    balancer.replicas = cycle(tools)
    async with connect_client(balancer.url, adapters={"purge": {"rename": rename}}) as agent:
        await agent.call("purge", arguments)
        assert not agent.get_events("unknown_argument")
    assert balancer.call_arguments == [expected]


@in_process_frontends
@pytest.mark.parametrize(
    ("adapters", "replicas", "expected_name"),
    [
        ({"purge": {"to": "clean"}, "clean": {"to": "wipe"}}, [["wipe"], ["clean"]], "clean"),
        ({"purge": {"discriminator": "scope", "to": {"all": "wipe"}}}, [["wipe"], ["scoped"]], "purge"),
        # The new `purge` would ignore `scope`, whereas an old replica rejects the name `wipe`.
        ({"purge": {"discriminator": "scope", "to": {"all": "wipe"}}}, [["scoped"], ["purge", "wipe"]], "wipe"),
    ],
    ids=["chain", "split", "partial split"],
)
async def test_call_goes_to_a_tool_that_the_other_replicas_reject(connect_client, adapters, replicas, expected_name):
    tools = {name: make_purge_tool({}) | {"name": name} for name in ("purge", "clean", "wipe")}
    tools["scoped"] = make_purge_tool({"scope": {"enum": ["all"]}})
    listings = cycle([tools[name] for name in names] for names in replicas)

    def serve_listing(path, headers, message):
        if message.get("method") == "tools/list":
            return 200, {}, {"jsonrpc": "2.0", "id": message["id"], "result": {"tools": next(listings)}}
        return None

    with FakeHTTPServer().serve() as server:
        server.has_sessions, server.intercept = False, serve_listing
        async with connect_client(server.url, adapters=adapters) as agent:
            await agent.call("purge", {"scope": "all"} if len(adapters) == 1 else {})
    assert [message["params"]["name"] for message in server.received if message.get("method") == "tools/call"] == [
        expected_name
    ]
