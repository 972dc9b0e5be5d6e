"""Detect changes to a source since it was scored. Content is compared, so a touched or copied file is unchanged."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from deepcurl.config.schema import PROBABILITIES
from deepcurl.data.dataset import DatasetSummary, load_prepared_dataset
from deepcurl.data.images.decoding import DecodedImage, ImageDecoder
from deepcurl.data.images.pixel_cache import hash_file
from deepcurl.data.source_index import SourceIndex
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.precomputed import iterate_float32_chunks
from deepcurl.paths import PreparedPaths
from deepcurl.utils.files import is_complete_file
from deepcurl.utils.parallel import map_ordered
from deepcurl.utils.parquet import read_arrays


def describe_row_changes(source: DatasetSource, index: SourceIndex) -> Iterator[str]:
    """Yield a message for each id, label or split in which `source` differs from its earlier `index`."""
    current_labels = dict(zip(source.ids, source.labels, strict=True))
    indexed_labels = dict(zip(index.ids, index.labels, strict=True))
    yield from (f"{example_id!r} is missing" for example_id in indexed_labels if example_id not in current_labels)
    yield from (f"{example_id!r} is new" for example_id in current_labels if example_id not in indexed_labels)
    for example_id, label in indexed_labels.items():
        if current_labels.get(example_id, label) != label:
            yield f"{example_id!r} has a different label"
    if index.splits and source.splits:
        current_splits = dict(zip(source.ids, source.splits.get_row_names(len(source.ids)), strict=True))
        for example_id, split in zip(index.ids, index.splits, strict=True):
            if current_splits.get(example_id, split) != split:
                yield f"{example_id!r} is in a different split"


def describe_content_changes(
    source: DatasetSource, rows: np.ndarray, paths: PreparedPaths, crop: bool, threads: int
) -> Iterator[str]:
    """Yield a message for each example of the dataset at `paths` whose image or arrays differ in `source`.

    `rows` (N,) has the source row of each prepared example. `crop` must be the setting that it was prepared with.
    """
    dataset, order = load_prepared_dataset(paths), np.argsort(rows)
    if source.image_loader:
        is_unchanged = _compare_images(source, rows, order, paths, dataset.summary, crop, threads)
    else:
        is_unchanged = _compare_arrays(source, rows, paths)[order]
    yield from (f"{example_id!r} has different content" for example_id in dataset.ids[order[~is_unchanged]].tolist())


def _compare_images(
    source: DatasetSource,
    rows: np.ndarray,
    order: np.ndarray,
    paths: PreparedPaths,
    summary: DatasetSummary,
    crop: bool,
    threads: int,
) -> np.ndarray:
    """Return a mask (N,) of the unchanged images among `rows[order]`, which ascend.

    Files are compared by hash if the pixel cache has a current hash for each. Otherwise the images are decoded again.
    """
    load_images = partial(source.load_images, rows[order])
    pixel_hashes = read_arrays(paths.examples, ["pixels"])["pixels"]
    cached = read_arrays(paths.cached_files) if is_complete_file(paths.cached_files) else {}
    is_cache_current = cached and np.array_equal(cached["pixels"], pixel_hashes)
    if is_cache_current and all(isinstance(file_hash, str) for file_hash in cached["file"]):
        file_hashes = map_ordered(lambda image: isinstance(image, Path) and hash_file(image), load_images(), threads)
        pairs = zip(file_hashes, cached["file"][order], strict=True)
        return np.array([actual == expected for actual, expected in pairs])
    decoder = ImageDecoder(load_images, summary["size"], threads, crop=crop, value_ranges=summary.get("levels"))
    return np.array(
        [
            isinstance(image, DecodedImage) and image.pixel_hash == expected_hash
            for image, expected_hash in zip(decoder, pixel_hashes[order], strict=True)
        ]
    )


def _compare_arrays(source: DatasetSource, rows: np.ndarray, paths: PreparedPaths) -> np.ndarray:
    """Return a mask (N,) of the `rows` whose embeddings and probabilities equal the prepared ones."""
    is_unchanged = np.ones(len(rows), bool)
    for name, values in source.arrays.items():
        path = paths.get_array_path(name)
        prepared_values = np.load(path, "r") if path.exists() else np.empty((0, 0))
        if values.shape[1] != prepared_values.shape[1]:
            return np.zeros(len(rows), bool)
        chunk_masks = []
        chunk_pairs = zip(iterate_float32_chunks(values, rows), iterate_float32_chunks(prepared_values), strict=True)
        for actual, expected in chunk_pairs:
            if name == PROBABILITIES:  # preparation reorders their columns
                actual, expected = np.sort(actual), np.sort(expected)
            chunk_masks.append((actual == expected).all(1))
        is_unchanged &= np.concatenate(chunk_masks)
    return is_unchanged
