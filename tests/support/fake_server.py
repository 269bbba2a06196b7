"""A JSON-RPC server for the legacy and the modern protocol, whose handlers a test can replace or block."""

import json
import math
import sys
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from weakref import WeakSet

import anyio
import mcp
from anyio.abc import SocketAttribute
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.shared.message import SessionMessage
from pydantic import TypeAdapter

IS_SDK_V2 = hasattr(mcp, "Client")
MODERN, LEGACY = "2026-07-28", "2025-11-25"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
MESSAGE = TypeAdapter(mcp.types.JSONRPCMessage)
FAKE_WRITE_STREAMS = WeakSet()
"""The write streams that `FakeServer.transport` has yielded."""


class RpcError(Exception):
    def __init__(self, code, message, data=None):
        self.error = {"code": code, "message": message, **({"data": data} if data else {})}


def make_read_only_tool(name, **fields):
    return make_tool(name, annotations={"readOnlyHint": True}, **fields)


def make_tool(name, description="Does a thing.", properties=None, **fields):
    schema = {"type": "object", "properties": properties or {}}
    return {"name": name, "description": description, "inputSchema": schema, **fields}


def make_text_result(text, **fields):
    return {"content": [{"type": "text", "text": text}], **fields}


def make_error_handler(code, message, data=None):
    async def handle(request):
        raise RpcError(code, message, data)

    return handle


def make_result_handler(result):
    async def handle(request):
        return result

    return handle


class FakeServer:
    def __init__(self, *tools, modern=False, list_changed=True, ttl_ms=60_000, page_size=None, **handshake_fields):
        self.tools = [make_tool(tool) if isinstance(tool, str) else tool for tool in tools]
        self.modern, self.ttl_ms, self.page_size = modern, ttl_ms, page_size
        self.hello = {"capabilities": {"tools": {"listChanged": list_changed}}, **handshake_fields}
        self.info = {"name": "scripted", "version": "1.2.3"}
        self.received = []
        self.start_count = 0
        self.subscriptions = {}
        self.handlers = {
            "server/discover": self.discover,
            "initialize": self.initialize,
            "tools/list": self.list_tools,
            "tools/call": self.call_tool,
            "subscriptions/listen": self.listen,
            "ping": make_result_handler({}),
        }
        self._message_received = None
        self._send = self._scope = None
        self._handler_send = ContextVar("handler_send")

    def get_requests(self, method):
        return [message for message in self.received if message.get("method") == method]

    def count_requests(self, method):
        return len(self.get_requests(method))

    @property
    def calls(self):
        return [request["params"] for request in self.get_requests("tools/call")]

    async def wait_for_requests(self, method, count=1):
        """Wait for the server to have received `count` such messages."""
        while self.count_requests(method) < count:
            self._message_received = self._message_received or anyio.Event()
            await self._message_received.wait()

    async def discover(self, request):
        if not self.modern:
            raise RpcError(-32601, "Method not found")
        meta = {"io.modelcontextprotocol/serverInfo": self.info}
        return {"supportedVersions": [MODERN], "_meta": meta, "ttlMs": 0, "cacheScope": "public", **self.hello}

    async def initialize(self, request):
        return {"protocolVersion": request["params"]["protocolVersion"], "serverInfo": self.info, **self.hello}

    def make_page(self, key, items, **fields):
        return {key: items, **({"ttlMs": self.ttl_ms, "cacheScope": "private"} if self.modern else {}), **fields}

    async def list_tools(self, request):
        start = int(request.get("params", {}).get("cursor", 0))
        end = start + (self.page_size or len(self.tools))
        return self.make_page(
            "tools", self.tools[start:end], **({"nextCursor": str(end)} if end < len(self.tools) else {})
        )

    async def call_tool(self, request):
        return make_text_result(request["params"]["name"])

    async def listen(self, request):
        ended = self.subscriptions[request["id"]] = anyio.Event()
        params = {"notifications": request["params"]["notifications"], "_meta": {SUBSCRIPTION: request["id"]}}
        await self.send({"method": "notifications/subscriptions/acknowledged", "params": params})
        try:
            await ended.wait()
        finally:
            del self.subscriptions[request["id"]]
        return {}

    async def send_list_changed(self):
        method = "notifications/tools/list_changed"
        if not self.modern:
            await self.send({"method": method})
        for subscription in list(self.subscriptions):
            await self.send({"method": method, "params": {"_meta": {SUBSCRIPTION: subscription}}})

    async def send(self, message):
        """Send `message` on the connection of the running handler, or else on the latest connection."""
        await self._handler_send.get(self._send)(json.dumps({"jsonrpc": "2.0", **message}))

    def disconnect(self):
        self._scope.cancel()

    async def _serve(self, lines, send):
        self._send, cancel_scopes = send, {}
        self._handler_send.set(send)
        self.start_count += 1
        async with anyio.create_task_group() as tasks:
            self._scope = tasks.cancel_scope
            async for line in lines:
                message = json.loads(line)
                self.received.append(message)
                if "id" in message and "method" in message:
                    cancel_scopes[message["id"]] = anyio.CancelScope()
                    tasks.start_soon(self._respond, message, cancel_scopes)
                elif message.get("method") == "notifications/cancelled":
                    cancel_scopes.get(message["params"]["requestId"], anyio.CancelScope()).cancel()
                if self._message_received:
                    self._message_received.set()
                    self._message_received = None
            tasks.cancel_scope.cancel()

    async def _respond(self, request, cancel_scopes):
        with cancel_scopes[request["id"]], suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            try:
                result = await self.handlers.get(request["method"], make_error_handler(-32601, "Method not found"))(
                    request
                )
                response = {"result": {"resultType": "complete", **result} if self.modern else result}
            except RpcError as error:
                response = {"error": error.error}
            await self.send({"id": request["id"], **response})
        del cancel_scopes[request["id"]]

    @asynccontextmanager
    async def transport(self):
        """Serve over memory streams. Messages still go through JSON."""
        to_client, read = anyio.create_memory_object_stream(math.inf)
        write, from_client = anyio.create_memory_object_stream(math.inf)
        FAKE_WRITE_STREAMS.add(write)

        async def send(line):
            try:
                to_client.send_nowait(SessionMessage(MESSAGE.validate_json(line)))
            except ValueError as error:
                to_client.send_nowait(error)

        async def serve():
            with to_client, from_client:
                await self._serve(_MessageLines(from_client), send)

        with read, write:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(serve)
                yield read, write
                tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def serve_as_command(self):
        """Yield a command whose standard input and output are connected to this server."""

        async def serve(stream):
            send_lock = anyio.Lock()

            async def send(line):
                async with send_lock:
                    await stream.send(line.encode() + b"\n")

            async with stream:
                await self._serve(_SocketLines(BufferedByteReceiveStream(stream)), send)

        async with (
            await anyio.create_tcp_listener(local_host="127.0.0.1") as listener,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(listener.serve, serve)
            port = listener.extra(SocketAttribute.local_port)
            yield [sys.executable, "-S", str(Path(__file__).with_name("pipe.py")), str(port)]
            tasks.cancel_scope.cancel()


class _MessageLines:
    def __init__(self, stream):
        self.stream = stream

    def __aiter__(self):
        return self

    async def __anext__(self):
        return (await anext(self.stream)).message.model_dump_json(by_alias=True, exclude_unset=True)


class _SocketLines(_MessageLines):
    async def __anext__(self):
        try:
            return await self.stream.receive_until(b"\n", 2**26)
        except anyio.IncompleteRead, anyio.BrokenResourceError:
            raise StopAsyncIteration from None
