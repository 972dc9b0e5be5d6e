from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from deepcurl.analysis.score_agreement import compare_scores, compute_overlap


def test_statistics_match_scipy_on_the_rows_that_both_studies_scored():
    rng = np.random.default_rng(0)
    first = rng.normal(size=302)
    second = first + rng.normal(size=302)
    first[0] = second[1] = np.nan
    (row,) = compare_scores({"loss": first, "aum": first}, {"loss": second}).to_dict("records")
    first, second = first[2:], second[2:]
    assert (row["score"], row["n"], row["hardest_count"]) == ("loss", 300, 30)
    assert row["spearman"] == pytest.approx(stats.spearmanr(first, second)[0])
    interval = stats.bootstrap(
        (first, second),
        lambda a, b: stats.spearmanr(a, b)[0],
        paired=True,
        method="percentile",
        n_resamples=300,
        rng=rng,
    ).confidence_interval
    assert (row["low"], row["high"]) == pytest.approx(tuple(interval), abs=0.02)
    assert row["hardest_overlap"] == len(set(first.argsort()[-30:]) & set(second.argsort()[-30:])) / 30
    assert row["chance_overlap"] == pytest.approx(0.1)


def test_constant_and_missing_scores_have_null_statistics():
    values = np.arange(20.0)
    table = compare_scores({"flat": np.ones(20), "empty": np.full(20, np.nan)}, {"flat": values, "empty": values})
    assert table["n"].tolist() == [20, 0]
    assert table[["spearman", "low", "high", "hardest_overlap", "chance_overlap"]].isna().all(axis=None)


def test_ties_at_the_cutoff_count_in_equal_parts():
    tied = np.array([3.0, 2, 2, 2, 0, 0])  # memberships in the top 2: 1, 1/3, 1/3, 1/3, 0, 0
    assert compute_overlap(tied, np.array([9.0, 8, 1, 2, 3, 4]), 2)[0] == pytest.approx((1 + 1 / 3) / 2)
    assert compute_overlap(tied, tied, 2)[0] == pytest.approx(1)


@pytest.mark.parametrize("seed", range(3))
def test_chance_overlap_is_the_mean_over_all_permutations(seed):
    first, second = np.random.default_rng(seed).integers(3, size=(2, 5)).astype(float)
    overlaps = [compute_overlap(first, np.array(order), 2)[0] for order in permutations(second)]
    assert compute_overlap(first, second, 2)[1] == pytest.approx(np.mean(overlaps))
