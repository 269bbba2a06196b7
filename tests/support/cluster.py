"""Two releases of an SDK server behind a load balancer that a test controls. Needs mcp 2."""

import asyncio
import json
from contextlib import contextmanager
from itertools import cycle

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

from tests.support.http_server import serve_app


def purge_v1(dry_run: bool = False) -> str:
    return "previewed" if dry_run else "deleted"


def purge_v2(dryRun: bool = False) -> str:
    return purge_v1(dryRun)


def get_status() -> str:
    return "ready"


async def declare_list_changed(context, call_next):
    result = await call_next(context)
    if context.method != "initialize":
        return result
    fields = result if isinstance(result, dict) else result.model_dump(by_alias=True, exclude_none=True)
    return {**fields, "capabilities": {"tools": {"listChanged": True}}}


def build_release(purge):
    server = MCPServer("cluster", log_level="CRITICAL", middleware=[declare_list_changed])
    server.add_tool(purge, name="purge")
    server.add_tool(get_status, annotations=ToolAnnotations(read_only_hint=True))
    return server


class Cluster:
    """An ASGI app. Requests go to the release `active`, but while `is_alternating`, listings go to each in turn."""

    def __init__(self, *, is_stateless, active):
        self.releases = {"v1": build_release(purge_v1), "v2": build_release(purge_v2)}
        self.active, self.is_alternating = active, False
        self._apps = {
            name: server.streamable_http_app(stateless_http=is_stateless) for name, server in self.releases.items()
        }
        self._rotation = cycle(self.releases)
        self._streams = {}
        self._loop = None

    @contextmanager
    def serve(self):
        with serve_app(self) as origin:
            yield f"{origin}/mcp"

    async def close_streams(self):
        """End each open event stream and subscription, as an idle timeout does."""

        async def close_all():
            for cancel_scope, closed in list(self._streams.items()):
                cancel_scope.cancel()
                await closed.wait()

        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(close_all(), self._loop))

    async def __call__(self, scope, receive, send):
        if scope["type"] == "lifespan":
            return await self._run_lifespan(receive, send)
        events = [await receive()]
        while events[-1].get("more_body"):
            events.append(await receive())
        method = json.loads(b"".join(event.get("body", b"") for event in events) or "{}").get("method")

        async def replay():
            return events.pop(0) if events else await receive()

        app = self._apps[next(self._rotation) if self.is_alternating and method == "tools/list" else self.active]
        if scope["method"] == "GET" or method == "subscriptions/listen":
            return await self._forward_stream(app, scope, replay, send)
        return await app(scope, replay, send)

    async def _run_lifespan(self, receive, send):
        self._loop = asyncio.get_running_loop()
        async with self.releases["v1"].session_manager.run(), self.releases["v2"].session_manager.run():
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})

    async def _forward_stream(self, app, scope, receive, send):
        cancel_scope, closed = anyio.CancelScope(), anyio.Event()

        async def forward(event):
            await send(event)
            if event["type"] == "http.response.start":
                self._streams[cancel_scope] = closed

        try:
            with cancel_scope:
                await app(scope, receive, forward)
            if cancel_scope.cancel_called:  # `retry` makes the client reconnect after 1 ms.
                await send({"type": "http.response.body", "body": b"retry: 1\ndata:\n\n"})
        finally:
            self._streams.pop(cancel_scope, None)
            closed.set()
