import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from deepcurl.scores.reliability import estimate_reliability, split_votes


def test_reliability_and_required_member_count_follow_spearman_brown():
    estimates = estimate_reliability(
        np.array([1.0, 2, 3, 4]), np.array([2.0, 1, 4, 3]), half_count=5, total_count=10, increment=5
    )
    # 2 × 0.6 / 1.6; and six halves give 3.6 / 4
    assert estimates == pytest.approx({"split_half": 0.6, "reliability": 0.75, "needed_for_0.9": 30})


def test_required_member_count_reaches_the_target_in_a_simulation():
    rng = np.random.default_rng(0)
    true_scores = rng.normal(size=20_000)

    def simulate_ensemble(member_count):
        return true_scores + 2 * rng.normal(size=len(true_scores)) / np.sqrt(member_count)

    required_count = estimate_reliability(simulate_ensemble(5), simulate_ensemble(5), 5, 10)["needed_for_0.9"]
    assert stats.spearmanr(
        simulate_ensemble(required_count), simulate_ensemble(required_count)
    ).statistic == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("second", [[4.0, 3, 2, 1], [1.0, 1, 1, 1]])
def test_halves_that_disagree_or_are_constant_have_no_reliability(second):
    estimates = estimate_reliability(np.array([1.0, 2, 3, 4]), np.array(second), 5, 10)
    assert np.isnan([estimates["reliability"], estimates["needed_for_0.9"]]).all()


@given(st.lists(st.lists(st.integers(0, 9), min_size=3, max_size=3), min_size=1, max_size=8))
def test_every_vote_goes_to_exactly_one_of_two_equal_halves(rows):
    counts = np.array(rows, np.int32)
    first, second = split_votes(counts, np.random.default_rng(0))
    assert (first >= 0).all() and (second >= 0).all() and (first + second == counts).all()
    assert (first.sum(1) == counts.sum(1) // 2).all()


def test_votes_are_sampled_without_replacement():
    first, _ = split_votes(np.tile([10, 6, 4], (20_000, 1)), np.random.default_rng(0))
    expected = stats.multivariate_hypergeom([10, 6, 4], 10)
    np.testing.assert_allclose([first.mean(0), first.var(0)], [expected.mean(), expected.var()], rtol=0.04)
