"""Runs the commands in the test's own process."""

from contextlib import chdir

import anyio
import pytest
from click.testing import CliRunner

from mcp_client_compat.cli import main


@pytest.fixture
def run(tmp_path):
    """Return a function that runs a command in `tmp_path` and asserts its exit `status`.

    The function returns standard error if `stderr` is true, which is its default for `status` 2, else standard output.
    """

    def invoke_command(arguments):
        with chdir(tmp_path):
            return CliRunner().invoke(main, arguments, prog_name="mcp-client-compat", catch_exceptions=False)

    async def run_command(*arguments, server=None, status=0, stderr=None):
        if server:
            async with server.serve_as_command() as command:
                return await run_command(*arguments, "--", *command, status=status, stderr=stderr)
        # In a thread, because a command starts its own event loop and `server` needs this one.
        result = await anyio.to_thread.run_sync(invoke_command, [str(argument) for argument in arguments])
        assert result.exit_code == status, result.output
        assert "Traceback" not in result.stderr
        return result.stderr if (status == 2 if stderr is None else stderr) else result.stdout

    return run_command
