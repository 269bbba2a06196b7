"""A candidate is one possible adapter for one tool, with its reasons and blockers.

A reason supports the candidate. A blocker prevents it from taking effect without a person's review. An adapter table is
the adapter as the user writes it: the TOML table `[adapters.TOOL]`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from mcp_client_compat._adapters.mappings import apply_renames
from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._config.adapter import Adapter
from mcp_client_compat._migration.activation import find_activation_blockers
from mcp_client_compat._migration.arguments import Renames, diff_defaults, match_enum_values
from mcp_client_compat._migration.operations import Operation
from mcp_client_compat._migration.parameters import Parameter
from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._schema.branches import StepLimit
from mcp_client_compat._schema.comparison import find_incompatibilities
from mcp_client_compat._schema.lookup import get_schema_at, parse_path

NO_ADAPTER_BLOCKER = "No adapter table covers this change."


@dataclass(frozen=True, eq=False)
class CandidateRoute:
    """The mapping of the calls of one `old` operation to a `new` one."""

    old: Operation
    new: Operation
    renames: Renames

    def iter_parameter_pairs(self) -> Iterator[tuple[Parameter, Parameter]]:
        """Yield each old parameter with the declared parameter that receives its value."""
        paths = {source.path: path for source, path in self.renames.items()}
        fixed_names = self.new.discriminator_arguments.keys()
        for source in self.old.tool.parameters.values():
            target = self.new.tool.parameters.get(apply_renames(source.path, paths))
            if target and target.path[0] not in fixed_names and source.path[0] not in self.old.discriminator_arguments:
                yield source, target

    def find_removed_names(self) -> set[str]:
        """Return the top-level old parameters that `new` has no equivalent of."""
        moved_names = {source.path[0] for source in self.renames}
        old_names = self.old.tool.definition.parameter_names - self.old.discriminator_arguments.keys()
        return set(old_names - moved_names - self.new.tool.definition.parameter_names)


@dataclass(frozen=True, eq=False)
class Candidate:
    """One possible adapter for a tool. It has several `routes` if the tool was split by a discriminator."""

    routes: Sequence[CandidateRoute]
    successor_reasons: list[str] = field(default_factory=list)
    successor_blockers: list[str] = field(default_factory=list)
    """Why the target is not clearly the successor.

    These blockers are waived if the sample calls pass with this candidate and with no other.
    """
    is_likely: bool = True
    """Whether the target is at least likely to be the successor, and not merely plausible."""
    repeated_renames: Mapping[tuple[str, str], int] = frozendict()
    """Maps each (old, new) pair of parameter names that was renamed in several tools to the number of those tools."""

    @property
    def targets(self) -> list[str]:
        """The names of the tools that the adapter calls."""
        return list(dict.fromkeys(route.new.tool.name for route in self.routes))

    @property
    def is_active(self) -> bool:
        """Whether the adapter may take effect without review."""
        return not self.successor_blockers and not self.compatibility_blockers

    @property
    def reasons(self) -> list[str]:
        """The evidence for the target and for each rename."""
        reasons = list(self.successor_reasons)
        for route in self.routes:
            for source, path in route.renames.items():
                count = self.repeated_renames.get((source.path[-1], path[-1]))
                suffix = f", as in {count} tools" if count else ""
                reasons.append(f"{source} is matched to '{'.'.join(path)}'{suffix}.")
        return list(dict.fromkeys(reasons))

    @cached_property
    def compatibility_blockers(self) -> list[str]:
        """Why a valid call could fail, lose an argument or change its meaning, even if the target is the successor."""
        blockers = [
            blocker
            for route, adapter in zip(self.routes, self.resolved_adapters, strict=True)
            for blocker in find_activation_blockers(route.old, route.new, adapter, self.repeated_renames)
        ]
        return list(dict.fromkeys(blockers)) or ([] if self.adapter_table else [NO_ADAPTER_BLOCKER])

    @cached_property
    def adapter_table(self) -> Json:
        """The tool's entry for the `adapters` setting.

        It is empty only if the tool is still listed and no adapter field applies to its change.
        """
        old, new = self.routes[0].old, self.routes[0].new
        fields: Json = {
            "to": new.tool.name if new.tool.name != old.tool.name else None,
            "set": new.discriminator_arguments,
        }
        if old.discriminator_values:
            targets = {route.old.label: route.new.tool.name for route in self.routes}
            fields = {"discriminator": old.discriminator_values[0].parameter_name, "to": targets}
        # A removed parameter always causes a blocker, so the user reviews each `drop`. Without `drop`, the accepted
        # adapter would refuse every call that passes the parameter.
        removed_names = {name for route in self.routes for name in route.find_removed_names()}
        fields |= self._argument_fields | {"drop": sorted(removed_names)}
        return {key: value for key, value in fields.items() if value}

    @cached_property
    def resolved_adapters(self) -> list[ResolvedAdapter]:
        """The resolved adapter of each route. Each omits `drop`, so that every lost argument causes a blocker."""
        return [self._resolve_adapter(route) for route in self.routes]

    def _resolve_adapter(self, route: CandidateRoute) -> ResolvedAdapter:
        old, new = route.old.tool, route.new.tool
        fields: Json = {"to": new.name if new.name != old.name else None, "set": route.new.discriminator_arguments}
        fields |= self._argument_fields
        resolve = partial(ResolvedAdapter.from_adapters, old.name, new.name, new.schema, route.old.input_schema)
        resolved = resolve({old.name: Adapter.model_construct(**fields)})
        # If no field is in effect, the calls are unchanged, as with an adapter that has no fields.
        resolved = resolved or resolve({old.name: Adapter.model_construct()})
        assert resolved is not None
        return resolved

    @cached_property
    def _argument_fields(self) -> Json:
        """The `rename`, `values` and `defaults` fields of the adapter, combined over all routes."""
        rename: Json = {}
        values: Json = {}
        defaults: Json = {}
        for route in self.routes:
            rename |= {source.dotted_path: ".".join(path) for source, path in route.renames.items()}
            for source, target in route.iter_parameter_pairs():
                if mapping := match_enum_values(source, target):
                    values[source.dotted_path] = mapping
                if source.default is not None and diff_defaults(source, target):
                    defaults[source.dotted_path] = source.default
            # An argument that moves into an object without declared properties has no default there. Keep the old one.
            nested = (source for source, path in route.renames.items() if path not in route.new.tool.parameters)
            defaults |= {source.dotted_path: source.default for source in nested if source.default is not None}
        old, new = self.routes[0].old.tool, self.routes[0].new.tool
        if old.name == new.name and not rename and not values:
            values = {path: {} for path in _find_retyped_paths(old.schema, new.schema)}
        return {"rename": rename, "values": values, "defaults": defaults}


def _find_retyped_paths(old_schema: Json, new_schema: Json) -> Iterator[str]:
    """Yield the dotted path of each parameter whose type changed.

    The caller gives each path an empty `values` mapping, which makes the adapter convert only the argument's type.
    """
    for incompatibility in find_incompatibilities(old_schema, new_schema, StepLimit(), ["type"]):
        path = ".".join(incompatibility.path)
        if incompatibility.kind == "type" and get_schema_at(new_schema, parse_path(old_schema, path)) is not None:
            yield path
