"""`Compat.transport` with raw messages, in sequences that a Python session never produces."""

import gc
import weakref
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp.shared.message import SessionMessage

from mcp_client_compat import Compat
from tests.support.fake_server import LEGACY, MESSAGE, MODERN, FakeServer, make_read_only_tool, make_tool
from tests.support.frontends import needs_sdk_v2, to_json

pytestmark = pytest.mark.anyio
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
INITIALIZE_PARAMS = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "host", "version": "1"}}


def make_envelope_params(**capabilities):
    return {"_meta": {"io.modelcontextprotocol/protocolVersion": MODERN, CAPABILITIES: capabilities}}


class Host:
    def __init__(self, read, write):
        self._read, self._write = read, write

    async def send(self, **fields):
        await self._write.send(item := SessionMessage(MESSAGE.validate_python({"jsonrpc": "2.0", **fields})))
        return item

    async def receive(self):
        return to_json((await self._read.receive()).message)

    async def request(self, method, params):
        await self.send(id="asked", method=method, params=params)
        while (message := await self.receive()).get("id") != "asked":
            pass
        return message["result"]


@asynccontextmanager
async def connect_host(server):
    with anyio.fail_after(30):
        async with Compat().transport(server.transport) as streams:
            host = Host(*streams)
            await (
                host.request("server/discover", make_envelope_params())
                if server.modern
                else host.request("initialize", INITIALIZE_PARAMS)
            )
            yield host


def get_tool_names(result):
    return [tool["name"] for tool in result["tools"]]


async def elicit_before_and_after_restart(server, host):
    """Send a request with id 0 from each of two server processes, and return the ids that the host receives."""
    await server.send({"id": 0, "method": "elicitation/create", "params": {"message": "Delete scratch?"}})
    first = await host.receive()
    server.disconnect()
    assert (await host.receive())["params"] == {"requestId": first["id"]}
    await host.request("ping", {})
    await server.send({"id": 0, "method": "elicitation/create", "params": {"message": "Delete production?"}})
    return first["id"], (await host.receive())["id"]


async def test_a_late_response_is_not_forwarded_to_the_restarted_server():
    async with connect_host(server := FakeServer()) as host:
        first, second = await elicit_before_and_after_restart(server, host)
        await host.send(id=first, result={"action": "accept"})
        await host.send(id=second, result={"action": "decline"})
        await host.request("ping", {})
    assert [(message["id"], message["result"]) for message in server.received if "result" in message] == [
        (0, {"action": "decline"})
    ]


async def test_a_cancellation_from_the_restarted_server_uses_the_alias_id():
    async with connect_host(server := FakeServer()) as host:
        first, second = await elicit_before_and_after_restart(server, host)
        await server.send({"method": "notifications/cancelled", "params": {"requestId": 0}})
        assert (await host.receive())["params"]["requestId"] == second != first


@needs_sdk_v2
async def test_a_repeated_discover_returns_the_latest_handshake():
    async with connect_host(server := FakeServer(make_read_only_tool("a"), modern=True, instructions="Old.")) as host:
        server.disconnect()
        await anyio.wait_all_tasks_blocked()
        server.hello["instructions"] = "New."
        await host.request("tools/list", make_envelope_params())
        assert (await host.request("server/discover", make_envelope_params()))["instructions"] == "New."


@needs_sdk_v2
@pytest.mark.parametrize("is_cached", [False, True])
async def test_a_listing_for_the_hosts_earlier_capabilities_is_not_kept_for_its_new_ones(is_cached):
    async def list_tools(request):
        return server.make_page(
            "tools", [make_tool(name) for name in ("plain", *request["params"]["_meta"][CAPABILITIES])]
        )

    server = FakeServer(modern=True)
    server.handlers["tools/list"] = list_tools
    async with connect_host(server) as host:
        if is_cached:
            await host.request("tools/list", make_envelope_params())
        await host.send(id=1, method="tools/list", params=make_envelope_params())
        assert get_tool_names(await host.request("tools/list", make_envelope_params(sampling={}))) == [
            "plain",
            "sampling",
        ]
        assert get_tool_names(await host.request("tools/list", make_envelope_params(sampling={}))) == [
            "plain",
            "sampling",
        ]


@needs_sdk_v2
async def test_a_subscription_that_the_server_cancels_is_released():
    async with connect_host(server := FakeServer(modern=True)) as host:
        params = {**make_envelope_params(), "notifications": {"toolsListChanged": True}}
        sent = weakref.ref(await host.send(id=1, method="subscriptions/listen", params=params))
        await host.receive()
        await server.send({"method": "notifications/cancelled", "params": {"requestId": 1}})
        assert (await host.receive())["method"] == "notifications/cancelled"
        await host.request("ping", make_envelope_params())  # The server's side has held the last message until now.
        gc.collect()
        assert sent() is None


@needs_sdk_v2
async def test_concurrent_list_requests_keep_their_own_capabilities():
    async with connect_host(server := FakeServer("a", modern=True)) as host:
        for tenant in ("sampling", "elicitation"):
            meta = make_envelope_params(**{tenant: {}})["_meta"] | {"tenant": tenant}
            await host.send(id=tenant, method="tools/list", params={"_meta": meta})
        await server.wait_for_requests("tools/list", 2)
    sent = [request["params"]["_meta"] for request in server.get_requests("tools/list")]
    assert [list(meta[CAPABILITIES]) for meta in sent] == [[meta["tenant"]] for meta in sent]
