"""Weighted k-NN votes and their temperature."""

import numpy as np
import pytest
from helpers.knn import ALWAYS_EXACT, generate_clusters
from sklearn.neighbors import KNeighborsClassifier

from deepcurl.probes.knn.neighbors import Neighbors, find_nearest_neighbors
from deepcurl.probes.voting import TEMPERATURES, compute_calibrated_votes, compute_weighted_votes, fit_temperature
from deepcurl.utils import metrics


def repeat_neighbors(neighbor_rows, example_count):
    """Give every example the same four neighbors, of which the first is the most similar."""
    similarities = np.float32([0.9, 0.8, 0.8, 0.8])
    return Neighbors(np.tile(similarities, (example_count, 1)), np.tile(neighbor_rows, (example_count, 1)))


@pytest.mark.parametrize("temperature", [1, 0.03])
def test_weighted_votes_match_scikit_learn(temperature):
    vectors, labels, training = generate_clusters(std=2)
    held_out_rows = np.flatnonzero(~training)
    neighbors = find_nearest_neighbors(vectors, np.flatnonzero(training), 30, ALWAYS_EXACT)
    votes = compute_weighted_votes(neighbors, labels, held_out_rows, temperature)
    reference = KNeighborsClassifier(30, metric="cosine", weights=lambda distances: np.exp(-distances / temperature))
    expected = reference.fit(vectors[training], labels[training]).predict_proba(vectors[held_out_rows])
    is_label = np.eye(4, dtype=bool)[labels[held_out_rows]]
    assert (votes.prediction == expected.argmax(1)).all()
    np.testing.assert_allclose(votes.label_fraction, expected[is_label], atol=1e-4)
    np.testing.assert_allclose(votes.max_other_fraction, (expected * ~is_label).max(1), atol=1e-4)


def test_the_fitted_temperature_is_low_only_if_the_nearest_neighbor_is_more_accurate():
    neighbors, rows = repeat_neighbors([0, 4, 5, 6], 8), np.arange(4)
    assert fit_temperature(neighbors, np.array([0, 0, 0, 0, 1, 1, 1, 1]), rows) <= 0.01
    assert fit_temperature(neighbors, np.array([0, 1, 1, 1, 1, 1, 1, 1]), rows) == TEMPERATURES[0]


def test_each_held_out_fold_uses_the_temperature_fitted_on_the_other():
    held_out = np.arange(24) >= 4
    first_fold, second_fold = (fold + 4 for fold in metrics.split_two_folds(20))
    labels = np.ones(24, int)
    labels[[0, *first_fold]] = 0  # the nearest neighbor is correct for the first fold, and the others for the second
    predictions = compute_calibrated_votes(repeat_neighbors(np.arange(4), 24), labels, held_out).prediction
    assert (predictions[first_fold] == 1).all() and (predictions[second_fold] == 0).all()


def test_zero_vectors_vote_with_the_class_frequencies():
    _, labels, training = generate_clusters(40)
    neighbors = find_nearest_neighbors(np.zeros((40, 3), np.float16), np.flatnonzero(training), 100, ALWAYS_EXACT)
    votes = compute_calibrated_votes(neighbors, labels, ~training)
    class_frequencies = np.bincount(labels[training]) / training.sum()
    np.testing.assert_allclose(votes.label_fraction[~training], class_frequencies[labels[~training]], 1e-5)
