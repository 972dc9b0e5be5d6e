"""Score formulas that need more than one expression. N is the number of examples and C the number of classes."""

import numpy as np

from deepcurl.utils import metrics

MIN_VOTE_FRACTION = 0.005
DEPTH_GROUPS = np.array(["easy", "ambiguous without its label", "looks like another class", "ambiguous"], dtype=object)


def compute_prediction_depth(predictions: np.ndarray) -> np.ndarray:
    """Return the index (N,) of the first probe from which all probes agree with the last (Baldock et al. 2021).

    `predictions` (N, P) has the predicted class at each of P probes. The result is in [0, P - 1]; higher is harder.
    """
    differs_from_last = predictions != predictions[:, -1:]
    return np.asarray((differs_from_last * np.arange(1, predictions.shape[1] + 1)).max(1))


def assign_depth_groups(train_depth: np.ndarray, val_depth: np.ndarray, probe_count: int) -> np.ndarray:
    """Return the entry of `DEPTH_GROUPS` (N,) for each quadrant of the plane of `train_depth` and `val_depth` (N,).

    A depth is high if it exceeds the index of the middle probe. A row with a NaN depth gets None.
    """
    middle_probe = (probe_count - 1) / 2
    groups: np.ndarray = DEPTH_GROUPS[2 * (train_depth > middle_probe) + (val_depth > middle_probe)]
    groups[np.isnan(train_depth + val_depth)] = None
    return groups


def compute_neighbor_margin(label_fraction: np.ndarray, max_other_fraction: np.ndarray) -> np.ndarray:
    """Return the smoothed log-odds (N,) of the label against the top other class in a k-NN vote. Higher is easier."""
    return np.asarray(
        np.log(label_fraction + 0.01, dtype=np.float32) - np.log(max_other_fraction + 0.01, dtype=np.float32)
    )


def compute_input_margin(logits: np.ndarray, labels: np.ndarray, gradient_norms: np.ndarray) -> np.ndarray:
    """Return the first-order distance (N,) to the decision boundary (Jiang et al. 2019). Higher is easier.

    It is the margin of `logits` (N, C) divided by `gradient_norms` (N,), and NaN where that norm is 0.
    """
    return np.asarray(metrics.compute_margin(logits, labels) / np.where(gradient_norms > 0, gradient_norms, np.nan))


def compute_vote_fractions(counts: np.ndarray) -> np.ndarray:
    """Return `counts` (N, C) normalized to a row sum of 1. A row without votes is NaN."""
    totals = counts.sum(1, keepdims=True)
    return np.asarray(counts / np.where(totals > 0, totals, np.nan))


def compute_human_loss(vote_fractions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the negative logarithm (N,) of the label's entry of `vote_fractions` (N, C), in [0, 5.3]."""
    label_fraction = np.maximum(metrics.gather_label_values(vote_fractions, labels), MIN_VOTE_FRACTION)
    return np.asarray(0.0 - np.log(label_fraction))  # unary minus would give -0.0 for a unanimous vote
