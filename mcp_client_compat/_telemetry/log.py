"""Event output to structlog if the application has configured it, and otherwise to the standard logger.

This module never imports structlog: the import takes a fifth as long as the SDK's, and an application that has not
imported it cannot have configured it or bound any context.
"""

import json
import logging
import re
import sys
from functools import lru_cache
from typing import Any

from mcp_client_compat._telemetry.events import Event

LOGGER_NAME = "mcp_client_compat"

# No NullHandler: with no logging set up, Python's last-resort handler then shows warnings on stderr.
_logger = logging.getLogger(LOGGER_NAME)
_LEVELS = frozendict(info=logging.INFO, warning=logging.WARNING, error=logging.ERROR)
_needs_no_quotes = re.compile(r"[\w./:@+-]+").fullmatch
_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def get_bound_context() -> dict[str, Any]:
    """Return the values that the current task has bound with `structlog.contextvars`."""
    contextvars = sys.modules.get("structlog.contextvars")
    return contextvars.get_contextvars() if contextvars else {}


def is_info_enabled() -> bool:
    structlog = sys.modules.get("structlog")
    return bool(structlog and structlog.is_configured()) or _logger.isEnabledFor(logging.INFO)


def write_event(event: Event) -> None:
    """Log `event`. For the standard logger, format it as its name followed by `key=value` pairs."""
    structlog = sys.modules.get("structlog")
    if structlog and structlog.is_configured():
        getattr(structlog.get_logger(LOGGER_NAME), event.log_level)(event.name, **event.fields)
    elif _logger.isEnabledFor(level := _LEVELS[event.log_level]):
        pairs = [
            _format_string_field(key, value) if isinstance(value, str) else f"{key}={_encode_json(value)}"
            for key, value in event.fields.items()
            if value is not None
        ]
        _logger.log(level, " ".join([event.name, *pairs]), extra={"compat_event": event})


@lru_cache(maxsize=1024)
def _format_string_field(key: str, value: str) -> str:
    return f"{key}={value if _needs_no_quotes(value) else _encode_json(value)}"
