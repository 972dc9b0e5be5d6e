"""A Parquet file as an editable table. Its types, metadata and compression are preserved, and it is streamed."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from deepcurl.data.export.tables import ColumnPath, Table, replace_field
from deepcurl.errors import DeepCurlError, format_error_line

ROW_GROUP_BYTES = 1 << 26
IMAGE_BATCH_SIZE = 64
COLUMN_BATCH_SIZE = 4096
BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


def _open_parquet_file(path: Path) -> pq.ParquetFile:
    """Open `path` with a small buffer, because one row group may exceed memory."""
    return pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)


def _iterate_columns(fields: Any, parent: ColumnPath = ()) -> Iterator[ColumnPath]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _iterate_columns(field.type, (*parent, field.name))
        elif not (parent and field.type in BINARY_TYPES):
            yield (*parent, field.name)


class ParquetTable(Table):
    """A Parquet file, which is its own only table. Each field of a struct is a column, except for binary fields."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with pq.ParquetFile(path) as file:
            self.schema, self._metadata = file.schema_arrow, file.metadata
        super().__init__(path.name, list(_iterate_columns(self.schema)), self._metadata.num_rows)

    @property
    def tables(self) -> list[Table]:
        return [self]

    def read_column(self, column: ColumnPath) -> Iterator[Any]:
        is_binary = self.schema.field(column[0]).type in BINARY_TYPES
        with _open_parquet_file(self.path) as file:
            batch_size = IMAGE_BATCH_SIZE if is_binary else COLUMN_BATCH_SIZE
            for batch in file.iter_batches(batch_size, columns=[".".join(map(str, column))], use_threads=False):
                for value in batch[column[0]].to_pylist():
                    for key in column[1:]:
                        value = value and value[key]
                    yield value

    def is_path_candidate(self, column: ColumnPath) -> bool:
        """Return False for a column that is not text, and for the `path` of a struct whose `bytes` are all present."""
        row_groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        chunks = [group.column(index) for group in row_groups for index in range(group.num_columns)]
        name, bytes_name = (".".join(map(str, keys)) for keys in (column, (*column[:-1], "bytes")))
        statistics = [chunk.statistics for chunk in chunks if chunk.path_in_schema == bytes_name]
        has_all_bytes = statistics and all(entry is not None and entry.null_count == 0 for entry in statistics)
        if column[-1] == "path" and has_all_bytes:
            return False
        is_byte_array = any(chunk.path_in_schema == name and chunk.physical_type == "BYTE_ARRAY" for chunk in chunks)
        return is_byte_array and self.schema.field(column[0]).type not in BINARY_TYPES

    def append_class_names(self, column_name: str, class_names: Sequence[Any]) -> None:
        """Extend the Hugging Face `ClassLabel` of `column_name`."""
        description = json.loads(self.schema.metadata[b"huggingface"])
        feature = description["info"]["features"][column_name]
        feature["names"] += map(str, class_names)
        feature.pop("num_classes", None)
        self.schema = self.schema.with_metadata(self.schema.metadata | {b"huggingface": json.dumps(description)})

    def write_file(self, output_path: Path) -> None:
        codec = self._metadata.row_group(0).column(0).compression if self._metadata.num_row_groups else "SNAPPY"
        with (
            _open_parquet_file(self.path) as file,
            pq.ParquetWriter(output_path, self.schema, compression=codec.replace("UNCOMPRESSED", "NONE")) as writer,
        ):
            start, pending, pending_bytes = 0, [], 0
            for batch in file.iter_batches(IMAGE_BATCH_SIZE, use_threads=False):
                try:
                    edited = self._edit_batch(batch, start)
                except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                    raise DeepCurlError(f"{self.path} cannot store a new value: {format_error_line(error)}") from error
                if edited is not None:
                    pending.append(edited)
                    pending_bytes += edited.nbytes
                start += len(batch)
                if pending and (pending_bytes >= ROW_GROUP_BYTES or start == self.row_count):
                    writer.write_table(pa.Table.from_batches(pending))
                    pending, pending_bytes = [], 0

    def _edit_batch(self, batch: pa.RecordBatch, start: int) -> pa.RecordBatch | None:
        """Apply the edits to the `batch` that begins at row `start`. Return None if no row remains."""
        edited_columns: dict[Any, list[Any]] = {}
        for index in range(len(batch)):
            for (name, *keys), value in self.updates.get(start + index, {}).items():
                if name not in edited_columns:
                    edited_columns[name] = batch[name].to_pylist()
                edited_columns[name][index] = replace_field(edited_columns[name][index], tuple(keys), value)
        arrays = [
            _build_array(edited_columns[name], array) if name in edited_columns else array
            for name, array in zip(batch.schema.names, batch.columns, strict=True)
        ]
        batch = pa.RecordBatch.from_arrays(arrays, schema=self.schema)
        # `take` and `filter` have no kernel for `string_view`, whereas every type can be sliced.
        runs = groupby(range(len(batch)), lambda index: start + index in self.removed_rows)
        slices = [batch.slice(run[0], len(run)) for is_removed, rows in runs if not is_removed and (run := list(rows))]
        return pa.concat_batches(slices) if slices else None


def _build_array(values: list[Any], original: pa.Array) -> pa.Array:
    """Return `values` with the type of `original`. A dictionary keeps the order of its categories."""
    if not pa.types.is_dictionary(original.type):
        return pa.array(values, original.type)
    categories = dict.fromkeys([*original.dictionary.to_pylist(), *(value for value in values if value is not None)])
    codes = {category: code for code, category in enumerate(categories)}
    return pa.DictionaryArray.from_arrays(
        pa.array([codes.get(value) for value in values], original.type.index_type),
        pa.array(list(categories), original.type.value_type),
        ordered=original.type.ordered,
    )
