"""Find and write the companion files: all files of a source other than its examples' images and its label files.

A companion is either a sidecar of one image, a dataset-level file such as a license or a split list, or a file of a
split that was not scored.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import PurePosixPath

from deepcurl.data.export.change_list import is_changes_file
from deepcurl.data.export.companion_edits import CompanionWriter
from deepcurl.data.export.file_names import copy_file, create_empty_file, normalize_inner_path
from deepcurl.data.export.other_splits import get_file_splits
from deepcurl.data.export.output_tree import OutputTree, normalize_source_path
from deepcurl.data.export.path_cells import rewrite_path_cell
from deepcurl.data.export.plan import ExportPlan
from deepcurl.data.export.sidecars import edit_sidecars, find_sidecar_owners
from deepcurl.data.sources.directory_tree import IMAGE_SUFFIXES, scan_directory
from deepcurl.data.sources.named_splits import infer_path_split_type
from deepcurl.data.sources.source_files import SourceFiles

DOCUMENT_NAME = re.compile(r"(licen[cs]e|copying|notice|readme|citation|authors|datasheet)([._-].*)?", re.IGNORECASE)
IGNORED_PATH = re.compile(r"(^|/)(\.|~\$|__MACOSX/|__pycache__/|Thumbs\.db$|desktop\.ini$|_metadata$)")
"""Hidden files, files of the operating system, and Parquet's index of the source's row groups."""


@dataclass
class Companions:
    """The companion files to export, as source paths."""

    sidecars: dict[int, list[str]] = field(default_factory=dict)  # by row
    dataset_files: list[str] = field(default_factory=list)  # these can refer to examples
    other_split_files: list[str] = field(default_factory=list)  # these are copied unchanged
    other_images: set[str] = field(default_factory=set)  # images that are not rows, whether exported or not

    def list_files(self) -> list[str]:
        return [*self.dataset_files, *self.other_split_files]


def find_companions(plan: ExportPlan, tree: OutputTree) -> Companions:
    """Classify the companion files of `plan`'s source.

    For a directory, every file is a candidate. For other sources, only the images' sidecars, the split lists, other
    splits' files and documents such as the license are.
    """
    source_files, example_images = plan.source_files, set(tree.image_sources.values())
    is_directory = bool(source_files and plan.source_path and plan.source_path.is_dir())
    paths = _list_directory(tree) if is_directory else _list_adjacent_files(tree, example_images)
    own_files = {normalize_source_path(tree.root, name) for name in source_files.file_names} if source_files else set()
    candidates = [path for path in paths if path not in example_images and path not in own_files]
    other_split_files = _list_other_split_files(source_files, candidates) if source_files else set()
    split_images = {path for path in other_split_files if IMAGE_SUFFIXES.search(path)}
    owners = find_sidecar_owners(
        (path for path in candidates if path not in other_split_files), [*example_images, *split_images]
    )
    image_directories = set(map(posixpath.dirname, example_images))
    unlisted_images = {
        path
        for path in candidates
        if IMAGE_SUFFIXES.search(path)
        and path not in owners
        and path not in other_split_files
        and (posixpath.dirname(path) in image_directories or (source_files and _is_skipped(path, source_files)))
    }
    owners |= find_sidecar_owners((path for path in candidates if path not in owners), unlisted_images)

    companions, rows_by_image = Companions(other_images=split_images | unlisted_images), defaultdict(list)
    for row, image in tree.image_sources.items():
        rows_by_image[image].append(row)
    split_lists = (
        {normalize_source_path(tree.root, name) for name in source_files.split_lists} if source_files else set()
    )
    for path in dict.fromkeys([*candidates, *sorted(split_lists - own_files)]):
        if path in owners and path not in split_lists and path not in other_split_files:
            for row in (row for image in owners[path] for row in rows_by_image.get(image, ())):
                companions.sidecars.setdefault(row, []).append(path)
            if not companions.other_images.isdisjoint(owners[path]):
                other_split_files.add(path)
        elif path in other_split_files or path in unlisted_images:
            continue
        elif is_directory or path in split_lists or (source_files and DOCUMENT_NAME.fullmatch(path)):
            companions.dataset_files.append(path)
    if plan.all_splits:
        paths = sorted(other_split_files | unlisted_images)
        companions.other_split_files = [path for path in paths if (tree.root / path).is_file()]
    return companions


def _list_directory(tree: OutputTree) -> list[str]:
    directory_tree = scan_directory(tree.root)
    files = [*directory_tree.images, *(path for path in directory_tree.other_files if (tree.root / path).is_file())]
    return sorted(path for path in files if not IGNORED_PATH.search(path))


def _list_adjacent_files(tree: OutputTree, images: set[str]) -> list[str]:
    """Return the files in the directories of `images`, and in the root if any image is below it."""
    directories = set(map(posixpath.dirname, images))
    if any(map(normalize_inner_path, images)):
        directories.add("")
    paths = []
    for directory in directories:
        if os.path.isdir(tree.root / directory):  # noqa: PTH112 (never raises)
            with os.scandir(tree.root / directory) as entries:
                names = [entry.name for entry in entries if entry.is_file() and not IGNORED_PATH.search(entry.name)]
            paths += [posixpath.join(directory, name) for name in names]
    return sorted(paths)


def _list_other_split_files(source_files: SourceFiles, candidates: list[str]) -> set[str]:
    """Return the files of `source_files.other_splits`, and all files in those splits' directories."""
    files = {
        path
        for split in get_file_splits(source_files).values()
        for name in split.list_files()
        if normalize_inner_path(path := normalize_source_path(source_files.root, str(split.root.absolute() / name)))
    }
    split_types = {infer_path_split_type(name.rpartition("/")[2]) for name in get_file_splits(source_files)}
    split_types -= {None, infer_path_split_type(source_files.split or "")}
    if not split_types:
        return files
    class_roots = tuple(filter(None, [source_files.class_root, *source_files.class_roots]))
    for path in candidates:
        directory_split_types = map(infer_path_split_type, path.split("/")[:-1])
        if not path.startswith(class_roots) and split_types.intersection(directory_split_types):
            files.add(path)
    return files


def _is_skipped(path: str, source_files: SourceFiles) -> bool:
    """Return whether the reader skipped the image `path`, or a directory that contains it."""
    is_unread = any(path == name or path.startswith(f"{name}/") for name in source_files.unread_paths)
    return path in source_files.skipped_files or is_unread


def copy_images_with_sidecars(
    plan: ExportPlan, tree: OutputTree, companions: Companions, preferred_paths: Mapping[int, str]
) -> None:
    """Copy the image of each row in `preferred_paths` to that path, numbered on a collision, and write its sidecars."""
    reserved_files = [path for path in companions.list_files() if not is_changes_file(tree.root / path)]
    sidecar_paths = tree.assign_image_paths(preferred_paths, companions.sidecars, reserved_files)
    tree.copy_images()
    tree.sidecar_files.update(chain.from_iterable(companions.sidecars.values()))
    path_rewriters: dict[int, Callable[[str], str]] = {
        row: partial(_rewrite_image_name, tree, row) for row in tree.list_moved_rows() if row in companions.sidecars
    }
    written_paths: set[str] = set()
    for (_, suffix), source_paths in _group_sidecars(tree, companions).items():
        read_content = partial(_read_sidecar, tree, source_paths)
        contents = edit_sidecars(suffix, list(source_paths), read_content, plan, path_rewriters)
        for row, source_path in source_paths.items():
            if row not in sidecar_paths:
                continue
            output_path = sidecar_paths[row][companions.sidecars[row].index(source_path)]
            if output_path in written_paths:
                continue
            written_paths.add(output_path)
            if row in contents:
                create_empty_file(tree.output_directory, output_path).write_bytes(contents[row])
            else:
                copy_file(tree.root / source_path, tree.output_directory, output_path)


def _group_sidecars(tree: OutputTree, companions: Companions) -> dict[tuple[str, str], dict[int, str]]:
    """Return the sidecars' source paths by row, grouped by how their directory and name differ from their image's.

    For `cat/1.jpg`, the key of `masks/cat/1_fg.png` is ("masks", "_fg.png").
    """
    groups: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for row, sidecars in companions.sidecars.items():
        image = PurePosixPath(tree.image_sources[row])
        for sidecar in map(PurePosixPath, sidecars):
            directory = "/".join(part for part in sidecar.parent.parts if part not in image.parent.parts)
            suffix = sidecar.name.removeprefix(image.name).removeprefix(image.stem)
            groups[directory, suffix][row] = str(sidecar)
    return groups


def _read_sidecar(tree: OutputTree, source_paths: Mapping[int, str], row: int) -> bytes:
    return (tree.root / source_paths[row]).read_bytes()


def _rewrite_image_name(tree: OutputTree, row: int, text: str) -> str:
    """Return a sidecar's field `text`, updated if it is a suffix of its image's source path."""
    paths = tree.image_sources[row], tree.image_paths[row]
    if not f"/{paths[0]}".endswith("/" + text.replace("\\", "/")):
        return text
    return rewrite_path_cell(text, tree.root, paths, (posixpath.dirname(paths[0]), posixpath.dirname(paths[1])))


def write_companions(
    plan: ExportPlan, tree: OutputTree, companions: Companions, example_names: Mapping[int, str] | None = None
) -> None:
    """Write the dataset-level files. `example_names` has each row's name in them (default: its image's path)."""
    writer = CompanionWriter(plan, tree, example_names or tree.image_sources, companions.other_images)
    for source_path in companions.other_split_files:
        if not (tree.output_directory / tree.reserve_file(source_path)).exists():
            copy_file(tree.root / source_path, tree.output_directory, tree.output_paths[source_path])
    for source_path in companions.dataset_files:
        writer.write_file(source_path)
