"""Short sessions (connect, list, one call, close) over stdio: a process's first, a `Compat`'s first, and later ones."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import anyio
import mcp

from benchmarks.clients import make_stdio_parameters
from benchmarks.server import NOUNS
from mcp_client_compat import Compat

ACTIONS = ("get", "list", "create", "update", "delete", "search", "export")
PARTS = ("comment", "label", "owner", "history", "attachment", "status", "reminder", "approval", "rule", "summary")
GROUPS = ("", "team_", "draft_", "shared_", "archived_", "external_")
PARAMETERS = ("owner", "project_id", "query", "state", "page", "per_page", "sort", "labels", "since", "title", "body")
SENTENCES = (
    "Returns the {noun} together with its owner, its labels and the time of its last change.",
    "Use the search tool first if the identifier of the {noun} is unknown.",
    "Results are paginated, so pass the cursor of the previous response to continue.",
    "The caller needs write access to the project that contains the {noun}.",
    "Dates use ISO 8601, as in 2026-03-01, and are interpreted in UTC.",
    "Each {noun} belongs to exactly one project (see `project_id`), and inherits its visibility.",
    "Values are compared without regard to case, and surrounding whitespace is ignored.",
)
MARKER_SENTENCES = (
    "A {noun} that was removed, or that uses the legacy format, is omitted.",
    "If the {noun} was renamed, the response has its current name — older links are no longer available.",
    "Set `state` to include deprecated entries.",
)
NOTICE = "Deprecated: use `page` instead. This parameter will be removed in a future release."
COLD_SESSION_SCRIPT = """
import logging, os, sys
import anyio, mcp
client_name, lock_path, tool_name, command, *args = sys.argv[1:]
logging.basicConfig(filename=os.devnull)
async def main():
    if client_name == "connect":
        from mcp_client_compat import Compat
    open_client = Compat(lock=lock_path or None).connect if client_name == "connect" else mcp.Client
    async with open_client(mcp.StdioServerParameters(command=command, args=args)) as client:
        await client.list_tools()
        await client.call_tool(tool_name, {})
anyio.run(main)
"""


def make_realistic_tools(tool_count):
    """Return tools with the average size and marker frequency of 851 tools of 17 published servers.

    Such a tool has 1,650 bytes and 4.6 parameters. One in 11 has a marker such as "removed", and one in 45 a notice.
    """
    generator = random.Random(1)
    names = list(product(GROUPS, NOUNS, PARTS, ACTIONS))
    tools = []
    for index, (group, noun, part, action) in enumerate(generator.sample(names, tool_count)):
        name = f"{action}_{group}{noun}_{part}"
        title = name.replace("_", " ").capitalize()
        sentences = [sentence.format(noun=f"{noun} {part}") for sentence in SENTENCES]
        properties = {
            parameter: make_parameter(parameter, generator.choice(sentences))
            for parameter in generator.sample(PARAMETERS, generator.randint(2, 7))
        }
        description = [f"{title}.", *generator.sample(sentences, 6)]
        if index % 45 == 22:
            properties["token"] = {"type": "string", "description": NOTICE}
        elif index % 14 == 7:
            description += [sentence.format(noun=noun) for sentence in generator.sample(MARKER_SENTENCES, 1)]
        schema = {"type": "object", "properties": properties, "required": [*properties][:1]}
        annotations = {"title": title, "readOnlyHint": action in ("get", "list", "search"), "openWorldHint": True}
        tools.append(
            {"name": name, "description": " ".join(description), "inputSchema": schema, "annotations": annotations}
        )
    return tools


def make_parameter(name, description):
    title = name.replace("_", " ").title()
    nullable_string = [{"type": "string", "maxLength": 200}, {"type": "null"}]
    return {"title": title, "description": description, "anyOf": nullable_string, "default": None}


def make_old_release(tools):
    """Return a release from which `tools` differs as much as two releases of a published server of 117 tools do.

    The old release had 72 tools. Since then 21 were renamed or merged, 25 got a new schema, and 11 a new description.
    """
    old_tools = []
    for index, tool in enumerate(tools[: len(tools) * 72 // 117]):
        schema = tool["inputSchema"]
        if index % 7 < 2:
            old_tools.append(tool | {"name": f"{tool['name']}_item"})
        elif index % 7 < 5:
            properties = dict([*schema["properties"].items()][:-1])
            description = "An earlier description." if index % 7 == 2 else tool["description"]
            old_tools.append(tool | {"description": description, "inputSchema": schema | {"properties": properties}})
        else:
            old_tools.append(tool)
    return old_tools


def write_server_command(tools, path):
    path.write_text(json.dumps(tools))
    return [sys.executable, "-S", str(Path(__file__).with_name("listing_server.py")), str(path)]


def write_lockfile(tools, directory):
    lock_path = directory / "old.lock"
    command = write_server_command(tools, directory / "old.json")
    lock_command = [sys.executable, "-m", "mcp_client_compat", "lock", "--output", lock_path, "--", *command]
    subprocess.run(lock_command, cwd=directory, check=True, capture_output=True)
    return lock_path


async def time_session(open_client, tool_name):
    start_time = time.perf_counter()
    async with open_client() as client:
        await client.list_tools()
        await client.call_tool(tool_name, {})
    return time.perf_counter() - start_time


async def time_process(*arguments):
    start_time = time.perf_counter()
    await anyio.run_process([sys.executable, "-c", COLD_SESSION_SCRIPT, *map(str, arguments)])
    return time.perf_counter() - start_time


async def measure_sessions(tools, old_tools, rounds):
    """Return the median time of each kind of session, by name."""
    tool_name = tools[-1]["name"]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        command = write_server_command(tools, directory / "tools.json")
        server = make_stdio_parameters(command)
        lock_path = write_lockfile(old_tools, directory) if old_tools else None
        compat = Compat(lock=lock_path)
        jobs = {
            "sdk": partial(time_session, partial(mcp.Client, server), tool_name),
            "repeated": partial(time_session, partial(compat.connect, server), tool_name),
            "first": partial(time_session, lambda: Compat(lock=lock_path).connect(server), tool_name),
            "sdk process": partial(time_process, "sdk", "", tool_name, *command),
            "process": partial(time_process, "connect", lock_path or "", tool_name, *command),
        }
        times = [[await time_job() for time_job in jobs.values()] for _ in range(rounds)]
    return dict(zip(jobs, map(statistics.median, zip(*times, strict=True)), strict=True))


async def print_all(rounds):
    small_listing = make_realistic_tools(117)
    jobs = {
        "117 tools": (small_listing, None),
        "117 tools, with a current lock": (small_listing, small_listing),
        "117 tools, with the lock of an old release": (small_listing, make_old_release(small_listing)),
        "1,274 tools": (make_realistic_tools(1274), None),
    }
    print("\n| Short session over stdio | sdk, ms | repeated | first of a `Compat` | whole process: sdk, ms | ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for job, (tools, old_tools) in jobs.items():
        times = await measure_sessions(tools, old_tools, rounds)
        sdk_time, process_time = times["sdk"], times["sdk process"]
        session_columns = (
            f"{sdk_time * 1000:.0f} | {times['repeated'] / sdk_time:.2f} | {times['first'] / sdk_time:.2f}"
        )
        process_columns = f"{process_time * 1000:.0f} | {times['process'] / process_time:.2f}"
        print(f"| {job} | {session_columns} | {process_columns} |", flush=True)
