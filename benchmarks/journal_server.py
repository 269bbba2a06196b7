"""A server that writes each call's number to a file before it responds: `journal_server.py JOURNAL [PORT]`.

It uses only the standard library. Over HTTP it has sessions, which are lost on a restart.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

JOURNAL = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
SESSION = str(os.getpid())
TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name == "read"}}
    for name in ("read", "write")
]


def handle_request(request):
    if request["method"] == "tools/call":
        os.write(JOURNAL, b"%d\n" % request["params"]["arguments"]["number"])
    server_info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "journal", "version": "1"}}
    result = {
        "initialize": {"protocolVersion": "2025-11-25", **server_info},
        "tools/list": {"tools": TOOLS},
        "tools/call": {"content": [{"type": "text", "text": SESSION}]},
    }.get(request["method"], {})
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers.get("Mcp-Session-Id", SESSION) != SESSION:
            self.respond(404, b"")
        else:
            self.respond(*((200, handle_request(request)) if "id" in request else (202, b"")))

    def do_GET(self):
        self.respond(405, b"")

    do_DELETE = do_GET

    def respond(self, status, body):
        head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nMcp-Session-Id: {SESSION}\r\n"
        self.wfile.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)


if sys.argv[2:]:
    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler) as http:
        print("ready", flush=True)
        http.serve_forever()
for line in sys.stdin:
    if "id" in (message := json.loads(line)):
        os.write(1, handle_request(message) + b"\n")
