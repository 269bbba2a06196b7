"""Runs in a framework's environment: `scenarios.py FUNCTION ARGUMENTS_AS_JSON` writes its output to `observed.json`."""

import asyncio
import gc
import inspect
import json
import logging
import sys
from importlib import import_module
from pathlib import Path

import models

from mcp_client_compat import Compat, ConfigError

sys.path.append(str(Path(__file__).parents[3] / "examples/frameworks"))
SUPPORTED_VERSIONS = {"query_users": ">=1,<3"}


def resolve_result(result):
    return asyncio.run(result) if inspect.iscoroutine(result) else result


class EventFileHandler(logging.Handler):
    """Appends logged events to the file that the proxy also logs to."""

    def emit(self, record):
        with Path("events.jsonl").open("a") as file:
            print(json.dumps(record.compat_event.as_dict()), file=file)


def run_example(framework, command, calls=(), pin=None, stock=False):
    """Run an example's own code. `pin` replaces its supported version, and `stock` removes its `with_compat` call."""
    module = import_module(f"with_{framework}")
    if stock:
        module.with_compat = lambda original, compat: original
    if pin and framework == "google_adk":
        module.SETTINGS = Path("pinned.toml").absolute()
        module.SETTINGS.write_text(f"tools.query_users = {pin}")
    elif pin:
        module.compat = Compat(tools={"query_users": pin})
    if framework == "fastmcp":
        names, result = resolve_result(module.run(command))
        return {"offered": [names], "results": [str(result)]}
    script = models.Script(*calls)
    model_name = ["scripted"] if framework == "anthropic" else []
    answer = resolve_result(module.run(getattr(models, f"make_{framework}_model")(script), *model_name, command))
    assert answer.strip() == "done", answer
    return {"offered": script.offered, "results": script.results}


async def run_openai_agents_over_http(url, calls, renew):
    from agents import Agent, Runner
    from agents.mcp import MCPServerStreamableHttp

    from mcp_client_compat.integrations.openai_agents import with_compat

    script = models.Script(*calls)
    server = MCPServerStreamableHttp({"url": url, "headers": {"X-Team": "blue"}}, renew_expired_session=renew)
    async with with_compat(server, Compat(tools={"query_users": 1})):
        await Runner.run(
            Agent(name="assistant", model=models.make_openai_agents_model(script), mcp_servers=[server]), "Go."
        )
        return {"offered": script.offered, "results": script.results, "session_id": server.session_id}


async def run_openai_agents_with_allow_list(command, calls):
    from agents import Agent, Runner
    from agents.mcp import MCPServerStdio, create_static_tool_filter

    from mcp_client_compat.integrations.openai_agents import with_compat

    script = models.Script(*calls)
    allowed = create_static_tool_filter(allowed_tool_names=[name for name, _ in calls])
    server = MCPServerStdio({"command": command[0], "args": command[1:]}, tool_filter=allowed)
    async with with_compat(server, Compat.from_file("mcp-client-compat.toml")):
        await Runner.run(
            Agent(name="assistant", model=models.make_openai_agents_model(script), mcp_servers=[server]), "Go."
        )
    return {"offered": script.offered, "results": script.results}


def get_config_error(with_compat, target):
    try:
        with_compat(target, Compat())
    except ConfigError as error:
        return str(error)
    return None


async def run_openai_agents_misused(command):
    from agents.mcp import MCPServerStdio

    from mcp_client_compat.integrations.openai_agents import with_compat

    params = {"command": command[0], "args": command[1:]}
    async with MCPServerStdio(params) as connected:
        servers = {"other": params, "connected": connected, "twice": with_compat(MCPServerStdio(params), Compat())}
        return {name: get_config_error(with_compat, server) for name, server in servers.items()}


def run_fastmcp_misused(command):
    from mcp_client_compat.integrations.fastmcp import with_compat

    entry = {"command": command[0], "args": command[1:]}
    return {
        "several": get_config_error(with_compat, {"mcpServers": {"a": entry, "b": entry}}),
        "twice": get_config_error(with_compat, with_compat({"mcpServers": {"a": entry}}, Compat())),
    }


def create_fastmcp_client(transport, compat=None, **options):
    from fastmcp import Client

    from mcp_client_compat.integrations.fastmcp import with_compat

    return Client(with_compat(transport, compat or Compat(tools=SUPPORTED_VERSIONS)), **options)


async def list_tool_names(client):
    return [tool.name for tool in await client.list_tools()]


async def run_fastmcp_over_http(url, auth_on, calls):
    from fastmcp.client.transports import StreamableHttpTransport
    from mcp import MCPError

    on_transport, on_client = {"auth": "secret", "verify": True}, {}
    if auth_on == "client":
        on_transport, on_client = on_client, on_transport
    client = create_fastmcp_client(
        StreamableHttpTransport(url, headers={"X-Team": "blue"}, **on_transport), **on_client
    )
    results = []
    async with client.new() as clone:
        for _ in range(calls):
            try:
                results.append((await clone.call_tool("query_users_v2", {"name": "gr"})).data.result)
            except MCPError as error:
                results.append(error.message)
        return {
            "offered": await list_tool_names(clone),
            "results": results,
            "session_id": clone.transport.get_session_id(),
        }


async def run_fastmcp_as_two_users(url):
    import httpx2
    from fastmcp.client.transports import StreamableHttpTransport

    class Auth(httpx2.Auth):
        user = "ann"

        def auth_flow(self, request):
            request.headers["Authorization"] = self.user
            yield request

    auth = Auth()
    async with create_fastmcp_client(StreamableHttpTransport(url, auth=auth), Compat(cache_ttl=60)) as client:
        first, auth.user = await list_tool_names(client), "bob"
        return {"offered": [first, await list_tool_names(client)]}


async def run_fastmcp_twice(command, as_config=False, keep_alive=None):
    """Two `async with` blocks on one transport, each with a client of its own."""
    from fastmcp.client.transports import MCPConfigTransport, StdioTransport

    entry = {"command": command[0], "args": command[1:]}
    transport = MCPConfigTransport({"mcpServers": {"only": entry}}) if as_config else StdioTransport(**entry)
    compat, offered = Compat(tools=SUPPORTED_VERSIONS), []
    for _ in range(2):
        async with create_fastmcp_client(transport, compat, keep_alive=keep_alive) as client:
            offered.append(await list_tool_names(client))
        del client
        gc.collect()  # The process must outlive the client.
    await transport.close()
    return {"offered": offered, "still_open": len(compat.status())}


async def run_fastmcp_in_process():
    from fastmcp import Client, FastMCP
    from fastmcp.client.transports import FastMCPTransport

    server = FastMCP("users")
    for version in (1, 2, 3):
        server.tool(lambda version=version: f"version {version}", name=f"query_users_v{version}")
    transport = FastMCPTransport(server)
    async with create_fastmcp_client(server) as client, create_fastmcp_client(transport), Client(transport) as stock:
        result = await client.call_tool("query_users")
        return {
            "offered": await list_tool_names(client),
            "results": result.content[0].text,
            "stock": await list_tool_names(stock),
        }


def run_imports():
    from pkgutil import iter_modules

    from mcp_client_compat import integrations

    public = [module.name for module in iter_modules(integrations.__path__) if not module.name.startswith("_")]
    for name in public:
        import_module(f"{integrations.__name__}.{name}")
    return {"public": public, "loaded": sorted({name.partition(".")[0] for name in sys.modules})}


if __name__ == "__main__":
    Path("events.jsonl").write_text("")
    logging.getLogger("mcp_client_compat").addHandler(EventFileHandler())
    observed = resolve_result(globals()[sys.argv[1]](**json.loads(sys.argv[2])))
    events = [json.loads(line) for line in Path("events.jsonl").read_text().splitlines()]
    Path("observed.json").write_text(json.dumps({**observed, "events": events}))
