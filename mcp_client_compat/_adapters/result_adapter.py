"""The combined effect of the adapters for one name on its results and its output schema."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from mcp_client_compat._adapters.output_schema import rename_output_schema
from mcp_client_compat._adapters.result_moves import ResultMoves
from mcp_client_compat._adapters.results import rename_result, restrict_to_object, synchronize_result
from mcp_client_compat._config.adapter import Hook, run_hook
from mcp_client_compat._protocol.wire import Json, is_final_success


@dataclass(frozen=True)
class ResultStep:
    """The `result_rename` and `result` fields of the adapter under `adapter_key`, for the tool `tool_name`."""

    adapter_key: str
    tool_name: str
    rename: Mapping[str, str]
    hook: Hook | None

    @cached_property
    def moves(self) -> ResultMoves:
        return ResultMoves(self.rename)


class AdaptedResult(NamedTuple):
    """A result, and the keys of the adapters that changed it. If none did, `result` is the original object."""

    result: Json
    adapter_keys: list[str]


@dataclass(frozen=True)
class ResultAdapter:
    """Applies `steps` in order. In a chain of adapters, the first step is that of the adapter closest to the server."""

    steps: tuple[ResultStep, ...]

    @property
    def has_hooks(self) -> bool:
        return any(step.hook for step in self.steps)

    def append_steps(self, steps: Iterable[ResultStep]) -> ResultAdapter:
        """Return a copy that also applies `steps`, without the fields that it already applies for the same key."""
        rename_keys = {step.adapter_key for step in self.steps if step.rename}
        hook_keys = {step.adapter_key for step in self.steps if step.hook}
        remaining = (
            replace(
                step,
                rename={} if step.adapter_key in rename_keys else step.rename,
                hook=None if step.adapter_key in hook_keys else step.hook,
            )
            for step in steps
        )
        return ResultAdapter((*self.steps, *(step for step in remaining if step.rename or step.hook)))

    def adapt_result(self, result: Json, *, is_modern: bool) -> AdaptedResult:
        """Adapt `result`, unless it is an error, an input request or a task handle. A hook's exception propagates.

        `is_modern` is whether the protocol version allows structured content that is not an object.
        """
        adapter_keys = []
        for step in self.steps if is_final_success(result) else ():
            adapted = rename_result(result, step.moves) if step.rename else result
            if step.hook:
                adapted = synchronize_result(adapted, run_hook(step.hook, deepcopy(adapted), step.tool_name))
            if adapted is not result:
                result = adapted
                adapter_keys.append(step.adapter_key)
        return AdaptedResult(restrict_to_object(result) if adapter_keys and not is_modern else result, adapter_keys)

    def apply_renames_to_schema(self, schema: Json | None) -> Json | None:
        """Return the output `schema` after each `result_rename`, or `None` if that is unknown. Hooks are ignored."""
        for step in self.steps:
            if step.rename:
                schema = rename_output_schema(schema, step.moves)
        return schema
