"""Validate and store a study's auxiliary data before any training: a test set, votes, annotations and extra scores."""

from functools import partial
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from deepcurl.config.schema import AuxiliaryData, ReadOptions
from deepcurl.data.dataset import DatasetSummary
from deepcurl.data.dataset_writer import write_dataset_tables, write_images
from deepcurl.data.source_index import SourceIndex, read_annotation_table, write_annotation_table
from deepcurl.data.sources import downloads
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.discovery import get_test_labels_from
from deepcurl.data.sources.loading import open_source
from deepcurl.data.sources.named_splits import get_test_split
from deepcurl.data.tables.annotations import read_annotations
from deepcurl.data.tables.extra_scores import read_extra_scores
from deepcurl.data.tables.matching import build_class_lookup
from deepcurl.data.tables.votes import read_votes
from deepcurl.errors import DeepCurlError
from deepcurl.paths import PreparedPaths, StudyPaths
from deepcurl.study.annotation_store import are_votes_annotations
from deepcurl.study.comparison_sets import (
    DecoderFactory,
    build_decoder,
    find_shared_group_rows,
    open_comparison_sources,
    select_comparable_inputs,
    write_comparison_sets,
)
from deepcurl.utils.files import read_json, write_file_atomically
from deepcurl.utils.parquet import read_arrays, read_rows, write_table


class AnnotationSummary(TypedDict):
    ignored_count: int  # the annotations of examples that are not scored
    equals_votes: bool  # whether `human` has the same votes


class AuxiliarySummary(TypedDict):
    """The auxiliary data that a study has. The keys are stored in `paths.attached`."""

    test: bool
    votes: bool
    others: list[str]  # the names of the comparison sets, by their index in `paths.get_comparison_set`
    extra: list[str]  # the names of the user's extra scores
    classes: list[Any]  # of the data, in the source's order if it has one, otherwise sorted
    annotations: NotRequired[AnnotationSummary]


def write_auxiliary_data(
    paths: StudyPaths,
    options: ReadOptions,
    index: SourceIndex,
    auxiliary: AuxiliaryData,
    *,
    needs_test: bool,
    crop: bool,
    threads: int,
) -> AuxiliarySummary:
    """Write `paths.skipped` and the comparison sets, and write or remove the other auxiliary files.

    `options` and `index` describe the source of the prepared data, and `crop` is how its images were made square.
    A built-in dataset supplies its own votes, and its own test set if `needs_test` is true.
    """
    summary: DatasetSummary = read_json(paths.data.summary)
    examples = read_arrays(paths.data.examples, ["id", "pixels"])
    source_row_by_id = {example_id: row for row, example_id in enumerate(index.ids)}
    source_rows = np.array([source_row_by_id[example_id] for example_id in examples["id"].tolist()])
    test_location, votes_location = auxiliary.test, auxiliary.human
    if options.data in BUILT_IN_DATASETS:
        if needs_test and not test_location:
            test_location = options.data
        if BUILT_IN_DATASETS[options.data].has_votes and not votes_location:
            votes_location = str(downloads.download_cifar10h_votes())

    if votes_location:
        _write_votes(paths.votes, Path(votes_location).expanduser(), index, summary, source_rows)
    else:
        paths.votes.unlink(missing_ok=True)

    annotation_summary = _write_annotations(paths, auxiliary.annotations, index, summary, source_rows)

    extra_scores = read_extra_scores(Path(auxiliary.extra_scores).expanduser(), index) if auxiliary.extra_scores else {}
    if extra_scores:
        write_table(paths.extra, {name: values[source_rows] for name, values in extra_scores.items()})
    else:
        paths.extra.unlink(missing_ok=True)

    create_decoder = partial(build_decoder, summary, crop, threads)
    groups = [index.groups[row] for row in source_rows]
    test_source = None
    if test_location:
        labels_from, split = get_test_labels_from(options.labels_from), get_test_split(options.split)
        test_source = open_source(test_location, "test", labels_from, options.label_column, split)
        description, pixel_hashes = f"the test set {test_location}", set(examples["pixels"])
        _write_test_set(paths, description, test_source, index, summary, pixel_hashes, groups, create_decoder)
    else:
        for path in reversed(paths.test.files):
            path.unlink(missing_ok=True)
    comparison_sources = open_comparison_sources(options, auxiliary.against, test_source)
    comparison_names = write_comparison_sets(paths, comparison_sources, summary, groups, create_decoder)

    datasets = {"data": paths.data}
    datasets |= {name: paths.get_comparison_set(set_index) for set_index, name in enumerate(comparison_names)}
    if test_location:
        datasets["test"] = paths.test
    _write_skipped_examples(paths.skipped, datasets)
    prepared_classes = set(summary["classes"])
    auxiliary_summary = AuxiliarySummary(
        test=bool(test_location),
        votes=bool(votes_location),
        others=comparison_names,
        extra=list(extra_scores),
        classes=[name for name in index.classes if name in prepared_classes],
    )
    if annotation_summary:
        auxiliary_summary["annotations"] = annotation_summary
    return auxiliary_summary


def _write_annotations(
    paths: StudyPaths, location: str | None, index: SourceIndex, summary: DatasetSummary, source_rows: np.ndarray
) -> AnnotationSummary | None:
    """Write the annotations of `source_rows`: those in the file `location`, or else those of the data's manifest.

    Return None if there are none. A manifest with a single annotator has nothing but its labels.
    """
    if location:
        source_annotations = read_annotations(Path(location).expanduser(), index)
    else:
        source_annotations = read_annotation_table(paths.data.annotations, len(index.ids))
    annotations = [source_annotations[row] for row in source_rows.tolist()]
    if location and not any(annotations):
        raise DeepCurlError(f"{location} has no annotation for any of the {len(source_rows)} scored examples")
    if not location and len(set().union(*annotations)) < 2:
        annotations = []
    write_annotation_table(paths.annotations, annotations)
    if not annotations:
        return None
    return AnnotationSummary(
        ignored_count=sum(map(len, source_annotations)) - sum(map(len, annotations)),
        equals_votes=paths.votes.exists() and are_votes_annotations(paths, summary["classes"]),
    )


def _write_votes(
    output_path: Path, votes_path: Path, index: SourceIndex, summary: DatasetSummary, source_rows: np.ndarray
) -> None:
    """Write the vote counts of `source_rows`, with the columns of the prepared classes first."""
    votes = read_votes(votes_path, index)
    if not votes.counts[source_rows].any():
        raise DeepCurlError(f"{votes_path} has no vote for any of the {len(source_rows)} examples")
    column_by_class = {name: column for column, name in enumerate(index.classes)}
    classes = list(dict.fromkeys([*summary["classes"], *column_by_class]))
    counts = votes.counts[source_rows].take([column_by_class[name] for name in classes], axis=1)
    write_table(output_path, {"votes": counts, "reaction_time": votes.reaction_time[source_rows]}, {"classes": classes})


def _write_test_set(
    paths: StudyPaths,
    description: str,
    source: DatasetSource,
    data_index: SourceIndex,
    summary: DatasetSummary,
    pixel_hashes: set[str],
    groups: list[str | None],
    create_decoder: DecoderFactory,
) -> None:
    """Decode `source` into `paths.test`, omitting the images that match the data's `pixel_hashes` or `groups`."""
    source = select_comparable_inputs(paths, description, source, summary)
    is_selected = _select_test_rows(description, source, data_index, summary)
    is_leaked = is_selected & (find_shared_group_rows(source, groups) >= 0)
    rows = np.flatnonzero(is_selected & ~is_leaked)
    if is_leaked.any() and not len(rows):
        raise DeepCurlError(f"every image of {description} belongs to a group that also occurs in the data")
    with write_file_atomically(paths.test.images) as temporary_path:
        decoder, channels = create_decoder(source, rows), summary["channels"]
        images = write_images(
            temporary_path, description, source, rows, decoder, channels=channels, excluded_hashes=pixel_hashes
        )
        paths.test.summary.unlink(missing_ok=True)
    images.overlap_count += int(is_leaked.sum())
    write_dataset_tables(paths.test, images, summary["classes"], flip=summary["flip"])


def _select_test_rows(
    description: str, source: DatasetSource, data_index: SourceIndex, summary: DatasetSummary
) -> np.ndarray:
    """Return a mask of the rows of `source` that are in its selected split and have a class of the prepared data.

    Raise DeepCurlError for a class that the data's source does not have either.
    """
    find_source_class = build_class_lookup(sorted(set(data_index.labels) - {None}))
    find_prepared_class = build_class_lookup(summary["classes"])
    test_classes = {str(source.labels[row]) for row in source.get_labeled_rows().tolist()}
    if unknown_classes := sorted(name for name in test_classes if find_source_class(name) is None):
        raise DeepCurlError(
            f"{description} has classes that the data lacks, such as {unknown_classes[0]!r}; "
            f"the data's classes are like {summary['classes'][0]!r}"
        )
    shared_classes = {name for name in test_classes if find_prepared_class(name) is not None}
    is_selected = np.array([label is not None and str(label) in shared_classes for label in source.labels], bool)
    is_selected[source.get_unselected_rows()] = False
    return is_selected


def _write_skipped_examples(output_path: Path, datasets: dict[str, PreparedPaths]) -> None:
    """Concatenate the skipped examples of `datasets`, with each dataset's name in the column `part`."""
    rows = [(name, row) for name, dataset_paths in datasets.items() for row in read_rows(dataset_paths.skipped)]
    columns = {
        "part": [name for name, _ in rows],
        "id": [str(row["id"]) for _, row in rows],
        "reason": [row["reason"] for _, row in rows],
    }
    write_table(output_path, {name: pa.array(values, pa.string()) for name, values in columns.items()})
