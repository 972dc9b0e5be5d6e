"""The exit status of `--fail-on`, in both runners."""

import json
import subprocess
import sys

import numpy as np
from helpers.workflow_project import TIMEOUT_SECONDS


def run_command(*arguments, cwd):
    command = [sys.executable, "-c", "from deepcurl.cli import run_script; run_script()", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def test_exit_status_is_3_for_new_and_current_results_and_1_for_outdated_ones(tmp_path):
    labels = np.arange(90) % 3
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), 90) * 0.1 + 0.9 * np.eye(3)[labels]
    labels[:3] = (labels[:3] + 1) % 3
    np.savez(tmp_path / "data.npz", probabilities=probabilities, labels=labels)

    result = run_command("score", "data.npz", "--out", "results/toy", "--fail-on", "label:2", cwd=tmp_path)
    assert result.returncode == 3, result.stderr
    assert result.stderr.splitlines()[-1] == "deepcurl: check failed: 3 flagged labels, above the limit of 2"
    assert "Report: " in result.stdout
    assert json.loads((tmp_path / "results/toy/summary.json").read_text())["issue_counts"]["label"] == 3

    study = {"data": str(tmp_path / "data.npz"), "ensembles": {"probabilities": {"model": "probabilities"}}}
    (tmp_path / "config.yaml").write_text(json.dumps({"studies": {"toy": study}}))
    result = run_command("run", "--fail-on", "label", "--directory", tmp_path, cwd=tmp_path.parent)
    assert "Nothing to be done" in result.stdout
    assert result.returncode == 3, result.stderr
    assert result.stderr == "deepcurl: check failed: 3 flagged labels in toy, above the limit of 0\n"

    (tmp_path / "config.yaml").write_text(json.dumps({"studies": {"toy": {**study, "seed": 1}}}))
    result = run_command("run", "--dry-run", "--fail-on=label:90", cwd=tmp_path)
    assert result.returncode == 1
    assert "cannot check the study 'toy', whose scores are missing or outdated" in result.stderr
