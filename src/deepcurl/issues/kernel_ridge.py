"""Kernel ridge classification of embeddings, with leave-one-group-out predictions in closed form.

The kernel is Gaussian. It is approximated from `MAX_LANDMARK_COUNT` rows (Nyström), so the cost is linear in N.
"""

from functools import partial

import numpy as np
from scipy import linalg, sparse

from deepcurl.utils.hashing import get_fixed_permutation

MAX_LANDMARK_COUNT = 1024
KERNEL_SCALE = 1.5  # the kernel is exp(KERNEL_SCALE · (cosine − 1))
KERNEL_JITTER = 1e-3  # added to the diagonal of the landmarks' kernel matrix, which duplicates make singular
PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0)
MAX_VALIDATION_ROW_COUNT = 3000
ROWS_PER_CHUNK = 2048


def compute_kernel_features(embeddings: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 features (R, M) whose inner products approximate the kernel of `embeddings[rows]` (R, D).

    The M columns are orthogonal, and the second result is their squared norms (M,).
    """
    landmark_indices = get_fixed_permutation(len(rows))[:MAX_LANDMARK_COUNT]
    landmarks = embeddings[rows[landmark_indices]].astype(np.float32)
    features = np.empty((len(rows), len(landmarks)), np.float32)
    gram = np.zeros((len(landmarks), len(landmarks)))
    chunks = [slice(start, start + ROWS_PER_CHUNK) for start in range(0, len(rows), ROWS_PER_CHUNK)]
    for chunk in chunks:
        features[chunk] = np.exp(KERNEL_SCALE * (embeddings[rows[chunk]].astype(np.float32) @ landmarks.T - 1))
        kernel = features[chunk].astype(np.float64)
        gram += kernel.T @ kernel
    squared_norms, projection = linalg.eigh(gram, features[landmark_indices] + KERNEL_JITTER * np.eye(len(landmarks)))
    projection = projection.astype(np.float32)
    for chunk in chunks:
        features[chunk] = features[chunk] @ projection
    return features, np.maximum(squared_norms, 0).astype(np.float32)


def _batch_groups(groups: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of all `groups` (N,), in batches (G, S) of G groups of the same size S."""
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    row_sizes, sorted_rows = group_sizes[group_indices], np.argsort(group_indices, kind="stable")
    batches = []
    for size in np.unique(group_sizes):
        rows = sorted_rows[row_sizes[sorted_rows] == size].reshape(-1, size)
        batches += np.array_split(rows, min(len(rows), 1 + rows.size // ROWS_PER_CHUNK))
    return batches


def _predict_held_out_groups(whitened: np.ndarray, coefficients: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return each group's predictions (G, S, C) by the ridge regression that is fitted without that group.

    `whitened` (G, S, M) are the groups' features, scaled so that the regularized Gram matrix of all rows is the
    identity. `coefficients` (M, C) are fitted to all rows, and `targets` (G, S, C) are those of the groups.
    """
    (_, group_size, feature_count), transposed = whitened.shape, whitened.transpose(0, 2, 1)
    if group_size > feature_count:
        remaining_gram = np.eye(feature_count, dtype=np.float32) - transposed @ whitened
        return np.asarray(whitened @ np.linalg.solve(remaining_gram, coefficients - transposed @ targets))
    residuals = targets - (whitened.reshape(-1, feature_count) @ coefficients).reshape(targets.shape)
    leverage = whitened @ transposed
    return np.asarray(targets - np.linalg.solve(np.eye(group_size, dtype=np.float32) - leverage, residuals))


def predict_out_of_group(
    embeddings: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    is_included: np.ndarray,
    class_count: int,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return float32 class scores (N, C), each from a regression on the one-hot `labels` (N,) of the other `groups`.

    `embeddings` (N, D) have rows of norm 1. Rows outside the mask `is_included` (N,) are not used, and are NaN. The
    penalty is the one of `PENALTIES` with the lowest held-out squared error, so it rises with the label noise.
    For soft labels, `labels` and `weights` are (N, K).
    """
    rows, scores = np.flatnonzero(is_included), np.full((len(labels), class_count), np.nan, np.float32)
    features, squared_norms = compute_kernel_features(embeddings, rows)
    classes = labels[rows].reshape(len(rows), -1)
    values = np.ones(classes.size, np.float32) if weights is None else weights[rows].astype(np.float32).ravel()
    indices = np.arange(len(rows)).repeat(classes.shape[1]), classes.ravel()
    indicators = sparse.csr_array((values, indices), (len(rows), class_count))
    class_sums = (indicators.T @ features).T

    def write_scores(indices: np.ndarray, penalty: float) -> float:
        """Fill `scores[rows[indices]]`, which must consist of whole groups, and return their squared error."""
        scales, squared_error = (squared_norms + penalty) ** -0.5, 0.0
        coefficients = class_sums * scales[:, None]
        for batch in (indices[batch] for batch in _batch_groups(groups[rows[indices]])):
            targets = indicators[batch.ravel()].toarray().reshape(*batch.shape, class_count)
            predictions = _predict_held_out_groups(features[batch] * scales, coefficients, targets)
            scores[rows[batch]] = predictions
            squared_error += float(np.square(predictions - targets).sum())
        return squared_error

    group_ids = np.unique(groups[rows])
    validation_count = 1 + len(group_ids) * MAX_VALIDATION_ROW_COUNT // len(rows)
    is_validated = np.isin(groups[rows], group_ids[get_fixed_permutation(len(group_ids))[:validation_count]])
    penalty = min(PENALTIES, key=partial(write_scores, np.flatnonzero(is_validated)))
    write_scores(np.arange(len(rows)), penalty)
    return scores
