"""The paired t-test of a curriculum, the non-inferiority test of a subset, and the test of cleaned labels."""

import numpy as np
import pytest
from scipy import stats

from deepcurl.curricula.significance import (
    NO_WORSE,
    NOT_SHOWN,
    WORSE,
    adjust_p_values,
    compare_on_test_set,
    compare_subsets_to_full_data,
    compare_to_baseline,
)


def build_results(is_correct):
    """Return a result for each row of `is_correct` (runs, test examples)."""
    return [
        {"test_accuracy": run.mean(), "right": np.packbits(run).tobytes().hex()} for run in np.array(is_correct, bool)
    ]


def test_a_contrast_matches_the_paired_t_test_of_scipy():
    higher, lower = np.array([0.8, 0.85, 0.78, 0.9]), np.array([0.75, 0.81, 0.72, 0.86])
    better, worse = compare_to_baseline([(higher, lower), (lower, higher)], 1e-4)
    expected = stats.ttest_rel(higher, lower)
    assert [better.low, better.high, better.p] == pytest.approx([*expected.confidence_interval(), expected.pvalue])
    assert (better.verdict, worse.verdict, better.p_holm) == ("better", "worse", pytest.approx(2 * expected.pvalue))


def test_the_holm_correction_matches_a_hand_calculation():
    assert adjust_p_values(np.array([0.04, 0.01, 0.6, 0.03, 0.7])) == pytest.approx([0.12, 0.05, 1, 0.12, 1])


def test_a_gain_of_one_test_example_on_three_seeds_is_not_significant():
    (contrast,) = compare_to_baseline([(np.full(3, 0.51), np.full(3, 0.5))], 0.01)
    assert contrast.verdict == "no detectable difference" and contrast.low < 0


def test_non_inferiority_without_test_set_variance_is_a_one_sided_paired_t_test():
    full_results, correct_counts = build_results(np.ones((4, 10_000))), [9990, 9950, 9970, 9900]
    # No two seeds misclassify the same example.
    is_correct = [(np.arange(10_000) + 2500 * seed) % 10_000 < count for seed, count in enumerate(correct_counts)]
    (contrast,) = compare_subsets_to_full_data([build_results(is_correct)], full_results, 10_000, 0.01)
    gains = np.array(correct_counts) / 10_000 - 1
    assert contrast.p == pytest.approx(stats.ttest_1samp(gains, -0.01, alternative="greater").pvalue)
    assert (contrast.low, contrast.high) == pytest.approx(stats.ttest_1samp(gains, 0).confidence_interval())


def test_without_seed_variance_the_test_examples_determine_the_interval():
    subset_correct, full_correct = np.arange(500) >= 30, np.arange(500) < 470  # equal accuracies, 60 disagreements
    subset_results, full_results = build_results([subset_correct] * 3), build_results([full_correct] * 3)
    (contrast,) = compare_subsets_to_full_data([subset_results], full_results, 500, 0.01)
    expected = stats.ttest_rel(subset_correct * 1.0, full_correct * 1.0).confidence_interval()
    assert (contrast.low, contrast.high) == pytest.approx(expected, rel=0.01)
    assert contrast.gain == 0 and contrast.verdict == NOT_SHOWN  # a gain of 0 alone does not show non-inferiority


def test_each_subset_is_tested_with_the_holm_correction():
    full_results = build_results([np.arange(10_000) < 9000] * 3)
    subset_results = [build_results([np.arange(10_000) < count] * 3) for count in (8000, 8900, 8990, 9100)]
    contrasts = compare_subsets_to_full_data(subset_results, full_results, 10_000, 0.01)
    assert [contrast.verdict for contrast in contrasts] == [WORSE, NOT_SHOWN, NO_WORSE, NO_WORSE]
    assert contrasts[1].p == pytest.approx(0.5) and contrasts[1].p_holm == pytest.approx(1)
    (two_seed_contrast,) = compare_subsets_to_full_data([subset_results[3][:2]], full_results[:2], 10_000, 0.01)
    assert two_seed_contrast.verdict == "no verdict: fewer than three seeds"


def test_a_subset_that_loses_exactly_the_margin_passes_at_the_nominal_rate():
    rng, pass_count = np.random.default_rng(0), 0
    for _ in range(400):
        difficulty, subset_effect = rng.random(1000), rng.normal(0, 0.05, 1000)
        full_results, subset_results = (
            build_results(
                (difficulty + effect + rng.normal(0, 0.05, (3, 1000))) % 1 < accuracy + rng.normal(0, 0.003, (3, 1))
            )
            for effect, accuracy in ((0, 0.8), (subset_effect, 0.79))
        )
        pass_count += compare_subsets_to_full_data([subset_results], full_results, 1000, 0.01)[0].verdict == NO_WORSE
    assert 2 <= pass_count <= stats.binom.ppf(0.99, 400, 0.025)


def test_results_without_per_example_outcomes_are_treated_as_independent():
    results = [{"test_accuracy": 0.9}] * 3
    assert compare_subsets_to_full_data([results], results, 1800, 0.01)[0].high == pytest.approx(1.96 * 0.01, rel=0.01)


def compare_deterministic_students(win_count, loss_count, test_count, groups=None):
    """Compare students that are the same for three seeds, and differ on `win_count + loss_count` examples."""
    rows = np.arange(test_count)
    is_correct, baseline = rows < test_count - loss_count, rows >= win_count
    groups = rows if groups is None else groups
    return compare_on_test_set([np.tile(is_correct, (3, 1)) * 1.0], np.tile(baseline, (3, 1)) * 1.0, groups)[0]


def test_without_seed_variance_the_interval_is_that_of_the_paired_examples():
    contrast = compare_deterministic_students(150, 100, 2000)
    expected = stats.ttest_1samp(np.repeat([1, -1, 0], [150, 100, 1750]), 0).confidence_interval()
    assert (contrast.low, contrast.high) == pytest.approx(tuple(expected), abs=1e-4) and contrast.verdict == "better"


@pytest.mark.parametrize("win_count", range(1, 9))
def test_a_few_wins_are_significant_only_if_the_exact_sign_test_agrees(win_count):
    is_significant = stats.binomtest(win_count, win_count).pvalue < 0.05
    contrast = compare_deterministic_students(win_count, 0, 1000)
    assert (contrast.low > 0) == (contrast.p < 0.05) == is_significant


def test_copies_of_test_examples_in_one_group_do_not_narrow_the_interval():
    single, copied = (
        compare_deterministic_students(20 * copies, 10 * copies, 200 * copies, np.arange(200 * copies) // copies)
        for copies in (1, 5)
    )
    assert copied.test_set_se == pytest.approx(single.test_set_se)


@pytest.mark.parametrize(("seed_std", "example_std"), [(0.02, 0.0), (0.0, 0.1), (0.01, 0.1)])
def test_the_interval_covers_the_true_gain_under_seed_and_test_set_variance(seed_std, example_std):
    rng, miss_count = np.random.default_rng(1), 0
    for _ in range(300):
        difficulty = rng.random(500)
        cleaned, baseline = (
            1.0 * ((difficulty + effect + rng.normal(0, 0.02, (3, 500))) % 1 < rng.normal(accuracy, seed_std, (3, 1)))
            for effect, accuracy in ((rng.normal(0, example_std, 500), 0.82), (0, 0.8))
        )
        (contrast,) = compare_on_test_set([cleaned], baseline, np.arange(500))
        miss_count += not contrast.low <= 0.02 <= contrast.high
    assert 1 <= miss_count <= stats.binom.ppf(0.9, 300, 0.05)
