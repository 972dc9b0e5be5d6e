"""Infer each row's true class from its annotations, its label and the models, and each annotator's accuracy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from deepcurl.issues.consensus.evidence import Annotations, select_candidates
from deepcurl.issues.consensus.model import ConsensusModel
from deepcurl.issues.consensus.refit import compute_neighbor_scores, compute_ridge_scores

ITERATIONS_PER_STAGE = 12


class EmbeddingSpace(NamedTuple):
    embeddings: np.ndarray  # (N, D) with rows of norm 1
    neighbor_rows: np.ndarray  # (N, k) the nearest other rows, padded with -1
    groups: np.ndarray  # (N,) rows with the same index are held out together


@dataclass(frozen=True)
class Consensus:
    """The posterior of the true class, on K candidates for each row. The label is always among them."""

    classes: np.ndarray  # (N, K)
    probabilities: np.ndarray  # (N, K) a row's sum is under 1 by the probability of all other classes

    def get_probability(self, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return the probability (M,) that each of `rows` (M,) has the corresponding one of `classes` (M,)."""
        return np.asarray((self.probabilities[rows] * (self.classes[rows] == classes[:, None])).sum(1).clip(max=1))

    def find_best_classes(self, excluded_classes: np.ndarray | None = None) -> np.ndarray:
        """Return each row's most probable class (N,), other than its entry in `excluded_classes` (N,)."""
        probabilities = self.probabilities
        if excluded_classes is not None:
            probabilities = np.where(self.classes == excluded_classes[:, None], -1, probabilities)
        return np.asarray(self.classes[np.arange(len(self.classes)), probabilities.argmax(1)])


class AnnotatorAccuracy(NamedTuple):
    """Arrays (A,) by annotator. The last three are NaN for an annotator without annotations."""

    annotation_count: np.ndarray
    accuracy: np.ndarray
    low: np.ndarray
    high: np.ndarray


def infer_consensus(
    annotations: Annotations,
    logits: np.ndarray,
    labels: np.ndarray,
    known_classes: np.ndarray | None = None,
    small_classes: np.ndarray | None = None,
    space: EmbeddingSpace | None = None,
) -> Consensus:
    """Return the posterior of every row's true class.

    - `logits` (N, C): held-out log-probabilities, NaN for a row without a prediction.
    - `labels` (N,): the dataset's labels. They may be derived from `annotations`, or be independent of them.
    - `known_classes` (N,): the true class of a reviewed row, else -1.
    - `small_classes` (C,): a mask of the classes that are too small for the models to be evidence against them.
    - `space`: if given, classifiers are fitted to a first consensus, and their held-out scores enter a second.
    """
    row_count, class_count = logits.shape
    known_classes = np.full(row_count, -1) if known_classes is None else known_classes
    small_classes = np.zeros(class_count, bool) if small_classes is None else small_classes
    annotations = annotations.select_entries(np.lexsort((annotations.annotators, annotations.rows)))
    candidates = select_candidates(annotations, logits, labels, known_classes, small_classes)
    model = ConsensusModel(annotations, labels, known_classes, candidates, class_count)
    model.fit_parameters(ITERATIONS_PER_STAGE)
    if space:
        targets = candidates.classes, model.posterior, space.groups
        model.add_classifiers(
            [compute_ridge_scores(space.embeddings, *targets), compute_neighbor_scores(space.neighbor_rows, *targets)]
        )
    model.fit_parameters(ITERATIONS_PER_STAGE)
    posterior = model.posterior / model.posterior.sum(1, keepdims=True)
    return Consensus(candidates.classes, posterior * np.exp(-candidates.log_multiplicity))


def estimate_annotator_accuracy(
    annotations: Annotations, consensus: Consensus, annotator_count: int
) -> AnnotatorAccuracy:
    """Return the expected fraction of each annotator's annotations that are the true class, with a 95% interval.

    The interval is Jeffreys', widened by half the mean variance of an annotation's correctness, because errors of the
    consensus do not average out over an annotator's rows.
    """
    is_correct = consensus.get_probability(annotations.rows, annotations.classes)
    counts = np.bincount(annotations.annotators, minlength=annotator_count)
    correct_counts, variances = (
        np.bincount(annotations.annotators, values, annotator_count)
        for values in (is_correct, is_correct * (1 - is_correct))
    )
    totals = np.where(counts > 0, counts, np.nan)
    accuracy, margin = correct_counts / totals, variances / totals / 2
    low, high = (betaincinv(correct_counts + 0.5, totals - correct_counts + 0.5, level) for level in (0.025, 0.975))
    return AnnotatorAccuracy(counts, accuracy, (low - margin).clip(0, accuracy), (high + margin).clip(accuracy, 1))
