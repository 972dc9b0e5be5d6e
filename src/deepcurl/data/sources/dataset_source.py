"""`DatasetSource`, which every reader returns, and the helpers that the readers share."""

import math
import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from deepcurl.data.sources.named_splits import RowSplits
from deepcurl.data.tables.annotator_rows import RowAnnotations
from deepcurl.data.tables.columns import SINGLE_LABEL_RULE
from deepcurl.errors import DeepCurlError

RawImage = Path | bytes | np.ndarray
"""The path of an image file, its encoded bytes, or its pixels as (H, W, C)."""

ImageLoader = Callable[[np.ndarray], Iterable[RawImage]]
"""Yields the images of the given ascending row indices."""


@dataclass(frozen=True)
class DatasetSource:
    """The N rows of a dataset, with a loader that reads their images on demand."""

    ids: Sequence[Any]  # all strings or all integers
    labels: Sequence[Any]  # all strings or all integers, with None for an unlabeled row
    image_loader: ImageLoader | None  # None for a dataset without images
    label_origin: str  # where the labels are stored, described for messages; empty if the caller passed them
    groups: Sequence[Any] | None = None  # with None for a row without a group
    class_names: Sequence[Any] | None = None  # if the source declares its classes and their order
    is_ordered: bool = True  # whether the user defined the row order, which a directory does not
    unclassified_rows: Container[int] = ()  # the images that are outside the class directories
    split: str | None = None  # the split that the files belong to, if they were selected among several
    unread_paths: Sequence[str] = ()  # directories and files that belong to no split and were not read
    skipped_files: dict[str, str] = field(default_factory=dict)  # files among the images that are not rows, and why
    merged_labels: dict[Any, list[Any]] = field(default_factory=dict)  # the spellings of each class that had several
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # `embeddings` (N, D) and `probabilities` (N, C)
    splits: RowSplits | None = None  # if the source assigns its rows to splits
    selected_splits: Sequence[str] | None = None  # the keys of `splits.rows` that are scored; None selects every row
    other_file_splits: Sequence[str] = ()  # the names of the splits that are in other files, and have no rows here
    annotations: Sequence[RowAnnotations] | None = None  # of each row, if the source names its annotators

    def load_images(self, rows: np.ndarray) -> Iterable[RawImage]:
        """Return the images of the ascending `rows`, or nothing if the dataset has no images."""
        return self.image_loader(rows) if self.image_loader else ()

    def list_classes(self) -> list[Any]:
        """Return the classes in the source's declared order, or else sorted."""
        return list(self.class_names or sorted(set(self.labels) - {None}))

    def get_labeled_rows(self) -> np.ndarray:
        """Return the ascending rows of the selected splits that have a label."""
        rows = self.get_selected_rows()
        return rows[np.array([self.labels[row] is not None for row in rows.tolist()], bool)]

    def get_selected_rows(self) -> np.ndarray:
        """Return the ascending rows of the selected splits."""
        if self.splits is None or self.selected_splits is None:
            return np.arange(len(self.ids))
        return np.array(self.splits.get_rows(self.selected_splits), np.int64)

    def get_unselected_rows(self) -> np.ndarray:
        """Return the ascending rows that are in no selected split. They are never scored, relabeled or pruned."""
        return np.delete(np.arange(len(self.ids)), self.get_selected_rows())

    def get_unselected_splits(self) -> dict[str, np.ndarray]:
        """Return the rows of each split that is not selected. Index arrays and list files can overlap the selection."""
        if self.splits is None or self.selected_splits is None:
            return {}
        return {name: np.array(rows) for name, rows in self.splits.rows.items() if name not in self.selected_splits}


def decode_labels(values: Iterable[Any], class_names: Sequence[Any] | None, location: object) -> list[Any]:
    """Return stored labels as strings, integers or None. Errors name `location` and the row.

    With `class_names`, an integer is an index into them, and −1 is an unlabeled row.
    """
    labels = []
    for row, value in enumerate(values):
        if isinstance(value, list) and len(value) > 1:
            raise DeepCurlError(f"{location}, row {row}: {value!r:.40} are several labels, and {SINGLE_LABEL_RULE}")
        label = normalize_value(next(iter(value), None) if isinstance(value, list) else value)
        if not isinstance(label, str | int | None):
            raise DeepCurlError(f"{location}, row {row}: the label {value!r:.40} is neither a string nor an integer")
        if class_names and isinstance(label, int):
            if not -1 <= label < len(class_names):
                raise DeepCurlError(
                    f"{location}, row {row}: the label is {label}, "
                    f"but the class indices are 0 to {len(class_names) - 1}"
                )
            label = class_names[label] if label >= 0 else None
        labels.append(label)
    return labels


def normalize_value(value: Any) -> Any:
    """Convert bytes to str, booleans and integral floats to int, and NaN and the empty string to None."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    return None if value != value or value == "" else value


def escape_file_name(name: str) -> str:
    """Return `name` as valid Unicode, with a backslash escape for each byte that is not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def concatenate_loaders(parts: Sequence[tuple[int, ImageLoader]]) -> ImageLoader:
    """Return one loader for consecutive `parts`, each a row count and a loader whose rows start at 0."""

    def load_images(rows: np.ndarray) -> Iterator[RawImage]:
        offset = 0
        for row_count, load_part in parts:
            start, stop = np.searchsorted(rows, [offset, offset + row_count])
            if start < stop:
                yield from load_part(rows[start:stop] - offset)
            offset += row_count

    return load_images


def read_stream_rows(
    stream: IO[bytes], shape: Sequence[int], dtype: np.dtype, rows: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the ascending `rows`, each of `shape`, of the C-order array that starts at the position of `stream`."""
    row_bytes = math.prod(shape) * dtype.itemsize
    for skipped_count in (np.diff(rows, prepend=-1) - 1).tolist():
        if skipped_count:
            stream.seek(skipped_count * row_bytes, os.SEEK_CUR)
        if len(content := stream.read(row_bytes)) < row_bytes:
            raise EOFError("the file is truncated")
        yield np.frombuffer(content, dtype).reshape(shape)
