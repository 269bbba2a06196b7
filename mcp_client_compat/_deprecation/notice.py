"""The `Notice` type, and the merging of notices that have the same subject."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Literal

type NoticeSubject = Literal["server", "tool", "parameter", "value", "prompt", "resource"]
type NoticeKey = tuple[NoticeSubject, str | None, str | None, str | None]

MAX_MESSAGE_LENGTH = 200
_MAX_REPLACEMENT_CHAIN_LENGTH = 20


@dataclass(frozen=True, slots=True)
class Notice:
    """A statement that something is deprecated."""

    subject: NoticeSubject
    """The type of the deprecated item."""
    tool: str | None = None
    """The name of the tool or prompt, or the URI or template of the resource. `None` for the whole server."""
    parameter: str | None = None
    """For a parameter or one of its values, the parameter's dotted path."""
    value: str | None = None
    """For one value of a parameter, that value."""
    replacement: str | None = None
    """The name of the recommended replacement."""
    sunset: date | None = None
    """The removal date."""
    removed_in: str | None = None
    """The server version that removes the subject."""
    source: str = ""
    """The origin of the notice, such as "description", "meta", "result", "header" or "settings"."""
    message: str | None = None
    """The text of the notice, truncated.

    For a notice found in a tool's result, this is the output of `describe()`, so that no result data is logged.
    """
    rule: str | None = field(default=None, compare=False)
    """The name of the rule that classified the text as a notice. `None` for a notice in structured data."""

    @property
    def key(self) -> NoticeKey:
        """The fields that identify the subject."""
        return self.subject, self.tool, self.parameter, self.value

    @property
    def facts(self) -> tuple[str | None, date | None, str | None]:
        """The tuple `(replacement, sunset, removed_in)`."""
        return self.replacement, self.sunset, self.removed_in

    def describe(self) -> str:
        """Return a sentence such as "'search_v1' is deprecated, with sunset on 2027-06-01; use 'search_v2'"."""
        value = "" if self.value is None else f"the value {self.value!r} of "
        parameter = f"parameter {self.parameter!r} of " if self.parameter else ""
        sunset = f", with sunset on {self.sunset}" if self.sunset else ""
        recommendation = f"; use {self.replacement!r}" if self.replacement else ""
        owner = repr(self.tool) if self.tool else "the server"
        return f"{value}{parameter}{owner} is deprecated{sunset}{recommendation}"

    def days_left(self, today: date) -> int | None:
        """Return the number of days from `today` to `sunset`, negative if past, or `None` if there is no sunset."""
        return (self.sunset - today).days if self.sunset else None

    def is_past_sunset(self, today: date) -> bool:
        """Return whether `sunset` is `today` or earlier."""
        return self.sunset is not None and self.sunset <= today


type Subject = Notice
"""An item that a notice can be about, represented as a `Notice` in which only the fields of `Notice.key` are set."""


def combine_notices(first: Notice, second: Notice) -> Notice:
    """Return `first` with its unset fields taken from `second`.

    The earlier sunset is kept, unless `first` has one from the settings.
    """
    sunsets = [first.sunset] if first.source == "settings" and first.sunset else [first.sunset, second.sunset]
    return replace(
        first,
        replacement=first.replacement or second.replacement,
        sunset=min(filter(None, sunsets), default=None),
        removed_in=first.removed_in or second.removed_in,
        message=first.message or second.message,
    )


def merge_notices(notices: Iterable[Notice]) -> dict[NoticeKey, Notice]:
    """Return one notice for each subject. On a conflict, the first in `notices` has precedence."""
    merged: dict[NoticeKey, Notice] = {}
    for notice in notices:
        previous = merged.get(notice.key)
        merged[notice.key] = combine_notices(previous, notice) if previous else notice
    return merged


def drop_deprecated_replacements(notices: dict[NoticeKey, Notice]) -> dict[NoticeKey, Notice]:
    """Return `notices` without the replacements that are themselves deprecated.

    A deprecated replacement tool is kept if its chain of replacements ends in a tool that is not deprecated.
    """
    return {
        key: replace(notice, replacement=None) if _has_unusable_replacement(notice, notices) else notice
        for key, notice in notices.items()
    }


def _has_unusable_replacement(notice: Notice, notices: dict[NoticeKey, Notice]) -> bool:
    subject_type, tool, parameter, _ = notice.key
    if notice.replacement is None or notice.source == "settings":
        return False
    if subject_type == "value":
        return (subject_type, tool, parameter, notice.replacement) in notices
    if parameter is not None:
        sibling_path = ".".join([*parameter.split(".")[:-1], notice.replacement])
        return (subject_type, tool, sibling_path, None) in notices
    # Follow a tool's replacements. The chain is unusable if it ends in a deprecated tool that has no replacement.
    for _ in range(_MAX_REPLACEMENT_CHAIN_LENGTH):
        if (subject_type, notice.replacement, None, None) not in notices:
            return notice.replacement is None
        notice = notices[subject_type, notice.replacement, None, None]
    return True  # The chain is cyclic or too long.
