"""Uncertainty of the estimated number of label errors: its range, and whether the models support any estimate."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from deepcurl.issues.noise_model import PAIR_OFFSET_STD, NoiseModel, Sample, fit_noise_model, fit_uniform_noise
from deepcurl.utils import metrics

MIN_KAPPA = 0.4  # the conventional upper limit of poor agreement
MIN_LOG_BAYES_FACTOR = 16.0
"""Evidence for class-pair noise at which uniform noise is rejected. Like the comparison of the sharpness values, this
is odds of about 50 to 1 on a likelihood that is tempered by 4."""
MAX_TILT = 4.0
MAX_TILT_HALVINGS = 16


def compute_design_effect(values: np.ndarray, groups: np.ndarray) -> float:
    """Return the cluster-robust variance of the mean of `values` (N,) over its variance for independent rows.

    It is at least 1, and about the group size if `values` are constant within `groups` (N,).
    """
    residuals, group_indices = values - values.mean(), np.unique(groups, return_inverse=True)[1]
    group_sums = np.bincount(group_indices, residuals)
    if len(group_sums) < 2 or not residuals.any():
        return 1.0
    return max(1.0, float(len(group_sums) * group_sums.var(ddof=1) / (len(values) * residuals.var(ddof=1))))


@dataclass(frozen=True)
class Agreement:
    """Agreement of held-out predictions with the labels."""

    observed: float  # the fraction of rows whose prediction is their label
    chance: float  # its expected value if predictions were independent of labels
    effective_size: float  # the row count over the design effect

    def is_significant(self) -> bool:
        """Return whether `observed` exceeds `chance` by more than two standard errors."""
        return bool(self.observed > self.chance + 2 * np.sqrt(self.chance * (1 - self.chance) / self.effective_size))

    def is_poor(self, error_rate: float) -> bool:
        """Return whether Cohen's kappa is under `MIN_KAPPA` of the maximum that a label `error_rate` allows."""
        return self.observed - self.chance < MIN_KAPPA * (1 - error_rate - self.chance)


def measure_agreement(predicted: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Agreement:
    """Compare the class indices `predicted` (N,) with `labels` (N,). Rows of one group may be correlated."""
    class_count, matches = max(predicted.max(), labels.max()) + 1, predicted == labels
    chance = np.bincount(predicted, minlength=class_count) @ np.bincount(labels, minlength=class_count)
    effective_size = len(labels) / compute_design_effect(matches, groups)
    return Agreement(float(matches.mean()), float(chance / len(labels) ** 2), effective_size)


@dataclass(frozen=True)
class ErrorCount:
    """The number of label errors among `row_count` undecided rows."""

    model_counts: list[float]  # the estimates of the plausible noise models, and of their average
    low: float
    high: float
    row_count: int


def estimate_error_count(probability: np.ndarray, model_counts: Collection[float]) -> ErrorCount:
    """Sum the error `probability` (N,) of the undecided rows.

    The range contains `model_counts`, the sums under each plausible noise model, with a margin for uncertain labels.
    """
    expected, variance = float(probability.sum()), float((probability * (1 - probability)).sum())
    margin = 2 * np.sqrt(max(variance, 0)) + variance / 2 + 0.03 * expected + 1
    counts = [expected, *model_counts]
    low, high = min(counts) - margin, max(counts) + margin
    return ErrorCount(counts, max(0.0, float(low)), float(min(high, len(probability))), len(probability))


def widen_to_likelihood_interval(
    estimate: ErrorCount,
    sample: Sample,
    groups: np.ndarray,
    best_model: NoiseModel,
    class_conditional_model: NoiseModel,
) -> ErrorCount:
    """Extend the range of `estimate` to the 95% likelihood-ratio interval of the number of label errors.

    `sample` has the rows that the models were fitted to, and `groups` their group indices. Each of `model_counts` gets
    the interval width of `class_conditional_model`, because under instance-dependent noise the labels alone set no
    upper limit. Unless `best_model` rejects uniform noise, the range also contains the interval of that model.
    """
    is_undecided = sample.known_classes < 0
    if not is_undecided.any():
        return estimate
    # Rao-Scott correction: correlated rows overstate a log-likelihood ratio by their design effect.
    error_probability = 1 - metrics.gather_label_values(best_model.compute_posterior(sample), sample.labels)
    is_misclassified = sample.features[0].argmax(1) != sample.labels
    design_effect = max(compute_design_effect(values, groups) for values in (error_probability, is_misclassified))
    max_drop = design_effect * stdtrit(max(1, len(np.unique(groups)) - 1), 0.975) ** 2 / 2

    scale = estimate.row_count / is_undecided.sum()  # `sample` may be a subsample
    intervals = [(sample, class_conditional_model, estimate.model_counts)]
    if uniform_model := _fit_uniform_alternative(sample, best_model, design_effect):
        # Reviewers choose the most suspicious rows, so their decisions overstate the error rate of the others.
        undecided = Sample(
            sample.features[:, is_undecided], sample.labels[is_undecided], sample.known_classes[is_undecided]
        )
        uniform_model = uniform_model if is_undecided.all() else fit_uniform_noise(undecided)
        intervals.append((undecided, uniform_model, [scale * uniform_model.count_errors(undecided)]))
    low, high = estimate.low, estimate.high
    for rows, model, counts in intervals:
        if low > 0:
            low = min(counts) - scale * _find_bound_distance(rows, model, max_drop, -1, (min(counts) - low) / scale)
        high = max(counts) + scale * _find_bound_distance(rows, model, max_drop, 1, (high - max(counts)) / scale)
    return replace(estimate, low=max(0.0, float(low)), high=float(min(high, estimate.row_count)))


def _fit_uniform_alternative(sample: Sample, model: NoiseModel, design_effect: float) -> NoiseModel | None:
    """Return the fitted uniform noise model, or None if the marginal likelihood of `model` rejects it.

    The class-pair offsets of `model` also fit a weak model's own confusions, and those of single groups. Their Occam
    factor is a Laplace approximation, with the expected number of errors of a pair as its Fisher information.
    """
    uniform, posterior = fit_uniform_noise(sample), model.compute_posterior(sample)
    pair_counts = np.array([posterior[sample.labels == label, true_class].sum() for true_class, label in model.pairs.T])
    occam_penalty = np.log1p(PAIR_OFFSET_STD**2 * pair_counts / design_effect).sum() / 2
    log_bayes_factor = (model.log_likelihood - uniform.log_likelihood) / design_effect - occam_penalty
    return uniform if log_bayes_factor < MIN_LOG_BAYES_FACTOR else None


def _find_bound_distance(
    sample: Sample, model: NoiseModel, max_drop: float, direction: int, min_distance: float
) -> float:
    """Return how far the error count can move from the estimate of `model` in `direction` (-1 or 1), at least
    `min_distance`, before the log-likelihood has fallen by `max_drop`.

    A refit that adds `tilt` for each label error gains K(tilt), the profile cumulant generating function of the count.
    Every tilt gives the Chernoff bound (K(tilt) + max_drop) / tilt, and the tightest is the likelihood-ratio limit.
    """
    count, distance = model.count_errors(sample), np.inf
    tilt = 2 * max_drop / max(min_distance, 2 * max_drop / MAX_TILT)  # optimal if the limit is at `min_distance`
    for _ in range(MAX_TILT_HALVINGS):
        tilted = fit_noise_model(replace(sample, tilt=direction * tilt), model, model.sharpness)
        bound = (tilted.log_likelihood - model.log_likelihood + max_drop) / tilt - direction * count
        if bound >= distance:
            break
        distance, tilt = bound, tilt / 2
        if distance <= min_distance:
            break
    return float(max(distance, min_distance))
