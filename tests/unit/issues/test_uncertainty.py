"""The range of the number of label errors, and the cases in which there is no estimate."""

import numpy as np
import pytest
from helpers.simulated_logits import simulate_logits
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import log_softmax, rel_entr
from sklearn.metrics import cohen_kappa_score

from benchmarks.coverage import Scenario
from deepcurl.issues import noise_model, uncertainty
from deepcurl.issues.label_errors import detect_small_classes, estimate_label_errors
from deepcurl.issues.uncertainty import Agreement, compute_design_effect, measure_agreement


def test_design_effect_of_values_that_are_constant_within_groups():
    # The 4 group means 0, 1, 0, 1 give the mean a variance of (1/3) / 4; 12 independent rows would give (3/11) / 12.
    groups = np.repeat(np.arange(4), 3)
    assert compute_design_effect(groups % 2, groups) == pytest.approx(11 / 3)
    assert compute_design_effect(np.ones(12), groups) == compute_design_effect(groups % 2, np.zeros(12, int)) == 1


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=40))
@settings(max_examples=25, derandomize=True)
def test_agreement_of_independent_rows_gives_cohens_kappa(pairs):
    predicted, labels = np.array([(0, 1), *pairs]).T
    agreement = measure_agreement(predicted, labels, np.arange(len(labels)))
    kappa = (agreement.observed - agreement.chance) / (1 - agreement.chance)
    assert kappa == pytest.approx(cohen_kappa_score(predicted, labels), abs=1e-9)
    assert agreement.effective_size == pytest.approx(len(labels))


def test_label_errors_can_explain_a_low_agreement():
    # 0.25 above chance is 28% of the 0.9 that clean labels allow, and 83% of the 0.3 that 60% label errors allow.
    agreement = Agreement(observed=0.35, chance=0.1, effective_size=1000)
    assert agreement.is_poor(error_rate=0) and not agreement.is_poor(error_rate=0.6)


@pytest.mark.parametrize("direction", [-1, 1])
def test_bound_is_the_binomial_likelihood_ratio_limit_where_labels_are_uninformative(monkeypatch, direction):
    # With the parameters fixed, each of these 400 labels is independently wrong with probability 0.2.
    sample = noise_model.Sample(np.zeros((1, 400, 2)), np.zeros(400, int), np.full(400, -1))
    model = noise_model.NoiseModel(np.ones(1), 0.0, np.log(0.25), np.zeros((2, 0), int), np.zeros(0))

    def evaluate_likelihood(sample, initial_model, sharpness):
        log_likelihood = np.log(noise_model._Likelihood(initial_model, sample).row_likelihoods).sum()
        return noise_model.NoiseModel(**vars(initial_model) | {"log_likelihood": log_likelihood})

    def compute_excess_drop(distance):
        rate = 0.2 + direction * distance / 400
        return 400 * rel_entr([rate, 1 - rate], [0.2, 0.8]).sum() - 1.92

    monkeypatch.setattr(uncertainty, "fit_noise_model", evaluate_likelihood)
    actual = uncertainty._find_bound_distance(sample, evaluate_likelihood(sample, model, 0), 1.92, direction, 1)
    assert 1 <= actual / brentq(compute_excess_drop, 0, 70) < 1.07  # the tilts are a factor of 2 apart


def test_groups_do_not_widen_the_range_of_independent_errors():
    logits, labels, _, _ = simulate_logits(Scenario((1,) * 4, 4.0, 0.1))
    independent = estimate_label_errors(logits, labels)
    grouped = estimate_label_errors(logits, labels, groups=np.arange(800) // 10)
    assert grouped.high - grouped.low == pytest.approx(independent.high - independent.low, rel=0.2)


@pytest.mark.parametrize(
    ("class_count", "separation", "row_count"), [(10, 1.0, 120), (10, 0.8, 300), (10, 1.0, 2000), (2, 0.5, 1000)]
)
def test_models_near_chance_give_no_estimate_even_after_decisions(class_count, separation, row_count):
    logits, labels, groups, _ = simulate_logits(Scenario((1,) * class_count, separation, 0.0, row_count))
    errors = estimate_label_errors(logits, labels, detect_small_classes(logits, labels, groups))
    assert not errors.has_estimate and np.isnan(errors.probability).all() and not errors.flagged.any()

    known_classes = np.where(np.arange(row_count) < 5, logits.argmax(1), -1)
    errors = estimate_label_errors(logits, labels, known_classes=known_classes)
    assert not errors.has_estimate and np.isnan(errors.probability).tolist() == (known_classes < 0).tolist()


def test_good_models_estimate_heavy_noise_although_agreement_is_low():
    logits, labels, _, true_classes = simulate_logits(Scenario((1,) * 10, 6.0, 0.6, 2000))
    errors = estimate_label_errors(logits, labels)
    assert cohen_kappa_score(logits.argmax(1), labels) < uncertainty.MIN_KAPPA
    assert errors.has_estimate and errors.low <= (labels != true_classes).sum() <= errors.high


def test_many_single_row_classes_do_not_prevent_an_estimate_for_the_others():
    labels = np.concatenate([np.arange(40) % 2, np.arange(2, 102)])
    logits = log_softmax(12 * np.eye(102)[np.arange(140) % 2], axis=1)
    errors = estimate_label_errors(logits, labels, detect_small_classes(logits, labels, np.arange(140)))
    assert errors.has_estimate and np.isnan(errors.probability).tolist() == (labels > 1).tolist()


def test_range_is_zero_when_every_label_is_decided():
    logits, labels, _, true_classes = simulate_logits(Scenario((1, 1), 4.0, 0.1, 100))
    errors = estimate_label_errors(logits, labels, known_classes=true_classes)
    assert (errors.has_estimate, errors.estimate, errors.low, errors.high) == (True, 0, 0, 0)
