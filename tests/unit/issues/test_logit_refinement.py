"""The kernel classifier, the neighbors' votes, and their blend with the ensembles' logits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from deepcurl.issues import kernel_ridge, logit_refinement
from deepcurl.issues.logit_refinement import compute_neighbor_votes, fit_frequency_calibration, refine_logits
from deepcurl.probes.embeddings import l2_normalize
from deepcurl.probes.knn.neighbors import Neighbors


def draw_clusters(row_count, seed=0):
    """Return embeddings of norm 1 and their classes. Each of 3 classes has two opposite clusters."""
    rng = np.random.default_rng(seed)
    classes, signs = rng.integers(3, size=row_count), rng.choice([-1, 1], (row_count, 1))
    return l2_normalize(4 * signs * np.eye(3, 8)[classes] + rng.normal(size=(row_count, 8))), classes


def build_graph(embeddings):
    similarities = embeddings @ embeddings.T - 3 * np.eye(len(embeddings))
    rows = np.argsort(-similarities, 1)[:, :10]
    return Neighbors(np.take_along_axis(similarities, rows, 1), rows)


def predict_linear_logits(embeddings, labels):
    return cross_val_predict(LogisticRegression(), embeddings, labels, method="predict_log_proba").astype(np.float32)


def test_predictions_match_kernel_ridge_that_is_refitted_without_each_group(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "PENALTIES", (1.0,))
    (embeddings, labels), groups = draw_clusters(40), np.random.default_rng(1).integers(15, size=40)
    model = KernelRidge(alpha=1, kernel="rbf", gamma=kernel_ridge.KERNEL_SCALE / 2)  # |a − b|² = 2 − 2 cosine
    expected = cross_val_predict(model, embeddings, np.eye(3)[labels], groups=groups, cv=LeaveOneGroupOut())
    actual = kernel_ridge.predict_out_of_group(embeddings, labels, groups, np.ones(40, bool), 3)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_groups_with_more_rows_than_landmarks_are_held_out_exactly(monkeypatch):
    for name, value in {"PENALTIES": (0.3,), "MAX_LANDMARK_COUNT": 12, "ROWS_PER_CHUNK": 16}.items():
        monkeypatch.setattr(kernel_ridge, name, value)
    (embeddings, labels), groups = draw_clusters(80), np.repeat(np.arange(12), [30, 20] + [3] * 10)
    features = kernel_ridge.compute_kernel_features(embeddings, np.arange(80))[0]
    model = Ridge(alpha=0.3, fit_intercept=False)
    expected = cross_val_predict(model, features, np.eye(3)[labels], groups=groups, cv=LeaveOneGroupOut())
    actual = kernel_ridge.predict_out_of_group(embeddings, labels, groups, np.ones(80, bool), 3)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@given(st.integers(0, 1000))
@settings(max_examples=8, derandomize=True)
def test_labels_of_the_own_group_and_of_excluded_rows_do_not_change_a_prediction(seed):
    (embeddings, labels), groups = draw_clusters(60, seed), np.random.default_rng(seed).integers(12, size=60)
    is_included, is_in_group = np.arange(60) < 55, groups == groups[0]
    embeddings[is_in_group] = embeddings[0]
    results = []
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(kernel_ridge, "PENALTIES", kernel_ridge.PENALTIES[:1])
        for values in (labels, (labels + (is_in_group | ~is_included)) % 3):
            votes = compute_neighbor_votes(build_graph(embeddings), values, groups, is_included, 3).toarray()
            results.append(
                np.hstack([kernel_ridge.predict_out_of_group(embeddings, values, groups, is_included, 3), votes])
            )
    np.testing.assert_allclose(results[0][is_in_group], results[1][is_in_group], atol=1e-3)
    assert np.nanmax(np.abs(results[0] - results[1])[~is_in_group]) > 0.01


def test_votes_are_weighted_by_similarity_and_skip_missing_neighbors():
    # At a temperature of 0.1, a similarity that is 0.1 · ln 3 higher triples the weight.
    similarities = np.array([[0.5 + 0.1 * np.log(3), 0.5], [0.5, -np.inf], [-np.inf, -np.inf]])
    graph = Neighbors(similarities, np.array([[1, 2], [0, -1], [-1, -1]]))
    votes = compute_neighbor_votes(graph, np.array([0, 0, 1]), np.arange(3), np.ones(3, bool), 2)
    np.testing.assert_allclose(votes.toarray(), [[0.75, 0.25], [1, 0], [0, 0]], atol=1e-6)


def test_frequency_calibration_recovers_the_scale_and_bias_that_generated_the_labels():
    rng, log_frequencies = np.random.default_rng(0), np.log([2.0, 1.5, 0.4, 0.1])
    logits, scale, bias = rng.normal(size=(8000, 4)), 2 * np.exp(-0.3 * log_frequencies), 0.8 * log_frequencies
    labels = rng.multinomial(1, softmax(logits * scale + bias, axis=1)).argmax(1)
    np.testing.assert_allclose(fit_frequency_calibration(logits, labels, log_frequencies), [scale, bias], rtol=0.08)


def test_refinement_separates_classes_that_a_linear_head_cannot(monkeypatch):
    embeddings, classes = draw_clusters(300)
    labels = np.where(np.arange(300) < 60, (classes + 1) % 3, classes)
    logits = predict_linear_logits(embeddings, labels)
    logits[-5:] = np.nan
    refined = refine_logits(logits, embeddings, build_graph(embeddings), labels, np.arange(300))
    assert (logits.argmax(1) == classes).mean() < 0.6 < 0.9 < (refined.argmax(1) == classes)[:-5].mean()
    assert np.isnan(refined[-5:]).all() and np.exp(refined[:-5]).sum(1) == pytest.approx(1, abs=1e-5)

    monkeypatch.setattr(logit_refinement, "LOGITS_PER_CHUNK", 64)
    chunked = refine_logits(logits, embeddings, build_graph(embeddings), labels, np.arange(300))
    np.testing.assert_allclose(chunked, refined, atol=1e-4)


def test_refinement_cannot_predict_random_labels_that_duplicates_share():
    rng, groups = np.random.default_rng(0), np.arange(300) // 3
    embeddings, labels = l2_normalize(rng.normal(size=(100, 32)))[groups], rng.integers(4, size=100)[groups]
    logits = log_softmax(rng.normal(size=(300, 4)), axis=1)
    accuracies = [
        (refine_logits(logits, embeddings, build_graph(embeddings), labels, values).argmax(1) == labels).mean()
        for values in (groups, np.arange(300))
    ]
    assert accuracies[0] < 0.4 and accuracies[1] > 0.95


def test_logits_are_unchanged_if_the_blend_is_less_accurate(monkeypatch):
    monkeypatch.setattr(logit_refinement, "KERNEL_WEIGHT", 0.8)  # with VOTE_WEIGHT, `logits` get no weight
    embeddings, labels = draw_clusters(100)[0], np.arange(100) % 3
    logits = log_softmax(3 * np.eye(3)[labels], axis=1)
    assert refine_logits(logits, embeddings, build_graph(embeddings), labels, np.arange(100)) is logits


@pytest.mark.parametrize("group_count", [1, 60])
def test_constant_embeddings_and_a_class_without_rows_give_finite_logits(group_count):
    embeddings, labels = np.zeros((60, 4), np.float16), np.arange(60) % 2
    logits = log_softmax(2 * np.eye(3)[labels], axis=1)
    refined = refine_logits(logits, embeddings, build_graph(embeddings), labels, np.arange(60) % group_count)
    assert np.isfinite(refined).all() and (refined.argmax(1) == labels).all()
