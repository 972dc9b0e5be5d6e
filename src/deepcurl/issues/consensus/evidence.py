"""The inputs of the consensus model, and the few candidate classes to which it restricts each row."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

CANDIDATE_COUNT = 5
LOGITS_PER_CHUNK = 2**21
MIN_LOG_PROBABILITY = -20.0


@dataclass(frozen=True)
class Annotations:
    """M annotations as three arrays (M,) of indices. An annotator has at most one annotation for a row."""

    rows: np.ndarray
    annotators: np.ndarray
    classes: np.ndarray  # the class count stands for a class that the data lacks, which is never the true one

    def select_entries(self, index: np.ndarray) -> "Annotations":
        """Return the annotations that the mask or the indices `index` select."""
        return Annotations(self.rows[index], self.annotators[index], self.classes[index])


@dataclass(frozen=True)
class Candidates:
    """K candidates for each row's true class, so that the model's cost does not depend on the class count.

    They are the known class, the annotated classes and the label, followed by the most probable other classes. If the
    last is such another class, it stands for all that remain, and has their mean probability.
    """

    classes: np.ndarray  # (N, K)
    logits: np.ndarray  # (N, K) held-out log-probabilities; 0 in a row without a prediction
    vote_counts: np.ndarray  # (N, K) the number of annotations
    log_multiplicity: np.ndarray  # (N, K) the logarithm of the number of classes that a candidate stands for
    is_unlearned: np.ndarray  # (N, K) an annotated class or a label that is too small for any classifier

    def neutralize_unlearned(self, scores: np.ndarray) -> np.ndarray:
        """Return a classifier's `scores` (N, K), with the row's maximum for each class that it cannot have learned."""
        return np.where(self.is_unlearned, scores.max(1, keepdims=True), scores)


def select_candidates(
    annotations: Annotations,
    logits: np.ndarray,
    labels: np.ndarray,
    known_classes: np.ndarray,
    small_classes: np.ndarray,
) -> Candidates:
    """Return the candidates of each row. `annotations` are sorted by row, and the rest is as in `infer_consensus`."""
    row_count, class_count = logits.shape
    chunk_size, chunks = max(1, LOGITS_PER_CHUNK // class_count), []
    for start in range(0, row_count, chunk_size):
        rows = slice(start, start + chunk_size)
        chunk_logits = np.nan_to_num(logits[rows].clip(min=MIN_LOG_PROBABILITY)).astype(np.float64)
        indices = slice(*np.searchsorted(annotations.rows, [rows.start, rows.stop]))
        vote_counts = np.zeros((len(chunk_logits), class_count + 1))
        np.add.at(vote_counts, (annotations.rows[indices] - start, annotations.classes[indices]), 1)
        vote_counts = vote_counts[:, :class_count]
        is_label, is_known = (np.arange(class_count) == values[rows, None] for values in (labels, known_classes))
        priorities = np.where(is_label | is_known, np.inf, vote_counts)
        order = np.lexsort((-chunk_logits, -priorities))
        sorted_logits, classes = np.take_along_axis(chunk_logits, order, 1), order[:, :CANDIDATE_COUNT].copy()
        last = classes.shape[1] - 1
        is_proposed = np.take_along_axis(priorities, classes, 1) > 0
        candidate_logits, log_multiplicity = sorted_logits[:, : last + 1].copy(), np.zeros(classes.shape)
        is_pooled = ~is_proposed[:, last]
        log_multiplicity[is_pooled, last] = np.log(class_count - last)
        candidate_logits[is_pooled, last] = logsumexp(sorted_logits[is_pooled, last:], 1) - np.log(class_count - last)
        candidate_votes = np.take_along_axis(vote_counts, classes, 1)
        is_unlearned = is_proposed & small_classes[classes]
        chunks.append((classes, candidate_logits, candidate_votes, log_multiplicity, is_unlearned))
    return Candidates(*map(np.concatenate, zip(*chunks, strict=True)))


def compute_copy_likelihoods(annotations: Annotations, labels: np.ndarray) -> np.ndarray:
    """Return the probability (N, 4) of each of `labels` (N,) under four rules that derive it from the annotations.

    The rules take a random annotation, the most frequent class, the least frequent class, or the annotation of the
    annotator who agrees most with the labels. Ties are broken at random. A row without annotations has zeros.
    """
    rows, annotators, is_match = (
        annotations.rows,
        annotations.annotators,
        annotations.classes == labels[annotations.rows],
    )
    _, pairs, pair_counts = np.unique(
        rows * (annotations.classes.max(initial=0) + 1) + annotations.classes, return_inverse=True, return_counts=True
    )
    agreement = np.bincount(annotators, is_match) / (np.bincount(annotators) + 1)
    likelihoods = []
    for priorities in (np.zeros(len(rows)), pair_counts[pairs], -pair_counts[pairs], agreement[annotators]):
        row_maxima = np.full(len(labels), -np.inf)
        np.maximum.at(row_maxima, rows, priorities.astype(np.float64))
        is_chosen = priorities == row_maxima[rows]
        match_counts = np.bincount(rows, is_chosen & is_match, len(labels))
        likelihoods.append(match_counts / np.bincount(rows, is_chosen, len(labels)).clip(min=1))
    return np.stack(likelihoods, 1)
