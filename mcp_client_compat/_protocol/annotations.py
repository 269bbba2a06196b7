"""The risk hints in a tool's annotations."""

from mcp_client_compat._protocol.wire import Json, as_object

RISKY_HINT_VALUES = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True}
"""The riskier value of each hint, which is also the spec's default for it."""


def get_effective_hints(definition: Json) -> dict[str, bool]:
    """Return all four hints of the tool `definition`, with the spec's defaults applied."""
    annotations = as_object(definition.get("annotations"))
    hints = {
        hint: risky_value if annotations.get(hint) is None else bool(annotations[hint])
        for hint, risky_value in RISKY_HINT_VALUES.items()
    }
    if hints["readOnlyHint"]:  # The spec defines these two hints only for tools that are not read-only.
        hints |= {"destructiveHint": False, "idempotentHint": True}
    return hints


def merge_riskier_hints(definition: Json, other: Json) -> Json:
    """Return the annotations of `definition`, overridden by each hint that is riskier in `other`."""
    hints = get_effective_hints(definition)
    other_hints = get_effective_hints(other)
    riskier = {
        hint: risky_value
        for hint, risky_value in RISKY_HINT_VALUES.items()
        if other_hints[hint] == risky_value and hints[hint] != risky_value
    }
    return as_object(definition.get("annotations")) | riskier
