"""Export a source whose labels are in table files (CSV, plain lists, JSON or workbooks), with its images."""

import posixpath
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

from deepcurl.data.export.class_directories import map_class_directories
from deepcurl.data.export.companion_edits import CompanionWriter
from deepcurl.data.export.companions import copy_images_with_sidecars, find_companions, write_companions
from deepcurl.data.export.file_names import normalize_inner_path
from deepcurl.data.export.json_files import KEY_COLUMN, VALUE_COLUMN, JsonFile, JsonLinesFile
from deepcurl.data.export.output_tree import OutputTree, normalize_source_path
from deepcurl.data.export.plan import ExportPlan, ExportResult
from deepcurl.data.export.table_edits import (
    BoundTable,
    remove_rows,
    update_file_references,
    update_image_paths,
    update_labels,
)
from deepcurl.data.export.tables import ColumnPath, EditableFile, Table
from deepcurl.data.export.text_files import TextTable
from deepcurl.data.export.workbooks import WorkbookFile, get_xlsx_path
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.data.tables.labels import compute_label_key
from deepcurl.data.tables.manifests import ManifestTable
from deepcurl.data.tables.table_file import WORKBOOK_SUFFIXES


def write_label_files(plan: ExportPlan, source_files: SourceFiles, output_directory: Path) -> ExportResult:
    """Write each label file in its own format, and copy its images. Of several files, an emptied one is omitted."""
    manifest = source_files.manifest
    assert manifest
    image_sources = {row: normalize_source_path(source_files.root, path) for row, path in enumerate(manifest.paths)}
    tree = OutputTree(source_files.root, output_directory, image_sources)
    is_one_hot, start = bool(manifest.classes), 0
    files: dict[str, EditableFile] = {}
    bound_tables: dict[str, BoundTable] = {}
    for manifest_table in manifest.tables:  # several can share a file, one for each split
        source_path = normalize_source_path(source_files.root, str(manifest_table.table_file.path.absolute()))
        if source_path not in files:
            files[source_path] = _open_label_file(manifest_table, is_one_hot)
            bound_tables[source_path] = _bind_table(files[source_path], manifest_table, source_path, is_one_hot)
            tree.reserve_file(
                source_path, get_xlsx_path(normalize_inner_path(source_path) or posixpath.basename(source_path))
            )
        table = bound_tables[source_path].table
        indices = table.locate_rows(manifest_table.table_file.line_numbers)
        table.example_rows |= {indices[file_row]: row for row, file_row in enumerate(manifest_table.file_rows, start)}
        for repeated_row, first_row in manifest_table.repeated_rows.items():
            if indices[first_row] in table.example_rows:
                table.example_rows[indices[repeated_row]] = table.example_rows[indices[first_row]]
        start += len(manifest_table.file_rows)

    companions = find_companions(plan, tree)
    copy_images_with_sidecars(plan, tree, companions, _build_image_paths(plan, tree, list(bound_tables)))
    groups: dict[tuple[Any, ...], list[BoundTable]] = defaultdict(list)
    for bound_table in bound_tables.values():
        groups[bound_table.label_column, *bound_table.table.columns].append(bound_table)
    for group in groups.values():
        update_labels(group, plan, class_columns=manifest.classes or ())
    companion_writer = CompanionWriter(plan, tree, image_sources, companions.other_images)
    for source_path, bound_table in bound_tables.items():
        remove_rows(bound_table.table, plan)
        update_image_paths(bound_table, tree)
        update_file_references(bound_table, tree)
        if isinstance(file := files[source_path], WorkbookFile):
            for worksheet in file.tables:
                if worksheet is not bound_table.table:
                    companion_writer.edit_table(worksheet, source_path)
            plan.remarks.extend(file.list_remarks())
        if len(bound_table.table.removed_rows) < len(bound_table.table.example_rows) or len(bound_tables) == 1:
            file.write_file(tree.create_file(source_path))
    write_companions(plan, tree, companions)
    return tree.build_result(tree.output_paths[next(iter(bound_tables))] if len(bound_tables) == 1 else "")


def _open_label_file(manifest_table: ManifestTable, is_one_hot: bool) -> EditableFile:
    path = manifest_table.table_file.path
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return WorkbookFile(path)
    if path.suffix.lower() == ".json":
        return JsonFile(path, None if is_one_hot else manifest_table.label_columns[0])
    return JsonLinesFile(path) if path.suffix.lower() == ".jsonl" else TextTable(manifest_table.table_file)


def _bind_table(file: EditableFile, manifest_table: ManifestTable, source_path: str, is_one_hot: bool) -> BoundTable:
    """Return the table of `file` that `manifest_table` was read from, with its path and label columns."""
    table_file = manifest_table.table_file
    table: Table = file.select_worksheet(table_file) if isinstance(file, WorkbookFile) else file.tables[0]
    if isinstance(file, JsonFile) and isinstance(file.document, dict):
        return BoundTable(table, source_path, (KEY_COLUMN,), (VALUE_COLUMN,), manifest_table.base_directory)

    def find_column(column_name: str) -> ColumnPath:
        if not table_file.has_header:
            return table.columns[table_file.header.index(column_name)]
        return next(column for column in table.columns if str(column[0]).strip() == column_name)

    label_column = None if is_one_hot else find_column(manifest_table.label_columns[0])
    return BoundTable(
        table, source_path, find_column(manifest_table.path_column), label_column, manifest_table.base_directory
    )


def _build_image_paths(plan: ExportPlan, tree: OutputTree, table_paths: list[str]) -> dict[int, str]:
    """Return the preferred path of each exported image, which is normally its source path.

    If all images are in class directories, a relabeled one moves, so that its directory agrees with the label file.
    """
    paths, labels = tree.list_default_image_paths(plan.labels), plan.source.labels
    source_paths = {row: PurePosixPath(tree.image_sources[row]) for row in plan.source.get_labeled_rows().tolist()}
    table_directories = {PurePosixPath(path).parent for path in table_paths}
    if plan.new_labels and all(
        not path.is_absolute()
        and path.parent not in table_directories
        and compute_label_key(path.parent.name) == compute_label_key(labels[row])
        for row, path in source_paths.items()
    ):
        directories = map_class_directories(plan, {row: path.parent.name for row, path in source_paths.items()})
        for row, label in plan.new_labels.items():
            paths[row] = str(source_paths[row].parent.with_name(directories[label]) / source_paths[row].name)
    return paths
