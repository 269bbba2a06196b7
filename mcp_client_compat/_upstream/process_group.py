"""Termination of a server's process together with its child processes, on POSIX."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass

import anyio
from anyio.abc import Process

_POLL_INTERVAL_SECONDS = 0.002
_KILL_TIMEOUT_SECONDS = 2.0
"""The time between SIGTERM and SIGKILL, as in the SDK."""
_SUPERVISED_KILL_TIMEOUT_SECONDS = 1.8
"""Less than the 2 seconds after which a host that uses an official SDK sends SIGKILL to the proxy."""
_ORPHAN_KILL_TIMEOUT_SECONDS = 0.5
"""The time between SIGTERM and SIGKILL if the group's leader has already exited.

A terminated orphan stays in the group until init reaps it, which in a container may be late or never. So this timeout
often elapses in full before a restart.
"""


@dataclass
class Supervisor:
    """The shutdown state of this package's CLI. While there is a supervisor, no server process may outlive the CLI."""

    is_terminating: bool = False
    """Whether a termination signal has arrived. Servers then get SIGTERM at once, with no wait for them to exit."""


current_supervisor = ContextVar[Supervisor | None]("current_supervisor", default=None)
"""Set only by the command line. An application handles its own signals."""


async def poll_until(condition: Callable[[], bool], timeout: float) -> bool:
    """Wait at most `timeout` seconds for `condition`, and return whether it holds."""
    deadline = anyio.current_time() + timeout
    while not condition():
        if anyio.current_time() >= deadline:
            return False
        await anyio.sleep(_POLL_INTERVAL_SECONDS)
    return True


def is_group_leader(process: Process) -> bool:
    """Return whether `process` is running and leads its own process group. Always false on Windows."""
    with suppress(OSError):
        return os.name == "posix" and os.getpgid(process.pid) == process.pid
    return False


async def terminate_group(leader: Process) -> None:
    """Send SIGTERM to the process group of `leader`, which may have exited, and then SIGKILL to any survivors."""

    def is_group_empty() -> bool:
        # On trio, reading `returncode` reaps the leader, which would otherwise stay in the group as a zombie.
        return leader.returncode is not None and not _signal_group(leader.pid, 0)

    timeout = _SUPERVISED_KILL_TIMEOUT_SECONDS if current_supervisor.get() else _KILL_TIMEOUT_SECONDS
    if leader.returncode is not None:
        timeout = _ORPHAN_KILL_TIMEOUT_SECONDS
    if _signal_group(leader.pid, signal.SIGTERM) and not await poll_until(is_group_empty, timeout):
        _signal_group(leader.pid, signal.SIGKILL)


def _signal_group(group_id: int, signal_number: int) -> bool:
    """Send `signal_number` to a process group, and return whether the group has any member."""
    try:
        os.killpg(group_id, signal_number)
    except ProcessLookupError:
        return False
    except PermissionError:  # macOS reports this if any member is a zombie.
        pass
    return True


@contextmanager
def start_watchdog(leader: Process) -> Iterator[None]:
    """Kill the process group of `leader` if this process dies inside the block, even by SIGKILL, which has no handler.

    The watchdog is a shell that waits for EOF on a pipe whose only writer is this process. It has its own session, so
    a signal to this process's group does not reach it.
    """
    try:
        watchdog = subprocess.Popen(
            ["/bin/sh", "-c", 'read line; kill -9 "-$1"', "mcp-client-compat-watchdog", str(leader.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            start_new_session=True,
        )
    except OSError:  # A minimal container image has no shell.
        yield
        return
    with watchdog:
        try:
            yield
        finally:
            watchdog.kill()
