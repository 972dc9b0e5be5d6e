"""Derive label errors and consensus labels from the posterior of the true classes."""

from collections.abc import Callable

import numpy as np

from deepcurl.issues.consensus.evidence import Annotations
from deepcurl.issues.consensus.inference import Consensus
from deepcurl.issues.label_errors import LabelErrors
from deepcurl.issues.uncertainty import estimate_error_count
from deepcurl.utils.hashing import create_rng


def combine_label_errors(
    consensus: Consensus,
    annotations: Annotations,
    labels: np.ndarray,
    known_classes: np.ndarray,
    estimate_from_models: Callable[[np.ndarray], LabelErrors],
) -> LabelErrors:
    """Return the errors of `labels` (N,): from `consensus` in the annotated rows, and from the models in the others.

    `known_classes` (N,) has a reviewed row's true class, else -1. `estimate_from_models` takes such an array, and
    estimates the errors of the other rows. If every annotation is its row's only one and equals the label, no
    annotator can be checked against another, and the result is that of the models alone.
    """
    rows = np.arange(len(labels))
    counts = np.bincount(annotations.rows, minlength=len(labels))
    if counts.max() < 2 and (annotations.classes == labels[annotations.rows]).all():
        return estimate_from_models(known_classes)
    is_inferred = (counts > 0) & (known_classes < 0)
    probability = np.where(is_inferred, 1 - consensus.get_probability(rows, labels), 0).astype(np.float32)
    suggested_class = consensus.find_best_classes(labels)
    count = estimate_error_count(probability[is_inferred], [])
    if (is_inferred | (known_classes >= 0)).all():
        return LabelErrors(probability, suggested_class, count.low, count.high)
    # A draw from the posterior informs the noise model without bias, whereas the mode would understate the noise.
    cumulative = consensus.probabilities.cumsum(1)
    draws = (cumulative < create_rng("consensus").random((len(rows), 1)) * cumulative[:, -1:]).sum(1)
    others = estimate_from_models(np.where(is_inferred, consensus.classes[rows, draws], known_classes))
    has_estimate = ~np.isnan(others.probability) & ~is_inferred
    low, high = (others.low, others.high) if others.has_estimate else (0, 0)
    return LabelErrors(
        np.where(is_inferred, probability, others.probability),
        np.where(has_estimate, others.suggested_class, suggested_class),
        count.low + low,
        count.high + high,
    )


def find_consensus_labels(
    consensus: Consensus, errors: LabelErrors, current_labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's most probable class (N,) and its probability (N,), consistently with `errors`.

    `current_labels` (N,) include the decisions. A row without an error probability has its label and NaN.
    """
    rows = np.arange(len(current_labels))
    other_probability = (1 - consensus.get_probability(rows, current_labels)).clip(min=1e-12)
    fraction = (consensus.get_probability(rows, errors.suggested_class) / other_probability).clip(max=1)
    suggested_probability, label_probability = fraction * errors.probability, 1 - errors.probability
    is_replaced = suggested_probability > label_probability
    classes = np.where(is_replaced, errors.suggested_class, current_labels)
    return classes, np.where(is_replaced, suggested_probability, label_probability).astype(np.float32)
