import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from deepcurl.issues.outliers import compute_outlier_distances, compute_outlier_scores


def list_outlier_rows(vectors, labels):
    rows = np.arange(len(labels))
    distances = compute_outlier_distances([vectors.astype(np.float32)], labels, rows, rows)
    return np.flatnonzero(compute_outlier_scores(distances, labels, np.ones(len(labels), bool)) > 1).tolist()


def test_distance_matches_scikit_learn_for_reference_rows_and_new_rows():
    vectors, labels = np.random.default_rng(0).random((12, 5), np.float32), np.arange(12) % 2
    normalized = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = []
    for row in range(12):
        others = np.setdiff1d(range(10), row)
        neighbor_similarity = np.sort(cosine_similarity(vectors[[row]], vectors[others])[0])[-4:-2].mean()
        class_means = [normalized[others[labels[others] == label]].mean(0) for label in (0, 1)]
        expected.append(-np.log([neighbor_similarity, cosine_similarity(vectors[[row]], class_means).max()]).mean())
    assert compute_outlier_distances([vectors], labels, np.arange(10), np.arange(12)) == pytest.approx(
        expected, abs=1e-5
    )


def test_single_and_clustered_outliers_are_flagged_but_a_small_class_is_not():
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    vectors = 1.5 * rng.normal(size=(3, 512))[labels] + rng.normal(size=(300, 512))
    assert list_outlier_rows(vectors, labels) == []
    vectors[:2] = rng.normal(size=(2, 512))
    vectors[2:8] = 3 * rng.normal(size=512) + rng.normal(size=(6, 512))
    assert list_outlier_rows(vectors, labels) == list(range(8))
    labels[2:8] = 3
    assert list_outlier_rows(vectors, labels) == [0, 1]


def test_a_fifth_of_outliers_does_not_widen_the_threshold():
    distances = np.concatenate([np.linspace(0.2, 0.6, 80), np.full(20, 2.5)])
    scores = compute_outlier_scores(distances, np.zeros(100, int), np.ones(100, bool))
    # The median of the 80 is 0.4 and their upper decile 0.56.
    assert scores == pytest.approx((distances - 0.4) / (2.8 * 0.16 / 1.2816), abs=1e-4)


def test_too_few_reference_rows_give_no_score():
    assert np.isnan(compute_outlier_scores(np.arange(40.0), np.zeros(40, int), np.arange(40) < 29)).all()
