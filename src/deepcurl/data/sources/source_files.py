"""`SourceFiles`: the files that make up a source, before any is read. Standard library only."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from deepcurl.data.sources.named_splits import RowSplits, SplitRequest
from deepcurl.data.tables.manifests import Manifest, concatenate_manifests

SourceFormat = Literal["class_directories", "manifest", "parquet", "npz", "idx", "webdataset", "other"]
"""`other` is an unsupported file."""


@dataclass(frozen=True)
class SourceFiles:
    """The format and files of a source, and the options to read them with. Paths are relative to `root`."""

    format: SourceFormat
    root: Path
    file_names: list[str]  # images, manifests or shards, in reading order; for IDX, alternating images and labels files
    class_root: str = ""  # the parent of the class directories, with a trailing slash
    manifest: Manifest | None = None
    label_column: str | None = None  # the user's setting
    requires_labels: bool = True  # if False, Parquet, WebDataset and .npz may lack labels
    split: str | None = None  # the split that `file_names` belong to, if they were selected among several
    unread_paths: list[str] = field(default_factory=list)  # directories and files that belong to no split
    skipped_files: dict[str, str] = field(default_factory=dict)  # files among the images that are not rows, and why
    request: SplitRequest = field(default_factory=SplitRequest)
    command_arguments: Sequence[object] = ()  # of the `deepcurl score` command that reads the source
    other_splits: dict[str, SourceFiles] = field(default_factory=dict)  # the splits that are not in `file_names`
    split_files: dict[str, list[str]] = field(default_factory=dict)  # by split, its images or shards among those read
    split_lists: dict[str, Manifest] = field(default_factory=dict)  # by path, the files that define `split_files`
    class_roots: Sequence[str] = ()  # the `class_root` of each split, if several splits were merged
    label_file: Path | None = None  # `labels_from` of a source that is not a directory; it overrides stored labels

    @property
    def paths(self) -> list[Path]:
        """`file_names` joined to `root`."""
        return [self.root / name for name in self.file_names]

    def get_class_root(self, image_name: str) -> str:
        """Return the parent, with a trailing slash, of the class directory of `image_name`."""
        return next((root for root in self.class_roots if image_name.startswith(root)), self.class_root)

    def list_files(self) -> list[str]:
        """Return `file_names`, the split lists, and the images that the manifest refers to."""
        return [*self.file_names, *self.split_lists, *(self.manifest.paths if self.manifest else [])]

    def assign_splits(self, row_files: Iterable[str], column_splits: RowSplits | None = None) -> RowSplits | None:
        """Return the splits of the rows, given the file of each row. `column_splits` subdivide the first file split."""
        if not self.split_files:
            return column_splits
        rows_by_file: dict[str, list[int]] = {}
        for row, name in enumerate(row_files):
            rows_by_file.setdefault(name, []).append(row)
        indices = {
            split: [row for name in names for row in rows_by_file.get(name, [])]
            for split, names in self.split_files.items()
        }
        if column_splits and len(column_splits.rows) > 1:
            first_split_rows = set(indices.pop(next(iter(indices))))
            for split, rows in column_splits.rows.items():
                indices[split] = [*indices.get(split, []), *first_split_rows.intersection(rows)]
        origin = " and ".join(self.split_lists) or "the file names"
        return RowSplits.from_indices(indices, sum(map(len, rows_by_file.values())), origin)


def merge_splits(splits: dict[str, SourceFiles], unlabeled_splits: dict[str, SourceFiles]) -> SourceFiles:
    """Return `splits`, which share a format and a root, as one source whose `other_splits` are `unlabeled_splits`."""
    parts = list(splits.values())
    manifests = [part.manifest for part in parts if part.manifest]
    merged = replace(
        parts[0],
        file_names=list(dict.fromkeys(name for part in parts for name in part.file_names)),
        manifest=concatenate_manifests(manifests) if manifests else None,
        split=None,
        other_splits=unlabeled_splits,
        split_files={name: part.manifest.paths if part.manifest else part.file_names for name, part in splits.items()},
        class_roots=[part.class_root for part in parts if part.format == "class_directories"],
    )
    used_files = set(merged.list_files())
    skipped_files = {
        name: reason for part in parts for name, reason in part.skipped_files.items() if name not in used_files
    }
    return replace(merged, skipped_files=skipped_files)
