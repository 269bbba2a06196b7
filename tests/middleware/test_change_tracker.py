"""Run-time detection of changes to tool definitions."""

import shutil
import threading
from collections import Counter

import anyio
import pytest

from mcp_client_compat import CallRefused, Compat
from mcp_client_compat._middleware import change_tracker
from tests.support.fake_server import make_text_result, make_tool
from tests.support.frontends import ROOT, in_process_frontends, parametrize_frontends

pytestmark = pytest.mark.anyio
LOCKFILE_PATH = ROOT / "tests/stored/format-1.lock"
TOOL_WITH_RENAMED_PARAMETER = make_tool("search", properties={"query": {"type": "string"}})


async def test_the_first_listing_is_compared_with_a_lock_of_format_1(connect_client, make_server, tmp_path):
    lock = shutil.copy(LOCKFILE_PATH, tmp_path)
    server = make_server(TOOL_WITH_RENAMED_PARAMETER)
    async with connect_client(server, lock=lock) as agent:
        await agent.call("search", {"q": "tea"})
        (change,) = agent.get_events("contract_changed")
        (call,) = agent.get_events("removed_argument")
    assert [change[key] for key in ("tool", "level", "rule", "path", "log_level")] == [
        "search",
        "breaking",
        "input-renamed",
        "q",
        "error",
    ]
    assert (call["parameter"], call["replacement"]) == ("q", "query")
    assert server.calls[0]["arguments"] == {"q": "tea"}


async def test_refuse_rejects_only_calls_with_argument_removed_by_refresh(connect_client, make_server):
    server = make_server(original := make_tool("search", properties={"q": {"type": "string"}}))

    async def replace_tool(definition):
        async def call(request):
            server.tools = [definition]
            server.handlers["tools/call"] = server.call_tool
            await server.send_list_changed()
            return make_text_result("changed")

        server.handlers["tools/call"] = call
        await agent.call("search")

    async with connect_client(server, refuse=["breaking_change"]) as agent:
        await replace_tool(TOOL_WITH_RENAMED_PARAMETER)
        with agent.raises(CallRefused, "no longer takes 'q'; it was probably renamed to 'query'"):
            await agent.call("search", {"q": "tea"})
        assert await agent.get_called_tool("search", {"query": "tea"}) == "search"
        await replace_tool(original)
        assert await agent.get_called_tool("search", {"q": "tea"}) == "search"
        assert [event["path"] for event in agent.get_events("contract_changed")] == ["q", "query"]


async def test_rename_setting_adapts_renamed_parameter(connect_client, make_server):
    server = make_server(TOOL_WITH_RENAMED_PARAMETER)
    lock = LOCKFILE_PATH
    async with connect_client(
        server, lock=lock, refuse=["breaking_change"], tools={"search": {"rename": {"q": "query"}}}
    ) as agent:
        await agent.call("search", {"q": "tea"})
    assert server.calls[0]["arguments"] == {"query": "tea"}


@in_process_frontends
async def test_a_change_is_logged_once_for_each_compat(connect_client, make_server):
    events = []
    compat = Compat(lock=LOCKFILE_PATH, on_event=events.append)
    for _ in range(3):
        async with connect_client(make_server(TOOL_WITH_RENAMED_PARAMETER), compat=compat) as agent:
            await agent.call("search", {"q": "tea"})
    event_counts = Counter(event.name for event in events)
    assert (event_counts["compat.contract_changed"], event_counts["compat.removed_argument"]) == (1, 3)


@pytest.fixture
def release_comparisons(monkeypatch):
    """Return an event, and block each comparison's thread until it is set."""
    release = threading.Event()
    diff_catalogs = change_tracker.diff_catalogs

    def diff_after_release(*arguments):
        assert release.wait(10)
        return diff_catalogs(*arguments)

    monkeypatch.setattr(change_tracker, "diff_catalogs", diff_after_release)
    yield release
    release.set()


@in_process_frontends
async def test_lists_and_unaffected_calls_do_not_wait_and_close_logs_the_changes(
    connect_client, make_server, release_comparisons
):
    async with connect_client(make_server("other"), lock=LOCKFILE_PATH) as agent:
        assert await agent.list_tool_names() == ["other"]
        assert await agent.get_called_tool("other") == "other"
        assert agent.get_events("contract_changed") == []
        release_comparisons.set()
    assert {event["rule"] for event in agent.get_events("contract_changed")} == {"tool-removed", "tool-added"}


@in_process_frontends
@pytest.mark.parametrize(
    "live_tool",
    [make_tool("find"), {**TOOL_WITH_RENAMED_PARAMETER, "description": "Long. " * 500}],
    ids=["tool", "input"],
)
async def test_refuse_waits_for_a_pending_comparison(connect_client, make_server, release_comparisons, live_tool):
    async def release_when_idle():
        await anyio.wait_all_tasks_blocked()
        release_comparisons.set()

    server = make_server(live_tool)
    async with connect_client(server, lock=LOCKFILE_PATH, refuse=["breaking_change"]) as agent:
        await agent.list_tool_names()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(release_when_idle)
            with agent.raises(CallRefused, "breaking_change"):
                await agent.call("search", {"q": "tea"})
    assert server.calls == []


@parametrize_frontends("wrap")
async def test_a_backlog_of_comparisons_is_coalesced(connect_client, make_server, release_comparisons):
    server = make_server(ttl_ms=0, list_changed=False)
    async with connect_client(server) as agent:
        for index in range(100):
            server.tools = [make_tool(f"tool{index}")]
            await agent.list_tool_names()
        release_comparisons.set()
    events = agent.get_events("contract_changed")
    assert len(events) < 40
    assert any("tool99" in (event["tool"] + event["message"]) for event in events)


@parametrize_frontends("wrap")
async def test_nonbreaking_events_are_limited_per_tool(connect_client, make_server):
    def make_tools(parameter_type):
        return [
            make_tool(f"t{n}", properties={f"p{n}_{m}": {"type": parameter_type} for m in range(30)})
            for n in range(100)
        ]

    server = make_server(*make_tools("integer"), ttl_ms=0, list_changed=False)
    async with connect_client(server) as agent:
        await agent.list_tool_names()
        server.tools = make_tools("number")
        await agent.list_tool_names()
    assert Counter(event["log_level"] for event in agent.get_events("contract_changed")) == {"info": 1000}


async def test_a_lock_of_another_server_is_not_compared(connect_client, make_server):
    server = make_server("other")
    server.info["name"] = "slack"
    async with connect_client(server, name="chat", lock=LOCKFILE_PATH) as agent:
        await agent.list_tool_names()
        assert (len(agent.get_events("not_locked")), agent.get_events("contract_changed")) == (1, [])
