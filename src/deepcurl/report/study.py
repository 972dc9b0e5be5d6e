"""A read-only view of a finished study, shared by the page, the figures and the terminal summary."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepcurl.config.schema import EMBEDDINGS, PROBABILITIES
from deepcurl.data.dataset import PreparedDataset, load_prepared_dataset
from deepcurl.data.tables.relative_ids import make_ids_relative
from deepcurl.paths import StudyPaths
from deepcurl.report import queue
from deepcurl.report.tables import iterate_column_blocks
from deepcurl.scores.registry import DIFFICULTY, get_column_prefixes
from deepcurl.utils import metrics
from deepcurl.utils.files import read_json
from deepcurl.utils.parquet import Row, read_arrays, read_metadata, read_rows

HUMAN_SCORE = "human_share"
NON_MONOTONIC_SCORE = "variability"
"""It is low both for examples that are learned immediately and for those that are never learned."""
LEAK_COLUMNS = ["part", "test_id", "id", "kind", "similarity"]


class Predictions(NamedTuple):
    """Arrays (N,) from the mean held-out probabilities, which are NaN where no valid member held the example out."""

    max_other_class: np.ndarray  # the most probable class other than the label
    max_other_probability: np.ndarray
    label_probability: np.ndarray


class Study:
    """The result files in `paths`. Classes are indices into `classes`, and `labels` include the applied decisions.

    `curricula` says whether to read the students' runs. `load_embeddings` returns the L2-normalized embeddings (N, D)
    that find similar images, or None. Scores are read one column at a time to limit memory. Only `dataset` needs the
    directory `prepared/`.
    """

    def __init__(
        self, paths: StudyPaths, curricula: bool, load_embeddings: Callable[[], np.ndarray | None] = lambda: None
    ) -> None:
        self.paths, self.load_embeddings = paths, load_embeddings
        self.metadata = read_metadata(paths.scores)
        self.settings = self.metadata["settings"]
        summary = read_json(paths.data.summary) if paths.data.summary.exists() else None
        models = {ensemble["model"] for ensemble in self.settings["ensembles"].values()}
        self.has_images = bool(summary["size"] if summary else models - {EMBEDDINGS, PROBABILITIES})
        self.has_embeddings = self.has_images or EMBEDDINGS in models
        self.item_name = "image" if self.has_images else "example"
        scored_classes = read_metadata(paths.probabilities)["classes"]  # includes the classes that relabels added
        self.class_values = list(dict.fromkeys([*(summary["classes"] if summary else []), *scored_classes]))
        self.classes = [str(value) for value in self.class_values]
        self.class_order = sorted(range(len(self.classes)), key=self.class_values.__getitem__)
        self.scores = describe_scores(self.metadata["columns"], list(self.settings["ensembles"]))
        self.ids = self.read_column("id")
        self.labels = self.read_class_column("label", np.zeros(len(self.ids), np.int64))
        self.table = queue.select_queue_columns(read_arrays(paths.scores, queue.QUEUE_COLUMNS))
        self.difficulty = self.read_column(DIFFICULTY.name)
        self.is_flagged = self.read_column("label_issue").astype(bool)
        self.is_dropped = self.table["decision"].isin(["drop"]).to_numpy()
        self.wrong_labels: Row | None = self.metadata.get("wrong_labels")
        self.small_classes = [str(name) for name in self.metadata.get("too_small", [])]
        self.members = read_rows(paths.members)
        self.runs = read_rows(paths.curricula) if curricula else []

    def __len__(self) -> int:
        return len(self.ids)

    def read_column(self, name: str) -> np.ndarray:
        """Return the column `name` of `scores.parquet`."""
        return read_arrays(self.paths.scores, [name])[name]

    def read_class_column(self, name: str, default: np.ndarray) -> np.ndarray:
        """Return the class names in column `name` as indices (N,), with `default` where it is null or absent."""
        class_names = read_arrays(self.paths.scores, [name]).get(name)
        indices = -1 if class_names is None else pd.Index(self.class_values).get_indexer(pd.Index(class_names))
        return np.where(np.less(indices, 0), default, indices)

    def get_comparison_set_name(self, part: str) -> str:
        """Return the display name of `part`. That of `against` is the name of its file or directory."""
        name = Path(self.settings.get("against") or "").name
        return name if part == "against" and name and name not in self.comparison_set_sizes else part

    @cached_property
    def dataset(self) -> PreparedDataset:
        return load_prepared_dataset(self.paths.data)

    @cached_property
    def relative_ids(self) -> list[str]:
        """The ids as the page shows them, without absolute directories."""
        return make_ids_relative(self.ids.tolist())

    @cached_property
    def comparison_set_sizes(self) -> dict[str, int]:
        """The example count of each set that was searched for leaks, by its `part`."""
        path = self.paths.leaks
        return read_metadata(path)["parts"] if path.exists() else {}

    @cached_property
    def leaks(self) -> pd.DataFrame:
        """`leaks.parquet` with the `row` of each `id`, and with `test_id` made relative."""
        leaks = pd.DataFrame(read_arrays(self.paths.leaks) if self.comparison_set_sizes else {}, columns=LEAK_COLUMNS)
        rows = pd.Index(self.ids).get_indexer(pd.Index(leaks["id"]))
        return leaks.assign(row=rows, test_id=make_ids_relative(leaks["test_id"].tolist()))

    @cached_property
    def issue_rows(self) -> dict[str, np.ndarray]:
        """The rows of each issue type, in review order."""
        return queue.find_issue_rows(self.table, self.leaks["row"].to_numpy())

    @cached_property
    def predictions(self) -> Predictions:
        predictions = Predictions(np.empty(len(self), np.int64), np.empty(len(self)), np.empty(len(self)))
        path = self.paths.probabilities
        column_by_class = {value: index for index, value in enumerate(read_metadata(path)["classes"])}
        columns = [column_by_class[value] for value in self.class_values]
        for rows, block in iterate_column_blocks(path, "probabilities"):
            probabilities, labels = block[:, columns], self.labels[rows]
            predictions.label_probability[rows] = metrics.gather_label_values(probabilities, labels)
            probabilities[np.arange(len(labels)), labels] = -1
            predictions.max_other_class[rows] = probabilities.argmax(1)
            predictions.max_other_probability[rows] = probabilities.max(1)
        return predictions

    @cached_property
    def predicted_labels(self) -> np.ndarray:
        """The most probable class of each example. A tie goes to its label."""
        other_class, other_probability, label_probability = self.predictions
        return np.where(other_probability > label_probability, other_class, self.labels)

    @cached_property
    def suggested_labels(self) -> np.ndarray:
        """The class to suggest for each example if its label is wrong."""
        return self.read_class_column("suggested_label", self.predictions.max_other_class)

    @cached_property
    def is_scored(self) -> np.ndarray:
        """A mask (N,) of the examples that have probabilities and are not dropped."""
        return np.asarray(~np.isnan(self.predictions.label_probability) & ~self.is_dropped)

    @cached_property
    def expected_true_flags(self) -> float:
        """The expected number of flagged labels that are wrong."""
        return float(self.table[queue.ERROR_PROBABILITY][self.is_flagged].sum())

    @cached_property
    def retained_count(self) -> int:
        """The number of examples that are not dropped."""
        return int((~self.is_dropped).sum())

    @cached_property
    def checked_count(self) -> int:
        """The number of scored examples outside `small_classes`."""
        return int((self.is_scored & ~np.isin(self.classes, self.small_classes)[self.labels]).sum())

    @cached_property
    def annotator_correlations(self) -> dict[str, Row]:
        """The correlation with `HUMAN_SCORE` of each score that is not derived from the votes, highest first."""
        correlations = {}
        for row in read_rows(self.paths.correlations):
            other_scores = {row["score_a"], row["score_b"]} - {HUMAN_SCORE}
            if len(other_scores) == 1 and row["spearman"] is not None:
                (name,) = other_scores
                if self.scores[name]["source"] != "human":
                    correlations[name] = row
        return dict(sorted(correlations.items(), key=lambda item: -item[1]["spearman"]))


def describe_scores(columns: dict[str, Row], ensemble_names: list[str]) -> dict[str, Row]:
    """Return the metadata of those `columns` that are scores, each with its `base_name`: without its ensemble's prefix.

    `high` becomes "neither" for an ensemble's `NON_MONOTONIC_SCORE`.
    """
    prefixes = {f"ensemble {name}": prefix for name, prefix in get_column_prefixes(ensemble_names).items()}
    scores = {}
    for name, description in columns.items():
        if description["high"]:
            base_name = name.removeprefix(prefixes.get(description["source"], ""))
            is_non_monotonic = base_name == NON_MONOTONIC_SCORE and description["source"] in prefixes
            high = "neither" if is_non_monotonic else description["high"]
            scores[name] = description | {"base_name": base_name, "high": high}
    return scores
