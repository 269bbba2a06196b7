"""Results of calls that the server runs as MCP tasks."""

import anyio
import pytest
from mcp.types import CallToolRequest, Request
from pydantic import RootModel

from mcp_client_compat import Adapter
from tests.support.fake_server import FakeServer, make_result_handler, make_text_result
from tests.support.frontends import needs_sdk_v2, parametrize_frontends

pytestmark = [pytest.mark.anyio, needs_sdk_v2]
task_methods = pytest.mark.parametrize("method", ["tasks/get", "tasks/result"])
TASK = {"taskId": "t", "status": "working", "createdAt": "2027-01-01", "lastUpdatedAt": "2027-01-01", "ttl": 1}


def make_task_server(outcome):
    server = FakeServer("slow")
    server.handlers["tools/call"] = make_result_handler({"task": TASK, "content": []})
    server.handlers["tasks/get"] = make_result_handler({**TASK, "result": outcome})
    server.handlers["tasks/result"] = make_result_handler(outcome)
    return server


async def fetch_result_twice(agent, name, method):
    session = getattr(agent.session, "session", agent.session)
    await session.send_request(CallToolRequest(params={"name": name}), RootModel[dict])
    request = Request[dict, str](method=method, params={"taskId": "t"})
    responses = [(await session.send_request(request, RootModel[dict])).root for _ in range(2)]
    return [response.get("result", response) for response in responses]


@task_methods
@parametrize_frontends("wrap", "transport", "proxy")
async def test_task_result_notices_are_logged_once(connect_client, method):
    async with connect_client(make_task_server(make_text_result("Done.", _meta={"deprecated": True}))) as agent:
        await fetch_result_twice(agent, "slow", method)
        assert [event["tool"] for event in agent.get_events("sunset_call")] == ["slow"]


@task_methods
@parametrize_frontends("wrap", "transport")
async def test_task_result_is_adapted_on_every_fetch(connect_client, method):
    adapter = Adapter("slow", result=lambda result: make_text_result(result["content"][0]["text"].upper()))
    async with connect_client(make_task_server(make_text_result("Done.")), adapters={"old": adapter}) as agent:
        assert await fetch_result_twice(agent, "old", method) == [make_text_result("DONE.")] * 2


@pytest.mark.parametrize("frontend", ["connect", "wrap", "transport", "proxy"])
async def test_result_in_a_task_notification_is_adapted(connect_client):
    params = await receive_task_notification(connect_client, {"result_rename": {"count": "total"}})
    assert (params["status"], params["result"]) == ("completed", make_text_result('{"count":1}'))


@parametrize_frontends("connect", "transport")
async def test_hook_error_in_a_task_notification_fails_the_task(connect_client):
    params = await receive_task_notification(connect_client, Adapter(result=lambda result: 1 / 0))
    assert (params["status"], params["error"]["message"], params.get("result")) == ("failed", "division by zero", None)


async def receive_task_notification(connect_client, adapter):
    """Start a task, complete it with a notification, and return the parameters that the application receives."""
    from mcp.client.extension import ClientExtension, NotificationBinding

    send, receive = anyio.create_memory_object_stream(1)
    binding = NotificationBinding(method="notifications/tasks", params_type=RootModel[dict], handler=send.send)

    class TaskObserver(ClientExtension):
        identifier = "io.modelcontextprotocol/tasks"

        def notifications(self):
            return [binding]

    host = (
        {"notification_bindings": [binding]} if connect_client.frontend == "wrap" else {"extensions": [TaskObserver()]}
    )
    server = make_task_server({})
    async with send, receive, connect_client(server, adapters={"slow": adapter}, host=host) as agent:
        session = getattr(agent.session, "session", agent.session)
        await session.send_request(CallToolRequest(params={"name": "slow"}), RootModel[dict])
        task = TASK | {"status": "completed", "result": make_text_result('{"total":1}')}
        await server.send({"method": "notifications/tasks", "params": task})
        return (await receive.receive()).root
