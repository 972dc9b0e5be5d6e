"""The built-in datasets, with the properties that are known before a download. Standard library only."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BuiltInDataset:
    example_count: int  # of the split that is scored
    class_count: int
    image_size: int  # in pixels
    flip: bool  # whether a horizontal flip preserves the label
    has_votes: bool = False


BUILT_IN_DATASETS = {
    "digits": BuiltInDataset(1442, 10, 8, flip=False),
    "mnist": BuiltInDataset(60_000, 10, 28, flip=False),
    "fashion_mnist": BuiltInDataset(60_000, 10, 28, flip=True),
    "cifar10": BuiltInDataset(50_000, 10, 32, flip=True),
    "cifar10h": BuiltInDataset(10_000, 10, 32, flip=True, has_votes=True),
    "cifar100": BuiltInDataset(50_000, 100, 32, flip=True),
    "food101": BuiltInDataset(75_750, 101, 224, flip=True),
}

IN_MEMORY = "(in memory)"
"""The value of the `data` setting for a dataset that was passed through the Python API, and is already prepared."""
