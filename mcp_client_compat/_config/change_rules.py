"""The rules that classify changes."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

type ChangeLevel = Literal["safe", "caution", "breaking"]
type ChangeCategory = Literal[
    "tool", "lifecycle", "metadata", "annotation", "filter", "input", "output", "prompt", "template", "server"
]

SEVERITY_BY_LEVEL: frozendict[ChangeLevel, int] = frozendict({"safe": 0, "caution": 1, "breaking": 2})


@dataclass(frozen=True)
class ChangeRule:
    """One type of change.

    Attributes:
        id: The public identifier. It is stable, because users filter on it and name it in the `levels` setting.
        level: The level that applies unless `levels` overrides it.
        category: The part of the server's definitions, or of the settings, that the change concerns.
        message_template: The message, with optional `{path}` and `{detail}` placeholders.
        is_removal: Whether the item no longer exists under its old name. A rename and a merge are removals.
        is_deprecation: Whether the change reports a deprecation notice.
        is_description_change: Whether only the description of a tool or a parameter changed.
        affects_omitted_argument: Whether the change affects the calls that omit the argument at the change's path.
    """

    id: str
    level: ChangeLevel
    category: ChangeCategory
    message_template: str
    _: KW_ONLY
    is_removal: bool = False
    is_deprecation: bool = False
    is_description_change: bool = False
    affects_omitted_argument: bool = False


_RULES = (
    ChangeRule("tool-added", "safe", "tool", "The tool is new."),
    ChangeRule("tool-removed", "breaking", "tool", "The tool was removed.{detail}", is_removal=True),
    ChangeRule(
        "tool-removed-early",
        "breaking",
        "tool",
        "The tool was removed before its sunset date, {detail}",
        is_removal=True,
    ),
    ChangeRule("tool-renamed", "breaking", "tool", "The tool was {detail}.", is_removal=True),
    ChangeRule("tool-merged", "breaking", "tool", "The tool was {detail}.", is_removal=True),
    ChangeRule("tool-deprecated", "caution", "tool", "The tool is now deprecated.{detail}", is_deprecation=True),
    # An existing deprecation notice, whereas `tool-deprecated` reports a new one.
    ChangeRule("deprecated", "caution", "lifecycle", "{detail}", is_deprecation=True),
    ChangeRule("sunset-earlier", "caution", "lifecycle", "The sunset date is earlier, {detail}."),
    ChangeRule("sunset-later", "safe", "lifecycle", "The sunset date is later, {detail}."),
    ChangeRule(
        "description-changed", "caution", "metadata", "The description changed: {detail}", is_description_change=True
    ),
    ChangeRule("annotation-riskier", "caution", "annotation", "The tool is riskier to call: {detail}."),
    ChangeRule("annotation-safer", "safe", "annotation", "The tool claims to be safer to call ({detail})."),
    ChangeRule("task-required", "breaking", "metadata", "The tool can now only be called as a task."),
    # The sunset date has passed, or is within the days of `check --within`.
    ChangeRule("sunset-near", "breaking", "lifecycle", "{detail}", is_deprecation=True),
    ChangeRule("no-supported-version", "breaking", "lifecycle", "{detail}"),
    ChangeRule("include-unmatched", "breaking", "filter", "An item of the include setting matches no tool: {detail}"),
    # An excluded tool was renamed or merged, and the exclusion now applies to its successor.
    ChangeRule("exclude-moved", "caution", "filter", "{detail}."),
    # An adapter translates an old name or value. The message says how to update the caller.
    ChangeRule("adapter-needed", "safe", "lifecycle", "{detail}."),
    ChangeRule("input-added", "safe", "input", "{path} is a new optional parameter."),
    ChangeRule("input-removed", "breaking", "input", "{path} was removed.", is_removal=True),
    ChangeRule(
        "input-renamed", "breaking", "input", "{path} was removed, and probably renamed to {detail}.", is_removal=True
    ),
    ChangeRule("input-required", "breaking", "input", "{path} is now required.", affects_omitted_argument=True),
    ChangeRule(
        "input-required-with-default",
        "caution",
        "input",
        "{path} is now required, but has a default.",
        affects_omitted_argument=True,
    ),
    ChangeRule("input-optional", "safe", "input", "{path} is no longer required."),
    ChangeRule("input-type-narrowed", "breaking", "input", "{path} no longer accepts {detail}."),
    # Schema generators cause this change without any change in the server's behavior.
    ChangeRule("input-null-unlisted", "caution", "input", "The schema of {path} no longer allows its default, null."),
    ChangeRule("input-enum-narrowed", "breaking", "input", "{path} no longer accepts {detail}."),
    ChangeRule("input-bound-narrowed", "breaking", "input", "{path} has a tighter limit: {detail}."),
    ChangeRule("input-pattern-narrowed", "breaking", "input", "{path} must now match {detail}."),
    # The schema now rejects undeclared properties, the keys of a map, or integers beyond 2^53.
    ChangeRule("input-closed", "caution", "input", "{path} now rejects {detail}."),
    ChangeRule("input-widened", "safe", "input", "{path} accepts more values."),
    ChangeRule(
        "input-default-changed",
        "caution",
        "input",
        "The default of {path} changed {detail}.",
        affects_omitted_argument=True,
    ),
    ChangeRule(
        "input-description-changed",
        "caution",
        "input",
        "The description of {path} changed: {detail}",
        is_description_change=True,
    ),
    # The schemas differ, and the comparison cannot determine whether the change is breaking. `output-undecided` is
    # the same rule for results.
    ChangeRule("input-undecided", "caution", "input", "{path} may reject values that it accepted: {detail}."),
    ChangeRule("output-added", "safe", "output", "{path} is new in the result."),
    ChangeRule("output-removed", "breaking", "output", "{path} is no longer in the result.", is_removal=True),
    ChangeRule(
        "output-renamed",
        "breaking",
        "output",
        "{path} is no longer in the result, and was probably renamed to {detail}.",
        is_removal=True,
    ),
    ChangeRule("output-optional", "breaking", "output", "{path} may now be missing from the result."),
    ChangeRule(
        "output-widened", "breaking", "output", "{path} may now have values that it could not have before: {detail}."
    ),
    ChangeRule("output-narrowed", "safe", "output", "{path} has a narrower set of possible values."),
    ChangeRule(
        "output-undecided", "caution", "output", "{path} may now have values that it could not have before: {detail}."
    ),
    ChangeRule(
        "output-schema-added",
        "caution",
        "output",
        "The tool has its first output schema, and its result may have changed to fit it.",
    ),
    # A sample's result has other content types, or no longer has `structuredContent`.
    ChangeRule("output-format-changed", "breaking", "output", "The result {detail}."),
    # The result of a sample with `match = "exact"` has another digest.
    ChangeRule("output-value-changed", "breaking", "output", "The result {detail}."),
    ChangeRule("sample-failed", "breaking", "output", "Sample {detail}."),
    ChangeRule("prompt-added", "safe", "prompt", "The prompt is new."),
    ChangeRule("prompt-removed", "breaking", "prompt", "The prompt was removed.", is_removal=True),
    ChangeRule("prompt-changed", "caution", "prompt", "{detail}"),
    ChangeRule("prompt-argument-added", "safe", "prompt", "{path} is a new optional argument of the prompt."),
    ChangeRule("prompt-argument-removed", "breaking", "prompt", "The prompt no longer takes {path}.", is_removal=True),
    ChangeRule(
        "prompt-argument-required",
        "breaking",
        "prompt",
        "The prompt now requires {path}.",
        affects_omitted_argument=True,
    ),
    ChangeRule("template-added", "safe", "template", "The resource template is new."),
    ChangeRule("template-removed", "breaking", "template", "The resource template was removed.", is_removal=True),
    ChangeRule("template-changed", "caution", "template", "{detail}"),
    ChangeRule("instructions-changed", "caution", "server", "The instructions changed: {detail}"),
    ChangeRule(
        "server-removed",
        "breaking",
        "server",
        "The lockfile lists this server, but the host's configuration omits or disables it.",
        is_removal=True,
    ),
)
CHANGE_RULES = frozendict({rule.id: rule for rule in _RULES})
