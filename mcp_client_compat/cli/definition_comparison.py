"""Render the old and the new definition of a tool side by side."""

from rich import box
from rich.table import Table
from rich.text import Text

from mcp_client_compat._migration.candidates import CandidateRoute
from mcp_client_compat._migration.operations import Operation
from mcp_client_compat._migration.parameters import Parameter
from mcp_client_compat._protocol.wire import format_value
from mcp_client_compat._utils.escaping import escape_output
from mcp_client_compat._utils.text import escape_and_truncate, format_count

_MAX_TEXT_LENGTH = 5_000
_COMPACT_DESCRIPTION_LINES = 3


def build_comparison_table(route: CandidateRoute, width: int, max_parameter_rows: int | None) -> Table:
    """Return a table, `width` columns wide, in which each old parameter is beside the one that receives its value.

    With `max_parameter_rows`, descriptions are shortened and each parameter takes one line. `None` shows everything.
    """
    is_compact = max_parameter_rows is not None
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, width=width)
    for label, operation in (("Old", route.old), ("New", route.new)):
        hint = " (read-only)" if operation.tool.definition.is_read_only else ""
        table.add_column(Text(_to_line(f"{label}: {operation.tool.name}{hint}")), ratio=1, overflow="fold")
    line_length = width // 2 - 8  # Half of the table, minus the padding and the space that word wrapping leaves.
    max_length = _COMPACT_DESCRIPTION_LINES * line_length if is_compact else _MAX_TEXT_LENGTH
    table.add_row(*(Text(_to_line(_describe_operation(side), max_length)) for side in (route.old, route.new)))
    pairs = _pair_parameters(route)
    for pair in pairs[:max_parameter_rows]:
        table.add_row(*(_format_parameter(parameter, is_compact=is_compact) for parameter in pair))
    omitted_pairs = pairs[max_parameter_rows:] if is_compact else []
    if omitted_pairs:
        counts = (sum(parameter is not None for parameter in column) for column in zip(*omitted_pairs, strict=True))
        table.add_row(*(Text(f"({format_count(count, 'more parameter')})" if count else "", "dim") for count in counts))
    return table


def _describe_operation(operation: Operation) -> str:
    """Return the description of `operation`, followed by that of its tool if the two differ.

    They differ if the tool has several operations, which an argument such as `method` selects.
    """
    prefix = f"For {operation.label}: " if operation.description != operation.tool.description else ""
    return prefix + " | ".join(dict.fromkeys([operation.description, operation.tool.description]))


def _pair_parameters(route: CandidateRoute) -> list[tuple[Parameter | None, Parameter | None]]:
    """Return the top-level parameters as `(old, new)` pairs, with `None` for a missing counterpart.

    Unmapped old parameters and new required ones come first, then changed, unchanged and new optional ones.
    """
    targets = {source.path: target for source, target in route.iter_parameter_pairs()}
    pairs: list[tuple[Parameter | None, Parameter | None]] = [
        (source, targets.get(source.path)) for source in route.old.tool.top_level_parameters.values()
    ]
    used_names = {target.path[0] for target in targets.values()} | route.new.discriminator_arguments.keys()
    pairs += [(None, target) for name, target in route.new.tool.top_level_parameters.items() if name not in used_names]

    def get_priority(pair: tuple[Parameter | None, Parameter | None]) -> int:
        source, target = pair
        if source and target:
            is_unchanged = source.path == target.path and _format_signature(source) == _format_signature(target)
            return 2 if is_unchanged else 1
        return 3 if target and not target.is_required else 0

    return sorted(pairs, key=get_priority)


def _format_parameter(parameter: Parameter | None, *, is_compact: bool) -> Text:
    if parameter is None:
        return Text("-", "dim")
    return Text.assemble(
        (_to_line(parameter.dotted_path), "bold"),
        f" ({_to_line(_format_signature(parameter))}) ",
        (_to_line(parameter.description), "dim"),
        no_wrap=is_compact,
        overflow="ellipsis" if is_compact else "fold",
    )


def _format_signature(parameter: Parameter) -> str:
    """Return whether `parameter` is required, its enum values or else its types, and its default."""
    types = "|".join(map(format_value, parameter.enum_values or sorted(parameter.types)))
    default = "" if parameter.default is None else f" = {format_value(parameter.default)}"
    return f"{'required ' if parameter.is_required else ''}{types}{default}"


def _to_line(text: str, max_length: int = _MAX_TEXT_LENGTH) -> str:
    return escape_output(escape_and_truncate(" ".join(text.split()), max_length))
