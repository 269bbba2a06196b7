"""The interface through which long-running operations report diagnostics and progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol


class Reporter(Protocol):
    """Receives diagnostics and progress, so that the tooling does not write to a terminal."""

    def log(self, message: str) -> None:
        """Report a diagnostic `message`."""

    def log_sensitive(self, message: str) -> None:
        """Report a `message` that may contain the user's data, only if it will not be stored in a file or a log."""

    def track_progress(self, label: str, step_count: int) -> AbstractContextManager[Callable[[], None]]:
        """Return a context manager that yields a callback, to be called after each of the `step_count` steps."""
