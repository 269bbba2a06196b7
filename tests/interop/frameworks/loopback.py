"""The example server over Streamable HTTP on loopback, behind a gateway that records each request's headers."""

import json
import runpy
import socket
import threading
from contextlib import contextmanager

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse

from tests.support.frontends import ROOT


class Gateway:
    """With `expires`, accepts only the legacy protocol and expires the first session after one call."""

    def __init__(self, expires):
        self.expires, self.url = expires, None
        self.headers = []
        self.calls = []  # The session id and tool name of each forwarded call.
        self._app = runpy.run_path(str(ROOT / "examples/users_server.py"))["server"].streamable_http_app()

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        self.headers.append(request.headers)
        body, session = await request.body(), request.headers.get("mcp-session-id")
        message = json.loads(body or "{}")
        if self.expires and message.get("method") == "server/discover":
            return await make_error_response(message, 400, -32601, "Method not found")(scope, receive, send)
        if self.expires and self.calls and session == self.calls[0][0]:
            return await make_error_response(message, 404, -32600, "Session not found")(scope, receive, send)
        if message.get("method") == "tools/call":
            self.calls.append((session, message["params"]["name"]))
        unread = [{"type": "http.request", "body": body}]

        async def replay():
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, send)


def make_error_response(message, status, code, text):
    return JSONResponse({"jsonrpc": "2.0", "id": message.get("id"), "error": {"code": code, "message": text}}, status)


@contextmanager
def serve_gateway(*, expires):
    gateway = Gateway(expires)
    server = uvicorn.Server(uvicorn.Config(gateway, log_level="error", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:  # It queues connections until the server is up.
        gateway.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield gateway
        finally:
            server.should_exit = True
            thread.join()
