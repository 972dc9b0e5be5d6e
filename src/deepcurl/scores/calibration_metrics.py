"""Calibration metrics with standard errors, and reliability diagrams.

Each `compute_*_terms` function takes `probabilities` (N, C) and `labels` (N,), and returns a term for each example.
The metric is the mean of its terms. A term is the example's influence on the metric (Hampel 1974), so the metric's
standard error is the standard error of that mean.
"""

import math

import numpy as np

from deepcurl.scores.aggregation import EnsembleMembers
from deepcurl.scores.calibration import cross_fit_temperature
from deepcurl.utils import metrics
from deepcurl.utils.parquet import Row
from deepcurl.utils.ranking import compute_average_ranks

TACE_BIN_COUNT = 30
TACE_THRESHOLD = 0.01
MAX_POOLED_PROBABILITIES = 2**24


def _compute_subset_influence(terms: np.ndarray, total_count: int) -> np.ndarray:
    """Return the influence of each of `terms` on their mean, where they are a subset of `total_count` examples."""
    return np.asarray((terms - terms.mean()) * total_count / len(terms))


def compute_accuracy_terms(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.asarray(probabilities.argmax(1) == labels)


def compute_nll_terms(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the negative log-likelihoods, with NaN where the label's probability is 0."""
    label_probability = metrics.gather_label_values(probabilities, labels).astype(np.float64)
    return np.asarray(-np.log(np.where(label_probability > 0, label_probability, np.nan)))


def compute_ece_terms(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the terms of the expected calibration error of the top probability (Guo et al. 2017)."""
    return metrics.compute_calibration_gaps(probabilities.max(1), compute_accuracy_terms(probabilities, labels))


def compute_classwise_ece_terms(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the terms of the mean ECE of each class's probability (Kull et al. 2019)."""
    total = sum(
        metrics.compute_calibration_gaps(column, labels == class_index)
        for class_index, column in enumerate(probabilities.T)
    )
    return np.asarray(total / probabilities.shape[1])


def compute_tace_terms(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the terms of the thresholded adaptive calibration error (Nixon et al. 2019).

    Each class has `TACE_BIN_COUNT` bins of equal count over its probabilities of at least `TACE_THRESHOLD`.
    """
    class_errors, influence = [], np.zeros(len(labels))
    for class_index, column in enumerate(probabilities.T):
        rows = np.flatnonzero(column >= TACE_THRESHOLD)
        if len(rows):
            rows = rows[np.argsort(column[rows], kind="stable")]
            bin_indices = np.arange(len(rows)) * TACE_BIN_COUNT // len(rows)
            gaps = metrics.compute_calibration_gaps(column[rows], labels[rows] == class_index, bin_indices)
            class_errors.append(gaps.mean())
            influence[rows] += _compute_subset_influence(gaps, len(labels))
    return (sum(class_errors) + influence) / (len(class_errors) or np.nan)


def compute_noise_auc_terms(probabilities: np.ndarray, labels: np.ndarray, is_flipped: np.ndarray) -> np.ndarray:
    """Return the terms of the ROC AUC of detecting `is_flipped` (N,) by the loss (DeLong et al. 1988).

    All terms are NaN unless there are both flipped and clean labels.
    """
    if is_flipped.all() or not is_flipped.any():
        return np.full(len(labels), np.nan)
    hardness = -metrics.gather_label_values(probabilities, labels)
    ranks = compute_average_ranks(hardness)

    def compute_placements(mask: np.ndarray) -> np.ndarray:
        """Return, for each row in `mask`, the fraction of the rows outside it that have a lower loss."""
        return np.asarray((ranks[mask] - compute_average_ranks(hardness[mask])) / (~mask).sum())

    flipped_placements = compute_placements(is_flipped)
    influence = np.empty(len(labels))
    influence[is_flipped] = _compute_subset_influence(flipped_placements, len(labels))
    influence[~is_flipped] = -_compute_subset_influence(compute_placements(~is_flipped), len(labels))
    return np.asarray(influence + flipped_placements.mean())


_TERM_FUNCTIONS = {
    "accuracy": compute_accuracy_terms,
    "nll": compute_nll_terms,
    "ece": compute_ece_terms,
    "classwise_ece": compute_classwise_ece_terms,
    "tace": compute_tace_terms,
}
CALIBRATION_METRICS = (*_TERM_FUNCTIONS, "noise_auc")


def evaluate_calibration(probabilities: np.ndarray, labels: np.ndarray, is_flipped: np.ndarray) -> Row:
    """Return the row count `n`, each of `CALIBRATION_METRICS`, and its standard error as `<metric>_se`.

    `probabilities` is (N, C), and `is_flipped` (N,) marks the `labels` (N,) that label noise changed.
    """
    terms = {name: compute_terms(probabilities, labels) for name, compute_terms in _TERM_FUNCTIONS.items()}
    terms["noise_auc"] = compute_noise_auc_terms(probabilities, labels, is_flipped)
    row_count = len(labels)
    means = {name: float(values.mean()) for name, values in terms.items()}
    errors = {f"{name}_se": float(values.std() / np.sqrt(row_count - 1 or np.nan)) for name, values in terms.items()}
    return {"n": row_count, **means, **errors}


def compute_reliability_diagram(probabilities: np.ndarray, labels: np.ndarray) -> list[Row]:
    """Return a row for each confidence bin of `probabilities` (N, C). An empty bin has NaN means."""
    confidence, is_correct = probabilities.max(1), compute_accuracy_terms(probabilities, labels)
    bin_indices = metrics.assign_confidence_bins(confidence)
    counts = np.bincount(bin_indices, minlength=metrics.ECE_BINS)
    divisor = np.where(counts > 0, counts, np.nan)
    mean_confidence = np.bincount(bin_indices, confidence, metrics.ECE_BINS) / divisor
    accuracy = np.bincount(bin_indices, is_correct, metrics.ECE_BINS) / divisor
    return [
        {"bin": index, "examples": count, "confidence": mean_confidence[index], "accuracy": accuracy[index]}
        for index, count in enumerate(counts)
    ]


def pool_held_out_probabilities(
    members: EnsembleMembers, method: str, class_count: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the held-out rows (R,) of the first cycle, their probabilities (R, C) and the mean temperature.

    Each row is one member's prediction, calibrated by `method`, and not an average. Rows are subsampled with a fixed
    stride to stay within `MAX_POOLED_PROBABILITIES`.
    """
    first_cycle = [member for member in members.primary if member.split.cycle == members.primary[0].split.cycle]
    stride = math.ceil(len(members.labels) * class_count / MAX_POOLED_PROBABILITIES)
    rows, probabilities, temperatures = [], [], []
    for member in members.load_members(first_cycle):
        scaled, temperature = cross_fit_temperature(member.logits[::stride], member.labels[::stride], method)
        rows.append(member.held_out[::stride])
        probabilities.append(np.exp(metrics.compute_log_softmax(scaled)))
        temperatures.append(temperature)
    return np.concatenate(rows), np.concatenate(probabilities), float(np.mean(temperatures))
