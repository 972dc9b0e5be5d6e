"""A config as its studies' jobs, and the resources that they request."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from deepcurl.config.schema import Config, Study
from deepcurl.pipeline.allocation import MAX_GROUP_SIZE, Allocation, compute_time_limit
from deepcurl.pipeline.definitions import Job, StudyJobs
from deepcurl.pipeline.groups import MEMBER_STEPS, Group
from deepcurl.pipeline.resources import GPU_RUNTIME_MB, ResourceEstimate, combine_estimates
from deepcurl.pipeline.steps import STEPS, JobName
from deepcurl.pipeline.validation import resolve_config
from deepcurl.study.migrations import v1
from deepcurl.study.migrations.learning_rates import preserve_trained_settings
from deepcurl.utils import hardware

Wildcards = Mapping[str, str]
RETRY_MEMORY_FACTOR = 1.5


class Plan:
    """The jobs of every study in `config`, which is a dict as in a config file or a `Config` that is already resolved.

    All jobs share `cores`, unless each has a cluster's `allocation`. `results_directory` replaces the config's
    `results`, and `study_directory` the directory of a single study.
    """

    def __init__(
        self,
        config: Any,
        cores: int,
        allocation: Allocation | None = None,
        results_directory: Path | None = None,
        study_directory: Path | None = None,
    ) -> None:
        self.config, self.allocation = config if isinstance(config, Config) else resolve_config(config), allocation
        gpu_slots = 0 if allocation else len(hardware.list_usable_gpus()) * self.config.jobs_per_gpu
        self.has_gpus = bool(allocation.gpus if allocation else gpu_slots)

        def create_jobs(name: str, settings: Study) -> StudyJobs:
            directory = study_directory or Path(results_directory or self.config.results, name)
            return StudyJobs(
                name, settings, directory, allocation.cores if allocation else cores, bool(allocation), gpu_slots
            )

        self.studies = {name: create_jobs(name, settings) for name, settings in self.config.studies.items()}
        for name, raw_settings in ({} if config is self.config else config["studies"]).items():
            if raw_settings and v1.is_v1_study((study := self.studies[str(name)]).paths):
                v1_study = create_jobs(study.name, v1.restore_v1_learning_rates(study.settings, raw_settings))
                settings = preserve_trained_settings(study.settings, v1_study.settings, partial(_has_results, v1_study))
                self.studies[study.name] = create_jobs(study.name, settings)
        self.selected_studies = [self.studies[name] for name in self.config.run or self.studies]

    @property
    def resolved_config(self) -> Config:
        """The config with everything that was derived from the user's files."""
        return replace(self.config, studies={name: study.settings for name, study in self.studies.items()})

    def get_job(self, step: str, wildcards: Wildcards) -> Job:
        name: JobName = (step, *(wildcards[wildcard] for wildcard in STEPS[step].wildcards))
        return self.studies[wildcards["study"]].get_job(name)

    def list_chains(self, step: str, wildcards: Wildcards) -> list[list[Job]]:
        """Return the jobs that one Snakemake job of the rule `step` runs: a list for each model of a group."""
        if not STEPS[step].is_grouped:
            return [[self.get_job(step, wildcards)]]
        return Group.from_name(step, wildcards["models"]).list_chains(self.studies[wildcards["study"]])

    def get_threads(self, step: str, wildcards: Wildcards) -> int:
        return self.list_chains(step, wildcards)[0][0].definition.threads

    def choose_group_size(self, chain: list[Job], member_components: int = 1) -> int:
        """Return the most models with jobs like `chain` that one group may hold.

        `member_components` is Snakemake's `group-components: member`, where 1 leaves the size automatic.
        """
        if self.config.members_per_job:
            return self.config.members_per_job
        if member_components > 1 and chain[0].step in MEMBER_STEPS:
            return min(member_components, MAX_GROUP_SIZE)
        if not self.allocation:
            return MAX_GROUP_SIZE
        return self.allocation.choose_group_size(chain[0].step, estimate_chain(chain), chain[0].definition.threads)

    def get_resources(self, step: str) -> dict[str, Any]:
        """Return the rule's `resources`. Memory and time grow with each attempt. On a cluster, a step that can use a
        GPU gets one."""
        gpu_count = self.allocation.gpus if self.allocation and STEPS[step].uses_gpu else 0

        def get_memory_mb(wildcards: Wildcards, attempt: int) -> int:
            memory_mb = max(estimate_chain(chain).memory_mb for chain in self.list_chains(step, wildcards))
            return math.ceil((memory_mb + gpu_count * GPU_RUNTIME_MB) * RETRY_MEMORY_FACTOR ** (attempt - 1))

        def get_runtime_minutes(wildcards: Wildcards, attempt: int) -> int:
            chains, threads = self.list_chains(step, wildcards), self.get_threads(step, wildcards)
            seconds = [estimate_chain(chain).compute_seconds(bool(gpu_count), threads) for chain in chains]
            return compute_time_limit(seconds) << (attempt - 1)

        resources: dict[str, Any] = {"mem_mb": get_memory_mb, "runtime": get_runtime_minutes}
        if self.allocation:  # Snakemake caps `threads` at the submitting host's cores, but not `cpus_per_task`
            resources |= {"cpus_per_task": lambda wildcards: self.get_threads(step, wildcards), "gpu": gpu_count}
            if not gpu_count:
                resources["gpu_model"] = None
        return resources


def estimate_chain(chain: list[Job]) -> ResourceEstimate:
    shape = chain[0].study.get_shape()
    return combine_estimates(job.definition.estimate_resources(shape) for job in chain)


def _has_results(study: StudyJobs, step: str, *wildcards: str) -> bool:
    """Return whether a job of `step` whose name continues with `wildcards` has finished with the current settings."""
    names = [name for name in study.list_job_names(step) if name[1 : 1 + len(wildcards)] == wildcards]
    if step == "students":  # a batch is named by the hash of its settings
        return any(path.exists() for name in names for path in study.list_outputs(name))
    return any(job.state.read_record().get("key") == job.spec.key for job in map(study.get_job, names))
