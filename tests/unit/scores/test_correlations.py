import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from deepcurl.scores import correlations
from deepcurl.scores.correlations import RankedColumns, compute_correlations
from deepcurl.utils.ranking import compute_spearman

SCORE_VALUES = st.sampled_from([0, 1, 2, 3.5, 7, np.nan])


def compute_scipy_spearman(first, second):
    has_both = ~np.isnan(first + second)
    is_non_constant = len(set(first[has_both])) > 1 and len(set(second[has_both])) > 1
    return stats.spearmanr(first[has_both], second[has_both]).statistic if is_non_constant else np.nan


@given(st.lists(st.tuples(SCORE_VALUES, SCORE_VALUES), min_size=1, max_size=25))
def test_spearman_matches_scipy_with_ties_missing_values_and_constants(rows):
    first, second = np.array(rows, float).T
    assert compute_spearman(first, second) == pytest.approx(compute_scipy_spearman(first, second), nan_ok=True)


def test_each_pair_of_the_matrix_matches_scipy_on_the_rows_that_have_both():
    rng = np.random.default_rng(0)
    base = rng.normal(size=80)
    columns = {
        "complete": base,
        "missing": np.where(np.arange(80) < 20, np.nan, rng.normal(size=80) - base),
        "ties": np.round(base + rng.normal(size=80)),
        "other missing": np.where(np.arange(80) % 3, base**2, np.nan),
        "constant": np.ones(80),
        "empty": np.full(80, np.nan),
    }
    rows = compute_correlations(columns, rng)
    assert len(rows) == 15
    for row in rows:
        first, second = columns[row["score_a"]], columns[row["score_b"]]
        assert row["n"] == np.isfinite(first + second).sum()
        assert row["spearman"] == pytest.approx(compute_scipy_spearman(first, second), nan_ok=True)
        assert row["low"] < row["spearman"] < row["high"] or np.isnan([row["low"], row["spearman"], row["high"]]).all()


def test_a_resample_by_counts_is_ranked_like_its_repeated_rows():
    rng = np.random.default_rng(0)
    columns, weights = rng.integers(6, size=(3, 40)), rng.integers(4, size=40)
    expected = stats.spearmanr(columns.repeat(weights, 1), axis=1).statistic
    np.testing.assert_allclose(RankedColumns(list(columns)).compute_spearman_matrix(weights), expected)


@pytest.mark.parametrize("max_resample_size", [10_000, 900], ids=["whole", "sampled"])
def test_interval_matches_the_scipy_bootstrap(monkeypatch, max_resample_size):
    monkeypatch.setattr(correlations, "MAX_RESAMPLE_SIZE", max_resample_size)
    rng = np.random.default_rng(0)
    first = rng.normal(size=3600)
    second = np.round(first + 1.5 * rng.normal(size=3600))
    (row,) = compute_correlations({"a": first, "b": second}, rng)
    expected = stats.bootstrap(
        (first, second),
        lambda a, b: stats.spearmanr(a, b)[0],
        paired=True,
        n_resamples=500,
        method="percentile",
        random_state=0,
    )
    assert row["spearman"] == pytest.approx(compute_scipy_spearman(first, second))
    assert [row["low"], row["high"]] == pytest.approx(list(expected.confidence_interval), abs=0.006)  # width 0.05
