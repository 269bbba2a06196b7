"""The spans of the middleware's own requests. They run in a subprocess, because a tracer provider is global."""

import json
import subprocess
import sys

from tests.support.frontends import needs_sdk_v2
from tests.support.http_server import FakeHTTPServer

PROGRAM = """
import contextlib, sys
import anyio, mcp
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from mcp_client_compat import Compat

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=lambda span: span.to_json(None) + "\\n")))
trace.set_tracer_provider(provider)

async def list_tools():
    async with Compat().connect(sys.argv[1], mode="legacy") as client:
        with contextlib.suppress(mcp.MCPError):
            await client.list_tools()

anyio.run(list_tools)
"""


@needs_sdk_v2
def test_span_of_a_failed_listing_has_the_conventional_attributes():
    def fail_listing(path, headers, message):
        if message.get("method") != "tools/list":
            return None
        return 200, {}, {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32603, "message": "down"}}

    with FakeHTTPServer().serve() as server:
        server.intercept = fail_listing
        output = subprocess.check_output([sys.executable, "-c", PROGRAM, server.url], text=True, timeout=60)
    (span,) = [span for span in map(json.loads, output.splitlines()) if span["name"] == "MCP send tools/list"]
    request = server.received[-1]
    assert span["attributes"] == {
        "mcp.method.name": "tools/list",
        "mcp.protocol.version": "2025-11-25",
        "jsonrpc.request.id": str(request["id"]),
        "error.type": "-32603",
        "rpc.response.status_code": "-32603",
    }
    assert span["status"] == {"status_code": "ERROR", "description": "down"}
    assert span["context"]["span_id"].removeprefix("0x") in request["params"]["_meta"]["traceparent"]
