"""The rows of a table that has an annotator column: a manifest, or an `annotations` file. Standard library only."""

from collections import Counter
from collections.abc import Hashable, Sequence

from deepcurl.data.tables.labels import compute_label_key, normalize_label_text
from deepcurl.data.tables.table_file import TableFile

ANNOTATOR_COLUMNS = (
    *("annotator", "annotator_id", "annotator_name", "rater", "rater_id", "labeler", "labeler_id", "labeller"),
    *("worker", "worker_id"),
)
"""Standard names of the annotator column, in order of preference."""
UNLABELED_KEY = "-1"

type RowAnnotations = dict[str, str]
"""The label cell that each annotator gave to one example."""


def collect_annotations[Key: Hashable](
    table: TableFile, id_column: str, annotator_column: str, keys: Sequence[Key], labels: Sequence[str]
) -> dict[Key, RowAnnotations]:
    """Return the annotations of each example. `keys` identifies each row's example, and `labels` has its label cell.

    A row without a label is no annotation, and a repeated one counts once. Raise DeepCurlError if an annotator gives
    one example two labels, or if a labeled row has no annotator.
    """
    label_keys = {label: compute_label_key(label) for label in set(labels)}
    # As in a dataset's labels, −1 is a class only if the only other class is 1.
    empty_keys = {""} if set(label_keys.values()) <= {"", UNLABELED_KEY, "1"} else {"", UNLABELED_KEY}
    cells = table.get_column(annotator_column)
    names = {cell: normalize_label_text(cell) for cell in set(cells)}
    first_rows: dict[Key, dict[str, int]] = {}
    for row, (key, cell, label) in enumerate(zip(keys, cells, labels, strict=True)):
        if label_keys[label] in empty_keys:
            continue
        if not (annotator := names[cell]):
            raise table.build_row_error(row, f"the label {label!r} has no annotator in column {annotator_column!r}")
        first_row = first_rows.setdefault(key, {}).setdefault(annotator, row)
        if label_keys[labels[first_row]] != label_keys[label]:
            raise table.build_row_error(
                row,
                f"annotator {annotator!r} labels {table.get_column(id_column)[row]!r} as {label!r}, but as "
                f"{labels[first_row]!r} on {table.describe_row(first_row)}: keep one of the rows",
            )
    return {key: {annotator: labels[row] for annotator, row in rows.items()} for key, rows in first_rows.items()}


def find_majority_label(annotations: RowAnnotations) -> str:
    """Return the most frequent label of `annotations`, in any spelling. A tie goes to the first."""
    counts = Counter(map(compute_label_key, annotations.values()))
    return max(annotations.values(), key=lambda label: counts[compute_label_key(label)])
