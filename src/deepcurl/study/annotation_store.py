"""Read a study's prepared annotations, which `write_annotation_table` wrote."""

from typing import Any, NamedTuple

import numpy as np

from deepcurl.data.tables.labels import parse_label_cells
from deepcurl.data.tables.matching import build_class_lookup
from deepcurl.issues.consensus.evidence import Annotations
from deepcurl.paths import StudyPaths
from deepcurl.study.reviewed_dataset import read_votes
from deepcurl.utils.parquet import read_arrays

MIN_IDENTICAL_FRACTION = 0.9
"""Of the disputed examples. Independent groups of annotators rarely split their votes in exactly the same way."""


class StoredAnnotations(NamedTuple):
    annotations: Annotations  # a class that the data lacks has the index of the class count
    annotator_names: list[Any]  # sorted; all integers or all strings


def load_annotations(paths: StudyPaths, classes: list[Any]) -> StoredAnnotations:
    """Return the stored annotations, with indices into `classes`."""
    columns = read_arrays(paths.annotations)
    annotator_names, annotators = np.unique(parse_label_cells(columns["annotator"].tolist()), return_inverse=True)
    find_class, labels = build_class_lookup(classes), columns["label"].tolist()
    indices = {label: len(classes) if (index := find_class(label)) is None else index for label in set(labels)}
    annotations = Annotations(columns["row"], annotators, np.array([indices[label] for label in labels]))
    return StoredAnnotations(annotations, annotator_names.tolist())


def are_votes_annotations(paths: StudyPaths, classes: list[Any]) -> bool:
    """Return whether the `human` votes are the annotations, in whichever file, format or order.

    Only the counts can be compared. Unanimous examples match between any two groups, so the disputed ones decide.
    """
    annotations = load_annotations(paths, classes).annotations
    vote_counts = read_votes(paths, classes)["votes"][:, : len(classes)]
    counts = np.zeros((len(vote_counts), len(classes) + 1), np.int32)
    np.add.at(counts, (annotations.rows, annotations.classes), 1)
    counts = counts[:, :-1]
    is_shared = counts.any(1) & vote_counts.any(1)
    is_disputed = is_shared & (np.count_nonzero(counts + vote_counts, axis=1) > 1)
    is_identical = (counts == vote_counts).all(1)[is_disputed if is_disputed.any() else is_shared]
    return bool(len(is_identical) and is_identical.mean() >= MIN_IDENTICAL_FRACTION)
