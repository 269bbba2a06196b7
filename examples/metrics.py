"""An agent that calls a deprecated tool and serves its metrics to Prometheus: `metrics.py PORT CALLS`.

It requires the package `opentelemetry-exporter-prometheus`, and runs until stdin is closed.
"""

import sys
from pathlib import Path

import anyio
from mcp import StdioServerParameters
from opentelemetry import metrics
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import start_http_server

from mcp_client_compat import Compat

port, calls = map(int, sys.argv[1:])
server = StdioServerParameters(command=sys.executable, args=[str(Path(__file__).with_name("users_server.py"))])

metrics.set_meter_provider(MeterProvider(metric_readers=[PrometheusMetricReader()]))
start_http_server(port, addr="127.0.0.1")


async def main():
    async with Compat().connect(server) as client:
        for _ in range(calls):
            await client.call_tool("query_users_v1", {"name": "ada"})
        await anyio.to_thread.run_sync(sys.stdin.read)


anyio.run(main)
