"""What the rule `survey` measures of each example, and how the study's examples and new ones are judged by it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from deepcurl.data.dataset import PreparedDataset
from deepcurl.issues.alignment import SEARCH_SIZE
from deepcurl.issues.duplicates import MAX_EXACT_SEARCH_ROWS, DuplicateMatcher, build_embedding_matcher
from deepcurl.issues.image_comparison import ImageComparer
from deepcurl.issues.image_duplicates import build_image_matcher, find_candidates
from deepcurl.issues.image_views import ImageViews
from deepcurl.issues.outliers import compute_outlier_scores
from deepcurl.issues.quality import detect_quality_issues
from deepcurl.paths import PreparedPaths, StudyPaths
from deepcurl.probes.knn.neighbors import GRAPH_NEIGHBOR_COUNT, Neighbors, find_nearest_neighbors
from deepcurl.utils.parquet import read_arrays, read_metadata

MEASUREMENT_COLUMNS = ["quality_metrics", "unpadded_fractions", "outlier_distance"]
"""Each is absent where it does not apply: the first two need images, and the last one embeddings."""
MIN_UNDISCOUNTED_AREA = 0.9  # an image's area without padding, relative to the dataset's median


class ExampleIssues(NamedTuple):
    """Arrays (N,). A score is NaN where it does not apply."""

    quality_issues: np.ndarray  # the name of an issue, or None
    quality_scores: np.ndarray
    is_outlier: np.ndarray
    outlier_scores: np.ndarray


def read_survey(paths: StudyPaths) -> dict[str, np.ndarray]:
    """Return the columns of `paths.survey` on duplicate groups, and its `MEASUREMENT_COLUMNS`."""
    return read_arrays(paths.survey, ["first_copy", "duplicate_similarity", "file_merit", *MEASUREMENT_COLUMNS])


def detect_example_issues(
    measurements: Mapping[str, np.ndarray], labels: np.ndarray, reference_mask: np.ndarray
) -> ExampleIssues:
    """Judge the `MEASUREMENT_COLUMNS` of N examples by those of the rows in `reference_mask` (N,).

    A defect or wide padding also moves an image's embedding, so its outlier score is discounted by their severity.
    """
    quality_issues, quality_scores = np.full(len(labels), None), np.full(len(labels), np.nan, np.float32)
    outlier_scores, discounts = quality_scores.copy(), np.ones(len(labels), np.float32)
    if "quality_metrics" in measurements:
        quality_issues, quality_scores[:] = detect_quality_issues(
            measurements["quality_metrics"], labels, reference_mask
        )
        areas = measurements["unpadded_fractions"]
        relative_areas = areas / np.median(areas[reference_mask]) / MIN_UNDISCOUNTED_AREA
        discounts = np.minimum(2 * quality_scores, 1) * np.minimum(relative_areas, 1)
    if "outlier_distance" in measurements:
        scores = compute_outlier_scores(measurements["outlier_distance"], labels, reference_mask & (discounts == 1))
        outlier_scores = scores * discounts
    return ExampleIssues(quality_issues, quality_scores, outlier_scores > 1, outlier_scores)


def serialize_image_views(views: ImageViews) -> dict[str, np.ndarray]:
    """Return the columns of `paths.survey` that save later comparisons from reading every image."""
    columns = {name: getattr(views, name).reshape(len(views.images), -1) for name in ("boxes", "thumbnails")}
    return columns | {"unpadded_fractions": views.unpadded_fractions}


def _load_image_views(paths: StudyPaths, images: np.ndarray, thread_count: int) -> ImageViews:
    columns = read_arrays(paths.survey, ["boxes", "thumbnails", "unpadded_fractions"]) if paths.survey.exists() else {}
    if not columns:
        return ImageViews.from_images(images, thread_count)  # an earlier release stored none
    thumbnails = columns["thumbnails"].reshape(-1, 2, SEARCH_SIZE, SEARCH_SIZE)
    return ImageViews(images, columns["boxes"].reshape(-1, 2, 2, 2), thumbnails, columns["unpadded_fractions"])


def find_identical_rows(paths: StudyPaths, data: PreparedDataset, other_paths: PreparedPaths) -> np.ndarray:
    """Return the first identical row of the study's `data`, or -1, for each example of the set at `other_paths`."""
    data_hashes, other_hashes = (read_arrays(path.examples, ["pixels"])["pixels"] for path in (paths.data, other_paths))
    row_by_hash = dict(zip(data_hashes, data.exact_duplicate_index.tolist(), strict=True))
    return np.array([row_by_hash.get(pixel_hash, -1) for pixel_hash in other_hashes])


def build_set_matcher(
    paths: StudyPaths, data: PreparedDataset, images: np.ndarray, vectors: np.ndarray | None, thread_count: int = 1
) -> tuple[Neighbors, DuplicateMatcher]:
    """Return the candidates among the study's `data` for each of M other examples, and the matcher that verifies them.

    `images` (M, S, S, channels) are those of the other examples. `vectors` (N + M, D) has the embeddings of the data,
    then theirs; it is required if the study has no images.
    """
    graph, row_count = None, len(data)
    if vectors is not None:
        data_rows, query_rows = np.split(np.arange(len(vectors)), [row_count])
        graph = find_nearest_neighbors(vectors, data_rows, GRAPH_NEIGHBOR_COUNT, MAX_EXACT_SEARCH_ROWS, query_rows)
        if not data.summary["size"]:
            return graph, build_embedding_matcher(vectors[row_count:], vectors[:row_count], graph)
    views = ImageViews.from_images(images, thread_count), _load_image_views(paths, data.images, thread_count)
    comparer = ImageComparer(*views, thread_count)
    metadata = read_metadata(paths.survey) if paths.survey.exists() else {}  # format 1 had no survey
    class_changes = frozenset(map(tuple, metadata.get("class_changes", [])))
    return find_candidates(comparer, graph), build_image_matcher(comparer, data.labels, class_changes)
