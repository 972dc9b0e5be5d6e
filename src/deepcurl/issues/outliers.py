"""Detect outliers: examples that are far from their neighbors and from every class.

Embeddings are not standardized here. Standardization amplifies the features that are nearly constant in the dataset,
so an unrelated image would resemble every unusual one.
"""

import numpy as np

from deepcurl.issues.duplicates import MAX_EXACT_SEARCH_ROWS
from deepcurl.probes.embeddings import iterate_normalized_chunks, l2_normalize
from deepcurl.probes.knn.neighbors import find_nearest_neighbors

MIN_SKIPPED_NEIGHBORS, MAX_SKIPPED_NEIGHBORS, ROWS_PER_SKIPPED_NEIGHBOR = 2, 10, 25
MIN_SIMILARITY = 0.01
MIN_REFERENCE_COUNT = 30  # with fewer reference rows, every score is NaN
MIN_CLASS_SIZE = 5
MAX_Z_SCORE = 2.8
CLIPPING_Z_SCORE = 5
MIN_SCALE = 0.1  # so that in uniform data, such as scans, a slightly unusual example is no outlier
NORMAL_QUANTILE_90, NORMAL_MEDIAN_DEVIATION = 1.2816, 0.6745


def _compute_neighbor_similarity(vectors: np.ndarray, reference_rows: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The nearest neighbors are skipped, so that the members of a small cluster of outliers do not hide each other."""
    skipped_count = len(reference_rows) // ROWS_PER_SKIPPED_NEIGHBOR
    skipped_count = min(max(skipped_count, MIN_SKIPPED_NEIGHBORS), MAX_SKIPPED_NEIGHBORS)
    graph = find_nearest_neighbors(vectors, reference_rows, 2 * skipped_count, MAX_EXACT_SEARCH_ROWS, rows)
    similarities = graph.similarities[:, graph.similarities.shape[1] // 2 :]
    return np.asarray(np.where(np.isfinite(similarities), similarities, 0).mean(1))


def _compute_class_similarity(
    vectors: np.ndarray, labels: np.ndarray, reference_rows: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the cosine of each of `rows` to the nearest class mean. A row is left out of its own class's mean."""
    sums = np.zeros((labels[reference_rows].max() + 1, vectors.shape[1]), np.float32)
    for label in np.unique(labels[reference_rows]):
        for chunk in iterate_normalized_chunks(vectors, reference_rows[labels[reference_rows] == label]):
            sums[label] += chunk.sum(0)
    similarities, is_reference = [], np.isin(rows, reference_rows)
    for indices in np.array_split(np.arange(len(rows)), 1 + len(rows) * max(sums.shape) // 2**22):
        products = l2_normalize(vectors[rows[indices]]) @ sums.T
        squared_norms = np.tile(np.square(sums).sum(1), (len(indices), 1))
        own_entries = np.flatnonzero(is_reference[indices]), labels[rows[indices[is_reference[indices]]]]
        squared_norms[own_entries] += 1 - 2 * products[own_entries]
        products[own_entries] -= 1
        similarities.append((products / np.sqrt(np.maximum(squared_norms, 1e-2))).max(1))
    return np.concatenate(similarities)


def compute_outlier_distances(
    embeddings: list[np.ndarray], labels: np.ndarray, reference_rows: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the distance (R,) of the ascending `rows` from the data in `reference_rows`, which have `labels`.

    It is the mean of -log(cosine) to the neighbors and to the nearest class mean, in each of the raw `embeddings`.
    """
    similarities = [
        similarity
        for vectors in embeddings
        for similarity in (
            _compute_neighbor_similarity(vectors, reference_rows, rows),
            _compute_class_similarity(vectors, labels, reference_rows, rows),
        )
    ]
    return np.asarray(-np.log(np.maximum(similarities, MIN_SIMILARITY)).mean(0), np.float32)


def compute_outlier_scores(distances: np.ndarray, labels: np.ndarray, reference_mask: np.ndarray) -> np.ndarray:
    """Scale `distances` (N,) to be 0 for a typical row of `reference_mask` (N,), and above 1 for an outlier.

    A class that is more distant as a whole, such as a small or diverse one, is measured from its own median.
    """
    if reference_mask.sum() < MIN_REFERENCE_COUNT:
        return np.full(len(labels), np.nan, np.float32)
    median = np.median(distances[reference_mask])
    excess = distances - median
    for label in np.flatnonzero(np.bincount(labels[reference_mask]) >= MIN_CLASS_SIZE):
        in_class = labels == label
        excess[in_class] -= max(0, np.median(excess[in_class & reference_mask]))
    # Clear outliers are removed first, so that even many of them do not widen the scale.
    reference = excess[reference_mask] - np.median(excess[reference_mask])
    robust_scale = max(np.median(np.abs(reference)) / NORMAL_MEDIAN_DEVIATION, MIN_SCALE)
    center, upper_decile = np.quantile(excess[reference_mask][reference < CLIPPING_Z_SCORE * robust_scale], [0.5, 0.9])
    scale = max((upper_decile - center) / NORMAL_QUANTILE_90, MIN_SCALE)
    return np.asarray((excess - center) / (MAX_Z_SCORE * scale), np.float32)
