"""What a cluster allocates to a job, and how many models fit one job there."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from deepcurl.pipeline.resources import GPU_RUNTIME_MB, ResourceEstimate

OVERHEAD_MINUTES = 10
SAFETY_FACTOR = 3
MAX_GROUP_SIZE = 32
GPU_GROUP_SIZE = 8
"""Models that amortize a job's start and its compilation, where the GPU's memory and the time limit allow."""
MIN_JOB_SECONDS = 600
"""Shorter work is grouped up to this length, since scheduling and imports would outweigh it."""
DEFAULT_MAX_MINUTES = 720
DEFAULT_GPU_MEMORY_MB = 16_000


class Allocation(NamedTuple):
    """The resources of one job on a cluster. `max_minutes` has the time limits that the user has set, by rule."""

    gpus: int
    cores: int
    gpu_memory_mb: int = DEFAULT_GPU_MEMORY_MB
    max_minutes: Mapping[str, int] = {}

    def choose_group_size(self, rule: str, estimate: ResourceEstimate, threads: int) -> int:
        """Return how many models, each with this `estimate`, one job of `rule` should run."""
        seconds = estimate.compute_seconds(bool(self.gpus), threads)
        size = MIN_JOB_SECONDS / seconds
        if self.gpus:
            size = max(size, min(GPU_GROUP_SIZE, (self.gpu_memory_mb - GPU_RUNTIME_MB) / max(estimate.model_mb, 1)))
        available_seconds = 60 * (self.max_minutes.get(rule, DEFAULT_MAX_MINUTES) - OVERHEAD_MINUTES) / SAFETY_FACTOR
        return max(1, int(min(size, available_seconds / seconds, MAX_GROUP_SIZE)))


def compute_time_limit(model_seconds: list[float]) -> int:
    """Return the minutes to request for a job whose models take `model_seconds`.

    A group that was formed before the data's size was known may be longer than planned. Its request is capped, and a
    retry resumes it.
    """
    total, longest = (
        math.ceil(OVERHEAD_MINUTES + SAFETY_FACTOR * seconds / 60)
        for seconds in (sum(model_seconds), max(model_seconds))
    )
    return min(total, max(longest, DEFAULT_MAX_MINUTES))
