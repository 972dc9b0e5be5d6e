"""Check the labels of new examples with the noise model. Their noise rate may differ from the study's."""

from typing import NamedTuple

import numpy as np

from deepcurl.issues.label_errors import detect_small_classes, estimate_label_errors
from deepcurl.scores.pooling import Logits
from deepcurl.utils.hashing import get_fixed_permutation

MIN_REFERENCE_COUNT = 300
MIN_REFERENCES_PER_CLASS = 10
"""So many of the study's examples join the fit. They make it possible for a single new example, or for a batch of one
class, and are too few to impose the study's noise rate on a large batch."""


class NewLabelErrors(NamedTuple):
    probability: np.ndarray  # (M,) that the label is wrong; NaN without a label or an estimate
    flagged: np.ndarray  # (M,) bool


def estimate_new_label_errors(
    logits: Logits, study_labels: np.ndarray, study_groups: np.ndarray, new_labels: np.ndarray
) -> NewLabelErrors:
    """Estimate which of `new_labels` (M,), -1 for an unlabeled row, are wrong, given the pooled `logits`.

    `study_labels` and `study_groups` (N,) describe the rows of `logits.held_out`. As in the study, a label of a class
    that is too small to learn is not checked.
    """
    new_rows, study_rows = np.flatnonzero(new_labels >= 0), np.flatnonzero(np.isfinite(logits.held_out[:, 0]))
    reference_count = max(MIN_REFERENCE_COUNT, MIN_REFERENCES_PER_CLASS * logits.new.shape[1])
    study_rows = study_rows[get_fixed_permutation(len(study_rows))[:reference_count]]
    errors = estimate_label_errors(
        np.concatenate([logits.new[new_rows], logits.held_out[study_rows]]),
        np.concatenate([new_labels[new_rows], study_labels[study_rows]]),
        detect_small_classes(logits.held_out, study_labels, study_groups),
    )
    result = NewLabelErrors(np.full(len(new_labels), np.nan, np.float32), np.zeros(len(new_labels), bool))
    result.probability[new_rows] = errors.probability[: len(new_rows)]
    result.flagged[new_rows] = errors.flagged[: len(new_rows)]
    return result
