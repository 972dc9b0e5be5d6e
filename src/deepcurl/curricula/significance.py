"""Significance tests on the final runs, paired by seed and with Holm's correction.

A curriculum is compared with its baseline by a two-sided t-test. A subset is compared with the full data by a
non-inferiority test, which must show that it loses less accuracy than a margin. A cleaned dataset is compared with the
original by a two-sided test that is also paired by test example.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from deepcurl.curricula.design import Result

SIGNIFICANCE_LEVEL = 0.05
MIN_SEED_COUNT = 3
PSEUDO_OBSERVATION_COUNT = 2
"""One win and one loss are added to a test set's variance, which a few discordant examples would underestimate."""
P_VALUE_GRID = np.geomspace(1, 1e-12, 1000)

# Values of the column `verdict`.
NO_DIFFERENCE, BETTER, WORSE = "no detectable difference", "better", "worse"
NO_WORSE, NOT_SHOWN = "no worse", "not shown to be no worse"


@dataclass
class Contrast:
    """An arm's test accuracy minus its baseline's. `low` and `high` are a 95% interval without Holm's correction."""

    gain: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p: float = np.nan
    p_holm: float = np.nan
    verdict: str = NO_DIFFERENCE


@dataclass
class PairedContrast(Contrast):
    """A contrast with the two components of its standard error."""

    seed_se: float = np.nan
    test_set_se: float = np.nan


def get_test_accuracies(results: list[Result]) -> np.ndarray:
    """Return each run's test accuracy, with NaN for a diverged run."""
    return np.array([result["test_accuracy"] for result in results], float)


def compute_t_interval(values: np.ndarray, resolution: float) -> tuple[float, float, float]:
    """Return the bounds of the 95% t interval for the mean of `values`, and the two-sided p-value for a mean of 0.

    The standard deviation is at least `resolution`, the accuracy of one test example, since accuracies are discrete
    and a few seeds can tie by chance.
    """
    degrees_of_freedom = len(values) - 1
    standard_error = max(float(values.std(ddof=1)), resolution) / np.sqrt(len(values))
    mean = float(values.mean())
    half_width = float(stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2) * standard_error)
    return mean - half_width, mean + half_width, float(2 * stdtr(degrees_of_freedom, -abs(mean) / standard_error))


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Return `p_values` with Holm's correction (Holm 1979), in the same order."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1)))
    return adjusted


def _apply_holm_correction(contrasts: Sequence[Contrast]) -> list[Contrast]:
    """Set `p_holm` in the contrasts that have a p-value, and return those."""
    tested_contrasts = [contrast for contrast in contrasts if not np.isnan(contrast.p)]
    adjusted_p_values = adjust_p_values(np.array([contrast.p for contrast in tested_contrasts]))
    for contrast, p_value in zip(tested_contrasts, adjusted_p_values, strict=True):
        contrast.p_holm = float(p_value)
    return tested_contrasts


def _set_two_sided_verdicts(contrasts: Sequence[Contrast]) -> None:
    for contrast in _apply_holm_correction(contrasts):
        if contrast.p_holm < SIGNIFICANCE_LEVEL:
            contrast.verdict = BETTER if contrast.gain > 0 else WORSE


def _get_untestable_verdict(gains: np.ndarray) -> str | None:
    """Return the `verdict` that says why the per-seed `gains` cannot be tested, or None if they can."""
    if np.isnan(gains).any():
        return "no verdict: a final run diverged"
    return "no verdict: fewer than three seeds" if len(gains) < MIN_SEED_COUNT else None


def compare_to_baseline(accuracy_pairs: list[tuple[np.ndarray, np.ndarray]], resolution: float) -> list[Contrast]:
    """Return a paired t-test for each pair of an arm's and its baseline's accuracies, corrected across all pairs.

    Both arrays are (seeds,), with NaN for a diverged run. `resolution` is 1 / the number of test examples.
    """
    contrasts = []
    for accuracies, baseline_accuracies in accuracy_pairs:
        gains = accuracies - baseline_accuracies
        if verdict := _get_untestable_verdict(gains):
            contrasts.append(Contrast(float(gains.mean()), verdict=verdict))
        else:
            contrasts.append(Contrast(float(gains.mean()), *compute_t_interval(gains, resolution)))
    _set_two_sided_verdicts(contrasts)
    return contrasts


def _unpack_correctness(results: list[Result], test_count: int) -> np.ndarray:
    """Return (runs, `test_count`) floats: 1 where a run classified a test example correctly, otherwise 0."""
    packed_bits = [np.frombuffer(bytes.fromhex(result["right"]), np.uint8) for result in results]
    return np.array([np.unpackbits(bits, count=test_count) for bits in packed_bits], float)


def _estimate_test_set_variance(example_gains: np.ndarray, groups: np.ndarray | None = None) -> float:
    """Return the variance of the mean of `example_gains` (seeds, M) that is due to sampling the test set.

    It is the column component of a two-way ANOVA. With `groups` (M,), numbered from 0, a group is the sampling unit.
    """
    deviations = example_gains - example_gains.mean(1, keepdims=True)
    if groups is not None:
        deviations = np.array([np.bincount(groups, row) for row in deviations]) * (groups.max() + 1) / len(groups)
    seed_count, unit_count = deviations.shape
    degrees_of_freedom, unit_means = max(1, unit_count - 1), deviations.mean(0)
    residual_variance = ((deviations - unit_means) ** 2).sum() / ((seed_count - 1) * degrees_of_freedom)
    unit_variance = (unit_means**2).sum() / degrees_of_freedom - residual_variance / seed_count
    return float(max(0, unit_variance) / unit_count)


def _test_non_inferiority(
    results: list[Result], baseline_results: list[Result], test_count: int, margin: float
) -> Contrast:
    """Test with the variance of both the seeds and the test set.

    A head barely varies across seeds, so with seed variance alone a few test examples could decide the result.
    Results without per-example outcomes are treated as having independent errors, which overestimates the variance.
    """
    accuracies, baseline_accuracies = get_test_accuracies(results), get_test_accuracies(baseline_results)
    gains = accuracies - baseline_accuracies
    if verdict := _get_untestable_verdict(gains):
        return Contrast(float(gains.mean()), verdict=verdict)
    if all("right" in result for result in results + baseline_results):
        example_gains = _unpack_correctness(results, test_count) - _unpack_correctness(baseline_results, test_count)
        test_set_variance = _estimate_test_set_variance(example_gains)
    else:
        test_set_variance = sum(mean * (1 - mean) for mean in (accuracies.mean(), baseline_accuracies.mean()))
        test_set_variance /= test_count
    seed_variance = max(gains.var(ddof=1), test_count**-2) / len(gains)
    variance = seed_variance + test_set_variance
    degrees_of_freedom = variance**2 / (  # Welch–Satterthwaite
        seed_variance**2 / (len(gains) - 1) + test_set_variance**2 / max(1, test_count - 1)
    )
    mean, standard_error = float(gains.mean()), float(np.sqrt(variance))
    half_width = float(stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2)) * standard_error
    p_value = float(stdtr(degrees_of_freedom, -(mean + margin) / standard_error))
    return Contrast(mean, mean - half_width, mean + half_width, p_value)


def compare_subsets_to_full_data(
    subset_results: list[list[Result]], full_results: list[Result], test_count: int, margin: float
) -> list[Contrast]:
    """Return a non-inferiority test of each subset's runs against `full_results`, corrected across the subsets.

    `p` is one-sided, for the null hypothesis gain ≤ −`margin`. `test_count` is the number of test examples.
    """
    contrasts = [_test_non_inferiority(results, full_results, test_count, margin) for results in subset_results]
    for contrast in _apply_holm_correction(contrasts):
        if contrast.p_holm < SIGNIFICANCE_LEVEL / 2:
            contrast.verdict = NO_WORSE
        else:
            contrast.verdict = WORSE if contrast.high < -margin else NOT_SHOWN
    return contrasts


def _test_example_gains(example_gains: np.ndarray, groups: np.ndarray) -> PairedContrast:
    """Test the mean of `example_gains` (seeds, M), giving each variance component its own t quantile.

    With three seeds, pooled degrees of freedom would be too high whenever the seeds happen to agree.
    """
    gains, seed_count = example_gains.mean(1), len(example_gains)
    mean, group_count = float(gains.mean()), int(groups.max()) + 1
    if verdict := _get_untestable_verdict(gains):
        return PairedContrast(mean, verdict=verdict)
    seed_se = float(gains.std(ddof=1)) / seed_count**0.5
    test_set_se = (
        _estimate_test_set_variance(example_gains, groups) + PSEUDO_OBSERVATION_COUNT / group_count**2
    ) ** 0.5
    degrees_of_freedom = np.array([seed_count - 1, max(1, group_count - 1)])

    def compute_half_widths(levels: np.ndarray) -> np.ndarray:
        quantiles = stdtrit(degrees_of_freedom, levels[:, None] / 2)
        return np.asarray(np.linalg.norm(quantiles * [seed_se, test_set_se], axis=1))

    half_width = float(compute_half_widths(np.array([SIGNIFICANCE_LEVEL]))[0])
    # The p-value is the level at which the interval reaches 0.
    p_value = float(np.interp(abs(mean), compute_half_widths(P_VALUE_GRID), P_VALUE_GRID))
    low, high = max(-1.0, mean - half_width), min(1.0, mean + half_width)
    return PairedContrast(mean, low, high, p_value, seed_se=seed_se, test_set_se=test_set_se)


def compare_on_test_set(
    correctness: list[np.ndarray], baseline_correctness: np.ndarray, groups: np.ndarray
) -> list[PairedContrast]:
    """Return a two-sided test of each of `correctness` against the baseline, corrected across all of them.

    Each array is (seeds, M): 1 where a run classified a test example correctly, otherwise 0, and NaN for a diverged
    run. Test examples with the same value in `groups` (M,) are not treated as independent. The variance includes both
    the seeds and the sampling of the test set.
    """
    group_indices = np.unique(groups, return_inverse=True)[1]
    contrasts = [_test_example_gains(values - baseline_correctness, group_indices) for values in correctness]
    _set_two_sided_verdicts(contrasts)
    return contrasts
