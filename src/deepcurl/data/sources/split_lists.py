"""Assign images to splits from split directories, list files (`train.txt`) and split tables (`splits.csv`)."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from deepcurl.data.sources.label_files import has_derived_name
from deepcurl.data.sources.label_search import LabelSearch
from deepcurl.data.sources.named_splits import ALL_SPLITS, SplitRequest, infer_split_type, prefer_split_words
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.data.tables.columns import build_ambiguity_error
from deepcurl.data.tables.manifests import Manifest
from deepcurl.data.tables.table_file import MissingColumnsError
from deepcurl.errors import DeepCurlError

SPLIT_TABLE_NAME = re.compile("split|partition|subset", re.IGNORECASE)


def add_splits(files: SourceFiles, search: LabelSearch, *, strict: bool) -> SourceFiles:
    """Return `files` with the splits of its images, and with the other splits in the directory of `search`.

    With `strict`, a malformed list is an error if the training images depend on it. Otherwise it is reported as unread.
    """
    images = set(_list_images(files))
    manifest_stem = _get_manifest_stem(files)
    is_split_manifest = infer_split_type(manifest_stem) is not None
    lists, unreadable_lists = _read_split_lists(files, search, strict)
    split_files: dict[str, list[str]] = {}
    split_lists: dict[str, Manifest] = {}
    other_splits: dict[str, SourceFiles] = {}
    for name, manifest in lists.items():
        if manifest.splits and not is_split_manifest and not (files.manifest and files.manifest.splits):
            split_files = {split: [manifest.paths[row] for row in rows] for split, rows in manifest.splits.rows.items()}
            split_lists = {name: manifest}
            break
        split = PurePosixPath(name).stem
        if not infer_split_type(split):
            continue
        if is_split_manifest or images.isdisjoint(manifest.paths):
            other = SourceFiles("manifest", files.root, [name], manifest=replace(manifest, splits=None), split=split)
            other_splits.setdefault(split, replace(other, requires_labels=False))
        else:
            split_files.setdefault(split, manifest.paths)
            split_lists[name] = manifest
    if files.split and set(map(infer_split_type, split_files)) == {infer_split_type(files.split.rpartition("/")[2])}:
        split_files = {}  # the lists only repeat the name of the split directory
    unused_tables = [name for name in search.unused_manifests if name not in lists]
    files = replace(
        files,
        split=files.split or (manifest_stem if is_split_manifest else None),
        split_files=split_files,
        split_lists=split_lists,
        unread_paths=[*files.unread_paths, *unreadable_lists, *unused_tables],
    )
    return _add_split_directories(files, search.tree.images, other_splits)


def _list_images(files: SourceFiles) -> list[str]:
    return files.manifest.paths if files.manifest else files.file_names


def _get_manifest_stem(files: SourceFiles) -> str:
    """Return the stem of the first manifest file, or "" for class directories."""
    return PurePosixPath(files.file_names[0]).stem if files.manifest else ""


def _list_directories(images: list[str]) -> list[PurePosixPath]:
    return [PurePosixPath(name) for name in {image.rpartition("/")[0] for image in images}]


def _add_split_directories(
    files: SourceFiles, all_images: list[str], list_splits: dict[str, SourceFiles]
) -> SourceFiles:
    """Set `other_splits` to the split directories that contain no image of `files`, and to `list_splits`.

    A list of the images in such a directory replaces it if the list adds groups, and is otherwise redundant.
    """
    used_directories = {
        str(directory) for path in _list_directories(_list_images(files)) for directory in (path, *path.parents)
    }
    split_directories = {}
    for path in _list_directories(all_images):
        ancestors = [*reversed(path.parents), path]
        candidates = (
            str(ancestor)
            for ancestor in ancestors
            if str(ancestor) not in used_directories and infer_split_type(ancestor.name)
        )
        split_directories[str(path)] = next(candidates, None)
    splits: dict[str, SourceFiles] = {}
    for image in all_images:
        if directory := split_directories[image.rpartition("/")[0] or "."]:
            empty_split = SourceFiles(
                "class_directories", files.root, [], f"{directory}/", requires_labels=False, split=directory
            )
            splits.setdefault(directory, empty_split).file_names.append(image)
    for name, split in list_splits.items():
        assert split.manifest
        listed_images = set(split.manifest.paths)
        directory = next((key for key, other in splits.items() if not listed_images.isdisjoint(other.file_names)), None)
        if directory is None:
            splits[name] = split
        elif any(split.manifest.groups) and listed_images.issuperset(splits[directory].file_names):
            splits[directory] = replace(split, class_root=f"{directory}/", split=directory)
        else:
            splits[directory] = replace(splits[directory], split_lists={split.file_names[0]: split.manifest})
    other_split_files = {name for split in splits.values() for name in split.list_files()}
    return replace(
        files,
        other_splits=splits,
        unread_paths=[name for name in files.unread_paths if name not in splits and name not in other_split_files],
        skipped_files={name: reason for name, reason in files.skipped_files.items() if name not in other_split_files},
    )


def _read_split_lists(files: SourceFiles, search: LabelSearch, strict: bool) -> tuple[dict[str, Manifest], list[str]]:
    """Return the split lists and split tables by path, and the paths of those that cannot be read."""
    lists = {name: manifest for name, manifest in search.unused_manifests.items() if manifest.splits}
    manifest_paths = {path.resolve() for path in files.paths} if files.manifest else set()
    # An unreadable list leaves the split of the images unknown, unless their directory or manifest names it.
    is_split_known = files.split or infer_split_type(_get_manifest_stem(files))
    ignored_error = DeepCurlError if is_split_known or not strict else MissingColumnsError
    unreadable_lists = []
    for path in search.data_files:
        has_split_name = infer_split_type(path.stem) or SPLIT_TABLE_NAME.search(path.stem)
        if not has_split_name or has_derived_name(path.name) or (files.root / path).resolve() in manifest_paths:
            continue
        name = str(path)
        if path in search.table_paths:
            with suppress(ignored_error):
                lists[name] = search.read_manifest_file(name, requires_labels=False)
                continue
        unreadable_lists.append(name)
    return _select_one_partition(files, lists, search.request, strict), unreadable_lists


def _select_one_partition(
    files: SourceFiles, lists: dict[str, Manifest], request: SplitRequest, strict: bool
) -> dict[str, Manifest]:
    """Return `lists` with one training list: `train` and not `trainval`, or `train1` with `test1` on request."""
    stems = {name: PurePosixPath(name).stem for name, manifest in lists.items() if not manifest.splits}
    manifest_stem = _get_manifest_stem(files)
    all_stems = list(dict.fromkeys([manifest_stem, *stems.values()]))
    training_stems = [stem for stem in all_stems if infer_split_type(stem) == "train"]
    requested_stems = request.match_explicit_name(stems.values())
    selected_stems = [stem for stem in training_stems if stem == manifest_stem or stem in requested_stems]
    selected_stems = selected_stems or prefer_split_words(training_stems)
    if len(selected_stems) > 1 and strict and not (requested_stems or files.split):
        commands = [[files.root, "--split", stem] for stem in [*selected_stems[:5], ALL_SPLITS]]
        raise build_ambiguity_error(f"{files.root} has several lists of training images", commands)
    excluded_stems = set(training_stems) - set(selected_stems)
    numbers = {stem: re.findall(r"\d+", stem) for stem in all_stems}
    if len({tuple(numbers[stem]) for stem in training_stems}) > 1:
        selected_numbers = numbers[[*requested_stems, *selected_stems, manifest_stem][0]]
        excluded_stems |= {stem for stem in all_stems if numbers[stem] not in (selected_numbers, [])}
    return {name: manifest for name, manifest in lists.items() if stems.get(name) not in excluded_stems}
