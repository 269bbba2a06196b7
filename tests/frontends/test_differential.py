"""The stock client and `Compat()`, driven through the same steps against real servers of the SDK.

They may differ only as the table in docs/runtime.md says. Here that is the order of the tools, and output that
fits a tool's new schema but not the one that was last listed. With an adapter and injected faults, the
result must be correct wherever that of the stock client is. `DIFFERENTIAL_SEED_COUNT` sets the number of those runs.
"""

import os
import random
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar

import anyio
import mcp
import pytest

from mcp_client_compat import Compat
from tests.support.fake_server import IS_SDK_V2, LEGACY, FakeServer, make_read_only_tool, make_text_result, make_tool
from tests.support.fork_server import get_forked_python
from tests.support.frontends import (
    ROOT,
    SdkError,
    make_forked_command,
    make_stdio_parameters,
    parametrize_frontends,
    to_json,
)
from tests.support.http_server import serve_app

if not IS_SDK_V2:
    pytest.skip("the server needs mcp 2", allow_module_level=True)

import httpx2
from mcp.client.streamable_http import streamable_http_client

from tests.support.changing_server import build
from tests.support.cluster import Cluster, get_status

pytestmark = pytest.mark.anyio
USER = ContextVar("user", default="ann")
NAMES = ("alpha", "beta", "gamma")
SEEDS = range(int(os.environ.get("DIFFERENTIAL_SEED_COUNT", "1")))
ADAPTERS = {"purge": {"rename": {"dry_run": "dryRun"}}}
ERROR = "error"


class CurrentUserAuth(httpx2.Auth):
    def auth_flow(self, request):
        request.headers["Authorization"] = USER.get()
        yield request


async def open_client(stack, frontend, transport_kind, mode, *, uses_compat):
    enter = stack.enter_async_context
    if transport_kind == "http":
        server = stack.enter_context(serve_app(build().streamable_http_app())) + "/mcp"
        http_client = await enter(httpx2.AsyncClient(auth=None if frontend == "proxy" else CurrentUserAuth()))
        proxy_arguments, transport = [server], lambda: streamable_http_client(server, http_client=http_client)
    else:
        command = [get_forked_python(), str(ROOT / "tests/support/changing_server.py")]
        server = make_stdio_parameters(command)
        proxy_arguments, transport = ["--", *command], lambda: mcp.stdio_client(server)
    if not uses_compat:
        return await enter(mcp.Client(transport(), mode=mode))
    if frontend == "connect":
        return await enter(
            Compat().connect(server, mode=mode, **({"auth": CurrentUserAuth()} if transport_kind == "http" else {}))
        )
    if frontend == "wrap":
        return await enter(Compat().wrap(await enter(mcp.Client(transport(), mode=mode))))
    proxy = make_stdio_parameters(make_forked_command("proxy", *proxy_arguments))
    return await enter(mcp.Client(proxy if frontend == "proxy" else Compat().transport(transport), mode=mode))


def generate_steps(seed):
    rng = random.Random(seed)
    for _ in range(120):
        name = rng.choice(NAMES)
        yield (
            rng.choice(["ann", "bob"]),
            *rng.choice(
                [
                    ("list", {}),
                    ("list", {}),
                    ("list", {"meta": {"tenant": rng.choice(["red", "blue"])}}),
                    ("list", {"cache_mode": rng.choice(["refresh", "bypass"])}),
                    (name, {"value": 7}),
                    (name, {"value": 7}),
                    (name, {"wrong": 7}),
                    ("put", {"name": name, "returns": rng.choice(["int", "str"]), "announce": rng.random() < 0.5}),
                    ("drop", {"name": name}),
                ]
            ),
        )


async def run_step(client, action, arguments):
    try:
        if action == "list":
            return sorted(to_json(await client.list_tools(**arguments))["tools"], key=lambda tool: tool["name"])
        return to_json(await client.call_tool(action, arguments))
    except (SdkError, RuntimeError) as error:
        return type(error), str(error)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(("transport_kind", "seed"), [("stdio", 1), ("http", 2)])
async def test_results_match_the_stock_client_except_for_stale_output_schemas(frontend, mode, transport_kind, seed):
    improvement_count = 0
    async with AsyncExitStack() as stack:
        stock = await open_client(stack, frontend, transport_kind, mode, uses_compat=False)
        client = await open_client(stack, frontend, transport_kind, mode, uses_compat=True)
        for user, action, arguments in generate_steps(seed):
            USER.set(user)
            expected = await run_step(stock, action, arguments)
            actual = await run_step(client, action, arguments)
            if actual != expected and isinstance(expected, tuple) and "Invalid structured content" in expected[1]:
                assert str(actual["structuredContent"]["result"]) == "7"
                improvement_count += 1
            else:
                assert actual == expected, (user, action, arguments)
    assert improvement_count < 20


async def call_tool(client, name, arguments=None):
    """Return the text of the result, or `ERROR`."""
    try:
        result = await client.call_tool(name, arguments)
    except SdkError:
        return ERROR
    return ERROR if result.is_error else result.content[0].text


async def list_tool_names(client):
    return sorted(tool.name for tool in (await client.list_tools()).tools)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("fault", ["rollback", "alternating_replicas"])
async def test_a_deployment_loses_no_argument_that_the_stock_client_delivers(connect_client, fault, mode, seed):
    rng, cluster, compared_count = random.Random(seed), Cluster(is_stateless=True, active="v2"), 0
    cluster.is_alternating = fault == "alternating_replicas"
    with cluster.serve() as url:
        async with mcp.Client(url, mode=mode) as stock, open_client_with_adapters(connect_client, url, mode) as client:
            await client.list_tools()
            for step, release in enumerate(rng.sample(["v1", "v2"] * 8, 16)):
                if rng.random() < 0.4:
                    assert await list_tool_names(client) == await list_tool_names(stock)
                cluster.active = release
                expected = await call_tool(stock, "purge", {"dry_run": True})
                actual = await call_tool(client, "purge", {"dry_run": True})
                if expected == "previewed":
                    assert actual == expected, f"step {step} on {release}"
                    compared_count += 1
    assert compared_count == 8


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_change_while_the_event_stream_is_closed_is_listed(connect_client, mode, seed):
    rng, cluster = random.Random(seed), Cluster(is_stateless=False, active="v2")
    with cluster.serve() as url:
        async with mcp.Client(url, mode=mode) as stock, open_client_with_adapters(connect_client, url, mode) as client:
            for step, action in enumerate(rng.sample(["close", "close", "call", "list"] * 3, 12)):
                if action == "close":
                    cluster.releases["v2"].add_tool(get_status, name=f"added_{step}")  # No notification is sent.
                    await cluster.close_streams()
                    # The client reads the end of the stream before the response to a later request.
                    assert await call_tool(client, "get_status") == "ready"
                elif action == "call":
                    assert await call_tool(client, "purge", {"dry_run": True}) == "previewed"
                assert await list_tool_names(client) == await list_tool_names(stock), f"step {step}"


@asynccontextmanager
async def open_client_with_adapters(connect_client, url, mode):
    if connect_client.frontend == "wrap":
        async with mcp.Client(url, mode=mode) as client, Compat(adapters=ADAPTERS).wrap(client) as wrapped:
            yield wrapped
    elif connect_client.frontend == "proxy":
        settings = {"protocols": [LEGACY]} if mode == "legacy" else {}
        async with connect_client(url, adapters=ADAPTERS, **settings) as agent:
            yield agent.session
    else:
        async with connect_client(url, adapters=ADAPTERS, host={"mode": mode}) as agent:
            yield agent.session


class DatabaseServer(FakeServer):
    """`use` selects a database until the process exits. `count` and `delete` return the selected one."""

    def __init__(self):
        use = make_tool("use", properties={"database": {"type": "string"}})
        super().__init__(use, make_read_only_tool("count"), make_tool("delete"), make_read_only_tool("poll"))
        self.databases = {}
        self.crashes_on_call = False

    async def call_tool(self, request):
        if self.crashes_on_call:
            self.crashes_on_call = False
            self.disconnect()
            await anyio.sleep_forever()
        if request["params"]["name"] == "use":
            (self.databases[self.start_count],) = request["params"]["arguments"].values()
        return make_text_result(self.databases.get(self.start_count, "default"))


async def run_database_step(client, server, action, database):
    """Return the result that the main task receives, or `None` if it makes no call."""
    if action == "crash":
        server.disconnect()
        await anyio.wait_all_tasks_blocked()
    elif action in ("poll", "crash_in_poll"):
        server.crashes_on_call = action == "crash_in_poll"
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(call_tool, client, "poll")
    else:
        return await call_tool(client, action, {"db": database} if action == "use" else {})
    return None


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fault", ["crash", "crash_in_poll"])
@parametrize_frontends("connect", "wrap", "transport")
async def test_a_crash_that_the_stock_client_reports_never_changes_the_database_silently(connect_client, fault, seed):
    rng = random.Random(seed)
    for _ in range(5):
        before, after = (rng.choices(["use", "count", "delete", "poll"], k=4) for _ in range(2))
        actions = ["use", *before, fault, *after, "count"]
        stock_server, server, selected = DatabaseServer(), DatabaseServer(), None
        async with (
            mcp.Client(stock_server.transport()) as stock,
            connect_client(server, adapters={"use": {"rename": {"db": "database"}}}) as agent,
        ):
            for step, action in enumerate(actions):
                expected = await run_database_step(stock, stock_server, action, f"db{step}")
                actual = await run_database_step(agent.session, server, action, f"db{step}")
                if actual == ERROR:
                    selected = "default"  # The error has reported the state loss to the task.
                elif action == "use":
                    selected = f"db{step}"
                assert actual == expected or (expected, actual) == (ERROR, selected), (actions, step)
            assert expected == ERROR
