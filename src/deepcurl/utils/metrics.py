"""Formulas on probabilities and logits that several stages share. N counts examples, and C classes."""

import numpy as np

from deepcurl.utils.hashing import get_fixed_permutation

ECE_BINS = 15


def gather_label_values(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `values[i, labels[i]]` (N,) for `values` (N, C) and class indices `labels` (N,)."""
    return np.take_along_axis(values, labels[:, None], 1)[:, 0]


def get_max_other_class(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each row's maximum (N,) of `values` (N, C) over the classes other than its label.

    NaN values are ignored. The result is NaN if no other class has a value above -inf.
    """
    is_other_class = np.arange(values.shape[1]) != labels[:, None]
    maxima: np.ndarray = np.fmax.reduce(values, axis=1, where=is_other_class, initial=-np.inf)
    return np.where(np.isneginf(maxima), np.nan, maxima)


def compute_margin(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the label's value minus the largest other class's (N,), for `values` (N, C). Higher is easier."""
    return gather_label_values(values, labels) - get_max_other_class(values, labels)


def compute_log_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the log-probabilities (N, C) of `logits` (N, C)."""
    shifted: np.ndarray = logits - logits.max(1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(1, keepdims=True))
    return shifted


def assign_confidence_bins(confidence: np.ndarray) -> np.ndarray:
    """Return the index of each `confidence` in [0, 1] among `ECE_BINS` bins of equal width."""
    return np.asarray(np.minimum((confidence * ECE_BINS).astype(int), ECE_BINS - 1))


def compute_calibration_gaps(
    confidence: np.ndarray, is_correct: np.ndarray, bin_indices: np.ndarray | None = None
) -> np.ndarray:
    """Return `confidence - is_correct` (N,), with the sign flipped in each bin whose sum is negative.

    `bin_indices` defaults to `assign_confidence_bins(confidence)`. If `confidence` is the top probability, the mean of
    the result is the expected calibration error (Guo et al. 2017).
    """
    bin_indices = assign_confidence_bins(confidence) if bin_indices is None else bin_indices
    gaps = confidence.astype(np.float64) - is_correct
    bin_signs = np.where(np.bincount(bin_indices, gaps) < 0, -1, 1)
    return np.asarray(gaps * bin_signs[bin_indices])


def split_two_folds(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a constant random partition of `range(count)` into two folds, for cross-fitting."""
    permutation = get_fixed_permutation(count)
    return permutation[::2], permutation[1::2]


def compute_majority_accuracy(labels: np.ndarray) -> float:
    """Return the accuracy, in (0, 1], of always predicting the most frequent class index in `labels`."""
    return float(np.bincount(labels).max() / len(labels))
