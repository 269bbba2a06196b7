"""A classified change to a server's definitions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from mcp_client_compat._config.change_rules import CHANGE_RULES, ChangeLevel, ChangeRule
from mcp_client_compat._utils.text import escape_and_truncate

type LevelOverrides = Mapping[str, ChangeLevel | Literal["ignore"]]

_MAX_MESSAGE_LENGTH = 500


@dataclass(frozen=True)
class Successor:
    """The proposed redirect for a removed tool. The field names are public JSON keys.

    Attributes:
        to: The new tool's name, as in `Adapter`.
        set: The fixed arguments, as in `Adapter`.
        rename: The new argument names by old name, as in `Adapter`.
        sure: Whether the match is confident, and every valid call stays valid and keeps all its arguments.
    """

    to: str
    set: dict[str, Any]
    rename: dict[str, str]
    sure: bool


@dataclass(frozen=True)
class Change:
    """One difference between two versions of a definition.

    Attributes:
        tool: The name of the tool or prompt, or the URI template. Empty for a change to the server itself.
        level: The effective level, which an adapter or the `levels` setting can make differ from the rule's.
        rule: The id of the `ChangeRule`.
        path: The dotted path of the parameter or field. Empty for a change to the whole definition.
        message: The description for users.
        new_name: The probable new name of the removed tool, parameter or field.
        successor: The proposed redirect, if a tool was removed.
        is_adapted: Whether an adapter covers the change, which is then safe.
        is_successor_clear: False for a rename or a merge whose successor is only likely, and needs review.
        texts: The complete old and new text, for a text change that `message` abbreviates.
    """

    tool: str
    level: ChangeLevel
    rule: str
    path: str
    message: str
    new_name: str | None = None
    successor: Successor | None = field(default=None, hash=False)
    is_adapted: bool = False
    is_successor_clear: bool = True
    texts: tuple[str, str] | None = None

    @property
    def key(self) -> str:
        """The rule and the path, which identify the change among those of its tool."""
        return f"{self.rule} {self.path}".rstrip()

    @property
    def rule_spec(self) -> ChangeRule:
        """The `ChangeRule` whose id is `rule`."""
        return CHANGE_RULES[self.rule]

    def describe_renamed_arguments(self) -> str:
        """Return a suffix for `message` with the arguments that `successor` renames, or "" if there are none."""
        if self.successor is None or not self.successor.rename:
            return ""
        pairs = ", ".join(f"'{old}' to '{new}'" for old, new in self.successor.rename.items())
        noun = "argument" if len(self.successor.rename) == 1 else "arguments"
        return escape_and_truncate(f" Renamed {noun}: {pairs}.", _MAX_MESSAGE_LENGTH)


def make_change(tool: str, rule_id: str, path: str = "", detail: str = "", new_name: str | None = None) -> Change:
    """Return a change with the default level and the message of `rule_id`. A `new_name` replaces `detail`."""
    rule = CHANGE_RULES[rule_id]
    root_label = "The output" if rule.category == "output" else "The input"
    message = rule.message_template.format(
        path=f"'{path}'" if path else root_label, detail=f"'{new_name}'" if new_name else detail
    )
    return Change(tool, rule.level, rule_id, path, escape_and_truncate(message, _MAX_MESSAGE_LENGTH), new_name)


def apply_level_overrides(changes: Iterable[Change], levels: LevelOverrides) -> list[Change]:
    """Return `changes` with the level that `levels` gives each rule, omitting the ignored rules.

    An adapted change is never overridden.
    """
    overridden = []
    for change in changes:
        level = change.level if change.is_adapted else levels.get(change.rule, change.level)
        if level != "ignore":
            overridden.append(change if level == change.level else replace(change, level=level))
    return overridden
