"""Partition a study's pending member and student jobs into groups, each of which is one Snakemake job.

A member's jobs keep their own keys, records and files, so a group's size and composition enter no key. Only work that
is pending is grouped, and a group exists for one run.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from deepcurl.config.schema import Architecture, select_fields
from deepcurl.pipeline.cache import StalenessSnapshot
from deepcurl.pipeline.definitions import Job, StudyJobs
from deepcurl.pipeline.steps import JobName

MEMBER_STEPS = ("train", "features", "probe")
EXCLUSIVE_PREFIX = "only"


@dataclass(frozen=True)
class Group:
    """The jobs from `first_step` to `last_step` of the members or student batches `indices` in `scope`.

    `first_step` is also the name of the group's rule. `scope` is an ensemble, or a phase of the students. An
    `is_exclusive` group serves a request for one member's files, and so depends on no larger group.
    """

    first_step: str
    last_step: str
    scope: str
    indices: tuple[int, ...]
    is_exclusive: bool = False

    @property
    def name(self) -> str:
        """The value of the rule's wildcard, such as `resnet18.0-7_12.probe`, from which a node rebuilds the group."""
        runs = (
            [index for _, index in run] for _, run in groupby(enumerate(self.indices), lambda pair: pair[1] - pair[0])
        )
        ranges = "_".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        return f"{self.scope}.{EXCLUSIVE_PREFIX * self.is_exclusive}{ranges}.{self.last_step}"

    @classmethod
    def from_name(cls, first_step: str, name: str) -> Group:
        scope, ranges, last_step = name.rsplit(".", 2)
        bounds = (text.split("-") for text in ranges.removeprefix(EXCLUSIVE_PREFIX).split("_"))
        indices = tuple(index for pair in bounds for index in range(int(pair[0]), int(pair[-1]) + 1))
        return cls(first_step, last_step, scope, indices, ranges.startswith(EXCLUSIVE_PREFIX))

    def list_chains(self, study: StudyJobs) -> list[list[Job]]:
        """Return each model's jobs, in the order in which they run."""
        if self.first_step == "students":
            batches = list(study.batches.phases[self.scope])
            return [[study.get_job(("students", self.scope, batches[index]))] for index in self.indices]
        steps = _list_member_steps(study, self.last_step)
        steps = steps[steps.index(self.first_step) :]
        return [[study.get_job((step, self.scope, str(index))) for step in steps] for index in self.indices]


def _list_member_steps(study: StudyJobs, last_step: str) -> list[str]:
    steps = MEMBER_STEPS[: MEMBER_STEPS.index(last_step) + 1]
    return [step for step in steps if step != "features" or step == last_step or study.settings.keep_features]


class GroupPlanner:
    """Finds the group of each pending job of `study`.

    `get_max_size` returns the most chains like its argument that one group may hold.
    """

    def __init__(
        self, study: StudyJobs, staleness: StalenessSnapshot, get_max_size: Callable[[list[Job]], int]
    ) -> None:
        self._study, self._staleness, self._get_max_size = study, staleness, get_max_size

    def find_group(self, name: JobName, needs_weights: bool, is_exclusive: bool) -> Group | None:
        """Return the group that runs the job `name`, or None if the job's files are up to date."""
        if not self._is_pending(name, needs_weights):
            return None
        if name[0] == "students":
            return self._student_groups[name]
        if not is_exclusive and name in self._member_groups:
            return self._member_groups[name]
        step, ensemble, member = name
        pending_steps = self._list_pending_steps(ensemble, member, step) or ["train"]  # only its weights are missing
        return Group(pending_steps[0], step, ensemble, (int(member),), is_exclusive=True)

    def _is_pending(self, name: JobName, needs_weights: bool = False) -> bool:
        outputs = [path for path in self._study.get_job(name).outputs if needs_weights or path.suffix != ".pt"]
        return self._staleness.is_stale(name) or not all(path.exists() for path in outputs)

    def _list_pending_steps(self, ensemble: str, member: str, last_step: str) -> list[str]:
        """Missing weights make `train` pending only where a later step has to read them."""
        later_steps = _list_member_steps(self._study, last_step)[1:]
        pending = [step for step in later_steps if self._is_pending((step, ensemble, member))]
        return ["train", *pending] if self._is_pending(("train", ensemble, member), bool(pending)) else pending

    @cached_property
    def _member_groups(self) -> dict[JobName, Group]:
        probe_names = set(self._study.list_job_names("probe"))
        unprobed_step = "features" if self._study.settings.keep_features else "train"
        singles = []
        for _, ensemble, member in self._study.list_job_names("train"):
            last_step = "probe" if ("probe", ensemble, member) in probe_names else unprobed_step
            if steps := self._list_pending_steps(ensemble, member, last_step):
                singles.append((Group(steps[0], steps[-1], ensemble, (int(member),)), None))
        return self._merge_groups(singles)

    @cached_property
    def _student_groups(self) -> dict[JobName, Group]:
        singles = []
        for phase, batches in self._study.batches.phases.items():
            for index, (batch, entries) in enumerate(batches.items()):
                if self._is_pending(("students", phase, batch)):
                    cells = [entry.arm.cells[0] for entry in entries]
                    workload = frozenset(
                        (select_fields(Architecture, cell), cell.batch_size, cell.steps) for cell in cells
                    )
                    singles.append((Group("students", "students", phase, (index,)), workload))
        return self._merge_groups(singles)

    def _merge_groups(self, singles: Iterable[tuple[Group, object]]) -> dict[JobName, Group]:
        """Merge groups of one that have the same steps, threads and workload. Return each job's group by its name."""
        study = self._study
        buckets: dict[tuple[str, str, str, int, object], list[int]] = defaultdict(list)
        for single, workload in singles:
            threads = single.list_chains(study)[0][0].definition.threads
            buckets[single.first_step, single.last_step, single.scope, threads, workload] += single.indices
        groups: dict[JobName, Group] = {}
        for (first_step, last_step, scope, threads, _), indices in buckets.items():
            max_size = self._get_max_size(Group(first_step, last_step, scope, (indices[0],)).list_chains(study)[0])
            slot_count = 1 if study.is_on_cluster else study.gpu_slots or max(1, study.cores // threads)
            for members in split_evenly(indices, max_size, slot_count):
                group = Group(first_step, last_step, scope, members)
                groups |= {job.name: group for chain in group.list_chains(study) for job in chain}
        return groups


def split_evenly(indices: list[int], max_size: int, slot_count: int) -> list[tuple[int, ...]]:
    """Split `indices` into near-equal parts of at most `max_size`, in a number that keeps `slot_count` slots busy."""
    group_count = slot_count * math.ceil(len(indices) / max_size / slot_count)
    return [tuple(part.tolist()) for part in np.array_split(indices, min(group_count, len(indices)))]
