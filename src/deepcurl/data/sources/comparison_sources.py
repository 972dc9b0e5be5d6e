"""Find the sources that the data is searched against for leaks: the `against` setting, and the data's other splits.

Their labels are not used, and may be missing.
"""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from deepcurl.config.schema import ReadOptions
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS, IN_MEMORY
from deepcurl.data.sources.directory_tree import IMAGE_SUFFIXES, scan_directory
from deepcurl.data.sources.discovery import find_source_files
from deepcurl.data.sources.fingerprints import compute_files_fingerprint
from deepcurl.data.sources.named_splits import ALL_SPLITS, SPLIT_PATTERNS, SplitRequest, parse_split_word
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.data.tables.manifests import read_manifest
from deepcurl.data.tables.table_file import TABLE_SUFFIXES
from deepcurl.errors import DeepCurlError

ALL_ROWS_REQUEST = SplitRequest("test", ALL_SPLITS)


def find_comparison_files(source: str) -> SourceFiles:
    """Return the files of the `against` source, which may be one image.

    A directory yields all its images, unless a manifest gives groups.
    """
    root = Path(source).expanduser()
    if root.is_file() and IMAGE_SUFFIXES.search(root.name):
        return SourceFiles("class_directories", root.parent, [root.name])
    if not root.is_dir():
        return replace(find_source_files(source, "test"), requires_labels=False, request=ALL_ROWS_REQUEST)
    images = scan_directory(root).images
    with suppress(DeepCurlError):
        files = find_source_files(source, "test")
        if not images or (files.manifest and any(files.manifest.groups)):
            return replace(files, requires_labels=False, request=ALL_ROWS_REQUEST)
    if not images:
        raise DeepCurlError(f"{source} has no images")
    return SourceFiles("class_directories", root, images)


def find_other_splits(options: ReadOptions) -> dict[str, SourceFiles]:
    """Return, by name, the splits in other files of the directory `options.data`, or beside that label file."""
    if options.data in BUILT_IN_DATASETS or options.data == IN_MEMORY:
        return {}
    path = Path(options.data).expanduser()
    if not path.is_dir():
        return _find_sibling_splits(path)
    try:
        files = find_source_files(options.data, "data", options.labels_from, options.label_column, options.split)
    except DeepCurlError:  # a study of format 1 may have a layout that is now rejected
        return {}
    return {name: replace(split, request=ALL_ROWS_REQUEST) for name, split in files.other_splits.items()}


def _find_sibling_splits(path: Path) -> dict[str, SourceFiles]:
    """Return the evaluation splits beside the training label file `path`: `test_1.csv` for `train_1.csv`."""
    match = re.fullmatch(rf"(?P<prefix>.*?)(?P<word>{SPLIT_PATTERNS['train']})(?P<suffix>.*)", path.name, re.IGNORECASE)
    if not match or path.suffix.lower() not in TABLE_SUFFIXES:
        return {}
    split_types = ("test",) if match["word"].lower() == "trainval" else ("test", "val")
    pattern = re.compile(f"{re.escape(match['prefix'])}(.+){re.escape(match['suffix'])}", re.IGNORECASE)
    list_images = cache(lambda: scan_directory(path.parent).images)
    splits = {}
    for sibling in sorted(path.parent.glob("*")):
        if (sibling_match := pattern.fullmatch(sibling.name)) and parse_split_word(sibling_match[1]) in split_types:
            with suppress(DeepCurlError, OSError):  # the user did not name this file, so it must not fail the study
                manifest = read_manifest(sibling, path.parent, list_images, None, [sibling], requires_labels=False)
                files = SourceFiles("manifest", path.parent, [sibling.name], manifest=replace(manifest, splits=None))
                splits[sibling.stem] = replace(files, requires_labels=False, request=ALL_ROWS_REQUEST)
    return splits


def compute_comparison_fingerprint(source: str) -> str:
    """Return the fingerprint of the `against` source."""
    return source if source in BUILT_IN_DATASETS else compute_files_fingerprint(find_comparison_files(source))


def compute_split_fingerprints(options: ReadOptions) -> list[str]:
    """Return the fingerprint of each split of `find_other_splits`."""
    return [compute_files_fingerprint(files) for files in find_other_splits(options).values()]
