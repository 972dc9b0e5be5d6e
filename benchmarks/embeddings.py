"""`deepcurl.score` on embeddings, against cleanlab's Datalab and at a million rows, in fresh processes."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.common import BenchmarkContext, format_median, read_job_records, time_cli
from deepcurl.probes.constants import EMBEDDING_LAYER
from deepcurl.study.feature_store import read_layer

ROW_COUNTS = (250_000, 1_000_000)
DIMENSION, CLASS_COUNT = 384, 10


def generate_embeddings(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return 20 overlapping clusters per class, and labels with 5% errors. The rows are built in place."""
    rng = np.random.default_rng(0)
    centers = (0.15 * rng.normal(size=(20 * CLASS_COUNT, DIMENSION))).astype(np.float32)
    centers += np.tile(0.15 * rng.normal(size=(CLASS_COUNT, DIMENSION)), (20, 1))
    clusters = rng.integers(len(centers), size=row_count)
    embeddings = rng.standard_normal((row_count, DIMENSION), np.float32)
    for start in range(0, row_count, 10_000):
        embeddings[start : start + 10_000] += centers[clusters[start : start + 10_000]]
    label_offsets = (rng.random(row_count) < 0.05) * rng.integers(1, CLASS_COUNT, row_count)
    return embeddings, (clusters + label_offsets) % CLASS_COUNT


def profile_tool(tool: str, data: str, output_directory: str = "") -> None:
    """Print the seconds of a first call (with imports) and, without `output_directory`, a second; then peak GB."""
    embeddings, labels = generate_embeddings(int(data)) if data.isdigit() else np.load(data).values()
    seconds = []
    for _ in range(1 if output_directory else 2):
        start = time.perf_counter()
        if tool == "datalab":
            from cleanlab import Datalab

            Datalab({"label": labels}, label_name="label", verbosity=0).find_issues(features=embeddings)
        else:
            from deepcurl import score

            score(embeddings=embeddings, labels=labels, out=output_directory or None, progress=False)
        seconds.append(time.perf_counter() - start)
    print(json.dumps([*seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20]))


def profile_in_subprocess(*arguments: object) -> list[float]:
    command = [sys.executable, "-m", "benchmarks.embeddings", *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[-1])


def compare_with_datalab(context: BenchmarkContext) -> Iterator[str]:
    study_directory, path = context.work_directory / "cifar", context.work_directory / "embeddings.npz"
    time_cli("score", context.cifar_path, "--out", study_directory, directory=context.work_directory)
    embeddings = [
        read_layer(features_path, EMBEDDING_LAYER)
        for features_path in sorted(study_directory.glob("ensembles/*/features.parquet"))
    ]
    np.savez(path, np.hstack(embeddings, dtype=np.float32), context.load_cifar()[1])
    datalab_results, deepcurl_results = np.array(
        [[profile_in_subprocess(tool, path) for tool in ("datalab", "deepcurl")] for _ in range(context.repeat_count)]
    ).swapaxes(0, 1)
    for index, name in enumerate(["first call, with imports", "second call"]):
        datalab_seconds, deepcurl_seconds = datalab_results[:, index], deepcurl_results[:, index]
        times = f"Datalab {format_median(list(datalab_seconds))} s, DeepCurl {format_median(list(deepcurl_seconds))} s"
        ratio = format_median(list(deepcurl_seconds / datalab_seconds), 2)
        yield f"10,000 × 1,664, {name}: {times}: {ratio} of its time"


def measure_scaling(context: BenchmarkContext) -> Iterator[str]:
    for row_count in ROW_COUNTS:
        output_directory = context.work_directory / str(row_count)
        seconds, gigabytes = profile_in_subprocess("deepcurl", row_count, output_directory)
        job_seconds = {name: job["seconds"] for name, job in read_job_records(output_directory).items()}
        head_seconds = job_seconds["heads-embeddings"]
        probe_seconds = job_seconds["probe_heads-embeddings"]
        breakdown = f"heads {head_seconds:.0f} s, search and votes {probe_seconds:.0f} s"
        yield f"{row_count:,} × {DIMENSION}, with the report: {seconds:.0f} s ({breakdown}), {gigabytes:.1f} GB peak"


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    yield from compare_with_datalab(context)
    yield from measure_scaling(context)


if __name__ == "__main__":
    profile_tool(*sys.argv[1:])
