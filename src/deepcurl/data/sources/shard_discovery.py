"""Find the shards of a source (Parquet, WebDataset or IDX), and the split of each. Nothing is decoded."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from deepcurl.data.sources.named_splits import (
    ALL_SPLITS,
    UNASSIGNED,
    SplitRequest,
    infer_path_split_type,
    infer_split_type,
)
from deepcurl.data.sources.source_files import SourceFiles, SourceFormat
from deepcurl.data.tables import columns
from deepcurl.errors import DeepCurlError

IDX_IMAGES = re.compile(r"images([-.])idx3-ubyte(\.gz)?$")
SHARD_SUFFIXES: dict[SourceFormat, tuple[str, ...]] = {
    "parquet": (".parquet",),
    "webdataset": (".tar", ".tar.gz", ".tgz"),
}
BRACE_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")
MAX_SHARD_COUNT = 100_000


def get_shard_format(name: str) -> SourceFormat | None:
    """Return the format in `SHARD_SUFFIXES` that the file `name` has, or None."""
    return next(
        (shard_format for shard_format, suffixes in SHARD_SUFFIXES.items() if name.lower().endswith(suffixes)), None
    )


def match_shards(source: str, pattern: Path) -> SourceFiles:
    """Return the shards that a glob or a range such as `train-{000..009}.tar` matches, in sorted order."""
    # Path.glob takes no absolute pattern.
    matches = [match for name in _expand_range(str(pattern)) for match in glob.glob(name, recursive=True)]  # noqa: PTH207
    for shard_format in SHARD_SUFFIXES:
        if paths := [Path(match).absolute() for match in matches if get_shard_format(match) == shard_format]:
            root = Path(os.path.commonpath([path.parent for path in paths]))
            names = sorted(path.relative_to(root).as_posix() for path in paths)
            splits = _group_by_split(names)
            return SourceFiles(shard_format, root, names, split_files=splits if len(splits) > 1 else {})
    raise DeepCurlError(f"{source}: no such file or directory")


def _expand_range(pattern: str) -> list[str]:
    """Return a pattern for each number of the brace range in `pattern`. Each must match a file."""
    if not (match := BRACE_RANGE.search(pattern)):
        return [pattern]
    numbers = range(int(match[1]), int(match[2]) + 1)
    if len(numbers) > MAX_SHARD_COUNT:
        raise DeepCurlError(f"{pattern} names {len(numbers):,} shards, and the limit is {MAX_SHARD_COUNT:,}")
    patterns = [f"{pattern[: match.start()]}{number:0{len(match[1])}}{pattern[match.end() :]}" for number in numbers]
    if missing := next((name for name in patterns if not glob.glob(name, recursive=True)), None):  # noqa: PTH207
        raise DeepCurlError(f"{missing}: no such file")
    return patterns


def _group_by_split(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the files of each split type, the training split first."""
    groups: dict[str, list[str]] = {}
    for name in names:
        split_type = infer_path_split_type(re.sub(r"(?<![a-z0-9])t10k", "test", name))  # MNIST's test split is `t10k`
        groups.setdefault(split_type or UNASSIGNED, []).append(name)
    return dict(sorted(groups.items(), key=lambda item: item[0] != "train"))


def find_idx_pair(images_path: Path) -> list[str]:
    """Return the names of the IDX file `images_path` and of its labels file."""
    labels_name = IDX_IMAGES.sub(r"labels\1idx1-ubyte", images_path.name)
    for name in (labels_name, f"{labels_name}.gz"):
        if images_path.with_name(name).is_file():
            return [images_path.name, name]
    raise DeepCurlError(f"{images_path} needs its labels beside it, as {labels_name} or {labels_name}.gz")


def find_idx_pairs(root: Path, names: Iterable[str]) -> SourceFiles | None:
    """Return all IDX pairs directly in `root`, the training split first. Rows are numbered across the pairs."""
    # A file and its gzipped copy count once.
    image_files = {name.removesuffix(".gz"): name for name in names if "/" not in name and IDX_IMAGES.search(name)}
    if not image_files:
        return None
    ordered_files = sorted(image_files.values(), key=lambda name: "train" not in name.lower())
    pairs = [name for images_name in ordered_files for name in find_idx_pair(root / images_name)]
    return SourceFiles("idx", root, pairs, split_files=_group_by_split(ordered_files))


def find_shards(
    root: Path, names: Iterable[str], shard_format: SourceFormat, request: SplitRequest
) -> SourceFiles | None:
    """Return the shards of `shard_format` that belong to the requested split. Rows are numbered within that split."""
    shards = [name for name in names if get_shard_format(name) == shard_format]
    groups = _group_by_split(shards)
    named_splits = [split for split in groups if infer_split_type(split)]
    if len(named_splits) < 2:
        return SourceFiles(shard_format, root, shards, split_files=groups if named_splits else {}) if shards else None
    if not (selected := request.match_names(groups)):
        commands = [[root, "--split", split] for split in [*named_splits, ALL_SPLITS]]
        raise columns.build_ambiguity_error(f"{root} has several splits, and none for training", commands)
    splits = {
        split: SourceFiles(shard_format, root, files, split=split, requires_labels=False)
        for split, files in groups.items()
    }
    selected_files = splits.pop(selected[0])
    unassigned_files = splits.pop(UNASSIGNED).file_names if UNASSIGNED in splits else []
    return replace(selected_files, requires_labels=True, other_splits=splits, unread_paths=unassigned_files)
