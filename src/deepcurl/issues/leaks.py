"""Leaks: pairs of a training example and an example of another set (test, validation or `against`) that repeats it."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from deepcurl.issues.duplicates import CANDIDATE_COUNT, DuplicateMatcher
from deepcurl.probes.knn.neighbors import Neighbors

LEAK_KINDS = IDENTICAL, NEAR, GROUP = "identical", "near", "group"


class Leak(NamedTuple):
    kind: str
    other_row: int  # index into the other set
    row: int  # index into the training data
    similarity: float | None


class Partitions(NamedTuple):
    """For each kind of leak, an array (N,) whose value is equal for the training rows that leak together."""

    identical: np.ndarray  # equal pixels or embeddings
    near: np.ndarray  # one near-duplicate group
    group: np.ndarray  # one user-defined group, such as a patient


def get_sort_key(leak: Leak) -> tuple[int, float, int, int]:
    """Order leaks from the strongest to the weakest: by `kind`, then by descending `similarity`."""
    return LEAK_KINDS.index(leak.kind), -(leak.similarity or 0), leak.other_row, leak.row


def find_leaks(
    identical_rows: np.ndarray,
    same_group_rows: np.ndarray,
    graph: Neighbors,
    matcher: DuplicateMatcher,
    partitions: Partitions,
) -> list[Leak]:
    """Return the strongest leak of every leaking example of either set: at most N + M pairs, strongest first.

    `identical_rows` and `same_group_rows` (M,) hold one matching training row for each row of the other set, or -1.
    `graph` holds the nearest training rows of each row of the other set.
    """
    identical = _expand_leaks(_build_leaks(IDENTICAL, identical_rows, 1.0), partitions.identical)
    same_group = _expand_leaks(_build_leaks(GROUP, same_group_rows, None), partitions.group)
    matches = [*identical, *_match_neighbors(graph, matcher)]
    matched_rows = {leak.row for leak in matches}
    if duplicates := [leak for leak in _expand_leaks(matches, partitions.near) if leak.row not in matched_rows]:
        other_rows, rows = np.array([(leak.other_row, leak.row) for leak in duplicates]).T
        matches += _build_near_leaks(other_rows, rows, matcher.compute_similarity(other_rows, rows))
    strongest = (_select_strongest([*matches, *same_group], attrgetter(side)) for side in ("other_row", "row"))
    return sorted({leak for leaks in strongest for leak in leaks.values()}, key=get_sort_key)


def _build_leaks(kind: str, rows: np.ndarray, similarity: float | None) -> list[Leak]:
    return [Leak(kind, other_row, row, similarity) for other_row, row in enumerate(rows.tolist()) if row >= 0]


def _build_near_leaks(other_rows: np.ndarray, rows: np.ndarray, similarities: np.ndarray) -> Iterator[Leak]:
    for other_row, row, similarity in zip(other_rows.tolist(), rows.tolist(), similarities.tolist(), strict=True):
        yield Leak(NEAR, other_row, row, min(1.0, similarity))


def _match_neighbors(graph: Neighbors, matcher: DuplicateMatcher) -> Iterator[Leak]:
    """Compare each row of `graph` with `CANDIDATE_COUNT` neighbors at a time, until none of those matches."""
    candidate_mask = graph.rows >= 0
    while candidate_mask.any():
        other_rows, rows, similarities = matcher.find_pairs(graph, candidate_mask)
        yield from _build_near_leaks(other_rows, rows, similarities)
        has_match = np.isin(np.arange(len(candidate_mask)), other_rows)
        candidate_mask &= (candidate_mask.cumsum(1, np.int16) > CANDIDATE_COUNT) & has_match[:, None]


def _expand_leaks(leaks: list[Leak], partition: np.ndarray) -> list[Leak]:
    """Return `leaks`, and for each training row the strongest leak of the rows with its `partition` value."""
    strongest = _select_strongest(leaks, lambda leak: partition[leak.row])
    rows = np.flatnonzero(np.isin(partition, partition[[leak.row for leak in leaks]]))
    return [*leaks, *(strongest[partition[row]]._replace(row=row) for row in rows.tolist())]


def _select_strongest(leaks: Iterable[Leak], get_key: Callable[[Leak], Hashable]) -> dict[Hashable, Leak]:
    return {get_key(leak): leak for leak in sorted(leaks, key=get_sort_key, reverse=True)}
