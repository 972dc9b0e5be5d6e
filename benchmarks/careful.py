"""Label error detection with the `careful` and `quick` presets, on labels sampled from CIFAR-10H's votes."""

import time
from collections.abc import Iterator

import numpy as np

import deepcurl
from benchmarks import label_noise
from benchmarks.common import BenchmarkContext, time_call
from benchmarks.noise import SEED, format_label_metrics


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    """`careful` continues in the study directory of `quick`, so its time is the sum of both runs."""
    (images, true_classes), study_directory = context.load_cifar(), context.work_directory / "study"
    labels = label_noise.sample_vote(np.load(context.cifar_votes_path), np.random.default_rng(SEED))
    seconds, start = 0.0, time.process_time()
    for preset in ("quick", "careful"):
        seconds += time_call(
            lambda preset=preset: deepcurl.score(images, labels, preset=preset, out=study_directory, progress=False)
        )[0]
        times = f"{seconds:.0f} s ({time.process_time() - start:.0f} s of processor time)"
        yield f"{preset}: {times}; {format_label_metrics(labels != true_classes, study_directory)}"
