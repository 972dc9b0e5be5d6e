"""Ranks and rank statistics. NaN is a missing value."""

import numpy as np


def compute_average_ranks(values: np.ndarray) -> np.ndarray:
    """Return the zero-based ranks (N,) of `values` (N,). Ties get their average rank, and NaN stays NaN."""
    has_value = ~np.isnan(values)
    _, inverse, counts = np.unique(values[has_value], return_inverse=True, return_counts=True)
    ranks = np.full(len(values), np.nan)
    ranks[has_value] = (np.cumsum(counts) - (counts + 1) / 2)[inverse]
    return ranks


def compute_spearman(first: np.ndarray, second: np.ndarray) -> float:
    """Return Spearman's correlation over the rows where both arrays have a value, or NaN if either is constant."""
    has_both = ~(np.isnan(first) | np.isnan(second))
    mean_rank = (has_both.sum() - 1) / 2
    first_ranks = compute_average_ranks(first[has_both]) - mean_rank
    second_ranks = compute_average_ranks(second[has_both]) - mean_rank
    norm_product = np.sqrt((first_ranks @ first_ranks) * (second_ranks @ second_ranks))
    return float(first_ranks @ second_ranks / norm_product) if norm_product else np.nan


def compute_auc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the ROC AUC: the probability that a positive example has a higher score than a negative one.

    Rows whose score is NaN are ignored. The result is NaN unless both positives and negatives remain.
    """
    has_value = ~np.isnan(scores)
    ranks, is_positive = compute_average_ranks(scores[has_value]), is_positive[has_value]
    positive_count = int(is_positive.sum())
    pair_count = positive_count * (len(is_positive) - positive_count)
    if not pair_count:
        return np.nan
    return float((ranks[is_positive].sum() - positive_count * (positive_count - 1) / 2) / pair_count)


def orient_scores(values: np.ndarray, high: str) -> np.ndarray:
    """Return `values` as float64 in which higher is harder. `high` is what a high value means: "hard" or "easy"."""
    return values.astype(np.float64) * (1 if high == "hard" else -1)


def sort_easiest_first(difficulty: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the row indices (N,) in ascending order of `difficulty`, with NaN last.

    `rng` breaks ties, since sources are often sorted by class.
    """
    return np.lexsort((rng.random(len(difficulty)), difficulty))
