"""A generative model of annotations, fitted by expectation-maximization without any true classes.

1. A row's true class has the prior softmax(Σ weight · classifier score).
2. The row has an ambiguity level, which depends on the classifier's confidence in that class, and one distractor class,
   which tends to be a class that the example resembles.
3. Each annotator perceives the distractor with probability level × the annotator's susceptibility, and otherwise the
   true class. All annotators of a row share the distractor, so their errors are correlated on hard examples.
4. The annotator reports a class through their own confusion matrix.
5. The dataset's label is either derived from the row's annotations, which adds no evidence, or is one more annotation.

Arrays have the rows or annotations on their last axis. K counts candidates, and H the positive ambiguity levels.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from deepcurl.issues.consensus.conditional_logit import ConditionalLogit
from deepcurl.issues.consensus.confusion import ConfusionModel
from deepcurl.issues.consensus.evidence import Annotations, Candidates, compute_copy_likelihoods

AMBIGUITY_LEVELS = np.array([0.2, 0.5, 0.8], np.float32)
"""They are symmetric about 0.5, so that a split vote fits either of its two classes as the true one."""
PRIOR_LEVEL_INTERCEPTS = (-2.5, -3.5, -4.5)  # log-odds against level 0, at the mean confidence
LEVEL_SLOPE = -0.6
"""Of those log-odds in the confidence. A fitted slope grows until ambiguity explains the classifier's own errors."""
MAX_CONFIDENCE = 8.0  # in log-odds
PRIOR_LOGIT_WEIGHT = 1.5  # above 1, because probabilities that are calibrated on noisy labels are too flat
MIN_CLASS_PRIOR = 1e-4  # so that enough annotations overrule any classifier
MAX_SUSCEPTIBILITY, SUSCEPTIBILITY_PSEUDO_COUNT = 1.2, 10.0  # an average annotator has 1
INITIAL_ODDS = 3.0  # that an annotation is correct
MAX_EFFECTIVE_COUNT = 6
"""A row with more annotations has its likelihood tempered to this many, which is all that the levels can resolve."""
ANNOTATIONS_PER_CHUNK = 2**12


class _Expectations(NamedTuple):
    """The posterior probabilities of the latent variables, for some rows and their annotations."""

    levels: np.ndarray  # (H + 1, K, N) of the ambiguity level and the true class
    distractors: np.ndarray  # (K, K, N) of the distractor and the true class, at a positive level
    perceived: np.ndarray  # (K, M) of the perceived class; under 1 in total for a label that may be a copy
    misled: np.ndarray  # (M,) that the annotator perceived the distractor


class ConsensusModel:
    """The model of `annotations` and `labels` (N,). `known_classes` (N,) has a reviewed row's true class, else -1."""

    def __init__(
        self,
        annotations: Annotations,
        labels: np.ndarray,
        known_classes: np.ndarray,
        candidates: Candidates,
        class_count: int,
    ) -> None:
        self._candidates = candidates
        self._is_possible = ((candidates.classes == known_classes[:, None]) | (known_classes[:, None] < 0)).T
        self._copy_likelihoods = compute_copy_likelihoods(annotations, labels)
        self._is_annotated = candidates.vote_counts.any(1)
        # The last weight is the probability that the label of an annotated row is an annotation of its own.
        can_be_independent = (self._is_annotated & ~self._copy_likelihoods.any(1)).any()
        self._rule_weights = np.append(np.ones(self._copy_likelihoods.shape[1]), float(can_be_independent) + 1e-9)

        label_annotator = annotations.annotators.max(initial=-1) + 1
        reports = Annotations(
            np.append(annotations.rows, np.arange(len(labels))),
            np.append(annotations.annotators, np.full(len(labels), label_annotator)),
            np.append(annotations.classes, labels),
        )
        self._reports = reports = reports.select_entries(np.argsort(reports.rows, kind="stable"))
        self._label_indices = np.flatnonzero(reports.annotators == label_annotator)  # the last report of each row
        self._confusion = ConfusionModel(reports, candidates.classes[reports.rows], class_count)
        self._susceptibility = np.ones(label_annotator + 1)

        self._logits = candidates.neutralize_unlearned(candidates.logits).T
        self._class_prior = ConditionalLogit(self._logits[None], candidates.log_multiplicity.T, [PRIOR_LOGIT_WEIGHT])
        vote_evidence = np.log(INITIAL_ODDS * (class_count - 1)) * candidates.vote_counts
        self.posterior = softmax(np.log(self._get_class_prior().astype(float) + 1e-300).T + vote_evidence, 1)  # (N, K)
        self._distractor_prior, self._level_prior = _build_ambiguity_priors(
            self._logits, candidates.log_multiplicity.T, self.posterior.T
        )
        self._perceived = self.posterior[reports.rows]
        self._perceived[self._label_indices[self._is_annotated]] *= self._rule_weights[-1] / self._rule_weights.sum()

    def add_classifiers(self, scores: Sequence[np.ndarray]) -> None:
        """Let the prior of the true class also use `scores`, each (N, K) on about the scale of logits."""
        features = np.stack([self._logits, *(self._candidates.neutralize_unlearned(values).T for values in scores)])
        prior_weights = [self._class_prior.weights[0], *[0.0] * len(scores)]
        self._class_prior = ConditionalLogit(features, self._candidates.log_multiplicity.T, prior_weights)

    def fit_parameters(self, iteration_count: int) -> None:
        """Run `iteration_count` iterations of EM, and update `posterior`."""
        for _ in range(iteration_count):
            expected = self._compute_expectations()
            class_counts = expected.levels.sum(0)
            self.posterior, self._perceived = class_counts.T.astype(np.float64), expected.perceived.T.astype(np.float64)
            self._class_prior.update_weights(class_counts)
            self._distractor_prior.update_weights(expected.distractors)
            self._level_prior.update_weights(expected.levels)
            self._update_susceptibility(expected)
            self._update_rule_weights()

    def _get_class_prior(self) -> np.ndarray:
        return np.asarray((self._class_prior.probabilities + MIN_CLASS_PRIOR) * self._is_possible)

    def _update_susceptibility(self, expected: _Expectations) -> None:
        """Compare how often each annotator was misled with how often an average one would have been on those rows."""
        exposure = (AMBIGUITY_LEVELS @ expected.levels[1:].sum(1))[self._reports.rows] * expected.perceived.sum(0)
        misled_counts, exposures = (
            np.bincount(self._reports.annotators, values) + SUSCEPTIBILITY_PSEUDO_COUNT
            for values in (expected.misled, exposure)
        )
        self._susceptibility = np.minimum(misled_counts / exposures, MAX_SUSCEPTIBILITY)

    def _update_rule_weights(self) -> None:
        is_independent = self._perceived[self._label_indices[self._is_annotated]].sum(1).clip(max=1)
        joint = self._copy_likelihoods[self._is_annotated] * self._rule_weights[:-1]
        rule_counts = (1 - is_independent) @ (joint / joint.sum(1, keepdims=True).clip(min=1e-300))
        self._rule_weights = np.append(rule_counts, is_independent.sum()) + 1e-9

    def _compute_expectations(self) -> _Expectations:
        reports, class_prior = self._reports, self._get_class_prior()
        likelihoods = np.ascontiguousarray(self._confusion.update_likelihoods(self._perceived).T, np.float32)
        copy_odds = np.zeros(len(reports.rows), np.float32)
        copy_odds[self._label_indices] = self._copy_likelihoods @ self._rule_weights[:-1] / self._rule_weights[-1]
        susceptibility = self._susceptibility[reports.annotators].astype(np.float32)
        level_prior = class_prior * self._level_prior.probabilities
        row_starts = np.append(0, self._label_indices + 1)
        boundaries = np.unique([*reports.rows[::ANNOTATIONS_PER_CHUNK], len(self._label_indices)])
        chunks = []
        for start, stop in pairwise(boundaries):
            indices = slice(row_starts[start], row_starts[stop])
            chunks.append(
                _infer_latent_variables(
                    level_prior[..., start:stop],
                    self._distractor_prior.probabilities[..., start:stop],
                    reports.rows[indices] - start,
                    likelihoods[:, indices],
                    copy_odds[indices],
                    susceptibility[indices],
                )
            )
        return _Expectations(*(np.concatenate(arrays, -1) for arrays in zip(*chunks, strict=True)))


def _build_ambiguity_priors(
    logits: np.ndarray, log_multiplicity: np.ndarray, posterior: np.ndarray
) -> tuple[ConditionalLogit, ConditionalLogit]:
    """Return the distributions of the distractor (K, K, N) and of the level (H + 1, K, N), given the true class.

    The parameters are (K, N). `posterior` is a first estimate of the true classes.
    """
    is_true_class = np.eye(len(logits), dtype=bool)[:, :, None]
    with np.errstate(divide="ignore"):  # a candidate that stands for several classes can be its own distractor
        offsets = np.where(is_true_class, np.log(np.expm1(log_multiplicity)), log_multiplicity[:, None])
    distractor_prior = ConditionalLogit(np.broadcast_to(logits[:, None], offsets.shape)[None], offsets, [1.0])
    confidence = (logits - np.logaddexp.reduce(logits[:, None] + offsets)).clip(-MAX_CONFIDENCE, MAX_CONFIDENCE)
    confidence -= np.average(confidence, weights=posterior)
    is_level = np.eye(len(AMBIGUITY_LEVELS) + 1)[1:, :, None, None]
    level_offsets = LEVEL_SLOPE * is_level.sum(0) * confidence
    return distractor_prior, ConditionalLogit(
        is_level * np.ones_like(confidence), level_offsets, PRIOR_LEVEL_INTERCEPTS
    )


def _infer_latent_variables(
    level_prior: np.ndarray,
    distractor_prior: np.ndarray,
    rows: np.ndarray,
    likelihoods: np.ndarray,
    copy_odds: np.ndarray,
    susceptibility: np.ndarray,
) -> _Expectations:
    """Return the posterior of N rows, each of which occurs in the ascending `rows` (M,) of the annotations.

    `level_prior` (H + 1, K, N) is the joint prior of the level and the true class, and `distractor_prior` (K, K, N) is
    conditional on that class. `likelihoods` (K, M) are conditional on the perceived class, and `copy_odds` (M,) is the
    likelihood of a label as a copy, on the same scale.
    """
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    power = np.minimum(1, MAX_EFFECTIVE_COUNT / np.diff(starts, append=len(rows))).astype(np.float32)
    misled_rate = AMBIGUITY_LEVELS[:, None, None] * susceptibility  # (H, 1, M)
    clear = likelihoods + copy_odds  # (K, M) at level 0
    ambiguous = (misled_rate * likelihoods)[:, :, None] + (clear - misled_rate * likelihoods)[:, None]  # (H, K, K, M)
    with np.errstate(divide="ignore"):
        log_clear = np.log(level_prior[0]) + power * np.add.reduceat(np.log(clear), starts, -1)
        log_ambiguous = np.log(level_prior[1:, None] * distractor_prior)
    log_ambiguous += power * np.add.reduceat(np.log(ambiguous), starts, -1)
    maxima = np.maximum(log_clear.max(0), log_ambiguous.max((0, 1, 2)))
    clear_posterior, ambiguous_posterior = np.exp(log_clear - maxima), np.exp(log_ambiguous - maxima)
    totals = clear_posterior.sum(0) + ambiguous_posterior.sum((0, 1, 2))
    clear_posterior /= totals
    ambiguous_posterior /= totals

    ratios = ambiguous_posterior.take(rows, -1) / ambiguous
    misled = (misled_rate * ratios.sum(2)).sum(0) * likelihoods
    not_misled = (clear_posterior[:, rows] / clear + ((1 - misled_rate) * ratios.sum(1)).sum(0)) * likelihoods
    return _Expectations(
        levels=np.concatenate([clear_posterior[None], ambiguous_posterior.sum(1)]),
        distractors=ambiguous_posterior.sum(0),
        perceived=misled + not_misled,
        misled=misled.sum(0),
    )
