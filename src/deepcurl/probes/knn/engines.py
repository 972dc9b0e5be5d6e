"""Selects the k-NN engine, FAISS or torch, and runs a cosine search on it."""

import importlib.util
import sys
from collections.abc import Callable, Iterable
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Literal

import numpy as np

from deepcurl.config.schema import KnnEngine
from deepcurl.errors import DeepCurlError
from deepcurl.probes.knn.faiss_index import FaissIndex, SearchResult, has_faiss_gpus
from deepcurl.probes.knn.faiss_worker import get_faiss_worker, search_in_worker
from deepcurl.utils import hardware

if TYPE_CHECKING:
    from torch import Tensor

type Vectors = np.ndarray | Tensor

MIN_GPU_MULTIPLICATIONS = 10**12
"""With fewer multiplications, a GPU saves less time than starting torch takes."""


def select_engine(knn_engine: KnnEngine, allow_worker: bool = False) -> Literal["faiss", "torch"]:
    """Resolve `auto`: FAISS where it is installed for the device, and otherwise torch.

    Where FAISS conflicts with an imported torch it needs a worker process, which `auto` starts only if `allow_worker`.
    """
    has_faiss = importlib.util.find_spec("faiss") is not None
    if has_faiss and hardware.list_usable_gpus():
        warn_if_faiss_gpu_conflicts()
    if knn_engine == "faiss" and not has_faiss:
        raise DeepCurlError("`knn_engine: faiss` requires faiss-cpu or faiss-gpu, and neither is installed")
    if knn_engine != "auto":
        return knn_engine
    if not has_faiss or (_has_torch_conflict() and not allow_worker):
        return "torch"
    return "faiss" if not hardware.list_usable_gpus() or _is_faiss_gpu_available() else "torch"


def warn_if_faiss_gpu_conflicts() -> None:
    """Warn if `faiss-gpu` is installed beside `faiss-cpu`, as after a `pip install` of DeepCurl without `--no-deps`."""
    if all(any(metadata.distributions(name=name)) for name in ("faiss-gpu", "faiss-cpu")):
        hardware.warn_performance(
            "faiss-cpu and faiss-gpu overwrite each other's files, so FAISS may not use the GPU: "
            "run `pip uninstall -y faiss-cpu faiss-gpu && pip install faiss-gpu`"
        )


def describe_engine(engine: Literal["faiss", "torch"]) -> str:
    """Return a line for the user that names `engine` and its device."""
    is_on_gpu = bool(hardware.list_usable_gpus()) and (engine == "torch" or _is_faiss_gpu_available())
    engine_name = "FAISS" if engine == "faiss" else "torch"
    return f"The k-NN probes ran on {engine_name}, on the {'GPU' if is_on_gpu else 'CPU'}."


def search_rows(
    vectors: Vectors, support: np.ndarray, queries: np.ndarray, k: int, exact_up_to: int, knn_engine: KnnEngine = "auto"
) -> Iterable[SearchResult]:
    """Search the rows `support` of `vectors` (N, D), and return a `SearchResult` for each chunk of the rows `queries`.

    The search is approximate only with FAISS on a CPU, if `support` has more than `exact_up_to` rows.
    """
    if select_engine(knn_engine) == "torch":
        import torch

        from deepcurl.probes.knn.torch_index import TorchIndex
        from deepcurl.training.device import has_gpu

        device = torch.device("cuda" if has_gpu() else "cpu")
        return TorchIndex(vectors, support, device).search_in_chunks(queries, k)
    array = vectors if isinstance(vectors, np.ndarray) else vectors.cpu().numpy()
    if _has_torch_conflict():
        return search_in_worker(array, support, queries, k, exact_up_to)
    return FaissIndex(array, support, k, exact_up_to).search_in_chunks(queries)


def _has_torch_conflict() -> bool:
    """Alongside torch, FAISS loads a second set of CUDA libraries, or on macOS a second OpenMP, which crashes."""
    return "torch" in sys.modules and (sys.platform == "darwin" or bool(hardware.list_usable_gpus()))


@cache
def _is_faiss_gpu_available() -> bool:
    return get_faiss_worker().submit(has_faiss_gpus).result() if _has_torch_conflict() else has_faiss_gpus()


def select_gram_function(multiplication_count: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from float32 vectors (N, D) to their Gram matrix (N, N).

    It uses a GPU if the caller's total `multiplication_count` is at least `MIN_GPU_MULTIPLICATIONS`.
    """
    if multiplication_count < MIN_GPU_MULTIPLICATIONS or not hardware.list_usable_gpus():
        return lambda vectors: vectors @ vectors.T
    import torch

    def compute_gram_on_gpu(vectors: np.ndarray) -> np.ndarray:
        gpu_vectors = torch.from_numpy(vectors).cuda().double()  # a caller's TF32 and autocast do not affect float64
        return (gpu_vectors @ gpu_vectors.T).float().cpu().numpy()

    return compute_gram_on_gpu
