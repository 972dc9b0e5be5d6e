"""A generative model of label noise, fitted only to the labels and the held-out logits.

The true class c of an example has the prior softmax(Σ weight · features). The annotator then assigns the label y with
odds flip[c, y] · exp(sharpness · logit[y]), where flip[c, c] = 1. A sharpness of 0 is class-conditional noise, which
includes uniform flips. A positive sharpness is instance-dependent noise: as with human annotators, a wrong label tends
to be a class that the example resembles. The shared flip odds are proportional to the frequency of the label y, so
that a rare label is not more suspicious than a common one until the data shows that it is.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from deepcurl.utils import metrics

MAX_PAIR_COUNT = 200
"""The number of (true class, label) pairs that have their own flip odds. All other pairs share one value."""
PRIOR_ERROR_FRACTION = 5e-4
"""Pseudo-counts of obvious label errors, as a fraction of the examples. Even curated benchmarks have that many."""
FEATURE_PENALTY = 2e-3  # the L1 penalty per example on the weight of each feature other than the logits
PAIR_OFFSET_STD = 1.5  # the standard deviation of the Gaussian prior on a pair's log-odds offset


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(1, keepdims=True))


@dataclass(frozen=True)
class Sample:
    """The N rows on which a noise model is fitted or evaluated."""

    features: np.ndarray  # (F, N, C) class scores; the first is the logits, calibrated on the labels
    labels: np.ndarray  # (N,)
    known_classes: np.ndarray  # (N,) the true class of a reviewed row, else -1
    tilt: float = 0.0  # added to the log-likelihood for each label error among the rows without a known class


@dataclass(frozen=True)
class NoiseModel:
    weights: np.ndarray  # (F,) one for each of `Sample.features`
    sharpness: float
    log_flip_odds: float  # shared by all pairs of classes
    pairs: np.ndarray  # (2, P) true classes and labels
    pair_offsets: np.ndarray  # (P,) added to `log_flip_odds`
    log_likelihood: float = 0.0
    label_factors: np.ndarray | float = 1.0  # (C,) multiplies the odds of every flip to that label

    def compute_posterior(self, sample: Sample) -> np.ndarray:
        """Return the probability (N, C) of each true class, given a row's features and label."""
        return _Likelihood(self, sample).posterior

    def count_errors(self, sample: Sample) -> float:
        """Return the expected number of label errors among the rows of `sample` without a known class."""
        error_probability = 1 - metrics.gather_label_values(self.compute_posterior(sample), sample.labels)
        return float(error_probability[sample.known_classes < 0].sum())

    def estimate_classifier_error(self, sample: Sample) -> float:
        """Return the expected fraction of rows for which the weighted features predict a class that is not true."""
        return float(1 - compute_softmax(np.tensordot(self.weights, sample.features, 1)).max(1).mean())


class _Likelihood:
    """The likelihood of each label of a sample, the posterior of its true class, and the log-likelihood's gradient."""

    def __init__(self, model: NoiseModel, sample: Sample, affinity: np.ndarray | None = None) -> None:
        self.model, self.sample = model, sample
        class_count, rows = sample.features.shape[2], np.arange(len(sample.labels))
        self.flip_odds = np.full(class_count, np.exp(model.log_flip_odds)) * model.label_factors  # by label
        excess_odds = sparse.csc_array(
            (self.flip_odds[model.pairs[1]] * np.expm1(model.pair_offsets), tuple(model.pairs)),
            (class_count, class_count),
        )
        self.affinity = _compute_affinity(sample, model.sharpness) if affinity is None else affinity
        self.prior = compute_softmax(np.tensordot(model.weights, sample.features, 1))
        shared_odds = (self.affinity @ self.flip_odds)[:, None] - self.flip_odds * self.affinity
        self.normalizers = self.affinity + np.maximum(shared_odds, 0) + self.affinity @ excess_odds.T
        joint = self.flip_odds[sample.labels, None] + excess_odds[:, sample.labels].T.toarray()
        if sample.tilt:
            joint[sample.known_classes < 0] *= np.exp(sample.tilt)
        joint[rows, sample.labels] = 1
        label_affinity = metrics.gather_label_values(self.affinity, sample.labels)
        joint *= (self.prior + 1e-30) * label_affinity[:, None] / self.normalizers
        known_rows = np.flatnonzero(sample.known_classes >= 0)
        joint[known_rows] *= np.arange(class_count) == sample.known_classes[known_rows, None]
        self.row_likelihoods = joint.sum(1)
        self.posterior = joint / self.row_likelihoods[:, None]

    @cached_property
    def gradient(self) -> np.ndarray:
        """The gradient with respect to `weights`, `log_flip_odds` and `pair_offsets`, concatenated."""
        labels, (pair_classes, pair_labels) = self.sample.labels, self.model.pairs
        scaled_posterior = self.posterior / self.normalizers
        weight_gradient = np.tensordot(self.sample.features, self.posterior - self.prior, 2)
        correct_count = metrics.gather_label_values(self.posterior, labels).sum()
        odds_gradient = (scaled_posterior * self.affinity).sum() - correct_count
        label_indicator = sparse.csr_array(
            (np.ones(len(labels)), (labels, np.arange(len(labels)))), scaled_posterior.shape[::-1]
        )
        pair_counts = (label_indicator @ self.posterior)[pair_labels, pair_classes]
        exposure = np.einsum("ij,ij->i", scaled_posterior.T[pair_classes], self.affinity.T[pair_labels])
        offset_gradient = pair_counts - self.flip_odds[pair_labels] * np.exp(self.model.pair_offsets) * exposure
        return np.concatenate([weight_gradient, [odds_gradient], offset_gradient])


def _compute_affinity(sample: Sample, sharpness: float) -> np.ndarray:
    """Return the factor exp(sharpness · logit) of each label's odds, normalized by row, as (N, C) float64."""
    return compute_softmax(sharpness * sample.features[0].astype(np.float64)) + 1e-30


def initialize_noise_model(sample: Sample) -> NoiseModel:
    """Return a starting point for the fit. Its `pairs` are the most frequent confusions of predictions with labels."""
    feature_count, _, class_count = sample.features.shape
    predicted = sample.features[0].argmax(1)
    confusions = np.stack([predicted, sample.labels])[:, predicted != sample.labels]
    pairs, counts = np.unique(confusions, axis=1, return_counts=True)
    pairs = pairs[:, np.argsort(-counts, kind="stable")[: min(MAX_PAIR_COUNT, (counts > 1).sum())]]
    label_counts = np.bincount(sample.labels, minlength=class_count) + 1
    return NoiseModel(
        weights=1.5 * np.eye(feature_count)[0],
        sharpness=0.0,
        log_flip_odds=np.log(0.1 / class_count),
        pairs=pairs,
        pair_offsets=np.zeros(pairs.shape[1]),
        label_factors=label_counts / label_counts.mean(),
    )


def fit_noise_model(sample: Sample, initial_model: NoiseModel, sharpness: float) -> NoiseModel:
    """Return the maximum a posteriori model of `sample`, for a fixed `sharpness` and the pairs of `initial_model`."""
    row_count, feature_count = len(sample.labels), len(initial_model.weights)
    pair_count = len(initial_model.pair_offsets)
    affinity = _compute_affinity(sample, sharpness)
    pseudo_count = PRIOR_ERROR_FRACTION * row_count
    penalties = FEATURE_PENALTY * row_count * (np.arange(feature_count) > 0)
    # These scales equalize the curvatures, so L-BFGS converges in a few dozen iterations.
    scales = np.concatenate([np.full(feature_count + 1, (100 / row_count) ** 0.5), np.ones(pair_count)])

    def build_model(scaled_parameters: np.ndarray) -> NoiseModel:
        parameters = scaled_parameters * scales
        weights, pair_offsets = parameters[:feature_count], parameters[feature_count + 1 :]
        return replace(
            initial_model,
            weights=weights,
            sharpness=sharpness,
            log_flip_odds=parameters[feature_count],
            pair_offsets=pair_offsets,
        )

    def compute_loss(scaled_parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log-posterior and its gradient."""
        model = build_model(scaled_parameters)
        likelihood, shrinkage = _Likelihood(model, sample, affinity), model.pair_offsets / PAIR_OFFSET_STD**2
        gradient = np.concatenate([penalties, [-pseudo_count], shrinkage]) - likelihood.gradient
        log_prior = pseudo_count * model.log_flip_odds - shrinkage @ model.pair_offsets / 2 - penalties @ model.weights
        return -log_prior - np.log(likelihood.row_likelihoods).sum(), gradient * scales

    bounds = np.array([(0, 20)] * feature_count + [(-20, 0)] + [(-10, 10)] * pair_count) / scales[:, None]
    start = np.concatenate([initial_model.weights, [initial_model.log_flip_odds], initial_model.pair_offsets]) / scales
    result = minimize(
        compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 50, "ftol": 1e-5}
    )
    model = build_model(result.x)
    return replace(model, log_likelihood=-result.fun - pseudo_count * model.log_flip_odds)


def fit_uniform_noise(sample: Sample) -> NoiseModel:
    """Return the best class-conditional noise model in which no pair of classes has its own flip odds."""
    initial_model = replace(initialize_noise_model(sample), pairs=np.zeros((2, 0), int), pair_offsets=np.zeros(0))
    return fit_noise_model(sample, initial_model, sharpness=0)
