"""Run an earlier commit and the current source with the same Python, and measure time and memory."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.common import BenchmarkContext
from deepcurl.config.presets import ENSEMBLES
from deepcurl.models.hub import download_weights

CHECKOUT = Path(__file__).parents[1]
FIRST_RELEASE = "8079d76"
PREVIOUS_RELEASE = "b1149ff"
PHOTO_COUNT = 500
# The installed entry point: `run_script` now, `script` in the previous release, and `main` in the first.
CLI_COMMAND = [
    sys.executable,
    "-c",
    "import sys; from deepcurl import cli; sys.exit(getattr(cli, 'run_script', getattr(cli, 'script', cli.main))())",
]


class Measurement(NamedTuple):
    seconds: float
    peak_mb: float  # summed over the process tree
    output: str


def extract_release(commit: str, directory: Path) -> Path:
    """Extract `commit` into `directory`, and return its compiled source directory."""
    archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory)
    return compile_source(directory / "src")


def compile_source(source_directory: Path) -> Path:
    """Write the bytecode of `source_directory`, so that no timing includes compilation, and return the directory."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", source_directory], check=True)
    return source_directory


def download_quick_weights() -> None:
    """Download the weights of the `quick` preset, so that no timing includes the download."""
    for ensemble in ENSEMBLES["quick"].values():
        download_weights(ensemble["model"].removeprefix("timm/"))


def copy_photo_sample(context: BenchmarkContext) -> Path:
    """Copy `PHOTO_COUNT` TrashNet photos into class directories, and return their root."""
    directory, photo_paths = context.work_directory / "photos", sorted(context.data_directory.glob("trashnet/*/*.jpg"))
    for index in np.random.default_rng(0).choice(len(photo_paths), PHOTO_COUNT, replace=False):
        class_directory = directory / photo_paths[index].parent.name
        class_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo_paths[index], class_directory)
    return directory


def measure_command(command: Sequence[object], directory: Path, **environment: str) -> Measurement:
    """Run `command` in `directory`. Memory is sampled at 4 Hz, and a shared page counts once for each process."""
    peak_bytes, start, log_path = 0, time.perf_counter(), directory / "output.txt"
    with log_path.open("w") as log:
        process = psutil.Popen(
            list(map(str, command)), cwd=directory, env=os.environ | environment, stdout=log, stderr=log
        )
        while True:
            try:
                if process.wait(0.25):
                    raise RuntimeError(log_path.read_text())
                return Measurement(time.perf_counter() - start, peak_bytes / 2**20, log_path.read_text())
            except psutil.TimeoutExpired:
                peak_bytes = max(peak_bytes, _get_resident_bytes(process))


def _get_resident_bytes(root: psutil.Process) -> int:
    try:
        return sum(process.memory_info().rss for process in (root, *root.children(recursive=True)))
    except psutil.NoSuchProcess:
        return 0


def measure_score_command(python_path: list[Path], data_path: Path, output_directory: Path) -> Measurement:
    """Run `deepcurl score` from the source in `python_path`, with a separate cache for each `output_directory`."""
    return measure_command(
        [*CLI_COMMAND, "score", data_path, "--out", output_directory],
        output_directory.parent,
        PYTHONPATH=os.pathsep.join(map(str, python_path)),
        DEEPCURL_CACHE=f"{output_directory}-cache",
    )
