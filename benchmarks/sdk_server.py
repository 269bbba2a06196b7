"""The SDK's server under uvicorn, on loopback: `sdk_server.py PORT stateless|stateful JOURNAL`.

It appends each call's number to the file JOURNAL before it responds. Idle connections stay open for 75 seconds, as
they do behind nginx. With the query string `?legacy`, it rejects 2026-07-28, as a server on mcp 1 does.
"""

import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import Response

port, mode, journal_path = sys.argv[1:]
journal = os.open(journal_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
server = MCPServer("journal", log_level="CRITICAL")


@server.tool()
async def record(number: int) -> str:
    os.write(journal, b"%d\n" % number)
    return "ok"


async def app(scope, receive, send):
    is_rejected = scope.get("query_string") == b"legacy" and (b"mcp-method", b"server/discover") in scope["headers"]
    await (Response(status_code=400) if is_rejected else mcp_app)(scope, receive, send)


mcp_app = server.streamable_http_app(stateless_http=mode == "stateless")
config = uvicorn.Config(app, log_level="critical", timeout_keep_alive=75, timeout_graceful_shutdown=1)
config.load()
with socket.create_server(("127.0.0.1", int(port))) as listener:
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(config).run([listener])
