"""Build a `DatasetSource` from Python objects: arrays, image lists, torch and Hugging Face Datasets, and DataFrames."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from deepcurl.data.images.conversion import apply_exif_orientation, is_image_shape, move_channels_last
from deepcurl.data.sources.dataset_source import (
    DatasetSource,
    RawImage,
    concatenate_loaders,
    decode_labels,
    normalize_value,
)
from deepcurl.data.sources.description import format_count
from deepcurl.data.sources.named_splits import (
    RowSplits,
    SplitRequest,
    find_splits_in_paths,
    infer_split_type,
    prefer_split_words,
)
from deepcurl.data.sources.readers import parquet
from deepcurl.data.sources.readers.manifest import build_path_ids
from deepcurl.data.tables import columns
from deepcurl.data.tables.labels import disambiguate_class_names
from deepcurl.data.tables.split_columns import find_split_columns, is_split_column_name
from deepcurl.data.tables.table_file import MissingColumnsError, match_column_names
from deepcurl.errors import DeepCurlError, prefix_errors

RANGE_SAMPLE_SIZE = 512
"""The maximum number of images from which the range of the pixel values is estimated."""

PixelScaler = Callable[[np.ndarray], np.ndarray]
"""Converts an (H, W, C) array to uint8."""


def build_in_memory_source(
    images: Any, labels: Any, label_column: str | None = None, request: SplitRequest | None = None
) -> DatasetSource:
    """Return a source of `images`: an array, a sequence, a Dataset, a DataFrame, or a dict of these by split.

    If `labels` is None, they are read from `images`, from `label_column` if that is set. If `images` is None, the
    source has only labels. Of a dict, the split of `request` comes first.
    """
    if images is None:
        if labels is None:
            raise DeepCurlError("labels are needed")
        label_list = _parse_labels(labels)
        return DatasetSource(range(len(label_list)), label_list, None, "")
    if isinstance(images, dict):  # such as a DatasetDict
        return _concatenate_splits(images, labels, label_column, request or SplitRequest())
    if not hasattr(images, "__len__") or not len(images):
        raise DeepCurlError("there are no images: pass a path, an array, a list or a Dataset that has a length")
    if labels is not None:
        if len(labels) != len(images):
            raise DeepCurlError(f"got {format_count(len(images), 'image')} and {format_count(len(labels), 'label')}")
        labels = _parse_labels(labels)
    if hasattr(images, "columns") and hasattr(images, "iloc"):
        return _read_data_frame(images, labels, label_column)
    if hasattr(images, "with_format") and any(
        type(feature).__name__ == "Image" for feature in images.features.values()
    ):
        return _read_hugging_face_dataset(images, labels, label_column)
    return _read_items(getattr(images, "iloc", images), len(images), labels)  # `iloc` indexes a Series by position


def attach_groups(source: DatasetSource, groups: Any) -> DatasetSource:
    """Return `source` with `groups`, a sequence with one value for each row."""
    if len(groups) != len(source.ids):
        raise DeepCurlError(f"got {format_count(len(source.ids), 'example')} and {format_count(len(groups), 'group')}")
    return replace(source, groups=[normalize_value(group) for group in _to_python_list(groups)])


def _concatenate_splits(
    datasets: dict[Any, Any], labels: Any, label_column: str | None, request: SplitRequest
) -> DatasetSource:
    """Return `datasets` as one source. The requested split comes first, so that its rows keep their indices."""
    datasets = {str(name): dataset for name, dataset in datasets.items()}
    if labels is not None or not any(map(infer_split_type, datasets)):
        raise DeepCurlError(f"there are several datasets, {list(datasets)}: pass one of them")
    names = list(dict.fromkeys([*prefer_split_words(request.match_names(datasets)), *datasets]))
    parts = []
    for name in names:
        with prefix_errors(f"the split {name!r}"):
            try:
                parts.append(build_in_memory_source(datasets[name], None, label_column))
            except MissingColumnsError:
                if not parts:  # only the other splits may be unlabeled
                    raise
                parts.append(build_in_memory_source(datasets[name], [None] * len(datasets[name])))
    splits = RowSplits.from_names((name for name, part in zip(names, parts, strict=True) for _ in part.ids), "the keys")
    ids = [example_id for part in parts for example_id in part.ids]
    return replace(
        parts[0],
        ids=build_path_ids(ids, splits) if all(isinstance(example_id, str) for example_id in ids) else range(len(ids)),
        labels=_parse_labels([label for part in parts for label in part.labels]),
        image_loader=concatenate_loaders([(len(part.ids), part.load_images) for part in parts]),
        groups=[group for part in parts for group in part.groups or [None] * len(part.ids)],
        splits=splits,
    )


def _to_python_list(column: Any) -> list[Any]:
    """Return a sequence, array, tensor or pandas column as built-in values, with None for pandas' missing values."""
    if hasattr(column, "iloc"):
        if column.ndim == 1:
            return list(column.astype(object).where(column.notna(), None).tolist())
        column = np.asarray(column)
    values = column.tolist() if hasattr(column, "tolist") else column
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


def _parse_labels(labels: Any) -> list[Any]:
    """Return `labels` as all integers or all strings, with None for an unlabeled row."""
    if isinstance(labels, str) or not hasattr(labels, "__len__") or not len(labels):
        raise DeepCurlError("the labels must be a sequence that has one for each example")
    values = [
        normalize_value(value[0] if isinstance(value, list) and len(value) == 1 else value)
        for value in _to_python_list(labels)
    ]
    for row, label in enumerate(values):
        if not isinstance(label, str | int | None):
            raise DeepCurlError(f"a label must be an integer or a string, not {label!r:.60} as in row {row}")
    has_mixed_types = {str, int} <= set(map(type, values))
    return [str(label) if has_mixed_types and label is not None else label for label in values]


def _read_data_frame(frame: Any, labels: list[Any] | None, label_column: str | None) -> DatasetSource:
    """Read a DataFrame whose image column holds paths or images."""
    image_column = next(iter(match_column_names(list(frame.columns), columns.PATH_COLUMNS)), None)
    if image_column is None:
        raise DeepCurlError(f"the DataFrame needs a column called 'path'; it has {list(frame.columns)}")
    label_origin, selected_column = "", None
    other_columns = [name for name in frame.columns if name != image_column and isinstance(name, str)]
    if labels is None:
        selected_column = columns.select_label_column(
            "the DataFrame", other_columns, lambda name: frame[name].astype(str).tolist(), label_column
        )
        labels, label_origin = _parse_labels(frame[selected_column]), f"column {selected_column!r}"
    scalar_columns = [
        name
        for name in other_columns
        if frame[name].ndim == 1 and (is_split_column_name(name) or isinstance(frame[name].iloc[0], str))
    ]
    _, splits = find_split_columns(
        columns.exclude_label_columns(scalar_columns, selected_column), cache(lambda name: _to_python_list(frame[name]))
    )
    cells = _to_python_list(frame[image_column])
    group_columns = match_column_names(list(frame.columns), ["group"])
    groups = [normalize_value(group) for group in _to_python_list(frame[group_columns[0]])] if group_columns else None
    if not isinstance(cells[0], str | os.PathLike):
        source = _read_items(frame[image_column].iloc, len(frame), labels)
        return replace(source, label_origin=label_origin, groups=groups, splits=splits)
    _validate_paths(cells, splits)
    paths = list(map(str, cells))
    splits = splits or find_splits_in_paths(paths, labels)

    def load_images(rows: np.ndarray) -> Iterator[RawImage]:
        return (Path(paths[row]).expanduser() for row in rows)

    return DatasetSource(build_path_ids(paths, splits), labels, load_images, label_origin, groups, splits=splits)


def _validate_paths(cells: list[Any], splits: RowSplits | None) -> None:
    """Raise DeepCurlError if a cell of a DataFrame's path column is not a path, or is repeated within its split."""
    first_rows: dict[tuple[str, str], int] = {}
    split_names = splits.get_row_names(len(cells)) if splits else [""] * len(cells)
    for row, cell in enumerate(cells):
        if not cell or not isinstance(cell, str | os.PathLike):
            raise DeepCurlError(f"row {row} of the DataFrame has no path, but {cell!r:.60}")
        if (first_row := first_rows.setdefault((str(cell), split_names[row]), row)) != row:
            raise DeepCurlError(f"row {row} of the DataFrame repeats the path {str(cell)!r} of row {first_row}")


def _read_hugging_face_dataset(dataset: Any, labels: list[Any] | None, label_column: str | None) -> DatasetSource:
    """Read a Hugging Face Dataset in Arrow format, so that its images stay encoded until they are loaded."""
    schema, table = dataset.features.arrow_schema, dataset.with_format("arrow")
    image_column = parquet.find_image_column("the Dataset", schema)

    def read_column(name: str) -> list[Any]:
        return list(table.select_columns([name])[:].column(0).to_pylist())

    def load_images(rows: np.ndarray) -> Iterator[RawImage]:
        for start in range(0, len(rows), parquet.ROWS_PER_BATCH):
            cells = table[rows[start : start + parquet.ROWS_PER_BATCH].tolist()][image_column].to_pylist()
            yield from (parquet.to_raw_image(cell, Path()) for cell in cells)

    class_names, label_origin, selected_column = None, "", ""
    if labels is None:
        selected_column = parquet.find_label_column("the Dataset", schema, image_column, read_column, label_column)
        class_names = disambiguate_class_names(parquet.read_class_names(schema, selected_column)) or None
        labels = decode_labels(read_column(selected_column), class_names, "the Dataset")
        label_origin = f"column {selected_column!r}"
    groups = [normalize_value(group) for group in read_column("group")] if "group" in schema.names else None
    split_candidates = parquet.list_split_candidates(schema, [image_column, selected_column])
    splits = parquet.find_arrow_splits([table.select_columns(split_candidates)[:]]) if split_candidates else None
    return DatasetSource(range(len(labels)), labels, load_images, label_origin, groups, class_names, splits=splits)


def _read_items(items: Any, row_count: int, labels: list[Any] | None) -> DatasetSource:
    """Read indexable `items`: images, (image, label) pairs, or dicts with `image` or `img`, and `label`."""

    def get_example(row: int) -> tuple[Any, ...]:
        item = items[row]
        if isinstance(item, dict) and item.keys() & {"image", "img"}:
            image = item.get("image", item.get("img"))
            return (image, item["label"]) if "label" in item else (image,)
        return item if isinstance(item, tuple) else (item,)

    if labels is None:
        if len(get_example(0)) < 2:
            raise MissingColumnsError("labels are needed, unless the items are (image, label) pairs")
        labels = _parse_labels([get_example(row)[1] for row in range(row_count)])
    sampled_rows = range(0, row_count, math.ceil(row_count / RANGE_SAMPLE_SIZE))
    scale_pixels = _build_pixel_scaler([get_example(row)[0] for row in sampled_rows])

    def load_images(rows: np.ndarray) -> Iterator[RawImage]:
        return (_to_raw_image(get_example(row)[0], scale_pixels) for row in rows.tolist())

    return DatasetSource(range(row_count), labels, load_images, "")


def _to_pixel_array(image: Any) -> np.ndarray:
    """Return an (H, W), (H, W, C) or (C, H, W) array or tensor as (H, W, C)."""
    values = np.asarray(image.detach().cpu() if hasattr(image, "detach") else image)
    if not is_image_shape(values.shape) or values.dtype.kind not in "buif":
        hint = "; pass vectors as `embeddings=`" if values.ndim == 1 else ""
        raise DeepCurlError(
            f"an image of shape {values.shape} and type {values.dtype} is not height × width [× channels]{hint}"
        )
    if not np.isfinite(values).all():
        raise DeepCurlError("an image has values that are not finite")
    return move_channels_last(values)


def _build_pixel_scaler(sample: list[Any]) -> PixelScaler:
    """Return a conversion to uint8 for the value range of the images in `sample`.

    uint8 is unchanged, and [0, 1] and [0, 255] keep their scale. Any other range is stretched to [0, 255], for each
    channel if it has negative values, which inverts torchvision's `Normalize`.
    """
    arrays = [
        _to_pixel_array(image) for image in sample if not isinstance(image, Image.Image | str | Path | bytes | dict)
    ]
    arrays = [values for values in arrays if values.dtype != np.uint8]
    low: Any = min((values.min() for values in arrays), default=0)
    high: Any = max((values.max() for values in arrays), default=1)
    if low >= 0 and high <= 1:
        low, high = 0, 1
    elif low >= 0 and 128 < high <= 255:
        low, high = 0, 255
    elif low < 0 and len({values.shape[2] for values in arrays}) == 1:
        low = np.min([values.min((0, 1)) for values in arrays], 0)
        high = np.max([values.max((0, 1)) for values in arrays], 0)
    step = np.maximum(np.float32(high) - np.float32(low), 1e-12) / 255

    def scale_pixels(values: np.ndarray) -> np.ndarray:
        if values.dtype == np.uint8:
            return values
        return np.asarray(np.rint((values.astype(np.float32) - low) / step).clip(0, 255), np.uint8)

    return scale_pixels


def _to_raw_image(image: Any, scale_pixels: PixelScaler) -> RawImage:
    if isinstance(image, str | Path):
        return Path(image)
    if isinstance(image, bytes | dict):
        return parquet.to_raw_image(image, Path())
    if not isinstance(image, Image.Image):
        return scale_pixels(_to_pixel_array(image))
    oriented = apply_exif_orientation(image, image)
    is_high_bit_depth = oriented.mode.startswith(("I", "F"))
    if not is_high_bit_depth and (oriented.mode not in ("L", "RGB") or oriented.has_transparency_data):
        oriented = oriented.convert("RGBA" if oriented.has_transparency_data else "RGB")
    return np.atleast_3d(np.asarray(oriented))
