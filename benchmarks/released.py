"""`deepcurl score` against the first release, with only the weights cached, and again after one file moves."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks import release
from benchmarks.common import BenchmarkContext, format_median, read_job_records


def prepare_versions(context: BenchmarkContext) -> dict[str, list[Path]]:
    """Return the `PYTHONPATH` of the first release and of the current source."""
    released_source = release.extract_release(release.FIRST_RELEASE, context.work_directory / "released")
    # The first release imports seaborn, which the current environment may lack.
    extra_packages = context.work_directory / "extra"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(extra_packages)]
    subprocess.run([*install, "seaborn"], check=True, capture_output=True)
    return {"released": [released_source, extra_packages], "current": [release.CHECKOUT / "src"]}


def upscale_photos(photo_directory: Path, output_directory: Path) -> Path:
    """Write the photos at 12 megapixels, with added noise so that the files are as large as a phone camera's."""
    noise = Image.effect_noise((4000, 3000), 64).convert("RGB")
    for path in photo_directory.glob("*/*.jpg"):
        output_path = output_directory / path.relative_to(photo_directory)
        output_path.parent.mkdir(parents=True, exist_ok=True)
        if not output_path.exists():
            upscaled = Image.open(path).resize(noise.size, Image.Resampling.BILINEAR)
            Image.blend(upscaled, noise, 0.06).save(output_path, quality=90)
    return output_directory


def compare_versions(
    context: BenchmarkContext, versions: dict[str, list[Path]], name: str, data_path: Path
) -> Iterator[str]:
    released, current = (
        release.measure_score_command(python_path, data_path, context.work_directory / f"{name}-{version}")
        for version, python_path in versions.items()
    )
    yield (
        f"{name}: released {released.seconds:.1f} s in {released.peak_mb:,.0f} MB, current {current.seconds:.1f} s in "
        f"{current.peak_mb:,.0f} MB: {released.seconds / current.seconds:.2f} times as fast"
    )
    records = read_job_records(context.work_directory / f"{name}-current")
    issue_seconds = sum(records[step]["seconds"] for step in ("decide", "survey", "leaks", "scores"))
    yield f"  issue detection and scoring add {issue_seconds / (current.seconds - issue_seconds):.1%}"
    job_times = ", ".join(f"{job} {record['seconds']:.1f}" for job, record in records.items())
    yield f"  {re.findall('Estimate.*', current.output)[0]} {job_times}"


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    release.download_quick_weights()
    directory, versions, photos = context.work_directory, prepare_versions(context), release.copy_photo_sample(context)
    yield from compare_versions(context, versions, "photos", photos)
    yield from compare_versions(context, versions, "large", upscale_photos(photos, directory / "large"))

    rerun_seconds = []
    for path in sorted((photos / "glass").iterdir())[: context.repeat_count]:
        path.rename(photos / "paper" / path.name)
        rerun_seconds.append(
            [
                release.measure_score_command(python_path, photos, directory / f"photos-{version}").seconds
                for version, python_path in versions.items()
            ]
        )
    released, current = np.array(rerun_seconds).T
    times = f"released {format_median(list(released))} s, current {format_median(list(current))} s"
    yield f"after one photo moves to another class: {times}: {format_median(list(released / current))} times as fast"

    yield from compare_versions(context, versions, "small", context.cifar_path)
    for version in versions:
        scores = pd.read_parquet(directory / f"small-{version}/scores.parquet")
        yield f"  {version}: correlation with annotators {context.compute_human_correlation(-scores.difficulty):.4f}"
