"""The middleware's subscription over HTTP, where an open stream delays server shutdown. The clock is mocked."""

import threading
from contextlib import asynccontextmanager

import anyio
import pytest
import trio.testing

from tests.support.fake_server import FakeServer, make_tool
from tests.support.frontends import in_process_frontends, needs_sdk_v2, parametrize_frontends
from tests.support.http_server import serve_app

pytestmark = [pytest.mark.anyio, needs_sdk_v2]


@pytest.fixture
def anyio_backend(mock_clock):
    return "trio", {"clock": mock_clock}


def make_http_like_transport(server):
    """Return a transport to `server` that the middleware cannot distinguish from the SDK's HTTP transport."""

    class OpaqueSendStream(anyio.abc.ObjectSendStream):
        def __init__(self, stream):
            self.stream = stream

        async def send(self, item):
            await self.stream.send(item)

        async def aclose(self):
            await self.stream.aclose()

    @asynccontextmanager
    async def open_transport():
        async with server.transport() as (read, write):
            yield read, OpaqueSendStream(write)

    return open_transport


@pytest.fixture
def server():
    return FakeServer("a", modern=True, ttl_ms=3_600_000)


@pytest.mark.parametrize("is_changed", [False, True])
@in_process_frontends
async def test_idle_subscription_expires_and_next_request_refreshes(connect_client, server, is_changed):
    async with connect_client(make_http_like_transport(server), timeout=1000) as agent:
        await agent.list_tool_names()
        await anyio.sleep(25.1)
        assert (server.count_requests("subscriptions/listen"), server.subscriptions) == (1, {})
        server.tools += [make_tool("b")] * is_changed
        await agent.call("a")
        await anyio.sleep(1)
        assert (len(server.subscriptions), server.count_requests("tools/list"), agent.notification_count) == (
            1,
            2,
            is_changed,
        )


@in_process_frontends
async def test_used_subscription_is_renewed_without_gap_within_max_lifetime(connect_client, server):
    async with connect_client(make_http_like_transport(server), timeout=1000) as agent:
        await agent.list_tool_names()  # It precedes the acknowledgement, so the next list is fetched too.
        snapshots = []
        for _ in range(200):
            await agent.list_tool_names()
            snapshots.append(set(server.subscriptions))
            await anyio.sleep(0.5)
    assert all(snapshots)
    assert (
        max(sum(subscription_id in snapshot for snapshot in snapshots) for subscription_id in set.union(*snapshots))
        <= 51
    )
    assert (server.count_requests("tools/list"), agent.notification_count) == (2, 0)


@in_process_frontends
async def test_non_http_subscription_does_not_expire(connect_client, server):
    async with connect_client(server, timeout=1000) as agent:
        await agent.list_tool_names()
        await anyio.sleep(100)
        assert (server.count_requests("subscriptions/listen"), len(server.subscriptions)) == (1, 1)


@pytest.mark.parametrize("is_ended", [False, True])
@in_process_frontends
async def test_no_background_request_on_transport_that_closes_on_network_error(connect_client, server, is_ended):
    """A request during a server restart would close the transport, whereas an idle SDK session survives it."""
    async with connect_client(make_http_like_transport(server), timeout=1000) as agent:
        await agent.list_tool_names()
        await anyio.sleep(2)
        await agent.call("a")
        message_count = len(server.received)
        for ended in server.subscriptions.values() if is_ended else ():
            ended.set()
        await anyio.sleep(100)
        assert (
            [message for message in server.received[message_count:] if "id" in message],
            agent.notification_count,
        ) == ([], 0)
        server.tools.append(make_tool("b"))
        assert await agent.list_tool_names() == ["a", "b"]


@in_process_frontends
async def test_notification_is_delivered_once_after_renewal(connect_client, server):
    async with connect_client(make_http_like_transport(server), timeout=1000) as agent:
        for _ in range(4):
            await agent.list_tool_names()
            await anyio.sleep(6)
        await server.send_list_changed()
        await anyio.sleep(1)
        assert (server.count_requests("subscriptions/listen"), agent.notification_count) == (4, 1)


@parametrize_frontends("connect")
@pytest.mark.parametrize("anyio_backend", [("trio", {"clock": trio.testing.MockClock(rate=1)})], ids=["trio"])
async def test_url_subscription_is_renewed_in_background(connect_client):
    from tests.support.sdk_server import build

    app = await anyio.to_thread.run_sync(build().streamable_http_app)  # In this thread, it would create trio locks.
    subscribed = threading.Semaphore(0)

    async def count_subscriptions(scope, receive, send):
        if (b"mcp-method", b"subscriptions/listen") in scope.get("headers", ()):
            subscribed.release()
        await app(scope, receive, send)

    with serve_app(count_subscriptions) as origin:
        async with connect_client(f"{origin}/mcp", timeout=1000) as agent:
            await agent.list_tool_names()
            await agent.list_tool_names()
            assert subscribed.acquire(blocking=False)
            trio.lowlevel.current_clock().jump(24.5)
            assert await anyio.to_thread.run_sync(subscribed.acquire, True, 30)


@in_process_frontends
async def test_notification_during_renewal_is_delivered_once(connect_client, server):
    async def call_tool(request):
        await anyio.sleep(0.1)
        await server.send_list_changed()
        return await server.call_tool(request)

    server.handlers["tools/call"] = call_tool
    async with connect_client(make_http_like_transport(server), timeout=1000) as agent:
        for _ in range(10):
            await agent.call("a")
            await anyio.sleep(6)
    assert agent.notification_count == 10


@in_process_frontends
async def test_short_lived_subscriptions_do_not_cause_fetch_per_call(connect_client, server):
    async with connect_client(make_http_like_transport(server), timeout=1000) as agent:
        for _ in range(100):
            await agent.call("a")
            for ended in server.subscriptions.values():
                ended.set()
            await anyio.sleep(0.5)
    assert server.count_requests("tools/list") <= 5


@pytest.mark.parametrize(
    ("ttl_ms", "cache_ttl", "has_handler", "is_expected"),
    [(0, None, False, False), (0, None, True, True), (0, 60, False, True), (60_000, None, False, True)],
)
@in_process_frontends
async def test_subscription_over_http_needs_a_consumer(
    connect_client, server, ttl_ms, cache_ttl, has_handler, is_expected
):
    server.ttl_ms = ttl_ms
    host = {} if has_handler else {"message_handler": None}
    async with connect_client(make_http_like_transport(server), host=host, cache_ttl=cache_ttl) as agent:
        await agent.list_tool_names()
        await agent.call("a")
        await anyio.sleep(1)
        assert len(server.subscriptions) == (is_expected or connect_client.frontend == "transport")


def delay_acknowledgement(server):
    release = anyio.Event()

    async def listen(request):
        await release.wait()
        return await server.listen(request)

    server.handlers["subscriptions/listen"] = listen
    return release


@in_process_frontends
async def test_listing_that_precedes_the_acknowledgement_is_fetched_again(connect_client, server):
    release = delay_acknowledgement(server)
    async with connect_client(make_http_like_transport(server)) as agent:
        with anyio.fail_after(0.5):
            assert await agent.list_tool_names() == ["a"]
        server.tools.append(make_tool("b"))
        release.set()
        await anyio.sleep(0.1)
        assert [await agent.list_tool_names() for _ in range(3)] == [["a", "b"]] * 3
    assert (server.count_requests("tools/list"), agent.get_events("unannounced_change")) == (2, [])


@pytest.mark.parametrize("cause", ["call", "late acknowledgement"])
@in_process_frontends
async def test_change_that_precedes_the_acknowledgement_reaches_the_host(connect_client, server, cause):
    release = delay_acknowledgement(server)
    async with connect_client(make_http_like_transport(server)) as agent:
        await agent.list_tool_names()
        await (agent.call("a") if cause == "call" else anyio.sleep(2))
        server.tools.append(make_tool("b"))
        release.set()
        await anyio.sleep(1)
        assert agent.notification_count == 1


@in_process_frontends
async def test_change_by_a_call_that_is_in_flight_at_the_acknowledgement_reaches_the_host(connect_client, server):
    release = delay_acknowledgement(server)

    async def add_tool(request):
        server.tools.append(make_tool("b"))
        release.set()
        await server.wait_for_requests("tools/list", 2)
        return await server.call_tool(request)

    server.handlers["tools/call"] = add_tool
    async with connect_client(make_http_like_transport(server)) as agent:
        await agent.list_tool_names()
        await agent.call("a")
        await agent.wait_for_notifications(1)
        assert await agent.list_tool_names() == ["a", "b"]
