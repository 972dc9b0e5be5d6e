"""Correct the cost model by the time that a study's finished jobs took."""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from statistics import median
from typing import Any, NamedTuple

from deepcurl.config.schema import Architecture, select_fields
from deepcurl.errors import DeepCurlError
from deepcurl.pipeline.cost.calibration import CpuSpeed
from deepcurl.pipeline.cost.data_size import read_prepared_size
from deepcurl.pipeline.cost.model import TRAINING_STEPS, CostModel, count_training_steps
from deepcurl.pipeline.definitions import Job, StudyJobs
from deepcurl.pipeline.resources import DatasetShape
from deepcurl.study.results_directory import read_study_settings

SAMPLED_STEPS = ("train", "features", "probe", "students")
"""The steps with many similar jobs. A job of another step is unique, or may have reused a cached result unnoticed."""
MIN_STEP_FRACTION = 0.1
"""A job that took fewer of its training steps has mostly measured its fixed costs."""
MIN_UNVERIFIED_RATIO = 0.4
"""A record without `usage` counts only above this fraction of the model's time, since its job may have resumed."""


class MeasuredRate(NamedTuple):
    """The ratios of finished jobs' measured time to the cost model's."""

    wall_ratio: float
    cpu_ratio: float
    peak_mb: float = 0  # of their processes
    job_count: int = 1


class Workload(NamedTuple):
    """What jobs with the same rate share."""

    step: str
    on_gpu: bool
    models: frozenset[tuple[Architecture, Hashable]]  # each with its batch size, or with its `Extraction`


def get_workload(job: Job, on_gpu: bool) -> Workload:
    arguments = job.spec.arguments
    if job.step not in TRAINING_STEPS:
        models = [(arguments["architecture"], arguments["extraction"])] if job.step in SAMPLED_STEPS else []
        return Workload(job.step, on_gpu, frozenset(models))
    recipes = [arguments["training"]] if job.step == "train" else [entry.arm.cells[0] for entry in arguments["entries"]]
    models = [(select_fields(Architecture, recipe), recipe.batch_size) for recipe in recipes]
    return Workload(job.step, on_gpu, frozenset(models))


def measure_rates(study: StudyJobs, speed: CpuSpeed, jobs_per_gpu: int = 1) -> dict[Workload, MeasuredRate]:
    """Return the median rate of each workload that `study` has records of, under its current or its previous settings.

    `jobs_per_gpu` processes have shared each GPU.
    """
    if not (size := read_prepared_size(study)):
        return {}
    versions = [study]
    with suppress(DeepCurlError, AttributeError, KeyError, TypeError):  # the next run replaces a damaged file
        if (previous := read_study_settings(study.paths)) and previous != study.settings:
            versions.append(StudyJobs(study.name, previous, study.paths.directory, study.cores, study.is_on_cluster))
    samples: dict[Workload, dict[object, MeasuredRate]] = defaultdict(dict)
    for version in versions:
        models = {on_gpu: CostModel(version.settings, size, speed, on_gpu) for on_gpu in (False, True)}
        for name in (name for step in SAMPLED_STEPS for name in version.list_job_names(step)):
            job = version.get_job(name)
            record = job.state.read_record()
            with suppress(AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError):  # an incomplete record
                model = models[bool(record.get("usage", {}).get("gpu"))]
                if record["key"] == job.spec.key and (rate := _compute_rate(job, record, model, size.shape)):
                    wall_ratio = rate.wall_ratio / (jobs_per_gpu if model.on_gpu else 1)
                    samples[get_workload(job, model.on_gpu)][name] = rate._replace(
                        wall_ratio=wall_ratio, peak_mb=float(record["peak_mb"])
                    )
    return {workload: compute_median_rate(list(rates.values())) for workload, rates in samples.items()}


def compute_median_rate(rates: list[MeasuredRate]) -> MeasuredRate:
    return MeasuredRate(
        median(rate.wall_ratio for rate in rates),
        median(rate.cpu_ratio for rate in rates),
        max(rate.peak_mb for rate in rates),
        sum(rate.job_count for rate in rates),
    )


def _compute_rate(job: Job, record: dict[str, Any], model: CostModel, shape: DatasetShape) -> MeasuredRate | None:
    """Return the rate in the `record` of `job`, or None if the job did too little of its work to show one."""
    usage, arguments, is_training = record.get("usage"), job.spec.arguments, job.step in TRAINING_STEPS
    fraction = 1.0
    if usage and job.step == "train":
        fraction = usage["steps"] / count_training_steps(arguments["training"], arguments["split"], shape)
    elif usage and is_training:
        fraction = usage["steps"] / sum(entry.arm.cells[0].steps for entry in arguments["entries"])
        fraction = min(fraction, 1)  # waiting for another job's lock counts as steps too
    elif job.state.is_stale(job.spec.key, job.spec.input_record_names):  # it may have run on data of another size
        return None
    if fraction < MIN_STEP_FRACTION or arguments.get("twin"):
        return None
    work = model.estimate_job(job, fraction)
    expected = work.compute_duration(record["threads"], is_training and not model.on_gpu)
    if usage:
        return MeasuredRate(usage["seconds"] / expected.seconds, usage["cpu_seconds"] / expected.cpu_seconds)
    ratio = record["seconds"] / expected.seconds
    return MeasuredRate(ratio, ratio) if ratio >= MIN_UNVERIFIED_RATIO else None
