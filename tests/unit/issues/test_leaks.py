import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deepcurl.issues.duplicates import DuplicateMatcher
from deepcurl.issues.leaks import Leak, Partitions, find_leaks
from deepcurl.probes.knn.neighbors import Neighbors

ROWS = np.arange(10)
SINGLETONS = Partitions(ROWS, ROWS, ROWS)


def build_graph(rows):
    return Neighbors(np.ones(np.shape(rows), np.float32), np.array(rows, np.int32))


def build_matcher(matching_rows):
    return DuplicateMatcher(
        lambda _, rows: np.where(np.isin(rows, matching_rows), 0.75, 0.1), 0.7, certain_similarity=0.7
    )


def test_each_leak_reports_its_strongest_match():
    graph = build_graph([[5], [6], [7], [8]])
    leaks = find_leaks(np.array([5, -1, -1, -1]), np.array([5, 6, 3, -1]), graph, build_matcher([5, 6]), SINGLETONS)
    assert leaks == [Leak("identical", 0, 5, 1.0), Leak("near", 1, 6, 0.75), Leak("group", 2, 3, None)]


def test_the_search_continues_while_neighbors_match():
    no_match = np.array([-1])
    leaks = find_leaks(no_match, no_match, build_graph([ROWS]), build_matcher([0, 1, 2, 4, 9]), SINGLETONS)
    assert [leak.row for leak in leaks] == [0, 1, 2, 4]


def test_every_member_of_a_leaking_duplicate_group_leaks_even_outside_the_graph():
    partitions = Partitions(identical=np.where(ROWS == 1, 0, ROWS), near=np.where(ROWS < 3, 0, ROWS), group=ROWS)
    leaks = find_leaks(np.array([0]), np.array([-1]), build_graph([[0]]), build_matcher([0, 1, 2]), partitions)
    assert leaks == [Leak("identical", 0, 0, 1.0), Leak("identical", 0, 1, 1.0), Leak("near", 0, 2, 0.75)]


@given(st.lists(st.integers(0, 4), min_size=1, max_size=12), st.lists(st.integers(0, 6), min_size=1, max_size=12))
def test_all_rows_of_shared_groups_are_listed_in_at_most_n_plus_m_pairs(groups, other_groups):
    rows, other_count = np.arange(len(groups)), len(other_groups)
    same_group_rows = np.array([groups.index(group) if group in groups else -1 for group in other_groups])
    graph, partitions = build_graph([[0]] * other_count), Partitions(rows, rows, np.array(groups))
    leaks = find_leaks(np.full(other_count, -1), same_group_rows, graph, build_matcher([]), partitions)
    assert {leak.row for leak in leaks} == set(np.flatnonzero(np.isin(groups, other_groups)))
    assert {leak.other_row for leak in leaks} == set(np.flatnonzero(np.isin(other_groups, groups)))
    assert all(groups[leak.row] == other_groups[leak.other_row] for leak in leaks)
    assert len(leaks) <= len(groups) + other_count
