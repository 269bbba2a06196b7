"""Terminal output. Any value can contain a server's text, so none is interpreted as markup."""

import html
import json
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mcp_client_compat import Notice
from mcp_client_compat._utils.text import escape_and_truncate
from mcp_client_compat.cli.escaping import get_unescaped_stream

OUTPUT_WIDTH = 100


class CommandError(click.ClickException):
    """The command could not run. Its exit status is 2, because 1 denotes a failing finding."""

    exit_code = 2

    def __init__(self, message: str) -> None:
        super().__init__(escape_and_truncate(message, 2000))


class _StderrReporter:
    """A `Reporter` that writes to stderr. It shows a progress bar only on a terminal."""

    def log(self, message: str) -> None:
        click.echo(message, err=True)

    def log_sensitive(self, message: str) -> None:
        if sys.stderr.isatty():
            self.log(message)

    @contextmanager
    def track_progress(self, label: str, step_count: int) -> Iterator[Callable[[], None]]:
        stderr = get_unescaped_stream(sys.stderr)
        with click.progressbar(
            length=step_count, label=label, file=stderr, hidden=not stderr.isatty(), show_pos=True
        ) as progress_bar:
            yield lambda: progress_bar.update(1)


STDERR_REPORTER = _StderrReporter()


def print_line(line: str = "") -> None:
    click.echo(escape_and_truncate(line, 2000))


def print_wrapped(text: str, initial_indent: str = "", subsequent_indent: str = "") -> None:
    for line in textwrap.wrap(
        escape_and_truncate(text, 100_000),
        OUTPUT_WIDTH,
        initial_indent=initial_indent,
        subsequent_indent=subsequent_indent,
        break_on_hyphens=False,
    ):
        click.echo(line)


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2, default=str))


def _format_cell(value: object) -> str:
    if isinstance(value, list | tuple):  # Each item is printed on its own line.
        return "\n".join(map(_format_cell, value)) or "-"
    return "-" if value is None or value == "" else escape_and_truncate(str(value), 500)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell) for cell in map(_format_cell, row)))
    console = Console(width=None if sys.stdout.isatty() else OUTPUT_WIDTH, color_system=None)
    with console.capture() as captured:
        console.print(table)
    click.echo("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def escape_markdown(text: str) -> str:
    """Escape `text` so that GitHub renders it literally, without links or mentions."""
    text = html.escape(escape_and_truncate(text, 5000), quote=False)
    # An underscore inside a word, as in `get_issue`, is not emphasis and needs no escape.
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return re.sub(r"@|#(?=\d)|:(?=//)|www(?=\.)", "\\g<0>\u200b", text)  # GitHub links these even when escaped.


def format_deprecated_item(notice: Notice) -> str:
    """Return what `notice` deprecates, as `tool`, `tool(parameter)` or `tool(parameter=value)`."""
    if notice.tool is None:
        return "(the whole server)"
    if notice.parameter is None:
        return notice.tool
    if notice.value is None:
        return f"{notice.tool}({notice.parameter})"
    return f"{notice.tool}({notice.parameter}={notice.value})"


def format_sunset(notice: Notice) -> str | None:
    """Return the removal date of `notice`, or else its removal version, or else `None`."""
    if notice.sunset:
        return str(notice.sunset)
    return f"in version {notice.removed_in}" if notice.removed_in else None
