"""The result type of a schema comparison."""

from dataclasses import dataclass
from typing import Literal

from mcp_client_compat._schema.traversal import ParameterPath

type IncompatibilityKind = Literal[
    # The target has a stricter keyword of this kind than the source.
    "type",
    "enum",
    "bound",
    "pattern",
    "required",
    # The source declares a property that the target does not declare under that name.
    "property_missing",
    "property_renamed",
    # The target rejects only values that callers are unlikely to send. An unsafe integer is one beyond 2^53.
    "additional_properties_restricted",
    "unsafe_integers_rejected",
    # Schema generators produce these differences without any change in the server's behavior.
    "map_allows_no_keys",
    "null_default_rejected",
    "required_with_default",
    # The schemas differ, and the comparison cannot determine whether the target rejects a value of the source.
    "undecidable",
    # Only an annotation differs, so no value is rejected.
    "default_changed",
    "description_changed",
]

NON_BLOCKING_KINDS: frozenset[IncompatibilityKind] = frozenset(
    {"additional_properties_restricted", "unsafe_integers_rejected", "default_changed", "description_changed"}
)
"""The kinds that never reject an ordinary value, which is one with only declared properties and safe integers."""
UNCERTAIN_KINDS: frozenset[IncompatibilityKind] = NON_BLOCKING_KINDS | {"undecidable"}
"""The kinds that do not prove that an ordinary value is rejected. All other kinds are called certain."""


@dataclass(frozen=True)
class Incompatibility:
    """One reason why the target schema may reject a value that is valid at `path` in the source schema.

    `detail` is a fragment of the message for users. For the kind `property_renamed`, it is the property's new name.
    For `required`, it lists the alternatives if the target accepts other properties instead.
    """

    kind: IncompatibilityKind
    detail: str = ""
    path: ParameterPath = ()

    def add_path_prefix(self, name: str) -> Incompatibility:
        return Incompatibility(self.kind, self.detail, (name, *self.path))
