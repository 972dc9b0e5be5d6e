"""The inputs of `deepcurl evaluate`: the variants of a study's labels, and a decoded, labeled test set."""

from dataclasses import replace
from typing import Any

import numpy as np

from deepcurl.config.schema import EMBEDDINGS
from deepcurl.curricula.label_variants import build_variants
from deepcurl.data.dataset import PreparedDataset, load_prepared_dataset
from deepcurl.data.dataset_writer import write_dataset_tables, write_images
from deepcurl.data.decisions import DROP
from deepcurl.data.source_index import SourceIndex
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.description import format_truncated_list
from deepcurl.data.tables.matching import build_class_lookup
from deepcurl.errors import DeepCurlError
from deepcurl.paths import PreparedPaths, StudyPaths
from deepcurl.study.comparison_sets import build_decoder, find_shared_group_rows, select_comparable_inputs
from deepcurl.study.preprocessing import read_preprocessing_record
from deepcurl.study.reviewed_dataset import extend_classes, replace_classes
from deepcurl.utils.files import write_file_atomically
from deepcurl.utils.parquet import read_arrays, write_table


def load_label_variants(paths: StudyPaths) -> tuple[PreparedDataset, dict[str, np.ndarray]]:
    """Return the prepared data, with the classes that relabels added, and the result of `build_variants` for it."""
    data = load_prepared_dataset(paths.data)
    scores = read_arrays(paths.scores, ["label", "decision", "label_issue", "suggested_label"])
    classes = extend_classes(data.summary["classes"], scores["label"].tolist())
    index_by_class = {name: index for index, name in enumerate(classes)}
    labels, suggested_labels = (
        np.array([index_by_class.get(name, -1) for name in scores[column].tolist()])
        for column in ("label", "suggested_label")
    )
    is_dropped = scores.get("decision", np.full(len(data), None)) == DROP
    variants = build_variants(data.labels, labels, is_dropped, scores["label_issue"].astype(bool), suggested_labels)
    return replace_classes(data, classes), variants


def write_evaluation_set(
    paths: StudyPaths, data: PreparedDataset, source: DatasetSource, name: str, output: PreparedPaths, threads: int
) -> None:
    """Decode the labeled rows of `source` like `data`, with its class indices, as a comparison set in `output`.

    Raise DeepCurlError, which calls the set `name`, if it has another input type or a class that `data` lacks.
    """
    summary, record = data.summary, read_preprocessing_record(paths)
    source = select_comparable_inputs(paths, name, source, summary)
    source = replace(source, arrays={key: values for key, values in source.arrays.items() if key == EMBEDDINGS})
    rows = source.get_labeled_rows()
    _validate_classes(source, rows, summary["classes"], name)
    with write_file_atomically(output.images) as temporary_path:
        decoder = build_decoder(summary, bool(record and record.framing.crop), threads, source, rows)
        images = write_images(temporary_path, name, source, rows, decoder, channels=summary["channels"])
    write_dataset_tables(output, images, summary["classes"], flip=summary["flip"])
    same_group_rows = find_shared_group_rows(source, _read_group_names(paths, data))
    write_table(output.shared_groups, {"row": same_group_rows[images.rows]})


def _validate_classes(source: DatasetSource, rows: np.ndarray, classes: list[Any], name: str) -> None:
    if not len(rows):
        raise DeepCurlError(f"{name} has no labeled examples")
    find_class = build_class_lookup(classes)
    first_row_by_label = {source.labels[row]: row for row in reversed(rows.tolist())}
    if unknown_rows := [row for label, row in first_row_by_label.items() if find_class(str(label)) is None]:
        row = min(unknown_rows)
        raise DeepCurlError(
            f"{name}, id {source.ids[row]!r}: the study has no class {source.labels[row]!r}; "
            f"its classes are {format_truncated_list(list(map(repr, sorted(classes))))}"
        )


def _read_group_names(paths: StudyPaths, data: PreparedDataset) -> list[str | None]:
    """Return the user-defined group of each row of `data`. A study of format 1 stored none."""
    if not paths.data.index.exists():
        return [None] * len(data)
    index = SourceIndex.read_parquet(paths.data.index)
    return list(map(dict(zip(index.ids, index.groups, strict=True)).get, data.ids.tolist()))
