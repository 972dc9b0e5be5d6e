"""Each annotator's confusion matrix, as a hierarchy of Dirichlet-smoothed counts.

An annotator with few annotations gets the pooled rates, and one with many gets rates of their own for each class. Every
estimate omits the row that it is evaluated on, as in collapsed variational inference, so a row's annotations cannot
support themselves. Only the cells that occur are stored.
"""

import numpy as np
from scipy.special import expit, logit

from deepcurl.issues.consensus.evidence import Annotations

MIN_STRENGTH, MAX_STRENGTH, INITIAL_STRENGTH = 2.0, 1e4, 20.0
STRENGTH_STEP = 6  # the exponent of the fixed-point update, which otherwise needs hundreds of iterations
PRIOR_ERROR_RATE, PRIOR_COUNT = 0.1, 10  # of the pooled error rate
MIN_PROBABILITY = 1e-9


def _combine_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a compact index (E,) of each distinct pair of the non-negative integers `first` and `second` (E,)."""
    pairs = first.astype(np.int64) * (second.max(initial=0) + 1) + second
    return np.unique(pairs, return_inverse=True)[1].astype(np.int32)


class SmoothedCounts:
    """The distribution of the `outcomes` within each of the `contexts`, shrunk toward a coarser estimate.

    All arrays have E entries, and `rows` has the dataset row of each.
    """

    def __init__(self, contexts: np.ndarray, outcomes: np.ndarray, rows: np.ndarray) -> None:
        self._keys = [(keys, _combine_keys(rows, keys)) for keys in (_combine_keys(contexts, outcomes), contexts)]
        self.strength = INITIAL_STRENGTH  # the number of pseudo-counts that the coarser estimate gets

    def update_estimate(self, weights: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Return each entry's probability, from the `weights` of the other rows' entries and the coarser `prior`.

        `strength` takes a fixed-point step toward the maximum of that leave-one-out likelihood.
        """
        counts, totals = (
            np.maximum(np.bincount(keys, weights)[keys] - np.bincount(row_keys, weights)[row_keys], 0)
            for keys, row_keys in self._keys
        )
        pseudo_counts = self.strength * prior
        counts, totals = counts + pseudo_counts, totals + self.strength
        ratio = (weights @ (pseudo_counts / counts) + 1) / (weights @ (self.strength / totals) + 1)
        self.strength = float(np.clip(self.strength * ratio**STRENGTH_STEP, MIN_STRENGTH, MAX_STRENGTH))
        return np.asarray((counts / totals).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))


class ConfusionModel:
    """The probability of each of M `annotations`, if its annotator perceived one of its `candidate_classes` (M, K).

    Whether the annotation is the perceived class depends on the annotator, on the class, and on both together. Which
    other class it is depends on the perceived class, on the annotator's preferences, and on both together.
    """

    def __init__(self, annotations: Annotations, candidate_classes: np.ndarray, class_count: int) -> None:
        entries = annotations.select_entries(np.arange(len(candidate_classes)).repeat(candidate_classes.shape[1]))
        perceived = candidate_classes.ravel()
        contexts = perceived, entries.annotators, _combine_keys(entries.annotators, perceived)
        self._class_count = class_count
        self._is_error = is_error = entries.classes != perceived
        self._by_class, self._by_annotator, self._by_pair = (
            SmoothedCounts(keys, is_error, entries.rows) for keys in contexts
        )
        self._error_levels = [
            SmoothedCounts(keys[is_error], entries.classes[is_error], entries.rows[is_error]) for keys in contexts
        ]

    def update_likelihoods(self, perceived: np.ndarray) -> np.ndarray:
        """Return the likelihoods (M, K), given the probability (M, K) that each candidate was `perceived`."""
        weights = perceived.ravel()
        error_weights = weights[self._is_error]
        error_rate = (error_weights.sum() + PRIOR_ERROR_RATE * PRIOR_COUNT) / (weights.sum() + PRIOR_COUNT)
        pooled = np.where(self._is_error, error_rate, 1 - error_rate)
        log_odds = sum(logit(level.update_estimate(weights, pooled)) for level in (self._by_annotator, self._by_class))
        likelihoods = self._by_pair.update_estimate(weights, expit(log_odds - logit(pooled)))
        error_probability = np.full(len(error_weights), 1 / (self._class_count - 1))
        for level in self._error_levels:
            error_probability = level.update_estimate(error_weights, error_probability)
        likelihoods[self._is_error] *= error_probability
        return likelihoods.reshape(perceived.shape)
