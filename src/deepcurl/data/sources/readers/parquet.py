"""Read Parquet in the Hugging Face layout: one or more shards that hold encoded images or their paths."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from deepcurl.data.sources.dataset_source import (
    DatasetSource,
    ImageLoader,
    RawImage,
    concatenate_loaders,
    decode_labels,
    normalize_value,
)
from deepcurl.data.sources.named_splits import RowSplits, find_splits_in_paths, infer_split_type
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.data.tables import columns
from deepcurl.data.tables.labels import disambiguate_class_names
from deepcurl.data.tables.split_columns import MAX_SPLIT_COUNT, find_split_columns, is_split_column_name
from deepcurl.data.tables.table_file import normalize_column_name, normalize_path
from deepcurl.errors import DeepCurlError, wrap_parse_errors

IMAGE_COLUMNS = ("img", "image")
LABEL_COLUMNS = ("label", "fine_label", "labels")
ROWS_PER_BATCH = 64
SPLIT_SAMPLE_SIZE = 1000
"""The number of rows after which a column with too many distinct values is ruled out as a split column."""


def read_parquet_shards(files: SourceFiles) -> DatasetSource:
    """Return a row for each row of the shards. Its id is its index across all of them."""
    labels: list[Any] = []
    groups: list[Any] = []
    declared_classes: list[Any] = []
    loaders: list[tuple[int, ImageLoader]] = []
    split_tables: list[pa.Table] = []
    image_paths: list[str] = []
    label_column = ""
    for path in files.paths:
        with wrap_parse_errors(path, "Parquet"), pq.ParquetFile(path) as shard:
            schema, read_column = shard.schema_arrow, partial(_read_column, shard)
            image_column = find_image_column(path, schema)
            if "group" in schema.names:
                groups += map(normalize_value, read_column("group"))
            else:
                groups += [None] * shard.metadata.num_rows
            if files.requires_labels:
                if not label_column or label_column not in schema.names:
                    arguments = [path if len(files.file_names) == 1 else files.root]
                    label_column = find_label_column(
                        path, schema, image_column, read_column, files.label_column, arguments
                    )
                class_names = disambiguate_class_names(read_class_names(schema, label_column))
                shard_labels = decode_labels(read_column(label_column), class_names, path)
                if not (class_names or files.label_column):
                    _validate_single_labels(path, label_column, shard_labels)
                labels += shard_labels
                declared_classes += class_names
            split_tables.append(shard.read(list_split_candidates(schema, [image_column, label_column])))
            if _is_string_type(schema.field(image_column).type):
                image_paths += [cell or "" for cell in read_column(image_column)]
            for row_group in range(shard.num_row_groups):
                row_count = shard.metadata.row_group(row_group).num_rows
                loaders.append((row_count, partial(_load_images, path, image_column, row_group)))
    if len({type(label) for label in labels if label is not None}) > 1:
        raise DeepCurlError(f"the shards in {files.root} disagree: some have class names, and some have class indices")
    class_order = list(dict.fromkeys(declared_classes + sorted(set(labels) - {None}))) if declared_classes else None
    row_files = (
        name for name, table in zip(files.file_names, split_tables, strict=True) for _ in range(table.num_rows)
    )
    splits = files.assign_splits(row_files, find_arrow_splits(split_tables))
    labels = labels or [None] * len(groups)
    if not (splits or files.split or infer_split_type(files.file_names[0])) and len(image_paths) == len(labels):
        splits = find_splits_in_paths(image_paths, labels)
    image_loader, label_origin = concatenate_loaders(loaders), f"column {label_column!r}"
    return DatasetSource(range(len(groups)), labels, image_loader, label_origin, groups, class_order, splits=splits)


def find_image_column(table_name: object, schema: pa.Schema) -> str:
    """Return the column of Hugging Face image structs, or else of bytes, or else of paths. Errors name `table_name`."""
    struct_columns = [
        field.name for field in schema if pa.types.is_struct(field.type) and {"bytes", "path"} & {*field.type.names}
    ]
    binary_columns = [field.name for field in schema if field.type in (pa.binary(), pa.large_binary())]
    string_columns = {normalize_column_name(field.name): field.name for field in schema if _is_string_type(field.type)}
    path_columns = [
        string_columns[key] for key in map(normalize_column_name, columns.PATH_COLUMNS) if key in string_columns
    ]
    standard_columns = [name for name in IMAGE_COLUMNS if name in struct_columns + binary_columns]
    candidates = standard_columns[:1] or struct_columns or binary_columns or path_columns[:1]
    if len(candidates) != 1:
        raise DeepCurlError(
            f"{table_name} needs a column of encoded images or their paths, called 'image' or 'img'; "
            f"it has {schema.names}"
        )
    return candidates[0]


def find_label_column(
    table_name: object,
    schema: pa.Schema,
    image_column: str,
    read_column: Callable[[str], list[Any]],
    label_column: str | None,
    command_arguments: Sequence[object] = (),
) -> str:
    """Return the user's `label_column`, or one of `LABEL_COLUMNS`, or the only column with declared class names.

    Otherwise `columns.select_label_column` decides, whose parameters these are.
    """
    if not label_column and (standard_columns := [name for name in LABEL_COLUMNS if name in schema.names]):
        return standard_columns[0]
    candidates = [field.name for field in schema if field.name != image_column and not pa.types.is_struct(field.type)]
    class_columns = [name for name in candidates if read_class_names(schema, name) and not is_split_column_name(name)]
    if len(class_columns) == 1 and not label_column:
        return class_columns[0]
    read_strings = cache(lambda name: [str(value) for value in read_column(name)])
    return columns.select_label_column(table_name, candidates, read_strings, label_column, command_arguments)


def read_class_names(schema: pa.Schema, column_name: str) -> list[Any]:
    """Return the `ClassLabel` names of a column from the schema's Hugging Face metadata, or [] if it has none."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    feature = metadata.get("info", {}).get("features", {}).get(column_name, {})
    return list(feature.get("names") or []) if isinstance(feature, dict) else []


def list_split_candidates(schema: pa.Schema, excluded_columns: Sequence[str]) -> list[str]:
    """Return the columns that can name splits: string and dictionary columns, and those with a split column's name."""
    return [
        field.name
        for field in schema
        if field.name not in excluded_columns
        and (_is_string_type(field.type) or pa.types.is_dictionary(field.type) or is_split_column_name(field.name))
    ]


def find_arrow_splits(tables: Sequence[pa.Table]) -> RowSplits | None:
    """Return the splits of the consecutive `tables`. A table that lacks the split column has unassigned rows."""

    @cache
    def read_column(name: str) -> list[Any]:
        values: list[Any] = []
        for table in tables:
            cells = table[name].to_pylist() if name in table.column_names else [None] * table.num_rows
            class_names = read_class_names(table.schema, name)
            values += decode_labels(cells, class_names, f"column {name!r}") if class_names else cells
            if not is_split_column_name(name) and len(set(values[:SPLIT_SAMPLE_SIZE])) > MAX_SPLIT_COUNT:
                return []
        return values

    return find_split_columns(dict.fromkeys(name for table in tables for name in table.column_names), read_column)[1]


def list_referenced_images(files: SourceFiles) -> list[str]:
    """Return the absolute paths of the images that the shards refer to instead of embedding them."""
    image_paths = []
    for path in files.paths:
        with wrap_parse_errors(path, "Parquet"), pq.ParquetFile(path) as shard:
            image_column = find_image_column(path, shard.schema_arrow)
            data_type = shard.schema_arrow.field(image_column).type
            if _is_string_type(data_type):
                cells = _read_column(shard, image_column)
            elif pa.types.is_struct(data_type) and "path" in data_type.names and _has_null_bytes(shard, image_column):
                cells = pc.struct_field(shard.read([f"{image_column}.path"]).column(0), "path").to_pylist()
            else:
                continue
            image_paths += [str(to_raw_image(cell, path.absolute().parent)) for cell in cells if cell]
    return image_paths


def to_raw_image(cell: dict[str, Any] | bytes | str | None, directory: Path) -> RawImage:
    """Return the encoded bytes in an image cell, or else its path, which may be relative to `directory`."""
    content = (cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell) or b""
    return directory / normalize_path(content) if isinstance(content, str) else content


def _validate_single_labels(path: Path, label_column: str, labels: list[Any]) -> None:
    if multi_label := columns.find_multi_label_row(label_column, labels):
        row, problem = multi_label
        raise DeepCurlError(f"{path}, row {row}: {problem}")


def _has_null_bytes(shard: pq.ParquetFile, image_column: str) -> bool:
    """Return whether an image may lack `bytes`, by the footer's statistics: the column itself may be gigabytes."""
    row_groups = [shard.metadata.row_group(index) for index in range(shard.num_row_groups)]
    chunks = [row_group.column(index) for row_group in row_groups for index in range(row_group.num_columns)]
    byte_chunks = [chunk for chunk in chunks if chunk.path_in_schema == f"{image_column}.bytes"]
    return not byte_chunks or any(chunk.statistics is None or chunk.statistics.null_count != 0 for chunk in byte_chunks)


def _is_string_type(data_type: pa.DataType) -> bool:
    return bool(
        pa.types.is_string(data_type) or pa.types.is_large_string(data_type) or pa.types.is_string_view(data_type)
    )


def _read_column(shard: pq.ParquetFile, column_name: str) -> list[Any]:
    return list(shard.read([column_name]).column(0).to_pylist())


def _load_images(path: Path, image_column: str, row_group: int, rows: np.ndarray) -> Iterator[RawImage]:
    """Yield the images of the ascending `rows` of one row group, in buffered batches: it may not fit in memory."""
    with wrap_parse_errors(path, "Parquet"), pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as shard:
        offset = 0
        for batch in shard.iter_batches(ROWS_PER_BATCH, [row_group], [image_column], use_threads=False):
            start, stop = np.searchsorted(rows, [offset, offset + len(batch)])
            cells = batch[0].to_pylist() if start < stop else []
            yield from (to_raw_image(cells[row - offset], path.parent) for row in rows[start:stop])
            offset += len(batch)
