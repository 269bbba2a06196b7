"""The pytest plugin, run in a subprocess on a temporary project."""

import subprocess
import sys

import pytest

from tests.support.fork_server import get_forked_python
from tests.support.frontends import ROOT

TEST_MODULE_SOURCE = f"""
import sys
import anyio
sys.path.append({str(ROOT)!r})
from tests.support.fake_server import FakeServer, make_tool
from tests.support.frontends import ClientFactory

async def call_tool(name):
    async with ClientFactory("wrap")(FakeServer(make_tool("old", "Deprecated: use `new`."), "new")) as agent:
        await agent.call(name)

def test_old():
    anyio.run(call_tool, "old")

def test_new():
    anyio.run(call_tool, "new")
"""


def run_pytest(directory, source, *options, python=None):
    (directory / "test_agent.py").write_text(source)
    command = [python or get_forked_python(), "-m", "pytest", "-q", "-p", "no:hypothesispytest", *options]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


@pytest.mark.parametrize("worker_count", ["0", "1"])
@pytest.mark.parametrize(
    ("options", "expected_summary"), [([], "2 passed"), (["--mcp-fail-deprecated"], "1 failed, 1 passed")]
)
def test_deprecated_calls_are_summarized_and_fail_tests_only_with_the_option(
    tmp_path, worker_count, options, expected_summary
):
    output = run_pytest(tmp_path, TEST_MODULE_SOURCE, "-n", worker_count, *options).stdout
    assert "scripted: old is deprecated; use new\n    1x in test_agent.py::test_old\n" in output
    assert expected_summary in output


def test_plugin_imports_no_sdk_and_prints_nothing_in_an_unrelated_project(tmp_path):
    source = "import sys\ndef test_it():\n    assert 'mcp_client_compat' in sys.modules and 'mcp' not in sys.modules"
    process = run_pytest(tmp_path, source, python=sys.executable)
    assert (process.returncode, "MCP" in process.stdout) == (0, False)


def test_an_xpass_with_a_deprecated_call_sets_the_exit_status(tmp_path):
    source = TEST_MODULE_SOURCE.replace("def test_old", "import pytest\n@pytest.mark.xfail\ndef test_old")
    process = run_pytest(tmp_path, source, "--mcp-fail-deprecated")
    assert (process.returncode, "1 failed, 1 passed" in process.stdout) == (1, True)
