"""Simulate a run's scheduler, for its wall time and for the memory of its concurrent jobs."""

import heapq
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class SimulatedJob(NamedTuple):
    seconds: float
    demands: Mapping[str, int]  # of each limited resource
    dependencies: Sequence[int] = ()  # indices of the jobs that must finish first
    memory_mb: float = 0


class Schedule(NamedTuple):
    wall_seconds: float
    peak_memory_mb: float  # summed over concurrent jobs


def simulate_schedule(jobs: Sequence[SimulatedJob], capacities: Mapping[str, int]) -> Schedule:
    """Start each of `jobs` as soon as its dependencies have finished and its demands fit, the longest first.

    A demand above its resource's capacity is reduced to it, as Snakemake does with threads.
    """
    demands = [{name: min(count, capacities[name]) for name, count in job.demands.items()} for job in jobs]
    unfinished_counts = [len(job.dependencies) for job in jobs]
    dependents: list[list[int]] = [[] for _ in jobs]
    for index, job in enumerate(jobs):
        for dependency in job.dependencies:
            dependents[dependency].append(index)
    ready = [index for index, count in enumerate(unfinished_counts) if not count]
    running: list[tuple[float, int]] = []  # a heap by end time
    available = dict(capacities)
    current_time = peak_memory_mb = 0.0
    while ready or running:
        for index in sorted(ready, key=lambda index: -jobs[index].seconds):
            if all(count <= available[name] for name, count in demands[index].items()):
                ready.remove(index)
                heapq.heappush(running, (current_time + jobs[index].seconds, index))
                for name, count in demands[index].items():
                    available[name] -= count
        peak_memory_mb = max(peak_memory_mb, sum(jobs[index].memory_mb for _, index in running))
        current_time, finished_index = heapq.heappop(running)
        for name, count in demands[finished_index].items():
            available[name] += count
        for index in dependents[finished_index]:
            unfinished_counts[index] -= 1
            if not unfinished_counts[index]:
                ready.append(index)
    return Schedule(current_time, peak_memory_mb)
