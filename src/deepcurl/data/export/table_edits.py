"""Apply the export's decisions to tables: remove rows, and update labels, dependent columns and file paths."""

import os
import posixpath
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from typing import Any

from deepcurl.data.export.file_names import normalize_inner_path
from deepcurl.data.export.label_columns import (
    MISSING,
    Relabeling,
    compute_dependent_values,
    encode_labels,
    is_history_name,
    split_name_words,
)
from deepcurl.data.export.output_tree import OutputTree, normalize_source_path
from deepcurl.data.export.path_cells import rewrite_path_cell
from deepcurl.data.export.plan import ExportPlan
from deepcurl.data.export.tables import ColumnPath, Table, get_column_name
from deepcurl.data.sources.directory_tree import IMAGE_SUFFIXES
from deepcurl.data.tables.table_file import normalize_path

FILE_NAME = re.compile(r"[^\0\n]{1,1000}\.[A-Za-z]\w{0,7}")
ANNOTATION_SUFFIXES = re.compile(r"\.(npy|npz|nii|nii\.gz|nrrd|mha|dcm|mat|exr|xml)$", re.IGNORECASE)
"""Besides images, the only files that a cell can bring into the export from outside the source's directory."""
SAMPLED_CELL_COUNT = 50
BOOLEAN_SPELLINGS = (("false", "true"), ("False", "True"), ("FALSE", "TRUE"))


@dataclass(frozen=True)
class BoundTable:
    """A table, with the source path of its file and the roles of its columns."""

    table: Table
    source_path: str
    path_column: ColumnPath | None = None
    label_column: ColumnPath | None = None
    base_directory: str | None = None  # the base of the table's relative paths, if it is not the file's directory


def remove_rows(table: Table, plan: ExportPlan) -> None:
    """Mark for removal each row of `table` whose example is not exported."""
    table.removed_rows.update(index for index, row in table.example_rows.items() if row not in plan.labels)


def update_labels(
    bound_tables: Sequence[BoundTable],
    plan: ExportPlan,
    class_names: Sequence[Any] = (),
    class_columns: Sequence[str] = (),
    allows_unnamed_columns: bool = True,
) -> None:
    """Update the label column, and the columns that depend on it, in `bound_tables` that have the same columns.

    `class_names` are declared by the file, and `class_columns` are the columns of a one-hot table.
    Columns without a name are considered only if `allows_unnamed_columns` is set.
    """
    tables = [bound_table.table for bound_table in bound_tables]
    relabeling = plan.build_relabeling(
        table.example_rows.get(index) for table in tables for index in range(table.row_count)
    )
    if not relabeling.new_labels:
        return
    offsets = list(accumulate((table.row_count for table in tables), initial=0))
    for column in list(tables[0].columns):
        name, values = get_column_name(column), chain.from_iterable(table.read_column(column) for table in tables)
        if column == bound_tables[0].label_column:
            updates = encode_labels(name or tables[0].name, values, relabeling, class_names)
        elif name in class_columns:
            updates = _encode_class_column(name, list(values), relabeling)
        elif column != bound_tables[0].path_column and (name or allows_unnamed_columns):
            ignores_name = not name or tables[0].is_label_list
            updates = compute_dependent_values(name, values, relabeling, tables[0].name, ignores_name)
        else:
            continue
        for table, start, stop in zip(tables, offsets, offsets[1:], strict=False):
            table.update_column(column, {row - start: value for row, value in updates.items() if start <= row < stop})
    if class_columns:
        for table in tables:
            _add_class_columns(table, plan, class_columns)


def _infer_indicator_values(values: Sequence[Any]) -> tuple[Any, Any]:
    """Return the (false, true) values of a one-hot column, in the type and spelling of its `values`."""
    template = next((value for value in values if value not in ("", None, MISSING)), "0")
    if isinstance(template, str):
        return next((spelling for spelling in BOOLEAN_SPELLINGS if template in spelling), ("0", "1"))
    return type(template)(0), type(template)(1)


def _encode_class_column(name: str, values: Sequence[Any], relabeling: Relabeling) -> dict[int, Any]:
    indicator_values = _infer_indicator_values(values)
    return {row: indicator_values[label == name] for row, label in relabeling.new_labels.items()}


def _add_class_columns(table: Table, plan: ExportPlan, class_columns: Sequence[str]) -> None:
    """Add a one-hot column for each new label that has none."""
    columns = {get_column_name(column): column for column in table.columns}
    template_column = next(columns[name] for name in class_columns if name in columns)
    indicator_values = _infer_indicator_values(list(table.read_column(template_column)))
    new_labels = (plan.new_labels[row] for row in table.example_rows.values() if row in plan.new_labels)
    for label in dict.fromkeys(label for label in new_labels if label not in columns):
        values = {index: indicator_values[plan.labels.get(row) == label] for index, row in table.example_rows.items()}
        table.update_column(table.add_column(str(label)), values)


def update_image_paths(bound_table: BoundTable, tree: OutputTree) -> None:
    """Update the cells of `bound_table.path_column` whose image has a new path relative to the table."""
    assert bound_table.path_column is not None
    table, directories = bound_table.table, _get_directories(bound_table, tree)
    is_table_moved = directories[0] != directories[1]
    for index, cell in enumerate(table.read_column(bound_table.path_column)):
        if (row := table.example_rows.get(index)) in tree.image_paths:
            paths = tree.image_sources[row], tree.image_paths[row]
            may_change = is_table_moved or paths[0] != paths[1] or str(cell).startswith(("/", ".."))
            if may_change and (new_cell := rewrite_path_cell(str(cell), tree.root, paths, directories)) != str(cell):
                table.updates[index][bound_table.path_column] = new_cell


def _get_directories(bound_table: BoundTable, tree: OutputTree) -> tuple[str, str]:
    """Return the base directory of the table's paths, in the source and in the export."""
    if bound_table.base_directory is not None:
        return bound_table.base_directory.rstrip("/"), bound_table.base_directory.rstrip("/")
    return posixpath.dirname(bound_table.source_path), posixpath.dirname(tree.reserve_file(bound_table.source_path))


def find_file_columns(bound_table: BoundTable) -> Iterator[ColumnPath]:
    """Yield the columns, other than the image's, that have values like file names."""
    table = bound_table.table
    for column in table.columns:
        if column not in (bound_table.path_column, bound_table.label_column) and table.is_path_candidate(column):
            cells = (cell for cell in table.read_column(column) if cell not in (None, "", MISSING))
            if any(isinstance(cell, str) and FILE_NAME.fullmatch(cell) for cell in islice(cells, SAMPLED_CELL_COUNT)):
                yield column


def has_referenced_files(bound_table: BoundTable, column: ColumnPath, tree: OutputTree) -> bool:
    """Return whether `column` names any existing file other than the examples' images."""
    images, name = set(tree.image_sources.values()), get_column_name(column)
    paths = (
        _locate_file(cell, name, "", row, tree)
        for row, cell in enumerate(bound_table.table.read_column(column))
        if isinstance(cell, str) and FILE_NAME.fullmatch(cell)
    )
    return any(path and path not in images for path in paths)


def update_file_references(bound_table: BoundTable, tree: OutputTree, excluded_files: Container[str] = ()) -> None:
    """Copy the other files that cells name, such as masks, and update those cells.

    A row is removed if it names one of `excluded_files` that is not in the export.
    """
    table, directories = bound_table.table, _get_directories(bound_table, tree)
    for column in find_file_columns(bound_table):
        name = get_column_name(column)
        for index, cell in enumerate(table.read_column(column)):
            if index in table.removed_rows or not (isinstance(cell, str) and FILE_NAME.fullmatch(cell)):
                continue
            row = table.example_rows.get(index, -1)
            if not (source_path := _locate_file(cell, name, directories[0], row, tree)):
                continue
            is_annotation = IMAGE_SUFFIXES.search(source_path) or ANNOTATION_SUFFIXES.search(source_path)
            if is_history_name(name) and posixpath.isabs(cell):
                continue
            if source_path == tree.image_sources.get(row):
                output_path = tree.image_paths[row]
            elif source_path in tree.output_paths:
                output_path = tree.output_paths[source_path]
            elif source_path in excluded_files:
                table.removed_rows.add(index)
                continue
            elif is_annotation or (normalize_inner_path(source_path) and "/." not in f"/{source_path}"):
                output_path = tree.copy_file(source_path)
            else:
                table.updates[index][column] = posixpath.abspath(tree.root / source_path)
                continue
            if (new_cell := rewrite_path_cell(cell, tree.root, (source_path, output_path), directories)) != cell:
                table.updates[index][column] = new_cell


def _locate_file(cell: str, column_name: str, table_directory: str, row: int, tree: OutputTree) -> str | None:
    """Return the source path of the file that `cell` names. A `mask` column's file may be in `mask/` or `masks/`."""
    word = next(iter(split_name_words(column_name)), "")
    bases = [table_directory, "", *(posixpath.join(table_directory, name) for name in (word, f"{word}s"))]
    for base in [*bases, posixpath.dirname(tree.image_sources.get(row, ""))]:
        path = normalize_source_path(tree.root, posixpath.join(base, normalize_path(cell)))
        if os.path.isfile(tree.root / path):  # noqa: PTH113 (never raises)
            return path
    return None
