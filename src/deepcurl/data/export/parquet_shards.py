"""Export Parquet shards, with one output shard per source shard."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from deepcurl.data.export.companions import copy_images_with_sidecars, find_companions, write_companions
from deepcurl.data.export.output_tree import OutputTree, normalize_source_path
from deepcurl.data.export.parquet_files import ParquetTable
from deepcurl.data.export.plan import ExportPlan, ExportResult
from deepcurl.data.export.table_edits import (
    BoundTable,
    remove_rows,
    update_file_references,
    update_image_paths,
    update_labels,
)
from deepcurl.data.sources.readers import parquet
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.data.tables.labels import disambiguate_class_names

EXTERNAL_DIRECTORY = "__images"
"""pyarrow and Hugging Face skip such a directory when they list shards."""


def _read_column(table: ParquetTable, name: str) -> list[Any]:
    return list(table.read_column((name,)))


def write_parquet_shards(plan: ExportPlan, source_files: SourceFiles, output_directory: Path) -> ExportResult:
    """Write each shard that retains a row, and copy the image files that it references by path."""
    tables = [ParquetTable(path) for path in source_files.paths]
    bound_tables = []
    groups: dict[tuple[Any, ...], list[BoundTable]] = defaultdict(list)  # shards with the same label encoding
    image_sources = {}
    label_name, start = "", 0
    for name, table in zip(source_files.file_names, tables, strict=True):
        table.example_rows = {index: start + index for index in range(table.row_count)}
        start += table.row_count
        image_name = parquet.find_image_column(table.path, table.schema)
        if label_name not in table.schema.names:  # like the reader, prefer the previous shard's label column
            label_name = parquet.find_label_column(
                table.path, table.schema, image_name, partial(_read_column, table), source_files.label_column
            )
        path_column = (image_name, "path") if (image_name, "path") in table.columns else (image_name,)
        bound_tables.append(bound_table := BoundTable(table, name, path_column, (label_name,)))
        class_names = disambiguate_class_names(parquet.read_class_names(table.schema, label_name))
        groups[tuple(class_names), label_name, *table.columns].append(bound_table)
        if table.is_path_candidate(path_column):
            rows = np.array(list(table.example_rows.values()))
            for row, image in zip(rows.tolist(), plan.source.load_images(rows), strict=True):
                if isinstance(image, Path):
                    image_sources[row] = normalize_source_path(source_files.root, str(image.absolute()))

    tree = OutputTree(source_files.root, output_directory, image_sources)
    tree.external_directory = EXTERNAL_DIRECTORY
    for name in source_files.file_names:
        tree.reserve_file(name)
    companions = find_companions(plan, tree)
    copy_images_with_sidecars(plan, tree, companions, tree.list_default_image_paths(plan.labels))
    for (class_names, label_name, *_), group in groups.items():
        undeclared_classes = [
            label for label in dict.fromkeys(plan.new_labels.values()) if class_names and label not in class_names
        ]
        update_labels(group, plan, [*class_names, *undeclared_classes])
        if undeclared_classes:
            for bound_table in group:
                assert isinstance(bound_table.table, ParquetTable)
                bound_table.table.append_class_names(label_name, undeclared_classes)
    for bound_table, table in zip(bound_tables, tables, strict=True):
        remove_rows(table, plan)
        if image_sources:
            update_image_paths(bound_table, tree)
        update_file_references(bound_table, tree)
        if len(table.removed_rows) < table.row_count:
            table.write_file(tree.create_file(bound_table.source_path))
    write_companions(plan, tree, companions)
    is_single_file = len(tables) == 1 and not companions.other_split_files
    return tree.build_result(source_files.file_names[0] if is_single_file else "")
