"""Deprecation events, their destinations, and the settings that hide, label or refuse deprecated tools."""

import enum
import json
import logging
import subprocess
import sys

import anyio
import pytest
import structlog

from mcp_client_compat import CallRefused, Compat, ToolPolicy
from tests.support.fake_server import FakeServer, make_error_handler, make_result_handler, make_text_result, make_tool
from tests.support.frontends import ROOT, SdkError, in_process_frontends, parametrize_frontends

pytestmark = pytest.mark.anyio
DEPRECATED_TOOL = make_tool("old", "Deprecated: use new_one. It will be removed on 2027-01-12.")


@in_process_frontends
async def test_sunset_call_includes_caller_and_context_but_no_argument_values(connect_client, make_server, clock):
    server = make_server(DEPRECATED_TOOL, "new_one")
    async with connect_client(server, clock=clock) as agent:
        with structlog.contextvars.bound_contextvars(user="ann", tool="from the log context"):
            await agent.session.call_tool("old", {"password": "hunter2"})
        line = sys._getframe().f_lineno - 1
        clock.now += 10 * 86_400
        server.handlers["tools/call"] = make_error_handler(-32603, "internal error")
        with pytest.raises(SdkError):
            await agent.call("old")
        first, second = agent.get_events("sunset_call")
        assert len(agent.get_events("deprecated")) == 1
    assert first == {
        "event": "compat.sunset_call",
        "log_level": "warning",
        "server": "scripted",
        "subject": "tool",
        "tool": "old",
        "parameter": None,
        "value": None,
        "replacement": "new_one",
        "sunset": "2027-01-12",
        "removed_in": None,
        "days_left": 10,
        "caller": f"tests/telemetry/test_events.py:{line}",
        "source": "description",
        "message": DEPRECATED_TOOL["description"],
        "user": "ann",
    }
    assert (second["log_level"], second["days_left"]) == ("error", 0)
    assert "hunter2" not in json.dumps([event.as_dict() for event in agent.recorded_events])


async def test_deprecated_parameter_or_value_is_logged_only_when_passed(connect_client, make_server):
    properties = {
        "rows": {"type": "array", "items": {"properties": {"sku": {"deprecated": True}, "id": {}}}},
        "mode": {"enum": ["fast", "slow"], "description": "The speed. 'slow' is deprecated, use 'fast'."},
    }
    async with connect_client(make_server(make_tool("a", properties=properties))) as agent:
        await agent.call("a", {"rows": [{"id": 1}], "mode": "fast"})
        assert agent.get_events("sunset_call") == []
        await agent.call("a", {"rows": [{"id": 1}, {"sku": 2}, {"sku": 3}], "mode": "slow"})
        assert {
            (event["subject"], event["parameter"], event["value"], event["replacement"])
            for event in agent.get_events("sunset_call")
        } == {
            ("parameter", "rows.sku", None, None),
            ("value", "mode", "slow", "fast"),
        }
        assert len(agent.get_events("sunset_call")) == 2


async def test_result_notice_is_logged_on_later_calls_but_never_hides_or_refuses(connect_client, make_server):
    server = make_server("a", "b_2")
    result = make_text_result("This tool is deprecated. Use b_2. Removed on 2020-01-01. Balance: 4711")
    server.handlers["tools/call"] = make_result_handler(result)
    async with connect_client(server, deprecated_tools="hide", refuse=["deprecated", "past_sunset"]) as agent:
        assert (await agent.call("a"))["content"] == result["content"]
        server.handlers["tools/call"] = server.call_tool
        assert await agent.get_called_tool("a") == "a"
        assert await agent.list_tool_names() == ["a", "b_2"]
        message = "'a' is deprecated, with sunset on 2020-01-01; use 'b_2'"
        assert [event["message"] for event in agent.get_events("sunset_call")] == [message] * 2


@parametrize_frontends("wrap")
@pytest.mark.parametrize(
    "result",
    [
        make_text_result("Warning: a is deprecated, use b_2. Sent a link to ada_secret"),
        make_text_result("Tool a is deprecated, use b_2(user='ada_secret') instead."),
        make_text_result("This tool is deprecated, use ada_secret instead."),
        make_text_result("This tool is deprecated, ask `secret@example.com` or use `secret@example.com`."),
        make_text_result("process", _meta={"deprecated": {"message": "Sorry, ada_secret"}}),
        make_text_result(
            "process", structuredContent={"_deprecation": {"message": "Not for ada_secret", "use": "ada_secret"}}
        ),
    ],
)
async def test_result_notice_excludes_result_content(connect_client, make_server, result):
    server = make_server("a", "b_2")
    server.handlers["tools/call"] = make_result_handler(result)
    async with connect_client(server) as agent:
        await agent.call("a", {"user": "ada_secret"})
        assert agent.get_events("sunset_call")
        assert "secret" not in repr([agent.recorded_events, agent.compat.status()])


@in_process_frontends
async def test_notice_is_emitted_once_per_compat_until_its_facts_change(connect_client, make_server):
    events = []
    server = make_server(DEPRECATED_TOOL, "new_one")
    compat = Compat(on_event=events.append)
    for description in (
        DEPRECATED_TOOL["description"],
        DEPRECATED_TOOL["description"] + " Sorry.",
        "Deprecated, removal on 2027-01-05.",
    ):
        server.tools[0] = make_tool("old", description)
        async with connect_client(server, compat=compat) as agent:
            await agent.list_tool_names()
    assert [event.fields["sunset"] for event in events if event.name == "compat.deprecated"] == [
        "2027-01-12",
        "2027-01-05",
    ]


@parametrize_frontends("wrap")
async def test_earliest_sunset_applies_unless_settings_override_it(connect_client, make_server):
    tool = make_tool("old", DEPRECATED_TOOL["description"], _meta={"sunset": "2027-01-08"})
    for tool_policies, expected_sunsets in [
        ({}, ["2027-01-08"]),
        ({"old": ToolPolicy(sunset="2028-01-01")}, ["2028-01-01"]),
        ({"old": ToolPolicy(deprecated=False)}, []),
    ]:
        async with connect_client(make_server(tool), tools=tool_policies) as agent:
            await agent.call("old")
            assert [event["sunset"] for event in agent.get_events("sunset_call")] == expected_sunsets


async def test_settings_can_deprecate_a_tool_without_a_server_notice(connect_client, make_server):
    tool_policies = {"s": {"deprecated": "Ask the data team.", "replacement": "s_v2"}, "unlisted": {"deprecated": True}}
    async with connect_client(make_server("s", "s_v2"), tools=tool_policies) as agent:
        assert await agent.list_tool_names() == ["s", "s_v2"]
        for name in ("s", "s_v2", "unlisted"):
            await agent.call(name)
        assert [(event["tool"], event["source"], event["message"]) for event in agent.get_events("sunset_call")] == [
            ("s", "settings", "Ask the data team."),
            ("unlisted", "settings", None),
        ]


REPLACEMENT_CHAINS = [
    make_tool("a_1", "Deprecated: use a_2."),
    make_tool("a_2", "Deprecated: use a_3."),
    "a_3",
    make_tool("b_1", "Deprecated: use b_2."),
    make_tool("b_2", "Deprecated: use b_1."),
    make_tool("c_1", "Deprecated: use missing_tool."),
]


async def test_hide_requires_a_replacement_chain_that_ends_in_a_supported_tool(connect_client, make_server):
    async with connect_client(make_server(*REPLACEMENT_CHAINS), deprecated_tools="hide") as agent:
        assert await agent.list_tool_names() == ["a_3", "b_1", "b_2", "c_1"]
        assert await agent.get_called_tool("a_1") == "a_1"
        assert agent.get_events("sunset_call")[0]["replacement"] == "a_2"


async def test_label_prepends_a_deprecation_line_to_the_description(connect_client, make_server):
    async with connect_client(make_server(DEPRECATED_TOOL, "new_one"), deprecated_tools="label") as agent:
        assert [tool["description"] for tool in await agent.list_tools()] == [
            "Does a thing.",
            f"[Deprecated. Removal on 2027-01-12. Use new_one instead.]\n{DEPRECATED_TOOL['description']}",
        ]


async def test_refuse_deprecated_blocks_the_call_and_suggests_the_final_replacement(connect_client, make_server):
    server = make_server(*REPLACEMENT_CHAINS)
    async with connect_client(server, refuse=["deprecated"]) as agent:
        with agent.raises(CallRefused, "'a_1' is deprecated; use 'a_3'"):
            await agent.call("a_1")
        assert len(agent.get_events("sunset_call")) == 1
    assert not server.calls


@in_process_frontends
async def test_refuse_past_sunset_applies_from_the_sunset_date(connect_client, make_server, clock):
    async with connect_client(make_server(DEPRECATED_TOOL), refuse={"past_sunset"}, clock=clock) as agent:
        clock.now += 10 * 86_400 - 1
        assert await agent.get_called_tool("old") == "old"
        clock.now += 1
        with agent.raises(CallRefused, "2027-01-12"):
            await agent.call("old")


@in_process_frontends
async def test_callback_error_is_logged_once_and_does_not_fail_the_call(connect_client, make_server, caplog):
    async with connect_client(make_server(DEPRECATED_TOOL), compat=Compat(on_event=lambda event: 1 / 0)) as agent:
        assert await agent.get_called_tool("old") == "old"
    assert caplog.text.count("compat.callback_failed") == 1


@parametrize_frontends("wrap")
async def test_server_text_is_escaped_and_truncated_in_logs(connect_client, make_server, caplog):
    server = make_server(make_tool("a\nERROR forged", "Deprecated: \x1b[2J\u202e" + "x" * 5000))
    server.info["name"] = "evil\r\n"
    with caplog.at_level(logging.INFO, "mcp_client_compat"):
        async with connect_client(server, cache_ttl=60) as agent:
            await agent.call("a\nERROR forged")
    assert len(caplog.messages) == 3
    assert all(message.isprintable() and len(message) < 500 for message in caplog.messages)


@parametrize_frontends("wrap")
async def test_events_are_written_to_structlog_when_configured(connect_client, make_server, caplog):
    try:
        with structlog.testing.capture_logs() as lines:
            async with connect_client(make_server(DEPRECATED_TOOL), cache_ttl=60) as agent:
                await agent.call("old")
    finally:
        structlog.reset_defaults()
    assert [(line["event"], line["log_level"]) for line in lines] == [
        ("compat.negotiated", "info"),
        ("compat.deprecated", "warning"),
        ("compat.sunset_call", "warning"),
    ]
    assert not caplog.messages


def test_warnings_are_written_only_to_stderr_when_logging_is_unconfigured():
    program = """if True:
        import anyio, logging, sys
        from mcp import ClientSession
        from mcp_client_compat import Compat
        from tests.support.fake_server import FakeServer, make_tool
        async def main():
            server = FakeServer(make_tool("old", "Deprecated."))
            async with Compat().transport(server.transport) as streams, ClientSession(*streams) as session:
                await session.initialize()
                await session.call_tool("old")
        anyio.run(main)
        assert not logging.root.handlers and "structlog" not in sys.modules
    """
    process = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True)
    assert process.stdout == ""
    assert [line.split()[:4] for line in process.stderr.splitlines()] == [
        [f"compat.{name}", "server=scripted", "subject=tool", "tool=old"] for name in ("deprecated", "sunset_call")
    ]


@parametrize_frontends("wrap")
async def test_threads_that_share_a_compat_have_separate_listings(connect_client):
    compat = Compat()
    tool_names = {}

    async def record_tool_names(name):
        async with connect_client(FakeServer(name), compat=compat) as agent:
            tool_names[name] = await agent.list_tool_names()

    async with anyio.create_task_group() as tasks:
        for name in "abcd":
            tasks.start_soon(anyio.to_thread.run_sync, anyio.run, record_tool_names, name)
    assert tool_names == {name: [name] for name in "abcd"}


@in_process_frontends
async def test_status_is_immutable(connect_client, make_server):
    async with connect_client(make_server(DEPRECATED_TOOL, "s_v1", "s_v2"), tools={"s": 1}, name="mine") as agent:
        await agent.list_tool_names()
        (status,) = agent.compat.status()
    assert (status.server, status.selections["s"].hidden, [notice.tool for notice in status.notices]) == (
        "mine",
        ("s_v2",),
        ["old"],
    )
    with pytest.raises(TypeError):
        status.selections["s"] = None


@in_process_frontends
async def test_call_succeeds_with_unprintable_context_and_deleted_working_directory(
    connect_client, make_server, tmp_path, monkeypatch
):
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    namespace = {}
    exec(compile("async def call(s): return await s.call_tool('old')", f"/{tmp_path.name}.py", "exec"), namespace)
    async with connect_client(make_server(DEPRECATED_TOOL)) as agent:
        await agent.list_tool_names()
        monkeypatch.chdir(tmp_path)
        tmp_path.rmdir()
        with structlog.contextvars.bound_contextvars(unprintable=Unprintable()):
            await namespace["call"](agent.session)
        assert [(event["unprintable"], event["caller"]) for event in agent.get_events("sunset_call")] == [
            ("<Unprintable>", f"/{tmp_path.name}.py:1")
        ]


@in_process_frontends
async def test_deprecated_value_is_detected_in_tuple_and_enum_arguments(connect_client, make_server):
    speeds = {"type": "array", "items": {"oneOf": [{"const": "fast"}, {"const": "slow", "deprecated": True}]}}
    async with connect_client(make_server(make_tool("a", properties={"speeds": speeds}))) as agent:
        await agent.call("a", {"speeds": (enum.Enum("Speed", {"SLOW": "slow"}).SLOW,)})
        assert [event["value"] for event in agent.get_events("sunset_call")] == ["slow"]


async def test_configured_deprecation_applies_when_listing_fails(connect_client, make_server):
    server = make_server()
    server.handlers["tools/list"] = make_error_handler(-32603, "broken")
    async with connect_client(server, tools={"old": {"deprecated": True}}, refuse=["deprecated"]) as agent:
        with agent.raises(CallRefused, "'old' is deprecated"):
            await agent.call("old")
