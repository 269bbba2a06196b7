"""Tool names for a group and for model APIs, which accept at most 64 letters, digits, underscores and hyphens."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection

PREFIX_SEPARATOR = "__"
MAX_TOOL_NAME_LENGTH = 64
_INVALID_CHARACTERS = re.compile(r"[^A-Za-z0-9_-]+")
_DIGEST_SUFFIX = re.compile(r"-[0-9a-f]{6}$")
_MIN_PREFIX_LENGTH = 10


def build_prefixes(servers: Collection[str]) -> dict[str, str]:
    """Map each name in `servers` to its tool name prefix.

    A valid name is its own prefix. An invalid name is sanitized, and gets a digest if the result is empty or ambiguous.
    """
    sanitized_names = {name: _sanitize_name(name) for name in servers}
    name_counts = Counter(sanitized_names.values())
    prefixes = {}
    for name, sanitized in sanitized_names.items():
        if sanitized == name or (sanitized and name_counts[sanitized] == 1):
            prefixes[name] = sanitized
        else:
            prefixes[name] = f"{sanitized or 'server'}-{_compute_digest(name)}"
    return prefixes


def format_prefixed_name(prefix: str, tool: str) -> str:
    """Join `prefix` and `tool` within `MAX_TOOL_NAME_LENGTH`.

    `prefix` is truncated first, because the model relies mostly on the tool's name.
    """
    full_name = f"{prefix}{PREFIX_SEPARATOR}{tool}"
    if len(full_name) <= MAX_TOOL_NAME_LENGTH:
        return full_name
    max_prefix_length = MAX_TOOL_NAME_LENGTH - len(PREFIX_SEPARATOR + tool)
    prefix = _truncate_with_digest(prefix, max(max_prefix_length, _MIN_PREFIX_LENGTH))
    tool = _truncate_with_digest(tool, MAX_TOOL_NAME_LENGTH - len(prefix + PREFIX_SEPARATOR))
    return f"{prefix}{PREFIX_SEPARATOR}{tool}"


def to_model_tool_name(name: str) -> str:
    """Return `name` if model APIs accept it, and otherwise a valid name that ends with a digest of `name`.

    The digest keeps `a.b` distinct from `a_b`, whichever other tools are listed.
    """
    sanitized = _INVALID_CHARACTERS.sub("_", name)
    if sanitized == name and len(name) <= MAX_TOOL_NAME_LENGTH:
        return name
    suffix = f"-{_compute_digest(name)}"
    return sanitized[: MAX_TOOL_NAME_LENGTH - len(suffix)] + suffix


def may_have_digest(name: str) -> bool:
    """Return whether `name` may have been truncated or sanitized, so that the original cannot be parsed from it."""
    return len(name) == MAX_TOOL_NAME_LENGTH or _DIGEST_SUFFIX.search(name) is not None


def _sanitize_name(name: str) -> str:
    return _INVALID_CHARACTERS.sub("_", name).strip("_") if _INVALID_CHARACTERS.search(name) else name


def _truncate_with_digest(text: str, length: int) -> str:
    suffix = f"-{_compute_digest(text)}"
    return text if len(text) <= length else text[: length - len(suffix)] + suffix


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
