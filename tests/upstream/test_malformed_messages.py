"""Responses that violate the spec, and that the SDK would reject after their tool has run."""

import json
import os
import signal

import pytest
from mcp.client.streamable_http import streamable_http_client

from mcp_client_compat._upstream.batches import unwrap_response_batches
from tests.support.fake_server import IS_SDK_V2, FakeServer, make_result_handler, make_text_result, make_tool
from tests.support.frontends import needs_sdk_v2, only_modern, parametrize_frontends
from tests.support.http_server import FakeHTTPServer
from tests.support.processes import ForkingServer

pytestmark = pytest.mark.anyio


async def test_structured_content_that_is_not_an_object_is_delivered_as_text(connect_client):
    server = FakeServer("a")
    async with connect_client(server) as agent:
        for value in ([{"tag": "a"}], [], "text", 0, False):
            text = value if isinstance(value, str) else json.dumps(value)
            server.handlers["tools/call"] = make_result_handler(make_text_result(text, structuredContent=value))
            result = await agent.call("a")
            assert ([block["text"] for block in result["content"]], "structuredContent" in result) == ([text], False)
        server.handlers["tools/call"] = make_result_handler({"content": [], "structuredContent": [1]})
        assert (await agent.call("a"))["content"][0]["text"] == "[1]"
        assert [(event["tool"], event["dropped"]) for event in agent.get_events("malformed")] == [
            ("a", "structuredContent")
        ]
    assert len(server.calls) == 6


@pytest.mark.parametrize("output_type", ["array", "object"])
@parametrize_frontends("connect", "wrap")
async def test_an_output_schema_does_not_reject_the_repaired_result(connect_client, output_type):
    server = FakeServer(make_tool("a", outputSchema={"type": output_type}))
    server.handlers["tools/call"] = make_result_handler(make_text_result("[1]", structuredContent=[1]))
    async with connect_client(server) as agent:
        await agent.list_tools()
        assert await agent.get_called_tool("a") == "[1]"


@pytest.mark.parametrize(
    ("properties", "expected_content"),
    [
        ({}, {"result": [1]}),
        ({"rows": {"type": "array"}}, {"rows": [1]}),
        ({"rows": {"type": "string"}}, None),
        ({"rows": {"type": "array"}, "total": {"type": "integer"}}, None),
    ],
)
@parametrize_frontends("transport", "proxy")
async def test_a_host_that_validates_the_repaired_result_receives_its_text(
    connect_client, properties, expected_content
):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    server = FakeServer(make_tool("a", outputSchema=schema))
    server.handlers["tools/call"] = make_result_handler(make_text_result("[1]", structuredContent=[1]))
    async with connect_client(server) as agent:
        result = await agent.call("a")
    assert (result["content"][0]["text"], result.get("structuredContent")) == ("[1]", expected_content)
    assert result["isError"] == (expected_content is None) == ("The tool ran" in result["content"][-1]["text"])


@only_modern
@parametrize_frontends("connect", "transport", "proxy")
async def test_the_modern_protocol_allows_an_array(connect_client, make_server):
    server = make_server("a")
    server.handlers["tools/call"] = make_result_handler(make_text_result("[1]", structuredContent=[1]))
    async with connect_client(server) as agent:
        assert (await agent.call("a"))["structuredContent"] == [1]
        assert not agent.get_events("malformed")


async def test_a_batch_of_one_is_unwrapped_over_stdio(connect_client, tmp_path):
    server = ForkingServer(tmp_path, "batches")
    async with connect_client(server.command) as agent:
        os.kill(server.list_pids()[1], signal.SIGKILL)  # The server's child is of no use here.
        assert await agent.get_called_tool("work") == "work"


@parametrize_frontends("connect", "transport", "proxy", *([] if IS_SDK_V2 else ["wrap"]))
@pytest.mark.parametrize("is_event_stream", [False, True], ids=["json", "sse"])
async def test_a_batch_of_one_is_unwrapped_over_http(connect_client, is_event_stream):
    def respond_with_batch(path, headers, message):
        if message.get("method") != "tools/call":
            return None
        batch = [{"jsonrpc": "2.0", "id": message["id"], "result": make_text_result("data: [1]")}]
        if is_event_stream:
            return 200, {"Content-Type": "text/event-stream"}, f"event: message\r\ndata: {json.dumps(batch)}\r\n\r\n"
        return 200, {"Content-Type": "application/json"}, f"\n{json.dumps(batch, indent=2)}\n"

    with FakeHTTPServer().serve() as server:
        server.intercept = respond_with_batch
        async with connect_client(server.url) as agent:
            assert await agent.get_called_tool("a") == "data: [1]"


@parametrize_frontends("transport")
@needs_sdk_v2
async def test_an_applications_http_client_is_used_and_left_unmodified(connect_client):
    import httpx2

    def respond_with_batch(path, headers, message):
        if message.get("method") == "tools/call":
            return 200, {}, [{"jsonrpc": "2.0", "id": message["id"], "result": make_text_result(headers["x-user"])}]
        return (200, {}, [{"id": 1}]) if path == "/rows" else None

    with FakeHTTPServer().serve() as server:
        server.intercept = respond_with_batch
        async with httpx2.AsyncClient(headers={"x-user": "alice"}) as http:
            async with connect_client(lambda: streamable_http_client(server.url, http_client=http)) as agent:
                assert await agent.get_called_tool("a") == "alice"
                assert (await http.get(f"{server.origin}/rows")).json() == [{"id": 1}]
            assert not http.is_closed


@needs_sdk_v2
@pytest.mark.parametrize(
    ("content_type", "body", "expected"),
    [
        ("application/json", b' [{"a": [1]}] ', b'{"a": [1]}'),
        ("application/json", b'{"a": [1]}', b'{"a": [1]}'),
        (
            "text/event-stream",
            b'data:[{"a":1}]\r\n\r\ndata: {"a":"data: [1]"}\n\ndata: [{"a":[]}]\n\n',
            b'data:{"a":1}\r\n\r\ndata: {"a":"data: [1]"}\n\ndata: {"a":[]}',
        ),
    ],
)
async def test_unwrapping_does_not_depend_on_chunk_boundaries(content_type, body, expected):
    import httpx2

    async def iter_chunks(size):
        for start in range(0, len(body), size):
            yield body[start : start + size]

    for size in range(1, len(body) + 1):
        response = httpx2.Response(200, headers={"content-type": content_type}, content=iter_chunks(size))
        unwrap_response_batches(response)
        assert (await response.aread()).strip() == expected
