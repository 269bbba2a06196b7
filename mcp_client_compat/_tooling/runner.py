"""Run a coroutine function, and cancel it on a termination signal so that it can stop its child processes."""

import signal
import sys
import threading
from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import TaskStatus

from mcp_client_compat._upstream.process_group import Supervisor, current_supervisor
from mcp_client_compat._utils.tasks import open_background_tasks


def run_until_signal(function: Callable[[], Awaitable[None]]) -> int | None:
    """Run `function` in a new event loop. Return the number of the signal that cancelled it, or `None`."""
    received_signals: list[int] = []
    supervisor = Supervisor()

    async def cancel_on_signal(cancel_scope: anyio.CancelScope, *, task_status: TaskStatus[None]) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            task_status.started()
            async for signal_number in signals:
                received_signals.append(signal_number)
                supervisor.is_terminating = True
                cancel_scope.cancel()

    async def run_with_signal_handler() -> None:
        current_supervisor.set(supervisor)
        async with open_background_tasks() as task_group:
            with anyio.CancelScope() as cancel_scope:
                # Only the main thread can install signal handlers. On Windows, a job object terminates each server.
                if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
                    await task_group.start(cancel_on_signal, cancel_scope)
                await function()

    anyio.run(run_with_signal_handler)
    return next(iter(received_signals), None)


def run_or_exit(function: Callable[[], Awaitable[None]]) -> None:
    """Run `function` in a new event loop. Raise `SystemExit(128 + signal number)` if a signal cancels it."""
    if signal_number := run_until_signal(function):
        raise SystemExit(128 + signal_number)
