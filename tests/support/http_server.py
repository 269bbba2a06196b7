"""HTTP servers on loopback: a fake one for unusual statuses, and a runner for the SDK's ASGI apps."""

import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import uvicorn

from tests.support.fake_server import make_text_result, make_tool


class FakeHTTPServer:
    """A legacy Streamable HTTP server with sessions. `intercept` may return a status, headers and body of its own."""

    def __init__(self):
        self.received, self.sessions, self.headers = [], set(), {}
        self.tools = lambda headers: [make_tool("a")]
        self.intercept = lambda path, headers, message: None
        self.capabilities, self.version, self.has_sessions = {"tools": {}}, "1", True
        self.unknown_session = 404, {}, None
        self.called_tools = []
        self.url = self.port = None

    def count_requests(self, method):
        return sum(message.get("method") == method for message in self.received)

    def handle_request(self, path, headers, message):
        self.received.append(message)
        if response := self.intercept(path, headers, message):
            return response
        method, extra = message.get("method"), {}
        if method == "initialize":
            self.sessions.add(session := f"s{len(self.received)}")
            extra = {"Mcp-Session-Id": session} if self.has_sessions else {}
            info = {"capabilities": self.capabilities, "serverInfo": {"name": "site", "version": self.version}}
            result = {"protocolVersion": message["params"]["protocolVersion"], **info}
        elif self.has_sessions and headers.get("Mcp-Session-Id") not in self.sessions:
            return self.unknown_session if "Mcp-Session-Id" in headers else (400, {}, None)
        elif "id" not in message:
            return 202, {}, None
        else:
            self.called_tools += [message["params"]["name"]] if method == "tools/call" else []
            result = {"tools/list": {"tools": self.tools(headers)}, "tools/call": make_text_result("done")}.get(
                method, {}
            )
        return 200, {**self.headers, **extra}, {"jsonrpc": "2.0", "id": message["id"], "result": result}

    @contextmanager
    def serve(self):
        fake_server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.respond(
                    *fake_server.handle_request(
                        self.path, self.headers, json.loads(body) if body.startswith(b"{") else {}
                    )
                )

            def do_GET(self):
                self.respond(*(fake_server.intercept(self.path, self.headers, {}) or (405, {}, None)))

            def do_DELETE(self):
                self.respond(200, {}, None)

            def respond(self, status, headers, body):
                data = body.encode() if isinstance(body, str) else json.dumps(body).encode() if body else b""
                self.send_response(status)
                content_type = (
                    {"Content-Type": "text/plain" if isinstance(body, str) else "application/json"} if data else {}
                )
                for name, value in {**content_type, **headers, "Content-Length": len(data)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *args):
                pass

        with ThreadingHTTPServer(("127.0.0.1", self.port or 0), Handler) as server:
            self.port = server.server_port
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            self.origin = f"http://127.0.0.1:{server.server_port}"
            self.url = f"{self.origin}/mcp"
            self._server = server
            try:
                yield self
            finally:
                self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


@contextmanager
def serve_app(app):
    """Run an ASGI app, and yield its origin."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(10)


def find_closed_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
