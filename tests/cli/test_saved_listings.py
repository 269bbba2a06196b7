"""The forms of a saved listing that `diff` and `eval` read."""

import json

import pytest
from mcp.types import ListToolsResult

from tests.support.fake_server import make_tool
from tests.support.frontends import needs_sdk_v2

pytestmark = [pytest.mark.anyio, needs_sdk_v2]
TOOL = make_tool(
    "search",
    "Search\u2028issues.",
    {"meta": {"type": ["string", "null"], "default": None}},
    outputSchema={"type": "object"},
    annotations={"readOnlyHint": True, "openWorldHint": False},
    execution={"taskSupport": "required"},
)
RESPONSE = {"jsonrpc": "2.0", "id": 1, "result": {"tools": [TOOL]}}
NOTIFICATION = json.dumps({"jsonrpc": "2.0", "method": "notifications/message"})


def format_event(message):
    lines = json.dumps(message, indent=1, ensure_ascii=False).split("\n")
    return "event: message\n" + "".join(f"data: {line}\n" for line in lines) + "\n"


@pytest.fixture
def diff_files(run, tmp_path):
    """Return a function that writes `files` and compares the path `saved` with a plain listing of `TOOL`."""

    async def run_diff(files, status=0):
        for name, content in (files | {"plain.json": json.dumps(RESPONSE)}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return await run("diff", "saved", "plain.json", status=status)

    return run_diff


@pytest.mark.parametrize(
    "files",
    [
        {"saved": format_event(RESPONSE)},
        {"saved": format_event(RESPONSE).replace("\n", "\r\n").encode("utf-16")},
        {"saved": f"HTTP/2 200\r\n\r\ndata:\n\n: ping\n\ndata:{NOTIFICATION}\n\ndata:{json.dumps(RESPONSE)}"},
        {"saved": ListToolsResult.model_validate(RESPONSE["result"]).model_dump_json()},
        {"saved": ListToolsResult.model_validate(RESPONSE["result"]).tools[0].model_dump_json()},
        {"saved": json.dumps(TOOL)},
        {"saved/a/one.txt": format_event(RESPONSE), "saved/README.md": "Tools", "saved/.DS_Store": "\0"},
        {"saved/search.snap": json.dumps(TOOL), "saved/flagged_search.snap": json.dumps(make_tool("search"))},
    ],
)
async def test_each_form_equals_the_plain_listing(diff_files, files):
    assert await diff_files(files) == "Check passed.\nNo changes.\n"


async def test_a_directory_combines_its_files(diff_files):
    files = {"saved/a.json": json.dumps(TOOL), "saved/b.json": json.dumps(make_tool("purge"))}
    assert "purge: The tool was removed." in await diff_files(files, status=1)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"saved": format_event(RESPONSE) * 2}, "has 2 responses"),
        ({"saved": format_event(RESPONSE)[:200]}, "is damaged"),
        ({"saved": format_event({"error": {"message": "Unauthorized"}})}, "error response, not a listing: Unauth"),
        ({"saved": json.dumps({"tools": [TOOL], "next_cursor": "2"})}, "only one page"),
        ({"saved/README.md": ""}, "has no tool definitions"),
        ({"saved/a.json": json.dumps(TOOL), "saved/package.json": '{"name": "a"}'}, "package.json is neither"),
        ({"saved/a": json.dumps(TOOL), "saved/b": json.dumps(make_tool("search"))}, "different definitions"),
    ],
)
async def test_an_incomplete_or_ambiguous_listing_is_an_error(diff_files, files, message):
    assert message in await diff_files(files, status=2)
