"""Coverage-based subset selection, on arrays."""

import numpy as np
import pytest
from helpers.errors import get_error_message
from helpers.subset_selection import build_candidates
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import rbf_kernel

from deepcurl.curricula import subset_selection
from deepcurl.curricula.subset_selection import (
    allocate_class_quotas,
    compute_difficulty_exponent,
    compute_pixel_knn_accuracy,
    compute_subset_size,
    sample_matched_subset,
    select_by_coverage,
    select_by_herding,
)
from deepcurl.probes.embeddings import l2_normalize


def test_each_herding_step_minimizes_the_maximum_mean_discrepancy():
    rng = np.random.default_rng(0)
    vectors, weights = l2_normalize(rng.normal(size=(30, 4))), rng.random(30)
    kernel = rbf_kernel(vectors, gamma=0.5 / subset_selection.KERNEL_WIDTH)

    def compute_discrepancy(rows):
        difference = np.bincount(rows, minlength=30) / len(rows) - weights / weights.sum()
        return difference @ kernel @ difference

    expected = []
    for _ in range(12):
        expected.append(min(set(range(30)) - set(expected), key=lambda row: compute_discrepancy([*expected, row])))
    assert select_by_herding(vectors @ vectors.T, weights, 12).tolist() == expected


def test_quotas_are_proportional_to_class_sizes_between_one_and_the_capacity():
    class_sizes = np.array([600, 300, 99, 1])
    assert allocate_class_quotas(class_sizes, class_sizes, 100).tolist() == [59, 30, 10, 1]
    assert allocate_class_quotas(class_sizes, class_sizes, 4).tolist() == [1, 1, 1, 1]
    assert allocate_class_quotas(class_sizes, np.array([19, 300, 99, 1]), 100).tolist() == [19, 60, 20, 1]


@given(st.data(), st.booleans(), st.booleans())
def test_a_subset_has_every_class_and_no_avoidable_flagged_row_or_duplicate(data, pretrained, has_embeddings):
    class_sizes = data.draw(st.lists(st.integers(1, 30), min_size=2, max_size=5))
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    is_flagged, groups = rng.random(len(labels)) < 0.3, 100 * labels + rng.integers(0, 20, len(labels))
    difficulty = np.where(rng.random(len(labels)) < 0.1, np.nan, rng.random(len(labels)))
    overrides = {} if has_embeddings else {"embeddings": None}
    subset_size = data.draw(st.integers(len(class_sizes), len(labels)))
    candidates = build_candidates(
        labels, difficulty=difficulty, is_flagged=is_flagged, duplicate_groups=groups, **overrides
    )
    rows = select_by_coverage(candidates, subset_size, pretrained)
    fully_flagged_classes = set(labels) - set(labels[~is_flagged])
    eligible_count = len(set(groups[~is_flagged])) + len(fully_flagged_classes)
    assert len(rows) == len(set(groups[rows])) == min(subset_size, eligible_count)
    assert set(labels[rows[: len(class_sizes)]]) == set(labels)
    assert sorted(labels[rows[is_flagged[rows]]]) == sorted(fully_flagged_classes)


def test_the_easier_of_two_duplicates_with_different_labels_is_selected():
    groups = np.array([0, 7, 7, 3])
    candidates = build_candidates([0, 0, 1, 1], difficulty=[0.1, 0.9, 0.5, 0.2], duplicate_groups=groups)
    assert sorted(select_by_coverage(candidates, 4, False)) == [0, 2, 3]


@pytest.mark.parametrize("overrides", [{}, {"embeddings": None}])
def test_a_smaller_subset_for_training_from_scratch_has_easier_examples(overrides):
    candidates = build_candidates(np.arange(2000) % 2, **overrides)
    if candidates.embeddings is not None:  # as in real data, separate the hard examples from the easy ones
        candidates.embeddings[:] = l2_normalize(candidates.embeddings + 3 * (candidates.difficulty[:, None] - 0.5))
    small_mean, large_mean, pretrained_mean = (
        candidates.difficulty[select_by_coverage(candidates, subset_size, pretrained)].mean()
        for subset_size, pretrained in [(200, False), (600, False), (200, True)]
    )
    assert small_mean < 0.25 and small_mean < large_mean < 0.45 < pretrained_mean


def test_a_large_class_is_selected_in_blocks_and_all_its_clusters_are_covered(monkeypatch):
    block_sizes = []

    def record_block_size(cosines, *arguments):
        block_sizes.append(len(cosines))
        return select_by_herding(cosines, *arguments)

    monkeypatch.setattr(subset_selection, "MAX_BLOCK_SIZE", 200)
    monkeypatch.setattr(subset_selection, "select_by_herding", record_block_size)
    clusters = np.random.default_rng(1).permutation(np.arange(1000) % 4)
    candidates = build_candidates(np.zeros(1000, int), embeddings=np.eye(4, dtype=np.float16)[clusters])
    assert np.bincount(clusters[select_by_coverage(candidates, 8, True)]).tolist() == [2, 2, 2, 2]
    assert len(set(select_by_coverage(candidates, 777, True))) == 777 and max(block_sizes) == 200


def test_the_error_for_a_fraction_below_the_class_count_names_the_minimum():
    labels = np.arange(70) % 3
    message = get_error_message(compute_subset_size, labels, 0.04)
    assert "is 2 of 70 examples, too few to include each of the 3 classes: keep at least 0.042858" in message
    assert compute_subset_size(labels, 0.042858) == 3


def test_a_matched_random_subset_has_the_same_class_sizes():
    labels, reference_rows, candidate_rows = np.arange(40) % 4, np.array([0, 4, 8, 2]), np.arange(4, 40)
    subsets = [
        sample_matched_subset(reference_rows, candidate_rows, labels, np.random.default_rng(seed)) for seed in (0, 1)
    ]
    assert all(sorted(labels[rows]) == [0, 0, 0, 2] and len({*rows} & {*candidate_rows}) == 4 for rows in subsets)
    assert set(subsets[0]) != set(subsets[1])


def test_a_higher_pixel_knn_accuracy_reduces_the_preference_for_easy_examples():
    # Four of six nearest neighbors have the same label, and chance is 1/2.
    angles = np.array([0, 0.1, 1, 1.1, 2, 2.1])
    vectors, labels = np.stack([np.cos(angles), np.sin(angles)], 1), np.array([0, 0, 1, 1, 0, 1])
    assert compute_pixel_knn_accuracy(vectors, labels) == pytest.approx(1 / 3)
    exponents = [compute_difficulty_exponent(0.1, False, accuracy) for accuracy in (0, 1 / 3, 1)]
    assert exponents == pytest.approx([-9, -6, 0])
