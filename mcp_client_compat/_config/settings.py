"""The validated settings of one server."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PlainValidator, ValidationError, WrapValidator, model_validator

from mcp_client_compat._config.adapter import Adapter, validate_chains
from mcp_client_compat._config.change_rules import CHANGE_RULES, SEVERITY_BY_LEVEL, ChangeLevel
from mcp_client_compat._config.sample import Sample, parse_samples
from mcp_client_compat._config.tool_policy import ToolPolicy, VersionRangeField
from mcp_client_compat._config.validation import Seconds, SettingsModel, as_list, is_glob, to_config_error
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.wire import PROTOCOL_VERSIONS
from mcp_client_compat._utils.text import format_suggestion
from mcp_client_compat._versions import VersionRange

type OfferMode = Literal["live", "locked"]
type DeprecatedToolsMode = Literal["show", "label", "hide"]
type RefusalReason = Literal["past_sunset", "deprecated", "breaking_change"]

_CHARACTER_SET = re.compile(r"\[!?+.[^\]]*\]")
"""A set in a glob, such as `[a-c]` or `[!d]`. As in `fnmatch`, its first member may be `]`."""


class HostPattern(str):
    """An `include` or `exclude` item from a host's rule.

    It is not reported as unused if it matches no tool, because the rule may be for one of the host's built-in tools.
    """

    __slots__ = ()


def _parse_choice(value: object, choices: tuple[str, ...]) -> str:
    # TOML parses an unquoted protocol version as a date, so convert the value to a string.
    if (text := str(value).strip().lower()) not in choices:
        raise ValueError(format_suggestion(text, choices))
    return text


def _parse_choices(value: object, choices: tuple[str, ...]) -> frozenset[str]:
    return frozenset(_parse_choice(item, choices) for item in as_list(value))


def _parse_protocols(value: object) -> frozenset[str]:
    if not (protocols := _parse_choices(value, PROTOCOL_VERSIONS)):
        raise ValueError("name at least one protocol version")
    return protocols


def _preserve_host_pattern(value: object, validate: Callable[[object], str]) -> str:
    return value if isinstance(value, HostPattern) else validate(value)  # `validate` returns a plain `str`.


_Name = Annotated[str, Field(min_length=1), WrapValidator(_preserve_host_pattern)]
_Names = Annotated[tuple[_Name, ...], BeforeValidator(as_list)]


def _parse_tool_policy(value: Any) -> ToolPolicy:
    if isinstance(value, ToolPolicy):
        return value
    if isinstance(value, Mapping):
        return ToolPolicy(**value)
    return ToolPolicy.model_construct(versions=VersionRange.parse(value))


def _parse_adapter(value: Any) -> Adapter:
    if not isinstance(value, Adapter | Mapping):
        raise ValueError('expected an Adapter, or a table such as { to = "new_name" }')
    return value if isinstance(value, Adapter) else Adapter(**value)


class Settings(SettingsModel):
    """The validated settings of one server. `Compat` documents each field."""

    name: str | None = Field(None, min_length=1)
    tools: dict[str, Annotated[ToolPolicy, PlainValidator(_parse_tool_policy)]] = {}
    adapters: dict[str, Annotated[Adapter, PlainValidator(_parse_adapter)]] = {}
    include: _Names | None = None
    exclude: _Names = ()
    offer: Annotated[str, PlainValidator(lambda value: _parse_choice(value, get_args(OfferMode.__value__)))] = "live"
    protocols: Annotated[frozenset[str], PlainValidator(_parse_protocols)] = frozenset(PROTOCOL_VERSIONS)
    server_version: VersionRangeField | None = None
    cache_ttl: Seconds | None = Field(None, ge=0)
    probe_timeout: Seconds = Field(2, gt=0)
    reconnect: bool = True
    deprecated_tools: Annotated[
        str, PlainValidator(lambda value: _parse_choice(value, get_args(DeprecatedToolsMode.__value__)))
    ] = "show"
    refuse: Annotated[
        frozenset[str], PlainValidator(lambda value: _parse_choices(value, get_args(RefusalReason.__value__)))
    ] = frozenset()
    levels: dict[
        Annotated[str, PlainValidator(lambda value: _parse_choice(value, tuple(CHANGE_RULES)))],
        Annotated[
            ChangeLevel | Literal["ignore"],
            PlainValidator(lambda value: _parse_choice(value, (*SEVERITY_BY_LEVEL, "ignore"))),
        ],
    ] = {}
    samples: Annotated[tuple[Sample, ...], PlainValidator(parse_samples)] = ()
    lock: Path | None = None
    usage: Path | None = None

    @model_validator(mode="after")
    def _validate_adapter_keys(self) -> Self:
        for key, adapter in self.adapters.items():
            if adapter.to and (adapter.to == key or is_glob(key)):
                raise ValueError(
                    f"adapters.{key}: to needs the exact name of one old tool as its key, and another as its value"
                )
        validate_chains(self.adapters)
        return self

    @cached_property
    def has_filters(self) -> bool:
        return self.include is not None or bool(self.exclude)

    def find_excluding_setting(self, name: str, target: str | None = None) -> str | None:
        """Return "include" or "exclude" if that setting forbids a call to `name` that is routed to `target`."""
        if self.include is not None and not matches_any(name, self.include):
            return "include"
        return "exclude" if matches_any(name, self.exclude) or (target and matches_any(target, self.exclude)) else None

    @property
    def has_required_tools(self) -> bool:
        return any(policy.required for policy in self.tools.values())

    def find_policy_key(self, *names: str) -> str | None:
        """Return the key in `tools` that applies to any of `names`: an exact match, else the longest matching glob."""
        if exact := next((name for name in names if name in self.tools), None):
            return exact
        matching = (key for key in self.tools if is_glob(key) and any(fnmatchcase(name, key) for name in names))
        return max(matching, key=len, default=None)


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    """Return whether `name` equals one of `patterns` or matches one as a case-sensitive glob."""
    return any(name == pattern or (is_glob(pattern) and fnmatchcase(name, pattern)) for pattern in patterns)


def merge_include_lists(first: Collection[str] | None, second: Collection[str] | None) -> list[str] | None:
    """Return the intersection of two `include` lists. `None` allows every tool.

    Raises:
        ConfigError: Both lists have globs whose intersection cannot be expressed as a list.
    """
    if first is None or second is None:
        return next((list(patterns) for patterns in (first, second) if patterns is not None), None)
    shared = [item for item in (*first, *second) if _is_subset(item, first) and _is_subset(item, second)]
    # If each list has a glob that is not shared, such as `get_*` and `*_user`, a tool may match both of those.
    if all(any(is_glob(item) and item not in shared for item in patterns) for patterns in (first, second)):
        raise ConfigError("two lists of tools to include both have globs; write one of them as plain names")
    return shared


def _is_subset(item: str, patterns: Collection[str]) -> bool:
    """Return whether `patterns` is certain to match every name that `item`, a name or a glob, matches."""
    if item in patterns or not is_glob(item):
        return matches_any(item, patterns)
    # Match the text of the glob, as `get_*` matches `get_*_v2`. Only a `*` is as wide as any wildcard in that text,
    # so skip the patterns with another wildcard: `[!d]*` matches the text `*`, but not every name.
    star_patterns = [pattern for pattern in patterns if "?" not in pattern and "[" not in pattern]
    return matches_any(_CHARACTER_SET.sub("?", item), star_patterns)


def merge_overrides(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` updated with `overrides`. An adapter that is in both is merged field by field."""
    merged = {**values, **overrides}
    if isinstance(adapters := overrides.get("adapters"), Mapping) and (file_adapters := values.get("adapters")):
        shared = {
            name: _merge_adapter(file_adapters[name], adapters[name]) for name in file_adapters if name in adapters
        }
        merged["adapters"] = {**file_adapters, **adapters, **shared}
    return merged


def _merge_adapter(table: Mapping[str, Any], override: object) -> object:
    """Return the adapter `table` with the fields that `override` sets. An invalid `override` is left to validation."""
    if isinstance(override, Adapter):
        override = {field: getattr(override, field) for field in override.model_fields_set}
    if not isinstance(override, Mapping):
        return override
    # If `override` sets `to` to a single name, the inherited discriminator no longer applies.
    return {**table, **({"discriminator": None} if isinstance(override.get("to"), str) else {}), **override}


def validate_settings(values: Mapping[str, object]) -> Settings:
    """Return the settings in `values`, where `None` selects the default. Raise `ConfigError` if one is invalid."""
    explicit_values = {
        key: value for key, value in values.items() if value is not None or key not in Settings.model_fields
    }
    try:
        return Settings.model_validate(explicit_values)
    except ValidationError as error:
        raise to_config_error(error, Settings) from None
