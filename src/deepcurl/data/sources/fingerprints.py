"""Fingerprints of a source, from the paths, sizes and timestamps of its files.

Snakemake imports this module on every parse, so it must not import NumPy, Pillow or pyarrow eagerly.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from deepcurl.data.sources.built_in import BUILT_IN_DATASETS, IN_MEMORY
from deepcurl.data.sources.discovery import find_source_files
from deepcurl.data.sources.named_splits import SourceRole
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.errors import DeepCurlError
lazy from deepcurl.data.sources.readers.parquet import list_referenced_images


def compute_source_fingerprint(
    source: str,
    role: SourceRole = "data",
    labels_from: str | None = None,
    label_column: str | None = None,
    split: str | None = None,
) -> str:
    """Return a key that changes whenever the content of `source` may have changed. No image is decoded.

    The parameters are those of `find_source_files`. A built-in or in-memory source is its own key.
    """
    if source in BUILT_IN_DATASETS or source == IN_MEMORY:
        return source
    return compute_files_fingerprint(find_source_files(source, role, labels_from, label_column, split))


def compute_files_fingerprint(files: SourceFiles) -> str:
    """Return a key of `files`, the images that they refer to, and the skipped files that are not hidden."""
    names = [*files.file_names, *(name for name in files.skipped_files if "/." not in name)]
    if files.manifest:
        names += files.manifest.paths
    names += files.split_lists
    if files.label_file:
        names.append(str(files.label_file))
    if files.format == "parquet":
        names += list_referenced_images(files)
    return hash_file_stats(files.root, names)


def compute_file_fingerprint(file_name: str) -> str:
    """Return a key of one file. Raise DeepCurlError if it does not exist."""
    path = Path(file_name).expanduser()
    if not path.is_file():
        raise DeepCurlError(f"{file_name}: no such file")
    return hash_file_stats(path.parent, [path.name])


def hash_file_stats(directory: Path, file_names: Iterable[str]) -> str:
    """Return a hash of the resolved `directory`, and of the name, size, mtime and ctime of each file in it."""
    root = str(directory.resolve())
    stats = [(name, _read_file_stat(os.path.join(root, name))) for name in file_names]  # noqa: PTH118
    return hashlib.sha256(ascii((root, stats)).encode()).hexdigest()[:16]


def _read_file_stat(path: str) -> tuple[int, int, int] | None:
    try:
        stat = os.stat(path)  # noqa: PTH116 (Path objects would double the time on a large directory)
    except OSError, ValueError:
        return None
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
