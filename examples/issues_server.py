"""An issue tracker in two releases: `issues_server.py 1` has one tool per operation, and `2` merges them."""

import sys
from typing import Annotated, Literal

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations
from pydantic import Field

TITLES = {7: "The kettle is broken"}
COMMENTS = {7: "Have you tried filling it?"}

METHODS = """What to read.
- get: Get the title of an issue.
- get_comments: Get the comments on an issue."""


def get_issue(number: int) -> str:
    """Get the title of an issue."""
    return TITLES[number]


def get_issue_comments(number: int) -> str:
    """Get the comments on an issue."""
    return COMMENTS[number]


def issue_read(method: Annotated[Literal["get", "get_comments"], Field(description=METHODS)], number: int) -> str:
    """Read an issue or its comments."""
    return get_issue(number) if method == "get" else get_issue_comments(number)


if __name__ == "__main__":
    release = sys.argv[1]
    server = MCPServer("issues", version=f"{release}.0.0", log_level="WARNING")
    for function in {"1": [get_issue, get_issue_comments], "2": [issue_read]}[release]:
        server.add_tool(function, annotations=ToolAnnotations(read_only_hint=True))
    server.run()
