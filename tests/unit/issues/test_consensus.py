"""The consensus model, on simulated annotators and on hand calculations."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import beta, spearmanr
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression

from deepcurl.issues import kernel_ridge
from deepcurl.issues.consensus import refit
from deepcurl.issues.consensus.conditional_logit import PRIOR_PRECISION, ConditionalLogit
from deepcurl.issues.consensus.confusion import INITIAL_STRENGTH, SmoothedCounts
from deepcurl.issues.consensus.evidence import Annotations, compute_copy_likelihoods
from deepcurl.issues.consensus.inference import Consensus, estimate_annotator_accuracy, infer_consensus
from deepcurl.issues.consensus.label_errors import combine_label_errors, find_consensus_labels
from deepcurl.issues.consensus.model import AMBIGUITY_LEVELS, _infer_latent_variables
from deepcurl.issues.label_errors import LabelErrors
from deepcurl.probes.embeddings import l2_normalize


class Crowd(NamedTuple):
    annotations: Annotations
    logits: np.ndarray
    majority: np.ndarray
    true_classes: np.ndarray


def simulate_crowd(accuracies, row_count=1000, class_count=5, votes_per_row=3, separation=2.0, seed=0):
    """Return independent annotators with the given `accuracies`, and a classifier whose probabilities are too flat."""
    rng = np.random.default_rng(seed)
    true_classes = rng.integers(0, class_count, row_count)
    scores = separation * np.eye(class_count)[true_classes] + rng.normal(size=(row_count, class_count))
    rows = np.arange(row_count).repeat(votes_per_row)
    annotators = np.argsort(rng.random((row_count, len(accuracies))))[:, :votes_per_row].ravel()
    shifts = (rng.random(len(rows)) > np.take(accuracies, annotators)) * rng.integers(1, class_count, len(rows))
    classes = (true_classes[rows] + shifts) % class_count
    counts = rng.random((row_count, class_count))
    np.add.at(counts, (rows, classes), 1)
    logits = log_softmax(0.7 * separation * scores, 1)
    return Crowd(Annotations(rows, annotators, classes), logits, counts.argmax(1), true_classes)


def count_errors(crowd, labels=None):
    consensus = infer_consensus(crowd.annotations, crowd.logits, crowd.majority if labels is None else labels)
    return (consensus.find_best_classes() != crowd.true_classes).sum()


ACCURACIES = np.linspace(0.3, 0.95, 12)
CROWD = simulate_crowd(ACCURACIES)


def test_consensus_is_close_to_the_posterior_under_the_true_parameters():
    annotations, scores = CROWD.annotations, CROWD.logits / 0.7
    weights = np.log(4 * ACCURACIES / (1 - ACCURACIES))
    np.add.at(scores, (annotations.rows, annotations.classes), weights[annotations.annotators])
    optimal_count = (scores.argmax(1) != CROWD.true_classes).sum()
    assert count_errors(CROWD) < 1.2 * optimal_count < (CROWD.majority != CROWD.true_classes).sum() / 2


@pytest.mark.parametrize(("class_count", "separation"), [(2, 1.0), (5, 0.0), (100, 2.0)])
def test_consensus_beats_the_majority_with_weak_models(class_count, separation):
    crowd = simulate_crowd(np.linspace(0.55, 0.95, 12), class_count=class_count, separation=separation)
    assert count_errors(crowd) < (crowd.majority != crowd.true_classes).sum()


def test_annotator_accuracies_are_recovered():
    consensus = infer_consensus(CROWD.annotations, CROWD.logits, CROWD.majority)
    result = estimate_annotator_accuracy(CROWD.annotations, consensus, len(ACCURACIES))
    assert spearmanr(result.accuracy, ACCURACIES)[0] > 0.95
    assert ((result.low < ACCURACIES) & (result.high > ACCURACIES)).sum() >= 11


def test_labels_that_are_derived_from_the_annotations_add_no_evidence():
    rows = np.arange(len(CROWD.majority))
    probabilities = [
        infer_consensus(CROWD.annotations, CROWD.logits, labels).get_probability(rows, CROWD.true_classes)
        for labels in (CROWD.majority, CROWD.annotations.classes[::3])
    ]
    assert np.abs(probabilities[0] - probabilities[1]).mean() < 0.005


def test_independent_labels_add_evidence():
    assert count_errors(CROWD, CROWD.true_classes) < count_errors(CROWD) / 5


def test_annotator_who_swaps_two_classes_is_as_informative_as_before():
    crowd = simulate_crowd([0.98, 0.7, 0.7], separation=1.5)
    _, annotators, classes = vars(crowd.annotations).values()
    swapped = np.where((annotators == 0) & (classes < 2), 1 - classes, classes)
    biased = crowd._replace(annotations=Annotations(crowd.annotations.rows, annotators, swapped))
    assert count_errors(biased, swapped[::3]) < count_errors(crowd) + 10


def test_errors_that_annotators_share_lower_the_probability_of_a_unanimous_row():
    crowd = simulate_crowd([0.95] * 6, separation=3.0)
    rows, annotators, classes = vars(crowd.annotations).values()
    is_misled = (rows % 4 == 0) & (np.random.default_rng(1).random(len(rows)) < 0.7)
    classes = np.where(is_misled, (crowd.true_classes[rows] + 1 + rows % 3) % 5, classes)
    consensus = infer_consensus(Annotations(rows, annotators, classes), crowd.logits, classes[::3])
    unanimous_rows = np.flatnonzero(is_misled.reshape(-1, 3).all(1))
    assert (consensus.find_best_classes() == crowd.true_classes)[unanimous_rows].mean() > 0.7


def test_models_do_not_overrule_annotators_on_a_class_that_is_too_small():
    crowd = simulate_crowd([0.95] * 6, row_count=300, separation=3.0)
    rows, annotators, classes = vars(crowd.annotations).values()
    annotations = Annotations(rows, annotators, np.where(rows < 2, 5, classes))
    logits = np.pad(crowd.logits, ((0, 0), (0, 1)), constant_values=-30)
    consensus = infer_consensus(annotations, logits, annotations.classes[::3], small_classes=np.arange(6) == 5)
    assert (consensus.get_probability(np.arange(2), np.array([5, 5])) > 0.9).all()


@settings(max_examples=12)
@given(st.integers(1, 12), st.integers(2, 8), st.integers(0, 2**16))
def test_any_input_gives_probabilities_that_respect_decisions_and_ignore_the_order(row_count, class_count, seed):
    rng = np.random.default_rng(seed)
    rows, annotators = np.nonzero(rng.random((row_count, 9)) < rng.random())
    annotations = Annotations(rows, annotators, rng.integers(0, class_count + 1, len(rows)))
    logits = log_softmax(30 * rng.normal(size=(row_count, class_count)), 1)
    logits[rng.random(row_count) < 0.2] = np.nan
    labels, known_classes = rng.integers(0, class_count, row_count), rng.integers(-class_count, class_count, row_count)
    consensus = infer_consensus(annotations, logits, labels, known_classes.clip(min=-1))
    assert (consensus.probabilities >= 0).all()
    assert (consensus.probabilities.sum(1) < 1 + 1e-6).all()
    known_rows = np.flatnonzero(known_classes >= 0)
    assert consensus.get_probability(known_rows, known_classes[known_rows]) == pytest.approx(np.ones(len(known_rows)))
    shuffled = infer_consensus(
        annotations.select_entries(rng.permutation(len(rows))), logits, labels, known_classes.clip(min=-1)
    )
    np.testing.assert_array_equal(shuffled.probabilities, consensus.probabilities)


def test_posterior_of_one_row_equals_an_enumeration_of_the_latent_variables():
    rng = np.random.default_rng(0)
    level_prior, distractor_prior, likelihoods = rng.random((4, 3, 1)), rng.random((3, 3, 1)), rng.random((3, 2))
    distractor_prior /= distractor_prior.sum(0)
    susceptibility, levels, misled = np.array([1, 0.5]), np.zeros((4, 3)), np.zeros(2)
    for level, true_class, distractor, *is_misled in product(range(4), range(3), range(3), (0, 1), (0, 1)):
        rates = [0, *AMBIGUITY_LEVELS][level] * susceptibility
        factors = np.where(is_misled, rates * likelihoods[distractor], (1 - rates) * likelihoods[true_class])
        weight = level_prior[level, true_class, 0] * distractor_prior[distractor, true_class, 0] * factors.prod()
        levels[level, true_class] += weight
        misled += weight * np.array(is_misled)
    result = _infer_latent_variables(level_prior, distractor_prior, np.zeros(2, int), likelihoods, 0, susceptibility)
    assert result.levels[..., 0] == pytest.approx(levels / levels.sum())
    assert result.misled == pytest.approx(misled / levels.sum())
    assert result.perceived.sum(0) == pytest.approx([1, 1])


def test_copy_likelihoods_follow_each_rule():
    annotations = Annotations(np.array([0, 0, 0, 1, 1]), np.array([0, 1, 2, 1, 2]), np.array([0, 0, 1, 0, 1]))
    expected = [[1 / 3, 0, 1, 1], [1 / 2, 1 / 2, 1 / 2, 1], [0, 0, 0, 0]]
    assert compute_copy_likelihoods(annotations, np.array([1, 1, 0])) == pytest.approx(np.array(expected))


def test_smoothed_counts_omit_the_whole_row():
    counts = SmoothedCounts(np.zeros(4, int), outcomes=np.array([0, 0, 0, 1]), rows=np.array([0, 0, 1, 2]))
    expected = (np.array([1, 1, 2, 0]) + INITIAL_STRENGTH / 2) / (np.array([2, 2, 3, 3]) + INITIAL_STRENGTH)
    assert counts.update_estimate(np.ones(4), np.full(4, 0.5)) == pytest.approx(expected)


def test_conditional_logit_of_two_options_is_a_logistic_regression():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 2))
    targets = features @ [2, -1] + rng.logistic(size=200) > 0
    model = ConditionalLogit(np.stack([0 * features.T, features.T], 1), 0.0, [0, 0])
    for _ in range(10):
        model.update_weights(np.stack([~targets, targets]))
    expected = LogisticRegression(alpha=PRIOR_PRECISION, fit_intercept=False, tol=1e-8).fit(features, targets)
    assert model.weights == pytest.approx(expected.coef_[0], abs=1e-4)


def test_ridge_scores_equal_a_kernel_ridge_regression_on_the_other_groups(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "PENALTIES", [0.3])
    rng = np.random.default_rng(0)
    embeddings, posterior = l2_normalize(rng.normal(size=(40, 20))), rng.dirichlet([1, 1, 1], 40)
    groups = np.arange(40) % 2
    scores = refit.compute_ridge_scores(embeddings, np.tile(np.arange(3), (40, 1)), posterior, groups)
    model = KernelRidge(0.3, kernel="rbf", gamma=kernel_ridge.KERNEL_SCALE / 2)
    expected = model.fit(embeddings[1::2], posterior[1::2]).predict(embeddings[::2])
    assert scores[::2] / refit.RIDGE_SCALE == pytest.approx(expected, abs=1e-3)


def test_neighbor_scores_skip_missing_neighbors_and_the_own_group():
    classes, posterior = np.array([[0, 1], [0, 1], [1, 2]]), np.array([[1, 0], [1, 0], [0.75, 0.25]])
    scores = refit.compute_neighbor_scores(np.array([[1, 2], [0, -1], [0, 1]]), classes, posterior, np.array([0, 0, 1]))
    assert np.exp(scores) - refit.NEIGHBOR_FLOOR == pytest.approx(np.array([[0, 0.75], [0, 0], [0, 0]]))


def test_interval_is_that_of_jeffreys_if_the_true_classes_are_certain():
    consensus = Consensus(np.tile([0, 1], (10, 1)), np.tile([1.0, 0.0], (10, 1)))
    annotations = Annotations(np.arange(10), np.zeros(10, int), (np.arange(10) >= 7).astype(int))
    result = np.array(estimate_annotator_accuracy(annotations, consensus, 2))
    assert result[:, 0] == pytest.approx([10, 0.7, *beta(7.5, 3.5).interval(0.95)])
    assert result[:, 1] == pytest.approx([0, np.nan, np.nan, np.nan], nan_ok=True)


def test_rows_without_annotations_keep_the_estimate_of_the_models():
    consensus = Consensus(np.tile([0, 1, 2], (3, 1)), np.array([[0, 0, 1], [0.5, 0.4, 0.1], [0, 1, 0]]))
    annotations, labels = Annotations(np.zeros(2, int), np.arange(2), np.array([2, 2])), np.zeros(3, int)

    def estimate_from_models(known_classes):
        assert known_classes.tolist() == [2, -1, 1]
        return LabelErrors(np.array([0, 0.75, 0]), np.array([1, 1, 1]), low=0.25, high=1)

    errors = combine_label_errors(consensus, annotations, labels, np.array([-1, -1, 1]), estimate_from_models)
    assert errors.probability.tolist() == [1, 0.75, 0]
    assert (errors.estimate, errors.low, errors.high) == (1.75, 0.25, 2)
    classes, probability = find_consensus_labels(consensus, errors, np.array([0, 0, 1]))
    assert classes.tolist() == [2, 1, 1]
    assert probability == pytest.approx([1, 0.75 * 0.8, 1])
