"""The annotations of a study, summarized for the terminal, `summary.json` and the page."""

from collections import Counter

import numpy as np

from deepcurl.data.source_index import read_annotation_table
from deepcurl.data.sources.description import format_truncated_list
from deepcurl.report.formatting import format_count
from deepcurl.report.study import Study
from deepcurl.utils.parquet import Row, read_rows

MAX_NAMED_ANNOTATORS = 3
MAX_LISTED_CLASSES = 4


def read_annotators(study: Study) -> list[Row]:
    """Return the rows of `annotators.parquet` that have an accuracy, by the ascending upper limit of its interval."""
    rows = read_rows(study.paths.annotators) if study.annotation_metadata else []
    return sorted((row for row in rows if row["accuracy"] is not None), key=lambda row: row["high"])


def format_example_annotations(study: Study) -> list[str]:
    """Return each example's annotations, such as `cat × 2, dog × 1`, or "" if it has none."""
    counts = (Counter(labels.values()) for labels in read_annotation_table(study.paths.annotations, len(study)))
    return [
        format_truncated_list([f"{label} × {count}" for label, count in row_counts.most_common()], MAX_LISTED_CLASSES)
        for row_counts in counts
    ]


def summarize_annotations(study: Study) -> Row | None:
    """Return the `annotations` entry of `summary.json`, or None if the study has no annotations."""
    if not (metadata := study.annotation_metadata):
        return None
    annotators = read_annotators(study)
    counts = [row["annotation_count"] for row in annotators]
    accuracy = float(np.average([row["accuracy"] for row in annotators], weights=counts)) if counts else None
    is_annotated = (study.annotation_counts > 0) & ~study.is_dropped
    is_replaced = study.read_class_column("consensus_label", study.labels) != study.labels
    return {
        "annotation_count": sum(counts),
        "annotator_count": len(annotators),
        "annotated_example_count": int(is_annotated.sum()),
        "ignored_annotation_count": metadata["ignored_count"],
        "accuracy": accuracy,
        "changed_label_count": int(is_replaced.sum()),
        "expected_consensus_errors": float(np.nansum(1 - study.read_column("consensus_probability")[is_annotated])),
        "below_average_annotators": [row for row in annotators if row["high"] < accuracy],
        "equals_human_votes": metadata["equals_votes"],
    }


def describe_annotations(summary: Row, item_name: str) -> list[str]:
    """Return the terminal's lines for the result of `summarize_annotations`."""
    lines = []
    if summary["annotation_count"]:
        lines += [
            f"Annotations: {summary['annotation_count']:,} by {format_count(summary['annotator_count'], 'annotator')} "
            f"on {format_count(summary['annotated_example_count'], item_name)}, "
            f"about {summary['accuracy']:.1%} correct. "
            f"The consensus differs from {format_count(summary['changed_label_count'], 'label')}."
        ]
    if annotators := summary["below_average_annotators"]:
        names = (
            f"{str(row['annotator'])!r} {row['accuracy']:.0%} ({row['low']:.0%} to {row['high']:.0%})"
            for row in annotators[:MAX_NAMED_ANNOTATORS]
        )
        lines.append(f"Least accurate annotators: {', '.join(names)}.")
    if ignored_count := summary["ignored_annotation_count"]:
        lines.append(f"Ignored {format_count(ignored_count, 'annotation')} of {item_name}s that are not scored.")
    if summary["equals_human_votes"]:
        lines.append("Agreement with annotators is not measured, because the `human` votes are the annotations.")
    return lines
