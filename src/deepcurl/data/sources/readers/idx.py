"""Read IDX, the format of MNIST: pairs of an images file and a labels file, optionally gzipped."""

import gzip
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from deepcurl.data.sources.dataset_source import (
    DatasetSource,
    ImageLoader,
    RawImage,
    concatenate_loaders,
    read_stream_rows,
)
from deepcurl.data.sources.description import format_count
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.errors import DeepCurlError, wrap_parse_errors

UINT8_MAGIC = b"\0\0\x08"
"""The first three bytes of an IDX file of unsigned bytes. The fourth is the number of dimensions."""


def read_idx_pairs(files: SourceFiles) -> DatasetSource:
    """Return a row for each image. Its id is its index across all pairs of files."""
    labels: list[int] = []
    row_files: list[str] = []
    loaders: list[tuple[int, ImageLoader]] = []
    for images_name, labels_name in zip(files.file_names[::2], files.file_names[1::2], strict=True):
        images_path, labels_path = files.root / images_name, files.root / labels_name
        with open_idx_file(labels_path, 1) as (stream, _):
            file_labels = list(stream.read())
        with open_idx_file(images_path, 3) as (_, shape):
            image_count = shape[0]
        if image_count != len(file_labels):
            raise DeepCurlError(
                f"{images_path} has {format_count(image_count, 'image')}, "
                f"but {labels_path.name} has {format_count(len(file_labels), 'label')}"
            )
        labels += file_labels
        row_files += [images_name] * image_count
        loaders.append((image_count, partial(_load_images, images_path)))
    label_origin = " and ".join(files.file_names[1::2])
    splits = files.assign_splits(row_files)
    return DatasetSource(range(len(labels)), labels, concatenate_loaders(loaders), label_origin, splits=splits)


@contextmanager
def open_idx_file(path: Path, dimension_count: int) -> Iterator[tuple[IO[bytes], tuple[int, ...]]]:
    """Open a uint8 IDX file, and yield its stream, positioned at the first value, and the shape of its array."""
    open_file: Any = gzip.open if path.suffix == ".gz" else open
    with wrap_parse_errors(path, "IDX"), open_file(path, "rb") as stream:
        if stream.read(4) != UINT8_MAGIC + bytes([dimension_count]):
            raise ValueError(f"its header is not that of a {dimension_count}-dimensional uint8 array")
        yield stream, struct.unpack(f">{dimension_count}I", stream.read(4 * dimension_count))


def _load_images(path: Path, rows: np.ndarray) -> Iterator[RawImage]:
    with open_idx_file(path, 3) as (stream, shape):
        yield from read_stream_rows(stream, (*shape[1:], 1), np.dtype(np.uint8), rows)
