"""`deepcurl score` against the previous release, on 500 photos and on 10,000 small images, with a cold cache."""

from collections.abc import Iterator

import numpy as np

from benchmarks import release
from benchmarks.common import BenchmarkContext, format_median


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    release.download_quick_weights()
    sources = {
        "baseline": release.extract_release(release.PREVIOUS_RELEASE, context.work_directory / "baseline"),
        "current": release.compile_source(release.CHECKOUT / "src"),
    }
    datasets = {"photos": release.copy_photo_sample(context), "small": context.cifar_path}
    for dataset_name, data_path in datasets.items():
        seconds: dict[str, list[float]] = {version: [] for version in sources}
        for repeat in range(context.repeat_count):
            # Alternate the order, so that neither version always runs on the colder disk cache.
            for version in sorted(sources, reverse=repeat % 2 == 1):
                output_directory = context.work_directory / f"{dataset_name}-{version}-{repeat}"
                seconds[version].append(
                    release.measure_score_command([sources[version]], data_path, output_directory).seconds
                )
        ratios = np.divide(seconds["current"], seconds["baseline"]).tolist()
        yield (
            f"{dataset_name}: {release.PREVIOUS_RELEASE} {format_median(seconds['baseline'])} s, "
            f"current {format_median(seconds['current'])} s, time ratio {format_median(ratios, 3)}"
        )
