"""Temperature scaling (Guo et al. 2017), fitted on one half of the held-out examples and applied to the other."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from deepcurl.utils import metrics

CALIBRATION_METHODS = ("none", "nll", "brier", "classwise")
MAX_LOG_TEMPERATURE = np.log(100)  # the shared temperature is in [0.01, 100]
MAX_FITTED_LOGITS = 2**21


def _build_smoothed_targets(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return one-hot targets (N, C), smoothed by the weight of one example (Platt 1999).

    Without smoothing, a fold with no misclassified example gets a temperature of 0, and its margins dominate those of
    the other fold.
    """
    smoothing = 1 / (len(labels) + 2)
    targets = np.full((len(labels), class_count), smoothing / class_count)
    targets[np.arange(len(labels)), labels] += 1 - smoothing
    return targets


def fit_temperature(logits: np.ndarray, labels: np.ndarray, method: str) -> np.ndarray:
    """Return the divisor that calibrates `logits` (N, C) on `labels` (N,): shape (C,) for `classwise`, else (1,).

    `method` is one of `CALIBRATION_METHODS`. For `none` or N = 0 the temperature is 1.
    """
    if method == "none" or not len(labels):
        return np.ones(1)
    logits = logits.astype(np.float64)
    targets = _build_smoothed_targets(labels, logits.shape[1])

    def compute_loss(log_temperature: float) -> float:
        log_probabilities = metrics.compute_log_softmax(logits / np.exp(log_temperature))
        if method == "brier":
            return float(np.square(np.exp(log_probabilities) - targets).sum())
        return float(-(targets * log_probabilities).sum())

    bounds = (-MAX_LOG_TEMPERATURE, MAX_LOG_TEMPERATURE)
    log_temperature = minimize_scalar(compute_loss, bounds=bounds, method="bounded", options={"xatol": 1e-4}).x
    if method != "classwise":
        return np.exp([log_temperature])

    def compute_classwise_loss(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss and its gradient. The L2 penalty keeps a small class near the shared temperature."""
        scaled = logits / np.exp(log_temperature + offsets)
        log_probabilities = metrics.compute_log_softmax(scaled)
        gradient = ((targets - np.exp(log_probabilities)) * scaled).sum(0)
        return float(-(targets * log_probabilities).sum() + 5 * offsets @ offsets), gradient + 10 * offsets

    initial_offsets = np.zeros(logits.shape[1])
    result = minimize(compute_classwise_loss, initial_offsets, jac=True, method="L-BFGS-B", options={"maxiter": 50})
    return np.asarray(np.exp(log_temperature + result.x))


def cross_fit_temperature(logits: np.ndarray, labels: np.ndarray, method: str) -> tuple[np.ndarray, float]:
    """Return the calibrated `logits` (N, C) as float32, and the mean temperature.

    Each of two folds is scaled by the temperature of the other, so no row's scale depends on its own label.
    """
    scaled = np.empty(logits.shape, np.float32)
    first_fold, second_fold = metrics.split_two_folds(len(labels))
    max_row_count = max(1000, MAX_FITTED_LOGITS // logits.shape[1])
    temperatures = []
    for fit_fold, scaled_fold in ((first_fold, second_fold), (second_fold, first_fold)):
        fit_rows = fit_fold[:max_row_count]
        temperatures.append(fit_temperature(logits[fit_rows], labels[fit_rows], method).astype(np.float32))
        scaled[scaled_fold] = logits[scaled_fold] / temperatures[-1]
    return scaled, float(np.concatenate(temperatures).mean())
