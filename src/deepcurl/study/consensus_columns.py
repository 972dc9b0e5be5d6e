"""Combine a study's annotations with its models: label errors, consensus columns and the annotators' accuracy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from deepcurl.config.schema import Ensemble
from deepcurl.issues.consensus.inference import EmbeddingSpace, estimate_annotator_accuracy, infer_consensus
from deepcurl.issues.consensus.label_errors import combine_label_errors, find_consensus_labels
from deepcurl.issues.label_errors import LabelErrors
from deepcurl.paths import StudyPaths
from deepcurl.study.annotation_store import load_annotations
from deepcurl.study.label_logits import load_frozen_space
from deepcurl.study.reviewed_dataset import ReviewedDataset
from deepcurl.utils.parquet import to_arrow_array


class ConsensusResult(NamedTuple):
    label_errors: LabelErrors
    columns: dict[str, Any]  # of `scores.parquet`
    annotator_columns: dict[str, Any]  # of `annotators.parquet`


def compute_consensus_columns(
    paths: StudyPaths,
    reviewed: ReviewedDataset,
    logits: np.ndarray,
    known_classes: np.ndarray,
    small_classes: np.ndarray,
    ensembles: dict[str, Ensemble],
    estimate_from_models: Callable[[np.ndarray], LabelErrors],
) -> ConsensusResult:
    """Return what the stored annotations give, together with the held-out `logits` (N, C) and the decisions.

    `known_classes` and `small_classes` are as in `infer_consensus`, and `estimate_from_models` as in
    `combine_label_errors`. The embeddings of the frozen `ensembles` are further evidence. A dropped row has no
    consensus, and its annotations count for no annotator.
    """
    data, labels, is_dropped = reviewed.data, reviewed.original_labels, reviewed.is_dropped
    all_annotations, annotator_names = load_annotations(paths, data.summary["classes"])
    annotations = all_annotations.select_entries(~is_dropped[all_annotations.rows])
    frozen_space = load_frozen_space(paths, ensembles, len(data))
    space = EmbeddingSpace(frozen_space[0], frozen_space[1].rows, data.groups) if frozen_space else None
    consensus = infer_consensus(annotations, logits, labels, known_classes, small_classes, space)
    label_errors = combine_label_errors(consensus, annotations, labels, known_classes, estimate_from_models)
    classes, probability = find_consensus_labels(consensus, label_errors, data.labels)
    columns = {
        "consensus_label": to_arrow_array(data.get_class_names(classes)).take(
            pa.array(np.arange(len(data)), mask=is_dropped)
        ),
        "consensus_probability": np.where(is_dropped, np.float32("nan"), probability),
        "annotation_count": np.bincount(all_annotations.rows, minlength=len(data)),
    }
    accuracy = estimate_annotator_accuracy(annotations, consensus, len(annotator_names))
    return ConsensusResult(label_errors, columns, {"annotator": annotator_names, **accuracy._asdict()})
