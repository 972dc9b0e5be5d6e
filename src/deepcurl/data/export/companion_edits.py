"""Write a dataset-level file so that it is consistent with the export: edit it, copy it, or raise an error."""

import posixpath
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np

from deepcurl.data.export.change_list import is_changes_file
from deepcurl.data.export.dataset_metadata import update_dataset_metadata
from deepcurl.data.export.json_files import JsonFile, JsonLinesFile
from deepcurl.data.export.label_columns import MISSING, is_history_name
from deepcurl.data.export.npz import ArchiveEditor, list_stored_arrays, rewrite_npz
from deepcurl.data.export.output_tree import OutputTree
from deepcurl.data.export.parquet_files import ParquetTable
from deepcurl.data.export.path_cells import ImageMatcher
from deepcurl.data.export.plan import ExportPlan
from deepcurl.data.export.table_edits import (
    BoundTable,
    remove_rows,
    update_file_references,
    update_image_paths,
    update_labels,
)
from deepcurl.data.export.tables import ColumnPath, EditableFile, Table, get_column_name
from deepcurl.data.export.text_files import iterate_text_tables, read_text_file
from deepcurl.data.export.workbooks import WorkbookFile, get_xlsx_path
from deepcurl.data.tables import columns
from deepcurl.data.tables.table_file import WORKBOOK_SUFFIXES, match_column_names
from deepcurl.errors import DeepCurlError

TEXT_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".list", ".md5", ".sha1", ".sha256")
STRUCTURED_SUFFIXES = (".json", ".jsonl", ".xml", ".yaml", ".yml", ".csv", ".tsv")
OPAQUE_SUFFIXES = (".mat", ".pkl", ".pickle", ".pt", ".pth", ".h5", ".hdf5", ".arrow", ".feather", ".db", ".sqlite")
KEY_COLUMNS = ("key", *(name for name in columns.PATH_COLUMNS if name not in ("id", "name")))
PROBED_CELL_COUNT = 1000
SAMPLED_PATH_COUNT = 20
MAX_UNTYPED_FILE_BYTES = 1 << 26
"""A larger file without a suffix is not searched for image names."""


class CompanionWriter:
    """Writes dataset-level files into `tree`, whose image paths must be assigned already.

    `example_names` maps each row to its name in those files. `other_images` are the source paths of all other images.
    """

    def __init__(
        self, plan: ExportPlan, tree: OutputTree, example_names: Mapping[int, str], other_images: set[str]
    ) -> None:
        self.plan, self.tree, self._example_names, self._other_images = plan, tree, example_names, other_images

    @cached_property
    def _rows_by_name(self) -> dict[str, int]:
        """The inverse of `example_names`. A name with several rows maps to an exported one, if there is one."""
        rows = sorted(self._example_names, key=self.plan.labels.__contains__)
        return {self._example_names[row]: row for row in rows}

    @cached_property
    def _matcher(self) -> ImageMatcher:
        return ImageMatcher(self.tree.root, [*self._rows_by_name, *self._other_images])

    @cached_property
    def _changed_rows(self) -> set[int]:
        """The rows that are removed, relabeled or moved."""
        plan = self.plan
        removed_rows = set(plan.source.get_selected_rows().tolist()) - plan.labels.keys()
        return removed_rows | plan.new_labels.keys() | self.tree.list_moved_rows() | plan.evaluation_only_rows

    def write_file(self, source_path: str) -> None:
        """Write the file `source_path`, edited if it describes examples that change, and otherwise copied."""
        path, tree = self.tree.root / source_path, self.tree
        suffix = path.suffix.lower()
        is_submission = "submission" in path.name.lower()  # its ids are test ids, even if they match training ids
        if is_changes_file(path):
            renamed_path = re.sub(r"changes(?=\.csv$)", "changes_previous", tree.get_default_path(source_path))
            tree.reserve_file(source_path, renamed_path)
        elif (content := update_dataset_metadata(path, self.plan, tree)) is not None:
            tree.create_file(source_path).write_bytes(content)
            return
        elif suffix in (".npy", ".npz"):
            if self._write_arrays(path, source_path):
                return
        elif suffix in OPAQUE_SUFFIXES:
            if self._changed_rows:
                self.plan.remarks.append(f"{source_path} is copied unchanged: update it if it describes examples.")
        elif self._example_names and not is_submission and self._write_tables(path, source_path):
            return
        shutil.copyfile(path, tree.create_file(source_path))

    def _build_error(self, source_path: str, problem: str) -> DeepCurlError:
        return DeepCurlError(
            f"cannot export {self.tree.root / source_path}, which {problem}: move it out of {self.tree.root}"
        )

    def _write_arrays(self, path: Path, source_path: str) -> bool:
        """Write an .npy or .npz that has a row for each example. Return False if it has none, or needs no edit."""
        source, lengths = self.plan.source, set()
        with suppress(ValueError, EOFError, zipfile.BadZipFile):  # an unreadable file is copied
            if path.suffix.lower() == ".npy":
                lengths = set(np.load(path, "r").shape[:1])
            else:
                with zipfile.ZipFile(path) as archive:
                    lengths = {array.shape[0] for array in list_stored_arrays(archive) if array.shape}
        candidates = (list(range(len(source.ids))), source.get_selected_rows().tolist())
        rows = next((rows for rows in candidates if len(rows) in lengths), None)
        if rows is None or (not self._changed_rows and all(row in self.plan.labels for row in rows)):
            return False
        if not source.is_ordered:
            raise self._build_error(source_path, "has a row for each image, although a directory has no row order")
        if path.suffix.lower() == ".npz":
            rewrite_npz(path, self.tree.create_file(source_path), self.plan, rows)
        else:
            editor = ArchiveEditor(path.name, [], self.plan, rows)
            with self.tree.create_file(source_path).open("wb") as file:
                np.save(file, editor.relabel_array(path.stem, np.load(path, "r"))[editor.retained_rows])
        return True

    def _write_tables(self, path: Path, source_path: str) -> bool:
        """Write, or omit, a file that lists examples. Return False if it lists none, or needs no edit."""
        for file in _iterate_table_files(path):
            tables = [table for table in file.tables if self.edit_table(table, source_path)]
            if not tables:
                continue
            if isinstance(file, JsonFile) and not self._is_editable(file):
                break
            if not any(table.is_edited for table in tables):
                return False
            removed_rows = tables[0].removed_rows
            if len(file.tables) == 1 and removed_rows and tables[0].example_rows.keys() <= removed_rows:
                del self.tree.output_paths[source_path]  # such as the list of a split that is not exported
                return True
            if isinstance(file, WorkbookFile):
                self.plan.remarks.extend(file.list_remarks())
                reserved_path = self.tree.output_paths[source_path]
                if (xlsx_path := get_xlsx_path(reserved_path)) != reserved_path:
                    self.tree.output_paths[source_path] = self.tree.allocator.allocate_path(xlsx_path)
            file.write_file(self.tree.create_file(source_path))
            return True
        if path.suffix.lower() in STRUCTURED_SUFFIXES:
            self._validate_references(path, source_path)
        return False

    def _is_editable(self, file: JsonFile) -> bool:
        """Return False if other entries depend on the listed images, as COCO's `annotations` do.

        Raise DeepCurlError if a relabeled image would stay in the list of its earlier class.
        """
        for name, table in file.list_tables.items():
            for row in self.plan.new_labels.keys() & table.example_rows.values():
                if name == str(self.plan.raw_labels[row]):
                    raise self._build_error(table.name, "groups the images by class")
        unmatched_columns = (column for table in file.tables if not table.example_rows for column in table.columns)
        return ("image_id",) not in unmatched_columns

    def _validate_references(self, path: Path, source_path: str) -> None:
        """Raise DeepCurlError if the text of `path` names an example that changes."""
        rows, prefix = sorted(self._changed_rows & self._example_names.keys()), self.tree.removed_prefix
        with suppress(UnicodeDecodeError):
            text = read_text_file(path)[0] if rows or prefix else ""
            words = set(re.findall(r"[^\"'<>/\\,;\t\r\n]+", text))
            for name in (posixpath.basename(self._example_names[row]) for row in rows):
                if name in words:
                    raise self._build_error(source_path, f"refers to {name} in a structure that DeepCurl cannot update")
            image_paths = islice(self.tree.image_paths.values(), SAMPLED_PATH_COUNT if prefix else 0)
            if any(f"{PurePosixPath(prefix).name}/{image_path}" in text for image_path in image_paths):
                raise self._build_error(
                    source_path, f"has paths in {prefix}, a directory that only `--all-splits` keeps"
                )

    def edit_table(self, table: Table, source_path: str) -> bool:
        """Apply the export's changes to `table` if one of its columns names images, and return whether one does."""
        candidates = [self._match_column(table, column, source_path) for column in table.columns]
        if not (matches := max(candidates, key=len, default={})):
            return False
        if min(matches):
            table.set_header_row(min(matches) - 1)
        names = [get_column_name(column) for column in table.columns]
        if len(match_column_names(names, ["id", "action"])) == 2:  # a decisions file is a log, and stays unchanged
            return True
        for index, images in matches.items():
            rows = {self._rows_by_name.get(image) for image in images}
            if len(images) > 1 and rows & self._changed_rows:
                raise self._build_error(
                    source_path, f"has an ambiguous row that matches both {images[0]} and {images[1]}"
                )
            if (row := rows.pop()) is not None and len(images) == 1:
                table.example_rows[index] = row
                if row in self.plan.evaluation_only_rows and self.plan.is_scored_split_name(source_path):
                    table.removed_rows.add(index)
            elif not any(image in self.tree.output_paths or image in self._rows_by_name for image in images):
                table.removed_rows.add(index)
        bound_table = BoundTable(table, source_path, table.columns[candidates.index(matches)])
        remove_rows(table, self.plan)
        has_unique_rows = len(set(table.example_rows.values())) == len(table.example_rows)  # false for a table of votes
        if has_unique_rows and not is_history_name(f"{PurePosixPath(source_path).stem} {getattr(table, 'title', '')}"):
            update_labels([bound_table], self.plan)
        update_image_paths(bound_table, self.tree)
        update_file_references(bound_table, self.tree, self._rows_by_name.keys() | self._other_images)
        return True

    def _match_column(self, table: Table, column: ColumnPath, source_path: str) -> dict[int, list[str]]:
        """Return the candidate images of each table row, or an empty dict if `column` names no images."""
        is_key = bool(match_column_names([get_column_name(column)], KEY_COLUMNS))
        if not (is_key or table.is_path_candidate(column)):
            return {}
        probed_cells = islice(table.read_column(column), PROBED_CELL_COUNT)
        if not any(self._matcher.match_cell(cell, source_path) for cell in probed_cells):
            return {}
        cells = {index: cell for index, cell in enumerate(table.read_column(column)) if cell not in ("", None, MISSING)}
        matches = {
            index: images for index, cell in cells.items() if (images := self._matcher.match_cell(cell, source_path))
        }
        matched_image_count = len({images[0] for images in matches.values()})
        covers_examples = 2 * matched_image_count >= len(self.plan.source.get_labeled_rows())
        if not any(re.search(r"[./\\]", str(cells[index])) for index in matches):
            # A bare stem, especially a number, can be a class id or a count.
            is_unique = len({cells[index] for index in matches}) == len(matches)
            has_numbers = any(str(cells[index]).isdigit() for index in matches)
            is_id = is_key or (is_unique and covers_examples and len(matches) > len(self.plan.source.list_classes()))
            if has_numbers and not is_id:
                return {}
        if 2 * len(matches) < len(cells) - 1 and not covers_examples:
            return {}
        return matches


def _iterate_table_files(path: Path) -> Iterator[EditableFile]:
    """Yield each way to read `path` as tables. A file that cannot be parsed has none."""
    suffix = path.suffix.lower()
    with suppress(ValueError, RecursionError, DeepCurlError):
        if suffix in WORKBOOK_SUFFIXES:
            yield WorkbookFile(path)
        elif suffix == ".parquet":
            yield ParquetTable(path)
        elif suffix in (".json", ".jsonl"):
            yield JsonFile(path) if suffix == ".json" else JsonLinesFile(path)
        elif suffix in TEXT_TABLE_SUFFIXES or (not suffix and path.stat().st_size < MAX_UNTYPED_FILE_BYTES):
            yield from iterate_text_tables(path)
