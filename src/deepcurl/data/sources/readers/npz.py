"""Read an .npz of `images`, `embeddings` or `probabilities`, with `labels`.

`groups`, `classes` and split arrays are optional. Object arrays are never unpickled.
"""

import math
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from deepcurl.data.images.conversion import is_image_shape, move_channels_last
from deepcurl.data.sources.dataset_source import (
    DatasetSource,
    RawImage,
    decode_labels,
    normalize_value,
    read_stream_rows,
)
from deepcurl.data.sources.description import format_count
from deepcurl.data.sources.discovery import list_precomputed_arrays
from deepcurl.data.sources.named_splits import UNASSIGNED, RowSplits
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.data.tables.labels import disambiguate_class_names
from deepcurl.data.tables.split_columns import SPLIT_COLUMNS, SPLIT_WORD, find_split_columns
from deepcurl.data.tables.table_file import MissingColumnsError, match_column_names, normalize_column_name
from deepcurl.errors import DeepCurlError, wrap_parse_errors

FORMAT_NAME = "an .npz"
INDEX_WORD = "idx|idxs|ix|index|indexes|indices|ind|inds|rows"
INDEX_ARRAY = re.compile(rf"(?:{INDEX_WORD})?(?P<name>{SPLIT_WORD})(?:set|split)?(?:{INDEX_WORD})?")
"""Matches the normalized key of an array of row indices, such as `train_idx`."""

ArrayHeader = tuple[tuple[int, ...], bool, np.dtype]
"""The shape of a .npy, whether it is in Fortran order, and its dtype."""


def read_npz(files: SourceFiles) -> DatasetSource:
    """Return a row for each element of the first axis. Its id is its index. Images stay on disk until loaded."""
    path = files.paths[0]
    with wrap_parse_errors(path, FORMAT_NAME), zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        precomputed_keys = list_precomputed_arrays(str(path))
        if (files.requires_labels and "labels" not in keys) or not (precomputed_keys or "images" in keys):
            raise MissingColumnsError(
                f"{path} needs arrays called 'images' (or 'embeddings' or 'probabilities') and 'labels'; it has {keys}"
            )
        main_key = precomputed_keys[0] if precomputed_keys else "images"
        with archive.open(f"{main_key}.npy") as stream:
            shape, _, dtype = _read_header(path, main_key, stream)
        arrays = {key: npy.read_array(archive.open(f"{key}.npy"), allow_pickle=False) for key in precomputed_keys}
        if not arrays and not is_image_shape(shape[1:]):
            raise DeepCurlError(
                f"{path}: 'images' has shape {shape}, not N×H×W, or N×H×W×C or N×C×H×W with 1, 3 or 4 channels"
            )
        if not arrays and dtype.kind not in "buif":
            raise DeepCurlError(f"{path}: 'images' has dtype {dtype}, which is not numeric")
        row_count = shape[0]
        class_names = disambiguate_class_names(_read_vector(path, archive, "classes")) if "classes" in keys else None
        stored_labels = _read_vector(path, archive, "labels", row_count) if "labels" in keys else [None] * row_count
        labels = decode_labels(stored_labels, class_names, path)
        group_keys = [key for key in ("group", "groups") if key in keys]
        groups = _read_vector(path, archive, group_keys[0], row_count) if group_keys else None
        splits = _read_splits(path, archive, row_count)
    image_loader = None if arrays else partial(_load_images, path)
    return DatasetSource(
        range(row_count), labels, image_loader, "the array 'labels'", groups, class_names, arrays=arrays, splits=splits
    )


def _read_splits(path: Path, archive: zipfile.ZipFile, row_count: int) -> RowSplits | None:
    """Return the splits from a per-row array such as `split` or `is_valid`, or else from arrays such as `train_idx`."""
    vectors = {}
    for key in (name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")):
        with archive.open(f"{key}.npy") as stream:
            shape, _, dtype = _parse_header(stream)
        if dtype.hasobject and (match_column_names([key], SPLIT_COLUMNS) or _match_index_array(key)):
            error = f"{key!r} holds Python objects, which are never unpickled; save it as numbers or str"
            return RowSplits({UNASSIGNED: range(row_count)}, f"array {key!r}", error)
        if shape and shape[1:] in ((), (1,)) and dtype.kind in "buifSU" and key not in ("labels", "classes"):
            vectors[key] = _read_vector(path, archive, key)
    per_row_keys = [key for key, values in vectors.items() if len(values) == row_count]
    split_keys, splits = find_split_columns(per_row_keys, vectors.__getitem__)
    if splits:
        return replace(splits, origin=splits.origin.replace("column", "array", 1))
    split_names = {
        key: match["name"]
        for key, values in vectors.items()
        if (match := _match_index_array(key)) and key not in split_keys and not _is_mask(values)
    }
    if not split_names:
        return None
    origin = " and ".join(map(repr, split_names))
    indices: dict[str, list[int]] = {}
    for key, split_name in split_names.items():
        if invalid := [value for value in vectors[key] if not (isinstance(value, int) and 0 <= value < row_count)]:
            error = f"{key!r} holds {invalid[0]!r}, which is not a row index from 0 to {row_count - 1}; correct it"
            return RowSplits({UNASSIGNED: range(row_count)}, origin, error)
        indices.setdefault(split_name, []).extend(vectors[key])
    return RowSplits.from_indices(indices, row_count, origin)


def _match_index_array(key: str) -> re.Match[str] | None:
    return INDEX_ARRAY.fullmatch(normalize_column_name(key))


def _is_mask(values: list[Any]) -> bool:
    return len(values) > 2 and set(values) <= {0, 1}


def _parse_header(stream: IO[bytes]) -> ArrayHeader:
    if npy.read_magic(stream) == (1, 0):
        return npy.read_array_header_1_0(stream)
    return npy.read_array_header_2_0(stream)


def _read_header(path: Path, key: str, stream: IO[bytes]) -> ArrayHeader:
    """Return the header of the array `key`. Raise DeepCurlError for an object array."""
    shape, is_fortran_order, dtype = _parse_header(stream)
    if dtype.hasobject:
        raise DeepCurlError(f"{path}: {key!r} holds Python objects, which are never unpickled: save numbers or str")
    return shape, is_fortran_order, dtype


def _read_vector(path: Path, archive: zipfile.ZipFile, key: str, row_count: int | None = None) -> list[Any]:
    """Return the flattened array `key`. With `row_count`, its shape must be (`row_count`,) or (`row_count`, 1)."""
    with archive.open(f"{key}.npy") as stream:
        shape, _, dtype = _read_header(path, key, stream)
        if row_count is not None and shape not in ((row_count,), (row_count, 1)):
            raise DeepCurlError(
                f"{path}: {key!r} has shape {shape}, but needs one value for each of "
                f"{format_count(row_count, 'example')}"
            )
        return [normalize_value(value) for value in np.frombuffer(stream.read(), dtype, math.prod(shape)).tolist()]


def _load_images(path: Path, rows: np.ndarray) -> Iterator[RawImage]:
    return map(move_channels_last, _read_image_rows(path, rows))


def _read_image_rows(path: Path, rows: np.ndarray) -> Iterator[np.ndarray]:
    with wrap_parse_errors(path, FORMAT_NAME), zipfile.ZipFile(path) as archive, archive.open("images.npy") as stream:
        shape, is_fortran_order, dtype = _read_header(path, "images", stream)
        if is_fortran_order:  # an image is not contiguous, so the whole array is read
            images = np.frombuffer(stream.read(), dtype).reshape(shape, order="F")
            yield from (images[row] for row in rows)
        else:
            yield from read_stream_rows(stream, shape[1:], dtype, rows)
