"""The accuracy of selected subsets against random ones with the same class sizes, and the time of selection."""

import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import deepcurl
from benchmarks.common import FASHION_MNIST_DIRECTORY, BenchmarkContext, time_call
from deepcurl.config.presets import ENSEMBLES
from deepcurl.config.schema import Student
from deepcurl.curricula import design
from deepcurl.curricula.design import Arm, Entry, Run
from deepcurl.curricula.significance import compute_t_interval
from deepcurl.data.sources.loading import open_source
from deepcurl.pipeline.definitions import StudyJobs
from deepcurl.pipeline.jobs import curricula
from deepcurl.pipeline.local_runner import SCORING_STEPS, list_pending_jobs, run_jobs
from deepcurl.pipeline.plan import Plan
from deepcurl.pipeline.steps import JobContext
from deepcurl.study.student_store import StudentStore
from deepcurl.utils import hardware
from deepcurl.utils.tasks import run_to_completion

FROM_SCRATCH = {"model": "resnet18", "width": 8}
STUDENTS: dict[str, dict[str, Any]] = {
    "head": {"steps": 500, "seeds": 10},
    "small": {**FROM_SCRATCH, "size": 16, "batch_size": 64, "steps": 600},
    "full": {**FROM_SCRATCH, "steps": 700},
}
PUBLISHED_METHODS = ["moderate", "ccs", "d2"]
DATASET_NAMES = ["CIFAR-10", "TrashNet", "Fashion-MNIST"]
LABEL_NOISE = 0.2


def prepare_dataset(context: BenchmarkContext, name: str) -> dict[str, str]:
    """Return the `data` and `test` paths. CIFAR-10H is tested on training images, the others on every fourth image."""
    if name == "CIFAR-10":
        return {"data": str(context.cifar_path), "test": str(context.cifar_train_path)}
    is_photo_dataset = name == "TrashNet"
    paths = {
        key: context.work_directory / f"{name}_{key}.{'csv' if is_photo_dataset else 'npz'}" for key in ("data", "test")
    }
    if not paths["test"].exists():
        fashion_path = FASHION_MNIST_DIRECTORY / "t10k-images-idx3-ubyte.gz"
        source = open_source(str(context.data_directory / "trashnet" if is_photo_dataset else fashion_path), "data")
        for key, path in paths.items():
            rows = np.flatnonzero((np.arange(len(source.ids)) % 4 == 0) == (key == "test"))
            images, labels = list(source.load_images(rows)), np.array(source.labels)[rows]
            if is_photo_dataset:
                pd.DataFrame({"path": images, "label": labels}).to_csv(path, index=False)
            else:
                np.savez(path, images=images, labels=labels)
    return {key: str(path) for key, path in paths.items()}


def rank_dataset(context: BenchmarkContext, name: str, noise: float, curriculum: dict[str, Any]) -> StudyJobs:
    settings = prepare_dataset(context, name) | {"label_noise": noise, "ensembles": ENSEMBLES["quick"]}
    config = {"studies": {"study": settings | {"curricula": {"c": curriculum}}}}
    study = Plan(config, hardware.count_cores(), study_directory=context.work_directory / f"{name}_{noise}").studies[
        "study"
    ]
    run_jobs(list_pending_jobs(study, [*SCORING_STEPS, "leaks", "ranks"]), {})
    return study


def measure_accuracies(study: StudyJobs, cell: Student) -> np.ndarray:
    """Return each seed's test accuracy in percent. The workflow would also train baselines that are not needed."""
    seeds = range(study.settings.curricula["c"].seeds)
    entries = [Entry(Arm((cell,), 0), seed) for seed in seeds]
    job_context = JobContext(study.paths, hardware.count_cores())
    run_to_completion(curricula.train_students(job_context, "final", "benchmark", entries, 0, False))
    store = StudentStore(study.paths, 0, False)
    return 100 * np.array(
        [store.read_result(Run(design.canonicalize_cell(cell), seed))["test_accuracy"] for seed in seeds], float
    )


def compare_subsets(
    context: BenchmarkContext,
    name: str,
    student: str,
    fractions: list[float],
    rules: list[str] | None = None,
    noise: float = 0.0,
) -> Iterator[str]:
    """Compare `coverage` with the other `rules`, and with a random subset or, under `noise`, the full dataset."""
    study = rank_dataset(
        context, name, noise, STUDENTS[student] | {"shares": fractions, "score": ["coverage", *(rules or [])]}
    )
    for cell in (cell for cell in study.settings.students if cell.score == "coverage"):
        baselines = (
            {"all the data": design.get_iid_baseline(cell)} if noise else {"random": replace(cell, order="random")}
        )
        accuracy = measure_accuracies(study, cell)
        baselines |= {rule: replace(cell, score=rule) for rule in rules or []}
        for baseline_name, baseline_cell in baselines.items():
            baseline_accuracy = measure_accuracies(study, baseline_cell)
            gains = accuracy - baseline_accuracy
            low, high, _ = compute_t_interval(gains, 1e-9)
            yield (
                f"{name}, {noise:.0%} flipped, {student} student, {cell.keep:.1%} kept: {accuracy.mean():.1f}% against "
                f"{baseline_accuracy.mean():.1f}% for {baseline_name}, {gains.mean():+.1f} ({low:+.1f} to {high:+.1f})"
            )


def list_head_fractions(name: str) -> list[float]:
    """Return the fractions for 10 and 20 images per class on average, followed by larger ones."""
    ten_per_class = 60.5 / 1895 if name == "TrashNet" else 0.01
    return [ten_per_class, 2 * ten_per_class, 0.1, 0.3, 0.5, 0.7, 0.9]


def measure_selection(directory: Path, row_count: int, class_count: int) -> str:
    """Time `deepcurl.select` on synthetic clusters with the embedding dimension of a small vision transformer."""
    rng, labels = np.random.default_rng(0), np.arange(row_count) % class_count
    vectors = rng.standard_normal((row_count, 384), np.float32) + rng.normal(0, 0.3, (class_count, 384))[labels]
    deepcurl.score(embeddings=vectors.astype(np.float32), labels=labels, out=directory, progress=False)
    seconds = time_call(lambda: deepcurl.select(directory, 0.7))[0]
    tracemalloc.start()
    deepcurl.select(directory, 0.7)
    peak_mb = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    return f"70% of {row_count:,} examples in {class_count} classes: {seconds:.1f} s, and {peak_mb:,.0f} MB of arrays"


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    for name in DATASET_NAMES:
        yield from compare_subsets(context, name, "head", list_head_fractions(name))
        yield from compare_subsets(context, name, "head", [0.1], PUBLISHED_METHODS)
        yield from compare_subsets(context, name, "head", [0.7], noise=LABEL_NOISE)
        yield from compare_subsets(context, name, "small", [0.1], PUBLISHED_METHODS)
        yield from compare_subsets(context, name, "small", [0.3])
        yield from compare_subsets(context, name, "small", [0.7], noise=LABEL_NOISE)
    yield from compare_subsets(context, "CIFAR-10", "full", [0.1])
    for row_count in (25_000, 100_000):
        yield measure_selection(context.work_directory / f"speed_{row_count}", row_count, 10)
