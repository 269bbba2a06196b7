"""`mcp-client-compat proxy`."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr
from datetime import UTC, datetime
from functools import partial
from typing import Any, TextIO

import click

from mcp_client_compat import ConfigError, ConnectionFailed, Event
from mcp_client_compat._tooling.runner import run_until_signal
from mcp_client_compat._tooling.servers import DEFAULT_SETTINGS_PATH, resolve_servers
from mcp_client_compat._utils.background_writer import BackgroundWriter
from mcp_client_compat._utils.escaping import escape_output
from mcp_client_compat.cli.options import add_server_arguments
from mcp_client_compat.cli.output import CommandError

# These import the SDK, which `--help` must not. The proxy requires mcp 2, which `resolve_servers` verifies first.
lazy from mcp_client_compat._compat import Compat
lazy from mcp_client_compat._frontends.proxy import serve_stdio
lazy from mcp_client_compat._upstream.endpoint import attach_stderr_handler

_LOG_FLUSH_TIMEOUT_SECONDS = 0.5


@click.command()
@add_server_arguments
@click.option(
    "--log-file", type=click.File("a", encoding="utf-8", lazy=False), help="Append events here instead of to stderr."
)
def proxy(log_file: TextIO | None, **server_options: Any) -> None:
    """Run a stdio proxy to one server, for any MCP host.

    A server command inherits the proxy's environment. Events are logged as JSON lines.
    """
    # The host chooses the working directory, so a settings file in it is not read by default.
    server, *other_servers = resolve_servers(**server_options, default_config_path=None)
    if other_servers:
        raise ConfigError("the proxy connects to one server; select it with --server NAME")
    if log_file is not None and log_file.fileno() == sys.stdout.fileno():
        raise ConfigError("--log-file cannot be standard output, which carries the protocol")
    if isinstance(server.config, ConfigError):
        raise server.config
    with _open_log(sys.stderr) as stderr, _open_log(log_file) if log_file else nullcontext(stderr) as log:
        logging.getLogger().addHandler(_SdkWarningHandler(log.write_event))
        compat = Compat(**server.raw_settings, on_event=log.write_event)
        if server.settings_file is None and DEFAULT_SETTINGS_PATH.exists():
            reason = f"the proxy is not using this file; to use it, pass --config {DEFAULT_SETTINGS_PATH.absolute()}"
            compat._registry.emitter.emit(
                "idle_setting", "warning", server.settings_table_name, setting=str(DEFAULT_SETTINGS_PATH), reason=reason
            )
        # The host may never read stderr. A server that inherited that pipe would block once it is full, so the server's
        # stderr is read here and copied to the non-blocking log.
        target = attach_stderr_handler(server.config.server, lambda line: stderr.write(f"{line}\n"))
        try:
            with redirect_stderr(stderr):
                run_until_signal(partial(serve_stdio, compat._registry, target, server.config.headers))
        except ConnectionFailed as error:  # click would print it with a blocking write.
            stderr.write(escape_output(f"Error: {CommandError(str(error)).message}\n"))
            raise click.exceptions.Exit(CommandError.exit_code) from None


class _LogStream:
    """A text stream that never blocks. While `writer` is full it discards lines, and later reports their number."""

    def __init__(self, writer: BackgroundWriter) -> None:
        self._writer = writer
        self._dropped_line_count = 0

    def write(self, text: str) -> int:
        if self._writer.is_full:
            self._dropped_line_count += text.count("\n")
            return len(text)
        if line_count := self._dropped_line_count:
            self._dropped_line_count = 0
            self.write_event(Event("log_overflow", "warning", {"dropped_lines": line_count}))
        self._writer.write(text.encode(errors="backslashreplace"))
        return len(text)

    def write_event(self, event: Event) -> None:
        timestamp = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = json.dumps({"time": timestamp, "log_level": event.log_level, **event.as_dict()})
        self.write(f"{escape_output(line)}\n")

    def flush(self) -> None:
        """Do nothing, because a flush would have to block."""


@contextmanager
def _open_log(file: TextIO) -> Iterator[_LogStream]:
    writer = BackgroundWriter(file.fileno())
    try:
        yield _LogStream(writer)
    finally:
        writer.flush(_LOG_FLUSH_TIMEOUT_SECONDS)


class _SdkWarningHandler(logging.Handler):
    """Converts log records to events, so that every log line is JSON.

    Tracebacks and message arguments are omitted, because they can contain a header or a server's output.
    """

    def __init__(self, log_event: Callable[[Event], None]) -> None:
        super().__init__(logging.WARNING)
        self._log_event = log_event

    def emit(self, record: logging.LogRecord) -> None:
        self._log_event(Event("sdk", "warning", {"logger": record.name, "message": str(record.msg).partition(":")[0]}))
