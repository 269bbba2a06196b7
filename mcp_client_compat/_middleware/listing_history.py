"""The recent listings of a stateless server, which show whether its replicas list the same tools.

A "run" is a sequence of consecutive listings with the same content: the listings A, A, B, A make three runs.
The "signature" of a name in a listing is the tools that a call to the name can reach, with their input schemas.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.routing import get_target_definitions
from mcp_client_compat._protocol.wire import Json

_MAX_RUNS = 8
_MIN_ALTERNATING_RUNS = 4
"""This many runs indicate replicas that differ. Three do not: an upgrade followed by a rollback also makes three."""
_CONFIRMATION_COUNT = 3
"""The number of consecutive listings that confirm a changed definition."""
_RESET_LISTING_COUNT = 16
"""Earlier runs are discarded once the last run has this many listings."""
_RESET_AGE_SECONDS = 60.0
"""Earlier runs are also discarded once the last run is this old and has `_CONFIRMATION_COUNT` listings."""


@dataclass(slots=True)
class _Run:
    """Consecutive listings with the same content."""

    catalog: Catalog
    start_time: float
    listing_count: int = 0


class ListingHistory:
    """A run-length encoded history of listings, limited to the last `_MAX_RUNS` runs."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._runs = deque[_Run](maxlen=_MAX_RUNS)

    def record_listing(self, catalog: Catalog) -> None:
        now = self._clock()
        if not (self._runs and _has_same_definitions(self._runs[-1].catalog, catalog)):
            self._runs.append(_Run(catalog, now))
        run = self._runs[-1]
        run.catalog = catalog
        run.listing_count += 1
        is_old = run.listing_count >= _CONFIRMATION_COUNT and now - run.start_time >= _RESET_AGE_SECONDS
        if is_old or run.listing_count >= _RESET_LISTING_COUNT:
            self._runs = deque([run], maxlen=_MAX_RUNS)

    def is_stable(self, tool_name: str) -> bool:
        """Return whether the recent listings agree on `tool_name`.

        After a change, `_CONFIRMATION_COUNT` listings must agree. Alternating definitions are never stable.
        """
        runs = self._merge_runs(tool_name)
        return len(runs) <= 1 or (len(runs) < _MIN_ALTERNATING_RUNS and runs[-1].listing_count >= _CONFIRMATION_COUNT)

    def get_catalogs(self, tool_name: str) -> list[Catalog]:
        """Return a catalog for each recent definition of the tool that `tool_name` reaches."""
        return [run.catalog for run in self._merge_runs(tool_name)]

    def _merge_runs(self, tool_name: str) -> list[_Run]:
        """Return the runs, merging neighbors in which `tool_name` has the same signature.

        A listing that lacks the tool is skipped.
        """
        runs: list[_Run] = []
        previous_signature = None
        for run in self._runs:
            if signature := _get_signature(run.catalog, tool_name):
                if signature != previous_signature:
                    runs.append(_Run(run.catalog, run.start_time))
                runs[-1].listing_count += run.listing_count
                previous_signature = signature
        return runs


def have_same_signature(catalogs: Iterable[Catalog], tool_name: str) -> bool:
    """Return whether `tool_name` reaches the same tools and input schemas in each of `catalogs` that has it."""
    signatures = [signature for catalog in catalogs if (signature := _get_signature(catalog, tool_name))]
    return all(signature == signatures[0] for signature in signatures)


def _get_signature(catalog: Catalog, tool_name: str) -> list[tuple[str, Json]]:
    return [(definition.name, definition.input_schema) for definition in get_target_definitions(catalog, tool_name)]


def _has_same_definitions(first: Catalog, second: Catalog) -> bool:
    return first is second or (
        first.definitions.keys() == second.definitions.keys()
        and all(
            definition.encoded_json == second.definitions[name].encoded_json
            for name, definition in first.definitions.items()
        )
    )
