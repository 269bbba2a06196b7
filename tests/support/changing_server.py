"""A server of mcp 2 with its default settings, whose tools change and depend on the user."""

from mcp.server.mcpserver import Context, MCPServer


async def add_private_tool(context, call_next):
    result = await call_next(context)
    if context.method != "tools/list":
        return result
    user = context.request.headers.get("authorization") if context.request else None
    private = {"name": f"of_{user}_{(context.meta or {}).get('tenant')}", "inputSchema": {"type": "object"}}
    listing = result if isinstance(result, dict) else result.model_dump(by_alias=True, exclude_none=True)
    return {**listing, "tools": [*listing["tools"], private]}


def to_int(value: int) -> int:
    return value


def to_str(value: int) -> str:
    return str(value)


def build():
    server, present = MCPServer("changing", log_level="CRITICAL", middleware=[add_private_tool]), set()

    @server.tool()
    def drop(name: str) -> None:
        if name in present:
            present.remove(name)
            server.remove_tool(name)

    @server.tool()
    async def put(name: str, returns: str, announce: bool, context: Context) -> None:
        drop(name)
        present.add(name)
        server.add_tool(to_int if returns == "int" else to_str, name=name)
        if announce:
            await context.notify_tools_changed()
            await context.session.send_tool_list_changed()

    return server


if __name__ == "__main__":
    build().run()
