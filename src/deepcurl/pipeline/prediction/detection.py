"""Judge new examples against a study's data: duplicates, outliers and image quality."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deepcurl.data.dataset import PreparedDataset
from deepcurl.issues.image_views import ImageViews
from deepcurl.issues.outliers import compute_outlier_distances
from deepcurl.issues.quality import compute_quality_metrics
from deepcurl.pipeline.prediction.models import Predictor
from deepcurl.study.image_survey import build_set_matcher, detect_example_issues, find_identical_rows, read_survey


class NewIssues(NamedTuple):
    duplicate_rows: np.ndarray  # (M,) the row of the study's data that each example duplicates, or -1
    is_outlier: np.ndarray  # (M,) bool
    quality_issues: np.ndarray  # (M,) the name of an issue, or None


def detect_new_issues(predictor: Predictor, vectors: np.ndarray, classes: np.ndarray) -> NewIssues:
    """Return the issues of the new examples of `predictor`, whose predicted class indices are `classes` (M,).

    `vectors` (N + M, D) has the study's examples, then the new ones, in the study's embedding space. What the survey of
    an earlier release lacks is measured in memory.
    """
    paths, reviewed, thread_count = predictor.study.paths, predictor.study.reviewed, predictor.context.threads
    data, examples = replace(reviewed.data, labels=reviewed.original_labels), predictor.examples
    survey = read_survey(paths) if paths.survey.exists() else {"first_copy": data.exact_duplicate_index}
    study_rows, new_rows = np.split(np.arange(len(vectors)), [len(data)])
    reference_rows = np.flatnonzero(survey["first_copy"] == study_rows)
    labels = np.concatenate([data.labels, classes])
    duplicate_rows = _find_duplicate_rows(predictor, data, vectors)

    embeddings = [np.concatenate(predictor.get_raw_embeddings(name)) for name in predictor.embedding_ensembles]
    if "outlier_distance" not in survey:
        survey["outlier_distance"] = compute_outlier_distances(embeddings, labels, reference_rows, study_rows)
    distances = compute_outlier_distances(embeddings, labels, reference_rows, new_rows)
    # As in the study, a rotated copy of a typical image is typical.
    distances = np.minimum(distances, np.where(duplicate_rows < 0, np.inf, survey["outlier_distance"][duplicate_rows]))
    measurements = {"outlier_distance": distances}
    if examples.summary["size"]:
        measurements |= _measure_images(examples.images, thread_count)
        if "quality_metrics" not in survey:
            survey |= _measure_images(data.images, thread_count)
    measurements = {name: np.concatenate([survey[name], values]) for name, values in measurements.items()}
    issues = detect_example_issues(measurements, labels, np.isin(np.arange(len(labels)), reference_rows))
    return NewIssues(duplicate_rows, issues.is_outlier[new_rows], issues.quality_issues[new_rows])


def _measure_images(images: np.ndarray, thread_count: int) -> dict[str, np.ndarray]:
    return {
        "quality_metrics": compute_quality_metrics(images, thread_count),
        "unpadded_fractions": ImageViews.from_images(images, thread_count).unpadded_fractions,
    }


def _find_duplicate_rows(predictor: Predictor, data: PreparedDataset, vectors: np.ndarray) -> np.ndarray:
    """Return each new example's first identical row (M,) of `data`, or else its most similar near-duplicate, or -1."""
    paths, examples = predictor.study.paths, predictor.examples
    if not examples.summary["size"]:  # so that the embeddings are compared, even if the study has images too
        data = replace(data, summary={**data.summary, "size": 0})
    graph, matcher = build_set_matcher(paths, data, examples.images, vectors, predictor.context.threads)
    pairs, rows = matcher.find_pairs(graph, graph.rows >= 0), np.full(len(examples), -1)
    for index in np.argsort(pairs.similarities, kind="stable"):
        rows[pairs.query_rows[index]] = pairs.data_rows[index]
    identical_rows = find_identical_rows(paths, data, predictor.set_paths)
    return np.where(identical_rows < 0, rows, identical_rows)
