"""Decode examples outside a study's prepared data as that was decoded: new data, and the study's unlabeled rows."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepcurl.config.schema import EMBEDDINGS, DatasetSettings
from deepcurl.data.dataset import DatasetSummary
from deepcurl.data.dataset_writer import (
    UNLABELED_REASONS,
    NoUsableExamplesError,
    WrittenImages,
    write_dataset_tables,
    write_images,
    write_precomputed_array,
)
from deepcurl.data.images.formats import UnreadableImageError
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.tables.relative_ids import make_ids_relative
from deepcurl.paths import PreparedPaths, StudyPaths
from deepcurl.study.comparison_sets import build_decoder
from deepcurl.study.preprocessing import read_preprocessing_record
from deepcurl.utils.files import is_complete_file, read_json, write_file_atomically, write_json
from deepcurl.utils.hashing import create_rng
from deepcurl.utils.parquet import read_arrays, write_table
lazy from deepcurl.report.source_images import read_image_size


def write_new_examples(
    paths: StudyPaths,
    set_paths: PreparedPaths,
    source_name: str,
    source: DatasetSource,
    rows: np.ndarray,
    threads: int,
    embed: Callable[..., np.ndarray] | None = None,
) -> WrittenImages:
    """Decode the ascending `rows` of `source` into `set_paths`, without their labels. Errors name `source_name`.

    `embed` computes their embeddings, and is as in `prepare_dataset`.
    """
    summary: DatasetSummary = read_json(paths.data.summary)
    record = read_preprocessing_record(paths)
    is_cropped = bool(record and record.framing.crop)
    source = replace(
        source,
        labels=summary["classes"][:1] * len(source.ids),
        image_loader=source.image_loader if summary["size"] else None,
        arrays={name: values for name, values in source.arrays.items() if name == EMBEDDINGS},
    )
    if not source.image_loader:
        summary = {**summary, "size": 0, "channels": 1}
    with write_file_atomically(set_paths.images) as temporary_path:
        decoder = build_decoder(summary, is_cropped, threads, source, rows)
        images = write_images(temporary_path, source_name, source, rows, decoder, channels=summary["channels"])
    _write_display_table(set_paths.display, images, is_cropped)
    set_summary = write_dataset_tables(set_paths, images, summary["classes"], flip=False)
    if embed:
        embeddings = embed(np.load(set_paths.images, "r"), images.pixel_hashes, lambda fraction: None)
        write_precomputed_array(set_paths, set_summary, EMBEDDINGS, embeddings)
        write_json(set_paths.summary, set_summary)
    return images


def _write_display_table(path: Path, images: WrittenImages, is_cropped: bool) -> None:
    """Write each image's width over its height, and the directory that the ids are relative to, if there is one."""
    source, aspect_ratios = images.source, np.ones(len(images.rows), np.float32)
    relative_ids, directories = make_ids_relative([source.ids[row] for row in images.rows]), set()
    for index, raw_image in enumerate(source.load_images(np.array(images.rows))):
        with suppress(UnreadableImageError):
            aspect_ratios[index] = 1 if is_cropped else np.divide(*read_image_size(raw_image))
        id_parts = Path(relative_ids[index]).parts
        is_file = isinstance(raw_image, Path) and raw_image.parts[-len(id_parts) :] == id_parts
        directories.add(raw_image.parts[: -len(id_parts)] if isinstance(raw_image, Path) and is_file else None)
    # A browser would scale images of more than 8 bits differently.
    parts = directories.pop() if len(directories) == 1 and not images.decoder.value_ranges else None
    metadata = {"directory": None if parts is None else str(Path(*parts).resolve())}
    write_table(path, {"aspect_ratio": aspect_ratios}, metadata)


def has_undecoded_rows(paths: StudyPaths) -> bool:
    """Return whether an earlier release prepared the data, and skipped rows because they have no label."""
    if paths.unlabeled.directory.exists() or not is_complete_file(paths.data.skipped):
        return False
    return bool(np.isin(read_arrays(paths.data.skipped, ["reason"])["reason"], UNLABELED_REASONS).any())


def write_unlabeled_rows(
    paths: StudyPaths,
    source: DatasetSource,
    settings: DatasetSettings,
    threads: int,
    embed: Callable[..., np.ndarray] | None = None,
) -> None:
    """Decode the unlabeled rows of the study's `source` into `paths.unlabeled`, which has no files if none is usable.

    With `settings.limit`, a seeded sample of at most that many rows is decoded.
    """
    shutil.rmtree(paths.unlabeled.directory, ignore_errors=True)
    rows = np.setdiff1d(source.get_selected_rows(), source.get_labeled_rows())
    rows = np.sort(create_rng(settings.seed, "unlabeled").permutation(rows)[: settings.limit])
    if not len(rows):
        return
    paths.unlabeled.directory.mkdir()
    if source.image_loader or EMBEDDINGS in source.arrays:
        with suppress(NoUsableExamplesError):
            source = replace(source, skipped_files={})
            write_new_examples(paths, paths.unlabeled, "the data", source, rows, threads, embed)
