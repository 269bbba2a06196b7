"""Bisection of a history in which each release passes (P), breaks (B) or fails to start (F)."""

import math
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_client_compat._tooling.releases.bisection import bisect_releases

RESULTS = {"P": True, "B": False, "F": None}


def list_checked_indexes(history):
    indexes = [len(history) - 1]

    def check_index(index):
        indexes.append(index)
        return RESULTS[history[index]]

    bisect_releases(range(len(history)), check_index, last_result=RESULTS[history[-1]])
    return indexes


def get_boundary(history, indexes):
    last_pass = max((index for index in indexes if history[index] == "P"), default=-1)
    return last_pass, min((index for index in indexes if history[index] == "B" and index > last_pass), default=None)


@given(st.integers(0, 200), st.integers(1, 200), st.sampled_from("BF"))
def test_a_monotonic_history_takes_a_logarithmic_number_of_starts(pass_count, failure_count, failure):
    history = "P" * pass_count + failure * failure_count
    indexes = list_checked_indexes(history)
    assert get_boundary(history, indexes) == get_boundary(history, range(len(history)))
    assert len(indexes) <= {"B": 2, "F": 5}[failure] + math.log2(len(history))


@given(st.integers(0, 40), st.integers(1, 40), st.sets(st.integers(0, 40), max_size=4))
def test_releases_that_fail_to_start_do_not_move_the_boundary(pass_count, break_count, failed_indexes):
    results = "P" * pass_count + "B" * break_count
    history = "".join("F" if index in failed_indexes else result for index, result in enumerate(results))
    assert get_boundary(history, list_checked_indexes(history)) == get_boundary(history, range(len(history)))


@pytest.mark.parametrize("history", ["FFFFFFFFFFFFFFFFFFFFPPBB", "PPFFFFFFFFFFFFFFFFFFBB", "PPFPPPPF", "PFFFFFFFFPFFB"])
def test_the_boundary_is_found_beside_a_long_run_of_failed_starts(history):
    assert get_boundary(history, list_checked_indexes(history)) == get_boundary(history, range(len(history)))


def test_one_failed_start_stays_within_the_logarithmic_bound():
    for length in range(2, 34):
        for pass_count, failed_index in product(range(length), range(length - 1)):
            results = "P" * pass_count + "B" * (length - pass_count)
            history = results[:failed_index] + "F" + results[failed_index + 1 :]
            assert len(list_checked_indexes(history)) <= 3 + math.log2(length), history


@given(st.text("PBF", min_size=1, max_size=60))
def test_any_history_terminates_without_a_repeated_start(history):
    indexes = list_checked_indexes(history)
    assert len(indexes) == len(set(indexes))
