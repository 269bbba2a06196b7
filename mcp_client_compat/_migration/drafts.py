"""Drafting of ranked adapter candidates for the tools that an upgrade removed, deprecated or changed."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._migration.arguments import match_arguments
from mcp_client_compat._migration.candidates import NO_ADAPTER_BLOCKER, Candidate, CandidateRoute
from mcp_client_compat._migration.operations import Operation
from mcp_client_compat._migration.parameters import Tool
from mcp_client_compat._migration.successors import MAX_CANDIDATES, SuccessorRanker
from mcp_client_compat._utils.words import get_first_sentence, split_words

_TOOL_LOADER = re.compile(
    r"\btool ?(?:set|group|categor)|\b(?:activate|discover|enable|load|search|find|unlock)s? (?:\w+ ){0,3}tools\b"
)
"""Matches the name or summary of a tool that finds or enables unlisted tools, such as `enable_toolset`."""


@dataclass(frozen=True)
class Draft:
    """The adapter candidates for the tool `name`, best first. Only the first can be active."""

    name: str
    candidates: list[Candidate]
    """Empty if the tool has no plausible successor."""
    notes: list[str]
    """Information that does not affect activation."""

    @property
    def is_active(self) -> bool:
        return bool(self.candidates) and self.candidates[0].is_active


class AdapterDrafter:
    """Drafts adapters that keep calls of the tools in `old` working on `new`."""

    def __init__(self, old: Catalog, new: Catalog) -> None:
        self._old, self._new = old, new
        self._ranker = SuccessorRanker(old, new)
        self._redirect_drafts: dict[str, Draft] = {}

    def draft(self, name: str) -> Draft:
        """Return the draft for the old tool `name`.

        The draft redirects to another tool if `name` was removed, or if it is deprecated in favor of a listed tool and
        its own arguments need no adapter. Otherwise the draft adapts the arguments of the same tool.
        """
        if (definition := self._new.get_active_definition(name)) is None:
            return self._draft_redirect(name)
        route = self._make_route(Operation(self._ranker.old_tools[name]), Operation(Tool(definition)))
        candidate = Candidate([route], ["The tool is still listed."], repeated_renames=self._repeated_renames)
        if self._has_listed_replacement(name) and candidate.compatibility_blockers == [NO_ADAPTER_BLOCKER]:
            return self._draft_redirect(name)
        return Draft(name, [candidate], [])

    def _draft_redirect(self, name: str) -> Draft:
        if name not in self._redirect_drafts:
            self._redirect_drafts[name] = self._build_redirect_draft(name)
        return self._redirect_drafts[name]

    def _build_redirect_draft(self, name: str) -> Draft:
        old = Operation(self._ranker.old_tools[name])
        candidates = [
            Candidate(
                [self._make_route(old, match.operation)],
                match.reasons,
                match.blockers,
                match.is_likely,
                self._repeated_renames,
            )
            for match in self._ranker.rank(old)
        ]
        if split := self._draft_split(old.tool):
            candidates = [split, *candidates][:MAX_CANDIDATES]
        notes = []
        if name in self._new.definitions:
            notes.append("The tool is deprecated. The adapter takes effect once the server removes it.")
        elif self._tool_loader and (not candidates or candidates[0].successor_blockers):
            notes.append(
                f"The server may still have the tool in a toolset that is not enabled: see '{self._tool_loader}'."
            )
        return Draft(name, candidates, notes)

    def find_likely_successors(self) -> dict[str, Candidate]:
        """Return the first candidate of each removed tool that has a clear or likely successor."""
        drafts = (self._draft_redirect(name) for name in self._old.definitions if name not in self._new.definitions)
        return {draft.name: first for draft in drafts for first in draft.candidates[:1] if first.is_likely}

    def find_replaced_tools(self) -> list[str]:
        """Return the old tools that are still listed, but deprecated in favor of another listed tool."""
        return [
            name
            for name in self._old.definitions
            if name in self._new.definitions and self._has_listed_replacement(name)
        ]

    def _has_listed_replacement(self, name: str) -> bool:
        notice = self._new.get_deprecation(name)
        return notice is not None and notice.replacement in self._new.definitions

    def _draft_split(self, tool: Tool) -> Candidate | None:
        """Return a candidate that routes by a discriminator of `tool`, if its values are now separate tools."""
        split = self._ranker.find_split(tool)
        # An adapter cannot have a separate `set` for each discriminator value, so a match that needs one is skipped.
        matches = {old: match for old, match in split.items() if match and not match.operation.discriminator_values}
        # If one value clearly matches a tool, discard the uncertain matches of other values to the same tool.
        clear_targets = {match.operation for match in matches.values() if not match.blockers}
        matches = {
            old: match for old, match in matches.items() if not match.blockers or match.operation not in clear_targets
        }
        if not matches:
            return None
        target_counts = Counter(match.operation for match in matches.values())
        blockers = [f"No separate tool was found for {old}." for old in split if old not in matches]
        blockers += [blocker for match in matches.values() for blocker in match.blockers]
        blockers += [f"Several discriminator values match {new}." for new, count in target_counts.items() if count > 1]
        return Candidate(
            [self._make_route(old, match.operation) for old, match in matches.items()],
            [f"{old} matches {match.operation}." for old, match in matches.items()],
            blockers,
            repeated_renames=self._repeated_renames,
        )

    def _make_route(self, old: Operation, new: Operation) -> CandidateRoute:
        return CandidateRoute(old, new, match_arguments(old, new, self._repeated_renames))

    @cached_property
    def _repeated_renames(self) -> dict[tuple[str, str], int]:
        """Maps each (old, new) pair of parameter names that was renamed in several tools to its tool count."""
        counts = Counter[tuple[str, str]]()
        for name, old in self._ranker.old_tools.items():
            if new := self._ranker.new_tools.get(name):
                successors = [Operation(new)] if new.schema != old.schema else []
            else:
                successors = [match.operation for match in self._ranker.rank(Operation(old)) if not match.blockers]
            for successor in successors:
                renames = match_arguments(Operation(old), successor)
                counts.update({(source.path[-1], path[-1]) for source, path in renames.items()})
        return {pair: count for pair, count in counts.items() if count > 1}

    @cached_property
    def _tool_loader(self) -> str | None:
        """The name of a listed tool that finds or enables unlisted tools."""
        for name, tool in self._ranker.new_tools.items():
            if _TOOL_LOADER.search(" ".join(split_words(f"{name} {get_first_sentence(tool.description)}"))):
                return name
        return None
