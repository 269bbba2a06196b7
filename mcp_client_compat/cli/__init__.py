"""The `mcp-client-compat` command."""

import logging
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from mcp_client_compat import CompatError
from mcp_client_compat._telemetry.log import LOGGER_NAME
from mcp_client_compat.cli.commands.check import check
from mcp_client_compat.cli.commands.diff import diff
from mcp_client_compat.cli.commands.eval import evaluate
from mcp_client_compat.cli.commands.inspect import inspect
from mcp_client_compat.cli.commands.lock import lock
from mcp_client_compat.cli.commands.migrate import migrate
from mcp_client_compat.cli.commands.proxy import proxy
from mcp_client_compat.cli.commands.report import report
from mcp_client_compat.cli.commands.upgrade import upgrade
from mcp_client_compat.cli.escaping import escape_standard_streams
from mcp_client_compat.cli.output import CommandError


class _CommandGroup(click.Group):
    """Applies output escaping and error translation to every command."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        with escape_standard_streams():
            # On Windows click would expand globs and variables, even in the arguments of a server's command.
            return super().main(*args, windows_expand_args=False, **kwargs)

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _translate_errors():  # Parsing prints --help, so it can raise a write error.
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        logger = logging.getLogger(LOGGER_NAME)
        level = logger.level
        logger.setLevel(logging.CRITICAL)  # Each command prints the relevant events in its own format.
        try:
            with _translate_errors():
                return super().invoke(ctx)
        finally:
            logger.setLevel(level)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Exit with 2 on an error and with 130 on an interrupt.

    Python and click would exit with 1 on a crash, a closed pipe or an interrupt, but 1 denotes a failing finding.
    """
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except click.UsageError, click.exceptions.Exit, CommandError:
        raise
    except KeyboardInterrupt:
        raise click.exceptions.Exit(128 + signal.SIGINT) from None
    except (CompatError, click.ClickException) as error:
        raise CommandError(str(error)) from None
    except OSError as error:
        with suppress(OSError):  # Otherwise the flush at interpreter exit fails again and changes the exit status.
            sys.stdout.close()
        raise CommandError(f"{error.filename or 'cannot write the output'}: {error.strerror or error}") from None
    except Exception:
        traceback.print_exc()
        raise CommandError("internal error in mcp-client-compat") from None


@click.group(
    cls=_CommandGroup,
    commands=[inspect, proxy, lock, check, diff, migrate, upgrade, evaluate, report],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="mcp-client-compat")
def main() -> None:
    """Manage versions, deprecations and breaking changes in MCP tools.

    Every command exits with 2 if it could not run. `check` and `diff` exit with 1 on failing findings.
    """
