"""The text of an evaluation, from its two tables: the gains, and the caveats that limit what they show."""

import math
from typing import Any

import numpy as np

from deepcurl.curricula.label_variants import BASELINE, SAME_AS_ORIGINAL
from deepcurl.curricula.significance import NO_DIFFERENCE, PSEUDO_OBSERVATION_COUNT
from deepcurl.data.sources.description import format_count, format_truncated_list
from deepcurl.paths import StudyPaths
from deepcurl.utils.parquet import Row, read_arrays, read_metadata, read_rows
from deepcurl.utils.text_table import format_table

TARGET_HALF_WIDTH = 0.01
"""An interval that includes 0 is inconclusive, not evidence of no effect, if its half-width exceeds this accuracy."""
MIN_LOW_ERROR_RATE, MIN_ESTIMATED_ERROR_RATE = 0.03, 0.05
"""The fractions of the test set from which wrong labels are reported: by the low end of their range, or as uncertain by
their estimate. A student's own confident errors on clean labels can give a low end of 2%."""
NORMAL_QUANTILE = 1.96


def summarize_evaluation(paths: StudyPaths) -> list[str]:
    """Return the lines that `deepcurl evaluate` prints."""
    metadata, rows = read_metadata(paths.evaluation), read_rows(paths.evaluation)
    student = metadata["student"]
    test_line = f"Test set: {format_count(metadata['test_example_count'], 'example')}"
    if leak_count := metadata["leak_count"]:
        test_line += f", after removing {format_count(leak_count, 'leak')}"
    else:
        test_line += ", no leaks"
    if skipped_count := metadata["skipped_count"]:
        test_line += f"; {skipped_count:,} skipped as unlabeled or unreadable"
    header = ["variant", "examples", "relabeled", "accuracy", "gain", "95% interval", "verdict"]
    lines = [
        f"Student: {student['description']}, {student['settings']['steps']:,} steps, {metadata['seed_count']} seeds.",
        f"{test_line}.",
        *format_table([header, *map(_format_row, rows)], left_aligned=(0, len(header) - 1)),
    ]
    if all(row["verdict"] in (BASELINE, SAME_AS_ORIGINAL) for row in rows):
        lines.append("No decision or flag changes a label, so there is nothing to compare.")
    else:
        lines.append("Gains are in percentage points over `original`. Verdicts use Holm's correction.")
    return [*lines, *list_evaluation_caveats(paths), f"Table: {paths.evaluation}"]


def _format_row(row: Row) -> list[str]:
    is_tested = row["p"] is not None
    return [
        row["variant"],
        f"{row['example_count']:,}",
        f"{row['relabeled_count']:,}",
        "diverged" if row["test_accuracy"] is None else f"{row['test_accuracy']:.2%}",
        f"{100 * row['gain']:+.2f}" if is_tested else "",
        f"{100 * row['low']:+.2f} to {100 * row['high']:+.2f}" if is_tested else "",
        row["verdict"],
    ]


def list_evaluation_caveats(paths: StudyPaths) -> list[str]:
    """Return a line for each reason to distrust the gains: too few test examples or seeds, or wrong test labels."""
    metadata, rows = read_metadata(paths.evaluation), read_rows(paths.evaluation)
    lines = _describe_precision(rows, metadata["test_example_count"], metadata["test_group_count"])
    if all(row["test_accuracy"] is not None for row in rows):
        lines += _describe_test_labels(paths, metadata)
    if classes := metadata["untested_classes"]:
        lines.append(f"The test set has no example of {format_truncated_list(list(map(repr, classes)))}.")
    return lines


def _describe_precision(rows: list[Row], example_count: int, group_count: int) -> list[str]:
    """Return whether the test set or the seeds leave a comparison inconclusive, and how large a test set must be."""
    floor_variance = PSEUDO_OBSERVATION_COUNT / group_count**2  # it falls with the square of the size
    if not (tested_rows := [row for row in rows if row["p"] is not None]):
        half_width, test_set_variance, seed_variance = NORMAL_QUANTILE * floor_variance**0.5, floor_variance, 0.0
    elif inconclusive_rows := [row for row in tested_rows if row["verdict"] == NO_DIFFERENCE]:
        row = max(inconclusive_rows, key=lambda row: row["high"] - row["low"])
        half_width = (row["high"] - row["low"]) / 2
        test_set_variance, seed_variance = row["test_set_se"] ** 2, row["seed_se"] ** 2
    else:
        return []
    if half_width <= TARGET_HALF_WIDTH:
        return []
    lines, target_variance = [], (TARGET_HALF_WIDTH / NORMAL_QUANTILE) ** 2
    limit = f"a gain under {100 * min(half_width, 1):.1f} points is not detectable"
    if test_set_variance > target_variance or test_set_variance >= seed_variance:
        # The size factor f solves sampling / f + floor / f² = target.
        sampling_variance = max(0.0, test_set_variance - floor_variance)
        discriminant = sampling_variance**2 + 4 * target_variance * floor_variance
        size_factor = max(1.0, (sampling_variance + math.sqrt(discriminant)) / (2 * target_variance))
        required_count = 100 * math.floor(size_factor * example_count / 100 + 1)
        groups = "" if group_count == example_count else f" in {format_count(group_count, 'group')}"
        lines.append(
            f"The test set is too small to tell: with {format_count(example_count, 'example')}{groups}, {limit}. "
            f"An interval of ±{100 * TARGET_HALF_WIDTH:.0f} point needs at least {required_count:,} examples."
        )
    if seed_variance > test_set_variance:
        lines.append(f"The student varies between seeds, and {limit}: more `--seeds` narrow the interval.")
    return lines


def _describe_test_labels(paths: StudyPaths, metadata: dict[str, Any]) -> list[str]:
    errors, example_count = metadata["test_label_errors"], metadata["test_example_count"]
    if errors["estimate"] is None:
        return [
            "The test labels could not be checked, because the student does not agree with them clearly more than "
            "chance: they may be wrong or too few, or the student has not learned the classes."
        ]
    examples = read_arrays(paths.evaluation_examples, ["id", "label_issue", "label_error_probability"])
    flagged_rows = np.argsort(-examples["label_error_probability"], kind="stable")[: examples["label_issue"].sum()]
    is_certain = errors["low"] >= MIN_LOW_ERROR_RATE * example_count
    if not len(flagged_rows) or not (is_certain or errors["estimate"] >= MIN_ESTIMATED_ERROR_RATE * example_count):
        return []
    finding = "Test labels look wrong" if is_certain else "Test labels may be wrong, unless the student is"
    flagged_ids = format_truncated_list(list(map(str, examples["id"][flagged_rows])))
    return [
        f"{finding}: about {errors['estimate']:,.0f} ({errors['estimate'] / example_count:.1%}; range "
        f"{errors['low']:,.0f} to {errors['high']:,.0f}). Wrong labels lower every accuracy, and can hide or reverse a "
        f"gain. {paths.evaluation_examples} flags id {flagged_ids}."
    ]
