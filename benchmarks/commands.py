"""Start-up time of the commands, and how their run time grows with the number of tools."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice, product
from pathlib import Path

from benchmarks.server import NOUNS, make_tool

COMMAND = [sys.executable, "-m", "mcp_client_compat"]
SERVER_SCRIPT = """
import json, sys
from server import Server, serve_stdio
server = Server(7)
server.tools = json.load(open(sys.argv[1]))
server.publish()
serve_stdio(server)
"""
HANDSHAKE = (
    b'{"jsonrpc":"2.0","id":0,"method":"initialize","params":'
    b'{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"host","version":"1"}}}\n'
    b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n'
)
LIST_TOOLS = b'{"jsonrpc":"2.0","id":1,"method":"tools/list"}\n'
ADJECTIVES = ("red", "open", "local", "shared", "draft", "paid", "late", "small", "public", "weekly", "signed", "raw")
REGIONS = [
    f"{side}_{area}" for side in ("north", "south", "east", "west") for area in ("coast", "hill", "lake", "port")
]
ACTIONS = ("get", "list", "update", "delete")


def get_child_cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def time_command(command, directory, rounds, clock=time.perf_counter):
    def run_once():
        start_time = clock()
        process = subprocess.run(command, cwd=directory, capture_output=True, check=False)
        assert process.returncode in (0, 1), process.stderr
        return clock() - start_time

    return statistics.median(run_once() for _ in range(rounds))


def make_upgrade_listings(tool_count):
    """Return an old and a new listing, in which half of the tools are merged, four into one."""
    resources = islice(map("_".join, product(REGIONS, ADJECTIVES, NOUNS)), tool_count // 8)
    before = [make_tool(number) for number in range(tool_count // 2)]
    after = list(before)
    for resource_name in resources:
        before += [
            {**make_tool(0), "name": f"{action}_{resource_name}", "description": f"{action} a {resource_name}."}
            for action in ACTIONS
        ]
        after.append(merged := {**make_tool(0), "name": f"manage_{resource_name}"})
        merged["inputSchema"]["properties"]["action"] = {"enum": ACTIONS}
    return before, after


def print_all(rounds):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "server.py").write_bytes(Path(__file__).with_name("server.py").read_bytes())
        print_startup_times(directory, rounds)
        print("\n| Half of the tools merged | 1,000 tools, CPU s | 10,000 tools, CPU s | ratio |\n|---|--:|--:|--:|")
        for command in ("check", "migrate"):
            small, large = (time_upgrade(command, tool_count, directory) for tool_count in (1000, 10_000))
            print(f"| `{command}` | {small:.1f} | {large:.1f} | {large / small:.1f} |", flush=True)


def measure_cpu_seconds(command, directory, requests=b"", response_count=0):
    """Return the CPU time of `command` and its children. Its stdin is closed after `response_count` output lines."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with subprocess.Popen(command, cwd=directory, **pipes) as process:
        process.stdin.write(requests)
        process.stdin.flush()
        for _ in range(response_count):
            assert "result" in json.loads(process.stdout.readline())
        process.communicate()
    assert process.returncode == 0
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def print_startup_times(directory, rounds):
    (directory / "tools.json").write_text(json.dumps([make_tool(number) for number in range(20)]))
    (directory / "usage.db").touch()
    server_command = [sys.executable, "-S", "-c", SERVER_SCRIPT, "tools.json"]
    jobs = {
        "import mcp": ([sys.executable, "-c", "import mcp"],),
        "server": (server_command, HANDSHAKE + LIST_TOOLS, 2),
        "--help": ([*COMMAND, "--help"],),
        "diff": ([*COMMAND, "diff", "tools.json", "tools.json"],),
        "report": ([*COMMAND, "report", "--usage", "usage.db"],),
        "proxy": ([*COMMAND, "proxy", "--", *server_command], HANDSHAKE + LIST_TOOLS, 2),
    }
    samples = [
        {name: measure_cpu_seconds(command, directory, *options) for name, (command, *options) in jobs.items()}
        for _ in range(rounds)
    ]
    seconds = {name: statistics.median(sample[name] for sample in samples) for name in jobs}
    seconds["proxy"] -= seconds.pop("server")
    sdk_seconds = seconds.pop("import mcp")
    print(f"\n| CPU time from start to exit | ratio to `import mcp`, {sdk_seconds * 1000:.0f} ms |\n|---|--:|")
    for name, command_seconds in seconds.items():
        print(f"| `{name}` | {command_seconds / sdk_seconds:.2f} |", flush=True)


def time_upgrade(command, tool_count, directory):
    for name, tools in zip(("before.json", "after.json"), make_upgrade_listings(tool_count), strict=True):
        (directory / name).write_text(json.dumps(tools))
    time_command([*COMMAND, "lock", "--", sys.executable, "-c", SERVER_SCRIPT, "before.json"], directory, 1)
    arguments = [*COMMAND, command, "--", sys.executable, "-c", SERVER_SCRIPT, "after.json"]
    return time_command(arguments, directory, 1, get_child_cpu_seconds)
