"""Output file names that stay inside the export, never collide, and match the source's where possible."""

import os
import re
import shutil
import unicodedata
from collections.abc import Iterable
from itertools import count
from pathlib import Path, PurePosixPath

EXTERNAL_DIRECTORY = "images"
"""The default output directory for files from outside the source's root."""
MAX_STEM_BYTES = 200


def normalize_inner_path(path: str) -> str | None:
    """Return `path` normalized, or None if it is absolute or escapes its base directory."""
    normalized = os.path.normpath(path)
    return None if normalized.startswith("/") or normalized.partition("/")[0] == ".." else normalized


def confine_path(path: str, external_directory: str = EXTERNAL_DIRECTORY) -> str:
    """Return `path` normalized, or its file name in `external_directory` if it would be outside the export."""
    return normalize_inner_path(path) or f"{external_directory}/{PurePosixPath(path).name}"


def sanitize_file_name(label: object) -> str:
    """Return `label` as one non-empty path component, with `_` for each reserved character and for a leading dot."""
    return _truncate_stem(re.sub(r'^\.|[/\\:*?"<>|\x00-\x1f]', "_", str(label))) or "_"


def add_name_suffix(path: str, number: int) -> str:
    """Return `path` as `name_2.jpg` for the `number` 2, and unchanged for 1."""
    if number == 1:
        return path
    original = PurePosixPath(path)
    return str(original.with_name(f"{_truncate_stem(original.stem)}_{number}{original.suffix}"))


def _truncate_stem(stem: str) -> str:
    return os.fsencode(stem)[:MAX_STEM_BYTES].decode(errors="ignore")


class PathAllocator:
    """Allocates relative file paths that do not collide with each other or with `reserved_paths`.

    Two paths collide if they are equal on a case-insensitive file system, or if one is a parent directory of the other.
    """

    def __init__(self, reserved_paths: Iterable[str] = ()) -> None:
        self._file_keys: set[str] = set()
        self._directory_keys: set[str] = set()
        self._suffix_counters: dict[str, count[int]] = {}
        for path in reserved_paths:
            self.reserve_path(path)

    def reserve_path(self, path: str | PurePosixPath) -> None:
        path = PurePosixPath(path)
        self._file_keys.add(_get_collision_key(path))
        self._directory_keys.update(map(_get_collision_key, path.parents))

    def is_available(self, path: str | PurePosixPath) -> bool:
        key = _get_collision_key(PurePosixPath(path))
        return key not in self._file_keys and key not in self._directory_keys

    def allocate_path(self, preferred_path: str) -> str:
        """Reserve and return `preferred_path`, or on a collision `name_2.jpg`, `name_3.jpg` and so on.

        A directory whose name is reserved for a file gets a trailing underscore.
        """
        *directory_names, file_name = preferred_path.split("/")
        parent = PurePosixPath()
        for directory_name in directory_names:
            while _get_collision_key(parent / directory_name) in self._file_keys:
                directory_name += "_"
            parent /= directory_name
        path = base_path = parent / file_name
        while not self.is_available(path):
            number = next(self._suffix_counters.setdefault(_get_collision_key(base_path), count(2)))
            path = PurePosixPath(add_name_suffix(str(base_path), number))
        self.reserve_path(path)
        return str(path)


def _get_collision_key(path: PurePosixPath) -> str:
    return unicodedata.normalize("NFC", str(path)).casefold()


def create_empty_file(output_directory: Path, relative_path: str) -> Path:
    """Create a file and its parent directories, and return its path. Raise FileExistsError if the file exists."""
    path = output_directory / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(exist_ok=False)
    return path


def copy_file(source_path: Path, output_directory: Path, relative_path: str) -> None:
    """Copy `source_path` to a new file. A hard link would let an edit of the export change the source."""
    shutil.copyfile(source_path, create_empty_file(output_directory, relative_path))
