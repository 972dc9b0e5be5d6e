"""Detect the format of a source path, and find the files that make it up. No image is decoded."""

import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from deepcurl.config.schema import EMBEDDINGS, PROBABILITIES
from deepcurl.data.sources import label_files, shard_discovery
from deepcurl.data.sources.description import format_truncated_list
from deepcurl.data.sources.directory_layout import (
    LABELS_FROM_DIRECTORIES,
    DirectoryLayout,
    find_layout,
    group_by_top_directory,
)
from deepcurl.data.sources.directory_tree import DirectoryTree, scan_directory
from deepcurl.data.sources.label_search import LabelSearch
from deepcurl.data.sources.named_splits import (
    LEGACY_ROWS,
    SourceRole,
    SplitRequest,
    find_splits_in_paths,
    infer_split_type,
)
from deepcurl.data.sources.source_files import SourceFiles, merge_splits
from deepcurl.data.sources.split_lists import add_splits
from deepcurl.data.tables.columns import build_ambiguity_error
from deepcurl.data.tables.manifests import Manifest, read_manifest
from deepcurl.data.tables.table_file import TABLE_SUFFIXES, MissingColumnsError
from deepcurl.errors import DeepCurlError

MAX_PREVIEW_COUNT = 3
"""The number of images beside tar shards that count as previews, as in a dataset card, and not as the dataset."""


def find_source_files(
    source: str,
    role: SourceRole = "data",
    labels_from: str | None = None,
    label_column: str | None = None,
    split: str | None = None,
    *,
    requires_labels: bool = True,
) -> SourceFiles:
    """Return the files of `source`: a directory, a file, or a glob or brace range of shards.

    `labels_from`, `label_column` and `split` are the settings of those names. Without `split`, `role` selects the
    training split ("data") or the test split ("test"). Raise DeepCurlError if `source` is missing or ambiguous.
    Without `requires_labels`, or with a label file, a `source` that is a manifest may lack a label column.
    """
    path, request = Path(source).expanduser(), SplitRequest(role, split)
    command_arguments: list[object] = [path]
    if labels_from:
        command_arguments += ["--labels-from", labels_from]
    if label_column:
        command_arguments += ["--label-column", label_column]
    label_file = None
    if labels_from and labels_from != LABELS_FROM_DIRECTORIES and not path.is_dir():
        label_file = Path(labels_from).expanduser().absolute()
    try:
        if path.is_dir():
            files = _find_in_directory(path, scan_directory(path), request, labels_from, label_column)
        elif path.exists():
            files = _classify_file(path, label_column, requires_labels and not label_file)
        else:
            files = shard_discovery.match_shards(source, path)
    except OSError as error:
        raise DeepCurlError(f"cannot read {error.filename}: {error.strerror}") from None
    if labels_from != LABELS_FROM_DIRECTORIES:
        files = _add_path_splits(files)
    files = replace(files, label_file=label_file)
    return replace(files, label_column=label_column, request=request, command_arguments=command_arguments)


def get_test_labels_from(labels_from: str | None) -> str | None:
    """Return the `labels_from` of a study's test set. A label file applies to the data only."""
    return LABELS_FROM_DIRECTORIES if labels_from == LABELS_FROM_DIRECTORIES else None


def list_precomputed_arrays(source: str) -> list[str]:
    """Return which of `embeddings` and `probabilities` `source` has, if it is an .npz without `images`."""
    if not source.lower().endswith(".npz"):
        return []
    try:
        with zipfile.ZipFile(Path(source).expanduser()) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
    except OSError, zipfile.BadZipFile:  # the .npz reader reports the error
        return []
    return [] if "images" in keys else [key for key in (EMBEDDINGS, PROBABILITIES) if key in keys]


def _classify_file(path: Path, label_column: str | None, requires_labels: bool) -> SourceFiles:
    """Return the source that is the file `path`. Its name selects the format."""
    directory = path.parent
    if shard_discovery.IDX_IMAGES.search(path.name):
        return SourceFiles("idx", directory, shard_discovery.find_idx_pair(path))
    if shard_format := shard_discovery.get_shard_format(path.name):
        return SourceFiles(shard_format, directory, [path.name])
    if path.suffix.lower() in TABLE_SUFFIXES:
        read = partial(read_manifest, path, directory, lambda: scan_directory(directory).images, label_column, [path])
        try:
            manifest = read()
        except MissingColumnsError:
            if requires_labels:
                raise
            manifest = read(requires_labels=False)
        return SourceFiles("manifest", directory, [path.name], manifest=manifest)
    return SourceFiles("npz" if path.suffix.lower() == ".npz" else "other", directory, [path.name])


def _add_path_splits(files: SourceFiles) -> SourceFiles:
    """Add the splits that only the image paths name, such as `train/1.png` in a manifest or `cat/train/1.png`."""
    if files.split or files.split_files:
        return files
    if manifest := files.manifest:
        if manifest.splits or infer_split_type(Path(files.file_names[0]).stem):
            return files
        return replace(files, manifest=replace(manifest, splits=find_splits_in_paths(manifest.paths, manifest.labels)))
    if files.format != "class_directories":
        return files
    parts = [name.removeprefix(files.class_root).partition("/") for name in files.file_names]
    splits = find_splits_in_paths([path for _, _, path in parts], [label for label, _, _ in parts])
    if not splits:
        return files
    split_files = {name: [files.file_names[row] for row in rows] for name, rows in splits.rows.items()}
    return replace(files, split_files=split_files)


def _find_in_directory(
    root: Path, tree: DirectoryTree, request: SplitRequest, labels_from: str | None, label_column: str | None
) -> SourceFiles:
    """Return the requested split of the directory `root`. For `split: all`, merge the labeled splits."""
    files = _find_split(root, tree, request, labels_from, label_column)
    if not (request.selects_all_files and files.split and files.other_splits):
        return files
    labeled_splits, unlabeled_splits = {files.split: files}, dict(files.other_splits)
    for name in files.other_splits:
        with suppress(MissingColumnsError):
            other = _find_split(root, tree, replace(request, name=name), labels_from, label_column)
            if other.split == name and other.format == files.format and _has_labels(other):
                labeled_splits[name] = other
                del unlabeled_splits[name]
    return merge_splits(labeled_splits, unlabeled_splits) if len(labeled_splits) > 1 else files


def _has_labels(files: SourceFiles) -> bool:
    return any(files.manifest.labels) if files.manifest else True


def _find_split(
    root: Path, tree: DirectoryTree, request: SplitRequest, labels_from: str | None, label_column: str | None
) -> SourceFiles:
    """Return one split. The precedence is `labels_from`, shards, a detected label file, and class directories."""
    if labels_from:
        layout = DirectoryLayout(classes=list(group_by_top_directory(tree.images)))
        if labels_from == LABELS_FROM_DIRECTORIES:
            files = _build_directory_files(root, tree, layout)
            return add_splits(files, LabelSearch(root, tree, layout, request), strict=False)
        path = Path(labels_from).expanduser().absolute()
        manifest = read_manifest(path, root, lambda: tree.images, label_column, [root, "--labels-from", path])
        files = _build_manifest_files(root, tree, DirectoryLayout(), [str(path)], manifest)
        return add_splits(files, LabelSearch(root, tree, layout, request, label_column), strict=False)
    if shards := _find_shards(root, tree, request):
        return shards
    layout = find_layout(tree.images, request)
    search = LabelSearch(root, tree, layout, request, label_column)
    try:
        if label_table := search.find_label_table():
            files = _build_manifest_files(root, tree, layout, *label_table)
        else:
            files = _find_class_directories(search)
    except DeepCurlError:
        if request.name != LEGACY_ROWS or len(layout.classes) < 2:
            raise
        files = _build_directory_files(root, tree, layout)  # a legacy study ignored unusable label files
    return add_splits(files, search, strict=not request.selects_all_rows)


def _find_shards(root: Path, tree: DirectoryTree, request: SplitRequest) -> SourceFiles | None:
    """Return IDX pairs, Parquet shards or tar shards. A tar file beside extracted images is their download archive."""
    if len(group_by_top_directory(tree.images)) > 1:
        return None
    files = shard_discovery.find_idx_pairs(root, tree.other_files)
    files = files or shard_discovery.find_shards(root, tree.other_files, "parquet", request)
    is_extracted = len(tree.images) > MAX_PREVIEW_COUNT or any(Path(name).suffix == ".csv" for name in tree.other_files)
    if files or (tree.images and is_extracted):
        return files
    return shard_discovery.find_shards(root, tree.other_files, "webdataset", request)


def _find_class_directories(search: LabelSearch) -> SourceFiles:
    """Return the images in class directories. Raise DeepCurlError if the directories do not look like classes."""
    root, layout = search.root, search.layout
    if layout.ambiguous_splits:
        commands: list[list[object]] = [[root / name] for name in layout.ambiguous_splits[:5]]
        commands.append([root / layout.class_root, "--labels-from", LABELS_FROM_DIRECTORIES])
        raise build_ambiguity_error(
            f"it is ambiguous which directories of {root} are splits, and which to read", commands
        )
    data_files = [name for name in search.tree.other_files if Path(name).suffix.lower() in label_files.DATA_SUFFIXES]
    detail = f"; no labels could be read from {format_truncated_list(data_files)}" if data_files else ""
    if layout.split and not layout.classes:
        raise MissingColumnsError(
            f"the split {root / layout.split} has neither class directories nor a label file{detail}: name a label "
            f"file with --labels-from, or add `--labels-from {LABELS_FROM_DIRECTORIES}` if {layout.split!r} is a class"
        )
    if label_files.has_mask_directory(layout) or (layout.classes and data_files and not search.has_classes):
        raise DeepCurlError(
            f"the directories {format_truncated_list(layout.classes)} in {root} do not look like classes{detail}: "
            f"name a label file with --labels-from, or add `--labels-from {LABELS_FROM_DIRECTORIES}` if they are"
        )
    if not layout.classes and (data_files or not layout.class_root):
        raise DeepCurlError(
            f"{root} has no images in class directories{detail}: put the images of each class in a subdirectory, "
            "or name a label file with --labels-from"
        )
    return _build_directory_files(root, search.tree, layout if layout.classes else DirectoryLayout())


def _build_directory_files(root: Path, tree: DirectoryTree, layout: DirectoryLayout) -> SourceFiles:
    """Return the images below `layout.class_root`. Other files in a class, and broken links, are listed as skipped."""
    class_root = layout.class_root
    skipped_files = {
        name: reason
        for name, reason in (tree.other_files | dict.fromkeys(tree.hidden_files, "a hidden file")).items()
        if name.startswith(class_root) and ("/" in name.removeprefix(class_root) or reason.startswith("a broken link"))
    }
    images = [name for name in tree.images if name.startswith(class_root)]
    return SourceFiles(
        "class_directories",
        root,
        images,
        class_root,
        split=layout.split,
        unread_paths=layout.unread_paths,
        skipped_files=skipped_files,
    )


def _build_manifest_files(
    root: Path, tree: DirectoryTree, layout: DirectoryLayout, file_names: list[str], manifest: Manifest
) -> SourceFiles:
    """Return the source of `manifest`, read from `file_names`. Images of its split that have no row are skipped."""
    class_root, listed_paths = layout.class_root, set(manifest.paths)
    listed_directories = set(group_by_top_directory(path.removeprefix(class_root) for path in listed_paths))
    unread_paths = [
        name for name in layout.unread_paths if not any(path.startswith(f"{name}/") for path in listed_paths)
    ]
    unread_paths += [
        name for name in layout.ambiguous_splits if name.removeprefix(class_root) not in listed_directories
    ]
    has_mask_rows = any(map(label_files.is_mask_path, listed_paths))
    unlisted_images = [
        name
        for name in tree.images
        if name not in listed_paths
        and (has_mask_rows or not label_files.is_mask_path(name))
        and name.startswith(class_root)
        and (not layout.ambiguous_splits or name.removeprefix(class_root).partition("/")[0] in listed_directories)
    ]
    skipped_files = dict.fromkeys(unlisted_images, f"no row in {Path(file_names[0]).name}")
    return SourceFiles(
        "manifest",
        root,
        file_names,
        manifest=manifest,
        split=layout.split,
        unread_paths=unread_paths,
        skipped_files=skipped_files,
    )
