"""Held-out class scores from classifiers that learn the consensus, whereas the members learned the dataset's labels.

`classes` (N, K) are the candidates of each row, and `posterior` (N, K) their probabilities. No score of a row depends
on the targets of its own group.
"""

import numpy as np

from deepcurl.issues.kernel_ridge import predict_out_of_group

RIDGE_SCALE = 8.0  # brings estimates of probabilities to about the scale of logits
NEIGHBOR_FLOOR = 0.02


def compute_ridge_scores(
    embeddings: np.ndarray, classes: np.ndarray, posterior: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return the held-out scores (N, K) of a kernel ridge regression on unit-norm `embeddings` (N, D)."""
    scores = predict_out_of_group(
        embeddings, classes, groups, np.ones(len(classes), bool), classes.max() + 1, posterior
    )
    return RIDGE_SCALE * np.take_along_axis(scores, classes, 1).clip(-1, 2).astype(np.float64)


def compute_neighbor_scores(
    neighbor_rows: np.ndarray, classes: np.ndarray, posterior: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return the logarithm (N, K) of each candidate's mean posterior in `neighbor_rows` (N, k), where -1 is no row."""
    is_counted = (neighbor_rows >= 0) & (groups[neighbor_rows] != groups[:, None])
    totals = np.zeros(classes.shape)
    for rows, mask in zip(neighbor_rows.T, is_counted.T, strict=True):
        totals += np.einsum("nkj,nj->nk", classes[:, :, None] == classes[rows, None], posterior[rows] * mask[:, None])
    return np.asarray(np.log(totals / is_counted.sum(1, keepdims=True).clip(min=1) + NEIGHBOR_FLOOR))
