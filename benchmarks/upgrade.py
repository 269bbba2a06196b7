"""Compare the bisection of `upgrade` with a check of every release, on published servers.

Run `python -m benchmarks.upgrade [PACKAGE...]`, with npx and uvx on the PATH. This installs and runs every release of
six third-party packages, one at a time and with no credentials. It exits with 1 if a boundary differs, or if the
bisection starts more than 3 + log2(n) of the n newer releases.
"""

import logging
import math
import sys
from contextlib import chdir
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from mcp_client_compat._config.host_file import ServerConfig, make_stdio_parameters
from mcp_client_compat._tooling.findings import FailurePolicy
from mcp_client_compat._tooling.lockfile_diff import DEFAULT_LOCKFILE_PATH
from mcp_client_compat._tooling.lockfile_update import store_snapshots, update_lockfiles
from mcp_client_compat._tooling.releases.registry import get_installer_variables
from mcp_client_compat._tooling.releases.release_check import CheckOptions
from mcp_client_compat._tooling.releases.search import plan_search
from mcp_client_compat._tooling.servers import ServerTarget
from mcp_client_compat._tooling.snapshot import fetch_snapshots, raise_for_failures
from mcp_client_compat.cli.output import STDERR_REPORTER

# The old Python releases declare no upper bound on mcp, and do not start on mcp 2.
COMMANDS = [
    "npx -y @modelcontextprotocol/server-everything@2025.4.8",
    "npx -y @modelcontextprotocol/server-filesystem@2025.1.14 .",
    "uvx --python 3.14 --with mcp<2 mcp-server-git==2025.9.25",
    "uvx --python 3.14 --with mcp<2 mcp-server-time==2025.7.1 --local-timezone UTC",
    "uvx --python 3.14 --with mcp<2 duckduckgo-mcp-server==0.1.1",
    "uvx --python 3.14 --with mcp<2 mcp-server-fetch==2025.1.14",
]
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true", "FASTMCP_CHECK_FOR_UPDATES": "off"}
OPTIONS = CheckOptions(FailurePolicy(frozenset()), timeout=300)


def lock_server(command):
    parameters = make_stdio_parameters(command.split(), get_installer_variables() | NO_TELEMETRY)
    server = ServerTarget(ServerConfig(parameters), {"name": "server"}, None, None)
    snapshots = fetch_snapshots([server], OPTIONS.timeout, STDERR_REPORTER)
    raise_for_failures(snapshots)
    with update_lockfiles([DEFAULT_LOCKFILE_PATH]) as lockfiles:
        store_snapshots(lockfiles, [(DEFAULT_LOCKFILE_PATH, snapshots[0])], prune=True)
    return server


def compare_searches(command):
    """Print a table row for `command`, and return whether the bisection is correct and within its bound."""
    search = plan_search(lock_server(command), timedelta(days=7), OPTIONS.timeout)
    search.run(OPTIONS, STDERR_REPORTER)
    exhaustive = replace(search, check_results={})
    history = "".join(
        exhaustive.check_version(version, OPTIONS, STDERR_REPORTER).verdict[0] for version in search.versions
    )
    boundary, expected = (f"{item.newest_compatible} / {item.first_breaking}" for item in (search, exhaustive))
    start_count, bound = len(search.check_results) - 1, 3 + math.log2(len(search.releases.eligible))
    cells = [f"{search.command.package} {search.command.version}", history, search.verdict, boundary, expected]
    print(f"| {' | '.join(cells)} | {start_count} of {len(search.releases.eligible)} | {bound:.1f} |", flush=True)
    return boundary == expected and start_count <= bound


def main():
    logging.getLogger("mcp_client_compat").setLevel(logging.CRITICAL)
    print("A history has a letter for each release from the pinned one: compatible, breaking or failed to start.\n")
    print("| Pin | History | Verdict | Bisected boundary | Exhaustive boundary | Newer releases started | Bound |")
    print("|---|---|---|---|---|--:|--:|")
    results = []
    for command in COMMANDS:
        if not sys.argv[1:] or any(package in command for package in sys.argv[1:]):
            with TemporaryDirectory() as directory, chdir(Path(directory)):
                results.append(compare_searches(command))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
