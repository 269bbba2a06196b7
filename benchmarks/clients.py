"""The clients that are compared, each opened as an application would open it."""

import os
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import anyio
import mcp
import tomlkit
from mcp.client.streamable_http import streamable_http_client

from mcp_client_compat import Compat

SERVER = [sys.executable, "-S", str(Path(__file__).with_name("server.py"))]
CLIENT_NAMES = ("sdk", "fastmcp", "connect", "wrap", "transport", "proxy", "connect+usage")


def make_stdio_parameters(command):
    return mcp.StdioServerParameters(command=command[0], args=command[1:])


@contextmanager
def start_server(transport_name, tool_count):
    """Yield the server's command for stdio, or the URL of a running server for HTTP."""
    if transport_name == "stdio":
        yield [*SERVER, str(tool_count)]
        return
    with subprocess.Popen([*SERVER, str(tool_count), "http"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"


def create_fastmcp_client(address):
    os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
    import fastmcp
    from fastmcp.client.transports import StdioTransport

    return fastmcp.Client(
        address if isinstance(address, str) else StdioTransport(address[0], address[1:], keep_alive=False)
    )


@asynccontextmanager
async def open_client(client_name, transport_name, tool_count, /, **settings):
    async with AsyncExitStack() as stack:
        address, enter = stack.enter_context(start_server(transport_name, tool_count)), stack.enter_async_context
        server = address if transport_name == "http" else make_stdio_parameters(address)
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        if client_name == "connect+usage":
            settings["usage"] = Path(directory, "usage.db")
        if client_name == "sdk":
            yield await enter(mcp.Client(server))
        elif client_name == "fastmcp":
            yield await enter(create_fastmcp_client(address))
        elif client_name == "wrap":
            yield await enter(Compat(**settings).wrap(await enter(mcp.Client(server))))
        elif client_name == "transport":
            transport = streamable_http_client if transport_name == "http" else mcp.stdio_client
            yield await enter(mcp.Client(Compat(**settings).transport(lambda: transport(server))))
        elif client_name == "proxy":
            config = anyio.Path(directory, "settings.toml")
            await config.write_text(tomlkit.dumps(settings))
            proxy = [
                sys.executable,
                "-m",
                "mcp_client_compat",
                "proxy",
                f"--config={config}",
                f"--log-file={os.devnull}",
                "--",
            ]
            yield await enter(
                mcp.Client(make_stdio_parameters(proxy + ([address] if transport_name == "http" else address)))
            )
        else:
            yield await enter(Compat(**settings).connect(server))
