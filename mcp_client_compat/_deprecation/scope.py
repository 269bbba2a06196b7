"""Name resolution: the tools, parameters and values that a name in a notice can refer to."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from packaging.version import Version

from mcp_client_compat._deprecation.markers import split_ascii_words
from mcp_client_compat._deprecation.notice import Notice, Subject
from mcp_client_compat._versions import VersionedName, parse_version, parse_versioned_name

SERVER_SUBJECT: Subject = Notice("server")

_PREFIX_END = re.compile(r"_+|[-./:]")
_SEPARATORS_TO_UNDERSCORE = str.maketrans("-./", "___")
_VERSION = re.compile(r"[vV]\d[\w.]*")


@dataclass(frozen=True)
class ListedNames:
    """The names in one listing of tools, prompts or resources."""

    names: Collection[str] = ()
    subject_type: Literal["tool", "prompt", "resource"] = "tool"
    pinned_version: Version | None = None
    """The tool version that calls are pinned to, if it is older than the version that the FastMCP server lists."""

    def resolve_name(self, name: str, context_tool: str | None) -> str | None:
        """Return the listed name that `name` refers to in text about `context_tool`, or `None`.

        `name` may differ from the listed name in three ways:

        - It is only a version, such as "v1", which refers to that version of `context_tool`.
        - It omits a prefix that a gateway added to `context_tool`, such as `github__`.
        - It has other separators. Frameworks list `Mail.Send` as `Mail_Send`, because model APIs reject a dot.
        """
        if context_tool and _VERSION.fullmatch(name):
            version = parse_version(name)
            if version and version == self.pinned_version:
                return context_tool
            return self._names_by_version.get(VersionedName(parse_versioned_name(context_tool).family, version))
        # A gateway prefixes names but does not rewrite descriptions. A prefix that ends in "__" is the most
        # likely to be a gateway's, so it is tried first.
        prefixes = [context_tool[: match.end()] for match in _PREFIX_END.finditer(context_tool)] if context_tool else []
        prefixes = sorted(["", *prefixes], key=lambda prefix: not prefix.endswith("__"))
        candidates = [prefix + name for prefix in prefixes]
        exact_match = next((candidate for candidate in candidates if candidate in self.names), None)
        if exact_match or name.isalnum():
            return exact_match
        normalized_names = (candidate.translate(_SEPARATORS_TO_UNDERSCORE) for candidate in candidates)
        return next(filter(None, map(self._names_by_normalized_name.get, normalized_names)), None)

    @cached_property
    def reference_words(self) -> frozenset[bytes]:
        """The last word of each name, and "v" as in "v2". Every name that `resolve_name` accepts has one of them."""
        return frozenset([b"v", *(word for name in self.names for word in split_ascii_words(name)[-1:])])

    @cached_property
    def _names_by_normalized_name(self) -> dict[str, str | None]:
        """Each name, keyed by its form with underscores as separators. `None` if several names have that form."""
        names: dict[str, str | None] = {}
        for name in self.names:
            normalized_name = name.translate(_SEPARATORS_TO_UNDERSCORE)
            names[normalized_name] = None if normalized_name in names else name
        return names

    @cached_property
    def _names_by_version(self) -> dict[VersionedName, str]:
        """The members of each version family. A member without a version suffix counts as version 1."""
        versioned = {parsed: name for name in self.names if (parsed := parse_versioned_name(name)).version is not None}
        families = (parsed.family for parsed in versioned)
        unversioned = {VersionedName(family, Version("1")): family for family in families if family in self.names}
        return unversioned | versioned


@dataclass(frozen=True)
class NoticeScope:
    """The names that one text, such as a parameter's description, can refer to."""

    listed_names: ListedNames
    default_subject: Subject
    """The item that the text describes, and the subject of any notice that names no other."""
    parameter_paths: Mapping[str, str] = field(default_factory=dict)
    """The dotted path of each parameter, by name."""
    paths_by_enum_value: Mapping[str, str] = field(default_factory=dict)
    """The dotted path of the parameter that accepts each enum value, by value."""

    @cached_property
    def enclosing_tool(self) -> Subject | None:
        """The tool, prompt or resource that the text belongs to."""
        return Notice(self.listed_names.subject_type, self.default_subject.tool) if self.default_subject.tool else None

    def find_subject(self, name: str) -> Subject | None:
        """Return the subject that `name` refers to, or `None`. The innermost scope has precedence."""
        tool = self.default_subject.tool
        enum_path = self.paths_by_enum_value.get(name)
        value_subject = None if enum_path is None else Notice("value", tool, enum_path, name)
        if value_subject and self.default_subject.parameter:
            return value_subject
        if name in self.parameter_paths and name != tool:
            return Notice("parameter", tool, self.parameter_paths[name])
        listed_name = tool if name == tool else self.listed_names.resolve_name(name, tool)
        return Notice(self.listed_names.subject_type, listed_name) if listed_name else value_subject

    def resolve_replacement(self, name: str, subject: Subject) -> str | None:
        """Resolve `name` to another item of the same type as `subject`, which could replace it."""
        if subject.value is not None:
            return name if name in self.paths_by_enum_value and name != subject.value else None
        if subject.parameter is not None:
            name = name if name in self.parameter_paths else name.rpartition(".")[2]
            return name if name in self.parameter_paths and self.parameter_paths[name] != subject.parameter else None
        listed_name = self.listed_names.resolve_name(name, subject.tool) if subject.tool else None
        return listed_name if listed_name != subject.tool else None
