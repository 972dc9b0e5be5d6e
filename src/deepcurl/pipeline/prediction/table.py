"""Assemble the table of predictions, and write it with its page."""

import numpy as np

from deepcurl.curricula.labeling_order import compute_labeling_ranks
from deepcurl.data.source_index import SourceIndex
from deepcurl.issues.new_labels import estimate_new_label_errors
from deepcurl.paths import PredictionPaths
from deepcurl.pipeline.prediction.detection import detect_new_issues
from deepcurl.pipeline.prediction.models import Predictor
from deepcurl.probes.embeddings import concatenate_embeddings
from deepcurl.report.predictions import Predictions
from deepcurl.utils.files import write_file_atomically
from deepcurl.utils.parquet import read_provenance, write_table
lazy from deepcurl.report.prediction_page import render_prediction_page


def compute_predictions(predictor: Predictor, labels: np.ndarray | None = None) -> Predictions:
    """Predict the new examples of `predictor`, and check their class indices `labels` (M,), -1 where there is none."""
    data, example_count = predictor.study.reviewed.data, len(predictor.examples)
    labels = np.full(example_count, -1) if labels is None else labels
    logits = predictor.compute_log_probabilities()
    probabilities, predicted_classes = np.exp(logits.new), logits.new.argmax(1)
    vectors = concatenate_embeddings(
        [np.concatenate(predictor.standardize_embeddings(name)) for name in predictor.embedding_ensembles]
    )
    issues = detect_new_issues(predictor, vectors, predicted_classes)
    has_issue = (issues.duplicate_rows >= 0) | issues.is_outlier | issues.quality_issues.astype(bool)
    is_repeat = predictor.examples.exact_duplicate_index != np.arange(example_count)
    tiers = 2 * (labels >= 0) + (has_issue | is_repeat)
    error_probability, is_flagged = np.full(example_count, np.nan, np.float32), np.zeros(example_count, bool)
    if (labels >= 0).any():
        error_probability, is_flagged = estimate_new_label_errors(logits, data.labels, data.groups, labels)
    return Predictions(
        data=data,
        examples=predictor.examples,
        labels=labels,
        predicted_classes=predicted_classes,
        confidence=probabilities.max(1),
        labeling_ranks=compute_labeling_ranks(probabilities, vectors[len(data) :], tiers),
        label_error_probability=error_probability,
        is_label_flagged=is_flagged,
        **issues._asdict(),
    )


def write_predictions(
    output_paths: PredictionPaths, predictor: Predictor, predictions: Predictions, index: SourceIndex, name: str
) -> None:
    """Write the table and the page. `index` has every row of the source called `name`, for the page's label file."""
    page = render_prediction_page(predictions, predictor.set_paths, index, name, output_paths.directory)
    write_table(output_paths.table, predictions.build_columns(), read_provenance(predictor.study.paths.scores))
    with write_file_atomically(output_paths.page) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
