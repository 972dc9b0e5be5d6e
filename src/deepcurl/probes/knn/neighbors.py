"""Each example's nearest neighbors by cosine similarity, excluding the example itself."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from deepcurl.config.schema import KnnEngine
from deepcurl.probes.knn import engines

ROWS_PER_CHUNK = 2**15
GRAPH_NEIGHBOR_COUNT = 20
"""Neighbors of each example in the study's k-NN graph."""
MAX_CANDIDATE_COUNT = 2047
"""FAISS on a GPU returns at most 2,048 results, and one of them is the query itself."""


class Neighbors(NamedTuple):
    """Two arrays (Q, k), nearest first. A missing neighbor has the similarity -inf and the row -1."""

    similarities: np.ndarray
    rows: np.ndarray

    def select_nearest(self, k: int, allowed: np.ndarray) -> "Neighbors":
        """Return each query's first `k` neighbors for which the boolean mask `allowed`, of this shape, is true."""
        allowed = allowed & (self.rows >= 0)
        counts = np.cumsum(allowed, 1, np.int16)
        selected_indices = np.flatnonzero(allowed & (counts <= k))
        is_filled = np.arange(min(k, counts.shape[1])) < counts[:, -1:]
        similarities = np.full(is_filled.shape, -np.inf, np.float32)
        rows = np.full(is_filled.shape, -1, self.rows.dtype)
        similarities[is_filled] = self.similarities.take(selected_indices)
        rows[is_filled] = self.rows.take(selected_indices)
        return Neighbors(similarities, rows)


def find_nearest_neighbors(
    vectors: engines.Vectors,
    support: np.ndarray,
    k: int,
    exact_up_to: int,
    queries: np.ndarray | None = None,
    knn_engine: KnnEngine = "auto",
) -> Neighbors:
    """Return the `k` nearest neighbors of the rows `queries` among the rows `support` of `vectors` (N, D).

    `queries` is ascending, and defaults to all rows. `k` is capped at the size of `support`. The search may be
    approximate if `support` has more than `exact_up_to` rows.

    A query is removed from its own result by row index. Removing the nearest result instead would often remove an exact
    duplicate, and let the example vote for itself.
    """
    if queries is None:
        queries = np.arange(len(vectors))
    k = min(k, len(support))
    neighbors = Neighbors(np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int32))
    start = 0
    results = engines.search_rows(vectors, support, queries, min(k + 1, len(support)), exact_up_to, knn_engine)
    for similarities, positions in results:
        chunk = slice(start, start + len(positions))
        rows = np.where(positions >= 0, support[positions], -1)
        is_other_row = rows != queries[chunk, None]
        neighbors.similarities[chunk], neighbors.rows[chunk] = Neighbors(similarities, rows).select_nearest(
            k, is_other_row
        )
        start = chunk.stop
    return neighbors


class SharedSearch:
    """One search of `vectors` (N, D) that serves all splits of a frozen ensemble.

    `candidates` has enough neighbors among all rows that `k` remain when the fraction `holdout` is held out. Pass the
    `candidates` of an earlier search to reuse them.
    """

    def __init__(
        self,
        vectors: np.ndarray,
        k: int,
        holdout: float,
        exact_up_to: int,
        candidates: Neighbors | None = None,
        knn_engine: KnnEngine = "auto",
    ) -> None:
        self.vectors, self.k, self.knn_engine = vectors, k, knn_engine
        if candidates is None:
            # With a random split, fewer than `k` of these remain for about one example in a million.
            candidate_count = math.ceil((k + 6 * math.sqrt(k * holdout) + 3) / (1 - holdout))
            candidate_count = min(max(candidate_count, GRAPH_NEIGHBOR_COUNT), MAX_CANDIDATE_COUNT)
            all_rows = np.arange(len(vectors))
            candidates = find_nearest_neighbors(vectors, all_rows, candidate_count, exact_up_to, knn_engine=knn_engine)
        self.candidates = candidates

    def select_neighbors(self, training: np.ndarray) -> Neighbors:
        """Return each example's `k` nearest neighbors among the rows of the boolean mask `training` (N,)."""
        support = np.flatnonzero(training)
        k = min(self.k, len(support), self.candidates.rows.shape[1])
        neighbors = Neighbors(np.empty((len(training), k), np.float32), np.empty((len(training), k), np.int32))
        for start in range(0, len(training), ROWS_PER_CHUNK):
            chunk = slice(start, start + ROWS_PER_CHUNK)
            candidates = Neighbors(self.candidates.similarities[chunk], self.candidates.rows[chunk])
            is_training = training[candidates.rows]
            neighbors.similarities[chunk], neighbors.rows[chunk] = candidates.select_nearest(k, is_training)
        # Too few candidates remain when, for example, a large group is held out. Those rows get an exact search.
        incomplete_rows = np.flatnonzero(neighbors.rows[:, -1] < 0)
        if len(incomplete_rows):
            neighbors.similarities[incomplete_rows], neighbors.rows[incomplete_rows] = find_nearest_neighbors(
                self.vectors, support, self.k, len(support), incomplete_rows, self.knn_engine
            )
        return neighbors


def mask_repeated_rows(rows: np.ndarray) -> np.ndarray:
    """Return the neighbor `rows` (Q, k) with -1 for each that its query has listed before."""
    order = np.argsort(rows, 1, kind="stable")
    sorted_rows = np.take_along_axis(rows, order, 1)
    sorted_rows[:, 1:][sorted_rows[:, 1:] == sorted_rows[:, :-1]] = -1
    masked_rows = np.empty_like(rows)
    np.put_along_axis(masked_rows, order, sorted_rows, 1)
    return masked_rows


def merge_knn_graphs(graphs: list[Neighbors], load_embeddings: Callable[[], np.ndarray | None]) -> Neighbors:
    """Merge the k-NN `graphs` of several embeddings into one graph (N, at most `GRAPH_NEIGHBOR_COUNT`).

    Each example's neighbors from all graphs are ranked again by their inner products in the concatenated embeddings
    (N, D). `load_embeddings` returns those, and is not called for a single graph.
    """
    if len(graphs) == 1:
        return Neighbors(*(np.ascontiguousarray(values[:, :GRAPH_NEIGHBOR_COUNT]) for values in graphs[0]))
    rows = mask_repeated_rows(np.sort(np.concatenate([graph.rows[:, :GRAPH_NEIGHBOR_COUNT] for graph in graphs], 1), 1))
    similarities = np.full(rows.shape, -np.inf, np.float32)
    embeddings = np.asarray(load_embeddings(), np.float32)
    for row, neighbor_rows in enumerate(rows):
        is_present = neighbor_rows >= 0
        similarities[row, is_present] = embeddings[neighbor_rows[is_present]] @ embeddings[row]
    neighbor_count = min(GRAPH_NEIGHBOR_COUNT, graphs[0].rows.shape[1])
    order = np.argsort(-similarities, 1, kind="stable")[:, :neighbor_count]
    return Neighbors(np.take_along_axis(similarities, order, 1), np.take_along_axis(rows, order, 1))
