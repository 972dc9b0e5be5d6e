import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepcurl.curricula import labeling_order
from deepcurl.curricula.labeling_order import (
    compute_boundary_uncertainty,
    compute_labeling_ranks,
    select_by_variance_reduction,
)


def test_uncertainty_depends_on_the_two_most_probable_classes():
    probabilities = np.array([[0.4, 0.2, 0.4], [0.2, 0.6, 0.2], [0, 0, 1]])
    assert compute_boundary_uncertainty(probabilities) == pytest.approx([1, 0.75, 0])


def test_each_pick_minimizes_the_trace_of_the_exact_posterior():
    features = np.random.default_rng(0).normal(size=(25, 6))
    covariance, expected = features @ features.T, []

    def compute_posterior_trace(rows):
        noisy_covariance = covariance[np.ix_(rows, rows)] + 0.5 * np.eye(len(rows))
        return np.trace(covariance - covariance[:, rows] @ np.linalg.solve(noisy_covariance, covariance[rows]))

    for _ in range(10):
        expected.append(min(set(range(25)) - set(expected), key=lambda row: compute_posterior_trace([*expected, row])))
    assert select_by_variance_reduction(covariance, 10, 0.5).tolist() == expected


def test_first_ranks_cover_distinct_clusters_and_certain_examples_come_last():
    clusters = np.repeat([0, 1, 2, 3], 5)
    first_class_probability = np.array([0.5, 0.55, 0.6, 0.999999])[clusters]
    probabilities = np.column_stack([first_class_probability, 1 - first_class_probability])
    order = np.argsort(compute_labeling_ranks(probabilities, np.eye(4)[clusters], np.zeros(20, int)))
    assert clusters[order[:3]].tolist() == [0, 1, 2]
    assert clusters[order[-5:]].tolist() == [3] * 5


@given(st.integers(1, 30), st.integers(2, 4), st.integers(0, 1000))
def test_ranks_are_a_permutation_that_respects_the_tiers(row_count, class_count, seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(np.full(class_count, 0.1), row_count)
    embeddings, tiers = rng.integers(-1, 2, (row_count, 2)), rng.integers(3, size=row_count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(labeling_order, "MAX_CANDIDATE_COUNT", 6)
        patch.setattr(labeling_order, "MAX_PICK_COUNT", 4)
        ranks = compute_labeling_ranks(probabilities, embeddings, tiers)
    assert sorted(ranks) == list(range(row_count))
    assert tiers[np.argsort(ranks)].tolist() == sorted(tiers)
