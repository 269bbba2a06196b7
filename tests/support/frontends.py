"""One interface to the four frontends, so that a test can run through each."""

import json
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio
import mcp
import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from mcp_client_compat import Compat
from tests.support.fake_server import IS_SDK_V2, FakeServer
from tests.support.fork_server import get_forked_python

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "mcp_client_compat"]
SdkError = mcp.MCPError if IS_SDK_V2 else mcp.McpError
needs_sdk_v2 = pytest.mark.skipif(not IS_SDK_V2, reason="needs mcp 2")
needs_middleware = pytest.mark.skipif(
    not (IS_SDK_V2 and "middleware" in mcp.Client.__dataclass_fields__), reason="needs mcp 2.4"
)


def parametrize_frontends(*frontends):
    """Limit a test to `frontends`, leaving out those that the installed SDK does not support."""
    return pytest.mark.parametrize(
        "frontend", [frontend for frontend in frontends if IS_SDK_V2 or frontend in ("wrap", "transport")]
    )


in_process_frontends = parametrize_frontends("connect", "wrap", "transport")
reconnecting_frontends = parametrize_frontends("connect", "transport", "proxy")
only_modern = pytest.mark.parametrize("modern", [True] if IS_SDK_V2 else [], ids=lambda _: "modern")
only_legacy = pytest.mark.parametrize("modern", [False], ids=["legacy"])


def make_forked_command(*arguments):
    """Return the equivalent of `[*COMMAND, *arguments]` that runs in the fork server."""
    return [get_forked_python(), *COMMAND[1:], *arguments]


def to_json(model):
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


def make_stdio_parameters(command):
    return StdioServerParameters(command=command[0], args=[str(argument) for argument in command[1:]])


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {format_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, default=str)


class FakeClock:
    def __init__(self, now=1_798_848_000.0):  # 2027-01-02
        self.now = now

    def __call__(self):
        return self.now


class Agent:
    def __init__(self, frontend, log):
        self.frontend, self._log = frontend, log
        self.session = self.compat = None
        self.recorded_events = []
        self.notification_count = 0
        self._notified = anyio.Event()

    async def on_message(self, message):
        if getattr(getattr(message, "root", message), "method", None) == "notifications/tools/list_changed":
            self.notification_count += 1
            self._notified.set()

    async def wait_for_notifications(self, count):
        while self.notification_count < count:
            self._notified = anyio.Event()
            await self._notified.wait()

    def get_events(self, name):
        if self.frontend == "proxy":
            events = map(json.loads, self._log.read_text().splitlines())
        else:
            events = ({**event.as_dict(), "log_level": event.log_level} for event in self.recorded_events)
        return [event for event in events if event["event"] == f"compat.{name}"]

    async def list_tools(self):
        return to_json(await self.session.list_tools())["tools"]

    async def list_tool_names(self):
        return [tool["name"] for tool in await self.list_tools()]

    async def call(self, name, arguments=None, **options):
        return to_json(await self.session.call_tool(name, arguments, **options))

    async def get_called_tool(self, name, arguments=None):
        """Return the name of the tool that receives the call, which `FakeServer` echoes."""
        return (await self.call(name, arguments))["content"][0]["text"]

    def raises(self, error, match=None):
        """Expect `error`, which `transport` and the proxy deliver as a JSON-RPC error."""
        return pytest.raises(error if self.frontend in ("connect", "wrap") else SdkError, match=match)


class ClientFactory:
    """Connects an `Agent` to a `FakeServer`, a command or a URL through one frontend."""

    def __init__(self, frontend, directory=Path()):
        self.frontend, self.directory = frontend, directory

    def raises(self, error, match=None):
        return pytest.raises(error if self.frontend in ("connect", "wrap") else SdkError, match=match)

    @asynccontextmanager
    async def __call__(self, server, *, compat=None, host=None, timeout=30, **settings):
        agent, error = Agent(self.frontend, self.directory / "events.jsonl"), None
        agent.compat = compat or Compat(**settings, on_event=agent.recorded_events.append)
        with anyio.fail_after(timeout):
            try:
                async with AsyncExitStack() as stack:
                    options = {"message_handler": agent.on_message, **(host or {})}
                    agent.session = await self._open(stack, agent.compat, server, settings, options)
                    yield agent
            except BaseExceptionGroup as group:  # The SDK's own `async with` wraps whatever is raised inside it.
                while isinstance(group, BaseExceptionGroup) and len(group.exceptions) == 1:
                    group = group.exceptions[0]
                assert self.frontend != "connect", "connect() must raise errors without an exception group"
                error = group
        if error:
            raise error
        assert not agent.get_events("internal_error")

    async def _open(self, stack, compat, server, settings, options):
        enter = stack.enter_async_context
        if self.frontend == "proxy":
            target = await enter(server.serve_as_command()) if isinstance(server, FakeServer) else server
            config = self.directory / "settings.toml"
            config.write_text("".join(f"{key} = {format_toml(value)}\n" for key, value in settings.items()))
            files = ["--config", config, "--log-file", self.directory / "events.jsonl"]
            server_arguments = [target] if isinstance(target, str) else ["--", *target]
            command = make_forked_command("proxy", *files, *server_arguments)
            return await enter(mcp.Client(make_stdio_parameters(command), **options))
        if self.frontend == "connect":
            target = server.transport if isinstance(server, FakeServer) else server
            return await enter(
                compat.connect(make_stdio_parameters(target) if isinstance(target, list) else target, **options)
            )
        open_transport = _make_transport_factory(server)
        if self.frontend == "wrap":
            read, write, *_ = await enter(open_transport())
            return await enter(compat.wrap(await enter(ClientSession(read, write, **options))))
        if IS_SDK_V2:
            return await enter(mcp.Client(compat.transport(open_transport), **options))
        session = await enter(ClientSession(*await enter(compat.transport(open_transport)), **options))
        await session.initialize()
        return session


def _make_transport_factory(server):
    if isinstance(server, FakeServer):
        return server.transport
    if callable(server):
        return server
    if isinstance(server, list):
        return lambda: stdio_client(make_stdio_parameters(server))
    from mcp.client.streamable_http import streamable_http_client

    return lambda: streamable_http_client(server)


def get_protocol_version(agent):
    return agent.get_events("negotiated")[-1]["protocol_version"]
