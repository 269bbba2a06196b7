"""The client that the conformance suite runs. The URL is an argument, and the scenario is in the environment."""

import json
import os
import sys

import anyio
import httpx2
from mcp import types

from mcp_client_compat import Compat

CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))


class EventStreamObserver(httpx2.Auth):
    """Sets `is_open` when the server has answered the GET for the standalone event stream."""

    def __init__(self):
        self.is_open = anyio.Event()

    def auth_flow(self, request):
        yield request
        if request.method == "GET":
            self.is_open.set()


async def accept_defaults(context, params):
    fields = params.requested_schema["properties"]
    return types.ElicitResult(
        action="accept", content={name: field.get("default", True) for name, field in fields.items()}
    )


def make_arguments(tool, tools):
    schema = tool.input_schema
    if "schema" in schema.get("properties", {}):  # The scenario checks the other tool's schema as listed.
        return {"schema": next(other.input_schema for other in tools if other is not tool)}
    samples = {"number": 2, "integer": 2, "boolean": True}
    return {name: samples.get(schema["properties"][name].get("type"), "x") for name in schema.get("required", ())}


async def main():
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    # This scenario takes any GET after the call for a reconnection, so the standalone stream must open first.
    observer = EventStreamObserver() if scenario == "sse-retry" else None
    async with Compat().connect(sys.argv[-1], auth=observer, elicitation_callback=accept_defaults) as client:
        if observer:
            await observer.is_open.wait()
        tools = (await client.list_tools()).tools
        calls = [{"name": tool.name, "arguments": make_arguments(tool, tools)} for tool in tools]
        if scenario.startswith("json-schema"):
            calls = [call for call in calls if "schema" in call["arguments"]]
        for call in CONTEXT.get("toolCalls", calls):
            await client.call_tool(call["name"], call["arguments"])
        if scenario == "http-standard-headers":
            await client.read_resource((await client.list_resources()).resources[0].uri)
            await client.get_prompt((await client.list_prompts()).prompts[0].name)


anyio.run(main)
