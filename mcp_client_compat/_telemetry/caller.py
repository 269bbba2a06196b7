"""Stack inspection that finds the source location of a call."""

import sys
import sysconfig
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Literal

_INTERNAL_PACKAGES = frozenset({"mcp_client_compat", "mcp", "anyio", "contextlib"})
_EVENT_LOOP_PACKAGES = frozenset({"asyncio", "trio", "uvloop"})
_MAX_FRAMES = 100

type _FrameOrigin = Literal["internal", "event_loop", "library", "application"]


def find_caller() -> str | None:
    """Return `file:line` of the nearest application frame, or else of the nearest library frame, or else `None`."""
    frame: FrameType | None = sys._getframe(1)
    library_location = None
    for _ in range(_MAX_FRAMES):
        if frame is None:
            break
        origin, path = _classify_frame(frame.f_code.co_filename, frame.f_globals.get("__name__"))
        if origin == "application":
            return f"{path}:{frame.f_lineno}"
        if origin == "event_loop":  # Outer frames belong to the code that started the loop, not to this task.
            break
        if origin == "library" and library_location is None:
            library_location = f"{path}:{frame.f_lineno}"
        frame = frame.f_back
    return library_location


@lru_cache(maxsize=2048)
def _classify_frame(filename: str, module: str | None) -> tuple[_FrameOrigin, str]:
    """Return the origin of a frame in `module`, and `filename` in the form to display."""
    package = (module or "").partition(".")[0]
    if package in _INTERNAL_PACKAGES:
        return "internal", filename
    if package in _EVENT_LOOP_PACKAGES:
        return "event_loop", filename
    path = Path(filename)
    for install_directory in map(sysconfig.get_path, ("purelib", "platlib", "stdlib")):
        if path.is_relative_to(install_directory):
            return "library", path.relative_to(install_directory).as_posix()
    with suppress(ValueError, OSError):  # The file is outside the working directory, or the directory was deleted.
        filename = path.relative_to(Path.cwd()).as_posix()
    return "application", filename
