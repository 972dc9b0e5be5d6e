"""Each job's peak memory against its rule's request, at 500,000 examples and at 1,000 classes."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import spearmanr

from benchmarks.common import BenchmarkContext, read_job_records, run_workflow
from deepcurl.pipeline.plan import Plan
from deepcurl.utils.parquet import read_arrays

ENSEMBLE = {"model": "mlp", "width": 4, "epochs": 1, "batch_size": 512}


def generate_images(example_count: int, class_count: int) -> dict[str, np.ndarray]:
    """Return 8 × 8 grayscale `images` and `labels`: a pattern for each class under heavy noise."""
    rng = np.random.default_rng(0)
    labels = rng.integers(class_count, size=example_count)
    patterns = rng.integers(128, size=(class_count, 8, 8), dtype=np.uint8)
    return {
        "images": patterns[labels] + rng.integers(128, size=(example_count, 8, 8), dtype=np.uint8),
        "labels": labels,
    }


def measure_memory(context: BenchmarkContext, example_count: int, class_count: int, member_count: int) -> Iterator[str]:
    directory = context.work_directory / f"{example_count}-{class_count}"
    directory.mkdir(exist_ok=True)
    np.savez(directory / "data.npz", **generate_images(example_count, class_count))
    settings = {
        "data": str(directory / "data.npz"),
        "ensembles": {"mlp": {**ENSEMBLE, "members": member_count, "holdout": 1 / member_count}},
    }
    _, study_directory = run_workflow(settings, directory)
    jobs = Plan({"results": str(directory / "results"), "studies": {"study": settings}}, 1).studies["study"]
    steps = ["prepare", "scores", "ranks", "correlations", "diagnostics", "report"]
    planned = map(jobs.get_job, [("train", "mlp", "0"), ("probe", "mlp", "0"), *((step,) for step in steps)])
    records = read_job_records(study_directory)
    report_mb = (study_directory / "report.html").stat().st_size / 1e6
    yield f"{example_count:,} examples, {class_count:,} classes; the report has {report_mb:.1f} MB"
    for job in planned:
        record, requested_mb = records[job.state.name], job.definition.estimate_resources(jobs.get_shape()).memory_mb
        yield f"  {job.step}: {record['peak_mb']} of {requested_mb:.0f} MB, {record['seconds']:.0f} s"


def compare_approximate_search(context: BenchmarkContext) -> str:
    """Correlate the prediction depths of real images under the exact and the approximate k-NN index."""
    depths = []
    for max_exact_rows in (60_000, 1000):
        ensemble = {"model": "resnet18", "width": 8, "members": 5, "epochs": 5, "exact_up_to": max_exact_rows}
        _, study_directory = run_workflow(
            {"data": context.cifar_path, "ensembles": {"resnet18": ensemble}},
            context.work_directory / "index",
            "all_scores",
        )
        depths.append(
            read_arrays(study_directory / "scores.parquet", ["prediction_depth_val", "prediction_depth_train"])
        )
    exact, approximate = depths
    return "approximate against exact: " + ", ".join(
        f"{name} {spearmanr(exact[name], approximate[name])[0]:.3f}" for name in exact
    )


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    yield compare_approximate_search(context)
    yield from measure_memory(context, 100_000, 1000, member_count=5)
    yield from measure_memory(context, 500_000, 10, member_count=2)
