"""Rescore the most suspicious labels with a larger model (the setting `second_opinion`).

That model embeds only the candidates and a few reference rows of each class, on which a linear head is trained.
"""

import numpy as np

from deepcurl.probes.embeddings import standardize_embeddings
from deepcurl.utils import metrics
from deepcurl.utils.hashing import get_fixed_permutation

CANDIDATE_FRACTION = 0.12
MIN_CANDIDATE_COUNT = 50
REFERENCE_FRACTION = 0.04
MIN_REFERENCES_PER_CLASS, MAX_REFERENCES_PER_CLASS = 8, 40
MAX_MISCLASSIFIED_FRACTION = 0.8  # of the candidates; beyond it, the rows with the lowest margins are skipped
MAX_BLEND_WEIGHT = 2 / 3
FULL_WEIGHT_REFERENCES_PER_CLASS = 20


def get_rescoring_budget(example_count: int, class_count: int) -> tuple[int, int]:
    """Return the maximum numbers of candidates and of reference rows."""
    references_per_class = int(
        np.clip(REFERENCE_FRACTION * example_count / class_count, MIN_REFERENCES_PER_CLASS, MAX_REFERENCES_PER_CLASS)
    )
    candidate_count = min(example_count // 2, max(MIN_CANDIDATE_COUNT, round(CANDIDATE_FRACTION * example_count)))
    return candidate_count, references_per_class * class_count


def select_rescoring_rows(
    logits: np.ndarray, labels: np.ndarray, groups: np.ndarray, is_reviewed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted indices of the candidates and of the reference rows.

    Candidates are rows outside `is_reviewed` (N,) with a low margin in `logits` (N, C). Reference rows are a sample of
    the correctly classified rows of each class that share no value of `groups` (N,) with a candidate.
    """
    class_count, margins = logits.shape[1], metrics.compute_margin(logits, labels)
    candidate_count, reference_count = get_rescoring_budget(len(labels), class_count)
    eligible_rows = np.flatnonzero(~np.isnan(margins) & ~is_reviewed)
    skipped_count = max(0, int((margins[eligible_rows] < 0).sum() - MAX_MISCLASSIFIED_FRACTION * candidate_count))
    lowest_margin_first = eligible_rows[np.argsort(margins[eligible_rows], kind="stable")]
    candidates = np.sort(lowest_margin_first[skipped_count : skipped_count + candidate_count])
    rows = get_fixed_permutation(len(labels))
    rows = rows[(margins[rows] > 0) & ~np.isin(groups[rows], groups[candidates])]
    rows = rows[np.argsort(labels[rows], kind="stable")]
    index_in_class = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    return candidates, np.sort(rows[index_in_class < reference_count // class_count])


def blend_logits(
    logits: np.ndarray, labels: np.ndarray, row: np.ndarray, suspect: np.ndarray, embedding: np.ndarray
) -> np.ndarray:
    """Return `logits` (N, C) with the candidates' rows blended with those of a head trained on the reference rows.

    The last three parameters are the columns of the stored rescoring table: the indices `row` (R,), the candidate mask
    `suspect` (R,) and the larger model's `embedding` (R, D). A candidate is unchanged if its label or its predicted
    class has no reference row.
    """
    from sklearn.linear_model import LogisticRegression  # not required on a GPU node, which only selects the rows

    reference_labels = labels[row[~suspect]]
    classes, reference_counts = np.unique(reference_labels, return_counts=True)
    is_rescored = suspect & np.isin(labels[row], classes) & np.isin(logits[row].argmax(1), classes)
    if len(classes) < 2 or not is_rescored.any():
        return logits
    (features,) = standardize_embeddings([embedding.astype(np.float32)], logits.shape[1])
    head = LogisticRegression(max_iter=300, class_weight="balanced").fit(features[~suspect], reference_labels)
    original_logits, head_logits = logits[np.ix_(row, classes)], head.predict_log_proba(features)
    # Match the row means and the overall scale of the original logits.
    row_means = original_logits.mean(1, keepdims=True)
    head_logits -= head_logits.mean(1, keepdims=True)
    head_logits = row_means + head_logits * (original_logits - row_means).std() / max(head_logits.std(), 1e-12)
    weight = MAX_BLEND_WEIGHT * min(1, reference_counts.mean() / FULL_WEIGHT_REFERENCES_PER_CLASS) ** 0.5
    rescored_rows, blended = row[is_rescored], logits.copy()
    blended[np.ix_(rescored_rows, classes)] = ((1 - weight) * original_logits + weight * head_logits)[is_rescored]
    blended[rescored_rows] = metrics.compute_log_softmax(blended[rescored_rows])
    return blended
