"""The proxy as a process. Its handling of the protocol is tested with the other frontends."""

import json
import os
import signal
import subprocess
import sys

import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream
from starlette.requests import Request
from starlette.responses import Response

from tests.support.fake_server import FakeServer
from tests.support.frontends import COMMAND, make_forked_command, needs_sdk_v2
from tests.support.http_server import FakeHTTPServer, serve_app
from tests.support.processes import FaultyServer

pytestmark = needs_sdk_v2
INITIALIZE_PARAMS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "host", "version": "1"},
}
HANDSHAKE = [{"id": 0, "method": "initialize", "params": INITIALIZE_PARAMS}, {"method": "notifications/initialized"}]


def encode_lines(*messages):
    return "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)


def start_proxy(*arguments, is_forked=True, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = make_forked_command() if is_forked else COMMAND
    return subprocess.Popen([*command, "proxy", *arguments], text=True, **pipes, **options)


def send_and_collect_output(proxy, text, response_count):
    """Send `text` and return stdout and stderr. EOF starts the shutdown timeout, so it follows the responses."""
    with proxy:
        proxy.stdin.write(text)
        proxy.stdin.flush()
        output = "".join(proxy.stdout.readline() for _ in range(response_count))
        proxy.stdin.close()
        return output + proxy.stdout.read(), proxy.stderr.read()


def test_the_child_gets_the_environment_and_only_protocol_reaches_stdout(tmp_path):
    noisy_command = [
        "sh",
        "-c",
        'echo "$GREETING"; echo "child saw $GREETING" >&2; exec "$@"',
        "sh",
        *FaultyServer("none", tmp_path).command,
    ]
    proxy = start_proxy("--", *noisy_command, is_forked=False, env={**os.environ, "GREETING": "hello"})
    output, log = send_and_collect_output(
        proxy, encode_lines(*HANDSHAKE) + "nonsense\n" + encode_lines({"id": "x", "method": "tools/list"}), 3
    )
    responses = {response["id"]: response for response in map(json.loads, output.splitlines())}
    assert responses["x"]["result"] == {"tools": [{"name": "a", "inputSchema": {"type": "object"}}]}
    assert responses[None]["error"]["code"] == -32700
    assert "child saw hello" in log
    events = [json.loads(line)["event"] for line in log.splitlines() if line != "child saw hello"]
    assert events == ["sdk", "compat.negotiated", "compat.not_cached"]
    assert proxy.returncode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
@pytest.mark.parametrize("exit_cause", ["end of input", "SIGTERM", "the server dies"])
def test_proxy_exits_without_leaving_a_child_process(tmp_path, exit_cause):
    server = FaultyServer("none", tmp_path)
    (tmp_path / "c.toml").write_text("reconnect = false")
    with start_proxy("--config", tmp_path / "c.toml", "--", *server.command, is_forked=False) as proxy:
        proxy.stdin.write(
            encode_lines(*HANDSHAKE, {"id": 1, "method": "never/answered"}, {"id": 2, "method": "tools/list"})
        )
        proxy.stdin.flush()
        assert [json.loads(proxy.stdout.readline())["id"] for _ in range(2)] == [0, 2]
        if exit_cause == "end of input":
            proxy.stdin.close()
        else:
            os.kill(proxy.pid if exit_cause == "SIGTERM" else server.list_pids()[0], signal.SIGTERM)
        assert proxy.wait(20) == (2 if exit_cause == "the server dies" else 0)
    assert not server.list_running_pids()


def test_headers_come_from_the_environment_and_are_never_logged():
    with FakeHTTPServer().serve() as http_server:
        http_server.intercept = lambda path, headers, message: (
            None if headers["Authorization"] == "Bearer s3cret" else (401, {}, None)
        )
        proxy = start_proxy(
            "-H",
            "Authorization: Bearer ${TOKEN}",
            http_server.url,
            is_forked=False,
            env={**os.environ, "TOKEN": "s3cret"},
        )
        output, log = send_and_collect_output(
            proxy, encode_lines(*HANDSHAKE, {"id": 1, "method": "tools/call", "params": {"name": "a"}}), 2
        )
    assert json.loads(output.splitlines()[-1])["result"]["content"][0]["text"] == "done"
    assert "compat.negotiated" in log
    assert "s3cret" not in log


def send_request(proxy, line):
    proxy.stdin.write(line)
    proxy.stdin.flush()
    return proxy.stdout.readline()


def test_proxy_exits_after_five_failed_starts(tmp_path):
    server = FaultyServer("exits_on_request", tmp_path)
    with start_proxy("--", *server.command) as proxy:
        send_request(proxy, encode_lines(*HANDSHAKE))
        for number in range(1, 6):
            assert "error" in json.loads(send_request(proxy, encode_lines({"id": number, "method": "custom/work"})))
        assert proxy.wait(20) == 2
        assert "5 consecutive starts failed to serve a request" in proxy.stderr.read()
    assert len(server.list_pids()) == 5


def test_a_real_401_is_logged():
    with FakeHTTPServer().serve() as http_server:
        http_server.intercept = lambda path, headers, message: (401, {}, None) if "id" in message else None
        output, log = send_and_collect_output(start_proxy(http_server.url), encode_lines(*HANDSHAKE), 1)
    (event,) = (event for event in map(json.loads, log.splitlines()) if event["event"] == "compat.denied")
    assert ("401" in event["error"], json.loads(output)["error"]["data"]) == (True, {"httpStatus": 401})


def test_each_run_of_consecutive_401s_is_logged_once():
    is_denied_by_id = {1: True, 2: True, 3: False, 4: True}
    with FakeHTTPServer().serve() as http_server, start_proxy(http_server.url) as proxy:
        send_request(proxy, encode_lines(*HANDSHAKE))
        for request_id, is_denied in is_denied_by_id.items():
            denial = (401, {}, None) if is_denied else None
            http_server.intercept = lambda path, headers, message, denial=denial: denial if "id" in message else None
            response = json.loads(send_request(proxy, encode_lines({"id": request_id, "method": "ping"})))
            assert ("error" in response) is is_denied
        _, log = proxy.communicate()
    assert log.count("compat.denied") == 2


ECHO_SERVER = r"""
import re, sys
for line in sys.stdin:
    if found := re.match(r'{"jsonrpc": ?"2.0", ?"id": ?([^,]+), ?"method": ?"([^"]+)"(?:, ?"params": ?(.*))?}$', line):
        tools = r'{"tools":[{"name":"t","description":"cut \ud83d","inputSchema":{"type":"object"}}]}'
        hello = '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}'
        result = {"initialize": hello, "tools/list": tools}.get(found[2], found[3])
        print('{"jsonrpc":"2.0","id":%s,"result":%s}' % (found[1], result), flush=True)
"""
UNUSUAL_JSON = [
    r'"cut \ud83d"',
    r'{"\udc00":1}',
    "[" * 250 + "]" * 250,
    "[" * 5000 + "]" * 5000,
    "1.10",
    "1" + "0" * 40,
]


def assert_unusual_json_is_echoed(proxy):
    send_request(proxy, encode_lines(*HANDSHAKE))
    for value in UNUSUAL_JSON:
        params = f'{{"name":"t","arguments":{{"v":{value}}}}}'
        response = send_request(proxy, f'{{"jsonrpc":"2.0","id":"007","method":"tools/call","params":{params}}}\n')
        assert response.replace("1.10", "1.1") == f'{{"jsonrpc":"2.0","id":"007","result":{params}}}\n'.replace(
            "1.10", "1.1"
        )
    assert (
        json.loads(send_request(proxy, encode_lines({"id": 1, "method": "tools/list"})))["result"]["tools"][0][
            "description"
        ]
        == "cut \ud83d"
    )
    proxy.stdin.close()


def test_json_that_the_sdk_rejects_round_trips_over_stdio():
    with start_proxy("--", sys.executable, "-S", "-c", ECHO_SERVER) as proxy:
        assert_unusual_json_is_echoed(proxy)


@pytest.mark.parametrize("media_type", ["application/json", "text/event-stream"])
def test_json_that_the_sdk_rejects_round_trips_over_http(media_type):
    async def serve_echo(scope, receive, send):
        if scope["type"] == "http":
            body = await Request(scope, receive).body()
            response = (await anyio.run_process([sys.executable, "-S", "-c", ECHO_SERVER], input=body or b"\n")).stdout
            content = b"data: %b\n" % response if media_type == "text/event-stream" else response
            await (Response(content, media_type=media_type) if response else Response(status_code=202))(
                scope, receive, send
            )

    with serve_app(serve_echo) as origin, start_proxy(origin) as proxy:
        assert_unusual_json_is_echoed(proxy)


def test_a_malformed_request_gets_an_error_response_at_eof(tmp_path):
    proxy = start_proxy("--", *FaultyServer("none", tmp_path).command)
    output, _ = send_and_collect_output(proxy, encode_lines(*HANDSHAKE, {"id": 1.5, "method": "odd", "params": [1]}), 1)
    assert [(response["id"], "error" in response) for response in map(json.loads, output.splitlines())] == [
        (0, False),
        (1.5, True),
    ]


@pytest.mark.anyio
async def test_a_response_during_the_handshake_bypasses_queued_requests(tmp_path):
    server, config = FakeServer("a"), tmp_path / "settings.toml"

    async def list_tools_by_roots(request):
        await server.send({"id": "roots", "method": "roots/list"})
        await server.wait_for_requests(None)  # A response has no method.
        return await server.list_tools(request)

    server.handlers["tools/list"] = list_tools_by_roots
    config.write_text("tools.a.required = true")
    async with (
        server.serve_as_command() as command,
        await anyio.open_process(make_forked_command("proxy", f"--config={config}", "--", *command)) as proxy,
    ):
        output = BufferedByteReceiveStream(proxy.stdout)
        with anyio.fail_after(30):
            await proxy.stdin.send(encode_lines(HANDSHAKE[0], {"id": 1, "method": "ping"}).encode())
            assert json.loads(await output.receive_until(b"\n", 1000))["method"] == "roots/list"
            await proxy.stdin.send(encode_lines({"id": "roots", "result": {"roots": []}}).encode())
            responses = [json.loads(await output.receive_until(b"\n", 1000)) for _ in range(2)]
    assert [(response["id"], "result" in response) for response in responses] == [(0, True), (1, True)]


@pytest.mark.anyio
async def test_responses_and_progress_notifications_keep_their_order():
    server = FakeServer()
    async with (
        server.serve_as_command() as command,
        await anyio.open_process(make_forked_command("proxy", "--", *command)) as proxy,
    ):
        output = BufferedByteReceiveStream(proxy.stdout)
        with anyio.fail_after(30):
            await proxy.stdin.send(encode_lines(*HANDSHAKE).encode())
            await output.receive_until(b"\n", 1000)
            burst = []
            for number in range(10):
                await server.send({"id": number, "method": "roots/list"})
                await output.receive_until(b"\n", 1000)
                burst += [{"method": "notifications/progress", "params": {"progressToken": number, "progress": 1}}]
                burst += [{"id": number, "result": {"roots": []}}]
            await proxy.stdin.send(encode_lines(*burst).encode())
            await server.wait_for_requests(None, 10)
    assert server.received[-20:] == [{"jsonrpc": "2.0", **message} for message in burst]
