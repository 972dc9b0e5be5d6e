"""The status of a study of 64 members and 500 students, whose state files the real writers produce."""

import fcntl
import json
import os
import shutil
from contextlib import ExitStack

import pandas as pd
import pytest
from helpers.paths import CHECKOUT

from deepcurl.errors import DeepCurlError
from deepcurl.pipeline.monitoring.display import format_status, format_status_json
from deepcurl.pipeline.monitoring.job_reporter import JobReporter, record_failure
from deepcurl.pipeline.monitoring.run_tracker import RunTracker
from deepcurl.pipeline.monitoring.status import WORK_STATES, read_study_status
from deepcurl.pipeline.plan import Plan
from deepcurl.pipeline.steps import STEPS
from deepcurl.study.heartbeat import get_heartbeat_directory, send_heartbeat
from deepcurl.study.run_record import get_run_record_path

SETTINGS = {
    "data": "cifar10",
    "ensembles": {"res-net": {"members": 64}},
    "curricula": {"c": {"seeds": 250, "steps": 100, "order": "random"}},
}
PROGRESS = {"step": 50, "step_count": 400, "epoch": 13, "epoch_count": 100, "loss": 1.25, "seconds_left": 7200.0}


class SimulatedRun:
    """A controller and its workers in this process. No job computes anything."""

    def __init__(self, directory, stack):
        self.study = Plan({"studies": {"study": SETTINGS}}, 1, study_directory=directory).studies["study"]
        self.paths, self._stack = self.study.paths, stack
        self.paths.state.mkdir()
        self.batches = self.study.list_job_names("students")
        self.start_controller()

    def start_controller(self):
        names = [name for step in STEPS for name in self.study.list_job_names(step)]
        self.tracker = self._stack.enter_context(RunTracker(self.study, names, lambda name: True))

    def start_worker(self, *names):
        return self._stack.enter_context(send_heartbeat(self.paths, ["-".join(name) for name in names], "group.log"))

    def start_job(self, name, worker):
        reporter = JobReporter(self.study.get_spec(name), worker, None)
        reporter.start_job()
        return reporter

    def kill_process(self, heartbeat_id):
        """Make the heartbeat that of a process that no longer exists."""
        path = get_heartbeat_directory(self.paths) / heartbeat_id
        path.write_text(json.dumps(json.loads(path.read_text()) | {"start_ticks": "1"}))

    def read_status(self):
        return read_study_status(self.paths.directory)


@pytest.fixture
def run(tmp_path):
    with ExitStack() as stack:
        yield SimulatedRun(tmp_path, stack)


def get_member(index):
    return ("train", "res-net", str(index))


def get_counts(status, step):
    (row,) = (row for row in status.steps if row["step"] == step)
    assert sum(row[state] for state in WORK_STATES) == row["total"]
    return {state: row[state] for state in WORK_STATES if row[state]}


def test_members_are_counted_by_state_and_a_running_one_has_its_epoch_loss_and_time(run):
    worker = run.start_worker(*map(get_member, range(5)))
    run.start_job(get_member(0), worker).finish_job()
    run.start_job(get_member(1), worker)
    record_failure(run.study.get_job(get_member(1)).state, ValueError("bad\x1b[2J shape"), worker)
    run.start_job(get_member(2), worker).report_model("res-net member 2", PROGRESS)
    status = run.read_status()
    assert (status.state, status.waiting_in_group_count) == ("running", 2)
    assert get_counts(status, "train") == {"finished": 1, "failed": 1, "running": 1, "queued": 61}
    text = " ".join(format_status(status).split())
    assert "res-net member 2 epoch 13/100 1.2500 2 h 00 min" in text
    assert "Failure of train res-net member 1 cause: ValueError(" in text
    assert f"log: {run.paths.logs}/train-res-net-1.log" in text
    assert json.loads(format_status_json(status))["running"][0]["epoch"] == 13


def test_job_at_full_progress_is_running_until_it_has_written_its_results(run):
    run.start_job(get_member(0), run.start_worker(get_member(0))).report_progress(1)
    assert get_counts(run.read_status(), "train") == {"running": 1, "queued": 63}


def test_students_are_counted_by_run_also_after_a_restart(run):
    first, second = run.batches[:2]
    worker, first_size = run.start_worker(first, second), len(run.study.batches.phases["final"][first[2]])
    run.start_job(first, worker).finish_job()
    run.start_job(second, worker).report_finished_runs(3)
    assert get_counts(run.read_status(), "students") == {
        "finished": first_size + 3,
        "running": 1,
        "queued": 496 - first_size,
    }
    run.start_controller()  # which schedules both batches again
    assert get_counts(run.read_status(), "students") == {"finished": 3, "queued": 497}


def test_killed_worker_is_a_failure_until_its_retry_starts(run):
    names = get_member(0), get_member(1)
    run.start_job(names[0], worker := run.start_worker(*names))
    (run.paths.logs / "group.log").touch()
    run.kill_process(worker)
    (failure,) = run.read_status().failures
    assert f"process {os.getpid()} on" in failure.cause and "was killed" in failure.cause
    assert failure.log == str(run.paths.logs / "group.log")
    retry_worker = run.start_worker(*names)
    assert get_counts(run.read_status(), "train") == {"queued": 64}
    run.start_job(names[0], retry_worker)
    status = run.read_status()
    assert ([work.attempt for work in status.running], status.failures) == ([2], [])


def test_model_that_is_suspended_for_gpu_memory_is_queued_and_not_retried(run):
    worker = run.start_worker(get_member(0))
    run.start_job(get_member(0), worker).suspend_job()
    assert get_counts(run.read_status(), "train") == {"queued": 64}
    run.start_job(get_member(0), worker)
    assert run.read_status().running[0].attempt == 1


def test_jobs_that_outlive_their_controller_are_running_until_they_die_too(run):
    run.start_job(get_member(0), worker := run.start_worker(get_member(0), get_member(1)))
    run.kill_process(run.tracker.heartbeat_id)
    status = run.read_status()
    assert (status.state, get_counts(status, "train")) == ("orphaned", {"running": 1, "queued": 1, "stopped": 62})
    run.kill_process(worker)
    status = run.read_status()
    assert (status.state, get_counts(status, "train"), status.failures) == ("dead", {"stopped": 64}, [])


def test_slow_job_is_alive_and_shows_how_long_it_has_made_no_progress(run):
    run.start_job(get_member(0), run.start_worker(get_member(0)))
    path = run.study.get_job(get_member(0)).state.status
    os.utime(path, (path.stat().st_mtime - 1200,) * 2)
    assert "alive, no progress for 20 min" in format_status(run.read_status())


def test_many_running_and_failed_members_fit_on_a_screen(run):
    worker = run.start_worker(*map(get_member, range(64)))
    for index in range(64):
        run.start_job(get_member(index), worker).report_model(f"member {index}", PROGRESS)
        if index >= 40:
            record_failure(run.study.get_job(get_member(index)).state, DeepCurlError(f"cause \x1b{index}"), worker)
    text = format_status(run.read_status())
    assert len(text.splitlines()) <= 45 and "\x1b" not in text
    assert "and 28 more" in text and "--json lists: 20" in text


def test_status_takes_no_lock_and_writes_nothing(run, monkeypatch):
    run.start_job(get_member(0), run.start_worker(get_member(0)))

    def snapshot_files():
        files = run.paths.directory.rglob("*")
        return {path: path.parent.name == "heartbeats" or path.stat().st_mtime_ns for path in files}

    expected = snapshot_files()
    monkeypatch.delattr(fcntl, "flock")
    assert run.read_status().running
    assert snapshot_files() == expected


def test_finished_study_with_truncated_scores_is_damaged(run):
    run.tracker.finish_run("finished")
    run.paths.scores.write_bytes(b"PAR1")
    status = run.read_status()
    assert (status.state, [item.cause for item in status.failures]) == ("damaged", [f"{run.paths.scores} is truncated"])


@pytest.mark.parametrize(
    "text", ['{"jobs": [', "[]", '{"heartbeat_id": "a", "start_time": 0, "jobs": [{"name": ["x"]}]}']
)
def test_corrupt_run_record_is_named(run, text):
    get_run_record_path(run.paths).write_text(text)
    with pytest.raises(DeepCurlError, match=r"run\.json is corrupt"):
        run.read_status()


def test_directory_with_only_a_foreign_table_is_rejected(tmp_path):
    pd.DataFrame({"mine": [1]}).to_parquet(tmp_path / "scores.parquet")
    with pytest.raises(DeepCurlError, match="did not write"):
        read_study_status(tmp_path)


@pytest.mark.parametrize(
    ("name", "state", "step", "counts"),
    [
        ("8079d76_timm", "finished", "train", {"finished": 2}),
        ("b1149ff_finished", "finished", "students", {"finished": 3}),
        ("b1149ff_interrupted", "incomplete", "train", {"finished": 1, "stopped": 1}),
        ("b1149ff_reviewed", "finished", "heads", {"finished": 5}),
    ],
)
def test_study_of_an_earlier_release_is_read_from_its_job_records(tmp_path, name, state, step, counts):
    shutil.unpack_archive(CHECKOUT / f"tests/integration/compatibility/studies/{name}.tar.xz", tmp_path)
    for path in tmp_path.rglob("*.status"):
        os.utime(path, (1e9, 1e9))
    status = read_study_status(tmp_path / "results/tiny")
    assert (status.state, get_counts(status, step)) == (state, counts)
    assert "earlier release" in format_status(status)
