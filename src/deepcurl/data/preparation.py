"""Prepare a study's dataset from its source: sample the rows, validate the classes and decode the images once."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from deepcurl.config.schema import DatasetSettings, ResizePolicy
from deepcurl.data.dataset import DatasetSummary
from deepcurl.data.dataset_writer import write_dataset_tables, write_images
from deepcurl.data.grouping import factorize_values
from deepcurl.data.images.decoding import ImageDecoder, compute_default_size
from deepcurl.data.images.pixel_cache import PixelCache
from deepcurl.data.sampling import draw_stratified_sample
from deepcurl.data.source_index import SourceIndex
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS, IN_MEMORY
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.precomputed import validate_held_out
from deepcurl.errors import DeepCurlError
from deepcurl.paths import PreparedPaths
from deepcurl.utils.files import write_file_atomically
from deepcurl.utils.hashing import compute_hash
from deepcurl.utils.parquet import write_table

MAX_SINGLETON_COUNT = 50
"""The number of single-example classes that is accepted even if they make up most of the dataset."""


def write_prepared_dataset(
    paths: PreparedPaths,
    source: DatasetSource,
    settings: DatasetSettings,
    resize_policy: ResizePolicy,
    threads: int,
    progress: Callable[[float], None],
    version: int = 0,
    find_duplicates: Callable[..., np.ndarray] | None = None,
) -> DatasetSummary:
    """Decode the labeled rows of `source`, write the prepared dataset and the source index, and return the summary.

    `progress` receives the decoded fraction, in [0, 1]. Pixels cached by another `version` of the step are not reused.
    `find_duplicates` is that of `write_dataset_tables`, with the images as an additional first argument;
    without it, only exact duplicates are grouped.
    """
    source_name = "the data" if settings.data == IN_MEMORY else settings.data
    if not settings.held_out:
        validate_held_out(source)
    rows = source.get_labeled_rows()
    sample_suffix = ""
    if settings.limit is not None and settings.limit < len(rows):
        class_indices = factorize_values(source.labels[row] for row in rows)
        rows = rows[draw_stratified_sample(class_indices, settings.limit, settings.seed)]
        sample_suffix = f" in a sample of {settings.limit} (limit)"
    _validate_class_sizes(source, rows, f"{source_name}{sample_suffix}")

    size = (settings.image_size or compute_default_size(source, rows, resize_policy)) if source.image_loader else 0
    cache = PixelCache(paths, compute_hash(version, size, resize_policy.crop))
    decoder = ImageDecoder(partial(source.load_images, rows), size, threads, crop=resize_policy.crop, cache=cache)
    with write_file_atomically(paths.images) as temporary_path:
        written = write_images(temporary_path, source_name, source, rows, decoder, progress=progress)
        classes = list(dict.fromkeys(written.get_labels()))
        if len(classes) < 2:
            noun = "readable images" if source.image_loader else "examples"
            raise DeepCurlError(
                f"{source_name} has {noun} of only one class, {classes[0]!r}{sample_suffix}: at least two are required"
            )
        paths.summary.unlink(missing_ok=True)
    # High-depth pixels depend on the value range of the whole dataset, so they cannot be cached per file.
    cache.replace_entries([] if decoder.value_ranges else written.file_hashes, written.pixel_hashes)
    write_table(paths.resolutions, {"resolution": np.float32(written.resolutions)})
    SourceIndex.from_source(source).write_parquet(paths.index)

    built_in_dataset = BUILT_IN_DATASETS.get(settings.data)
    return write_dataset_tables(
        paths,
        written,
        classes,
        flip=built_in_dataset.flip if built_in_dataset else written.channels == 3,
        group_duplicates=settings.group_duplicates,
        label_noise=settings.label_noise,
        seed=settings.seed,
        find_duplicates=partial(find_duplicates, np.load(paths.images, "r")) if find_duplicates and size else None,
    )


def _validate_class_sizes(source: DatasetSource, rows: np.ndarray, source_name: str) -> None:
    """Raise DeepCurlError if most `rows` have a unique label, because time and memory grow with rows × classes."""
    singletons = [label for label, count in Counter(source.labels[row] for row in rows).items() if count == 1]
    if len(singletons) > max(MAX_SINGLETON_COUNT, len(rows) / 2):
        origin = f" ({source.label_origin})" if source.label_origin else ""
        raise DeepCurlError(
            f"{source_name}: {len(singletons):,} of {len(rows):,} labels{origin} occur only once, such as "
            f"{singletons[0]!r:.60}, so they look like ids, captions or measurements: provide class labels "
            "(`label_column` selects their column), or merge or remove the single-example classes"
        )
