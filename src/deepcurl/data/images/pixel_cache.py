"""The decoded pixels of a study's previous run, keyed by file content, so that a moved file is not decoded again."""

import hashlib
from pathlib import Path

import numpy as np

from deepcurl.paths import PreparedPaths
from deepcurl.utils.files import is_complete_file, link_or_copy_file
from deepcurl.utils.parquet import has_key, read_arrays, write_table


def hash_file(path: Path) -> str | None:
    """Return 32 hex digits of the SHA-256 of the file's content, or None if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return None


class PixelCache:
    """Maps file hashes to decoded images. `key` identifies the decoding settings: another key's entries are ignored.

    The cache's files are hidden and are no rule's outputs, so Snakemake never deletes them.
    """

    def __init__(self, paths: PreparedPaths, key: str) -> None:
        self._paths, self._key = paths, key
        self._entries: dict[str, tuple[int, str]] = {}  # file hash -> (row of `_images`, pixel hash)
        if has_key(paths.cached_files, key) and is_complete_file(paths.cached_images):
            self._images = np.load(paths.cached_images, mmap_mode="r")
            hashes = read_arrays(paths.cached_files)
            self._entries = dict(zip(hashes["file"], enumerate(hashes["pixels"][: len(self._images)]), strict=False))

    def get_pixels(self, file_hash: str) -> tuple[np.ndarray, str] | None:
        """Return the cached pixels and their expected hash, which the caller must verify, or None on a miss."""
        if file_hash not in self._entries:
            return None
        row, pixel_hash = self._entries[file_hash]
        return np.array(self._images[row]), pixel_hash

    def replace_entries(self, file_hashes: list[str | None], pixel_hashes: list[str]) -> None:
        """Cache `paths.images`, whose rows have the given hashes. Without any file hash, only clear the cache."""
        self._paths.cached_files.unlink(missing_ok=True)
        self._paths.cached_images.unlink(missing_ok=True)
        if any(file_hashes):
            link_or_copy_file(self._paths.images, self._paths.cached_images)
            write_table(self._paths.cached_files, {"file": file_hashes, "pixels": pixel_hashes}, {"key": self._key})
