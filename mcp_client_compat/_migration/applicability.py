"""Which operations of a merged tool use or require a parameter, according to the parameter's description.

The schema of a merged tool declares the parameters of all its operations as optional, so only the descriptions show
that a call would fail, or that the server would ignore one of its arguments.
"""

import re

from mcp_client_compat._migration.operations import Operation, find_discriminators
from mcp_client_compat._migration.parameters import Parameter

_MAX_TEXT_LENGTH = 2_000
_CLAUSE = r"((?:[^.:;()]|\.\w)*)"
_RESTRICTION = re.compile(
    r"(?i)(?:^\W*for|\b(?:used|only|applies)(?: only)? (?:for|by|with|when|if|in|to)|^[^.;(]*\bwhen(?= \w+ ?=))"
    rf"\b{_CLAUSE}"
)
"""Matches "For list", "used for list" or "when kind='area'", and captures the rest of the clause."""
_REQUIREMENT = re.compile(rf"(?i)(?<!not )\brequired (?:for|by|with|when|if)\b:?{_CLAUSE}")
"""Matches "Required for get", and captures the rest of the clause."""
_EXEMPTION = re.compile(r"(?i)\b(?:unless|except|either|not|no|without|omitted|instead|alternative)\b")
_VALUE = re.compile(r"[\w-]+")


def remove_requirements(text: str) -> str:
    """Return the description `text` without the clauses that say which operations require the parameter."""
    return _REQUIREMENT.sub("", text)


def is_ignored_by(parameter: Parameter, operation: Operation) -> bool:
    """Return whether `parameter` is documented only for other operations of the tool, as in "Used for list"."""
    text = parameter.description[:_MAX_TEXT_LENGTH] if operation.discriminator_values else ""
    clauses = _RESTRICTION.findall(remove_requirements(text))
    restricted_values = {value for clause in clauses for value in _VALUE.findall(clause)}
    discriminators = find_discriminators(operation.tool) if restricted_values else {}
    # The description restricts the parameter to some value of a discriminator, and never mentions this operation's
    # value.
    return any(
        any(item.value in restricted_values for item in discriminators[name].values)
        for name, value in operation.discriminator_arguments.items()
        if name in discriminators and str(value) not in _VALUE.findall(text)
    )


def is_required_by(parameter: Parameter, operation: Operation) -> bool:
    """Return whether `parameter` is documented as required for `operation`, as in "Required for get".

    The result is `False` if it has a default, or if a word such as "unless" makes the requirement conditional.
    """
    text = parameter.description[:_MAX_TEXT_LENGTH]
    if not operation.discriminator_values or parameter.default is not None or _EXEMPTION.search(text):
        return False
    values = set(operation.discriminator_arguments.values())
    return any(values.issubset(_VALUE.findall(clause)) for clause in _REQUIREMENT.findall(text))
