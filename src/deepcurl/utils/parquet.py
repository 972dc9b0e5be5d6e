"""Parquet files of a study: written atomically, with nulls in place of NaN, and with versioned JSON metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from deepcurl.errors import DeepCurlError
from deepcurl.utils.files import is_complete_file, wrap_corruption_errors, write_file_atomically

FORMAT_VERSION = 1
METADATA_KEY = b"deepcurl"
Row = dict[str, Any]


def to_arrow_array(values: Any) -> pa.Array:
    """Return `values` as an Arrow array. An (N, D) matrix becomes N fixed-size lists, and NaN becomes null."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1), from_pandas=True), values.shape[1])
    return pa.array(values, from_pandas=True)


def to_numpy_array(values: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """Return `values` as a NumPy array: the inverse of `to_arrow_array`."""
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if pa.types.is_fixed_size_list(values.type):
        return values.flatten().to_numpy(zero_copy_only=False).reshape(-1, values.type.list_size)
    return values.to_numpy(zero_copy_only=False)


def build_table(columns: Mapping[Any, Any], file_metadata: Mapping[str, Any] | None = None) -> pa.Table:
    """Return a table of `columns` (a mapping or a DataFrame), with `file_metadata` and the format version as JSON."""
    metadata = {METADATA_KEY: json.dumps({"format": FORMAT_VERSION, **(file_metadata or {})})}
    return pa.table({name: to_arrow_array(values) for name, values in columns.items()}, metadata=metadata)


def write_table(path: Path, columns: Mapping[Any, Any], metadata: Mapping[str, Any] | None = None) -> None:
    """Write `columns` (a mapping or a DataFrame) and the JSON-serializable `metadata` to `path` atomically."""
    with write_file_atomically(path) as temporary_path:
        pq.write_table(build_table(columns, metadata), temporary_path, use_dictionary=False)


def read_metadata(path: Path) -> dict[str, Any]:
    """Return the metadata that `write_table` stored. Raise DeepCurlError if it is absent or of a newer format."""
    with wrap_corruption_errors(path):
        schema_metadata = pq.read_schema(path).metadata or {}
    if METADATA_KEY not in schema_metadata:
        raise DeepCurlError(f"DeepCurl did not write {path.resolve()}")
    metadata: dict[str, Any] = json.loads(schema_metadata[METADATA_KEY])
    if metadata["format"] > FORMAT_VERSION:
        raise DeepCurlError(f"{path} has format {metadata['format']}, which needs a newer DeepCurl")
    return metadata


def has_metadata(path: Path) -> bool:
    """Return whether `path` is a readable Parquet file that DeepCurl wrote."""
    try:
        return METADATA_KEY in (pq.read_schema(path).metadata or {})
    except (pa.ArrowInvalid, OSError):
        return False


def has_key(path: Path, key: str) -> bool:
    """Return whether `path` is complete and was written for the cache key `key`, so that it can be reused."""
    return is_complete_file(path) and read_metadata(path).get("key") == key


def read_arrays(path: Path, column_names: list[str] | None = None) -> dict[str, np.ndarray]:
    """Return the columns `column_names`, or all, as NumPy arrays.

    A null in a numeric column becomes NaN. A column that the file lacks is omitted from the result.
    """
    with wrap_corruption_errors(path):
        table = pq.ParquetFile(path).read(columns=column_names)
    return {name: to_numpy_array(table[name]) for name in table.column_names}


def read_rows(path: Path) -> list[Row]:
    """Return a small table as one dictionary per row. A null becomes None."""
    with wrap_corruption_errors(path):
        rows: list[Row] = pq.ParquetFile(path).read().to_pylist()
    return rows


def write_rows(
    path: Path, rows: list[Row], column_types: dict[str, type], metadata: Mapping[str, Any] | None = None
) -> None:
    """Write a small table from `rows`.

    `column_types` maps each column to `str`, `int`, `float` or `bool`, so that the schema is the same when there are
    no rows or when a column is all null.
    """
    arrow_types = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
    columns = {
        name: pa.array([row[name] for row in rows], arrow_types[column_type], from_pandas=True)
        for name, column_type in column_types.items()
    }
    write_table(path, columns, metadata)


def read_provenance(path: Path) -> dict[str, Any]:
    """Return the metadata of `path` that the tables derived from it inherit."""
    metadata = read_metadata(path)
    return {name: metadata[name] for name in ("settings", "versions", "data_hash", "left_out")}
