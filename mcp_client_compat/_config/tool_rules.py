"""Conversion of a host's ordered allow and deny rules to the `include` and `exclude` settings."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from mcp_client_compat._config.settings import HostPattern, matches_any, merge_include_lists
from mcp_client_compat._config.validation import is_glob


class ToolRule(NamedTuple):
    """Allows or denies the tools of one server whose names match `glob`."""

    glob: str
    is_allowed: bool = False


def normalize_name(name: str) -> str:
    """Return `name` as hosts write it in a tool name's prefix, where only letters, digits, `_` and `-` are valid."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def parse_prefixed_pattern(pattern: str, prefix: str, *, is_allowed: bool = False) -> list[ToolRule]:
    """Convert `pattern`, a glob over prefixed tool names, to rules for the server whose tools start with `prefix`.

    For example, `mcp__git__push*` with the prefix `mcp__git__` gives one rule for `push*`. A pattern for another
    server gives no rules.
    """
    # Match `prefix` one character at a time, and track each suffix of `pattern` that can remain unmatched.
    suffixes = {re.sub(r"\*+", "*", pattern)}
    for char in prefix:
        # A leading `*` either matches `char` and stays, or matches nothing, so that the next character must match.
        with_leading_star = {suffix for suffix in suffixes if suffix.startswith("*")}
        without_leading_star = {suffix.removeprefix("*") for suffix in suffixes}
        suffixes = with_leading_star | {suffix[1:] for suffix in without_leading_star if suffix[:1] in (char, "?")}
    return [ToolRule(glob, is_allowed) for glob in sorted(suffixes) if glob]


def expand_underscores(glob: str, characters: str = "./ ") -> str:
    """Return `glob` with each underscore also matching the `characters` that a host replaces with an underscore."""
    return glob.replace("_", f"[{characters}_]")


def make_case_insensitive(glob: str) -> str:
    return re.sub(r"[A-Za-z]", lambda match: f"[{match[0].lower()}{match[0].upper()}]", glob)


def intersect_rules(first: Iterable[ToolRule], second: Iterable[ToolRule]) -> list[ToolRule]:
    """Return rules that allow a tool only if both `first` and `second` do."""
    (first_include, first_exclude), (second_include, second_exclude) = build_filters(first), build_filters(second)
    include = merge_include_lists(first_include, second_include)
    return build_rules(include, [*first_exclude, *second_exclude])


def build_rules(include: Iterable[str] | None, exclude: Iterable[str]) -> list[ToolRule]:
    """Convert `include` and `exclude` lists to rules. If `include` is `None`, only `exclude` denies tools."""
    allow_rules = (ToolRule(glob, is_allowed=True) for glob in include or ())
    return [ToolRule("*", is_allowed=include is None), *allow_rules, *map(ToolRule, exclude)]


def build_filters(
    rules: Iterable[ToolRule], convert_denied_glob: Callable[[str], str] = str
) -> tuple[list[str] | None, list[str]]:
    """Convert `rules` to `include` and `exclude` lists. If several rules match a tool, the last one applies.

    `exclude` cannot express an exception, so a denied glob other than `*` also overrides a later, narrower allow rule.
    `convert_denied_glob` is applied to each item of `exclude`.
    """
    include: list[str] | None = None
    exclude: list[str] = []
    for glob, is_allowed in rules:
        if glob == "*":  # It overrides every earlier rule.
            include = None if is_allowed else []
            exclude = []
        elif is_allowed:
            include = None if include is None else [*include, glob]
            # Remove the earlier denials that this rule overrides: the same glob, and the plain names that it matches.
            exclude = [name for name in exclude if name != glob and (is_glob(name) or not matches_any(name, [glob]))]
        else:
            exclude.append(glob)
    include = None if include is None else list(map(HostPattern, include))
    return include, [HostPattern(convert_denied_glob(glob)) for glob in dict.fromkeys(exclude)]
