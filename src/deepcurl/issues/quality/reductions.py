"""Reductions over batches of images."""

from functools import reduce

import numpy as np


def compute_quantiles(values: np.ndarray, mask: np.ndarray, fractions: tuple[float, ...]) -> np.ndarray:
    """Return the quantiles (len(fractions), N) of each of `values` (N, H, W), which are below 2**15, in `mask`."""
    mask = mask.reshape(len(mask), -1)
    sorted_values = np.sort(values.reshape(mask.shape) + ~mask * np.int32(2**15))  # NumPy vectorizes 32-bit sorts
    indices = np.round(np.outer(fractions, np.maximum(mask.sum(1) - 1, 0))).astype(int)
    return np.asarray(sorted_values[np.arange(len(mask)), indices] % 2**15, np.float32)


def sum_tiles(values: np.ndarray, tile_size: int) -> np.ndarray:
    """Return the float32 sums of the square tiles of `values` (N, S, S). Incomplete tiles are dropped."""
    stop = values.shape[1] // tile_size * tile_size
    slices = [slice(offset, stop, tile_size) for offset in range(tile_size)]
    row_sums = reduce(np.add, (values[:, rows].astype(np.float32) for rows in slices))
    return reduce(np.add, (row_sums[..., columns] for columns in slices))
