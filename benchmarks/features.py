"""The time of the readers, jobs, schedules and interfaces, on a small input and on one ten times larger."""

import io
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

import deepcurl
from benchmarks import common
from benchmarks.common import BenchmarkContext, read_job_records, run_workflow, time_call
from benchmarks.scale import generate_images
from deepcurl.config.schema import Schedule
from deepcurl.curricula.schedules import SCHEDULES, ScheduleContext

EXAMPLE_COUNTS = (3000, 30_000)
STEP_COUNT, BATCH_SIZE, CLASS_COUNT = 1000, 128, 20
TINY_ENSEMBLE = {"model": "mlp", "width": 4, "members": 5, "epochs": 2}


def write_all_formats(example_count: int, directory: Path) -> dict[str, Path]:
    data = generate_images(example_count, CLASS_COUNT)
    files = {
        name: directory / name
        for name in ("data.npz", "data.parquet", "images", "manifest.csv", "train-images-idx3-ubyte")
    }
    np.savez(files["data.npz"], **data)
    cells, lines = [], ["path,label"]
    for row, (image, label) in enumerate(zip(data["images"], data["labels"], strict=True)):
        buffer = io.BytesIO()
        Image.fromarray(image).save(buffer, "PNG")
        path = files["images"] / str(label) / f"{row}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(buffer.getvalue())
        cells.append({"bytes": buffer.getvalue(), "path": path.name})
        lines.append(f"{path.relative_to(directory)},{label}")
    pq.write_table(pa.table({"image": cells, "label": data["labels"]}), files["data.parquet"])
    files["manifest.csv"].write_text("\n".join(lines))
    for name, values in (("train-images-idx3-ubyte", data["images"]), ("train-labels-idx1-ubyte", data["labels"])):
        header = np.array([0x800 + values.ndim, *values.shape], ">u4")
        (directory / name).write_bytes(header.tobytes() + values.astype(np.uint8).tobytes())
    return files


def measure_workflow(example_count: int, directory: Path) -> Iterator[str]:
    directory.mkdir()
    files = write_all_formats(example_count, directory)
    for name, path in files.items():
        _, study_directory = run_workflow(
            {"data": path, "ensembles": {"mlp": TINY_ENSEMBLE}}, directory / f"reading-{name}", "all_prepared"
        )
        record = read_job_records(study_directory)["prepare"]
        yield f"reading {name}: {record['seconds']:.2f} s, {record['peak_mb']} MB"
    seconds, study_directory = run_workflow(
        {"data": files["data.npz"], "ensembles": {"mlp": TINY_ENSEMBLE}}, directory / "full_study"
    )
    for name in ("train-mlp-0", "probe-mlp-0", "scores", "diagnostics", "correlations", "heat_map", "report"):
        record = read_job_records(study_directory)[name]
        yield f"{name}: {record['seconds']:.2f} s, {record['peak_mb']} MB"
    rerun_seconds = common.time_cli("run", directory=directory / "full_study")
    yield f"the study through Snakemake: {seconds:.1f} s; again, with nothing to do: {rerun_seconds:.1f} s"
    options = [f"--{name}={value}" for name, value in TINY_ENSEMBLE.items()]
    seconds = common.time_cli("score", files["data.npz"], "--preset=scratch", *options, directory=directory)
    yield f"through the command: {seconds:.1f} s"
    data = generate_images(example_count, CLASS_COUNT)
    seconds, _ = time_call(
        lambda: deepcurl.score(data["images"], data["labels"], preset="scratch", progress=False, **TINY_ENSEMBLE)
    )
    yield f"through the API, from arrays and with no report: {seconds:.1f} s"


def format_step_microseconds(run_steps: Callable[[], object]) -> str:
    return f"{time_call(run_steps)[0] / STEP_COUNT * 1e6:.0f}"


def measure_step_times(example_count: int) -> Iterator[str]:
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASS_COUNT, size=example_count)
    schedule_context = ScheduleContext(
        Schedule(), rng.permutation(example_count), labels, STEP_COUNT, BATCH_SIZE, rng, lambda *_: 1.0
    )
    times = {
        name: format_step_microseconds(
            lambda spec=spec: list(islice(spec.generate_batches(schedule_context), STEP_COUNT))
        )
        for name, spec in SCHEDULES.items()
    }
    sampler = deepcurl.CurriculumSampler(rng.random(example_count), STEP_COUNT, BATCH_SIZE)
    recorder = deepcurl.Recorder(example_count)
    times["CurriculumSampler"] = format_step_microseconds(lambda: list(sampler))
    logits, batches = torch.randn(BATCH_SIZE, CLASS_COUNT), list(sampler)
    times["Recorder"] = format_step_microseconds(
        lambda: [recorder.update(rows, logits, labels[rows]) for rows in batches]
    )
    yield "microseconds per step: " + ", ".join(f"{name} {value}" for name, value in times.items())


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    help_seconds = [common.time_cli("--help", directory=context.work_directory) for _ in range(context.repeat_count)]
    yield f"deepcurl --help: {common.format_median(help_seconds, 2)} s"
    for example_count in EXAMPLE_COUNTS:
        yield f"{example_count:,} images of 8 × 8"
        yield from (
            f"  {line}"
            for line in (
                *measure_step_times(example_count),
                *measure_workflow(example_count, context.work_directory / str(example_count)),
            )
        )
