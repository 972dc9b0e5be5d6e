"""The published subset selection rules, against hand calculations and a dense implementation."""

import numpy as np
import pytest
from helpers.subset_selection import build_candidates
from sklearn.metrics.pairwise import pairwise_distances
from sklearn.neighbors import kneighbors_graph

from deepcurl.curricula.subset_baselines import select_by_message_passing, select_ccs, select_d2, select_moderate


def test_moderate_keeps_the_middle_distances_from_the_class_medians():
    # The medians are 3 and 105, so the distances are 3, 2, 0, 4, 97 and 5, 1, 0, 6, 7.
    positions = np.array([0, 1, 3, 7, 100, 100, 104, 105, 111, 112], np.float32)[:, None]
    candidates = build_candidates([0] * 5 + [1] * 5, raw_embeddings=positions)
    assert select_moderate(candidates, 2, np.random.default_rng(0)).tolist() == [0, 3]
    assert select_moderate(candidates, 4, np.random.default_rng(0)).tolist() == [1, 0, 3, 5]


def test_moderate_takes_the_median_of_each_coordinate():
    # The median (1, 1) is not an example. The distances are √2, 3 and 1.
    candidates = build_candidates([0, 0, 0], raw_embeddings=np.array([[0, 0], [1, 4], [2, 1]], np.float32))
    assert select_moderate(candidates, 3, np.random.default_rng(0)).tolist() == [2, 0, 1]


def test_ccs_removes_the_hardest_and_redistributes_the_budget_of_a_small_stratum():
    scores = np.repeat([0, 5, 10, 99], [2, 48, 90, 60])
    candidates = build_candidates(np.zeros(200, int), difficulty=scores)
    rows = select_ccs(candidates, 20, np.random.default_rng(0))
    assert np.unique(scores[rows], return_counts=True)[1].tolist() == [2, 9, 9] and len(set(rows)) == 20
    assert sorted(select_ccs(candidates, 200, np.random.default_rng(0))) == list(range(200))


def test_d2_message_passing_matches_a_hand_calculation():
    # Forward: 2 + 2 exp(−0.5) + 3 exp(−10) = 3.2132, then 3.2133 and 3.0002. The kernel exp(−d²) would give 3.56.
    # Selecting 1 leaves 3.2132 − 3.2133 exp(−0.05) = 0.157 for 0, and 3.0002 − 3.2133 exp(−0.95) = 1.757 for 2.
    positions = np.array([[0], [0.5], [10]])
    assert select_by_message_passing(positions, np.array([2, 2, 3]), 3) == [1, 2, 0]
    assert select_by_message_passing(positions, np.array([2, 2, 3.3]), 3) == [2, 0, 1]


def test_d2_gives_classes_equal_budgets_and_redistributes_that_of_a_small_class():
    labels = np.repeat([0, 1, 2, 3], [1, 4, 45, 50])
    candidates = build_candidates(labels, raw_embeddings=np.random.default_rng(0).normal(size=(100, 3)))
    rows = select_d2(candidates, 75, np.random.default_rng(0))
    assert np.bincount(labels[rows]).tolist() == [1, 4, 35, 35] and len(set(rows)) == 75
    assert sorted(labels[rows[:4]]) == [0, 1, 2, 3]


@pytest.mark.parametrize(("subset_size", "remaining_count"), [(10, 60), (72, 100)])
def test_d2_equals_a_dense_implementation_within_each_class(subset_size, remaining_count):
    rng, labels = np.random.default_rng(1), np.arange(100) % 2
    candidates = build_candidates(labels, raw_embeddings=rng.normal(size=(100, 4)), forgetting=rng.poisson(1, 100))
    selected_rows = select_d2(candidates, subset_size, rng)
    remaining_rows = np.sort(np.argsort(candidates.raw_difficulty)[:remaining_count])
    for label in range(2):
        rows = remaining_rows[labels[remaining_rows] == label]
        vectors, scores = candidates.raw_embeddings[rows], candidates.forgetting[rows]
        distances, adjacency = pairwise_distances(vectors), kneighbors_graph(vectors, 5).toarray()
        adjacency = np.maximum(adjacency, adjacency.T)
        values, expected = scores + (adjacency * np.exp(-distances)) @ np.maximum(scores, 1e-7), []
        for _ in range(subset_size // 2):
            expected.append(index := max(set(range(len(rows))) - set(expected), key=values.__getitem__))
            values = values - adjacency[index] * np.exp(-0.1 * distances[index]) * values[index]
        assert selected_rows[labels[selected_rows] == label].tolist() == rows[expected].tolist()
