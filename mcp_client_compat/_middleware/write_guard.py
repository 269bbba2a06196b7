"""Admission of calls after the loss of a stateful connection.

A restarted server may have lost a login, a selected database or an open transaction. A call that could depend on that
state is admitted only if it began after the loss was acknowledged, that is, after an error for it was delivered.

A "write" is a call of a tool that is not marked read-only, and may therefore create such state.

Each interruption of the connection gets a sequence number, starting at 1. A call is rejected if the last interruption
that lost state for its `Access` level had not been acknowledged when the call began.
"""

import asyncio
import sys
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import anyio

from mcp_client_compat._middleware.required_tools import RequiredToolsValidator
from mcp_client_compat._protocol.errors import ConnectionClosedError
from mcp_client_compat._protocol.interfaces import Upstream

# Concurrent calls must fail together, even if some are still in transit from the host.
_CONCURRENT_CALL_GRACE_SECONDS = 0.05


class Access(IntEnum):
    """The access level of a call. A delivered error acknowledges a loss for that level and the lower ones."""

    PROMPT_OR_RESOURCE = 0
    """A `prompts/get` or `resources/read` request."""
    READ = 1
    """A call of a tool that is marked read-only."""
    WRITE = 2
    """A call of any other tool."""


type _InterruptionNumbers = tuple[int, ...]
"""An interruption number for each `Access` level, or 0 for none."""
_NO_INTERRUPTIONS: _InterruptionNumbers = (0,) * len(Access)


class AcknowledgementSnapshot(NamedTuple):
    """The interruptions that had been acknowledged when a call began."""

    task: object | None
    """The calling task, or `None` if the caller is in another process."""
    acknowledged: _InterruptionNumbers
    """The last interruptions for which any caller had received an error."""
    acknowledged_by_task: _InterruptionNumbers
    """The last interruptions for which `task` itself had received an error."""


class WriteGuard:
    """Reject calls that may depend on server state that was lost with a connection."""

    def __init__(self, upstream: Upstream, validator: RequiredToolsValidator) -> None:
        self._upstream = upstream
        self._required_tools_validator = validator
        self._interruption_count = 0
        self._loss_reason = ""
        self._last_loss_by_access = _NO_INTERRUPTIONS
        self._acknowledged = _NO_INTERRUPTIONS
        # Weak keys, so that only live tasks are tracked.
        self._last_loss_by_task = WeakKeyDictionary[object, int]()
        self._acknowledged_by_task = WeakKeyDictionary[object, _InterruptionNumbers]()
        # The writes on the current connection.
        self._has_writes = False
        self._writer_tasks = WeakSet[object]()

    def record_interruption(self) -> None:
        self._interruption_count += 1

    def record_state_loss(self, reason: str) -> None:
        """Record that the last interruption ended a stateful connection.

        If no write was sent on that connection, it had no state that a read could depend on, so reads stay admitted.
        """
        self._loss_reason = reason
        loss_number = self._interruption_count
        self._last_loss_by_access = tuple(
            loss_number if self._has_writes or level is Access.WRITE else self._last_loss_by_access[level]
            for level in Access
        )
        self._last_loss_by_task.update(dict.fromkeys(self._writer_tasks, loss_number))
        self._has_writes = False
        self._writer_tasks.clear()

    def get_snapshot(self, *, is_local_caller: bool) -> AcknowledgementSnapshot:
        """Return the snapshot for a call that begins now. If `is_local_caller`, the current task is its caller."""
        if not is_local_caller:
            return AcknowledgementSnapshot(None, self._acknowledged, _NO_INTERRUPTIONS)
        task = _get_current_task()
        return AcknowledgementSnapshot(
            task, self._acknowledged, self._acknowledged_by_task.get(task, _NO_INTERRUPTIONS)
        )

    def record_write(self, snapshot: AcknowledgementSnapshot) -> None:
        self._has_writes = True
        if snapshot.task is not None:
            self._writer_tasks.add(snapshot.task)

    def acknowledge_loss(self, snapshot: AcknowledgementSnapshot, access: Access) -> None:
        """Record that the caller of a call at level `access` has received a connection error."""
        self._acknowledged = self._advance_acknowledged(self._acknowledged, access)
        if snapshot.task is not None:
            # Within one task, the error of a read-only tool also reaches the code that did the writes. It therefore
            # acknowledges the loss for that task's writes too.
            task_access = Access.PROMPT_OR_RESOURCE if access is Access.PROMPT_OR_RESOURCE else Access.WRITE
            previous = self._acknowledged_by_task.get(snapshot.task, _NO_INTERRUPTIONS)
            self._acknowledged_by_task[snapshot.task] = self._advance_acknowledged(previous, task_access)

    def _advance_acknowledged(self, acknowledged: _InterruptionNumbers, access: Access) -> _InterruptionNumbers:
        """Return `acknowledged` with the latest interruption at `access` and at each lower level."""
        return tuple(self._interruption_count if level <= access else acknowledged[level] for level in Access)

    @property
    def is_ready(self) -> bool:
        """Whether the connection is ready and its required tools have been validated."""
        return self._upstream.is_ready and not self._required_tools_validator.needs_validation

    async def wait_until_ready(self) -> None:
        await self._upstream.wait_until_ready()
        await self._required_tools_validator.validate()

    def is_admitted(self, snapshot: AcknowledgementSnapshot, access: Access) -> bool:
        """Return whether the call that began at `snapshot` may be sent at level `access`.

        A task that wrote on a lost connection must acknowledge that loss itself, and needs no other acknowledgement.
        """
        if not self._interruption_count:
            return True
        # The last loss of a connection on which this task wrote. The task itself must have received an error for it.
        task_loss_number = 0 if snapshot.task is None else self._last_loss_by_task.get(snapshot.task, 0)
        if snapshot.acknowledged_by_task[access] < task_loss_number:
            return False
        # For any later loss, an error that was delivered to any caller is sufficient.
        return max(snapshot.acknowledged[access], task_loss_number) >= self._last_loss_by_access[access]

    async def admit_call(self, snapshot: AcknowledgementSnapshot, access: Access) -> None:
        """Like `check_call`, but sleep for `_CONCURRENT_CALL_GRACE_SECONDS` before raising.

        Delivering the error acknowledges the loss. Without the delay, a concurrent call that is still in transit from
        the host would begin after the acknowledgement and be admitted.
        """
        if not self.is_admitted(snapshot, access):
            await anyio.sleep(_CONCURRENT_CALL_GRACE_SECONDS)
            raise self._create_error()

    def check_call(self, snapshot: AcknowledgementSnapshot, access: Access) -> None:
        """Raise `ConnectionClosedError` unless the call is admitted."""
        if not self.is_admitted(snapshot, access):
            raise self._create_error()

    def _create_error(self) -> ConnectionClosedError:
        return ConnectionClosedError.from_reason(
            f"{self._loss_reason}, and a new connection has been made. The server may have lost its state, "
            "such as a login or an open transaction, so this call did not run. Restore that state and call again.",
            may_have_run=False,
        )

    def can_retry(self, access: Access) -> bool:
        """Return whether a call that did not run may be retried. For a write, the server must be stateless."""
        return self._upstream.can_reconnect and (access is not Access.WRITE or self._upstream.is_stateless)


def _get_current_task() -> object:
    """Return the native task. anyio's `TaskInfo` is a new object each time, and its `id` is reused."""
    with suppress(RuntimeError):
        if task := asyncio.current_task():
            return task
    return sys.modules["trio"].lowlevel.current_task()
