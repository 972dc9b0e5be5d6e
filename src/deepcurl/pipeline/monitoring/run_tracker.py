"""What a run's controller writes for `deepcurl status`: its heartbeat, the study's jobs, and the run's outcome."""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace

from deepcurl.errors import DeepCurlError, format_error_line
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.definitions import StudyJobs
from deepcurl.pipeline.steps import STEPS, JobName
from deepcurl.study.heartbeat import delete_heartbeats, send_heartbeat
from deepcurl.study.job_state import JobState
from deepcurl.study.run_record import JobEntry, Outcome, RunRecord, read_run_record, write_run_record
from deepcurl.utils.files import wrap_disk_full_errors

PREREQUISITE_STEPS = ("check", "fetch")


class RunTracker:
    """Tracks a run of the jobs `scheduled` of `study`, whose lock the caller holds, and resets their status files.

    `is_current` says whether a job's results are up to date. As a context manager, the tracker takes the run's outcome
    from the block's exception.
    """

    def __init__(self, study: StudyJobs, scheduled: Iterable[JobName], is_current: Callable[[JobName], bool]) -> None:
        self._study, self._is_current, self._heartbeat = study, is_current, ExitStack()
        self._paths = StudyPaths(study.paths.directory.absolute())  # Snakemake restores its working directory on exit
        scheduled = dict.fromkeys(scheduled)
        entries = []
        for name in dict.fromkeys([*(name for step in STEPS for name in study.list_job_names(step)), *scheduled]):
            if name in scheduled:
                entries.append(JobEntry(name, self._count_models(name), "scheduled"))
            elif self._has_current_results(name):
                entries.append(JobEntry(name, self._count_models(name), "current"))
            elif name[0] not in PREREQUISITE_STEPS:  # these run only before a job that needs them
                entries.append(JobEntry(name, self._count_models(name), "not_requested"))
        with wrap_disk_full_errors(study.paths.directory), ExitStack() as stack:
            for name in scheduled:
                self._reset_status(name)
            delete_heartbeats(study.paths)
            self.heartbeat_id = stack.enter_context(send_heartbeat(study.paths))
            write_run_record(study.paths, RunRecord(self.heartbeat_id, time.time(), entries))
            self._heartbeat = stack.pop_all()

    def __enter__(self) -> RunTracker:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            self.finish_run("failed", format_error_line(error))
        else:
            self.finish_run("interrupted" if error else "finished")

    def finish_run(self, outcome: Outcome, error: str | None = None) -> None:
        """Record `outcome`, unless another controller has replaced the record, and stop the heartbeat."""
        paths = self._paths
        with self._heartbeat, suppress(OSError, DeepCurlError):  # a full disk must not hide the run's own error
            if (record := read_run_record(paths)) and record.heartbeat_id == self.heartbeat_id and not record.outcome:
                write_run_record(paths, replace(record, outcome=outcome, end_time=time.time(), error=error))

    def _has_current_results(self, name: JobName) -> bool:
        with suppress(DeepCurlError):  # an invalid input of a job that this run does not need
            return self._is_current(name)
        return False

    def _count_models(self, name: JobName) -> int:
        if name[0] == "students":
            return len(self._study.batches.phases[name[1]][name[2]])
        return self._study.settings.ensembles[name[1]].members if name[0] == "heads" else 1

    def _reset_status(self, name: JobName) -> None:
        """Clear the job's status, except for the number of student runs that an interrupted batch has finished."""
        state = JobState(self._study.paths, "-".join(name))
        status = state.read_status() if name[0] == "students" else {}
        state.clear_status()
        if status.get("finished_runs") and not status.get("finished"):
            spec = self._study.get_spec(name)
            if status.get("key") == spec.key and all(map(self._has_current_results, spec.inputs)):
                state.write_status({"key": spec.key, "finished_runs": status["finished_runs"]})
