"""Assemble the issue columns of `scores.parquet`: label errors, duplicates, outliers and image quality."""

from typing import Any

import numpy as np
import pyarrow as pa

from deepcurl.config.schema import Ensemble
from deepcurl.data.decisions import RELABEL
from deepcurl.data.grouping import factorize_values
from deepcurl.issues.duplicate_ranks import rank_duplicates
from deepcurl.issues.duplicates import detect_label_conflicts
from deepcurl.issues.label_errors import LabelErrors, detect_small_classes, estimate_label_errors
from deepcurl.issues.rescoring import blend_logits
from deepcurl.paths import StudyPaths
from deepcurl.scores.registry import ISSUE_COLUMNS
from deepcurl.scores.score_table import ScoreTable, ScoringResult
from deepcurl.study.consensus_columns import compute_consensus_columns
from deepcurl.study.image_survey import detect_example_issues, read_survey
from deepcurl.study.label_logits import refine_study_logits
from deepcurl.study.new_classes import mask_unlearned_relabels
from deepcurl.study.reviewed_dataset import ReviewedDataset
from deepcurl.utils.parquet import read_arrays, to_arrow_array


def add_label_issue_columns(
    paths: StudyPaths,
    reviewed: ReviewedDataset,
    scoring: ScoringResult,
    use_rescoring: bool,
    use_annotations: bool,
    ensembles: dict[str, Ensemble],
) -> dict[str, Any]:
    """Add the columns on label errors to `scoring.table`, and return their entries for the table's metadata.

    The logits are refined on the embeddings of `ensembles` and, with `use_rescoring`, blended with those of the
    rescoring model. With `use_annotations`, the stored annotations are evidence too, and the consensus
    columns and `scoring.table.annotator_columns` are added.
    """
    data = reviewed.data
    refined_logits = refine_study_logits(paths, data, ensembles, scoring.logits)
    is_class_too_small = detect_small_classes(refined_logits, data.labels, data.groups)
    verified_labels = np.where(reviewed.is_reviewed & ~reviewed.is_dropped, data.labels, -1)

    def complete_logits(logits: np.ndarray) -> np.ndarray:
        if use_rescoring:
            logits = blend_logits(logits, data.labels, **read_arrays(paths.second_opinion))
        return mask_unlearned_relabels(logits, reviewed, is_class_too_small)

    logits = complete_logits(refined_logits)

    def estimate_from_models(known_classes: np.ndarray) -> LabelErrors:
        return estimate_label_errors(
            logits, reviewed.original_labels, is_class_too_small, known_classes, scoring.disagreement, data.groups
        )

    consensus_columns: dict[str, Any] = {}
    if use_annotations:
        member_logits = complete_logits(scoring.logits)  # the consensus fits the same classifiers, to better labels
        label_errors, consensus_columns, scoring.table.annotator_columns = compute_consensus_columns(
            paths, reviewed, member_logits, verified_labels, is_class_too_small, ensembles, estimate_from_models
        )
        is_unchecked = np.isnan(label_errors.probability) & ~reviewed.is_dropped
        is_class_too_small = is_class_too_small & np.isin(np.arange(data.class_count), data.labels[is_unchecked])
    else:
        label_errors = estimate_from_models(verified_labels)
    label_errors.probability[reviewed.is_dropped] = 0
    is_flagged = label_errors.flagged
    suggested_labels = to_arrow_array(data.get_class_names(label_errors.suggested_class))
    columns = {
        "label_error_probability": label_errors.probability,
        "label_issue": is_flagged,
        "suggested_label": suggested_labels.take(pa.array(np.arange(len(data)), mask=~is_flagged)),
    }
    _add_columns(scoring.table, columns | consensus_columns)
    return {
        "too_small": data.get_class_names(np.flatnonzero(is_class_too_small)).tolist(),
        "wrong_labels": {
            "estimate": label_errors.estimate if label_errors.has_estimate else None,
            "low": label_errors.low,
            "high": min(label_errors.high, float((~reviewed.is_reviewed).sum())),
        },
    }


def add_image_issue_columns(paths: StudyPaths, reviewed: ReviewedDataset, table: ScoreTable) -> None:
    """Add the columns that come from `paths.survey`: duplicates, conflicts, outliers and image quality."""
    survey, is_unreviewed = read_survey(paths), ~reviewed.is_reviewed
    first_rows = survey["first_copy"]
    has_duplicate = np.bincount(first_rows)[first_rows] > 1
    duplicate_groups = np.zeros(len(first_rows), np.int64)
    duplicate_groups[has_duplicate] = factorize_values(first_rows[has_duplicate].tolist())
    reference_mask = first_rows == np.arange(len(first_rows))
    issues = detect_example_issues(survey, reviewed.original_labels, reference_mask)
    merits = survey.get("file_merit", np.zeros(len(first_rows)))
    ranks = rank_duplicates(first_rows, merits, issues.quality_issues.astype(bool))

    columns = {
        "duplicate_group": pa.array(duplicate_groups, mask=~has_duplicate),
        "duplicate_rank": pa.array(ranks, mask=~has_duplicate),
        "duplicate_score": survey["duplicate_similarity"],
        "conflict_issue": _find_conflicts(reviewed, first_rows),
        "outlier_issue": is_unreviewed & issues.is_outlier,
        "outlier_score": issues.outlier_scores,
        "quality_issue": pa.array(issues.quality_issues, pa.string(), mask=reviewed.is_reviewed),
        "quality_score": issues.quality_scores,
    }
    _add_columns(table, columns)


def add_decision_columns(reviewed: ReviewedDataset, table: ScoreTable) -> None:
    """Add each row's decision and original label, if any row has a decision."""
    if reviewed.is_reviewed.any():
        original_labels = reviewed.data.get_class_names(reviewed.original_labels)
        _add_columns(table, {"decision": pa.array(reviewed.actions, pa.string()), "original_label": original_labels})


def _add_columns(table: ScoreTable, columns: dict[str, Any]) -> None:
    for name, values in columns.items():
        table.add_issue_column(name, values, ISSUE_COLUMNS[name])


def _find_conflicts(reviewed: ReviewedDataset, duplicate_groups: np.ndarray) -> np.ndarray:
    """Return a boolean mask (N,) of the rows in a label conflict. `duplicate_groups` has each row's first duplicate.

    A reviewed row is in the mask only if it conflicts with another reviewed row. Keeping near-duplicates under their
    different source labels says that they are different images, and ends their conflict; exact duplicates cannot be.
    """
    labels, is_retained = reviewed.data.labels, ~reviewed.is_dropped
    is_reviewed = reviewed.is_reviewed & is_retained
    has_relabel = np.isin(duplicate_groups, duplicate_groups[reviewed.actions == RELABEL])
    return np.asarray(
        (~reviewed.is_reviewed & detect_label_conflicts(duplicate_groups, labels, is_retained))
        | (has_relabel & detect_label_conflicts(duplicate_groups, labels, is_reviewed))
        | detect_label_conflicts(reviewed.data.exact_duplicate_index, labels, is_reviewed)
    )
