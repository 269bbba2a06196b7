"""A legacy Streamable HTTP server that declares `listChanged`, and whose event stream a test controls."""

import json
import queue
import threading
from contextlib import contextmanager

import anyio
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from tests.support.http_server import FakeHTTPServer, serve_app


class StreamingSite(FakeHTTPServer):
    def __init__(self):
        super().__init__()
        self.capabilities = {"tools": {"listChanged": True}}
        self.content_type = "text/event-stream"
        self.stream_requests = []
        self._events, self._stream_opened = queue.SimpleQueue(), threading.Semaphore(0)

    def send_event(self, text):
        self._events.put(text)

    def send_list_changed(self):
        self.send_event(f"data: {json.dumps({'jsonrpc': '2.0', 'method': 'notifications/tools/list_changed'})}\n\n")

    def close_stream(self):
        self._events.put(None)

    async def wait_for_streams(self, count):
        while len(self.stream_requests) < count:
            assert await anyio.to_thread.run_sync(self._stream_opened.acquire, True, 30)

    async def _stream_events(self, headers):
        self.stream_requests.append(headers)
        self._stream_opened.release()
        yield "retry: 10\n\n"
        while (event := await anyio.to_thread.run_sync(self._events.get, abandon_on_cancel=True)) is not None:
            yield event

    async def _handle_request(self, scope, receive, send):
        if scope["type"] != "http":
            return
        request, response = Request(scope, receive), Response()
        if request.method == "GET":
            response = StreamingResponse(self._stream_events(request.headers), media_type=self.content_type)
        elif request.method == "POST":
            status, headers, body = self.handle_request(request.url.path, request.headers, await request.json())
            response = JSONResponse(body, status, headers) if body else Response(None, status, headers)
        await response(scope, receive, send)

    @contextmanager
    def serve(self):
        async def app(scope, receive, send):
            await self._handle_request(scope, receive, send)

        with serve_app(app) as origin:
            self.url = f"{origin}/mcp"
            try:
                yield self
            finally:
                for _ in self.stream_requests:
                    self.close_stream()
