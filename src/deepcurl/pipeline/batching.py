"""Partition a study's student runs into batches, each of which is one job."""

import math

from deepcurl.config.schema import Curriculum
from deepcurl.config.serialization import to_cache_key_value
from deepcurl.curricula.design import Entry, Run, list_phase_entries
from deepcurl.pipeline.resources import DatasetShape, estimate_student_training
from deepcurl.utils.hashing import compute_hash

BATCH_GIGAFLOPS = 3e5  # a minute on a GPU, a quarter of an hour on a core
MAX_RUNS_PER_BATCH = 16


def _partition_runs(entries: list[Entry]) -> dict[str, list[Entry]]:
    """Return batches by the hash of their content. Their number is even, which keeps two cores busy."""
    if not entries:
        return {}
    gigaflops = estimate_student_training((entry.arm.cells[0] for entry in entries), DatasetShape()).network_gigaflops
    min_count = max(gigaflops / BATCH_GIGAFLOPS, len(entries) / MAX_RUNS_PER_BATCH, len(entries) ** 0.5 / 2)
    batch_count = min(len(entries), 2 * math.ceil(min_count / 2))
    batches = (entries[start::batch_count] for start in range(batch_count))
    return {compute_hash(to_cache_key_value(batch)): batch for batch in batches}


class StudentBatches:
    """`phases` maps `search` and `final` to their batches by name."""

    def __init__(self, curricula: dict[str, Curriculum]) -> None:
        self.phases = {phase: _partition_runs(entries) for phase, entries in list_phase_entries(curricula).items()}
        self._search_batch_by_run = {
            Run(entry.arm.cells[0], entry.seed): name
            for name, entries in self.phases["search"].items()
            for entry in entries
        }

    def list_required_searches(self, phase: str, batch: str) -> list[str]:
        """Return the search batches whose results select the cells of `batch`. It does not wait for other arms."""
        arms = {entry.arm for entry in self.phases[phase][batch]}
        runs = (run for arm in arms for cell_runs in arm.get_search_runs().values() for run in cell_runs)
        return sorted({self._search_batch_by_run[run] for run in runs})
