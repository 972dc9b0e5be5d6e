"""Measure this machine's CPU in a fraction of a second, so that estimates of cost hold on other processors."""

import ast
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from deepcurl.utils import hardware

MATRIX_SIZE = 512
REPEAT_COUNT = 12
REFERENCE_INTERPRETER_SECONDS = 0.0048
"""The CPU time of `_run_interpreter_workload` on the processor that the constants of `cost_model` were fitted on."""
_SOURCE = "def add(values, scale=2):\n    return {key: [scale * x for x in row] for key, row in values.items()}\n" * 40


class CpuSpeed(NamedTuple):
    """The speed of one core."""

    gigaflops: float  # per second, in a float32 matrix product
    interpreter_speed: float  # of Python code, as a multiple of the reference processor's
    has_bfloat16: bool = False


def measure_cpu_speed() -> CpuSpeed:
    """Time two short workloads by this thread's CPU time, which other processes hardly affect."""
    matrix = np.ones((MATRIX_SIZE, MATRIX_SIZE), np.float32)
    with threadpool_limits(1):
        product_seconds = _measure_seconds(lambda: matrix @ matrix)
    return CpuSpeed(
        2e-9 * MATRIX_SIZE**3 / product_seconds,
        REFERENCE_INTERPRETER_SECONDS / _measure_seconds(_run_interpreter_workload),
        hardware.has_cpu_bfloat16(),
    )


def average_cpu_speeds(first: CpuSpeed, second: CpuSpeed) -> CpuSpeed:
    """A virtual core's speed changes within seconds with its host's load, so one measurement is not enough."""
    return first._replace(
        gigaflops=(first.gigaflops + second.gigaflops) / 2,
        interpreter_speed=(first.interpreter_speed + second.interpreter_speed) / 2,
    )


def _run_interpreter_workload() -> None:
    """Allocate objects and call small functions, as imports and table code do."""
    ast.unparse(ast.parse(_SOURCE))


def _measure_seconds(function: Callable[[], object]) -> float:
    """Return the fastest repetition, since garbage collection and cold caches only add time."""
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = time.thread_time()
        function()
        durations.append(time.thread_time() - start_time)
    return max(min(durations), 1e-5)
