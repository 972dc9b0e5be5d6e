"""Locate the class directories below split and wrapper directories, from the image paths alone."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from deepcurl.data.sources.named_splits import SplitRequest, infer_split_type

LABELS_FROM_DIRECTORIES = "folders"
"""The value of `labels_from` that makes the top-level directories the classes, regardless of their names."""


@dataclass
class DirectoryLayout:
    """Where the classes are in a directory tree. Paths are relative to its root."""

    class_root: str = ""  # the parent of the class directories, with a trailing slash; empty for the root
    classes: list[str] = field(default_factory=list)  # the names of the class directories
    split: str | None = None  # the path of the selected split directory
    unread_paths: list[str] = field(default_factory=list)  # image directories outside `class_root`
    ambiguous_splits: list[str] = field(default_factory=list)  # candidates for `split`; if any, `classes` is empty


def group_by_top_directory(paths: Iterable[str]) -> dict[str, list[str]]:
    """Return the remainder of each of `paths` by its first directory. Paths without a directory are omitted."""
    directories = defaultdict(list)
    for path in paths:
        top_directory, slash, remainder = path.partition("/")
        if slash:
            directories[top_directory].append(remainder)
    return dict(directories)


def find_layout(images: list[str], request: SplitRequest) -> DirectoryLayout:
    """Descend through wrapper directories and the split of `request` to the class directories of `images`."""
    layout = DirectoryLayout()
    while True:
        directories = group_by_top_directory(images)
        splits, is_certain = ([], True) if layout.split else _find_split_directories(directories, request)
        if len(splits) > 1 or not is_certain:
            layout.ambiguous_splits = [layout.class_root + name for name in splits]
            return layout
        child = splits[0] if splits else _find_wrapper_directory(directories)
        if child is None:
            layout.classes = list(directories)
            return layout
        layout.unread_paths += [layout.class_root + name for name in directories if name != child]
        if splits:
            layout.split = layout.class_root + child
        layout.class_root += f"{child}/"
        images = directories[child]


def _group_by_subdirectory(paths: list[str]) -> dict[str, list[str]]:
    """Like `group_by_top_directory`, but descend through directories that have a single subdirectory."""
    directories = group_by_top_directory(paths)
    while len(directories) == 1 and (subdirectories := group_by_top_directory(*directories.values())):
        directories = subdirectories
    return directories


def _find_split_directories(directories: dict[str, list[str]], request: SplitRequest) -> tuple[list[str], bool]:
    """Return the candidates for the requested split, and whether `directories` are certainly splits.

    There are no candidates if `directories` are classes. A class can be called `train` or `test tube`, so the number of
    subdirectories and images counts as well as the names.
    """
    split_types = {name: split_type for name in directories if (split_type := infer_split_type(name))}
    nested_splits = {
        name: classes for name in split_types if len(classes := _group_by_subdirectory(directories[name])) > 1
    }
    other_image_count = sum(len(paths) for name, paths in directories.items() if name not in split_types)
    if len(set(split_types.values())) > 1 and (nested_splits or len(split_types) >= len(directories) / 2):
        is_certain = True
    elif nested_splits:
        if other_image_count >= sum(len(directories[name]) for name in split_types):
            return [], True
        max_class_size = max(len(paths) for classes in nested_splits.values() for paths in classes.values())
        is_certain = other_image_count <= max_class_size
    else:
        return [], True
    if matches := request.match_explicit_name(directories):
        return matches, True
    if matches := request.match_names(nested_splits) or request.match_names(split_types):
        return matches, is_certain
    return list(nested_splits or split_types), is_certain and len(split_types) == 1


def _find_wrapper_directory(directories: dict[str, list[str]]) -> str | None:
    """Return the only directory, or the only one that contains a training split and another split."""
    if len(directories) == 1:
        return next(iter(directories))
    wrappers = []
    for name, paths in directories.items():
        split_types = set(map(infer_split_type, _group_by_subdirectory(paths))) - {None}
        if "train" in split_types and len(split_types) > 1:
            wrappers.append(name)
    return wrappers[0] if len(wrappers) == 1 else None
