"""Features and k-NN probes for one member, against unpooled features in Parquet and scikit-learn."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import pytorch_baseline
from benchmarks.common import BenchmarkContext, read_job_records, run_workflow, time_call
from deepcurl.utils import hardware
from deepcurl.utils.parquet import to_arrow_array, to_numpy_array

WIDTH, TRAINING_ROW_COUNT = 16, 8000


@torch.no_grad()
def run_baseline(images: np.ndarray, labels: np.ndarray, path: Path) -> None:
    """Extract and probe one layer at a time, in float32. The time does not depend on the weights, which are random."""
    activations = torch.tensor(images).permute(0, 3, 1, 2).contiguous() / 255
    for layer in [torch.nn.Identity(), *pytorch_baseline.build_resnet18(WIDTH, 10).eval()]:
        activations = torch.cat([layer(chunk) for chunk in activations.split(pytorch_baseline.BATCH_SIZE)])
        pq.write_table(
            pa.table({"features": to_arrow_array(activations.flatten(1).numpy())}),
            path,
            compression="none",
            use_dictionary=False,
        )
        features = to_numpy_array(pq.read_table(path)["features"])
        KNeighborsClassifier(30, metric="cosine").fit(
            features[:TRAINING_ROW_COUNT], labels[:TRAINING_ROW_COUNT]
        ).predict(features)


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    ensemble = {"model": "resnet18", "width": WIDTH, "members": 5, "epochs": 1, "threads": hardware.count_cores()}
    target = "results/study/ensembles/one/member_0/neighbours.parquet"
    _, study_directory = run_workflow(
        {"data": context.cifar_path, "ensembles": {"one": ensemble}}, context.work_directory, target
    )
    deepcurl_seconds = read_job_records(study_directory)["probe-one-0"]["seconds"]
    data = context.load_cifar()
    baseline_seconds, _ = time_call(lambda: run_baseline(*data, context.work_directory / "layer.parquet"))
    speedup = baseline_seconds / deepcurl_seconds
    yield f"DeepCurl {deepcurl_seconds:.1f} s, baseline {baseline_seconds:.1f} s: {speedup:.1f} times"
