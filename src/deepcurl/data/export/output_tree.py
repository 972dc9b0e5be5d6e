"""Map the files of a source to collision-free output paths.

A source path is normalized, and relative to the source's root if it is inside it. An output path is relative to
the output directory.
"""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path, PurePosixPath

from deepcurl.data.export.file_names import (
    EXTERNAL_DIRECTORY,
    PathAllocator,
    add_name_suffix,
    confine_path,
    copy_file,
    create_empty_file,
    normalize_inner_path,
)
from deepcurl.data.export.plan import ExportResult


def normalize_source_path(root: Path, path: str) -> str:
    """Return `path` normalized: relative to `root` if it is inside it, and otherwise absolute."""
    path, prefix = posixpath.normpath(path), posixpath.abspath(root).rstrip("/") + "/"
    absolute_path = posixpath.normpath(posixpath.join(prefix, path))
    return absolute_path.removeprefix(prefix) if absolute_path.startswith(prefix) else absolute_path


class OutputTree:
    """The files of one export of the source at `root`. `image_sources` maps rows to their images' source paths."""

    def __init__(self, root: Path, output_directory: Path, image_sources: Mapping[int, str]) -> None:
        self.root, self.output_directory, self.image_sources = root, output_directory, image_sources
        self.removed_prefix = ""  # the wrapper and split directories above the class directories
        self.external_directory = EXTERNAL_DIRECTORY
        self.image_paths: dict[int, str] = {}  # the output path of each exported row
        self.output_paths: dict[str, str] = {}  # by source path
        self.shard_sizes: dict[str, int] = {}  # the sample count of each tar shard written, by file name
        self.sidecar_files: set[str] = set()
        self.allocator = PathAllocator()

    def get_default_path(self, source_path: str) -> str:
        """Return the output path of a file that is not renamed. Outside `removed_prefix`, only its name remains."""
        if normalize_inner_path(source_path) and not source_path.startswith(self.removed_prefix):
            return posixpath.basename(source_path)
        return confine_path(source_path.removeprefix(self.removed_prefix), self.external_directory)

    def list_default_image_paths(self, rows: Iterable[int]) -> dict[int, str]:
        """Return the default output path of each of `rows` whose image is a file."""
        paths = {row: self.image_sources[row] for row in rows if row in self.image_sources}
        return {row: self.get_default_path(path) for row, path in paths.items() if os.path.isfile(self.root / path)}  # noqa: PTH113

    def reserve_file(self, source_path: str, preferred_path: str | None = None) -> str:
        """Return the output path of `source_path`, which the caller writes."""
        if source_path not in self.output_paths:
            self.output_paths[source_path] = self.allocator.allocate_path(
                preferred_path or self.get_default_path(source_path)
            )
        return self.output_paths[source_path]

    def create_file(self, source_path: str) -> Path:
        """Create the empty output file of `source_path`, and return its full path."""
        return create_empty_file(self.output_directory, self.reserve_file(source_path))

    def copy_file(self, source_path: str) -> str:
        """Copy `source_path` unless it has an output path already, and return that path."""
        if source_path not in self.output_paths:
            copy_file(self.root / source_path, self.output_directory, self.reserve_file(source_path))
        return self.output_paths[source_path]

    def assign_image_paths(
        self, preferred_paths: Mapping[int, str], sidecars: Mapping[int, Sequence[str]], companions: Iterable[str]
    ) -> dict[int, list[str]]:
        """Reserve a path for each image in `preferred_paths`, and for the `companions`. Return the sidecars' paths.

        Images that keep their paths have priority. A moved image and its `sidecars` are renamed together.
        """
        sidecar_paths: dict[int, list[str]] = {}
        stems: set[str] = set()
        for row, path in preferred_paths.items():
            source_path = self.image_sources[row]
            if normalize_inner_path(source_path) and path == self.get_default_path(source_path):
                self.image_paths[row] = path
                sidecar_paths[row] = self._build_sidecar_paths(row, path, sidecars.get(row, ()))
                self._reserve_group([source_path, *sidecars.get(row, ())], [path, *sidecar_paths[row]])
                stems.add(posixpath.splitext(path)[0].casefold())
        for source_path in companions:
            self.reserve_file(source_path)
        suffix_counters: dict[str, count[int]] = defaultdict(lambda: count(1))
        for row, preferred_path in preferred_paths.items():
            while row not in self.image_paths:
                source_paths = [self.image_sources[row], *sidecars.get(row, ())]
                path = add_name_suffix(preferred_path, next(suffix_counters[preferred_path]))
                paths = [path, *self._build_sidecar_paths(row, path, source_paths[1:])]
                stem = posixpath.splitext(path)[0].casefold()
                if not (sidecars and stem in stems) and all(map(self._is_available, source_paths, paths, strict=True)):
                    self.image_paths[row], sidecar_paths[row] = path, paths[1:]
                    self._reserve_group(source_paths, paths)
                    stems.add(stem)
        return sidecar_paths

    def _is_available(self, source_path: str, path: str) -> bool:
        return self.output_paths.get(source_path) == path or self.allocator.is_available(path)

    def _reserve_group(self, source_paths: Sequence[str], paths: Sequence[str]) -> None:
        for source_path, path in zip(source_paths, paths, strict=True):
            self.output_paths.setdefault(source_path, path)
            self.allocator.reserve_path(path)

    def _build_sidecar_paths(self, row: int, image_path: str, sidecars: Sequence[str]) -> list[str]:
        """Return paths that follow the image's stem and class directory, as `masks/dog/1_2.png` does `dog/1_2.jpg`."""
        if not sidecars:
            return []
        old_path, new_path = PurePosixPath(self.image_sources[row]), PurePosixPath(image_path)
        old_directories = PurePosixPath(self.get_default_path(str(old_path))).parent.parts
        renamed_directories = dict(zip(reversed(old_directories), reversed(new_path.parent.parts), strict=False))
        paths = []
        for sidecar in map(PurePosixPath, sidecars):
            directories = PurePosixPath(self.get_default_path(str(sidecar))).parent.parts
            parent = (
                new_path.parent
                if sidecar.parent == old_path.parent
                else PurePosixPath(*(renamed_directories.get(name, name) for name in directories))
            )
            paths.append(str(parent / (new_path.stem + sidecar.name.removeprefix(old_path.stem))))
        return paths

    def copy_images(self) -> None:
        """Copy the images to `image_paths`. An image that several rows share is copied once."""
        rows_by_path = {path: row for row, path in self.image_paths.items()}
        for path, row in rows_by_path.items():
            copy_file(self.root / self.image_sources[row], self.output_directory, path)

    def list_moved_rows(self) -> set[int]:
        """Return the rows whose image's path changes by more than `removed_prefix`."""
        return {row for row, path in self.image_paths.items() if self.removed_prefix + path != self.image_sources[row]}

    def build_result(self, entry_path: str = "") -> ExportResult:
        return ExportResult(
            entry_path, self.image_paths, self.list_moved_rows(), {*self.output_paths, *self.sidecar_files}
        )
