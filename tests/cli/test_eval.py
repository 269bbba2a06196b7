"""`eval`, against a fake chat endpoint on loopback."""

import json
import re
import shlex
import subprocess

import pytest

from tests.support.docs import find_code_blocks
from tests.support.fake_server import FakeServer, make_tool
from tests.support.fork_server import get_forked_python
from tests.support.frontends import COMMAND, ROOT, make_forked_command, needs_sdk_v2
from tests.support.http_server import FakeHTTPServer, find_closed_port

pytestmark = [pytest.mark.anyio, needs_sdk_v2]
NUMBER = {"number": {"type": ["integer", "null"], "x-odd": True}}
OLD_TOOLS = [make_tool("get_issue", "Get an issue.", NUMBER)]
REWORDED_TOOLS = [make_tool("get_issue", "Read an issue.", NUMBER)]
VAGUE_TOOLS = [make_tool("get_issue", "Vague.", NUMBER)]


def make_call_response(name, arguments):
    call = {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return (
        200,
        {},
        {"choices": [{"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}]},
    )


def respond_with_last_tool(request):
    """Return a call to the last tool, unless its description is vague."""
    function = request["tools"][-1]["function"]
    number = int(request["messages"][0]["content"].split()[-1])
    if function["description"] == "Vague.":
        return 200, {}, {"choices": [{"message": {"role": "assistant", "content": "Pardon?"}}]}
    return make_call_response(function["name"], json.dumps({"number": number, "method": "get"}))


@pytest.fixture
def endpoint():
    with FakeHTTPServer().serve() as server:
        server.respond = respond_with_last_tool
        server.sent_headers = []
        server.intercept = lambda path, headers, request: server.sent_headers.append(headers) or server.respond(request)
        yield server


@pytest.fixture
def evaluate(run, tmp_path, endpoint):
    async def run_eval(new_tools, *arguments, cases=6, status=0):
        for name, tools in (("old.json", OLD_TOOLS), ("new.json", new_tools)):
            (tmp_path / name).write_text(json.dumps({"tools": tools}))
        if isinstance(cases, int):
            generated_cases = (
                {"prompt": f"Get {number}", "tool": "get_issue", "arguments": {"number": number}}
                for number in range(cases)
            )
            cases = "\ufeff" + "\r\n".join(map(json.dumps, generated_cases)) + "\r\n\r\n"
        (tmp_path / "cases.jsonl").write_bytes(cases.encode())
        model_options = ["--cases", "cases.jsonl", "--model", "m", "--base-url", endpoint.url]
        return await run(
            "eval", *model_options, *arguments, *([] if "--" in arguments else ["old.json", "new.json"]), status=status
        )

    return run_eval


async def test_harmless_change_reports_the_detectable_drop_and_caches_responses(evaluate, endpoint):
    for _ in range(2):
        assert "no_drop: with 6 cases, a drop of fewer than 5 (83 points)" in await evaluate(REWORDED_TOOLS)
    assert len(endpoint.received) == 12
    assert all(
        request["tools"][0]["function"]["parameters"] == OLD_TOOLS[0]["inputSchema"] for request in endpoint.received
    )
    assert json.loads(await evaluate(REWORDED_TOOLS, "--json", cases=7))["tool"]["new_right"] == 7
    assert len(endpoint.received) == 14


async def test_regression_reports_the_exact_p_value_and_each_flipped_case(evaluate):
    output = json.loads(await evaluate(VAGUE_TOOLS, "--json", status=1))
    assert (output["verdict"], output["tool"]["p"], len(output["flipped"])) == ("regressed", 1 / 64, 6)
    assert "{+Vague.+}" in output["flipped"][0]["changes"][0]
    for format_options in ([], ["--markdown"]):
        assert "Lost, line 1: Get 0" in await evaluate(VAGUE_TOOLS, *format_options, status=1)


async def test_gains_offset_losses(evaluate, endpoint):
    def respond(request):
        is_new = "Read" in str(request)
        is_first = request["messages"][0]["content"] == "Get 0"
        return respond_with_last_tool(request) if is_new == is_first else make_call_response("other", "{}")

    endpoint.respond = respond
    output = json.loads(await evaluate(REWORDED_TOOLS, "--json", cases=7))
    assert (output["verdict"], output["tool"]["p"], output["tool"]["smallest_visible_drop"]) == ("no_drop", 8 / 128, 6)


async def test_four_correct_cases_are_too_few(evaluate, endpoint):
    await evaluate(VAGUE_TOOLS, cases=4, status=2)
    assert len(endpoint.received) == 8


async def test_call_to_the_merged_successor_is_scored_as_correct(evaluate):
    merged = [make_tool("issue_read", "Read.", {"method": {"enum": ["get", "get_labels"]}, **NUMBER})]
    assert json.loads(await evaluate(merged, "--json"))["arguments"]["new_right"] == 6


async def test_a_server_is_compared_with_its_lock_through_the_adapters_and_runs_no_tool(evaluate, run, tmp_path):
    await run("lock", server=FakeServer(*OLD_TOOLS))
    (tmp_path / "mcp-client-compat.toml").write_text('adapters.get_issue.to = "unlike"')
    async with (server := FakeServer(make_tool("unlike", "Else.", NUMBER))).serve_as_command() as command:
        assert json.loads(await evaluate([], "--json", "--", *command))["arguments"]["new_right"] == 6
    assert not server.calls
    assert json.loads(await evaluate(server.tools, "--json"))["arguments"]["new_right"] == 6


async def test_unchanged_server_needs_one_request_per_case_with_a_locked_offer(evaluate, run, tmp_path, endpoint):
    await run("lock", server=FakeServer(*OLD_TOOLS))
    (tmp_path / "mcp-client-compat.toml").write_text('offer = "locked"\nlock = "mcp-client-compat.lock"')
    async with FakeServer(*OLD_TOOLS).serve_as_command() as command:
        assert "no_drop" in await evaluate([], "--", *command)
    assert len(endpoint.received) == 6


@pytest.mark.parametrize("arguments", ['{"number": ', "[1]", '{"number": "1"}'])
async def test_invalid_arguments_reduce_only_the_argument_score(evaluate, endpoint, arguments):
    endpoint.respond = lambda request: (
        make_call_response("get_issue", arguments) if "Read" in str(request) else respond_with_last_tool(request)
    )
    output = json.loads(await evaluate(REWORDED_TOOLS, "--json", status=1))
    assert (output["tool"]["new_right"], output["arguments"]["new_right"]) == (6, 0)


async def test_rate_limited_request_is_retried(evaluate, endpoint):
    rate_limit_responses = [(429, {"retry-after-ms": "1"}, {"error": {"message": "Slow down."}})] * 2
    endpoint.respond = lambda request: (
        rate_limit_responses.pop() if rate_limit_responses else respond_with_last_tool(request)
    )
    assert json.loads(await evaluate(REWORDED_TOOLS, "--json", "--concurrency", 1))["arguments"]["new_right"] == 6


@pytest.mark.parametrize(
    "error_response", [(503, {"retry-after-ms": "1"}, {"error": "Gone."}), (200, {}, {"choices": []})]
)
async def test_failed_request_is_not_scored_and_the_next_run_resumes(evaluate, endpoint, error_response):
    endpoint.respond = lambda request: error_response if len(endpoint.received) > 4 else respond_with_last_tool(request)
    assert "8 requests received no response" in await evaluate(REWORDED_TOOLS, "--concurrency", 1, status=2)
    endpoint.respond = respond_with_last_tool
    endpoint.received = []
    await evaluate(REWORDED_TOOLS)
    assert len(endpoint.received) == 8


async def test_unreachable_endpoint_gives_no_verdict(evaluate, endpoint, monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.01)
    endpoint.url = f"http://127.0.0.1:{find_closed_port()}/v1"
    assert "12 requests received no response" in await evaluate(REWORDED_TOOLS, status=2)


async def test_only_the_configured_api_key_is_sent_and_it_is_redacted(evaluate, endpoint, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "unrelated-key")
    await evaluate(REWORDED_TOOLS)
    assert not re.search("unrelated-key|authorization", "".join(map(str, endpoint.sent_headers)).lower())
    monkeypatch.setenv("MCP_CLIENT_COMPAT_API_KEY", "configured-key")
    endpoint.respond = lambda request: (401, {}, {"error": {"message": "configured-key is wrong"}})
    assert "configured-key" not in await evaluate(VAGUE_TOOLS, status=2)
    assert endpoint.sent_headers[-1]["Authorization"] == "Bearer configured-key"


@pytest.mark.parametrize(
    "line",
    ["{", '{"prompt": "b"}', '{"prompt": "b", "tool": "get_isue"}', '{"prompt": "a", "tool": null}', '{"args": {}}'],
)
async def test_invalid_case_is_reported_with_its_line_before_any_request(evaluate, endpoint, line):
    assert "cases.jsonl, line 3" in await evaluate(
        REWORDED_TOOLS, cases=f'{{"prompt": "a", "tool": null}}\n\n{line}', status=2
    )
    assert not endpoint.received


def test_the_example_in_the_docs_runs(endpoint, tmp_path):
    def respond(request):
        prompt = request["messages"][0]["content"]
        names = [tool["function"]["name"] for tool in request["tools"]]
        arguments = {
            "number": int(re.sub(r"\D", "", prompt) or 0),
            "method": "get" if "title" in prompt else "get_comments",
        }
        return make_call_response(names[0] if "title" in prompt else names[-1], json.dumps(arguments))

    endpoint.respond = respond
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for line in find_code_blocks("docs/upgrade.md", "console")[-1].replace("\\\n", "").splitlines():
        line = line.replace("http://localhost:11434/v1", endpoint.url).replace("python", get_forked_python())
        arguments = shlex.split(line)[2:]
        command = [*COMMAND, *arguments] if arguments[0] == "eval" else make_forked_command(*arguments)
        output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "11/12 (92%)   11/12 (92%)" in output


async def test_tool_names_are_valid_for_the_model_and_are_mapped_back(evaluate, endpoint):
    def respond(request):
        assert all(re.fullmatch(r"[\w-]{1,64}", tool["function"]["name"]) for tool in request["tools"])
        return respond_with_last_tool(request)

    endpoint.respond = respond
    new_tools = [make_tool("a" * 100), make_tool("get.issue", "Get an issue.", NUMBER)]
    assert json.loads(await evaluate(new_tools, "--json"))["verdict"] == "no_drop"


@pytest.mark.parametrize(("code", "status"), [(502, 0), ("overloaded", 0), (402, 2)])
async def test_an_error_in_a_200_response_is_retried_by_its_code(evaluate, endpoint, code, status):
    errors = [(200, {"retry-after-ms": "1"}, {"error": {"code": code, "message": "Provider error"}})]
    endpoint.respond = lambda request: errors.pop() if errors else respond_with_last_tool(request)
    output = await evaluate(REWORDED_TOOLS, "--concurrency", 1, status=status)
    assert ("Provider error" if status else "no_drop") in output
