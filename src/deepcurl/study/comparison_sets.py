"""Decode the comparison sets in which leak detection searches: the test set, `against` and the unscored splits.

In this module, `summary` and `groups` describe the study's prepared data: `groups` has the group of each of its rows.
"""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from deepcurl.config.schema import EMBEDDINGS, ReadOptions
from deepcurl.data.dataset import DatasetSummary
from deepcurl.data.dataset_writer import NoUsableExamplesError, write_dataset_tables, write_images
from deepcurl.data.images.decoding import ImageDecoder
from deepcurl.data.source_index import SourceIndex
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS
from deepcurl.data.sources.comparison_sources import find_comparison_files, find_other_splits
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.loading import open_source, read_source_files
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.data.tables.labels import normalize_label_text
from deepcurl.errors import DeepCurlError
from deepcurl.paths import PreparedPaths, StudyPaths
from deepcurl.utils.files import link_or_copy_file, write_file_atomically
from deepcurl.utils.parquet import read_arrays, write_table

SPLITS_DIRECTORY = "splits"

DecoderFactory = Callable[[DatasetSource, np.ndarray], ImageDecoder]
"""Creates a decoder for some rows of a source: `build_decoder` with its first three arguments bound."""


def build_decoder(
    summary: DatasetSummary, crop: bool, threads: int, source: DatasetSource, rows: np.ndarray
) -> ImageDecoder:
    """Return a decoder of `rows` of `source` with the image size, channels and value ranges in `summary`."""
    return ImageDecoder(
        partial(source.load_images, rows),
        summary["size"],
        threads,
        grayscale=summary["channels"] == 1,
        crop=crop,
        value_ranges=summary.get("levels"),
    )


def select_comparable_inputs(
    paths: StudyPaths, description: str, source: DatasetSource, summary: DatasetSummary
) -> DatasetSource:
    """Return `source` with the inputs that the data has too: images, or else only embeddings of the same dimension.

    Raise DeepCurlError, naming the set by `description`, if it has no such inputs.
    """
    has_images = bool(source.image_loader)
    if has_images != bool(summary["size"]) or not (has_images or EMBEDDINGS in source.arrays):
        raise DeepCurlError(f"{description} needs {'images' if summary['size'] else 'embeddings'}, as the data has")
    if has_images:
        return source
    embeddings, data_path = source.arrays[EMBEDDINGS], paths.data.get_array_path(EMBEDDINGS)
    if not data_path.exists() or np.load(data_path, "r").shape[1] != embeddings.shape[1]:
        raise DeepCurlError(
            f"the embeddings of {description} have {embeddings.shape[1]} dimensions, unlike those of the data"
        )
    return replace(source, arrays={EMBEDDINGS: embeddings})


def find_shared_group_rows(source: DatasetSource, groups: list[str | None]) -> np.ndarray:
    """Return, for each row of `source`, the first row of the data that is in the same group, or -1.

    Groups are compared as text, since one file may store as numbers what another stores as strings.
    """
    first_row_by_group = {
        normalize_label_text(group): row for row, group in reversed(list(enumerate(groups))) if group is not None
    }
    rows = [
        -1 if group is None else first_row_by_group.get(normalize_label_text(str(group)), -1)
        for group in source.groups or [None] * len(source.ids)
    ]
    return np.array(rows, np.int64)


def open_comparison_sources(
    options: ReadOptions, against: str | None, test_source: DatasetSource | None
) -> dict[str, DatasetSource]:
    """Return `test_source`, the source `against` and the other splits of the data in `options`, by name.

    A split omits the image files that the first two already contain.
    """
    sources = {} if test_source is None else {"test": test_source}
    if against:
        is_data_file = against == options.data and not Path(against).expanduser().is_dir()
        if against in BUILT_IN_DATASETS or is_data_file:
            sources["against"] = open_source(against, "test")
        else:
            sources["against"] = read_source_files(find_comparison_files(against))
    splits = find_other_splits(options)
    compared_files = set().union(*map(_list_image_files, sources.values())) if splits else set()
    for name, split_files in splits.items():
        remaining_files = _exclude_files(split_files, compared_files)
        if remaining_files.file_names:
            sources[f"{name}/" if name in sources else name] = read_source_files(remaining_files)
    return sources


def _list_image_files(source: DatasetSource) -> set[object]:
    """Return the paths of the selected images of `source`, or an empty set if its first image is not a file."""
    rows = source.get_selected_rows()
    first_image = next(iter(source.load_images(rows[:1])), None)
    return set(source.load_images(rows)) if hasattr(first_image, "resolve") else set()


def _exclude_files(files: SourceFiles, excluded_paths: set[object]) -> SourceFiles:
    if files.manifest:
        rows = [row for row, path in enumerate(files.manifest.paths) if files.root / path not in excluded_paths]
        return replace(files, manifest=files.manifest.take_rows(rows), file_names=files.file_names if rows else [])
    return replace(files, file_names=[name for name in files.file_names if files.root / name not in excluded_paths])


def write_unselected_splits(
    paths: StudyPaths, source: DatasetSource, summary: DatasetSummary, create_decoder: DecoderFactory
) -> dict[str, str]:
    """Decode the unselected splits of the data's own `source`, and return the content hash of each by name.

    This runs with the preparation of the data, since an in-memory source is not available to later jobs.
    """
    shutil.rmtree(paths.data.directory / SPLITS_DIRECTORY, ignore_errors=True)
    splits = source.get_unselected_splits()
    if not splits or not (source.image_loader or EMBEDDINGS in source.arrays):
        return {}
    index = SourceIndex.from_source(source)
    groups = [index.groups[row] for row in read_arrays(paths.data.examples, ["row"])["row"].tolist()]
    arrays = {} if source.image_loader else {EMBEDDINGS: source.arrays[EMBEDDINGS]}
    hashes: dict[str, str] = {}
    for name in splits:
        split_source = replace(source, selected_splits=[name], arrays=arrays, skipped_files={})
        split_paths, description = _get_split_paths(paths, len(hashes)), f"the split {name!r}"
        with suppress(NoUsableExamplesError):
            hashes[name] = _write_set(split_paths, description, split_source, summary, groups, create_decoder)["hash"]
    return hashes


def write_comparison_sets(
    paths: StudyPaths,
    sources: dict[str, DatasetSource],
    summary: DatasetSummary,
    groups: list[str | None],
    create_decoder: DecoderFactory,
) -> list[str]:
    """Write a comparison set for each of `sources` and each split from `write_unselected_splits`; return the names.

    A split is omitted if nothing in it is readable, or if `sources` contain all of its images.
    """
    shutil.rmtree(paths.comparison_sets, ignore_errors=True)
    names: list[str] = []
    for name, source in sources.items():
        description = f"the set `{name}`"
        inputs = select_comparable_inputs(paths, description, source, summary)
        try:
            _write_set(paths.get_comparison_set(len(names)), description, inputs, summary, groups, create_decoder)
        except NoUsableExamplesError:
            if name == "against":
                raise
            continue
        names.append(name)
    compared_hashes = set().union(*(_read_pixel_hashes(paths.get_comparison_set(index)) for index in range(len(names))))
    for index, name in enumerate(summary.get("other_splits", {})):
        split_paths = _get_split_paths(paths, index)
        if not _read_pixel_hashes(split_paths) <= compared_hashes:
            for path in split_paths.directory.iterdir():
                link_or_copy_file(path, paths.get_comparison_set(len(names)).directory / path.name)
            names.append(f"{name} (split)" if name in names else name)
    return names


def _write_set(
    set_paths: PreparedPaths,
    description: str,
    source: DatasetSource,
    summary: DatasetSummary,
    groups: list[str | None],
    create_decoder: DecoderFactory,
) -> DatasetSummary:
    """Decode the selected rows of `source` into `set_paths`, without their labels, and return the set's summary."""
    rows = source.get_selected_rows()
    source = replace(source, labels=[0] * len(source.ids))
    with write_file_atomically(set_paths.images) as temporary_path:
        decoder = create_decoder(source, rows)
        images = write_images(temporary_path, description, source, rows, decoder, channels=summary["channels"])
    set_summary = write_dataset_tables(set_paths, images, [0], flip=False)
    write_table(set_paths.shared_groups, {"row": find_shared_group_rows(source, groups)[images.rows]})
    return set_summary


def _get_split_paths(paths: StudyPaths, index: int) -> PreparedPaths:
    return PreparedPaths(paths.data.directory / SPLITS_DIRECTORY / str(index))


def _read_pixel_hashes(set_paths: PreparedPaths) -> set[str]:
    return set(read_arrays(set_paths.examples, ["pixels"])["pixels"].tolist())
