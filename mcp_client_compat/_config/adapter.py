"""The `Adapter` setting."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Never, Self

from pydantic import AfterValidator, BeforeValidator, PlainValidator, model_validator

from mcp_client_compat._config.validation import SettingsModel, as_list, to_json_value
from mcp_client_compat._protocol.wire import Json, format_value

Hook = Callable[[Json], Json]
ROOT_PATH = "."
"""The path of a result's root in `result_rename`."""
_MAX_CHAIN_LENGTH = 32
_MAX_ROUTE_COUNT = 10_000
"""The limit on the routes that follow `to` from one name. Each table in a chain multiplies their number."""


def _validate_path(text: str) -> str:
    if not all(text.split(".")):
        raise ValueError("expected an argument's name, or a dotted path such as 'filter.state'")
    return text


def _validate_result_path(text: str) -> str:
    if text != ROOT_PATH and not all(text.split(".")):
        raise ValueError("expected a field's name, a dotted path such as 'page.total', or '.' for the root")
    return text


def _parse_targets(value: object) -> str | dict[str, str]:
    names = list(value.values()) if isinstance(value, Mapping) else [value]
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError('expected a tool\'s name, or a table of names by value such as { list_runs = "ci_runs" }')
    if isinstance(value, Mapping):
        return {format_value(to_json_value(key)): name.strip() for key, name in value.items()}
    return str(value).strip()


def _flatten_keys(value: object, prefix: str = "") -> object:
    """Join nested keys with dots. TOML parses an unquoted `fields.ref = ...` as a nested table."""
    if not isinstance(value, Mapping):
        return value
    flat: dict[object, object] = {}
    for key, item in value.items():
        nested = _flatten_keys(item, f"{prefix}{key}.")
        flat |= nested if isinstance(nested, dict) else {f"{prefix}{key}": item}
    return flat


def _validate_hook(value: Any) -> Any:
    if not callable(value) or inspect.iscoroutinefunction(value):
        raise ValueError("expected a plain Python function that takes a dict and returns one")
    return value


_PathField = Annotated[str, AfterValidator(_validate_path)]
_ResultPathField = Annotated[str, AfterValidator(_validate_result_path)]
_JsonField = Annotated[Any, PlainValidator(to_json_value)]
_HookField = Annotated[Hook, PlainValidator(_validate_hook)]


class Adapter(SettingsModel):
    """Keeps an old call working on a server that has changed.

    Each field takes effect only if the server's listing requires it, so one adapter works before and after an upgrade.

    Args:
        to: The tool to send the call to, once the server lists that and no longer lists the old name. With
            `discriminator`, a tool for each value.
        discriminator: The argument whose value selects the tool in `to`, and which is then removed.
        rename: New argument names by old name, as dotted paths that pass through arrays.
        set: Arguments with a fixed value, which overrides the caller's.
        drop: Arguments to omit, once the tool no longer declares them.
        values: For an argument, its new values by old value, once the tool no longer accepts the old one.
        defaults: Arguments to supply if the caller omits them, once the tool's default is another value or is gone.
        result_rename: New paths in the result by old path, where `"."` is the root. A field is moved back if the result
            has the new path and not the old one.
        arguments: A function from the call's arguments, as a dict, to those to send.
        result: A function from a successful result, as its JSON dict, to the one to return.
    """

    to: Annotated[str | dict[str, str], PlainValidator(_parse_targets)] | None = None
    discriminator: _PathField | None = None
    rename: Annotated[dict[_PathField, _PathField], BeforeValidator(_flatten_keys)] = {}
    set: dict[_PathField, _JsonField] = {}
    drop: Annotated[tuple[_PathField, ...], BeforeValidator(as_list)] = ()
    values: dict[_PathField, Annotated[dict[str, Any], BeforeValidator(to_json_value)]] = {}
    defaults: dict[_PathField, _JsonField] = {}
    result_rename: Annotated[dict[_ResultPathField, _ResultPathField], BeforeValidator(_flatten_keys)] = {}
    arguments: _HookField | None = None
    result: _HookField | None = None

    def __init__(
        self,
        to: str | Mapping[Any, str] | None = None,
        *,
        discriminator: str | None = None,
        rename: Mapping[str, str] | None = None,
        set: Mapping[str, Any] | None = None,
        drop: str | Iterable[str] | None = None,
        values: Mapping[str, Mapping[Any, Any]] | None = None,
        defaults: Mapping[str, Any] | None = None,
        result_rename: Mapping[str, str] | None = None,
        arguments: Hook | None = None,
        result: Hook | None = None,
        **unknown: Never,
    ) -> None:
        argument_fields = {"rename": rename, "set": set, "drop": drop, "values": values, "defaults": defaults}
        hooks = {"arguments": arguments, "result": result}
        self._init_fields(
            {"to": to, "discriminator": discriminator, **argument_fields, "result_rename": result_rename, **hooks},
            unknown,
        )

    @property
    def has_argument_mappings(self) -> bool:
        """Whether a field maps arguments, and so depends on the tool's input schema."""
        return bool(self.rename or self.set or self.drop or self.values or self.defaults)

    @property
    def targets(self) -> Mapping[str | None, str]:
        """Maps each discriminator value to its tool in `to`. If `to` is a single name, its key is `None`."""
        return {None: self.to} if isinstance(self.to, str) else dict((self.to or {}).items())

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if isinstance(self.to, dict) and not self.discriminator:
            raise ValueError("to is a table, so discriminator must name the argument whose values are its keys")
        if self.discriminator and not isinstance(self.to, dict):
            raise ValueError('discriminator needs a table in to, such as { list_runs = "ci_runs" }')
        if not (self.to or self.has_argument_mappings or self.result_rename or self.arguments or self.result):
            raise ValueError(
                "the adapter has no effect; it needs one of the fields to, rename, set, drop, values, defaults, "
                "result_rename, arguments and result"
            )
        return self

    @model_validator(mode="after")
    def _validate_paths(self) -> Self:
        for old, new in self.result_rename.items():
            if old == new:
                raise ValueError(f"result_rename moves {old!r} to itself")
            if list(self.result_rename.values()).count(new) > 1:
                raise ValueError(f"result_rename moves {new!r} back to more than one path")
        for name in self.defaults:
            if name in self.drop or (name in self.set and name not in self.rename):
                raise ValueError(f"{name!r} has a default, but is {'dropped' if name in self.drop else 'set'}")
        for old, new in self.rename.items():
            if old == new:
                raise ValueError(f"{old!r} is renamed to itself")
            if old in self.drop:
                raise ValueError(f"{old!r} is renamed and dropped")
            if new in self.set:
                raise ValueError(f"{old!r} is renamed to {new!r}, which has a fixed value in set")
        if conflicts := [name for name in self.drop if name in self.set]:
            raise ValueError(f"{conflicts[0]!r} is both dropped and set")
        return self


def run_hook(hook: Hook, value: Json, tool_name: str) -> Json:
    """Return `hook(value)`. Raise `TypeError`, naming the adapter for `tool_name`, if that is not a dict."""
    if not isinstance(returned := hook(value), dict):
        raise TypeError(f"a function of the adapter for {tool_name!r} returned {type(returned).__name__}, not a dict")
    return returned


def validate_chains(adapters: Mapping[str, Adapter]) -> None:
    """Raise `ValueError` if following `to` through `adapters` forms a cycle or exceeds a limit."""
    graph = {name: list(adapter.targets.values()) for name, adapter in adapters.items()}
    chain_lengths: dict[str, int] = {}
    route_counts: dict[str, int] = {}
    try:
        for name in TopologicalSorter(graph).static_order():
            chain_lengths[name] = max((chain_lengths[target] + 1 for target in graph.get(name, ())), default=0)
            if chain_lengths[name] > _MAX_CHAIN_LENGTH:
                raise ValueError(f"adapters.{name}: to starts a chain of more than {_MAX_CHAIN_LENGTH} adapters")
            route_counts[name] = 1 + sum(route_counts[target] for target in graph.get(name, ()))
            if route_counts[name] > _MAX_ROUTE_COUNT:
                raise ValueError(f"adapters.{name}: to branches into more than {_MAX_ROUTE_COUNT:,} routes")
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise ValueError(f"adapters.{cycle[0]}: to forms a cycle: {' -> '.join(cycle)}") from None
