"""Determine a study's status from its state files. It takes no lock, writes nothing, and imports no heavy package."""

import json
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from deepcurl.errors import DeepCurlError, format_error_line
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.steps import STEPS, JobName
from deepcurl.study.heartbeat import DEAD_SECONDS, Heartbeat, read_heartbeats
from deepcurl.study.job_state import JobState
from deepcurl.study.results_directory import open_results_directory
from deepcurl.study.run_record import JobEntry, RunRecord, read_run_record
from deepcurl.utils.files import is_truncated, read_json
lazy from deepcurl.utils.parquet import read_metadata

WORK_STATES = ("finished", "running", "queued", "failed", "stopped", "not_requested")
UNIT_BY_STEP = {"train": "members", "features": "members", "probe": "members", "heads": "members", "students": "runs"}
READ_ATTEMPTS, READ_RETRY_SECONDS = 4, 0.02


@dataclass
class RunningWork:
    """A model in training, or a running job that trains none at the moment."""

    job: str
    name: str
    host: str | None = None
    slurm_job: str | None = None
    attempt: int = 1
    is_responsive: bool = True
    seconds_since_progress: float = 0.0
    fraction: float = 0.0  # of the job
    epoch: int | None = None
    epoch_count: int | None = None
    step: int | None = None
    step_count: int | None = None
    loss: float | None = None
    seconds_left: float | None = None


@dataclass
class Failure:
    job: str | None  # None for a failure of the run itself
    name: str
    cause: str
    log: str | None
    attempt: int = 1


@dataclass
class StudyStatus:
    """The output of `deepcurl status --json`. docs/monitoring.md describes the fields."""

    directory: str
    state: str
    has_run_record: bool
    host: str | None = None
    pid: int | None = None
    start_time: float | None = None
    last_activity_time: float | None = None
    waiting_in_group_count: int = 0
    steps: list[dict[str, Any]] = field(default_factory=list)
    running: list[RunningWork] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)


class StatusFile(NamedTuple):
    values: dict[str, Any]
    modification_time: float


def read_study_status(results: object) -> StudyStatus:
    """Return the status of the study in the directory `results`. Raise DeepCurlError if that holds no study."""
    paths = open_results_directory(results)
    if not paths.state.is_dir():
        read_metadata(paths.scores)  # raises if another program wrote it
    try:
        for _ in range(READ_ATTEMPTS):
            record = read_run_record(paths)
            status = _StatusReader(paths, record).read_status()
            if read_run_record(paths) == record:  # otherwise a run has started or ended meanwhile
                break
    except (TypeError, KeyError, ValueError, AttributeError, IndexError) as error:
        raise DeepCurlError(
            f"{paths.state.resolve()} has a state file that is corrupt or of a newer DeepCurl "
            f"({format_error_line(error)}): run the study again"
        ) from error
    return status


class _StatusReader:
    """Combines the run's `record`, the heartbeats and the jobs' status files.

    An earlier release wrote only the last. Without a `record`, the jobs are those that have a status or a job record.
    """

    def __init__(self, paths: StudyPaths, record: RunRecord | None) -> None:
        self._paths, self._record = paths, record
        # First, so that a process that ends meanwhile has a final status, and is not taken for killed.
        self._heartbeats = read_heartbeats(paths) if record and record.outcome != "finished" else {}
        for heartbeat in self._heartbeats.values():
            if record and record.outcome and heartbeat.liveness == "unresponsive":  # the controller has canceled it
                heartbeat.liveness = "dead"
        self._entries = record.jobs if record else _discover_jobs(paths)
        self._files = _read_status_files(paths, [job.name for job in self._entries if job.disposition == "scheduled"])
        self._controller = self._heartbeats.get(record.heartbeat_id) if record and not record.outcome else None
        self._has_controller = bool(self._controller and self._controller.liveness != "dead")
        self._live_worker_by_job = {
            job: heartbeat_id
            for heartbeat_id, heartbeat in self._heartbeats.items()
            if heartbeat.liveness != "dead"
            for job in heartbeat.jobs
        }
        self._status = StudyStatus(str(paths.directory), "", has_run_record=bool(record))
        self._counts: dict[tuple[str, str | None], Counter[str]] = {}

    def read_status(self) -> StudyStatus:
        status, record, step_indices = self._status, self._record, {step: index for index, step in enumerate(STEPS)}
        finished_names = [
            entry.name
            for entry in sorted(self._entries, key=lambda entry: step_indices[entry.name[0]])
            if self._add_job(entry) == "finished"
        ]
        status.steps = [
            {"step": step, "scope": scope, "unit": UNIT_BY_STEP.get(step, "jobs"), "total": counts.total()}
            | {state: counts[state] for state in WORK_STATES}
            for (step, scope), counts in self._counts.items()
        ]
        status.state = self._get_run_state()
        if status.state == "failed" and record and not status.failures:
            status.failures.append(Failure(None, "the run", record.error or "its cause was not recorded", None))
        if status.state in ("finished", "partial") and (damage := self._find_damaged_outputs(finished_names)):
            status.state, status.failures = "damaged", damage
        times = [file.modification_time for file in self._files.values()]
        times += [heartbeat.modification_time for heartbeat in self._heartbeats.values()]
        if record:
            status.start_time, times = record.start_time, [record.end_time] if record.end_time else times
        status.last_activity_time = max(times, default=status.start_time)
        if self._controller:
            status.host, status.pid = self._controller.host, self._controller.pid
        return status

    def _get_run_state(self) -> str:
        status, totals = self._status, sum(self._counts.values(), Counter())
        if not self._record:
            if status.running or status.failures:
                return "running" if status.running else "failed"
            return "finished" if self._paths.scores.exists() and not totals["stopped"] else "incomplete"
        if self._has_controller and self._controller:
            return "running" if self._controller.liveness == "alive" else "unresponsive"
        if status.running or self._live_worker_by_job:
            return "orphaned"
        if self._record.outcome == "finished" and totals["not_requested"]:
            return "partial"
        return self._record.outcome or "dead"

    def _add_job(self, entry: JobEntry) -> str:
        """Add the job's models to the counts and lists, and return the job's state."""
        step, state = entry.name[0], JobState(self._paths, "-".join(entry.name))
        counts = self._counts.setdefault((step, entry.name[1] if step in UNIT_BY_STEP else None), Counter())
        file = self._files.get(entry.name, StatusFile({}, 0.0))
        worker = self._heartbeats.get(file.values.get("process") or "")
        job_state = self._get_job_state(entry, state, file, worker)
        if job_state == "running":
            self._status.running += _list_running_work(entry.name, file, worker)
        elif job_state == "failed":
            self._status.failures.append(_describe_failure(entry.name, state, file.values, worker))
        remaining_count = entry.model_count
        if step == "students" and job_state != "finished":  # a batch trains its runs one at a time
            finished_count = min(file.values.get("finished_runs", 0), entry.model_count - 1)
            counts["finished"] += finished_count
            remaining_count -= finished_count
            if job_state in ("running", "failed"):
                is_continued = self._has_controller or job_state == "running"
                counts["queued" if is_continued else "stopped"] += remaining_count - 1
                remaining_count = 1
        counts[job_state] += remaining_count
        if job_state == "queued" and state.name in self._live_worker_by_job and step in ("train", "students"):
            self._status.waiting_in_group_count += remaining_count
        return job_state

    def _get_job_state(self, entry: JobEntry, state: JobState, file: StatusFile, worker: Heartbeat | None) -> str:
        values, record = file.values, self._record
        if entry.disposition != "scheduled":
            return "finished" if entry.disposition == "current" else "not_requested"
        if not record:
            if "error" in values:
                return "failed"
            if state.read_record():
                return "finished"
            return "running" if abs(time.time() - file.modification_time) < DEAD_SECONDS else "stopped"
        if values.get("finished") or record.outcome == "finished":
            return "finished"
        live_worker = self._live_worker_by_job.get(state.name)
        if live_worker and live_worker != values.get("process"):  # not yet its turn, in the first attempt or a retry
            return "queued"
        if "error" in values:
            return "failed"
        if worker and worker.liveness != "dead":
            return "running"
        if worker and (self._has_controller or record.outcome == "failed"):  # killed, and not with its controller
            return "failed"
        return "queued" if self._has_controller or live_worker else "stopped"

    def _find_damaged_outputs(self, finished_names: list[JobName]) -> list[Failure]:
        """Return a failure for each truncated output, and for missing scores. Other files may be deleted for space."""
        paths = self._paths
        outputs = {path: name for name in finished_names for path in STEPS[name[0]].list_outputs(paths, *name[1:])}
        return [
            Failure(
                "-".join(name), describe_job(name), f"{path} is {'truncated' if path.exists() else 'missing'}", None
            )
            for path, name in outputs.items()
            if is_truncated(path) or (path == paths.scores and not path.exists())
        ]


def describe_job(name: JobName) -> str:
    """Return a name such as `train resnet18 member 3`."""
    match name:
        case ("students", phase, _):
            return f"students {phase}"
        case (step, ensemble, member):
            return f"{step} {ensemble} member {member}"
    return " ".join(name)


def _list_running_work(name: JobName, file: StatusFile, worker: Heartbeat | None) -> list[RunningWork]:
    values = file.values
    # A worker's heartbeat and status have their times from one clock, which may differ from this host's.
    idle_seconds = max(0.0, (worker.modification_time if worker else time.time()) - file.modification_time)
    fraction = float(values.get("progress", 0))
    job_seconds_left = values["seconds"] * (1 - fraction) / fraction if fraction and values.get("seconds") else None
    common = {"job": "-".join(name), "attempt": values.get("attempt", 1), "fraction": fraction}
    common["seconds_since_progress"] = round(idle_seconds, 1)
    if worker:
        common |= {"host": worker.host, "slurm_job": worker.slurm_job, "is_responsive": worker.liveness == "alive"}
    models = values.get("models") or {describe_job(name): {"seconds_left": job_seconds_left}}
    work = [RunningWork(name=label, **common, **progress) for label, progress in models.items()]
    for item in work:
        if item.seconds_left is not None:
            item.seconds_left = round(max(0.0, item.seconds_left - idle_seconds), 1)
    return work


def _describe_failure(name: JobName, state: JobState, values: dict[str, Any], worker: Heartbeat | None) -> Failure:
    label = next(iter(values.get("models", {})), None) if name[0] == "students" else None
    cause, log = values.get("error", "").removeprefix(f"{state.name} failed: "), state.log
    if not cause and worker:
        location = f"Slurm job {worker.slurm_job}" if worker.slurm_job else f"process {worker.pid}"
        cause = f"{location} on {worker.host} was killed, as by a memory limit, a time limit or a signal"
    if worker and worker.log and ("error" not in values or not log.exists()):
        log = state.paths.logs / worker.log
    return Failure(
        state.name, label or describe_job(name), cause, str(log) if log.exists() else None, values.get("attempt", 1)
    )


def _read_status_files(paths: StudyPaths, names: list[JobName]) -> dict[JobName, StatusFile]:
    """Return the status of each job that has one. A job rewrites its file in place, so an incomplete one is reread."""
    files, pending = {}, {name: JobState(paths, "-".join(name)).status for name in names}
    for attempt in range(READ_ATTEMPTS):
        if attempt and pending:
            time.sleep(READ_RETRY_SECONDS)
        for name, path in list(pending.items()):
            with suppress(ValueError):
                with suppress(FileNotFoundError):
                    files[name] = StatusFile(dict(json.loads(path.read_bytes())), path.stat().st_mtime)
                del pending[name]
    return files


def _discover_jobs(paths: StudyPaths) -> list[JobEntry]:
    """Return the jobs that have a record or a status, for a study without a run record."""
    entries = []
    for stem in sorted({path.stem for pattern in ("*.json", "*.status") for path in paths.state.glob(pattern)}):
        step, _, suffix = stem.partition("-")
        if step in STEPS:
            wildcard_count = len(STEPS[step].wildcards)
            name = (step, *(suffix.rsplit("-", wildcard_count - 1) if suffix else ()))  # an ensemble may have hyphens
            if len(name) == 1 + wildcard_count:
                entries.append(JobEntry(name, _count_listed_models(paths, name), "scheduled"))
    return entries


def _count_listed_models(paths: StudyPaths, name: JobName) -> int:
    """A finished job of heads or students has written the list of its models' keys."""
    if name[0] in ("heads", "students"):
        manifest: Path = STEPS[name[0]].list_outputs(paths, *name[1:])[0]
        with suppress(OSError, DeepCurlError):
            return len(read_json(manifest))
    return 1
