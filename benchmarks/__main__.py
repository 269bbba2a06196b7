import argparse
import logging
import os
import platform
from importlib.metadata import version

import anyio

from benchmarks import (
    commands,
    latency,
    load,
    openai_agents,
    restarts,
    rolling_restarts,
    scan,
    short_sessions,
    shutdowns,
    speed,
)
from benchmarks.clients import CLIENT_NAMES

parser = argparse.ArgumentParser(
    prog="python -m benchmarks", description="Times are ratios to the stock SDK's: lower is faster."
)
PARTS = [
    "stdio",
    "http",
    "sessions",
    "openai-agents",
    "commands",
    "scan",
    "latency",
    "load",
    "restarts",
    "rolling",
    "shutdowns",
]
parser.add_argument("parts", nargs="*", default=PARTS, metavar="|".join(PARTS))
parser.add_argument("--clients", default=",".join(CLIENT_NAMES[1:]), help="default: %(default)s")
parser.add_argument("--only", default="", help="run the jobs whose names contain this")
parser.add_argument("--rounds", type=int, default=11)
options = parser.parse_args()


async def main():
    print(f"Python {platform.python_version()}, mcp {version('mcp')}, {os.cpu_count()} cores, {platform.machine()}")
    for part in options.parts:
        if part == "commands":
            commands.print_all(options.rounds)
        elif part == "sessions":
            await short_sessions.print_all(options.rounds)
        elif part == "openai-agents":
            await openai_agents.print_all(options.rounds)
        elif part == "scan":
            scan.print_all(options.rounds)
        elif part == "latency":
            await latency.print_all(options.rounds, options.only)
        elif part == "rolling":
            await rolling_restarts.print_all(options.only)
        elif part == "shutdowns":
            shutdowns.print_all()
        elif part == "load":
            await load.print_all()
        elif part == "restarts":
            await restarts.print_all()
        else:
            await speed.print_table(part, ["sdk", *options.clients.split(",")], options.rounds, options.only)


# Events are formatted and written, as in real use, but not to the terminal.
logging.getLogger("mcp_client_compat").addHandler(logging.FileHandler(os.devnull))
logging.getLogger("mcp_client_compat").propagate = False
anyio.run(main)
