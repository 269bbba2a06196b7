"""Deprecation notices from the settings, which take precedence over the server's."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from mcp_client_compat._catalog.families import ToolFamily
from mcp_client_compat._config.settings import Settings
from mcp_client_compat._config.tool_policy import ToolPolicy
from mcp_client_compat._config.validation import is_glob
from mcp_client_compat._deprecation.notice import Notice, NoticeKey, drop_deprecated_replacements, merge_notices
from mcp_client_compat._deprecation.scope import ListedNames


@dataclass(frozen=True)
class NoticeOverrides:
    """The notices that the `tools` setting adds to or suppresses in one listing."""

    configured_notices: tuple[Notice, ...] = ()
    suppressed_tools: frozenset[str] = frozenset()
    """The tools whose policy has `deprecated=False`."""

    @classmethod
    def from_settings(cls, settings: Settings, listed_names: ListedNames, families: Mapping[str, ToolFamily]) -> Self:
        policies = dict(_iter_deprecation_policies(settings, listed_names, families))
        notices = tuple(
            Notice(
                listed_names.subject_type,
                name,
                replacement=policy.replacement,
                sunset=policy.sunset,
                source="settings",
                message=policy.deprecated if isinstance(policy.deprecated, str) else None,
            )
            for name, policy in policies.items()
            if policy.deprecated is not False and name != policy.replacement
        )
        return cls(notices, frozenset(name for name, policy in policies.items() if policy.deprecated is False))

    def drop_suppressed(self, notices: Iterable[Notice]) -> list[Notice]:
        return [notice for notice in notices if notice.tool not in self.suppressed_tools]

    def apply(self, notices: Iterable[Notice]) -> dict[NoticeKey, Notice]:
        """Merge the configured notices with the server's `notices`, without the suppressed ones."""
        return drop_deprecated_replacements(merge_notices([*self.configured_notices, *self.drop_suppressed(notices)]))


def _iter_deprecation_policies(
    settings: Settings, listed_names: ListedNames, families: Mapping[str, ToolFamily]
) -> Iterator[tuple[str, ToolPolicy]]:
    """Yield each name with each policy that sets deprecation fields for it, least specific policy first."""
    policies = {key: policy for key, policy in settings.tools.items() if policy.has_deprecation_fields}
    if not policies:
        return
    for name in listed_names.names:
        if (key := settings.find_policy_key(name)) in policies and is_glob(key):
            yield name, policies[key]
    for family in families.values():
        if family.policy and family.policy.has_deprecation_fields:
            yield from ((member.name, family.policy) for member in family.members)
    for key, policy in policies.items():
        # Servers often still accept an old tool name that they no longer list, so its policy applies too.
        may_be_unlisted_tool = listed_names.subject_type == "tool" and not is_glob(key) and key not in families
        if key in listed_names.names or may_be_unlisted_tool:
            yield key, policy
