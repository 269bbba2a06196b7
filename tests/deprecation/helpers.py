"""A helper that runs the notice parsers through the public API."""

from tests.support.fake_server import FakeServer, make_result_handler
from tests.support.frontends import ClientFactory


async def collect_notices(tools, call=None, **server_options):
    """List `tools`, make the optional `call` (`name`, `arguments`, `result`) and return the `deprecated` events."""
    server = FakeServer(*tools, **server_options)
    async with ClientFactory("wrap")(server) as agent:
        await agent.list_tool_names()
        if call:
            server.handlers["tools/call"] = make_result_handler(call["result"])
            await agent.call(call["name"], call.get("arguments"))
        return agent.get_events("deprecated")
