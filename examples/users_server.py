"""A server with three versions of one tool. The demo and the other examples start it over stdio."""

from datetime import UTC, datetime, timedelta

from mcp.server import CacheHint
from mcp.server.mcpserver import Context, MCPServer

SUNSET = datetime.now(UTC).date() + timedelta(days=150)
USERS = ["ada", "alan", "grace"]

# Without this hint the SDK's server sends `ttlMs: 0`, which forbids clients to cache the tool list.
CACHE_HINTS = {"tools/list": CacheHint(ttl_ms=60_000, scope="public")}


class CountingServer(MCPServer):
    list_count = 0

    async def list_tools(self):
        self.list_count += 1
        return await super().list_tools()


server = CountingServer("users", version="1.0.0", log_level="WARNING", cache_hints=CACHE_HINTS)


@server.resource("stats://lists", name="lists", description="How many times the tools have been listed.")
def get_list_count() -> str:
    return str(server.list_count)


@server.tool(description="Find users by name.")
def query_users_v1(name: str) -> list[str]:
    return [user for user in USERS if name in user]


@server.tool(description=f"Find users by name. v1 已弃用，将于 {SUNSET} 下线，请迁移到 v2")
def query_users_v2(name: str, limit: int = 10) -> list[str]:
    return query_users_v1(name)[:limit]


@server.tool(description="Find users by a filter.")
def query_users_v3(where: dict[str, str]) -> list[str]:
    return query_users_v1(where.get("name", ""))


@server.tool(description="Add the count_users tool.")
async def enable_counting(context: Context) -> str:
    server.add_tool(lambda: len(USERS), name="count_users", description="Count the users.")
    await context.notify_tools_changed()  # For clients on protocol 2026-07-28, which subscribe.
    await context.session.send_tool_list_changed()  # For clients on earlier protocols.
    return "enabled"


if __name__ == "__main__":
    server.run()
