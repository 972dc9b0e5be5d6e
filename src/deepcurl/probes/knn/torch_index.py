"""Exact cosine search with torch, on a GPU or a CPU."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from deepcurl.training import device as devices

MAX_BLOCK_VALUES = 2**26
"""Maximum number of values in a block of vectors, and in a block of similarities."""


class TorchIndex:
    """An index of the rows `support` of `vectors` (N, D), which may be on the host or already on `device`.

    Blocks of rows stay on `device` within its memory budget; the others are copied for each search.
    """

    def __init__(self, vectors: np.ndarray | Tensor, support: np.ndarray, device: torch.device) -> None:
        self._vectors, self._support, self._device = vectors, support, device
        self.block_size = min(max(1, MAX_BLOCK_VALUES // vectors.shape[1]), 2**16)
        resident_count = devices.get_memory_budget(device) // vectors[:1].nbytes
        self._starts = range(0, len(support), self.block_size)
        self._resident_blocks = {
            start: self._load_block(start)
            for start in self._starts
            if min(start + self.block_size, len(support)) <= resident_count
        }

    def search_in_chunks(self, query_rows: np.ndarray, k: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the results of `search` for consecutive chunks of `query_rows`."""
        for chunk in np.split(query_rows, range(self.block_size, len(query_rows), self.block_size)):
            yield self.search(chunk, k)

    def search(self, query_rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the cosines and the positions in `support` of the `k` nearest to each row, both (Q, k)."""
        queries, query_scales = self._load_rows(query_rows)
        similarities = query_scales.new_empty(len(queries), 0)
        positions = similarities.long()
        for start in self._starts:
            block, block_scales = self._resident_blocks.get(start) or self._load_block(start)
            results = [
                _multiply_in_float32(chunk, block).mul_(block_scales).topk(min(k, len(block)), sorted=False)
                for chunk in queries.split(max(1, MAX_BLOCK_VALUES // len(block)))
            ]
            similarities = torch.cat([similarities, torch.cat([result.values for result in results])], 1)
            positions = torch.cat([positions, torch.cat([result.indices for result in results]) + start], 1)
            similarities, order = similarities.topk(min(k, similarities.shape[1]))
            positions = positions.gather(1, order)
        return (similarities * query_scales[:, None]).cpu().numpy(), positions.cpu().numpy()

    def _load_block(self, start: int) -> tuple[Tensor, Tensor]:
        return self._load_rows(self._support[start : start + self.block_size])

    def _load_rows(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return `rows` on the device and their reciprocal norms. A zero vector has a cosine of 0 with any other."""
        values = torch.as_tensor(self._vectors[rows]).to(self._device)
        if not (values.is_cuda and values.dtype == torch.float16):
            values = values.float()
        return values, 1 / torch.linalg.vector_norm(values, dim=1, dtype=torch.float32).clamp(min=1e-30)


def _multiply_in_float32(queries: Tensor, block: Tensor) -> Tensor:
    """Products of float16 values are exact in float32, so a GPU's matrix units lose no precision here."""
    if queries.dtype == torch.float16:
        return torch.mm(queries, block.T, out_dtype=torch.float32)
    return queries @ block.T
