"""What a caller must write in order to no longer need an adapter."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._config.adapter import ROOT_PATH
from mcp_client_compat._diff.change import Change, make_change
from mcp_client_compat._diff.definitions import mark_adapted
from mcp_client_compat._schema.traversal import ParameterPath


def describe_adapter(adapter: ResolvedAdapter) -> list[Change]:
    """Return an `adapter-needed` change for each old name or value that `adapter` translates.

    The advice derives from the adapter alone, so it does not depend on which definitions the lock has.
    """
    advice = dict.fromkeys(item for case in adapter.routing_cases for item in _iter_advice(case))
    return [mark_adapted(make_change(adapter.name, "adapter-needed", path, text)) for path, text in advice]


def _iter_advice(adapter: ResolvedAdapter) -> Iterator[tuple[str, str]]:
    """Yield the dotted path of each argument or field to edit in the caller's code, and the instruction for the edit.

    The path is "" if the instruction applies to the whole call.
    """
    # First the call as a whole, then the arguments that each link of the chain changes, then the result.
    arguments = _format_arguments(adapter.target_fixed_arguments)
    if adapter.is_redirect:
        conditions = " and ".join(
            f"{'.'.join(path)} = {min(filter(None, values), default=None)!r}"
            for path, values in adapter.conditions.items()
        )
        call = f"Call '{adapter.target}'{f' with {arguments}' if arguments else ''} instead"
        yield "", f"{call} if {conditions}" if conditions else call
    elif arguments:
        yield "", f"Pass {arguments}"
    for link in adapter.chain:
        if link.defaults:
            yield "", f"Pass {_format_arguments(link.defaults)} where it is omitted"
        for old_path in link.rename:
            later_links = adapter.chain[adapter.chain.index(link) :]
            new_path = reduce(lambda path, later_link: later_link.rename_path(path), later_links, old_path)
            yield ".".join(old_path), f"Write '{'.'.join(new_path)}' instead of '{'.'.join(old_path)}'"
        yield from ((".".join(path), f"Remove '{'.'.join(path)}'") for path in link.drop)
        old_paths = {new: old for old, new in link.rename.items()}
        for path, values in link.values.items():
            old_name = ".".join(old_paths.get(path, path))
            replacements = ", ".join(f"{new!r} instead of {old!r}" for old, new in values.items())
            yield old_name, f"For '{old_name}', write {replacements or 'a value of the new type'}"
    for step in adapter.result_adapter.steps:
        for old, new in step.rename.items():
            old_label, new_label = ("the whole result" if path == ROOT_PATH else f"'{path}'" for path in (old, new))
            yield (
                "" if old == ROOT_PATH else old,
                f"Once the result has the new shape, read {new_label} instead of {old_label}",
            )


def _format_arguments(arguments: Mapping[ParameterPath, Any]) -> str:
    return " and ".join(f"{'.'.join(path)} = {value!r}" for path, value in arguments.items())
