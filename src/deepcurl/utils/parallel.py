"""A thread pool for functions that release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _get_blas_controller() -> Any:
    """Return the controller of NumPy's BLAS. FAISS's BLAS is excluded: it uses OpenMP, whose limit is per thread."""
    import_module("numpy")  # loads its BLAS library
    libraries = ThreadpoolController().select(user_api="blas")
    paths = [
        library.filepath for library in libraries.lib_controllers if getattr(library, "threading_layer", "") != "openmp"
    ]
    return libraries.select(filepath=paths)


def count_blas_threads() -> int:
    """Return the number of threads that a NumPy matrix product currently uses."""
    return min((library.num_threads for library in _get_blas_controller().lib_controllers), default=1)


def map_ordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result]:
    """Yield `function(item)` for `items` in order, computed on `worker_count` threads.

    At most `2 * worker_count` items are read ahead, whereas `Executor.map` reads all of them by default. With several
    workers, NumPy's BLAS is limited to one thread, since its idle threads would spin on the workers' cores.
    """
    pending: deque[Future[Result]] = deque()
    is_oversubscribed = worker_count > 1 and count_blas_threads() > 1
    with (
        _get_blas_controller().limit(limits=1) if is_oversubscribed else nullcontext(),
        ThreadPoolExecutor(worker_count) as pool,
    ):
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * worker_count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
