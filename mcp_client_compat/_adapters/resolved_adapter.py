"""The combined effect of the adapters for one name on the tool that the server currently lists.

A redirect is an adapter with `to`. In a chain, the tool in `to` has an adapter too, and each adapter is a link.

A split tool is one whose `to` has a target for each value of a discriminator argument. It has one routing case per
target, and each case is a `ResolvedAdapter`. "Branch" always means a branch of a schema's union.

An adapter key is the key of an adapter in the `adapters` setting: a tool name or a glob.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from pydantic_core import to_jsonable_python

from mcp_client_compat._adapters.coercion import TypeCoercer
from mcp_client_compat._adapters.mappings import (
    AdapterMappings,
    RenameTree,
    apply_renames,
    find_defaults,
    find_map_value_schema,
    find_parameter_schema,
    get_required_names,
    iter_objects_at,
    map_value,
    pop_value,
)
from mcp_client_compat._adapters.result_adapter import ResultAdapter, ResultStep
from mcp_client_compat._config.adapter import Adapter, Hook, run_hook
from mcp_client_compat._exceptions import CallRefused
from mcp_client_compat._protocol.wire import Json, as_object, format_value
from mcp_client_compat._schema.branches import Branch
from mcp_client_compat._schema.lookup import accepts_value, collect_schemas_at, flatten_schema_or_any, get_schema_at
from mcp_client_compat._schema.traversal import ParameterPath, get_properties
from mcp_client_compat._utils.text import escape_and_truncate

type Conditions = Mapping[ParameterPath, frozenset[str | None]]
"""For each discriminator, the values that select a routing case, formatted as text. `None` is an omitted argument."""


class AdaptedArguments(NamedTuple):
    """The result of `ResolvedAdapter.adapt_arguments`."""

    arguments: Json
    conflicts: list[tuple[str, str | None]]
    """Pairs of a discarded argument and the argument that overrode it. The second is `None` if `Adapter.set` did."""


@dataclass(frozen=True, eq=False)
class ResolvedAdapter:
    """The `Adapter` fields that are in effect. `fixed_arguments` is `Adapter.set`.

    The keys of `rename` and `conditions` are paths in the old schema. The other mappings have paths in the new schema.
    """

    name: str
    """The name that the agent calls."""
    target: str
    """The listed tool that receives the call, at the end of any chain."""
    schema: Json
    """The input schema of `next_adapter` if there is one, otherwise of the target."""
    old_schema: Json | None
    """The input schema that the agent was built against, if the lockfile has it."""
    adapter_keys: tuple[str, ...]
    """The keys of the adapters that apply to every call.

    An adapter with only `result_rename` is not included, because each result determines whether it applies.
    """
    is_redirect: bool
    rename: Mapping[ParameterPath, ParameterPath]
    fixed_arguments: Mapping[ParameterPath, Any]
    drop: tuple[ParameterPath, ...]
    values: Mapping[ParameterPath, Mapping[str, Any]]
    defaults: Mapping[ParameterPath, Any]
    argument_hooks: Mapping[str, Hook]
    """The `arguments` functions by adapter key, in order of application."""
    result_adapter: ResultAdapter
    """The result steps of the whole chain."""
    next_adapter: ResolvedAdapter | None = None
    """The next link of a chain, which receives the adapted call."""
    target_definition: Json | None = None
    """The definition of the target of a redirect that was resolved against a listing."""
    discriminator: ParameterPath | None = None
    """The path of the argument whose value selects this routing case. It is removed from the call."""
    conditions: Conditions = frozendict()
    """The discriminator values of the calls that this routing case takes. Empty if it takes every call."""
    preceding_cases: tuple[ResolvedAdapter, ...] = ()
    """The other routing cases of a split tool, which take precedence over this one."""

    @classmethod
    def from_adapters(
        cls,
        name: str,
        target: str,
        schema: Json,
        old_schema: Json | None,
        adapters: Mapping[str, Adapter],
        next_adapter: ResolvedAdapter | None = None,
    ) -> Self | None:
        """Merge `adapters`, with later ones taking precedence. Return `None` if none can take effect for `schema`."""
        mappings = {
            key: AdapterMappings.from_adapter(adapter, schema, old_schema, is_chained=next_adapter is not None)
            for key, adapter in adapters.items()
        }
        active = {key: adapter for key, adapter in adapters.items() if _is_in_effect(adapter, mappings[key])}
        steps = [
            ResultStep(key, name, adapter.result_rename, adapter.result if key in active else None)
            for key, adapter in adapters.items()
            if adapter.result_rename or (key in active and adapter.result)
        ]
        if not active and not steps:
            return None
        # A glob can match several links of a chain. Its hooks and `result_rename` apply only at the last such link,
        # where arguments and results have the same names as in a direct call to the target.
        later_hook_keys = {key for link in next_adapter.chain for key in link.argument_hooks} if next_adapter else set()
        argument_hooks = {
            key: adapter.arguments
            for key, adapter in active.items()
            if adapter.arguments and key not in later_hook_keys
        }
        merged = AdapterMappings.merge([mappings[key] for key in active])
        return cls(
            name,
            target,
            schema,
            old_schema,
            (*(next_adapter.adapter_keys if next_adapter else ()), *active),
            is_redirect=any(adapter.to for adapter in active.values()),
            rename=merged.rename,
            fixed_arguments=merged.fixed,
            drop=tuple(merged.drop),
            values=merged.values,
            defaults=merged.defaults,
            argument_hooks=argument_hooks,
            result_adapter=next_adapter.result_adapter.append_steps(steps)
            if next_adapter
            else ResultAdapter(tuple(steps)),
            next_adapter=next_adapter,
        )

    @classmethod
    def create_identity(cls, name: str, schema: Json, old_schema: Json | None) -> Self:
        """Return an adapter that leaves the calls of the listed tool `name` unchanged."""
        return cls(
            name,
            name,
            schema,
            old_schema,
            (),
            is_redirect=False,
            rename={},
            fixed_arguments={},
            drop=(),
            values={},
            defaults={},
            argument_hooks={},
            result_adapter=ResultAdapter(()),
        )

    @cached_property
    def routing_cases(self) -> tuple[ResolvedAdapter, ...]:
        """The adapter for each discriminator value of a split tool, in order of precedence. Otherwise only `self`."""
        return (*self.preceding_cases, replace(self, preceding_cases=())) if self.preceding_cases else (self,)

    @cached_property
    def chain(self) -> tuple[ResolvedAdapter, ...]:
        """This adapter and each later link, in the order in which they adapt a call."""
        return (self, *self.next_adapter.chain) if self.next_adapter else (self,)

    @property
    def reached_names(self) -> list[str]:
        """The tools that a call passes through after `name`, ending with the target."""
        return [*(adapter.name for adapter in self.chain[1:]), self.target]

    @property
    def target_fixed_arguments(self) -> dict[ParameterPath, Any]:
        """The fixed arguments of the whole chain, as the target receives them."""
        fixed: dict[ParameterPath, Any] = {}
        for adapter in self.chain:
            renamed = {adapter.rename_path(path): value for path, value in fixed.items() if not adapter.discards(path)}
            fixed = {path: adapter.map_value(path, value) for path, value in renamed.items()} | dict(
                adapter.fixed_arguments
            )
        return fixed

    def select_routing_case(self, arguments: Json) -> ResolvedAdapter:
        """Return the routing case for a call with `arguments`. Raises `CallRefused` if a split tool has none for it."""
        if not (self.conditions or self.preceding_cases):
            return self
        # A chain of splits has several discriminators. Each one in turn narrows down the cases.
        cases = self.routing_cases
        for path in dict.fromkeys(path for case in self.routing_cases for path in case.conditions):
            value = _get_discriminator_value(arguments, path)
            matching = tuple(case for case in cases if path not in case.conditions or value in case.conditions[path])
            if not matching:
                routed_values = sorted({text for case in cases for text in case.conditions[path] if text})
                message = f"the adapter for {self.name!r} has no listed tool for {'.'.join(path)} = {value!r}"
                raise CallRefused(escape_and_truncate(f"{message}; expected one of {', '.join(routed_values)}", 500))
            cases = matching
        return cases[0]

    def discards(self, old_path: ParameterPath) -> bool:
        """Return whether the chain deliberately removes or overrides the argument at `old_path`."""
        path = self.rename_path(old_path)
        if old_path == self.discriminator or any(
            path[: len(prefix)] == prefix for prefix in (*self.drop, *self.fixed_arguments)
        ):
            return True
        return self.next_adapter is not None and self.next_adapter.discards(path)

    @cached_property
    def flattened_paths(self) -> list[ParameterPath]:
        """The paths of the object parameters that no longer exist because `rename` moved their properties out.

        An example is `options` if `options.limit` is renamed to `limit`. The innermost paths come first.
        """
        parents = {old[:length] for old in self.rename for length in range(1, len(old))}
        removed = (path for path in parents if find_parameter_schema(self.schema, self.rename_path(path)) is None)
        return sorted(removed, key=len, reverse=True)

    @cached_property
    def null_default_names(self) -> frozenset[str]:
        """The top-level parameters whose old default was null, and that are still optional but now reject null.

        Passing null for one meant the same as omitting it, so the adapter omits it. The set is empty without a lock.
        """
        old_schema = self.old_schema or {}
        paths = {name: self.rename_path((name,)) for name in get_properties(old_schema, old_schema)}
        return frozenset(
            name
            for name, path in paths.items()
            if find_defaults(old_schema, (name,)) == [None]
            and (schema := get_schema_at(self.schema, path)) is not None
            and not accepts_value(flatten_schema_or_any(schema, self.schema), None)
            and path[-1] not in get_required_names(self.schema, path[:-1])
        )

    @cached_property
    def rename_tree(self) -> RenameTree:
        return RenameTree.from_renames(self.rename)

    @cached_property
    def coercer(self) -> TypeCoercer:
        return TypeCoercer(self.schema)

    @cached_property
    def refusal_reason(self) -> str | None:
        """Why all calls must be refused: the target of a redirect does not accept one of the fixed arguments.

        Without that argument, the call could run any operation of the target.
        """
        if not self.is_redirect:
            return None
        for path, value in self.fixed_arguments.items():
            if not self._accepts_fixed(path, value):
                assignment = f"{'.'.join(path)} = {value!r}"
                return f"the adapter for {self.name!r} sets {assignment}, which {self.target!r} does not take"
        return self.next_adapter.refusal_reason if self.next_adapter else None

    def _accepts_fixed(self, path: ParameterPath, value: object) -> bool:
        schema = find_parameter_schema(self.schema, path)
        if schema is None:
            return self._is_consumed_later(path)
        branches = _collect_schema_branches(self.schema, path) or flatten_schema_or_any(schema, self.schema)
        return accepts_value(branches, self.coercer.coerce(value, schema))

    def _is_consumed_later(self, path: ParameterPath) -> bool:
        """Return whether a later adapter in the chain passes on or discards the argument at `path`, or has a hook."""
        if (adapter := self.next_adapter) is None:
            return False
        is_new_name = get_schema_at(adapter.schema, path) is not None
        return is_new_name or adapter.discards(path) or any(link.argument_hooks for link in adapter.chain)

    def adapt_arguments(self, arguments: Json) -> AdaptedArguments:
        """Return a copy of `arguments` for the target. For a split tool, call this on the selected case.

        Raises `CallRefused` if an argument would be lost. An exception from a hook propagates.
        """
        if self.refusal_reason:
            raise CallRefused(self.refusal_reason)
        arguments = to_jsonable_python(arguments, exclude_none=True)  # A copy, serialized as the SDK does.
        conflicts: list[tuple[str, str | None]] = [*self._move_arguments(arguments)]
        self._map_arguments(arguments)
        for hook in self.argument_hooks.values():
            arguments = run_hook(hook, arguments, self.name)
        for path in self.drop:
            for parent in iter_objects_at(arguments, path[:-1]):
                parent.pop(path[-1], None)
        for path, value in self.fixed_arguments.items():
            if _set_fixed_argument(arguments, path, value):
                conflicts.append((".".join(path), None))
        if self.conditions:  # A model may pass null for the parameters of the other routing cases.
            declared = self._top_level_properties
            arguments = {name: value for name, value in arguments.items() if value is not None or name in declared}
        arguments = self.coercer.coerce(arguments, self.schema)
        if self.is_redirect:
            self._reject_undeclared_arguments(arguments)
        if self.next_adapter:
            arguments, later_conflicts = self.next_adapter.adapt_arguments(arguments)
            conflicts += later_conflicts
        return AdaptedArguments(arguments, conflicts)

    def _move_arguments(self, arguments: Json) -> list[tuple[str, str]]:
        """Remove the discriminator, default nulls and empty wrappers, then apply `rename` and return its conflicts."""
        for name in [name for name, value in arguments.items() if value is None and name in self.null_default_names]:
            del arguments[name]
        if self.discriminator:
            pop_value(arguments, self.discriminator)
        for path in self.flattened_paths:
            for parent in iter_objects_at(arguments, path[:-1]):
                if parent.get(path[-1]) in (None, {}):
                    parent.pop(path[-1], None)
        return self.rename_tree.apply(arguments) if self.rename else []

    def _map_arguments(self, arguments: Json) -> None:
        """Apply `defaults` and then `values` to `arguments`, because `defaults` holds old values."""
        for path, value in self.defaults.items():
            self._set_default(arguments, path, value)
        for path in self.values:
            for parent in iter_objects_at(arguments, path[:-1]):
                if path[-1] in parent:
                    parent[path[-1]] = self.map_value(path, parent[path[-1]])

    def _set_default(self, arguments: Json, path: ParameterPath, value: object) -> None:
        """Set `value` wherever `path` is omitted, creating each missing parent that is in `_creatable_parents`."""
        for length in range(1, len(path)):
            if path[:length] in self._creatable_parents:
                for parent in iter_objects_at(arguments, path[: length - 1]):
                    parent.setdefault(path[length - 1], {})
        for parent in iter_objects_at(arguments, path[:-1]):
            parent.setdefault(path[-1], deepcopy(value))

    @cached_property
    def _creatable_parents(self) -> set[ParameterPath]:
        """The paths of the objects whose required properties are all supplied by `defaults` or `fixed_arguments`."""
        supplied = {
            path[:length] for path in (*self.defaults, *self.fixed_arguments) for length in range(1, len(path) + 1)
        }
        return {
            path
            for path in supplied
            if all((*path, name) in supplied for name in get_required_names(self.schema, path))
            and accepts_value(flatten_schema_or_any(find_parameter_schema(self.schema, path), self.schema), {})
        }

    def _reject_undeclared_arguments(self, arguments: Json) -> None:
        for path in self._find_undeclared_arguments(arguments, self.schema, self.old_schema, ()):
            if not self._is_consumed_later(path):
                raise CallRefused(
                    f"{self.target!r} does not take {'.'.join(path)!r}; "
                    f"add it to rename or drop in the adapter for {self.name!r}"
                )

    def rename_path(self, path: ParameterPath) -> ParameterPath:
        return apply_renames(path, self.rename)

    def map_value(self, path: ParameterPath, value: Any) -> Any:
        """Return the new value for `value` of the parameter at `path`. A list is mapped item by item."""
        return map_value(self.values.get(path, {}), value)

    def _find_undeclared_arguments(
        self, value: object, schema: object, old_subschema: object, path: ParameterPath
    ) -> Iterator[ParameterPath]:
        """Yield the path of each argument in `value` that the old tool accepted and `schema` lacks.

        Most servers ignore unknown arguments, so a redirect would otherwise lose the argument silently.
        """
        declared = self._get_properties(schema)
        for parent in iter_objects_at(value, ()):
            for name, item in parent.items():
                if name not in declared:
                    is_known = (*path, name) in self.rename.values() or self._was_declared(name, old_subschema, path)
                    if is_known and not self._is_map_key((*path, name)):
                        yield (*path, name)
                elif isinstance(item, dict | list):
                    old_properties = get_properties(old_subschema, self.old_schema) if self.old_schema else {}
                    item_schema = {"anyOf": collect_schemas_at(self.schema, (*path, name))}
                    yield from self._find_undeclared_arguments(
                        item, item_schema, old_properties.get(name), (*path, name)
                    )

    def _was_declared(self, name: str, old_subschema: object, path: ParameterPath) -> bool:
        """Return whether the old tool declared the argument `name` in `old_subschema`, the object at `path`.

        Without a lockfile, every top-level argument counts as declared, and no nested one does.
        """
        return name in get_properties(old_subschema, self.old_schema) if self.old_schema else not path

    def _is_map_key(self, path: ParameterPath) -> bool:
        return find_map_value_schema(self.schema, path) is not None

    def _get_properties(self, schema: object) -> Json:
        return self._top_level_properties if schema is self.schema else get_properties(schema, self.schema)

    @cached_property
    def _top_level_properties(self) -> Json:
        return get_properties(self.schema, self.schema)


def _is_in_effect(adapter: Adapter, mappings: AdapterMappings) -> bool:
    """Return whether `adapter` applies to every call. `mappings` are those of its fields that the listed tool needs."""
    if adapter.to or adapter.has_argument_mappings:
        return bool(adapter.to or any(mappings))
    # Hooks alone always apply. `result_rename` alone does not, because each result determines whether it is needed.
    return bool(adapter.arguments or adapter.result or not adapter.result_rename)


def _get_discriminator_value(arguments: Json, path: ParameterPath) -> str | None:
    """Return the argument at `path` formatted as a key of `to`, or `None` if it is omitted or null."""
    value = to_jsonable_python(arguments.get(path[0]))
    for name in path[1:]:
        value = as_object(value).get(name)
    return None if value is None else format_value(value)


def _collect_schema_branches(root: Json, path: ParameterPath) -> list[Branch]:
    """Return the schema branches of the parameter at `path` from every union branch of its parent.

    A discriminator is often declared once in each branch of a union, each time with one value.
    """
    return [branch for schema in collect_schemas_at(root, path) for branch in flatten_schema_or_any(schema, root)]


def _set_fixed_argument(arguments: Json, path: ParameterPath, value: object) -> bool:
    """Set `value` at `path` in `arguments`, and return whether it replaced a different value."""
    if len(path) > 1:
        if not isinstance(arguments.get(path[0]), dict | list):
            arguments[path[0]] = {}
        replaced = [_set_fixed_argument(parent, path[1:], value) for parent in iter_objects_at(arguments, path[:1])]
        return any(replaced)
    is_replaced = arguments.get(path[0], value) != value
    arguments[path[0]] = deepcopy(value) if isinstance(value, dict | list) else value
    return bool(is_replaced)
