"""The time to reach a Spearman correlation of 0.30 with annotators, training from scratch.

The thesis's recipe would take hours in the float32 PyTorch baseline, so its time is a lower bound. The first epochs of
its 100-epoch schedule are replayed in DeepCurl's faster loop, to count those below the target. That count is converted
to time at the baseline's measured throughput, for the five members that hold out every image once.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd
import torch

from benchmarks import pytorch_baseline
from benchmarks.common import BenchmarkContext, format_overhead, time_cli
from benchmarks.training import build_in_memory_dataset, measure_in_subprocesses
from deepcurl.config.schema import Training
from deepcurl.data.splits import Split
from deepcurl.models.network import Network
from deepcurl.training.datasets import DeviceImageDataset
from deepcurl.training.device import configure_torch
from deepcurl.training.member import build_seeded_model, iterate_epoch_batches
from deepcurl.training.trainer import Trainer, TrainingPlan, predict_logits
from deepcurl.utils import hardware, metrics

TARGET_CORRELATION, MEMBER_COUNT, STEPS_PER_EPOCH, REPLAYED_EPOCH_COUNT = 0.30, 5, 63, 13


def replay_thesis_recipe(context: BenchmarkContext) -> Iterator[float]:
    """Yield the correlation of one member's held-out margin with annotators, after each of its first epochs."""
    hardware.retain_freed_memory()
    device = configure_torch(hardware.count_cores())
    data, thesis = build_in_memory_dataset(*context.load_cifar()), Training(recipe="thesis", lr=0.1)
    held_out = Split.from_member(0, 0, [0.2]).get_held_out_mask(data.labels, data.groups)
    rows = np.flatnonzero(held_out)
    network = build_seeded_model(lambda: Network(thesis, data.summary), 0, device)
    dataset = DeviceImageDataset(data, 32, "auto", device)
    plan = TrainingPlan(thesis.epochs * STEPS_PER_EPOCH, lambda _: iter(()))
    trainer = Trainer(network, dataset, thesis, plan)
    for epoch in range(1, REPLAYED_EPOCH_COUNT + 1):
        batches = islice(iterate_epoch_batches(np.flatnonzero(~held_out), STEPS_PER_EPOCH, 0), epoch * STEPS_PER_EPOCH)
        plan.batches = lambda _, batches=batches: batches
        trainer.is_finished = False
        trainer.train_model()
        logits = torch.cat(list(predict_logits(network, dataset, "auto", rows))).cpu().numpy()
        yield context.compute_human_correlation(metrics.compute_margin(logits, data.labels[rows]), rows)


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    seconds = time_cli(
        "score", context.cifar_path, "--preset", "scratch", "--out", "out", directory=context.work_directory
    )
    preset_correlation = context.compute_human_correlation(
        -pd.read_parquet(context.work_directory / "out" / "scores.parquet").difficulty
    )
    overhead = format_overhead(context.work_directory / "out", seconds)
    yield f"the scratch preset: {preset_correlation:.3f} in {seconds:.0f} s, {overhead}"
    if preset_correlation < TARGET_CORRELATION:
        yield f"below the target of {TARGET_CORRELATION}, so there is no ratio"
        return
    images_per_second = measure_in_subprocesses(
        1, pytorch_baseline.measure_images_per_second, *context.load_cifar(), 64, 8, "cpu"
    )
    yield f"the PyTorch baseline: {images_per_second:.1f} images per second"
    for epoch, correlation in enumerate(replay_thesis_recipe(context), 1):
        if correlation >= TARGET_CORRELATION:
            yield f"  epoch {epoch}: {correlation:.3f}, which reaches the target"
            break
        min_seconds = MEMBER_COUNT * epoch * 8000 / images_per_second
        ratio = min_seconds / seconds
        yield f"  epoch {epoch}: {correlation:.3f}, so over {min_seconds:.0f} s: {ratio:.1f} times as long"
