"""Three published subset selection rules, as baselines. Each returns `count` row indices and ignores issue flags."""

import heapq

import numpy as np

from deepcurl.curricula.subset_selection import Candidates
from deepcurl.utils.ranking import sort_easiest_first

STRATUM_COUNT = 50
D2_NEIGHBOR_COUNT = 5
D2_REVERSE_GAMMA = 0.1
D2_MIN_MESSAGE = 1e-7
"""The minimum score that a node sends to its neighbors, so that graph density breaks ties among scores of 0."""
CCS_CUTOFF, D2_CUTOFF = 0.3, 0.4
"""The hardest fraction that each rule's authors remove when they keep 10% of CIFAR-10."""


def select_moderate(candidates: Candidates, count: int, rng: np.random.Generator) -> np.ndarray:
    """Select the middle ranks of the Euclidean distance to the class's coordinate-wise median (Xia et al. 2023)."""
    assert candidates.raw_embeddings is not None
    distances = np.empty(len(candidates.labels))
    for rows in candidates.class_rows:
        vectors = candidates.raw_embeddings[rows]
        distances[rows] = np.linalg.norm(vectors - np.median(vectors, axis=0), axis=1)
    start = (len(distances) - count) // 2
    return sort_easiest_first(distances, rng)[start : start + count]


def _remove_hardest(difficulty: np.ndarray, count: int, cutoff: float, rng: np.random.Generator) -> np.ndarray:
    """Return the remaining rows. The papers tune `cutoff` per kept fraction; here it falls linearly to 0 at 70%."""
    fraction = cutoff * np.clip((0.7 - count / len(difficulty)) / 0.6, 0, 1)
    return sort_easiest_first(difficulty, rng)[: len(difficulty) - int(fraction * len(difficulty) + 1e-9)]


def _allocate_equal_budgets(group_sizes: np.ndarray, count: int) -> dict[int, int]:
    """Split `count` equally among groups, smallest first. Larger groups absorb what a small one cannot supply."""
    budgets: dict[int, int] = {}
    for group in np.argsort(group_sizes, kind="stable").tolist():
        budgets[group] = min(int(group_sizes[group]), count // (len(group_sizes) - len(budgets)))
        count -= budgets[group]
    return budgets


def select_ccs(candidates: Candidates, count: int, rng: np.random.Generator) -> np.ndarray:
    """Select random samples of equal size from difficulty strata of equal width (Zheng et al. 2023)."""
    rows = _remove_hardest(candidates.raw_difficulty, count, CCS_CUTOFF, rng)
    scores = candidates.raw_difficulty[rows]
    strata = np.digitize(scores, np.linspace(scores.min(), scores.max(), STRATUM_COUNT + 1)[1:-1])
    budgets = _allocate_equal_budgets(np.bincount(strata, minlength=STRATUM_COUNT), count)
    return np.concatenate([rng.permutation(rows[strata == stratum])[:budget] for stratum, budget in budgets.items()])


def select_d2(candidates: Candidates, count: int, rng: np.random.Generator) -> np.ndarray:
    """Apply `select_by_message_passing` per class, with equal budgets (Maharana et al. 2024, CIFAR-10 recipe).

    The result interleaves the classes, so that each prefix is balanced.
    """
    assert candidates.raw_embeddings is not None
    scores = candidates.forgetting
    if scores is None:
        scores = candidates.raw_difficulty - candidates.raw_difficulty.min()
    rows = np.sort(_remove_hardest(candidates.raw_difficulty, count, D2_CUTOFF, rng))
    labels, selections = candidates.labels[rows], []
    for label, budget in _allocate_equal_budgets(np.bincount(labels), count).items():
        if budget:
            class_rows = rows[labels == label]
            indices = select_by_message_passing(candidates.raw_embeddings[class_rows], scores[class_rows], budget)
            selections.append(class_rows[indices])
    rounds = np.concatenate([np.arange(len(selection)) for selection in selections])
    return np.concatenate(selections)[np.argsort(rounds, kind="stable")]


def _build_neighbor_graph(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sources (ascending), targets and Euclidean lengths of the symmetric k-NN graph's directed edges."""
    from sklearn.neighbors import NearestNeighbors  # slow to import, and absent on a GPU node

    neighbor_count = min(D2_NEIGHBOR_COUNT, len(vectors) - 1)
    distances, neighbors = NearestNeighbors(n_neighbors=neighbor_count).fit(vectors).kneighbors()
    edges = np.stack([np.repeat(np.arange(len(vectors)), neighbor_count), neighbors.ravel()], axis=1)
    edges, first_indices = np.unique(np.concatenate([edges, edges[:, ::-1]]), axis=0, return_index=True)
    return edges[:, 0], edges[:, 1], np.tile(distances.ravel(), 2)[first_indices].astype(np.float64)


def select_by_message_passing(vectors: np.ndarray, scores: np.ndarray, count: int) -> list[int]:
    """Return `count` indices into `vectors` (N, D), in selection order. `scores` (N,) are non-negative.

    A node's value is its score plus exp(−d) times each neighbor's score, for the Euclidean distance d. Each step
    selects the highest value and subtracts exp(−`D2_REVERSE_GAMMA` d) times that value from the node's neighbors.
    """
    if len(vectors) == 1:
        return [0]
    sources, targets, distances = _build_neighbor_graph(vectors)
    offsets = np.searchsorted(sources, np.arange(len(vectors) + 1))
    values = scores + np.bincount(sources, np.exp(-distances) * np.maximum(scores, D2_MIN_MESSAGE)[targets])
    heap = [(-value, index) for index, value in enumerate(values.tolist())]
    heapq.heapify(heap)
    selected: dict[int, None] = {}
    while len(selected) < count:
        negated_value, index = heapq.heappop(heap)
        if index not in selected and -negated_value == values[index]:  # otherwise the heap entry is stale
            selected[index] = None
            edges = slice(offsets[index], offsets[index + 1])
            values[targets[edges]] -= np.exp(-D2_REVERSE_GAMMA * distances[edges]) * values[index]
            for neighbor in targets[edges].tolist():
                heapq.heappush(heap, (-float(values[neighbor]), neighbor))
    return list(selected)


BASELINE_RULES = {"moderate": select_moderate, "ccs": select_ccs, "d2": select_d2}
