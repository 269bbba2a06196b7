"""AnyIO helpers for task groups and worker threads."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup


def unwrap_exception_group(error: BaseException) -> BaseException:
    """Return the only exception in the possibly nested group `error`, or `error` if it is not a group.

    Unwrapping stops at the first group that has several exceptions.
    """
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


@asynccontextmanager
async def unwrap_exception_groups[T](manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    """Enter `manager`, and propagate an exception without the `ExceptionGroup` in which a task group wraps it.

    This applies both to an exception from the `async with` block and to a single exception from `manager`.
    """
    pending_error: BaseException | None = None
    try:
        async with manager as value:
            try:
                yield value
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:
                pending_error = error
    except ExceptionGroup as group:
        pending_error = pending_error or unwrap_exception_group(group)
    if pending_error is not None:
        raise pending_error


@asynccontextmanager
async def open_background_tasks() -> AsyncIterator[TaskGroup]:
    """Open a task group whose tasks are cancelled when the block exits."""
    async with unwrap_exception_groups(anyio.create_task_group()) as task_group:
        try:
            yield task_group
        finally:
            task_group.cancel_scope.cancel()


async def run_computation[T](function: Callable[[], T], *, in_thread: bool) -> T:
    """Call `function`, in a worker thread if `in_thread` is true, so that it does not block the event loop.

    Pass `in_thread=False` for a computation that takes less time than the thread handoff.
    """
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=True) if in_thread else function()
