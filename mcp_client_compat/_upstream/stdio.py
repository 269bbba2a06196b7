"""The stdio transport. Requires mcp 2.

Reading and writing the process's pipes here saves a task switch per response, and accepts JSON that the SDK's reader
rejects. The SDK's `stdio_client` is the fallback.
"""

import logging
import os
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Any, TextIO

import anyio
import anyio.to_thread
from anyio.abc import ByteReceiveStream
from mcp import StdioServerParameters, stdio_client, types
from mcp.shared.message import SessionMessage

from mcp_client_compat._sdk.streams import ReadStream, WriteStream
from mcp_client_compat._upstream.batches import unwrap_batch
from mcp_client_compat._upstream.endpoint import Endpoint, StdioParametersWithStderrHandler
from mcp_client_compat._upstream.process import (
    ServerProcess,
    can_start_process,
    start_process,
    terminate_group_after_crash,
)
from mcp_client_compat._upstream.raw_message import parse_line, serialize_message

_PIPE_ERRORS = (anyio.EndOfStream, anyio.ClosedResourceError, anyio.BrokenResourceError, OSError)
_READ_SIZE = 2**20
_MAX_STDERR_LINE_BYTES = 2**20
_FINAL_OUTPUT_TIMEOUT_SECONDS = 0.5

_sdk_logger = logging.getLogger("mcp.client.stdio")  # Applications configure this logger for invalid server output.


def create_stdio_endpoint(command: StdioServerParameters) -> Endpoint:
    """Return an endpoint that runs `command`."""
    endpoint = Endpoint.from_transport(partial(_open_transport, command))
    endpoint.set_command(command)
    return endpoint


@asynccontextmanager
async def _open_transport(command: StdioServerParameters) -> AsyncIterator[tuple[Any, Any]]:
    """Open the process's streams. Use the SDK's `stdio_client` for a custom encoding or an unsupported event loop."""
    has_custom_encoding = not command.model_fields_set.isdisjoint({"encoding", "encoding_error_handler"})
    async with _open_stderr(command) as errlog:
        if can_start_process() and not has_custom_encoding:
            transport = _open_process_streams(command, errlog)
        else:
            transport = terminate_group_after_crash(stdio_client(command, errlog) if errlog else stdio_client(command))
        async with transport as streams:
            yield streams


@asynccontextmanager
async def _open_process_streams(
    command: StdioServerParameters, errlog: TextIO | None
) -> AsyncIterator[tuple[Any, Any]]:
    """Start `command` and yield its read and write streams. Closing the write stream closes the process's stdin."""
    write_queue = ReadStream()
    async with (
        start_process(command, errlog) as process,
        anyio.create_task_group() as task_group,
        aclosing(_read_messages(process)) as read_stream,
    ):
        task_group.start_soon(_write_messages, write_queue, process)
        task_group.start_soon(_watch_for_crash, process)
        try:
            yield read_stream, WriteStream(write_queue.put, on_close=write_queue.close_sender)
        finally:
            write_queue.close_sender()
            task_group.start_soon(_discard_output, process.stdout)
            with anyio.CancelScope(shield=True):
                await process.stop()
            task_group.cancel_scope.cancel()


async def _read_messages(process: ServerProcess) -> AsyncGenerator[SessionMessage | Exception]:
    """Yield a message for each line of the process's stdout, or an exception for a line that is not a message."""
    incomplete_line_chunks: list[bytes] = []
    with suppress(*_PIPE_ERRORS):
        while True:  # `receive` raises `EndOfStream` at EOF.
            *lines, incomplete_line = (await process.stdout.receive(_READ_SIZE)).split(b"\n")
            if lines and incomplete_line_chunks:
                lines[0] = b"".join([*incomplete_line_chunks, lines[0]])
                incomplete_line_chunks = []
            if incomplete_line:
                incomplete_line_chunks.append(incomplete_line)
            for line in lines:
                yield parse_line(line) or parse_line(unwrap_batch(line)) or _report_invalid_line(line)
    process.has_disconnected = True


def _report_invalid_line(line: bytes) -> SessionMessage | Exception:
    """Log a `line` that is not a message, and return the exception that the SDK's transport would deliver for it."""
    try:
        return SessionMessage(types.jsonrpc_message_adapter.validate_json(line, by_name=False))
    except ValueError as error:
        _sdk_logger.exception("Failed to parse JSONRPC message from server")
        return error


async def _write_messages(write_queue: ReadStream, process: ServerProcess) -> None:
    try:
        async with write_queue:
            async for item in write_queue:
                await process.stdin.send(serialize_message(item) + b"\n")
    except _PIPE_ERRORS:
        await _close_stdout(process)
    await process.close_stdin()


async def _watch_for_crash(process: ServerProcess) -> None:
    if await process.wait() != 0:  # After an exit with 0, the process may be a launcher whose child is the server.
        await _close_stdout(process)


async def _close_stdout(process: ServerProcess) -> None:
    """Close stdout after a delay for the last output. It would never reach EOF if a child process has inherited it."""
    await anyio.sleep(_FINAL_OUTPUT_TIMEOUT_SECONDS)
    await process.stdout.aclose()


async def _discard_output(stdout: ByteReceiveStream) -> None:
    """Drain `stdout`, because a process that is blocked on a full pipe cannot exit."""
    with suppress(*_PIPE_ERRORS):
        async for _ in stdout:
            pass


@asynccontextmanager
async def _open_stderr(command: StdioServerParameters) -> AsyncIterator[TextIO | None]:
    """Yield a pipe whose lines a thread passes to `command.on_stderr`, or `None` if there is no such callback."""
    if not isinstance(command, StdioParametersWithStderrHandler):
        yield None
        return
    read_descriptor, write_descriptor = os.pipe()
    is_closed = threading.Event()
    reader = threading.Thread(target=_read_stderr, args=(read_descriptor, command.on_stderr, is_closed), daemon=True)
    try:
        with os.fdopen(write_descriptor, "w", encoding="utf-8") as errlog:
            reader.start()
            yield errlog
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(reader.join, _FINAL_OUTPUT_TIMEOUT_SECONDS)
        is_closed.set()


def _read_stderr(descriptor: int, on_line: Callable[[str], object], is_closed: threading.Event) -> None:
    """Call `on_line` for each line until `is_closed` is set. A line over `_MAX_STDERR_LINE_BYTES` is split."""
    with os.fdopen(descriptor, "rb") as stream:
        while (line := stream.readline(_MAX_STDERR_LINE_BYTES)) and not is_closed.is_set():
            with suppress(OSError):  # If the pipe were no longer read, the server's next write would fail.
                on_line(line.decode(errors="replace").rstrip())
