"""The input and the output of every format's writer. Rows are indices into the `DatasetSource`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from deepcurl.data.export.label_columns import Relabeling
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.named_splits import infer_path_split_type
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.data.tables.labels import compute_label_key


@dataclass(frozen=True)
class ExportPlan:
    """Which rows of `source` are exported, and with which labels. A row that is not in `labels` is removed."""

    source_files: SourceFiles | None  # None for data that was not read from files
    source: DatasetSource
    raw_labels: Sequence[Any]  # the label of each row as stored, before the spellings of a class were merged
    labels: dict[int, Any]  # the output label of each exported row, in ascending row order
    source_path: Path | None = None  # as the user passed it; for a DataFrame, the base of its relative paths
    frame_path: Path | None = None  # the Parquet file that `store_frame` wrote for a DataFrame
    all_splits: bool = False  # whether to export the unscored splits that have their own files
    evaluation_only_rows: frozenset[int] = frozenset()  # removed from the scored split, but kept in another
    remarks: list[str] = field(default_factory=list)  # lines that the writers add to the export's summary

    @cached_property
    def new_labels(self) -> dict[int, Any]:
        """The entries of `labels` that differ from `raw_labels`: relabeled or respelled rows."""
        return {row: label for row, label in self.labels.items() if label != self.raw_labels[row]}

    @cached_property
    def added_classes(self) -> list[Any]:
        """The classes that a relabel introduces, in order of first use."""
        source_classes = {*self.source.list_classes(), *self.source.labels}
        return [label for label in dict.fromkeys(self.new_labels.values()) if label not in source_classes]

    def is_scored_split_name(self, name: str) -> bool:
        """Return whether a list file or index array called `name` holds a split that was scored."""
        scored_split_types = set(map(infer_path_split_type, self.source.selected_splits or ())) - {None}
        return infer_path_split_type(name) in scored_split_types

    def build_relabeling(self, rows: Iterable[int | None]) -> Relabeling:
        """Return the label changes of a table. `rows` has the source row of each table row, or None if it has none."""
        rows = list(rows)
        return Relabeling(
            [None if row is None else self._get_stored_class(row) for row in rows],
            {index: self.new_labels[row] for index, row in enumerate(rows) if row in self.new_labels},
            [*self.source.list_classes(), *self.added_classes],
            self.remarks,
        )

    def _get_stored_class(self, row: int) -> Any:
        """Return the class of `row`, or None if `labels_from` gave it another than the source stores."""
        label, raw_label = self.source.labels[row], self.raw_labels[row]
        return label if label == raw_label or compute_label_key(label) == compute_label_key(raw_label) else None


@dataclass
class ExportResult:
    """The files that a writer produced. Output paths are relative to the output directory."""

    entry_path: str = ""  # the file or subdirectory that a loader opens, or "" for the output directory
    image_paths: dict[int, str] = field(default_factory=dict)  # the output path of each row whose image is a file
    moved_rows: set[int] = field(default_factory=set)  # the rows whose output path differs from their source path
    handled_files: set[str] = field(default_factory=set)  # source paths: exported, or removed with their images
