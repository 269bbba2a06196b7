"""Search a release history for the boundary between passing and failing releases."""

from collections.abc import Callable, Sequence
from itertools import pairwise

_MAX_SPECULATIVE_CHECKS = 3


def bisect_releases(
    versions: Sequence[str], check_version: Callable[[str], bool | None], *, last_result: bool | None
) -> None:
    """Bisect the ascending `versions` with `check_version`, to find the last that passes and the first that fails.

    `check_version` returns whether a version passes, or `None` if it does not start, which says nothing about its
    neighbors. `last_result` is the known result of the last version. The release before the first is assumed to pass.

    If every version starts, this takes ceil(log2(len(versions))) checks. A check is speculative if the version lies
    between two that do not start. After `_MAX_SPECULATIVE_CHECKS` such versions have not started, the rest are skipped.
    """
    results = {-1: True, len(versions) - 1: last_result}
    speculative_check_count = 0
    while True:
        # The boundary is between `low`, which passed, and `high`. No version checked between them has started.
        low = max(index for index, result in results.items() if result)
        high = min((index for index, result in results.items() if result is False), default=len(versions) - 1)
        checked_indexes = sorted(index for index in results if low <= index <= high)

        # A gap is a pair of checked indexes with only unchecked versions between them.
        may_speculate = speculative_check_count < _MAX_SPECULATIVE_CHECKS
        gaps = [
            (start, end)
            for start, end in pairwise(checked_indexes)
            if end - start > 1 and (may_speculate or results[start] is not None or results[end] is not None)
        ]
        if not gaps:
            return

        # Select the next version. `reversed` makes the newer gap win a tie.
        failed_start_count = sum(low < index < high for index in checked_indexes)
        if failed_start_count == 1:
            # A single failed start is usually isolated, so its neighbor nearest the center still halves the range.
            middle = min(
                (index for start, end in reversed(gaps) for index in range(start + 1, end)),
                key=lambda index: abs(2 * index - low - high),
            )
            start, end = next(gap for gap in gaps if gap[0] < middle < gap[1])
        else:
            start, end = max(reversed(gaps), key=lambda gap: gap[1] - gap[0])
            middle = (start + end) // 2
        results[middle] = check_version(versions[middle])
        if all(results[index] is None for index in (start, middle, end)):
            speculative_check_count += 1
