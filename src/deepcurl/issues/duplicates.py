"""Group exact and near-duplicates. Nearest neighbors are the candidates, and a pairwise comparison verifies each.

In datasets of digits or scans, unrelated images are also highly similar. A pair must therefore be far more similar than
the query is to its more distant neighbors, which gives its background similarity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deepcurl.data.grouping import find_connected_components, find_first_occurrences
from deepcurl.probes.embeddings import l2_normalize
from deepcurl.probes.knn.neighbors import Neighbors, mask_repeated_rows
from deepcurl.utils.hashing import get_fixed_permutation

CANDIDATE_COUNT = 2
BACKGROUND_RANKS = (7, 12, 19)  # from 0, so a group of up to eight is not its own background
MAX_DISTANCE_RATIO = 1 / 3  # of a duplicate's distance (1 - similarity) to the background distance
FALSE_MATCH_RATE = 1e-4  # the target probability that an unrelated embedding is as near as a duplicate
BACKGROUND_SAMPLE_SIZE = 64
MATCHING_ROUND_COUNT = 6
GROUPING_ROUND_COUNT = 3
MAX_EXACT_SEARCH_ROWS = 20_000


class Pairs(NamedTuple):
    """Arrays (P,) that describe P compared pairs."""

    query_rows: np.ndarray
    data_rows: np.ndarray
    similarities: np.ndarray

    def select_pairs(self, mask: np.ndarray) -> "Pairs":
        return Pairs(*(values[mask] for values in self))


class DuplicateGroups(NamedTuple):
    first_rows: np.ndarray  # (N,) the first row of each row's group; a row without a duplicate is its own group
    similarities: np.ndarray  # (N,) to the most similar row that it was compared with, in [0, 1]
    matches: Pairs


@dataclass(frozen=True)
class DuplicateMatcher:
    """A similarity function of query rows (P,) and data rows (P,), 1 for identical examples, and its thresholds."""

    compute_similarity: Callable[[np.ndarray, np.ndarray], np.ndarray]
    min_similarity: float
    max_distance_ratio: float = MAX_DISTANCE_RATIO
    certain_similarity: float = 1.0  # a pair at least this similar matches, whatever the background similarity
    diverse_distance: float = 1e-9  # if the dataset's background distance is less, the ratio shrinks in proportion

    def compare_candidates(self, graph: Neighbors, candidate_mask: np.ndarray) -> Pairs:
        """Compare each query row of `graph` (Q, K) with its first `CANDIDATE_COUNT` neighbors in `candidate_mask`."""
        candidates = graph.select_nearest(CANDIDATE_COUNT, candidate_mask).rows
        query_rows, ranks = np.nonzero(candidates >= 0)
        data_rows = candidates[query_rows, ranks]
        return Pairs(query_rows, data_rows, self.compute_similarity(query_rows, data_rows))

    def select_matches(self, graph: Neighbors, pairs: Pairs) -> Pairs:
        """Return those of `pairs` that are duplicates. `graph` has the neighbors that form each query's background."""
        pairs = pairs.select_pairs(pairs.similarities >= self.min_similarity)
        is_match = pairs.similarities >= self.certain_similarity
        uncertain_rows, inverse = np.unique(pairs.query_rows[~is_match], return_inverse=True)
        if len(uncertain_rows):
            # Three comparisons are a noisy estimate, so it is raised to the upper quartile of the dataset's.
            sample_rows = get_fixed_permutation(len(graph.rows))[:BACKGROUND_SAMPLE_SIZE]
            upper_quartile = np.quantile(self._compute_background_similarity(graph, sample_rows), 0.75)
            backgrounds = np.maximum(self._compute_background_similarity(graph, uncertain_rows), upper_quartile)
            max_ratio = self.max_distance_ratio * min(1, (1 - upper_quartile) / self.diverse_distance)
            max_distances = max_ratio * (1 - backgrounds[inverse])
            is_match[~is_match] = 1 - pairs.similarities[~is_match] <= max_distances
        return pairs.select_pairs(is_match)

    def find_pairs(self, graph: Neighbors, candidate_mask: np.ndarray) -> Pairs:
        """Return the duplicates among the pairs of `compare_candidates`."""
        return self.select_matches(graph, self.compare_candidates(graph, candidate_mask))

    def _compute_background_similarity(self, graph: Neighbors, rows: np.ndarray) -> np.ndarray:
        """Return the highest similarity of each of `rows` to its neighbors at `BACKGROUND_RANKS`, or 0 without any."""
        neighbor_rows = graph.rows[rows]
        is_present = neighbor_rows >= 0
        indices, columns = np.nonzero(is_present & np.isin(is_present.cumsum(1) - 1, BACKGROUND_RANKS))
        similarities = np.zeros(len(rows))
        np.maximum.at(similarities, indices, self.compute_similarity(rows[indices], neighbor_rows[indices, columns]))
        return similarities


def build_embedding_matcher(
    query_embeddings: np.ndarray, data_embeddings: np.ndarray, graph: Neighbors
) -> DuplicateMatcher:
    """Return a matcher of `query_embeddings` (Q, D) and `data_embeddings` (N, D) by cosine similarity.

    A duplicate must be far nearer than the typical neighbor in `graph`, which has the neighbors of each query.
    """

    def compute_similarity(query_rows: np.ndarray, data_rows: np.ndarray) -> np.ndarray:
        chunks = np.array_split(np.arange(len(query_rows)), 1 + len(query_rows) * data_embeddings.shape[1] // 2**22)
        products = (
            l2_normalize(query_embeddings[query_rows[chunk]]) * l2_normalize(data_embeddings[data_rows[chunk]])
            for chunk in chunks
        )
        return np.concatenate([product.sum(1) for product in products])

    distances = np.maximum(1 - graph.similarities[:, graph.rows.shape[1] // 4 :], 1e-7)
    distances = distances[np.isfinite(distances).all(1)]
    if not distances.size:
        return DuplicateMatcher(compute_similarity, 1.0)
    # Close neighbors are common in low dimensions. Distance grows with neighbor rank to the power of
    # 2 / intrinsic dimension (after Levina and Bickel 2004).
    exponent = np.median(np.log(distances[:, -1] / distances[:, 0])) / np.log(4)
    max_ratio = min(MAX_DISTANCE_RATIO, float((FALSE_MATCH_RATE / 5) ** exponent))
    return DuplicateMatcher(compute_similarity, 1 - max_ratio * float(np.median(distances[:, 0])), max_ratio)


def _find_components(row_count: int, pairs: Pairs) -> np.ndarray:
    return find_connected_components(row_count, zip(pairs.query_rows.tolist(), pairs.data_rows.tolist(), strict=True))


def _find_matches(graph: Neighbors, matcher: DuplicateMatcher) -> tuple[Pairs, np.ndarray]:
    """Return the duplicate pairs in `graph`, and each row's highest similarity (N,) to a candidate.

    After each round, a group counts as one neighbor of the rows outside it, and as none of its own rows. Members of a
    large group thereby reach each other, and are not each other's background.
    """
    row_count = len(graph.rows)
    matches = Pairs(np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32))
    best_similarities = np.zeros(row_count, np.float32)
    is_active = np.ones(row_count, bool)
    for _ in range(MATCHING_ROUND_COUNT):
        pairs = matcher.compare_candidates(graph, is_active[:, None])
        for rows in (pairs.query_rows, pairs.data_rows):
            np.maximum.at(best_similarities, rows, pairs.similarities)
        new_matches = matcher.select_matches(graph, pairs)
        if not len(new_matches.query_rows):
            break
        matches = Pairs(*map(np.concatenate, zip(matches, new_matches, strict=True)))
        components = _find_components(row_count, matches)
        neighbor_components = np.where(graph.rows >= 0, components[graph.rows], -1)
        is_removed = (mask_repeated_rows(neighbor_components) < 0) | (neighbor_components == components[:, None])
        is_active = (is_removed & (graph.rows >= 0)).any(1) & (best_similarities >= matcher.min_similarity)
        graph = graph._replace(rows=np.where(is_removed, -1, graph.rows))
    return matches, best_similarities


def _split_chains(row_count: int, matches: Pairs, matcher: DuplicateMatcher) -> np.ndarray:
    """Return a group (N,) for each row. Single linkage would merge a chain of similar examples, such as a video.

    So each row must match the center of its component, the row with the highest weighted degree. The other rows are
    regrouped in the next round.
    """
    groups = np.arange(row_count)
    for _ in range(GROUPING_ROUND_COUNT):
        sources, targets, similarities = matches
        components = _find_components(row_count, matches)
        degrees = np.bincount(np.concatenate([sources, targets]), np.tile(similarities, 2), row_count)
        rows = np.flatnonzero(degrees)
        rows = rows[np.lexsort((-degrees[rows], components[rows]))]
        centers = rows[find_first_occurrences(components[rows].tolist())] if len(rows) else rows
        edge_keys = np.concatenate([sources * row_count + targets, targets * row_count + sources])
        is_grouped = (rows == centers) | np.isin(rows * row_count + centers, edge_keys)
        min_edge_similarity = np.ones(row_count)
        np.minimum.at(min_edge_similarity, components[sources], similarities)
        # A row without an edge to its center may be twice as distant as the component's longest edge, plus 0.005.
        threshold = 2 * min_edge_similarity[components[rows[~is_grouped]]] - 1.005
        threshold = np.minimum(threshold, matcher.certain_similarity)
        is_grouped[~is_grouped] = matcher.compute_similarity(rows[~is_grouped], centers[~is_grouped]) >= threshold
        groups[rows[is_grouped]] = centers[is_grouped]
        matches = matches.select_pairs(np.isin(sources, rows[~is_grouped]) & np.isin(targets, rows[~is_grouped]))
    return groups


def find_duplicate_groups(
    exact_duplicate_index: np.ndarray, graph: Neighbors, matcher: DuplicateMatcher
) -> DuplicateGroups:
    """Group N rows. `exact_duplicate_index` (N,) has the first identical row of each, and `graph` the candidates."""
    row_count = len(exact_duplicate_index)
    neighbor_rows = mask_repeated_rows(np.where(graph.rows >= 0, exact_duplicate_index[graph.rows], -1))
    is_repeat = exact_duplicate_index != np.arange(row_count)
    neighbor_rows[(neighbor_rows == exact_duplicate_index[:, None]) | is_repeat[:, None]] = -1
    matches, similarities = _find_matches(graph._replace(rows=neighbor_rows), matcher)
    groups = _split_chains(row_count, matches, matcher)
    similarities[is_repeat] = similarities[exact_duplicate_index[is_repeat]] = 1
    return DuplicateGroups(
        find_first_occurrences(groups[exact_duplicate_index].tolist()), similarities.clip(0, 1), matches
    )


def detect_label_conflicts(duplicate_groups: np.ndarray, labels: np.ndarray, row_mask: np.ndarray) -> np.ndarray:
    """Return a boolean mask (N,) of the rows whose value of `duplicate_groups` (N,) has more than one of `labels`.

    Rows outside `row_mask` (N,) are ignored.
    """
    distinct_pairs = np.unique(np.stack([duplicate_groups, labels])[:, row_mask], axis=1)
    label_counts = np.bincount(distinct_pairs[0], minlength=len(duplicate_groups))
    return np.asarray(row_mask & (label_counts[duplicate_groups] > 1))
