"""A snapshot of a source's rows, taken when its images are decoded.

Votes, extra scores and the test set are matched against this index, because the source may have changed since.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.tables.annotator_rows import RowAnnotations
from deepcurl.utils.parquet import read_arrays, read_metadata, read_rows, write_table

SPLITS_FILE_NAME = "splits.parquet"
"""A separate file, because the bytes of the index file enter the cache key of trained members."""


def write_annotation_table(path: Path, annotations: Sequence[RowAnnotations]) -> None:
    """Write the `annotations` of each row as `row`, `annotator` and `label`, or remove `path` if there are none."""
    entries = [(row, *entry) for row, labels in enumerate(annotations) for entry in labels.items()]
    if entries:
        write_table(path, dict(zip(("row", "annotator", "label"), zip(*entries, strict=True), strict=True)))
    else:
        path.unlink(missing_ok=True)


def read_annotation_table(path: Path, row_count: int) -> list[RowAnnotations]:
    """Invert `write_annotation_table`."""
    annotations: list[RowAnnotations] = [{} for _ in range(row_count)]
    for entry in read_rows(path) if path.exists() else []:
        annotations[entry["row"]][entry["annotator"]] = entry["label"]
    return annotations


@dataclass(frozen=True)
class SourceIndex:
    """The id, label, group and split of every row of a source, including the rows that are not scored."""

    ids: list[Any]
    labels: list[Any]
    groups: list[str | None]
    classes: list[Any]  # in the source's order if it declares one, else sorted
    ordered: bool  # whether the user defined the row order
    splits: list[str] | None = None  # the split name of each row, if the source has splits

    @classmethod
    def from_source(cls, source: DatasetSource) -> SourceIndex:
        groups = [None if group is None else str(group) for group in source.groups or [None] * len(source.ids)]
        splits = source.splits.get_row_names(len(source.ids)) if source.splits else None
        return cls(list(source.ids), list(source.labels), groups, source.list_classes(), source.is_ordered, splits)

    @classmethod
    def read_parquet(cls, path: Path) -> SourceIndex:
        metadata, columns = read_metadata(path), pq.ParquetFile(path).read().to_pydict()
        splits_path = path.with_name(SPLITS_FILE_NAME)
        splits = read_arrays(splits_path)["split"].tolist() if splits_path.exists() else None
        return cls(columns["id"], columns["label"], columns["group"], metadata["classes"], metadata["ordered"], splits)

    def write_parquet(self, path: Path) -> None:
        """Write the index to `path`, and its splits, if any, to `SPLITS_FILE_NAME` in the same directory."""
        columns = {"id": self.ids, "label": self.labels, "group": self.groups}
        write_table(path, columns, {"classes": self.classes, "ordered": self.ordered})
        splits_path = path.with_name(SPLITS_FILE_NAME)
        splits_path.unlink(missing_ok=True)
        if self.splits:
            write_table(splits_path, {"split": self.splits})
