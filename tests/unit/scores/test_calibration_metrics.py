import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import log_loss, roc_auc_score
from torchmetrics.functional.classification import binary_calibration_error, multiclass_calibration_error

from deepcurl.scores import calibration_metrics
from deepcurl.scores.calibration_metrics import CALIBRATION_METRICS, compute_reliability_diagram, evaluate_calibration
from deepcurl.utils.ranking import compute_auc

RNG = np.random.default_rng(0)
PROBABILITIES = softmax(2 * RNG.normal(size=(500, 4)), 1)
LABELS = (np.log(PROBABILITIES) + RNG.gumbel(size=(500, 4))).argmax(1)


def test_ece_and_classwise_ece_match_torchmetrics():
    results = evaluate_calibration(PROBABILITIES, LABELS, np.zeros(500, bool))
    bins = compute_reliability_diagram(PROBABILITIES, LABELS)
    probabilities, labels = torch.tensor(PROBABILITIES), torch.tensor(LABELS)
    assert results["ece"] == pytest.approx(multiclass_calibration_error(probabilities, labels, 4, 15).item(), abs=1e-6)
    by_class = [
        binary_calibration_error(probabilities[:, class_index].clone(), labels == class_index, 15).item()
        for class_index in range(4)
    ]
    assert results["classwise_ece"] == pytest.approx(np.mean(by_class), abs=1e-6)
    assert results["nll"] == pytest.approx(log_loss(LABELS, PROBABILITIES))
    assert len(bins) == 15 and sum(row["examples"] for row in bins) == 500
    gaps = [row["examples"] * abs(row["confidence"] - row["accuracy"]) for row in bins]
    assert np.nansum(gaps) / 500 == pytest.approx(results["ece"])


@pytest.mark.parametrize(("sharpening", "noise", "max_ratio"), [(2, 0.3, 1.15), (1.3, 0.02, 1.3), (1, 0.002, 2)])
def test_standard_errors_match_the_empirical_standard_deviation(sharpening, noise, max_ratio):
    rng = np.random.default_rng(1)
    samples = []
    for _ in range(300):
        logits = 2 * rng.normal(size=(4000, 4))
        labels, is_flipped = (logits + rng.gumbel(size=(4000, 4))).argmax(1), rng.random(4000) < noise
        samples.append(evaluate_calibration(softmax(sharpening * logits, 1), (labels + is_flipped) % 4, is_flipped))
    for name in CALIBRATION_METRICS[: None if noise > 0.01 else -1]:  # the AUC of a few flips is not Gaussian
        empirical_std = np.std([sample[name] for sample in samples], ddof=1)
        assert 0.9 < np.mean([sample[f"{name}_se"] for sample in samples]) / empirical_std < max_ratio, name


def test_auc_and_its_standard_error_match_a_hand_calculation():
    # Of the three clean labels, the flipped ones are harder than 3 and 2; the clean ones are easier than 2, 2 and 1.
    label_probability = np.array([0.1, 0.4, 0.3, 0.8, 0.9])
    auc_terms = calibration_metrics.compute_noise_auc_terms(
        np.stack([label_probability, 1 - label_probability], 1), np.zeros(5, int), np.arange(5) < 2
    )
    assert auc_terms.mean() == pytest.approx(5 / 6)
    assert auc_terms.var() / 5 == pytest.approx(np.var([1, 2 / 3]) / 2 + np.var([1, 1, 1 / 2]) / 3)


def test_one_example_has_no_standard_errors():
    assert np.isnan(evaluate_calibration(PROBABILITIES[:1], LABELS[:1], np.zeros(1, bool))["ece_se"])


def test_classwise_ece_includes_class_0_and_a_class_never_predicted():
    probabilities = np.array([[0.9, 0.1, 0], [0.9, 0.1, 0], [0.3, 0.7, 0], [0, 1, 0]])
    by_class = [(2 * 0.4 + 0.3 + 0) / 4, (2 * 0.4 + 0.7 + 0) / 4, 1 / 4]
    assert calibration_metrics.compute_classwise_ece_terms(
        probabilities, np.array([0, 1, 2, 1])
    ).mean() == pytest.approx(np.mean(by_class))


def test_tace_drops_small_probabilities_and_bins_by_count():
    # 60 rows from 0.2 to 0.79 make 30 pairs, each with one example of either class. Class 2 is under the threshold.
    first = np.arange(20, 80) / 100
    probabilities = np.stack([first, 0.995 - first, np.full(60, 0.005)], 1)
    pair_means = np.arange(20.5, 80, 2) / 100
    expected = (np.abs(pair_means - 0.5).mean() + np.abs(0.995 - pair_means - 0.5).mean()) / 2
    shuffled = np.random.default_rng(0).permutation(60)
    assert calibration_metrics.compute_tace_terms(probabilities[shuffled], shuffled % 2).mean() == pytest.approx(
        expected
    )


@given(st.lists(st.tuples(st.sampled_from([0, 1, 2.5, 3, np.nan]), st.booleans()), min_size=1, max_size=30))
def test_auc_matches_scikit_learn_with_ties_and_missing_values(rows):
    hardness, positive = np.array([row[0] for row in rows], float), np.array([row[1] for row in rows])
    present = ~np.isnan(hardness)
    expected = roc_auc_score(positive[present], hardness[present]) if len(set(positive[present])) == 2 else np.nan
    assert compute_auc(hardness, positive) == pytest.approx(expected, nan_ok=True)
