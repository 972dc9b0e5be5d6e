"""The training throughput of a full-width CIFAR ResNet-18, in images per second."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch

from benchmarks import pytorch_baseline
from benchmarks.common import BenchmarkContext, format_median
from deepcurl.config.schema import Training
from deepcurl.data.dataset import PreparedDataset
from deepcurl.models.network import Network
from deepcurl.training.callbacks import DynamicsCallback
from deepcurl.training.datasets import DeviceImageDataset
from deepcurl.training.device import configure_torch
from deepcurl.training.member import build_seeded_model, iterate_epoch_batches
from deepcurl.training.trainer import Trainer, TrainingPlan
from deepcurl.utils import hardware

WIDTH, STEP_COUNT = 64, 8


def build_in_memory_dataset(images: np.ndarray, labels: np.ndarray) -> PreparedDataset:
    rows = np.arange(len(labels))
    summary = {
        "size": 32,
        "channels": 3,
        "mean": pytorch_baseline.MEAN,
        "std": pytorch_baseline.STD,
        "classes": range(10),
        "flip": True,
    }
    return PreparedDataset(images, rows, labels, labels, rows, rows, summary)


def measure_deepcurl(images: np.ndarray, labels: np.ndarray, thread_count: int) -> float:
    """Return the throughput of a member's training loop, with augmentation and recorded dynamics."""
    hardware.retain_freed_memory()
    device = configure_torch(thread_count)
    data, training = build_in_memory_dataset(images, labels), Training(width=WIDTH)
    network = build_seeded_model(lambda: Network(training, data.summary), 0, device)
    dataset = DeviceImageDataset(data, 32, "auto", device)
    rows = np.arange(len(labels) // pytorch_baseline.BATCH_SIZE * pytorch_baseline.BATCH_SIZE)
    for step_count in (pytorch_baseline.WARM_UP_STEPS, STEP_COUNT):
        plan = TrainingPlan(
            step_count, lambda _: iterate_epoch_batches(rows, len(rows) // pytorch_baseline.BATCH_SIZE, 0)
        )
        plan.callbacks["dynamics"] = DynamicsCallback(len(labels))
        trainer = Trainer(network, dataset, training, plan)
        start = time.perf_counter()
        trainer.train_model()
    return STEP_COUNT * pytorch_baseline.BATCH_SIZE / (time.perf_counter() - start)


def measure_bare_loop(images: np.ndarray, labels: np.ndarray) -> float:
    """Return the throughput on one repeated, preprocessed batch, channels-last, in the fastest precision."""
    batch = (
        torch.tensor(images[: pytorch_baseline.BATCH_SIZE]).permute(0, 3, 1, 2) / 255,
        torch.tensor(labels[: pytorch_baseline.BATCH_SIZE]),
    )
    model = pytorch_baseline.build_resnet18(WIDTH, 10).to(memory_format=torch.channels_last)
    return pytorch_baseline.measure_training_loop(
        model, iter(lambda: batch, None), STEP_COUNT, "cpu", use_bfloat16=hardware.has_cpu_bfloat16()
    )


def measure_in_subprocesses(process_count: int, measure_rate: Callable[..., float], *arguments: object) -> float:
    """Return the summed throughput of `process_count` concurrent processes, spawned so that they share no settings."""
    with ProcessPoolExecutor(process_count, get_context("spawn")) as pool:
        return sum(future.result() for future in [pool.submit(measure_rate, *arguments) for _ in range(process_count)])


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    data, core_count = context.load_cifar(), hardware.count_cores()
    variants: dict[str, tuple[Any, ...]] = {
        "the PyTorch baseline": (1, pytorch_baseline.measure_images_per_second, *data, WIDTH, STEP_COUNT, "cpu"),
        "a bare channels-last loop": (1, measure_bare_loop, *data),
        "DeepCurl, one threaded member": (1, measure_deepcurl, *data, core_count),
        "DeepCurl, one member per core": (core_count, measure_deepcurl, *data, 1),
    }
    rates = np.array(
        [[measure_in_subprocesses(*call) for call in variants.values()] for _ in range(context.repeat_count)]
    )
    for name, column in zip(variants, rates.T, strict=True):
        speedup = format_median(list(column / rates[:, 0]), 2)
        yield f"{name}: {format_median(list(column))}, {speedup} times the PyTorch baseline"
