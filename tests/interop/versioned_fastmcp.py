"""A FastMCP server with the first N versions of one tool, whose results differ in shape: `versioned_fastmcp.py N`."""

import sys

from fastmcp import FastMCP


def add_1(x: int, y: int) -> int:
    return x + y


def add_2(numbers: list[int]) -> dict[str, str]:
    return {"sum": str(sum(numbers))}


server = FastMCP("adder")
for version, function in enumerate((add_1, add_2)[: int(sys.argv[1])], 1):
    server.tool(function, name="add", version=f"{version}.0")
server.run(show_banner=False, log_level="ERROR")
