"""Detection of a stale cached listing when no `list_changed` notification was received."""

import re
from collections import Counter
from typing import Literal

import anyio
from anyio.abc import TaskGroup

from mcp_client_compat._protocol.errors import RequestError
from mcp_client_compat._protocol.interfaces import Upstream
from mcp_client_compat._protocol.wire import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    Json,
    as_array,
    as_object,
    as_text,
)
from mcp_client_compat._telemetry.emitter import BoundEmitter

type InvalidationReason = Literal[
    "empty_listing",
    "listed_tool_rejected",
    "unlisted_tool_succeeded",
    "replacement_not_listed",
    "output_schema_violation",
]
"""An observation that suggests that the cached listing no longer matches the server."""

_MAX_UNCHANGED_FETCHES_PER_TOOL = 2
_MAX_REFRESHES_PER_REASON = 2
_MAX_TOTAL_REFRESHES = 10
_NOTIFICATION_GRACE_SECONDS = 1.0
"""Over HTTP, notifications use a separate stream, so a fetch may return a change before its notification arrives."""
_MAX_SEARCHED_CHARACTERS = 300
# Most servers report an unknown tool or a bad argument only in the text of an `isError` result.
_REJECTION_PATTERN = re.compile(
    r"unknown (?:tool|prompt)|no such tool|invalid (?:param|argument|input)|validation error|-32602"
    r"|\btool\b.{0,100}(?:not found|not exist|disabled|removed|renamed|not available)",
    re.IGNORECASE,
)


class RefreshLimiter:
    """Limit the refreshes that find no change, such as those caused by a model that keeps sending invalid arguments.

    The cache calls `reset` whenever a refresh finds a change.
    """

    def __init__(self) -> None:
        self._refresh_counts = Counter[tuple[InvalidationReason, str]]()

    def try_acquire(self, reason: InvalidationReason, name: str) -> bool:
        """Count one refresh for `reason` and `name`. Return `False` if their limit or the total limit is reached."""
        if (
            self._refresh_counts[reason, name] >= _MAX_REFRESHES_PER_REASON
            or self._refresh_counts.total() >= _MAX_TOTAL_REFRESHES
        ):
            return False
        self._refresh_counts[reason, name] += 1
        return True

    def reset(self) -> None:
        self._refresh_counts.clear()


class SideEffectTracker:
    """Track which tools may change the listing when they are called, as a login tool does.

    A tool's calls stop expiring the listing once `_MAX_UNCHANGED_FETCHES_PER_TOOL` fetches after them show no change.
    """

    def __init__(self) -> None:
        self._calls_since_fetch: dict[str | None, int] = {}
        """For each tool called since the last fetch, the cache's count of possible changes at its latest call."""
        self._unchanged_fetch_counts = Counter[str | None]()

    def record_call(self, tool_name: str | None, possible_change_count: int) -> bool:
        """Record a call of a tool that is not read-only, and return whether it should expire the listing.

        `tool_name` is `None` if the tool is unlisted. `possible_change_count` includes this call.
        """
        if self._unchanged_fetch_counts[tool_name] >= _MAX_UNCHANGED_FETCHES_PER_TOOL:
            return False
        self._calls_since_fetch[tool_name] = possible_change_count
        return True

    def record_fetch(self, possible_change_count: int, *, is_changed: bool) -> None:
        """Record a fetch that began at `possible_change_count`, and so reflects every call up to that count."""
        covered_tools = [name for name, count in self._calls_since_fetch.items() if count <= possible_change_count]
        for name in covered_tools:
            del self._calls_since_fetch[name]
        if is_changed:
            self._unchanged_fetch_counts.clear()
        else:
            self._unchanged_fetch_counts.update(covered_tools)


class ListChangedMonitor:
    """Detect a server that changes a cached listing without sending `list_changed`."""

    def __init__(self, upstream: Upstream, task_group: TaskGroup, log: BoundEmitter) -> None:
        self._upstream = upstream
        self._task_group = task_group
        self._log = log
        self.is_reliable = True
        """False once the server has changed a reusable listing without sending `list_changed`."""
        self.is_change_expected = False
        """Whether a notification was received, or may have been missed, since the last listing."""
        self.is_awaiting_notification = False
        """Whether a late notification can still restore `is_reliable`."""

    def record_notification(self) -> None:
        self.is_reliable |= self.is_awaiting_notification

    def record_change(self) -> None:
        """Record that a reusable listing changed. The first unexpected change emits `unannounced_change`."""
        if self.is_change_expected or not self.is_reliable:
            return
        self.is_reliable = False
        if self._upstream.may_be_http:
            self.is_awaiting_notification = True
            self._task_group.start_soon(self._warn_unless_notified)
        else:
            self._log.emit("unannounced_change", "warning")

    async def _warn_unless_notified(self) -> None:
        try:
            await anyio.sleep(_NOTIFICATION_GRACE_SECONDS)
        finally:
            self.is_awaiting_notification = False
            if not self.is_reliable:
                self._log.emit("unannounced_change", "warning")


def is_rejection_result(result: Json) -> bool:
    """Return whether the text of an `isError` result reports an unknown tool or an invalid argument."""
    first_block = next(iter(as_array(result.get("content"))), None)
    text = as_text(as_object(first_block).get("text"))
    return _REJECTION_PATTERN.search(text, 0, _MAX_SEARCHED_CHARACTERS) is not None


def is_rejection_error(error: RequestError) -> bool:
    """Return whether the code or message of `error` reports an unknown tool or an invalid argument."""
    has_rejection_code = error.code in (INVALID_PARAMS, METHOD_NOT_FOUND)
    return has_rejection_code or _REJECTION_PATTERN.search(error.message, 0, _MAX_SEARCHED_CHARACTERS) is not None
