"""How well two studies agree on each score: its rank correlation, and the overlap of the hardest examples."""

from collections import defaultdict

import numpy as np
import pandas as pd

from deepcurl.scores.correlations import compute_correlations
from deepcurl.utils.hashing import create_rng

HARDEST_FRACTION = 0.1
AGREEMENT_COLUMNS = ["score", "spearman", "low", "high", "n", "hardest_count", "hardest_overlap", "chance_overlap"]


def compare_scores(hardness_a: dict[str, np.ndarray], hardness_b: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return a row of `AGREEMENT_COLUMNS` for each score that both have. Their rows are aligned, and higher is harder.

    Only the rows with a value in both studies count. The statistics of a constant score are NaN.
    """
    names = [name for name in hardness_a if name in hardness_b]
    names_by_mask = defaultdict(list)  # scores with the same missing rows share their bootstrap resamples
    for name in names:
        names_by_mask[(~(np.isnan(hardness_a[name]) | np.isnan(hardness_b[name]))).tobytes()].append(name)
    rows = {}
    for mask_bytes, group_names in names_by_mask.items():
        has_both = np.frombuffer(mask_bytes, bool)
        columns = {f"a:{name}": hardness_a[name][has_both] for name in group_names}
        columns |= {f"b:{name}": hardness_b[name][has_both] for name in group_names}
        correlations = compute_correlations(columns, create_rng("comparison", "bootstrap"))
        correlation_by_pair = {(row["score_a"], row["score_b"]): row for row in correlations}
        hardest_count = max(1, round(HARDEST_FRACTION * has_both.sum())) if has_both.any() else 0
        for name in group_names:
            row = rows[name] = correlation_by_pair[f"a:{name}", f"b:{name}"]
            row |= {"score": name, "hardest_count": hardest_count}
            if pd.notna(row["spearman"]):
                overlaps = compute_overlap(columns[f"a:{name}"], columns[f"b:{name}"], hardest_count)
                row["hardest_overlap"], row["chance_overlap"] = overlaps
    return pd.DataFrame([rows[name] for name in names], columns=AGREEMENT_COLUMNS)


def compute_overlap(values_a: np.ndarray, values_b: np.ndarray, count: int) -> tuple[float, float]:
    """Return the fraction that the `count` highest of each array share, and its mean over all permutations of one.

    Values that tie at the cutoff belong to the set in equal parts, so the result does not depend on the row order.
    Without such ties, the second value is `count / len(values_a)`.
    """
    weights_a, weights_b = _compute_top_weights(values_a, count), _compute_top_weights(values_b, count)
    (levels_a, counts_a), (levels_b, counts_b) = (
        np.unique(weights, return_counts=True) for weights in (weights_a, weights_b)
    )
    chance_count = counts_a @ np.minimum.outer(levels_a, levels_b) @ counts_b / len(values_a)
    return min(1.0, float(np.minimum(weights_a, weights_b).sum() / count)), float(chance_count / count)


def _compute_top_weights(values: np.ndarray, count: int) -> np.ndarray:
    """Return each value's membership in [0, 1] among the `count` highest. The sum is `count`."""
    cutoff = np.partition(values, -count)[-count]
    is_above, is_tied = values > cutoff, values == cutoff
    return np.asarray(is_above + is_tied * (count - is_above.sum()) / is_tied.sum())
