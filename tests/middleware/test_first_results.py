"""The comparison of a first result at run time with the shape that a sample locked."""

import json
import sys
from pathlib import Path

import pytest

import mcp_client_compat
from mcp_client_compat import Compat
from tests.middleware.test_task_results import fetch_result_twice, make_task_server
from tests.support.fake_server import make_read_only_tool, make_result_handler, make_text_result
from tests.support.frontends import in_process_frontends, needs_sdk_v2, only_legacy, parametrize_frontends

pytestmark = pytest.mark.anyio

TOOL = make_read_only_tool("query", properties={"sql": {"type": "string"}, "limit": {"type": "integer"}})
ARGUMENTS = {"sql": "select 1"}


def make_locked_sample(**properties):
    schema = {"type": ["object"], "properties": properties, "required": list(properties)}
    shape = {"content": ["json"], "text_schema": schema}
    return {"tool": "query", "argument_names": ["sql"], "arguments_digest": "0", "hints": {}, "shape": shape}


ROW = {"type": ["object"], "properties": {"id": {"type": ["number"]}}, "required": ["id"]}
SAMPLE = make_locked_sample(count={"type": ["number"]}, rows={"type": ["array"], "items": ROW})


@pytest.fixture
def write_lock(tmp_path):
    def write_samples(*samples):
        entry = {"tools": {"query": TOOL}, "samples": samples}
        (path := tmp_path / "servers.lock").write_text(json.dumps({"format": 3, "servers": {"scripted": entry}}))
        return path

    return write_samples


def set_result(server, body, **fields):
    server.handlers["tools/call"] = make_result_handler(make_text_result(json.dumps(body), **fields))
    return server


async def test_only_the_first_success_with_the_samples_argument_names_is_compared(
    connect_client, make_server, write_lock
):
    server = set_result(make_server(TOOL), "failed", isError=True)
    async with connect_client(server, lock=write_lock(SAMPLE)) as agent:
        await agent.call("query", ARGUMENTS)
        set_result(server, {"rows": []})
        await agent.call("query", ARGUMENTS | {"limit": 1})
        assert not agent.get_events("contract_changed")
        assert await agent.get_called_tool("query", ARGUMENTS) == '{"rows": []}'
        set_result(server, [])
        await agent.call("query", ARGUMENTS)
        (event,) = agent.get_events("contract_changed")
    assert (event["tool"], event["rule"], event["path"]) == ("query", "output-removed", "count")
    assert (event["level"], event["against"]) == ("caution", "lock")


@needs_sdk_v2
@parametrize_frontends("wrap", "transport")
async def test_the_result_of_a_task_is_compared(connect_client, write_lock):
    lock = write_lock(SAMPLE | {"tool": "slow", "argument_names": []})
    async with connect_client(make_task_server(make_text_result("Done.")), lock=lock) as agent:
        await fetch_result_twice(agent, "slow", "tasks/get")
        assert [event["rule"] for event in agent.get_events("contract_changed") if event["level"] == "caution"] == [
            "output-format-changed"
        ]


@only_legacy
@in_process_frontends
@pytest.mark.parametrize("body", [{"count": 1, "rows": [{"name": "a"}], "cursor": "b"}, {"status": "ok"}])
async def test_a_result_that_fits_any_sample_at_the_top_level_logs_nothing(
    connect_client, make_server, write_lock, body
):
    lock = write_lock(SAMPLE, make_locked_sample(status={"type": ["string"]}))
    async with connect_client(set_result(make_server(TOOL), body), lock=lock) as agent:
        await agent.call("query", ARGUMENTS)
        assert not agent.get_events("contract_changed")


@only_legacy
@in_process_frontends
async def test_the_comparison_runs_once_for_all_connections(connect_client, make_server, write_lock):
    events = []
    compat = Compat(lock=write_lock(SAMPLE), on_event=events.append)
    for body in ([], {"rows": []}):
        async with connect_client(set_result(make_server(TOOL), body), compat=compat) as agent:
            await agent.call("query", ARGUMENTS)
    assert [event.fields["rule"] for event in events if event.name == "compat.contract_changed"] == ["output-widened"]


@only_legacy
@in_process_frontends
async def test_a_call_after_the_first_makes_no_more_function_calls_than_without_samples(
    connect_client, make_server, write_lock
):
    package_directory = str(Path(mcp_client_compat.__file__).parent)

    async def count_function_calls(lock):
        frames = []
        async with connect_client(set_result(make_server(TOOL), {"count": 1, "rows": []}), lock=lock) as agent:
            await agent.call("query", ARGUMENTS)
            sys.setprofile(lambda frame, event, _: event in ("call", "c_call") and frames.append(frame.f_code))
            try:
                await agent.call("query", ARGUMENTS)
            finally:
                sys.setprofile(None)
        return sum(code.co_filename.startswith(package_directory) for code in frames)

    lock = write_lock(SAMPLE, SAMPLE | {"tool": "never_called"})
    assert 0 < await count_function_calls(lock) <= await count_function_calls(write_lock())


@only_legacy
@in_process_frontends
async def test_a_result_is_compared_if_an_argument_has_keys_of_several_types(connect_client, make_server, write_lock):
    async with connect_client(set_result(make_server(TOOL), {"rows": []}), lock=write_lock(SAMPLE)) as agent:
        await agent.call("query", {"sql": {1: "a", "b": "c"}})
        assert [event["rule"] for event in agent.get_events("contract_changed")] == ["output-removed"]
