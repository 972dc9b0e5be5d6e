import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from deepcurl.scores.aggregation import RunningMean, combine_strata, compute_difficulty


def accumulate_rows(observations):
    observations = np.array(observations, float)
    mean = RunningMean(observations.shape[1])
    for values in observations:
        mean.add_observations(np.arange(len(values)), values)
    return mean


def test_means_and_standard_errors_match_scipy_with_missing_values():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((12, 20)) < 0.3, np.nan, rng.normal(1000, 1, (12, 20)))
    np.testing.assert_allclose(accumulate_rows(values).mean, np.nanmean(values, 0), rtol=1e-6)
    np.testing.assert_allclose(accumulate_rows(values).standard_error, stats.sem(values, nan_policy="omit"), rtol=1e-5)


def test_no_observation_has_no_mean_and_one_has_no_standard_error():
    mean = accumulate_rows([[np.nan, 3, 1], [np.nan, np.nan, 3]])
    np.testing.assert_array_equal([mean.mean, mean.standard_error], [[np.nan, 3, 2], [np.nan, np.nan, 1]])


def test_equal_fractions_tie_exactly_in_any_member_order():
    is_correct = np.random.default_rng(0).permuted(np.tile(np.arange(13) < 4, (50, 1)), axis=1)
    assert len(set(accumulate_rows(is_correct.T).mean)) == 1


def test_strata_have_equal_weight_whatever_their_size():
    mean, error = combine_strata([accumulate_rows([[1], [0]]), accumulate_rows([[1], [1], [1], [0]])])
    assert mean == pytest.approx([(0.5 + 0.75) / 2])
    assert error == pytest.approx([np.hypot(0.5, 0.25) / 2])


def build_ensemble_means(margin, neighbor_margin):
    return {"margin": np.array(margin, float), "neighbour_margin": np.array(neighbor_margin, float)}


def test_difficulty_is_the_percentile_of_the_negated_standardized_margins():
    # Standardized, the four columns are (-1.22, 0, 1.22) twice, (1.41, -0.71, -0.71) and (0.71, -1.41, 0.71):
    # their sums are -0.33, -2.12 and 2.45.
    ensembles = [build_ensemble_means([1, 2, 3], [100, 200, 300]), build_ensemble_means([9, 0, 0], [1, 0, 1])]
    assert compute_difficulty(ensembles).tolist() == [0.5, 1.0, 0.0]


def test_difficulty_ignores_missing_margins_and_is_nan_without_any():
    scores = compute_difficulty(
        [
            build_ensemble_means([1, 2, np.nan, np.nan], [1, 2, np.nan, np.nan]),
            build_ensemble_means([5, 5, 5, np.nan], [5, 5, 5, np.nan]),
        ]
    )
    np.testing.assert_array_equal(scores, [1.0, 0.0, 0.5, np.nan])


@given(st.integers(0, 1000), st.floats(0.01, 100), st.floats(-50, 50))
def test_difficulty_ignores_the_scale_of_an_ensemble(seed, factor, shift):
    first, second = np.random.default_rng(seed).normal(size=(2, 2, 30))
    rescaled = compute_difficulty([build_ensemble_means(*first), build_ensemble_means(*(factor * second + shift))])
    np.testing.assert_array_equal(
        rescaled, compute_difficulty([build_ensemble_means(*first), build_ensemble_means(*second)])
    )
