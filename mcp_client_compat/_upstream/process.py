"""The life cycle of a server's process, from its start to the shutdown sequence of the spec."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import Any, TextIO

import anyio
import anyio.to_thread
from anyio.abc import Process
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp import StdioServerParameters
from mcp.client.stdio import get_default_environment
lazy from mcp.os.win32.utilities import (
    create_windows_process,
    get_windows_executable_command,
    terminate_windows_process_tree,
)

from mcp_client_compat._sdk.private import find_transport_process
from mcp_client_compat._upstream.process_group import (
    current_supervisor,
    is_group_leader,
    poll_until,
    start_watchdog,
    terminate_group,
)

_IS_WINDOWS = sys.platform == "win32"
_EXIT_TIMEOUT_SECONDS = 2.0
"""The time between closing stdin and SIGTERM, as in the SDK."""
_REAP_TIMEOUT_SECONDS = 2.0
_SIGNAL_CHECK_INTERVAL_SECONDS = 0.01


class ServerProcess:
    """A process with piped stdin and stdout, in its own process group or, on Windows, its own job object."""

    def __init__(self, process: Process) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        self._process = process
        self.stdin = process.stdin
        self.stdout = process.stdout
        self.wait = process.wait
        self.has_disconnected = False
        """Whether the process ended the connection while its output was still being read."""
        self._exit_deadline: float | None = None

    async def close_stdin(self) -> None:
        """Ask the process to exit."""
        self._start_exit_timeout()
        with suppress(OSError, anyio.BrokenResourceError):
            await self.stdin.aclose()

    def _start_exit_timeout(self) -> float:
        """Start the timeout unless it is running, and return its deadline."""
        if self._exit_deadline is None:
            self._exit_deadline = anyio.current_time() + _EXIT_TIMEOUT_SECONDS
        return self._exit_deadline

    async def stop(self) -> None:
        """Wait for the process to exit after `close_stdin`, and terminate its group if necessary.

        As in the SDK, the children of a process that exits cleanly on request are left running on POSIX, because they
        may be meant to outlive it. The command line terminates those too.
        """
        process = self._process
        supervisor = current_supervisor.get()
        with anyio.CancelScope(deadline=self._start_exit_timeout()):
            while process.returncode is None and not (supervisor and supervisor.is_terminating):
                with anyio.move_on_after(_SIGNAL_CHECK_INTERVAL_SECONDS):
                    await process.wait()
        if _IS_WINDOWS:
            await terminate_windows_process_tree(process)
        elif supervisor or self.has_disconnected or process.returncode != 0:
            await terminate_group(process)
        if await poll_until(lambda: process.returncode is not None, _REAP_TIMEOUT_SECONDS):
            await process.aclose()


def can_start_process() -> bool:
    """Return whether `start_process` works with the running event loop and the installed SDK."""
    if not _IS_WINDOWS:
        return True
    try:
        _ = create_windows_process, get_windows_executable_command, terminate_windows_process_tree
        return not isinstance(asyncio.get_running_loop(), asyncio.SelectorEventLoop)  # It has no async subprocesses.
    except ImportError:
        return False
    except RuntimeError:  # The event loop is trio's.
        return True


@asynccontextmanager
async def start_process(command: StdioServerParameters, errlog: TextIO | None) -> AsyncIterator[ServerProcess]:
    """Start `command` with the environment that the SDK would give it. The block must `stop` the process."""
    environment = get_default_environment() | (command.env or {})
    process: Any
    if _IS_WINDOWS:
        environment = {name.upper(): value for name, value in environment.items()}  # Names are case-insensitive.
        executable = await anyio.to_thread.run_sync(
            get_windows_executable_command, command.command, abandon_on_cancel=True
        )
        process = await create_windows_process(executable, command.args, environment, errlog, command.cwd)
    else:
        process = await anyio.open_process(
            [command.command, *command.args], env=environment, stderr=errlog, cwd=command.cwd, start_new_session=True
        )
    with start_watchdog(process) if current_supervisor.get() and not _IS_WINDOWS else nullcontext():
        yield ServerProcess(process)


@asynccontextmanager
async def terminate_group_after_crash(transport: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
    """Enter `transport`. If it is the SDK's `stdio_client`, terminate the children that a crashed server leaves."""
    leader = None
    has_disconnected = False
    try:
        async with transport as streams:
            process = find_transport_process(transport)
            leader = process if process and is_group_leader(process) else None
            try:
                yield streams
            finally:  # The SDK closes the sending end of the read stream when stdout reaches EOF.
                if isinstance(streams[0], MemoryObjectReceiveStream):
                    has_disconnected = not streams[0].statistics().open_send_streams
    finally:
        if leader and (has_disconnected or leader.returncode != 0):
            with anyio.CancelScope(shield=True):
                await terminate_group(leader)
