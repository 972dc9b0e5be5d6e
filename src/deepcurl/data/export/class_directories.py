"""Export a source that has one directory per class."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deepcurl.data.export.companions import Companions, copy_images_with_sidecars, find_companions, write_companions
from deepcurl.data.export.file_names import sanitize_file_name
from deepcurl.data.export.output_tree import OutputTree
from deepcurl.data.export.plan import ExportPlan, ExportResult
from deepcurl.data.sources.description import format_truncated_list
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.errors import DeepCurlError


def write_class_directories(plan: ExportPlan, source_files: SourceFiles, output_directory: Path) -> ExportResult:
    """Write the class directories at the top level, or keep the source's layout if other directories are exported."""
    tree = OutputTree(source_files.root, output_directory, dict(enumerate(source_files.file_names)))
    companions = find_companions(plan, tree)
    keeps_layout = plan.all_splits or len(source_files.class_roots) > 1
    if not keeps_layout and not _has_sibling_directories(plan, source_files, companions):
        tree.removed_prefix = source_files.class_root
    directories = {row: _split_image_path(source_files, path)[1] for row, path in enumerate(source_files.file_names)}
    class_directories = map_class_directories(plan, directories)
    preferred_paths = {}
    for row in plan.labels:
        path = source_files.file_names[row]
        if row in plan.new_labels:
            class_root, _, path_in_class = _split_image_path(source_files, path)
            path = f"{class_root}{class_directories[plan.labels[row]]}/{path_in_class}"
        preferred_paths[row] = tree.get_default_path(path)
    _omit_files_of_empty_classes(plan, source_files, companions, preferred_paths, tree)
    copy_images_with_sidecars(plan, tree, companions, preferred_paths)
    write_companions(plan, tree, companions)
    return tree.build_result("" if keeps_layout else source_files.class_root.removeprefix(tree.removed_prefix))


def map_class_directories(plan: ExportPlan, directories: Mapping[int, str]) -> dict[Any, str]:
    """Return the directory name of each class that a row moves to, given each row's in `directories`.

    If a class has several spellings, the canonical one's directory is preferred. Raise DeepCurlError if a new class is
    not a valid directory name.
    """
    labels = plan.source.labels
    directory_names: dict[Any, str] = {}
    for row in sorted(directories, key=lambda row: plan.raw_labels[row] != labels[row]):
        directory_names.setdefault(labels[row], directories[row])
    for label in set(plan.new_labels.values()) - directory_names.keys():
        if sanitize_file_name(label) != str(label):
            raise DeepCurlError(
                f"the class {label!r} is not a valid directory name: relabel as {sanitize_file_name(label)!r}"
            )
        directory_names[label] = str(label)
    return directory_names


def _split_image_path(source_files: SourceFiles, path: str) -> tuple[str, str, str]:
    """Split `train/cat/a/1.jpg` into the class root `train/`, the class directory `cat` and the rest, `a/1.jpg`."""
    class_root = source_files.get_class_root(path)
    class_directory, _, path_in_class = path.removeprefix(class_root).partition("/")
    return class_root, class_directory, path_in_class


def _has_sibling_directories(plan: ExportPlan, source_files: SourceFiles, companions: Companions) -> bool:
    """Return whether a companion is in a directory that a loader would read as an additional class."""
    sidecars = (path for row, paths in companions.sidecars.items() if row in plan.labels for path in paths)
    return any(
        not path.startswith(source_files.class_root)
        and "/" in path
        and not source_files.class_root.startswith(f"{posixpath.dirname(path)}/")
        for path in (*companions.list_files(), *sidecars)
    )


def _omit_files_of_empty_classes(
    plan: ExportPlan,
    source_files: SourceFiles,
    companions: Companions,
    preferred_paths: Mapping[int, str],
    tree: OutputTree,
) -> None:
    """Remove from `companions` the files in class directories without images, on which loaders would fail."""

    def get_class_prefix(path: str) -> str:
        class_root, class_directory, _ = _split_image_path(source_files, path)
        return f"{class_root}{class_directory}/"

    source_directories = set(map(get_class_prefix, source_files.file_names))
    used_directories = {get_class_prefix(tree.removed_prefix + path) for path in preferred_paths.values()}
    empty_directories = tuple(source_directories - used_directories)
    if omitted_files := [path for path in companions.dataset_files if path.startswith(empty_directories)]:
        companions.dataset_files = [path for path in companions.dataset_files if path not in omitted_files]
        plan.remarks.append(
            f"Not exported, because their classes have no image left: {format_truncated_list(omitted_files)}."
        )
