"""After any interruption the same command gives the table of an uninterrupted run."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
import torch
from helpers.workflow_project import CURRICULA, SCORES, TIMEOUT_SECONDS, WorkflowProject, kill_process_group, wait_until

from deepcurl.study.job_state import JobState
from deepcurl.utils.files import lock_file

CHECKPOINT_EVERY_STEP = {"DEEPCURL_CHECKPOINT_SECONDS": "0"}


@pytest.fixture(scope="module")
def long_study(build_shared_study):
    """A study whose members write many checkpoints."""
    return build_shared_study("long_study", SCORES, epochs=150)


@contextmanager
def pause_during_training(project, member):
    """Start a run, and suspend it while `member` is training."""
    project.environment = CHECKPOINT_EVERY_STEP
    with project.start_run(SCORES) as process:
        wait_until(project.get_member(member).checkpoint.exists, process)
        os.killpg(process.pid, signal.SIGSTOP)
        assert not project.load_checkpoint(member)["finished"]
        yield process


def test_kills_in_every_stage_lose_nothing(reference_study, tmp_path):
    project = WorkflowProject(tmp_path, reference_study.study)
    paths = project.paths
    kill_conditions = [
        paths.data.images.exists,
        JobState(paths, "check").lock.exists,
        lambda: any(paths.ensembles.glob("*/*/weights.pt")),
        lambda: any(paths.ensembles.glob("*/*/neighbours.parquet")),
        paths.members.exists,
        lambda: any(paths.students.glob("runs/[!.]*.json")),
    ]
    finished = set()
    for condition in kill_conditions:
        with project.start_run(CURRICULA) as process:
            wait_until(condition, process)
        finished |= project.snapshot_trained_models()
    project.run_snakemake(CURRICULA)
    project.assert_same_tables(reference_study)
    assert len(finished) >= 3
    assert finished <= project.snapshot_trained_models()


def test_training_resumes_from_its_checkpoint(long_study, tmp_path):
    project = long_study.copy_to(tmp_path)
    shutil.rmtree(project.get_member(1).directory)
    project.paths.scores.unlink()
    with pause_during_training(project, 1) as process:
        kill_process_group(process)
    checkpoint = project.load_checkpoint(1)
    checkpoint["losses"][0] = 1234  # which only a run that starts again would overwrite
    torch.save(checkpoint, project.get_member(1).checkpoint)
    project.run_snakemake(SCORES)
    assert project.load_checkpoint(1)["losses"][0] == 1234
    project.assert_same_tables(long_study)


def test_live_run_excludes_others_and_a_killed_one_does_not(long_study, tmp_path):
    project = long_study.copy_to(tmp_path)
    shutil.rmtree(project.get_member(1).directory)
    project.paths.scores.unlink()
    with pause_during_training(project, 1) as controller:
        assert "another run" in project.run_until_error(SCORES)
        controller.kill()
        controller.wait()
        with project.start_run(SCORES) as second:
            wait_until(lambda: "rule train" in project.output, second)
            os.killpg(controller.pid, signal.SIGCONT)  # the first run's job lives on
            assert second.wait(TIMEOUT_SECONDS) == 0, project.output
    project.assert_same_tables(long_study)


def test_job_that_outlives_its_controller_stops_for_the_next_run(completed_study):
    completed_study.ensemble["epochs"] = 10**5
    with completed_study.start_run("results/tiny/ensembles/net/member_0/weights.pt") as controller:
        state = JobState(completed_study.paths, "train-net-0")
        wait_until(lambda: 0 < state.read_status().get("progress", 0) < 1, controller)
        controller.kill()
        controller.wait()
        with pytest.raises(BlockingIOError), lock_file(state.lock, wait=False):
            pass
        completed_study.ensemble["epochs"] = 2
        completed_study.run_snakemake("results/tiny/ensembles/net/member_0/weights.pt")
    assert completed_study.load_checkpoint(0)["step"] == 2 * 3


def test_checkpoint_that_was_truncated_is_ignored(completed_study, reference_study):
    completed_study.get_member(0).checkpoint.write_bytes(completed_study.get_member(0).checkpoint.read_bytes()[:5000])
    completed_study.get_member(0).logits.unlink()
    completed_study.run_snakemake("results/tiny/ensembles/net/member_0/logits.parquet")
    assert completed_study.get_member(0).logits.read_bytes() == reference_study.get_member(0).logits.read_bytes()


@contextmanager
def limit_disk_space(project, kilobytes):
    """Mount a small file system for the results, or limit the size of files where mounting is not allowed."""
    results = project.directory / "results"
    results.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={kilobytes}k", "none", results]
    if shutil.which("mount") and subprocess.run(mount, capture_output=True).returncode == 0:
        try:
            yield
            shutil.copytree(results, project.directory / "larger")
        finally:
            subprocess.run(["umount", results], check=True)
        (project.directory / "larger").replace(results)
    else:
        project.wrapper = ["bash", "-c", 'ulimit -f 24; exec "$@"', "limited"]
        yield
        project.wrapper = []


def test_full_disk_is_named_and_loses_nothing(reference_study, tmp_path):
    project = WorkflowProject(tmp_path, reference_study.study)
    with limit_disk_space(project, 220):
        assert "no space is left" in project.run_until_error(SCORES)
    finished = project.snapshot_trained_models()
    project.run_snakemake(SCORES)
    project.assert_same_tables(reference_study)
    assert finished <= project.snapshot_trained_models()
