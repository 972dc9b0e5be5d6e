"""The Spearman correlation matrix of the scores, with bootstrap confidence intervals over examples."""

from collections import defaultdict
from itertools import combinations, combinations_with_replacement

import numpy as np

from deepcurl.utils.parallel import count_blas_threads, map_ordered

RESAMPLE_COUNT = 500
MAX_RESAMPLE_SIZE = 10_000
MIN_ROWS_PER_THREAD = 4000  # with fewer rows, additional threads only contend for the GIL


class RankedColumns:
    """Columns without NaN, sorted once so that each bootstrap resample is ranked by counting."""

    def __init__(self, columns: list[np.ndarray]) -> None:
        self.dense_ranks = [np.unique(column, return_inverse=True)[1] for column in columns]

    def compute_spearman_matrix(self, row_counts: np.ndarray) -> np.ndarray:
        """Return the Spearman matrix (K, K) of the sample that repeats each row `row_counts` (N,) times."""
        rows = np.flatnonzero(row_counts)
        weights = row_counts[rows].astype(np.float64)
        centered_ranks = np.empty((len(self.dense_ranks), len(rows)))
        for index, column_ranks in enumerate(self.dense_ranks):
            dense_ranks = column_ranks[rows]
            tie_counts = np.bincount(dense_ranks, weights)
            centered_ranks[index] = (np.cumsum(tie_counts) - (tie_counts + weights.sum()) / 2)[dense_ranks]
        centered_ranks *= np.sqrt(weights)
        products = centered_ranks @ centered_ranks.T
        norms = np.sqrt(np.diag(products))
        norms[norms == 0] = np.nan
        return np.asarray(np.clip(products / norms / norms[:, None], -1, 1))


def _bootstrap_spearman_matrix(columns: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Return the Spearman matrix of K `columns` and its lower and upper 95% limits, stacked as (3, K, K).

    Above `MAX_RESAMPLE_SIZE` rows, a subsample of that size is resampled, and its deviations are scaled by the square
    root of its fraction of the rows.
    """
    row_count = len(columns[0])
    ranked = RankedColumns(columns)
    estimate = sample_estimate = ranked.compute_spearman_matrix(np.ones(row_count))
    sample_size = min(row_count, MAX_RESAMPLE_SIZE)
    if sample_size < row_count:
        sample_rows = rng.choice(row_count, sample_size, replace=False)
        ranked = RankedColumns([column[sample_rows] for column in columns])
        sample_estimate = ranked.compute_spearman_matrix(np.ones(sample_size))
    resamples = (
        np.bincount(rng.integers(sample_size, size=sample_size), minlength=sample_size) for _ in range(RESAMPLE_COUNT)
    )
    thread_count = min(count_blas_threads(), 1 + sample_size // MIN_ROWS_PER_THREAD)
    matrices = np.array(list(map_ordered(ranked.compute_spearman_matrix, resamples, thread_count)))
    limits = np.full((2, *estimate.shape), np.nan)
    is_defined = np.isfinite(matrices).any(0)
    limits[:, is_defined] = np.nanquantile(matrices[:, is_defined], [0.025, 0.975], axis=0)
    deviations = (limits - sample_estimate) * np.sqrt(sample_size / row_count)
    return np.stack([estimate, *np.clip(estimate + deviations, -1, 1)])


def compute_correlations(hardness: dict[str, np.ndarray], rng: np.random.Generator) -> list[dict[str, object]]:
    """Return a row for each pair of scores in `hardness`, whose values (N,) are oriented so that higher is harder.

    A row has `score_a`, `score_b`, `spearman` and its 95% limits `low` and `high`, on the `n` examples for which
    neither score is NaN. The statistics of a constant score are NaN.
    """
    names_by_nan_mask = defaultdict(list)
    for name, values in hardness.items():
        names_by_nan_mask[np.isnan(values).tobytes()].append(name)
    results = {}
    for first_names, second_names in combinations_with_replacement(names_by_nan_mask.values(), 2):
        names = first_names if first_names is second_names else first_names + second_names
        has_both = ~(np.isnan(hardness[first_names[0]]) | np.isnan(hardness[second_names[0]]))
        row_count = int(has_both.sum())
        matrices = np.full((3, len(names), len(names)), np.nan)
        if row_count > 2 and len(names) > 1:
            matrices = _bootstrap_spearman_matrix([hardness[name][has_both] for name in names], rng)
        for score_a in first_names:
            for score_b in second_names:
                spearman, low, high = matrices[:, names.index(score_a), names.index(score_b)]
                statistics = {"spearman": spearman, "low": low, "high": high, "n": row_count}
                results[score_a, score_b] = results[score_b, score_a] = statistics
    return [
        {"score_a": score_a, "score_b": score_b, **results[score_a, score_b]}
        for score_a, score_b in combinations(hardness, 2)
    ]
