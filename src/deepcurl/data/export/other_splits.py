"""Determine which unscored splits an export includes."""

from dataclasses import replace

from deepcurl.data.export.plan import ExportPlan
from deepcurl.data.sources.dataset_source import escape_file_name
from deepcurl.data.sources.label_files import is_mask_path
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.errors import DeepCurlError


def add_other_splits(plan: ExportPlan) -> ExportPlan:
    """Return `plan` extended by the rows of the unscored splits that are exported, each with its raw label.

    Raise DeepCurlError if a removed row is also in another split by a column or array, which cannot express that.
    """
    if _has_shared_label_file(plan):
        plan = replace(plan, all_splits=True)
    source, omitted_splits = plan.source, list_omitted_splits(plan)
    rows = {
        row
        for name, split_rows in source.get_unselected_splits().items()
        if name not in omitted_splits
        for row in split_rows.tolist()
    }
    evaluation_only_rows = rows.intersection(source.get_selected_rows().tolist()) - plan.labels.keys()
    if evaluation_only_rows and source.splits and source.splits.origin.startswith(("column", "array")):
        raise DeepCurlError(
            f"the example {source.ids[min(evaluation_only_rows)]!r} is in several splits by {source.splits.origin}, "
            "and cannot be removed from only one: assign it to one split, and score again"
        )
    labels = {row: plan.raw_labels[row] for row in rows} | plan.labels
    return replace(plan, labels=dict(sorted(labels.items())), evaluation_only_rows=frozenset(evaluation_only_rows))


def list_omitted_splits(plan: ExportPlan) -> list[str]:
    """Return the splits that only `all_splits` exports: those that have their own files."""
    source_files, source = plan.source_files, plan.source
    if plan.all_splits or not source_files:
        return []
    names = [name for name in source.get_unselected_splits() if name in source_files.split_files]
    return [*names, *map(escape_file_name, get_file_splits(source_files))]


def get_file_splits(source_files: SourceFiles) -> dict[str, SourceFiles]:
    """Return `source_files.other_splits` without directories such as `masks/train`, whose files belong to images."""
    return {name: split for name, split in source_files.other_splits.items() if not is_mask_path(f"{name}/file")}


def _has_shared_label_file(plan: ExportPlan) -> bool:
    """Return whether a label file has rows of splits that directories or list files name.

    It keeps those rows, so the export needs their images and lists too.
    """
    source_files = plan.source_files
    if not (source_files and source_files.manifest):
        return False
    row_counts = {table.table_file.path: len(table.table_file.rows) for table in source_files.manifest.tables}
    has_unread_rows = len(source_files.manifest.paths) < sum(row_counts.values())
    return has_unread_rows or bool(source_files.split_files and plan.source.get_unselected_splits())
