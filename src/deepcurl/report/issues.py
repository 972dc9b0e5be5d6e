"""Issue counts and class statistics, shared by the page's overview and the terminal summary."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from deepcurl.data.grouping import find_connected_components
from deepcurl.data.sources.built_in import IN_MEMORY
from deepcurl.report.queue import ISSUE_NAMES
from deepcurl.report.study import Study

MAX_LISTED_CLASSES = 3
MAX_MATRIX_CLASSES = 12


@dataclass
class ConfusionMatrix:
    """The confusion matrix of all classes, or of the most confused. Classes are indices into `Study.classes`."""

    classes: list[int]
    counts: np.ndarray  # labels × predictions, both in the order of `classes`
    pairs: list[tuple[int, int, int]]  # two classes and their error count in both directions, largest count first

    @property
    def max_error_count(self) -> int:
        """The largest count off the diagonal."""
        return int(self.counts[~np.eye(len(self.classes), dtype=bool)].max(initial=0))


class IssueCount(NamedTuple):
    issue_type: str  # a key of `ISSUE_NAMES`
    row_count: int
    name: str  # singular or plural, to match `row_count`
    detail: str  # may be empty


def compute_confusion_matrix(study: Study) -> ConfusionMatrix:
    """Return the confusion matrix of the scored examples, limited to `MAX_MATRIX_CLASSES` classes."""
    labels, predictions = study.labels[study.is_scored], study.predicted_labels[study.is_scored]
    cell_counts = Counter(zip(labels.tolist(), predictions.tolist(), strict=True))
    pair_counts: Counter[tuple[int, int]] = Counter()
    for (label, prediction), count in cell_counts.most_common():
        if label != prediction:
            pair_counts[(prediction, label) if (prediction, label) in pair_counts else (label, prediction)] += count
    pairs = [(*pair, count) for pair, count in pair_counts.most_common()]
    classes = study.class_order
    if len(classes) > MAX_MATRIX_CLASSES:  # the classes of a confused pair become adjacent
        confused_classes = [label for pair in pairs for label in pair[:2]]
        classes = list(dict.fromkeys([*confused_classes, *classes]))[:MAX_MATRIX_CLASSES]
    counts = np.array([[cell_counts[label, prediction] for prediction in classes] for label in classes])
    return ConfusionMatrix(classes, counts, pairs[:MAX_LISTED_CLASSES])


def find_most_flagged_classes(study: Study) -> list[tuple[int, int]]:
    """Return the index and the flag count of the classes with the most flagged labels."""
    return Counter(study.labels[study.issue_rows["label"]].tolist()).most_common(MAX_LISTED_CLASSES)


def count_issues(study: Study) -> list[IssueCount]:
    """Return the count of each issue type that the study checked for, in review order."""
    column_names = pq.read_schema(study.paths.scores).names if study.has_embeddings else []
    is_checked = {
        "label": True,
        "conflict": "duplicate_group" in column_names,
        "leak": bool(study.comparison_set_sizes),
        "outlier": "outlier_issue" in column_names,
        "quality": study.has_images and "quality_issue" in column_names,
        "duplicate": "duplicate_group" in column_names,
    }
    quality_counts = Counter(study.table["quality_issue"].iloc[study.issue_rows["quality"]])
    details = {
        "quality": ", ".join(f"{count:,} {name}" for name, count in quality_counts.most_common()),
        "leak": _describe_leaks(study),
    }
    counts = []
    for issue_type, rows in study.issue_rows.items():
        if len(rows) or is_checked[issue_type]:
            singular, plural = ISSUE_NAMES[issue_type]
            name = singular if len(rows) == 1 else plural
            counts.append(IssueCount(issue_type, len(rows), name, details.get(issue_type, "")))
    return counts


def _describe_leaks(study: Study) -> str:
    details = [
        f"{count_leaked_examples(study, part):,} of {example_count:,} in {study.get_comparison_set_name(part)}"
        for part, example_count in study.comparison_set_sizes.items()
    ]
    if reviewed_count := study.table["decision"].iloc[study.issue_rows["leak"]].notna().sum():
        details.append(f"{reviewed_count:,} reviewed but not dropped")
    return ", ".join(details)


def count_leaked_examples(study: Study, part: str) -> int:
    """Count the examples of `part` that duplicate a training example that is not dropped.

    `leaks.parquet` has only each example's strongest pair, so a match is any row in the same connected component.
    """
    leaks = study.leaks[study.leaks["part"] == part]
    row_nodes, test_nodes = leaks["row"].factorize()[0], leaks["test_id"].factorize()[0] + len(leaks)
    edges = zip(row_nodes.tolist(), test_nodes.tolist(), strict=True)
    components = find_connected_components(2 * len(leaks), edges)[row_nodes]
    is_leaking = np.isin(components, components[~study.is_dropped[leaks["row"].to_numpy(int)]])
    return len(np.unique(test_nodes[is_leaking]))


def format_decisions_option(study: Study) -> str:
    """Return the option that passes `decisions.csv` to the next run: a keyword, a flag or a config key.

    It matches how this run was started. Only `deepcurl score` and the API write `paths.owner`.
    """
    if study.settings["data"] == IN_MEMORY:
        return 'decisions="decisions.csv"'
    return "--decisions decisions.csv" if study.paths.owner.exists() else "decisions: decisions.csv"


def describe_applied_decisions(study: Study) -> str:
    """Return the count of each action, such as "1 kept, 2 dropped", or an empty string without decisions."""
    counts = Counter(study.table["decision"])
    participles = {"keep": "kept", "relabel": "relabeled", "drop": "dropped"}
    return ", ".join(f"{counts[action]:,} {participle}" for action, participle in participles.items() if counts[action])
