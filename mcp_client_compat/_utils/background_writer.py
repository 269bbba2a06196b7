"""Writing to a file descriptor whose reader may be slow or absent, without blocking the caller."""

import os
import select
import threading

_MAX_BUFFERED_BYTES = 2**20
_MAX_DIRECT_WRITE_BYTES = getattr(select, "PIPE_BUF", -1)
"""A descriptor that `select` reports as writable accepts this many bytes at once. Windows cannot select on a pipe."""


class BackgroundWriter:
    """A thread-safe writer that passes data to a daemon thread if `descriptor` cannot accept it immediately.

    `O_NONBLOCK` is not used, because on a standard stream the flag would also affect every process that shares it.
    The buffer is not limited by `write`, so the caller must wait or discard its data while `is_full`.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._chunks: list[bytes] = []
        self._buffered_size = 0
        self._condition = threading.Condition()
        self._thread: threading.Thread | None = None
        self.has_failed = False
        """Whether a write has failed and its data was lost, for example because the reader closed the pipe."""

    @property
    def is_full(self) -> bool:
        return self._buffered_size >= _MAX_BUFFERED_BYTES

    def write(self, data: bytes) -> None:
        with self._condition:
            is_direct = not self._buffered_size and len(data) <= _MAX_DIRECT_WRITE_BYTES
            if is_direct and select.select([], [self._descriptor], [], 0)[1]:
                self._write_blocking(data)
                return
            self._chunks.append(data)
            self._buffered_size += len(data)
            self._condition.notify_all()
            if self._thread is None:
                self._thread = threading.Thread(target=self._write_chunks, daemon=True)
                self._thread.start()

    def flush(self, timeout: float) -> bool:
        """Block for at most `timeout` seconds until the buffer is empty, and return whether it is."""
        with self._condition:
            return self._condition.wait_for(lambda: not self._buffered_size, timeout)

    def _write_chunks(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._chunks)
                chunks, self._chunks = self._chunks, []
            data = b"".join(chunks)
            self._write_blocking(data)
            with self._condition:
                self._buffered_size -= len(data)
                self._condition.notify_all()

    def _write_blocking(self, data: bytes) -> None:
        remaining = memoryview(data)
        while remaining:
            try:
                remaining = remaining[os.write(self._descriptor, remaining) :]
            except BlockingIOError:  # A process that shares the descriptor has set `O_NONBLOCK`, as Node.js does.
                select.select([], [self._descriptor], [])
            except OSError:
                self.has_failed = True
                return
