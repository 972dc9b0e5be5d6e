"""Find the transforms that change the class in a dataset: a rotated 6 is a 9, and a color may be the class itself."""

from collections import Counter

import numpy as np

from deepcurl.issues.duplicates import Pairs
from deepcurl.issues.image_comparison import RECOLORED
from deepcurl.issues.image_views import FULL_VIEW, ImageViews
from deepcurl.probes.embeddings import l2_normalize

MIN_SYSTEMATIC_PAIR_COUNT = 3
NEIGHBOR_COUNT, MIN_AGREEING_COUNT = 8, 7
MAX_ROWS_PER_CLASS = 1000

type ClassChanges = frozenset[tuple[int, int]]
"""Pairs of a transform of `ImageComparison` and a class index: the transform changes the class of its images."""


def _are_labels_supported(views: ImageViews, labels: np.ndarray, pair: np.ndarray) -> bool:
    """Return whether each of the two rows in `pair` looks like its own class, rather than like the other's."""
    rows = np.concatenate([np.flatnonzero(labels == label)[:MAX_ROWS_PER_CLASS] for label in labels[pair]])
    rows = np.concatenate([pair, np.setdiff1d(rows, pair)])
    features = l2_normalize(views.thumbnails[rows, FULL_VIEW].reshape(len(rows), -1))
    nearest_rows = rows[2:][np.argsort(-features[:2] @ features[2:].T, 1)[:, :NEIGHBOR_COUNT]]
    return bool(((labels[nearest_rows] == labels[pair, None]).sum(1) >= MIN_AGREEING_COUNT).all())


def find_class_changes(views: ImageViews, labels: np.ndarray, matches: Pairs, transforms: np.ndarray) -> ClassChanges:
    """Return which of the `transforms` (P,) of the `matches` explain their different `labels`, rather than an error.

    Recoloring always does. A flip or rotation does if it relates the same two classes in several pairs, and more often
    than it preserves them, or if both images look like their own class.
    """
    pairs = np.stack([matches.query_rows, matches.data_rows], 1)
    pairs, indices = np.unique(np.sort(pairs[transforms > 0], 1), return_index=True, axis=0)
    keys = [
        (transform, *sorted(classes))
        for transform, classes in zip(transforms[transforms > 0][indices].tolist(), labels[pairs].tolist(), strict=True)
    ]
    counts, changes = Counter(keys), set()
    for pair, (transform, first, second) in zip(pairs, keys, strict=True):
        entries = {(transform, first), (transform, second)}
        if first == second or entries <= changes:
            continue
        preserved_count = counts[transform, first, first] + counts[transform, second, second]
        is_systematic = counts[transform, first, second] >= max(MIN_SYSTEMATIC_PAIR_COUNT, preserved_count + 1)
        if transform == RECOLORED or is_systematic or _are_labels_supported(views, labels, pair):
            changes |= entries
    return frozenset(changes)
