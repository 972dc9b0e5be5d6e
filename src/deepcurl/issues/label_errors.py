"""Estimate label errors from held-out logits: a probability for each label, the flags, and the total count."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deepcurl.issues.noise_model import (
    NoiseModel,
    Sample,
    compute_softmax,
    fit_noise_model,
    fit_uniform_noise,
    initialize_noise_model,
)
from deepcurl.issues.uncertainty import estimate_error_count, measure_agreement, widen_to_likelihood_interval
from deepcurl.scores.calibration import fit_temperature
from deepcurl.utils import metrics
from deepcurl.utils.hashing import get_fixed_permutation

LOGITS_PER_CHUNK = 2**21
MIN_FIT_ROWS, MAX_FIT_ROWS = 2000, 30_000
MIN_NORMALIZED_ACCURACY = 0.85  # on a scale from chance accuracy (0) to perfect accuracy (1)
MIN_GROUPS_PER_CLASS = 5
MIN_GROUPS_PER_UNLEARNED_CLASS = 20
SHARPNESS_PRIOR = {0.0: 0.4, 0.15: 0.1, 0.25: 0.1, 0.31: 0.4}
"""The prior probability of each candidate sharpness of the noise model, relative to the classifier's. At a higher
sharpness, the classifier's own errors would be indistinguishable from annotation errors."""
MAX_SHARPNESS = 0.75  # absolute; near 1, the noise alone would explain the labels, and the fit diverges
LIKELIHOOD_TEMPERATURE = 4  # divides the log-likelihoods, because every candidate model is misspecified
MIN_MODEL_WEIGHT = 0.02
UNIFORM_WEIGHT_BY_ERROR = {0.28: 0.0, 0.42: 0.9}
"""The weight of uniform noise, interpolated by the classifier's error rate as a fraction of a constant predictor's.
The other models explain a weak classifier's own confusions as label errors."""
SATURATION_RATIO = 0.88  # probabilities are saturated if the 75th percentile of the margins exceeds this of the 95th
UNMIXED_PROBABILITY_FLOOR = 1e-3
MIN_FLAG_THRESHOLD = 0.25
MIN_FLAG_RATIO = 1.2  # of the threshold to the mean probability, because flagging every row would be uninformative
RARE_CLASS_RATIO = 0.5  # a class is rare below this fraction of the mean, over examples, of their class's size
LOG_ZERO = np.log(2e-9)  # a log-probability at or below this represents a probability of 0


@dataclass(frozen=True)
class LabelErrors:
    probability: np.ndarray  # (N,) that the label is wrong; NaN where it cannot be estimated
    suggested_class: np.ndarray  # (N,) the most probable class other than the label
    low: float  # the range of the number of label errors
    high: float
    has_estimate: bool = True  # if False, `probability` is NaN for every undecided row
    labels: np.ndarray | None = None  # (N,) without them, rare classes have the same threshold as the others

    @property
    def estimate(self) -> float:
        """The expected number of label errors."""
        return float(np.nansum(self.probability))

    @property
    def flagged(self) -> np.ndarray:
        """A boolean mask (N,) of the most probable errors, cut where the expected F1 is highest.

        The threshold is at least `MIN_FLAG_THRESHOLD`, and at least `MIN_FLAG_RATIO` times the mean probability.
        It is applied after `discount_rare_classes`.
        """
        probability = np.nan_to_num(self.probability)
        descending = np.sort(probability)[::-1]
        flag_counts = np.arange(1, len(descending) + 1)
        half_expected_f1 = np.cumsum(descending, dtype=np.float64) / (flag_counts + self.estimate)
        min_threshold = max(MIN_FLAG_THRESHOLD, MIN_FLAG_RATIO * float(probability.mean()))
        threshold = max(descending[half_expected_f1.argmax()], min_threshold)
        if self.labels is not None:
            probability = discount_rare_classes(probability, self.labels)
        return np.asarray(probability >= threshold)


def discount_rare_classes(probability: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the error `probability` (N,) as if no class of `labels` (N,) were rare.

    The prior odds of an error are inversely proportional to the number of correct labels in the class. One threshold
    on `probability` would therefore flag the correct labels of a rare class more often than those of a common class.
    """
    correct_counts = np.bincount(labels, 1 - probability) + 1e-6
    min_common_count = RARE_CLASS_RATIO * np.average(correct_counts, weights=correct_counts)
    odds_factors = (correct_counts / min_common_count)[labels]
    discounted = probability * odds_factors / (probability * odds_factors + np.maximum(1 - probability, 0))
    return np.where(odds_factors < 1, discounted, probability)


def is_accuracy_too_low(accuracy: float, chance_accuracy: float) -> bool:
    """Return whether the held-out `accuracy` is so low that many flags will be the classifier's own errors."""
    return accuracy < chance_accuracy + MIN_NORMALIZED_ACCURACY * (1 - chance_accuracy)


def _count_class_groups(labels: np.ndarray, groups: np.ndarray, class_count: int) -> np.ndarray:
    """Return the number of distinct `groups` in each class."""
    return np.bincount(np.unique(np.stack([labels, groups]), axis=1)[0], minlength=class_count)


def detect_small_classes(logits: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a boolean mask (C,) of the classes that are too small to tell a label error from an unlearned class.

    Size is the number of distinct `groups` (N,). A class is unlearned if its recall in `logits` (N, C) is under 0.5.
    """
    class_count, is_observed = logits.shape[1], ~np.isnan(logits[:, 0])
    group_counts = _count_class_groups(labels, groups, class_count)
    correct_counts = np.bincount(labels[is_observed & (logits.argmax(1) == labels)], minlength=class_count)
    is_unlearned = 2 * correct_counts < np.bincount(labels[is_observed], minlength=class_count)
    min_group_counts = np.where(is_unlearned, MIN_GROUPS_PER_UNLEARNED_CLASS, MIN_GROUPS_PER_CLASS)
    return np.asarray((group_counts > 0) & (group_counts < min_group_counts))


def _center_logits(logits: np.ndarray) -> np.ndarray:
    return np.asarray(logits - logits.mean(1, keepdims=True))


def _fit_cluster_discriminant(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights (C, C) and bias (C,) of a linear discriminant of the clusters of `logits` (N, C).

    It uses no labels, and its output has the scale of `logits`. A classifier that has learned class-conditional noise
    barely separates the two affected classes, but their clusters remain distinct.
    """
    class_count, projected = logits.shape[1], logits
    for _ in range(2):
        assignments = np.eye(class_count, dtype=np.float32)[projected.argmax(1)]
        cluster_sizes = assignments.sum(0)
        means = assignments.T @ logits / np.maximum(cluster_sizes, 1)[:, None]
        residuals = logits - assignments @ means
        covariance = residuals.T @ residuals / len(logits)
        ridge = 0.02 * np.trace(covariance) / class_count + 1e-6
        weights = np.linalg.solve(covariance + ridge * np.eye(class_count), means.T)
        bias = np.log(cluster_sizes + 0.5) - (means * weights.T).sum(1) / 2
        projected = logits @ weights + bias
    scale = logits.std() / max(_center_logits(projected).std(), 1e-12)
    return scale * weights, scale * bias


def _estimate_transition_matrix(logits: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """Return the noise transition matrix (C, C) that the classifier has learned, or None if it has learned none.

    A row is the mean prediction in the most confident quarter of a class, if the probabilities saturate there. A
    flexible model learns the noise rates, and its probabilities then fit the labels equally well without any noise.
    Only such anchor points (Liu and Tao 2016) distinguish the two cases.
    """
    predicted, transitions, is_saturated = logits.argmax(1), np.eye(logits.shape[1]), []
    margins = metrics.compute_margin(logits, predicted)
    for class_index in np.unique(labels):
        rows = np.flatnonzero(predicted == class_index)
        upper_quartile, top_margin = np.quantile(margins[rows], [0.75, 0.95]) if len(rows) >= 10 else (0, 0)
        is_saturated.append(upper_quartile > SATURATION_RATIO * top_margin)
        if is_saturated[-1]:
            transitions[class_index] = compute_softmax(logits[rows[margins[rows] >= upper_quartile]]).mean(0)
    return transitions if np.mean(is_saturated) > 0.5 and transitions.diagonal().mean() < 0.99 else None


def _fit_feature_transform(
    logits: np.ndarray, labels: np.ndarray, transitions: np.ndarray | None
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from log-probabilities (N, C) to `Sample.features`, fitted to `logits` and `labels`."""
    # A random forest's probability of 0 only means less than one tree, so use half the smallest positive probability.
    floor = logits[logits > LOG_ZERO].min() - np.log(2)
    unmixing = None if transitions is None else np.linalg.pinv(transitions).astype(np.float32)

    def preprocess_logits(values: np.ndarray) -> np.ndarray:
        values = np.maximum(values, floor, dtype=np.float32)
        if unmixing is not None:
            values = np.log(np.maximum(compute_softmax(values) @ unmixing, 0) + UNMIXED_PROBABILITY_FLOOR)
        return _center_logits(values)

    temperature = fit_temperature(preprocess_logits(logits), labels, "nll").astype(np.float32)
    if len(labels) < 10 * logits.shape[1]:  # too few rows per class to estimate clusters
        return lambda values: preprocess_logits(values)[None] / temperature
    weights, bias = _fit_cluster_discriminant(preprocess_logits(logits) / temperature)

    def compute_features(values: np.ndarray) -> np.ndarray:
        calibrated = preprocess_logits(values) / temperature
        return np.stack([calibrated, _center_logits(calibrated @ weights + bias)])

    return compute_features


def _fit_candidate_models(
    sample: Sample, disagreement: float | None, allow_instance_noise: bool
) -> tuple[list[NoiseModel], np.ndarray, np.ndarray]:
    """Return the M fitted noise models, their averaging weights (M,), and a mask (M,) of the plausible ones."""
    models = [fit_noise_model(sample, initialize_noise_model(sample), 0)]
    for relative_sharpness in list(SHARPNESS_PRIOR)[1:]:
        sharpness = min(relative_sharpness * models[-1].weights.sum(), MAX_SHARPNESS) if allow_instance_noise else 0
        models.append(fit_noise_model(sample, models[-1], sharpness))
    log_likelihoods = np.array([model.log_likelihood for model in models])
    log_weights = log_likelihoods / LIKELIHOOD_TEMPERATURE + np.log(list(SHARPNESS_PRIOR.values()))
    weights = compute_softmax(log_weights[None])[0]
    is_plausible = weights > MIN_MODEL_WEIGHT
    if disagreement is None or weights @ [model.estimate_classifier_error(sample) for model in models] <= disagreement:
        return models, weights, is_plausible
    # A classifier's error rate is about its disagreement with another (Jiang et al. 2022). The rest is label noise.
    sharper_model = models[0]
    for sharpness in np.arange(0.3, 1, 0.15):
        sharper_model = fit_noise_model(sample, sharper_model, sharpness)
        if sharper_model.estimate_classifier_error(sample) <= disagreement:
            break
    # By the triangle inequality, a fit with more label errors than this is degenerate.
    max_error_rate = disagreement + np.mean(sample.features[0].argmax(1) != sample.labels)
    if sharper_model.count_errors(sample) > max_error_rate * len(sample.labels):
        return models, weights, is_plausible
    return [*models, sharper_model], np.append(np.zeros_like(weights), 1), np.append(is_plausible, True)


def _compute_uniform_weight(sample: Sample, model: NoiseModel, disagreement: float | None) -> float:
    """Return the weight of uniform noise, from the classifier's error rate under `model`, at most `disagreement`."""
    error_rate = min(model.estimate_classifier_error(sample), 1 if disagreement is None else disagreement)
    relative_error = error_rate / max(1 - metrics.compute_majority_accuracy(sample.labels), 1e-9)
    return float(np.interp(relative_error, list(UNIFORM_WEIGHT_BY_ERROR), list(UNIFORM_WEIGHT_BY_ERROR.values())))


def estimate_label_errors(
    logits: np.ndarray,
    labels: np.ndarray,
    excluded_classes: np.ndarray | None = None,
    known_classes: np.ndarray | None = None,
    disagreement: float | None = None,
    groups: np.ndarray | None = None,
) -> LabelErrors:
    """Estimate the probability that each of `labels` (N,) is wrong, by averaging over fitted noise models.

    - `logits` (N, C): held-out log-probabilities, NaN for a row without a prediction.
    - `excluded_classes` (C,): a mask of the classes whose rows get no probability.
    - `known_classes` (N,): the true class of a reviewed row, else -1. Such a row has probability 0, and its original
      label still informs the noise model.
    - `disagreement`: the fraction of examples on which two different models' predictions differ.
    - `groups` (N,): rows with the same index may be mislabeled or misclassified together, which widens the range.

    If the models are near chance, label errors and model errors are indistinguishable, and no row gets a probability.
    """
    row_count, class_count = logits.shape
    known_classes = np.full(row_count, -1) if known_classes is None else known_classes
    groups = np.arange(row_count) if groups is None else groups
    is_undecided, is_observed = known_classes < 0, ~np.isnan(logits[:, 0])
    current_labels = np.where(is_undecided, labels, known_classes)
    rows = np.flatnonzero(is_observed if excluded_classes is None else is_observed & ~excluded_classes[labels])
    probability, suggested_class = np.where(is_undecided, np.nan, 0).astype(np.float32), labels.copy()
    no_estimate = LabelErrors(probability.copy(), labels, 0.0, float(is_undecided.sum()), has_estimate=False)
    if not len(rows):
        return no_estimate

    # `excluded_classes` depends on accuracy, so the agreement on `rows` alone would have a selection bias.
    has_enough_groups = _count_class_groups(current_labels, groups, class_count) >= MIN_GROUPS_PER_CLASS
    is_compared = is_observed & has_enough_groups[current_labels]
    is_compared[rows] = True
    agreement = measure_agreement(logits.argmax(1)[is_compared], current_labels[is_compared], groups[is_compared])
    if not agreement.is_significant():
        return no_estimate

    fit_row_count = np.clip(LOGITS_PER_CHUNK // class_count, MIN_FIT_ROWS, MAX_FIT_ROWS)
    fit_rows = rows[get_fixed_permutation(len(rows))[:fit_row_count]]
    transitions = _estimate_transition_matrix(np.maximum(logits[fit_rows], LOG_ZERO), labels[fit_rows])
    compute_features = _fit_feature_transform(logits[fit_rows], labels[fit_rows], transitions)
    fit_sample = Sample(compute_features(logits[fit_rows]), labels[fit_rows], known_classes[fit_rows])
    models, weights, is_plausible = _fit_candidate_models(
        fit_sample, disagreement, allow_instance_noise=transitions is None
    )
    best_model, weights = models[weights.argmax()], weights / weights[is_plausible].sum()
    if uniform_weight := _compute_uniform_weight(fit_sample, models[0], disagreement):
        models, is_plausible = [*models, fit_uniform_noise(fit_sample)], np.append(is_plausible, True)
        weights = np.append((1 - uniform_weight) * weights, uniform_weight)

    counts_by_model: dict[int, float] = defaultdict(float)
    for chunk in np.array_split(rows, 1 + len(rows) * class_count // LOGITS_PER_CHUNK):
        sample = Sample(compute_features(logits[chunk]), labels[chunk], known_classes[chunk])
        mean_posterior = np.zeros((len(chunk), class_count))  # of the classes other than the label
        for index in np.flatnonzero(is_plausible).tolist():
            posterior = models[index].compute_posterior(sample)
            posterior[np.arange(len(chunk)), sample.labels] = 0
            counts_by_model[index] += posterior[sample.known_classes < 0].sum()
            mean_posterior += weights[index] * posterior
        probability[chunk], suggested_class[chunk] = mean_posterior.sum(1), mean_posterior.argmax(1)
    probability[~is_undecided] = 0

    count = estimate_error_count(probability[rows[is_undecided[rows]]], counts_by_model.values())
    count = widen_to_likelihood_interval(count, fit_sample, groups[fit_rows], best_model, models[0])
    if agreement.is_poor(count.low / len(rows)):
        return no_estimate
    return LabelErrors(probability, suggested_class, count.low, count.high, labels=current_labels)
