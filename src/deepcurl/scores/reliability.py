"""Split-half reliability: the expected correlation of a score with an independent repeat of itself."""

import math

import numpy as np

from deepcurl.utils.ranking import compute_spearman

TARGET_RELIABILITY = 0.9


def apply_spearman_brown(correlation: float, length_factor: float) -> float:
    """Return the reliability of `length_factor` times as many observers. NaN unless `correlation` is positive."""
    return length_factor * correlation / (1 + (length_factor - 1) * correlation) if correlation > 0 else np.nan


def estimate_reliability(
    first_half: np.ndarray, second_half: np.ndarray, half_count: float, total_count: float, increment: int = 1
) -> dict[str, float]:
    """Estimate a score's reliability from its values (N,) under two disjoint sets of `half_count` observers.

    Return their Spearman correlation as `split_half`, the `reliability` of `total_count` observers, and as
    `needed_for_0.9` the smallest multiple of `increment` observers that reaches `TARGET_RELIABILITY`.
    """
    split_half = compute_spearman(first_half, second_half)
    required_count = np.nan
    if split_half > 0:
        length_factor = TARGET_RELIABILITY * (1 - split_half) / ((1 - TARGET_RELIABILITY) * split_half)
        required_count = increment * max(1, math.ceil(length_factor * half_count / increment - 1e-9))
    return {
        "split_half": split_half,
        "reliability": apply_spearman_brown(split_half, total_count / half_count),
        "needed_for_0.9": required_count,
    }


def split_votes(counts: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Split each row of the vote `counts` (N, C) into two halves (N, C), by sampling without replacement."""
    first_half = np.zeros_like(counts)
    remaining_votes = counts.sum(1)
    remaining_draws = remaining_votes // 2
    for label, class_votes in enumerate(counts.T):
        remaining_votes = remaining_votes - class_votes
        first_half[:, label] = rng.hypergeometric(class_votes, remaining_votes, remaining_draws)
        remaining_draws = remaining_draws - first_half[:, label]
    return first_half, counts - first_half
