"""The shape of a tool's result: its content types and the schemas of its JSON, without any value.

An object's key is either a field name, such as "created_at", or a map key, such as an id, a date or a path. Map keys
are part of the data, so a shape does not contain them.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from mcp_client_compat._protocol.wire import Json, as_array, as_object, as_text
from mcp_client_compat._schema.field_digests import (
    compute_field_digest,
    has_field_digest,
    index_case_variants,
    iter_field_names,
    replace_digests,
)
from mcp_client_compat._schema.traversal import get_properties
from mcp_client_compat._utils.words import normalize_word, split_words
lazy from mcp_client_compat._schema.data_keys import KeyClassifier, ObjectGroup  # Its tables are slow to build.

BLANK_CONTENT = "blank"
"""The content type of a text block that is empty or `null`, which does not show whether the tool returns JSON."""

MAX_DEPTH = 24
"""The number of nested objects and arrays whose contents are inferred."""

_JSON_TYPES: frozendict[type, str] = frozendict(
    {dict: "object", list: "array", str: "string", int: "number", float: "number", bool: "boolean", type(None): "null"}
)


def _validate_schema(schema: object) -> object:
    """Return `schema`, or raise `ValueError` if it does not have the structure of an inferred schema."""
    keywords = as_object(schema)
    name_lists = [keywords.get("type"), keywords.get("required", []), keywords.get("declaredOptional", [])]
    if not all(isinstance(names, list) and all(isinstance(name, str) for name in names) for names in name_lists):
        raise ValueError("expected a schema whose type and required are lists of strings")
    if not isinstance(properties := keywords.get("properties", {}), dict):
        raise ValueError("expected a schema whose properties is an object")
    for child in (
        *properties.values(),
        *(keywords[key] for key in keywords.keys() & {"items", "additionalProperties"}),
    ):
        _validate_schema(child)
    return schema


type _InferredSchema = Annotated[Json, AfterValidator(_validate_schema)]


class ResultShape(BaseModel):
    """The inferred shape of one result. The attribute names are keys in the lockfile, and must not change.

    A schema has only the keywords `type` (a list), `items`, `properties`, `required` and `additionalProperties`, which
    describes the values of all map keys. An empty array has no `items`. The extension `declaredOptional` lists the
    names in `required` that the tool's output schema does not require. A field whose name may really be a map key is
    listed under the digest of that name.

    Attributes:
        content: The distinct content types, in order of first occurrence. A text block is `"json"` if it holds a JSON
            object or array, or one on each line. It is `BLANK_CONTENT` if it is empty or `null`.
        text_schema: The schema of every JSON document in the text blocks.
        structured_schema: The schema of `structuredContent`.
        digested_names: The names that the schemas have as digests. They are never serialized.
    """

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    content: list[str]
    text_schema: _InferredSchema | None = None
    structured_schema: _InferredSchema | None = None
    digested_names: frozenset[str] = Field(default=frozenset(), exclude=True, repr=False)

    @property
    def field_names(self) -> set[str]:
        """The field names and digests in both schemas."""
        return {*iter_field_names(self.text_schema), *iter_field_names(self.structured_schema)}

    def replace_digests(self, names_by_digest: Mapping[str, str]) -> Self:
        """Return a copy in which each digest in `names_by_digest` is replaced by its name."""
        schemas = {"text_schema": self.text_schema, "structured_schema": self.structured_schema}
        return self.model_copy(
            update={key: replace_digests(schema, names_by_digest) for key, schema in schemas.items() if schema}
        )


def resolve_digests(old: ResultShape, new: ResultShape) -> tuple[ResultShape, ResultShape]:
    """Return `old` and `new` with the name in place of each digest that the two shapes show to be a field name.

    They do if either has that name in any spelling, or if `new` has changed its spelling, as from `a_b` to `aB`.
    """
    old_names, new_names = old.field_names, new.field_names
    if not any(map(has_field_digest, old_names | new_names)):
        return old, new
    removed_names = old_names - new_names
    recased_names = {name for name in new.digested_names if not removed_names.isdisjoint(index_case_variants([name]))}
    names_by_digest = index_case_variants(old_names | new_names | recased_names)
    return old.replace_digests(names_by_digest), new.replace_digests(names_by_digest)


def infer_shape(
    result: Json, arguments: Json, definition: Json, locked: ResultShape | None = None, max_depth: int = MAX_DEPTH
) -> ResultShape:
    """Return the shape of the `tools/call` result `result`, to `max_depth` levels.

    The call's `arguments` and the tool's `definition` help to distinguish map keys from field names. Keys are
    classified as they are in `locked`, the shape that the result will be compared with.
    """
    content_types: dict[str, None] = {}
    documents: list[Any] = []
    for block in map(as_object, as_array(result.get("content"))):
        if block.get("type") != "text":
            content_types[as_text(block.get("type"))] = None
        elif parsed := _parse_documents(text := as_text(block.get("text"))):
            content_types["json"] = None
            documents += parsed
        else:
            content_types[BLANK_CONTENT if text.strip() in ("", "null") else "text"] = None
    structured = [] if result.get("structuredContent") is None else [result["structuredContent"]]
    declared_object_schemas = list(_iter_object_schemas(definition.get("outputSchema")))
    classifier = _create_classifier(
        [*documents, *structured], arguments, definition, declared_object_schemas, max_depth
    )
    inferrer = _SchemaInferrer(classifier, declared_object_schemas)

    def infer_root(values: list[Any], locked_schema: Json | None) -> Json | None:
        if not values:
            return None
        return inferrer.infer_schema(values, locked_schema or {}, max_depth, are_rows=len(values) > 1)

    locked = locked or ResultShape(content=[])
    return ResultShape(
        content=list(content_types),
        text_schema=infer_root(documents, locked.text_schema or locked.structured_schema),
        structured_schema=infer_root(structured, locked.structured_schema or locked.text_schema),
        digested_names=frozenset(inferrer.digested_names),
    )


def get_result_text(result: Json) -> str:
    """Return the text of the text blocks and the embedded resources in `result`, joined with line breaks."""
    blocks = map(as_object, as_array(result.get("content")))
    return "\n".join(filter(None, (as_text(as_object(block.get("resource", block)).get("text")) for block in blocks)))


def compute_result_digest(result: Json) -> str:
    """Return a digest of the content of `result`. It ignores `_meta`, and the whitespace and key order of JSON text."""
    blocks = [
        _parse_documents(as_text(block.get("text"))) or {key: block[key] for key in block if key != "_meta"}
        for block in map(as_object, as_array(result.get("content")))
    ]
    return compute_digest([blocks, result.get("structuredContent")])


def compute_digest(value: object) -> str:
    """Return the SHA-256 digest of the JSON `value`, with sorted keys."""
    with_string_keys = json.loads(json.dumps(value, default=repr))  # Keys of different types cannot be sorted.
    return hashlib.sha256(json.dumps(with_string_keys, sort_keys=True).encode()).hexdigest()


def _parse_documents(text: str) -> list[Any]:
    """Return the objects and arrays in JSON or JSON Lines `text`, or else an empty list.

    A bare number or string is plain text, because any text can happen to be one.
    """
    if not text.lstrip().startswith(("{", "[")):
        return []
    for parts in ([text], filter(str.strip, text.split("\n"))):
        try:
            documents = [json.loads(part) for part in parts]
        except ValueError, RecursionError:
            continue
        return documents if all(isinstance(document, dict | list) for document in documents) else []
    return []


def _iter_object_schemas(output_schema: object) -> Iterator[Json]:
    """Yield each subschema of `output_schema` that declares properties, at any depth and also in `$defs`."""
    for value in _iter_nested_values([output_schema], 4 * MAX_DEPTH):
        if as_object(as_object(value).get("properties")):
            yield value


def _create_classifier(
    documents: list[Any], arguments: Json, definition: Json, declared_object_schemas: list[Json], max_depth: int
) -> KeyClassifier:
    input_schema = definition.get("inputSchema", {})
    names = [as_text(definition.get("name")), *get_properties(input_schema, input_schema)]
    # A capitalized or quoted word in the description may be an example of the data.
    names += re.findall(r"(?<!\S)[a-z][a-z_]+\b", as_text(definition.get("description")))
    return KeyClassifier(
        declared_names={name for schema in declared_object_schemas for name in schema["properties"]},
        tool_words={normalize_word(word) for name in names for word in split_words(name)},
        argument_values={
            item.strip()
            for text in _iter_strings([arguments], MAX_DEPTH)
            for item in (text, *re.split(r"[,;]", text))  # One argument often holds a list.
        },
        result_values=set(_iter_strings(documents, max_depth)),
    )


def _iter_strings(values: list[Any], max_depth: int) -> Iterator[str]:
    """Yield the case-folded strings in `values`, and in their containers to `max_depth` levels."""
    return (value.casefold() for value in _iter_nested_values(values, max_depth) if isinstance(value, str))


def _iter_nested_values(values: list[Any], max_depth: int) -> Iterator[Any]:
    """Yield `values` and the contents of their containers, breadth first, to `max_depth` levels."""
    yield from values
    for _ in range(max_depth):
        containers = (
            value.values() if isinstance(value, dict) else value for value in values if isinstance(value, dict | list)
        )
        values = [item for container in containers for item in container]
        yield from values


@dataclass(frozen=True)
class _SchemaInferrer:
    """Infers one schema from all the values at a path, since the classification of a key depends on all of them."""

    classifier: KeyClassifier
    declared_object_schemas: Sequence[Json]
    """The object schemas in the tool's output schema."""
    digested_names: set[str] = field(default_factory=set)
    """The field names that have been replaced by their digests so far."""

    def infer_schema(
        self,
        values: Sequence[Any],
        locked_schema: Json,
        remaining_depth: int,
        parent_name: str = "",
        *,
        are_rows: bool = False,
    ) -> Json:
        """Return a schema that accepts all `values`, and describes their contents to `remaining_depth` levels.

        `parent_name` is the field that holds the values. `are_rows` is whether they are the rows of a table, such as
        the items of one array. `locked_schema` is the schema that was inferred earlier at this path.
        """
        types = {_JSON_TYPES.get(value_type, "string") for value_type in set(map(type, values))}
        schema: Json = {"type": sorted(types)}
        if remaining_depth == 0:
            return schema
        if items := [item for value in values if isinstance(value, list) for item in value]:
            # The items of an array are rows. The items of an array within an array are cells, not rows.
            schema["items"] = self.infer_schema(
                items, as_object(locked_schema.get("items")), remaining_depth - 1, are_rows=not are_rows
            )
        if any(objects := [value for value in values if isinstance(value, dict)]):
            schema |= self._infer_object(objects, locked_schema, remaining_depth - 1, parent_name, are_rows=are_rows)
        return schema

    def _infer_object(
        self, objects: Sequence[Json], locked_schema: Json, remaining_depth: int, parent_name: str, *, are_rows: bool
    ) -> Json:
        values_by_key = defaultdict[str, list[Any]](list)
        for item in objects:
            for key, value in item.items():
                values_by_key[key].append(value)
        group = ObjectGroup(values_by_key, len(objects), parent_name, are_rows)
        stored_names = self.classifier.select_fields(group, locked_schema)
        self.digested_names.update(key for key, stored_name in stored_names.items() if stored_name != key)
        schema: Json = {}
        if stored_names:
            locked_properties = as_object(locked_schema.get("properties"))
            schema["properties"] = {}
            for key in sorted(stored_names, key=stored_names.__getitem__):
                locked_child = locked_properties.get(key) or locked_properties.get(compute_field_digest(key))
                schema["properties"][stored_names[key]] = self.infer_schema(
                    values_by_key[key], as_object(locked_child), remaining_depth, key
                )
            required_keys = set(filter(group.is_in_every_object, stored_names))
            schema["required"] = sorted(stored_names[key] for key in required_keys)
            if optional_fields := self._find_optional_fields(set(stored_names)) & required_keys:
                schema["declaredOptional"] = sorted(optional_fields)
        if map_values := [
            value for key, values in values_by_key.items() if key not in stored_names for value in values
        ]:
            locked_map_value_schema = as_object(locked_schema.get("additionalProperties"))
            schema["additionalProperties"] = self.infer_schema(map_values, locked_map_value_schema, remaining_depth)
        return schema

    def _find_optional_fields(self, fields: set[str]) -> set[str]:
        """Return the names in `fields` that the output schema declares optional, and that another result may omit.

        `fields` are the field names of one object. It is matched to each declared object that has all of them.
        """
        candidates = [schema for schema in self.declared_object_schemas if fields <= schema["properties"].keys()]
        if not candidates:
            return set()
        return {name for name in fields if all(name not in as_array(schema.get("required")) for schema in candidates)}
