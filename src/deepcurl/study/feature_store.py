"""Reads and writes a study's features. `features.parquet` has a row for each example and a column for each layer."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from deepcurl.config.schema import EMBEDDINGS, Architecture
from deepcurl.paths import StudyPaths
from deepcurl.probes.constants import EMBEDDING_LAYER
from deepcurl.probes.embeddings import standardize_embeddings
from deepcurl.utils.files import wrap_corruption_errors, write_file_atomically
from deepcurl.utils.parquet import build_table, read_metadata, to_numpy_array

ROW_GROUP_BYTES = 2**26
WRITER_OPTIONS = {"compression": "none", "use_dictionary": False, "write_statistics": False}


def write_features(
    path: Path, ids: np.ndarray, chunks: Iterable[dict[str, np.ndarray]], packed: bool = False, key: str | None = None
) -> None:
    """Stream `chunks` of consecutive rows to `path`, with the column `id` from `ids` (N,) and `key` in the metadata.

    Every two-dimensional column except `embedding` is listed as a layer to probe. With `packed`, a layer's row is one
    binary value, which Parquet reads and writes many times faster than a list of numbers. Use it for files that only
    DeepCurl reads.
    """
    remaining_chunks = iter(chunks)
    first_chunk = next(remaining_chunks)
    layer_names = [name for name, values in first_chunk.items() if values.ndim == 2 and name != EMBEDDING_LAYER]
    metadata = {"layers": layer_names, "key": key}

    def build_chunk_table(chunk: dict[str, np.ndarray], start: int) -> pa.Table:
        end = start + len(next(iter(chunk.values())))
        columns = {
            name: _pack_rows(values) if packed and values.ndim == 2 else values for name, values in chunk.items()
        }
        return build_table({"id": ids[start:end], **columns}, metadata)

    schema = build_chunk_table(first_chunk, 0).schema
    with (
        write_file_atomically(path) as temporary_path,
        pq.ParquetWriter(temporary_path, schema, **WRITER_OPTIONS) as writer,
    ):
        buffered_tables: list[pa.Table] = []
        row_count = buffered_bytes = 0
        for chunk in chain([first_chunk], remaining_chunks):
            table = build_chunk_table(chunk, row_count)
            buffered_tables.append(table)
            row_count += len(table)
            buffered_bytes += table.nbytes
            if buffered_bytes >= ROW_GROUP_BYTES or row_count == len(ids):
                writer.write_table(pa.concat_tables(buffered_tables))
                buffered_tables, buffered_bytes = [], 0


def _pack_rows(values: np.ndarray) -> pa.Array:
    """Return each row of `values` (N, D) as one fixed-size binary value."""
    rows = np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.binary(rows[0].nbytes), len(rows), [None, pa.py_buffer(rows)])


def read_layer_names(path: Path) -> list[str]:
    """Return the names of the layers to probe in the features file `path`, from shallow to deep."""
    return list(read_metadata(path)["layers"])


def read_layer(path: Path, name: str) -> np.ndarray:
    """Return the column `name` as float16 (N, D). Besides the result, only one row group is in memory at a time."""
    file = pq.ParquetFile(path)
    column_type = file.schema_arrow.field(name).type
    is_packed = pa.types.is_fixed_size_binary(column_type)
    width = column_type.byte_width // 2 if is_packed else column_type.list_size
    layer = np.empty((file.metadata.num_rows, width), np.float16)
    start = 0
    for row_group in range(file.num_row_groups):
        for chunk in file.read_row_group(row_group, columns=[name], use_threads=False)[name].chunks:
            destination = layer[start : start + len(chunk)].ravel()
            if is_packed:
                destination[:] = np.frombuffer(chunk.buffers()[1], np.float16, destination.size)
            else:
                destination[:] = to_numpy_array(chunk).ravel()
            start += len(chunk)
    return layer


def get_embeddings_path(paths: StudyPaths, ensemble: str, architecture: Architecture) -> Path:
    """Return the file of the embeddings of `ensemble`: precomputed, a frozen backbone's, or its first member's."""
    if architecture.is_precomputed:
        return paths.data.get_array_path(EMBEDDINGS)
    ensemble_paths = paths.get_ensemble(ensemble)
    return ensemble_paths.features if architecture.frozen else ensemble_paths.embedding


def read_raw_embeddings(paths: StudyPaths, ensemble: str, architecture: Architecture) -> np.ndarray:
    """Return the embeddings of `ensemble` as float32 (N, D)."""
    path = get_embeddings_path(paths, ensemble, architecture)
    with wrap_corruption_errors(path):
        embeddings = np.load(path) if architecture.is_precomputed else read_layer(path, EMBEDDING_LAYER)
        return np.asarray(embeddings, np.float32)


def read_standardized_embeddings(
    paths: StudyPaths, ensemble: str, architecture: Architecture, class_count: int = 10
) -> np.ndarray:
    """Return the embeddings of `ensemble` after `standardize_embeddings`. `class_count` only sets their scale."""
    embeddings = read_raw_embeddings(paths, ensemble, architecture)
    return standardize_embeddings([embeddings], class_count, architecture.is_precomputed)[0]
