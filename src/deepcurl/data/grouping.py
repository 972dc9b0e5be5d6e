"""Group rows by equal values or by connectivity. Group ids depend on the row order, not on how the values sort."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def factorize_values(values: Iterable[Any]) -> np.ndarray:
    """Return an int64 code (N,) for each of the hashable `values`, numbered from 0 in order of first appearance."""
    codes: dict[Any, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], dtype=np.int64)


def find_first_occurrences(values: Iterable[Any]) -> np.ndarray:
    """Return the index (N,) of the first occurrence of each of the hashable `values`. Each None is distinct."""
    first_rows: dict[Any, int] = {}
    return np.array([row if value is None else first_rows.setdefault(value, row) for row, value in enumerate(values)])


def merge_groupings(row_count: int, groupings: Sequence[np.ndarray]) -> np.ndarray:
    """Return group ids (row_count,) that join any two rows that one of `groupings` joins.

    Each grouping is a (row_count,) array that maps every row to a row of its group, as `find_first_occurrences` does.
    """
    edges = (edge for grouping in groupings for edge in enumerate(grouping.tolist()))
    return find_connected_components(row_count, edges)


def find_connected_components(row_count: int, edges: Iterable[tuple[int, int]]) -> np.ndarray:
    """Return the component id (row_count,) of each row, numbered from 0 in order of first appearance.

    `edges` are undirected pairs of rows. The algorithm is union-find with path halving.
    """
    parents = list(range(row_count))

    def find_root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for row, other_row in edges:
        parents[find_root(row)] = find_root(other_row)
    return factorize_values(map(find_root, range(row_count)))
