"""The prepared dataset after review, which is the input of heads and scores."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deepcurl.data.dataset import PreparedDataset, load_prepared_dataset
from deepcurl.paths import StudyPaths
from deepcurl.utils.parquet import read_arrays, read_metadata


@dataclass(frozen=True)
class ReviewedDataset:
    """A dataset with its decisions applied. Dropped rows stay in it, so that row indices never change."""

    data: PreparedDataset  # with the corrected labels and classes, and with duplicates merged into one group
    original_labels: np.ndarray  # (N,) class indices before any decision
    actions: np.ndarray  # (N,) `keep`, `relabel`, `drop` or None
    source_class_count: int  # the classes from this index on were added by relabels

    @property
    def is_dropped(self) -> np.ndarray:
        """A mask (N,) of the rows whose decision is `drop`."""
        return np.asarray(self.actions == "drop")

    @property
    def is_reviewed(self) -> np.ndarray:
        """A mask (N,) of the rows that have any decision."""
        return self.actions.astype(bool)

    @property
    def new_class_mask(self) -> np.ndarray:
        """A mask (N,) of the rows that were relabeled as a class that the source does not have."""
        return np.asarray(self.data.labels >= self.source_class_count)


def extend_classes(source_classes: list[Any], labels: Iterable[Any]) -> list[Any]:
    """Return `source_classes` followed by the other class names in `labels`, sorted. No class index changes."""
    return [*source_classes, *sorted(set(labels).difference(source_classes))]


def replace_classes(data: PreparedDataset, classes: list[Any]) -> PreparedDataset:
    return replace(data, summary={**data.summary, "classes": classes})


def load_reviewed_dataset(paths: StudyPaths, use_survey: bool = True, use_decisions: bool = True) -> ReviewedDataset:
    """Combine the prepared data with the labels in `paths.decided` and the groups in `paths.survey`.

    Without `use_survey` the groups are those of the prepared data. Without `use_decisions` no row is reviewed.
    """
    source_data = data = load_prepared_dataset(paths.data)
    actions = np.full(len(data), None)
    if use_survey:
        data = replace(data, groups=read_arrays(paths.survey, ["group"])["group"])
    if use_decisions:
        decisions = read_arrays(paths.decided)
        classes = read_metadata(paths.decided).get("classes", data.summary["classes"])
        data, actions = replace_classes(replace(data, labels=decisions["label"]), classes), decisions["action"]
    return ReviewedDataset(data, source_data.labels, actions, source_data.class_count)


def read_votes(paths: StudyPaths, classes: list[Any]) -> dict[str, np.ndarray]:
    """Return the columns of `paths.votes`, with `votes` (N, >= len(classes)) starting in the order of `classes`."""
    columns, voted_classes = read_arrays(paths.votes), read_metadata(paths.votes)["classes"]
    if voted_classes[: len(classes)] != classes:
        column_by_class = {name: index for index, name in enumerate(voted_classes)}
        counts = np.pad(columns["votes"], ((0, 0), (0, 1)))  # the last column stands for a class without votes
        ordered_classes = dict.fromkeys([*classes, *voted_classes])
        columns["votes"] = counts[:, [column_by_class.get(name, -1) for name in ordered_classes]]
    return columns
