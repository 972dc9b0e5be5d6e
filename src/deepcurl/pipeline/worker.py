"""The process that each Snakemake rule starts: `python -m deepcurl.pipeline.worker SPEC`."""

__lazy_modules__ = ["deepcurl.training.device", "deepcurl.training.group"]  # only a group needs torch

import multiprocessing
import os
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

from deepcurl.config.serialization import from_json_value
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.cache import JobSpec
from deepcurl.pipeline.execution import create_context, iterate_job
from deepcurl.pipeline.monitoring.job_reporter import record_failure
from deepcurl.pipeline.steps import STEPS, JobContext
from deepcurl.study.heartbeat import send_heartbeat
from deepcurl.study.job_state import JobState, is_run_superseded
from deepcurl.training.device import configure_torch
from deepcurl.training.group import choose_concurrency, run_group
from deepcurl.utils import hardware
from deepcurl.utils.files import lock_file, read_json, wrap_disk_full_errors
from deepcurl.utils.process import configure_cli_process, exit_without_cleanup
from deepcurl.utils.tasks import Task, run_to_completion


@dataclass(frozen=True)
class WorkerSpec:
    """The content of the file SPEC."""

    chains: list[list[JobSpec]]  # each model's jobs in order; one chain of one job outside a group
    threads: int
    has_gpu: bool
    jobs_per_gpu: int  # 0 if the cluster assigns the GPU, or if there is none
    model_mb: float  # the device memory of one model in training
    cuda_graphs: bool
    log_name: str  # of the file in `logs/` to which the rule redirects this process's output


def main(spec_path: str) -> int:
    """Run the jobs that the JSON file `spec_path` describes, and return the exit status."""
    spec: WorkerSpec = from_json_value(WorkerSpec, read_json(Path(spec_path)))
    first_job = spec.chains[0][0]
    paths = StudyPaths(first_job.directory)
    hardware.retain_freed_memory()
    if spec.has_gpu:
        os.environ[hardware.GPU_ASSIGNED_ENV] = "1"
    _forward_warnings(first_job.state)
    threading.Thread(target=_exit_when_superseded, args=[paths], daemon=True).start()
    job_names, heartbeat_id = [job.state.name for chain in spec.chains for job in chain], None
    try:
        with (
            wrap_disk_full_errors(paths.directory),
            send_heartbeat(paths, job_names, spec.log_name) as heartbeat_id,
            acquire_gpu_slot(spec.jobs_per_gpu),
        ):
            context = create_context(first_job, spec.threads, heartbeat_id)
            if STEPS[first_job.step].is_grouped:
                return 1 if _run_chains(spec, context) else 0
            run_to_completion(iterate_job(first_job, context))
    except Exception as error:
        record_failure(first_job.state, error, heartbeat_id)
        return 1
    return 0


def _run_chains(spec: WorkerSpec, context: JobContext) -> list[Exception]:
    """Run a group, whose models share imports, data and compiled code. Return the errors of the chains that failed."""
    context = replace(context, cuda_graphs=spec.cuda_graphs)
    device = configure_torch(context.threads)
    use_streams = spec.cuda_graphs and device.type == "cuda"
    concurrency = choose_concurrency(spec.model_mb, spec.jobs_per_gpu) if use_streams else 1
    print(f"{len(spec.chains)} models on {device.type}, at most {concurrency} at a time", flush=True)
    return run_group((partial(_iterate_chain, chain, context) for chain in spec.chains), concurrency, use_streams)


def _iterate_chain(chain: list[JobSpec], context: JobContext) -> Task[None]:
    for job in chain:
        try:
            yield from iterate_job(job, context)
        except Exception as error:
            print(f"{job.state.name} failed: {error!r}. Its traceback is in {job.state.log}", flush=True)
            record_failure(job.state, error, context.heartbeat_id)
            raise


@contextmanager
def acquire_gpu_slot(jobs_per_gpu: int) -> Iterator[None]:
    """Wait for a slot on one of a workstation's GPUs, the least loaded first, and make only that GPU visible."""
    slots = [(gpu, index) for index in range(jobs_per_gpu) for gpu in hardware.list_usable_gpus()]
    allocation = os.environ.get("SLURM_JOB_ID", "host")  # an interactive allocation numbers its own GPUs from 0
    lock_directory = Path(tempfile.gettempdir(), f"deepcurl-gpus-{os.getuid()}-{allocation}")
    with ExitStack() as locks:
        for gpu, index in cycle(slots):
            try:
                locks.enter_context(lock_file(lock_directory / f"{gpu.replace('/', '-')}-{index}", wait=False))
            except BlockingIOError:
                time.sleep(0.05)
            else:
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu
                break
        yield


def _exit_when_superseded(paths: StudyPaths) -> None:
    """A job that outlives its controller continues until a later run of the study needs its lock and checkpoint."""
    while not is_run_superseded(paths):
        time.sleep(0.5)
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(1)


def _forward_warnings(state: JobState) -> None:
    """Record each `PerformanceWarning` as a notice of the job."""
    show_warning = warnings.showwarning

    def forward_warning(message: Warning | str, category: type[Warning], *arguments: Any) -> None:
        if category is hardware.PerformanceWarning:
            state.add_notice(str(message))
        show_warning(message, category, *arguments)

    warnings.showwarning = forward_warning  # type: ignore[assignment]


if __name__ == "__main__":
    configure_cli_process()
    exit_without_cleanup(main(sys.argv[1]))
