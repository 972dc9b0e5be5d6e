"""Run one job in this process: take its lock, call its step's function and write its record."""

import resource
import sys
import time
from collections.abc import Callable, Generator
from dataclasses import replace
from importlib import import_module
from threading import Event
from typing import Any, get_type_hints

from deepcurl.config.serialization import from_json_value, to_json_value
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.cache import JobSpec
from deepcurl.pipeline.cost.usage import UsageMeter
from deepcurl.pipeline.monitoring.job_reporter import JobReporter
from deepcurl.pipeline.steps import STEPS, JobContext
from deepcurl.study.job_state import compute_inputs_key
from deepcurl.utils import hardware
from deepcurl.utils.files import wrap_disk_full_errors, write_json
from deepcurl.utils.tasks import Task, acquire_lock


def import_step_function(step: str) -> Callable[..., Any]:
    module_name, function_name = STEPS[step].function.split(":")
    function: Callable[..., Any] = getattr(import_module(f"deepcurl.pipeline.jobs.{module_name}"), function_name)
    return function


def create_context(spec: JobSpec, threads: int, heartbeat_id: str | None = None) -> JobContext:
    return JobContext(StudyPaths(spec.directory), min(threads, hardware.count_cores()), heartbeat_id=heartbeat_id)


def iterate_job(
    spec: JobSpec, context: JobContext, stop: Event | None = None, **in_memory_arguments: Any
) -> Task[None]:
    """Run the job unless its results are current, yielding after each training step and while its lock is taken.

    `context` may be shared by the jobs of a group. Once `stop` is set, the next progress update raises
    KeyboardInterrupt, which a job outside the main thread would not receive otherwise. `in_memory_arguments` are
    further arguments of the step's function that cannot be serialized.
    """
    with wrap_disk_full_errors(context.paths.directory), (yield from acquire_lock(spec.state.lock)):
        reporter = JobReporter(spec, context.heartbeat_id, stop)
        if spec.needs_run():
            spec.state.record.unlink(missing_ok=True)
            reporter.start_job()
            job_context = replace(
                context,
                progress=reporter.report_progress,
                notify=spec.state.add_notice,
                log=reporter.write_log_line,
                report_model=reporter.report_model,
                report_finished_runs=reporter.report_finished_runs,
            )
            try:
                yield from _iterate_step(spec, job_context, in_memory_arguments)
            except GeneratorExit:
                reporter.suspend_job()
                raise
        reporter.finish_job()


def _iterate_step(spec: JobSpec, context: JobContext, in_memory_arguments: dict[str, Any]) -> Task[None]:
    """Call the step's function, and write the job's record."""
    function = import_step_function(spec.step)
    types = get_type_hints(function)
    arguments = {name: from_json_value(types[name], value) for name, value in to_json_value(spec.arguments).items()}
    record: dict[str, Any] = {"key": spec.key, "threads": context.threads}
    record["inputs"] = compute_inputs_key(context.paths, spec.input_record_names)
    start_time, meter = time.perf_counter(), UsageMeter()
    result = function(context, **arguments, **in_memory_arguments)
    record["content"] = (yield from meter.track_task(result)) if isinstance(result, Generator) else result
    record["usage"] = meter.get_usage()
    record |= {"seconds": round(time.perf_counter() - start_time, 3), "peak_mb": _get_peak_megabytes()}
    write_json(spec.state.record, record)


def _get_peak_megabytes() -> int:
    peak = max(resource.getrusage(scope).ru_maxrss for scope in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak // (2**20 if sys.platform == "darwin" else 2**10)
