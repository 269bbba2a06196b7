"""The proxy frontend, which serves a `MiddlewareTransport` on stdin and stdout. Requires mcp 2 and asyncio."""

import asyncio
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import anyio
import anyio.to_thread
from mcp.shared.message import SessionMessage

from mcp_client_compat._exceptions import ConnectionFailed
from mcp_client_compat._frontends.registry import MiddlewareRegistry
from mcp_client_compat._frontends.transport import MiddlewareTransport
from mcp_client_compat._protocol.errors import ConnectionClosedError, RequestError
from mcp_client_compat._protocol.wire import LISTEN, PARSE_ERROR
from mcp_client_compat._sdk.errors import to_error_response
from mcp_client_compat._upstream.endpoint_factory import create_endpoint
from mcp_client_compat._upstream.process_group import poll_until
from mcp_client_compat._upstream.raw_message import parse_line, serialize_message
from mcp_client_compat._upstream.stream_upstream import UpstreamOptions
from mcp_client_compat._utils.background_writer import BackgroundWriter

_MAX_BUFFERED_LINES = 64
_SHUTDOWN_GRACE_SECONDS = 2.0
_FINAL_FLUSH_TIMEOUT_SECONDS = 5.0
_FLUSH_POLL_SECONDS = 0.05
"""The longest uncancellable wait for the host to read the output."""


async def serve_stdio(registry: MiddlewareRegistry, server: Any, headers: Mapping[str, str] | None) -> None:
    """Proxy `server` until the host closes stdin. `headers` are sent with each HTTP request.

    Raises:
        ConnectionFailed: The connection to the server is permanently closed.
    """
    endpoint = create_endpoint(server, headers, verbatim=True)
    is_process = endpoint.transport_type == "process"
    options = UpstreamOptions(adds_mcp_headers=not is_process, limits_failed_starts=is_process)
    output = BackgroundWriter(sys.stdout.fileno())
    async with MiddlewareTransport.open(registry, endpoint, options, is_python_host=False) as transport:
        proxy = _Proxy(transport, output)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(proxy.read_input)
            await proxy.write_output()
            tasks.cancel_scope.cancel()
        connection = transport.upstream.connection
        startup_error = connection.close_error if connection.handshake is None else None
        # A server that exits because the proxy closed its stdin has not failed.
        error = None if proxy.has_closed_server_stdin else transport.close_error or startup_error
    with anyio.move_on_after(_FINAL_FLUSH_TIMEOUT_SECONDS):
        await _flush_output(output, lambda: False)
    if error:
        raise ConnectionFailed(f"{endpoint.label} is unavailable: {error}")


async def _flush_output(output: BackgroundWriter, should_stop: Callable[[], bool]) -> None:
    """Wait until the host has read `output`, or until `should_stop` returns true."""
    while not (output.flush(0) or should_stop()):
        await anyio.to_thread.run_sync(output.flush, _FLUSH_POLL_SECONDS)


class _Proxy:
    """Copies JSON-RPC lines from stdin to `transport`, and from `transport` to `output`."""

    def __init__(self, transport: MiddlewareTransport, output: BackgroundWriter) -> None:
        self._read_stream, self._write_stream = transport.streams
        self._transport = transport
        self._requests = transport.requests
        self._output = output
        self._has_host_closed_stdin = False
        self.has_closed_server_stdin = False
        self._buffer_slots = threading.Semaphore(_MAX_BUFFERED_LINES)  # Blocks the stdin thread when full.
        self._host_messages = asyncio.Queue[SessionMessage | None]()
        """The host's messages, followed by `None` at EOF. They wait here while a handshake is running."""
        self._handshake_responses = asyncio.Queue[SessionMessage | None]()
        """The host's responses to the server's requests during a handshake.

        They bypass `_host_messages`, because the server may need one of them to complete the handshake.
        """

    @property
    def _has_pending_requests(self) -> bool:
        """Whether a response is outstanding. A subscription does not count, since it need never end."""
        return any(request.message.method != LISTEN for request in self._requests)

    async def read_input(self) -> None:
        """Forward the host's messages until EOF, then allow pending requests `_SHUTDOWN_GRACE_SECONDS` to finish."""
        # A daemon thread reads stdin. The SDK's reader cannot be cancelled, so it would block the proxy's exit.
        loop = asyncio.get_running_loop()

        def on_line(line: bytes) -> None:
            if line:
                self._enqueue_line(line.strip())
            else:  # EOF. The deadline is set here because forwarding may be blocked on an unresponsive server.
                self._host_messages.put_nowait(None)
                reader_tasks.cancel_scope.deadline = loop.time() + _SHUTDOWN_GRACE_SECONDS

        async with anyio.create_task_group() as reader_tasks:
            threading.Thread(target=_read_lines, args=(loop, on_line, self._buffer_slots), daemon=True).start()
            reader_tasks.start_soon(self._forward_messages, self._handshake_responses)
            await self._forward_messages(self._host_messages)
            self._has_host_closed_stdin = True
            await self._forward_eof()
            if not self._has_pending_requests:
                reader_tasks.cancel_scope.cancel()
        self._has_host_closed_stdin = True
        self._requests.fail_all(ConnectionClosedError.from_reason())
        self._read_stream.close_sender()

    async def _forward_eof(self) -> None:
        """Close the stdin of a server process as soon as it has received all pending requests.

        The host kills the proxy a fixed time after closing its stdin. Forwarding the EOF early gives the server that
        same time to exit cleanly.
        """
        upstream = self._transport.upstream
        if upstream.endpoint.transport_type != "process":
            return
        await poll_until(lambda: all(request.is_in_flight for request in self._requests), _SHUTDOWN_GRACE_SECONDS)
        if self._has_pending_requests:
            self.has_closed_server_stdin = True
            await upstream.close_stdin()

    def _enqueue_line(self, line: bytes) -> None:
        """Queue the message in `line`. Answer a malformed line with a parse error, and ignore an empty one."""
        if item := parse_line(line):
            is_handshake_response = self._transport.is_handshaking and "method" not in vars(item.message)
            (self._handshake_responses if is_handshake_response else self._host_messages).put_nowait(item)
            return
        self._buffer_slots.release()
        if line:
            self._read_stream.push(
                to_error_response(None, RequestError({"code": PARSE_ERROR, "message": "Not a JSON-RPC message"}))
            )

    async def _forward_messages(self, queue: asyncio.Queue[SessionMessage | None]) -> None:
        while item := await queue.get():
            self._buffer_slots.release()
            if self._read_stream.is_full:  # Responses from the cache would accumulate while the host does not read.
                await self._read_stream.wait_until_not_full()
            await self._write_stream.send(item)

    async def write_output(self) -> None:
        """Write each message to the output until the read stream or the pipe is closed."""
        async for item in self._read_stream:
            if not isinstance(item, Exception):  # An exception is invalid server output, already logged.
                self._output.write(serialize_message(item) + b"\n")
            if self._output.is_full:
                await _flush_output(self._output, lambda: self._has_host_closed_stdin)
            if self._output.has_failed:
                return
            if self._has_host_closed_stdin and not self._has_pending_requests:
                self._read_stream.close_sender()


def _read_lines(
    loop: asyncio.AbstractEventLoop, on_line: Callable[[bytes], None], buffer_slots: threading.Semaphore
) -> None:
    """Call `on_line` in `loop` with each line of stdin, and with `b""` at EOF. Runs in a daemon thread."""
    # A separate file object: at exit, Python aborts if a daemon thread still holds the lock of `sys.stdin`.
    with suppress(RuntimeError), open(sys.stdin.fileno(), "rb", closefd=False) as stream:
        with suppress(OSError):  # A host's socket is reset if the host exits with unread output.
            for line in stream:
                buffer_slots.acquire()
                loop.call_soon_threadsafe(on_line, line)
        loop.call_soon_threadsafe(on_line, b"")
