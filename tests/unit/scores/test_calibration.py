import numpy as np
import pytest
from scipy.special import softmax

from deepcurl.scores import calibration_metrics
from deepcurl.scores.calibration import CALIBRATION_METHODS, cross_fit_temperature, fit_temperature


def generate_miscalibrated_logits(temperature, row_count=4000):
    """Return logits that are calibrated once divided by `temperature`, and labels sampled from them."""
    rng = np.random.default_rng(0)
    true_logits = 2 * rng.normal(size=(row_count, 4))
    return (true_logits * temperature).astype(np.float32), (true_logits + rng.gumbel(size=true_logits.shape)).argmax(1)


def compute_ece(logits, labels):
    return calibration_metrics.compute_ece_terms(softmax(logits, 1), labels).mean()


@pytest.mark.parametrize("method", ["nll", "brier"])
@pytest.mark.parametrize("temperature", [0.05, 1, 3, 40])
def test_a_known_temperature_is_recovered(method, temperature):
    assert fit_temperature(*generate_miscalibrated_logits(temperature), method) == pytest.approx(
        [temperature], rel=0.06
    )


def test_a_known_temperature_for_each_class_is_recovered():
    temperatures = np.array([1, 2, 3, 4])
    assert fit_temperature(*generate_miscalibrated_logits(temperatures), "classwise") == pytest.approx(
        temperatures, rel=0.1
    )


@pytest.mark.parametrize("method", ["nll", "brier", "classwise"])
def test_scaling_lowers_the_held_out_ece(method):
    logits, labels = generate_miscalibrated_logits(3)
    assert compute_ece(cross_fit_temperature(logits, labels, method)[0], labels) < compute_ece(logits, labels) / 5


@pytest.mark.parametrize("method", ["nll", "brier", "classwise"])
def test_scale_of_a_row_is_independent_of_its_own_label(method):
    logits, labels = generate_miscalibrated_logits(3, row_count=30)
    changed_labels = labels.copy()
    changed_labels[7] = logits[7].argmin()
    before, after = (cross_fit_temperature(logits, fit_labels, method)[0] for fit_labels in (labels, changed_labels))
    assert (before[7] == after[7]).all()
    assert (before != after).any(1).sum() == 15


@pytest.mark.parametrize("method", CALIBRATION_METHODS)
@pytest.mark.parametrize("logits", [[[5, 0]], [[0, 0]] * 3, [[1e4, -1e4]] * 4, [[-9, 9]] * 4])
def test_degenerate_logits_give_finite_results(method, logits):
    scaled, temperature = cross_fit_temperature(np.array(logits, np.float32), np.zeros(len(logits), int), method)
    assert np.isfinite(scaled).all() and 0 < temperature < np.inf
