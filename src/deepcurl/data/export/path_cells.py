"""Resolve table cells that name image files, and rewrite them after an image has moved."""

import posixpath
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PurePosixPath

from deepcurl.data.export.output_tree import normalize_source_path
from deepcurl.data.sources.directory_tree import IMAGE_SUFFIXES
from deepcurl.data.sources.named_splits import infer_path_split_type
from deepcurl.data.tables.image_lookup import compute_short_name, filter_matching_paths, index_by_short_name
from deepcurl.data.tables.table_file import normalize_path

URL_PREFIX = re.compile(r".*\?d=|\w+://")


class ImageMatcher:
    """Resolves cells against the images `source_paths` of the source at `root`."""

    def __init__(self, root: Path, source_paths: Iterable[str]) -> None:
        self._root, self._paths = root, set(source_paths)
        self._paths_by_name = index_by_short_name(sorted(self._paths))

    def match_cell(self, cell: object, table_path: str) -> list[str]:
        """Return the images that `cell`, in the file `table_path`, can refer to. It may omit directories and suffix."""
        if isinstance(cell, bool) or not isinstance(cell, str | int) or cell == "":
            return []
        text, directory = normalize_path(str(cell).strip()), posixpath.dirname(table_path)
        if not (candidates := self._paths_by_name.get(compute_short_name(text))):
            return []
        for base in (directory, ""):
            if (path := normalize_source_path(self._root, posixpath.join(base, text))) in self._paths:
                return [path]
        parts = text.split("/")  # the cell may have the directories of another machine
        tails = ("/".join(parts[start:]) for start in range(len(parts) if text.startswith("/") else 1))
        matches = next(filter(None, (filter_matching_paths(tail, candidates) for tail in tails)), [])
        matches = [path for path in matches if path.startswith(f"{directory}/")] or matches
        return [path for path in matches if infer_path_split_type(path) == infer_path_split_type(table_path)] or matches


def rewrite_path_cell(cell: str, root: Path, paths: tuple[str, str], directories: tuple[str, str]) -> str:
    """Return `cell` for a file with the (source, output) `paths`, in a table with the (source, output) `directories`.

    The cell keeps its form: relative to the table or to the root, or without directories or a suffix.
    """
    prefix = match[0] if (match := URL_PREFIX.match(cell)) else ""
    (source_path, output_path), text = paths, normalize_path(cell.removeprefix(prefix).strip())
    for source_base, output_base in (directories, ("", "")):
        if normalize_source_path(root, posixpath.join(source_base, text)) == source_path:
            new_text = posixpath.relpath(output_path, output_base or ".")
            break
    else:
        new_text = _rewrite_abbreviated_path(text, PurePosixPath(source_path), PurePosixPath(output_path))
    if new_text == text:
        return cell
    return prefix + (new_text.replace("/", "\\") if "\\" in cell else new_text)


def _rewrite_abbreviated_path(text: str, source_path: PurePosixPath, output_path: PurePosixPath) -> str:
    """Return `text` with the trailing components that it shares with `source_path` replaced by `output_path`'s."""
    *directories, name = text.split("/")
    if source_path.name != output_path.name:
        name = output_path.name if IMAGE_SUFFIXES.search(name) else output_path.stem
    pairs = zip(reversed(directories), reversed(source_path.parent.parts), strict=False)
    shared_count = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if shared_count:
        directories[-shared_count:] = output_path.parent.parts[-shared_count:]
    return "/".join([*directories, name])
