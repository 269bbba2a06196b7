"""Read a listing from a lockfile, a saved `tools/list` response, a single tool's file or a directory of such files."""

import json
import re
from collections import defaultdict
from pathlib import Path

from pydantic.alias_generators import to_snake

from mcp_client_compat._catalog.listing import Listing
from mcp_client_compat._catalog.lockfile import LockedServer, Lockfile
from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.annotations import RISKY_HINT_VALUES
from mcp_client_compat._protocol.wire import TOOLS, Json, as_object
from mcp_client_compat._utils.syntax_errors import format_syntax_error

_SSE_DATA_FIELD = re.compile(r"^data:(.*)", re.MULTILINE)
_WIRE_KEYS_BY_SDK_FIELD = frozendict(
    {to_snake(key): key for key in ("inputSchema", "outputSchema", "taskSupport", "nextCursor", *RISKY_HINT_VALUES)},
    meta="_meta",
)


def read_listings(path: Path) -> dict[str, LockedServer]:
    """Return the listings at `path` by server name. Unless `path` is a lockfile, the only key is "".

    Raises `ConfigError` if a file is unreadable, or is neither a lockfile nor a complete listing.
    """
    if path.is_dir():
        return {"": LockedServer(tools=_read_directory(path))}
    document = _read_document(path)
    if as_object(document).keys() & {"format", "servers"}:
        return Lockfile.parse(document, path).servers
    return {"": LockedServer(tools=_parse_tools(document, path))}


def _read_directory(directory: Path) -> dict[str, Json]:
    """Return the tools in all files under `directory`, except in hidden files and Markdown."""
    definitions_by_tool: defaultdict[str, dict[Path, Json]] = defaultdict(dict)
    for path in sorted(directory.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(directory).parts)
        if not (is_hidden or path.is_dir() or path.suffix.lower() == ".md"):
            for name, definition in _parse_tools(_read_document(path), path).items():
                definitions_by_tool[name][path] = definition
    if not definitions_by_tool:
        raise ConfigError(f"the directory {directory} has no tool definitions")
    return {name: _select_definition(name, definitions) for name, definitions in definitions_by_tool.items()}


def _select_definition(name: str, definitions: dict[Path, Json]) -> Json:
    """Return the definition of the tool `name`. Files that are named after the tool have precedence."""
    paths_named_after_tool = [path for path in definitions if path.stem == name]
    first, *others = paths_named_after_tool or definitions
    if conflict := next((path for path in others if definitions[path] != definitions[first]), None):
        raise ConfigError(f"{first} and {conflict} have different definitions of the tool {name!r}")
    return definitions[first]


def _read_document(path: Path) -> object:
    """Return the JSON value in `path`. For an event stream, that is its only JSON-RPC response."""
    try:
        content = path.read_bytes()
        text = re.sub(r"\r\n?", "\n", content.decode(json.detect_encoding(content)))
        if not _SSE_DATA_FIELD.search(text):  # No line of valid JSON starts with "data:".
            return json.loads(text)
        payloads = ("\n".join(_SSE_DATA_FIELD.findall(event)) for event in text.split("\n\n"))
        messages = [as_object(json.loads(payload)) for payload in payloads if payload.strip()]
    except OSError as error:
        raise ConfigError(f"cannot read the file {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"the file {path} is damaged, or is not JSON: {format_syntax_error(error)}") from None
    responses = [message for message in messages if "method" not in message]
    if len(responses) != 1:
        raise ConfigError(f"the event stream in {path} has {len(responses)} responses; expected one, to tools/list")
    return responses[0]


def _parse_tools(document: object, path: Path) -> dict[str, Json]:
    """Return the definitions by name in `document`: a response, a result, an array of tools or one tool."""
    if error := as_object(as_object(document).get("error")):
        raise ConfigError(f"{path} is an error response, not a listing: {error.get('message')}")
    result = _to_wire_keys(as_object(as_object(document).get("result", document)))
    tools = result.get("tools")
    if isinstance(document, list):
        tools = document
    elif "inputSchema" in result:
        tools = [result]
    if not isinstance(tools, list):
        raise ConfigError(f"{path} is neither a lock nor a tools/list result nor a tool with an inputSchema")
    if result.get("nextCursor"):
        raise ConfigError(f"{path} is only one page of a listing, so tools would seem to be missing; use `lock`")
    listing = Listing(TOOLS)
    listing.add_page({"tools": [_to_wire_keys(tool) if isinstance(tool, dict) else tool for tool in tools]})
    for name, reason in listing.dropped:
        if name not in listing.definitions:  # A duplicate is no error: the first is kept, as on a connection.
            raise ConfigError(f"{path}: the tool {name!r} cannot be compared: {reason}")
    return {name: definition.data for name, definition in listing.definitions.items()}


def _to_wire_keys(fields: Json) -> Json:
    """Undo the SDK's `model_dump`, which writes Python field names, and null for each unset field."""
    return {
        _WIRE_KEYS_BY_SDK_FIELD.get(key, key): (
            _to_wire_keys(value) if key in ("annotations", "execution") and isinstance(value, dict) else value
        )
        for key, value in fields.items()
        if value is not None
    }
