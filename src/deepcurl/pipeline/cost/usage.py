"""Measure what one job uses, for its record. `deepcurl plan` derives its measured rates from these values."""

import sys
import time
from typing import Any

from deepcurl.utils.tasks import Task


class UsageMeter:
    """Counts time from its creation, except while a tracked task is suspended and its group runs other models."""

    def __init__(self) -> None:
        self._start_seconds, self._start_cpu_seconds = time.perf_counter(), time.process_time()
        self._step_count = 0

    def track_task[Result](self, task: Task[Result]) -> Task[Result]:
        """Run `task`, which yields once for each training step, and count its steps."""
        try:
            while True:
                try:
                    next(task)
                except StopIteration as stop:
                    result: Result = stop.value
                    return result
                self._step_count += 1
                seconds, cpu_seconds = time.perf_counter(), time.process_time()
                yield
                self._start_seconds += time.perf_counter() - seconds
                self._start_cpu_seconds += time.process_time() - cpu_seconds
        finally:
            task.close()

    def get_usage(self) -> dict[str, Any]:
        """Return the `usage` of a job's record. A job that resumed or reused a result has fewer `steps`."""
        torch = sys.modules.get("torch")
        cuda = getattr(torch, "cuda", None)  # another thread may still be importing torch
        return {
            "seconds": round(time.perf_counter() - self._start_seconds, 3),
            "cpu_seconds": round(time.process_time() - self._start_cpu_seconds, 3),
            "steps": self._step_count,
            "gpu": bool(cuda and cuda.is_initialized()),
        }
