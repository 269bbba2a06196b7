"""An HTTP/1.1 server on raw sockets, with SSE responses, whose handling of idle connections a test controls."""

import json
import select
import socket
import threading
from contextlib import contextmanager, suppress
from http.client import parse_headers
from socketserver import StreamRequestHandler, ThreadingTCPServer

from tests.support.http_server import FakeHTTPServer


class KeepAliveServer(FakeHTTPServer):
    """Stateless by default. It acts on a request only if it receives the whole body."""

    def __init__(self):
        super().__init__()
        self.has_sessions = False
        self.connections = []
        self.should_close_on_reuse = lambda: False
        """Whether to close a reused connection, unread, when the first bytes of a request arrive."""
        self.should_close_after = lambda message: False
        """Whether to close the connection, with no response, after `message` has run."""
        self.ends_streams = True

    def close_idle_connections(self):
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _serve_request(self, reader, connection):
        """Serve one request, and return whether the connection stays open."""
        request_line = reader.readline().split()
        headers = parse_headers(reader)
        body = reader.read(length := int(headers.get("Content-Length", 0)))
        if not request_line or len(body) < length:
            return False
        message = json.loads(body) if body else {}
        status, extra, reply = self.handle_request("/mcp", headers, message) if body else (405, {}, None)
        if self.should_close_after(message):
            return False
        extra = {**extra, "Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        head = "".join(f"{name}: {value}\r\n" for name, value in extra.items())
        connection.sendall(f"HTTP/1.1 {status} -\r\n{head}\r\n".encode())
        if reply:
            event = f"data: {json.dumps(reply)}\n\n".encode()
            connection.sendall(b"%x\r\n%b\r\n" % (len(event), event))
        if self.ends_streams or not reply:
            connection.sendall(b"0\r\n\r\n")
        return True

    @contextmanager
    def serve(self):
        fake_server = self

        class Handler(StreamRequestHandler):
            disable_nagle_algorithm = True

            def handle(self):
                fake_server.connections.append(self.connection)
                with suppress(OSError):
                    while fake_server._serve_request(self.rfile, self.connection):
                        select.select([self.connection], [], [])
                        if fake_server.should_close_on_reuse():
                            return

        with ThreadingTCPServer(("127.0.0.1", 0), Handler) as self._server:
            self._server.daemon_threads = True
            threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
            self.url = f"http://127.0.0.1:{self._server.server_address[1]}/mcp"
            try:
                yield self
            finally:
                self.stop()
                self.close_idle_connections()
