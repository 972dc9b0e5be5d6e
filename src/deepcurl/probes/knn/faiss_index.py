"""Cosine search with FAISS: exact on a GPU, and on a CPU exact or approximate with an inverted file (IVF)."""

import importlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from deepcurl.probes.embeddings import VALUES_PER_CHUNK, iterate_normalized_chunks, l2_normalize
from deepcurl.utils import hardware
from deepcurl.utils.hashing import create_rng
from deepcurl.utils.parallel import count_blas_threads, map_ordered

type SearchResult = tuple[np.ndarray, np.ndarray]
"""Similarities and positions in the support, both (Q, k), nearest first. Position -1 is no neighbor."""

PROBED_LIST_COUNT = 24
"""The number of inverted lists that a query visits: FAISS's `nprobe`."""
MAX_GPU_K = 2048
MAX_MATMUL_THREADS = 8
"""One thread inserts the results of all of them into the heaps."""
BLOCK_SIZE = 1000
"""Rows in a block of an exact search. Transposing a block whose size is a power of two would thrash the CPU cache."""


class FaissIndex:
    """An index of the rows `support` of `vectors` (N, D), for the `k` nearest neighbors.

    It is exact on the GPUs if FAISS can use them. Otherwise it is exact for up to `exact_up_to` rows of `support`, and
    an inverted file for more.
    """

    # On a CPU, NumPy computes the similarities and FAISS's heaps select the largest, because `Index.search` is slower.
    # With FAISS 1.16 on two AVX2 cores, `IndexFlatIP` takes 1.9 times as long for all neighbors among 10,000 vectors of
    # 384 dimensions and 3.6 times for 1,280, and 1.5 to 1.9 times for some of the rows. The inverted file's own search
    # takes 2.7 times as long among 40,000 vectors.

    def __init__(self, vectors: np.ndarray, support: np.ndarray, k: int, exact_up_to: int) -> None:
        self._vectors, self._support, self._k = vectors, support, k
        self.gpu_index: Any = None
        self.ivf_index: Any = None
        if _is_faiss_gpu_usable(len(support) * vectors.shape[1], k):
            self.gpu_index = _build_gpu_index(vectors, support)
        elif len(support) > exact_up_to:
            self.ivf_index = _build_ivf_index(vectors, support)

    def search_in_chunks(self, query_rows: np.ndarray) -> Iterator[SearchResult]:
        """Yield the results for consecutive chunks of the ascending `query_rows`."""
        if self.gpu_index is None and self.ivf_index is None and len(query_rows) == len(self._vectors):
            yield self._search_all_rows()
            return
        for queries in iterate_normalized_chunks(self._vectors, query_rows):
            if self.gpu_index is not None:
                yield self.gpu_index.search(queries, self._k)
            elif self.ivf_index is not None:
                yield self._search_inverted_lists(queries)
            else:
                yield self._search_blocks(queries)

    def _search_inverted_lists(self, queries: np.ndarray) -> SearchResult:
        """Search the inverted file with one matrix product for each list, where FAISS compares one pair at a time."""
        from faiss.contrib.inspect_tools import get_invlist

        index = self.ivf_index
        probed_lists = index.quantizer.assign(queries, PROBED_LIST_COUNT).ravel()
        sorted_queries = np.argsort(probed_lists, kind="stable") // PROBED_LIST_COUNT
        queries_by_list = np.split(sorted_queries, np.bincount(probed_lists).cumsum()[:-1])
        with _create_result_heap(len(queries), self._k) as heap:
            for list_number, query_indices in enumerate(queries_by_list):
                if not len(query_indices) or not index.invlists.list_size(list_number):
                    continue
                positions, codes = get_invlist(index.invlists, list_number)
                list_vectors = index.sq.decode(codes)
                chunk_size = max(1, VALUES_PER_CHUNK // len(positions))
                for chunk in np.split(query_indices, range(chunk_size, len(query_indices), chunk_size)):
                    heap.add_result_subset(chunk, queries[chunk] @ list_vectors.T, positions)
        return heap.D, heap.I

    def _search_blocks(self, queries: np.ndarray) -> SearchResult:
        """Search exactly, one block of the support at a time. A flat index would copy all of it."""
        with _create_result_heap(len(queries), self._k) as heap:
            for start in range(0, len(self._support), BLOCK_SIZE):
                block = l2_normalize(self._vectors[self._support[start : start + BLOCK_SIZE]])
                heap.add_result_subset(np.arange(len(queries)), queries @ block.T, start + np.arange(len(block)))
        return heap.D, heap.I

    def _search_all_rows(self) -> SearchResult:
        """Search exactly for every row of `vectors`, computing the similarity of two support rows only once."""
        vectors, support_size = self._vectors, len(self._support)
        order = np.concatenate([self._support, np.setdiff1d(np.arange(len(vectors)), self._support)])
        starts = [*range(0, support_size, BLOCK_SIZE), *range(support_size, len(order), BLOCK_SIZE)]
        block_rows = zip(starts, np.split(order, starts[1:]), strict=True)
        blocks = {start: l2_normalize(vectors[rows]) for start, rows in block_rows}

        def multiply_blocks(block_pair: tuple[int, int]) -> list[tuple[np.ndarray, int, int]]:
            """Return (similarities, first query, first position), also transposed if both blocks are in the support."""
            query_start, support_start = block_pair
            similarities = blocks[query_start] @ blocks[support_start].T
            products = [(similarities, query_start, support_start)]
            if support_start < query_start < support_size:
                products.append((similarities.T.copy(), support_start, query_start))
            return products

        block_pairs = [
            (query_start, support_start)
            for query_start in starts
            for support_start in starts
            if support_start <= query_start and support_start < support_size
        ]
        worker_count = min(count_blas_threads(), MAX_MATMUL_THREADS)
        with _create_result_heap(len(order), self._k) as heap:
            products = chain.from_iterable(map_ordered(multiply_blocks, block_pairs, worker_count))
            for similarities, first_query, first_position in products:
                query_offsets, position_offsets = map(np.arange, similarities.shape)
                heap.add_result_subset(first_query + query_offsets, similarities, first_position + position_offsets)
        inverse_order = np.argsort(order)
        return heap.D[inverse_order], heap.I[inverse_order]


def has_faiss_gpus() -> bool:
    """Return whether the installed build of FAISS detects a GPU. This imports FAISS."""
    return bool(importlib.import_module("faiss").get_num_gpus())


def _is_faiss_gpu_usable(value_count: int, k: int) -> bool:
    """FAISS holds all `value_count` values on each GPU in float32, and may use a quarter of its memory for them."""
    return k <= MAX_GPU_K and has_faiss_gpus() and 4 * value_count <= hardware.get_min_gpu_bytes() / 4


def _build_gpu_index(vectors: np.ndarray, support: np.ndarray) -> Any:
    import faiss

    index = faiss.IndexFlatIP(vectors.shape[1])
    for chunk in iterate_normalized_chunks(vectors, support):  # on the host, since a growing index is held twice
        index.add(chunk)
    return faiss.index_cpu_to_all_gpus(index)


def _build_ivf_index(vectors: np.ndarray, support: np.ndarray) -> Any:
    """Return an inverted file of float16 vectors with 2 √len(`support`) lists, trained on 30 rows for each list."""
    import faiss

    list_count = round(2 * math.sqrt(len(support)))
    index: Any = faiss.index_factory(vectors.shape[1], f"IVF{list_count},SQfp16", faiss.METRIC_INNER_PRODUCT)
    index.by_residual = False
    index.cp.niter = 5
    index.cp.min_points_per_centroid = 1
    sample_rows = create_rng("lists").choice(support, min(len(support), 30 * list_count), replace=False)
    index.train(l2_normalize(vectors[np.sort(sample_rows)]))
    for chunk in iterate_normalized_chunks(vectors, support):
        index.add(chunk)
    return index


@contextmanager
def _create_result_heap(query_count: int, k: int) -> Iterator[Any]:
    """Yield a `faiss.ResultHeap` of the `k` largest similarities of each query, and sort it on exit."""
    import faiss

    heap = faiss.ResultHeap(query_count, k, keep_max=True)
    thread_count = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)  # FAISS's idle threads would spin on the cores that NumPy's BLAS uses
    try:
        yield heap
        heap.finalize()
    finally:
        faiss.omp_set_num_threads(thread_count)
