"""Notices in the definition of a listed tool, prompt or resource, including its parameters and enum values."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from string import ascii_letters, digits
from typing import NamedTuple

from mcp_client_compat._deprecation.fields import parse_field_notices
from mcp_client_compat._deprecation.markers import find_marker_phrases, find_markers, may_contain_notice
from mcp_client_compat._deprecation.notice import Notice, combine_notices
from mcp_client_compat._deprecation.notice_details import add_replacement_and_removal
from mcp_client_compat._deprecation.patterns import to_lowercase
from mcp_client_compat._deprecation.prose import parse_prose_notices
from mcp_client_compat._deprecation.scope import ListedNames, NoticeScope
from mcp_client_compat._protocol.wire import Json, as_array, as_object, as_text, encode_json, format_value
from mcp_client_compat._schema.traversal import (
    UNION_KEYWORDS,
    collect_enum_values,
    collect_subschemas,
    get_enum_values,
    get_properties,
    iter_parameters,
)

_DEPRECATION_TOPIC = re.compile(r"deprecat|obsolete|pending.?removal", re.IGNORECASE)
_UPPERCASE_NAME_MARKER = re.compile(r"(?<![A-Z])(?:DEPRECATED|OBSOLETE)(?![A-Z])")
_PARENTHESIS = re.compile(r"[()（）]")
_VALUE_CHARACTERS = f"{ascii_letters}{digits}_.-"
# Code generators put the constant's name first, as in "1(StateDraft A draft)". A capitalized word that is followed
# by a lowercase word starts a sentence instead.
_CONSTANT_NAME = re.compile(r"[A-Z]\w* (?=[^a-z\s])", re.ASCII)
_MAX_PARSED_DESCRIPTION_LENGTH = 500
_MAX_VALUE_LENGTH = 100
_MAX_VALUE_DESCRIPTIONS = 200


class _EnumValueDescription(NamedTuple):
    """A parenthetical that describes one value of a parameter, as in `1(Draft), 2(Sent, deprecated)`."""

    value: str
    text: str


def parse_definition_notices(name: str, definition: Json, schema: Json, listed_names: ListedNames) -> list[Notice]:
    """Return the notices in the `definition` of `name` and in its input `schema`, structured ones first."""
    properties = get_properties(schema, schema)
    paths_by_enum_value = {
        format_value(value): parameter
        for parameter, subschema in properties.items()
        for value in collect_enum_values(subschema, schema)
    }
    parameter_paths = {parameter: parameter for parameter in properties}
    scope = NoticeScope(listed_names, Notice(listed_names.subject_type, name), parameter_paths, paths_by_enum_value)
    annotations = as_object(definition.get("annotations"))
    description = as_text(definition.get("description"))
    flag_notices = [
        *parse_field_notices(definition.get("_meta"), scope, "meta"),
        *parse_field_notices(annotations, scope, "annotations"),
        *parse_field_notices(_omit_description(definition), scope, "definition", max_depth=0),
        *parse_field_notices(_omit_description(schema), scope, "schema", max_depth=0),
        *_parse_name(name, scope),
    ]
    texts = (
        (description, "description"),
        (definition.get("title"), "title"),
        (annotations.get("title"), "title"),
        (schema.get("description"), "schema"),
    )
    return [
        *(_add_details_from_description(notice, description, scope) for notice in flag_notices),
        *(notice for text, source in texts if text for notice in parse_prose_notices(as_text(text), scope, source)),
        *_parse_parameters(schema, scope),
    ]


def _parse_name(name: str, scope: NoticeScope) -> list[Notice]:
    """Return a notice if `name` has an uppercase marker, as in `search_DEPRECATED`.

    A name that is entirely uppercase, such as `LIST_DEPRECATED_APIS`, gives no notice.
    """
    has_marker = _UPPERCASE_NAME_MARKER.search(name) is not None and not name.isupper()
    return [replace(scope.default_subject, source="name", rule="shouted-in-the-name")] if has_marker else []


def _omit_description(data: Json) -> Json:
    return {key: value for key, value in data.items() if key != "description"}


def _add_details_from_description(notice: Notice, description: str, scope: NoticeScope) -> Notice:
    """Return `notice` with the replacement and the removal date or version that `description` states.

    `notice` comes from a structured flag, which already establishes the deprecation. "Use X instead" therefore
    counts even without a marker such as "deprecated".
    """
    return combine_notices(
        notice, add_replacement_and_removal(scope.default_subject, description[:_MAX_PARSED_DESCRIPTION_LENGTH], scope)
    )


def _parse_parameters(root: Json, tool_scope: NoticeScope) -> Iterator[Notice]:
    """Yield the notices in the parameters of the input schema `root`, at any depth."""
    if not may_contain_notice(encode_json(root)):
        return

    @cache  # Many parameters may reference the same large union.
    def may_contain_notice_at(reference: str) -> bool:
        return any(map(_may_contain_own_notice, collect_subschemas({"$ref": reference}, root)))

    for path, schema, siblings in iter_parameters(root):
        inline_subschemas = collect_subschemas(schema, {})
        if not any(
            _may_contain_own_notice(subschema) or may_contain_notice_at(as_text(subschema.get("$ref")))
            for subschema in inline_subschemas
        ):
            continue
        dotted_path = ".".join(path)
        sibling_paths = {name: ".".join([*path[:-1], name]) for name in siblings}
        scope = NoticeScope(
            tool_scope.listed_names,
            Notice("parameter", tool_scope.default_subject.tool, dotted_path),
            {**tool_scope.parameter_paths, **sibling_paths},
            {format_value(value): dotted_path for value in collect_enum_values(schema, root)},
        )
        yield from _parse_parameter(schema, root, scope)


def _may_contain_own_notice(subschema: Json) -> bool:
    """Return whether `subschema` may contain a notice outside its `properties`, which are visited separately."""
    return may_contain_notice(encode_json(subschema | {"properties": None}))


def _parse_parameter(schema: Json, root: Json, scope: NoticeScope) -> Iterator[Notice]:
    """Yield the notices about the parameter that `schema` defines, and about its enum values."""
    describing_subschemas = _find_describing_subschemas(schema, root)
    for subschema in describing_subschemas:
        yield from _parse_subschema(subschema, scope)
    for subschema in collect_subschemas(schema, root):
        values = get_enum_values(subschema) or []
        # A union branch such as `{"const": "a", "deprecated": true}` describes one value and not the parameter.
        describes_parameter = any(subschema is describing for describing in describing_subschemas)
        if len(values) == 1 and not describes_parameter:
            yield from _parse_subschema(subschema, _make_value_scope(scope, values[0]))
        # Google's discovery documents and VS Code's schemas describe enum values in parallel arrays.
        for value, flag in zip(values, as_array(subschema.get("enumDeprecated")), strict=False):
            yield from parse_field_notices({"deprecated": flag}, _make_value_scope(scope, value), "schema")
        for value, text in zip(values, as_array(subschema.get("enumDescriptions")), strict=False):
            yield from parse_prose_notices(as_text(text), _make_value_scope(scope, value), "schema")


def _find_describing_subschemas(schema: Json, root: Json) -> list[Json]:
    """Return the subschemas of `schema` that describe the parameter as a whole.

    A union branch is included if it is the only non-null branch, or if it has the only description.
    """
    all_of_subschemas = collect_subschemas(schema, root, keywords=("allOf",))
    branches = [
        as_object(branch)
        for all_of_subschema in all_of_subschemas
        for keyword in UNION_KEYWORDS
        for branch in as_array(all_of_subschema.get(keyword))
    ]
    branches = [branch for branch in branches if branch.get("type") != "null"]
    if len(branches) != 1:
        branches = _find_only_described_subschema(all_of_subschemas, branches)
    return all_of_subschemas + [
        subschema for branch in branches for subschema in collect_subschemas(branch, root, keywords=("allOf",))
    ]


def _find_only_described_subschema(all_of_subschemas: list[Json], branches: list[Json]) -> list[Json]:
    """Return a list of the only subschema that has a description, unless that describes enum values. Otherwise `[]`."""
    described = [subschema for subschema in (*all_of_subschemas, *branches) if "description" in subschema]
    return described if len(described) == 1 and not get_enum_values(described[0]) else []


def _make_value_scope(scope: NoticeScope, value: object) -> NoticeScope:
    """Return a copy of a parameter's `scope` in which the default subject is its enum `value`."""
    return replace(scope, default_subject=replace(scope.default_subject, subject="value", value=format_value(value)))


def _parse_subschema(subschema: Json, scope: NoticeScope) -> Iterator[Notice]:
    """Yield the notices in the flags, description and title of `subschema`."""
    description = as_text(subschema.get("description"))
    for notice in parse_field_notices(_omit_description(subschema), scope, "schema", max_depth=0):
        yield _add_details_from_description(notice, description, scope)
    description, value_descriptions = _split_value_descriptions(description, scope)
    for value, text in value_descriptions:
        yield from parse_prose_notices(text, _make_value_scope(scope, value), "schema")
    # A parameter such as `include_deprecated` has a marker in its title and description without being deprecated. For
    # such a name, only a notice with a replacement or a removal schedule is accepted.
    subject_name = scope.default_subject.value or scope.default_subject.parameter or ""
    requires_replacement_or_removal = _DEPRECATION_TOPIC.search(subject_name) is not None
    for text in (description, as_text(subschema.get("title"))):
        for notice in parse_prose_notices(text, scope, "schema"):
            if not requires_replacement_or_removal or any(notice.facts):
                yield notice


def _split_value_descriptions(text: str, scope: NoticeScope) -> tuple[str, list[_EnumValueDescription]]:
    """Return `text` without its enum value descriptions, and those descriptions that may contain a notice."""
    remaining_parts = []
    descriptions: list[_EnumValueDescription] = []
    index = 0
    for value, start, end in _iter_value_parentheticals(text, scope):
        remaining_parts.append(text[index:start])
        index = end
        if len(descriptions) < _MAX_VALUE_DESCRIPTIONS and find_marker_phrases(text[start:end]):
            descriptions.append(_EnumValueDescription(value, _strip_constant_name(text[start:end])))
    remaining_text = "".join(remaining_parts) + text[index:]
    return remaining_text, [description for description in descriptions if not _is_status_label(description)]


def _iter_value_parentheticals(text: str, scope: NoticeScope) -> Iterator[tuple[str, int, int]]:
    """Yield the value and the start and end index of the description for each span such as `2(Sent)` in `text`."""
    depth = 0
    start = 0
    for parenthesis in _PARENTHESIS.finditer(text):
        if parenthesis[0] in "(（":
            if depth == 0:
                start = parenthesis.end()
            depth += 1
        elif depth > 1:
            depth -= 1
        elif depth == 1:
            depth = 0
            text_before = text[max(0, start - _MAX_VALUE_LENGTH) : start - 1].removesuffix("\n")
            value = text_before.removeprefix(text_before.rstrip(_VALUE_CHARACTERS))  # The word before the "(".
            if value and (value in scope.paths_by_enum_value or value.isdecimal()):
                yield value, start, parenthesis.start()


def _strip_constant_name(text: str) -> str:
    name = _CONSTANT_NAME.match(text)
    return text[name.end() :] if name and not find_markers(name[0]) else text


def _is_status_label(description: _EnumValueDescription) -> bool:
    """Return whether `description` only names a status that records can have, as in `3(Deprecated)`.

    Such an enum value selects deprecated records, and is not itself deprecated.
    """
    markers = find_markers(description.text)
    if len(markers) != 1:
        return False
    is_marker_only = to_lowercase(description.text).strip("已 .。") == to_lowercase(markers[0].phrase).strip("已")
    return is_marker_only and (description.value.isdecimal() or bool(find_markers(description.value)))
