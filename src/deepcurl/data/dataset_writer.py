"""Write the files of a prepared dataset: the training data, a test set or a comparison set."""

import hashlib
import shutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from deepcurl.config.schema import EMBEDDINGS, PROBABILITIES
from deepcurl.data.dataset import DatasetSummary
from deepcurl.data.grouping import find_first_occurrences, merge_groupings
from deepcurl.data.images.array_file import ImageArrayWriter
from deepcurl.data.images.decoding import DecodedImage, ImageDecoder, hash_array
from deepcurl.data.sampling import add_label_noise
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.description import describe_source
from deepcurl.data.sources.precomputed import iterate_float32_chunks
from deepcurl.data.tables.matching import build_class_lookup
from deepcurl.errors import DeepCurlError
from deepcurl.paths import PreparedPaths
from deepcurl.utils.files import write_file_atomically, write_json
from deepcurl.utils.hashing import compute_hash
from deepcurl.utils.parquet import write_table

UNLABELED_REASONS = NO_LABEL_REASON, NO_CLASS_DIRECTORY_REASON = "no label", "not in a class directory"


class NoUsableExamplesError(DeepCurlError):
    """Every row is unreadable or excluded."""


@dataclass
class WrittenImages:
    """The result of `write_images`: which rows of `source` were written, and why the others were not."""

    source: DatasetSource
    decoder: ImageDecoder
    channels: int = 1
    mean: list[float] = field(default_factory=list)  # per channel, for pixels scaled to [0, 1]
    std: list[float] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)  # the source row of each written image
    pixel_hashes: list[str] = field(default_factory=list)  # aligned with `rows`
    file_hashes: list[str | None] = field(default_factory=list)  # aligned with `rows`
    resolutions: list[float] = field(default_factory=list)  # aligned with `rows`
    skip_reasons: dict[int, str] = field(default_factory=dict)  # by source row
    overlap_count: int = 0  # the test images that are excluded because they or their group occur in the training data

    def get_labels(self) -> list[Any]:
        """Return the source's label for each written image."""
        return [self.source.labels[row] for row in self.rows]


def write_images(
    path: Path,
    source_name: str,
    source: DatasetSource,
    rows: np.ndarray,
    decoder: ImageDecoder,
    *,
    channels: int = 1,
    excluded_hashes: Collection[str] = (),
    progress: Callable[[float], None] = lambda fraction: None,
) -> WrittenImages:
    """Write the images of the ascending `rows`, which `decoder` yields, to `path` as (N, size, size, C) uint8.

    Unreadable images and those whose pixel hash is in `excluded_hashes` are omitted. C is at least `channels`, and
    size is 0 for a source without images. Raise NoUsableExamplesError, which names `source_name`, if no row remains.
    """
    required_bytes, free_bytes = len(rows) * decoder.size**2 * channels, shutil.disk_usage(path.parent).free
    if required_bytes > free_bytes:
        raise DeepCurlError(
            f"no space is left for {path.parent.resolve()}: images of {decoder.size} × {decoder.size} pixels need "
            f"at least {required_bytes / 2**20:,.0f} MB, and {free_bytes / 2**20:,.0f} MB are free"
        )
    written = WrittenImages(source, decoder)
    written.skip_reasons = {
        row: NO_CLASS_DIRECTORY_REASON if row in source.unclassified_rows else NO_LABEL_REASON
        for row in source.get_selected_rows().tolist()
        if source.labels[row] is None
    }
    progress_interval = max(1, len(rows) // 100)
    with path.open("w+b") as file:
        writer = ImageArrayWriter(file, decoder.size, channels)
        results = decoder if source.image_loader else _iterate_empty_images(source, rows)
        for index, (row, result) in enumerate(zip(rows.tolist(), results, strict=True)):
            if isinstance(result, str):
                written.skip_reasons[row] = result
            elif result.pixel_hash in excluded_hashes:
                written.overlap_count += 1
            else:
                writer.append_image(result.pixels)
                written.rows.append(row)
                written.pixel_hashes.append(result.pixel_hash)
                written.file_hashes.append(result.file_hash)
                written.resolutions.append(result.resolution)
            if index % progress_interval == 0:
                progress(index / len(rows))
        if not written.rows:
            raise _build_no_examples_error(source_name, written)
        writer.write_header()
        written.mean, written.std = writer.compute_channel_statistics()
        written.channels = writer.channels
    return written


def _iterate_empty_images(source: DatasetSource, rows: np.ndarray) -> Iterator[DecodedImage]:
    """Return a placeholder for each of the `rows` of a source without images.

    Its hash is that of the embedding: equal embeddings are exact duplicates, whereas equal probabilities need not be.
    """
    empty_pixels = np.empty((0, 0, 1), np.uint8)
    if EMBEDDINGS not in source.arrays:
        return (DecodedImage(empty_pixels, f"row {row}") for row in rows.tolist())
    chunks = iterate_float32_chunks(source.arrays[EMBEDDINGS], rows)
    return (DecodedImage(empty_pixels, hash_array(embedding)) for chunk in chunks for embedding in chunk)


def _build_no_examples_error(source_name: str, written: WrittenImages) -> NoUsableExamplesError:
    message = f"{source_name} has no usable {'images' if written.source.image_loader else 'examples'}"
    if written.overlap_count:
        message += f": {written.overlap_count} of them also occur in the training data"
    elif written.skip_reasons:
        row, reason = min(written.skip_reasons.items())
        message += f": {len(written.skip_reasons)} were skipped, such as {written.source.ids[row]!r} ({reason})"
    return NoUsableExamplesError(message)


def write_precomputed_array(
    paths: PreparedPaths, summary: DatasetSummary, name: str, values: np.ndarray, rows: np.ndarray | None = None
) -> None:
    """Write the `rows` (default: all) of `values` (N, D) as float32, and add their hash to `summary` in place.

    `name` is `EMBEDDINGS` or `PROBABILITIES`. Raise DeepCurlError if a value is not finite.
    """
    shape = (len(values if rows is None else rows), values.shape[1])
    hasher = hashlib.sha256()
    with write_file_atomically(paths.get_array_path(name)) as temporary_path, temporary_path.open("wb") as file:
        npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for chunk in iterate_float32_chunks(values, rows):
            if not np.isfinite(chunk).all():
                raise DeepCurlError(f"the {name} have NaN or infinite values")
            file.write(chunk)
            hasher.update(chunk)
    summary.setdefault("arrays", {})[name] = hasher.hexdigest()[:16]
    summary["hash"] = compute_hash(summary["hash"], summary["arrays"])


def write_dataset_tables(
    paths: PreparedPaths,
    written: WrittenImages,
    classes: list[Any],
    *,
    flip: bool,
    group_duplicates: bool = True,
    label_noise: float = 0.0,
    seed: int = 0,
    find_duplicates: Callable[..., np.ndarray] | None = None,
) -> DatasetSummary:
    """Write every file of the dataset but its images. The summary is last, so its presence marks a complete dataset.

    Labels are stored as indices into the class names `classes`, with the fraction `label_noise` flipped. With
    `group_duplicates`, duplicates share a group: the exact ones, or else those of
    `find_duplicates(labels, exact_duplicate_index, compute_data_hash)`, where the last is a function of its result.
    """
    source, rows = written.source, written.rows
    arrays, observed_class_count = dict(source.arrays), len(classes)
    if PROBABILITIES in arrays:  # they can have columns for classes without examples
        classes = list(dict.fromkeys([*classes, *source.list_classes()]))
        class_columns = {name: index for index, name in enumerate(source.list_classes())}
        arrays[PROBABILITIES] = arrays[PROBABILITIES][:, [class_columns[name] for name in classes]]
    find_class_index = cache(build_class_lookup(classes))
    clean_labels = np.array([find_class_index(str(label)) for label in written.get_labels()], dtype=np.int64)
    labels = add_label_noise(clean_labels, observed_class_count, label_noise, seed)

    exact_duplicate_index = find_first_occurrences(written.pixel_hashes)
    size = written.decoder.size
    user_groupings = [] if source.groups is None else [find_first_occurrences(source.groups[row] for row in rows)]

    def compute_data_hash(first_rows: np.ndarray) -> str:
        groups = merge_groupings(len(rows), [first_rows, *user_groupings])
        return compute_hash(size, written.channels, written.pixel_hashes, labels.tolist(), groups.tolist())

    duplicates = exact_duplicate_index if group_duplicates else np.arange(len(rows))
    if group_duplicates and find_duplicates:
        duplicates = find_duplicates(labels, exact_duplicate_index, compute_data_hash)
    groups = merge_groupings(len(rows), [duplicates, *user_groupings])

    example_columns = {
        "id": [source.ids[row] for row in rows],
        "label": labels,
        "clean_label": clean_labels,
        "group": groups,
        "twin": exact_duplicate_index,
        "row": rows,
        "pixels": written.pixel_hashes,
    }
    write_table(paths.examples, example_columns)
    skip_reasons = _write_skipped_table(paths.skipped, written)
    summary = DatasetSummary(
        examples=len(rows),
        classes=classes,
        size=size,
        channels=written.channels,
        mean=written.mean,
        std=written.std,
        flip=flip,
        groups=int(groups.max()) + 1,
        skipped=len(skip_reasons),
        shared=written.overlap_count,
        hash=compute_data_hash(duplicates),
        levels=written.decoder.value_ranges,
        read=describe_source(source, len(rows), observed_class_count, skip_reasons),
    )
    for name in (EMBEDDINGS, PROBABILITIES):
        paths.get_array_path(name).unlink(missing_ok=True)
    for name, values in arrays.items():
        write_precomputed_array(paths, summary, name, values, np.array(rows))
    write_json(paths.summary, summary)
    return summary


def _write_skipped_table(path: Path, written: WrittenImages) -> list[str]:
    """Write the id and reason of each skipped row and file, and return the reasons."""
    source = written.source
    reasons_by_id = {source.ids[row]: reason for row, reason in sorted(written.skip_reasons.items())}
    reasons_by_id |= source.skipped_files
    ids, reasons = list(reasons_by_id), list(reasons_by_id.values())
    write_table(path, {"id": pa.array(ids, pa.scalar(source.ids[0]).type), "reason": pa.array(reasons, pa.string())})
    return reasons
