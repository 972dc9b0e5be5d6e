"""The prepared dataset: the common output of all source formats, and the input of every later stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import numpy as np

from deepcurl.paths import PreparedPaths
from deepcurl.utils.files import read_json, wrap_corruption_errors
from deepcurl.utils.parquet import read_arrays


class DatasetSummary(TypedDict):
    """The content of a prepared dataset's `summary.json`. The field names are its keys."""

    examples: int  # the example count
    classes: list[Any]  # the class names, all str or all int, in order of first appearance
    size: int  # the image side in pixels, or 0 without images
    channels: int  # 1 if every image is grayscale, else 3
    mean: list[float]  # per channel, for pixels scaled to [0, 1]
    std: list[float]
    flip: bool  # whether a horizontal flip preserves the class
    groups: int  # the group count
    skipped: int  # the number of skipped files and rows
    shared: int  # of a test set: the number of images excluded because they or their group occur in the training data
    hash: str  # of the pixels, labels and groups, which determine a trained model
    levels: NotRequired[dict[str, Sequence[float]]]  # the value range of high-depth images, by value type
    arrays: NotRequired[dict[str, str]]  # the hashes of the precomputed embeddings and probabilities, by name
    other_splits: NotRequired[dict[str, str]]  # the key of each other split that was decoded, by name
    read: NotRequired[list[str]]  # lines that describe the source to the user


@dataclass(frozen=True)
class PreparedDataset:
    """A decoded dataset. Each array has one row per example, in input order."""

    images: np.ndarray  # (N, size, size, C) uint8, memory-mapped
    ids: np.ndarray  # (N,) int or str
    labels: np.ndarray  # (N,) indices into `summary["classes"]`, after `label_noise`
    clean_labels: np.ndarray  # (N,) the same indices before `label_noise`
    groups: np.ndarray  # (N,) numbered from 0 in order of first appearance; no member's split divides a group
    exact_duplicate_index: np.ndarray  # (N,) the first row with identical pixels; a unique row has its own index
    summary: DatasetSummary

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def class_count(self) -> int:
        return len(self.summary["classes"])

    @property
    def fingerprint(self) -> list[Any]:
        """The properties of the data that a trained model depends on, for use in cache keys."""
        return [self.summary["hash"], self.summary["flip"]]

    def get_class_names(self, labels: np.ndarray) -> np.ndarray:
        """Return the class name of each index in `labels`, with the same shape and the dtype object (str) or int64."""
        classes = self.summary["classes"]
        return np.array(classes, dtype=object if isinstance(classes[0], str) else np.int64)[labels]


def load_prepared_dataset(paths: PreparedPaths) -> PreparedDataset:
    """Load the dataset at `paths`, with its images memory-mapped."""
    columns = read_arrays(paths.examples)
    with wrap_corruption_errors(paths.images):
        images = np.load(paths.images, mmap_mode="r")
    return PreparedDataset(
        images=images,
        ids=columns["id"],
        labels=columns["label"],
        clean_labels=columns["clean_label"],
        groups=columns["group"],
        exact_duplicate_index=columns["twin"],
        summary=read_json(paths.summary),
    )
