"""Run one study in a directory of the user's choice, for `deepcurl score`.

A frozen study is a fixed sequence of calls in this process, which saves each job its imports. A study that trains
networks is passed to Snakemake.
"""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, nullcontext
from pathlib import Path
from threading import Event
from typing import Any

from deepcurl.data.sources.built_in import BUILT_IN_DATASETS, IN_MEMORY
from deepcurl.data.sources.directory_layout import LABELS_FROM_DIRECTORIES
from deepcurl.errors import DeepCurlError
from deepcurl.models.openvino.precision import select_weight_bits
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.cache import StalenessSnapshot
from deepcurl.pipeline.definitions import ATTACH, DECIDE, PREPARE, Job, StudyJobs
from deepcurl.pipeline.execution import create_context, import_step_function, iterate_job
from deepcurl.pipeline.monitoring.job_reporter import record_failure
from deepcurl.pipeline.monitoring.run_tracker import RunTracker
from deepcurl.pipeline.plan import Plan
from deepcurl.pipeline.progress import EventHandler, ProgressMonitor, display_progress
from deepcurl.pipeline.snakemake_runner import run_workflow
from deepcurl.pipeline.steps import STEPS, JobName
from deepcurl.study.decision_status import mark_decisions_pending
from deepcurl.study.job_state import JobState
from deepcurl.study.locking import acquire_study_locks
from deepcurl.study.migrations.split_groups import preserve_split_groups
from deepcurl.study.output_directory import record_study_source, validate_output_directory
from deepcurl.study.results_directory import write_study_settings
from deepcurl.study.source_locator import record_source_location
from deepcurl.utils import hardware
from deepcurl.utils.tasks import run_to_completion
lazy from deepcurl.study.scored_splits import describe_evaluation_rows, find_evaluation_rows
lazy from deepcurl.training.device import preserve_torch_state

STUDY_NAME = "study"
SCORING_STEPS = [step for step in list(STEPS)[: list(STEPS).index("scores") + 1] if step != "leaks"]
MEMORY_FRACTION = 0.8
MAX_CONCURRENT_BACKBONES = 2  # converting a model takes three times its weights in memory
NON_PATH_VALUES = {
    "data": [*BUILT_IN_DATASETS, IN_MEMORY],
    "test": list(BUILT_IN_DATASETS),
    "against": list(BUILT_IN_DATASETS),
    "labels_from": [LABELS_FROM_DIRECTORIES],
    "human": [],
    "decisions": [],
}
"""For each setting that may be a path, its values that are not."""


def run_study(
    settings: dict[str, Any],
    output_directory: Path,
    scores_only: bool = False,
    show_progress: bool = True,
    source_location: Sequence[Any] = (),
    **in_memory_arguments: Any,
) -> StudyPaths:
    """Build the study that `settings` describe, as in a config, and return its paths.

    `in_memory_arguments` go to `prepare_dataset`. `source_location` then has the arguments of
    `record_source_location`, which tell the report and an export where that data came from.
    """
    path_keys = [key for key, values in NON_PATH_VALUES.items() if key in settings and settings[key] not in values]
    settings = settings | {key: str(Path(settings[key]).expanduser().absolute()) for key in path_keys}
    for key in {"data", "test", "against"}.intersection(path_keys):
        validate_output_directory(output_directory, settings[key])
    config = {"studies": {STUDY_NAME: settings}}
    try:
        with display_progress(show_progress) as on_event, ExitStack() as tracking:
            directory = output_directory.expanduser().absolute()
            study = Plan(config, hardware.count_cores(), study_directory=directory).studies[STUDY_NAME]
            study.is_in_process = True
            for name in (PREPARE, ATTACH, DECIDE):  # these validate the user's files, before any directory is created
                study.get_job(name)
            is_frozen = all(model.frozen for model in study.settings.models)
            if is_frozen:
                jobs = list_pending_jobs(study, SCORING_STEPS if scores_only else STEPS)
            else:
                jobs = [study.get_job(PREPARE)] if in_memory_arguments else []
            with ExitStack() as locks:
                acquire_study_locks([study.paths], locks)
                tracker = tracking.enter_context(_track_run(study, jobs, is_frozen))
                preserve_split_groups(study.paths)
                write_study_settings(study.paths, study.settings)
                record_study_source(study.paths, settings["data"])
                if study.get_job(DECIDE).spec.is_outdated():
                    mark_decisions_pending(study.paths, study.settings.decisions)
                if in_memory_arguments:
                    record_source_location(study.paths, *source_location)
                with ProgressMonitor(jobs, on_event, show_estimate=is_frozen):
                    run_jobs(jobs, in_memory_arguments, tracker.heartbeat_id)
            if not is_frozen:
                _run_with_snakemake(config, study.paths, "all_scores" if scores_only else "all", on_event)
            if rows := find_evaluation_rows(study.paths):
                on_event({"line": describe_evaluation_rows(study.paths, rows)})
    except DeepCurlError as error:  # the user wrote no config, so its key path would only confuse
        error.args = (re.sub(rf"^studies\.{STUDY_NAME}(\.|: )", "", str(error)),)
        raise
    return study.paths


def _track_run(study: StudyJobs, jobs: list[Job], is_frozen: bool) -> RunTracker:
    """Unless the study `is_frozen`, Snakemake replaces this record. Until then, jobs that never ran are scheduled."""

    def has_record(name: JobName) -> bool:
        return JobState(study.paths, "-".join(name)).record.exists()

    names = [] if is_frozen else [name for step in STEPS for name in study.list_job_names(step) if not has_record(name)]
    return RunTracker(study, [*(job.name for job in jobs), *names], has_record)


def list_pending_jobs(study: StudyJobs, steps: Iterable[str]) -> list[Job]:
    """Return the jobs of `steps` that may have to run, in the order of `steps`."""
    staleness = StalenessSnapshot(study.get_spec)
    jobs = [study.get_job(name) for step in steps for name in study.list_job_names(step) if staleness.is_pending(name)]
    if any(job.definition.requires_validation for job in jobs):
        return jobs
    return [job for job in jobs if job.step not in ("check", "fetch")]  # so that a finished study needs no download


def run_jobs(jobs: list[Job], in_memory_arguments: dict[str, Any], heartbeat_id: str | None = None) -> None:
    """Run `jobs` in order. `in_memory_arguments` go to the job that prepares the data."""
    backbones = [job for job in jobs if job.step == "backbone" and _uses_openvino(job)]
    for job in jobs:
        if job in backbones[:1] and len(pending := [other for other in backbones if other.spec.needs_run()]) > 1:
            _run_backbones_concurrently(pending, [other.step for other in jobs], heartbeat_id)
        run_job(job, None, heartbeat_id, **(in_memory_arguments if job.step == "prepare" else {}))


def run_job(job: Job, stop: Event | None = None, heartbeat_id: str | None = None, **in_memory_arguments: Any) -> None:
    """Run `job` in this process, unless the jobs before it have left its inputs unchanged."""
    context = create_context(job.spec, job.definition.threads, heartbeat_id)
    # A grouped step is a generator, which cannot restore torch's settings itself.
    with preserve_torch_state() if STEPS[job.step].is_grouped else nullcontext():
        try:
            run_to_completion(iterate_job(job.spec, context, stop, **in_memory_arguments))
        except Exception as error:
            record_failure(job.state, error, heartbeat_id)
            raise
    hardware.release_freed_memory()


def _uses_openvino(job: Job) -> bool:
    arguments = job.definition.arguments
    weight_bits = select_weight_bits(arguments["architecture"], arguments["extraction"])
    return bool(weight_bits) and not hardware.list_usable_gpus()


def _run_backbones_concurrently(jobs: list[Job], steps: list[str], heartbeat_id: str | None) -> None:
    """Converting a model or importing `steps` occupies one core, so another model's inference uses the others."""
    import_step_function("backbone")  # here, and not by two threads at once
    stop = Event()
    with preserve_torch_state(), ThreadPoolExecutor(MAX_CONCURRENT_BACKBONES) as pool:
        try:
            for future in as_completed([pool.submit(run_job, job, stop, heartbeat_id) for job in jobs]):
                future.result()
                for step in steps:
                    import_step_function(step)
        finally:
            stop.set()


def _run_with_snakemake(config: dict[str, Any], paths: StudyPaths, target: str, on_event: EventHandler) -> None:
    """Snakemake reaches the study through a link in a temporary directory, so its path is never read as a pattern."""
    memory_mb = int(MEMORY_FRACTION * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**20)
    with tempfile.TemporaryDirectory(prefix="deepcurl-") as name:
        working_directory = Path(name)
        (working_directory / "config.yaml").write_text(json.dumps(config))
        (working_directory / "results").mkdir()
        (working_directory / "results" / STUDY_NAME).symlink_to(paths.directory, target_is_directory=True)
        run_workflow([target, "--cores", "all", "--resources", f"mem_mb={memory_mb}"], working_directory, on_event)
