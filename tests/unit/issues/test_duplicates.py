import numpy as np
import pytest

from deepcurl.issues.duplicates import (
    DuplicateMatcher,
    build_embedding_matcher,
    detect_label_conflicts,
    find_duplicate_groups,
)
from deepcurl.probes.knn.neighbors import GRAPH_NEIGHBOR_COUNT, find_nearest_neighbors


def build_graph(vectors):
    return find_nearest_neighbors(vectors.astype(np.float32), np.arange(len(vectors)), GRAPH_NEIGHBOR_COUNT, 10**6)


def test_chain_of_similar_rows_is_not_merged_into_one_group():
    # Forty points in a line, each similar only to its direct neighbors.
    positions = np.arange(40)
    matcher = DuplicateMatcher(lambda first, second: 1 - 0.06 * np.abs(positions[first] - positions[second]), 0.9, 0.3)
    groups = find_duplicate_groups(
        positions, build_graph(np.stack([np.cos(positions / 40), np.sin(positions / 40)], 1)), matcher
    ).first_rows
    assert 2 <= np.bincount(groups).max() <= 5 and np.abs(groups - positions).max() <= 4


def test_near_duplicates_are_found_from_embeddings():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(300, 32)) + 2 * rng.normal(size=(3, 32))[np.arange(300) % 3]
    vectors = np.concatenate([vectors, vectors[:5] + 0.1 * rng.normal(size=(5, 32))]).astype(np.float32)
    graph = build_graph(vectors)
    groups = find_duplicate_groups(np.arange(305), graph, build_embedding_matcher(vectors, vectors, graph)).first_rows
    assert groups.tolist() == [*range(300), *range(5)]


@pytest.mark.parametrize("dimension", [3, 8, 16])
def test_close_low_dimensional_embeddings_are_not_duplicates(dimension):
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(600, dimension)) / 2 + np.eye(3, dimension)[np.arange(600) % 3]).astype(np.float32)
    graph = build_graph(vectors)
    groups = find_duplicate_groups(np.arange(600), graph, build_embedding_matcher(vectors, vectors, graph)).first_rows
    assert (groups != np.arange(600)).sum() <= 1


@pytest.mark.parametrize(("row_mask", "expected"), [([1] * 6, [0, 1, 2]), ([1, 1, 0, 1, 1, 1], [])])
def test_duplicates_with_different_labels_conflict(row_mask, expected):
    groups, labels = np.array([0, 0, 0, 3, 3, 5]), np.array([0, 0, 1, 1, 1, 0])
    assert np.flatnonzero(detect_label_conflicts(groups, labels, np.array(row_mask, bool))).tolist() == expected
