"""Editing one parameter of a schema without changing the other parameters that share its definitions."""

from collections import Counter
from copy import deepcopy
from itertools import count
from typing import Any

from mcp_client_compat._protocol.wire import Json, as_array, as_object
from mcp_client_compat._schema.flattener import ANNOTATION_KEYWORDS
from mcp_client_compat._schema.traversal import UNION_KEYWORDS, collect_subschemas, find_referrers, resolve_ref

_DEFINITION_KEYWORDS = ("$defs", "definitions")
_DEFINITION_PREFIXES = tuple(f"#/{keyword}/" for keyword in _DEFINITION_KEYWORDS)
_MAX_INLINE_DEPTH = 8


class SchemaEditor:
    """A copy-on-write editor. `root` is a copy of the schema, and `detach` returns the parts that may be changed."""

    def __init__(self, schema: Json) -> None:
        self.root = deepcopy(schema)
        self._original = schema
        self._added_names_by_reference: dict[str, str] = {}
        """Maps the `$ref` of each added definition to its name in `$defs`."""
        self._name_suffixes = count(1)
        self._has_edits = False

    def detach(self, schemas: list[Any]) -> list[Json]:
        """Make `schemas`, which are parts of `root`, safe to edit. Return them with their branches and item schemas.

        Each definition that they refer to is copied once, so that an edit does not affect its other users. If only one
        `$ref` in `schemas` refers to it, the copy is inlined where possible. Otherwise the copy is added to `$defs`.
        """
        if not self._has_edits:
            self._has_edits = True
            self._move_referenced_schemas_to_defs()
        reference_counts = Counter(str(part.get("$ref")) for part in collect_subschemas({"allOf": schemas}, self.root))
        copies_by_reference: dict[str, str] = {}
        editable = []
        queue = [(schema, 0) for schema in schemas]
        for node, depth in queue:
            if not isinstance(node, dict):
                continue
            reference = node.get("$ref", "")
            if isinstance(target := resolve_ref(reference, self.root), dict):
                # The target can be inlined only if no constraint keyword is both in it and beside the `$ref`.
                can_merge = (node.keys() & target.keys()) - {"$ref"} <= ANNOTATION_KEYWORDS
                if reference_counts.pop(reference, 0) == 1 and can_merge and depth < _MAX_INLINE_DEPTH:
                    del node["$ref"]
                    node.update({key: value for key, value in _copy_definition(target).items() if key not in node})
                    queue.append((node, depth + 1))
                    continue
                if reference not in copies_by_reference:
                    definition = _copy_definition(target)
                    copies_by_reference[reference] = self._add_definition(definition)
                    queue.append((definition, 0))
                node["$ref"] = copies_by_reference[reference]
            editable.append(node)
            members = [member for keyword in ("allOf", *UNION_KEYWORDS) for member in as_array(node.get(keyword))]
            queue += [(child, depth) for child in (*members, *(as_array(node.get("items")) or [node.get("items")]))]
        return editable

    def finish(self) -> Json:
        """Return `root`, without the added definitions that nothing refers to."""
        if self._added_names_by_reference:
            definitions = self.root["$defs"]
            unused = {reference: definitions.pop(name) for reference, name in self._added_names_by_reference.items()}
            queue = [self.root]
            for schema in queue:
                for reference in [referrer["$ref"] for referrer in find_referrers(schema)]:
                    if reference in unused:
                        definitions[self._added_names_by_reference[reference]] = definition = unused.pop(reference)
                        queue.append(definition)
            if not definitions:
                del self.root["$defs"]
        return self.root

    def _move_referenced_schemas_to_defs(self) -> None:
        """Move the target of each `$ref` such as "#" or "#/properties/a" to `$defs`, where no edit changes it."""
        copies_by_reference: dict[str, str] = {}
        queue = [self.root]
        for schema in queue:
            for referrer in list(find_referrers(schema)):
                reference = referrer["$ref"]
                target = resolve_ref(reference, self._original)
                if isinstance(target, dict) and not reference.startswith(_DEFINITION_PREFIXES):
                    if reference not in copies_by_reference:
                        definition = _copy_definition(target)
                        copies_by_reference[reference] = self._add_definition(definition)
                        queue.append(definition)
                    referrer["$ref"] = copies_by_reference[reference]

    def _add_definition(self, definition: Json) -> str:
        """Add `definition` under an unused name, and return its `$ref`."""
        definitions = self.root["$defs"] = as_object(self.root.get("$defs"))
        names = (f"Adapted{number}" for number in self._name_suffixes)
        name = next(name for name in names if name not in definitions)
        definitions[name] = definition
        reference = f"#/$defs/{name}"
        self._added_names_by_reference[reference] = name
        return reference


def _copy_definition(schema: Json) -> Json:
    return deepcopy(
        {key: value for key, value in schema.items() if key not in (*_DEFINITION_KEYWORDS, "$schema", "$id")}
    )
