"""A one-to-one pairing of the rows of two studies, which grows method by method."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from deepcurl.analysis.matching.examples import Examples

UNMATCHED = -1


class Pairing:
    def __init__(self, examples_a: Examples, examples_b: Examples) -> None:
        self.examples_a, self.examples_b = examples_a, examples_b
        self.rows_in_b = np.full(len(examples_a), UNMATCHED)  # for each row of A
        self.rows_in_a = np.full(len(examples_b), UNMATCHED)  # for each row of B
        self.methods = np.full(len(examples_a), None, object)  # for each row of A

    def __len__(self) -> int:
        return int((self.rows_in_b != UNMATCHED).sum())

    @property
    def is_complete(self) -> bool:
        """Whether every row of the smaller study has a match."""
        return len(self) == min(len(self.examples_a), len(self.examples_b))

    def get_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the matched rows of A in ascending order, and their rows in B."""
        rows_a = np.flatnonzero(self.rows_in_b != UNMATCHED)
        return rows_a, self.rows_in_b[rows_a]

    def add_pairs(self, rows_a: np.ndarray, rows_b: np.ndarray, method: str) -> None:
        """Match `rows_a[i]` with `rows_b[i]`, unless either has a match already."""
        is_new = (self.rows_in_b[rows_a] == UNMATCHED) & (self.rows_in_a[rows_b] == UNMATCHED)
        rows_a, rows_b = rows_a[is_new], rows_b[is_new]
        self.rows_in_b[rows_a], self.rows_in_a[rows_b], self.methods[rows_a] = rows_b, rows_a, method

    def add_equal_keys(self, keys_a: np.ndarray, keys_b: np.ndarray, method: str) -> None:
        """Match the unmatched rows whose content keys are equal. A key that is None matches nothing.

        Exact duplicates share a key. They are paired by path, file name, preceding example, label and order, with that
        precedence.
        """
        codes_a, codes_b = np.split(pd.factorize(np.concatenate([keys_a, keys_b]))[0], [len(keys_a)])
        self.add_pairs(*find_unique_pairs(codes_a, codes_b), method)
        a, b = self.examples_a, self.examples_b
        # Row numbers shift when a row is deleted, but the example before a duplicate stays the same.
        anchors_a = _fill_forward(np.where(self.rows_in_b != UNMATCHED, np.arange(len(a)), UNMATCHED))
        anchors_b = _fill_forward(self.rows_in_a)
        criteria: list[tuple[list[np.ndarray], list[np.ndarray]]] = []
        if a.has_text_ids and b.has_text_ids:
            criteria += [([a.ids], [b.ids]), ([_get_file_names(a.ids)], [_get_file_names(b.ids)])]
        criteria += [
            ([anchors_a, a.source_labels], [anchors_b, b.source_labels]),
            ([anchors_a], [anchors_b]),
            ([a.source_labels], [b.source_labels]),
            ([], []),
        ]
        for columns_a, columns_b in criteria:
            queues: dict[Hashable, deque[int]] = defaultdict(deque)
            for row, key in _list_candidates(b, self.rows_in_a, codes_b, columns_b):
                queues[key].append(row)
            candidates = _list_candidates(a, self.rows_in_b, codes_a, columns_a)
            pairs = np.array([(row, queues[key].popleft()) for row, key in candidates if queues[key]], int)
            rows_a, rows_b = pairs.reshape(-1, 2).T
            self.add_pairs(rows_a, rows_b, method)


def find_unique_pairs(keys_a: np.ndarray, keys_b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of A and of B whose key occurs exactly once in each. The integer key -1 matches nothing."""
    series_a, series_b = (pd.Series(keys).drop_duplicates(keep=False) for keys in (keys_a, keys_b))
    positions = pd.Index(series_b).get_indexer(pd.Index(series_a))
    is_shared = (positions >= 0) & (series_a != -1).to_numpy()
    return series_a.index.to_numpy()[is_shared], series_b.index.to_numpy()[positions[is_shared]]


def _list_candidates(
    examples: Examples, matches: np.ndarray, codes: np.ndarray, columns: Sequence[np.ndarray]
) -> list[tuple[int, Hashable]]:
    """Return each unmatched row with its code and `columns`. Dropped rows are last, since an export omits them."""
    rows = np.flatnonzero((matches == UNMATCHED) & (codes >= 0))
    rows = rows[np.argsort(examples.is_dropped[rows], kind="stable")]
    keys = zip(*(column[rows].tolist() for column in (codes, *columns)), strict=True)
    return list(zip(rows.tolist(), keys, strict=True))


def _fill_forward(values: np.ndarray) -> np.ndarray:
    """Replace each `UNMATCHED` by the last other value before it, if there is one."""
    return np.asarray(values[np.maximum.accumulate(np.where(values != UNMATCHED, np.arange(len(values)), 0))])


def _get_file_names(ids: np.ndarray) -> np.ndarray:
    return np.array([path.rpartition("/")[2] for path in ids], object)
