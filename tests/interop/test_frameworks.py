"""Each framework's example, run in its own environment through its real agent loop, with a scripted model."""

import ast
import json
import os
import re
import subprocess
import sys
import textwrap

import pytest

from tests.interop.frameworks.loopback import serve_gateway
from tests.interop.installs import NO_TELEMETRY, get_node_server_command, install_python, isolate_network
from tests.support.fake_server import make_tool
from tests.support.frontends import COMMAND, ROOT, needs_sdk_v2
from tests.support.http_server import FakeHTTPServer

pytestmark = needs_sdk_v2  # For the server, which runs in this environment.

MCP_1, MCP_2, FASTMCP = "mcp==1.30.0", "mcp==2.4.1", "fastmcp==4.2.12"
PINS = {
    "openai_agents": ("openai-agents==0.30.0", MCP_2),
    "openai_agents-mcp1": ("openai-agents==0.30.0", MCP_1),
    "fastmcp": (FASTMCP, MCP_2),
    "pydantic_ai": ("pydantic-ai-slim[mcp]==2.85.0", "fastmcp-slim==4.2.12", MCP_2),
    "langchain": ("langchain[mcp]==1.7.1", FASTMCP, MCP_2),
    "langchain_mcp_adapters": ("langchain-mcp-adapters==0.3.2", "langchain==1.7.1", MCP_1),
    "strands": ("strands-agents==1.72.0", "mcp==2.3.0"),
    "llama_index": ("llama-index-tools-mcp==0.6.0", "llama-index-core==0.14.26", MCP_2),
    "anthropic": ("anthropic[mcp]==2.25.0", MCP_2),
    "google_adk": ("google-adk[mcp]==2.17.1", MCP_2),
}
EXAMPLES = ROOT / "examples/frameworks"
USERS_SERVER = [sys.executable, str(ROOT / "examples/users_server.py")]
OFFERED = ["enable_counting", "query_users_v2"]
OFFERED_AFTER_CHANGE = ["count_users", *OFFERED]

each_framework = pytest.mark.parametrize("env", PINS)
on_both_sdk_lines = pytest.mark.parametrize("env", ["openai_agents", "openai_agents-mcp1"])


@pytest.fixture
def run(tmp_path):
    """Return a runner for a function of `frameworks/scenarios.py`. It has no network unless given a `url`."""

    def run(env, scenario, **arguments):
        python = install_python(*PINS[env], with_checkout=True)
        command = [python, ROOT / "tests/interop/frameworks/scenarios.py", scenario, json.dumps(arguments)]
        environment = {
            "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(tmp_path),
            **NO_TELEMETRY,
        }
        command = command if "url" in arguments else isolate_network(command)
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=120)
        return json.loads((tmp_path / "observed.json").read_text())

    return run


@pytest.fixture
def run_example(run, tmp_path):
    """Return a runner for an example, whose output has every message that the server received under "requests"."""

    def run_example(env, *calls, **options):
        request_log = tmp_path / "wire.jsonl"
        command = ["sh", "-c", 'tee "$0" | "$@"', str(request_log), *USERS_SERVER]
        observed = run(env, "run_example", framework=env.partition("-")[0], command=command, calls=calls, **options)
        return {**observed, "requests": [json.loads(line) for line in request_log.read_text().splitlines()]}

    return run_example


def get_request_params(observed, method):
    return [request.get("params", {}) for request in observed["requests"] if request.get("method") == method]


def list_sunset_calls(observed):
    return [
        (event["tool"], event["replacement"]) for event in observed["events"] if event["event"] == "compat.sunset_call"
    ]


def contains_user(env, result):
    return ("ada" if env == "fastmcp" else "grace") in result


@each_framework
def test_the_model_is_offered_only_the_supported_version(run_example, env):
    observed = run_example(env, "query_users_v2")
    assert {tuple(offered) for offered in observed["offered"]} == {tuple(OFFERED)}
    assert [call["name"] for call in get_request_params(observed, "tools/call")] == ["query_users_v2"]
    assert contains_user(env, observed["results"][0])
    assert list_sunset_calls(observed) == []


@each_framework
def test_a_call_to_a_deprecated_tool_works_and_is_logged_once(run_example, env):
    observed = run_example(env, "query_users_v1", pin=1)
    assert contains_user(env, observed["results"][0])
    assert list_sunset_calls(observed) == [("query_users_v1", "query_users_v2")]


@pytest.mark.parametrize("env", ["langchain", "langchain_mcp_adapters", "llama_index", "anthropic", "google_adk"])
def test_a_framework_with_a_snapshot_does_not_see_a_change_during_a_run(run_example, env):
    observed = run_example(env, "enable_counting", "query_users_v2")
    assert "enabled" in observed["results"][0]
    assert observed["offered"] == [OFFERED] * 3


@on_both_sdk_lines
def test_ten_steps_of_openai_agents_with_one_change_list_twice_instead_of_eleven_times(run_example, env):
    calls = ["query_users_v2"] * 4 + ["enable_counting"] + ["count_users"] * 5
    stock, wrapped = run_example(env, *calls, stock=True), run_example(env, *calls)
    lists = 11 if env.endswith("mcp1") else 2  # On older protocol versions, this server does not declare listChanged.
    assert (len(get_request_params(stock, "tools/list")), len(get_request_params(wrapped, "tools/list"))) == (11, lists)
    assert [call["name"] for call in get_request_params(wrapped, "tools/call")] == calls
    assert wrapped["offered"] == [OFFERED] * 5 + [OFFERED_AFTER_CHANGE] * 6


@on_both_sdk_lines
def test_openai_agents_over_http_keeps_its_headers_and_the_settings(run, env):
    with serve_gateway(expires=False) as gateway:
        observed = run(env, "run_openai_agents_over_http", url=gateway.url, calls=["query_users_v1"], renew=False)
    assert {headers.get("x-team") for headers in gateway.headers} == {"blue"}
    assert observed["offered"] == [["enable_counting", "query_users_v1"]] * 2
    assert "grace" in observed["results"][0]
    assert len(list_sunset_calls(observed)) == 1
    assert gateway.calls == [(observed["session_id"], "query_users_v1")]


@on_both_sdk_lines
@pytest.mark.parametrize("renew", [True, False], ids=["renewed_by_the_framework", "renewed_by_compat"])
def test_openai_agents_keeps_its_headers_and_the_settings_on_a_renewed_session(run, env, renew):
    with serve_gateway(expires=True) as gateway:
        observed = run(env, "run_openai_agents_over_http", url=gateway.url, calls=["query_users_v1"] * 3, renew=renew)
    assert {headers.get("x-team") for headers in gateway.headers} == {"blue"}
    assert observed["offered"] == [["enable_counting", "query_users_v1"]] * 4
    assert ["grace" in result for result in observed["results"]] == [
        True,
        renew,
        True,
    ]  # The framework renews with no failure.
    assert len(gateway.calls) == 2 + renew  # No call is sent twice.
    assert len(list_sunset_calls(observed)) == 3
    _, second = dict(gateway.calls)
    if renew:
        assert observed["session_id"] == second


def test_openai_agents_with_an_allow_list_runs_unchanged_across_a_published_breaking_release(run, tmp_path):
    old, new = (get_node_server_command("server-everything", version) for version in ("2025.9.25", "2026.8.31"))
    calls = [["annotatedMessage", {"messageType": "success"}], ["longRunningOperation", {"duration": 0, "steps": 1}]]
    (tmp_path / "mcp-client-compat.toml").write_text('lock = "mcp-client-compat.lock"\n')

    def run_command(*arguments):
        return subprocess.run([*COMMAND, *arguments], cwd=tmp_path, check=False, timeout=120).returncode

    assert run_command("lock", "--", *old) == 0
    before = run("openai_agents", "run_openai_agents_with_allow_list", command=old, calls=calls)
    assert run_command("migrate", "--write", "--", *new) == 0
    after = run("openai_agents", "run_openai_agents_with_allow_list", command=new, calls=calls)
    for observed in (before, after):
        assert observed["offered"] == [["annotatedMessage", "longRunningOperation"]] * 3
        assert "Operation completed successfully" in observed["results"][0]
        assert "Long running operation completed" in observed["results"][1]


def test_openai_agents_rejects_unsupported_servers(run):
    observed = run("openai_agents", "run_openai_agents_misused", command=USERS_SERVER)
    assert "got dict" in observed["other"]
    assert "already connected" in observed["connected"]
    assert "already been applied" in observed["twice"]


def test_pydantic_ai_sees_a_change_during_a_run_on_2026_07_28(run_example):
    stock = run_example("pydantic_ai", "enable_counting", "query_users_v2", stock=True)
    assert "count_users" not in stock["offered"][-1]
    observed = run_example("pydantic_ai", "enable_counting", "count_users")
    versions = {
        call["_meta"]["io.modelcontextprotocol/protocolVersion"] for call in get_request_params(observed, "tools/call")
    }
    assert versions == {"2026-07-28"}
    assert observed["offered"] == [OFFERED, OFFERED_AFTER_CHANGE, OFFERED_AFTER_CHANGE]
    assert observed["results"][-1] == "3"


@pytest.mark.parametrize("auth_on", ["transport", "client"])
def test_fastmcp_keeps_the_users_auth_and_headers(run, auth_on):
    with serve_gateway(expires=False) as gateway:
        observed = run("fastmcp", "run_fastmcp_over_http", url=gateway.url, auth_on=auth_on, calls=1)
    assert {(headers.get("authorization"), headers.get("x-team")) for headers in gateway.headers} == {
        ("Bearer secret", "blue")
    }
    assert (observed["offered"], observed["results"]) == (OFFERED, [["grace"]])


def test_fastmcp_keeps_each_users_private_listing_apart(run):
    with FakeHTTPServer().serve() as http_server:
        http_server.tools = lambda headers: [make_tool(f"of_{headers['Authorization']}")]
        assert run("fastmcp", "run_fastmcp_as_two_users", url=http_server.url)["offered"] == [["of_ann"], ["of_bob"]]


def test_fastmcp_keeps_the_users_auth_and_headers_on_a_renewed_session(run):
    with serve_gateway(expires=True) as gateway:
        observed = run("fastmcp", "run_fastmcp_over_http", url=gateway.url, auth_on="client", calls=3)
    assert {(headers.get("authorization"), headers.get("x-team")) for headers in gateway.headers} == {
        ("Bearer secret", "blue")
    }
    before, failure, after = observed["results"]
    assert (observed["offered"], before, after) == (OFFERED, ["grace"], ["grace"])
    assert "did not run" in failure
    first, second = (session for session, _ in gateway.calls)
    assert first != second == observed["session_id"]


@pytest.mark.parametrize(("keep_alive", "starts"), [(None, 1), (False, 2)], ids=["by_default", "keep_alive_off"])
def test_fastmcp_keeps_a_process_alive_between_two_blocks(run, tmp_path, keep_alive, starts):
    command = ["sh", "-c", 'echo start >> "$0"; exec "$@"', str(tmp_path / "starts"), *USERS_SERVER]
    observed = run("fastmcp", "run_fastmcp_twice", command=command, keep_alive=keep_alive)
    assert (observed["offered"], observed["still_open"]) == ([OFFERED, OFFERED], 0)
    assert (tmp_path / "starts").read_text().count("start") == starts


@pytest.mark.parametrize("as_config", [False, True], ids=["transport", "config"])
@pytest.mark.parametrize("fault", ["exits_on_probe", "dies_with_pipe_open"])
def test_fastmcp_connects_to_a_server_that_the_probe_kills(run, tmp_path, fault, as_config):
    command = [sys.executable, str(ROOT / "tests/support/faulty_server.py"), fault, str(tmp_path / "journal")]
    assert run("fastmcp", "run_fastmcp_twice", command=command, as_config=as_config)["offered"] == [["a"], ["a"]]
    starts = re.findall(r"start (\d+)", (tmp_path / "journal").read_text())
    assert len(starts) == 2
    for process in starts:
        with pytest.raises(ProcessLookupError):
            os.kill(int(process), 0)


def test_fastmcp_works_in_process_and_leaves_the_users_transport_without_a_policy(run):
    observed = run("fastmcp", "run_fastmcp_in_process")
    assert (observed["offered"], observed["results"]) == (["query_users_v2"], "version 2")
    assert observed["stock"] == ["query_users_v1", "query_users_v2", "query_users_v3"]


def test_fastmcp_rejects_unsupported_servers(run):
    observed = run("fastmcp", "run_fastmcp_misused", command=USERS_SERVER)
    assert "one server's policy" in observed["several"]
    assert "already been applied" in observed["twice"]


@pytest.mark.parametrize("env", ["openai_agents", "fastmcp"])
def test_importing_the_integrations_imports_no_framework(run, env):
    observed = run(env, "run_imports")
    assert observed["public"] == ["fastmcp", "openai_agents"]
    assert {"agents", "openai", "fastmcp"}.isdisjoint(observed["loaded"])


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_adoption_takes_at_most_three_lines(example):
    source = example.read_text()
    code = source.splitlines()[ast.parse(source).body[0].end_lineno :]
    assert 1 <= sum(bool(re.search("[cC]ompat|SETTINGS|LOG", line)) for line in code) <= 3


def test_each_block_in_the_docs_is_lines_of_the_example_that_its_section_links_to():
    page = (ROOT / "docs/frameworks.md").read_text()
    example_link = re.compile(r"\(\.\./examples/frameworks/(\w+\.py)\)")
    for section in page.split("\n## "):
        for block in re.findall(r"```python\n(.*?)```", section, re.DOTALL):
            name = example_link.findall(section)[0]
            lines = (EXAMPLES / name).read_text().splitlines()
            for paragraph in block.strip().split("\n\n"):
                size = paragraph.count("\n") + 1
                runs = [textwrap.dedent("\n".join(lines[start : start + size])) for start in range(len(lines))]
                assert paragraph in runs, name
    assert sorted(example_link.findall(page)) == sorted(path.name for path in EXAMPLES.glob("*.py"))
