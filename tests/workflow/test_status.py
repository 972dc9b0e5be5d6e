"""`deepcurl status` on real runs of both runners."""

import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers.workflow_project import TIMEOUT_SECONDS, wait_until

import deepcurl
from deepcurl.pipeline.jobs import scores
from deepcurl.pipeline.monitoring.display import format_status
from deepcurl.pipeline.monitoring.status import read_study_status

HEAVY_PACKAGES = {"torch", "pandas", "pyarrow", "scipy", "snakemake", "pydantic", "matplotlib"}
RUN_COMMAND = "import sys; from deepcurl.cli import main; main(); print(*sys.modules, file=sys.stderr)"


def test_command_reads_a_finished_run_without_heavy_imports(reference_study):
    command = [sys.executable, "-c", RUN_COMMAND, "status", reference_study.paths.directory, "--json"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=True)
    status = json.loads(process.stdout)
    counts = {row["step"]: (row["finished"], row["not_requested"]) for row in status["steps"]}
    assert status["state"] == "partial"  # its target was the curricula
    assert (counts["train"], counts["students"], counts["report"]) == ((2, 0), (3, 0), (0, 1))
    assert not HEAVY_PACKAGES & set(process.stderr.split())


def test_member_log_has_the_mean_loss_of_each_epoch(reference_study):
    lines = re.findall(
        r"epoch (\d)/5, step \d+/15, loss ([\d.]+)", (reference_study.paths.logs / "train-net-1.log").read_text()
    )
    expected = reference_study.load_checkpoint(1)["losses"].view(5, 3).mean(1)
    np.testing.assert_allclose(np.array(lines, float), np.c_[1:6, expected], atol=1e-4)


def test_training_is_seen_running_then_suspended_then_interrupted(completed_study):
    def read_status():
        return read_study_status(completed_study.paths.directory)

    completed_study.ensemble["epochs"] = 10**5
    with completed_study.start_run("results/tiny/ensembles/net/member_0/weights.pt") as controller:
        (work,) = wait_until(
            lambda: [work for work in read_status().running if work.seconds_left and work.epoch], controller
        )
        assert (work.name, work.epoch, work.epoch_count) == ("net member 0", work.step // 3 + 1, 10**5)
        assert (read_status().state, read_status().pid) == ("running", controller.pid)
        os.killpg(controller.pid, signal.SIGSTOP)
        wait_until(lambda: read_status().state == "unresponsive")
        os.killpg(controller.pid, signal.SIGCONT)
        os.killpg(controller.pid, signal.SIGTERM)
        controller.wait(TIMEOUT_SECONDS)
    status = read_status()
    assert (status.state, status.running, status.failures) == ("interrupted", [], [])


@pytest.mark.parametrize(
    ("error", "state"), [(ZeroDivisionError("no rows"), "failed"), (KeyboardInterrupt(), "interrupted")]
)
def test_run_in_this_process_ends_with_its_outcome_although_the_process_lives(tmp_path, monkeypatch, error, state):
    statuses = []

    def raise_error(context):
        statuses.append(read_study_status(tmp_path))
        raise error

    monkeypatch.setattr(scores, "write_correlations", raise_error)
    labels = np.arange(60) % 3
    embeddings = 2 * np.eye(3, 8)[labels] + np.random.default_rng(0).normal(size=(60, 8))
    with pytest.raises(type(error)):
        deepcurl.score(labels=labels, embeddings=embeddings, out=tmp_path, members=5, epochs=2, progress=False)
    during, after = statuses[0], read_study_status(tmp_path)
    assert (during.state, [work.name for work in during.running]) == ("running", ["correlations"])
    assert next(row["finished"] for row in during.steps if row["step"] == "heads") == 5
    assert (after.state, after.running) == (state, [])
    assert ("cause: ZeroDivisionError('no rows')" in format_status(after)) == (state == "failed")
