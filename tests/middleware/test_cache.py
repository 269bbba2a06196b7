"""Expiry, invalidation and fetch sharing in the listing cache."""

import time
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace

import anyio
import pytest
from mcp.types import PaginatedRequestParams
from opentelemetry.trace import NonRecordingSpan, SpanContext, use_span

from mcp_client_compat import CallRefused
from tests.support.fake_server import (
    IS_SDK_V2,
    SUBSCRIPTION,
    RpcError,
    make_error_handler,
    make_result_handler,
    make_text_result,
    make_tool,
)
from tests.support.frontends import (
    SdkError,
    in_process_frontends,
    needs_middleware,
    only_legacy,
    only_modern,
    parametrize_frontends,
    to_json,
)

pytestmark = pytest.mark.anyio
REUSE_SETTINGS = {} if IS_SDK_V2 else {"cache_ttl": 60}  # On mcp 1, a fake server's transport cannot be inspected.


def get_client_session(agent):
    return getattr(agent.session, "session", agent.session)


def add_tool_on_call(server, *, notification_count=1):
    """Make each call add a tool and send `list_changed` `notification_count` times before it responds."""

    async def call(request):
        server.tools.append(make_tool(f"new{len(server.tools)}"))
        for _ in range(notification_count):
            await server.send_list_changed()
        return make_text_result("changed")

    server.handlers["tools/call"] = call


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_twenty_lists_with_one_change_send_two_requests(connect_client, make_server):
    server = make_server("a")
    add_tool_on_call(server)
    async with connect_client(server, **REUSE_SETTINGS) as agent:
        assert [await agent.list_tool_names() for _ in range(10)] == [["a"]] * 10
        await agent.call("a")
        assert [await agent.list_tool_names() for _ in range(10)] == [["a", "new1"]] * 10
        await agent.wait_for_notifications(0 if connect_client.frontend == "proxy" and server.modern else 1)
    assert server.count_requests("tools/list") == 2
    assert agent.notification_count == (0 if connect_client.frontend == "proxy" and server.modern else 1)


@in_process_frontends
async def test_cache_polling_loop_receives_list_changed(connect_client, make_server):
    server = make_server("a")
    async with connect_client(server, **REUSE_SETTINGS) as agent:
        await agent.list_tool_names()
        server.tools = [make_tool("b")]
        await server.send_list_changed()
        assert ["b"] in [await agent.list_tool_names() for _ in range(100)]


@in_process_frontends
async def test_refused_call_retry_loop_receives_list_changed(connect_client, make_server):
    server = make_server(make_tool("a", "Deprecated."))
    async with connect_client(server, refuse="deprecated") as agent:
        await agent.list_tool_names()
        server.tools = [make_tool("a")]
        await server.send_list_changed()
        for _ in range(100):
            with suppress(CallRefused, SdkError):
                await agent.call("a")
    assert server.calls


@parametrize_frontends("connect", "transport")
async def test_refused_call_after_restart_yields_to_other_tasks(connect_client, make_server):
    server = make_server(make_tool("a", "Deprecated."))
    has_run = anyio.Event()

    async def set_event():
        has_run.set()

    async with connect_client(server, refuse="deprecated") as agent, anyio.create_task_group() as tasks:
        server.disconnect()
        await anyio.wait_all_tasks_blocked()
        await agent.list_tool_names()
        await anyio.wait_all_tasks_blocked()
        tasks.start_soon(set_event)
        with agent.raises(CallRefused):
            await agent.call("a")
        assert has_run.is_set()


@in_process_frontends
@pytest.mark.usefixtures("mock_clock")
@pytest.mark.parametrize(
    "timeout", [2, 30] if IS_SDK_V2 else [30]
)  # mcp 1 sends no cancellation when a request times out.
async def test_unanswered_list_does_not_block_its_retry(connect_client, make_server, timeout):
    server = make_server("a")
    server.handlers["tools/list"] = lambda request: anyio.sleep_forever()
    async with connect_client(server, timeout=1000) as agent:
        with anyio.move_on_after(timeout):
            await agent.list_tool_names()
        await anyio.wait_all_tasks_blocked()
        server.handlers["tools/list"] = server.list_tools
        with anyio.fail_after(timeout):
            assert await agent.list_tool_names() == ["a"]


@in_process_frontends
async def test_calls_with_custom_meta_refresh_private_entry_once(connect_client, make_server, clock):
    server = make_server("a")
    meta = {"tenant": "ann"}
    async with connect_client(server, clock=clock) as agent:
        await get_client_session(agent).list_tools(params=PaginatedRequestParams(_meta=meta))
        clock.now += 61
        for _ in range(5):
            await agent.call("a", meta=meta)
    assert [request["params"]["_meta"]["tenant"] for request in server.get_requests("tools/list")] == ["ann", "ann"]


@only_modern
@in_process_frontends
async def test_close_does_not_emit_subscription_lost(connect_client, make_server):
    async with make_server("a").serve_as_command() as command, connect_client(command) as agent:
        await agent.list_tool_names()
    assert agent.get_events("subscription_lost") == []


async def test_notification_burst_causes_one_fetch(connect_client, make_server):
    server = make_server("a")
    add_tool_on_call(server, notification_count=10_000)
    async with connect_client(server, **REUSE_SETTINGS) as agent:
        await agent.list_tool_names()
        await agent.call("a")
        assert server.count_requests("tools/list") == 1
        assert await agent.list_tool_names() == ["a", "new1"]
    assert server.count_requests("tools/list") == 2


@pytest.mark.parametrize("page", [1, 2], ids=["during a fetch", "between pages"])
async def test_list_changed_discards_active_fetch(connect_client, make_server, page):
    server = make_server("a", "b", page_size=1)

    async def list_tools(request):
        result = await server.list_tools(request)
        if server.count_requests("tools/list") == page:
            server.tools = [make_tool("c"), make_tool("d")]
            await server.send_list_changed()
        return result

    server.handlers["tools/list"] = list_tools
    async with connect_client(server) as agent:
        assert await agent.list_tool_names() == ["c", "d"]


async def test_fetch_attempts_are_bounded_when_every_list_sends_list_changed(connect_client, make_server):
    server = make_server("a")

    async def list_tools(request):
        await server.send_list_changed()
        return server.make_page("tools", [make_tool("a", f"Listing {server.count_requests('tools/list')}")])

    server.handlers["tools/list"] = list_tools
    async with connect_client(server) as agent:
        assert await agent.list_tool_names() == ["a"]
    assert server.count_requests("tools/list") == 3


async def test_concurrent_readers_share_one_fetch_despite_cancellation(connect_client, make_server, monkeypatch):
    # A busy machine can exceed these limits.
    for name in ("_SPECULATIVE_JOIN_TIMEOUT_SECONDS", "_ABANDONED_FETCH_AGE_SECONDS", "CALL_FETCH_TIMEOUT_SECONDS"):
        monkeypatch.setattr(f"mcp_client_compat._middleware.cache.{name}", 30)
    server = make_server("a")
    release = anyio.Event()
    listings = []

    async def list_tools(request):
        await release.wait()
        return await server.list_tools(request)

    async def list_in_scope(scope):
        with scope:
            listings.append(await agent.list_tool_names())

    server.handlers["tools/list"] = list_tools
    async with connect_client(server, **REUSE_SETTINGS) as agent, anyio.create_task_group() as tasks:
        tasks.start_soon(list_in_scope, first := anyio.CancelScope())
        await server.wait_for_requests("tools/list")
        for _ in range(200):
            tasks.start_soon(list_in_scope, anyio.CancelScope())
        first.cancel()
        await anyio.wait_all_tasks_blocked()
        release.set()
    assert listings == [["a"]] * 200
    assert server.count_requests("tools/list") == 1


async def test_list_result_is_a_copy_with_zero_ttl(connect_client, make_server):
    async with connect_client(
        make_server(make_tool("a", properties={"q": {"type": "string"}}), ttl_ms=60_000)
    ) as agent:
        first = await agent.session.list_tools()
        before = to_json(first)
        schema = vars(first.tools[0]).get("input_schema") or first.tools[0].inputSchema
        schema["properties"]["q"]["type"] = "integer"
        first.tools.clear()
        assert to_json(await agent.session.list_tools()) == before
        assert before.get("ttlMs", 0) == 0


async def assert_lifetime(agent, server, clock, lifetime):
    """Assert that a listing is cached for `lifetime` seconds, or that `not_cached` is emitted if that is 0."""
    await agent.list_tool_names()
    if lifetime:
        clock.now += lifetime - 0.5
        await agent.list_tool_names()
        assert server.count_requests("tools/list") == 1
        clock.now += 1
    await agent.list_tool_names()
    assert server.count_requests("tools/list") == 2
    assert len(agent.get_events("not_cached")) == (lifetime == 0)


@in_process_frontends
@only_modern
@pytest.mark.parametrize(
    ("ttl_ms", "list_changed", "cache_ttl", "lifetime"),
    [
        (5_000, False, None, 5),
        (90_000, True, 60, 90),
        (5_000, True, 0, 5),
        pytest.param(10**400, False, None, 86_400, id="huge"),
        (0, True, None, 0),
        (0, True, 30, 30),
        (0, False, 30, 0),
        (0, True, 0, 0),
    ],
)
async def test_cache_lifetime_with_ttl(connect_client, make_server, clock, ttl_ms, list_changed, cache_ttl, lifetime):
    server = make_server("a", ttl_ms=ttl_ms, list_changed=list_changed)
    async with connect_client(server, clock=clock, cache_ttl=cache_ttl) as agent:
        await assert_lifetime(agent, server, clock, lifetime)


@in_process_frontends
@only_legacy
@pytest.mark.parametrize(
    ("list_changed", "cache_ttl", "lifetime"),
    [(True, None, 60 if IS_SDK_V2 else 0), (True, 90, 90), (True, 0, 0), (False, None, 0), (False, 9, 9)],
)
async def test_cache_lifetime_without_ttl(connect_client, make_server, clock, list_changed, cache_ttl, lifetime):
    server = make_server("a", list_changed=list_changed)
    async with connect_client(server, clock=clock, cache_ttl=cache_ttl) as agent:
        await assert_lifetime(agent, server, clock, lifetime)


async def test_not_cached_is_emitted_once_with_reason(connect_client, make_server):
    async with connect_client(make_server("a", ttl_ms=0, list_changed=False)) as agent:
        assert [await agent.list_tool_names() for _ in range(3)] == [["a"]] * 3
        (event,) = agent.get_events("not_cached")
    assert (event["log_level"], event["setting"], "ttlMs" in event["reason"]) == ("info", "cache_ttl=60", True)


@parametrize_frontends("wrap")
async def test_system_clock_change_does_not_affect_cache_lifetime(connect_client, make_server, monkeypatch):
    server = make_server("a")
    now = time.time()
    async with connect_client(server, **REUSE_SETTINGS) as agent:
        await agent.list_tool_names()
        monkeypatch.setattr(time, "time", lambda: now + 3600)
        await agent.list_tool_names()
    assert server.count_requests("tools/list") == 1


@in_process_frontends
async def test_calls_do_not_fetch_when_listing_is_not_reusable(connect_client, make_server):
    server = make_server("a", ttl_ms=0, list_changed=False)
    async with connect_client(server) as agent, anyio.create_task_group() as tasks:
        await agent.list_tool_names()
        for _ in range(50):
            tasks.start_soon(agent.call, "a")
    assert (server.count_requests("tools/list"), len(server.calls)) == (1, 50)


@in_process_frontends
@pytest.mark.parametrize("evidence", ["an empty listing", "an unlisted success", "an unlisted replacement"])
async def test_staleness_evidence_invalidates_listing(connect_client, make_server, evidence):
    server = make_server(*([] if evidence == "an empty listing" else ["a"]))
    async with connect_client(server, **REUSE_SETTINGS) as agent:
        await agent.list_tool_names()
        server.tools.append(make_tool("b_2"))
        if evidence == "an unlisted success":
            await agent.call("b_2")
        elif evidence == "an unlisted replacement":
            server.handlers["tools/call"] = make_result_handler(make_text_result("This tool is deprecated. Use b_2."))
            await agent.call("a")
        assert "b_2" in await agent.list_tool_names()


@parametrize_frontends("connect", "wrap")
@pytest.mark.parametrize("name", ["a", "callable_but_unlisted"])
async def test_fetches_for_false_evidence_are_limited(connect_client, make_server, name):
    server = make_server("a")
    server.handlers["tools/call"] = make_result_handler(make_text_result("1 validation error", isError=name == "a"))
    async with connect_client(server, **REUSE_SETTINGS) as agent:
        for _ in range(20):
            await agent.list_tool_names()
            await agent.call(name)
    assert server.count_requests("tools/list") == 3


@parametrize_frontends("connect", "wrap")
async def test_output_of_tool_added_after_listing_is_validated(connect_client, make_server):
    server = make_server("a")
    async with connect_client(server) as agent:
        await agent.list_tool_names()
        server.tools.append(make_tool("b", outputSchema={"type": "object"}))
        with pytest.raises(RuntimeError, match="did not return structured content"):
            await agent.call("b")


@in_process_frontends
async def test_routing_catalog_expires_after_60_seconds(connect_client, make_server, clock):
    server = make_server("a", list_changed=False)
    async with connect_client(server, clock=clock) as agent:
        await agent.list_tool_names()
        clock.now += 59
        await agent.call("a")
        assert server.count_requests("tools/list") == 1
        clock.now += 2
        await agent.call("a")
        assert server.count_requests("tools/list") == 2


@in_process_frontends
async def test_unannounced_change_disables_caching(connect_client, make_server, clock):
    server = make_server("a", ttl_ms=0)
    async with connect_client(server, clock=clock, cache_ttl=60) as agent:
        await agent.list_tool_names()
        server.tools.append(make_tool("b"))
        clock.now += 61
        assert await agent.list_tool_names() == ["a", "b"]
        server.tools.append(make_tool("c"))
        assert await agent.list_tool_names() == ["a", "b", "c"]
        assert len(agent.get_events("unannounced_change")) == 1


@only_modern
@pytest.mark.parametrize("fault", ["refused", "never acknowledged"])
async def test_without_a_subscription_every_list_is_fetched(connect_client, make_server, fault):
    server = make_server("a", ttl_ms=0)
    server.handlers["subscriptions/listen"] = (
        make_error_handler(-32601, "no") if fault == "refused" else lambda _: anyio.sleep_forever()
    )
    async with connect_client(server, cache_ttl=60) as agent:
        assert await agent.list_tool_names() == ["a"]
        server.tools.append(make_tool("b"))
        assert await agent.list_tool_names() == ["a", "b"]
    assert server.count_requests("subscriptions/listen") == 1


@only_modern
@pytest.mark.parametrize("termination", ["result", "error", "cancellation"])
async def test_terminated_subscription_invalidates_cache_and_is_reopened(connect_client, make_server, termination):
    server = make_server("a")
    async with connect_client(server) as agent:
        await agent.list_tool_names()
        (subscription,) = server.subscriptions
        server.tools.append(make_tool("b"))
        await server.send(
            {
                "result": {
                    "id": subscription,
                    "result": {"resultType": "complete", "_meta": {SUBSCRIPTION: subscription}},
                },
                "error": {"id": subscription, "error": {"code": -32603, "message": "dropped"}},
                "cancellation": {"method": "notifications/cancelled", "params": {"requestId": subscription}},
            }[termination]
        )
        await server.wait_for_requests("subscriptions/listen", 2)
        assert await agent.list_tool_names() == ["a", "b"]
        add_tool_on_call(server)
        await agent.call("a")
        assert await agent.list_tool_names() == ["a", "b", "new2"]


@only_modern
@parametrize_frontends("connect", "transport", "proxy")
async def test_subscribed_host_receives_each_notification_once(connect_client, make_server):
    server = make_server("a")
    add_tool_on_call(server)
    async with connect_client(server) as agent, agent.session.listen(tools_list_changed=True) as subscription:
        await agent.call("a")
        await anext(subscription)
        assert await agent.list_tool_names() == ["a", "new1"]
    assert agent.notification_count == 1


@parametrize_frontends("connect", "wrap")
async def test_failed_fetch_fails_only_calls_that_need_routing(connect_client, make_server):
    server = make_server("a")
    server.handlers["tools/list"] = make_error_handler(-32603, "broken")
    async with connect_client(server, tools={"search": 2}) as agent:
        assert await agent.get_called_tool("a") == "a"
        with pytest.raises(SdkError, match="broken"):
            await agent.call("search")
    assert [call["name"] for call in server.calls] == ["a"]


@pytest.mark.parametrize(
    "outcome",
    [RpcError(-32602, "Bad"), RpcError(-32603, "Unknown tool: a"), make_text_result("Tool a not found", isError=True)],
    ids=["invalid params", "internal error", "result"],
)
async def test_rejected_call_invalidates_listing_and_is_not_retried(connect_client, make_server, outcome):
    server = make_server("a")
    async with connect_client(server, **REUSE_SETTINGS) as agent:
        await agent.list_tool_names()
        server.tools = [make_tool("b")]
        if isinstance(outcome, RpcError):
            server.handlers["tools/call"] = make_error_handler(**outcome.error)
            with pytest.raises(SdkError):
                await agent.call("a")
        else:
            server.handlers["tools/call"] = make_result_handler(outcome)
            assert (await agent.call("a"))["isError"]
        assert await agent.list_tool_names() == ["b"]
    assert len(server.calls) == 1


async def test_disconnect_during_call_fails_it_without_retry(connect_client, make_server):
    server = make_server("a")

    async def disconnect_server(request):
        server.disconnect()
        await anyio.sleep_forever()

    server.handlers["tools/call"] = disconnect_server
    async with connect_client(server) as agent:
        with pytest.raises(SdkError, match="Connection closed"):
            await agent.call("a")
    assert len(server.calls) == 1


async def test_list_with_custom_meta_bypasses_cache(connect_client, make_server):
    server = make_server("shared")

    async def list_tools(request):
        return server.make_page(
            "tools", [make_tool(request.get("params", {}).get("_meta", {}).get("tenant", "shared"))]
        )

    async def list_tool_names(meta):
        session = get_client_session(agent)
        return [tool.name for tool in (await session.list_tools(params=PaginatedRequestParams(_meta=meta))).tools]

    server.handlers["tools/list"] = list_tools
    async with connect_client(server, **REUSE_SETTINGS) as agent:
        assert await agent.list_tool_names() == ["shared"]
        assert await list_tool_names({"tenant": "red"}) == ["red"]
        assert await list_tool_names({"tenant": "blue"}) == ["blue"]
        assert await list_tool_names({"traceparent": "00-1-2-01"}) == ["shared"]
    assert server.count_requests("tools/list") == 3


async def test_list_request_includes_all_caller_meta(connect_client, make_server):
    server = make_server("a", ttl_ms=0, list_changed=False)
    metas = [
        {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "baggage": "k=v"},
        {"io.modelcontextprotocol/variant": "b"},
    ]
    async with connect_client(server) as agent:
        for meta in metas:
            session = get_client_session(agent)
            await session.list_tools(params=PaginatedRequestParams(_meta=meta))
    sent_metas = [request["params"]["_meta"] for request in server.get_requests("tools/list")]
    assert [{key: sent_meta[key] for key in meta} for sent_meta, meta in zip(sent_metas, metas, strict=True)] == metas


@parametrize_frontends("connect")
async def test_list_request_propagates_trace_context(connect_client, make_server):
    server = make_server("a")
    span = NonRecordingSpan(SpanContext(0xABC, 0xDEF, is_remote=False))
    async with connect_client(server) as agent:
        with use_span(span):
            await agent.list_tool_names()
    assert f"{0xABC:032x}" in server.get_requests("tools/list")[0]["params"]["_meta"]["traceparent"]


@only_modern
@parametrize_frontends("connect")
async def test_bypass_and_refresh_cache_modes_always_fetch(connect_client, make_server):
    server = make_server("a")
    async with connect_client(server) as agent:
        await agent.list_tool_names()
        server.tools.append(make_tool("b"))
        assert len((await agent.session.list_tools(cache_mode="bypass")).tools) == 2
        assert await agent.list_tool_names() == ["a"]
        assert len((await agent.session.list_tools(cache_mode="refresh")).tools) == 2
        assert await agent.list_tool_names() == ["a", "b"]


@parametrize_frontends("wrap")
async def test_a_message_handler_can_list_the_tools(connect_client, make_server):
    server = make_server("a")
    listings = []
    done = anyio.Event()
    add_tool_on_call(server)

    async def handle_message(message):
        listings.append(await agent.list_tool_names())
        done.set()

    async with connect_client(server, host={"message_handler": handle_message}) as agent:
        await agent.call("a")
        await done.wait()
    assert listings == [["a", "new1"]]


@in_process_frontends
async def test_call_with_custom_meta_is_routed_by_private_entry(connect_client, make_server):
    server = make_server()

    async def list_tools(request):
        return server.make_page(
            "tools", [make_tool("s_v2" if "tenant" in request.get("params", {}).get("_meta", {}) else "s_v1")]
        )

    server.handlers["tools/list"] = list_tools
    async with connect_client(server, tools={"s": "*"}) as agent:
        await get_client_session(agent).list_tools(params=PaginatedRequestParams(_meta={"tenant": 1}))
        for meta in ({"tenant": 1}, None, {"tenant": 1}):
            await agent.call("s", meta=meta)
    assert [call["name"] for call in server.calls] == ["s_v2", "s_v1", "s_v2"]


@parametrize_frontends("wrap")
async def test_prompt_page_is_not_served_from_cache(connect_client, make_server):
    server = make_server(capabilities={"prompts": {}})

    async def list_prompts(request):
        pagination = {} if "cursor" in request.get("params", {}) else {"nextCursor": "more"}
        return server.make_page(
            "prompts", [{"name": "p", "description": str(server.count_requests("prompts/list"))}], **pagination
        )

    server.handlers["prompts/list"] = list_prompts
    async with connect_client(server) as agent:
        await agent.session.list_prompts()
        assert (await agent.session.list_prompts()).prompts[0].description == str(server.count_requests("prompts/list"))


@in_process_frontends
async def test_change_detected_by_call_notifies_host(connect_client, make_server, clock):
    server = make_server("a")
    async with connect_client(server, clock=clock) as agent:
        await agent.list_tool_names()
        server.tools.append(make_tool("b"))
        clock.now += 61
        await agent.call("a")
        await agent.wait_for_notifications(1)
    assert agent.notification_count == 1


@in_process_frontends
async def test_list_after_disconnect_is_not_served_from_cache(connect_client, make_server):
    server = make_server("a")
    async with connect_client(server, reconnect=False, **REUSE_SETTINGS) as agent:
        await agent.list_tool_names()
        server.handlers["tools/call"] = lambda request: server.disconnect() or anyio.sleep_forever()
        with pytest.raises(SdkError):
            await agent.call("a")
        with pytest.raises((SdkError, anyio.ClosedResourceError)):
            await agent.list_tool_names()


@needs_middleware
@only_modern
@parametrize_frontends("connect")
async def test_private_listing_that_replaces_public_one_is_not_served_to_other_user(connect_client, make_server):
    server = make_server()
    user = ContextVar("user", default="guest")
    guest_tool_names = set()

    async def list_tools(request):
        if request["params"]["_meta"]["user"] == "admin":
            return server.make_page("tools", [make_tool("a"), make_tool("admin_only")])
        return server.make_page("tools", [make_tool("a")], cacheScope="public")

    async def add_user_meta(context, call_next):
        params = context.params or {}
        return await call_next(replace(context, params={**params, "_meta": {**params["_meta"], "user": user.get()}}))

    async def refresh_as_admin():
        user.set("admin")
        await agent.session.list_tools(cache_mode="refresh")
        tasks.cancel_scope.cancel()

    server.handlers["tools/list"] = list_tools
    # With an adapter, the catalog is built in a thread, and other tasks run concurrently.
    async with connect_client(server, host={"middleware": [add_user_meta]}, adapters={"old": {"to": "a"}}) as agent:
        guest_tool_names.update(await agent.list_tool_names())
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(refresh_as_admin)
            while True:
                guest_tool_names.update(await agent.list_tool_names())
    assert guest_tool_names == {"a", "old"}
