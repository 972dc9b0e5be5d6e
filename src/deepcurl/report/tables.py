"""Helpers for a study's tables: grouping the rows of small ones, and streaming the columns of wide ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from deepcurl.utils.parquet import Row, to_numpy_array

ROWS_PER_BLOCK = 1024


def group_rows(rows: Iterable[Row], *keys: str) -> dict[Any, list[Row]]:
    """Group `rows` by the value of one key, or by the tuple of several, in order of first occurrence."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys) if len(keys) > 1 else row[keys[0]]].append(row)
    return dict(groups)


def iterate_column_blocks(path: Path, name: str) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the row slice and the values of each block of the (N, C) column `name`, which may not fit in memory."""
    start = 0
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        for batch in file.iter_batches(ROWS_PER_BLOCK, columns=[name], use_threads=False):
            yield slice(start, start + len(batch)), to_numpy_array(batch[name])
            start += len(batch)
