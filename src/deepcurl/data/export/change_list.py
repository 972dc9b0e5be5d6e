"""`changes.csv`: how an export differs from its source."""

import codecs
import csv
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from deepcurl.data.export.file_names import PathAllocator, create_empty_file
from deepcurl.data.export.plan import ExportPlan, ExportResult
from deepcurl.data.sources.dataset_source import escape_file_name
from deepcurl.data.tables.formula_guard import add_formula_guard

RELABELED, RESPELLED, MOVED = "relabelled", "respelled", "moved"
"""Documented values of the column `change`."""
CHANGES_FILE_NAME = "changes.csv"


class Change(NamedTuple):
    """A row of the change list. No column has the name of a path or label column, so it is never read as labels."""

    source_id: Any
    change: str
    old_label: Any = None
    new_label: Any = None
    new_path: str | None = None
    reason: str | None = None


def iterate_changes(
    plan: ExportPlan, result: ExportResult, omitted_rows: Mapping[int, tuple[str, str]]
) -> Iterator[Change]:
    """Yield a `Change` for each omitted, relabeled, respelled or moved row of the scored splits, in row order.

    `omitted_rows` maps each row that is not exported to its `change` and `reason`.
    """
    source = plan.source
    moved_rows = result.moved_rows.intersection(source.get_selected_rows().tolist())
    move_reason = "outside the source's directory" if plan.source_files else "the export sorts images by class"
    for row, (example_id, old_label) in enumerate(zip(source.ids, plan.raw_labels, strict=True)):
        new_path = escape_file_name(result.image_paths[row]) if row in result.image_paths else None
        if row in omitted_rows:
            change, reason = omitted_rows[row]
            yield Change(example_id, change, old_label, reason=reason)
        elif row in plan.new_labels and plan.labels[row] != source.labels[row]:
            yield Change(example_id, RELABELED, old_label, plan.labels[row], new_path, "a decision")
        elif row in plan.new_labels:
            yield Change(example_id, RESPELLED, old_label, plan.labels[row], new_path, "another spelling of its class")
        elif row in moved_rows:
            yield Change(example_id, MOVED, old_label, old_label, new_path, move_reason)


def is_changes_file(path: Path) -> bool:
    """Return whether `path` is the change list of an earlier export."""
    if not path.name.endswith(CHANGES_FILE_NAME):
        return False
    with path.open("rb") as file:
        return file.read(100).removeprefix(codecs.BOM_UTF8).startswith(",".join(Change._fields).encode())


def write_changes(changes: Iterable[Change], output_directory: Path, is_hidden: bool = False) -> str:
    """Write the change list under a name that is unused in `output_directory`, and return that name.

    Set `is_hidden` next to shards: their loaders read every visible file, in Hugging Face's case even `_changes.csv`.
    """
    allocator = PathAllocator(entry.name for entry in output_directory.iterdir())
    file_name = allocator.allocate_path(f".{CHANGES_FILE_NAME}" if is_hidden else CHANGES_FILE_NAME)
    with create_empty_file(output_directory, file_name).open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(Change._fields)
        writer.writerows(map(_escape_formula, change) for change in changes)
    return file_name


def _escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet program would evaluate as a formula (CSV injection)."""
    return add_formula_guard(cell) if isinstance(cell, str) else cell
