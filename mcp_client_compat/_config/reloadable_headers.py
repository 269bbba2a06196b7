"""HTTP headers whose values come from files, such as a token that is rotated on disk."""

from collections.abc import Callable


class ReloadableHeaders(dict[str, str]):
    """A dict of HTTP headers that keeps the function that produced them, so that they can be read again.

    `read_headers` returns the current headers and does not update this dict. It does blocking I/O, and raises
    `ConfigError` if a source is unreadable.
    """

    def __init__(self, read_headers: Callable[[], dict[str, str]]) -> None:
        super().__init__(read_headers())
        self.read_headers = read_headers
