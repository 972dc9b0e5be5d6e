"""Validate the user's precomputed `embeddings` and held-out `probabilities`, and attach them to a source."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from deepcurl.config.schema import EMBEDDINGS, PROBABILITIES
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.description import format_count
from deepcurl.data.tables.labels import compute_label_key
from deepcurl.errors import DeepCurlError
from deepcurl.utils import metrics

VALUES_PER_CHUNK = 2**22
MAX_DENSE_VALUES = 2**31
MIN_ROWS_TO_VALIDATE = 100
"""Below this row count, accuracy is too noisy to reveal in-sample probabilities or permuted columns."""


def iterate_float32_chunks(values: np.ndarray, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Yield `rows` (default: all) of the (N, D) `values` as float32 chunks, since a full copy may not fit in memory."""
    rows = np.arange(len(values)) if rows is None else rows
    rows_per_chunk = max(1, VALUES_PER_CHUNK // values.shape[1])
    with np.errstate(over="ignore"):
        for start in range(0, len(rows), rows_per_chunk):
            yield np.ascontiguousarray(values[rows[start : start + rows_per_chunk]], np.float32)


def attach_arrays(source: DatasetSource, arrays: Mapping[str, Any]) -> DatasetSource:
    """Return `source`, whose labels must not be normalized yet, with the validated `arrays`.

    `arrays` may have `embeddings` (N, D) and `probabilities` (N, C), each an array, tensor, DataFrame or sparse matrix.
    With probabilities, `class_names` is set to the class of each column.
    """
    matrices = {name: _to_matrix(name, values, len(source.ids)) for name, values in arrays.items()}
    source = replace(source, arrays=matrices)
    if PROBABILITIES not in matrices:
        return source
    _validate_probabilities(matrices[PROBABILITIES])
    column_names = list(getattr(arrays[PROBABILITIES], "columns", []))
    source = _assign_column_classes(source, matrices[PROBABILITIES].shape[1], column_names)
    _validate_column_order(*_get_labeled_probabilities(source))
    return source


def validate_held_out(source: DatasetSource) -> None:
    """Raise DeepCurlError if the probabilities of `source` look in-sample, and warn if they may be.

    Held-out probabilities of an easy task look the same, so the caller skips this check under `held_out`.
    """
    if PROBABILITIES not in source.arrays:
        return
    probabilities, labels = _get_labeled_probabilities(source)
    if len(labels) < MIN_ROWS_TO_VALIDATE or (probabilities.argmax(1) == labels).mean() < 0.999:
        return
    advice = (
        "predict each example with a model that never trained on it, as scikit-learn's cross_val_predict does; "
        "if you did, pass `held_out=True` (`--held-out` on the command line, `held_out: true` in a config)"
    )
    if np.median(metrics.gather_label_values(probabilities, labels)) >= 0.99:
        raise DeepCurlError(f"the probabilities repeat the labels, so they look in-sample, not held-out: {advice}")
    warnings.warn(
        f"the probabilities agree with every label, so they may be in-sample, not held-out: {advice}", stacklevel=2
    )


def _get_labeled_probabilities(source: DatasetSource) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities (N, C) of the labeled rows, and the column index (N,) of each label."""
    rows = source.get_labeled_rows()
    column_by_class = {name: column for column, name in enumerate(source.list_classes())}
    return source.arrays[PROBABILITIES][rows], np.array([column_by_class[source.labels[row]] for row in rows])


def _to_matrix(name: str, values: Any, row_count: int) -> np.ndarray:
    """Return the array `name` as a finite, numeric (`row_count`, D) matrix, or raise DeepCurlError."""
    if hasattr(values, "toarray"):
        if np.prod(values.shape, dtype=float) > MAX_DENSE_VALUES:
            raise DeepCurlError(
                f"the sparse {name} of shape {values.shape} are too large: reduce their dimension, as with an SVD"
            )
        values = values.astype(np.float32).toarray()
    if hasattr(values, "detach"):
        values = values.detach().cpu().float()
    problem = f"the {name} must be numbers, in rows of equal length"
    try:
        matrix = np.asarray(values, np.float32 if hasattr(values, "columns") else None)
        if matrix.dtype == object and matrix.ndim == 1:  # a column whose cells are vectors
            matrix = np.stack(list(matrix))
    except ValueError, TypeError:
        raise DeepCurlError(problem) from None
    if matrix.dtype.kind not in "buif":
        raise DeepCurlError(f"{problem}, not {matrix.dtype}")
    if matrix.ndim != 2 or not matrix.shape[1]:
        expected_axis = "values" if name == EMBEDDINGS else "classes (for two, np.column_stack([1 - p, p]))"
        raise DeepCurlError(f"the {name} have shape {matrix.shape}, not examples × {expected_axis}")
    if len(matrix) != row_count:
        raise DeepCurlError(
            f"the {name} have shape {matrix.shape}, but need a row for each of {format_count(row_count, 'label')}"
        )
    is_finite = np.concatenate([np.isfinite(chunk).all(1) for chunk in iterate_float32_chunks(matrix)])
    if len(invalid_rows := np.flatnonzero(~is_finite)):
        raise DeepCurlError(
            f"the {name} have NaN or infinite values in {format_count(len(invalid_rows), 'row')}, "
            f"first in row {invalid_rows[0]}"
        )
    return matrix


def _validate_probabilities(matrix: np.ndarray) -> None:
    """Raise DeepCurlError unless each row of `matrix` is in [0, 1] and sums to 1."""
    tolerance = 0.02 + matrix.shape[1] * 1e-4  # the values may have been rounded in a table file
    is_out_of_range = ((matrix < -1e-6) | (matrix > 1.001)).any(1)
    is_unnormalized = np.abs(matrix.sum(1, dtype=np.float64) - 1) > tolerance
    for is_invalid, problem in (
        (is_out_of_range, "values outside 0 to 1: if they are logits, take their softmax"),
        (is_unnormalized, "a sum that is not 1: pass the probability of each class, the softmax of the logits"),
    ):
        if is_invalid.any():
            raise DeepCurlError(f"row {is_invalid.argmax()} of the probabilities has {problem}")


def _assign_column_classes(source: DatasetSource, column_count: int, column_names: list[Any]) -> DatasetSource:
    """Set `class_names` to the class of each probability column.

    The precedence is a DataFrame's `column_names`, the source's class names, the sorted labels, and the column indices.
    """
    classes = set(source.labels) - {None}
    if {compute_label_key(label) for label in classes} != {"-1", "1"}:
        classes = {label for label in classes if compute_label_key(label) != "-1"}
    class_names: Sequence[Any] = source.class_names or sorted(classes)
    if column_names and classes <= set(column_names) and len(set(map(type, column_names))) == 1:
        class_names = column_names
    elif len(class_names) != column_count and all(
        isinstance(label, int) and 0 <= label < column_count for label in classes
    ):
        class_names = range(column_count)
    if len(class_names) != column_count:
        raise DeepCurlError(
            f"the probabilities have {format_count(column_count, 'column')}, "
            f"but the labels have {format_count(len(class_names), 'class', 'classes')}: "
            "pass a column for each class in sorted order, or a DataFrame whose columns are the classes"
        )
    labels = [label if label in classes else None for label in source.labels]
    return replace(source, labels=labels, class_names=list(class_names))


def _validate_column_order(probabilities: np.ndarray, labels: np.ndarray) -> None:
    """Raise DeepCurlError if a permutation of the columns beats the accuracy and the majority class by over 0.25."""
    if len(labels) < MIN_ROWS_TO_VALIDATE:
        return
    predictions = probabilities.argmax(1)
    accuracy, class_count = (predictions == labels).mean(), probabilities.shape[1]
    if accuracy < 0.75 and class_count <= len(labels) / 20:
        confusion = np.bincount(labels * class_count + predictions, minlength=class_count**2).reshape(class_count, -1)
        best_accuracy = confusion[linear_sum_assignment(confusion, maximize=True)].sum() / len(labels)
        if best_accuracy > max(accuracy, metrics.compute_majority_accuracy(labels)) + 0.25:
            raise DeepCurlError(
                f"the probabilities agree with {accuracy:.0%} of the labels, and would with {best_accuracy:.0%} in "
                "another order of columns: sort the classes, or pass a DataFrame whose columns are the classes"
            )
