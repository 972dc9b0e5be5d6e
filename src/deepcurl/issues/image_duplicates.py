"""Find near-duplicate images, within a dataset or between new images and a dataset."""

import numpy as np

from deepcurl.issues.class_changes import ClassChanges, find_class_changes
from deepcurl.issues.duplicates import MAX_EXACT_SEARCH_ROWS, DuplicateGroups, DuplicateMatcher, find_duplicate_groups
from deepcurl.issues.image_comparison import ImageComparer
from deepcurl.issues.image_views import ImageViews
from deepcurl.probes.knn.neighbors import GRAPH_NEIGHBOR_COUNT, Neighbors, find_nearest_neighbors, mask_repeated_rows

MIN_SIMILARITY = 0.75
CERTAIN_SIMILARITY = 0.985
DIVERSE_DISTANCE = 0.5
MIN_IMAGE_SIZE = 16
"""Smaller images have too little detail, and must be almost identical."""


def find_candidates(comparer: ImageComparer, embedding_graph: Neighbors | None) -> Neighbors:
    """Return the likeliest duplicates of each query image among the data's images.

    Pixel features find padded and reoriented copies, and `embedding_graph` finds crops. Distances in the two spaces are
    made comparable by dividing them by that of the last neighbor.
    """
    is_one_set = comparer.queries is comparer.data
    sets = [comparer.data] if is_one_set else [comparer.data, comparer.queries]
    features = np.concatenate([views.compute_invariant_features() for views in sets])
    data_rows = np.arange(len(comparer.data.images))
    features -= features[: len(data_rows)].mean(0)
    query_rows = data_rows if is_one_set else np.arange(len(data_rows), len(features))
    pixel_graph = find_nearest_neighbors(features, data_rows, GRAPH_NEIGHBOR_COUNT, MAX_EXACT_SEARCH_ROWS, query_rows)
    if embedding_graph is None:
        return pixel_graph
    graphs, ratios = [pixel_graph, embedding_graph], []
    for graph in graphs:
        distances = np.maximum(1 - graph.similarities, 1e-6)
        ratios.append(distances / np.max(distances, 1, keepdims=True, initial=1e-6, where=graph.rows >= 0))
    order = np.argsort(np.hstack(ratios), 1, kind="stable")
    rows = np.take_along_axis(np.hstack([graph.rows for graph in graphs]), order, 1)
    return Neighbors(1 - np.take_along_axis(np.hstack(ratios), order, 1), mask_repeated_rows(rows))


def build_image_matcher(
    comparer: ImageComparer, labels: np.ndarray, class_changes: ClassChanges = frozenset()
) -> DuplicateMatcher:
    """Return a matcher that rejects the pairs whose transform changes the class. `labels` are those of the data.

    Within one set, such a pair is still a duplicate if its labels are equal.
    """

    def compute_similarity(query_rows: np.ndarray, data_rows: np.ndarray) -> np.ndarray:
        similarities, transforms = comparer.compare_rows(query_rows, data_rows)
        keys = zip(transforms.tolist(), labels[data_rows].tolist(), strict=True)
        is_changed = np.array([key in class_changes for key in keys], bool)
        if comparer.queries is comparer.data:
            is_changed &= labels[query_rows] != labels[data_rows]
        return np.where(is_changed, 0, similarities)

    min_similarity = MIN_SIMILARITY if comparer.data.images.shape[1] >= MIN_IMAGE_SIZE else 0.999
    return DuplicateMatcher(
        compute_similarity, min_similarity, certain_similarity=CERTAIN_SIMILARITY, diverse_distance=DIVERSE_DISTANCE
    )


def find_image_duplicates(
    views: ImageViews,
    labels: np.ndarray,
    exact_duplicate_index: np.ndarray,
    embedding_graph: Neighbors | None = None,
    thread_count: int = 1,
) -> tuple[DuplicateGroups, ClassChanges]:
    """Group the images of `views`, and return the transforms that were rejected because they change the class."""
    comparer = ImageComparer(views, views, thread_count)
    candidates = find_candidates(comparer, embedding_graph)
    groups = find_duplicate_groups(exact_duplicate_index, candidates, build_image_matcher(comparer, labels))
    transforms = comparer.compare_rows(groups.matches.query_rows, groups.matches.data_rows).transforms
    if class_changes := find_class_changes(views, labels, groups.matches, transforms):
        matcher = build_image_matcher(comparer, labels, class_changes)
        groups = find_duplicate_groups(exact_duplicate_index, candidates, matcher)
    return groups, class_changes
