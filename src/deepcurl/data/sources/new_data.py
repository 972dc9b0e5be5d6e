"""Open the data that a finished study predicts. Its labels are optional, and must be among the study's classes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from deepcurl.config.schema import EMBEDDINGS
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS
from deepcurl.data.sources.dataset_source import DatasetSource, escape_file_name
from deepcurl.data.sources.description import format_truncated_list
from deepcurl.data.sources.directory_layout import LABELS_FROM_DIRECTORIES
from deepcurl.data.sources.directory_tree import DirectoryTree, scan_directory
from deepcurl.data.sources.discovery import find_source_files
from deepcurl.data.sources.in_memory import build_in_memory_source
from deepcurl.data.sources.label_files import is_plausible_label_file
from deepcurl.data.sources.loading import open_source, read_optionally_labeled_files, read_source_files
from deepcurl.data.sources.named_splits import ALL_SPLITS, SplitRequest, infer_split_type
from deepcurl.data.sources.precomputed import attach_arrays
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.data.sources.split_selection import select_split
from deepcurl.data.tables.labels import compute_label_key
from deepcurl.data.tables.manifests import Manifest
from deepcurl.data.tables.matching import build_class_lookup
from deepcurl.data.tables.table_file import TABLE_SUFFIXES, MissingColumnsError
from deepcurl.errors import DeepCurlError

NO_LABEL = -1
UNLABELED_KEYS = ("", "-1")
"""The label keys of an unlabeled row, unless the study has a class of that name."""


def open_new_source(
    location: str, classes: Sequence[Any], labels_from: str | None, label_column: str | None, split: str | None
) -> DatasetSource:
    """Read every row of `location`, or those of `split`. The parameters are those of `open_source`.

    A directory yields all its images. Without a label file, those below a directory in `classes` are labeled.
    """
    if location in BUILT_IN_DATASETS:
        return open_source(location, "data" if split == "train" else "test")
    root = Path(location).expanduser()
    tree = scan_directory(root) if root.is_dir() else DirectoryTree()
    if root.is_dir() and not tree.images and not tree.other_files:
        raise DeepCurlError(f"{location} is an empty directory: there is nothing to predict")
    try:
        files = find_source_files(
            location, "test", labels_from, label_column, split or ALL_SPLITS, requires_labels=False
        )
    except DeepCurlError as error:
        if labels_from or label_column or split or not root.is_dir() or _has_invalid_label_file(root, tree, error):
            raise
        if not tree.images:
            raise DeepCurlError(f"{location} has no images to predict") from None
        files = SourceFiles("class_directories", root, tree.images)
    if files.format == "class_directories":
        source = read_source_files(files if split else SourceFiles("class_directories", root, tree.images))
        if labels_from == LABELS_FROM_DIRECTORIES:
            return source
        return replace(source, labels=_find_directory_labels(source.ids, classes))
    if files.manifest:
        files = replace(files, manifest=_remove_unrelated_labels(files.manifest, classes))
        files = files if split else _add_unlisted_images(files, tree)
    return read_optionally_labeled_files(files)


def _has_invalid_label_file(root: Path, tree: DirectoryTree, error: DeepCurlError) -> bool:
    """Return whether `error` is about a label file of `root`, as opposed to the lack of one."""
    paths = [root / name for name in tree.other_files if Path(name).suffix.lower() in TABLE_SUFFIXES]
    return not isinstance(error, MissingColumnsError) and any(
        is_plausible_label_file(path, tree.images, check_content=True) for path in paths if str(path) in str(error)
    )


def _remove_unrelated_labels(manifest: Manifest, classes: Sequence[Any]) -> Manifest:
    """Clear the labels of `manifest` if their column was guessed and has none of `classes`, such as a camera's name."""
    find_class = build_class_lookup(classes)
    is_unrelated = manifest.is_guessed and all(find_class(label) is None for label in set(manifest.labels))
    return replace(manifest, labels=[""] * len(manifest.labels)) if is_unrelated else manifest


def _add_unlisted_images(files: SourceFiles, tree: DirectoryTree) -> SourceFiles:
    """Append an unlabeled row to the manifest of `files` for each image that it skips."""
    manifest, images = files.manifest, set(tree.images)
    assert manifest
    names = [name for name in files.skipped_files if name in images]
    padding = [""] * len(names)
    manifest = replace(
        manifest, paths=manifest.paths + names, labels=manifest.labels + padding, groups=manifest.groups + padding
    )
    skipped_files = {name: reason for name, reason in files.skipped_files.items() if name not in images}
    return replace(files, manifest=manifest, skipped_files=skipped_files)


def _find_directory_labels(image_names: Sequence[str], classes: Sequence[Any]) -> list[str | None]:
    """Return the label of each of `image_names`: its first directory that is a class or a sibling of one, or None.

    A sibling is an unknown class, unless it is named for a split, as `unlabeled` is, or has class directories itself.
    """
    find_class = cache(build_class_lookup(classes))
    directories = {tuple(name.split("/")[:-1]) for name in image_names}
    class_roots: set[tuple[str, ...]] = set()
    for parts in directories:
        depths = [depth for depth, part in enumerate(parts) if find_class(part) is not None]
        class_roots.update(parts[:depth] for depth in depths[:1])

    def find_label(parts: tuple[str, ...]) -> str | None:
        known = [part for part in parts if find_class(part) is not None]
        siblings = [part for depth, part in enumerate(parts) if parts[:depth] in class_roots]
        return next(iter(known or [part for part in siblings if not infer_split_type(part)]), None)

    label_by_directory = {parts: find_label(parts) for parts in directories}
    return [label_by_directory[tuple(name.split("/")[:-1])] for name in image_names]


def build_new_source(
    images: Any, labels: Any, embeddings: Any, label_column: str | None, split: str | None
) -> DatasetSource:
    """Return a source of `images`, `embeddings` (N, D) or both, which are Python objects as `deepcurl.score` takes."""
    if images is None:
        shape = getattr(embeddings, "shape", None) or [len(embeddings) if hasattr(embeddings, "__len__") else 0]
        if not shape[0]:
            raise DeepCurlError("`embeddings` has no rows: there is nothing to predict")
        return attach_embeddings(
            build_in_memory_source(None, [None] * shape[0] if labels is None else labels), embeddings
        )
    request = SplitRequest("test", split or ALL_SPLITS)
    try:
        source = build_in_memory_source(images, labels, label_column, request)
    except MissingColumnsError:
        source = build_in_memory_source(images, [None] * len(images))
    return attach_embeddings(select_split(source, request, "the data"), embeddings)


def attach_embeddings(source: DatasetSource, embeddings: Any) -> DatasetSource:
    """Return `source` with the validated `embeddings` (N, D), unless those are None."""
    if embeddings is None:
        return source
    if not source.is_ordered:
        raise DeepCurlError("a directory has no row order for `embeddings` to follow: pass a DataFrame with `path`")
    return attach_arrays(source, {EMBEDDINGS: embeddings})


def match_classes(source: DatasetSource, classes: Sequence[Any], source_name: str) -> np.ndarray:
    """Return each row's index (N,) into `classes`, or `NO_LABEL` for an unlabeled or unselected row.

    Raise DeepCurlError for an unknown class. The message names `source_name` and the row.
    """
    find_class, indices = cache(build_class_lookup(classes)), np.full(len(source.ids), NO_LABEL)
    for row in source.get_labeled_rows().tolist():
        label, example_id = source.labels[row], source.ids[row]
        if (index := find_class(str(label))) is not None:
            indices[row] = index
        elif compute_label_key(label) not in UNLABELED_KEYS:
            location = repr(example_id) if isinstance(example_id, str) else f"row {example_id}"
            origin = f" from {source.label_origin}" if source.label_origin else ""
            raise DeepCurlError(
                f"{escape_file_name(source_name)}: {location} has the label {label!r}{origin}, which is not a class of "
                f"the study ({format_truncated_list(list(map(repr, classes)), 10)}): correct it, or pass "
                "`ignore_labels=True` (`--ignore-labels`)"
            )
    return indices
