"""`--scan` of 50 MB of source code, beside ripgrep on one thread. Needs `rg` on the PATH.

The scan runs in this process, because the start-up time of `check` varies by more than the scan takes. Its CPU time
includes listing the files with git, reading them and building the index of locations.
"""

import resource
import statistics
import subprocess
import tempfile
import time
from functools import partial
from itertools import cycle
from pathlib import Path

import mcp

from benchmarks.short_sessions import make_realistic_tools
from mcp_client_compat._tooling.scanner import scan_files
from mcp_client_compat.cli.output import STDERR_REPORTER

CORPUS_BYTES = 50 * 10**6
COMMON_WORDS = ("search", "query", "fetch", "list", "read", "execute")
CALL_TEMPLATE = '\nresult = await session.call_tool(\n    "{}",\n    {{"owner": owner, "page": 1}},\n)\n'


def write_corpus(destination, tool_names, calls_per_file):
    """Write `CORPUS_BYTES` of the installed packages' Python files, each followed by `calls_per_file` tool calls."""
    paths = cycle(sorted(Path(mcp.__file__).parents[1].rglob("*.py")))
    calls = cycle(CALL_TEMPLATE.format(name).encode() for name in tool_names)
    byte_count = 0
    for index, path in enumerate(paths):
        directory = destination / str(index // 50)
        directory.mkdir(parents=True, exist_ok=True)
        content = path.read_bytes() + b"".join(next(calls) for _ in range(calls_per_file))
        byte_count += (directory / f"{index}.py").write_bytes(content)
        if byte_count >= CORPUS_BYTES:
            return
    raise RuntimeError("no Python files are installed")


def get_cpu_seconds():
    """Return the CPU time of this process and of its terminated children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def time_function(function):
    start_time = get_cpu_seconds()
    function()
    return get_cpu_seconds() - start_time


def run_ripgrep(corpus, tool_names):
    command = ["rg", "-j1", "--line-number", "--fixed-strings", "--file", "-", corpus]
    process = subprocess.run(command, input="\n".join(tool_names).encode(), stdout=subprocess.DEVNULL, check=False)
    assert process.returncode in (0, 1), f"rg exited with status {process.returncode}"


def measure_scan(tool_names, calls_per_file, rounds):
    """Return the number of locations found, ripgrep's median CPU time, and the median ratio of the scan's to it."""
    with tempfile.TemporaryDirectory() as name:
        corpus = Path(name)
        write_corpus(corpus, tool_names, calls_per_file)
        scan = partial(scan_files, [corpus], {"server": dict.fromkeys(tool_names, ("page",))}, [], STDERR_REPORTER)
        location_count = sum(map(len, scan().values()))
        ripgrep_times, ratios = [], []
        for _ in range(rounds):
            ripgrep_times.append(time_function(partial(run_ripgrep, corpus, tool_names)))
            ratios.append(time_function(scan) / ripgrep_times[-1])
    return location_count, statistics.median(ripgrep_times), statistics.median(ratios)


def print_all(rounds):
    tool_names = [tool["name"] for tool in make_realistic_tools(117)]
    jobs = {
        "117 tools": (tool_names, 0),
        "and 6 that are common words": ([*tool_names, *COMMON_WORDS], 0),
        "and 3 calls in every file": ([*tool_names, *COMMON_WORDS], 3),
    }
    print("\n| `--scan` of 50 MB | locations | `rg -j1`, ms | ratio |\n|---|--:|--:|--:|")
    for job, (names, calls_per_file) in jobs.items():
        location_count, ripgrep_time, ratio = measure_scan(names, calls_per_file, rounds)
        print(f"| {job} | {location_count:,} | {ripgrep_time * 1000:.0f} | {ratio:.1f} |", flush=True)
