"""`migrate --interactive`: choose an adapter for each undecided tool, with one key each."""

import linecache
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from mcp_client_compat._tooling.adapter_drafts import ToolDraft
from mcp_client_compat._tooling.adapter_toml import format_fields
from mcp_client_compat._utils.escaping import escape_output
from mcp_client_compat._utils.text import escape_and_truncate, format_count
from mcp_client_compat.cli.definition_comparison import build_comparison_table
from mcp_client_compat.cli.escaping import get_unescaped_stream

_MAX_COMPACT_ITEMS = 3
"""The number of issues, and of source lines, that are shown until the user asks for details."""
_MIN_PARAMETER_ROWS = 2
_RESERVED_LINES = 3
"""The terminal lines kept free for the previous tool's outcome, a blank line and the cursor."""


def review_drafts(
    drafts: Sequence[ToolDraft],
    save_drafts: Callable[[Sequence[ToolDraft]], object],
    settings_path: Path,
) -> None:
    """Save the active `drafts`, then ask about each other draft that has candidates. Each choice is saved at once."""
    console = Console(file=get_unescaped_stream(sys.stdout), highlight=False)
    if active_drafts := [draft for draft in drafts if draft.is_active]:
        save_drafts(active_drafts)
    undecided = [draft for draft in drafts if draft.candidates and not draft.is_active]
    undecided.sort(key=lambda draft: not draft.locations)
    accepted_count = 0
    try:
        for number, draft in enumerate(undecided, 1):
            screen = _ReviewScreen(console, draft, f"[{number}/{len(undecided)}]")
            if (index := screen.prompt_for_candidate()) is not None:
                save_drafts([replace(draft, accepted_index=index)])
                accepted_count += 1
            action = "Skipped" if index is None else f"Wrote candidate {index + 1} for"
            console.print(_to_text(f"{action} {draft.tool}."), end="\n\n")
    except KeyboardInterrupt, EOFError:
        console.print("Stopped.")
    for draft in drafts:
        if not draft.candidates:
            console.print(_to_text(f"{draft.tool}: {' '.join(draft.notes)}"))
    written = f"{format_count(len(active_drafts), 'active adapter')} and {accepted_count} that you accepted"
    remaining_count = len(undecided) - accepted_count
    suffix = f" Run the command again to review the other {remaining_count}." if remaining_count else ""
    console.print(_to_text(f"Wrote {written} to {settings_path}.{suffix}"))


@dataclass
class _ReviewScreen:
    """The prompt for one draft. It shows the definition and the reasons of the candidate at `shown_index`."""

    console: Console
    draft: ToolDraft
    progress_label: str
    shown_index: int = 0

    def prompt_for_candidate(self) -> int | None:
        """Return the index of the accepted candidate, or `None` to skip. Raise `EOFError` if the user quits."""
        count = len(self.draft.candidates)
        indexes_by_key = {str(index + 1): index for index in range(count)}
        self._print_screen(is_detailed=False)
        while True:
            match key := click.getchar().lower():
                case "s":
                    return None
                case "q" | "":  # An empty read means that the terminal was closed.
                    raise EOFError
                case "n" | "\t" if count > 1:
                    self.shown_index = (self.shown_index + 1) % count
                    self._print_screen(is_detailed=False)
                case "d":
                    self._print_screen(is_detailed=True)
                case _ if key in indexes_by_key:
                    return indexes_by_key[key]

    def _print_screen(self, *, is_detailed: bool) -> None:
        """Print the draft. Unless `is_detailed`, parameters are omitted as needed to fit the terminal's height."""
        server_prefix = f"{self.draft.server}: " if self.draft.key_path[0] == "servers" else ""
        heading = _to_text(f"{self.progress_label} {server_prefix}{self.draft.tool}", "bold reverse")
        footer = list(self._iter_footer(None if is_detailed else _MAX_COMPACT_ITEMS))
        routes = self.draft.candidates[self.shown_index].call_mapping.routes
        width = self.console.width
        row_count = None
        if not is_detailed:
            routes = routes[:1]
            fixed_parts = [heading, build_comparison_table(routes[0], width, 0), *footer]
            used_height = sum(len(self.console.render_lines(part)) for part in fixed_parts)
            row_count = max(self.console.height - used_height - _RESERVED_LINES, _MIN_PARAMETER_ROWS)
        for part in (heading, *(build_comparison_table(route, width, row_count) for route in routes), *footer):
            self.console.print(Group(part))  # A bare `Text` would lose its wrapping options.

    def _iter_footer(self, limit: int | None) -> Iterator[RenderableType]:
        """Yield the source lines, the candidates and the keys. `limit` is the maximum length of each list."""
        yield Text()
        source_lines = [
            f"{item}: {linecache.getline(item.file, item.line).strip()}" for item in self.draft.locations or ()
        ]
        for line in _truncate(source_lines, limit):
            yield _to_text(line, "cyan", is_single_line=True)
        if self.draft.locations == []:
            yield _to_text("No scanned line uses this tool.", "dim")
        yield from (_to_text(note, "dim") for note in self.draft.notes)
        for index, candidate in enumerate(self.draft.candidates):
            is_shown = index == self.shown_index
            fields = ", ".join(format_fields(candidate.adapter_table))
            marker = f"{'>' if is_shown else ' '} {index + 1}"
            yield _format_item(marker, fields, "bold" if is_shown else "", is_single_line=bool(limit) and not is_shown)
            if is_shown or limit is None:
                yield _format_item("    +", " ".join(candidate.supporting_reasons), "green")
                for issue in _truncate(candidate.review_issues, limit):
                    yield _format_item("    !", issue, "yellow")
        count = len(self.draft.candidates)
        accept_keys = f"[1-{count}] accept  [n] next candidate" if count > 1 else "[1] accept"
        yield _to_text(f"{accept_keys}  [d] details  [s] skip  [q] quit", "bold")


def _format_item(marker: str, text: str, style: str, *, is_single_line: bool = False) -> Table:
    """Return `text` after `marker`, with a hanging indent."""
    grid = Table.grid(Column(no_wrap=True), Column(ratio=1), padding=(0, 1), expand=True)
    grid.add_row(Text(marker, style), _to_text(text, style, is_single_line=is_single_line))
    return grid


def _truncate(lines: list[str], limit: int | None) -> list[str]:
    if limit is None or len(lines) <= limit:
        return lines
    return [*lines[: limit - 1], f"({len(lines) - limit + 1} more; press d)"]


def _to_text(text: str, style: str = "", *, is_single_line: bool = False) -> Text:
    """Return `text`, which may come from a server, without markup or control characters."""
    escaped = escape_output(escape_and_truncate(text, 2000))
    return Text(escaped, style, no_wrap=is_single_line, overflow="ellipsis" if is_single_line else "fold")
