"""A server made with mcp 2, that uses each protocol feature that must pass through unchanged."""

from typing import Annotated

import anyio
from mcp import types
from mcp.server import CacheHint
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel, Field


class Name(BaseModel):
    name: str


def build():
    server = MCPServer("real", log_level="CRITICAL", cache_hints={"tools/list": CacheHint(ttl_ms=60_000)})
    state = {"lists": 0, "cancelled": None}
    list_tools = server.list_tools

    async def count_and_list_tools():
        state["lists"] += 1
        return await list_tools()

    server.list_tools = count_and_list_tools

    @server.tool()
    async def change(context: Context) -> int:
        server.add_tool(lambda: 1, name="added")
        await context.notify_tools_changed()
        await context.session.send_tool_list_changed()
        return state["lists"]

    @server.tool()
    def lists() -> int:
        return state["lists"]

    @server.tool()
    async def hang(context: Context) -> None:
        state["cancelled"] = anyio.Event()
        try:
            await context.report_progress(1, 2)
            await anyio.sleep_forever()
        finally:
            state["cancelled"].set()

    @server.tool()
    async def was_cancelled() -> bool:
        await state["cancelled"].wait()
        return True

    @server.tool(description="Deprecated.")
    async def greet(context: Context) -> str | types.InputRequiredResult:
        if context.protocol_version < "2026":
            return (await context.elicit("Who?", Name)).data.name
        if not context.input_responses:
            params = types.ElicitRequestFormParams(message="Who?", requested_schema=Name.model_json_schema())
            return types.InputRequiredResult(input_requests={"who": types.ElicitRequest(params=params)})
        return context.input_responses["who"].content["name"]

    add_static_primitives(server)
    return server


def add_static_primitives(server):
    for version in (1, 2):

        def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": f"Region{version}"})]) -> str:
            return region

        server.add_tool(locate, name=f"locate_v{version}")

    @server.prompt()
    def review(code: str) -> str:
        return f"Review {code}"

    @server.resource("notes://{topic}")
    def read_note(topic: str) -> str:
        return f"About {topic}"


if __name__ == "__main__":
    build().run()
