"""Count the false alarms of samples on published servers, and list what samples find between their releases.

Run `python -m benchmarks.sample_study [SEED...]`, with uv, npm, git and Python 3.14 on the PATH. Per seed, it locks
each server on one data set and checks it on two others, so every finding is a false alarm. `--releases` instead locks
an older release and checks the newer one on the same data. The servers need no account.
"""

import argparse
import json
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import tomlkit

from benchmarks.sample_data import DataSet
from tests.interop.installs import NO_TELEMETRY, get_node_server_command, install_python, isolate_network
from tests.support.frontends import COMMAND


def get_python_server_command(name, version, *arguments):
    requirements = [f"{name}=={version}", *([] if name == "mcp-server-motherduck" else ["mcp<2"])]
    return isolate_network([str(install_python(*requirements, python="3.14").with_name(name)), *arguments])


@dataclass(frozen=True)
class Server:
    """A published server. `versions` are oldest first, and `samples` are pairs of a tool and its arguments."""

    package: str
    versions: list[str]
    arguments: list[str]
    write_data: Callable[[DataSet, Path], None] | None
    samples: list[tuple[str, dict]]


DUCKDB_QUERIES = [
    "select * from 'orders.json'",
    "select * from 'orders.json' where amount > 450",
    "select status, count(*), avg(amount) from 'orders.json' group by all",
    "select histogram(customer) from 'orders.json'",
    "select customer, list({'id': id, 'voucher': voucher}) from 'orders.json' group by all",
    "pivot 'orders.json' on status using sum(amount) group by customer",
    "select max(voucher::varchar) from 'orders.json'",
]
SERVERS = [
    Server(
        "server-memory",
        ["2025.4.25", "2026.8.31"],
        [],
        DataSet.write_graph,
        [
            ("read_graph", {}),
            ("search_nodes", {"query": "a"}),
            ("search_nodes", {"query": "customer"}),
            ("open_nodes", {"names": ["alice", "redis", "kettle"]}),
            ("create_entities", {"entities": [{"name": "alice", "entityType": "customer", "observations": []}]}),
            ("add_observations", {"observations": [{"entityName": "alice", "contents": ["bob"]}]}),
        ],
    ),
    Server(
        "server-filesystem",
        ["2025.12.18", "2026.8.31"],
        ["."],
        DataSet.write_files,
        [
            *(("read_text_file", {"path": f"{name}.json"}) for name in DataSet(0).make_documents()),
            ("read_text_file", {"path": "events.jsonl"}),
            ("read_text_file", {"path": "notes.txt"}),
            ("read_multiple_files", {"paths": ["order.json", "notes.txt"]}),
            ("directory_tree", {"path": "tree"}),
            ("list_directory", {"path": "tree"}),
            ("search_files", {"path": "tree", "pattern": "**/*a*"}),
            ("get_file_info", {"path": "notes.txt"}),
        ],
    ),
    Server("server-everything", ["2026.8.31"], [], None, [("get-env", {}), ("get-resource-reference", {})]),
    Server(
        "mcp-server-git",
        ["2025.9.25", "2026.10.10"],
        [],
        DataSet.write_repository,
        [
            *((tool, {"repo_path": "."}) for tool in ("git_status", "git_diff_unstaged", "git_diff_staged")),
            ("git_branch", {"repo_path": ".", "branch_type": "local"}),
        ],
    ),
    Server(
        "mcp-server-time",
        ["2025.7.1", "2026.10.10"],
        ["--local-timezone", "UTC"],
        None,
        [("get_current_time", {"timezone": "Asia/Kathmandu"})],
    ),
    Server(
        "mcp-server-sqlite",
        ["2025.4.25"],
        ["--db-path", "shop.db"],
        DataSet.write_database,
        [
            ("list_tables", {}),
            ("read_query", {"query": "select * from orders"}),
            ("read_query", {"query": "select id, amount from orders where amount > 450"}),
            ("read_query", {"query": "select count(*) as n, max(voucher) as voucher from orders"}),
        ],
    ),
    Server(
        "mcp-server-motherduck",
        ["1.1.0"],
        ["--db-path", ":memory:", "--read-write"],
        DataSet.write_files,
        [("execute_query", {"sql": query}) for query in DUCKDB_QUERIES],
    ),
]


def run_command(arguments, server, version, seed, project):
    """Run a command in `project` on `version` of `server`, with the data set of `seed`. Return its standard output."""
    shutil.rmtree(data_directory := project / "data", ignore_errors=True)
    data_directory.mkdir()
    data = DataSet(seed)
    if server.write_data:
        server.write_data(data, data_directory)
    get_command = get_node_server_command if server.package.startswith("server-") else get_python_server_command
    command, *command_arguments = get_command(server.package, version, *server.arguments)
    variables = {name: "1" for name in data.names if name.isidentifier()} | NO_TELEMETRY
    variables["MEMORY_FILE_PATH"] = str(data_directory / "memory.jsonl")
    entry = {"command": command, "args": command_arguments, "env": variables, "cwd": str(data_directory)}
    (project / "mcp.json").write_text(json.dumps({"mcpServers": {"server": entry}}))
    process = subprocess.run([*COMMAND, *arguments, "mcp.json"], cwd=project, capture_output=True, text=True)
    if process.returncode not in (0, 1):
        raise SystemExit(f"{server.package} {version}, seed {seed}: {process.stderr}")
    return process.stdout


def count_alarms(server, locked_run, checked_runs):
    """Print the samples' findings, and return how many checks of one sample had any. A run is a version and a seed."""
    # Findings are reported by tool, so an adapter gives each sample its own name.
    names = [f"sample_{number}" for number in range(len(server.samples))]
    samples = dict(zip(names, server.samples, strict=True))
    settings = {
        "adapters": {name: {"to": tool} for name, (tool, _) in samples.items()},
        "samples": [{"tool": name, "arguments": arguments} for name, (_, arguments) in samples.items()],
    }
    alarms = set()
    with TemporaryDirectory() as directory:
        (Path(directory) / "mcp-client-compat.toml").write_text(tomlkit.dumps(settings))
        run_command(["lock"], server, *locked_run, Path(directory))
        for run in checked_runs:
            for change in json.loads(run_command(["check", "--json"], server, *run, Path(directory)))["changes"]:
                if change["tool"] in samples and change["level"] != "safe":
                    alarms.add((run, change["tool"]))
                    print(f"{server.package} {locked_run} -> {run} {samples[change['tool']]}: {change['message']}")
    return len(alarms)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sample_study", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[1])
    parser.add_argument("--releases", action="store_true")
    options = parser.parse_args()
    alarm_count = check_count = 0
    for seed in options.seeds:
        for server in SERVERS:
            oldest, newest = server.versions[0], server.versions[-1]
            if options.releases:
                runs = [(version, seed) for version in dict.fromkeys([oldest, newest])]
            else:
                runs = [(newest, 3 * seed + offset) for offset in range(3)]
            if len(runs) > 1:
                alarm_count += count_alarms(server, runs[0], runs[1:])
                check_count += len(server.samples) * len(runs[1:])
    print(f"{alarm_count} of {check_count} checks of a sample had a finding.")


if __name__ == "__main__":
    main()
