"""The operations of a tool: the tool as a whole, and each value of a discriminator.

A discriminator is a parameter whose value selects what the tool does, such as `method` in `issue(method="get")`. A
tool that has one is called a merged tool. A flag is an optional boolean parameter that is false by default. It counts
as a discriminator with the one value `True`, since `list_users(archived=True)` may replace `list_archived_users`.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from mcp_client_compat._migration.parameters import Parameter, Tool
from mcp_client_compat._protocol.wire import Json, as_array, as_object, as_text
from mcp_client_compat._schema.traversal import collect_subschemas, get_enum_values
from mcp_client_compat._utils.similarity import Document, Terms
from mcp_client_compat._utils.words import extract_name_terms, extract_terms, split_words

_ACTION_NOUNS = frozenset({"method", "action", "operation", "op", "command"})
_DISCRIMINATOR_NOUNS = _ACTION_NOUNS | {"mode", "type", "kind", "resource", "entity", "source", "tool"}
_VALUE = r"[A-Za-z][\w-]{0,99}+(?:\.\w{1,99}+){0,4}+"
_LIST_ITEM = re.compile(rf"""(?m)^[ \t]*(?:[-*•]|\d+[.)])\s*['"`*]*({_VALUE})['"`*]*[ \t]*(?:[-:–—(]|$)""")
"""Matches a bulleted or numbered line that starts with a value, as in "- get: Return one issue"."""
_QUOTED_VALUE = re.compile(rf"""(?<!\w)['"`]({_VALUE})['"`]""")
_INLINE_LIST = re.compile(rf"(?:^|[:(]|\bof )\s*((?:{_VALUE}\s*(?:[,|/]\s*(?:or )?|or ))+{_VALUE})")
"""Matches a list of values within a sentence, as in "One of get, list or close"."""
_INLINE_SEPARATOR = re.compile(r"\W*\bor\b\W*|\s*[,|/]\s*")
_VALUE_HEADING = re.compile(rf"""['"`]({_VALUE})['"`]|(?<![\w-])({_VALUE})\**\s*[-:–—=(]""")
"""Matches a value that its own description may follow: one in quotes, or one before a colon, dash or parenthesis."""
_MAX_VALUES = 10_000


class DiscriminatorValue(NamedTuple):
    """A value of a top-level parameter that may select an operation."""

    parameter_name: str
    value: str | bool
    description: str = ""
    sibling_value_terms: Terms = frozenset()
    """The terms in the tool's name that belong to the parameter's other values.

    For the value "user" of the tool `set_user_or_team`, this is "team".
    """
    spaced_value: str = ""
    """The value with a space between its words, if it is a compound such as "doubleclick"."""

    @property
    def label(self) -> str:
        """The text that names the operation: the value, or the parameter's name for a flag."""
        return self.spaced_value or (self.value if isinstance(self.value, str) else self.parameter_name)


class Discriminator(NamedTuple):
    """A parameter whose `values` may select operations. `is_required` is whether every call must pass one of them."""

    values: list[DiscriminatorValue]
    is_required: bool


@dataclass(frozen=True)
class Operation:
    """What `tool` does when it is called with `discriminator_values`. If there are none, it is the whole tool."""

    tool: Tool
    discriminator_values: tuple[DiscriminatorValue, ...] = ()

    def __str__(self) -> str:
        arguments = " and ".join(f"{name} = {value!r}" for name, value in self.discriminator_arguments.items())
        return f"'{self.tool.name}' with {arguments}" if arguments else f"'{self.tool.name}'"

    @property
    def discriminator_arguments(self) -> dict[str, str | bool]:
        """The arguments that select this operation, by parameter name."""
        return {item.parameter_name: item.value for item in self.discriminator_values}

    @cached_property
    def label(self) -> str:
        """The labels of `discriminator_values`, such as "get" for `issue(method="get")`. Empty for a whole tool."""
        return " ".join(item.label for item in self.discriminator_values)

    @property
    def short_name(self) -> str:
        """The most specific name: "get" for `issue(method="get")`, and the tool's name for a whole tool."""
        return self.label or self.tool.name

    @property
    def full_name(self) -> str:
        """The tool's name followed by `label`, such as "issue get"."""
        return f"{self.tool.name} {self.label}"

    @cached_property
    def literal_name_words(self) -> frozenset[str]:
        """The words of `full_name`, with their plural endings and without synonym replacement."""
        return frozenset(split_words(self.full_name))

    @property
    def has_flag(self) -> bool:
        """Whether it sets a flag. A flag modifies the tool's operation, and does not replace it."""
        return any(item.value is True for item in self.discriminator_values)

    @cached_property
    def description(self) -> str:
        """The description of `discriminator_values`, or else that of the tool."""
        return " ".join(item.description for item in self.discriminator_values).strip() or self.tool.description

    @cached_property
    def input_schema(self) -> Json:
        """The tool's input schema without the parameters that `discriminator_values` fix."""
        schema = self.tool.schema
        if not self.discriminator_values:
            return schema
        properties = as_object(schema.get("properties"))
        return schema | {
            "properties": {name: item for name, item in properties.items() if name not in self.discriminator_arguments},
            "required": [name for name in as_array(schema.get("required")) if name not in self.discriminator_arguments],
        }

    def do_names_differ_by_label(self, first: Parameter, second: Parameter) -> bool:
        """Return whether the names of `first` and `second` differ only by words of a discriminator value.

        For example, `format` and `video_format` do if the value is "video".
        """
        difference = extract_terms(first.spaced_name) ^ extract_terms(second.spaced_name)
        return bool(difference and first.name_words & second.name_words) and difference <= extract_terms(self.label)

    def describe_parameter(self, parameter: Parameter) -> str:
        """Return the part of the description of `parameter` that applies to this operation.

        That is the lines that quote one of its discriminator values. If no line does, it is the whole description.
        """
        labels = {item.value if isinstance(item.value, str) else item.label for item in self.discriminator_values}
        lines = parameter.description.splitlines()
        specific = [line for line in lines if not labels.isdisjoint(_QUOTED_VALUE.findall(line))]
        return _QUOTED_VALUE.sub("", " ".join(specific)) if specific and len(lines) > 1 else parameter.description

    @cached_property
    def document(self) -> Document:
        """The terms by which the operation is ranked."""
        parameter_names = self.tool.definition.parameter_names - self.discriminator_arguments.keys()
        name_terms = extract_name_terms(self.full_name).difference(
            *(item.sibling_value_terms for item in self.discriminator_values)
        )
        return Document.from_text(self.full_name, self.description, parameter_names)._replace(name_terms=name_terms)


def is_discriminator_name(name: str) -> bool:
    """Return whether the parameter `name` ends in a noun that is conventional for a discriminator."""
    return not _DISCRIMINATOR_NOUNS.isdisjoint(split_words(name)[-1:])


def find_discriminators(tool: Tool, compounds: Mapping[str, str] = frozendict()) -> dict[str, Discriminator]:
    """Return each top-level parameter of `tool` that has a known set of strings as its values, or is a flag.

    `compounds` maps a value without separators to its words, as "doubleclick" to "double click".
    """
    # A union of objects declares its discriminator once in each branch.
    declarations: defaultdict[str, list[Parameter]] = defaultdict(list)
    required_names = set[object]()
    for branch in collect_subschemas(tool.schema, tool.schema):
        required_names.update(map(as_text, as_array(branch.get("required"))))
        for name, schema in as_object(branch.get("properties")).items():
            declarations[name].append(Parameter(tool, (name,), as_object(schema), None))
    discriminators = {}
    for name, parameters in declarations.items():
        first = parameters[0]
        # Some servers omit a parameter such as `action` from `required`, although it has no default.
        is_required = "default" not in first.schema and (name in required_names or name.lower() in _ACTION_NOUNS)
        # Without an enum or a conventional name, the values in a parameter's description may be only examples.
        is_required &= bool(first.enum_values) or is_discriminator_name(name)
        values = {
            item.value: item for parameter in parameters for item in _iter_discriminator_values(parameter, compounds)
        }
        if values:
            discriminators[name] = Discriminator(list(values.values())[:_MAX_VALUES], is_required)
    return discriminators


def find_dispatch_parameter(tool: Tool) -> str | None:
    """If `tool` has the form `execute(name, arguments)`, return the name of its `name` parameter, or else `None`."""
    parameters = tool.top_level_parameters.values()
    if not any(parameter.holds_arguments for parameter in parameters):
        return None
    strings = [item for item in parameters if item.is_required and not item.enum_values and item.types == {"string"}]
    is_dispatcher = len(strings) == 1 and strings[0].name_words <= _DISCRIMINATOR_NOUNS | {"name", "id"}
    return strings[0].dotted_path if is_dispatcher else None


def _iter_discriminator_values(parameter: Parameter, compounds: Mapping[str, str]) -> Iterator[DiscriminatorValue]:
    """Yield each value of `parameter` that may select an operation, with the value's own description."""
    name = parameter.dotted_path
    if any(part.get("type") == "boolean" for part in parameter.subschemas):
        if not parameter.is_required and not parameter.default:
            yield DiscriminatorValue(name, True)
        return
    values = [value for value in parameter.enum_values if isinstance(value, str)] or _parse_documented_values(parameter)
    if not values:
        return
    # A value may be described in the text of the tool, in that of the parameter, or in its schema. The last wins.
    descriptions = _parse_value_descriptions(parameter.tool.description, values)
    descriptions |= _parse_value_descriptions(parameter.description, values)
    for part in parameter.subschemas:
        part_values = get_enum_values(part) or []
        texts = [part.get("description")] if len(part_values) == 1 else as_array(part.get("enumDescriptions"))
        descriptions |= {
            as_text(value): text for value, text in zip(part_values, texts, strict=False) if isinstance(text, str)
        }
    # Find the values that the tool's name lists, such as "user" and "team" in `set_user_or_team`.
    tool_terms = extract_terms(parameter.tool.name)
    value_terms = frozenset().union(*(terms for terms in map(extract_terms, values) if terms <= tool_terms))
    for value in values:
        yield DiscriminatorValue(
            name, value, descriptions.get(value, ""), value_terms - extract_terms(value), compounds.get(value, "")
        )


def _parse_documented_values(parameter: Parameter) -> list[str]:
    """Return the values that the descriptions list for a string parameter without an enum."""
    if not any(part.get("type") == "string" for part in parameter.subschemas):
        return []
    tool, name = parameter.tool, parameter.dotted_path
    if len(items := _LIST_ITEM.findall(parameter.description)) > 1 and is_discriminator_name(name):
        return items
    # Search the parameter's description, then the paragraph of the tool's description that starts with its name (such
    # as "Available actions:"), then the tool's whole description.
    texts = [parameter.description]
    if is_discriminator_name(name):
        texts += re.findall(rf"(?im)^\W*(?:\w+ )?{re.escape(name)}s?\b.*(?:\n.+)*", tool.description)[:1]
        texts += [tool.description] if name in tool.required_names else []
    # A description may also quote the names and enum values of other parameters, so those are excluded.
    for text in filter(None, texts):
        inline_lists = map(_INLINE_SEPARATOR.split, _INLINE_LIST.findall(text[:2_000]))
        for matches in (_LIST_ITEM.findall(text), _QUOTED_VALUE.findall(text), max(inline_lists, key=len, default=[])):
            if len(values := [value for value in matches if value not in tool.parameter_names_and_values]) > 1:
                return values
    return []


def _parse_value_descriptions(text: str, values: Collection[str]) -> dict[str, str]:
    """Return the text that follows each of `values` in `text`, up to the next value or the end of the line."""
    known_values = set(values)
    descriptions: dict[str, str] = {}
    for line in text.splitlines():
        headings = [match for match in _VALUE_HEADING.finditer(line) if (match[1] or match[2]) in known_values]
        for heading, next_heading in pairwise([*headings, None]):
            assert heading is not None
            end = next_heading.start() if next_heading else None
            description = line[heading.end() : end].strip(" \t`*|:=->–—(),.")
            if len(split_words(description)) > 1:
                descriptions.setdefault(heading[1] or heading[2], description)
    return descriptions
