"""Runs FAISS in a worker process, for systems on which its CUDA or OpenMP libraries conflict with torch's."""

import atexit
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing.shared_memory import SharedMemory

import numpy as np

from deepcurl.probes.knn.faiss_index import FaissIndex, SearchResult


@cache
def get_faiss_worker() -> ProcessPoolExecutor:
    """Return this process's single worker, which starts on first use."""
    worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _exit_with_parent)
    atexit.register(worker.shutdown)
    return worker


def search_in_worker(
    vectors: np.ndarray, support: np.ndarray, queries: np.ndarray, k: int, exact_up_to: int
) -> list[SearchResult]:
    """Build and search a `FaissIndex` in the worker, passing `vectors` through shared memory."""
    memory = SharedMemory(create=True, size=vectors.nbytes)
    try:
        np.ndarray(vectors.shape, vectors.dtype, memory.buf)[:] = vectors
        arguments = memory.name, vectors.shape, vectors.dtype, support, queries, k, exact_up_to
        return get_faiss_worker().submit(_search_shared_memory, *arguments).result()
    finally:
        memory.close()
        memory.unlink()


def _search_shared_memory(
    memory_name: str,
    shape: tuple[int, ...],
    dtype: np.dtype,
    support: np.ndarray,
    queries: np.ndarray,
    k: int,
    exact_up_to: int,
) -> list[SearchResult]:
    memory = SharedMemory(memory_name)
    index = FaissIndex(np.ndarray(shape, dtype, memory.buf), support, k, exact_up_to)
    results = list(index.search_in_chunks(queries))
    del index  # it refers to the buffer
    memory.close()
    return results


def _exit_with_parent() -> None:
    """Exit when the parent does. An executor's worker would otherwise outlive a killed parent and hold GPU memory."""

    def wait_for_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()
