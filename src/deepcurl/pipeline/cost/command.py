"""`deepcurl plan`: a dry run of Snakemake, inside which a hook totals the cost of the scheduled jobs."""

import json
import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

lazy from snakemake_interface_logger_plugins.common import LogEvent

from deepcurl.errors import DeepCurlError
from deepcurl.pipeline.plan import Plan
from deepcurl.pipeline.progress import EVENT_PREFIX
from deepcurl.pipeline.snakemake_runner import run_workflow
from deepcurl.pipeline.steps import STEPS
from deepcurl.utils import hardware
lazy from deepcurl.pipeline.cost.calibration import average_cpu_speeds, measure_cpu_speed
lazy from deepcurl.pipeline.cost.estimate import ScheduledJob, estimate_run_cost

COST_REQUEST_ENV = "DEEPCURL_PLAN"
"""If this variable is set, a dry run prints its cost as an event."""
NOTHING_TO_DO_MESSAGE = "Nothing to be done"
SUBMITTED_CPU_STEPS = ("scores", "diagnostics", "predict")
"""A cluster runs these steps and those that can use a GPU. The others are Snakemake's local rules."""


def compute_workflow_cost(arguments: list[str], directory: Path) -> dict[str, Any]:
    """Return the cost of running Snakemake with `arguments` in `directory`, as `estimate_run_cost` describes it."""
    events: dict[str, Any] = {}
    # With this `--quiet`, Snakemake ends after counting the jobs instead of simulating each one.
    dry_run_arguments = [*arguments, "--dry-run", "--quiet", "rules", "progress"]
    run_workflow(dry_run_arguments, directory, events.update, {COST_REQUEST_ENV: "1"})
    if "cost" not in events:
        raise DeepCurlError("with these arguments Snakemake schedules no jobs: pass those of a `deepcurl run`")
    cost: dict[str, Any] = events["cost"]
    return cost


def install_cost_hook(
    workflow: Any,
    logger: logging.Logger,
    plan: Plan,
    get_rule_name: Callable[[str], str],
    is_forced: Callable[[str], bool],
    exit_on_error: Callable[[], AbstractContextManager[None]],
) -> None:
    """Call this from the Snakefile. Under `deepcurl plan`, the cost is printed once the graph of jobs is built.

    A dry run has no `onstart`, so the hook is a filter of Snakemake's `logger` that waits for its count of the jobs.
    """
    if not os.environ.pop(COST_REQUEST_ENV, None):
        return
    first_speed = measure_cpu_speed()

    def print_cost(record: logging.LogRecord) -> bool:
        if getattr(record, "event", None) == LogEvent.RUN_INFO or str(record.msg).startswith(NOTHING_TO_DO_MESSAGE):
            logger.removeFilter(print_cost)
            settings, step_by_rule = workflow.resource_settings, {get_rule_name(step): step for step in STEPS}
            with exit_on_error():
                scheduled = _list_scheduled_jobs(workflow.dag, step_by_rule, bool(plan.allocation))
                cores = (settings.local_cores if plan.allocation else settings.cores) or hardware.count_cores()
                max_submitted_count = settings.nodes or max(1, len(scheduled))
                speed = average_cpu_speeds(first_speed, measure_cpu_speed())
                cost = estimate_run_cost(plan, scheduled, speed, cores, max_submitted_count, is_forced)
            print(f"\n{EVENT_PREFIX}{json.dumps({'cost': cost})}", flush=True)
        return True

    logger.addFilter(print_cost)


def _list_scheduled_jobs(dag: Any, step_by_rule: dict[str, str], is_on_cluster: bool) -> list[ScheduledJob]:
    """Return the jobs of Snakemake's `dag` that run a step. A rule that only names files does no work."""
    jobs = sorted((job for job in dag.needrun_jobs() if job.name in step_by_rule), key=_get_sort_key)
    indices = {job: index for index, job in enumerate(jobs)}
    scheduled = []
    for index, job in enumerate(jobs):
        step = step_by_rule[job.name]
        dependencies = [indices[other] for other in dag.job_dependencies(job) if other in indices]
        entry = ScheduledJob(step, job.wildcards_dict, job.threads, dependencies)
        if is_on_cluster and (STEPS[step].uses_gpu or step in SUBMITTED_CPU_STEPS):
            group, resources = dag.get_job_group(job), job.resources
            entry = entry._replace(
                threads=resources.get("cpus_per_task") or job.threads,
                gpu_count=resources.get("gpu") or 0,
                submission=id(group) if group else index,
            )
        scheduled.append(entry)
    return scheduled


def _get_sort_key(job: Any) -> tuple[str, list[tuple[str, str]]]:
    return job.name, sorted(job.wildcards_dict.items())
