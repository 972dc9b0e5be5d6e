"""A run's progress: monitored in the process that knows the jobs, and displayed in the user's process."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

lazy from rich import progress as rich_progress
lazy from rich.console import Console

from deepcurl.pipeline.definitions import Job, StudyJobs
from deepcurl.pipeline.steps import STEPS
from deepcurl.utils import hardware
from deepcurl.utils.files import is_complete_file, read_json

EVENT_PREFIX = "deepcurl: event: "
PROGRESS_EVENTS_ENV = "DEEPCURL_PROGRESS_EVENTS"
"""If this variable is set, the workflow prints its progress events as JSON lines that begin with `EVENT_PREFIX`."""
LOADING_STEPS = ("prepare", "attach")
POLL_SECONDS = 0.25
EventHandler = Callable[[dict[str, Any]], object]
"""Receives an event with a `line` to print, or the completed `fraction` and current `activity`, or the `studies`."""


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"about {max(5, 5 * round(seconds / 5))} seconds"
    amount, unit = (seconds / 60, "minute") if seconds < 5400 else (seconds / 3600, "hour")
    return f"about {round(amount)} {unit}s"


def describe_unusable_gpu(jobs: Iterable[Job]) -> list[str]:
    """Return one line if `jobs` would use a GPU of this machine that torch cannot use, and otherwise none."""
    cause = any(STEPS[job.step].uses_gpu for job in jobs) and hardware.diagnose_gpus()
    return [f"This machine has a GPU, but the work runs on its CPU: {cause}"] if cause else []


def read_notices(jobs: Iterable[Job]) -> set[str]:
    return {line for job in jobs for line in job.state.read_notices()}


class ProgressMonitor:
    """A context in which a thread polls the status files of `jobs`, which run on this machine if `is_local`."""

    def __init__(
        self, jobs: list[Job], on_event: EventHandler, show_estimate: bool = True, is_local: bool = True
    ) -> None:
        self._jobs, self._on_event, self._is_local = jobs, on_event, is_local
        self._shown_notices: set[str] = set()
        self._unannounced_studies = list(dict.fromkeys(job.study for job in jobs)) if show_estimate else []
        # Until the data's size is known, the loading jobs fill the whole bar.
        self._weights = {job: 1e-9 for job in jobs if job.step in LOADING_STEPS}
        self._finished_jobs: set[Job] = set()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._poll_jobs, daemon=True)

    def __enter__(self) -> None:
        studies, reported_studies = self._unannounced_studies, {job.study for job in self._jobs if job.step == "report"}
        self._on_event(
            {"studies": {str(study.paths.directory.absolute()): study in reported_studies for study in studies}}
        )
        if studies and self._is_local:
            for line in describe_unusable_gpu(self._jobs):
                self._on_event({"line": line})
        self._thread.start()

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._thread.join()

    def _poll_jobs(self) -> None:
        is_stopped = False
        while not is_stopped:
            is_stopped = self._stop.wait(POLL_SECONDS)
            fractions = {
                job: 1.0 if job in self._finished_jobs else job.state.read_status().get("progress")
                for job in self._jobs
            }
            newly_finished = {job for job, fraction in fractions.items() if fraction == 1} - self._finished_jobs
            self._finished_jobs |= newly_finished
            for notice in read_notices(newly_finished) - self._shown_notices:
                self._shown_notices.add(notice)
                self._on_event({"line": notice})
            loading = {job.study for job in self._jobs if job.step in LOADING_STEPS and job not in self._finished_jobs}
            for study in [study for study in self._unannounced_studies if study not in loading]:
                self._unannounced_studies.remove(study)
                self._announce_study(study)
            running = (job for job, fraction in fractions.items() if fraction not in (None, 1))
            activity = ", ".join(dict.fromkeys(STEPS[job.step].description for job in running))
            completed = sum(weight * (fractions[job] or 0) for job, weight in self._weights.items())
            self._on_event({"fraction": completed / (sum(self._weights.values()) or 1), "activity": activity})

    def _announce_study(self, study: StudyJobs) -> None:
        """Show what was read, and an estimate of the remaining time and disk space."""
        shape, core_count, gpu_count = study.get_shape(), hardware.count_cores(), len(hardware.list_usable_gpus())
        jobs = [job for job in self._jobs if job.study is study and job.step not in LOADING_STEPS]
        estimates = {job: job.definition.estimate_resources(shape) for job in jobs}
        self._weights |= {job: estimate.compute_seconds(bool(gpu_count)) for job, estimate in estimates.items()}
        duration = format_duration(sum(self._weights[job] for job in jobs) / (gpu_count or core_count))
        disk_gb = max(0.1, (shape.image_mb + sum(estimate.disk_mb for estimate in estimates.values())) / 1024)
        count, unit = (gpu_count, "GPU") if gpu_count else (core_count, "core")
        machine = f"{count} {unit}" if count == 1 else f"{count} {unit}s"
        if any(job.step == "backbone" for job in jobs):
            duration += ", or less for cached images,"
        if is_complete_file(study.paths.data.summary):
            for line in read_json(study.paths.data.summary).get("read", []):
                self._on_event({"line": line})
        self._on_event({"line": f"Estimate for this machine's {machine}: {duration} and {disk_gb:.1f} GB of disk."})


@contextmanager
def display_progress(is_visible: bool) -> Iterator[EventHandler]:
    """Yield a handler that writes to standard error: a bar in a terminal or a notebook with widgets, and elsewhere a
    line for each 10%."""
    console = Console(stderr=True, quiet=not is_visible, markup=False, highlight=False, soft_wrap=True)
    is_live = is_visible and (bool(find_spec("ipywidgets")) if console.is_jupyter else console.is_terminal)
    columns = rich_progress.BarColumn(), rich_progress.TaskProgressColumn(), rich_progress.TimeElapsedColumn()
    bar = rich_progress.Progress(
        *columns, "{task.description}", console=console, transient=True, auto_refresh=False, disable=not is_live
    )
    task = bar.add_task("planning", total=1)
    printed_tenths: int | None = None  # until there is an estimate

    def show_event(event: dict[str, Any]) -> None:
        nonlocal printed_tenths
        if "line" in event:
            console.print(event["line"])
            printed_tenths = 0
        elif "fraction" in event:
            fraction, activity = event["fraction"], event["activity"]
            bar.update(task, completed=fraction, description=activity or None, refresh=True)
            if not is_live and printed_tenths is not None and activity and int(10 * fraction) > printed_tenths:
                printed_tenths = int(10 * fraction)
                console.print(f"{fraction:4.0%} {activity}")

    bar.start()
    try:
        yield show_event
    finally:
        if is_live:
            bar.stop()
