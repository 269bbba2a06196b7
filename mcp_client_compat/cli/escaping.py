"""Escape all command output, so that neither a terminal nor a CI runner executes a server's text."""

import codecs
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from mcp_client_compat._utils.escaping import escape_output

_ZERO_WIDTH_SPACE = "\u200b"  # `escape_markdown` inserts it to prevent automatic links.


class _EscapingStream:
    """Applies `escape_output` to each text write. `buffer`, which carries the proxy's protocol, is not filtered."""

    def __init__(self, stream: TextIO) -> None:
        self.unescaped_stream = stream
        if isinstance(stream, io.TextIOWrapper):
            # click bypasses an ASCII stream and writes UTF-8 to its buffer.
            encoding = "utf-8" if codecs.lookup(stream.encoding).name == "ascii" else stream.encoding
            stream.reconfigure(encoding=encoding, errors="backslashreplace")

    def write(self, text: str) -> int:
        self.unescaped_stream.write(escape_output(text, allowed_characters=_ZERO_WIDTH_SPACE))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unescaped_stream, name)


@contextmanager
def escape_standard_streams() -> Iterator[None]:
    """Escape all text written to `sys.stdout` and `sys.stderr`, including tracebacks and libraries' log records."""
    stdout, stderr = (cast(TextIO, _EscapingStream(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


def get_unescaped_stream(stream: TextIO) -> TextIO:
    """Return the stream behind `stream`, for the commands' own colors, progress bars and CI annotations."""
    return getattr(stream, "unescaped_stream", stream)
