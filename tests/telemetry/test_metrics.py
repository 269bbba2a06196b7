"""OpenTelemetry metrics. The test uses a subprocess because a meter provider can be set only once per process."""

import json
import subprocess
import sys

from tests.support.frontends import ROOT

PROGRAM = """if True:
    import anyio, json
    from tests.support.fake_server import FakeServer, make_tool
    from tests.support.frontends import FakeClock, ClientFactory
    from opentelemetry import metrics
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
    async def main():
        extra_tools = [f"t{number}" for number in range(600)]
        server = FakeServer(make_tool("s_v1", "Deprecated. Removed on 2027-01-12."), *extra_tools)
        async with ClientFactory("wrap")(server, cache_ttl=60, clock=FakeClock()) as agent:
            await agent.list_tool_names()
            await agent.list_tool_names()
            for name in ("s_v1", "s_v1", "unknown", *extra_tools):
                await agent.call(name)
            (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
            print(json.dumps({m.name: [[p.attributes, p.value] for p in m.data.data_points] for m in scope.metrics}))
    anyio.run(main)
"""


def test_calls_sunsets_and_cache_outcomes_are_measured_with_bounded_labels():
    process = subprocess.run([sys.executable, "-c", PROGRAM], cwd=ROOT, capture_output=True, check=True)
    points_by_metric = {
        name.removeprefix("mcp_client_compat."): points for name, points in json.loads(process.stdout).items()
    }
    expected_labels = {"server": "scripted", "tool": "s_v1", "subject": "tool", "parameter": ""}
    assert (points_by_metric["sunset_calls"], points_by_metric["days_to_sunset"]) == (
        [[expected_labels, 2]],
        [[expected_labels, 10]],
    )
    assert {labels["outcome"]: value for labels, value in points_by_metric["listings"]} == {"miss": 1, "hit": 1}
    assert [(labels["tool"], labels["version"], value) for labels, value in points_by_metric["calls"][:2]] == [
        ("s_v1", "1", 2),
        ("unlisted", "", 1),
    ]
    assert (len(points_by_metric["calls"]), sum(value for _, value in points_by_metric["calls"])) == (501, 603)
