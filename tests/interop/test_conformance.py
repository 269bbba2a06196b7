"""The official conformance suite's client scenarios, other than those for OAuth and skills, through `connect`."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.interop.installs import install_node_modules

OLD, NEW = "2025-11-25", "2026-07-28"
RUNS = [
    *((scenario, OLD) for scenario in ("initialize", "elicitation-sep1034-client-defaults", "sse-retry")),
    *((scenario, version) for scenario in ("tools_call", "json-schema-2020-12-preservation") for version in (OLD, NEW)),
    *(
        (scenario, NEW)
        for scenario in ("request-metadata", "sep-2322-client-request-state", "json-schema-ref-no-deref")
    ),
    *((scenario, NEW) for scenario in ("http-standard-headers", "http-custom-headers", "http-invalid-tool-headers")),
]


def run_conformance_suite(*arguments):
    suite = install_node_modules("@modelcontextprotocol/conformance@0.2.0-alpha.12") / ".bin/conformance"
    # Its servers listen on every interface, so it runs in a network namespace that has only loopback.
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return subprocess.run([*isolated, "node", suite, *arguments], capture_output=True, text=True, timeout=120)


def test_no_scenario_is_left_out():
    listed = run_conformance_suite("list", "--client").stdout
    names = {line.split()[1] for line in listed.splitlines() if line.startswith("  - ")}
    assert {name for name in names if not name.startswith(("auth/", "sep-2640"))} == {scenario for scenario, _ in RUNS}


@pytest.mark.parametrize(("scenario", "version"), RUNS)
def test_the_scenario_passes_and_the_client_exits_cleanly(scenario, version, tmp_path):
    client = shlex.join([sys.executable, str(Path(__file__).with_name("conformance_client.py"))])
    process = run_conformance_suite(
        "client", "--command", client, "--scenario", scenario, "--spec-version", version, "-o", tmp_path
    )
    assert process.returncode == 0, process.stdout + process.stderr
    (checks,) = (json.loads(path.read_text()) for path in tmp_path.rglob("checks.json"))
    statuses = {check["status"] for check in checks}
    assert "SUCCESS" in statuses
    assert statuses.isdisjoint({"FAILURE", "WARNING"})
    assert not any("Traceback" in path.read_text() for path in tmp_path.rglob("stderr.txt"))
