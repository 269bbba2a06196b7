"""Caching, routing and pass-through against the SDK's server, over every transport."""

from contextlib import ExitStack

import anyio
import mcp
import pytest
from mcp import types

from mcp_client_compat import CallRefused, Compat
from tests.support.fake_server import IS_SDK_V2, LEGACY, MODERN
from tests.support.fork_server import get_forked_python
from tests.support.frontends import (
    ROOT,
    SdkError,
    get_protocol_version,
    in_process_frontends,
    needs_middleware,
    only_modern,
    parametrize_frontends,
    to_json,
)
from tests.support.http_server import serve_app

if not IS_SDK_V2:
    pytest.skip("the server needs mcp 2", allow_module_level=True)

from tests.support.sdk_server import build

pytestmark = pytest.mark.anyio
STDIO = [get_forked_python(), str(ROOT / "tests/support/sdk_server.py")]


@pytest.fixture(params=["stdio", "http"])
def server(request):
    with ExitStack() as stack:
        yield (
            STDIO
            if request.param == "stdio"
            else stack.enter_context(serve_app(build().streamable_http_app())) + "/mcp"
        )


@pytest.fixture
def protocol_settings(modern):
    return {"protocols": [MODERN]} if modern else {"protocols": [LEGACY], "cache_ttl": 60}


async def assert_listing_is_cached_until_change(agent):
    assert not any(["added" in await agent.list_tool_names() for _ in range(10)])
    await agent.call("change")
    assert all(["added" in await agent.list_tool_names() for _ in range(10)])
    assert (await agent.call("lists"))["structuredContent"] == {"result": 2}


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@in_process_frontends
async def test_listing_is_cached_until_change_over_stdio(connect_client, protocol_settings):
    async with connect_client(STDIO, **protocol_settings) as agent:
        assert [get_protocol_version(agent)] == protocol_settings["protocols"]
        await assert_listing_is_cached_until_change(agent)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@parametrize_frontends("connect")
async def test_listing_is_cached_until_change_in_process(connect_client, protocol_settings):
    async with connect_client(build(), **protocol_settings) as agent:
        assert [get_protocol_version(agent)] == protocol_settings["protocols"]
        await assert_listing_is_cached_until_change(agent)


@in_process_frontends
@only_modern
async def test_list_changed_is_received_over_http(connect_client, protocol_settings):
    with serve_app(build().streamable_http_app()) as origin:
        async with connect_client(f"{origin}/mcp", **protocol_settings) as agent:
            await agent.list_tool_names()
            await agent.call("change")
            await agent.wait_for_notifications(1)  # It comes on another stream than the call's response.
            assert "added" in await agent.list_tool_names()


@parametrize_frontends("connect", "proxy")
async def test_a_url_of_the_old_sse_transport_connects(connect_client):
    with serve_app(build().sse_app()) as origin:
        async with connect_client(f"{origin}/sse", cache_ttl=60, refuse=["deprecated"]) as agent:
            assert [event["transport"] for event in agent.get_events("deprecated_transport")] == ["HTTP+SSE"]
            await assert_listing_is_cached_until_change(agent)


async def test_progress_cancellation_timeouts_elicitation_prompts_and_resources_pass_through(
    connect_client, protocol_settings, server
):
    async def handle_elicitation(context, params):
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    async with connect_client(server, host={"elicitation_callback": handle_elicitation}, **protocol_settings) as agent:
        session, progress = agent.session, []

        async def on_progress(done, total, message):
            progress.append((done, total))
            scope.cancel()

        with anyio.CancelScope() as scope:
            await session.call_tool("hang", progress_callback=on_progress)
        assert progress == [(1, 2)]
        assert (await agent.call("was_cancelled"))["structuredContent"] == {"result": True}
        with pytest.raises(SdkError, match="timed out"):
            await session.call_tool("hang", read_timeout_seconds=0.05)

        if connect_client.frontend != "wrap" or protocol_settings["protocols"] == [
            LEGACY
        ]:  # A session does not retry `input_required`.
            assert await agent.get_called_tool("greet") == "Ada"
            assert len(agent.get_events("sunset_call")) == 1
        assert [prompt.name for prompt in (await session.list_prompts()).prompts] == ["review"]
        assert (await session.get_prompt("review", {"code": "x"})).messages[0].content.text == "Review x"
        assert (await session.read_resource("notes://tea")).contents[0].text == "About tea"


@only_modern
async def test_routed_and_hidden_calls_carry_the_headers_that_the_server_checks(connect_client, protocol_settings):
    with serve_app(build().streamable_http_app()) as origin:
        async with connect_client(f"{origin}/mcp", tools={"locate": 2}, **protocol_settings) as agent:
            for name in ("locate", "locate_v1", "locate_v2", "locate"):
                assert await agent.get_called_tool(name, {"region": "北"}) == "北"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_wrap_preserves_the_client_type_and_does_not_modify_the_original(mode):
    notified = anyio.Event()

    async def handle_message(message):
        notified.set()

    compat = Compat(tools={"locate": 1})
    async with mcp.Client(build(), mode=mode, message_handler=handle_message) as client:
        before = to_json(await client.list_tools())
        async with compat.wrap(client) as wrapped:
            assert isinstance(wrapped, mcp.Client)
            assert isinstance(wrapped.session, mcp.ClientSession)
            assert (await wrapped.session.initialize()).protocol_version == client.protocol_version
            assert "locate_v2" not in [tool.name for tool in (await wrapped.list_tools()).tools]
            assert to_json(await client.list_tools()) == before
            await wrapped.call_tool("change")
            await notified.wait()
        assert compat.status() == ()
        assert {"locate_v2", "added"} <= {tool.name for tool in (await client.list_tools()).tools}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_errors_propagate_without_an_exception_group(mode):
    with pytest.raises(CallRefused):
        async with Compat(refuse="deprecated").connect(build(), mode=mode) as client:
            await client.call_tool("greet")
    user_error = ExceptionGroup("mine", [KeyError()])
    with pytest.raises(ExceptionGroup) as raised:
        async with Compat().connect(build(), mode=mode):
            raise user_error
    assert raised.value is user_error


@needs_middleware
async def test_sdk_middleware_receives_every_list_request_since_it_may_add_credentials():
    methods = []

    async def record_method(context, call_next):
        methods.append(context.method)
        return await call_next(context)

    async with Compat().connect(build(), mode="legacy", middleware=[record_method]) as client:
        await client.list_tools()
        await client.list_tools()
    assert methods.count("tools/list") == 2
