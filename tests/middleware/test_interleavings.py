"""A state machine that interleaves lists, calls, changes, cancellations, failures and restarts."""

import itertools
import math
import re
from functools import partial

import anyio
import trio.testing
from anyio.from_thread import start_blocking_portal
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.support.fake_server import FakeServer, RpcError, make_read_only_tool, make_tool
from tests.support.frontends import ClientFactory, FakeClock, SdkError, in_process_frontends


def make_tools(change_count):
    """Return a listing in which one tool's name contains `change_count`, which identifies a stale listing."""
    return [make_read_only_tool("read"), make_tool(f"t{change_count}"), make_tool("write")]


class Simulation:
    """A client and a fake server whose responses the state machine releases one at a time."""

    def __init__(self, frontend, modern):
        self.server = FakeServer(*make_tools(0), modern=modern)
        self.clock = FakeClock()
        self.client_factory = ClientFactory(frontend)
        self.server.handlers |= {
            "tools/list": self.delay_responses(self.server.list_tools),
            "tools/call": self.delay_responses(self.server.call_tool),
        }
        self.change_count = 0
        self.pending_responses = []
        self.scopes = []
        self.stale_reads = []
        self.call_numbers = itertools.count()
        self.responds_immediately = False
        self.can_restart = frontend != "wrap"
        self.disconnect_count = self.acknowledged_disconnect_count = 0
        self.acknowledged_at_start = {}  # By call number: `acknowledged_disconnect_count` when the call began.
        self.unguarded_writes = []  # Writes that reached the server although their caller had not acknowledged a loss.

    def delay_responses(self, handler):
        async def handle_request(request):
            if request["method"] == "tools/call" and request["params"]["name"] == "write":
                number = request["params"]["arguments"]["number"]
                self.unguarded_writes += [number] * (self.acknowledged_at_start[number] < self.disconnect_count)
            result = await handler(request)
            pending_response = {"released": anyio.Event(), "fail": False}
            if not self.responds_immediately:
                self.pending_responses.append(pending_response)
                await pending_response["released"].wait()
            if pending_response["fail"]:
                raise RpcError(-32603, "transient error")
            return result

        return handle_request

    async def run_client(self, *, task_status):
        """Keep the client open until `finished` is set, and return the number of leaked tasks."""
        initial_task_count = len(anyio.get_running_tasks())
        self.finished = anyio.Event()
        async with (
            self.client_factory(self.server, clock=self.clock, timeout=1000) as self.agent,
            anyio.create_task_group() as self.tasks,
        ):
            task_status.started()
            await self.finished.wait()
        return len(anyio.get_running_tasks()) - initial_task_count

    async def run_step(self, action, *args):
        await action(*args)
        await anyio.wait_all_tasks_blocked()

    async def start_operation(self, operation):
        async def run(scope):
            with scope:
                try:
                    await operation()
                except SdkError as error:
                    assert re.search("transient error|Connection closed", str(error))  # noqa: PT017

        self.scopes.append(anyio.CancelScope())
        self.tasks.start_soon(run, self.scopes[-1])

    async def list_tools(self):
        expected_change_count = self.change_count
        _, name, _ = await self.agent.list_tool_names()
        if int(name[1:]) < expected_change_count:
            self.stale_reads.append((name, expected_change_count))

    async def call_tool(self, name):
        number = next(self.call_numbers)
        self.acknowledged_at_start[number] = self.acknowledged_disconnect_count
        try:
            await self.agent.call(name, {"number": number})
        except SdkError as error:
            if "may have lost its state" in str(error):
                self.acknowledged_disconnect_count = self.disconnect_count
            raise

    async def disconnect_server(self):
        if self.can_restart and self.server.start_count > self.disconnect_count:
            self.disconnect_count += 1
            self.clock.now += 30  # Past any backoff.
            self.pending_responses.clear()
            self.server.disconnect()

    async def change_tools(self):
        self.change_count += 1
        self.server.tools = make_tools(self.change_count)
        if self.server.start_count > self.disconnect_count:
            await self.server.send_list_changed()

    async def release_response(self, index, fail):
        if self.pending_responses:
            pending_response = self.pending_responses.pop(index % len(self.pending_responses))
            pending_response["fail"] = fail
            pending_response["released"].set()

    async def cancel_operation(self, index):
        if self.scopes:
            self.scopes.pop(index % len(self.scopes)).cancel()

    async def finish(self):
        self.responds_immediately = True
        while self.pending_responses:
            await self.release_response(0, False)
        await self.run_step(self.change_tools)
        assert f"t{self.change_count}" in await self.agent.list_tool_names()
        self.finished.set()


@in_process_frontends
def test_no_interleaving_causes_stale_read_repeated_call_unguarded_write_or_task_leak(frontend, modern):
    class InterleavingMachine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.simulation = Simulation(frontend, modern)
            self.client_future, _ = portal.start_task(self.simulation.run_client)

        def run_action(self, action, *args):
            portal.call(self.simulation.run_step, action, *args)

        @rule()
        def list_tools(self):
            self.run_action(self.simulation.start_operation, self.simulation.list_tools)

        @rule(name=st.sampled_from(["read", "write"]))
        def call_tool(self, name):
            self.run_action(self.simulation.start_operation, partial(self.simulation.call_tool, name))

        @rule()
        def disconnect_server(self):
            self.run_action(self.simulation.disconnect_server)

        @rule()
        def advance_clock(self):
            portal.call(clock.jump, 1)
            self.run_action(anyio.lowlevel.checkpoint)

        @rule()
        def change_tools(self):
            self.run_action(self.simulation.change_tools)

        @rule(index=st.integers(0, 5), fail=st.sampled_from([False, False, False, True]))
        def release_response(self, index, fail):
            self.run_action(self.simulation.release_response, index, fail)

        @rule(index=st.integers(0, 5))
        def cancel_operation(self, index):
            self.run_action(self.simulation.cancel_operation, index)

        @invariant()
        def assert_safety_properties(self):
            call_numbers = [call["arguments"]["number"] for call in self.simulation.server.calls]
            assert (self.simulation.stale_reads, self.simulation.unguarded_writes, len(call_numbers)) == (
                [],
                [],
                len(set(call_numbers)),
            )

        def teardown(self):
            # Enabled only here: between rules, a pause of this thread would jump to the connection's timeout.
            portal.call(setattr, clock, "autojump_threshold", 0.5)
            try:
                portal.call(self.simulation.finish)
                assert self.client_future.result(30) <= 0
            finally:
                portal.call(setattr, clock, "autojump_threshold", math.inf)
            self.assert_safety_properties()

    clock = trio.testing.MockClock()
    with start_blocking_portal("trio", {"clock": clock}) as portal:
        run_state_machine_as_test(InterleavingMachine, settings=settings(max_examples=60, stateful_step_count=30))
