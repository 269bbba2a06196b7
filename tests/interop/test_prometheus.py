"""The query and the alert rule of `docs/monitoring.md`, on a real Prometheus that collects from two agents."""

import json
import subprocess
import time
from contextlib import ExitStack, suppress
from urllib.parse import urlencode
from urllib.request import urlopen

from tests.interop.installs import install_python
from tests.support.docs import find_code_blocks
from tests.support.frontends import ROOT
from tests.support.http_server import find_closed_port


def test_the_query_and_the_alert_sum_over_the_fleet(tmp_path):
    python = install_python("opentelemetry-exporter-prometheus==0.67b2", with_checkout=True)
    (query,), (rules,) = (
        find_code_blocks("docs/monitoring.md", "promql"),
        find_code_blocks("docs/monitoring.md", "yaml"),
    )
    agents, address = {find_closed_port(): 3, find_closed_port(): 4}, f"127.0.0.1:{find_closed_port()}"
    (tmp_path / "rules.yml").write_text(rules)
    configuration = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yml"],
        "scrape_configs": [
            {"job_name": "agents", "static_configs": [{"targets": [f"127.0.0.1:{port}" for port in agents]}]}
        ],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(configuration))

    def fetch_api_data(path):
        with urlopen(f"http://{address}/api/v1/{path}", timeout=5) as response:
            return json.load(response)["data"]

    def read_sums_and_alerts():
        sums = [
            (row["metric"]["tool"], float(row["value"][1]))
            for row in fetch_api_data("query?" + urlencode({"query": query}))["result"]
        ]
        return sums, [(alert["labels"]["tool"], float(alert["value"])) for alert in fetch_api_data("alerts")["alerts"]]

    commands = [[python, ROOT / "examples/metrics.py", str(port), str(calls)] for port, calls in agents.items()]
    with ExitStack() as stack:
        for command in (*commands, ["prometheus", f"--web.listen-address={address}", "--log.level=error"]):
            stack.callback(
                stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE)).terminate
            )
        latest, expected, deadline = None, ([("query_users_v1", 7)],) * 2, time.monotonic() + 90
        while latest != expected and time.monotonic() < deadline:
            time.sleep(0.5)  # Prometheus scrapes on its own schedule.
            with suppress(OSError):
                latest = read_sums_and_alerts()
    assert latest == expected
