"""One run of Snakemake, seen from inside: the rules' variable inputs and commands, the locks, and the failures."""

import atexit
import json
import os
import shlex
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from deepcurl.config.schema import Config
from deepcurl.config.serialization import from_json_value, to_json_value
from deepcurl.errors import DeepCurlError
from deepcurl.pipeline.cache import StalenessSnapshot
from deepcurl.pipeline.definitions import Job, StudyJobs
from deepcurl.pipeline.groups import Group, GroupPlanner
from deepcurl.pipeline.monitoring.run_tracker import RunTracker
from deepcurl.pipeline.plan import Plan, Wildcards, estimate_chain
from deepcurl.pipeline.progress import (
    EVENT_PREFIX,
    PROGRESS_EVENTS_ENV,
    ProgressMonitor,
    describe_unusable_gpu,
    read_notices,
)
from deepcurl.pipeline.snakemake_runner import PACKAGE_DIRECTORY, stop_with_parent
from deepcurl.pipeline.steps import STEPS, JobName
from deepcurl.pipeline.worker import WorkerSpec
from deepcurl.study.decision_status import mark_decisions_pending
from deepcurl.study.job_state import RUN_NUMBER_ENV, is_run_superseded
from deepcurl.study.locking import acquire_study_locks, validate_study_directory
from deepcurl.study.results_directory import write_study_settings
from deepcurl.utils import hardware
from deepcurl.utils.files import build_disk_full_error, read_json
lazy from deepcurl.study.migrations.split_groups import preserve_split_groups

MIN_FREE_BYTES = 2**16
UNKNOWN_CAUSE = "Snakemake failed: see its output, and the newest files in the study's logs/"
RESOLVED_CONFIG_ENV = "DEEPCURL_RESOLVED"
"""The variable that names the file of the submitting host's resolved config."""


class WorkflowRun:
    """Each cluster job parses the workflow again. Its run `is_submitted`, and makes no decisions.

    `is_forced` says whether a step's jobs run even if they are up to date, as under `--forcerun`.
    """

    def __init__(
        self,
        plan: Plan,
        is_submitted: bool = False,
        is_forced: Callable[[str], bool] = lambda step: False,
        choose_group_size: Callable[[list[Job]], int] | None = None,
    ) -> None:
        self.plan, self._is_submitted, self._is_forced = plan, is_submitted, is_forced
        self._started_jobs: list[Job] = []
        self._trackers: list[RunTracker] = []
        self._is_interrupted = False
        self._validated_studies: set[StudyJobs] = set()
        self._staleness = {study: StalenessSnapshot(study.get_spec, is_forced) for study in plan.studies.values()}
        self._planners = {
            study: GroupPlanner(study, staleness, choose_group_size or plan.choose_group_size)
            for study, staleness in self._staleness.items()
        }
        stop_with_parent()
        self._cleanups = ExitStack()
        # Not in the system's temporary directory: compute nodes wait until they see every input, the marker too.
        Path(".snakemake").mkdir(exist_ok=True)
        self._scratch = tempfile.TemporaryDirectory(prefix="deepcurl-", dir=".snakemake", ignore_cleanup_errors=True)
        self._stale_marker = Path(self._scratch.name, "settings-or-data-changed")
        self._stale_marker.write_text(self._scratch.name)

    def list_input_files(self, step: str, wildcards: Wildcards, producers: Collection[str]) -> list[Path]:
        """Return the files that a job of the rule `step` reads from the rules `producers`."""
        jobs = self._list_jobs(step, wildcards)
        own_names = {job.name for job in jobs}
        names = [name for job in jobs for name in job.spec.inputs if name[0] in producers and name not in own_names]
        is_exclusive = STEPS[step].is_grouped and Group.from_name(step, wildcards["models"]).is_exclusive
        return self._resolve_files(jobs[0].study, names, STEPS[step].uses_gpu, is_exclusive)

    def list_prerequisite_files(self, step: str, wildcards: Wildcards) -> list[Path]:
        """Return the outputs of the validations and downloads that a stale job waits for.

        An up-to-date job waits for none, so none can outdate it. `ancient` would not do: while the job behind such an
        input is pending, Snakemake overlooks every other reason to run the jobs after it.
        """
        jobs = self._list_jobs(step, wildcards)
        study = jobs[0].study
        if self._is_submitted or not any(
            job.definition.requires_validation and self._staleness[study].is_stale(job.name) for job in jobs
        ):
            return []
        return self._resolve_files(study, study.prerequisites)

    def list_stale_markers(self, step: str, wildcards: Wildcards) -> list[Path]:
        """Return a file that is newer than any output if the job is outdated, and otherwise nothing.

        This is the only bridge from the job records to Snakemake's timestamps. Snakemake's own record of parameters
        would not do: it is stored beside the config, and is lost when results are copied.
        """
        jobs = self._list_jobs(step, wildcards)
        study = jobs[0].study
        # Both are checked here, since Snakemake's next step is to delete the job's outputs.
        if is_run_superseded(study.paths):
            raise DeepCurlError(f"{jobs[0].state.name} was queued by a run that has ended, and a later run has started")
        if self._is_submitted:
            return []
        if study not in self._validated_studies:
            validate_study_directory(study.paths)
            self._validated_studies.add(study)
        # A group exists only for pending work, so a manifest that an interrupted run has left must not count.
        is_outdated = STEPS[step].is_grouped or self._staleness[study].is_outdated(jobs[0].name)
        return [self._stale_marker] if is_outdated else []

    def list_member_manifests(self, step: str, wildcards: Wildcards) -> list[Path]:
        """Return the manifest of the group that writes one member's files of `step`, unless they are up to date."""
        job = self.plan.get_job(step, wildcards)
        return self._resolve_files(job.study, [job.name], needs_weights=True, is_exclusive=True)

    def list_feature_manifests(self) -> list[Path]:
        """Return the manifests of the pending groups that write `features.parquet`, under `keep_features`."""
        studies = self.plan.selected_studies
        return [path for study in studies for path in self._resolve_files(study, study.list_job_names("features"))]

    def list_report_files(self, study: StudyJobs) -> dict[Path, str]:
        """Return the subcategory of each of the study's figure and table files, unless this run may replace them."""
        if self._is_submitted or self._staleness[study].is_pending(("report",)):
            return {}
        figures = sorted(path for path in study.paths.figures.glob("[!.]*") if path.suffix in (".png", ".pdf"))
        tables = sorted(path for path in study.paths.tables.glob("[!.]*") if path.suffix in (".csv", ".html", ".tex"))
        return dict.fromkeys(figures, "Figures") | dict.fromkeys(tables, "Tables")

    def build_worker_command(self, step: str, wildcards: Wildcards, threads: int, use_conda: bool = False) -> str:
        """Write the job's spec to a file, since a large grid would not fit a command line, and return its command."""
        chains, allocation = self.plan.list_chains(step, wildcards), self.plan.allocation
        name = f"{step}-{wildcards['models']}" if STEPS[step].is_grouped else chains[0][0].state.name
        spec_path = Path(self._scratch.name, f"{wildcards['study']}-{name}.json")
        if not spec_path.exists():  # Snakemake asks again while the job may be reading it
            has_gpu = STEPS[step].uses_gpu and self.plan.has_gpus
            spec = WorkerSpec(
                chains=[[job.spec for job in chain] for chain in chains],
                threads=threads,
                has_gpu=has_gpu,
                jobs_per_gpu=self.plan.config.jobs_per_gpu if has_gpu and not allocation else 0,
                model_mb=max(estimate_chain(chain).model_mb for chain in chains) if STEPS[step].is_grouped else 0,
                cuda_graphs=self.plan.config.cuda_graphs,
                log_name=f"{name}.log",
            )
            spec_path.write_text(json.dumps(to_json_value(spec)))
        interpreter = ["env", f"PYTHONPATH={self._link_package()}", "python"] if use_conda else [sys.executable]
        return shlex.join([*interpreter, "-P", "-m", "deepcurl.pipeline.worker", str(spec_path)])

    def start_jobs(self, scheduled: list[tuple[str, Wildcards]]) -> None:
        """Lock the studies of the `scheduled` (step, wildcards) pairs. Call it before Snakemake writes anything."""
        jobs = list(dict.fromkeys(job for step, wildcards in scheduled for job in self._list_jobs(step, wildcards)))
        studies = dict.fromkeys(job.study for job in jobs)
        os.environ[RUN_NUMBER_ENV] = str(acquire_study_locks([study.paths for study in studies], self._cleanups))
        self._started_jobs = jobs
        for study in studies:
            preserve_split_groups(study.paths)
            write_study_settings(study.paths, study.settings)
            scheduled_names = [job.name for job in jobs if job.study is study]
            self._trackers.append(RunTracker(study, scheduled_names, partial(self._is_current, study)))
        self._watch_for_interrupts()
        atexit.register(self.record_error)  # a second Ctrl-C, or an error of the scheduler, skips `onerror`
        for job in jobs:
            if self._is_forced(job.step):  # a group skips the jobs whose records are current
                job.state.record.unlink(missing_ok=True)
            if job.step == "decide":
                mark_decisions_pending(job.study.paths, job.study.settings.decisions)
        is_local = not self.plan.allocation
        if not is_local:
            config_path = Path(self._scratch.name, "config.json")
            config_path.write_text(json.dumps(to_json_value(self.plan.resolved_config)))
            os.environ[RESOLVED_CONFIG_ENV] = str(config_path)
        elif hardware.diagnose_gpus():
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        if os.environ.pop(PROGRESS_EVENTS_ENV, None):
            self._cleanups.enter_context(ProgressMonitor(jobs, _print_event, is_local=is_local))
        else:
            print_messages(describe_unusable_gpu(jobs) if is_local else [])
            self._cleanups.callback(lambda: print_messages(read_notices(jobs)))

    def describe_failures(self) -> list[str]:
        """Return one line for each distinct cause."""
        lines = []
        for job in self._started_jobs:
            status, directory = job.state.read_status(), job.study.paths.directory
            if "error" in status:
                lines.append(status["error"] + ("" if status["expected"] else f" (see {job.state.log.resolve()})"))
            elif shutil.disk_usage(directory).free < MIN_FREE_BYTES:  # too full for the job to write its error
                lines.append(str(build_disk_full_error(directory)))
            elif status.get("progress", 1) < 1:
                lines.append(f"{job.state.name} was stopped before it ended; the same command resumes it")
        return list(dict.fromkeys(lines))

    def record_success(self) -> None:
        for tracker in self._trackers:
            tracker.finish_run("finished")

    def record_error(self, cause: str = UNKNOWN_CAUSE) -> None:
        """Record that the run was interrupted, or else failed, unless it has an outcome. Jobs' causes hide `cause`."""
        for tracker in self._trackers:
            if self._is_interrupted:
                tracker.finish_run("interrupted")
            else:
                tracker.finish_run("failed", cause)

    def release_resources(self) -> None:
        self._cleanups.close()
        self._scratch.cleanup()

    def _is_current(self, study: StudyJobs, name: JobName) -> bool:
        return not self._staleness[study].is_stale(name)

    def _watch_for_interrupts(self) -> None:
        """Snakemake calls `onerror` after Ctrl-C as after a failure, so only the signal tells them apart."""

        def note_interrupt(handler: Callable[..., object], *arguments: object) -> None:
            self._is_interrupted = True
            handler(*arguments)

        for signal_number in (signal.SIGINT, signal.SIGTERM):
            if (
                callable(handler := signal.getsignal(signal_number))
                and threading.current_thread() is threading.main_thread()
            ):
                signal.signal(signal_number, partial(note_interrupt, handler))

    def _list_jobs(self, step: str, wildcards: Wildcards) -> list[Job]:
        return [job for chain in self.plan.list_chains(step, wildcards) for job in chain]

    def _resolve_files(
        self, study: StudyJobs, names: Iterable[JobName], needs_weights: bool = False, is_exclusive: bool = False
    ) -> list[Path]:
        """Return the files that Snakemake must wait for. For grouped jobs these are the pending groups' manifests."""
        files = []
        for name in dict.fromkeys(names):
            if not STEPS[name[0]].is_grouped:
                files += study.list_outputs(name)
            elif not self._is_submitted and (
                group := self._planners[study].find_group(name, needs_weights, is_exclusive)
            ):
                files.append(study.paths.state / "groups" / f"{group.first_step}-{group.name}.done")
        return list(dict.fromkeys(files))

    def _link_package(self) -> Path:
        """Return a directory that holds this package alone. A conda environment file cannot install it by path."""
        directory = Path(self._scratch.name, "python")
        if not directory.exists():
            directory.mkdir()
            (directory / "deepcurl").symlink_to(PACKAGE_DIRECTORY.resolve(), target_is_directory=True)
        return directory


def select_run_config(config: Any) -> Any:
    """Return `config`, or in a cluster job the submitting host's resolved config, which has read the user's files."""
    if RESOLVED_CONFIG_ENV in os.environ:
        return from_json_value(Config, read_json(Path(os.environ[RESOLVED_CONFIG_ENV])))
    return config


def print_messages(lines: Iterable[str]) -> None:
    for line in lines:
        print(f"deepcurl: {line}", file=sys.stderr, flush=True)


def _print_event(event: dict[str, Any]) -> None:
    os.write(1, f"\n{EVENT_PREFIX}{json.dumps(event)}\n".encode())
