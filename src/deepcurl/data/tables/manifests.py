"""Read a manifest: a table file that lists image paths with their labels, groups and splits. Standard library only."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from deepcurl.data.sources.directory_tree import IMAGE_SUFFIXES
from deepcurl.data.sources.label_files import METADATA_DIRECTORY, is_mask_path
from deepcurl.data.sources.named_splits import UNASSIGNED, RowSplits, infer_path_split_type, infer_split_type
from deepcurl.data.tables import columns
from deepcurl.data.tables.annotator_rows import (
    ANNOTATOR_COLUMNS,
    RowAnnotations,
    collect_annotations,
    find_majority_label,
)
from deepcurl.data.tables.headerless_lists import read_headerless_list
from deepcurl.data.tables.image_lookup import ImageLookup, parse_server_path
from deepcurl.data.tables.manifest_labels import ManifestLabels, read_labels
from deepcurl.data.tables.split_columns import find_split_columns
from deepcurl.data.tables.table_file import (
    MissingColumnsError,
    TableFile,
    match_column_names,
    normalize_path,
    read_table_file,
)
from deepcurl.errors import DeepCurlError

PATH_SAMPLE_SIZE = 100
"""The number of rows that are checked to decide whether a manifest's paths exist as written."""


@dataclass(frozen=True)
class ManifestTable:
    """One file of a manifest. The manifest's rows are the `file_rows` of its tables, in order."""

    table_file: TableFile
    path_column: str
    label_columns: list[str]
    file_rows: Sequence[int]  # indices into `table_file.rows`
    base_directory: str = ""  # what the path cells are relative to, below the root, with a trailing slash
    repeated_rows: dict[int, int] = field(default_factory=dict)  # from a duplicate row to its first occurrence


@dataclass(frozen=True)
class Manifest:
    """The rows of one or more manifest files. `paths`, `labels` and `groups` have one element for each row."""

    paths: list[str]  # unique within a split
    labels: list[str]  # "" for an unlabeled row
    groups: list[str]  # "" for a row without a group
    label_origin: str  # the label columns, described for messages
    classes: list[str] | None = None  # the class order of one-hot columns
    is_guessed: bool = False  # whether the label column was identified by its values alone
    splits: RowSplits | None = None
    tables: Sequence[ManifestTable] = ()
    annotations: list[RowAnnotations] | None = None  # of each row, if there is an annotator column

    def take_rows(self, rows: Sequence[int]) -> Manifest:
        """Return a manifest of the ascending `rows`."""
        paths, labels, groups = ([cells[row] for row in rows] for cells in (self.paths, self.labels, self.groups))
        tables, start, selected_rows = [], 0, set(rows)
        for table in self.tables:
            file_rows = [file_row for row, file_row in enumerate(table.file_rows, start) if row in selected_rows]
            tables.append(replace(table, file_rows=file_rows))
            start += len(table.file_rows)
        splits = self.splits
        if splits:
            names = splits.get_row_names(len(self.paths))
            splits = replace(RowSplits.from_names((names[row] for row in rows), splits.origin), error=splits.error)
        annotations = self.annotations and [self.annotations[row] for row in rows]
        return replace(
            self, paths=paths, labels=labels, groups=groups, splits=splits, tables=tables, annotations=annotations
        )


def prefix_paths(manifest: Manifest, prefix: str) -> Manifest:
    """Return `manifest` with the directory `prefix`, which ends in a slash or is empty, before each relative path."""
    paths = [path if path[0] == "/" else prefix + path for path in manifest.paths]
    return replace(manifest, paths=paths, tables=[replace(table, base_directory=prefix) for table in manifest.tables])


def concatenate_manifests(parts: Sequence[Manifest]) -> Manifest:
    """Return the rows of `parts` as one manifest. If only some parts have splits, the other rows are unassigned."""
    splits = next((part.splits for part in parts if part.splits), None)
    if splits and len(parts) > 1:
        names = (
            part.splits.get_row_names(len(part.paths)) if part.splits else [UNASSIGNED] * len(part.paths)
            for part in parts
        )
        splits = replace(RowSplits.from_names(chain.from_iterable(names), splits.origin), error=splits.error)
    annotations = [row for part in parts for row in part.annotations or [{}] * len(part.paths)]
    return replace(
        parts[0],
        paths=[path for part in parts for path in part.paths],
        labels=[label for part in parts for label in part.labels],
        groups=[group for part in parts for group in part.groups],
        classes=parts[0].classes and list(dict.fromkeys(name for part in parts for name in part.classes or [])),
        splits=splits,
        tables=[table for part in parts for table in part.tables],
        annotations=annotations if any(annotations) else None,
    )


def read_manifest(
    path: Path,
    directory: Path,
    list_images: Callable[[], list[str]],
    label_column: str | None,
    command_arguments: Sequence[object],
    *,
    requires_labels: bool = True,
) -> Manifest:
    """Read the manifest `path`, whose image paths are relative to `directory`.

    If most paths do not exist as written, they are resolved against `list_images()`. Commands that an error suggests
    extend `command_arguments`. Without `requires_labels`, the labels are left empty and paths may repeat.
    """
    lookup = ImageLookup(directory, list_images)
    table, path_column = _read_table(path, label_column, lookup)
    group_column, other_columns = table.find_column(["group"]), table.list_other_columns(path_column)
    if requires_labels:
        labels = read_labels(table, other_columns, label_column, command_arguments)
    else:
        labels = ManifestLabels([""] * len(table.rows), columns.find_standard_label_columns(other_columns)[:1], "")
    split_candidates = [
        name for name in other_columns if table.header.count(name) == 1 and name not in labels.column_names
    ]
    _, splits = find_split_columns(split_candidates, lambda name: [row[table.header.index(name)] for row in table.rows])
    cells = table.get_column(path_column)
    if "" in cells:
        raise table.build_row_error(cells.index(""), "the path is empty")
    paths = [normalize_path(cell) for cell in cells]
    split_names = splits.get_row_names(len(paths)) if splits else [""] * len(paths)
    sampled_paths = paths[:: len(paths) // PATH_SAMPLE_SIZE + 1]
    if sum(map(lookup.is_file, sampled_paths)) <= len(sampled_paths) / 2:
        paths = _locate_images(table, paths, split_names, lookup)
    keys = list(zip(paths, split_names, strict=True))
    annotations, repeated_rows = None, {}
    annotator_columns = match_column_names(split_candidates, ANNOTATOR_COLUMNS)
    if requires_labels and annotator_columns and any(table.get_column(annotator_columns[0])):
        annotations = _read_annotations(table, path_column, annotator_columns[0], keys, labels.labels)
        labels, repeated_rows = _take_majority(labels, annotations), _find_repeated_rows(keys)
    elif table.find_column(["annotation_id"]):  # Label Studio has a row for each annotation
        repeated_rows = _find_repeated_rows(list(zip(paths, labels.labels, strict=True)))
    if requires_labels:
        table.validate_unique(
            path_column,
            [row if row in repeated_rows else key for row, key in enumerate(keys)],
            ": DeepCurl takes one row and one label per image, unless a column 'annotator' names who gave each label",
        )
    groups = table.get_column(group_column) if group_column else [""] * len(paths)
    for row, first_row in repeated_rows.items():
        groups[first_row] = groups[first_row] or groups[row]
    rows = range(len(paths))
    tables = [ManifestTable(table, path_column, labels.column_names, rows, repeated_rows=repeated_rows)]
    manifest = Manifest(
        paths, labels.labels, groups, labels.origin, labels.classes, labels.is_guessed, splits, tables, annotations
    )
    return manifest.take_rows([row for row in rows if row not in repeated_rows]) if repeated_rows else manifest


def _read_annotations(
    table: TableFile, path_column: str, annotator_column: str, keys: Sequence[Hashable], labels: list[str]
) -> list[RowAnnotations]:
    """Return all annotations of each row's image, which `keys` identifies. An image's only row needs no annotator."""
    row_counts = Counter(keys)
    cells = zip(keys, table.get_column(annotator_column), labels, strict=True)
    labels = [label if annotator or row_counts[key] > 1 else "" for key, annotator, label in cells]
    annotations = collect_annotations(table, path_column, annotator_column, keys, labels)
    return [annotations.get(key, {}) for key in keys]


def _take_majority(labels: ManifestLabels, annotations: list[RowAnnotations]) -> ManifestLabels:
    """Return `labels` with the majority of each row's `annotations`, if it has any."""
    rows = zip(labels.labels, annotations, strict=True)
    majority = [find_majority_label(row_annotations) if row_annotations else label for label, row_annotations in rows]
    has_overlap = any(len(row_annotations) > 1 for row_annotations in annotations)
    origin = f"the annotators' majority in {labels.origin}" if has_overlap else labels.origin
    return labels._replace(labels=majority, origin=origin)


def _find_repeated_rows(keys: Sequence[Hashable]) -> dict[int, int]:
    """Map each row whose key occurs earlier to the first row with that key."""
    first_rows: dict[Hashable, int] = {}
    rows = {row: first_rows.setdefault(key, row) for row, key in enumerate(keys)}
    return {row: first_row for row, first_row in rows.items() if row != first_row}


def find_path_column(table: TableFile) -> str | None:
    """Return the column of `table` that names the images."""
    path_column = table.find_column(columns.PATH_COLUMNS)
    if table.find_column(["annotation_id"]) and path_column in (None, "id"):  # Label Studio's `id` is the task id
        first_row = dict(zip(table.header, table.rows[0], strict=False))
        names = (name for name, cell in first_row.items() if IMAGE_SUFFIXES.search(parse_server_path(cell) or cell))
        return next(names, path_column)
    return path_column


def _read_table(path: Path, label_column: str | None, lookup: ImageLookup) -> tuple[TableFile, str]:
    """Return the table in `path`, with or without a header, and the name of its path column."""
    predicates = [lookup.is_file, lookup.has_match]
    try:
        table = _read_table_with_header(path, label_column)
    except MissingColumnsError as error:
        if path.suffix.lower() == ".json":
            table = _read_label_studio_json(path)
        elif path.suffix.lower() == ".jsonl":
            raise
        elif headerless := read_headerless_list(path, predicates):
            return headerless
        else:
            raise MissingColumnsError(f"{error}, or rows that name images in {lookup.directory}") from None
    if any(map(IMAGE_SUFFIXES.search, table.header)):  # a data row with the label `image` or `name`, not a header
        return read_headerless_list(path, predicates) or (table, table.header[0])
    if (path_column := find_path_column(table)) is None:
        raise MissingColumnsError(f"{path} has no field that names an image file; it has {table.header}")
    return table, path_column


def _read_table_with_header(path: Path, label_column: str | None) -> TableFile:
    # A title line may contain a word such as `id`, so a header that also names the labels is preferred.
    label_names = [label_column or "label", *columns.LABEL_COLUMNS]
    try:
        return read_table_file(path, {"path": columns.PATH_COLUMNS, "label": label_names})
    except MissingColumnsError:
        return read_table_file(path, {"path": columns.PATH_COLUMNS})


def _read_label_studio_json(path: Path) -> TableFile:
    try:
        return read_table_file(path, {"annotation": ["annotation_id"]})
    except MissingColumnsError:
        raise MissingColumnsError(
            f"{path} is not a Label Studio export, a list of objects with 'path' and 'label', or an object from paths "
            "to labels: save it as one of these, or as a CSV"
        ) from None


def _locate_images(table: TableFile, cells: list[str], split_names: list[str], lookup: ImageLookup) -> list[str]:
    """Return the image path of each cell. A cell without a match is unchanged, and is later reported as missing."""
    directory = lookup.directory
    matches = [lookup.find_matches(cell) for cell in cells]
    matches = [[path for path in paths if not is_mask_path(path)] or paths for paths in matches]
    has_only_masks = all(
        is_mask_path(path) and not is_mask_path(cell)
        for cell, paths in zip(cells, matches, strict=True)
        for path in paths
    )
    if has_only_masks and directory == table.path.parent and METADATA_DIRECTORY.fullmatch(directory.resolve().name):
        command = [directory.resolve().parent, "--labels-from", table.path]
        raise columns.build_ambiguity_error(f"the images of {table.path} are not in {directory}", [command])
    matches = _filter_matches_by_split(matches, split_names, table.path.stem)
    for row, paths in enumerate(matches):
        if len(paths) > 1:
            problem = str(table.build_row_error(row, f"{cells[row]!r} could be {paths[0]} or {paths[1]}"))
            common_path = os.path.commonpath(paths)
            depth = len(common_path.split("/")) if common_path else 0
            if any(path.count("/") == depth for path in paths):
                raise DeepCurlError(f"{problem}: write the full path")
            subdirectories = dict.fromkeys("/".join(path.split("/")[: depth + 1]) for path in paths)
            commands = [[directory / name, "--labels-from", table.path] for name in subdirectories]
            raise columns.build_ambiguity_error(problem, commands)
    return [paths[0] if paths else cell for cell, paths in zip(cells, matches, strict=True)]


def _filter_matches_by_split(matches: list[list[str]], split_names: list[str], file_stem: str) -> list[list[str]]:
    """Restrict each row's `matches` to the directory of its split, since splits often reuse file names.

    A row's split comes from `split_names`, or else from `file_stem`, and is `train` if matches are otherwise ambiguous.
    """
    default_type = infer_split_type(file_stem) or ("train" if any(len(paths) > 1 for paths in matches) else None)
    directories = {path.rpartition("/")[0] for paths in matches for path in paths}
    directory_types = {directory: infer_path_split_type(directory) for directory in directories}
    available_types = set(directory_types.values()) - {None}
    split_types = {
        name: split_type if (split_type := infer_split_type(name)) in available_types else default_type
        for name in set(split_names)
    }
    filtered_matches = []
    for paths, name in zip(matches, split_names, strict=True):
        if split_types[name] in available_types:
            split_paths = [path for path in paths if directory_types[path.rpartition("/")[0]] == split_types[name]]
            filtered_matches.append(split_paths or (paths if name else []))
        else:
            filtered_matches.append(paths)
    return filtered_matches
