"""The size of a study's data: as prepared, or from the source's listing and a sample of its images.

Nothing is written or downloaded.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from deepcurl.config.schema import EMBEDDINGS, ReadOptions, ResizePolicy, select_fields
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS
from deepcurl.data.sources.discovery import get_test_labels_from
from deepcurl.data.sources.named_splits import get_test_split
from deepcurl.errors import DeepCurlError, prefix_errors
from deepcurl.paths import PreparedPaths
from deepcurl.pipeline.definitions import ATTACH, PREPARE, StudyJobs
from deepcurl.pipeline.resources import DatasetShape
from deepcurl.pipeline.steps import JobName
from deepcurl.study.preprocessing import has_trained_members, read_preprocessing_record, resolve_split
from deepcurl.utils.files import is_complete_file, read_json
lazy from deepcurl.data.grouping import factorize_values
lazy from deepcurl.data.images.decoding import ImageDecoder, compute_default_size
lazy from deepcurl.data.sampling import draw_stratified_sample
lazy from deepcurl.data.sources.dataset_source import DatasetSource
lazy from deepcurl.data.sources.loading import open_source
lazy from deepcurl.study.comparison_sets import build_decoder, open_comparison_sources
lazy from deepcurl.utils.parquet import read_arrays

SAMPLE_IMAGE_COUNT = 16
DEFAULT_DECODING_SECONDS = 2e-4
"""For one image of 32 × 32 pixels that was not sampled. Larger images take longer, by their side."""
BUILT_IN_TEST_COUNTS = {"digits": 355, "cifar10h": 50_000, "food101": 25_250}
DEFAULT_BUILT_IN_TEST_COUNT = 10_000
GRAYSCALE_DATASETS = ("digits", "mnist", "fashion_mnist")


@dataclass(frozen=True)
class DataSize:
    shape: DatasetShape
    origin: Literal["prepared", "source", "built-in"]
    embedding_size: int = 0  # of the embeddings that come with the data
    test_count: int = 0
    comparison_count: int = 0  # the examples that are searched for leaks, including the test set
    sampled_decoding_seconds: float | None = None  # CPU time for one image
    is_unchanged: bool = False  # whether the prepared data exists, and pending jobs will keep its content
    unlabeled_count: int = 0  # the rows that `predict` decodes

    @property
    def decoding_seconds(self) -> float:
        if self.sampled_decoding_seconds is None:
            return DEFAULT_DECODING_SECONDS * self.shape.image_size / 32
        return self.sampled_decoding_seconds


def read_prepared_size(study: StudyJobs) -> DataSize | None:
    """Return the size of the data that the study's finished jobs ran on, or None if none is prepared."""
    paths = study.paths
    if not is_complete_file(paths.data.summary):
        return None
    embeddings_path = paths.data.get_array_path(EMBEDDINGS)
    return DataSize(
        study.get_shape(),
        "prepared",
        np.load(embeddings_path, "r").shape[1] if is_complete_file(embeddings_path) else 0,
        _count_prepared_examples(paths.test),
        sum(_count_prepared_examples(PreparedPaths(directory)) for directory in paths.comparison_sets.glob("*")),
        is_unchanged=True,
        unlabeled_count=study.count_unlabeled_rows(),
    )


def read_data_size(study: StudyJobs, pending: Collection[JobName]) -> DataSize:
    """Return the size of the data after the `pending` jobs have prepared it."""
    size = None if PREPARE in pending else read_prepared_size(study)
    if size and ATTACH not in pending:
        return size
    with prefix_errors(f"studies.{study.name}"):
        if size:
            splits = (study.paths.data.directory / "splits").glob("*")
            size = replace(size, comparison_count=sum(_count_prepared_examples(PreparedPaths(path)) for path in splits))
        else:
            size = _read_source_size(study)
        return _add_auxiliary_counts(study, size) if ATTACH in pending else size


def _count_prepared_examples(paths: PreparedPaths) -> int:
    with suppress(KeyError):
        return int(read_json(paths.summary)["examples"]) if is_complete_file(paths.summary) else 0
    return 0


def _read_source_size(study: StudyJobs) -> DataSize:
    settings = study.settings
    policy: ResizePolicy = study.get_spec(PREPARE).arguments["framing"]
    if built_in := BUILT_IN_DATASETS.get(settings.data):
        example_count = min(built_in.example_count, settings.limit or built_in.example_count)
        image_size = settings.image_size or min(built_in.image_size, policy.largest)
        channel_count = 1 if settings.data in GRAYSCALE_DATASETS else 3
        shape = DatasetShape(example_count, built_in.class_count, image_size, channel_count)
        return DataSize(shape, "built-in", is_unchanged=_has_current_preparation(study))
    split = resolve_split(study.paths, settings.split)
    source = open_source(settings.data, "data", settings.labels_from, settings.label_column, split)
    rows = source.get_labeled_rows()
    if settings.limit and settings.limit < len(rows):
        class_indices = factorize_values(source.labels[row] for row in rows)
        rows = rows[draw_stratified_sample(class_indices, settings.limit, settings.seed)]
    class_count = len({source.labels[row] for row in rows.tolist()})
    image_size, channel_count, decoding_seconds = (
        _sample_images(source, rows, settings.image_size, policy) if source.image_loader and len(rows) else (0, 1, 0.0)
    )
    is_unchanged = _has_current_preparation(study) or _matches_prepared_data(study, source, rows, image_size)
    return DataSize(
        study.get_shape() if is_unchanged else DatasetShape(len(rows), class_count, image_size, channel_count),
        "source",
        source.arrays[EMBEDDINGS].shape[1] if EMBEDDINGS in source.arrays else 0,
        comparison_count=sum(map(len, source.get_unselected_splits().values())),
        sampled_decoding_seconds=decoding_seconds,
        is_unchanged=is_unchanged,
    )


def _has_current_preparation(study: StudyJobs) -> bool:
    """Return whether `prepare` has run with the same settings and files, and so is only forced or lacks an output."""
    spec = study.get_spec(PREPARE)
    has_same_key = not spec.force and spec.state.read_record().get("key") == spec.key
    return has_same_key and is_complete_file(study.paths.data.summary)


def _matches_prepared_data(study: StudyJobs, source: DatasetSource, rows: np.ndarray, image_size: int) -> bool:
    """Return whether `rows` of `source` have the prepared ids and labels, and their first images the prepared pixels.

    Copying or touching a source makes `prepare` run again, but retrains nothing.
    """
    paths = study.paths
    if not all(map(is_complete_file, paths.data.files)):
        return False
    with suppress(DeepCurlError, KeyError):  # data of an earlier format
        summary, examples = read_json(paths.data.summary), read_arrays(paths.data.examples)
        skipped_ids = set(read_arrays(paths.data.skipped, ["id"])["id"].tolist())
        rows = rows[np.array([source.ids[row] not in skipped_ids for row in rows.tolist()], bool)]
        labels = [str(summary["classes"][index]) for index in examples["clean_label"].tolist()]
        flipped_count = int((examples["label"] != examples["clean_label"]).sum())
        record = read_preprocessing_record(paths)
        # Trained members keep the size that their data was decoded at, unless `image_size` changes.
        size = summary["size"] if has_trained_members(paths) and not study.settings.image_size else image_size
        decoder = build_decoder(summary, bool(record and record.framing.crop), 1, source, rows[:SAMPLE_IMAGE_COUNT])
        return (
            [source.ids[row] for row in rows.tolist()] == examples["id"].tolist()
            and [str(source.labels[row]) for row in rows.tolist()] == labels
            and flipped_count == round(study.settings.label_noise * len(rows))
            and 0 < size == summary["size"]
            and [getattr(image, "pixel_hash", None) for image in decoder]
            == examples["pixels"][:SAMPLE_IMAGE_COUNT].tolist()
        )
    return False


def _sample_images(
    source: DatasetSource, rows: np.ndarray, image_size: int | None, policy: ResizePolicy
) -> tuple[int, int, float]:
    """Return the stored side, the channel count, and the CPU seconds to decode one image, from a sample of `rows`."""
    images = list(source.load_images(rows[:SAMPLE_IMAGE_COUNT]))
    if isinstance(images[0], Path):  # spreading the sample over an archive would read all of it
        images = list(source.load_images(rows[:: max(1, len(rows) // SAMPLE_IMAGE_COUNT)][:SAMPLE_IMAGE_COUNT]))
    sample = replace(source, image_loader=lambda indices: [images[index] for index in indices])
    image_size = image_size or compute_default_size(sample, np.arange(len(images)), policy)
    list(ImageDecoder(lambda: images[:1], image_size, 1))  # loads the decoder's libraries
    start_time = time.process_time()
    decoded = list(ImageDecoder(lambda: images, image_size, 1))
    seconds = (time.process_time() - start_time) / len(images)
    return (
        image_size,
        max((image.pixels.shape[2] for image in decoded if not isinstance(image, str)), default=3),
        seconds,
    )


def _add_auxiliary_counts(study: StudyJobs, size: DataSize) -> DataSize:
    """Add the test set and the other sets that `attach` decodes. A built-in dataset is counted without opening it."""
    settings = study.settings
    options = replace(select_fields(ReadOptions, settings), split=resolve_split(study.paths, settings.split))
    test = settings.test or (settings.data if settings.curricula and settings.data in BUILT_IN_DATASETS else None)
    test_source, against, test_count = None, settings.against, 0
    comparison_count = size.comparison_count
    if test in BUILT_IN_DATASETS:
        test_count = BUILT_IN_TEST_COUNTS.get(test, DEFAULT_BUILT_IN_TEST_COUNT)
        comparison_count += test_count
    elif test:
        labels_from, split = get_test_labels_from(options.labels_from), get_test_split(options.split)
        test_source = open_source(test, "test", labels_from, options.label_column, split)
        test_count = len(test_source.get_labeled_rows())
    if against in BUILT_IN_DATASETS:
        comparison_count += BUILT_IN_TEST_COUNTS.get(against, DEFAULT_BUILT_IN_TEST_COUNT)
        against = None
    sources = open_comparison_sources(options, against, test_source).values()
    comparison_count += sum(len(source.get_selected_rows()) for source in sources)
    return replace(size, test_count=test_count, comparison_count=comparison_count)
