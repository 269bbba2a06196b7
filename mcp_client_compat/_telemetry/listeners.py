"""Process-wide event listeners. The pytest plugin loads this module at startup, so its imports must be cheap."""

from collections.abc import Callable
from typing import Any

global_listeners: list[Callable[[Any], None]] = []
