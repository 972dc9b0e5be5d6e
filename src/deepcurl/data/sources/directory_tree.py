"""Scan a directory recursively, and classify its files as images, other files and hidden files."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from deepcurl.paths import STATE_DIRECTORY_NAME, StudyPaths
lazy from deepcurl.data.images.formats import diagnose_image_file

IMAGE_SUFFIXES = re.compile(r"\.(jpe?g|jpe|jfif|jp2|png|bmp|gif|tiff?|webp|avif|hei[cf]|p[bgpn]m)$", re.IGNORECASE)
STUDY_ENTRY_NAMES = {path.name for path in StudyPaths("").list_top_level_paths()}
"""The files and directories that DeepCurl writes at the top level of a study."""


@dataclass
class DirectoryTree:
    """The files below a directory, as sorted relative paths."""

    images: list[str] = field(default_factory=list)
    other_files: dict[str, str] = field(default_factory=dict)  # with the reason why each is not an image
    hidden_files: list[str] = field(default_factory=list)


def scan_directory(root: Path) -> DirectoryTree:
    """Classify the files below `root`. A file without an image suffix is opened, and classified by its header."""
    tree = DirectoryTree()
    for name, entry in sorted(_iterate_files(root, "", {root.resolve()}), key=lambda item: item[0]):
        if "/." in name:
            tree.hidden_files.append(name)
        elif IMAGE_SUFFIXES.search(name) and os.path.isfile(entry):  # noqa: PTH113
            tree.images.append(name)
        elif reason := diagnose_image_file(Path(entry.path)):
            tree.other_files[name] = reason
        else:
            tree.images.append(name)
    return tree


def _iterate_files(directory: Path, prefix: str, ancestors: set[Path]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield the relative path and entry of each file, except a study's output and hidden entries of the root.

    Symbolic links are followed unless they lead to one of `ancestors`.
    """
    with os.scandir(directory) as scan:
        entries = list(scan)
    if any(entry.name == STATE_DIRECTORY_NAME for entry in entries):
        entries = [
            entry for entry in entries if entry.name not in STUDY_ENTRY_NAMES and not entry.name.startswith(".draft-")
        ]
    for entry in entries:
        if entry.name.startswith(".") and not prefix:
            continue
        if not os.path.isdir(entry):  # noqa: PTH112 (DirEntry.is_dir raises for a link to itself)
            yield prefix + entry.name, entry
        elif (subdirectory := Path(entry.path).resolve()) not in ancestors:
            yield from _iterate_files(subdirectory, f"{prefix}{entry.name}/", ancestors | {subdirectory})
