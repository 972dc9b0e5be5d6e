"""The GPU benchmark: training throughput and probing time of a member, on data of CIFAR-100's size."""

import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from synthetic_data import generate_dataset, write_prepared_dataset

from deepcurl.config.schema import Architecture, Extraction, Probing, Training, select_fields
from deepcurl.data.splits import Split
from deepcurl.models.network import Network
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.jobs import ensembles
from deepcurl.pipeline.steps import JobContext
from deepcurl.training.callbacks import DynamicsCallback
from deepcurl.training.datasets import DeviceImageDataset
from deepcurl.training.device import configure_torch, preserve_torch_state
from deepcurl.training.group import run_group
from deepcurl.training.member import build_seeded_model, iterate_epoch_batches
from deepcurl.training.trainer import Trainer, TrainingPlan
from deepcurl.utils import hardware
from deepcurl.utils.tasks import run_to_completion

STUDY_IMAGE_COUNT = 64 * 100 * 40_000  # members × epochs × training split of the thesis's CIFAR-100 study
WARM_UP_STEP_COUNT = 5


def measure_group_rate(data, training, model_count, cuda_graphs, step_count, device):
    """Return the images per second of `model_count` members that train concurrently, for `step_count` steps each."""
    images, times = DeviceImageDataset(data, data.summary["size"], "auto", device), []
    batch_count = len(data) // training.batch_size
    rows = np.arange(batch_count * training.batch_size)

    def create_training_task(seed):
        network = build_seeded_model(lambda: Network(training, data.summary), seed, device)
        plan = TrainingPlan(WARM_UP_STEP_COUNT + step_count, lambda _: iterate_epoch_batches(rows, batch_count, seed))
        plan.callbacks["dynamics"] = DynamicsCallback(len(data), training.epochs)
        return Trainer(network, images, training, plan, cuda_graphs).iterate_steps()

    def record_times():
        for count in (WARM_UP_STEP_COUNT, step_count):
            yield from [None] * count
            getattr(torch, device.type).synchronize()
            times.append(time.perf_counter())

    factories = [record_times, *(partial(create_training_task, seed) for seed in range(model_count))]
    errors = run_group(factories, len(factories), use_streams=cuda_graphs and device.type == "cuda")
    if errors:
        raise errors[0]
    return model_count * step_count * training.batch_size / (times[1] - times[0])


def measure_baseline_rate(scale, data):
    """Return the images per second of a plain PyTorch training loop."""
    sys.path.append(str(Path(__file__).parents[2]))  # a DataLoader's workers import it too
    from benchmarks.pytorch_baseline import measure_images_per_second

    with preserve_torch_state():
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = True, False  # torch's defaults
        return measure_images_per_second(
            data.images, data.labels, scale.benchmark_width, scale.benchmark_example_count // 100, scale.device
        )


def measure_probe_seconds(data, training, thread_count):
    """Return the seconds that probing takes for the second member of a group."""
    with tempfile.TemporaryDirectory() as directory:
        context = JobContext(StudyPaths(directory), thread_count, notify=lambda line: None)
        write_prepared_dataset(context.paths.data, data)
        run_to_completion(
            ensembles.train_ensemble_member(
                context, "net", training, Split.from_member(0, 0, [0.2]), deterministic=False, twin=None
            )
        )
        for _ in range(2):
            start_time = time.perf_counter()
            ensembles.probe_member(
                context, "net", 0, select_fields(Architecture, training), Extraction(), Probing(), keep=False
            )
        return time.perf_counter() - start_time


def run_benchmark(scale):
    data = generate_dataset(scale.benchmark_example_count, scale.image_size, class_count=100)
    baseline_rate = measure_baseline_rate(scale, data)
    thread_count = min(4, hardware.count_cores()) if scale.is_gpu else 1
    device = configure_torch(thread_count, deterministic=False)
    training = Training(width=scale.benchmark_width, batch_size=scale.batch_size, recipe="thesis", lr=0.1)

    def print_rate(name, rate):
        print(f"{name:<34}{rate:>9,.0f}{rate / baseline_rate:>9.1f}{STUDY_IMAGE_COUNT / rate / 3600:>7.2f}")

    title = f"ResNet-18, width {scale.benchmark_width}"
    print(f"\n{title:<34} images/s  speedup  hours of steps in 64 × 100 epochs")
    print_rate("plain PyTorch", baseline_rate)
    group_settings = [(False, 1), (True, 1), (True, 2), (True, 4), (True, 8)]
    configurations = product([False, True], group_settings) if scale.is_gpu else [(False, (True, 2))]
    for is_compiled, (cuda_graphs, model_count) in configurations:
        step_count = scale.benchmark_example_count // 100 // model_count
        recipe = replace(training, compile=is_compiled)
        rate = measure_group_rate(data, recipe, model_count, cuda_graphs, step_count, device)
        mode = ("compiled" if is_compiled else "eager") + (", graphs" if cuda_graphs else "")
        print_rate(f"{mode}, group of {model_count}", rate)
    print(f"probing a member takes {measure_probe_seconds(data, replace(training, epochs=1), thread_count):.1f} s")
