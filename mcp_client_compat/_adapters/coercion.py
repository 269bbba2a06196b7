"""The type coercions that an adapter applies implicitly where the new schema requires them."""

import math
import re
from decimal import Decimal
from typing import Any

from mcp_client_compat._protocol.wire import Json, as_array
from mcp_client_compat._schema.branches import Branch, get_json_type, is_subtype
from mcp_client_compat._schema.flattener import Branches, Flattener
from mcp_client_compat._schema.traversal import ParameterPath

# Leading zeros are excluded, because "007" does not round-trip.
_DECIMAL_PATTERN = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]{1,20})?")
_MAX_ARRAY_DEPTH = 8


class TypeCoercer:
    """Coerces values to the types of the subschemas of `root`."""

    def __init__(self, root: Json) -> None:
        self.root = root
        self._flattener = Flattener(root)
        self._string_schema_ids: set[int] = set()
        """The ids of the schemas that are known to accept a string: a fast path for the most common argument type."""

    def coerce(self, value: Any, schema: object) -> Any:
        """Return `value` with numbers and decimal strings interconverted, and single values put in lists, at any depth.

        A value that `schema` already accepts by type, or that no lossless coercion fits, is returned unchanged.
        """
        if isinstance(value, str) and id(schema) in self._string_schema_ids:
            return value
        json_type = get_json_type(value)
        branches = self._flattener.flatten_or_any(schema)
        matching_branches = [branch for branch in branches if is_subtype(json_type, branch.type)]
        if not matching_branches:
            return value if value is None else self._coerce_type(value, branches)
        if json_type == "string":
            self._string_schema_ids.add(id(schema))
        if len(matching_branches) > 1:  # The intended branch is ambiguous.
            return value
        if json_type == "object":
            schemas = {key: _get_property_schema(matching_branches[0], key) for key in value}
            return {key: self.coerce(item, schemas[key]) if schemas[key] else item for key, item in value.items()}
        if json_type == "array" and isinstance(items := matching_branches[0].keywords.get("items"), dict):
            prefix_length = len(as_array(matching_branches[0].keywords.get("prefixItems")))
            return [*value[:prefix_length], *(self.coerce(item, items) for item in value[prefix_length:])]
        return value

    def can_coerce_at(self, schema: object, path: ParameterPath, array_depth: int = 0) -> bool:
        """Return whether `coerce` reaches `path` below `schema`. It stops at a union of several objects or arrays."""
        if not path:
            return True
        branches = self._flattener.flatten_or_any(schema)
        objects = [branch for branch in branches if branch.type == "object"]
        arrays = [branch for branch in branches if branch.type == "array"]
        if len(objects) > 1 or len(arrays) > 1 or array_depth == _MAX_ARRAY_DEPTH:
            return False
        if objects and (child := _get_property_schema(objects[0], path[0])):
            return self.can_coerce_at(child, path[1:])
        items = arrays[0].keywords.get("items") if arrays else None
        return isinstance(items, dict) and self.can_coerce_at(items, path, array_depth + 1)

    def _coerce_type(self, value: Any, branches: Branches, depth: int = 0) -> Any:
        """Return `value` converted to the type of one of `branches`, or unchanged if no conversion applies."""
        branches_by_type = {branch.type: branch for branch in branches}
        # 5 and 5.0 become "5". No exponent is written.
        if "string" in branches_by_type and get_json_type(value) in ("integer", "number") and abs(value) < math.inf:
            return format(Decimal(int(value) if value % 1 == 0 else str(value)), "f")
        # "5" becomes 5, and "1.5" becomes 1.5 if a float keeps all of its digits.
        if isinstance(value, str) and (decimal := _DECIMAL_PATTERN.fullmatch(value)):
            if not decimal[1] and branches_by_type.keys() & {"integer", "number"}:
                return int(value)
            if "number" in branches_by_type and Decimal(str(float(value))) == Decimal(value):
                return float(value)
        # Any other value becomes the only item of an array.
        if "array" not in branches_by_type or depth == _MAX_ARRAY_DEPTH:
            return value
        items = branches_by_type["array"].keywords.get("items", True)
        item_branches = self._flattener.flatten_or_any(items)
        if any(is_subtype(get_json_type(value), branch.type) for branch in item_branches):
            return [self.coerce(value, items)]
        item = self._coerce_type(value, item_branches, depth + 1)
        # If the array schema is recursive, no number of enclosing arrays makes `value` valid.
        return value if item is value and any(branch.type == "array" for branch in item_branches) else [item]


def _get_property_schema(branch: Branch, name: str) -> Any:
    """Return the schema of the property `name` in the object `branch`, or `None` if it is unknown."""
    if name in branch.properties:
        return branch.properties[name]
    return None if "patternProperties" in branch.keywords else branch.keywords.get("additionalProperties")
