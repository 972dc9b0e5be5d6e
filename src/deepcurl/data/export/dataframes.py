"""A DataFrame of image paths: stored with the study, and exported as class directories and `data.parquet`."""

import os
import posixpath
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
lazy import pandas as pd

from deepcurl.data.export.companions import copy_images_with_sidecars, find_companions
from deepcurl.data.export.file_names import PathAllocator, create_empty_file, sanitize_file_name
from deepcurl.data.export.output_tree import OutputTree, normalize_source_path
from deepcurl.data.export.parquet_files import ParquetTable
from deepcurl.data.export.plan import ExportPlan, ExportResult
from deepcurl.data.export.table_edits import (
    BoundTable,
    find_file_columns,
    has_referenced_files,
    remove_rows,
    update_file_references,
    update_labels,
)
from deepcurl.data.sources.dataset_source import DatasetSource, normalize_value
from deepcurl.data.tables import columns
from deepcurl.data.tables.labels import compute_label_key
from deepcurl.data.tables.split_columns import is_split_column_name
from deepcurl.data.tables.table_file import match_column_names
from deepcurl.errors import DeepCurlError
from deepcurl.utils.files import write_file_atomically

TABLE_FILE_NAME = "data.parquet"
UNSUPPORTED_COLUMNS_KEY = b"deepcurl.unsupported_columns"


def extract_frame(images: Any, source: DatasetSource) -> pd.DataFrame | None:
    """Return the DataFrame of paths that `source` was read from, if any. A mapping of splits is concatenated."""
    if not isinstance(source.ids[0], str):
        return None
    if isinstance(images, dict) and source.splits and all(isinstance(value, pd.DataFrame) for value in images.values()):
        frames = {str(name).strip(): frame for name, frame in images.items()}
        return pd.concat([frames[name] for name in source.splits.rows], ignore_index=True)
    return images if isinstance(images, pd.DataFrame) else None


def store_frame(frame: Any, output_path: Path) -> None:
    """Write `frame` with its index. The names of columns that Parquet cannot store go into its metadata."""
    frame = frame.set_axis(_deduplicate_names(list(map(str, frame.columns))), axis=1)
    unsupported_columns = []
    for name in [name for name in frame.columns if frame[name].dtype == object or not _is_convertible(frame[name])]:
        values = frame[name].map(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)
        if (
            not _is_convertible(values)
            and values.dropna().map(lambda value: isinstance(value, str | int | float)).all()
        ):
            values = values.map(str, na_action="ignore")
        if _is_convertible(values):
            frame[name] = values
        else:
            unsupported_columns.append(name)
    has_default_index = frame.index.name is None and list(frame.index) == list(range(len(frame)))
    keeps_index = not has_default_index and all(
        _is_convertible(frame.index.get_level_values(level)) for level in range(frame.index.nlevels)
    )
    table = pa.Table.from_pandas(frame.drop(columns=unsupported_columns), preserve_index=keeps_index)
    if unsupported_columns:
        table = table.replace_schema_metadata(
            table.schema.metadata | {UNSUPPORTED_COLUMNS_KEY: ", ".join(map(repr, unsupported_columns))}
        )
    with write_file_atomically(output_path) as temporary_path:
        pq.write_table(table, temporary_path)


def list_frame_paths(source: DatasetSource) -> list[str]:
    """Return the ids without the suffix, such as ` (test)`, of a path that occurs in two splits."""
    splits = source.splits.get_row_names(len(source.ids)) if source.splits else [""] * len(source.ids)
    return [name.removesuffix(f" ({split})") for name, split in zip(source.ids, splits, strict=True)]


def _deduplicate_names(names: list[str]) -> list[str]:
    """Return `names` with the repeats renamed to `name.1`, `name.2` and so on."""
    return [f"{name}.{count}" if (count := names[:index].count(name)) else name for index, name in enumerate(names)]


def _is_convertible(values: Any) -> bool:
    """Return whether `values` can be written as a Parquet column."""
    try:
        pq.write_table(pa.table({"values": pa.array(values, from_pandas=True)}), pa.MockOutputStream())
    except pa.ArrowException, TypeError, ValueError, OverflowError:
        return False
    return True


def _load_frame(plan: ExportPlan, paths: list[str]) -> pa.Table:
    """Return the stored columns, with `path`, `label` and `group` as the study read them."""
    source = plan.source
    table = pq.ParquetFile(plan.frame_path).read() if plan.frame_path else pa.table({"path": paths})
    if unsupported_columns := (table.schema.metadata or {}).get(UNSUPPORTED_COLUMNS_KEY):
        raise DeepCurlError(
            f"Parquet cannot store the values of the DataFrame's column {unsupported_columns.decode()}: "
            "convert or remove it, and score again"
        )
    if "path" not in table.column_names:
        table = table.append_column("path", table[match_column_names(table.column_names, columns.PATH_COLUMNS)[0]])
    if table["path"].to_pylist() != paths:
        raise DeepCurlError("the last run with this DataFrame ended before scoring: run it again")
    if source.splits and not any(map(is_split_column_name, table.column_names)):
        table = table.append_column("split", pa.array(source.splits.get_row_names(len(paths))))
    if "label" in table.column_names and not _has_labels(table["label"].to_pylist(), source):
        table = table.rename_columns({"label": _deduplicate_names([*table.column_names, "original_label"])[-1]})
    if "label" not in table.column_names:
        table = table.append_column("label", pa.array(source.labels))
    if source.groups and any(source.groups) and not match_column_names(table.column_names, ["group"]):
        table = table.append_column("group", pa.array(source.groups))
    return table


def _has_labels(values: list[Any], source: DatasetSource) -> bool:
    """Return whether `values` equal the labels of `source`, apart from spelling and unlabeled rows."""
    keys = (compute_label_key(normalize_value(value)) for value in values)
    return all(label is None or key == compute_label_key(label) for key, label in zip(keys, source.labels, strict=True))


def write_frame(plan: ExportPlan, output_directory: Path) -> ExportResult:
    """Write the images in class directories (one set per split, if there are several), and the frame as Parquet."""
    source, root = plan.source, plan.source_path
    assert root
    frame = _load_frame(plan, list_frame_paths(source))
    paths = [str(Path(path).expanduser()) for path in list_frame_paths(source)]
    tree = OutputTree(
        root, output_directory, {row: normalize_source_path(root, path) for row, path in enumerate(paths)}
    )
    tree.external_directory = "files"
    scored_rows = set(source.get_labeled_rows().tolist())
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as scratch_directory:
        pq.write_table(frame, source_path := Path(scratch_directory) / TABLE_FILE_NAME)
        table = ParquetTable(source_path)
        table.name, table.example_rows = "the DataFrame", {row: row for row in range(table.row_count)}
        bound_table = BoundTable(table, TABLE_FILE_NAME, ("path",), ("label",))
        tree.reserve_file(TABLE_FILE_NAME)
        path_columns = [(name,) for name in frame.column_names if frame[name].equals(frame["path"])]
        has_file_columns = any(
            has_referenced_files(bound_table, column, tree)
            for column in find_file_columns(bound_table)
            if column not in path_columns
        )
        image_root = "images" if has_file_columns else ""
        copy_images_with_sidecars(plan, tree, find_companions(plan, tree), _build_image_paths(plan, tree, image_root))
        remove_rows(table, plan)
        for row, label in enumerate(table.read_column(("label",))):
            if isinstance(label, str) and row in scored_rows and label != source.labels[row]:
                table.updates[row]["label",] = source.labels[row]  # spellings of one class were merged
        update_labels([bound_table], plan)
        update_file_references(bound_table, tree)
        for column in path_columns:
            table.update_column(column, tree.image_paths)
        table.write_file(create_empty_file(output_directory, TABLE_FILE_NAME))
    return tree.build_result(TABLE_FILE_NAME)


def _build_image_paths(plan: ExportPlan, tree: OutputTree, image_root: str) -> dict[int, str]:
    """Return the preferred path of each exported image: `image_root/[SPLIT/]CLASS/NAME`."""
    source, allocator = plan.source, PathAllocator([TABLE_FILE_NAME])
    has_splits = source.splits and len(source.splits.rows) > 1
    splits = source.splits.get_row_names(len(source.ids)) if source.splits and has_splits else None
    directories: dict[tuple[Any, ...], str] = {}
    paths = {}
    for row in tree.list_default_image_paths(plan.labels):
        label = plan.labels[row] if row in plan.new_labels else source.labels[row]
        key = (splits[row] if splits else None, label)
        if key not in directories:
            directory = posixpath.join(image_root, *(sanitize_file_name(name) for name in key if name is not None))
            directories[key] = directory if label is None else allocator.allocate_path(directory)
        paths[row] = posixpath.join(directories[key], posixpath.basename(tree.image_sources[row]))
    return paths
