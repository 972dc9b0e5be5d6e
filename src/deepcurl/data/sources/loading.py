"""Open a built-in dataset or a path as a `DatasetSource`."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from deepcurl.data.images.bit_depth import scale_to_uint8
from deepcurl.data.sources import discovery, downloads
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS
from deepcurl.data.sources.dataset_source import DatasetSource, escape_file_name
from deepcurl.data.sources.label_overrides import apply_label_file
from deepcurl.data.sources.named_splits import LEGACY_ROWS, SourceRole
from deepcurl.data.sources.precomputed import attach_arrays
from deepcurl.data.sources.readers import class_directories, idx, manifest, npz, parquet, webdataset
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.data.sources.split_selection import select_split
from deepcurl.data.tables.labels import merge_label_spellings
from deepcurl.data.tables.table_file import MissingColumnsError
from deepcurl.errors import DeepCurlError, prefix_errors

READERS = {
    "class_directories": class_directories.read_class_directories,
    "manifest": manifest.read_manifest_source,
    "parquet": parquet.read_parquet_shards,
    "npz": npz.read_npz,
    "idx": idx.read_idx_pairs,
    "webdataset": webdataset.read_tar_shards,
}
"""The reader of each `SourceFormat`."""


def open_source(
    source: str,
    role: SourceRole,
    labels_from: str | None = None,
    label_column: str | None = None,
    split: str | None = None,
) -> DatasetSource:
    """Read `source`, a built-in name or a path, with normalized labels and the requested split selected.

    The other parameters are those of `discovery.find_source_files`. For a built-in dataset, `role` selects the split.
    """
    if source in BUILT_IN_DATASETS:
        if split not in (None, "train", LEGACY_ROWS):
            raise DeepCurlError(f"the built-in dataset {source!r} has one split to score: remove `split` ({split!r})")
        split = None
    if source == "digits":
        return _load_digits(role)
    files = discovery.find_source_files(resolve_source_path(source, role), role, labels_from, label_column, split)
    return normalize_source_labels((read_optionally_labeled_files if files.label_file else read_source_files)(files))


def resolve_source_path(source: str, role: SourceRole) -> str:
    """Return the cached file of a built-in dataset, downloading it if necessary. Return a path unchanged."""
    if source == "cifar10h":  # the votes are on CIFAR-10's test images, so the splits swap roles
        return str(downloads.download_split("cifar10", train=role == "test"))
    return str(downloads.download_split(source, train=role == "data")) if source in BUILT_IN_DATASETS else source


def read_source_files(files: SourceFiles) -> DatasetSource:
    """Read `files` with the reader of their format, and select the split of `files.request`. Labels are as stored."""
    if files.format not in READERS:
        raise DeepCurlError(
            f"{files.paths[0]} is not a supported dataset: pass a directory of images, a table file of paths and "
            "labels, a .parquet, .tar or .npz, or an IDX images file"
        )
    source = READERS[files.format](files)
    skipped_files = {escape_file_name(name): escape_file_name(reason) for name, reason in files.skipped_files.items()}
    source = replace(
        source,
        split=files.split and escape_file_name(files.split),
        other_file_splits=[escape_file_name(name) for name in files.other_splits],
        unread_paths=[escape_file_name(name) for name in files.unread_paths],
        skipped_files=source.skipped_files | skipped_files,
    )
    source_name = str(files.command_arguments[0] if files.command_arguments else files.root)
    source = select_split(source, files.request, source_name, files.command_arguments)
    with prefix_errors(source_name):
        return attach_arrays(source, source.arrays)


def read_optionally_labeled_files(files: SourceFiles) -> DatasetSource:
    """Like `read_source_files`, but `files` need not store labels, and `files.label_file` overrides those that do."""
    try:
        source = read_source_files(files)
    except MissingColumnsError:
        source = read_source_files(replace(files, requires_labels=False))
    return apply_label_file(source, files.label_file)


def normalize_source_labels(source: DatasetSource) -> DatasetSource:
    """Merge the spellings of each class. Classes that the source declares in `class_names` are never merged."""
    if source.class_names:
        return source
    labels, merged_labels = merge_label_spellings(source.labels)
    return replace(source, labels=labels, merged_labels=merged_labels)


def _load_digits(role: SourceRole) -> DatasetSource:
    """Load scikit-learn's digits. Every fifth example of each class belongs to the test split."""
    # The bundled file is read directly, because importing scikit-learn takes a second.
    spec = find_spec("sklearn")
    assert spec and spec.origin
    table = np.loadtxt(Path(spec.origin).parent / "datasets/data/digits.csv.gz", delimiter=",", dtype=np.int64)
    labels = table[:, -1]
    is_test = np.zeros(len(table), dtype=bool)
    for digit in range(10):
        is_test[np.flatnonzero(labels == digit)[4::5]] = True
    ids = np.flatnonzero(is_test if role == "test" else ~is_test)
    images = scale_to_uint8(table[ids, :-1].reshape(-1, 8, 8, 1), (0, 16))
    return DatasetSource(ids.tolist(), labels[ids].tolist(), lambda rows: images[rows], "scikit-learn")
