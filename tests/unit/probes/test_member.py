"""Class vectors and the cosines with them."""

import numpy as np
from sklearn.metrics.pairwise import cosine_similarity

from deepcurl.probes.member import compute_class_cosines, compute_class_means


def test_a_class_mean_averages_the_selected_rows_and_is_nan_without_any():
    embeddings = np.array([[1, 0], [3, 2], [9, 9], [0, 4], [7, 7]], np.float16)
    means = compute_class_means(embeddings, np.array([2, 2, 2, 0, 1]), np.array([0, 1, 3]), 3)
    np.testing.assert_array_equal(means, [[0, 4], [np.nan, np.nan], [2, 1]])


def test_easiness_selects_ten_rows_per_class_and_ranks_nan_last():
    embeddings = np.arange(30, dtype=np.float32)[:, None]
    rows = np.arange(2, 30)
    easiness = np.where(rows == 28, np.nan, rows)
    means = compute_class_means(embeddings, np.arange(30) % 2, rows, 2, easiness)
    assert means[:, 0].tolist() == [np.mean(range(8, 27, 2)), np.mean(range(11, 30, 2))]


def test_class_cosines_match_scikit_learn():
    embeddings, class_vectors = np.split(np.random.default_rng(0).normal(size=(13, 5)), [10])
    actual = compute_class_cosines(embeddings, np.array([1, 7]), class_vectors)
    np.testing.assert_allclose(actual, cosine_similarity(embeddings[[1, 7]], class_vectors), atol=1e-6)
