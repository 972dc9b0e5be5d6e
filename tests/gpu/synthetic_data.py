"""Synthetic data for the GPU checks, and the problem sizes on a GPU and on a CPU."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from deepcurl.config.schema import Training
from deepcurl.data.dataset import PreparedDataset
from deepcurl.utils.files import write_json
from deepcurl.utils.hashing import compute_hash
from deepcurl.utils.parquet import write_table


class Scale(NamedTuple):
    """The device under test, and the problem sizes for it."""

    device: torch.device
    example_count: int
    image_size: int
    batch_size: int
    epochs: int
    benchmark_example_count: int
    benchmark_width: int

    @property
    def is_gpu(self):
        return self.device.type == "cuda"

    @property
    def training(self):
        return Training(width=self.benchmark_width // 4, batch_size=self.batch_size, epochs=self.epochs, lr=0.02)

    @property
    def data(self):
        return generate_dataset(self.example_count, self.image_size)


CPU = torch.device("cpu")
GPU_SCALE = Scale(
    torch.device("cuda"),
    example_count=3190,
    image_size=32,
    batch_size=128,
    epochs=8,
    benchmark_example_count=50_000,
    benchmark_width=64,
)
CPU_SCALE = Scale(
    CPU, example_count=150, image_size=8, batch_size=8, epochs=2, benchmark_example_count=260, benchmark_width=8
)


@cache
def generate_dataset(example_count, image_size, class_count=10):
    """Return images of a 4 × 4 pattern per class, plus noise whose strength sets each example's difficulty."""
    rng = np.random.default_rng(0)
    rows, labels = np.arange(example_count), np.arange(example_count) % class_count
    patterns = rng.uniform(64, 192, (class_count, 4, 4, 3)).repeat(image_size // 4, 1).repeat(image_size // 4, 2)
    images = rng.standard_normal((example_count, image_size, image_size, 3), np.float32)
    images *= rng.uniform(10, 300, (example_count, 1, 1, 1))
    images += patterns.astype(np.float32)[labels]
    summary = {
        "classes": list(range(class_count)),
        "size": image_size,
        "channels": 3,
        "flip": True,
        "hash": "generated",
    }
    summary |= {"mean": [0.5] * 3, "std": [0.25] * 3}
    return PreparedDataset(images.clip(0, 255).astype(np.uint8), rows, labels, labels, rows, rows, summary)


def write_prepared_dataset(paths, data):
    """Write `data` as the `prepare` job does, without the readers, whose dependencies a GPU node may lack."""
    columns = {
        "id": data.ids,
        "label": data.labels,
        "clean_label": data.labels,
        "group": data.groups,
        "twin": data.exact_duplicate_index,
        "pixels": [compute_hash(image.tobytes().hex()) * 2 for image in data.images],
    }
    write_table(paths.examples, columns)
    write_json(paths.summary, data.summary)
    np.save(paths.images, data.images)
