"""The settings `limit` and `label_noise`. Both depend on the row order and the seed, not on ids or class names."""

import numpy as np

from deepcurl.utils.hashing import create_rng


def draw_stratified_sample(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return `count` ascending row indices, stratified by the class indices `labels` (N,).

    Each class's count is within one example of proportional.
    """
    shuffled_rows = create_rng(seed, "limit").permutation(len(labels))
    rows_by_class = shuffled_rows[np.argsort(labels[shuffled_rows], kind="stable")]
    return np.sort(rows_by_class[(2 * np.arange(count) + 1) * len(labels) // (2 * count)])


def add_label_noise(labels: np.ndarray, class_count: int, fraction: float, seed: int) -> np.ndarray:
    """Return a copy of `labels` (N,), in [0, class_count), with exactly round(fraction · N) of them flipped.

    A flipped label is uniform over the other classes.
    """
    rng = create_rng(seed, "label_noise")
    flipped_rows = rng.permutation(len(labels))[: round(fraction * len(labels))]
    noisy_labels = labels.copy()
    noisy_labels[flipped_rows] = (labels[flipped_rows] + rng.integers(1, class_count, len(flipped_rows))) % class_count
    return noisy_labels
