"""Warnings about arguments that a tool does not declare, which most servers ignore silently."""

from collections.abc import Callable

from cachetools import FIFOCache

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.definition import Definition
from mcp_client_compat._catalog.routing import Route
from mcp_client_compat._config.settings import matches_any
from mcp_client_compat._protocol.wire import Json, as_array, as_object
from mcp_client_compat._schema.traversal import UNION_KEYWORDS, collect_subschemas
from mcp_client_compat._telemetry.emitter import BoundEmitter
from mcp_client_compat._utils.text import find_closest_match

_MAX_TOOLS = 1_000
_MAX_NAMES_PER_TOOL = 32
_MAX_NAME_LENGTH = 200


class UnknownArgumentLogger:
    """Emit `unknown_argument` once for each tool and name, for at most `_MAX_NAMES_PER_TOOL` names of a tool."""

    def __init__(self, log: BoundEmitter) -> None:
        self._log = log
        self._logged_names = FIFOCache[str, set[str]](_MAX_TOOLS)

    def log_arguments(self, route: Route, catalog: Catalog, find_caller: Callable[[], str | None]) -> None:
        """Log the arguments of `route` that the tool does not declare, unless it accepts any argument."""
        definition = route.definition
        if definition is None or definition.accepts_any_argument:
            return
        logged_names = self._logged_names.setdefault(route.name, set())
        for full_name in route.arguments:
            if len(logged_names) >= _MAX_NAMES_PER_TOOL:
                return
            name = full_name[:_MAX_NAME_LENGTH]
            if full_name in definition.parameter_names or name in logged_names:
                continue
            logged_names.add(name)
            if _is_declared_indirectly(full_name, definition.input_schema):
                continue
            if self._log.is_first_occurrence(("unknown_argument", route.name, name)):
                closest_name, message = _explain_argument(name, route, definition, catalog)
                fields = {"tool": route.name, "parameter": name, "closest": closest_name, "message": message}
                self._log.emit("unknown_argument", "warning", **fields, caller=find_caller())


def _is_declared_indirectly(name: str, schema: Json) -> bool:
    """Return whether `schema` requires `name`, or declares it under a condition."""
    keywords = ("allOf", *UNION_KEYWORDS, "if", "then", "else")
    dependent_schemas = [
        dependent_schema
        for part in collect_subschemas(schema, schema, keywords)
        for keyword in ("dependentSchemas", "dependencies")
        for dependent_schema in as_object(part.get(keyword)).values()
    ]
    return any(
        name in as_object(part.get("properties")) or name in as_array(part.get("required"))
        for part in collect_subschemas({"allOf": [schema, *dependent_schemas]}, schema, keywords)
    )


def _explain_argument(name: str, route: Route, definition: Definition, catalog: Catalog) -> tuple[str | None, str]:
    """Return the declared name that the caller probably meant by `name`, if any, and the event's message."""
    message = "the tool does not declare this argument, so the server may ignore it"
    # An adapter with `rename = {query = "q"}` produces the undeclared `q` if the user meant `{q = "query"}`.
    for key, adapter in catalog.settings.adapters.items():
        if not matches_any(route.name, [key]):
            continue
        for old_name, new_name in adapter.rename.items():
            if new_name == name and old_name in definition.parameter_names:
                return old_name, f"{message}; adapters.{key}.rename is reversed: its keys must be the old names"
    # Otherwise look for a misspelling, ignoring case and separators.
    declared_names = {_normalize_name(parameter): parameter for parameter in sorted(definition.parameter_names)}
    closest_key = find_closest_match(_normalize_name(name), declared_names)
    return closest_key and declared_names[closest_key], message


def _normalize_name(name: str) -> str:
    return name.casefold().replace("_", "").replace("-", "")
