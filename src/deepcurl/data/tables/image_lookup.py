"""Resolve a table cell to an image file. Standard library only.

A cell may omit the directory or the suffix, or hold a server path: an absolute path or URL from another machine, as
Label Studio exports. Nothing is downloaded.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote

from deepcurl.data.sources.directory_tree import IMAGE_SUFFIXES
from deepcurl.data.tables.labels import normalize_label_text
from deepcurl.data.tables.table_file import normalize_path

SERVER_PATH = re.compile(r"/|[A-Za-z]:/|[A-Za-z][A-Za-z0-9+.-]+:/")
LOCAL_FILES_QUERY = re.compile(r"/data/local-files/?\?d=(?P<path>[^&]*)")
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
"""Label Studio prepends this to the name of an uploaded file."""


class ImageLookup:
    """Finds the images in `directory` that a cell refers to.

    `list_images` returns paths relative to `directory`. It is called only if a cell is not an existing path.
    """

    def __init__(self, directory: Path, list_images: Callable[[], list[str]]) -> None:
        self.directory = directory
        self._list_images = cache(list_images)

    @cached_property
    def _paths_by_short_name(self) -> dict[str, list[str]]:
        return index_by_short_name(self._list_images())

    @cached_property
    def _paths_by_upload_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self._list_images():
            index[_sanitize_upload_name(path)].append(path)
        return index

    def is_file(self, cell: str) -> bool:
        return os.path.isfile(self.directory / normalize_path(cell))  # noqa: PTH113 (never raises)

    def has_match(self, cell: str) -> bool:
        return bool(self.find_matches(normalize_path(cell)))

    def find_matches(self, cell: str) -> list[str]:
        """Return the images that `cell` can refer to. A server path matches by its trailing components."""
        if parse_server_path(cell) is None:
            return filter_matching_paths(cell, self._paths_by_short_name.get(compute_short_name(cell), []))
        return [cell] if self.is_file(cell) else self.find_upload_matches(cell)

    def find_upload_matches(self, cell: str) -> list[str]:
        """Return the listed images with the file name of the server path `cell`, and the most of its directories."""
        server_path = parse_server_path(cell) or cell
        upload_names = map(_sanitize_upload_name, _list_upload_names(server_path))
        candidates = next(filter(None, map(self._paths_by_upload_name.get, upload_names)), [])
        return _select_longest_suffix(server_path, candidates)


def compute_short_name(path: str) -> str:
    """Return the file name without its directory, its image suffix, and the leading zeros that a spreadsheet drops."""
    stem = normalize_label_text(IMAGE_SUFFIXES.sub("", path.rpartition("/")[2]))
    return re.sub(r"^0+(?=\d+$)", "", stem)


def index_by_short_name(paths: Sequence[str]) -> dict[str, list[str]]:
    """Group `paths` by `compute_short_name`."""
    index = defaultdict(list)
    for path in paths:
        index[compute_short_name(path)].append(path)
    return index


def filter_matching_paths(cell: str, candidates: Sequence[str]) -> list[str]:
    """Return the `candidates`, which share the short name of `cell`, that match its directory and suffix, if any.

    Candidates whose stem matches literally, leading zeros included, have priority.
    """
    directory, suffix = cell.rpartition("/")[0], IMAGE_SUFFIXES.search(cell)
    matches = [
        path
        for path in candidates
        if f"/{path.rpartition('/')[0]}".endswith(f"/{directory}" if directory else "")
        and (not suffix or path.lower().endswith(suffix[0].lower()))
    ]
    stem = IMAGE_SUFFIXES.sub("", f"/{cell}")
    return [path for path in matches if IMAGE_SUFFIXES.sub("", f"/{path}").endswith(stem)] or matches


def parse_server_path(cell: str) -> str | None:
    """Return the decoded path of an absolute path or URL, without its query. Return None for a relative path."""
    if not SERVER_PATH.match(cell):
        return None
    if match := LOCAL_FILES_QUERY.search(cell):
        return unquote(match["path"])
    return unquote(cell.partition("?")[0])


def _list_upload_names(server_path: str) -> list[str]:
    """Return the file name with and without `UPLOAD_PREFIX`."""
    name = server_path.rpartition("/")[2]
    return list(dict.fromkeys([name, UPLOAD_PREFIX.sub("", name)]))


def _sanitize_upload_name(path: str) -> str:
    """Return the name that an upload gives the file `path`: underscores for spaces, and no punctuation."""
    return re.sub(r"[^-\w.]", "", path.rpartition("/")[2].strip().replace(" ", "_"))


def _select_longest_suffix(server_path: str, candidates: list[str]) -> list[str]:
    """Return the `candidates` that share the most trailing directories with `server_path`."""
    directories = server_path.split("/")[-2::-1]

    def count_shared_directories(candidate: str) -> int:
        pairs = list(zip(directories, candidate.split("/")[-2::-1], strict=False))
        return next((index for index, (left, right) in enumerate(pairs) if left != right), len(pairs))

    counts = [count_shared_directories(candidate) for candidate in candidates]
    return [candidate for candidate, count in zip(candidates, counts, strict=True) if count == max(counts)]
