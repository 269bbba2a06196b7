"""`migrate --interactive`, driven through a pseudoterminal."""

import os
import subprocess
import tomllib
from contextlib import asynccontextmanager

import anyio
import pytest

from tests.support.fake_server import FakeServer, make_tool
from tests.support.frontends import COMMAND, make_forked_command, needs_sdk_v2

termios = pytest.importorskip("termios")
pytestmark = [needs_sdk_v2, pytest.mark.anyio]

PROMPT = "[q] quit"
MARKUP = "[red]x[/red] \x1b]0;title\x07 ##[error]"
ID = {"id": {"type": "string"}}
OLD_TOOLS = [make_tool(name, f"Edits {name}.", ID) for name in ("edit_note", "edit_page", "edit_user")]
NEW_TOOLS = [
    make_tool("editNote", "Edits edit_note.", ID),
    *(
        make_tool(f"edit_{word}_{noun}", f"Edits {noun} of {word}. {MARKUP}", ID)
        for noun in ("page", "user")
        for word in ("guest", "team")
    ),
]


class Terminal:
    """The controlling side of a pseudoterminal. `output` is all that it has received."""

    def __init__(self, descriptor):
        self.descriptor = descriptor
        self.output = ""

    async def read_until(self, text):
        start = len(self.output)
        while text not in self.output[start:]:
            await anyio.wait_readable(self.descriptor)
            self.output += os.read(self.descriptor, 65536).decode(errors="replace")
        return self.output[start:]

    async def press_key(self, key, expected=PROMPT):
        # Input is discarded when the command enters raw mode, and no event signals that.
        while termios.tcgetattr(self.descriptor)[3] & termios.ICANON:  # noqa: ASYNC110
            await anyio.sleep(0.01)
        os.write(self.descriptor, key.encode())
        return await self.read_until(expected)


@pytest.fixture
def start_review(run, tmp_path):
    @asynccontextmanager
    async def open_terminal(*options, is_forked=True):
        await run("lock", server=FakeServer(*OLD_TOOLS))
        controller, device = os.openpty()
        termios.tcsetwinsize(device, (24, 80))
        async with FakeServer(*NEW_TOOLS).serve_as_command() as command:
            program = make_forked_command() if is_forked else COMMAND
            arguments = [*program, "migrate", "--interactive", *options, "--", *command]
            environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
            process = subprocess.Popen(  # noqa: ASYNC220
                arguments, stdin=device, stdout=device, stderr=device, cwd=tmp_path, env=environment
            )
            try:
                with anyio.fail_after(60):
                    terminal = Terminal(controller)
                    await terminal.read_until(PROMPT)
                    yield terminal
            finally:
                process.kill()
                process.wait()
                os.close(controller)
                os.close(device)

    return open_terminal


def read_adapters(directory):
    return tomllib.loads((directory / "mcp-client-compat.toml").read_text())["adapters"]


async def test_a_tool_is_shown_with_its_definitions_and_uses_and_settled_with_one_key(start_review, tmp_path):
    (tmp_path / "agent.py").write_text('call("edit_page", "[bold]")\n')
    async with start_review("--scan", "agent.py", is_forked=False) as terminal:
        assert any("Old: edit_page" in line and "New: edit_guest_page" in line for line in terminal.output.split("\n"))
        assert 'agent.py:1: call("edit_page", "[bold]")' in terminal.output
        assert "New: edit_team_page" in await terminal.press_key("n")
        assert "[red]x[/red]" in await terminal.press_key("d")
        assert "[2/2] edit_user" in await terminal.press_key("2")
        await terminal.press_key("s", "Wrote 1 active adapter and 1 that you accepted")
    assert "\x1b]" not in terminal.output
    assert "##[" not in terminal.output
    assert read_adapters(tmp_path) == {"edit_note": {"to": "editNote"}, "edit_page": {"to": "edit_team_page"}}


@pytest.mark.parametrize("key", ["q", "\x03"], ids=["q", "ctrl-c"])
async def test_stopping_keeps_the_accepted_adapters(start_review, tmp_path, key):
    async with start_review() as terminal:
        await terminal.press_key("1")
        assert read_adapters(tmp_path).keys() == {"edit_note", "edit_page"}
        await terminal.press_key(key, "Stopped.")
    assert read_adapters(tmp_path).keys() == {"edit_note", "edit_page"}


async def test_an_accepted_adapter_replaces_its_commented_out_table(run, start_review, tmp_path):
    await run("lock", server=FakeServer(*OLD_TOOLS))
    await run("migrate", "--write", server=FakeServer(*NEW_TOOLS))
    async with start_review() as terminal:
        await terminal.press_key("1")
    text = (tmp_path / "mcp-client-compat.toml").read_text()
    assert (text.count("[adapters.edit_page]"), text.count("# [adapters.edit_user]")) == (1, 1)
    assert "edit_page" in read_adapters(tmp_path)


async def test_a_missing_terminal_is_an_error(run):
    server = FakeServer(*NEW_TOOLS)
    assert "needs a terminal" in await run("migrate", "--interactive", server=server, status=2)
    assert server.start_count == 0
