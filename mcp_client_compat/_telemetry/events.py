"""The event record that is passed to the log and to `on_event`."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

from mcp_client_compat._utils.text import escape_and_truncate

type LogLevel = Literal["info", "warning", "error"]

_MAX_ITEMS = 100
_MAX_TEXT_LENGTH = 500


@dataclass(frozen=True, slots=True)
class Event:
    """A structured log event. `docs/events.md` lists the events and their fields."""

    name: str
    """The event's name, such as "compat.sunset_call"."""
    log_level: LogLevel
    """The severity: "info", "warning" or "error"."""
    fields: Mapping[str, Any]
    """The event's data. Every value is JSON-serializable."""

    def as_dict(self) -> dict[str, Any]:
        """Return the fields as a JSON-serializable dictionary, with the name under the key `"event"`."""
        return {"event": self.name, **self.fields}


def normalize_fields(fields: Mapping[str, object]) -> dict[str, Any]:
    return {key: normalize_value(value) for key, value in fields.items()}


def normalize_value(value: object) -> Any:
    """Convert `value` to a JSON value of bounded size with no control characters."""
    if isinstance(value, str):
        return escape_and_truncate(value, _MAX_TEXT_LENGTH)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple):
        return [normalize_value(item) for item in value[:_MAX_ITEMS]]
    try:
        return value.isoformat() if isinstance(value, date) else escape_and_truncate(str(value), _MAX_TEXT_LENGTH)
    except Exception:  # `__str__` may raise for an object in the application's log context.
        return f"<{type(value).__name__}>"
