"""Total the cost of the jobs that Snakemake has scheduled, by stage."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from deepcurl.config.schema import Architecture, select_fields
from deepcurl.pipeline.cost.calibration import CpuSpeed
from deepcurl.pipeline.cost.data_size import read_data_size
from deepcurl.pipeline.cost.model import (
    ASSUMED_GPU_GIGAFLOPS,
    TRAINING_STEPS,
    CostModel,
    Duration,
    Work,
    estimate_controller_seconds,
)
from deepcurl.pipeline.cost.rates import MeasuredRate, Workload, compute_median_rate, get_workload, measure_rates
from deepcurl.pipeline.cost.remaining_work import RemainingWork
from deepcurl.pipeline.cost.schedule import SimulatedJob, simulate_schedule
from deepcurl.pipeline.definitions import Job, StudyJobs
from deepcurl.pipeline.plan import Plan, Wildcards
from deepcurl.pipeline.steps import STEPS, JobName
from deepcurl.study.preprocessing import has_trained_members
from deepcurl.utils import hardware

STAGES = {
    "prepare": ("prepare", "attach", "decide", "check", "fetch"),
    "train": ("train",),
    "probe": ("features", "probe"),
    "backbone": ("backbone",),
    "heads": ("heads", "probe_heads"),
    "issues": ("search", "survey", "leaks", "second_opinion"),
    "scores": ("scores", "diagnostics", "correlations", "ranks", "predict"),
    "students": ("students", "verdict"),
    "report": ("heat_map", "report"),
}
STAGE_BY_STEP = {step: stage for stage, steps in STAGES.items() for step in steps}
CONTROLLER_STAGE = "scheduler"
SUBMISSION_SECONDS = 10
"""Slurm's scheduling of one job, without any wait in the queue."""
SECONDS_PER_HOUR = 3600


class ScheduledJob(NamedTuple):
    """One job of Snakemake's graph."""

    step: str
    wildcards: Wildcards
    threads: int = 1
    dependencies: Sequence[int] = ()  # indices among the scheduled jobs
    gpu_count: int = 0  # that it requests from a cluster
    submission: Hashable | None = None  # equal for the jobs in one cluster job; None for a job on this machine


@dataclass
class StageCost:
    job_count: int = 0
    model_count: int = 0  # the members, backbones, heads or student runs that have work left
    gpu_hours: float = 0
    cpu_hours: float = 0
    peak_memory_mb: float = 0  # of one job
    disk_mb: float = 0
    seconds_by_basis: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def to_dict(self) -> dict[str, Any]:
        """`basis` is that of most of the stage's time."""
        fields = {name: value for name, value in vars(self).items() if name != "seconds_by_basis"}
        return fields | {"basis": max(self.seconds_by_basis, key=self.seconds_by_basis.__getitem__)}


class _JobCost(NamedTuple):
    work: Work
    duration: Duration
    basis: str
    model_count: int


class _StudyEstimator:
    """The costs of the `pending` jobs of `study`, with its reusable results and its measured rates."""

    def __init__(
        self,
        study: StudyJobs,
        pending: set[JobName],
        speed: CpuSpeed,
        jobs_per_gpu: int,
        is_forced: Callable[[str], bool],
    ) -> None:
        self._is_forced = is_forced
        self.size = read_data_size(study, pending)
        self.remaining = RemainingWork(study, pending, self.size)
        self.models = {on_gpu: CostModel(study.settings, self.size, speed, on_gpu) for on_gpu in (False, True)}
        self.unknown_models: set[str] = set()
        self._rates = measure_rates(study, speed, jobs_per_gpu)
        self._used_workloads: set[Workload] = set()
        self._embedded_students: set[Architecture] = set()

    @property
    def measured_job_count(self) -> int:
        return sum(self._rates[workload].job_count for workload in self._used_workloads)

    def estimate_job(self, job: Job, threads: int, on_gpu: bool) -> _JobCost:
        model = self.models[on_gpu]
        work, model_count = self._estimate_remaining_work(job, model)
        duration = work.compute_duration(threads, job.step in TRAINING_STEPS and not on_gpu)
        unknown_models = {entry.model for entry in model.list_models(job) if not model.is_model_known(entry)}
        basis = "assumed" if work.gpu_seconds or (unknown_models and job.step != "heads") else "calibrated"
        if (workload := get_workload(job, on_gpu)) in self._rates:
            rate, basis = self._rates[workload], "measured"
            self._used_workloads.add(workload)
            if self.remaining.is_data_current:
                work = replace(work, memory_mb=rate.peak_mb - model.estimate_startup(job).memory_mb)
        elif job.step in TRAINING_STEPS and (other_rate := self._find_training_rate(workload)):
            rate, basis = other_rate, "extrapolated"
        else:
            self.unknown_models |= unknown_models
            rate = MeasuredRate(1, 1)
        duration = Duration(duration.seconds * rate.wall_ratio, duration.cpu_seconds * rate.cpu_ratio)
        return _JobCost(work, duration, basis, model_count)

    def _find_training_rate(self, target: Workload) -> MeasuredRate | None:
        """Return the median rate of training on the device of `target`: of the same networks, or else of others."""

        def is_comparable(workload: Workload) -> bool:
            return all(self.models[False].is_model_known(model) and not model.frozen for model, _ in workload.models)

        candidates = [other for other in self._rates if other.step in TRAINING_STEPS and other.on_gpu == target.on_gpu]
        workloads = [other for other in candidates if other.models == target.models]
        if not workloads and is_comparable(target):
            workloads = list(filter(is_comparable, candidates))
        self._used_workloads.update(workloads)
        return compute_median_rate([self._rates[workload] for workload in workloads]) if workloads else None

    def _estimate_remaining_work(self, job: Job, model: CostModel) -> tuple[Work, int]:
        """Return the work of `job`, and the number of models that it trains or runs."""
        match job.step:
            case "train":
                fraction = self.remaining.get_training_fraction(job)
                return model.estimate_job(job, fraction), int(fraction > 0)
            case "backbone":
                return model.estimate_job(job, self.remaining.get_backbone_fraction(job)), 1
            case "students":
                runs = self.remaining.list_student_work(job)
                work = model.estimate_students(runs)
                for student, _ in runs:
                    if (architecture := select_fields(Architecture, student)) not in self._embedded_students:
                        self._embedded_students.add(architecture)
                        work += model.estimate_student_embeddings(student)
                return work, len(runs)
            case "features" | "probe" if not self._is_forced(job.step) and self.remaining.is_skipped(job):
                return Work(), 0
            case "heads":
                return model.estimate_job(job), job.study.settings.ensembles[job.name[1]].members
        return model.estimate_job(job), int(job.step == "probe")


def estimate_run_cost(
    plan: Plan,
    scheduled: Sequence[ScheduledJob],
    speed: CpuSpeed,
    cores: int,
    max_submitted_count: int = 1,
    is_forced: Callable[[str], bool] = lambda step: False,
) -> dict[str, Any]:
    """Return the cost of the `scheduled` jobs of `plan`, as `deepcurl plan --json` prints it.

    The jobs on this machine share `cores`, and a cluster runs at most `max_submitted_count` at once. `is_forced`
    says whether a step's jobs run even if they are up to date.
    """
    job_lists = [
        [job for chain in plan.list_chains(entry.step, entry.wildcards) for job in chain] for entry in scheduled
    ]
    pending: dict[StudyJobs, set[JobName]] = defaultdict(set)
    for job in (job for jobs in job_lists for job in jobs):
        pending[job.study].add(job.name)
    local_gpu_count = len(hardware.list_usable_gpus()) if plan.has_gpus and not plan.allocation else 0
    jobs_per_gpu = plan.config.jobs_per_gpu if local_gpu_count else 1
    estimators = {
        study: _StudyEstimator(study, names, speed, jobs_per_gpu, is_forced) for study, names in pending.items()
    }

    stages: dict[str, StageCost] = defaultdict(StageCost)
    simulated_jobs, submissions = [], set()
    for entry, jobs in zip(scheduled, job_lists, strict=True):
        on_gpu = STEPS[entry.step].uses_gpu and bool(entry.gpu_count or local_gpu_count)
        seconds, memory_mb = _add_process_cost(stages, estimators[jobs[0].study], entry, jobs, on_gpu)
        demands = {"cores": entry.threads, "gpus": int(on_gpu)}
        if entry.submission is not None:
            seconds += 0 if entry.submission in submissions else SUBMISSION_SECONDS
            submissions.add(entry.submission)
            demands, memory_mb = {"submissions": 1}, 0
        simulated_jobs.append(SimulatedJob(seconds, demands, entry.dependencies, memory_mb))
    schedule = simulate_schedule(
        simulated_jobs, {"cores": cores, "gpus": local_gpu_count, "submissions": max_submitted_count}
    )
    controller_seconds = estimate_controller_seconds(len(scheduled), speed) if scheduled else 0
    if scheduled:
        stages[CONTROLLER_STAGE].cpu_hours = controller_seconds / SECONDS_PER_HOUR
        stages[CONTROLLER_STAGE].seconds_by_basis["calibrated"] = 1

    rows = {name: stages[name].to_dict() for name in (*STAGES, CONTROLLER_STAGE) if name in stages}
    total = {key: sum(row[key] for row in rows.values()) for key in ("job_count", "gpu_hours", "cpu_hours", "disk_mb")}
    total["peak_memory_mb"] = max((row["peak_memory_mb"] for row in rows.values()), default=0)
    total["wall_hours"] = (schedule.wall_seconds + controller_seconds) / SECONDS_PER_HOUR
    return {
        "studies": {study.name: _describe_study(study, estimator) for study, estimator in estimators.items()},
        "stages": rows,
        "total": total,
        "machine": {
            "cores": cores,
            "gpu_count": local_gpu_count,
            "concurrent_memory_mb": schedule.peak_memory_mb,
            "core_gigaflops": speed.gigaflops,
        },
        "cluster": {"job_count": len(submissions), "max_job_count": max_submitted_count} if plan.allocation else None,
        "assumptions": _list_assumptions(rows, estimators, bool(submissions)),
    }


def _add_process_cost(
    stages: dict[str, StageCost], estimator: _StudyEstimator, entry: ScheduledJob, jobs: list[Job], on_gpu: bool
) -> tuple[float, float]:
    """Add the process of `entry`, which runs `jobs`, to `stages`. Return its seconds and its peak memory in MB."""
    startup = estimator.models[on_gpu].estimate_startup(jobs[0])
    costs = [(entry.step, _JobCost(Work(), startup.compute_duration(1), "", 0))]
    costs += [(job.step, estimator.estimate_job(job, entry.threads, on_gpu)) for job in jobs]
    stages[STAGE_BY_STEP[entry.step]].job_count += 1
    for step, (work, duration, basis, model_count) in costs:
        stage = stages[STAGE_BY_STEP[step]]
        stage.model_count += model_count
        # A cluster charges for the allocated cores, busy or not.
        cpu_seconds = duration.cpu_seconds if entry.submission is None else duration.seconds * entry.threads
        stage.cpu_hours += cpu_seconds / SECONDS_PER_HOUR
        stage.gpu_hours += on_gpu * duration.seconds / SECONDS_PER_HOUR
        stage.disk_mb += work.disk_mb
        if basis:
            stage.peak_memory_mb = max(stage.peak_memory_mb, startup.memory_mb + work.memory_mb)
            stage.seconds_by_basis[basis] += duration.seconds
    memory_mb = startup.memory_mb + max(cost.work.memory_mb for _, cost in costs[1:])
    return sum(cost.duration.seconds for _, cost in costs), memory_mb


def _describe_study(study: StudyJobs, estimator: _StudyEstimator) -> dict[str, Any]:
    size = estimator.size
    return {
        "directory": str(study.paths.directory),
        **size.shape._asdict(),
        "embedding_size": size.embedding_size,
        "test_count": size.test_count,
        "comparison_count": size.comparison_count,
        "origin": size.origin,
        "measured_job_count": estimator.measured_job_count,
    }


def _list_assumptions(
    rows: dict[str, dict[str, Any]], estimators: dict[StudyJobs, _StudyEstimator], has_submissions: bool
) -> list[str]:
    """Return a sentence for each assumption that applies."""
    lines = []
    if any(row["gpu_hours"] and row["basis"] == "assumed" for row in rows.values()):
        lines.append(
            f"GPU time assumes {ASSUMED_GPU_GIGAFLOPS // 1000} TFLOP/s, which was never measured and may be wrong "
            "several times over. Train one member first for a measured rate."
        )
    if unknown_models := sorted(set().union(*(estimator.unknown_models for estimator in estimators.values()))):
        lines.append(f"The size of {', '.join(unknown_models)} is unknown, and is assumed to be a ResNet-50's.")
    if has_submissions:
        lines.append("The cluster's cores are assumed to be as fast as this machine's, and its queue to be empty.")
    if "backbone" in rows:
        lines.append("Backbones take less time for images that other studies have left in the embedding cache.")
    for study, estimator in estimators.items():
        if has_trained_members(study.paths) and not estimator.remaining.is_data_current:
            lines.append(f"The data of {study.name} has changed, so every model is assumed to train again.")
    if any(
        estimator.size.origin == "built-in" and study.settings.data != "digits"
        for study, estimator in estimators.items()
    ):
        lines.append("Downloads are not counted.")
    return lines
