"""Run a group of training tasks in one process, each with its own random state and CUDA stream."""

import gc
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch

from deepcurl.utils import hardware
from deepcurl.utils.tasks import Task

MAX_CONCURRENCY = 8

type TaskFactory = Callable[[], Task[object]]
"""Starts a task. After an out-of-memory error it is called again, and the task resumes from its checkpoint."""


class _Slot:
    """The execution context of one running task.

    torch's global generators are swapped with the slot's around every step. A model's random numbers, dropout included,
    are therefore the same in any group, and each CUDA graph is bound to a generator state that no other graph uses.
    """

    def __init__(self, use_stream: bool) -> None:
        self._cpu_state = torch.get_rng_state()
        self._stream = torch.cuda.Stream() if use_stream else None
        if self._stream:
            self._cuda_generator = torch.cuda.default_generators[self._stream.device_index]
            self._cuda_state = self._cuda_generator.clone_state()

    @contextmanager
    def activate_context(self) -> Iterator[None]:
        torch.set_rng_state(self._cpu_state)
        if self._stream:
            outer_stream, outer_state = torch.cuda.current_stream(), self._cuda_generator.graphsafe_get_state()
            torch.cuda.set_stream(self._stream)
            self._cuda_generator.graphsafe_set_state(self._cuda_state)
        try:
            yield
        finally:
            self._cpu_state = torch.get_rng_state()
            if self._stream:
                torch.cuda.set_stream(outer_stream)
                self._cuda_generator.graphsafe_set_state(outer_state)


def choose_concurrency(model_mb: float, jobs_per_gpu: int) -> int:
    """Return how many models of `model_mb` fit in half of the job's GPU memory. The other half is for data."""
    available_mb = torch.cuda.mem_get_info()[1] / 2**20 / max(1, jobs_per_gpu) / 2
    return max(1, min(MAX_CONCURRENCY, int(available_mb / max(model_mb, 1))))


def run_group(factories: Iterable[TaskFactory], concurrency: int, use_streams: bool = False) -> list[Exception]:
    """Run all tasks, `concurrency` at a time in round-robin steps. Return the exceptions of those that failed.

    With `use_streams`, each running task has a CUDA stream and a CUDA generator state of its own.

    A task that raises does not stop the others. Running out of GPU memory halves `concurrency`, and is a failure
    only for a task that runs alone.
    """
    pending = deque(factories)
    free_slots = [_Slot(use_streams) for _ in range(min(concurrency, len(pending)))]
    running: deque[tuple[TaskFactory, Task[object], _Slot]] = deque()
    errors: list[Exception] = []
    try:
        while pending or running:
            while pending and free_slots:
                factory = pending.popleft()
                running.append((factory, factory(), free_slots.pop()))
            factory, task, slot = running[0]
            try:
                with slot.activate_context():
                    next(task)
            except StopIteration:
                pass
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # the frames hold the model's tensors
                if isinstance(error, torch.OutOfMemoryError) and len(running) > 1:
                    concurrency = len(running) // 2
                    hardware.warn_performance(
                        f"The GPU ran out of memory, so fewer models train at once: {concurrency} at a time."
                    )
                    pending.extendleft(reversed([factory for factory, _, _ in running]))
                    _close_tasks(running)
                    free_slots = [_Slot(use_streams) for _ in range(concurrency)]
                    continue
                errors.append(error)
            else:
                running.rotate(-1)
                continue
            running.popleft()
            free_slots.append(slot)
            if torch.cuda.is_initialized():  # a compiled model is part of reference cycles, which hold GPU memory
                gc.collect()
            hardware.release_freed_memory()
    finally:
        _close_tasks(running)
    return errors


def _close_tasks(running: deque[tuple[TaskFactory, Task[object], _Slot]]) -> None:
    """Stop the tasks in `running`, which releases their locks and their device memory."""
    if not running:
        return
    while running:
        _, task, slot = running.popleft()
        with slot.activate_context():
            task.close()
    gc.collect()
    torch.cuda.empty_cache()
