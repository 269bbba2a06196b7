"""A server that does no work: `server.py TOOLS [http]`. Its responses are precomputed, so only the client is timed.

It uses only the standard library, and supports the legacy and the modern protocol over stdio, and 2026-07-28 over HTTP.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
NOUNS = ("invoice", "ticket", "customer", "shipment", "report", "branch", "calendar")
MARKER_SENTENCE = "The notes of this release list what was deprecated, and why.\n"
ROW_TYPES = {"id": "integer", "name": "string", "score": "number", "active": "boolean"}


def make_tool(number):
    """Return a tool of about 600 bytes. One in 50 is deprecated, and one in 10 has a marker word but no notice."""
    noun = NOUNS[number % len(NOUNS)]
    description = f"Find the {noun} records that match a query, newest first. Returns at most `limit` and a cursor."
    if number % 50 == 49:
        description = f"Deprecated: use tool_{number - 1}. It will be removed on 2099-06-01. {description}"
    elif number % 10 == 3:
        description += f" Any {noun} that was removed is left out."
    properties = {
        "query": {"type": "string", "description": f"Words to look for in each {noun}."},
        "limit": {"type": "integer", "minimum": 1, "maximum": 100, "default": 20, "description": "Page size."},
        "order": {"type": "string", "enum": ["newest", "oldest", "name"], "description": "How to sort."},
        "tags": {"type": "array", "items": {"type": "string"}, "description": "Only those with all of these."},
    }
    schema = {"type": "object", "properties": properties, "required": ["query"]}
    return {"name": f"tool_{number}", "description": description, "inputSchema": schema}


def make_tools(count):
    row = {
        "type": "object",
        "properties": {name: {"type": json_type} for name, json_type in ROW_TYPES.items()},
        "required": [*ROW_TYPES],
    }
    rows = {"type": "object", "properties": {"rows": {"type": "array", "items": row}}, "required": ["rows"]}
    tools = [
        {"name": name, "inputSchema": {"type": "object"}}
        for name in ("rows", "tiny", "text", "change", "old", "find_v2", "marked")
    ]
    tools[0]["outputSchema"] = rows
    tools[4]["description"] = "Deprecated: use tiny."
    return tools + [make_tool(number) for number in range(count - len(tools))]


def encode_result(**fields):
    return json.dumps({"resultType": "complete", **fields}, separators=(",", ":")).encode()


def encode_text_result(body, **fields):
    return encode_result(content=[{"type": "text", "text": body}], **fields)


class Server:
    def __init__(self, count):
        self.tools = make_tools(count)
        self.subscribers = {}
        self.changes, self.ttl_ms = 0, 3_600_000
        rows = [{"id": number, "name": f"row {number}", "score": number / 7, "active": True} for number in range(100)]
        self.results = {
            "rows": encode_text_result("100 rows", structuredContent={"rows": rows}),
            "text": encode_text_result("All work and no play makes a long result.\n" * 6000),
            "marked": encode_text_result(
                f"{MARKER_SENTENCE}{'All work and no play makes a long result. ' * 6000}{MARKER_SENTENCE}"
            ),
        }
        self.tiny = encode_text_result("ok")
        self.publish()

    def publish(self):
        self.listing = encode_result(tools=self.tools, ttlMs=self.ttl_ms, cacheScope="public")

    def change_tools(self, options):
        self.changes += 1
        self.ttl_ms = options.get("ttlMs", self.ttl_ms)
        for tool in self.tools[7:] if options.get("all") else ():
            tool["inputSchema"]["properties"]["limit"]["maximum"] += 1
        self.tools[-2] = {**self.tools[-2], "title": f"Edition {self.changes}"}
        self.publish()
        for subscription, send in list(self.subscribers.items()):
            params = {} if subscription is None else {"_meta": {SUBSCRIPTION: subscription}}
            try:
                send(encode_notification("notifications/tools/list_changed", params))
            except OSError, ValueError:
                del self.subscribers[subscription]

    def handle_request(self, request, send):
        method, params = request["method"], request.get("params", {})
        capabilities = {"capabilities": {"tools": {"listChanged": True}}}
        if "id" not in request:
            return None
        if method == "subscriptions/listen":
            self.subscribers[request["id"]] = send
            acknowledgement = {"notifications": params["notifications"], "_meta": {SUBSCRIPTION: request["id"]}}
            return encode_notification("notifications/subscriptions/acknowledged", acknowledgement)
        if method == "tools/call":
            if params["name"] == "change":
                self.change_tools(params.get("arguments") or {})
            result = self.results.get(params["name"], self.tiny)
        elif method == "tools/list":
            result = self.listing
        elif method == "initialize":
            self.subscribers[None] = send
            result = encode_result(
                protocolVersion="2025-11-25", serverInfo={"name": "bench", "version": "1"}, **capabilities
            )
        else:
            result = encode_result(supportedVersions=["2026-07-28"], ttlMs=0, cacheScope="public", **capabilities)
        return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (json.dumps(request["id"]).encode(), result)


def encode_notification(method, params):
    return json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode()


def serve_stdio(server):
    def send(message):
        sys.stdout.buffer.write(message + b"\n")
        sys.stdout.buffer.flush()

    for line in sys.stdin.buffer:
        if response := server.handle_request(json.loads(line), send):
            send(response)


def serve_http(server):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            response = server.handle_request(request, self.send_event)
            if request["method"] == "subscriptions/listen":
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
                self.send_event(response)
                self.rfile.read(1)  # Blocks until the client disconnects.
            else:
                head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
                self.wfile.write(head % len(response) + response)

        def send_event(self, message):
            self.wfile.write(b"data: %b\n\n" % message)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        print(http.server_port, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    (serve_http if sys.argv[2:] else serve_stdio)(Server(int(sys.argv[1])))
