"""The lockfile: the definitions that an agent was built against, stored as reviewable JSON."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._catalog.exclusions import ExclusionRecord
from mcp_client_compat._catalog.listing import parse_tool_definitions
from mcp_client_compat._catalog.locked_sample import LockedSample
from mcp_client_compat._diff.change import Change
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.wire import Json, as_array, as_object, get_fastmcp_meta
from mcp_client_compat._utils.files import read_json, write_atomically
lazy from mcp_client_compat._diff.definitions import diff_instructions, diff_prompts, diff_templates

LOCKFILE_FORMAT = 3
"""Each format only adds keys to the previous one.

Format 2 added prompts, resource templates and instructions. Format 3 added samples and records of removed tools.
"""

# `json.dumps` emits these tokens, which are not valid JSON. The out-of-range 1e999 is parsed back as infinity.
_NON_FINITE_REPLACEMENTS = frozendict({"Infinity": "1e999", "NaN": "null"})
_STRING_OR_NON_FINITE = re.compile(r'"(?:[^"\\]|\\.)*+"|Infinity|NaN')


class LockedServer(BaseModel):
    """One server's lockfile entry. It contains no connection settings, and no value from a result."""

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    tools: dict[str, Json]
    older_versions: dict[str, dict[str, Json]] = {}
    """The definitions of the FastMCP versions that are served but no longer listed, keyed by name and then version."""
    moved_tools: dict[str, ExclusionRecord] = {}
    """Maps each tool that the server renamed or merged to its successors, in case an application excludes it."""
    accepted_cautions: dict[str, list[str]] = {}
    """Maps each removed tool that an adapter redirects to the `Change.key` of each accepted caution-level change.

    These are the differences between the removed tool and the adapter's target when the lockfile was written.
    """
    samples: list[LockedSample] = []
    prompts: dict[str, Json] | None = None
    """`None` if prompts were not recorded. The same applies to `resource_templates` and `instructions`."""
    resource_templates: dict[str, Json] | None = None
    instructions: str | None = None

    @cached_property
    def tool_definitions(self) -> dict[str, Definition]:
        return parse_tool_definitions(self.tools.values())

    def get_tool_version(self, name: str, version: str) -> Json | None:
        """Return the locked definition of the FastMCP tool `name` at `version`."""
        return self._get_tool_versions(name).get(version)

    def _get_tool_versions(self, name: str) -> dict[str, Json]:
        listed = self.tools.get(name, {})
        version = get_fastmcp_meta(listed.get("_meta")).get("version")
        return {**self.older_versions.get(name, {}), **({version: listed} if isinstance(version, str) else {})}

    def merge_previous(self, previous: LockedServer, adapted_names: Collection[str]) -> LockedServer:
        """Return a copy with the data of `previous` that the server can no longer list.

        That is each older version that is still served, each removed tool in `adapted_names`, and the prompts or
        templates if listing them failed.
        """
        older_versions = {}
        for name, definition in self.tools.items():
            meta = get_fastmcp_meta(definition.get("_meta"))
            unlisted_versions = [
                version for version in as_array(meta.get("versions")) if version != meta.get("version")
            ]
            older_versions[name] = {
                version: data
                for version, data in previous._get_tool_versions(name).items()
                if version in unlisted_versions
            }
        adapted_tools = {name: previous.tools[name] for name in adapted_names if name in previous.tools}
        retained_fields = {
            key: getattr(previous, key) for key in ("prompts", "resource_templates") if getattr(self, key) is None
        }
        return self.model_copy(update=retained_fields)._replace_tools(adapted_tools | self.tools, older_versions)

    def copy_tools_from(self, other: LockedServer, names: Collection[str]) -> LockedServer:
        """Return a copy in which the tools `names` are as in `other`, and removed if `other` lacks them.

        All `moved_tools` of `other` are added, regardless of `names`, because they cannot be detected again once the
        successor is in the lockfile.
        """

        def merge_selected(target: Json, source: Json) -> Json:
            unselected = {name: value for name, value in target.items() if name not in names}
            return unselected | {name: source[name] for name in names if name in source}

        accepted_cautions = merge_selected(self.accepted_cautions, other.accepted_cautions)
        updated = self.model_copy(
            update={"moved_tools": self.moved_tools | other.moved_tools, "accepted_cautions": accepted_cautions}
        )
        return updated._replace_tools(
            merge_selected(self.tools, other.tools), merge_selected(self.older_versions, other.older_versions)
        )

    def _replace_tools(self, tools: Json, older_versions: Json) -> LockedServer:
        non_empty = {name: versions for name, versions in older_versions.items() if versions}
        return LockedServer(
            **self.model_dump(exclude={"tools", "older_versions"}), tools=tools, older_versions=non_empty
        )

    def diff_non_tools(self, new: LockedServer) -> Iterator[Change]:
        """Yield the changes to instructions, prompts and templates, where both `self` and `new` recorded them."""
        if self.instructions is not None and new.instructions is not None:
            yield from diff_instructions(self.instructions, new.instructions)
        if self.prompts is not None and new.prompts is not None:
            yield from diff_prompts(self.prompts, new.prompts)
        if self.resource_templates is not None and new.resource_templates is not None:
            yield from diff_templates(self.resource_templates, new.resource_templates)


@dataclass(frozen=True)
class Lockfile:
    """The locked servers, by name."""

    servers: dict[str, LockedServer] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Load the lockfile at `path`. Raises `ConfigError` if it is unreadable or invalid."""
        return cls.parse(read_json(path, "lock"), path)

    @classmethod
    def parse(cls, data: object, path: Path) -> Self:
        """Validate the JSON `data` that was read from `path`. Raises `ConfigError` if it is invalid or too new."""
        version = as_object(data).get("format")
        servers = as_object(data).get("servers")
        if isinstance(version, int) and version > LOCKFILE_FORMAT:
            raise ConfigError(
                f"the lock {path} has format {version}, and this release reads format {LOCKFILE_FORMAT}; upgrade"
            )
        if version not in range(1, LOCKFILE_FORMAT + 1) or not isinstance(servers, dict):
            raise ConfigError(f"the lock {path} is damaged: expected an object with 'format' and 'servers'")
        try:
            return cls({name: LockedServer.model_validate(server) for name, server in servers.items()})
        except ValidationError as error:
            detail = error.errors()[0]
            raise ConfigError(f"the lock {path} is damaged at {detail['loc']}: {detail['msg']}") from None

    def find_server_key(self, name: str, *, allow_single: bool = False) -> str | None:
        """Return `name` if it is a key of `servers`.

        With `allow_single`, fall back to the only key, because a server's name can change between releases.
        """
        if name in self.servers:
            return name
        return next(iter(self.servers)) if allow_single and len(self.servers) == 1 else None

    def write(self, path: Path) -> None:
        """Write the lockfile to `path` atomically."""
        write_atomically(path, self.serialize(), "lock")

    def serialize(self) -> bytes:
        """Return the file's contents: indented JSON with sorted keys."""
        servers = {name: server.model_dump(exclude_defaults=True) for name, server in self.servers.items()}
        text = json.dumps({"format": LOCKFILE_FORMAT, "servers": servers}, indent=2, sort_keys=True, ensure_ascii=False)
        text = _STRING_OR_NON_FINITE.sub(lambda match: _NON_FINITE_REPLACEMENTS.get(match[0], match[0]), text)
        return f"{text}\n".encode(errors="backslashreplace")
