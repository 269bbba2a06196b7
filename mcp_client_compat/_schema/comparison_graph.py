"""The graph of compared pairs of subschemas, and its conversion to a list of incompatibilities with paths.

A `ChoiceNode` has one option for each branch of the target union that may correspond to a branch of the source.

The graph has cycles where the schemas are recursive. A cycle is not itself an incompatibility. A node is incompatible
only if it leads to an incompatibility whichever option is selected at each `ChoiceNode`. Such an incompatibility is
called unavoidable.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from mcp_client_compat._schema.incompatibility import UNCERTAIN_KINDS, Incompatibility, IncompatibilityKind
from mcp_client_compat._schema.traversal import ParameterPath

_MAX_VISITS_PER_NODE = 10
_MAX_INCOMPATIBILITIES_PER_KIND = 200
_MAX_REVISIT_DEPTH = 100


@dataclass(eq=False)
class Node:
    """A compared pair. Its incompatibilities are those in `findings` and those of every node that its edges reach."""

    findings: list[Finding] = field(default_factory=list)


class ChoiceNode(Node):
    """A source branch and the target branches that may accept it. Only the closest option is reported.

    `find_replacement` takes that option's index and direct incompatibilities, and may return one to report instead.
    """

    def __init__(
        self, options: list[Node], find_replacement: Callable[[int, list[Incompatibility]], Incompatibility | None]
    ) -> None:
        super().__init__([Edge((), option) for option in options])
        self.find_replacement = find_replacement


class Edge(NamedTuple):
    """A link to a child pair. `path` is empty unless the child is a property."""

    path: ParameterPath
    target: Node


type Finding = Incompatibility | Edge


@dataclass(frozen=True, eq=False, slots=True)
class _Visit:
    """A linked list of the edges from the root, so that a path is built only for an incompatibility."""

    edge: Edge
    parent: _Visit | None
    depth: int

    def get_edges(self) -> Iterator[Edge]:
        visit: _Visit | None = self
        while visit:
            yield visit.edge
            visit = visit.parent


def collect_incompatibilities(root: Node, repeated_kinds: Collection[IncompatibilityKind]) -> list[Incompatibility]:
    """Return the incompatibilities reachable from `root`: certain ones first, then by path length.

    Each is returned at its shortest path only, unless its kind is in `repeated_kinds`. No path repeats a node.
    """
    graph = _Graph(root)
    incompatibilities: dict[Incompatibility, None] = {}
    kind_counts = Counter[IncompatibilityKind]()
    for visit, is_first in _iter_visits(graph, root):
        for finding in graph.get_findings(visit.edge.target):
            if not isinstance(finding, Incompatibility) or kind_counts[finding.kind] == _MAX_INCOMPATIBILITIES_PER_KIND:
                continue
            if is_first or finding.kind in repeated_kinds:
                path = tuple(name for edge in reversed(list(visit.get_edges())) for name in edge.path)
                incompatibility = Incompatibility(finding.kind, finding.detail, path + finding.path)
                if incompatibility not in incompatibilities:
                    incompatibilities[incompatibility] = None
                    kind_counts[incompatibility.kind] += 1
    return sorted(incompatibilities, key=lambda incompatibility: incompatibility.kind in UNCERTAIN_KINDS)


def _iter_visits(graph: _Graph, root: Node) -> Iterator[tuple[_Visit, bool]]:
    """Traverse the incompatible nodes from `root`, shortest path first.

    Yield each visit, and whether it is the first visit to its node. Several paths can lead to one node.
    """
    visit_counts = Counter[Node]()
    level = [_Visit(Edge((), root), None, 0)]
    while level:
        next_level: list[_Visit] = []
        for visit in level:
            node = visit.edge.target
            if visit_counts[node] == _MAX_VISITS_PER_NODE or (visit_counts[node] and not _can_revisit(visit)):
                continue
            visit_counts[node] += 1
            yield visit, visit_counts[node] == 1
            for edge in graph.get_findings(node):
                if isinstance(edge, Edge) and graph.has_incompatibilities(edge.target):
                    (next_level if edge.path else level).append(_Visit(edge, visit, visit.depth + 1))
        level = next_level


def _can_revisit(visit: _Visit) -> bool:
    ancestors = islice(visit.get_edges(), 1, None)
    return visit.depth <= _MAX_REVISIT_DEPTH and all(edge.target is not visit.edge.target for edge in ancestors)


class _Graph:
    """The nodes reachable from `root`, with the distance from each to its nearest unavoidable incompatibility."""

    def __init__(self, root: Node) -> None:
        self._nodes = [root]
        self._parents: defaultdict[Node, list[Node]] = defaultdict(list, {root: []})
        for node in self._nodes:
            for child in _get_children(node):
                if child not in self._parents:
                    self._nodes.append(child)
                self._parents[child].append(node)
        self._distances_to_certain = self._measure_distances(ignored_kinds=UNCERTAIN_KINDS)
        self._distances_to_any = self._measure_distances(ignored_kinds=())
        self._findings_by_choice: dict[Node, list[Finding]] = {}

    def has_incompatibilities(self, node: Node) -> bool:
        return node in self._distances_to_any

    def get_findings(self, node: Node) -> list[Finding]:
        """Return the findings of `node`; for a `ChoiceNode`, those of its closest option."""
        if not isinstance(node, ChoiceNode):
            return node.findings
        if node not in self._findings_by_choice:
            options = _get_children(node)
            option = min(options, key=self._rank_option)
            incompatibilities = [
                finding
                for part in _get_node_and_children(option)
                for finding in part.findings
                if isinstance(finding, Incompatibility)
            ]
            replacement = node.find_replacement(options.index(option), incompatibilities)
            self._findings_by_choice[node] = [replacement] if replacement else option.findings
        return self._findings_by_choice[node]

    def _measure_distances(self, ignored_kinds: Collection[IncompatibilityKind]) -> dict[Node, int]:
        """Return the edge count from each node to an unavoidable incompatibility that is not of `ignored_kinds`."""
        queue = [
            node
            for node in self._nodes
            if any(
                isinstance(finding, Incompatibility) and finding.kind not in ignored_kinds for finding in node.findings
            )
        ]
        distances = dict.fromkeys(queue, 0)
        incompatible_child_counts = Counter[Node]()
        # Search breadth first towards the root. A `ChoiceNode` is incompatible only once all of its options are.
        for node in queue:
            for parent in self._parents[node]:
                incompatible_child_counts[parent] += 1
                required_count = len(parent.findings) if isinstance(parent, ChoiceNode) else 1
                if parent not in distances and incompatible_child_counts[parent] == required_count:
                    distances[parent] = distances[node] + 1
                    queue.append(parent)
        return distances

    def _rank_option(self, option: Node) -> list[tuple[float, int]]:
        """Return a sort key that puts the closest option of a `ChoiceNode` first.

        A compatible option is closest. Next is the option whose nearest incompatibility is most deeply nested, and then
        the one with the fewest incompatibilities. Those in `UNCERTAIN_KINDS` only break a tie.
        """
        findings = [finding for part in _get_node_and_children(option) for finding in part.findings]

        def rank_by(distances: dict[Node, int], ignored_kinds: Collection[IncompatibilityKind]) -> tuple[float, int]:
            # Distance 0 is the option's own keywords and 1 is its object node. Both are the same level of the value.
            distance = max(distances.get(option, math.inf), 1)
            incompatibility_count = sum(
                finding.target in distances if isinstance(finding, Edge) else finding.kind not in ignored_kinds
                for finding in findings
            )
            return -distance, incompatibility_count

        return [rank_by(self._distances_to_certain, UNCERTAIN_KINDS), rank_by(self._distances_to_any, ())]


def _get_children(node: Node) -> list[Node]:
    return [finding.target for finding in node.findings if isinstance(finding, Edge)]


def _get_node_and_children(option: Node) -> list[Node]:
    """Return `option` and its children, which hold the findings for an object's properties or an array's items."""
    return [option, *_get_children(option)]
