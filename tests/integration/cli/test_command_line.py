"""The `deepcurl` command, as a user runs it."""

import os
import re
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers.paths import CHECKOUT
from helpers.workflow_project import TIMEOUT_SECONDS, kill_process_group, wait_until
from PIL import Image
from sklearn.datasets import load_digits

from deepcurl.pipeline.groups import Group

TINY_MODEL_OPTIONS = ["--preset", "scratch", "--model", "mlp", "--width", "4", "--epochs", "30"]
CLASSES = ["=SUM(1)", 'it\'s {a} "zero"', "<script> $x"]
COMMAND = [sys.executable, "-P", "-c", "import sys, deepcurl.cli; sys.exit(deepcurl.cli.main())"]


def run_cli(*arguments, cwd, **environment):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, env={**os.environ, **environment})


def get_error_line(result):
    """Return the only line of a failed command's stderr that is not progress output."""
    assert result.returncode == 1
    (line,) = [
        line for line in result.stderr.splitlines() if not line.startswith(("Read", "Estimate")) and "% " not in line
    ]
    return line


@pytest.fixture
def photos(tmp_path):
    """90 digits in 3 classes whose names have special characters. One is mislabeled, and two files are no images."""
    directory = tmp_path / "my {photos} 'x'"
    digits = load_digits()
    for label, name in enumerate(CLASSES):
        (directory / name).mkdir(parents=True)
        for index, image in enumerate(digits.images[digits.target == [0, 4, 7][label]][:30]):
            Image.fromarray((image * 15).astype(np.uint8)).save(directory / name / f"{index} {{x}}.PNG")
    (directory / CLASSES[0] / "3 {x}.PNG").rename(directory / CLASSES[1] / "mislabeled.png")
    (directory / CLASSES[2] / "broken.jpg").write_text("not an image")
    (directory / ".DS_Store").write_text("metadata")
    return directory


def test_score_flags_the_mislabeled_image_and_reruns_only_when_the_data_changes(photos, tmp_path):
    output_directory = tmp_path / "out {dir} $HOME"
    output_directory.mkdir()
    (output_directory / "notes.txt").write_text("user content")
    result = run_cli("score", photos, "--out", output_directory, *TINY_MODEL_OPTIONS, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Read 90 images in 3 classes, labeled by the directory names; skipped 1" in result.stderr
    assert "Skipped 1 unreadable" in result.stdout
    assert result.stdout.endswith(f"Report: {output_directory / 'report.html'}\n")
    scores = pd.read_parquet(output_directory / "scores.parquet")
    (flagged,) = scores[scores.label_issue].itertuples()
    assert (flagged.id, flagged.suggested_label, flagged.difficulty) == (f"{CLASSES[1]}/mislabeled.png", CLASSES[0], 1)
    assert pd.read_parquet(output_directory / "skipped.parquet").id.tolist() == [f"{CLASSES[2]}/broken.jpg"]

    modified_at = (output_directory / "scores.parquet").stat().st_mtime_ns
    assert (
        run_cli("score", photos, "--out", output_directory, *TINY_MODEL_OPTIONS, cwd=tmp_path).stdout == result.stdout
    )
    assert (output_directory / "scores.parquet").stat().st_mtime_ns == modified_at

    (photos / flagged.id).rename(photos / CLASSES[0] / "mislabeled.png")
    assert (
        "Flagged labels: 0 "
        in run_cli("score", photos, "--out", output_directory, *TINY_MODEL_OPTIONS, cwd=tmp_path).stdout
    )
    assert f"{CLASSES[0]}/mislabeled.png" in pd.read_parquet(output_directory / "scores.parquet").id.tolist()
    assert (output_directory / "notes.txt").read_text() == "user content"
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([photos.name, output_directory.name])


def test_a_class_directory_is_rejected_as_the_output_directory(photos, tmp_path):
    original_paths = sorted(photos.rglob("*"))
    assert "contains images of the data" in get_error_line(
        run_cli("score", photos, "--out", photos / CLASSES[0], cwd=tmp_path)
    )
    assert sorted(photos.rglob("*")) == original_paths


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_killing_the_command_stops_its_jobs(photos, tmp_path, signal_number):
    arguments = ["score", photos, "--out", "out", *TINY_MODEL_OPTIONS, "--epochs", "100000"]
    process = subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path, start_new_session=True)
    try:
        wait_until(lambda: list(tmp_path.glob("out/.deepcurl/train-*.status")), process)
        jobs = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        process.wait(TIMEOUT_SECONDS)
        _, survivors = psutil.wait_procs(jobs, timeout=30)
        assert len(jobs) > 1 and all(job.status() == psutil.STATUS_ZOMBIE for job in survivors)
    finally:
        kill_process_group(process)


def test_score_does_not_overwrite_a_user_file(photos, tmp_path):
    (tmp_path / "report.html").write_text("user content")
    assert "report.html" in get_error_line(
        run_cli("score", photos, "--out", tmp_path, *TINY_MODEL_OPTIONS, cwd=tmp_path)
    )
    assert (tmp_path / "report.html").read_text() == "user content"


def test_invalid_input_prints_one_line_and_creates_no_directory(photos, tmp_path):
    assert "missing_data" in get_error_line(run_cli("score", "missing_data", cwd=tmp_path))
    assert "members must be at least 5" in get_error_line(run_cli("score", photos, "--members", 3, cwd=tmp_path))
    assert not (tmp_path / "results").exists()


def test_a_failed_weight_download_suggests_the_scratch_preset(photos, tmp_path):
    offline_environment = {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "hub"),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
    }
    line = get_error_line(run_cli("score", photos, cwd=tmp_path, **offline_environment))
    assert "could not be fetched" in line
    assert "--preset scratch" in line


def test_help_imports_no_heavy_library():
    code = "import sys, deepcurl.cli; deepcurl.cli.build_parser().format_help(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pandas", "torch", "snakemake", "pydantic"} & set(modules)


def test_a_built_wheel_initializes_and_runs_a_project_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=CHECKOUT, check=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    wheel_environment = {"PYTHONPATH": str(tmp_path / "site")}
    project = tmp_path / "project"
    assert run_cli("init", project, cwd=tmp_path, **wheel_environment).returncode == 0
    assert (project / "slurm" / "config.yaml").read_text() == (CHECKOUT / "slurm" / "config.yaml").read_text()
    assert "exists already" in get_error_line(run_cli("init", project, cwd=tmp_path, **wheel_environment))

    dry_run_output = run_cli("run", "-n", cwd=project, **wheel_environment).stdout
    assert str(tmp_path / "site") in dry_run_output  # the packaged profile
    groups = [Group.from_name("train", name) for name in set(re.findall(r"models=(\S+\.probe)$", dry_run_output, re.M))]
    assert sorted(index for group in groups for index in group.indices) == [0, 1, 2, 3, 4]
    result = run_cli("run", "all_prepared", cwd=project, **wheel_environment)
    assert result.returncode == 0, result.stderr
    assert "1,442 images in 10 classes" in result.stderr
