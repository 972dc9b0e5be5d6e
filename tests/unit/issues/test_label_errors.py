from dataclasses import replace

import numpy as np
import pytest
from cleanlab.filter import find_label_issues
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import log_softmax, softmax
from sklearn.metrics import f1_score, precision_recall_curve

from benchmarks.label_noise import add_uniform_noise
from deepcurl.issues import label_errors, noise_model
from deepcurl.issues.label_errors import LabelErrors, detect_small_classes, discount_rare_classes, estimate_label_errors


def simulate_predictions(error_rate, noise_type="uniform", row_count=4000, class_count=8, separation=3.2, seed=0):
    """Return the log-probabilities of a model trained on noisy labels, those labels, and the true classes."""
    rng = np.random.default_rng(seed)
    true_classes = rng.integers(class_count, size=row_count)
    features = separation * np.eye(class_count)[true_classes] + rng.normal(size=(row_count, class_count))
    if noise_type == "instance_dependent":  # the wrong label is one that the example resembles
        flip_weights = softmax(0.8 * features, axis=1) * (1 - np.eye(class_count)[true_classes])
        label_probabilities = flip_weights * error_rate / flip_weights.sum(1).mean()
        label_probabilities[np.arange(row_count), true_classes] = 1 - label_probabilities.sum(1)
        predicted = softmax(1.8 * features, axis=1)  # as a linear head does
    else:
        flip_weights = (
            np.roll(np.eye(class_count), 1, axis=1)
            if noise_type == "pairs"
            else (1 - np.eye(class_count)) / (class_count - 1)
        )
        transitions = (1 - error_rate) * np.eye(class_count) + error_rate * flip_weights
        label_probabilities, predicted = transitions[true_classes], softmax(separation * features, axis=1) @ transitions
    labels = (rng.random((row_count, 1)) > label_probabilities.cumsum(1)).sum(1)
    return np.log(predicted + 1e-12), labels, true_classes


def compute_best_f1(is_error, score):
    precision, recall, _ = precision_recall_curve(is_error, score)
    return (2 * precision * recall / (precision + recall + 1e-12)).max()


@pytest.mark.parametrize(
    ("error_rate", "noise_type"), [(0.05, "uniform"), (0.4, "uniform"), (0.2, "pairs"), (0.1, "instance_dependent")]
)
def test_flags_are_near_the_best_threshold_and_the_estimate_near_the_true_count(error_rate, noise_type):
    logits, labels, true_classes = simulate_predictions(error_rate, noise_type)
    errors, is_error = estimate_label_errors(logits, labels), labels != true_classes
    f1 = f1_score(is_error, errors.flagged)
    assert f1 > compute_best_f1(is_error, errors.probability) - 0.03
    assert f1 > f1_score(is_error, find_label_issues(labels, np.exp(logits), n_jobs=1)) - 0.01
    assert errors.estimate == pytest.approx(is_error.sum(), rel=0.2)
    assert errors.low <= is_error.sum() <= errors.high
    assert (errors.suggested_class == true_classes)[errors.flagged & is_error].mean() > 0.9


def test_error_probabilities_are_calibrated():
    logits, labels, true_classes = simulate_predictions(0.2, row_count=10_000, separation=2.5)
    probability = estimate_label_errors(logits, labels).probability
    for low, high in [(0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1.1)]:
        in_bin = (low <= probability) & (probability < high)
        assert (labels != true_classes)[in_bin].mean() == pytest.approx(probability[in_bin].mean(), abs=0.1)


def test_errors_of_a_weak_model_are_rarely_flagged():
    logits, labels, _ = simulate_predictions(0, separation=2.2)  # 75% accuracy
    cleanlab_flags = find_label_issues(labels, np.exp(logits), n_jobs=1)
    assert estimate_label_errors(logits, labels).flagged.sum() < cleanlab_flags.sum() / 4


def test_threshold_maximizes_the_expected_f1():
    # 2.1 label errors are expected. One to four flags give F1 / 2 = 0.9/3.1, 1.5/4.1, 1.9/5.1 and 2.1/6.1.
    errors = LabelErrors(np.array([0.4, np.nan, 0.9, 0.2, 0.6, 0, 0, 0]), np.zeros(8), 0, 0)
    assert errors.estimate == pytest.approx(2.1)
    assert np.flatnonzero(errors.flagged).tolist() == [0, 2, 4]
    assert not replace(errors, probability=np.full(5, 0.1)).flagged.any()


def test_rare_class_has_its_odds_scaled_by_its_size():
    # The classes have 27 and 3 correct labels, so an example's class has (27² + 3²) / 30 = 24.6 on average.
    probability, labels = np.repeat([0.1, 0.75, 1], [30, 12, 1]), np.repeat([0, 1], [30, 13])
    odds = 3 * 3 / (0.5 * 24.6)
    expected = np.repeat([0.1, odds / (1 + odds), 1], [30, 12, 1])
    np.testing.assert_allclose(discount_rare_classes(probability, labels), expected, rtol=1e-5)


def test_correct_labels_of_rare_classes_are_not_flagged_more_often():
    rng, class_sizes = np.random.default_rng(0), np.repeat([1500, 50], 4)
    true_classes = np.repeat(np.arange(8), class_sizes)
    features = 3 * np.eye(8)[true_classes] + rng.normal(size=(len(true_classes), 8))
    labels = add_uniform_noise(true_classes, 0.1, rng)
    # A regularized head underpredicts rare classes, here by applying their prior twice.
    errors = estimate_label_errors(log_softmax(3 * features + 2 * np.log(class_sizes), axis=1), labels)
    is_rare, is_common = ((labels == true_classes) & mask for mask in (labels >= 4, labels < 4))
    assert replace(errors, labels=None).flagged[is_rare].mean() > 0.05
    assert errors.flagged[is_rare].mean() < errors.flagged[is_common].mean() + 0.02
    assert f1_score(labels != true_classes, errors.flagged) > 0.85


def test_confusions_of_a_weak_model_do_not_inflate_the_estimate(monkeypatch):
    logits, labels, _ = simulate_predictions(0, row_count=1000, separation=1.7)  # about 60% accuracy
    errors = estimate_label_errors(logits, labels)
    assert errors.has_estimate and errors.low == 0 and errors.estimate < 20
    monkeypatch.setattr(label_errors, "UNIFORM_WEIGHT_BY_ERROR", {0: 0})
    assert estimate_label_errors(logits, labels).estimate > 3 * errors.estimate


def compute_two_class_posterior(sharpness, label_factors=1.0):
    sample = noise_model.Sample(np.log([[[0.8, 0.2]]]), np.array([1]), np.array([-1]))
    return noise_model.NoiseModel(
        np.ones(1), sharpness, np.log(0.25), np.zeros((2, 0), int), np.zeros(0), label_factors=label_factors
    ).compute_posterior(sample)[0]


def test_posterior_follows_bayes_rule():
    # Odds of 0.25 are a flip probability of 0.2: 0.8 · 0.2 against 0.2 · 0.8.
    assert compute_two_class_posterior(0) == pytest.approx([0.5, 0.5])
    # With a sharpness of 1, class 0 gets label 1 with 0.05 / 0.85, and class 1 with 0.2 / 0.4: 0.8 / 17 against 0.1.
    assert compute_two_class_posterior(1) == pytest.approx([8 / 25, 17 / 25])
    # Label factors make the odds 1 for label 0 and 1/9 for label 1: 0.8 · 0.1 against 0.2 · 0.5.
    assert compute_two_class_posterior(0, np.array([4, 4 / 9])) == pytest.approx([4 / 9, 5 / 9])


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.3]))
@settings(max_examples=6)
def test_likelihood_gradient_matches_finite_differences(seed, sharpness):
    rng = np.random.default_rng(seed)
    known_classes = np.where(np.arange(30) < 4, rng.integers(3, size=30), -1)
    sample = noise_model.Sample(rng.normal(size=(2, 30, 3)), rng.integers(3, size=30), known_classes)

    def build_likelihood(parameters):
        return noise_model._Likelihood(
            noise_model.NoiseModel(
                parameters[:2],
                sharpness,
                parameters[2],
                np.array([[0, 2], [1, 0]]),
                parameters[3:],
                label_factors=np.array([2.0, 0.1, 0.9]),
            ),
            sample,
        )

    parameters = rng.normal(size=5)
    expected = approx_fprime(parameters, lambda values: np.log(build_likelihood(values).row_likelihoods).sum(), 1e-6)
    np.testing.assert_allclose(build_likelihood(parameters).gradient, expected, atol=1e-3)


def test_reviewed_rows_are_not_flagged_and_unobserved_rows_have_no_probability():
    logits, labels, true_classes = simulate_predictions(0.2, row_count=600)
    logits[-5:] = np.nan
    errors = estimate_label_errors(logits, labels, known_classes=np.where(np.arange(600) < 100, true_classes, -1))
    assert not errors.probability[:100].any() and errors.flagged[100:].sum() > 70
    assert np.isnan(errors.probability[-5:]).all() and not errors.flagged[-5:].any()


def test_a_class_is_too_small_with_under_five_groups_or_under_twenty_and_unlearned():
    labels = np.repeat(np.arange(5), [4, 30, 6, 6, 30])
    groups = np.where(labels == 1, 100, np.arange(len(labels)))
    logits = 8 * np.eye(5)[np.where(labels > 2, 2, labels)] - 8
    is_small = detect_small_classes(logits, labels, groups)
    assert is_small.tolist() == [True, True, False, True, False]
    assert not estimate_label_errors(logits, labels, is_small).flagged[labels == 3].any()


@pytest.mark.parametrize("class_count", [2, 10])
def test_random_predictions_give_no_error_probability(class_count):
    logits, labels, _ = simulate_predictions(0, row_count=500, class_count=class_count)
    errors = estimate_label_errors(logits, np.random.default_rng(1).permutation(labels))
    assert np.isnan(errors.probability).all() and not errors.flagged.any() and (errors.low, errors.high) == (0, 500)
