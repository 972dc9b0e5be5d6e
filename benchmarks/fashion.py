"""The `quick` preset on 7,000 and on all 70,000 Fashion-MNIST images, with the workflow's overhead."""

import os
from collections.abc import Iterator

from benchmarks.common import (
    FASHION_MNIST_DIRECTORY,
    BenchmarkContext,
    format_job_records,
    format_overhead,
    run_workflow,
)
from deepcurl.config.presets import ENSEMBLES


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    if not FASHION_MNIST_DIRECTORY.is_dir():
        yield "skipped: it needs Debian's package dataset-fashion-mnist"
        return
    for example_count in (7000, 70_000):
        settings = {"data": FASHION_MNIST_DIRECTORY, "limit": example_count, "ensembles": ENSEMBLES["quick"]}
        os.environ["DEEPCURL_CACHE"] = str(context.work_directory / f"cache-{example_count}")  # the sets overlap
        seconds, study_directory = run_workflow(settings, context.work_directory / str(example_count))
        report_mb = (study_directory / "report.html").stat().st_size / 1e6
        overhead = format_overhead(study_directory, seconds)
        yield f"{example_count:,} images: {seconds:.0f} s, {overhead}; the report has {report_mb:.1f} MB"
        yield f"  {format_job_records(study_directory)}"
