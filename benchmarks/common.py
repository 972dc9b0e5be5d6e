"""Utilities shared by the benchmarks: the real datasets, timing, and running a study through the CLI."""

import io
import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from PIL import Image
from scipy.stats import spearmanr

from deepcurl.utils import hardware

CLI_PATH = Path(sys.executable).with_name("deepcurl")
FASHION_MNIST_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")


@dataclass(frozen=True)
class BenchmarkContext:
    data_directory: Path  # has the files that docs/performance.md lists
    work_directory: Path  # used by this benchmark only
    repeat_count: int

    @property
    def cifar_path(self) -> Path:
        """The 10,000 CIFAR-10 test images, which CIFAR-10H annotates."""
        return self.data_directory / "cifar10_test.parquet"

    @property
    def cifar_train_path(self) -> Path:
        """The first 10,000 CIFAR-10 training images."""
        return self.data_directory / "cifar10_train_10k.parquet"

    @property
    def cifar_votes_path(self) -> Path:
        return self.data_directory / "cifar10h-counts.npy"

    @property
    def fashion_votes_path(self) -> Path:
        return self.data_directory / "fashion_mnist_h-counts.npy"

    def load_cifar(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the uint8 images (10000, 32, 32, 3) of `cifar_path` and their labels."""
        table = pq.read_table(self.cifar_path)
        images = np.stack([np.asarray(Image.open(io.BytesIO(cell["bytes"]))) for cell in table["img"].to_pylist()])
        return images, table["label"].to_numpy().astype(np.int64)

    def compute_human_correlation(self, easiness: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        """Return the Spearman correlation of the `easiness` of `rows` with the label's CIFAR-10H vote fraction."""
        counts = np.load(self.cifar_votes_path)
        labels = pq.read_table(self.cifar_path, columns=["label"])["label"].to_numpy()
        return float(spearmanr(easiness, (counts[np.arange(len(labels)), labels] / counts.sum(1))[rows])[0])


def time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the wall-clock seconds that `function` takes, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def format_median(values: list[float], digits: int = 1) -> str:
    """Format the median of `values`, followed by their range if there are several."""
    median, low, high = (f"{value:,.{digits}f}" for value in (np.median(values), min(values), max(values)))
    return median if len(values) == 1 else f"{median} ({low} to {high})"


def time_cli(*arguments: object, directory: Path) -> float:
    """Run `deepcurl` with `arguments` in `directory`, and return the seconds that it takes."""
    command = [str(CLI_PATH), *map(str, arguments)]
    return time_call(lambda: subprocess.run(command, cwd=directory, check=True, capture_output=True))[0]


def run_workflow(settings: dict[str, Any], directory: Path, target: str = "all") -> tuple[float, Path]:
    """Build `target` of one study with `deepcurl run`. Return the seconds and the study directory."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "config.yaml").write_text(json.dumps({"studies": {"study": settings}}, default=str))
    return time_cli("run", target, directory=directory), directory / "results" / "study"


def read_job_records(study_directory: Path) -> dict[str, dict[str, Any]]:
    """Return the record of each finished job, with its `seconds` and `peak_mb`, by job name."""
    paths = sorted((study_directory / ".deepcurl").glob("*.json"))
    records = {path.stem: json.loads(path.read_text()) for path in paths}
    return {name: record for name, record in records.items() if "seconds" in record}


def format_job_records(study_directory: Path) -> str:
    records = read_job_records(study_directory)
    return ", ".join(f"{name} {record['seconds']:.1f} s {record['peak_mb']} MB" for name, record in records.items())


def format_overhead(study_directory: Path, seconds: float) -> str:
    """Compare a run of `seconds` with its jobs' compute time, each weighted by its fraction of the cores."""
    records = read_job_records(study_directory).values()
    compute_seconds = sum(record["seconds"] * record["threads"] for record in records) / hardware.count_cores()
    return f"{seconds / compute_seconds - 1:.1%} overhead on {compute_seconds:.0f} s of job time"
